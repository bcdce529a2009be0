package wait_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func assertGoexits(t *testing.T, f func()) {
	t.Helper()
	returned := false
	panicked := make(chan any)
	go func() {
		defer func() { panicked <- recover() }()
		f()
		returned = true
	}()
	assert.Nil(t, <-panicked)
	assert.False(t, returned)
}

// libraryGoroutines counts the goroutines in a bubble that package wait started.
func libraryGoroutines() (n int) {
	buf := make([]byte, 1<<20)
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if strings.Contains(stack, "synctest bubble") && strings.Contains(stack, "created by github.com/wait/wait.") {
			n++
		}
	}
	return n
}

func explodeAfterAMinute() {
	time.Sleep(time.Minute)
	panic("lost cause")
}

func explode(context.Context) (int, error) {
	explodeAfterAMinute()
	return 0, nil
}

var explodingConf = wait.StateChangeConf{Timeout: time.Hour, Refresh: func() (any, string, error) {
	explodeAfterAMinute()
	return nil, "", nil
}}

func explodingBatch() *wait.Batch[int, int] {
	return &wait.Batch[int, int]{Fetch: func(context.Context, []int) (map[int]int, error) {
		explodeAfterAMinute()
		return nil, nil
	}}
}

// explodedAsync returns an Async that has kept a panic for web.
func explodedAsync() *wait.Async[int] {
	a := new(wait.Async[int])
	_, _, _ = a.Ensure(context.Background(), web, "1", explode)
	time.Sleep(time.Hour)
	return a
}

// child runs the calling test in a process of its own, where it runs f.
// In the parent it returns what that process printed.
func child(t *testing.T, f func(*testing.T, *timeline)) (string, error) {
	const key = "WAIT_TEST_CHILD"
	if os.Getenv(key) != "" {
		virtual(t, f)
		t.SkipNow()
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), key+"=1", "GORACE=atexit_sleep_ms=0")
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestAPanicIsNeverSwallowedAndKeepsItsStack(t *testing.T) {
	for _, c := range []struct {
		name string
		f    func(*testing.T, *timeline)
	}{
		{"refresh", func(*testing.T, *timeline) { _, _ = explodingConf.WaitForState() }},
		{
			name: "abandoned_refresh",
			f:    func(t *testing.T, _ *timeline) { _, _ = explodingConf.WaitForStateContext(deadlineIn(t, sec)) },
		},
		{
			name: "abandoned_fetch",
			f:    func(t *testing.T, _ *timeline) { _, _ = explodingBatch().Get(deadlineIn(t, sec), 1) },
		},
		{
			name: "forgotten_result",
			f:    func(*testing.T, *timeline) { defer func() { _ = recover() }(); explodedAsync().Forget(web) },
		},
		{"stopped_result", func(*testing.T, *timeline) { explodedAsync().Stop() }},
		{
			name: "cancelled_f",
			f: func(t *testing.T, _ *timeline) {
				var a wait.Async[int]
				_, _, _ = a.Ensure(t.Context(), web, "1", explode)
				a.Forget(web)
			},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			out, err := child(t, c.f)
			require.Error(t, err, out)
			assert.Contains(t, out, "panic: lost cause")
			assert.Contains(t, out, "explodeAfterAMinute")
		})
	}
}

func TestNothingIsLogged(t *testing.T) { // T11
	out, err := child(t, func(t *testing.T, tl *timeline) {
		_, err := tl.conf("- p").WaitForState()
		require.Error(t, err)
	})
	require.NoError(t, err)
	assert.Regexp(t, `^PASS\n(coverage: .*\n)?$`, out)
}

func TestObserversGetThePanicsStack(t *testing.T) {
	for _, c := range []struct {
		name string
		f    func(context.Context)
	}{
		{"Refresh", func(ctx context.Context) { _, _ = explodingConf.WaitForStateContext(ctx) }},
		{"Fetch", func(ctx context.Context) { _, _ = explodingBatch().Get(ctx, 1) }},
		{
			name: "Async",
			f: func(ctx context.Context) {
				a := explodedAsync()
				_, _, _ = a.Ensure(ctx, web, "1", explode)
			},
		},
	} {
		scenario(t, c.name, func(t *testing.T, _ *timeline) {
			ctx, events := observed(t.Context())
			assert.PanicsWithValue(t, "lost cause", func() { c.f(ctx) })
			require.Len(t, *events, 1)
			e := (*events)[0]
			assert.True(t, e.Final)
			assert.Equal(t, 1, e.Attempt)
			assert.ErrorContains(t, e.Err, "panic: lost cause")
			assert.ErrorContains(t, e.Err, "explodeAfterAMinute")
		})
	}
}

// A lateContext has ended, but holds up whoever asks why once it has said so.
// That lets a callback finish between a wait's decision to leave and its leaving.
type lateContext struct {
	context.Context
	asked atomic.Bool
}

func (c *lateContext) Err() error {
	err := c.Context.Err()
	if err != nil && !c.asked.Swap(true) {
		time.Sleep(time.Hour)
	}
	return err
}

func TestAPanicJustAsTheWaiterLeavesIsTheWaiters(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		assert.PanicsWithValue(t, "lost cause", func() { _, _ = explodingConf.WaitForStateContext(&lateContext{Context: cancelledIn(t, sec)}) })
		assert.PanicsWithValue(t, "lost cause", func() { _, _ = explodingBatch().Get(&lateContext{Context: cancelledIn(t, sec)}, 1) })
	})
}

func TestAGoexitThatNobodyWaitsForEndsOnlyItsGoroutine(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		exit := func() {
			if tl.call() == 1 {
				time.Sleep(time.Minute)
				runtime.Goexit()
			}
		}
		batch := wait.Batch[int, int]{Concurrency: 1, Fetch: func(context.Context, []int) (map[int]int, error) { exit(); return map[int]int{1: 7}, nil }}
		_, err := batch.Get(cancelledIn(t, sec), 1)
		require.ErrorIs(t, err, context.Canceled)
		v, err := batch.Get(t.Context(), 1)
		require.NoError(t, err)
		assert.Equal(t, 7, v)
		tl.expect(t, seconds(0, 60), time.Minute)
	})
}

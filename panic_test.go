package wait_test

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func assertGoexits(t *testing.T, f func()) {
	t.Helper()
	returned, panicked := false, make(chan any)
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
	conf := wait.StateChangeConf{Timeout: time.Hour, Refresh: func() (any, string, error) {
		explodeAfterAMinute()
		return nil, "", nil
	}}
	batch := wait.Batch[int, int]{Fetch: func(context.Context, []int) (map[int]int, error) {
		explodeAfterAMinute()
		return nil, nil
	}}
	for name, f := range map[string]func(*testing.T, *timeline){
		"refresh":           func(*testing.T, *timeline) { _, _ = conf.WaitForState() },
		"abandoned_refresh": func(t *testing.T, _ *timeline) { _, _ = conf.WaitForStateContext(deadlineIn(t, sec)) },
		"abandoned_fetch":   func(t *testing.T, _ *timeline) { _, _ = batch.Get(deadlineIn(t, sec), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			out, err := child(t, f)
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

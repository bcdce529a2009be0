package wait_test

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// An asyncTest is an Async whose functions take 10s, or 1s more once they are
// cancelled, and give their revision. It logs what happens.
type asyncTest struct {
	wait.Async[string]
	tl  *timeline
	mu  sync.Mutex
	log []string
}

func newAsyncTest(tl *timeline) *asyncTest {
	a := &asyncTest{tl: tl}
	a.Notify = func(o wait.Owner) { a.note("notify ", o.UID, " of ", a.Len()) }
	return a
}

func (a *asyncTest) note(what ...any) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.log = append(a.log, a.tl.now().String()+" "+fmt.Sprint(what...))
}

func (a *asyncTest) ensure(o wait.Owner, revision string) string {
	defer synctest.Wait()
	v, done, err := a.Ensure(context.Background(), o, revision, func(ctx context.Context) (string, error) {
		a.note("start ", revision)
		if wait.Sleep(ctx, 10*sec) != nil {
			time.Sleep(sec)
			a.note("cancelled ", revision)
		}
		return revision, errBoom
	})
	return fmt.Sprintf("%q %v %v", v, done, err)
}

func (a *asyncTest) expect(t *testing.T, log ...string) {
	t.Helper()
	time.Sleep(time.Minute)
	synctest.Wait()
	assert.Equal(t, log, a.log)
	assert.Zero(t, libraryGoroutines())
}

const notDone = `"" false <nil>`

var first, second = wait.Owner{Key: "db", UID: "first"}, wait.Owner{Key: "db", UID: "second"}

func TestAResultIsKeptUntilItIsForgotten(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		a := newAsyncTest(tl)
		for range 2 {
			assert.Equal(t, notDone, a.ensure(first, "1"))
		}
		a.expect(t, "0s start 1", "10s notify first of 1")
		a.Forget(second)
		a.Forget(wait.Owner{Key: "other"})
		for range 2 {
			assert.Equal(t, `"1" true boom`, a.ensure(first, "1"))
		}
		a.Forget(first)
		assert.Zero(t, a.Len())
		assert.Equal(t, notDone, a.ensure(first, "1"))
	})
}

func TestTwoFunctionsNeverRunAtOnceForAKey(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(*asyncTest)
		log    []string
	}{
		{
			name:   "another revision",
			change: func(a *asyncTest) { a.ensure(first, "2") },
			log:    []string{"3s start 2", "13s notify first of 1"},
		},
		{
			name:   "another UID",
			change: func(a *asyncTest) { a.ensure(second, "1") },
			log:    []string{"3s start 1", "13s notify second of 1"},
		},
		{
			name:   "only the latest",
			change: func(a *asyncTest) { a.ensure(first, "2"); a.ensure(first, "1") },
			log:    []string{"3s start 1", "13s notify first of 1"},
		},
		{
			name:   "across Forget",
			change: func(a *asyncTest) { a.Forget(first); a.ensure(first, "1") },
			log:    []string{"3s start 1", "13s notify first of 1"},
		},
		{
			name:   "or none",
			change: func(a *asyncTest) { a.ensure(first, "2"); a.Forget(wait.Owner{Key: "db"}); a.Forget(first) },
			log:    nil,
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			a := newAsyncTest(tl)
			a.ensure(first, "1")
			time.Sleep(2 * sec)
			c.change(a)
			assert.Equal(t, 1, a.Len())
			a.expect(t, append([]string{"0s start 1", "3s cancelled 1"}, c.log...)...)
			assert.Equal(t, len(c.log)/2, a.Len())
		})
	}
}

func TestAnotherRevisionDropsAResult(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		a := newAsyncTest(tl)
		a.ensure(first, "create")
		time.Sleep(time.Minute)
		assert.Equal(t, notDone, a.ensure(first, "delete"))
		time.Sleep(time.Minute)
		assert.Equal(t, `"delete" true boom`, a.ensure(first, "delete"))
	})
}

func TestStopWaitsForEveryFunction(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		a := newAsyncTest(tl)
		a.ensure(web, "0")
		time.Sleep(time.Minute)
		a.ensure(first, "1")
		a.ensure(first, "2")
		a.Stop()
		assert.Equal(t, 61*sec, tl.now())
		assert.Equal(t, `"" false context canceled`, a.ensure(web, "0"))
		assert.Zero(t, a.Len())
		a.Stop()
		a.expect(t, "0s start 0", "10s notify "+web.UID+" of 1", "1m0s start 1", "1m1s cancelled 1")
	})
}

func TestAFunctionHasTheValuesOfItsContextButNotItsEnd(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var a wait.Async[int]
		ctx, events := observed(deadlineIn(t, sec))
		_, _, err := a.Ensure(ctx, web, "", func(ctx context.Context) (int, error) {
			return 0, wait.For(ctx, wait.Policy{Interval: time.Minute}, tl.doneOn(2))
		})
		require.NoError(t, err)
		time.Sleep(time.Hour)
		a.Stop()
		assert.Equal(t, seconds(0, 60), tl.times())
		assert.Len(t, *events, 2)
	})
}

func TestACrashContinuesInTheNextEnsureOnce(t *testing.T) {
	for _, revision := range []string{"1", "2"} {
		virtual(t, func(t *testing.T, _ *timeline) {
			a := explodedAsync()
			assert.PanicsWithValue(t, "lost cause", func() { _, _, _ = a.Ensure(t.Context(), web, revision, explode) })
			assert.Zero(t, a.Len())

			exit := func(context.Context) (int, error) { runtime.Goexit(); return 0, nil }
			_, _, _ = a.Ensure(t.Context(), web, revision, exit)
			synctest.Wait()
			assertGoexits(t, func() { _, _, _ = a.Ensure(t.Context(), web, revision, exit) })
		})
	}
}

func TestEnsureRefusesANilFunction(t *testing.T) {
	_, done, err := new(wait.Async[int]).Ensure(t.Context(), web, "", nil)
	assertInvalid(t, "f", err)
	assert.False(t, done)
}

func TestOneWorkerLetsEveryOwnerShareARound(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		const owners = 500
		b := &wait.Batch[int, int]{Interval: 10 * sec, Fetch: tl.listing(rejecting(nil))}
		queue := make(chan wait.Owner, owners)
		a := wait.Async[int]{Notify: func(o wait.Owner) { queue <- o }}
		for i := range owners {
			queue <- wait.Owner{Key: strconv.Itoa(i)}
		}
		forKeys(b, 1, func(int) error {
			for finished := 0; finished < owners; {
				o := <-queue
				key, _ := strconv.Atoi(o.Key)
				if v, done, _ := a.Ensure(t.Context(), o, "", func(ctx context.Context) (int, error) { return b.Get(ctx, key) }); done {
					assert.Equal(t, key, v)
					finished++
				}
			}
			return nil
		})
		tl.expect(t, seconds(10), 10*sec)
	})
}

func TestTheContextOfAFunctionEndsWhenItReturns(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		var a wait.Async[context.Context]
		f := func(ctx context.Context) (context.Context, error) { return ctx, ctx.Err() }
		_, _, _ = a.Ensure(t.Context(), first, "", f)
		synctest.Wait()

		ctx, done, err := a.Ensure(t.Context(), first, "", f)

		require.NoError(t, err)
		require.True(t, done)
		assertBare(t, context.Canceled, ctx.Err())
	})
}

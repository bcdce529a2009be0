package wait_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestLoopSchedule(t *testing.T) {
	ok := []error{nil}
	throttled := []error{wait.RetryAfter(10*sec, errBoom), nil}
	retry := wait.Policy{Interval: sec, MaxInterval: 4 * sec}
	for _, c := range []struct {
		name     string
		loop     *wait.Loop
		results  []error
		triggers []time.Duration
		calls    []time.Duration
	}{
		{"the zero Loop", &wait.Loop{}, ok, seconds(5, 9), seconds(0, 5, 9)},
		{"Delay and Period", &wait.Loop{Delay: 3 * sec, Period: 10 * sec}, ok, nil, seconds(3, 14, 25)},
		{
			name:     "a trigger ends any pause",
			loop:     &wait.Loop{Delay: 9 * sec, Period: 20 * sec},
			results:  ok,
			triggers: seconds(2, 7),
			calls:    seconds(2, 7, 28),
		},
		{"but not MinGap", &wait.Loop{MinGap: 5 * sec}, ok, seconds(2, 3, 20), seconds(0, 6, 20)},
		{"nor a RetryAfter", &wait.Loop{}, throttled, seconds(2), seconds(0, 11)},
		{
			name:     "MinGap outlasts Period",
			loop:     &wait.Loop{Period: sec, MinGap: 12 * sec},
			results:  throttled,
			triggers: nil,
			calls:    seconds(0, 13, 26),
		},
		{
			name:     "failures back off",
			loop:     &wait.Loop{Period: 8 * sec, Retry: retry},
			results:  []error{errBoom, errBoom, errBoom, nil, errBoom, nil},
			triggers: nil,
			calls:    seconds(0, 2, 5, 10, 19, 21),
		},
		{
			name:     "a trigger ends a retry",
			loop:     &wait.Loop{Retry: wait.Policy{Interval: time.Hour}},
			results:  []error{errBoom},
			triggers: seconds(4),
			calls:    seconds(0, 4),
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			loop := &wait.Loop{Delay: c.loop.Delay, Period: c.loop.Period, MinGap: c.loop.MinGap, Retry: c.loop.Retry}
			for _, at := range c.triggers {
				time.AfterFunc(at, loop.Trigger)
			}
			require.NoError(t, loop.Run(deadlineIn(t, 30*sec), func(ctx context.Context) error {
				defer time.Sleep(sec)
				return tl.failing(c.results...)(ctx)
			}))
			tl.expect(t, c.calls, 30*sec)
		})
	}
}

func TestLoopJitterShortensPeriod(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		loop := wait.Loop{Period: 10 * sec, Jitter: 0.2}
		require.NoError(t, loop.Run(deadlineIn(t, 900*sec), tl.failing(nil)))
		assert.InDelta(t, 100, len(tl.calls), 6)
		for i := 1; i < len(tl.calls); i++ {
			assert.InDelta(t, 9*sec, tl.calls[i]-tl.calls[i-1], float64(sec))
		}
	})
}

func TestManyTriggersDuringARunCauseOneMore(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var loop wait.Loop
		require.NoError(t, loop.Run(deadlineIn(t, time.Minute), func(context.Context) error {
			if tl.call() == 1 {
				for range 1000 {
					loop.Trigger()
				}
			}
			time.Sleep(sec)
			return nil
		}))
		assert.Equal(t, seconds(0, 1), tl.times())
	})
}

func TestATriggerOutsideRunIsKept(t *testing.T) {
	loop := wait.Loop{Delay: time.Minute}
	for range 2 {
		loop.Trigger()
		virtual(t, func(t *testing.T, tl *timeline) {
			require.NoError(t, loop.Run(deadlineIn(t, time.Hour), tl.failing(nil)))
			assert.Equal(t, seconds(0), tl.times())
		})
	}
}

func TestEveryTriggerIsFollowedByARun(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		var (
			loop          wait.Loop
			wanted, known atomic.Int64
		)
		go func() {
			assert.NoError(t, loop.Run(deadlineIn(t, sec), func(context.Context) error {
				known.Store(wanted.Load())
				return nil
			}))
		}()
		for range 200 {
			var wg sync.WaitGroup
			for range 4 {
				wg.Go(func() { wanted.Add(1); loop.Trigger() })
			}
			wg.Wait()
			synctest.Wait()
			require.Equal(t, wanted.Load(), known.Load())
		}
	})
}

func TestLoopStatus(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		loop := wait.Loop{Period: 10 * sec, Retry: wait.Policy{Interval: 10 * sec}}
		at := func(d time.Duration) time.Time { return tl.start.Add(d) }
		expect := func(d time.Duration, want wait.LoopStatus) {
			time.AfterFunc(d, func() { assert.Equal(t, want, loop.Status(), "at %v", d) })
		}
		expect(sec, wait.LoopStatus{Running: true, Runs: 1, LastStart: at(0)})
		expect(20*sec, wait.LoopStatus{Runs: 2, Failures: 2, LastStart: at(12 * sec), LastError: errBoom})
		expect(30*sec, wait.LoopStatus{Runs: 3, LastStart: at(24 * sec), LastSuccess: at(26 * sec)})
		expect(time.Minute, wait.LoopStatus{Runs: 4, LastStart: at(36 * sec), LastSuccess: at(26 * sec)})

		require.NoError(t, loop.Run(cancelledIn(t, 37*sec), func(ctx context.Context) error {
			time.Sleep(2 * sec)
			return nth([]error{errBoom, wait.Transient(errBoom), nil, wait.Permanent(ctx.Err())}, tl.call())
		}))
		assert.Equal(t, 38*sec, tl.now(), "Run returns only when f has")
	})
}

func TestAPermanentErrorEndsALoop(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		loop := wait.Loop{Period: sec}
		assertBare(t, errBoom, loop.Run(t.Context(), tl.failing(nil, wait.Permanent(errBoom))))
		tl.expect(t, seconds(0, 1), sec)
		assertBare(t, errBoom, loop.Status().LastError)
	})
}

func TestALoopCanRunAgainButNotTwiceAtOnce(t *testing.T) {
	var loop wait.Loop
	for range 2 {
		assert.PanicsWithValue(t, errBoom, func() {
			_ = loop.Run(t.Context(), func(ctx context.Context) error {
				assertInvalid(t, "Loop.Run", loop.Run(ctx, hang))
				panic(errBoom)
			})
		})
		assert.False(t, loop.Status().Running)
	}
}

func TestLoopAndHooks(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		ctx, events := observed(wait.WithMaxPause(deadlineIn(t, 20*sec), sec))
		loop := wait.Loop{Delay: time.Hour, Period: 10 * sec, MinGap: 2 * sec, Retry: wait.Policy{Name: "sync", Interval: time.Hour}}

		require.NoError(t, loop.Run(ctx, tl.failing(errBoom, wait.RetryAfter(time.Hour, errBoom), nil)))

		assert.Equal(t, seconds(1, 3, 5, 15), tl.times())
		assert.Equal(t, wait.Event{Name: "sync", Attempt: 2, Elapsed: 3 * sec, Err: errBoom, Next: 2 * sec}, (*events)[1])
	})
}

func TestBadLoopsAreRefused(t *testing.T) {
	for _, c := range []struct {
		field string
		loop  *wait.Loop
	}{
		{"Delay", &wait.Loop{Delay: -1}},
		{"Period", &wait.Loop{Period: -1}},
		{"Jitter", &wait.Loop{Jitter: 2}},
		{"MinGap", &wait.Loop{MinGap: -1}},
		{"Retry.Delay", &wait.Loop{Retry: wait.Policy{Delay: 1}}},
		{"Retry.Attempts", &wait.Loop{Retry: wait.Policy{Attempts: 1}}},
		{"Retry.Timeout", &wait.Loop{Retry: wait.Policy{Timeout: 1}}},
		{"Retry.Grace", &wait.Loop{Retry: wait.Policy{Grace: 1}}},
		{"Retry.Wake", &wait.Loop{Retry: wait.Policy{Wake: make(chan struct{})}}},
		{"ResetAfter", &wait.Loop{ResetAfter: -1}},
		{"Retry.MaxConsecutiveErrors", &wait.Loop{Retry: wait.Policy{MaxConsecutiveErrors: 1}}},
		{"Retry.Factor", &wait.Loop{Retry: wait.Policy{Factor: 0.1}}},
	} {
		t.Run(c.field, func(t *testing.T) {
			assertInvalid(t, "Loop."+c.field, c.loop.Run(t.Context(), hang))
		})
	}
	assertInvalid(t, "f", new(wait.Loop).Run(t.Context(), nil))
}

func TestTriggersDoNotStretchTheRetrySchedule(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		loop := wait.Loop{Retry: wait.Policy{Interval: sec, Factor: 2}}
		for i := range 30 {
			time.AfterFunc(time.Duration(i+1)*10*ms, loop.Trigger)
		}
		require.NoError(t, loop.Run(deadlineIn(t, 8*sec), tl.failing(errBoom)))
		assert.Equal(t, seconds(.3, 1.3, 3.3, 7.3), tl.times()[30:])
		assert.Equal(t, 34, loop.Status().Failures)
	})
}

func TestResetAfter(t *testing.T) {
	for _, c := range []struct {
		resetAfter time.Duration
		calls      []time.Duration
	}{
		{0, seconds(0, 1, 3, 67, 75)},
		{time.Minute, seconds(0, 1, 3, 64, 66, 70, 78)},
	} {
		scenario(t, fmt.Sprint(c.resetAfter), func(t *testing.T, tl *timeline) {
			loop := wait.Loop{Retry: wait.Policy{Interval: sec, Factor: 2}, ResetAfter: c.resetAfter}
			require.NoError(t, loop.Run(deadlineIn(t, 80*sec), func(context.Context) error {
				time.Sleep(nth(seconds(0, 0, 60, 0), tl.call()))
				return errBoom
			}))
			assert.Equal(t, c.calls, tl.times())
			assert.Equal(t, len(c.calls), loop.Status().Failures)
		})
	}
}

func TestALoopsAttemptTimeout(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		loop := wait.Loop{Retry: wait.Policy{Interval: sec, AttemptTimeout: 5 * sec}}
		require.NoError(t, loop.Run(deadlineIn(t, 15*sec), func(ctx context.Context) error { tl.call(); return hang(ctx) }))
		tl.expect(t, seconds(0, 6, 12), 15*sec)
		assert.EqualError(t, loop.Status().LastError, "attempt timed out after 5s: GET /db: context deadline exceeded")
	})
}

func TestALoopSharesAThrottle(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := &wait.Throttle{MaxRate: 0.5}
		loop := wait.Loop{Period: ms, Retry: wait.Policy{Throttle: throttle}}
		require.NoError(t, loop.Run(deadlineIn(t, 5*sec), tl.failing(nil, nil, wait.RetryAfter(time.Minute, errBoom))))
		require.NoError(t, wait.Do(t.Context(), wait.Policy{Throttle: throttle}, tl.failing(nil)))
		require.NoError(t, loop.Run(deadlineIn(t, sec), tl.failing(nil)))
		tl.expect(t, seconds(0, 2, 4, 6), 7*sec)
	})
}

package wait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestEventsOfAStateWait(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		ctx, events := observed(t.Context())

		_, err := wait.ForState(ctx, wait.Policy{Name: "db", Interval: sec}, toT, tl.refresh("- p 429 t"))

		require.NoError(t, err)
		assert.Equal(t, wait.Event{Name: "db", Attempt: 3, Elapsed: 2 * sec, Err: errBoom, Next: 7 * sec, Wanted: "t"}, (*events)[2])
		assert.Equal(t, "["+
			"db: attempt 1 at 0s: state absent, next in 1s: couldn't find resource "+
			"db: attempt 2 at 1s: state p, next in 1s "+
			"db: attempt 3 at 2s: next in 7s: boom "+
			"db: attempt 4 at 9s: state t, final]", fmt.Sprint(*events))
	})
}

func TestAnEventIsOneLine(t *testing.T) {
	assert.Equal(t, "attempt 1 at 2ms: boom; boom", wait.Event{Attempt: 1, Elapsed: 2*ms + 7, Err: errors.Join(errBoom, errBoom)}.String())
	assert.Equal(t, "attempt 1 at 5µs: final", wait.Event{Attempt: 1, Elapsed: 5007, Final: true}.String())
}

func TestHooksReachEveryWait(t *testing.T) {
	const hour = time.Hour
	backoff := wait.Backoff{Duration: hour, Steps: 9}
	// Each of these pauses for far longer than a second, and is done on its third attempt.
	waits := map[string]poll{
		"For": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.For(ctx, wait.Policy{Delay: d, Interval: d}, c)
		},
		"PollUntilContextTimeout": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollUntilContextTimeout(ctx, d, d, false, c)
		},
		"PollUntilWithContext":          wait.PollUntilWithContext,
		"PollImmediateUntilWithContext": wait.PollImmediateUntilWithContext,
		"NonSlidingUntilWithContext": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			ctx, f := cancelWhenDone(ctx, c)
			wait.NonSlidingUntilWithContext(ctx, f, d)
			return nil
		},
		"DelayFunc.Until": func(ctx context.Context, _ time.Duration, c wait.ConditionWithContextFunc) error {
			return backoff.DelayFunc().Until(ctx, false, false, c)
		},
		"ExponentialBackoffWithContext": func(ctx context.Context, _ time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.ExponentialBackoffWithContext(ctx, backoff, c)
		},
		"RetryAfter": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.Do(ctx, wait.Policy{Timeout: time.Minute}, func(ctx context.Context) error {
				done, _ := c(ctx)
				return map[bool]error{false: wait.RetryAfter(d, errBoom)}[done]
			})
		},
		"WaitForStateContext": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			conf := wait.StateChangeConf{Target: []string{"true"}, Delay: d, PollInterval: d, Timeout: d, Refresh: func() (any, string, error) {
				done, err := c(ctx)
				return done, fmt.Sprint(done), err
			}}
			_, err := conf.WaitForStateContext(ctx)
			return err
		},
		"RetryContext": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.RetryContext(ctx, d, func() *wait.RetryError {
				done, _ := c(ctx)
				return map[bool]*wait.RetryError{false: wait.RetryableError(errBoom)}[done]
			})
		},
		"UntilWithContext": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			ctx, f := cancelWhenDone(ctx, c)
			wait.UntilWithContext(ctx, f, d)
			return nil
		},
	}
	for name, run := range waits {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			ctx, events := observed(wait.WithMaxPause(t.Context(), 10*ms))

			require.NoError(t, run(ctx, hour, tl.doneOn(3)))

			require.Len(t, *events, 3)
			assert.LessOrEqual(t, tl.calls[0], 10*ms)
			for i, e := range *events {
				assert.Equal(t, i+1, e.Attempt)
				assert.Equal(t, tl.calls[0]+time.Duration(i)*10*ms, e.Elapsed)
				assert.Equal(t, i == 2, e.Final)
				assert.Equal(t, nth(seconds(.01, .01, 0), i+1), e.Next)
			}
		})
	}
}

// cancelWhenDone returns the context and body of a loop that stops once c is done.
func cancelWhenDone(ctx context.Context, c wait.ConditionWithContextFunc) (context.Context, func(context.Context)) {
	ctx, cancel := context.WithCancel(ctx)
	return ctx, func(ctx context.Context) {
		if done, _ := c(ctx); done {
			cancel()
		}
	}
}

func TestMaxPauseCapsAManager(t *testing.T) {
	for _, c := range []struct {
		limit time.Duration
		calls []time.Duration
	}{
		{0, seconds(0, 0, 0)},
		{sec, seconds(0, 1, 2)},
		{time.Hour, seconds(0, 5, 10)},
	} {
		scenario(t, fmt.Sprint(c.limit), func(t *testing.T, tl *timeline) {
			ctx, events := observed(wait.WithMaxPause(t.Context(), c.limit))
			ctx, f := cancelWhenDone(ctx, tl.doneOn(3))

			wait.BackoffUntilWithContext(ctx, f, &foreignManager{pause: 5 * sec}, true)

			assert.Equal(t, c.calls, tl.times())
			assert.Equal(t, wait.Event{Attempt: 1}, (*events)[0], "the pause is not known")
		})
	}
}

func TestTheLowestMaxPauseHoldsAndTimeoutsStay(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		ctx := wait.WithMaxPause(wait.WithMaxPause(t.Context(), 2*sec), time.Minute)
		assert.ErrorIs(t, wait.For(ctx, wait.Policy{Interval: time.Hour, Timeout: 5 * sec}, tl.never), wait.ErrWaitTimeout)
		tl.expect(t, seconds(0, 2, 4, 5), 5*sec)
	})
}

func TestObserversStackAndReachNestedWaits(t *testing.T) {
	var log []string
	add := func(ctx context.Context, name string) context.Context {
		return wait.WithObserver(ctx, func(e wait.Event) { log = append(log, name+" "+e.Name) })
	}
	base := add(add(add(wait.WithObserver(t.Context(), nil), "a"), "b"), "c")
	ctx := add(base, "d")
	add(base, "sibling")

	require.NoError(t, wait.Do(ctx, wait.Policy{Name: "out"}, func(ctx context.Context) error {
		return wait.Do(ctx, wait.Policy{Name: "in"}, func(context.Context) error { return nil })
	}))

	assert.Equal(t, []string{"a in", "b in", "c in", "d in", "a out", "b out", "c out", "d out"}, log)
}

func TestASlowObserverDoesNotShiftAWait(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		ctx := wait.WithObserver(t.Context(), func(wait.Event) { time.Sleep(sec) })
		require.NoError(t, wait.Do(ctx, wait.Policy{Interval: 3 * sec}, tl.failing(errBoom, wait.RetryAfter(2*sec, errBoom), nil)))
		tl.expect(t, seconds(0, 3, 5), 6*sec)
	})
}

func TestEventsOfRetryContextCarryItsErrors(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		ctx, events := observed(t.Context())
		assertBare(t, errBoom, wait.RetryContext(ctx, 0, func() *wait.RetryError { return wait.RetryableError(errBoom) }))
		assert.Equal(t, []wait.Event{{Attempt: 1, State: "retryableerror", Err: errBoom, Final: true}}, *events)
	})
}

func TestTheDefaultObserver(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var lines []string
		log := func(prefix string) func(wait.Event) {
			return func(e wait.Event) { lines = append(lines, prefix+e.String()) }
		}
		wait.SetDefaultObserver(log(""))
		defer wait.SetDefaultObserver(nil)

		_, _ = tl.conf("p t").WaitForState()
		_, _ = (&wait.StateChangeConf{Refresh: tl.conf("-").Refresh}).WaitForState()
		_ = wait.Retry(sec, func() *wait.RetryError { return nil })
		_ = wait.PollImmediate(sec, sec, func() (bool, error) { return true, nil })
		_, _ = wait.ForState(wait.WithObserver(t.Context(), log("context: ")), wait.Policy{}, states{Target: []string{"t"}, Gone: true},
			func(context.Context) (int, string, error) {
				wait.SetDefaultObserver(nil) // too late for this wait
				return 0, "t", wait.Note("at last")
			})
		_ = wait.Do(t.Context(), wait.Policy{}, tl.failing(nil))

		assert.Equal(t, []string{
			"attempt 1 at 0s: wanted t, state p, next in 200ms",
			"attempt 2 at 200ms: wanted t, state t, final",
			"attempt 1 at 0s: wanted absent, final",
			"attempt 1 at 0s: state success, final",
			"attempt 1 at 0s: final",
			"attempt 1 at 0s: wanted t or absent, state t, final: at last",
			"context: attempt 1 at 0s: wanted t or absent, state t, final: at last",
		}, lines)
	})
}

func TestAWaitThatGivesUpBetweenAttemptsSendsAFinalEvent(t *testing.T) {
	pending := func(context.Context) (int, string, error) { return 0, "creating", nil }
	conf := wait.StateChangeConf{
		Target:       []string{"t"},
		Timeout:      time.Hour,
		PollInterval: 2 * sec,
		GracePeriod:  -1,
		Refresh:      func() (any, string, error) { return 0, "creating", nil },
	}
	for _, c := range []struct {
		name     string
		run      func(context.Context) error
		attempts int
		end      time.Duration
	}{
		{
			name: "at the deadline of For",
			run: func(ctx context.Context) error {
				return wait.For(ctx, wait.Policy{Interval: 2 * sec}, new(timeline).never)
			},
			attempts: 3,
			end:      5 * sec,
		},
		{
			name: "during the Delay of ForState",
			run: func(ctx context.Context) error {
				_, err := wait.ForState(ctx, wait.Policy{Delay: time.Hour}, toT, pending)
				return err
			},
			end: 5 * sec,
		},
		{
			name: "for a Timeout that has passed",
			run: func(ctx context.Context) error {
				_, err := wait.StepState(ctx, wait.Policy{Timeout: -1}, toT, "", pending)
				return err
			},
		},
		{
			name: "at the deadline of a StateChangeConf",
			run: func(ctx context.Context) error {
				_, err := conf.WaitForStateContext(ctx)
				return err
			},
			attempts: 3,
			end:      5 * sec,
		},
	} {
		scenario(t, c.name, func(t *testing.T, _ *timeline) {
			var texts []string
			ctx, events := observed(deadlineIn(t, 5*sec))
			ctx = wait.WithObserver(ctx, func(e wait.Event) { texts = append(texts, e.String()) })

			err := c.run(ctx)

			require.Len(t, *events, c.attempts+1)
			last := (*events)[c.attempts]
			assert.Zero(t, last.Attempt)
			assert.True(t, last.Final)
			assert.Equal(t, c.end, last.Elapsed)
			assertBare(t, err, last.Err)
			assert.Contains(t, texts[c.attempts], err.Error(), "the error is complete by then")
		})
	}
	scenario(t, "but not after a final attempt", func(t *testing.T, _ *timeline) {
		ctx, events := observed(deadlineIn(t, 5*sec))
		require.Error(t, wait.Do(ctx, wait.Policy{}, hang))
		assert.Len(t, *events, 1)
	})
}

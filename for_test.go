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

// hang blocks until its context ends, as a well-behaved API call would.
func hang(ctx context.Context) error {
	<-ctx.Done()
	return fmt.Errorf("GET /db: %w", ctx.Err())
}

func TestLimits(t *testing.T) {
	type policy = wait.Policy
	timeout, exhausted, deadline := wait.ErrWaitTimeout, wait.ErrExhausted, context.DeadlineExceeded
	for name, c := range map[string]struct {
		policy        policy
		context, took time.Duration
		cause         error
		calls         []time.Duration
		end           time.Duration
	}{
		"nothing sleeps after the last": {policy{Interval: sec, Attempts: 3}, time.Hour, 0, exhausted, seconds(0, 1, 2), 2 * sec},
		"pauses count from the end":     {policy{Delay: 5 * sec, Interval: sec, Attempts: 2}, time.Hour, 2 * sec, exhausted, seconds(5, 8), 10 * sec},
		"one last attempt":              {policy{Interval: 4 * sec, Timeout: 10 * sec}, time.Hour, 0, timeout, seconds(0, 4, 8, 10), 10 * sec},
		"an attempt over the deadline":  {policy{Interval: sec, Timeout: 4 * sec}, time.Hour, 2 * sec, timeout, seconds(0, 3), 5 * sec},
		"Delay past the deadline":       {policy{Delay: time.Minute, Timeout: sec}, time.Hour, 0, timeout, seconds(1), sec},
		"no grace, no last attempt":     {policy{Interval: 4 * sec, Timeout: 10 * sec, Grace: -1}, time.Hour, 0, timeout, seconds(0, 4, 8), 10 * sec},
		"negative Timeout":              {policy{Delay: sec, Timeout: -1}, time.Hour, 0, timeout, seconds(), 0},
		"longest Timeout":               {policy{Interval: sec, Timeout: forever, Attempts: 2}, time.Hour, 0, exhausted, seconds(0, 1), sec},
		"context in a pause":            {policy{Interval: 2 * sec}, 3 * sec, 0, deadline, seconds(0, 2), 3 * sec},
		"context already ended":         {policy{Timeout: -1}, 0, 0, deadline, seconds(), 0},
		"context before Timeout":        {policy{Interval: sec, Timeout: 2 * sec}, 2 * sec, 0, deadline, seconds(0, 1), 2 * sec},
		"context before Attempts":       {policy{Attempts: 1}, sec, sec, deadline, seconds(0), sec},
		"Timeout before Attempts":       {policy{Interval: sec, Timeout: 2 * sec, Attempts: 3}, time.Hour, 0, timeout, seconds(0, 1, 2), 2 * sec},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			e := explained(t, wait.For(deadlineIn(t, c.context), c.policy, tl.slow(c.took)))

			tl.expect(t, c.calls, c.end)
			assertBare(t, c.cause, e.Cause)
			assert.Equal(t, len(c.calls), e.Attempts)
			assert.Equal(t, c.end, e.Elapsed)
			assert.NoError(t, e.LastError)
			assert.True(t, wait.Interrupted(e))
			assert.Equal(t, c.cause != exhausted, errors.Is(e, deadline))
			assert.Equal(t, c.cause == timeout, errors.Is(e, timeout))
		})
	}
}

func TestTheCallbacksContextEndsAfterGrace(t *testing.T) {
	for end, p := range map[time.Duration]wait.Policy{
		300 * ms:   {Timeout: 200 * ms},
		11 * sec:   {Timeout: 10 * sec},
		1230 * sec: {Timeout: 1200 * sec},
		15 * sec:   {Timeout: 10 * sec, Grace: 5 * sec},
		10 * sec:   {Timeout: 10 * sec, Grace: -1},
	} {
		virtual(t, func(t *testing.T, tl *timeline) {
			e := explained(t, wait.For(t.Context(), p, func(ctx context.Context) (bool, error) { return false, hang(ctx) }))
			assertBare(t, wait.ErrWaitTimeout, e.Cause)
			assert.Equal(t, end, tl.now())
		})
	}
}

func TestALateSuccessCounts(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		v, err := wait.DoValue(cancelledIn(t, 2*sec), wait.Policy{Timeout: sec}, func(context.Context) (string, error) {
			time.Sleep(time.Minute)
			return "created", nil
		})
		require.NoError(t, err)
		assert.Equal(t, "created", v)
		assert.Equal(t, time.Minute, tl.now())
	})
}

func TestACooldownAsLongAsTheTimeout(t *testing.T) {
	for name, fail := range map[string]error{"scheduled": errBoom, "RetryAfter": wait.RetryAfter(time.Minute, errBoom)} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			require.NoError(t, wait.Do(t.Context(), wait.Policy{Interval: time.Minute, Timeout: time.Minute}, tl.failing(fail, nil)))
			tl.expect(t, seconds(0, 60), time.Minute)
		})
	}
}

func TestTheCeilingNeverEndsAWait(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.For(t.Context(), wait.Policy{Interval: sec, MaxInterval: time.Minute}, tl.doneOn(10_001)))
		assert.Equal(t, time.Minute, tl.calls[10_000]-tl.calls[9_999])
		assert.Equal(t, 63*sec+9_994*time.Minute, tl.now())
	})
}

func TestACutShortAttemptKeepsTheRealError(t *testing.T) {
	errShutdown := errors.New("shutting down")
	for name, cut := range map[string]func(context.Context) error{
		"wrapped":   hang,
		"permanent": func(ctx context.Context) error { return wait.Permanent(hang(ctx)) },
		"cause":     func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) },
		"nested":    func(ctx context.Context) error { return wait.Do(ctx, wait.Policy{}, hang) },
	} {
		try := func(tl *timeline) func(context.Context) error {
			return func(ctx context.Context) error {
				if tl.call() <= 3 {
					return errBoom
				}
				return cut(ctx)
			}
		}
		scenario(t, name+" by Timeout", func(t *testing.T, tl *timeline) {
			err := wait.Do(t.Context(), wait.Policy{Name: "db", Interval: sec, Timeout: 10 * sec}, try(tl))
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorIs(t, err, wait.ErrWaitTimeout)
			assert.EqualError(t, err, "waiting for db: timed out after 11s (4 attempts, timeout 10s): last error: boom")
		})
		scenario(t, name+" by the context", func(t *testing.T, tl *timeline) {
			ctx, cancel := context.WithTimeoutCause(t.Context(), 5*sec, errShutdown)
			defer cancel()
			err := wait.Do(ctx, wait.Policy{Interval: sec}, try(tl))
			assertBare(t, errShutdown, explained(t, err).Cause)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.True(t, wait.Interrupted(err))
			assert.EqualError(t, err, "context deadline exceeded (shutting down) after 5s (4 attempts): last error: boom")
		})
	}
}

func TestACutShortNestedWaitKeepsWhatItKnew(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		err := wait.For(t.Context(), wait.Policy{Timeout: sec}, func(ctx context.Context) (bool, error) {
			return true, wait.Do(ctx, wait.Policy{}, tl.failing(errBoom))
		})
		assertBare(t, wait.ErrWaitTimeout, explained(t, err).Cause)
		assert.ErrorIs(t, err, errBoom)
	})
}

func TestAnInnerDeadlineIsNotTheWaits(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		p := wait.Policy{Interval: sec, Attempts: 2, Timeout: time.Hour}
		inner := func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, sec)
			defer cancel()
			return hang(ctx)
		}

		e := explained(t, wait.Do(t.Context(), p, inner))
		assertBare(t, wait.ErrExhausted, e.Cause)
		assert.ErrorIs(t, e.LastError, context.DeadlineExceeded)
		assert.NotErrorIs(t, e, wait.ErrWaitTimeout)

		err := wait.For(t.Context(), p, func(ctx context.Context) (bool, error) { return true, inner(ctx) })
		assert.EqualError(t, err, "GET /db: context deadline exceeded")
		assert.Equal(t, 4*sec, tl.now())
	})
}

func TestAnAttemptWithoutAnErrorClearsTheLast(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		try := tl.failing(wait.Transient(errBoom), nil)
		err := wait.For(t.Context(), wait.Policy{Attempts: 2}, func(ctx context.Context) (bool, error) { return false, try(ctx) })
		assert.EqualError(t, err, "attempts exhausted after 100ms (2 attempts)")
	})
}

func TestTheLastGoodValueComesWithAnError(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		v, err := wait.ForValue(t.Context(), wait.Policy{}, func(context.Context) (int, bool, error) {
			n := tl.call()
			return n, false, nth([]error{nil, nil, errBoom}, n)
		})
		assertBare(t, errBoom, err)
		assert.Equal(t, 2, v)

		v, err = wait.DoValue(t.Context(), wait.Policy{Attempts: 1}, func(context.Context) (int, error) { return 7, errBoom })
		assert.EqualError(t, err, "attempts exhausted after 0s (1 attempt): last error: boom")
		assert.Zero(t, v)
	})
}

func TestWake(t *testing.T) {
	wakeAt := func(moments ...time.Duration) chan struct{} {
		wake := make(chan struct{}, 1)
		for _, d := range moments {
			time.AfterFunc(d, func() { wake <- struct{}{} })
		}
		return wake
	}
	scenario(t, "ends a pause at that instant", func(t *testing.T, tl *timeline) {
		p := wait.Policy{Delay: time.Minute, Interval: 10 * sec, Wake: wakeAt(2*sec, 5*sec)}
		require.NoError(t, wait.For(t.Context(), p, tl.doneOn(3)))
		tl.expect(t, seconds(2, 5, 15), 15*sec)
	})
	scenario(t, "closed, it wakes once", func(t *testing.T, tl *timeline) {
		wake := wakeAt()
		close(wake)
		require.NoError(t, wait.For(t.Context(), wait.Policy{Interval: 10 * sec, Wake: wake}, tl.doneOn(4)))
		tl.expect(t, seconds(0, 0, 10, 20), 20*sec)
	})
	scenario(t, "does not shorten a RetryAfter", func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.Do(t.Context(), wait.Policy{Wake: wakeAt(sec)}, tl.failing(wait.RetryAfter(5*sec, errBoom), nil)))
		tl.expect(t, seconds(0, 5), 5*sec)
	})
}

func TestFirstAttemptsAllocateNothing(t *testing.T) {
	ctx, calls := t.Context(), 0
	for name, f := range map[string]func() error{
		"For": func() error {
			return wait.For(ctx, wait.Policy{Name: "x"}, func(context.Context) (bool, error) { calls++; return true, nil })
		},
		"Do": func() error { return wait.Do(ctx, wait.Policy{}, func(context.Context) error { calls++; return nil }) },
		"ForState": func() error {
			_, err := wait.ForState(ctx, wait.Policy{}, wait.States[string]{Target: []string{"t"}, Pending: []string{"p"}},
				func(context.Context) (int, string, error) { calls++; return calls, "t", nil })
			return err
		},
		"PollUntilContextCancel": func() error {
			return wait.PollUntilContextCancel(ctx, sec, true, func(context.Context) (bool, error) { calls++; return true, nil })
		},
	} {
		var err error
		assert.Zero(t, testing.AllocsPerRun(100, func() { err = f() }), name)
		assert.NoError(t, err, name)
	}
}

func TestFurtherPausesAllocateNothing(t *testing.T) {
	for name, f := range map[string]func(context.Context){
		"For": func(ctx context.Context) {
			_ = wait.For(ctx, wait.Policy{Interval: sec}, func(context.Context) (bool, error) { return false, nil })
		},
		"ForState": func(ctx context.Context) {
			_, _ = wait.ForState(ctx, wait.Policy{Interval: sec}, wait.States[string]{Gone: true},
				func(context.Context) (int, string, error) { return 0, "p", nil })
		},
		"PollUntilContextCancel": func(ctx context.Context) {
			_ = wait.PollUntilContextCancel(ctx, sec, true, func(context.Context) (bool, error) { return false, nil })
		},
		"UntilWithContext": func(ctx context.Context) { wait.UntilWithContext(ctx, func(context.Context) {}, sec) },
	} {
		scenario(t, name, func(t *testing.T, _ *timeline) {
			go f(deadlineIn(t, 200*sec))
			assert.Zero(t, testing.AllocsPerRun(100, func() { time.Sleep(sec) }))
		})
	}
}

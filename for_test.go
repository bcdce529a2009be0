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
	timeout := wait.ErrWaitTimeout
	exhausted := wait.ErrExhausted
	deadline := context.DeadlineExceeded
	for _, c := range []struct {
		name          string
		policy        policy
		context, took time.Duration
		cause         error
		calls         []time.Duration
		end           time.Duration
	}{
		{
			name:    "nothing sleeps after the last",
			policy:  policy{Interval: sec, Attempts: 3},
			context: time.Hour,
			took:    0,
			cause:   exhausted,
			calls:   seconds(0, 1, 2),
			end:     2 * sec,
		},
		{
			name:    "pauses count from the end",
			policy:  policy{Delay: 5 * sec, Interval: sec, Attempts: 2},
			context: time.Hour,
			took:    2 * sec,
			cause:   exhausted,
			calls:   seconds(5, 8),
			end:     10 * sec,
		},
		{
			name:    "one last attempt",
			policy:  policy{Interval: 4 * sec, Timeout: 10 * sec},
			context: time.Hour,
			took:    0,
			cause:   timeout,
			calls:   seconds(0, 4, 8, 10),
			end:     10 * sec,
		},
		{
			name:    "an attempt over the deadline",
			policy:  policy{Interval: sec, Timeout: 4 * sec},
			context: time.Hour,
			took:    2 * sec,
			cause:   timeout,
			calls:   seconds(0, 3),
			end:     5 * sec,
		},
		{
			name:    "Delay past the deadline",
			policy:  policy{Delay: time.Minute, Timeout: sec},
			context: time.Hour,
			took:    0,
			cause:   timeout,
			calls:   seconds(1),
			end:     sec,
		},
		{
			name:    "no grace, no last attempt",
			policy:  policy{Interval: 4 * sec, Timeout: 10 * sec, Grace: -1},
			context: time.Hour,
			took:    0,
			cause:   timeout,
			calls:   seconds(0, 4, 8),
			end:     10 * sec,
		},
		{"negative Timeout", policy{Delay: sec, Timeout: -1}, time.Hour, 0, timeout, seconds(), 0},
		{
			name:    "longest Timeout",
			policy:  policy{Interval: sec, Timeout: forever, Attempts: 2},
			context: time.Hour,
			took:    0,
			cause:   exhausted,
			calls:   seconds(0, 1),
			end:     sec,
		},
		{"context in a pause", policy{Interval: 2 * sec}, 3 * sec, 0, deadline, seconds(0, 2), 3 * sec},
		{"context already ended", policy{Timeout: -1}, 0, 0, deadline, seconds(), 0},
		{
			name:    "context before Timeout",
			policy:  policy{Interval: sec, Timeout: 2 * sec},
			context: 2 * sec,
			took:    0,
			cause:   deadline,
			calls:   seconds(0, 1, 1.8),
			end:     2 * sec,
		},
		{"context before Attempts", policy{Attempts: 1}, sec, sec, deadline, seconds(0), sec},
		{
			name:    "Timeout before Attempts",
			policy:  policy{Interval: sec, Timeout: 2 * sec, Attempts: 3},
			context: time.Hour,
			took:    0,
			cause:   timeout,
			calls:   seconds(0, 1, 2),
			end:     2 * sec,
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			e := explained(t, wait.For(deadlineIn(t, c.context), c.policy, tl.slow(c.took)))

			tl.expect(t, c.calls, c.end)
			assertBare(t, c.cause, e.Cause)
			assert.Equal(t, len(c.calls), e.Attempts)
			assert.Equal(t, c.end, e.Elapsed)
			assert.NoError(t, e.LastError)
			assert.True(t, wait.Interrupted(e))
			assert.Equal(t, c.cause != exhausted, errors.Is(e, deadline))
			assert.Equal(t, c.cause != exhausted, errors.Is(e, timeout))
		})
	}
}

func TestTheCallbacksContextEndsAfterGrace(t *testing.T) {
	for _, c := range []struct {
		end time.Duration
		p   wait.Policy
	}{
		{300 * ms, wait.Policy{Timeout: 200 * ms}},
		{11 * sec, wait.Policy{Timeout: 10 * sec}},
		{1230 * sec, wait.Policy{Timeout: 1200 * sec}},
		{15 * sec, wait.Policy{Timeout: 10 * sec, Grace: 5 * sec}},
		{10 * sec, wait.Policy{Timeout: 10 * sec, Grace: -1}},
	} {
		scenario(t, fmt.Sprint(c.end), func(t *testing.T, tl *timeline) {
			e := explained(t, wait.For(t.Context(), c.p, func(ctx context.Context) (bool, error) { return false, hang(ctx) }))
			assertBare(t, wait.ErrWaitTimeout, e.Cause)
			assert.Equal(t, c.end, tl.now())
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
	for _, c := range []struct {
		name string
		fail error
	}{
		{"scheduled", errBoom},
		{"RetryAfter", wait.RetryAfter(time.Minute, errBoom)},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			require.NoError(t, wait.Do(t.Context(), wait.Policy{Interval: time.Minute, Timeout: time.Minute}, tl.failing(c.fail, nil)))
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
	for _, c := range []struct {
		name string
		cut  func(context.Context) error
	}{
		{"wrapped", hang},
		{"permanent", func(ctx context.Context) error { return wait.Permanent(hang(ctx)) }},
		{"cause", func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) }},
		{"nested", func(ctx context.Context) error { return wait.Do(ctx, wait.Policy{}, hang) }},
	} {
		try := func(tl *timeline) func(context.Context) error {
			return func(ctx context.Context) error {
				if tl.call() <= 3 {
					return errBoom
				}
				return c.cut(ctx)
			}
		}
		scenario(t, c.name+" by Timeout", func(t *testing.T, tl *timeline) {
			err := wait.Do(t.Context(), wait.Policy{Name: "db", Interval: sec, Timeout: 10 * sec}, try(tl))
			assert.ErrorIs(t, err, errBoom)
			assert.ErrorIs(t, err, wait.ErrWaitTimeout)
			assert.EqualError(t, err, "waiting for db: timed out after 11s (4 attempts, timeout 10s): last error: boom")
		})
		scenario(t, c.name+" by the context", func(t *testing.T, tl *timeline) {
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
	ctx := t.Context()
	calls := 0
	throttle := new(wait.Throttle)
	for _, c := range []struct {
		name string
		f    func() error
	}{
		{
			name: "For",
			f: func() error {
				return wait.For(ctx, wait.Policy{Name: "x"}, func(context.Context) (bool, error) { calls++; return true, nil })
			},
		},
		{
			name: "Do",
			f:    func() error { return wait.Do(ctx, wait.Policy{}, func(context.Context) error { calls++; return nil }) },
		},
		{
			name: "ForState",
			f: func() error {
				_, err := wait.ForState(ctx, wait.Policy{}, wait.States[string]{Target: []string{"t"}, Pending: []string{"p"}},
					func(context.Context) (int, string, error) { calls++; return calls, "t", nil })
				return err
			},
		},
		{
			name: "For with a Throttle",
			f: func() error {
				return wait.For(ctx, wait.Policy{Throttle: throttle}, func(context.Context) (bool, error) { calls++; return true, nil })
			},
		},
		{
			name: "PollUntilContextCancel",
			f: func() error {
				return wait.PollUntilContextCancel(ctx, sec, true, func(context.Context) (bool, error) { calls++; return true, nil })
			},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			var err error
			assert.Zero(t, testing.AllocsPerRun(100, func() { err = c.f() }), c.name)
			assert.NoError(t, err, c.name)
		})
	}
}

func TestFurtherPausesAllocateNothing(t *testing.T) {
	for _, c := range []struct {
		name string
		f    func(context.Context)
	}{
		{
			name: "For",
			f: func(ctx context.Context) {
				_ = wait.For(ctx, wait.Policy{Interval: sec}, func(context.Context) (bool, error) { return false, nil })
			},
		},
		{
			name: "ForState",
			f: func(ctx context.Context) {
				_, _ = wait.ForState(ctx, wait.Policy{Interval: sec}, wait.States[string]{Gone: true},
					func(context.Context) (int, string, error) { return 0, "p", nil })
			},
		},
		{
			name: "PollUntilContextCancel",
			f: func(ctx context.Context) {
				_ = wait.PollUntilContextCancel(ctx, sec, true, func(context.Context) (bool, error) { return false, nil })
			},
		},
		{
			name: "For with limits",
			f: func(ctx context.Context) {
				p := wait.Policy{Interval: sec, Timeout: time.Hour, MaxConsecutiveErrors: 1, Throttle: new(wait.Throttle)}
				_ = wait.For(ctx, p, func(context.Context) (bool, error) { return false, nil })
			},
		},
		{
			name: "UntilWithContext",
			f:    func(ctx context.Context) { wait.UntilWithContext(ctx, func(context.Context) {}, sec) },
		},
	} {
		scenario(t, c.name, func(t *testing.T, _ *timeline) {
			go c.f(deadlineIn(t, 200*sec))
			assert.Zero(t, testing.AllocsPerRun(100, func() { time.Sleep(sec) }))
		})
	}
}

func TestAFailureAfterADeadlineIsThatDeadlines(t *testing.T) {
	errReset := errors.New("connection reset") // does not wrap the context's error
	failing := func(tl *timeline, first, last error) func(context.Context) error {
		return func(ctx context.Context) error {
			if tl.call() == 1 {
				return first
			}
			<-ctx.Done()
			return last
		}
	}
	scenario(t, "the context's", func(t *testing.T, tl *timeline) {
		try := failing(tl, nil, errReset)
		_, err := wait.ForState(deadlineIn(t, 15*sec), wait.Policy{}, toT, func(ctx context.Context) (int, string, error) { return 0, "p", try(ctx) })
		assert.EqualError(t, err, "context deadline exceeded after 15s (2 attempts): wanted t, last state p: last error: connection reset")
		assertBare(t, errReset, explained(t, err).LastError)
	})
	scenario(t, "Timeout's, and the previous error is kept", func(t *testing.T, tl *timeline) {
		err := wait.Do(t.Context(), wait.Policy{Timeout: 10 * sec}, failing(tl, errBoom, errReset))
		assert.EqualError(t, err, "timed out after 11s (2 attempts, timeout 10s): last error: boom; connection reset")
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorIs(t, err, errReset)
	})
	scenario(t, "but not twice", func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, explained(t, wait.Do(deadlineIn(t, sec), wait.Policy{}, failing(tl, errBoom, errBoom))).LastError)
	})
	scenario(t, "unless it is Permanent", func(t *testing.T, tl *timeline) {
		assertBare(t, errReset, wait.Do(deadlineIn(t, sec), wait.Policy{}, failing(tl, errBoom, wait.Permanent(errReset))))
	})
	scenario(t, "a cancellation is no deadline", func(t *testing.T, tl *timeline) {
		assertBare(t, errReset, forErr(cancelledIn(t, sec), wait.Policy{}, failing(tl, wait.Transient(errBoom), errReset)))
	})
}

func TestOnlyAFullPauseGrowsTheNext(t *testing.T) {
	p := wait.Policy{Interval: sec, Factor: 2}
	scenario(t, "RetryAfter", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), p, toT, tl.refresh("429 p 429 429 p p t"))
		require.NoError(t, err)
		tl.expect(t, seconds(0, 7, 8, 15, 22, 24, 28), 28*sec)
	})
	scenario(t, "RetryAfter, in steps", func(t *testing.T, tl *timeline) {
		require.NoError(t, (&stepper{policy: p, states: toT, refresh: tl.refresh("429 p 429 429 p p t")}).finish(t))
		tl.expect(t, seconds(0, 7, 8, 15, 22, 24, 28), 28*sec)
	})
	scenario(t, "Wake", func(t *testing.T, tl *timeline) {
		wake := make(chan struct{}, 1)
		for _, at := range seconds(1.5, 2, 2.5) {
			time.AfterFunc(at, func() { wake <- struct{}{} })
		}
		p := p
		p.Wake = wake
		require.NoError(t, wait.For(t.Context(), p, tl.doneOn(7)))
		tl.expect(t, seconds(0, 1, 1.5, 2, 2.5, 4.5, 8.5), 8500*ms)
	})
}

func TestAttemptTimeout(t *testing.T) {
	p := wait.Policy{Interval: sec, AttemptTimeout: 10 * sec, Attempts: 2}
	after := func(tl *timeline, err error) refreshFunc {
		return func(ctx context.Context) (int, string, error) {
			tl.call()
			<-ctx.Done()
			return 1, "t", err
		}
	}
	for _, c := range []struct {
		name string
		err  error
		text string
		end  time.Duration
	}{
		{
			name: "an error is transient",
			err:  errBoom,
			text: "attempts exhausted after 21s (2 attempts): wanted t: last error: attempt timed out after 10s: boom",
			end:  21 * sec,
		},
		{"a mark stands", wait.Permanent(errBoom), "boom", 10 * sec},
		{
			name: "absence stays absence",
			err:  wait.ErrAbsent,
			text: "attempts exhausted after 21s (2 attempts): wanted t, last state absent",
			end:  21 * sec,
		},
		{"a late success counts", nil, "<nil>", 10 * sec},
		{"and so does a note", wait.Note("slow"), "<nil>", 10 * sec},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			_, err := wait.ForState(t.Context(), p, toT, after(tl, c.err))
			assert.Equal(t, c.text, fmt.Sprint(err))
			assert.Equal(t, c.end, tl.now())
		})
	}
	scenario(t, "an error in time is not", func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, forErr(t.Context(), p, tl.failing(errBoom)))
	})
	scenario(t, "nor is absence, outside a state wait", func(t *testing.T, _ *timeline) {
		assertBare(t, wait.ErrAbsent, forErr(t.Context(), p, func(ctx context.Context) error { <-ctx.Done(); return wait.ErrAbsent }))
	})
	scenario(t, "the wait's own deadline comes first", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(deadlineIn(t, 10*sec), p, toT, after(tl, errBoom))
		assert.EqualError(t, err, "context deadline exceeded after 10s (1 attempt): wanted t: last error: boom")
	})
}

func TestMaxConsecutiveErrors(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), wait.Policy{Interval: sec, MaxConsecutiveErrors: 3}, toT, tl.refresh("? ? p ? ? - ? ? p:x ? 429 ? ?"))
		assertBare(t, wait.ErrExhausted, explained(t, err).Cause)
		assert.EqualError(t, err, "attempts exhausted after 18s (13 attempts, 3 errors in a row): wanted t, last state p: x: last error: boom")

		throttled := wait.Throttled(errBoom)
		err = wait.Do(t.Context(), wait.Policy{MaxConsecutiveErrors: 2}, new(timeline).failing(errBoom, throttled, wait.RetryAfter(-1, errBoom), errBoom))
		assert.Equal(t, 4, explained(t, err).Attempts)
	})
}

package wait_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

type poll func(ctx context.Context, interval time.Duration, c wait.ConditionWithContextFunc) error

// olderPolls holds each older Poll function, by whether it is immediate.
// Those that cannot be stopped, by a context or a channel, are marked "!".
var olderPolls = map[bool]map[string]poll{
	false: {
		"PollInfiniteWithContext": wait.PollInfiniteWithContext,
		"PollUntilWithContext":    wait.PollUntilWithContext,
		"PollWithContext": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollWithContext(ctx, d, time.Hour, c)
		},
		"PollUntil": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollUntil(d, plain(c), ctx.Done())
		},
		"!Poll": func(_ context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.Poll(d, time.Hour, plain(c))
		},
		"!PollInfinite": func(_ context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollInfinite(d, plain(c))
		},
	},
	true: {
		"PollImmediateInfiniteWithContext": wait.PollImmediateInfiniteWithContext,
		"PollImmediateUntilWithContext":    wait.PollImmediateUntilWithContext,
		"PollImmediateWithContext": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollImmediateWithContext(ctx, d, time.Hour, c)
		},
		"PollImmediateUntil": func(ctx context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollImmediateUntil(d, plain(c), ctx.Done())
		},
		"!PollImmediate": func(_ context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollImmediate(d, time.Hour, plain(c))
		},
		"!PollImmediateInfinite": func(_ context.Context, d time.Duration, c wait.ConditionWithContextFunc) error {
			return wait.PollImmediateInfinite(d, plain(c))
		},
	},
}

func TestOlderPolls(t *testing.T) {
	for immediate, polls := range olderPolls {
		calls := seconds(2, 4, 6)
		unpaused := seconds()
		if immediate {
			calls = seconds(0, 2, 4)
			unpaused = seconds(0)
		}
		for name, poll := range polls {
			scenario(t, name+" succeeds", func(t *testing.T, tl *timeline) {
				require.NoError(t, poll(t.Context(), 2*sec, tl.doneOn(3)))
				tl.expect(t, calls, calls[2])
			})
			scenario(t, name+" returns the condition's error", func(t *testing.T, _ *timeline) {
				assertBare(t, context.Canceled, poll(t.Context(), sec, func(context.Context) (bool, error) { return true, context.Canceled }))
			})
			scenario(t, name+" refuses a bad interval at its first pause", func(t *testing.T, tl *timeline) { // K2
				assertInvalid(t, "interval", poll(t.Context(), 0, tl.never))
				tl.expect(t, unpaused, 0)
			})
			if name[0] == '!' {
				continue
			}
			scenario(t, name+" is cancelled", func(t *testing.T, tl *timeline) {
				assertBare(t, wait.ErrWaitTimeout, poll(cancelledIn(t, calls[2]+sec), 2*sec, tl.never))
				tl.expect(t, calls, calls[2]+sec)
			})
			scenario(t, name+" is already cancelled", func(t *testing.T, tl *timeline) {
				assertBare(t, wait.ErrWaitTimeout, poll(cancelledIn(t, 0), sec, tl.never))
				tl.expect(t, unpaused, 0)
			})
		}
	}
}

func TestOlderPollTimeouts(t *testing.T) { // K3
	for _, c := range []struct {
		name                    string
		poll                    func(interval, timeout time.Duration, c wait.ConditionFunc) error
		interval, timeout, took time.Duration
		calls                   []time.Duration
		end                     time.Duration
	}{
		{
			name:     "no call starts after the timeout",
			poll:     wait.PollImmediate,
			interval: 3 * sec,
			timeout:  4 * sec,
			took:     5 * sec,
			calls:    seconds(0),
			end:      5 * sec,
		},
		{"one last check", wait.Poll, 3 * sec, 7 * sec, 0, seconds(3, 6, 7), 7 * sec},
		{"a tick at the timeout is one", wait.Poll, 2 * sec, 4 * sec, 0, seconds(2, 4), 4 * sec},
		{"interval past the timeout", wait.Poll, time.Minute, sec, 0, seconds(1), sec},
		{"negative timeout", wait.Poll, sec, -sec, 0, seconds(0), 0},
		{"negative timeout, immediate", wait.PollImmediate, sec, -sec, 0, seconds(0), 0},
		{"missed ticks are dropped", wait.Poll, 3 * sec, 17 * sec, 4 * sec, seconds(3, 9, 15), 19 * sec},
		{
			name:     "ticks count from the first's end",
			poll:     wait.PollImmediate,
			interval: 3 * sec,
			timeout:  9 * sec,
			took:     sec,
			calls:    seconds(0, 4, 7, 9),
			end:      10 * sec,
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			assertBare(t, wait.ErrWaitTimeout, c.poll(c.interval, c.timeout, plain(tl.slow(c.took))))
			tl.expect(t, c.calls, c.end)
		})
	}
}

func TestABadIntervalDoesNotMatterIfNoPauseIsNeeded(t *testing.T) { // K2
	virtual(t, func(t *testing.T, tl *timeline) {
		assert.NoError(t, wait.PollImmediate(-sec, sec, plain(tl.doneOn(1))))
	})
}

func TestPollUntilContext(t *testing.T) {
	scenario(t, "keeps a fixed rate, and makes up one missed tick", func(t *testing.T, tl *timeline) {
		err := wait.PollUntilContextCancel(cancelledIn(t, 13*sec), 3*sec, true, tl.slow(7*sec, 100*ms))
		assertBare(t, context.Canceled, err)
		tl.expect(t, seconds(0, 7, 9, 12), 13*sec)
	})
	scenario(t, "waits first unless immediate", func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.PollUntilContextTimeout(t.Context(), 3*sec, time.Minute, false, tl.doneOn(2)))
		tl.expect(t, seconds(3, 6), 6*sec)
	})
	scenario(t, "immediate calls once even if cancelled", func(t *testing.T, tl *timeline) {
		assertBare(t, context.Canceled, wait.PollUntilContextCancel(cancelledIn(t, 0), sec, true, tl.never))
		tl.expect(t, seconds(0), 0)
	})
	scenario(t, "no interval, no pause", func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.PollUntilContextCancel(t.Context(), 0, false, tl.doneOn(3)))
		tl.expect(t, seconds(0, 0, 0), 0)
	})
}

func TestTheContextWinsATie(t *testing.T) { // K4
	for range 100 {
		virtual(t, func(t *testing.T, tl *timeline) {
			assertBare(t, context.DeadlineExceeded, wait.PollUntilContextTimeout(t.Context(), sec, 3*sec, true, tl.never))
			tl.expect(t, seconds(0, 1, 2), 3*sec)
		})
	}
}

func TestABadIntervalDoesNotMatterOnceTheContextHasEnded(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		assertBare(t, wait.ErrWaitTimeout, wait.PollWithContext(cancelledIn(t, 0), 0, sec, tl.never))
		assertBare(t, wait.ErrWaitTimeout, wait.PollImmediateWithContext(cancelledIn(t, 0), -1, sec, tl.never))
		tl.expect(t, seconds(0), 0)
	})
}

package wait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func wrap(err error) error { return fmt.Errorf("%w", err) }

// forErr is For with the callback of Do.
func forErr(ctx context.Context, p wait.Policy, try func(context.Context) error) error {
	return wait.For(ctx, p, func(ctx context.Context) (bool, error) { return true, try(ctx) })
}

func TestMarks(t *testing.T) {
	stops := seconds(0)
	retries := seconds(0, 1)
	for _, c := range []struct {
		name        string
		err         error
		inFor, inDo []time.Duration
	}{
		{"none", errBoom, stops, retries},
		{"Permanent", wait.Permanent(errBoom), stops, stops},
		{"Transient", wait.Transient(errBoom), retries, retries},
		{"RetryAfter", wait.RetryAfter(time.Minute, errBoom), seconds(0, 60), seconds(0, 60)},
		{"zero RetryAfter", wait.RetryAfter(0, errBoom), retries, retries},
		{"negative RetryAfter", wait.RetryAfter(-sec, errBoom), retries, retries},
		{"wrapped", wrap(wait.Permanent(errBoom)), stops, stops},
		{"joined", errors.Join(wait.Transient(errBoom)), retries, retries},
		{"Permanent outermost", wait.Permanent(wrap(wait.Transient(errBoom))), stops, stops},
		{"Transient outermost", wait.Transient(wait.Permanent(errBoom)), retries, retries},
	} {
		p := wait.Policy{Interval: sec, MaxInterval: sec}
		assert.EqualError(t, c.err, "boom", c.name)
		scenario(t, "For "+c.name, func(t *testing.T, tl *timeline) {
			err := forErr(t.Context(), p, tl.failing(c.err, nil))
			assert.Equal(t, c.inFor, tl.times())
			assert.Equal(t, len(c.inFor) == 1, errors.Is(err, errBoom))
		})
		scenario(t, "Do "+c.name, func(t *testing.T, tl *timeline) {
			err := wait.Do(t.Context(), p, tl.failing(c.err, nil))
			assert.Equal(t, c.inDo, tl.times())
			assert.Equal(t, len(c.inDo) == 1, errors.Is(err, errBoom))
		})
	}
}

func TestMarkingNilGivesNil(t *testing.T) {
	assert.NoError(t, errors.Join(wait.Permanent(nil), wait.Transient(nil), wait.RetryAfter(sec, nil)))
}

func TestAMarkAtTheTopIsTakenOff(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, wait.Do(t.Context(), wait.Policy{}, tl.failing(wait.Permanent(wait.Transient(errBoom)))))
		assertBare(t, errBoom, explained(t, wait.Do(t.Context(), wait.Policy{Attempts: 1}, tl.failing(wait.Transient(errBoom)))).LastError)
	})
}

func TestAnInnerWaitDoesNotSteerAnOuter(t *testing.T) {
	once := wait.Policy{Attempts: 1}
	for _, c := range []struct {
		name string
		err  error
	}{
		{"Permanent", wait.Permanent(errBoom)},
		{"wrapped Permanent", wrap(wait.Permanent(errBoom))},
		{"Transient", wait.Transient(errBoom)},
		{"hidden Transient", wait.Permanent(wrap(wait.Transient(errBoom)))},
		{"RetryAfter", wrap(wait.RetryAfter(time.Minute, errBoom))},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			inner := func(ctx context.Context) error { return wrap(wait.Do(ctx, once, tl.failing(c.err))) }
			outer := wait.Policy{Interval: sec, Attempts: 2}

			assert.ErrorIs(t, forErr(t.Context(), outer, inner), errBoom)
			tl.expect(t, seconds(0), 0)
			assert.ErrorIs(t, wait.Do(t.Context(), outer, inner), errBoom)
			tl.expect(t, seconds(0, 0, 1), sec)
		})
	}
}

func TestARetryAfterPastTheDeadlineEndsTheWaitAtOnce(t *testing.T) {
	const reason = "a retry after 1m0s would miss the deadline: last error: boom"
	for _, c := range []struct {
		name    string
		policy  wait.Policy
		context time.Duration
		text    string
	}{
		{
			name:    "Timeout",
			policy:  wait.Policy{Timeout: 59 * sec},
			context: time.Hour,
			text:    "timed out after 0s (1 attempt, timeout 59s): " + reason,
		},
		{
			name:    "no grace",
			policy:  wait.Policy{Timeout: 60 * sec, Grace: -1},
			context: time.Hour,
			text:    "timed out after 0s (1 attempt, timeout 1m0s): " + reason,
		},
		{"context", wait.Policy{}, 59 * sec, "timed out after 0s (1 attempt): " + reason},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			err := wait.Do(deadlineIn(t, c.context), c.policy, tl.failing(wait.RetryAfter(time.Minute, errBoom)))

			require.EqualError(t, err, c.text)
			assert.ErrorIs(t, err, wait.ErrWaitTimeout)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			tl.expect(t, seconds(0), 0)
		})
	}
}

func TestANoteIsNoFailure(t *testing.T) {
	scenario(t, "its text explains a timeout", func(t *testing.T, tl *timeline) {
		ctx, events := observed(t.Context())
		v, err := wait.ForState(ctx, wait.Policy{Interval: sec, Attempts: 3}, toT, tl.refresh("p:1/3 p:2/3 ?"))
		assert.Equal(t, 2, v)
		assert.EqualError(t, err, "attempts exhausted after 2s (3 attempts): wanted t, last state p: 2/3: last error: boom")
		assert.Equal(t, "2/3", explained(t, err).Note)
		assert.Equal(t, wait.Event{Attempt: 2, Elapsed: sec, State: "p", Next: sec, Note: "2/3", Wanted: "t"}, (*events)[1])
		assert.Empty(t, (*events)[2].Note)
	})
	scenario(t, "or a failed state", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), wait.Policy{}, toT, tl.refresh("? f:quota"))
		assert.EqualError(t, err, "unexpected state after 100ms (2 attempts): wanted t, last state f: quota")
	})
	for _, script := range []string{"p:old p", "p:old -"} {
		scenario(t, "an attempt that works clears it: "+script, func(t *testing.T, tl *timeline) {
			_, err := wait.ForState(t.Context(), wait.Policy{Attempts: 2}, toT, tl.refresh(script))
			assert.Empty(t, explained(t, err).Note)
		})
	}
	for _, note := range []error{wait.Note("x"), wait.Transient(wait.Note("x")), wait.RetryAfter(sec, wait.Note("x")), wait.RetryAfter(-1, wait.Note("x"))} {
		virtual(t, func(t *testing.T, tl *timeline) {
			v, err := wait.ForValue(t.Context(), wait.Policy{Interval: sec}, func(context.Context) (int, bool, error) {
				n := tl.call()
				return n, n == 2, note
			})
			require.NoError(t, err)
			assert.Equal(t, 2, v)
			tl.expect(t, seconds(0, 1), sec)
		})
	}
	scenario(t, "in a step", func(t *testing.T, tl *timeline) {
		s := stepper{states: toT, refresh: tl.refresh("p~")}
		step, err := s.step(t.Context())
		require.NoError(t, err)
		assert.Equal(t, wait.Step[int]{Value: 1, Seen: true, After: time.Minute, Checkpoint: s.checkpoint}, step)
	})
}

// An error that holds a Note must not pass for one when a check returns it.
func TestANoteCannotFakeASuccess(t *testing.T) {
	note := wait.Note("x")
	once := wait.Policy{Attempts: 1}
	returning := func(err error) func(context.Context) error { return func(context.Context) error { return err } }
	checkWith := func(t *testing.T, err error) error {
		require.ErrorIs(t, err, note)
		return wait.For(t.Context(), once, func(context.Context) (bool, error) { return true, err })
	}

	for _, c := range []struct {
		name   string
		source func(context.Context) error
	}{
		{"wrapped", returning(wrap(note))},
		{"joined", returning(errors.Join(note))},
		{"permanent", returning(wait.Permanent(note))},
		{"throttled", returning(wait.Throttled(note))},
		{"Do", func(ctx context.Context) error { return wait.Do(ctx, once, returning(note)) }},
		{"LastError", func(ctx context.Context) error { return wait.Do(ctx, once, returning(note)).(*wait.Error).LastError }},
		{"For", func(ctx context.Context) error { return forErr(ctx, wait.Policy{}, returning(wait.Permanent(note))) }},
		{"Loop", func(ctx context.Context) error { return new(wait.Loop).Run(ctx, returning(wait.Permanent(note))) }},
	} {
		scenario(t, c.name, func(t *testing.T, _ *timeline) {
			assert.Error(t, checkWith(t, c.source(t.Context())))
		})
	}

	// These pass a callback's error on.
	for _, c := range []struct {
		name   string
		passOn func(context.Context, error) error
	}{
		{"Poll", func(_ context.Context, err error) error {
			return wait.PollImmediate(sec, sec, func() (bool, error) { return true, err })
		}},
		{"Retry", func(_ context.Context, err error) error {
			return wait.Retry(sec, func() *wait.RetryError { return wait.NonRetryableError(err) })
		}},
		{"WaitForState", func(_ context.Context, err error) error {
			conf := wait.StateChangeConf{Timeout: sec, Refresh: func() (any, string, error) { return 1, "", err }}
			_, result := conf.WaitForState()
			return result
		}},
		{"Fetch", func(ctx context.Context, err error) error {
			batch := wait.Batch[int, int]{Fetch: func(context.Context, []int) (map[int]int, error) { return nil, err }}
			_, result := batch.Get(ctx, 1)
			return result
		}},
		{"Commit", func(ctx context.Context, err error) error {
			return new(wait.ExpectedStatus[int]).Commit(ctx, web, 1, func(context.Context, int) error { return err })
		}},
		{"Async", func(ctx context.Context, err error) error {
			var a wait.Async[int]
			f := func(context.Context) (int, error) { return 0, err }
			_, _, _ = a.Ensure(ctx, web, "", f)
			synctest.Wait()
			_, _, result := a.Ensure(ctx, web, "", f)
			return result
		}},
	} {
		scenario(t, c.name+" bare", func(t *testing.T, _ *timeline) {
			assert.Error(t, checkWith(t, c.passOn(t.Context(), note)))
		})
		scenario(t, c.name+" marked", func(t *testing.T, _ *timeline) {
			err := c.passOn(t.Context(), wait.RetryAfter(sec, note))
			assert.ErrorIs(t, checkWith(t, err), wait.ErrExhausted, "the mark is kept")
		})
	}
}

func TestAHintIsAnOrdinaryPause(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		wake := make(chan struct{}, 1)
		throttle := new(wait.Throttle)
		time.AfterFunc(70*sec, func() { wake <- struct{}{} })
		p := wait.Policy{Interval: sec, Factor: 2, Timeout: 100 * sec, Wake: wake, Throttle: throttle}
		_, err := wait.ForState(t.Context(), p, toT, tl.refresh("p p~ p~ p p~"))
		require.ErrorIs(t, err, wait.ErrWaitTimeout)
		tl.expect(t, seconds(0, 1, 61, 70, 72, 100), 100*sec)
	})
}

func TestNoTimeIsNoPauseOfItsOwn(t *testing.T) {
	for _, c := range []struct {
		name string
		err  error
	}{
		{"a refusal", errBoom},
		{"a hint", wait.Note("x")},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			try := tl.failing(wait.RetryAfter(0, c.err))
			_ = wait.For(t.Context(), wait.Policy{Interval: 10 * sec, Timeout: time.Minute, MaxConsecutiveErrors: 1},
				func(ctx context.Context) (bool, error) { return false, try(ctx) })
			tl.expect(t, seconds(0, 10, 20, 30, 40, 50, 60), time.Minute)
		})
	}
}

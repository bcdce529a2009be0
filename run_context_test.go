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

// A timerless context has a deadline that nothing enforces.
type timerless struct {
	context.Context
	deadline time.Time
}

func (c timerless) Deadline() (time.Time, bool) { return c.deadline, true }

func TestAContextIsLiveUntilItSaysOtherwise(t *testing.T) {
	for _, c := range []struct {
		name     string
		deadline time.Duration
	}{
		{"long past", -time.Hour},
		{"passing", 500 * ms},
	} {
		detached := func(t *testing.T) context.Context { return timerless{t.Context(), time.Now().Add(c.deadline)} }
		scenario(t, c.name+": polls go on", func(t *testing.T, tl *timeline) {
			assertBare(t, context.DeadlineExceeded, wait.PollUntilContextTimeout(detached(t), sec, 3*sec, true, tl.never))
			tl.expect(t, seconds(0, 1, 2), 3*sec)
		})
		scenario(t, c.name+": Timeout and AttemptTimeout fire", func(t *testing.T, tl *timeline) {
			err := wait.Do(detached(t), wait.Policy{Interval: sec, AttemptTimeout: 4 * sec, Timeout: 7 * sec, Grace: sec},
				func(ctx context.Context) error { tl.call(); return hang(ctx) })
			assertBare(t, wait.ErrWaitTimeout, explained(t, err).Cause)
			tl.expect(t, seconds(0, 5), 8*sec)
		})
	}
	scenario(t, "a RetryAfter does not miss a past deadline", func(t *testing.T, tl *timeline) {
		ctx := timerless{t.Context(), time.Now().Add(-time.Hour)}
		require.NoError(t, wait.Do(ctx, wait.Policy{}, tl.failing(wait.RetryAfter(sec, errBoom), nil)))
	})
	scenario(t, "a tie delays it once", func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.For(timerless{t.Context(), time.Now().Add(sec)}, wait.Policy{Interval: 500 * ms}, tl.doneOn(5)))
		tl.expect(t, seconds(0, .5, 1.05, 1.55, 2.05), 2050*ms)
	})
	scenario(t, "and never if it cannot end", func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.Sleep(timerless{context.Background(), time.Now().Add(sec)}, sec))
		assert.Equal(t, sec, tl.now())
	})
}

func TestTheCallbackSeesTheEarlierDeadline(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		for _, c := range []struct {
			want time.Duration
			ctx  context.Context
		}{
			{sec, deadlineIn(t, sec)},
			{11 * sec, timerless{t.Context(), time.Now().Add(-time.Hour)}},
		} {
			require.NoError(t, wait.Do(c.ctx, wait.Policy{Timeout: 10 * sec}, func(ctx context.Context) error {
				deadline, _ := ctx.Deadline()
				assert.Equal(t, c.want, time.Until(deadline))
				return nil
			}))
		}
	})
}

func TestAValueOnAStopChannelEndsAWaitThatDerivesAContext(t *testing.T) {
	for _, c := range []struct {
		name string
		wait func(context.Context) error
	}{
		{"Timeout", func(ctx context.Context) error { return wait.Do(ctx, wait.Policy{Timeout: time.Hour}, hang) }},
		{"AttemptTimeout", func(ctx context.Context) error { return wait.Do(ctx, wait.Policy{AttemptTimeout: time.Hour}, hang) }},
		{"PollUntilContextTimeout", func(ctx context.Context) error {
			return wait.PollUntilContextTimeout(ctx, time.Hour, time.Hour, false, new(timeline).never)
		}},
		{"under a value", func(ctx context.Context) error {
			return wait.For(wait.WithMaxPause(ctx, time.Hour), wait.Policy{Interval: time.Hour, Timeout: time.Hour}, new(timeline).never)
		}},
		{"in its callback", func(ctx context.Context) error {
			return wait.For(ctx, wait.Policy{Interval: time.Hour}, func(ctx context.Context) (bool, error) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				<-ctx.Done()
				return false, nil
			})
		}},
	} {
		for _, at := range seconds(0, 5) {
			scenario(t, fmt.Sprint(c.name, " at ", at), func(t *testing.T, tl *timeline) {
				stop := make(chan struct{})
				time.AfterFunc(at, func() { stop <- struct{}{} })
				synctest.Wait()
				err := c.wait(wait.ContextForChannel(stop))
				assert.ErrorIs(t, err, context.Canceled)
				assert.NotErrorIs(t, err, wait.ErrWaitTimeout)
				assert.Equal(t, at, tl.now())
			})
		}
	}
	scenario(t, "a finished wait takes no value", func(t *testing.T, tl *timeline) {
		stop := make(chan struct{}, 1)
		require.NoError(t, wait.For(wait.ContextForChannel(stop), wait.Policy{Timeout: time.Hour}, tl.doneOn(2)))
		stop <- struct{}{}
		synctest.Wait()
		assert.Len(t, stop, 1)
	})
	scenario(t, "a context between keeps its own end", func(t *testing.T, tl *timeline) {
		ctx, cancel := context.WithTimeout(wait.ContextForChannel(make(chan struct{})), sec)
		defer cancel()
		require.ErrorIs(t, wait.Do(ctx, wait.Policy{Timeout: time.Hour}, hang), context.DeadlineExceeded)
		assert.Equal(t, sec, tl.now())
	})
}

// manyErrors cannot be compared with ==.
type manyErrors []error

func (e manyErrors) Error() string { return fmt.Sprint([]error(e)) }

func TestAnUncomparableCause(t *testing.T) {
	for _, c := range []struct {
		name  string
		cause error
	}{
		{"slice", manyErrors{errors.New("shutting down")}},
		{"in a wrapper", struct{ error }{manyErrors{errors.New("shutting down")}}},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(sec, func() { cancel(c.cause) })
			err := forErr(ctx, wait.Policy{}, func(ctx context.Context) error {
				if tl.call() == 1 {
					return wait.Transient(errBoom)
				}
				<-ctx.Done()
				return wrap(context.Cause(ctx))
			})
			assert.EqualError(t, err, "context canceled ([shutting down]) after 1s (2 attempts): last error: boom")
			assert.ErrorIs(t, err, c.cause)
			assert.NotErrorIs(t, err, manyErrors{errBoom})
		})
	}
}

func TestTheDeadlineOfTheContextIsATimeout(t *testing.T) {
	p := wait.Policy{Interval: 45 * sec, Timeout: time.Minute}
	scenario(t, "whatever its cause", func(t *testing.T, tl *timeline) {
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Minute, errBoom)
		defer cancel()
		err := wait.For(ctx, p, tl.never)
		assert.ErrorIs(t, err, wait.ErrWaitTimeout)
		assertBare(t, errBoom, explained(t, err).Cause)
	})
	scenario(t, "a cancellation is not", func(t *testing.T, tl *timeline) {
		assert.NotErrorIs(t, wait.For(cancelledIn(t, sec), p, tl.never), wait.ErrWaitTimeout)
	})
	scenario(t, "nor is the deadline of one step", func(t *testing.T, _ *timeline) {
		_, err := wait.StepState(deadlineIn(t, sec), p, toT, "", func(ctx context.Context) (int, string, error) { return 0, "", hang(ctx) })
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, wait.ErrWaitTimeout)
	})
}

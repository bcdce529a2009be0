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

func TestLastLook(t *testing.T) {
	type policy = wait.Policy
	const minute, deadline = time.Minute, "context deadline exceeded after 1m0s"
	usual := policy{Interval: 45 * sec, Timeout: minute}
	for name, c := range map[string]struct {
		policy  policy
		context time.Duration
		script  string
		calls   []time.Duration
		result  string // the start of the error
	}{
		"finds the resource ready":     {usual, minute, "p p t", seconds(0, 45, 54), "<nil>"},
		"or failed":                    {usual, minute, "p p f", seconds(0, 45, 54), "unexpected state after 54s"},
		"or pending":                   {usual, minute, "p", seconds(0, 45, 54), deadline + " (3 attempts)"},
		"an error ends nothing":        {usual, minute, "p p !", seconds(0, 45, 54), deadline + " (3 attempts): wanted t, last state p: last error: boom"},
		"nor does a RetryAfter":        {usual, minute, "p p 429", seconds(0, 45, 54), deadline},
		"it cuts a hint short":         {usual, minute, "p~ t", seconds(0, 54), "<nil>"},
		"and Delay":                    {policy{Delay: time.Hour, Timeout: time.Hour}, minute, "t", seconds(54), "<nil>"},
		"but not a RetryAfter":         {policy{Interval: 50 * sec, Timeout: 57 * sec}, minute, "p 429 t", seconds(0, 50, 57), "<nil>"},
		"is no attempt of Attempts":    {policy{Interval: 45 * sec, Timeout: 58 * sec, Attempts: 3}, minute, "p p p t", seconds(0, 45, 54, 58), "<nil>"},
		"nor an error in a row":        {policy{Interval: 45 * sec, Timeout: 58 * sec, MaxConsecutiveErrors: 2}, minute, "p ? ? t", seconds(0, 45, 54, 58), "<nil>"},
		"its RetryAfter is obeyed":     {policy{Interval: 45 * sec, Timeout: 58 * sec}, minute, "p p 429 t", seconds(0, 45, 54), "timed out after 58s"},
		"if it is short, in passing":   {policy{Interval: 45 * sec, Timeout: 58 * sec, Grace: 9 * sec}, minute, "p p 429 t", seconds(0, 45, 51, 58), "<nil>"},
		"a pause to the very deadline": {policy{Interval: 30 * sec, Timeout: time.Hour}, minute, "p", seconds(0, 30, 54), deadline},
		"a pause to the very margin":   {policy{Interval: 54 * sec, Timeout: 54 * sec}, minute, "p !", seconds(0, 54), "boom"},
		"its hint holds nothing":       {policy{Interval: 45 * sec, Timeout: 58 * sec}, minute, "p p p~ t", seconds(0, 45, 54, 58), "<nil>"},
		"Grace is the margin":          {policy{Interval: 45 * sec, Grace: 2 * sec}, minute, "p", seconds(0, 45, 58), deadline},
		"which is at most 30s":         {policy{Interval: time.Hour, Timeout: time.Hour}, time.Hour, "p t", seconds(0, 3570), "<nil>"},
		"and at least 100ms":           {usual, 300 * ms, "p t", seconds(0, .2), "<nil>"},
		"not without Timeout":          {policy{Interval: 45 * sec}, minute, "p", seconds(0, 45), deadline},
		"nor with negative Grace":      {policy{Interval: 45 * sec, Timeout: minute, Grace: -1}, minute, "p", seconds(0, 45), deadline},
		"nor if Timeout comes first":   {policy{Interval: 45 * sec, Timeout: 54 * sec}, minute, "p", seconds(0, 45, 54), "timed out after 54s"},
		"nor from inside the margin":   {policy{Interval: 27 * sec, Timeout: minute}, minute, "p", seconds(0, 27, 54), deadline},
		"nor if a pause ends in it":    {policy{Interval: 28 * sec, Timeout: minute}, minute, "p", seconds(0, 28, 56), deadline},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			_, err := wait.ForState(deadlineIn(t, c.context), c.policy, toT, tl.refresh(c.script))
			assert.Equal(t, c.calls, tl.times())
			assert.Regexp(t, `^\Q`+c.result+`\E`, fmt.Sprint(err))
		})
	}
	scenario(t, "a Permanent error ends the wait", func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, wait.Do(deadlineIn(t, minute), usual, tl.failing(errBoom, errBoom, wait.Permanent(errBoom))))
		tl.expect(t, seconds(0, 45, 54), 54*sec)
	})
	scenario(t, "absence does not", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(deadlineIn(t, minute), usual, states{Target: toT.Target, AbsentFor: -1}, tl.refresh("p p -"))
		assertBare(t, context.DeadlineExceeded, explained(t, err).Cause)
	})
	scenario(t, "an error does not break a streak", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(deadlineIn(t, minute), policy{Interval: 45 * sec, Timeout: 58 * sec}, streakOf(2), tl.refresh("p t ? t"))
		require.NoError(t, err)
	})
	scenario(t, "a wake does not use it up", func(t *testing.T, tl *timeline) {
		p, wake := usual, make(chan struct{}, 1)
		p.Wake = wake
		time.AfterFunc(50*sec, func() { wake <- struct{}{} })
		require.Error(t, wait.For(deadlineIn(t, minute), p, tl.never))
		tl.expect(t, seconds(0, 45, 50, 54), minute)
	})
}

func TestLastLookOfAStateChange(t *testing.T) { // T12
	type conf = wait.StateChangeConf
	asIs := func(*conf) {}
	inMargin := func(c *conf) { c.Timeout = 58 * sec }
	for name, c := range map[string]struct {
		script string
		set    func(*conf)
		calls  []time.Duration
		result string
	}{
		"ready":                {"p p t", asIs, seconds(0, 45, 54), "<nil>"},
		"failed":               {"p p f", asIs, seconds(0, 45, 54), "unexpected state 'f', wanted target 't'"},
		"pending":              {"p", asIs, seconds(0, 45, 54), "context deadline exceeded"},
		"its error is ignored": {"p p !", asIs, seconds(0, 45, 54), "context deadline exceeded"},
		"the wait goes on":     {"p p ! t", inMargin, seconds(0, 45, 54, 58), "<nil>"},
		"absence is not counted": {
			"-", func(c *conf) { c.Timeout, c.NotFoundChecks = 58*sec, 2 }, seconds(0, 45, 54, 58),
			"timeout while waiting for state to become 't' (timeout: 58s): couldn't find resource (3 retries)",
		},
		"negative GracePeriod": {"p", func(c *conf) { c.GracePeriod = -1 }, seconds(0, 45), "context deadline exceeded"},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			conf := tl.conf(c.script)
			conf.PollInterval, conf.Timeout = 45*sec, time.Minute
			c.set(conf)
			_, err := conf.WaitForStateContext(deadlineIn(t, time.Minute))
			assert.Equal(t, c.calls, tl.times())
			assert.Equal(t, c.result, fmt.Sprint(err))
		})
	}
	scenario(t, "RetryContext takes none", func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, wait.RetryContext(deadlineIn(t, 3*sec), 3*sec, func() *wait.RetryError { tl.call(); return wait.RetryableError(errBoom) }))
		tl.expect(t, seconds(0, .5, 1.5), 3*sec)
	})
}

// A timerless context has a deadline that nothing enforces.
type timerless struct {
	context.Context
	deadline time.Time
}

func (c timerless) Deadline() (time.Time, bool) { return c.deadline, true }

func TestAContextIsLiveUntilItSaysOtherwise(t *testing.T) {
	for name, deadline := range map[string]time.Duration{"long past": -time.Hour, "passing": 500 * ms} {
		detached := func(t *testing.T) context.Context { return timerless{t.Context(), time.Now().Add(deadline)} }
		scenario(t, name+": polls go on", func(t *testing.T, tl *timeline) {
			assertBare(t, context.DeadlineExceeded, wait.PollUntilContextTimeout(detached(t), sec, 3*sec, true, tl.never))
			tl.expect(t, seconds(0, 1, 2), 3*sec)
		})
		scenario(t, name+": Timeout and AttemptTimeout fire", func(t *testing.T, tl *timeline) {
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
		for want, ctx := range map[time.Duration]context.Context{
			sec:      deadlineIn(t, sec),
			11 * sec: timerless{t.Context(), time.Now().Add(-time.Hour)},
		} {
			require.NoError(t, wait.Do(ctx, wait.Policy{Timeout: 10 * sec}, func(ctx context.Context) error {
				deadline, _ := ctx.Deadline()
				assert.Equal(t, want, time.Until(deadline))
				return nil
			}))
		}
	})
}

func TestAValueOnAStopChannelEndsAWaitThatDerivesAContext(t *testing.T) {
	waits := map[string]func(context.Context) error{
		"Timeout":        func(ctx context.Context) error { return wait.Do(ctx, wait.Policy{Timeout: time.Hour}, hang) },
		"AttemptTimeout": func(ctx context.Context) error { return wait.Do(ctx, wait.Policy{AttemptTimeout: time.Hour}, hang) },
		"PollUntilContextTimeout": func(ctx context.Context) error {
			return wait.PollUntilContextTimeout(ctx, time.Hour, time.Hour, false, new(timeline).never)
		},
		"under a value": func(ctx context.Context) error {
			return wait.For(wait.WithMaxPause(ctx, time.Hour), wait.Policy{Interval: time.Hour, Timeout: time.Hour}, new(timeline).never)
		},
		"in its callback": func(ctx context.Context) error {
			return wait.For(ctx, wait.Policy{Interval: time.Hour}, func(ctx context.Context) (bool, error) {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				<-ctx.Done()
				return false, nil
			})
		},
	}
	for name, f := range waits {
		for _, at := range seconds(0, 5) {
			scenario(t, fmt.Sprint(name, " at ", at), func(t *testing.T, tl *timeline) {
				stop := make(chan struct{})
				time.AfterFunc(at, func() { stop <- struct{}{} })
				synctest.Wait()
				err := f(wait.ContextForChannel(stop))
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
	for name, cause := range map[string]error{
		"slice":        manyErrors{errors.New("shutting down")},
		"in a wrapper": struct{ error }{manyErrors{errors.New("shutting down")}},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(sec, func() { cancel(cause) })
			err := forErr(ctx, wait.Policy{}, func(ctx context.Context) error {
				if tl.call() == 1 {
					return wait.Transient(errBoom)
				}
				<-ctx.Done()
				return wrap(context.Cause(ctx))
			})
			assert.EqualError(t, err, "context canceled ([shutting down]) after 1s (2 attempts): last error: boom")
			assert.ErrorIs(t, err, cause)
			assert.NotErrorIs(t, err, manyErrors{errBoom})
		})
	}
}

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

func wrap(err error) error { return fmt.Errorf("%w", err) }

// forErr is For with the callback of Do.
func forErr(ctx context.Context, p wait.Policy, try func(context.Context) error) error {
	return wait.For(ctx, p, func(ctx context.Context) (bool, error) { return true, try(ctx) })
}

func TestMarks(t *testing.T) {
	stops, retries := seconds(0), seconds(0, 1)
	for name, c := range map[string]struct {
		err         error
		inFor, inDo []time.Duration
	}{
		"none":                {errBoom, stops, retries},
		"Permanent":           {wait.Permanent(errBoom), stops, stops},
		"Transient":           {wait.Transient(errBoom), retries, retries},
		"RetryAfter":          {wait.RetryAfter(time.Minute, errBoom), seconds(0, 60), seconds(0, 60)},
		"zero RetryAfter":     {wait.RetryAfter(0, errBoom), seconds(0, 0), seconds(0, 0)},
		"negative RetryAfter": {wait.RetryAfter(-sec, errBoom), retries, retries},
		"wrapped":             {wrap(wait.Permanent(errBoom)), stops, stops},
		"joined":              {errors.Join(wait.Transient(errBoom)), retries, retries},
		"Permanent outermost": {wait.Permanent(wrap(wait.Transient(errBoom))), stops, stops},
		"Transient outermost": {wait.Transient(wait.Permanent(errBoom)), retries, retries},
	} {
		p := wait.Policy{Interval: sec, MaxInterval: sec}
		assert.EqualError(t, c.err, "boom", name)
		scenario(t, "For "+name, func(t *testing.T, tl *timeline) {
			err := forErr(t.Context(), p, tl.failing(c.err, nil))
			assert.Equal(t, c.inFor, tl.times())
			assert.Equal(t, len(c.inFor) == 1, errors.Is(err, errBoom))
		})
		scenario(t, "Do "+name, func(t *testing.T, tl *timeline) {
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
	for name, err := range map[string]error{
		"Permanent":         wait.Permanent(errBoom),
		"wrapped Permanent": wrap(wait.Permanent(errBoom)),
		"Transient":         wait.Transient(errBoom),
		"hidden Transient":  wait.Permanent(wrap(wait.Transient(errBoom))),
		"RetryAfter":        wrap(wait.RetryAfter(time.Minute, errBoom)),
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			inner := func(ctx context.Context) error { return wrap(wait.Do(ctx, once, tl.failing(err))) }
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
	for name, c := range map[string]struct {
		policy  wait.Policy
		context time.Duration
		text    string
	}{
		"Timeout":  {wait.Policy{Timeout: 59 * sec}, time.Hour, "timed out after 0s (1 attempt, timeout 59s): " + reason},
		"no grace": {wait.Policy{Timeout: 60 * sec, Grace: -1}, time.Hour, "timed out after 0s (1 attempt, timeout 1m0s): " + reason},
		"context":  {wait.Policy{}, 59 * sec, "timed out after 0s (1 attempt): " + reason},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			err := wait.Do(deadlineIn(t, c.context), c.policy, tl.failing(wait.RetryAfter(time.Minute, errBoom)))

			require.EqualError(t, err, c.text)
			assert.ErrorIs(t, err, wait.ErrWaitTimeout)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			tl.expect(t, seconds(0), 0)
		})
	}
}

package wait_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestErrorsMadeByHand(t *testing.T) {
	assert.EqualError(t, &wait.Error{}, "gave up after 0s (0 attempts)")
	assert.Empty(t, new(wait.Error).Unwrap())
	e := &wait.Error{Cause: errBoom, LastError: errors.Join(context.Canceled, errBoom), State: "x", Elapsed: 61500 * ms}
	assert.EqualError(t, e, "boom after 1m2s (0 attempts): last state x: last error: context canceled; boom")
	assert.False(t, wait.Interrupted(e), "Interrupted looks at Cause alone")
}

func TestWrappedErrors(t *testing.T) {
	assert.Equal(t, []error{wait.ErrExhausted, errBoom}, (&wait.Error{Cause: wait.ErrExhausted, LastError: errBoom}).WrappedErrors())
}

func TestTheTextNamesTheTrueCause(t *testing.T) {
	scenario(t, "absence", func(t *testing.T, tl *timeline) {
		assert.EqualError(t, wait.Do(t.Context(), wait.Policy{Attempts: 1}, tl.failing(wait.ErrAbsent)),
			"attempts exhausted after 0s (1 attempt): last error: resource is absent")
		_, err := wait.ForState(t.Context(), wait.Policy{}, states{Target: toT.Target, AbsentFor: -1},
			func(context.Context) (int, string, error) { return 0, "", wait.ErrAbsent })
		assert.EqualError(t, err, "resource is absent after 0s (1 attempt): wanted t, last state absent")
	})
	const missed = "): a retry after 1m0s would miss the deadline: last error: boom"
	for _, c := range []struct {
		name             string
		context, timeout time.Duration
		text             string
	}{
		{"the context", 30 * sec, 20 * time.Minute, "timed out after 0s (1 attempt" + missed},
		{"the context, first", 30 * sec, 40 * sec, "timed out after 0s (1 attempt" + missed},
		{"the context, barely", time.Minute, 0, "timed out after 0s (1 attempt" + missed},
		{"Timeout, first", 40 * sec, 30 * sec, "timed out after 0s (1 attempt, timeout 30s" + missed},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			assert.EqualError(t, wait.Do(deadlineIn(t, c.context), wait.Policy{Timeout: c.timeout}, tl.failing(wait.RetryAfter(time.Minute, errBoom))), c.text)
		})
	}
	scenario(t, "a context that has ended", func(t *testing.T, _ *timeline) {
		err := wait.Do(cancelledIn(t, sec), wait.Policy{Timeout: time.Minute}, func(context.Context) error {
			time.Sleep(2 * sec)
			return wait.RetryAfter(time.Hour, errBoom)
		})
		assert.EqualError(t, err, "context canceled after 2s (1 attempt): last error: boom")
	})
	scenario(t, "a reason that the caller adds", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), wait.Policy{}, toT, tl.refresh("f"))
		var failed *wait.UnexpectedStateError
		require.ErrorAs(t, err, &failed)
		failed.LastError = errors.New("disk full")
		assert.EqualError(t, err, "unexpected state after 0s (1 attempt): wanted t, last state f: last error: disk full")
	})
}

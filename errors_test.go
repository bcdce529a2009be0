package wait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

func TestInterrupted(t *testing.T) {
	for _, err := range []error{
		wait.ErrWaitTimeout, wait.ErrExhausted, wait.ErrorInterrupted(nil), wait.ErrorInterrupted(errBoom),
		context.Canceled, context.DeadlineExceeded,
	} {
		assert.True(t, wait.Interrupted(err), err)
		assert.True(t, wait.Interrupted(fmt.Errorf("%w: %w", errBoom, err)), err)
	}
	for _, err := range []error{nil, errBoom, wait.ErrAbsent, &wait.TimeoutError{}} {
		assert.False(t, wait.Interrupted(err), err)
	}
}

func TestErrorInterrupted(t *testing.T) {
	assert.EqualError(t, wait.ErrWaitTimeout, "timed out waiting for the condition")
	assert.EqualError(t, wait.ErrorInterrupted(nil), "timed out waiting for the condition")
	assert.EqualError(t, wait.ErrorInterrupted(errBoom), "boom")
	assert.ErrorIs(t, wait.ErrorInterrupted(errBoom), errBoom)
	assert.ErrorIs(t, wait.ErrWaitTimeout, wait.ErrorInterrupted(nil))
	assert.NotErrorIs(t, wait.ErrorInterrupted(errBoom), wait.ErrWaitTimeout)
}

func TestErrorsMadeByHand(t *testing.T) {
	assert.EqualError(t, &wait.Error{}, "gave up after 0s (0 attempts)")
	assert.Empty(t, new(wait.Error).Unwrap())
	e := &wait.Error{Cause: errBoom, LastError: errors.Join(context.Canceled, errBoom), State: "x", Elapsed: 61500 * ms}
	assert.EqualError(t, e, "boom after 1m2s (0 attempts): last state x: last error: context canceled; boom")
	assert.False(t, wait.Interrupted(e), "Interrupted looks at Cause alone")
}

package wait_test

import (
	"context"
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

func TestErrorInterruptedNeverWrapsTwice(t *testing.T) {
	for _, err := range []error{wait.ErrWaitTimeout, wait.ErrorInterrupted(nil), wait.ErrorInterrupted(errBoom)} {
		assertBare(t, err, wait.ErrorInterrupted(err))
	}
}

// Neither of these can be unwrapped.
type (
	aggregate  []error
	multierror []error
)

func (aggregate) Error() string             { return "several errors" }
func (a aggregate) Errors() []error         { return a }
func (multierror) Error() string            { return "several errors" }
func (m multierror) WrappedErrors() []error { return m }

func TestInterruptedLooksInsideListsOfErrors(t *testing.T) {
	assert.True(t, wait.Interrupted(wrap(aggregate{errBoom, wrap(wait.ErrWaitTimeout)})))
	assert.True(t, wait.Interrupted(multierror{aggregate{context.Canceled}}))
	assert.False(t, wait.Interrupted(aggregate{errBoom, nil}))
	assert.False(t, wait.Interrupted(aggregate{&wait.Error{Cause: wait.ErrAbsent, LastError: context.Canceled}}))
}

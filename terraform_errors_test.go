package wait_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

func TestStateErrors(t *testing.T) {
	states := []string{"a", "b"}
	for _, c := range []struct {
		text string
		err  error
	}{
		{"couldn't find resource", &wait.NotFoundError{LastError: errBoom}},
		{"couldn't find resource (2 retries)", &wait.NotFoundError{LastError: errBoom, Retries: 2}},
		{"gone", &wait.NotFoundError{LastError: errBoom, Retries: 2, Message: "gone"}},
		{
			text: "unexpected state 'x', wanted target 'a, b'. last error: boom",
			err:  &wait.UnexpectedStateError{LastError: errBoom, State: "x", ExpectedState: states},
		},
		{"timeout while waiting for resource to be gone: boom", &wait.TimeoutError{LastError: errBoom}},
		{
			text: "timeout while waiting for state to become 'a, b' (last state: 'x'): boom",
			err: &wait.TimeoutError{
				LastError: errBoom, LastState: "x", ExpectedState: states,
			},
		},
	} {
		t.Run(c.text, func(t *testing.T) {
			assert.EqualError(t, c.err, c.text)
			assert.ErrorIs(t, c.err, errBoom)
		})
	}
	assert.ErrorIs(t, &wait.NotFoundError{}, wait.ErrAbsent)
}

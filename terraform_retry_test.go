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

func TestRetry(t *testing.T) {
	errLater := errors.New("later")
	again := wait.RetryableError(errBoom)
	for _, c := range []struct {
		name   string
		script []*wait.RetryError
		want   error
		calls  []time.Duration
	}{
		{"succeeds", []*wait.RetryError{again, again, nil}, nil, seconds(0, .5, 1.5)},
		{"stops", []*wait.RetryError{again, wait.NonRetryableError(errLater)}, errLater, seconds(0, .5)},
		{
			name:   "returns the last error",
			script: []*wait.RetryError{again, wait.RetryableError(errLater)},
			want:   errLater,
			calls:  seconds(0, .5, 1.5, 3.5, 7.5, 15.5, 25.5, 30),
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			assertBare(t, c.want, wait.Retry(30*sec, func() *wait.RetryError { return nth(c.script, tl.call()) }))
			tl.expect(t, c.calls, c.calls[len(c.calls)-1])
		})
	}
	scenario(t, "the last error stands in for a hang", func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, wait.Retry(10*sec, func() *wait.RetryError {
			time.Sleep(nth(seconds(0, 600), tl.call()))
			return again
		}))
		tl.expect(t, seconds(0, .5), 40*sec)
	})
	scenario(t, "and for the context's error", func(t *testing.T, _ *timeline) {
		f := func() *wait.RetryError { return again }
		assertBare(t, errBoom, wait.RetryContext(cancelledIn(t, sec), time.Hour, f))
		assertBare(t, context.Canceled, wait.RetryContext(cancelledIn(t, 0), time.Hour, f))
	})
	scenario(t, "without an error it times out", func(t *testing.T, _ *timeline) {
		err := wait.Retry(sec, func() *wait.RetryError { return &wait.RetryError{Retryable: true} })
		assert.EqualError(t, err, "timeout while waiting for state to become 'success' (last state: 'retryableerror', timeout: 1s)")
	})
	assertInvalid(t, "RetryFunc", wait.Retry(sec, nil))
}

func TestRetryErrorsOfNil(t *testing.T) {
	for _, c := range []struct {
		kind string
		e    *wait.RetryError
	}{
		{"retryable", wait.RetryableError(nil)},
		{"non-retryable", wait.NonRetryableError(nil)},
	} {
		t.Run(c.kind, func(t *testing.T) {
			require.NotNil(t, c.e)
			assert.False(t, c.e.Retryable)
			assert.ErrorContains(t, c.e.Unwrap(), "empty "+c.kind+" error received.")
		})
	}
}

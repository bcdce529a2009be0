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
	for name, c := range map[string]struct {
		script []*wait.RetryError
		want   error
		calls  []time.Duration
	}{
		"succeeds":               {[]*wait.RetryError{again, again, nil}, nil, seconds(0, .5, 1.5)},
		"stops":                  {[]*wait.RetryError{again, wait.NonRetryableError(errLater)}, errLater, seconds(0, .5)},
		"returns the last error": {[]*wait.RetryError{again, wait.RetryableError(errLater)}, errLater, seconds(0, .5, 1.5, 3.5, 7.5, 15.5, 25.5, 30)},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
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
	for kind, e := range map[string]*wait.RetryError{"retryable": wait.RetryableError(nil), "non-retryable": wait.NonRetryableError(nil)} {
		require.NotNil(t, e)
		assert.False(t, e.Retryable)
		assert.ErrorContains(t, e.Unwrap(), "empty "+kind+" error received.")
	}
}

func TestStateErrors(t *testing.T) {
	states := []string{"a", "b"}
	for text, err := range map[string]error{
		"couldn't find resource":             &wait.NotFoundError{LastError: errBoom},
		"couldn't find resource (2 retries)": &wait.NotFoundError{LastError: errBoom, Retries: 2},
		"gone":                               &wait.NotFoundError{LastError: errBoom, Retries: 2, Message: "gone"},
		"unexpected state 'x', wanted target 'a, b'. last error: boom": &wait.UnexpectedStateError{LastError: errBoom, State: "x", ExpectedState: states},
		"timeout while waiting for resource to be gone: boom":          &wait.TimeoutError{LastError: errBoom},
		"timeout while waiting for state to become 'a, b' (last state: 'x'): boom": &wait.TimeoutError{
			LastError: errBoom, LastState: "x", ExpectedState: states,
		},
	} {
		assert.EqualError(t, err, text)
		assert.ErrorIs(t, err, errBoom)
	}
	assert.ErrorIs(t, &wait.NotFoundError{}, wait.ErrAbsent)
}

// A provider's callback uses the context of its operation, which ends at the
// very timeout that it gives the wait.
func TestTheRefreshAtTheTimeoutDoesNotHideWhatWasKnown(t *testing.T) { // T7
	for name, wrapErr := range map[string]func(error) *wait.RetryError{"retryable": wait.RetryableError, "final": wait.NonRetryableError} {
		scenario(t, "Retry, "+name, func(t *testing.T, tl *timeline) {
			ctx := deadlineIn(t, time.Minute)
			assertBare(t, errBoom, wait.Retry(time.Minute, func() *wait.RetryError {
				if err := wait.Sleep(ctx, 0); err != nil {
					return wrapErr(wrap(err))
				}
				return wait.RetryableError(errBoom)
			}))
			assert.Equal(t, time.Minute, tl.now())
		})
	}
	for name, c := range map[string]struct {
		errs  []error
		delay time.Duration
		want  wait.TimeoutError
	}{
		"cancelled":          {[]error{nil, context.Canceled}, 0, wait.TimeoutError{LastState: "p"}},
		"another error":      {[]error{nil, errBoom}, 0, wait.TimeoutError{LastState: "p", LastError: errBoom}},
		"no earlier refresh": {[]error{context.Canceled}, time.Hour, wait.TimeoutError{LastState: "p", LastError: context.Canceled}},
	} {
		scenario(t, "WaitForState, "+name, func(t *testing.T, tl *timeline) {
			conf := wait.StateChangeConf{Target: toT.Target, Delay: c.delay, PollInterval: time.Hour, Timeout: time.Minute,
				Refresh: func() (any, string, error) { return 1, "p", nth(c.errs, tl.call()) }}
			_, err := conf.WaitForState()
			c.want.Timeout, c.want.ExpectedState = time.Minute, toT.Target
			assert.Equal(t, &c.want, err)
		})
	}
	scenario(t, "before the timeout, a context's error is like any other", func(t *testing.T, tl *timeline) {
		assertBare(t, context.Canceled, wait.Retry(time.Minute, func() *wait.RetryError {
			return nth([]*wait.RetryError{wait.RetryableError(errBoom), wait.NonRetryableError(context.Canceled)}, tl.call())
		}))
	})
}

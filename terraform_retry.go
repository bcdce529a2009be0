package wait

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// A RetryFunc is one attempt of [RetryContext]. It returns nil on success.
type RetryFunc func() *RetryError

// A RetryError is the failure of a [RetryFunc], and whether to try again.
type RetryError struct {
	Err       error
	Retryable bool
}

// Unwrap returns Err.
func (e *RetryError) Unwrap() error { return e.Err }

// RetryableError says to try again. A nil err is a mistake, and ends the
// retries with an error that says so.
//
// With [Do], return err as it is.
func RetryableError(err error) *RetryError {
	if err == nil {
		return emptyRetryError("retryable")
	}
	return &RetryError{Err: err, Retryable: true}
}

// NonRetryableError says to stop and return err. A nil err is a mistake, and
// is replaced by an error that says so.
//
// With [Do], use [Permanent].
func NonRetryableError(err error) *RetryError {
	if err == nil {
		return emptyRetryError("non-retryable")
	}
	return &RetryError{Err: err}
}

func emptyRetryError(kind string) *RetryError {
	return &RetryError{Err: errors.New("empty " + kind + " error received. " +
		"This is a bug with the Terraform provider and should be reported as a GitHub issue in the provider repository.")}
}

// Retry is [RetryContext] without a context. New code should use [Do].
func Retry(timeout time.Duration, f RetryFunc) error {
	return RetryContext(context.Background(), timeout, f)
}

// RetryContext calls f until it succeeds or returns an error that is not
// retryable, with pauses that double from 500ms to 10s. When timeout passes or
// the context ends it returns the last error of f, if there is one.
//
// It is a [StateChangeConf] underneath, with the default grace period, so a
// call of f may outlive it. New code should prefer [Do].
func RetryContext(ctx context.Context, timeout time.Duration, f RetryFunc) error {
	if f == nil {
		return invalid("RetryFunc", "is nil")
	}
	// The names of these states show in the text of a TimeoutError.
	const (
		success = "success"
		again   = "retryableerror"
		quit    = "quit"
	)
	c := stateChange{conf: &StateChangeConf{
		Pending:    []string{again},
		Target:     []string{success},
		Timeout:    timeout,
		MinTimeout: 500 * time.Millisecond,
	}}
	c.begin(ctx)
	_, err := c.wait(func() refreshed {
		switch failure := f(); {
		case failure == nil:
			return refreshed{result: success, state: success}
		case failure.Retryable:
			return refreshed{result: again, state: again, retryErr: failure.Err}
		default:
			return refreshed{state: quit, err: failure.Err}
		}
	})
	return notNote(cmp.Or(c.last.failure(), err))
}

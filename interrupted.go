package wait

import (
	"context"
	"errors"
)

const timeoutText = "timed out waiting for the condition"

// ErrWaitTimeout reports that a wait ran out of time. The older Poll functions
// and [ExponentialBackoff] return it, and it is the Cause of an [Error] when
// Policy.Timeout passes.
var ErrWaitTimeout = ErrorInterrupted(errors.New(timeoutText))

// ErrorInterrupted returns an error that wraps cause, has its text, and
// satisfies [Interrupted]. The cause may be nil.
func ErrorInterrupted(cause error) error { return interruptedError{cause} }

type interruptedError struct{ cause error }

func (e interruptedError) Error() string {
	if e.cause == nil {
		return timeoutText
	}
	return e.cause.Error()
}

func (e interruptedError) Unwrap() error { return e.cause }

// Is makes ErrorInterrupted(nil) stand for every interruption.
func (interruptedError) Is(target error) bool { return target == interruptedError{} }

// Interrupted reports whether err says that a wait ran out of time or attempts
// or that its context ended, as opposed to a failure of the thing waited for.
// Of an [Error] it looks at the Cause alone.
func Interrupted(err error) bool {
	return search(err, func(err error) (found, descend bool) {
		if e, ok := err.(*Error); ok {
			return e.contextErr != nil || Interrupted(e.Cause), false
		}
		return is(err, interruptedError{}) || is(err, context.Canceled) || is(err, context.DeadlineExceeded), true
	})
}

package wait

import (
	"context"
	"errors"
	"reflect"
	"slices"
)

const timeoutText = "timed out waiting for the condition"

// ErrWaitTimeout reports that a wait ran out of time. The older Poll functions
// and [ExponentialBackoff] return it, and an [Error] matches it when
// Policy.Timeout or the context's deadline has ended the wait.
var ErrWaitTimeout = ErrorInterrupted(errors.New(timeoutText))

// ErrorInterrupted returns an error that wraps cause, has its text, and
// satisfies [Interrupted]. The cause may be nil. One that is itself a result of
// ErrorInterrupted is returned as it is.
func ErrorInterrupted(cause error) error {
	if _, ok := cause.(interruptedError); ok || fromKubernetes(cause) {
		return cause
	}
	return interruptedError{cause}
}

type interruptedError struct{ cause error }

func (e interruptedError) Error() string {
	if e.cause == nil {
		return timeoutText
	}
	return e.cause.Error()
}

func (e interruptedError) Unwrap() error { return e.cause }

// Is makes ErrorInterrupted(nil) stand for every interruption, in this package
// and in Kubernetes', and makes ErrWaitTimeout match its namesake there.
func (e interruptedError) Is(target error) bool {
	if fromKubernetes(target) {
		anyInterruption := errors.Unwrap(target) == nil
		namesake := error(e) == ErrWaitTimeout && target.Error() == timeoutText
		return anyInterruption || namesake
	}
	return target == interruptedError{}
}

// fromKubernetes reports whether err is an interruption of the original
// package, which client-go returns whatever its caller imports. The type is
// unexported there; compare pins its name.
func fromKubernetes(err error) bool {
	t := reflect.TypeOf(err)
	return t != nil && t.Name() == "errInterrupted" && t.PkgPath() == "k8s.io/apimachinery/pkg/util/wait"
}

// Interrupted reports whether err says that a wait ran out of time or attempts
// or that its context ended, as opposed to a failure of the thing waited for.
// Of an [Error] it looks at the Cause alone.
//
// It also recognises the interruptions of k8s.io/apimachinery/pkg/util/wait, and
// looks inside errors that list others with a method Errors or WrappedErrors, as
// Kubernetes' Aggregate and go-multierror do.
func Interrupted(err error) bool {
	return walkErrors(err, func(err error) (found, descend bool) {
		if e, ok := err.(*Error); ok {
			return e.contextErr != nil || Interrupted(e.Cause), false
		}
		return isInterruption(err) || slices.ContainsFunc(listedErrors(err), Interrupted), true
	})
}

// isInterruption is Interrupted for err itself, and not for what it wraps.
func isInterruption(err error) bool {
	byContext := is(err, context.Canceled) || is(err, context.DeadlineExceeded)
	return byContext || is(err, interruptedError{}) || fromKubernetes(err)
}

// listedErrors returns the errors that err lists in a way that [errors.Is] does not know.
func listedErrors(err error) []error {
	switch e := err.(type) {
	case interface{ Errors() []error }:
		return e.Errors()
	case interface{ WrappedErrors() []error }:
		return e.WrappedErrors()
	}
	return nil
}

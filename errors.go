package wait

import (
	"context"
	"errors"
	"strconv"
	"time"
)

var (
	// ErrExhausted is the Cause of an [Error] when Policy.Attempts or
	// Policy.MaxConsecutiveErrors is used up.
	ErrExhausted = ErrorInterrupted(errors.New("attempts exhausted"))

	// ErrAbsent is how a refresh function says that its resource is not there.
	// It is also the Cause of an [Error] when that outlasts States.AbsentFor.
	ErrAbsent = errors.New("resource is absent")

	// ErrInvalid is matched by every error that reports bad input.
	// The text of such an error names the field or argument.
	ErrInvalid = errors.New("wait: invalid input")
)

// An Error explains why a wait that takes a [Policy] gave up.
// [errors.Is] and [errors.As] reach both Cause and LastError.
type Error struct {
	// Cause is why the wait ended:
	//
	//   - ErrWaitTimeout, for Policy.Timeout; the Error then also matches
	//     context.DeadlineExceeded
	//   - ErrExhausted, for Policy.Attempts or Policy.MaxConsecutiveErrors
	//   - the context's cause; the Error then also matches the context's Err
	//     and, after a deadline, ErrWaitTimeout (but not in StepState, where
	//     the context bounds only one step)
	//   - an *UnexpectedStateError, for a failed or unlisted state
	//   - ErrAbsent, for States.AbsentFor
	Cause error

	// LastError is what the last finished attempt returned, if it failed.
	// An attempt that the end of the wait cut short does not count, and an
	// absence that the wait tolerated is not a failure.
	//
	// An attempt that failed after the deadline of its context may or may not
	// have been cut short, so its error is joined to the previous attempt's.
	LastError error

	State    string // the last state seen, or "absent"
	Attempts int
	Elapsed  time.Duration
	Note     string // of the last attempt that worked, if it returned a Note

	name         string
	wanted       string        // the targets of a state wait
	timeout      time.Duration // Policy.Timeout, if that ended the wait
	retryAfter   time.Duration // the RetryAfter that did not fit, if any
	contextErr   error         // the context's Err, if that ended the wait
	pastDeadline bool          // the context's deadline was the wait's, and ended it
	errorsInARow int           // if Policy.MaxConsecutiveErrors ended the wait
	queued       bool          // the wait ended in a Throttle's queue
	refusal      string        // the latest that the Throttle saw, if the wait had no error of its own
}

// Error returns one line, such as
//
//	waiting for database: timed out after 20m0s (124 attempts): wanted available, last state creating: last error: 503 from the API
func (e *Error) Error() string {
	var detail, lastErr string
	switch {
	case e.queued:
		detail = "still queued behind the API's throttle" + prefixed(": its latest refusal: ", e.refusal)
	case e.retryAfter > 0:
		detail = "a retry after " + roundedText(e.retryAfter) + " would miss the deadline"
	}
	states := joinNonEmpty(", ", prefixed("wanted ", e.wanted), prefixed("last state ", e.State))
	repeatsCause := e.LastError == ErrAbsent && e.Cause == ErrAbsent
	if e.LastError != nil && !repeatsCause {
		lastErr = "last error: " + e.LastError.Error()
	}
	var stateErr error
	if u, ok := e.Cause.(*UnexpectedStateError); ok && e.wanted != "" {
		stateErr = u.LastError
	}
	return oneLine(
		prefixed("waiting for ", e.name),
		e.reason()+" after "+roundedText(e.Elapsed)+" ("+e.counts()+")",
		detail,
		states,
		e.Note,
		prefixed("last error: ", textOf(stateErr)),
		lastErr,
	)
}

func (e *Error) counts() string {
	s := strconv.Itoa(e.Attempts) + " attempt"
	if e.Attempts != 1 {
		s += "s"
	}
	if e.errorsInARow > 0 && e.contextErr == nil {
		s += ", " + strconv.Itoa(e.errorsInARow) + " errors in a row"
	}
	if e.timeout != 0 && roundedText(e.timeout) != roundedText(e.Elapsed) {
		s += ", timeout " + e.timeout.String()
	}
	return s
}

// reason names the limit that fired. It never says "not found" or "does not
// exist": some providers drop a resource from state on seeing those words.
func (e *Error) reason() string {
	_, unexpected := e.Cause.(*UnexpectedStateError)
	switch {
	case e.contextErr != nil && !matches(e.Cause, e.contextErr):
		return e.contextErr.Error() + " (" + e.Cause.Error() + ")"
	case e.Cause == nil:
		return "gave up"
	case e.Cause == ErrWaitTimeout:
		return "timed out"
	case unexpected && e.wanted != "":
		return "unexpected state"
	default:
		return e.Cause.Error()
	}
}

// Unwrap returns Cause and LastError, leaving out either if it is nil.
func (e *Error) Unwrap() []error {
	errs := make([]error, 0, 2)
	for _, err := range [...]error{e.Cause, e.LastError} {
		if err != nil {
			errs = append(errs, err)
		}
	}
	return errs
}

// WrappedErrors is [Error.Unwrap] for github.com/hashicorp/errwrap.
func (e *Error) WrappedErrors() []error { return e.Unwrap() }

// Is makes the Error match the further errors that are listed under Cause.
func (e *Error) Is(target error) bool {
	if e.contextErr == nil {
		return e.Cause == ErrWaitTimeout && target == context.DeadlineExceeded
	}
	timedOut := e.pastDeadline && is(ErrWaitTimeout, target)
	return timedOut || target == e.contextErr || isCopy(e.Cause, target)
}

// invalid returns an error that matches ErrInvalid and names field.
func invalid(field, problem string) error { return &invalidError{field, problem} }

type invalidError struct{ field, problem string }

func (e *invalidError) Error() string { return ErrInvalid.Error() + ": " + e.field + " " + e.problem }

func (*invalidError) Unwrap() error { return ErrInvalid }

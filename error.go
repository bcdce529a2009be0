package wait

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"
)

var (
	// ErrExhausted is the Cause of an [Error] when Policy.Attempts is used up.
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
	//   - ErrExhausted, for Policy.Attempts
	//   - the context's cause; the Error then also matches the context's Err
	//   - an *UnexpectedStateError, for a failed or unlisted state
	//   - ErrAbsent, for States.AbsentFor
	Cause error

	// LastError is what the last finished attempt returned, if it failed.
	// An attempt that the end of the wait cut short does not count, and an
	// absence that the wait tolerated is not a failure.
	LastError error

	State    string // the last state seen, or "absent"
	Attempts int
	Elapsed  time.Duration

	name       string
	wanted     string        // the targets of a state wait
	timeout    time.Duration // Policy.Timeout, if that ended the wait
	retryAfter time.Duration // the RetryAfter that did not fit, if any
	contextErr error         // the context's Err, if that ended the wait
}

// Error returns one line, such as
//
//	waiting for orders-db: timed out after 20m0s (124 attempts): wanted available, last state creating: last error: 503 from the API
func (e *Error) Error() string {
	s := e.reason() + " after " + roundedText(e.Elapsed) + " (" + strconv.Itoa(e.Attempts) + " attempt"
	if e.Attempts != 1 {
		s += "s"
	}
	if e.timeout != 0 && roundedText(e.timeout) != roundedText(e.Elapsed) {
		s += ", timeout " + e.timeout.String()
	}
	s += ")"
	if e.name != "" {
		s = "waiting for " + e.name + ": " + s
	}
	if e.retryAfter > 0 {
		s += ": a retry after " + roundedText(e.retryAfter) + " would miss the deadline"
	}
	sep := ": "
	if e.wanted != "" {
		s, sep = s+": wanted "+e.wanted, ", "
	}
	if e.State != "" {
		s += sep + "last state " + e.State
	}
	if e.LastError != nil && e.LastError != ErrAbsent {
		s += ": last error: " + e.LastError.Error()
	}
	return oneLine(s)
}

// reason names the limit that fired. It never says "not found" or "does not
// exist": some providers drop a resource from state on seeing those words.
func (e *Error) reason() string {
	_, unexpected := e.Cause.(*UnexpectedStateError)
	switch {
	case e.contextErr != nil && !errors.Is(e.Cause, e.contextErr):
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

// Is reports whether target is the context error that goes with Cause.
func (e *Error) Is(target error) bool {
	if e.contextErr != nil {
		return target == e.contextErr
	}
	return e.Cause == ErrWaitTimeout && target == context.DeadlineExceeded
}

// invalid returns an error that matches ErrInvalid and names field.
func invalid(field, problem string) error { return &invalidError{field, problem} }

type invalidError struct{ field, problem string }

func (e *invalidError) Error() string { return ErrInvalid.Error() + ": " + e.field + " " + e.problem }

func (*invalidError) Unwrap() error { return ErrInvalid }

// roundedText prints d without the digits that a reader has no use for.
func roundedText(d time.Duration) string {
	switch {
	case d >= time.Minute:
		d = d.Round(time.Second)
	case d >= time.Millisecond:
		d = d.Round(time.Millisecond)
	case d >= time.Microsecond:
		d = d.Round(time.Microsecond)
	}
	return d.String()
}

func oneLine(s string) string {
	return strings.ReplaceAll(strings.ReplaceAll(s, "\r", ""), "\n", "; ")
}

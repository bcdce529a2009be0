package wait

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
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
	//   - an *UnexpectedStateError, for a failed or unlisted state
	//   - ErrAbsent, for States.AbsentFor
	Cause error

	// LastError is what the last finished attempt returned, if it failed.
	// An attempt that the end of the wait cut short does not count, and an
	// absence that the wait tolerated is not a failure.
	//
	// An attempt that failed after the deadline of its context may or may not
	// have been cut short, so its error is joined to the previous attempt's.
	// A wait that ended in a Throttle's queue, with no error of its own, has the
	// API's latest refusal.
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
	errorsInARow int           // if Policy.MaxConsecutiveErrors ended the wait
	queued       bool          // the wait ended in a Throttle's queue
}

// Error returns one line, such as
//
//	waiting for orders-db: timed out after 20m0s (124 attempts): wanted available, last state creating: last error: 503 from the API
func (e *Error) Error() string {
	var detail, lastErr string
	switch {
	case e.queued:
		detail = "still queued behind the API's throttle"
	case e.retryAfter > 0:
		detail = "a retry after " + roundedText(e.retryAfter) + " would miss the deadline"
	}
	states := joinNonEmpty(", ", prefixed("wanted ", e.wanted), prefixed("last state ", e.State))
	if e.LastError != nil && (e.LastError != ErrAbsent || e.Cause != ErrAbsent) {
		lastErr = "last error: " + e.LastError.Error()
	}
	var stateErr error
	if u, ok := e.Cause.(*UnexpectedStateError); ok && e.wanted != "" {
		stateErr = u.LastError
	}
	return oneLine(prefixed("waiting for ", e.name), e.reason()+" after "+roundedText(e.Elapsed)+" ("+e.counts()+")",
		detail, states, e.Note, prefixed("last error: ", textOf(stateErr)), lastErr)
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

// Is reports whether target is the context error that goes with Cause, or is a
// context's cause that == cannot compare.
func (e *Error) Is(target error) bool {
	if e.contextErr != nil {
		return target == e.contextErr || isCopy(e.Cause, target)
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

// oneLine joins the parts of a message, and flattens them.
func oneLine(parts ...string) string {
	return strings.ReplaceAll(strings.ReplaceAll(joinNonEmpty(": ", parts...), "\r", ""), "\n", "; ")
}

func joinNonEmpty(sep string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), sep)
}

// prefixed returns prefix and s, or nothing if s is empty.
func prefixed(prefix, s string) string {
	if s == "" {
		return ""
	}
	return prefix + s
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

const timeoutText = "timed out waiting for the condition"

// ErrWaitTimeout reports that a wait ran out of time. The older Poll functions
// and [ExponentialBackoff] return it, and it is the Cause of an [Error] when
// Policy.Timeout passes.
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
		return errors.Unwrap(target) == nil || error(e) == ErrWaitTimeout && target.Error() == timeoutText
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
// Of an [Error] it looks at the Cause alone. It also recognises the
// interruptions of k8s.io/apimachinery/pkg/util/wait.
func Interrupted(err error) bool {
	return search(err, func(err error) (found, descend bool) {
		if e, ok := err.(*Error); ok {
			return e.contextErr != nil || Interrupted(e.Cause), false
		}
		return is(err, interruptedError{}) || fromKubernetes(err) || is(err, context.Canceled) || is(err, context.DeadlineExceeded), true
	})
}

// search walks the tree of err in the order of [errors.Is] until visit finds
// what it is looking for. Unlike errors.Is it can leave out a subtree, which
// is how the errors inside a finished wait are kept from steering another.
func search(err error, visit func(error) (found, descend bool)) bool {
	if err == nil {
		return false
	}
	if found, descend := visit(err); found || !descend {
		return found
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return search(errors.Unwrap(err), visit)
	}
	for _, err := range joined.Unwrap() {
		if search(err, visit) {
			return true
		}
	}
	return false
}

// is reports whether err itself, and not an error that it wraps, matches
// target, which must be comparable.
func is(err, target error) bool {
	if err == target {
		return true
	}
	x, ok := err.(interface{ Is(error) bool })
	return ok && x.Is(target)
}

// matches is [errors.Is] for a target that == may be unable to compare, such as
// a slice of errors that is a context's cause.
func matches(err, target error) bool {
	if reflect.ValueOf(target).Comparable() {
		return errors.Is(err, target)
	}
	return search(err, func(err error) (found, descend bool) { return isCopy(err, target), true })
}

// isCopy reports whether == cannot compare target, and err has its type and text.
func isCopy(err, target error) bool {
	return reflect.TypeOf(err) == reflect.TypeOf(target) && !reflect.ValueOf(target).Comparable() && err.Error() == target.Error()
}

// isAbsent reports whether err says that a resource is absent. What a nested
// wait merely saw on its way to a timeout does not count.
func isAbsent(err error) bool {
	return search(err, func(err error) (found, descend bool) {
		switch e := err.(type) {
		case *Error:
			return e.contextErr == nil && isAbsent(e.Cause), false
		case *TimeoutError:
			return false, false
		}
		return is(err, ErrAbsent), true
	})
}

// hasOther reports whether err holds an error, such as the LastError of a
// nested wait, that is neither a context's error, its cause, nor a wrapper.
func hasOther(err, contextErr, cause error) bool {
	return search(err, func(err error) (found, descend bool) {
		if matches(cause, err) {
			return false, false
		}
		_, joined := err.(interface{ Unwrap() []error })
		return !joined && !matches(err, contextErr) && !matches(err, cause), true
	})
}

package wait

import (
	"fmt"
	"time"
)

// Permanent marks err as final: the wait that gets it from its callback ends
// at once and returns err.
//
// The marks Permanent, [Transient], [Throttled] and [RetryAfter] keep the
// error's text and work through wrapping; the outermost wins. Marking nil gives
// nil. A wait that takes a [Policy] removes the marks from the error that it
// returns, so that they do not affect an enclosing wait. The functions that follow
// Kubernetes and Terraform neither obey marks nor remove them.
func Permanent(err error) error { return mark{kind: markPermanent}.on(err) }

// Transient marks err as temporary: the wait goes on, and reports err if it
// gives up before another attempt ends. See [Permanent] for how marks behave.
func Transient(err error) error { return mark{kind: markTransient}.on(err) }

// Throttled is like [Transient], and also says that the API refused the call
// because of its rate. The wait's [Throttle], if any, learns from it. It does
// not count toward Policy.MaxConsecutiveErrors.
func Throttled(err error) error { return mark{kind: markThrottled}.on(err) }

// RetryAfter is like [Throttled], but the next pause lasts exactly d, whatever
// the Policy says, and Wake does not shorten it. If that would pass the wait's
// deadline, the wait ends at once as a timeout.
//
// A d of 0 or less is the same as Throttled, so that the wait cannot spin on a
// missing header, or on a date from a clock that is behind ours.
//
// Around a [Note], d is a healthy server's hint for the next poll. That is an
// ordinary pause: Wake and a last attempt cut it short, and the Throttle is not
// affected. A hint of 0 or less is ignored.
func RetryAfter(d time.Duration, err error) error {
	if d > 0 {
		return mark{kind: markRetryAfter, delay: d}.on(err)
	}
	if _, ok := err.(note); ok {
		return Transient(err)
	}
	return Throttled(err)
}

// Note lets an attempt that worked say something, such as "2 of 3 replicas" or
// the reason for a failed state. Like [io/fs.SkipDir], it is a signal and not
// an error: [For], [ForValue], [ForState] and [StepState] treat the callback's other
// results as if the error were nil. The text goes to the attempt's [Event], and
// to the wait's [Error] unless a later attempt that works replaces or clears it.
//
// A note counts only bare, or directly under [RetryAfter] or [Transient].
// Wrapped, joined or otherwise marked, or returned to any other function, it is
// an ordinary error, and no wait returns a note. So one can never hide an error
// or fake a success.
func Note(text string) error { return note(text) }

type note string

func (n note) Error() string { return string(n) }

// noteOf returns the text of err if it counts as a note.
func noteOf(err error) (text string, ok bool) {
	if e, ok := err.(*markedError); ok && (e.mark.kind == markTransient || e.mark.kind == markRetryAfter) {
		err = e.error
	}
	n, ok := err.(note)
	return string(n), ok
}

// isFailure reports whether err is neither nil nor a note.
func isFailure(err error) bool {
	_, ok := noteOf(err)
	return err != nil && !ok
}

// notNote returns err, with its mark, in a form that is no note. It is for
// errors that the package passes on as they are.
func notNote(err error) error {
	if _, ok := noteOf(err); ok {
		return markOf(err).on(unmark(err))
	}
	return err
}

// callTimedOut returns err as that of a call which outlasted its limit. Unless the
// callback has marked it, another try may do better.
func callTimedOut(call string, limit time.Duration, err error) error {
	if err == nil || markOf(err).kind != markNone {
		return err
	}
	return Transient(fmt.Errorf("%s timed out after %v: %w", call, limit, err))
}

// attemptTimedOut is callTimedOut for Policy.AttemptTimeout. Absence stays absence.
func attemptTimedOut(limit time.Duration, err error) error {
	if isAbsent(err) {
		return err
	}
	return callTimedOut("attempt", limit, err)
}

type markKind uint8

const (
	markNone markKind = iota
	markPermanent
	markTransient
	markThrottled
	markRetryAfter
)

// A mark is a callback's instruction to its wait.
type mark struct {
	kind  markKind
	delay time.Duration
}

func (m mark) on(err error) error {
	if err == nil || m.kind == markNone {
		return err
	}
	return &markedError{err, m}
}

// retries reports whether m says to keep waiting.
func (m mark) retries() bool { return m.kind == markTransient || m.refusal() }

// refusal reports whether m says that the API turned the call away.
func (m mark) refusal() bool { return m.kind == markThrottled || m.kind == markRetryAfter }

// A markedError carries a mark. With the zero mark it hides those below it.
type markedError struct {
	error
	mark mark
}

func (e *markedError) Unwrap() error { return e.error }

// markOf returns the outermost mark on err that no wait has removed.
func markOf(err error) (m mark) {
	walkErrors(err, func(err error) (found, descend bool) {
		switch e := err.(type) {
		case *markedError:
			m = e.mark
			return m.kind != markNone, false
		case *Error, *TimeoutError:
			return false, false
		}
		return false, true
	})
	return m
}

// unmark returns err with no live mark, and as no note. Marks at the top are
// taken off, and those under another wrapper are hidden.
func unmark(err error) error {
	for {
		e, ok := err.(*markedError)
		if !ok || e.mark.kind == markNone {
			break
		}
		err = e.error
	}
	if _, isNote := err.(note); isNote || markOf(err).kind != markNone {
		return &markedError{error: err}
	}
	return err
}

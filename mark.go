package wait

import "time"

// Permanent marks err as final: the wait that gets it from its callback ends
// at once and returns err.
//
// The marks Permanent, [Transient] and [RetryAfter] keep the error's text and
// work through wrapping; the outermost wins. Marking nil gives nil. A wait
// that takes a [Policy] consumes marks, so nothing that it returns steers an
// enclosing wait. The functions that follow Kubernetes and Terraform neither
// obey marks nor remove them.
func Permanent(err error) error { return mark{kind: permanent}.on(err) }

// Transient marks err as passing: the wait goes on, and reports err if it
// gives up before another attempt ends. See [Permanent] for how marks behave.
func Transient(err error) error { return mark{kind: transient}.on(err) }

// RetryAfter is like [Transient], but the next pause lasts exactly d, whatever
// the Policy says, and Wake does not shorten it. If that would pass the wait's
// deadline, the wait ends at once as a timeout.
//
// A d of 0 means no pause, so use Transient when a server names no time.
// A negative d, as from a date on a clock that is behind ours, is the same as
// Transient, so that the wait cannot spin on it.
func RetryAfter(d time.Duration, err error) error {
	if d < 0 {
		return Transient(err)
	}
	return mark{kind: delayed, delay: d}.on(err)
}

type markKind uint8

const (
	unmarked markKind = iota
	permanent
	transient
	delayed
)

// A mark is a callback's instruction to its wait.
type mark struct {
	kind  markKind
	delay time.Duration
}

func (m mark) on(err error) error {
	if err == nil || m.kind == unmarked {
		return err
	}
	return &markedError{err, m}
}

// retries reports whether m says to keep waiting.
func (m mark) retries() bool { return m.kind == transient || m.kind == delayed }

// A markedError carries a mark. With the zero mark it hides those below it.
type markedError struct {
	error
	mark mark
}

func (e *markedError) Unwrap() error { return e.error }

// markOf returns the outermost mark on err that no wait has consumed.
func markOf(err error) (m mark) {
	search(err, func(err error) (found, descend bool) {
		switch e := err.(type) {
		case *markedError:
			m = e.mark
			return m.kind != unmarked, false
		case *Error, *TimeoutError:
			return false, false
		}
		return false, true
	})
	return m
}

// consume returns err with no live mark. Marks at the top are taken off, and
// those under another wrapper are hidden.
func consume(err error) error {
	for {
		e, ok := err.(*markedError)
		if !ok || e.mark.kind == unmarked {
			break
		}
		err = e.error
	}
	if markOf(err).kind != unmarked {
		return &markedError{error: err}
	}
	return err
}

package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// States says what [ForState] and [StepState] are waiting for.
// It needs a Target, or Gone, or both.
type States[S comparable] struct {
	// Target lists the states that end the wait with success.
	Target []S
	// Gone makes absence a target too.
	Gone bool
	// Pending lists the states to wait through; any state in none of the three
	// lists ends the wait. If Pending is empty, every such state is pending.
	Pending []S
	// Failed lists the states that end the wait with an error.
	Failed []S
	// Consecutive is how many times in a row a target must be seen; 0 means 1.
	// Anything else, even a transient error, resets the count. The pause does
	// not grow during such a streak.
	Consecutive int
	// AbsentFor is how long a resource may stay absent, from the first attempt
	// that finds it so, unless Gone is set. 0 means 3 minutes, and a negative
	// value tolerates no absence. Only seeing the resource restarts the count.
	AbsentFor time.Duration
}

const defaultAbsentFor = 3 * time.Minute

func (s *States[S]) validate() error {
	switch {
	case len(s.Target) == 0 && !s.Gone:
		return invalid("States.Target", "is empty and States.Gone is false")
	case s.Consecutive < 0:
		return invalid("States.Consecutive", "is negative")
	}
	for _, state := range s.Failed {
		if slices.Contains(s.Target, state) {
			return invalid("States.Failed", "holds "+fmt.Sprint(state)+", which is in States.Target")
		}
	}
	return nil
}

// An observation is what one refresh showed.
type observation[S comparable] struct {
	kind  observationKind
	state S             // if present
	at    time.Duration // if absent: when, from the start of the wait
}

type observationKind uint8

const (
	sawNothing observationKind = iota // the refresh failed
	sawPresent
	sawAbsent
	sawGone // absent for good
)

// A history is all that the state machine remembers between observations.
type history struct {
	streak      int           // targets seen in a row
	absences    int           // in the current spell of absence
	absentSince time.Duration // when that spell began
}

// A decision is the state machine's answer to an observation.
type decision uint8

const (
	keepWaiting      decision = iota
	confirmingTarget          // a target was seen, but not yet often enough
	targetReached
	stateUnexpected
	absentTooLong
	attemptFailed // the attempt failed, and showed nothing
)

// judge is the package's one state machine. It reads no clock and changes
// nothing but h.
func (s *States[S]) judge(h *history, o observation[S]) decision {
	if o.kind == sawGone && s.Gone {
		return targetReached
	}
	if o.kind == sawPresent {
		h.absences = 0
		h.absentSince = 0
	}
	if s.isTarget(o) {
		h.streak++
		if h.streak < s.Consecutive {
			return confirmingTarget
		}
		return targetReached
	}
	h.streak = 0
	switch o.kind {
	case sawNothing, sawGone:
		return attemptFailed
	case sawAbsent:
		if h.absences == 0 {
			h.absentSince = o.at
		}
		h.absences++
		if o.at-h.absentSince >= cmp.Or(s.AbsentFor, defaultAbsentFor) {
			return absentTooLong
		}
	case sawPresent:
		pending := len(s.Pending) == 0 || slices.Contains(s.Pending, o.state)
		if !pending || slices.Contains(s.Failed, o.state) {
			return stateUnexpected
		}
	}
	return keepWaiting
}

func (s *States[S]) isTarget(o observation[S]) bool {
	if o.kind == sawAbsent {
		return s.Gone
	}
	return o.kind == sawPresent && slices.Contains(s.Target, o.state)
}

// ForState calls refresh until the resource reaches a target of s, with the
// pauses and limits of p. It treats errors and contexts as [For] does.
//
// refresh says that the resource is absent by returning an unmarked error that
// matches [ErrAbsent]; absence is never inferred from a zero value. The error
// of a nested wait counts as absence only if its Cause does. Marked
// [Permanent], such an error means that the resource is gone for good: the wait
// succeeds at once if s.Gone is set, and otherwise returns that error.
//
// ForState returns the last value that refresh gave without an error, or with
// a [Note], even when the wait fails. Success by absence returns the zero value.
func ForState[T any, S comparable](ctx context.Context, p Policy, s States[S], refresh func(context.Context) (T, S, error)) (T, error) {
	var (
		w    waiter
		seen tracker[T, S]
	)
	w.policy = p
	if err := validateStateWait(&s, refresh); err != nil {
		return seen.value, err
	}
	w.wait(ctx, func(ctx context.Context) result { return seen.look(ctx, &w, &s, refresh) })
	seen.explain(&w, &s)
	return seen.value, w.finish()
}

func validateStateWait[T any, S comparable](s *States[S], refresh func(context.Context) (T, S, error)) error {
	if refresh == nil {
		return invalid("refresh", "is nil")
	}
	return s.validate()
}

const absentState = "absent"

// A tracker holds what a state wait has seen so far.
type tracker[T any, S comparable] struct {
	history history
	value   T
	last    observation[S] // the last one that showed something, if any
}

// look makes one attempt and takes it to the state machine.
func (t *tracker[T, S]) look(ctx context.Context, w *waiter, s *States[S], refresh func(context.Context) (T, S, error)) result {
	if w.observed() && w.event.Wanted == "" {
		w.event.Wanted = s.wantedText()
	}
	value, state, err := refresh(ctx)
	var o observation[S]
	switch m := markOf(err); {
	case !isFailure(err):
		o = observation[S]{kind: sawPresent, state: state}
		t.value = value
	case m.kind == markNone && isAbsent(err):
		o = observation[S]{kind: sawAbsent, at: w.elapsed()}
	case m.kind == markPermanent && isAbsent(err):
		o.kind = sawGone
	}
	if o.kind != sawNothing {
		t.last = o
		if w.observed() {
			w.event.State = t.state()
		}
	}
	decision := s.judge(&t.history, o)
	if decision == targetReached && o.kind != sawPresent {
		t.value = *new(T)
	}
	return result{decision, err}
}

// state returns the last state seen, as text.
func (t *tracker[T, S]) state() string {
	switch t.last.kind {
	case sawNothing:
		return ""
	case sawAbsent, sawGone:
		return absentState
	default:
		return fmt.Sprint(t.last.state)
	}
}

// explain adds the states to the error of w, if it gave up.
func (t *tracker[T, S]) explain(w *waiter, s *States[S]) {
	e := w.failure
	if e == nil {
		return
	}
	e.State = t.state()
	e.wanted = s.wantedText()
	w.event.Wanted = e.wanted
	if e.Cause == errUnexpectedState {
		e.Cause = &UnexpectedStateError{State: e.State, ExpectedState: s.wanted()}
	}
	if s.Consecutive > 1 {
		e.wanted += fmt.Sprintf(" %d times in a row", s.Consecutive)
	}
}

// errUnexpectedState stands in for the Cause until explain supplies the states.
var errUnexpectedState = errors.New("unexpected state")

func (s *States[S]) wantedText() string { return strings.Join(s.wanted(), " or ") }

// wanted returns the targets as text.
func (s *States[S]) wanted() []string {
	var names []string
	for _, state := range s.Target {
		names = append(names, fmt.Sprint(state))
	}
	if s.Gone {
		names = append(names, absentState)
	}
	return names
}

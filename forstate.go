package wait

import (
	"context"
	"fmt"
	"strings"
)

// ForState calls refresh until the resource reaches a target of s, with the
// pauses and limits of p. It treats errors and contexts as [For] does.
//
// refresh says that the resource is absent by returning an unmarked error that
// matches [ErrAbsent]; absence is never inferred from a zero value. The error
// of a nested wait counts as absence only if its Cause does.
//
// ForState returns the last value that refresh gave without an error, even
// when the wait fails, so the caller can read the reason for a failed state
// from it. Success by absence returns the zero value.
func ForState[T any, S comparable](ctx context.Context, p Policy, s States[S], refresh func(context.Context) (T, S, error)) (T, error) {
	var (
		w    waiter
		seen sightings[T, S]
	)
	if err := validateStateWait(&s, refresh); err != nil {
		return seen.value, err
	}
	err := w.wait(ctx, &p, func(context.Context) result { return seen.look(&w, &s, refresh) })
	seen.explain(w.failure, &s)
	return seen.value, err
}

func validateStateWait[T any, S comparable](s *States[S], refresh func(context.Context) (T, S, error)) error {
	if refresh == nil {
		return invalid("refresh", "is nil")
	}
	return s.validate()
}

const absentState = "absent"

// sightings is what a state wait has seen so far.
type sightings[T any, S comparable] struct {
	history history
	value   T
	last    observation[S] // the last one that showed something
	some    bool           // there has been such an observation
}

// look makes one attempt and takes it to the state machine.
func (g *sightings[T, S]) look(w *waiter, s *States[S], refresh func(context.Context) (T, S, error)) result {
	value, state, err := refresh(w.ctx)
	o := observation[S]{kind: unknown}
	if err == nil {
		o, g.value = observation[S]{kind: present, state: state}, value
	} else if markOf(err).kind == unmarked && isAbsent(err) {
		o = observation[S]{kind: absent, at: w.elapsed()}
	}
	res := result{err: err, blind: o.kind == unknown, tolerated: o.kind == absent}
	if o.kind != unknown {
		g.last, g.some = o, true
		if w.observed() {
			res.state = g.state()
		}
	}
	switch s.judge(&g.history, o) {
	case confirming:
		res.confirming = true
	case reached:
		if res.done = true; o.kind == absent {
			g.value = *new(T)
		}
	case unexpected:
		res.cause = &UnexpectedStateError{State: g.state(), ExpectedState: s.wanted()}
	case absentTooLong:
		res.cause, res.tolerated = ErrAbsent, false
	}
	return res
}

// state returns the last state seen, as text.
func (g *sightings[T, S]) state() string {
	switch {
	case !g.some:
		return ""
	case g.last.kind == absent:
		return absentState
	default:
		return fmt.Sprint(g.last.state)
	}
}

// explain adds the states to e, if it is not nil.
func (g *sightings[T, S]) explain(e *Error, s *States[S]) {
	if e == nil {
		return
	}
	e.State, e.wanted = g.state(), strings.Join(s.wanted(), " or ")
	if s.Consecutive > 1 {
		e.wanted += fmt.Sprintf(" %d times in a row", s.Consecutive)
	}
}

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

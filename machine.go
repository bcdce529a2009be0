package wait

import (
	"cmp"
	"fmt"
	"slices"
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
	present observationKind = iota
	absent
	unknown // the refresh failed
)

// A history is all that the state machine remembers between observations.
type history struct {
	streak      int           // targets seen in a row
	absences    int           // in the current spell of absence
	absentSince time.Duration // when that spell began
}

// A ruling is the state machine's answer to an observation.
type ruling uint8

const (
	keepWaiting ruling = iota
	confirming         // a target was seen, but not yet often enough
	reached
	unexpected
	absentTooLong
)

// judge is the package's one state machine. It reads no clock and changes
// nothing but h.
func (s *States[S]) judge(h *history, o observation[S]) ruling {
	if o.kind == present {
		h.absences, h.absentSince = 0, 0
	}
	if o.kind == absent && s.Gone || o.kind == present && slices.Contains(s.Target, o.state) {
		h.streak++
		if h.streak < s.Consecutive {
			return confirming
		}
		return reached
	}
	h.streak = 0
	switch o.kind {
	case absent:
		if h.absences++; h.absences == 1 {
			h.absentSince = o.at
		}
		if o.at-h.absentSince >= cmp.Or(s.AbsentFor, defaultAbsentFor) {
			return absentTooLong
		}
	case present:
		if slices.Contains(s.Failed, o.state) || len(s.Pending) > 0 && !slices.Contains(s.Pending, o.state) {
			return unexpected
		}
	}
	return keepWaiting
}

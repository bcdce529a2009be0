package wait_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

type (
	states      = wait.States[string]
	refreshFunc = func(context.Context) (int, string, error)
)

var toT = states{Target: []string{"t"}, Pending: []string{"p"}, Failed: []string{"f"}}

// refresh goes through the states in script, of which the last repeats. "-" is
// absence, "?" a transient error, "429" a RetryAfter of 7s, and "!" an error.
// "t:why" is a state with a note, and "t~" one with a hint to poll in a minute.
// A value is the number of its refresh.
func (tl *timeline) refresh(script string) refreshFunc {
	steps := strings.Fields(script)
	return func(context.Context) (int, string, error) {
		n := tl.call()
		state, text, noted := strings.Cut(nth(steps, n), ":")
		if noted {
			return n, state, wait.Note(text)
		}
		if state, hinted := strings.CutSuffix(state, "~"); hinted {
			return n, state, wait.RetryAfter(time.Minute, wait.Note("later"))
		}
		return n, state, map[string]error{
			"-":   wrap(&wait.NotFoundError{}),
			"?":   wait.Transient(errBoom),
			"429": wait.RetryAfter(7*sec, errBoom),
			"!":   errBoom,
		}[state]
	}
}

func TestForStateSucceeds(t *testing.T) {
	target := []string{"t"}
	for _, c := range []struct {
		name   string
		states states
		script string
		calls  []time.Duration
		value  int
	}{
		{"through pending", toT, "- p ? p t", seconds(0, .1, .3, .7, 1.5), 5},
		{"any state may be pending", states{Target: target}, "x y t", seconds(0, .1, .3), 3},
		{"Target wins over Pending", states{Target: target, Pending: target}, "t", seconds(0), 1},
		{"by absence", states{Gone: true}, "p -", seconds(0, .1), 0},
		{
			name:   "by absence or a state",
			states: states{Target: target, Gone: true, Consecutive: 2},
			script: "- t",
			calls:  seconds(0, .1),
			value:  2,
		},
		{
			name:   "a streak holds the pause",
			states: states{Target: target, Consecutive: 3},
			script: "p p t",
			calls:  seconds(0, .1, .3, .5, .7),
			value:  5,
		},
		{
			name:   "an error resets a streak",
			states: states{Target: target, Consecutive: 2},
			script: "t ? t",
			calls:  seconds(0, .1, .3, .5),
			value:  4,
		},
		{
			name:   "absence resets a streak",
			states: states{Target: target, Consecutive: 2},
			script: "t - t",
			calls:  seconds(0, .1, .3, .5),
			value:  4,
		},
		{
			name:   "a sighting restarts a spell",
			states: states{Target: target, AbsentFor: sec},
			script: "- - p - - t",
			calls:  seconds(0, .1, .3, .7, 1.5, 3.1),
			value:  6,
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			v, err := wait.ForState(t.Context(), wait.Policy{}, c.states, tl.refresh(c.script))
			require.NoError(t, err)
			assert.Equal(t, c.value, v)
			tl.expect(t, c.calls, c.calls[len(c.calls)-1])
		})
	}
}

func TestForStateFails(t *testing.T) {
	unexpected := func(state string) error {
		return &wait.UnexpectedStateError{State: state, ExpectedState: []string{"t"}}
	}
	const notFound = ": last error: couldn't find resource"
	for _, c := range []struct {
		script    string
		absentFor time.Duration
		cause     error
		value     int
		text      string
	}{
		{"p f", 0, unexpected("f"), 2, "unexpected state after 1m0s (2 attempts): wanted t, last state f"},
		{"p x", 0, unexpected("x"), 2, "unexpected state after 1m0s (2 attempts): wanted t, last state x"},
		{"p", 0, wait.ErrWaitTimeout, 6, "timed out after 5m0s (6 attempts): wanted t, last state p"},
		{
			script:    "p ?",
			absentFor: 0,
			cause:     wait.ErrWaitTimeout,
			value:     1,
			text:      "timed out after 5m0s (6 attempts): wanted t, last state p: last error: boom",
		},
		{"?", 0, wait.ErrWaitTimeout, 0, "timed out after 5m0s (6 attempts): wanted t: last error: boom"},
		{
			script:    "? -",
			absentFor: time.Hour,
			cause:     wait.ErrWaitTimeout,
			value:     0,
			text:      "timed out after 5m0s (6 attempts): wanted t, last state absent",
		},
		{
			script:    "p -",
			absentFor: 0,
			cause:     wait.ErrAbsent,
			value:     1,
			text:      "resource is absent after 4m0s (5 attempts): wanted t, last state absent" + notFound,
		},
		{
			script:    "- ? ? -",
			absentFor: 0,
			cause:     wait.ErrAbsent,
			value:     0,
			text:      "resource is absent after 3m0s (4 attempts): wanted t, last state absent" + notFound,
		},
		{
			script:    "-",
			absentFor: -1,
			cause:     wait.ErrAbsent,
			value:     0,
			text:      "resource is absent after 0s (1 attempt): wanted t, last state absent" + notFound,
		},
	} {
		scenario(t, c.script, func(t *testing.T, tl *timeline) {
			s := toT
			s.AbsentFor = c.absentFor

			v, err := wait.ForState(t.Context(), wait.Policy{Name: "db", Interval: time.Minute, Timeout: 5 * time.Minute}, s, tl.refresh(c.script))

			assert.EqualError(t, err, "waiting for db: "+c.text)
			assert.Equal(t, c.cause, explained(t, err).Cause)
			assert.Equal(t, c.value, v)
			assert.Equal(t, c.cause == wait.ErrAbsent, errors.Is(err, wait.ErrAbsent))
			assert.Equal(t, c.cause == wait.ErrWaitTimeout, wait.Interrupted(err))
		})
	}
	scenario(t, "with the callback's error", func(t *testing.T, tl *timeline) {
		v, err := wait.ForState(t.Context(), wait.Policy{}, toT, tl.refresh("p !"))
		assertBare(t, errBoom, err)
		assert.Equal(t, 1, v)
	})
	scenario(t, "in a streak", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), wait.Policy{Attempts: 2}, states{Target: []string{"t"}, Gone: true, Consecutive: 3}, tl.refresh("t"))
		assert.EqualError(t, err, "attempts exhausted after 100ms (2 attempts): wanted t or absent 3 times in a row, last state t")
	})
}

func TestTheLibraryNeverSaysNotFound(t *testing.T) {
	_, err := wait.ForState(t.Context(), wait.Policy{}, states{Target: []string{"t"}, AbsentFor: -1},
		func(context.Context) (int, string, error) { return 0, "", wait.ErrAbsent })
	require.ErrorIs(t, err, wait.ErrAbsent)
	assert.NotRegexp(t, "(?i)not found|not exist|last error", err.Error())
}

func TestZeroValuesArePresent(t *testing.T) {
	assertPresent[struct{}](t)
	assertPresent[int](t)
	assertPresent[string](t)
	assertPresent[*int](t)
}

func assertPresent[T any](t *testing.T) {
	t.Helper()
	_, err := wait.ForState(t.Context(), wait.Policy{Attempts: 1}, wait.States[int]{Gone: true},
		func(context.Context) (zero T, state int, err error) { return zero, 0, nil })
	assert.Equal(t, "0", explained(t, err).State)
}

func TestALongAbsenceIsWaitedFor(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), wait.Policy{}, toT, func(context.Context) (int, string, error) {
			if tl.now() < 2*time.Minute {
				return 0, "", wait.ErrAbsent
			}
			return 0, "t", nil
		})
		require.NoError(t, err)
		assert.Equal(t, 122700*ms, tl.now())
	})
}

func TestConfirmingAbsenceIsQuick(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), wait.Policy{}, states{Gone: true, Consecutive: 15}, tl.refresh("-"))
		require.NoError(t, err)
		assert.Equal(t, 1400*ms, tl.now())
	})
}

func TestWhatCountsAsAbsence(t *testing.T) {
	ctx := t.Context()
	once := wait.Policy{Attempts: 1}
	notFound := func(context.Context) error { return &wait.NotFoundError{} }
	_, nested := wait.ForState(ctx, once, states{Target: []string{"t"}, AbsentFor: -1}, new(timeline).refresh("-"))
	for _, c := range []struct {
		err  error
		want bool
	}{
		{wait.ErrAbsent, true},
		{nested, true},
		{wait.Do(ctx, once, notFound), false},
		{wait.Transient(wait.ErrAbsent), false},
		{wait.Permanent(wait.ErrAbsent), true},
		{wait.Permanent(wait.Do(ctx, once, notFound)), false},
		{&wait.TimeoutError{LastError: &wait.NotFoundError{}}, false},
	} {
		t.Run(fmt.Sprint(c.err), func(t *testing.T) {
			_, got := wait.ForState(ctx, once, states{Gone: true}, func(context.Context) (int, string, error) { return 0, "", wrap(c.err) })
			assert.Equal(t, c.want, got == nil, "%v", c.err)
		})
	}
}

func TestBadStatesAreRefused(t *testing.T) {
	for _, c := range []struct {
		field string
		s     states
	}{
		{"Target", states{Pending: []string{"p"}}},
		{"Consecutive", states{Gone: true, Consecutive: -1}},
		{"Failed", states{Target: []string{"t"}, Failed: []string{"f", "t"}}},
	} {
		t.Run(c.field, func(t *testing.T) {
			var tl timeline
			_, err := wait.ForState(t.Context(), wait.Policy{}, c.s, tl.refresh("t"))
			assertInvalid(t, "States."+c.field, err)
			assert.Empty(t, tl.times())
		})
	}
}

type phase int

func (p phase) String() string { return fmt.Sprintf("phase %d", int(p)) }

func TestStatesPrintByTheirStringMethod(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		_, err := wait.ForState(t.Context(), wait.Policy{Attempts: 1}, wait.States[phase]{Target: []phase{2}},
			func(context.Context) (int, phase, error) { return 0, 1, nil })
		assert.EqualError(t, err, "attempts exhausted after 0s (1 attempt): wanted phase 2, last state phase 1")
	})
}

func TestAbsenceThatComesOfTheContextDoesNotEndAWaitAsAbsence(t *testing.T) {
	gone := func(ctx context.Context) error { return &wait.NotFoundError{LastError: hang(ctx)} }
	scenario(t, "its own", func(t *testing.T, _ *timeline) {
		_, err := wait.ForState(cancelledIn(t, sec), wait.Policy{}, states{Target: toT.Target, AbsentFor: -1},
			func(ctx context.Context) (int, string, error) { return 0, "", gone(ctx) })
		assertBare(t, context.Canceled, explained(t, err).Cause)
	})
	scenario(t, "a nested wait's, whose cause is absence", func(t *testing.T, _ *timeline) {
		inner, cancel := context.WithCancelCause(t.Context())
		cancel(wait.ErrAbsent)
		_, err := wait.ForState(t.Context(), wait.Policy{}, states{Gone: true},
			func(context.Context) (int, string, error) { return 0, "", wait.Do(inner, wait.Policy{}, hang) })
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestPermanentAbsenceIsGoneForGood(t *testing.T) {
	notFound := &wait.NotFoundError{}
	refresh := func(tl *timeline) refreshFunc {
		try := tl.failing(nil, wait.Permanent(notFound))
		return func(ctx context.Context) (int, string, error) { return 1, "p", try(ctx) }
	}
	p := wait.Policy{Interval: sec}
	gone := states{Gone: true, Consecutive: 3}
	scenario(t, "a wait for that needs no streak", func(t *testing.T, tl *timeline) {
		v, err := wait.ForState(t.Context(), p, gone, refresh(tl))
		require.NoError(t, err)
		assert.Zero(t, v)
		tl.expect(t, seconds(0, 1), sec)
	})
	scenario(t, "nor does one in steps", func(t *testing.T, tl *timeline) {
		require.NoError(t, (&stepper{policy: p, states: gone, refresh: refresh(tl)}).finish(t))
		tl.expect(t, seconds(0, 1), sec)
	})
	scenario(t, "any other wait fails at once", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(t.Context(), p, toT, refresh(tl))
		assertBare(t, notFound, err)
		assertBare(t, notFound, (&stepper{policy: p, states: toT, refresh: refresh(tl)}).finish(t))
		tl.expect(t, seconds(0, 1, 1), sec)
	})
}

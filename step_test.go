package wait_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// A stepper calls StepState and keeps its checkpoint.
type stepper struct {
	policy     wait.Policy
	states     states
	refresh    refreshFunc
	checkpoint string
	changes    int
}

func (s *stepper) step(ctx context.Context) (wait.Step[int], error) {
	step, err := wait.StepState(ctx, s.policy, s.states, s.checkpoint, s.refresh)
	if step.Checkpoint != s.checkpoint {
		s.checkpoint = step.Checkpoint
		s.changes++
	}
	return step, err
}

// after makes a step that must go on waiting, and returns its After.
func (s *stepper) after(t *testing.T) time.Duration {
	t.Helper()
	step, err := s.step(t.Context())
	require.NoError(t, err)
	require.False(t, step.Done)
	return step.After
}

// finish steps on time until the wait ends.
func (s *stepper) finish(t *testing.T) error {
	for {
		step, err := s.step(t.Context())
		if step.Done || err != nil {
			return err
		}
		time.Sleep(step.After)
	}
}

func streakOf(n int) states {
	return states{Target: []string{"t"}, Failed: []string{"f"}, Consecutive: n}
}

func TestStepStateMatchesForState(t *testing.T) {
	for seed := range uint64(1000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		pick := func(ds ...float64) time.Duration { return seconds(ds...)[rng.IntN(len(ds))] }
		p := wait.Policy{
			Delay: pick(0, 0, 3, 90), Interval: pick(0, 1, 5), MaxInterval: pick(0, 8),
			Attempts: rng.IntN(2) * rng.IntN(12), Timeout: pick(0, 10, 20, 60, -1), Grace: pick(0, 5, -1),
		}
		s := states{Target: []string{"t"}, Failed: []string{"f"}, Gone: rng.IntN(4) == 0, Consecutive: rng.IntN(4), AbsentFor: pick(0, 4, -1)}
		var script []string
		var took []time.Duration
		for range rng.IntN(14) {
			script = append(script, nth(strings.Fields("p p p p p p p t t t t - - - ? ? 429 f !"), 1+rng.IntN(19)))
			took = append(took, pick(0, 0, 0, 0.5, 3, 12))
		}
		script = append(script, "t")
		took = append(took, 0)
		refresh := func(tl *timeline) refreshFunc {
			scripted := tl.refresh(strings.Join(script, " "))
			return func(ctx context.Context) (int, string, error) {
				n, state, err := scripted(ctx)
				if cut := wait.Sleep(ctx, nth(took, n)); cut != nil {
					return 0, "", cut
				}
				return n, state, err
			}
		}
		type trace struct {
			calls    []time.Duration
			end      time.Duration
			cause    error
			attempts int
		}
		record := func(tl *timeline, err error) trace {
			if e := new(wait.Error); errors.As(err, &e) {
				return trace{tl.times(), tl.now(), e.Cause, e.Attempts}
			}
			return trace{tl.times(), tl.now(), err, 0}
		}

		var want, got trace
		virtual(t, func(t *testing.T, tl *timeline) {
			_, err := wait.ForState(t.Context(), p, s, refresh(tl))
			want = record(tl, err)
		})
		virtual(t, func(t *testing.T, tl *timeline) {
			st := stepper{policy: p, states: s, refresh: refresh(tl)}
			step, err := st.step(t.Context())
			for ; !step.Done && err == nil; step, err = st.step(t.Context()) {
				require.Regexp(t, `^v1[!-~]{1,126}$`, step.Checkpoint)
				early := time.Duration(rng.Int64N(int64(step.After)))
				time.Sleep(early)
				again, err := st.step(t.Context())
				require.NoError(t, err)
				require.Equal(t, wait.Step[int]{After: step.After - early, Checkpoint: step.Checkpoint}, again)
				time.Sleep(again.After)
			}
			got = record(tl, err)
		})
		require.Equal(t, want, got, "seed %d: %+v %+v %v %v", seed, p, s, script, took)
	}
}

// Every change to what the reconciler saves triggers another reconcile at once,
// and so does a resync every minute.
func TestAReconcilerSettles(t *testing.T) {
	for _, c := range []struct {
		name   string
		script string
		shown  []string
	}{
		{"pending, then ready", "p p t", []string{"waiting", "ready"}},
		{
			name:   "timed out",
			script: "p",
			shown:  []string{"waiting", "timed out after 30s (4 attempts): wanted t 2 times in a row, last state p"},
		},
		{
			name:   "failed",
			script: "p f",
			shown:  []string{"waiting", "unexpected state after 11s (2 attempts): wanted t 2 times in a row, last state f"},
		},
		{"broken", "p !", []string{"waiting", "boom"}},
		{
			name:   "ready after the timeout",
			script: "p p p p p p t",
			shown:  []string{"waiting", "timed out after 30s (4 attempts): wanted t 2 times in a row, last state p", "waiting", "ready"},
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			s := stepper{policy: wait.Policy{Delay: sec, Interval: 10 * sec, Timeout: 30 * sec}, states: streakOf(2), refresh: tl.refresh(c.script)}
			var shown []string
			for reconciles := 0; tl.now() < 10*time.Minute; reconciles++ {
				require.Less(t, reconciles, 30, "hot loop")
				before := s.changes
				step, err := s.step(t.Context())
				status := map[bool]string{false: "waiting", true: "ready"}[step.Done]
				if err != nil {
					status = err.Error()
				}
				if len(shown) == 0 || status != shown[len(shown)-1] {
					shown = append(shown, status)
				} else if s.changes == before {
					time.Sleep(map[bool]time.Duration{true: step.After, false: time.Minute}[step.After > 0])
				}
			}
			assert.Equal(t, c.shown, shown)
		})
	}
}

func TestStepAfterSuccess(t *testing.T) {
	start := func(tl *timeline, script string) *stepper {
		return &stepper{policy: wait.Policy{Delay: time.Hour, Timeout: time.Minute}, states: streakOf(2), refresh: tl.refresh(script), checkpoint: "v1.done"}
	}
	scenario(t, "the target holds", func(t *testing.T, tl *timeline) {
		step, err := start(tl, "t").step(t.Context())
		require.NoError(t, err)
		assert.Equal(t, wait.Step[int]{Value: 1, Seen: true, Done: true, Checkpoint: "v1.done"}, step)
	})
	scenario(t, "the target is lost", func(t *testing.T, tl *timeline) {
		time.Sleep(time.Hour)
		err := start(tl, "p").finish(t)
		assert.Equal(t, time.Minute, explained(t, err).Elapsed)
		assert.Equal(t, seconds(3600, 3600.1, 3600.3), tl.times()[:3])
	})
	scenario(t, "the resource is gone", func(t *testing.T, tl *timeline) {
		s := start(tl, "-")
		step, err := s.step(t.Context())
		require.NoError(t, err)
		assert.Equal(t, wait.Step[int]{After: 100 * ms, Checkpoint: s.checkpoint}, step)
		assert.Equal(t, 1, s.changes, "only the checkpoint shows the loss")
	})
	scenario(t, "an error does not show that it is lost", func(t *testing.T, tl *timeline) {
		s := start(tl, "? 429 !")
		assert.Equal(t, 10*sec, s.after(t))
		assert.Equal(t, 7*sec, s.after(t))
		_, err := s.step(t.Context())
		assertBare(t, errBoom, err)
		assert.Zero(t, s.changes)
	})
}

func TestALateStepLooksBeforeItTimesOut(t *testing.T) {
	for _, c := range []struct {
		grace time.Duration
		limit time.Duration
	}{
		{5 * sec, 5 * sec},
		{-1, time.Minute},
	} {
		scenario(t, fmt.Sprint(c.grace), func(t *testing.T, tl *timeline) {
			s := stepper{policy: wait.Policy{Timeout: 10 * sec, Grace: c.grace}, states: toT, refresh: tl.refresh("p t")}
			s.after(t)
			time.Sleep(1000 * time.Hour)

			slow := s
			step, err := s.step(t.Context())
			require.NoError(t, err)
			assert.True(t, step.Done)

			slow.refresh = func(ctx context.Context) (int, string, error) { return 0, "", hang(ctx) }
			_, err = slow.step(deadlineIn(t, time.Minute))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, 1000*time.Hour+c.limit, tl.now())
		})
	}
}

func TestAStreakCanCompleteAfterTheTimeout(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: sec, Timeout: sec}, states: streakOf(3), refresh: tl.refresh("p t t p p t")}
		err := s.finish(t)
		require.ErrorIs(t, err, wait.ErrWaitTimeout)

		time.Sleep(s.after(t)) // the pause that the timeout interrupted
		time.Sleep(s.after(t))
		changes := s.changes
		for range 2 {
			_, err = s.step(t.Context())
			require.ErrorIs(t, err, wait.ErrWaitTimeout)
			assert.Equal(t, changes+1, s.changes, "only the streak is reset")
		}

		err = s.finish(t)
		require.NoError(t, err)
		tl.expect(t, seconds(0, 1, 2, 3, 3, 3, 4, 5), 5*sec)
	})
}

func TestAFailingCallStartsTheWait(t *testing.T) {
	scenario(t, "an error", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: 4 * sec, Timeout: 10 * sec}, states: toT, refresh: tl.refresh("! ! p")}
		for range 2 {
			_, err := s.step(t.Context())
			assertBare(t, errBoom, err)
			assert.Equal(t, 1, s.changes)
			time.Sleep(sec)
		}
		err := s.finish(t)
		require.ErrorIs(t, err, wait.ErrWaitTimeout)
		tl.expect(t, seconds(0, 1, 2, 6, 10), 10*sec)
	})
	scenario(t, "a cancelled context", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: time.Hour, Timeout: 10 * sec}, states: toT, refresh: tl.refresh("p")}
		_, err := s.step(cancelledIn(t, 0))
		require.ErrorIs(t, err, context.Canceled)
		time.Sleep(3 * sec)
		assert.Equal(t, 7*sec, s.after(t))
		tl.expect(t, seconds(3), 3*sec)
	})
}

func TestStepAndRetryAfter(t *testing.T) {
	scenario(t, "the context bounds only the call", func(t *testing.T, tl *timeline) {
		s := stepper{states: toT, refresh: tl.refresh("429")}
		step, err := s.step(deadlineIn(t, sec))
		require.NoError(t, err)
		assert.Equal(t, 7*sec, step.After)
	})
	scenario(t, "a timeout stands while it lasts", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Timeout: 5 * sec}, states: toT, refresh: tl.refresh("429 p")}
		for range 2 {
			_, err := s.step(t.Context())
			require.ErrorIs(t, err, wait.ErrWaitTimeout)
		}
	})
}

func TestStepAndHooks(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Name: "db", Interval: time.Hour}, states: toT, refresh: tl.refresh("p")}
		s.after(t)
		time.Sleep(sec)
		ctx, events := observed(wait.WithMaxPause(t.Context(), 0))

		step, err := s.step(ctx)

		require.NoError(t, err)
		assert.Equal(t, time.Nanosecond, step.After, "After stays positive")
		assert.Equal(t, []wait.Event{{Name: "db", Attempt: 2, Elapsed: sec, State: "p", Wanted: "t"}}, *events)
	})
}

func TestWakePlaysNoPartInAStep(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		wake := make(chan struct{}, 1)
		wake <- struct{}{}
		s := stepper{policy: wait.Policy{Interval: time.Minute, Wake: wake}, states: toT, refresh: tl.refresh("p")}

		assert.Equal(t, seconds(60, 60), take(2, func() time.Duration { return s.after(t) }))
		assert.Equal(t, seconds(0), tl.times())
		assert.Len(t, wake, 1)
	})
}

func TestAnAttemptIsDueIfTheClockWentBack(t *testing.T) {
	s := stepper{policy: wait.Policy{Interval: 20 * sec, Timeout: time.Minute}, states: toT}
	virtual(t, func(t *testing.T, tl *timeline) {
		s.refresh = tl.refresh("p")
		time.Sleep(24 * time.Hour)
		time.Sleep(s.after(t))
		s.after(t)
	})
	virtual(t, func(t *testing.T, tl *timeline) { // a day earlier
		s.refresh = tl.refresh("p")
		err := s.finish(t)
		require.ErrorIs(t, err, wait.ErrWaitTimeout)
		tl.expect(t, seconds(0, 20, 40), 40*sec)
	})
}

func TestStepRefusesBadInput(t *testing.T) {
	refresh := new(timeline).refresh("t")
	for _, c := range []struct {
		field string
		s     stepper
	}{
		{"refresh", stepper{states: toT}},
		{"States.Target", stepper{refresh: refresh}},
		{
			field: "Policy.Throttle",
			s:     stepper{states: toT, refresh: refresh, policy: wait.Policy{Throttle: new(wait.Throttle)}},
		},
		{
			field: "Policy.MaxConsecutiveErrors",
			s:     stepper{states: toT, refresh: refresh, policy: wait.Policy{MaxConsecutiveErrors: 1}},
		},
		{"Policy.Interval", stepper{states: toT, refresh: refresh, policy: wait.Policy{Interval: -1}}},
	} {
		t.Run(c.field, func(t *testing.T) {
			c.s.checkpoint = "v1.done"
			_, err := c.s.step(t.Context())
			assertInvalid(t, c.field, err)
			assert.Zero(t, c.s.changes)
		})
	}
}

// A work queue retries a failed reconcile after 5ms, and doubles that.
func TestARetryAfterHoldsAfterAFailure(t *testing.T) {
	for _, c := range []struct {
		name   string
		policy wait.Policy
		errs   []error // before the first RetryAfter
		text   string
	}{
		{
			name:   "a timeout",
			policy: wait.Policy{Timeout: time.Minute},
			errs:   nil,
			text:   "timed out after 0s (1 attempt, timeout 1m0s): wanted t",
		},
		{"exhaustion", wait.Policy{Attempts: 1}, nil, "attempts exhausted after 0s (1 attempt): wanted t"},
		{
			name:   "an error, a timeout",
			policy: wait.Policy{Timeout: time.Minute},
			errs:   []error{errBoom},
			text:   "timed out after 0s (1 attempt, timeout 1m0s): wanted t",
		},
		{
			name:   "an error, exhaustion",
			policy: wait.Policy{Attempts: 2},
			errs:   []error{errBoom},
			text:   "attempts exhausted after 0s (2 attempts): wanted t",
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			try := tl.failing(append(c.errs, wait.RetryAfter(2*time.Minute, errBoom))...)
			s := stepper{policy: c.policy, states: toT, refresh: func(ctx context.Context) (int, string, error) { return 0, "", try(ctx) }}
			for range c.errs {
				_, _ = s.step(t.Context())
			}
			for range 3 {
				began := tl.now()
				step, err := s.step(t.Context())
				require.ErrorIs(t, err, errBoom)
				assert.Zero(t, step.After)
				for at := 5 * ms; at < 2*time.Minute; at *= 2 {
					time.Sleep(began + at - tl.now())
					early, err := s.step(t.Context())
					assert.EqualError(t, err, c.text)
					assert.Equal(t, wait.Step[int]{After: 2*time.Minute - at, Checkpoint: step.Checkpoint}, early)
				}
				time.Sleep(began + 2*time.Minute - tl.now())
			}
			assert.Equal(t, seconds(0, 120, 240), tl.times()[len(c.errs):])
		})
	}
}

func TestAStreakThatBeginsAtALimitKeepsItsPause(t *testing.T) {
	for _, c := range []struct {
		name string
		p    wait.Policy
	}{
		{"Timeout", wait.Policy{Interval: 10 * sec, Timeout: 10 * sec}},
		{"Attempts", wait.Policy{Interval: 10 * sec, Attempts: 2}},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			s := stepper{policy: c.p, states: streakOf(2), refresh: tl.refresh("p t")}
			require.True(t, wait.Interrupted(s.finish(t)))
			require.NoError(t, s.finish(t))
			tl.expect(t, seconds(0, 10, 20), 20*sec)
		})
	}
}

func TestAStreakAfterAFailure(t *testing.T) {
	scenario(t, "of the first attempt", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: sec, Factor: 2}, states: streakOf(2), refresh: tl.refresh("! t p")}
		require.Error(t, s.finish(t))
		time.Sleep(s.after(t))
		assert.Equal(t, 2*sec, s.after(t), "the streak's pause was the first")
	})
	scenario(t, "takes a hint", func(t *testing.T, tl *timeline) {
		s := stepper{states: streakOf(2), refresh: tl.refresh("! t~")}
		require.Error(t, s.finish(t))
		ctx, events := observed(t.Context())
		step, err := s.step(ctx)
		require.NoError(t, err)
		assert.Equal(t, time.Minute, step.After)
		assert.Equal(t, "later", (*events)[0].Note)
	})
}

func TestATransientErrorAfterSuccessIsNoTimeout(t *testing.T) {
	for _, c := range []struct {
		name   string
		policy wait.Policy
		script string
		after  time.Duration
	}{
		{"RetryAfter past Timeout", wait.Policy{Timeout: 5 * sec}, "429", 7 * sec},
		{"one attempt", wait.Policy{Attempts: 1, Interval: sec}, "?", sec},
		{"negative Timeout", wait.Policy{Timeout: -1}, "?", 10 * sec},
		{"a ceiling", wait.Policy{Interval: sec, MaxInterval: time.Minute, Timeout: sec}, "?", time.Minute},
		{"no ceiling", wait.Policy{Interval: 100 * ms, Factor: 2}, "?", 10 * sec},
		{"no ceiling, and slow", wait.Policy{Interval: time.Minute, Factor: 2}, "?", time.Minute},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			s := stepper{policy: c.policy, states: toT, refresh: tl.refresh(c.script), checkpoint: "v1.done"}
			assert.Equal(t, c.after, s.after(t))

			ctx, events := observed(wait.WithMaxPause(t.Context(), ms))
			step, err := s.step(ctx)
			require.NoError(t, err)
			assert.Equal(t, wait.Step[int]{After: ms, Checkpoint: "v1.done"}, step)
			assertBare(t, errBoom, (*events)[0].Err)
		})
	}
	scenario(t, "a hung refresh", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{AttemptTimeout: sec}, states: toT, checkpoint: "v1.done",
			refresh: func(ctx context.Context) (int, string, error) { return 0, "", wait.Transient(hang(ctx)) }}
		assert.Equal(t, 10*sec, s.after(t))
		_, err := s.step(cancelledIn(t, ms))
		require.ErrorIs(t, err, context.Canceled)
		tl.expect(t, seconds(), sec+ms)
	})
}

func TestAChangedTimeout(t *testing.T) {
	start := func(tl *timeline, script string) *stepper {
		return &stepper{policy: wait.Policy{Interval: 40 * sec, Timeout: time.Minute}, states: toT, refresh: tl.refresh(script)}
	}
	scenario(t, "raised after a timeout, lets the wait go on", func(t *testing.T, tl *timeline) {
		s := start(tl, "p p p p t")
		require.ErrorIs(t, s.finish(t), wait.ErrWaitTimeout)
		s.policy.Timeout = time.Hour
		require.NoError(t, s.finish(t))
		tl.expect(t, seconds(0, 40, 60, 60, 100), 100*sec)
	})
	scenario(t, "raised during a RetryAfter, is no error", func(t *testing.T, tl *timeline) {
		s := start(tl, "p p 429")
		require.ErrorIs(t, s.finish(t), wait.ErrWaitTimeout)
		s.policy.Timeout = time.Hour
		assert.Equal(t, 7*sec, s.after(t))
	})
	scenario(t, "lowered, brings the last attempt forward", func(t *testing.T, tl *timeline) {
		s := start(tl, "p")
		s.after(t)
		s.policy.Timeout = 10 * sec
		assert.Equal(t, 10*sec, s.after(t))
	})
	scenario(t, "made negative, still looks once", func(t *testing.T, tl *timeline) {
		s := start(tl, "p t")
		s.after(t)
		s.policy.Timeout = -1
		require.NoError(t, s.finish(t))
		tl.expect(t, seconds(0, 0), 0)
	})
}

func TestSeeingTheResourceEndsASpellOfAbsenceAfterAFailure(t *testing.T) {
	for _, c := range []struct {
		script string
		ends   bool
	}{
		{"- ! f -", true},
		{"- ! ! -", false},
	} {
		scenario(t, c.script, func(t *testing.T, tl *timeline) {
			s := stepper{states: states{Target: []string{"t"}, Failed: []string{"f"}, AbsentFor: time.Minute}, refresh: tl.refresh(c.script)}
			var err error
			for range 4 {
				_, err = s.step(t.Context())
				time.Sleep(time.Minute)
			}
			assert.Equal(t, c.ends, err == nil, err)
		})
	}
}

func TestTheErrorOfARepeatedFailure(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Timeout: time.Minute}, states: toT, refresh: tl.refresh("! p")}
		require.Error(t, s.finish(t))
		time.Sleep(time.Hour)
		assert.EqualError(t, s.finish(t), "timed out after 1m0s (1 attempt): wanted t, last state p")

		s.refresh = func(ctx context.Context) (int, string, error) { return 0, "", hang(ctx) }
		_, err := s.step(cancelledIn(t, sec))
		assert.EqualError(t, err, "context canceled after 1h0m1s (2 attempts): wanted t", "the context's error is of this call")
		assert.Equal(t, 1, s.changes)
	})
}

func TestAStepTakesNoLastLook(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: time.Minute, Timeout: time.Hour}, states: toT, refresh: tl.refresh("p")}
		step, err := s.step(deadlineIn(t, 10*sec))
		require.NoError(t, err)
		assert.Equal(t, time.Minute, step.After)
	})
}

func TestWhatAFailedCallSaves(t *testing.T) {
	scenario(t, "a timeout without a last attempt, so that the next call looks", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: time.Minute, Timeout: time.Minute, Grace: -1}, states: toT, refresh: tl.refresh("p t")}
		require.ErrorIs(t, s.finish(t), wait.ErrWaitTimeout)
		refresh := s.refresh
		s.refresh = func(ctx context.Context) (int, string, error) { require.NoError(t, ctx.Err()); return refresh(ctx) }
		require.NoError(t, s.finish(t))
		assert.Equal(t, "v1.done", s.checkpoint)
	})
	scenario(t, "a broken streak", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: sec}, states: streakOf(2), refresh: tl.refresh("! t ! t")}
		require.Error(t, s.finish(t))
		require.Error(t, s.finish(t))
		require.NoError(t, s.finish(t))
		tl.expect(t, seconds(0, 0, 1, 1, 2), 2*sec)
	})
	scenario(t, "the start of a spell of absence, under a RetryAfter", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Interval: 10 * sec, Timeout: 15 * sec, Attempts: 9}, states: states{Target: toT.Target, AbsentFor: 15 * sec},
			refresh: tl.refresh("- ! 429 -")}
		require.ErrorIs(t, s.finish(t), errBoom)
		require.ErrorIs(t, s.finish(t), wait.ErrWaitTimeout)
		time.Sleep(7 * sec)
		e := explained(t, s.finish(t))
		assertBare(t, wait.ErrAbsent, e.Cause)
		assert.Equal(t, 2, e.Attempts)
	})
	scenario(t, "a RetryAfter that ends at the very Timeout", func(t *testing.T, tl *timeline) {
		s := stepper{policy: wait.Policy{Timeout: 7 * sec, Grace: -1}, states: toT, refresh: tl.refresh("429")}
		for range 2 {
			require.ErrorIs(t, s.finish(t), wait.ErrWaitTimeout)
		}
	})
}

func TestAStepThatFailsAfterItsDeadlineSaysSo(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		s := stepper{states: toT, refresh: func(ctx context.Context) (int, string, error) { <-ctx.Done(); return 0, "", errBoom }}
		_, err := s.step(deadlineIn(t, sec))
		assert.EqualError(t, err, "context deadline exceeded after 1s (1 attempt): wanted t: last error: boom")
	})
}

package wait

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// A Step is the result of one call of [StepState].
type Step[T any] struct {
	Value T
	Seen  bool // refresh ran and gave Value
	Done  bool // the target is reached

	// After is when to come back, as for RequeueAfter. It is positive unless the
	// step is Done or has an error. With an error it is 0, or the rest of a
	// RetryAfter that kept this call from refreshing.
	After time.Duration

	// Checkpoint is to be kept, with an error too, and passed to the next call.
	Checkpoint string
}

// StepState is [ForState] for reconcilers: it makes at most one attempt and
// never pauses. The rest of the wait is in the checkpoint, printable ASCII of
// at most 128 bytes, so its deadline, schedule and streak survive a restart.
// An empty checkpoint starts a wait, even if the call fails. Called on time,
// StepState makes the same attempts at the same moments as ForState.
//
// p.Wake plays no part, and the
// context bounds this call only. p.Throttle and p.MaxConsecutiveErrors must not
// be set; for those, and to share a [Batch], run ForState under an [Async].
//
// Saving a checkpoint triggers another reconcile. So that this does not go on
// for ever, a call that learns nothing new returns the checkpoint unchanged. Called
// early, StepState does not refresh, and returns the time left.
//
// A reconciler goes on calling after the wait has ended, and each such call
// refreshes once. After success:
//
//   - If it sees the target, the step is Done again.
//   - A transient error gives After, with the policy's longest pause. It never
//     becomes a timeout, since nothing shows that the target is lost.
//   - Any other error is returned, and the checkpoint still says done.
//   - Any other state starts a new wait, with this call as its first attempt.
//
// After a failure:
//
//   - If it sees the target, the wait succeeds once the streak is complete, even
//     past the deadline. Until then calls return After and no error.
//   - If it sees a pending state, the wait goes on if the limits of p allow, as when
//     Timeout has been raised. Otherwise the call returns the limit's error.
//   - A [RetryAfter], and the pause within a streak, still apply. An early call
//     outside a streak returns the time left together with the limit's [*Error],
//     whose text stays the same.
//
// Called late, however late, StepState looks once, with a fresh p.Grace, before
// it reports a timeout. If the clock has gone back past the last step, an
// attempt is due, and the time left stays the same.
//
// Clear the checkpoint to start afresh, as when the spec changes. Save it with
// the object's resourceVersion or through [ExpectedStatus], so that an older
// one cannot overwrite a newer. A damaged checkpoint, or one of an unknown
// version, is returned as it was, with an error that matches [ErrInvalid].
func StepState[T any, S comparable](ctx context.Context, p Policy, s States[S], checkpoint string, refresh func(context.Context) (T, S, error)) (Step[T], error) {
	w := stepper{waiter: waiter{policy: p, stepping: true}}
	if err := cmp.Or(validateStateWait(&s, refresh), validateStepPolicy(&p), w.restore(ctx, checkpoint)); err != nil {
		return Step[T]{Checkpoint: checkpoint}, err
	}
	seen := tracker[T, S]{history: w.saved.history}
	after := w.step(&seen.history, func(ctx context.Context) result { return seen.look(ctx, &w.waiter, &s, refresh) })
	seen.explain(&w.waiter, &s)
	err := w.finish()
	return Step[T]{
		Value:      seen.value,
		Seen:       seen.last.kind == sawPresent,
		Done:       err == nil && after == 0,
		After:      after,
		Checkpoint: w.saved.String(),
	}, err
}

func validateStepPolicy(p *Policy) error {
	switch {
	case p.Throttle != nil:
		return invalid("Policy.Throttle", "must not be set: StepState cannot wait for a turn, so run ForState under an Async")
	case p.MaxConsecutiveErrors != 0:
		return invalid("Policy.MaxConsecutiveErrors", "must not be set: a checkpoint has no count of errors")
	}
	return p.validate("Policy")
}

// A stepper is a waiter restored from a checkpoint for one call.
type stepper struct {
	waiter
	saved     checkpoint    // what the call returns
	unixStart time.Duration // the start of the wait, by the wall clock
	fresh     bool          // this call starts the wait
	now       time.Duration // the start of this call, from that of the wait
	rewound   bool          // the clock has gone back past the last step
}

func (w *stepper) restore(ctx context.Context, text string) (err error) {
	w.begin(ctx)
	unix := unixNow()
	w.unixStart = unix
	text = strings.TrimSpace(text)
	if text == "" {
		w.fresh = true
		w.saved = checkpoint{phase: phaseWaiting, start: unix, pause: w.fit(w.policy.Delay, 0).length}
		return nil
	}
	w.saved, err = parseCheckpoint(text)
	if err != nil || w.saved.phase == phaseDone {
		return err
	}
	// If the clock has gone back, the wait goes on from its last step, so that
	// the time that it has left stays the same.
	w.now = unix - w.saved.start
	w.rewound = w.now < w.saved.last
	if w.rewound {
		w.now = min(w.saved.last, unix)
	}
	w.start -= w.now
	w.unixStart = unix - w.now
	w.attempts = w.saved.attempts
	w.schedule.number = w.saved.pauseNumber
	return nil
}

// unixNow reads the wall clock, the only one that another process shares.
func unixNow() time.Duration { return max(time.Duration(time.Now().UnixNano()), 0) }

// step makes the attempt, if one is due, and returns the time to the next.
func (w *stepper) step(h *history, look func(context.Context) result) time.Duration {
	if early := w.timeLeft(); early > 0 {
		w.repeatLimit(saturatingAdd(w.now, early))
		return early
	}
	if w.contextEnded() {
		w.giveUp(nil)
		return 0
	}
	if w.noLastAttempt() {
		w.giveUp(ErrWaitTimeout)
		w.save(w.failedPhase(), h, 0)
		return 0
	}
	if d, ok := w.attemptLimit(); ok {
		cancel := w.limit(d)
		defer cancel()
	}
	w.attempts++
	out := w.conclude(w.try(look), h)
	if w.observed() {
		w.reportAttempt(out)
	}
	if out.final {
		return 0
	}
	return max(out.next.length, time.Nanosecond)
}

// repeatLimit gives an early call the error of the limit that the wait has
// failed by, if that still stands for the attempt that is due. Otherwise a
// status would flap between failed and waiting.
func (w *stepper) repeatLimit(due time.Duration) {
	p := &w.policy
	c := &w.saved
	switch {
	case !c.phase.afterFailure() || c.history.streak > 0:
		return
	case c.phase == phaseLate && p.Timeout != 0 && due >= p.Timeout:
		w.fail(ErrWaitTimeout)
		w.failure.timeout = p.Timeout
	case p.Attempts > 0 && c.attempts >= p.Attempts:
		w.fail(ErrExhausted)
	default:
		return
	}
	w.failure.Elapsed = c.last
	w.finalSent = true // by the call that failed
}

// timeLeft returns the time until an attempt is due.
func (w *stepper) timeLeft() time.Duration {
	if w.rewound {
		return 0
	}
	due := saturatingAdd(w.saved.last, w.capped(w.saved.pause))
	if timeout := w.policy.Timeout; timeout != 0 && w.saved.phase == phaseWaiting {
		due = min(due, max(timeout, 0))
	}
	return due - w.now
}

// noLastAttempt reports whether ForState would time out now without looking.
func (w *stepper) noLastAttempt() bool {
	p := &w.policy
	if p.Timeout < 0 {
		return w.fresh
	}
	atTimeout := p.Timeout > 0 && w.now == p.Timeout
	return atTimeout && p.Grace < 0 && w.saved.phase == phaseWaiting
}

// attemptLimit returns when the callback's context ends, if the policy says.
func (w *stepper) attemptLimit() (time.Duration, bool) {
	p := &w.policy
	lateWithoutGrace := p.Grace < 0 && w.now >= p.Timeout
	if p.Timeout == 0 || lateWithoutGrace {
		return 0, false
	}
	return saturatingAdd(max(p.Timeout, w.now), p.grace()), true
}

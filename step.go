package wait

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// A Step is the result of one call of [StepState].
type Step[T any] struct {
	Value      T
	Seen       bool          // refresh ran and gave Value
	Done       bool          // the target is reached
	After      time.Duration // positive unless Done or an error: come back then, as RequeueAfter
	Checkpoint string        // keep it, with an error too, and pass it to the next call
}

// StepState is [ForState] for reconcilers: it makes at most one attempt and
// never pauses. The rest of the wait is in the checkpoint, printable ASCII of
// at most 128 bytes, so its deadline, schedule and streak survive a restart.
// An empty checkpoint starts a wait. Driven on time, StepState makes the same
// attempts at the same moments as ForState. p.Wake plays no part, and the
// context bounds this call only.
//
// Saving a checkpoint triggers a reconcile, so the checkpoint settles:
//
//   - Called early, StepState does not refresh, and returns the same
//     checkpoint and the time left.
//   - After success, each call looks once. The checkpoint stays the same until
//     a call sees that the target is lost, which starts a new wait.
//   - After a failure, each call looks once. While calls fail, they change the
//     checkpoint only to reset a streak. While they see the target they return
//     After and no error, even past the deadline, until the streak completes.
//
// Called late, however late, StepState looks once, with a fresh p.Grace, before
// it reports a timeout. If the clock has gone back past the last step, an
// attempt is due.
//
// Clear the checkpoint to start afresh, as when the spec changes. Save it with
// the object's resourceVersion or through [ExpectedStatus], so that an older
// one cannot overwrite a newer. A damaged checkpoint, or one of an unknown
// version, is returned as it was, with an error that matches [ErrInvalid].
func StepState[T any, S comparable](ctx context.Context, p Policy, s States[S], checkpoint string, refresh func(context.Context) (T, S, error)) (Step[T], error) {
	var (
		w    stepper
		seen tracker[T, S]
	)
	if err := cmp.Or(validateStateWait(&s, refresh), p.validate("Policy"), w.resume(ctx, &p, checkpoint)); err != nil {
		return Step[T]{Checkpoint: checkpoint}, err
	}
	seen.history = w.saved.history
	after := w.step(&seen.history, func() result { return seen.look(&w.waiter, &s, refresh) })
	seen.explain(w.failure, &s)
	return Step[T]{
		Value:      seen.value,
		Seen:       seen.last.kind == present,
		Done:       w.err == nil && after == 0,
		After:      after,
		Checkpoint: w.saved.String(),
	}, w.err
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

func (w *stepper) resume(ctx context.Context, p *Policy, text string) (err error) {
	w.begin(ctx, p)
	unix := unixNow()
	w.unixStart = unix
	if text = strings.TrimSpace(text); text == "" {
		w.fresh, w.saved = true, checkpoint{phase: waiting, start: unix, pause: w.fit(p.Delay, 0).length}
		return nil
	}
	if w.saved, err = parseCheckpoint(text); err != nil || w.saved.phase == done {
		return err
	}
	// If the clock has gone back, the wait goes on from its last step, so that
	// the time that it has left stays the same.
	w.now = unix - w.saved.start
	if w.rewound = w.now < w.saved.last; w.rewound {
		w.now = min(w.saved.last, unix)
	}
	w.start, w.unixStart = w.start-w.now, unix-w.now
	w.attempts, w.pauseNumber = w.saved.attempts, w.saved.pauseNumber
	return nil
}

// unixNow reads the wall clock, the only one that another process shares.
func unixNow() time.Duration { return max(time.Duration(time.Now().UnixNano()), 0) }

// step makes the attempt, if one is due, and returns the time to the next.
func (w *stepper) step(h *history, look func() result) time.Duration {
	if early := w.timeLeft(); early > 0 {
		return early
	}
	if w.contextEnded() {
		w.giveUp(nil)
		return 0
	}
	if w.noLastAttempt() {
		w.giveUp(ErrWaitTimeout)
		w.saveFailure(h)
		return 0
	}
	if d, ok := w.attemptLimit(); ok {
		defer w.limit(d)()
	}
	w.attempts++
	res := look()
	out := w.conclude(res, h)
	if w.observed() {
		report := out
		w.report(&report)
	}
	if out.final {
		return 0
	}
	return max(out.next.length, time.Nanosecond)
}

// timeLeft returns the time until an attempt is due.
func (w *stepper) timeLeft() time.Duration {
	if w.rewound {
		return 0
	}
	due := add(w.saved.last, w.capped(w.saved.pause))
	if timeout := w.policy.Timeout; timeout != 0 && w.saved.phase == waiting {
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
	return w.saved.phase == waiting && p.Grace < 0 && p.Timeout > 0 && w.now == p.Timeout
}

// attemptLimit returns when the callback's context ends, if the policy says.
func (w *stepper) attemptLimit() (time.Duration, bool) {
	p := &w.policy
	if p.Timeout == 0 || p.Grace < 0 && w.now >= p.Timeout {
		return 0, false
	}
	return add(max(p.Timeout, w.now), p.grace()), true
}

// conclude decides what follows an attempt, and updates the checkpoint.
func (w *stepper) conclude(res result, h *history) outcome {
	switch {
	case w.saved.phase == done:
		return w.afterSuccess(res, h)
	case w.saved.phase.afterFailure():
		return w.afterFailure(res, h)
	}
	return w.whileWaiting(res, h)
}

func (w *stepper) whileWaiting(res result, h *history) outcome {
	out := w.decide(res, context.Background())
	switch {
	case res.decision == reached:
		w.saved = checkpoint{phase: done}
	case out.final:
		w.saveFailure(h)
	default:
		w.save(waiting, h, out.next.length)
	}
	return out
}

func (w *stepper) afterSuccess(res result, h *history) outcome {
	if res.decision == confirming {
		res.decision = reached
	}
	if res.decision != errored {
		return w.whileWaiting(res, h)
	}
	// Nothing shows that the target is lost. The checkpoint has no count of
	// such failures to back off by, so a retry takes the longest pause.
	out := w.decide(res, context.Background())
	if !out.final && markOf(res.err).kind != delayed {
		out.next.length = w.capped(max(out.next.length, shorten(w.policy.ceiling(), w.policy.Jitter)))
	}
	return out
}

func (w *stepper) afterFailure(res result, h *history) outcome {
	if res.decision == confirming {
		// The limits no longer apply, or a late streak could never complete.
		w.pauseNumber = max(w.pauseNumber, 1)
		out := outcome{state: res.state, err: res.err, next: pause{length: w.capped(w.policy.pause(w.pauseNumber))}}
		w.save(w.saved.phase, h, out.next.length)
		return out
	}
	if w.saved.phase == failed || res.decision == reached {
		return w.whileWaiting(res, h)
	}
	// A timeout stands once it has been reported.
	out := w.decide(res, context.Background())
	if !out.final || w.failure != nil && (w.failure.Cause == ErrExhausted || w.failure.retryAfter > 0) {
		w.giveUp(ErrWaitTimeout)
		out.next, out.final = pause{}, true
	}
	w.saveFailure(h)
	return out
}

func (w *stepper) save(p phase, h *history, pause time.Duration) {
	// The bounds keep the checkpoint readable whatever the clock has done.
	last := max(unixNow()-w.unixStart, 0)
	h.absentSince = min(h.absentSince, last)
	w.saved = checkpoint{phase: p, start: w.unixStart, last: last, pause: pause, attempts: w.attempts, pauseNumber: w.pauseNumber, history: *h}
}

func (w *stepper) saveFailure(h *history) {
	switch {
	case w.saved.phase.afterFailure():
		w.saved.history.streak = 0
		// The error settles like the checkpoint, since its text may be saved too.
		if e := w.failure; e != nil && e.contextErr == nil {
			e.Attempts, e.Elapsed = w.saved.attempts, w.saved.last
			if w.saved.phase == failed {
				e.Elapsed = max(e.Elapsed, e.timeout)
			}
		}
	case w.failure != nil && w.failure.timeout != 0:
		w.save(timedOut, h, 0)
	default:
		w.save(failed, h, 0)
	}
}

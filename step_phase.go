package wait

import "time"

// This file has what a step does after its attempt, in each phase of the checkpoint.

// conclude decides what follows an attempt, and updates the checkpoint.
func (w *stepper) conclude(res result, h *history) outcome {
	switch {
	case w.saved.phase == phaseDone:
		return w.afterSuccess(res, h)
	case w.saved.phase.afterFailure():
		return w.afterFailure(res, h)
	}
	return w.whileWaiting(res, h)
}

// whileWaiting decides as ForState would. The other phases come here too, with
// whatever is not special to them.
func (w *stepper) whileWaiting(res result, h *history) outcome {
	out := w.decide(res)
	switch {
	case res.decision == targetReached:
		w.saved = checkpoint{phase: phaseDone}
	case !out.final:
		w.save(phaseWaiting, h, out.next.length)
	case w.saved.phase.afterFailure():
		w.failAgain(h, w.owedPause(res))
	default:
		w.save(w.failedPhase(), h, w.owedPause(res))
	}
	return out
}

func (w *stepper) afterSuccess(res result, h *history) outcome {
	if res.decision == confirmingTarget {
		res.decision = targetReached
	}
	if res.decision != attemptFailed {
		return w.whileWaiting(res, h)
	}
	// Nothing shows that the target is lost, so no wait is running, and no limit
	// applies. Nor is there a count of such failures to back off by.
	m := markOf(res.err)
	if !m.retries() || contextErr(w.parent) != nil {
		out := w.decide(res)
		if out.final {
			return out
		}
	}
	w.event.Err = unmark(res.err)
	if m.kind == markRetryAfter {
		return outcome{next: pause{length: w.capped(m.delay)}}
	}
	return outcome{next: pause{length: w.capped(w.policy.longestPause())}}
}

func (w *stepper) afterFailure(res result, h *history) outcome {
	if res.decision == confirmingTarget {
		// The limits no longer apply, or a late streak could never complete.
		w.record(res, markOf(res.err))
		w.schedule.advance(false)
		d := w.owedPause(res)
		w.save(w.saved.phase, h, d)
		return outcome{next: pause{length: d}}
	}
	return w.whileWaiting(res, h)
}

// owedPause returns the pause that must follow res, even if the wait has failed.
func (w *stepper) owedPause(res result) time.Duration {
	switch m := markOf(res.err); {
	case m.kind == markRetryAfter && (res.decision == attemptFailed || res.decision == confirmingTarget):
		return w.capped(m.delay)
	case res.decision == confirmingTarget:
		return w.capped(w.policy.pause(w.schedule.number))
	}
	return 0
}

// failedPhase returns the phase that follows the error of this call.
func (w *stepper) failedPhase() phase {
	if w.failure != nil && w.failure.timeout != 0 {
		return phaseLate
	}
	return phaseFailed
}

// sinceStart is elapsed by the wall clock, which may have gone back.
func (w *stepper) sinceStart() time.Duration { return max(unixNow()-w.unixStart, 0) }

func (w *stepper) save(p phase, h *history, pause time.Duration) {
	last := w.sinceStart()
	h.absentSince = min(h.absentSince, last)
	w.saved = checkpoint{
		phase:       p,
		start:       w.unixStart,
		last:        last,
		pause:       pause,
		attempts:    w.attempts,
		pauseNumber: w.schedule.number,
		history:     *h,
	}
}

// failAgain is save for a failure that follows another. It changes as little of
// the checkpoint as it can, and so of the error, whose text may be saved too.
func (w *stepper) failAgain(h *history, owed time.Duration) {
	c := &w.saved
	if c.history.streak > 0 {
		c.history.streak = 0
		c.pause = 0
	}
	if h.absences == 0 {
		c.history = history{}
	}
	if owed > 0 {
		// An early call has only the checkpoint to tell which limit stands.
		now := w.sinceStart()
		c.phase = w.failedPhase()
		c.start = w.unixStart
		c.last = min(c.last, now)
		c.pause = saturatingAdd(now-c.last, owed)
		c.history.absentSince = min(c.history.absentSince, c.last)
		if w.failure != nil && w.failure.Cause == ErrExhausted {
			c.attempts = max(c.attempts, w.policy.Attempts)
		}
	}
	if e := w.failure; e != nil && e.contextErr == nil {
		e.Attempts = c.attempts
		e.Elapsed = max(c.last, e.timeout)
	}
}

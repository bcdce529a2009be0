package wait

import (
	"cmp"
	"context"
	"errors"
	"time"
)

// A waiter is a Policy in progress. Its run has the callback's context, which
// ends at Timeout plus Grace.
type waiter struct {
	run
	policy   Policy
	parent   context.Context // the context that the wait was given
	limited  bool            // the callback's context is not parent
	stepping bool            // parent bounds one call of StepState, and not the wait
	retrying bool            // an error lets the wait go on unless it is Permanent
	schedule schedule
	lastLook lastLook
	gate     gate

	lastErr      error
	note         string
	errorsInARow int

	err     error  // what the wait returns
	failure *Error // the same, if the wait gave up of its own accord
}

// A result is what one attempt showed. Unless the decision is attemptFailed, err
// is nil, a note, or the error that reported an absence.
type result struct {
	decision decision
	err      error
}

// failure returns the error of an attempt that failed, or else nil.
func (res result) failure() error {
	if res.decision == attemptFailed {
		return res.err
	}
	return nil
}

// wait makes attempts as the policy says until one ends the wait. The caller then
// returns w.finish().
func (w *waiter) wait(ctx context.Context, attempt func(context.Context) result) {
	p := &w.policy
	w.err = p.validate("Policy")
	if w.err != nil {
		return
	}
	w.begin(ctx)
	if p.Timeout < 0 {
		w.giveUp(ErrWaitTimeout)
		return
	}
	if p.Timeout > 0 {
		cancel := w.limit(saturatingAdd(p.Timeout, p.grace()))
		defer cancel()
	}
	var first pause
	if p.Delay > 0 {
		first = w.fit(p.Delay, 0)
	}
	ctxErr := w.loop(first, w.admit, func() outcome { return w.decide(w.try(attempt)) })
	if ctxErr != nil && w.err == nil {
		w.giveUp(ErrWaitTimeout)
	}
}

// finish returns the wait's error, once observers know of it.
func (w *waiter) finish() error {
	if w.failure != nil {
		w.event.State = w.failure.State
		w.reportGaveUp(w.failure)
	}
	return w.err
}

func (w *waiter) begin(ctx context.Context) {
	w.run.begin(ctx)
	w.parent = ctx
	w.wake = w.policy.Wake
	w.event.Name = w.policy.Name
	w.gate.throttle = w.policy.Throttle
}

// limit makes the callback's context end at d from the start of the wait.
func (w *waiter) limit(d time.Duration) (cancel context.CancelFunc) {
	w.ctx, cancel = withLimit(w.parent, d-w.elapsed())
	w.limited = true
	return cancel
}

// admit comes between a pause and an attempt, and reports whether to make it.
func (w *waiter) admit() bool {
	w.schedule.pauseEnded(w.woken)
	if w.lastErr != nil {
		w.reroute()
	}
	return w.gate.throttle == nil || w.queue()
}

// queue waits for a permit of the Throttle, or gives up.
func (w *waiter) queue() bool {
	p := &w.policy
	lastFrom := maxDuration
	if p.Grace >= 0 {
		lastFrom = min(cmp.Or(p.Timeout, maxDuration), w.lastLook.from(w.parent, w.elapsed(), p.Grace))
	}
	if w.gate.enter(&w.run, lastFrom) {
		return true
	}
	w.giveUp(ErrWaitTimeout)
	w.failure.queued = true
	if w.lastErr == nil {
		w.failure.refusal = w.gate.throttle.latestRefusal()
	}
	return false
}

// try makes one attempt, within AttemptTimeout, and tells the Throttle of it.
func (w *waiter) try(attempt func(context.Context) result) (res result) {
	limit := w.policy.AttemptTimeout
	if limit == 0 && w.gate.throttle == nil { // the gate would add only its cost
		return attempt(w.ctx)
	}
	late, err := w.gate.call(&w.run, limit, func(ctx context.Context) error {
		res = attempt(ctx)
		return res.failure()
	})
	if late && err != nil {
		res.err = attemptTimedOut(limit, err)
	}
	return res
}

// decide says what follows an attempt. The first case that applies wins.
func (w *waiter) decide(res result) outcome {
	m := markOf(res.err)
	cut := w.record(res, m)
	finalError := m.kind == markPermanent || m.kind == markNone && !w.retrying
	switch {
	case res.decision == targetReached:
		return outcome{final: true}
	case res.decision == stateUnexpected:
		return w.fail(errUnexpectedState)
	case cut:
		return w.giveUp(ErrWaitTimeout)
	case res.decision == absentTooLong:
		return w.fail(ErrAbsent)
	case res.decision == attemptFailed && finalError:
		w.err = w.lastErr
		return outcome{final: true}
	}
	return w.next(res, m)
}

// next returns the pause after a result that lets the wait go on, unless a limit
// of the policy ends the wait. m is the result's mark.
func (w *waiter) next(res result, m mark) outcome {
	p := &w.policy
	// The schedule moves on even if a limit ends the wait, since StepState can
	// resume it.
	if m.kind != markRetryAfter {
		w.schedule.advance(res.decision != confirmingTarget)
	}
	var now time.Duration
	if p.Timeout != 0 || p.Grace > 0 { // other waits need not read the clock
		now = w.elapsed()
	}
	switch {
	case p.Timeout != 0 && now >= p.Timeout:
		return w.giveUp(ErrWaitTimeout)
	case p.Attempts > 0 && w.attempts >= p.Attempts:
		return w.giveUp(ErrExhausted)
	case p.MaxConsecutiveErrors > 0 && w.errorsInARow >= p.MaxConsecutiveErrors:
		out := w.giveUp(ErrExhausted)
		w.failure.errorsInARow = w.errorsInARow
		return out
	case m.kind == markRetryAfter && res.decision == attemptFailed:
		return w.retryAfter(w.capped(m.delay), now)
	case m.kind == markRetryAfter: // a note's hint
		return outcome{next: w.fit(m.delay, now)}
	default:
		return outcome{next: w.fit(p.pause(w.schedule.number), now)}
	}
}

// record keeps what the attempt's event and the wait's error have to say of res,
// whose mark is m. It reports whether the end of the context cut the attempt short.
func (w *waiter) record(res result, m mark) (cut bool) {
	previous := w.lastErr
	worked := res.decision != attemptFailed
	if worked {
		w.lastErr = nil
		w.note = ""
		w.errorsInARow = 0
	}
	if res.err == nil {
		return false
	}
	if text, ok := noteOf(res.err); ok && worked {
		w.note = text
		w.event.Note = text
		return false
	}
	w.event.Err = unmark(res.err)
	if worked && res.decision != absentTooLong {
		return false // an absence that the wait wants, or tolerates
	}

	w.lastErr = w.event.Err
	cut, only := w.cutShort(res.err)
	switch {
	case res.decision == absentTooLong: // an answer, and no failure
	case only:
		w.lastErr = previous
	case !cut && m.kind != markPermanent && w.pastDeadline():
		// Many clients do not wrap the context's error, so this may be no more than that.
		cut = true
		if previous != nil && !matches(res.err, previous) {
			w.lastErr = errors.Join(previous, w.lastErr)
		}
	case !m.refusal():
		w.errorsInARow++
	}
	return cut
}

// fit ends a pause of d, starting now, where a last attempt is due. Without
// grace the callback's context ends at Timeout too, and wins the tie.
func (w *waiter) fit(d, now time.Duration) pause {
	p := &w.policy
	d = w.capped(d)
	if p.Timeout > 0 {
		d = min(d, p.Timeout-now)
	}
	if p.hasLastLook() && !w.stepping {
		d = w.lastLook.shorten(w.parent, now, d, p.Timeout, p.Grace)
	}
	return pause{length: d}
}

// retryAfter pauses for exactly d, or gives up if no attempt could follow.
func (w *waiter) retryAfter(d, now time.Duration) outcome {
	p := &w.policy
	toTimeout := p.Timeout - now
	tooLate := d > toTimeout || d == toTimeout && p.Grace < 0
	missesTimeout := p.Timeout > 0 && tooLate
	toDeadline, hasDeadline := untilDeadline(w.parent)
	missesDeadline := hasDeadline && !w.stepping && d >= toDeadline
	if !missesTimeout && !missesDeadline {
		return outcome{next: pause{length: d, minimum: d}}
	}

	out := w.giveUp(ErrWaitTimeout)
	if w.failure.contextErr == nil {
		w.failure.retryAfter = d
	}
	deadlineIsFirst := missesDeadline && toDeadline < toTimeout
	if !missesTimeout || deadlineIsFirst {
		w.failure.timeout = 0
	}
	return out
}

// giveUp ends the wait for a limit of its policy, or for the parent context if
// that has ended, since the context comes first.
func (w *waiter) giveUp(cause error) outcome {
	ctxErr := w.ctxErr
	if ctxErr == nil || w.limited {
		ctxErr = contextErr(w.parent)
	}
	if ctxErr != nil {
		cause = cmp.Or(context.Cause(w.parent), ctxErr)
	}
	out := w.fail(cause)
	w.failure.contextErr = ctxErr
	w.failure.pastDeadline = ctxErr == context.DeadlineExceeded && !w.stepping
	if ctxErr == nil && cause == ErrWaitTimeout {
		w.failure.timeout = w.policy.Timeout
	}
	return out
}

// fail ends the wait with an Error.
func (w *waiter) fail(cause error) outcome {
	w.failure = &Error{
		Cause:     cause,
		LastError: w.lastErr,
		Note:      w.note,
		Attempts:  w.attempts,
		Elapsed:   w.elapsed(),
		name:      w.policy.Name,
	}
	w.err = w.failure
	return outcome{final: true}
}

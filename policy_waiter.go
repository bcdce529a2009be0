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
	caller   context.Context // the context that the wait was given
	limited  bool            // the callback's context is not the caller's
	stepping bool            // caller bounds one call of StepState, and not the wait
	retrying bool            // an error lets the wait go on unless it is Permanent
	schedule schedule
	lastLook lastLook
	queuer   caller // the wait, as its Throttle sees it
	turn     turn

	lastErr      error
	note         string
	errorsInARow int

	err     error  // what the wait returns
	failure *Error // the same, if the wait gave up of its own accord
}

// A result is what one attempt showed. Unless the decision is errored, err is
// nil, a note, or the error that reported an absence.
type result struct {
	decision decision
	err      error
}

// failure returns the error of an attempt that failed, or else nil.
func (res result) failure() error {
	if res.decision == errored {
		return res.err
	}
	return nil
}

// wait makes attempts as the policy says until one ends the wait.
func (w *waiter) wait(ctx context.Context, attempt func(context.Context) result) error {
	p := &w.policy
	if err := p.validate("Policy"); err != nil {
		return err
	}
	w.begin(ctx)
	if p.Timeout < 0 {
		w.giveUp(ErrWaitTimeout)
		return w.err
	}
	if p.Timeout > 0 {
		defer w.limit(add(p.Timeout, p.grace()))()
	}
	var first pause
	if p.Delay > 0 {
		first = w.fit(p.Delay, 0)
	}
	ended := w.loopAdmitted(first, w.admit, func() outcome { return w.decide(w.try(attempt)) })
	if ended != nil && w.err == nil {
		w.giveUp(ErrWaitTimeout)
	}
	return w.err
}

func (w *waiter) begin(ctx context.Context) {
	w.run.begin(ctx)
	w.caller, w.wake, w.event.Name = ctx, w.policy.Wake, w.policy.Name
}

// limit makes the callback's context end at d from the start of the wait.
func (w *waiter) limit(d time.Duration) (cancel context.CancelFunc) {
	w.ctx, cancel = withLimit(w.caller, d-w.elapsed())
	w.limited = true
	return cancel
}

// admit comes between a pause and an attempt, and reports whether to make it.
func (w *waiter) admit() bool {
	w.schedule.pauseEnded(w.woken)
	return w.policy.Throttle == nil || w.queue()
}

// queue waits for a turn of the Throttle, or gives up.
func (w *waiter) queue() (ok bool) {
	p := &w.policy
	lastFrom := maxDuration
	if p.Grace >= 0 {
		lastFrom = min(cmp.Or(p.Timeout, maxDuration), w.lastLook.from(w.caller, w.elapsed(), p.Grace))
	}
	w.turn, ok = p.Throttle.take(&w.run, w.queuer, lastFrom)
	if !ok {
		w.giveUp(ErrWaitTimeout)
		w.failure.queued = true
		if w.lastErr == nil {
			w.failure.refusal = textOf(p.Throttle.latestRefusal())
		}
	}
	return ok
}

// try makes one attempt, within AttemptTimeout, and tells the Throttle of it.
func (w *waiter) try(attempt func(context.Context) result) (res result) {
	if w.policy.Throttle != nil {
		defer func() { w.queuer = w.turn.report(res.failure()) }() // also if the attempt panics
	}
	limit := w.policy.AttemptTimeout
	if limit == 0 {
		return attempt(w.ctx)
	}
	late := w.within(limit, func(ctx context.Context) { res = attempt(ctx) })
	if late && res.decision == errored {
		res.err = attemptTimedOut(limit, res.err)
	}
	return res
}

// decide says what follows an attempt. The first case that applies wins.
func (w *waiter) decide(res result) outcome {
	p, m, failed := &w.policy, markOf(res.err), res.decision == errored
	cut := w.record(res, m)

	// The result itself may end the wait.
	switch {
	case res.decision == reached:
		return outcome{final: true}
	case res.decision == unexpected:
		return w.fail(errUnexpectedState)
	case cut:
		return w.giveUp(ErrWaitTimeout)
	case res.decision == absentTooLong:
		return w.fail(ErrAbsent)
	case failed && (m.kind == permanent || m.kind == unmarked && !w.retrying):
		w.err = w.lastErr
		return outcome{final: true}
	}

	// The schedule moves on even if a limit ends the wait, since StepState can
	// resume it.
	if m.kind != delayed {
		w.schedule.advance(res.decision != confirming)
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
	case m.kind == delayed && failed:
		return w.retryAfter(w.capped(m.delay), now)
	case m.kind == delayed: // a note's hint
		return outcome{next: w.fit(m.delay, now)}
	default:
		return outcome{next: w.fit(p.pause(w.schedule.number), now)}
	}
}

// record keeps what the attempt's event and the wait's error have to say of res,
// whose mark is m. It reports whether the end of the context cut the attempt short.
func (w *waiter) record(res result, m mark) (cut bool) {
	previous := w.lastErr
	if res.decision != errored {
		w.lastErr, w.note, w.errorsInARow = nil, "", 0
	}
	if res.err == nil {
		return false
	}
	if text, ok := noteOf(res.err); ok && res.decision != errored {
		w.note, w.event.Note = text, text
		return false
	}
	w.event.Err = consume(res.err)
	if res.decision != errored && res.decision != absentTooLong {
		return false // an absence that the wait wants, or tolerates
	}

	w.lastErr = w.event.Err
	cut, only := w.cutShort(res.err)
	switch {
	case res.decision == absentTooLong: // an answer, and no failure
	case only:
		w.lastErr = previous
	case !cut && m.kind != permanent && w.pastDeadline():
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
		d = w.lastLook.shorten(w.caller, now, d, p.Timeout, p.Grace)
	}
	return pause{length: d}
}

// retryAfter pauses for exactly d, or gives up if no attempt could follow.
func (w *waiter) retryAfter(d, now time.Duration) outcome {
	p := &w.policy
	toTimeout := p.Timeout - now
	toDeadline, bounded := untilDeadline(w.caller)
	byTimeout := p.Timeout > 0 && (d > toTimeout || d == toTimeout && p.Grace < 0)
	byContext := bounded && !w.stepping && d >= toDeadline
	if !byTimeout && !byContext {
		return outcome{next: pause{length: d, minimum: d}}
	}
	out := w.giveUp(ErrWaitTimeout)
	if w.failure.contextErr == nil {
		w.failure.retryAfter = d
	}
	if !byTimeout || byContext && toDeadline < toTimeout {
		w.failure.timeout = 0
	}
	return out
}

// giveUp ends the wait for a limit of its policy, or for the caller's context
// if that has ended, since the context comes first.
func (w *waiter) giveUp(cause error) outcome {
	err := w.ended
	if err == nil || w.limited {
		err = contextErr(w.caller)
	}
	if err != nil {
		cause = cmp.Or(context.Cause(w.caller), err)
	}
	out := w.fail(cause)
	w.failure.contextErr, w.failure.pastDeadline = err, err == context.DeadlineExceeded && !w.stepping
	if err == nil && cause == ErrWaitTimeout {
		w.failure.timeout = w.policy.Timeout
	}
	return out
}

// fail ends the wait with an Error.
func (w *waiter) fail(cause error) outcome {
	w.failure = &Error{Cause: cause, LastError: w.lastErr, Note: w.note, Attempts: w.attempts, Elapsed: w.elapsed(), name: w.policy.Name}
	w.err = w.failure
	return outcome{final: true}
}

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
	if w.lastLook.refused {
		w.giveUp(ErrWaitTimeout)
		return false
	}
	w.schedule.pauseEnded(w.woken)
	w.lastLook.begin(&w.run)
	return w.policy.Throttle == nil || w.queue()
}

// queue waits for a turn of the Throttle, or gives up.
func (w *waiter) queue() (ok bool) {
	p, now := &w.policy, w.elapsed()
	timeout := cmp.Or(p.Timeout, maxDuration)
	lastFrom := maxDuration
	if p.hasLastLook() {
		lastFrom = timeout
		if start, _ := marginStart(w.caller, now, p.Grace); now < start || w.lastLook.stage == looking {
			lastFrom = min(lastFrom, start)
		}
	}
	if w.turn, ok = p.Throttle.take(&w.run, lastFrom, timeout); !ok {
		w.lastErr = cmp.Or(w.lastErr, p.Throttle.latestRefusal())
		w.giveUp(ErrWaitTimeout)
		w.failure.queued = true
	}
	return ok
}

// try makes one attempt, within AttemptTimeout.
func (w *waiter) try(attempt func(context.Context) result) (res result) {
	limit := w.policy.AttemptTimeout
	if limit == 0 {
		return attempt(w.ctx)
	}
	if w.within(limit, func(ctx context.Context) { res = attempt(ctx) }) && res.decision == errored {
		res.err = attemptTimedOut(limit, res.err)
	}
	return res
}

// decide says what follows an attempt.
func (w *waiter) decide(res result) outcome {
	if res.decision != errored {
		w.worked(res)
	} else if w.failed(res.err) {
		return outcome{final: true}
	}
	switch res.decision {
	case reached:
	case unexpected:
		w.fail(errUnexpectedState)
	case absentTooLong:
		w.lastErr = consume(res.err)
		if cut, _ := w.cutShort(res.err); cut {
			w.giveUp(ErrWaitTimeout)
		} else {
			w.fail(ErrAbsent)
		}
	default:
		if next := w.next(res); w.failure == nil {
			return outcome{next: next}
		}
	}
	return outcome{final: true}
}

// worked records an attempt that showed something.
func (w *waiter) worked(res result) {
	w.turn.report(&w.run, nil)
	w.lastErr, w.note, w.errorsInARow = nil, "", 0
	if text, ok := noteOf(res.err); ok {
		w.note, w.event.Note = text, text
	} else if res.err != nil {
		w.event.Err = consume(res.err)
	}
}

// failed records an attempt's error, and reports whether that ended the wait.
func (w *waiter) failed(err error) (ended bool) {
	w.turn.report(&w.run, err)
	m, previous := markOf(err), w.lastErr
	w.lastErr = consume(err)
	w.event.Err = w.lastErr
	switch cut, only := w.cutShort(err); {
	case cut:
		if only {
			w.lastErr = previous
		}
		w.giveUp(ErrWaitTimeout)
	case m.kind == permanent:
		w.err = w.lastErr
	case w.pastDeadline():
		// Many clients do not wrap the context's error, so this one may be no more than that.
		if previous != nil && !matches(err, previous) {
			w.lastErr = errors.Join(previous, w.lastErr)
		}
		w.giveUp(ErrWaitTimeout)
	case w.lastLook.stage == looking:
	case m.kind == unmarked && !w.retrying:
		w.err = w.lastErr
	case !m.refusal():
		w.errorsInARow++
	}
	return w.err != nil
}

// next returns the pause before the next attempt, or gives up.
func (w *waiter) next(res result) pause {
	p, m, looking := &w.policy, markOf(res.err), w.lastLook.stage == looking
	if m.kind != delayed && !looking {
		w.schedule.advance(res.decision != confirming)
	}
	var now time.Duration
	if p.Timeout != 0 || p.Grace > 0 {
		now = w.elapsed()
	}
	switch {
	case p.Timeout != 0 && now >= p.Timeout:
		w.giveUp(ErrWaitTimeout)
	case p.Attempts > 0 && w.countedAttempts() >= p.Attempts:
		w.giveUp(ErrExhausted)
	case p.MaxConsecutiveErrors > 0 && w.errorsInARow >= p.MaxConsecutiveErrors:
		w.giveUp(ErrExhausted)
		w.failure.errorsInARow = w.errorsInARow
	case looking:
		return w.restOfPause(res, now)
	case m.kind == delayed && res.decision == errored:
		return w.retryAfter(w.capped(m.delay), now)
	case m.kind == delayed: // a note's hint
		return w.fit(m.delay, now)
	default:
		return w.fit(p.pause(w.schedule.number), now)
	}
	return pause{}
}

// restOfPause returns what is left of the pause that the last look interrupted.
func (w *waiter) restOfPause(res result, now time.Duration) pause {
	rest := pause{length: max(w.lastLook.resume-now, 0)}
	if m := markOf(res.err); m.kind == delayed && res.decision == errored {
		d := w.capped(m.delay)
		rest.minimum, w.lastLook.refused = min(d, rest.length), d > rest.length
	}
	return rest
}

// countedAttempts returns the attempts that count toward Policy.Attempts.
func (w *waiter) countedAttempts() int {
	if w.lastLook.stage >= looking {
		return w.attempts - 1
	}
	return w.attempts
}

// fit ends a pause of d, starting now, where a last attempt is due. Without
// grace the callback's context ends at Timeout too, and wins the tie.
func (w *waiter) fit(d, now time.Duration) pause {
	p := &w.policy
	if d = w.capped(d); p.Timeout > 0 {
		d = min(d, p.Timeout-now)
	}
	if p.hasLastLook() && !w.stepping {
		d = w.lastLook.plan(w.caller, now, d, p.Timeout, p.Grace)
	}
	return pause{length: d}
}

// retryAfter returns a pause of exactly d, or gives up if no attempt could
// follow one.
func (w *waiter) retryAfter(d, now time.Duration) pause {
	p := &w.policy
	toTimeout := p.Timeout - now
	toDeadline, bounded := untilDeadline(w.caller)
	byTimeout := p.Timeout > 0 && (d > toTimeout || d == toTimeout && p.Grace < 0)
	byContext := bounded && !w.stepping && d >= toDeadline
	if !byTimeout && !byContext {
		return pause{length: d, minimum: d}
	}
	if w.giveUp(ErrWaitTimeout); w.failure.contextErr == nil {
		w.failure.retryAfter = d
	}
	if !byTimeout || byContext && toDeadline < toTimeout {
		w.failure.timeout = 0
	}
	return pause{}
}

// giveUp ends the wait for a limit of its policy, or for the caller's context
// if that has ended, since the context comes first.
func (w *waiter) giveUp(cause error) {
	err := w.ended
	if err == nil || w.limited {
		err = contextErr(w.caller)
	}
	if err != nil {
		w.fail(cmp.Or(context.Cause(w.caller), err))
		w.failure.contextErr = err
		return
	}
	if w.fail(cause); cause == ErrWaitTimeout {
		w.failure.timeout = w.policy.Timeout
	}
}

func (w *waiter) fail(cause error) {
	w.failure = &Error{Cause: cause, LastError: w.lastErr, Note: w.note, Attempts: w.attempts, Elapsed: w.elapsed(), name: w.policy.Name}
	w.err = w.failure
}

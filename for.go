package wait

import (
	"cmp"
	"context"
	"time"
)

// For calls check until it reports true, with the pauses and limits of p.
//
// An error from check ends the wait and is returned as it is, unless it is
// marked [Transient] or [RetryAfter]. When a limit or the context ends the
// wait, For returns an [*Error] that says why. Bad input gives an error that
// matches [ErrInvalid], before any attempt.
//
// check runs on the caller's goroutine and is never abandoned: For does not
// return while it runs, and a success counts even if it comes late. No call
// starts once the context has ended. The context given to check ends at
// p.Timeout plus p.Grace, and may end when For returns.
func For(ctx context.Context, p Policy, check func(context.Context) (bool, error)) error {
	if check == nil {
		return invalid("check", "is nil")
	}
	var w waiter
	return w.wait(ctx, &p, func(ctx context.Context) result {
		return resultOf(check(ctx))
	})
}

// Do calls try until it succeeds. It is like [For], except that an error is
// retried unless it is marked [Permanent].
func Do(ctx context.Context, p Policy, try func(context.Context) error) error {
	if try == nil {
		return invalid("try", "is nil")
	}
	var w waiter
	return w.wait(ctx, &p, func(ctx context.Context) result {
		res := resultOf(true, try(ctx))
		res.retry = true
		return res
	})
}

// ForValue is [For] with a value. It returns the last value that check gave
// without an error, even when the wait fails.
func ForValue[T any](ctx context.Context, p Policy, check func(context.Context) (T, bool, error)) (T, error) {
	var last T
	if check == nil {
		return last, invalid("check", "is nil")
	}
	err := For(ctx, p, func(ctx context.Context) (bool, error) {
		v, done, err := check(ctx)
		if err == nil {
			last = v
		}
		return done, err
	})
	return last, err
}

// DoValue is [Do] with a value. It returns the value of the call that
// succeeded, or the zero value and an error.
func DoValue[T any](ctx context.Context, p Policy, try func(context.Context) (T, error)) (T, error) {
	var last T
	if try == nil {
		return last, invalid("try", "is nil")
	}
	err := Do(ctx, p, func(ctx context.Context) error {
		v, err := try(ctx)
		if err == nil {
			last = v
		}
		return err
	})
	return last, err
}

// A waiter is a Policy in progress. Its run has the callback's context, which
// ends at Timeout plus Grace.
type waiter struct {
	run
	policy      Policy
	caller      context.Context // the context that the wait was given
	pauseNumber int             // the argument of Policy.Pause for the last pause
	limited     bool            // the callback's context is not the caller's
	lastErr     error

	err     error  // what the wait returns
	failure *Error // the same, if the wait gave up of its own accord
}

// A result is what one attempt showed.
type result struct {
	decision decision
	retry    bool  // an error lets the wait go on unless it is Permanent
	err      error // from the callback
	cause    error // from the state machine, which ends the wait
	state    string
}

// resultOf returns the result of a callback that has no states.
func resultOf(done bool, err error) result {
	switch {
	case err != nil:
		return result{decision: errored, err: err}
	case done:
		return result{decision: reached}
	}
	return result{decision: keepWaiting}
}

// wait makes attempts as p says until one ends the wait.
func (w *waiter) wait(ctx context.Context, p *Policy, attempt func(context.Context) result) error {
	if err := p.validate("Policy"); err != nil {
		return err
	}
	w.begin(ctx, p)
	w.wake = p.Wake
	if p.Timeout < 0 {
		w.giveUp(ErrWaitTimeout)
		return w.err
	}
	if p.Timeout > 0 {
		defer w.limit(add(p.Timeout, p.grace()))()
	}
	if w.loop(w.fit(p.Delay, 0), func() outcome { return w.decide(attempt(w.ctx), ctx) }) != nil {
		w.giveUp(ErrWaitTimeout)
	}
	return w.err
}

func (w *waiter) begin(ctx context.Context, p *Policy) {
	w.run = newRun(ctx)
	w.name, w.policy, w.caller = p.Name, *p, ctx
}

// limit makes the callback's context end at d from the start of the wait.
func (w *waiter) limit(d time.Duration) (cancel context.CancelFunc) {
	w.ctx, cancel = context.WithTimeout(w.caller, d-w.elapsed())
	w.limited = true
	return cancel
}

// decide says what follows an attempt. No RetryAfter may reach the deadline of bound.
func (w *waiter) decide(res result, bound context.Context) outcome {
	out := outcome{final: true, state: res.state, err: res.err}
	var m mark
	if res.decision != errored && res.decision != absentTooLong {
		w.lastErr = nil
	} else {
		cut, only := w.cutShort(res.err)
		if m = markOf(res.err); !only {
			w.lastErr = consume(res.err)
		}
		if cut {
			w.giveUp(ErrWaitTimeout)
			return out
		}
		if res.cause == nil && !m.retries() && (m.kind == permanent || !res.retry) {
			w.err = w.lastErr
			return out
		}
	}
	if res.cause != nil {
		w.fail(res.cause)
	} else if res.decision != reached {
		out.next = w.schedule(m, res.decision, bound)
		out.final = w.failure != nil
	}
	return out
}

// schedule returns the pause before the next attempt, or gives up.
func (w *waiter) schedule(m mark, last decision, bound context.Context) pause {
	p := &w.policy
	if last != confirming || w.pauseNumber == 0 {
		w.pauseNumber++
	}
	var now time.Duration
	if p.Timeout != 0 {
		now = w.elapsed()
	}
	switch {
	case p.Timeout != 0 && now >= p.Timeout:
		w.giveUp(ErrWaitTimeout)
	case p.Attempts > 0 && w.attempts >= p.Attempts:
		w.giveUp(ErrExhausted)
	case m.kind != delayed:
		return w.fit(p.pause(w.pauseNumber), now)
	default:
		d := w.capped(m.delay)
		if !w.missesDeadline(d, now, bound) {
			return pause{length: d, minimum: d}
		}
		if w.giveUp(ErrWaitTimeout); w.failure.contextErr == nil {
			w.failure.retryAfter = d
		}
	}
	return pause{}
}

// fit ends a pause of d, starting now, at the deadline if it would reach it.
// Without grace the callback's context ends there too, and wins the tie.
func (w *waiter) fit(d, now time.Duration) pause {
	d = w.capped(d)
	if w.policy.Timeout > 0 {
		d = min(d, w.policy.Timeout-now)
	}
	return pause{length: d}
}

// missesDeadline reports whether no attempt could follow a pause of d.
func (w *waiter) missesDeadline(d, now time.Duration, bound context.Context) bool {
	p := &w.policy
	if left := p.Timeout - now; p.Timeout > 0 && (d > left || d == left && p.Grace < 0) {
		return true
	}
	deadline, ok := bound.Deadline()
	return ok && d >= time.Until(deadline)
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
	w.failure = &Error{Cause: cause, LastError: w.lastErr, Attempts: w.attempts, Elapsed: w.elapsed(), name: w.name}
	w.err = w.failure
}

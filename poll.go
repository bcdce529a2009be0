package wait

import (
	"context"
	"time"
)

// A ConditionFunc reports whether a poll is done. An error ends the poll, and
// is returned as it is.
type ConditionFunc func() (done bool, err error)

// A ConditionWithContextFunc is a [ConditionFunc] that takes the poll's context.
type ConditionWithContextFunc func(context.Context) (done bool, err error)

// WithContext returns a condition that calls cf and ignores its context.
func (cf ConditionFunc) WithContext() ConditionWithContextFunc {
	return func(context.Context) (bool, error) { return cf() }
}

// PollUntilContextCancel calls condition every interval until it is done or
// fails, or until the context ends, when it returns ctx.Err(). If immediate is
// true the first call is made at once, even if the context has already ended.
//
// Calls keep to a fixed rate, counted from the start of the poll. A call that
// overruns its interval is followed by the next at once. An interval of 0 or
// less means no pause.
func PollUntilContextCancel(ctx context.Context, interval time.Duration, immediate bool, condition ConditionWithContextFunc) error {
	r := newRun(ctx)
	var began time.Duration
	timed := func(ctx context.Context) (bool, error) {
		if r.attempts > 1 || !immediate {
			began = r.elapsed()
		}
		return condition(ctx)
	}
	return r.poll(pause{length: interval, skip: immediate}, timed, func() (time.Duration, error) {
		return untilTick(began, interval) - (r.elapsed() - began), nil
	})
}

// PollUntilContextTimeout is [PollUntilContextCancel] under a context that
// ends after timeout. There is no last call at the timeout.
func PollUntilContextTimeout(ctx context.Context, interval, timeout time.Duration, immediate bool, condition ConditionWithContextFunc) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return PollUntilContextCancel(ctx, interval, immediate, condition)
}

// untilTick returns the time from t to the next multiple of interval.
func untilTick(t, interval time.Duration) time.Duration {
	if interval <= 0 {
		return 0
	}
	return interval - t%interval
}

// poll calls condition until it is done or fails. After any other call, next
// gives the pause that follows and, if the poll is to end after that pause,
// its error.
func (r *run) poll(first pause, condition ConditionWithContextFunc, next func() (time.Duration, error)) (result error) {
	first.length = r.capped(first.length)
	if err := r.loop(first, func() outcome {
		done, err := condition(r.ctx)
		if done || err != nil {
			result = err
			return outcome{final: true, err: err}
		}
		var d time.Duration
		d, result = next()
		return outcome{next: pause{length: r.capped(d)}, final: result != nil}
	}); err != nil {
		return err
	}
	return result
}

// pollWithDelay is poll with pauses from delay. Each counts from the end of a
// call if sliding is true, and otherwise from its start.
func (r *run) pollWithDelay(first pause, delay DelayFunc, sliding bool, condition ConditionWithContextFunc) error {
	if sliding {
		return r.poll(first, condition, func() (time.Duration, error) { return delay(), nil })
	}
	var due time.Duration
	timed := func(ctx context.Context) (bool, error) {
		due = add(delay(), r.elapsed())
		return condition(ctx)
	}
	return r.poll(first, timed, func() (time.Duration, error) { return due - r.elapsed(), nil })
}

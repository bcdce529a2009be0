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
	return poll(&r, pause{length: interval, immediate: immediate}, timed, func() (time.Duration, error) {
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
func poll(r *run, first pause, condition ConditionWithContextFunc, next func() (time.Duration, error)) (result error) {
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
func pollWithDelay(r *run, first pause, delay DelayFunc, sliding bool, condition ConditionWithContextFunc) error {
	if sliding {
		return poll(r, first, condition, func() (time.Duration, error) { return delay(), nil })
	}
	var due time.Duration
	timed := func(ctx context.Context) (bool, error) {
		due = add(delay(), r.elapsed())
		return condition(ctx)
	}
	return poll(r, first, timed, func() (time.Duration, error) { return due - r.elapsed(), nil })
}

// The older Poll functions, below, report every interruption as ErrWaitTimeout.

// PollWithContext calls condition every interval, starting after the first
// interval, until it is done or fails. It returns [ErrWaitTimeout] when timeout
// passes or the context ends. A timeout of 0 means no limit.
//
// Calls keep to a fixed rate; one that would be due while another is running
// is left out. A pause that reaches the timeout ends there with one last call.
// An interval of 0 or less gives an error that matches [ErrInvalid].
func PollWithContext(ctx context.Context, interval, timeout time.Duration, condition ConditionWithContextFunc) error {
	if interval <= 0 {
		return invalidInterval(interval)
	}
	first := interval
	if timeout != 0 {
		first = min(first, timeout)
	}
	return pollWithTimeout(ctx, pause{length: first}, interval, timeout, condition)
}

// PollImmediateWithContext is like [PollWithContext], but makes the first call
// at once, even if the context has already ended. The intervals count from the
// end of that call, and the timeout from its start. A bad interval is reported
// only if a second call is needed.
func PollImmediateWithContext(ctx context.Context, interval, timeout time.Duration, condition ConditionWithContextFunc) error {
	return pollWithTimeout(ctx, pause{immediate: true}, interval, timeout, condition)
}

func pollWithTimeout(ctx context.Context, first pause, interval, timeout time.Duration, condition ConditionWithContextFunc) error {
	if timeout == 0 {
		timeout = maxDuration
	}
	r := newRun(ctx)
	var ticksFrom time.Duration
	err := poll(&r, first, condition, func() (time.Duration, error) {
		now := r.elapsed()
		switch {
		case now >= timeout:
			return 0, ErrWaitTimeout
		case interval <= 0:
			return 0, invalidInterval(interval)
		case first.immediate && r.attempts == 1:
			ticksFrom = now
		}
		return min(untilTick(now-ticksFrom, interval), timeout-now), nil
	})
	if r.ended != nil {
		return ErrWaitTimeout
	}
	return err
}

func invalidInterval(d time.Duration) error {
	return invalid("interval", "is "+d.String()+", must be positive")
}

// Poll is [PollWithContext] without a context.
func Poll(interval, timeout time.Duration, condition ConditionFunc) error {
	return PollWithContext(context.Background(), interval, timeout, condition.WithContext())
}

// PollImmediate is [PollImmediateWithContext] without a context.
func PollImmediate(interval, timeout time.Duration, condition ConditionFunc) error {
	return PollImmediateWithContext(context.Background(), interval, timeout, condition.WithContext())
}

// PollInfinite is [Poll] without a timeout.
func PollInfinite(interval time.Duration, condition ConditionFunc) error {
	return Poll(interval, 0, condition)
}

// PollImmediateInfinite is [PollImmediate] without a timeout.
func PollImmediateInfinite(interval time.Duration, condition ConditionFunc) error {
	return PollImmediate(interval, 0, condition)
}

// PollInfiniteWithContext is [PollWithContext] without a timeout.
func PollInfiniteWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollWithContext(ctx, interval, 0, condition)
}

// PollImmediateInfiniteWithContext is [PollImmediateWithContext] without a timeout.
func PollImmediateInfiniteWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollImmediateWithContext(ctx, interval, 0, condition)
}

// PollUntilWithContext is the same as [PollInfiniteWithContext].
func PollUntilWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollWithContext(ctx, interval, 0, condition)
}

// PollImmediateUntilWithContext is the same as [PollImmediateInfiniteWithContext].
func PollImmediateUntilWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollImmediateWithContext(ctx, interval, 0, condition)
}

// PollUntil is [PollUntilWithContext] with a stop channel.
func PollUntil(interval time.Duration, condition ConditionFunc, stopCh <-chan struct{}) error {
	return PollUntilWithContext(ContextForChannel(stopCh), interval, condition.WithContext())
}

// PollImmediateUntil is [PollImmediateUntilWithContext] with a stop channel.
func PollImmediateUntil(interval time.Duration, condition ConditionFunc, stopCh <-chan struct{}) error {
	return PollImmediateUntilWithContext(ContextForChannel(stopCh), interval, condition.WithContext())
}

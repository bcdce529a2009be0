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
//
// New code should use [For].
func PollUntilContextCancel(ctx context.Context, interval time.Duration, immediate bool, condition ConditionWithContextFunc) error {
	var r run
	r.begin(ctx)
	var began time.Duration
	stamped := func(ctx context.Context) (bool, error) {
		if r.attempts > 1 || !immediate {
			began = r.elapsed()
		}
		return condition(ctx)
	}
	return poll(&r, firstPause(immediate, interval), stamped, func() (time.Duration, error) {
		return untilTick(began, interval) - (r.elapsed() - began), nil
	})
}

// PollUntilContextTimeout is [PollUntilContextCancel] under a context that
// ends after timeout. There is no last call at the timeout.
//
// New code should use [For].
func PollUntilContextTimeout(ctx context.Context, interval, timeout time.Duration, immediate bool, condition ConditionWithContextFunc) error {
	ctx, cancel := withLimit(ctx, timeout)
	defer cancel()
	return PollUntilContextCancel(ctx, interval, immediate, condition)
}

func firstPause(immediate bool, d time.Duration) pause {
	if immediate {
		return pause{kind: pauseSkipped}
	}
	return pause{length: d}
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
	ctxErr := r.loop(first, nil, func() outcome {
		done, err := condition(r.ctx)
		if done || err != nil {
			result = notNote(err)
			r.event.Err = unmark(err)
			return outcome{final: true}
		}
		var d time.Duration
		d, result = next()
		return outcome{next: pause{length: r.capped(d)}, final: result != nil}
	})
	if ctxErr != nil {
		return ctxErr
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
	stamped := func(ctx context.Context) (bool, error) {
		due = saturatingAdd(delay(), r.elapsed())
		return condition(ctx)
	}
	return poll(r, first, stamped, func() (time.Duration, error) { return due - r.elapsed(), nil })
}

// The older Poll functions, below, report every interruption as ErrWaitTimeout.

// PollWithContext calls condition every interval, starting after the first
// interval, until it is done or fails. It returns [ErrWaitTimeout] when timeout
// passes or the context ends. A timeout of 0 means no limit.
//
// Calls keep to a fixed rate; one that would be due while another is running
// is left out. A pause that reaches the timeout ends there with one last call.
// An interval of 0 or less gives an error that matches [ErrInvalid].
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollWithContext(ctx context.Context, interval, timeout time.Duration, condition ConditionWithContextFunc) error {
	if interval <= 0 {
		return invalidInterval(ctx, interval)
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
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollImmediateWithContext(ctx context.Context, interval, timeout time.Duration, condition ConditionWithContextFunc) error {
	return pollWithTimeout(ctx, pause{kind: pauseSkipped}, interval, timeout, condition)
}

func pollWithTimeout(ctx context.Context, first pause, interval, timeout time.Duration, condition ConditionWithContextFunc) error {
	if timeout == 0 {
		timeout = maxDuration
	}
	var r run
	r.begin(ctx)
	var ticksFrom time.Duration
	err := poll(&r, first, condition, func() (time.Duration, error) {
		now := r.elapsed()
		switch {
		case now >= timeout:
			return 0, ErrWaitTimeout
		case interval <= 0:
			return 0, invalidInterval(ctx, interval)
		case first.kind == pauseSkipped && r.attempts == 1:
			ticksFrom = now
		}
		return min(untilTick(now-ticksFrom, interval), timeout-now), nil
	})
	if r.ctxErr != nil {
		return ErrWaitTimeout
	}
	return err
}

// invalidInterval returns the error for a bad interval. Once the context has
// ended no pause is needed, and the poll is merely interrupted.
func invalidInterval(ctx context.Context, d time.Duration) error {
	if contextErr(ctx) != nil {
		return ErrWaitTimeout
	}
	return invalid("interval", "is "+d.String()+", must be positive")
}

// Poll is [PollWithContext] without a context.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func Poll(interval, timeout time.Duration, condition ConditionFunc) error {
	return PollWithContext(context.Background(), interval, timeout, condition.WithContext())
}

// PollImmediate is [PollImmediateWithContext] without a context.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollImmediate(interval, timeout time.Duration, condition ConditionFunc) error {
	return PollImmediateWithContext(context.Background(), interval, timeout, condition.WithContext())
}

// PollInfinite is [Poll] without a timeout.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollInfinite(interval time.Duration, condition ConditionFunc) error {
	return Poll(interval, 0, condition)
}

// PollImmediateInfinite is [PollImmediate] without a timeout.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollImmediateInfinite(interval time.Duration, condition ConditionFunc) error {
	return PollImmediate(interval, 0, condition)
}

// PollInfiniteWithContext is [PollWithContext] without a timeout.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollInfiniteWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollWithContext(ctx, interval, 0, condition)
}

// PollImmediateInfiniteWithContext is [PollImmediateWithContext] without a timeout.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollImmediateInfiniteWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollImmediateWithContext(ctx, interval, 0, condition)
}

// PollUntilWithContext is the same as [PollInfiniteWithContext].
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollUntilWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollWithContext(ctx, interval, 0, condition)
}

// PollImmediateUntilWithContext is the same as [PollImmediateInfiniteWithContext].
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollImmediateUntilWithContext(ctx context.Context, interval time.Duration, condition ConditionWithContextFunc) error {
	return PollImmediateWithContext(ctx, interval, 0, condition)
}

// PollUntil is [PollUntilWithContext] with a stop channel.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollUntil(interval time.Duration, condition ConditionFunc, stopCh <-chan struct{}) error {
	return PollUntilWithContext(ContextForChannel(stopCh), interval, condition.WithContext())
}

// PollImmediateUntil is [PollImmediateUntilWithContext] with a stop channel.
//
// Deprecated: Use [For], [PollUntilContextCancel] or [PollUntilContextTimeout].
func PollImmediateUntil(interval time.Duration, condition ConditionFunc, stopCh <-chan struct{}) error {
	return PollImmediateUntilWithContext(ContextForChannel(stopCh), interval, condition.WithContext())
}

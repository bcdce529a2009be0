package wait

import (
	"context"
	"time"
)

// This file holds the older Poll functions, which report every interruption
// as ErrWaitTimeout.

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
	return pollWithTimeout(ctx, pause{skip: true}, interval, timeout, condition)
}

func pollWithTimeout(ctx context.Context, first pause, interval, timeout time.Duration, condition ConditionWithContextFunc) error {
	if timeout == 0 {
		timeout = maxDuration
	}
	r := newRun(ctx)
	var origin time.Duration
	err := r.poll(first, condition, func() (time.Duration, error) {
		now := r.elapsed()
		switch {
		case now >= timeout:
			return 0, ErrWaitTimeout
		case interval <= 0:
			return 0, invalidInterval(interval)
		case first.skip && r.attempts == 1:
			origin = now
		}
		return min(untilTick(now-origin, interval), timeout-now), nil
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

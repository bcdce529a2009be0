package wait

import "context"

// For calls check until it reports true, with the pauses and limits of p.
//
// An error from check ends the wait and is returned as it is, unless it is a
// [Note] or is marked [Transient], [Throttled] or [RetryAfter]. When a limit or
// the context ends the wait, For returns an [*Error] that says why. It also does
// that if check fails after the deadline of its context, unless the error is marked
// [Permanent]. Bad input gives an error that matches [ErrInvalid], before any
// attempt.
//
// check runs on the caller's goroutine and is never abandoned: For does not
// return while it runs, and a success counts even if it comes late. No call
// starts once the context has ended. The context given to check ends at
// p.Timeout plus p.Grace, or after p.AttemptTimeout, and may end when check
// returns.
func For(ctx context.Context, p Policy, check func(context.Context) (bool, error)) error {
	if check == nil {
		return invalid("check", "is nil")
	}
	var w waiter
	w.policy = p // a composite literal would be built, and then copied
	w.wait(ctx, func(ctx context.Context) result {
		switch done, err := check(ctx); {
		case isFailure(err):
			return result{attemptFailed, err}
		case done:
			return result{targetReached, err}
		default:
			return result{keepWaiting, err}
		}
	})
	return w.finish()
}

// Do calls try until it succeeds. It is like [For], except that an error is
// retried unless it is marked [Permanent].
func Do(ctx context.Context, p Policy, try func(context.Context) error) error {
	if try == nil {
		return invalid("try", "is nil")
	}
	var w waiter
	w.policy = p
	w.retrying = true
	w.wait(ctx, func(ctx context.Context) result {
		if err := try(ctx); err != nil {
			return result{attemptFailed, err}
		}
		return result{targetReached, nil}
	})
	return w.finish()
}

// ForValue is [For] with a value. It returns the last value that check gave
// without an error, or with a [Note], even when the wait fails.
func ForValue[T any](ctx context.Context, p Policy, check func(context.Context) (T, bool, error)) (T, error) {
	var last T
	if check == nil {
		return last, invalid("check", "is nil")
	}
	err := For(ctx, p, func(ctx context.Context) (bool, error) {
		v, done, err := check(ctx)
		if !isFailure(err) {
			last = v
		}
		return done, err
	})
	return last, err
}

// DoValue is [Do] with a value. It returns the value of the call that
// succeeded, or the zero value and an error.
//
// The context given to try may end as soon as try returns, so the value must not
// depend on it. For example, read an HTTP response's body inside try.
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

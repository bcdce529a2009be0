package wait

import (
	"cmp"
	"context"
	"time"
)

// A context is live while its Err is nil, whatever its Deadline says. Those
// that are detached by hand, or run on a fake clock, report one long past.

// contextErr is like ctx.Err, but gives a context whose deadline has only just
// passed the time to say so. That is how the context wins a tie with a pause.
func contextErr(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok {
		if late := time.Since(deadline); late >= 0 && late < expiryPatience {
			return awaitExpiry(ctx, expiryPatience-late)
		}
	}
	return nil
}

// expiryPatience is how long after its deadline a context may take to end.
const expiryPatience = 50 * time.Millisecond

func awaitExpiry(ctx context.Context, patience time.Duration) error {
	done := ctx.Done()
	if done == nil {
		return nil
	}
	var t lazyTimer
	defer t.stop()
	select {
	case <-done:
		return cmp.Or(ctx.Err(), context.Canceled)
	case <-t.start(patience).C():
		return ctx.Err()
	}
}

// untilDeadline returns the time to the deadline of ctx, if it has one ahead.
func untilDeadline(ctx context.Context) (time.Duration, bool) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return 0, false
	}
	left := time.Until(deadline)
	return left, left > 0
}

// withLimit is [context.WithTimeout] for any parent. That function sets no
// timer under an earlier deadline, which may never fire, and panics if a stop
// channel is sent a value.
func withLimit(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	if c, ok := parent.Value(channelKey{}).(*channelContext); ok && c.done == parent.Done() {
		return c.withLimit(parent, d)
	}
	deadline, ok := parent.Deadline()
	if !ok || time.Until(deadline) > d {
		return context.WithTimeout(parent, d)
	}
	ctx, cancel := context.WithTimeout(withoutDeadline{parent}, d)
	return underDeadline{ctx, parent}, cancel
}

type withoutDeadline struct{ context.Context }

func (withoutDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// An underDeadline reports its parent's deadline in place of its own, later
// one, unless the parent has outlived that.
type underDeadline struct {
	context.Context
	parent context.Context
}

func (c underDeadline) Deadline() (time.Time, bool) {
	deadline, ok := c.parent.Deadline()
	if time.Since(deadline) >= expiryPatience && c.parent.Err() == nil {
		return c.Context.Deadline()
	}
	return deadline, ok
}

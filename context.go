package wait

import (
	"cmp"
	"context"
	"sync/atomic"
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

// A lastLook is one more attempt, shortly before the context's deadline.
//
// A wait promises an attempt at its timeout. Terraform gives a provider a
// context that ends at that very moment, and no attempt can run under that. So
// a pause that would end there is interrupted once, a margin earlier.
type lastLook struct {
	stage   lookStage
	at      time.Duration // where the margin begins, from the start of the wait
	resume  time.Duration // where the interrupted pause ends
	refused bool          // the look got a RetryAfter that outlasts that pause
}

type lookStage uint8

const (
	unplanned lookStage = iota
	planned             // the pause in progress ends at the margin
	looking             // the attempt in progress is the last look
	looked
)

// marginStart returns where the margin before the deadline of ctx begins, for
// a wait that began now ago. A margin of 0 means the default.
func marginStart(ctx context.Context, now, margin time.Duration) (start, deadline time.Duration) {
	left, ok := untilDeadline(ctx)
	if !ok {
		return maxDuration, maxDuration
	}
	deadline = add(now, left)
	return deadline - cmp.Or(margin, defaultGrace(deadline)), deadline
}

// defaultGrace returns the time that a wait of length d allows its last attempt.
func defaultGrace(d time.Duration) time.Duration {
	return min(max(d/10, 100*time.Millisecond), 30*time.Second)
}

// plan returns the part of a pause of d, starting now, that comes before the
// last look. The pause must not pass timeout, if that is positive.
func (l *lastLook) plan(ctx context.Context, now, d, timeout, margin time.Duration) time.Duration {
	if l.stage != unplanned {
		return d
	}
	start, deadline := marginStart(ctx, now, margin)
	if end := add(now, d); now < start && start < end && (end >= deadline || end == timeout) {
		*l = lastLook{stage: planned, at: start, resume: end}
		return start - now
	}
	return d
}

// begin notes the start of an attempt. One that a wake has brought forward is
// an ordinary attempt, and the last look is still to come.
func (l *lastLook) begin(r *run) {
	switch {
	case l.stage == looking:
		l.stage = looked
	case l.stage == planned && r.elapsed() >= l.at:
		l.stage = looking
	case l.stage == planned:
		l.stage = unplanned
	}
}

// ContextForChannel returns a context that is cancelled when parentCh is
// closed. It has no deadline and no values, and starts no goroutine until a
// context is derived from it. New code should use [context.WithCancel].
//
// A value sent on parentCh reaches only one receiver, so it stops one wait of
// this package. Close the channel to stop all that use it.
func ContextForChannel(parentCh <-chan struct{}) context.Context {
	return &channelContext{done: parentCh}
}

type channelContext struct {
	done     <-chan struct{}
	received atomic.Bool // on behalf of a derived context, which needs Err to agree
}

// channelKey finds a channelContext under any number of values.
type channelKey struct{}

func (c *channelContext) Done() <-chan struct{} { return c.done }

func (c *channelContext) Err() error {
	if c.received.Load() {
		return context.Canceled
	}
	select {
	case <-c.done:
		return context.Canceled
	default:
		return nil
	}
}

func (*channelContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *channelContext) Value(key any) any {
	if key == (channelKey{}) && c.done != nil {
		return c
	}
	return nil
}

// AfterFunc is [context.AfterFunc], and is how package context derives from c.
// Once stop has returned, nothing is left to take a value meant for another.
func (c *channelContext) AfterFunc(f func()) (stop func() bool) {
	stopping, decided := make(chan struct{}), make(chan struct{})
	go func() {
		select {
		case stopping <- struct{}{}:
			close(decided)
		case <-c.done:
			c.received.Store(true)
			close(decided)
			f()
		}
	}()
	return func() bool {
		select {
		case <-stopping:
			return true
		case <-decided:
			return false
		}
	}
}

// withLimit derives from parent, which is c with values, and keeps package
// context from receiving on the channel itself.
func (c *channelContext) withLimit(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), d)
	if c.Err() != nil {
		c.received.Store(true)
		cancel()
		return ctx, cancel
	}
	stop := c.AfterFunc(cancel)
	return ctx, func() { stop(); cancel() }
}

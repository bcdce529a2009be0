package wait

import (
	"context"
	"sync"
	"time"
)

// NeverStop is a stop channel that never stops anything. It is nil, so it
// does not hold up the clock of testing/synctest.
var NeverStop <-chan struct{}

// ForeverTestTimeout is how long a test should wait for something that ought
// to happen at once, allowing for an overloaded machine.
var ForeverTestTimeout = 30 * time.Second

// Forever calls f again and again, pausing for period after each call.
// It never returns.
func Forever(f func(), period time.Duration) {
	Until(f, period, NeverStop)
}

// Until is [UntilWithContext] with a stop channel.
func Until(f func(), period time.Duration, stopCh <-chan struct{}) {
	JitterUntil(f, period, 0, true, stopCh)
}

// UntilWithContext calls f until the context ends, pausing for period after
// each call. It does not call f if the context has already ended, and it does
// not return while f is running.
func UntilWithContext(ctx context.Context, f func(context.Context), period time.Duration) {
	JitterUntilWithContext(ctx, f, period, 0, true)
}

// NonSlidingUntil is [NonSlidingUntilWithContext] with a stop channel.
func NonSlidingUntil(f func(), period time.Duration, stopCh <-chan struct{}) {
	JitterUntil(f, period, 0, false, stopCh)
}

// NonSlidingUntilWithContext is like [UntilWithContext], but period counts
// from the start of each call. A call that overruns it is followed by the next
// at once.
func NonSlidingUntilWithContext(ctx context.Context, f func(context.Context), period time.Duration) {
	JitterUntilWithContext(ctx, f, period, 0, false)
}

// JitterUntil is [JitterUntilWithContext] with a stop channel.
func JitterUntil(f func(), period time.Duration, jitterFactor float64, sliding bool, stopCh <-chan struct{}) {
	JitterUntilWithContext(ContextForChannel(stopCh), func(context.Context) { f() }, period, jitterFactor, sliding)
}

// JitterUntilWithContext is like [UntilWithContext], but a positive
// jitterFactor lengthens each period as [Jitter] does. The period counts from
// the end of a call if sliding is true, and from its start otherwise.
func JitterUntilWithContext(ctx context.Context, f func(context.Context), period time.Duration, jitterFactor float64, sliding bool) {
	r := newRun(ctx)
	delay := func() time.Duration { return jitterIfSet(period, jitterFactor) }
	// The only possible error is the context's, which the caller has.
	_ = pollWithDelay(&r, pause{}, delay, sliding, func(ctx context.Context) (bool, error) {
		f(ctx)
		return false, nil
	})
}

// ContextForChannel returns a context that is cancelled when parentCh is
// closed. It has no deadline and no values, and starts no goroutine.
//
// A value sent on parentCh reaches only one receiver. That is enough to stop
// one loop of this package, but package context requires the channel to be
// closed if any context is derived from this one.
func ContextForChannel(parentCh <-chan struct{}) context.Context {
	return channelContext(parentCh)
}

type channelContext <-chan struct{}

func (c channelContext) Done() <-chan struct{} { return c }

func (c channelContext) Err() error {
	select {
	case <-c:
		return context.Canceled
	default:
		return nil
	}
}

func (channelContext) Deadline() (time.Time, bool) { return time.Time{}, false }

func (channelContext) Value(any) any { return nil }

// A Group starts goroutines and waits for them. The zero value is ready to use.
type Group struct {
	wg sync.WaitGroup
}

// Start calls f in a new goroutine.
func (g *Group) Start(f func()) { g.wg.Go(f) }

// StartWithChannel calls f with stopCh in a new goroutine.
func (g *Group) StartWithChannel(stopCh <-chan struct{}, f func(stopCh <-chan struct{})) {
	g.Start(func() { f(stopCh) })
}

// StartWithContext calls f with ctx in a new goroutine.
func (g *Group) StartWithContext(ctx context.Context, f func(context.Context)) {
	g.Start(func() { f(ctx) })
}

// Wait returns when every function that the group started has returned.
func (g *Group) Wait() { g.wg.Wait() }

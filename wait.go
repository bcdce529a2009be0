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
//
// New code should use [Loop].
func Forever(f func(), period time.Duration) {
	Until(f, period, NeverStop)
}

// Until is [UntilWithContext] with a stop channel.
//
// New code should use [Loop].
func Until(f func(), period time.Duration, stopCh <-chan struct{}) {
	JitterUntil(f, period, 0, true, stopCh)
}

// UntilWithContext calls f until the context ends, pausing for period after
// each call. It does not call f if the context has already ended, and it does
// not return while f is running.
//
// New code should use [Loop].
func UntilWithContext(ctx context.Context, f func(context.Context), period time.Duration) {
	JitterUntilWithContext(ctx, f, period, 0, true)
}

// NonSlidingUntil is [NonSlidingUntilWithContext] with a stop channel.
//
// New code should use [Loop].
func NonSlidingUntil(f func(), period time.Duration, stopCh <-chan struct{}) {
	JitterUntil(f, period, 0, false, stopCh)
}

// NonSlidingUntilWithContext is like [UntilWithContext], but period counts
// from the start of each call. A call that overruns it is followed by the next
// at once.
//
// New code should use [Loop].
func NonSlidingUntilWithContext(ctx context.Context, f func(context.Context), period time.Duration) {
	JitterUntilWithContext(ctx, f, period, 0, false)
}

// JitterUntil is [JitterUntilWithContext] with a stop channel.
//
// New code should use [Loop].
func JitterUntil(f func(), period time.Duration, jitterFactor float64, sliding bool, stopCh <-chan struct{}) {
	JitterUntilWithContext(ContextForChannel(stopCh), func(context.Context) { f() }, period, jitterFactor, sliding)
}

// JitterUntilWithContext is like [UntilWithContext], but a positive
// jitterFactor lengthens each period as [Jitter] does. The period counts from
// the end of a call if sliding is true, and from its start otherwise.
//
// New code should use [Loop].
func JitterUntilWithContext(ctx context.Context, f func(context.Context), period time.Duration, jitterFactor float64, sliding bool) {
	var r run
	r.begin(ctx)
	delay := func() time.Duration { return jitterIfSet(period, jitterFactor) }
	// The only possible error is the context's, which the caller has.
	_ = pollWithDelay(&r, pause{}, delay, sliding, func(ctx context.Context) (bool, error) {
		f(ctx)
		return false, nil
	})
}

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

package wait

import (
	"context"
	"sync/atomic"
	"time"
)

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
	stopping := make(chan struct{})
	decided := make(chan struct{})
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
	return ctx, func() {
		stop()
		cancel()
	}
}

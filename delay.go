package wait

import (
	"context"
	"sync"
	"time"
)

// A DelayFunc returns the length of the next pause each time it is called.
type DelayFunc func() time.Duration

// Until calls condition until it is done or fails, or until the context ends,
// when it returns ctx.Err(). If immediate is true the first call is made at
// once, even if the context has already ended. Each pause counts from the end
// of a call if sliding is true, and from its start otherwise.
func (fn DelayFunc) Until(ctx context.Context, immediate, sliding bool, condition ConditionWithContextFunc) error {
	r := newRun(ctx)
	first := pause{skip: immediate}
	if !immediate {
		first.length = fn()
	}
	return r.pollWithDelay(first, fn, sliding, condition)
}

// Concurrent returns a function that calls fn under a lock, so that several
// goroutines can share one series of pauses.
func (fn DelayFunc) Concurrent() DelayFunc {
	var mu sync.Mutex
	return func() time.Duration {
		mu.Lock()
		defer mu.Unlock()
		return fn()
	}
}

// Timer returns a timer on the clock c for the pauses of fn. A nil c means
// the real clock.
//
// Like the clocks of k8s.io/utils/clock, c must also have a method
// NewTimer(time.Duration) whose result is a [ClockTimer]. If it does not,
// Timer panics with an error that matches [ErrInvalid].
func (fn DelayFunc) Timer(c interface{ Now() time.Time }) Timer {
	return &delayTimer{delay: fn, lazy: lazyTimer{newTimer: reflectTimerFunc(c)}}
}

package wait

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// A Backoff is a series of growing pauses, and the position in it.
// It converts to and from the Kubernetes type of the same name.
//
// New code should use [Policy].
type Backoff struct {
	// Duration is the next pause, before jitter.
	Duration time.Duration
	// Factor multiplies Duration at each step. 0 leaves it as it is.
	Factor float64
	// Jitter, if positive, lengthens each pause as the function Jitter does.
	Jitter float64
	// Steps is the number of times that Duration may still grow.
	// For ExponentialBackoff it is the most attempts to make.
	Steps int
	// Cap, if positive, limits the growth of Duration. A step that would pass
	// it sets Duration to Cap and Steps to 0.
	Cap time.Duration
}

// Step returns the next pause and advances b. Once Steps is used up the pause
// no longer changes, apart from jitter. It is never negative: growth stops at
// the largest duration. A nil b gives 0.
//
// New code should use [Policy.Pause].
func (b *Backoff) Step() time.Duration {
	if b == nil {
		return 0
	}
	d := jitterIfSet(b.Duration, b.Jitter)
	if b.Steps < 1 {
		b.Steps = 0
		return d
	}
	b.Steps--
	if b.Factor != 0 {
		b.Duration = scale(b.Duration, b.Factor)
		if b.Cap > 0 && b.Duration > b.Cap {
			b.Duration = b.Cap
			b.Steps = 0
		}
	}
	return d
}

// DelayFunc returns a function that steps through a copy of b.
// It is not safe for concurrent use; see [DelayFunc.Concurrent].
//
// New code should use [Policy.Pause].
func (b Backoff) DelayFunc() DelayFunc { return b.Step }

// DelayWithReset is like [Backoff.DelayFunc], but the series starts afresh
// whenever more than resetInterval has passed on c since it last started.
// With a resetInterval of 0 or less the pause never grows.
//
// The function is safe for concurrent use. A nil c means the real clock.
//
// New code should use a [Loop] with ResetAfter.
func (b Backoff) DelayWithReset(c interface{ Now() time.Time }, resetInterval time.Duration) DelayFunc {
	if resetInterval <= 0 {
		b.Steps = 0
	}
	var (
		now     = nowFunc(c)
		mu      sync.Mutex
		current = b
		started = now()
	)
	return func() time.Duration {
		t := now()
		mu.Lock()
		defer mu.Unlock()
		if t.Sub(started) > resetInterval {
			current = b
			started = t
		}
		return current.Step()
	}
}

// Timer returns a timer for the pauses of b. If b has no jitter and at most
// one step, the timer fires at a fixed rate, like a [time.Ticker].
//
// New code should use [Policy.Pause].
func (b Backoff) Timer() Timer {
	switch {
	case b.Steps > 1 || b.Jitter != 0:
		return &delayTimer{delay: b.DelayFunc()}
	case b.Duration > 0:
		return &tickTimer{interval: b.Duration}
	default:
		return newReadyTimer()
	}
}

// ExponentialBackoff is [ExponentialBackoffWithContext] without a context.
//
// New code should use [For] or [Do].
func ExponentialBackoff(backoff Backoff, condition ConditionFunc) error {
	return ExponentialBackoffWithContext(context.Background(), backoff, condition.WithContext())
}

// ExponentialBackoffWithContext calls condition until it is done or fails,
// with the pauses of backoff between calls. It returns ctx.Err() if the context
// ends, and [ErrWaitTimeout] after backoff.Steps calls or as soon as the pause
// would grow past backoff.Cap.
//
// New code should use [For] or [Do], which keep trying at the cap.
func ExponentialBackoffWithContext(ctx context.Context, backoff Backoff, condition ConditionWithContextFunc) error {
	if backoff.Steps < 1 {
		return ErrWaitTimeout
	}
	var r run
	r.begin(ctx)
	return poll(&r, pause{}, condition, func() (time.Duration, error) {
		if backoff.Steps == 1 {
			return 0, ErrWaitTimeout
		}
		d := backoff.Step()
		if backoff.Steps == 0 {
			return d, ErrWaitTimeout
		}
		return d, nil
	})
}

// Jitter returns a random duration from duration up to duration*(1+maxFactor),
// and never a negative one. A maxFactor of 0 or less means 1.
//
// New code should set Jitter in a [Policy] or a [Loop].
func Jitter(duration time.Duration, maxFactor float64) time.Duration {
	if !(maxFactor > 0) {
		maxFactor = 1
	}
	return saturatingAdd(duration, scale(duration, rand.Float64()*maxFactor))
}

// jitterIfSet is Jitter for settings in which a factor of 0 means none.
func jitterIfSet(d time.Duration, factor float64) time.Duration {
	if factor > 0 {
		return Jitter(d, factor)
	}
	return max(d, 0)
}

// A DelayFunc returns the length of the next pause each time it is called.
type DelayFunc func() time.Duration

// Until calls condition until it is done or fails, or until the context ends,
// when it returns ctx.Err(). If immediate is true the first call is made at
// once, even if the context has already ended. Each pause counts from the end
// of a call if sliding is true, and from its start otherwise.
//
// New code should use [For].
func (fn DelayFunc) Until(ctx context.Context, immediate, sliding bool, condition ConditionWithContextFunc) error {
	var r run
	r.begin(ctx)
	first := pause{kind: pauseSkipped}
	if !immediate {
		first = pause{length: fn()}
	}
	return pollWithDelay(&r, first, fn, sliding, condition)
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
//
// New code should use [Policy.Pause].
func (fn DelayFunc) Timer(c interface{ Now() time.Time }) Timer {
	return &delayTimer{delay: fn, lazy: lazyTimer{newTimer: reflectTimerFunc(c)}}
}

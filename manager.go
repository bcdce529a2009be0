package wait

import (
	"context"
	"math"
	"time"
)

// A BackoffManager supplies the pauses of [BackoffUntil]. Those that this
// package makes reuse one timer, and are not safe for concurrent use.
type BackoffManager interface {
	// Backoff starts the next pause and returns the timer that ends it.
	Backoff() ClockTimer
}

// NewExponentialBackoffManager returns a manager whose pauses grow from
// initBackoff by backoffFactor up to maxBackoff, and are then lengthened by
// jitter as in [Backoff]. They start afresh whenever more than resetDuration
// passes between two calls of Backoff.
//
// The clock c is usually one from k8s.io/utils/clock; T is inferred from it.
func NewExponentialBackoffManager[T ClockTimer](initBackoff, maxBackoff, resetDuration time.Duration, backoffFactor, jitter float64, c interface {
	Now() time.Time
	NewTimer(time.Duration) T
},
) BackoffManager {
	var (
		initial = Backoff{Duration: initBackoff, Factor: backoffFactor, Jitter: jitter, Steps: math.MaxInt, Cap: maxBackoff}
		current = initial
		now     = nowFunc(c)
		last    = now()
	)
	return newManager(timerFunc(c), func() time.Duration {
		t := now()
		if t.Sub(last) > resetDuration {
			current = initial
		}
		last = t
		return current.Step()
	})
}

// NewJitteredBackoffManager returns a manager whose pauses all last duration,
// lengthened by jitter as in [Backoff].
//
// The clock c is usually one from k8s.io/utils/clock; T is inferred from it.
func NewJitteredBackoffManager[T ClockTimer](duration time.Duration, jitter float64, c interface{ NewTimer(time.Duration) T }) BackoffManager {
	return newManager(timerFunc(c), Backoff{Duration: duration, Jitter: jitter}.DelayFunc())
}

type manager struct {
	delay DelayFunc
	timer lazyTimer
}

func newManager(newTimer func(time.Duration) ClockTimer, delay DelayFunc) BackoffManager {
	return &manager{delay: delay, timer: lazyTimer{newTimer: newTimer}}
}

func (m *manager) Backoff() ClockTimer { return m.timer.start(m.delay()) }

// BackoffUntil is [BackoffUntilWithContext] with a stop channel.
func BackoffUntil[T ClockTimer](f func(), backoff interface{ Backoff() T }, sliding bool, stopCh <-chan struct{}) {
	BackoffUntilWithContext(ContextForChannel(stopCh), func(context.Context) { f() }, backoff, sliding)
}

// BackoffUntilWithContext is like [UntilWithContext], but takes its pauses
// from backoff. Each starts after a call of f if sliding is true, and before
// it otherwise.
//
// backoff is a [BackoffManager], or a manager whose Backoff method returns
// another package's timer type; T is inferred from it.
func BackoffUntilWithContext[T ClockTimer](ctx context.Context, f func(ctx context.Context), backoff interface{ Backoff() T }, sliding bool) {
	r := newRun(ctx)
	// The manager's timer has no known length, so a cap runs beside it.
	limit := r.capped(maxDuration)
	// The only possible error is the context's, which the caller has.
	_ = r.loop(pause{}, func() outcome {
		next := pause{length: limit, open: limit == maxDuration}
		if !sliding {
			next.until = backoff.Backoff()
		}
		f(ctx)
		if sliding {
			next.until = backoff.Backoff()
		}
		return outcome{next: next}
	})
}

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
//
// Deprecated: Use [Loop], or [DelayFunc.Until].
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
//
// Deprecated: Use [Loop], or [DelayFunc.Until].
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
//
// New code should use [Loop].
func BackoffUntil[T ClockTimer](f func(), backoff interface{ Backoff() T }, sliding bool, stopCh <-chan struct{}) {
	BackoffUntilWithContext(ContextForChannel(stopCh), func(context.Context) { f() }, backoff, sliding)
}

// BackoffUntilWithContext is like [UntilWithContext], but takes its pauses
// from backoff. Each starts after a call of f if sliding is true, and before
// it otherwise.
//
// backoff is a [BackoffManager], or a manager whose Backoff method returns
// another package's timer type; T is inferred from it.
//
// New code should use [Loop].
func BackoffUntilWithContext[T ClockTimer](ctx context.Context, f func(ctx context.Context), backoff interface{ Backoff() T }, sliding bool) {
	var r run
	r.begin(ctx)
	var timer ClockTimer // of the pause in progress, if there is one
	defer func() {
		if timer != nil {
			disarm(timer)
		}
	}()
	admit := func() bool {
		if timer != nil {
			awaitTimer(&r, timer)
			timer = nil
		}
		return !r.contextEnded()
	}
	// The only possible error is the context's, which the caller has.
	_ = r.loop(pause{}, admit, func() outcome {
		if !sliding {
			timer = backoff.Backoff()
		}
		f(ctx)
		if sliding {
			timer = backoff.Backoff()
		}
		return outcome{}
	})
}

// awaitTimer makes a pause that a manager's timer ends. The timer's length is
// unknown, so the cap of WithMaxPause has to run beside it.
func awaitTimer(r *run, timer ClockTimer) {
	var capped <-chan time.Time
	if d := r.hooks.maxPause(); d < maxDuration {
		capped = r.timer.start(d).C()
	}
	if !r.alreadyEnded() {
		select {
		case <-timer.C():
			return
		case <-capped:
		case <-r.ctx.Done():
			r.sawDone()
		}
	}
	disarm(timer)
}

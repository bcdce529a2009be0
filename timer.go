package wait

import "time"

// A ClockTimer is a timer made by a clock. It has the methods of
// k8s.io/utils/clock.Timer, so each is assignable to the other.
type ClockTimer interface {
	C() <-chan time.Time
	Stop() bool
	Reset(d time.Duration) bool
}

// RealTimer returns a timer on the real clock that fires after d.
// This package never reads the variable, so assigning to it changes no wait.
var RealTimer = newRealTimer

type realTimer struct{ *time.Timer }

func newRealTimer(d time.Duration) ClockTimer { return realTimer{time.NewTimer(d)} }

func (t realTimer) C() <-chan time.Time { return t.Timer.C }

// A lazyTimer holds no runtime timer until it is first started, and reuses
// that one afterwards. The zero value runs on the real clock.
//
// The timer is never made with a placeholder duration: one made with 0 and
// then reset can keep its first tick (golang/go#41606).
type lazyTimer struct {
	newTimer func(time.Duration) ClockTimer // nil: the real clock
	timer    ClockTimer
	armed    bool // a tick may be on its way, or unread
}

// start arranges for one tick after d, and for no other.
func (t *lazyTimer) start(d time.Duration) ClockTimer {
	switch {
	case t.timer != nil:
		t.stop()
		t.timer.Reset(d)
	case t.newTimer != nil:
		t.timer = t.newTimer(d)
	default:
		t.timer = newRealTimer(d)
	}
	t.armed = true
	return t.timer
}

// fired records that the tick was received, which saves the next stop.
func (t *lazyTimer) fired() { t.armed = false }

func (t *lazyTimer) stop() {
	if t.armed {
		disarm(t.timer)
		t.armed = false
	}
}

// disarm stops t and discards an unread tick, which the timers of injected
// clocks would otherwise keep across Reset.
func disarm(t ClockTimer) {
	if !t.Stop() {
		select {
		case <-t.C():
		default:
		}
	}
}

// A Timer signals the end of each pause in a series, for callers that write
// their own select loop. It starts at the first call of C or Next, and is not
// safe for concurrent use.
type Timer interface {
	// C returns the channel that receives a value when the pause ends.
	C() <-chan time.Time
	// Next starts the next pause.
	Next()
	// Stop releases the timer. It does not close the channel.
	Stop()
}

// A delayTimer asks a DelayFunc for the length of each pause.
type delayTimer struct {
	delay DelayFunc
	lazy  lazyTimer
}

func (t *delayTimer) C() <-chan time.Time {
	if t.lazy.timer == nil {
		t.Next()
	}
	return t.lazy.timer.C()
}

func (t *delayTimer) Next() { t.lazy.start(max(t.delay(), 0)) }

func (t *delayTimer) Stop() { t.lazy.stop() }

// A tickTimer fires at a fixed rate, whether or not Next is called.
type tickTimer struct {
	interval time.Duration
	ticker   *time.Ticker
}

func (t *tickTimer) C() <-chan time.Time {
	t.Next()
	return t.ticker.C
}

func (t *tickTimer) Next() {
	if t.ticker == nil {
		t.ticker = time.NewTicker(t.interval)
	}
}

func (t *tickTimer) Stop() {
	if t.ticker != nil {
		t.ticker.Stop()
	}
}

// A readyTimer is a closed channel: it never makes its reader wait.
type readyTimer <-chan time.Time

func newReadyTimer() Timer {
	c := make(chan time.Time)
	close(c)
	return readyTimer(c)
}

func (t readyTimer) C() <-chan time.Time { return t }

func (readyTimer) Next() {}

func (readyTimer) Stop() {}

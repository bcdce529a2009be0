package wait

import "time"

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

type realTimer struct{ *time.Timer }

func newRealTimer(d time.Duration) ClockTimer { return realTimer{time.NewTimer(d)} }

func (t realTimer) C() <-chan time.Time { return t.Timer.C }

package wait

import (
	"reflect"
	"time"
)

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

// An alarm closes a channel at a set moment. It suits a limit that many selects
// share, since each select on a timer's own channel has to schedule the timer.
type alarm struct {
	rung  chan struct{} // nil until the alarm is set
	timer *time.Timer
}

func (a *alarm) set(d time.Duration) {
	a.stop()
	rung := make(chan struct{})
	a.rung, a.timer = rung, time.AfterFunc(d, func() { close(rung) })
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}

// What follows accepts the clocks of k8s.io/utils/clock without importing it.
// Their NewTimer returns a named interface of that package, so no interface
// declared here can describe them. Functions take the result type as a type
// parameter; methods cannot, and use reflection.

func nowFunc(c interface{ Now() time.Time }) func() time.Time {
	if c == nil {
		return time.Now
	}
	return c.Now
}

// timerFunc returns c's NewTimer method, or nil for the real clock.
func timerFunc[T ClockTimer](c interface{ NewTimer(time.Duration) T }) func(time.Duration) ClockTimer {
	if c == nil {
		return nil
	}
	return func(d time.Duration) ClockTimer { return c.NewTimer(d) }
}

// reflectTimerFunc is timerFunc for a clock whose type says too little.
func reflectTimerFunc(c interface{ Now() time.Time }) func(time.Duration) ClockTimer {
	if c == nil {
		return nil
	}
	// With a constant name here, the linker can still drop other unused methods.
	method := reflect.ValueOf(c).MethodByName("NewTimer")
	if !method.IsValid() || !makesTimers(method.Type()) {
		panic(invalid("clock", "of type "+reflect.TypeOf(c).String()+" has no method NewTimer(time.Duration) ClockTimer"))
	}
	return func(d time.Duration) ClockTimer {
		return method.Call([]reflect.Value{reflect.ValueOf(d)})[0].Interface().(ClockTimer)
	}
}

func makesTimers(f reflect.Type) bool {
	return f.NumIn() == 1 && f.In(0) == reflect.TypeFor[time.Duration]() &&
		f.NumOut() == 1 && f.Out(0).Implements(reflect.TypeFor[ClockTimer]())
}

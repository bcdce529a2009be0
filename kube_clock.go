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
	takesDuration := f.NumIn() == 1 && f.In(0) == reflect.TypeFor[time.Duration]()
	returnsTimer := f.NumOut() == 1 && f.Out(0).Implements(reflect.TypeFor[ClockTimer]())
	return takesDuration && returnsTimer
}

package wait

import (
	"runtime"
	"runtime/debug"
)

// A crash is a panic or a runtime.Goexit, caught on a goroutine that this
// package started so that it can continue on the goroutine of a waiter.
type crash struct {
	value any // nil for Goexit
	stack []byte
}

// guard calls f and then, however f ends, done. The argument of done is nil
// if f returned. If f called Goexit, guard does not return.
func guard(f func(), done func(*crash)) {
	returned := false
	defer func() {
		if returned {
			done(nil)
			return
		}
		done(&crash{value: recover(), stack: debug.Stack()})
	}()
	f()
	returned = true
}

// resume continues c, if it is not nil, on the calling goroutine.
func (c *crash) resume() {
	if c == nil {
		return
	}
	if c.value == nil {
		runtime.Goexit()
	}
	// Two panics, so that recover yields the original value, and a program
	// that dies prints the original stack as well.
	defer func() { panic(c.value) }()
	panic("wait: the panic that follows began in " + string(c.stack))
}

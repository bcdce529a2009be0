package wait

import (
	"fmt"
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

// panicked reports whether c is neither nil nor a Goexit.
func (c *crash) panicked() bool { return c != nil && c.value != nil }

func (c *crash) describe() error { return fmt.Errorf("panic: %v\n\n%s", c.value, c.stack) }

// unclaimed ends the program if c is a panic, as one that nobody recovers does.
// It uses a new goroutine, since the caller's may have a recover above it.
func (c *crash) unclaimed() {
	if c.panicked() {
		go c.resume()
		select {}
	}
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

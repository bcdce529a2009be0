package wait

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// A panicError is a panic or a runtime.Goexit, caught on a goroutine that this
// package started so that it can continue on the goroutine of a waiter.
type panicError struct {
	value any // nil for Goexit
	stack []byte
}

// catch calls f and then, however f ends, done. The argument of done is nil
// if f returned. If f called Goexit, catch does not return.
func catch(f func(), done func(*panicError)) {
	returned := false
	defer func() {
		if returned {
			done(nil)
			return
		}
		done(&panicError{value: recover(), stack: debug.Stack()})
	}()
	f()
	returned = true
}

// isPanic reports whether p is neither nil nor a Goexit.
func (p *panicError) isPanic() bool { return p != nil && p.value != nil }

func (p *panicError) describe() error { return fmt.Errorf("panic: %v\n\n%s", p.value, p.stack) }

// crash ends the program if p is a panic, as one that nobody recovers does.
// It uses a new goroutine, since the caller's may have a recover above it.
func (p *panicError) crash() {
	if p.isPanic() {
		go p.repanic()
		select {}
	}
}

// repanic continues p, if it is not nil, on the calling goroutine.
func (p *panicError) repanic() {
	if p == nil {
		return
	}
	if p.value == nil {
		runtime.Goexit()
	}
	// Two panics, so that recover yields the original value, and a program
	// that dies prints the original stack as well.
	defer func() { panic(p.value) }()
	panic("wait: the panic that follows began in " + string(p.stack))
}

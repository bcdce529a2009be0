package wait

import "time"

// Package httpwait needs two things that no other caller does. It is a module of
// its own, and an exported name could never be taken back, so it reaches them
// through methods of errors. Released versions of httpwait rely on both.

// A rerouter is the error of an attempt that names the Throttle, or none, for the
// wait's next attempt. Only a reply shows which quota a request falls under, and
// starting another wait for that would restart its events, pauses and limits.
type rerouter interface{ ThrottleForNextAttempt() *Throttle }

// reroute moves w to the Throttle that its last error names, if that is a rerouter.
func (w *waiter) reroute() {
	err := w.lastErr
	if hidden, ok := err.(*markedError); ok {
		err = hidden.error
	}
	r, ok := err.(rerouter)
	if !ok {
		return
	}
	if t := r.ThrottleForNextAttempt(); t != w.gate.throttle {
		w.gate = gate{throttle: t}
	}
}

// RetryMark tells httpwait how its Classify function has marked an error.
func (e *markedError) RetryMark() (retry, refusal bool, after time.Duration) {
	return e.mark.retries(), e.mark.refusal(), e.mark.delay
}

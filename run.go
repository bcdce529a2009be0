package wait

import (
	"cmp"
	"context"
	"time"
)

// A run is one wait in progress. Its loop method is the package's one loop;
// the exported functions differ only in the attempt they hand it.
//
// Callbacks are passed to a run's methods and never stored in it. That keeps
// them, and the run, on the caller's stack.
type run struct {
	sleeper
	hooks     hooks
	wake      <-chan struct{}
	start     time.Duration // from epoch
	attempts  int
	woken     bool  // wake ended the last pause
	finalSent bool  // observers have had an event with Final
	event     Event // what the attempt has to tell observers
}

// begin starts the clock of r, and puts it under the hooks of ctx.
func (r *run) begin(ctx context.Context) {
	r.ctx = ctx
	r.hooks = hooksOf(ctx)
	r.start = time.Since(epoch)
}

func (r *run) elapsed() time.Duration { return time.Since(epoch) - r.start }

// A pause is the time before an attempt. The zero value lets the attempt
// start at once, unless the context has ended.
type pause struct {
	length  time.Duration
	minimum time.Duration // the part of it, from its start, that a wake does not cut short
	kind    pauseKind
}

type pauseKind uint8

const (
	pauseTimed      pauseKind = iota
	pauseIndefinite           // length does not apply: only a wake ends the pause
	pauseSkipped              // attempt at once, even if the context has ended
)

// An outcome is what an attempt tells the loop.
type outcome struct {
	next  pause
	final bool // no attempt follows; the wait ends after next, which is usually zero
}

// loop pauses and attempts, in turn. It returns nil after a final attempt, or
// the context's error if that ends the wait first.
//
// admit, if it is not nil, comes between each pause and its attempt. It may
// block, and ends the loop by returning false.
func (r *run) loop(next pause, admit func() bool, attempt func() outcome) error {
	defer r.timer.stop()
	for r.pause(next) {
		if admit != nil && !admit() {
			break
		}
		r.attempts++
		out := attempt()
		next = out.next
		if r.observed() {
			next = r.reportAttempt(out)
		}
		if out.final {
			if next.length <= 0 || r.pause(next) {
				return nil
			}
			break
		}
	}
	return r.ctxErr
}

// pause waits for p to end and reports whether an attempt may follow.
func (r *run) pause(p pause) bool {
	r.woken = false
	if p.kind == pauseSkipped {
		return true
	}
	if p.minimum > 0 {
		r.sleep(p.minimum, nil)
	}
	var woken wakeup
	switch {
	case p.kind == pauseIndefinite:
		woken = r.block(nil, r.wake)
	case p.length > p.minimum:
		woken = r.block(r.timer.start(p.length-p.minimum).C(), r.wake)
	}
	r.woken = woken != notWoken
	if woken == wokenByClose {
		r.wake = nil
	}
	return !r.contextEnded()
}

// capped returns d, limited by WithMaxPause.
func (r *run) capped(d time.Duration) time.Duration { return max(min(d, r.hooks.maxPause()), 0) }

// pastDeadline reports whether a deadline has ended the context.
func (r *run) pastDeadline() bool { return r.contextEnded() && r.ctxErr == context.DeadlineExceeded }

// cutShort reports whether err, from an attempt, comes of the end of the run's
// own context, and whether it says nothing besides.
func (r *run) cutShort(err error) (cut, only bool) {
	if !r.contextEnded() {
		return false, false
	}
	cause := cmp.Or(context.Cause(r.ctx), r.ctxErr)
	cut = matches(err, r.ctxErr) || matches(err, cause)
	return cut, cut && !hasOther(err, r.ctxErr, cause)
}

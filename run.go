package wait

import (
	"cmp"
	"context"
	"math"
	"time"
)

// A run is one wait in progress. Its loop method is the package's one loop;
// the exported functions differ only in the attempt they hand it.
//
// Callbacks are passed to a run's methods and never stored in it. That keeps
// them, and the run, on the caller's stack.
type run struct {
	ctx      context.Context
	hooks    hooks
	wake     <-chan struct{}
	start    time.Duration // from epoch
	attempts int
	woken    bool  // wake ended the last pause
	ended    error // the context's error, once it has been seen
	timer    lazyTimer
	event    Event // what the attempt has to tell observers
}

// epoch is an arbitrary fixed moment. Measuring from it reads one clock,
// where time.Now reads two, and that is much of the cost of a short wait.
var epoch = time.Now()

// begin starts the clock of r, and puts it under the hooks of ctx. A run that
// is made with its context alone has neither, which suits internal waiting.
func (r *run) begin(ctx context.Context) {
	r.ctx, r.hooks, r.start = ctx, hooksOf(ctx), time.Since(epoch)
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
	timed      pauseKind = iota
	indefinite           // length does not apply: only a wake ends the pause
	skipped              // attempt at once, even if the context has ended
)

// An outcome is what an attempt tells the loop.
type outcome struct {
	next  pause
	final bool // no attempt follows; the wait ends after next, which is usually zero
}

// loop pauses and attempts, in turn. It returns nil after a final attempt, or
// the context's error if that ends the wait first.
func (r *run) loop(first pause, attempt func() outcome) error {
	return r.loopAdmitted(first, nil, attempt)
}

// loopAdmitted is loop with a step between each pause and its attempt: admit,
// if it is not nil, may block, and ends the loop by returning false.
func (r *run) loopAdmitted(next pause, admit func() bool, attempt func() outcome) error {
	defer r.timer.stop()
	for r.pause(next) && (admit == nil || admit()) {
		r.attempts++
		out := attempt()
		next = out.next
		if r.observed() {
			next = r.report(out)
		}
		if out.final {
			if next.length <= 0 || r.pause(next) {
				return nil
			}
			break
		}
	}
	return r.ended
}

// pause waits for p to end and reports whether an attempt may follow.
func (r *run) pause(p pause) bool {
	r.woken = false
	if p.minimum > 0 {
		r.block(r.timer.start(p.minimum).C(), nil)
	}
	switch {
	case p.kind == skipped:
		return true
	case p.kind == indefinite:
		r.block(nil, r.wake)
	case p.length > p.minimum:
		r.block(r.timer.start(p.length-p.minimum).C(), r.wake)
	}
	return !r.contextEnded()
}

// block waits for a tick of r's timer, a wake, or the end of the context.
// Either channel may be nil.
func (r *run) block(tick <-chan time.Time, wake <-chan struct{}) {
	if r.alreadyEnded() {
		return
	}
	select {
	case <-tick:
		r.timer.fired()
	case _, open := <-wake:
		r.woken = true
		if !open {
			r.wake = nil
		}
	case <-r.ctx.Done():
		r.sawDone()
	}
}

// alreadyEnded is the check to make before a select on the context's Done
// channel. That alone is not enough, since another receiver may have taken the
// value that was sent on a stop channel.
func (r *run) alreadyEnded() bool {
	if r.ended == nil {
		r.ended = r.ctx.Err()
	}
	return r.ended != nil
}

// sawDone records a receive from the context's Done channel. Err can be nil
// after one, if that is a stop channel that was sent a value and not closed.
func (r *run) sawDone() { r.ended = cmp.Or(r.ctx.Err(), context.Canceled) }

// contextEnded reports whether the context has ended, and remembers if so,
// since a value sent on a stop channel shows only once.
func (r *run) contextEnded() bool {
	if r.ended == nil {
		r.ended = contextErr(r.ctx)
	}
	return r.ended != nil
}

// pastDeadline reports whether a deadline has ended the context.
func (r *run) pastDeadline() bool { return r.contextEnded() && r.ended == context.DeadlineExceeded }

// cutShort reports whether err, from an attempt, comes of the end of the run's
// own context, and whether it says nothing besides.
func (r *run) cutShort(err error) (cut, only bool) {
	if !r.contextEnded() {
		return false, false
	}
	cause := cmp.Or(context.Cause(r.ctx), r.ended)
	cut = matches(err, r.ended) || matches(err, cause)
	return cut, cut && !hasOther(err, r.ended, cause)
}

// within calls f under a context that ends after limit, unless that is 0. It
// reports whether f outlasted the limit, but not the run's own deadline.
func (r *run) within(limit time.Duration, f func(context.Context)) (late bool) {
	if limit == 0 {
		f(r.ctx)
		return false
	}
	ctx, cancel := withLimit(r.ctx, limit)
	defer cancel()
	f(ctx)
	return contextErr(ctx) == context.DeadlineExceeded && !r.pastDeadline()
}

// capped returns d, limited by WithMaxPause.
func (r *run) capped(d time.Duration) time.Duration { return max(min(d, r.hooks.maxPause()), 0) }

func (r *run) observed() bool { return r.hooks.observing() }

// report tells the observers of an attempt, and returns the pause that follows.
// The time they take is part of it, so that watching a wait does not shift it.
func (r *run) report(out outcome) pause {
	e, next := r.event, out.next
	r.event = Event{Name: e.Name, Wanted: e.Wanted}
	e.Attempt, e.Elapsed, e.Final = r.attempts, r.elapsed(), out.final || r.contextEnded()
	if next.kind == timed && r.ended == nil {
		e.Next = next.length
	}
	r.hooks.observe(e)
	took := r.elapsed() - e.Elapsed
	next.length, next.minimum = max(next.length-took, 0), max(next.minimum-took, 0)
	return next
}

// resume continues c, if it is not nil, on the waiter's goroutine. Whoever
// recovers the panic there gets its value alone, so observers get its stack.
func (r *run) resume(c *crash) {
	if c.panicked() && r.observed() {
		r.attempts, r.event.Err = max(r.attempts, 1), c.describe()
		r.report(outcome{final: true})
	}
	c.resume()
}

// Sleep pauses for d. It returns nil then, or ctx.Err() as soon as the
// context ends, whatever d is. [WithMaxPause] does not shorten it.
func Sleep(ctx context.Context, d time.Duration) error {
	r := run{ctx: ctx}
	return r.loop(pause{length: d}, func() outcome { return outcome{final: true} })
}

// Whatever lengthens a pause does so through scale or add, whose results lie
// in [0, maxDuration]. A pause that wrapped negative would make a loop spin.

const maxDuration time.Duration = math.MaxInt64

// scale returns d times factor. A product that is negative or NaN gives 0.
func scale(d time.Duration, factor float64) time.Duration {
	switch product := float64(d) * factor; {
	case d <= 0 || !(product > 0):
		return 0
	case product >= float64(maxDuration):
		return maxDuration
	default:
		return time.Duration(product)
	}
}

// add returns a plus b, counting a negative operand as 0.
func add(a, b time.Duration) time.Duration {
	a, b = max(a, 0), max(b, 0)
	return a + min(b, maxDuration-a)
}

package wait

import (
	"cmp"
	"context"
	"errors"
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
	hooks    *hooks // nil: none
	name     string
	wake     <-chan struct{}
	start    time.Duration // from epoch
	attempts int
	ended    error // the context's error, once it has been seen
	timer    lazyTimer
}

// epoch is an arbitrary fixed moment. Measuring from it reads one clock,
// where time.Now reads two, and that is much of the cost of a short wait.
var epoch = time.Now()

func newRun(ctx context.Context) run {
	return run{ctx: ctx, hooks: hooksOf(ctx), start: time.Since(epoch)}
}

// A pause is the time before an attempt. The zero value lets the attempt
// start at once, unless the context has ended.
type pause struct {
	length     time.Duration
	minimum    time.Duration // the part of it, from its start, that a wake does not cut short
	until      ClockTimer    // if not nil, this timer ends the pause too
	indefinite bool          // length does not apply: only a wake or until ends the pause
	immediate  bool          // attempt at once, even if the context has ended
}

// An outcome is what an attempt tells the loop.
type outcome struct {
	next  pause
	final bool // no attempt follows; the wait ends after next, which is usually zero

	state string // for observers
	err   error  // for observers
}

// loop pauses and attempts, in turn. It returns nil after a final attempt, or
// the context's error if that ends the wait first.
func (r *run) loop(next pause, attempt func() outcome) error {
	defer r.timer.stop()
	for next.immediate || r.pause(&next) {
		r.attempts++
		out := attempt()
		if r.observed() {
			r.report(&out)
		}
		next = out.next
		if out.final {
			if next.length <= 0 || r.pause(&next) {
				return nil
			}
			break
		}
	}
	return r.ended
}

// pause waits for p to end and reports whether the context is still live.
func (r *run) pause(p *pause) bool {
	if p.minimum > 0 {
		r.block(r.timer.start(p.minimum).C(), nil, nil)
	}
	switch {
	case p.indefinite:
		r.block(nil, p.until, r.wake)
	case p.length > p.minimum:
		r.block(r.timer.start(p.length-p.minimum).C(), p.until, r.wake)
	case p.until != nil:
		disarm(p.until)
	}
	return !r.contextEnded()
}

// block waits for the first of its arguments, any of which may be nil, or for
// the context to end.
func (r *run) block(tick <-chan time.Time, until ClockTimer, wake <-chan struct{}) {
	var untilC <-chan time.Time
	if until != nil {
		untilC = until.C()
	}
	if r.ended == nil {
		select {
		case <-untilC:
			return
		case <-tick:
			r.timer.fired()
		case _, open := <-wake:
			if !open {
				r.wake = nil
			}
		case <-r.ctx.Done():
			r.sawDone()
		}
	}
	if until != nil {
		disarm(until)
	}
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

func (r *run) elapsed() time.Duration { return time.Since(epoch) - r.start }

// contextErr is like ctx.Err, but counts a deadline as passed from its very
// instant, so that the context wins a tie with a pause.
func contextErr(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return awaitExpiry(ctx)
	}
	return nil
}

// awaitExpiry lets the timer of a context that is past its deadline fire, so
// that the context's Err and Cause agree with what the wait returns. It does
// not count on that: a hand-written context may have no such timer.
func awaitExpiry(ctx context.Context) error {
	const patience = 50 * time.Millisecond
	if done := ctx.Done(); done != nil {
		var t lazyTimer
		defer t.stop()
		select {
		case <-done:
		case <-t.start(patience).C():
		}
	}
	return cmp.Or(ctx.Err(), context.DeadlineExceeded)
}

// Sleep pauses for d. It returns nil then, or ctx.Err() as soon as the
// context ends, whatever d is. [WithMaxPause] does not shorten it.
func Sleep(ctx context.Context, d time.Duration) error {
	r := run{ctx: ctx}
	return r.loop(pause{length: d}, func() outcome { return outcome{final: true} })
}

// cutShort reports whether err, from an attempt, comes of the end of the run's
// own context, and whether it says nothing besides.
func (r *run) cutShort(err error) (cut, only bool) {
	if !r.contextEnded() {
		return false, false
	}
	cause := cmp.Or(context.Cause(r.ctx), r.ended)
	cut = errors.Is(err, r.ended) || errors.Is(err, cause)
	return cut, cut && !hasOther(err, r.ended, cause)
}

// capped returns d, limited by WithMaxPause.
func (r *run) capped(d time.Duration) time.Duration {
	if r.hooks != nil {
		d = min(d, r.hooks.maxPause)
	}
	return max(d, 0)
}

func (r *run) observed() bool { return r.hooks != nil && len(r.hooks.observers) > 0 }

// report tells the observers of an attempt. The time they take is part of the
// pause that follows, so that watching a wait does not shift it.
func (r *run) report(out *outcome) {
	e := Event{
		Name:    r.name,
		Attempt: r.attempts,
		Elapsed: r.elapsed(),
		State:   out.state,
		Err:     consume(out.err),
		Final:   out.final || r.contextEnded(),
	}
	if !out.next.indefinite && out.next.until == nil && r.ended == nil {
		e.Next = out.next.length
	}
	for _, observe := range r.hooks.observers {
		observe(e)
	}
	took := r.elapsed() - e.Elapsed
	out.next.length = max(out.next.length-took, 0)
	out.next.minimum = max(out.next.minimum-took, 0)
}

// All arithmetic on pauses goes through scale and add, whose results lie in
// [0, maxDuration]. A pause that wrapped negative would make a loop spin.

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

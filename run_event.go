package wait

// This file has every place where a run sends an Event.

func (r *run) observed() bool { return r.hooks.observing() }

// reportAttempt tells the observers of an attempt, and returns the pause that
// follows. The time they take is part of it, so that watching a wait does not
// shift it.
func (r *run) reportAttempt(out outcome) pause {
	next := out.next
	e := r.event
	r.event = Event{Name: e.Name, Wanted: e.Wanted}
	e.Attempt = r.attempts
	e.Elapsed = r.elapsed()
	e.Final = out.final || r.contextEnded()
	if next.kind == pauseTimed && r.ctxErr == nil {
		e.Next = next.length
	}
	r.finalSent = e.Final
	r.hooks.observe(e)

	took := r.elapsed() - e.Elapsed
	next.length = max(next.length-took, 0)
	next.minimum = max(next.minimum-took, 0)
	return next
}

// reportQueued tells the observers that the wait is still in a Throttle's queue.
func (r *run) reportQueued(latestRefusal string) {
	e := r.event
	e.Elapsed = r.elapsed()
	e.Note = latestRefusal
	r.hooks.observe(e)
}

// reportGaveUp tells the observers that the wait has ended with err, unless the
// event of its last attempt was final.
func (r *run) reportGaveUp(err error) {
	if r.finalSent || !r.observed() {
		return
	}
	e := r.event
	e.Elapsed = r.elapsed()
	e.Err = err
	e.Final = true
	r.hooks.observe(e)
}

// repanic continues p, if it is not nil, on the waiter's goroutine. Whoever
// recovers the panic there gets its value alone, so observers get its stack.
func (r *run) repanic(p *panicError) {
	if p.isPanic() && r.observed() {
		r.attempts = max(r.attempts, 1)
		r.event.Err = p.describe()
		r.reportAttempt(outcome{final: true})
	}
	p.repanic()
}

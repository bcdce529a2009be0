package wait

import (
	"context"
	"time"
)

// A gate is the way of each call that a Policy, a Loop or a Batch makes: get a
// permit from the Throttle, limit the call, and tell the Throttle how it went.
type gate struct {
	throttle *Throttle // may be nil
	priority priority  // for the next permit
	permit   permit
}

// enter waits for a permit. From the moment lastFrom of r, the call is its last.
// enter reports false if the context ends first.
func (g *gate) enter(r *run, lastFrom time.Duration) (ok bool) {
	if g.throttle == nil {
		return true
	}
	g.permit, ok = g.throttle.acquire(r, g.priority, lastFrom)
	return ok
}

// call calls f under a context that ends after limit, unless that is 0. late says
// that f outlasted the limit, but not the run's own deadline.
func (g *gate) call(r *run, limit time.Duration, f func(context.Context) error) (late bool, err error) {
	defer func() { // also if f panics
		g.permit.report(err)
		g.priority = g.priority.after(err)
	}()
	if limit == 0 {
		return false, f(r.ctx)
	}
	ctx, cancel := withLimit(r.ctx, limit)
	defer cancel()
	err = f(ctx)
	late = contextErr(ctx) == context.DeadlineExceeded && !r.pastDeadline()
	return late, err
}

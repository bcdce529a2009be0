package wait

import (
	"cmp"
	"sync/atomic"
	"time"
)

// refreshed is what one refresh returned.
type refreshed struct {
	result   any
	state    string
	err      error
	retryErr error // an error that does not end the wait
}

func (r *refreshed) failure() error { return cmp.Or(r.err, r.retryErr) }

// A refreshCall runs refreshes, one at a time, off the waiter's goroutine.
type refreshCall struct {
	refreshed
	panicErr *panicError
	done     chan struct{} // signals that the fields above are set
	run      func()
	settled  atomic.Bool // the refresh has ended, or the waiter has left
}

func newRefreshCall(refresh func() refreshed) *refreshCall {
	c := &refreshCall{done: make(chan struct{}, 1)}
	c.run = func() {
		catch(func() { c.refreshed = refresh() }, func(p *panicError) {
			if c.settled.Swap(true) {
				p.repanic()
				return
			}
			c.panicErr = p
			c.done <- struct{}{}
		})
	}
	return c
}

func (c *refreshCall) start() {
	c.settled.Store(false)
	go c.run()
}

// abandon leaves the refresh to finish alone. If it has just done so, its
// panic is the waiter's to raise.
func (c *refreshCall) abandon() *panicError {
	if !c.settled.Swap(true) {
		return nil
	}
	<-c.done
	return c.panicErr
}

// An alarm closes a channel at a set moment. All the refreshes of a wait select on
// it. A lazyTimer would cost more, since each select on a timer's own channel has
// to schedule the timer.
type alarm struct {
	rung  chan struct{} // nil until the alarm is set
	timer *time.Timer
}

func (a *alarm) set(d time.Duration) {
	a.stop()
	rung := make(chan struct{})
	a.rung = rung
	a.timer = time.AfterFunc(d, func() { close(rung) })
}

func (a *alarm) stop() {
	if a.timer != nil {
		a.timer.Stop()
	}
}

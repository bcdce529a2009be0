package wait

import "sync/atomic"

// refreshed is what one refresh returned.
type refreshed struct {
	result   any
	state    string
	err      error
	retryErr error // an error that does not end the wait
}

// A refreshCall runs refreshes, one at a time, off the waiter's goroutine.
type refreshCall struct {
	refreshed
	crash   *crash
	done    chan struct{} // signals that the fields above are set
	run     func()
	settled atomic.Bool // the refresh has ended, or the waiter has left
}

func newRefreshCall(refresh func() refreshed) *refreshCall {
	c := &refreshCall{done: make(chan struct{}, 1)}
	c.run = func() {
		guard(func() { c.refreshed = refresh() }, func(crash *crash) {
			if c.settled.Swap(true) {
				crash.resume()
				return
			}
			c.crash = crash
			c.done <- struct{}{}
		})
	}
	return c
}

func (c *refreshCall) start() {
	c.settled.Store(false)
	go c.run()
}

// abandon leaves the refresh to finish alone. If it has just done so, a crash
// is the waiter's to raise.
func (c *refreshCall) abandon() {
	if c.settled.Swap(true) {
		<-c.done
		c.crash.resume()
	}
}

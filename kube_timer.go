package wait

import "time"

// A Timer signals the end of each pause in a series, for callers that write
// their own select loop. It starts at the first call of C, and is not safe for
// concurrent use.
type Timer interface {
	// C returns the channel that receives a value when the pause ends.
	C() <-chan time.Time
	// Next starts the next pause. It does nothing unless the timer has started.
	Next()
	// Stop releases the timer. It does not close the channel. A later call of C
	// starts the timer again, with a new channel.
	Stop()
}

// A delayTimer asks a DelayFunc for the length of each pause.
type delayTimer struct {
	delay DelayFunc
	lazy  lazyTimer
}

func (t *delayTimer) C() <-chan time.Time {
	if t.lazy.timer == nil {
		t.lazy.start(max(t.delay(), 0))
	}
	return t.lazy.timer.C()
}

func (t *delayTimer) Next() {
	if t.lazy.timer != nil {
		t.lazy.timer.Reset(max(t.delay(), 0))
	}
}

func (t *delayTimer) Stop() {
	if t.lazy.timer != nil {
		t.lazy.timer.Stop()
		t.lazy = lazyTimer{newTimer: t.lazy.newTimer}
	}
}

// A tickTimer fires at a fixed rate, whether or not Next is called. So it cannot
// use a lazyTimer, which fires once for each start.
type tickTimer struct {
	interval time.Duration
	ticker   *time.Ticker
}

func (t *tickTimer) C() <-chan time.Time {
	if t.ticker == nil {
		t.ticker = time.NewTicker(t.interval)
	}
	return t.ticker.C
}

func (*tickTimer) Next() {}

func (t *tickTimer) Stop() {
	if t.ticker != nil {
		t.ticker.Stop()
		t.ticker = nil
	}
}

// A readyTimer is a closed channel: it never makes its reader wait.
type readyTimer <-chan time.Time

func newReadyTimer() Timer {
	c := make(chan time.Time)
	close(c)
	return readyTimer(c)
}

func (t readyTimer) C() <-chan time.Time { return t }

func (readyTimer) Next() {}

func (readyTimer) Stop() {}

package wait

import (
	"cmp"
	"context"
	"time"
)

// Sleep pauses for d. It returns nil then, or ctx.Err() as soon as the
// context ends, whatever d is. [WithMaxPause] does not shorten it.
func Sleep(ctx context.Context, d time.Duration) error {
	s := sleeper{ctx: ctx}
	defer s.timer.stop()
	s.sleep(d, nil)
	if s.contextEnded() {
		return s.ctxErr
	}
	return nil
}

// A sleeper blocks under a context. Its owner stops the timer when it has finished.
type sleeper struct {
	ctx    context.Context
	ctxErr error // the context's error, once it has been seen
	timer  lazyTimer
}

// A wakeup says whether a wake channel ended a sleep.
type wakeup uint8

const (
	notWoken wakeup = iota
	wokenByValue
	wokenByClose
)

// sleep blocks for d, until a receive from wake, or until the context ends. A d of
// maxDuration sets no timer, and wake may be nil.
func (s *sleeper) sleep(d time.Duration, wake <-chan struct{}) wakeup {
	switch {
	case d <= 0:
		return notWoken
	case d == maxDuration:
		return s.block(nil, wake)
	default:
		return s.block(s.timer.start(d).C(), wake)
	}
}

// block waits for a tick of the timer, a wake, or the end of the context.
// Either channel may be nil.
func (s *sleeper) block(tick <-chan time.Time, wake <-chan struct{}) wakeup {
	if s.alreadyEnded() {
		return notWoken
	}
	select {
	case <-tick:
		s.timer.fired()
	case <-s.ctx.Done():
		s.sawDone()
	case _, open := <-wake:
		if open {
			return wokenByValue
		}
		return wokenByClose
	}
	return notWoken
}

// alreadyEnded is the check to make before a select on the context's Done
// channel. The select alone is not enough, since another receiver may have taken
// the value that was sent on a stop channel.
func (s *sleeper) alreadyEnded() bool {
	if s.ctxErr == nil {
		s.ctxErr = s.ctx.Err()
	}
	return s.ctxErr != nil
}

// sawDone records a receive from the context's Done channel. Err can be nil
// after one, if that is a stop channel that was sent a value and not closed.
func (s *sleeper) sawDone() { s.ctxErr = cmp.Or(s.ctx.Err(), context.Canceled) }

// contextEnded reports whether the context has ended, and remembers if so,
// since a value sent on a stop channel shows only once.
func (s *sleeper) contextEnded() bool {
	if s.ctxErr == nil {
		s.ctxErr = contextErr(s.ctx)
	}
	return s.ctxErr != nil
}

// notify puts a value in wake, unless that is nil or has one already.
func notify(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

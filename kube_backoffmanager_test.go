package wait_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

// foreignTimer stands for clock.Timer: the same methods under another name.
type foreignTimer interface {
	C() <-chan time.Time
	Stop() bool
	Reset(time.Duration) bool
}

// A staleClock makes timers that keep an unread tick across Stop and Reset, as
// injected clocks do.
type staleClock struct {
	made   []time.Duration
	timers []*staleTimer
}

func (*staleClock) Now() time.Time { return time.Now() }

func (c *staleClock) NewTimer(d time.Duration) foreignTimer {
	t := &staleTimer{c: make(chan time.Time, 1)}
	t.Timer = time.AfterFunc(d, func() {
		select {
		case t.c <- time.Now():
		default:
		}
	})
	c.made = append(c.made, d)
	c.timers = append(c.timers, t)
	return t
}

type staleTimer struct {
	*time.Timer
	c chan time.Time
}

func (t *staleTimer) C() <-chan time.Time { return t.c }

// A foreignManager is a user's manager, written against clock.Timer.
type foreignManager struct {
	timer foreignTimer
	pause time.Duration
}

func (m *foreignManager) Backoff() foreignTimer {
	if m.timer == nil {
		m.timer = new(staleClock).NewTimer(m.pause)
	} else {
		m.timer.Reset(m.pause)
	}
	return m.timer
}

func TestAUsersManagerIsAccepted(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		wait.BackoffUntilWithContext(deadlineIn(t, 5*sec), func(context.Context) { tl.call() }, &foreignManager{pause: 2 * sec}, true)
		tl.expect(t, seconds(0, 2, 4), 5*sec)
	})
}

type passiveClock struct{}

func (passiveClock) Now() time.Time { return time.Now() }

type oddClock struct{ passiveClock }

func (oddClock) NewTimer(d time.Duration) *time.Timer { return time.NewTimer(d) }

func TestAManagersTimerIsStoppedWhenNoPauseIsNeeded(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		clock := &staleClock{}
		ctx, cancel := context.WithCancel(wait.WithMaxPause(t.Context(), 0))
		wait.BackoffUntilWithContext(ctx, func(context.Context) { cancel() }, wait.NewJitteredBackoffManager(time.Minute, 0, clock), true)
		assert.False(t, clock.timers[0].Stop(), "the timer is left running")
	})
}

func TestExponentialManagerGrowsAndResets(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		manager := wait.NewExponentialBackoffManager(sec, 5*sec, 20*sec, 2, 0, &staleClock{})
		wait.BackoffUntilWithContext(deadlineIn(t, 51*sec), func(context.Context) {
			if tl.call() == 6 {
				time.Sleep(30 * sec)
			}
		}, manager, true)
		tl.expect(t, seconds(0, 1, 3, 7, 12, 17, 48, 50), 51*sec)
	})
}

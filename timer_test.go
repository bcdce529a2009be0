package wait_test

import (
	"context"
	"testing"
	"testing/synctest"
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
	c.made, c.timers = append(c.made, d), append(c.timers, t)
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

func TestNoDoubleFirstRun(t *testing.T) { // golang/go#41606
	for name, manage := range map[string]func(*staleClock) wait.BackoffManager{
		"jittered": func(c *staleClock) wait.BackoffManager { return wait.NewJitteredBackoffManager(time.Minute, 0, c) },
		"exponential": func(c *staleClock) wait.BackoffManager {
			return wait.NewExponentialBackoffManager(time.Minute, time.Minute, time.Hour, 2, 0, c)
		},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			clock := &staleClock{}
			manager := manage(clock)
			synctest.Wait()

			wait.BackoffUntil(func() {
				if tl.call() == 1 {
					assert.Empty(t, clock.made, "a timer exists before the first pause")
				}
			}, manager, true, deadlineIn(t, 90*sec).Done())

			tl.expect(t, seconds(0, 60), 90*sec)
			assert.Equal(t, seconds(60), clock.made)
			assert.False(t, clock.timers[0].Stop(), "the timer is left running")
		})
	}
}

func TestAnUnreadTickIsDiscarded(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		manager := wait.NewJitteredBackoffManager(sec, 0, &staleClock{})
		manager.Backoff()
		time.Sleep(5 * sec)

		<-manager.Backoff().C()

		assert.Equal(t, 6*sec, tl.now())
	})
}

func TestAUsersManagerIsAccepted(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		wait.BackoffUntilWithContext(deadlineIn(t, 5*sec), func(context.Context) { tl.call() }, &foreignManager{pause: 2 * sec}, true)
		tl.expect(t, seconds(0, 2, 4), 5*sec)
	})
}

func TestANilClockIsTheRealOne(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		<-wait.NewJitteredBackoffManager[wait.ClockTimer](sec, 0, nil).Backoff().C()
		<-wait.NewExponentialBackoffManager[wait.ClockTimer](sec, 0, 0, 2, 0, nil).Backoff().C()
		<-wait.RealTimer(sec).C()
		assert.Equal(t, 3*sec, tl.now())
	})
}

type passiveClock struct{}

func (passiveClock) Now() time.Time { return time.Now() }

type oddClock struct{ passiveClock }

func (oddClock) NewTimer(d time.Duration) *time.Timer { return time.NewTimer(d) }

func TestAClockWithoutTimersIsRefusedAtOnce(t *testing.T) {
	delay := wait.Backoff{}.DelayFunc()
	const text = " has no method NewTimer(time.Duration) ClockTimer"
	assert.PanicsWithError(t, "wait: invalid input: clock of type wait_test.passiveClock"+text, func() { delay.Timer(passiveClock{}) })
	assert.PanicsWithError(t, "wait: invalid input: clock of type wait_test.oddClock"+text, func() { delay.Timer(oddClock{}) })
}

func TestAManagersTimerIsStoppedWhenNoPauseIsNeeded(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		clock := &staleClock{}
		ctx, cancel := context.WithCancel(wait.WithMaxPause(t.Context(), 0))
		wait.BackoffUntilWithContext(ctx, func(context.Context) { cancel() }, wait.NewJitteredBackoffManager(time.Minute, 0, clock), true)
		assert.False(t, clock.timers[0].Stop(), "the timer is left running")
	})
}

package wait_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

func TestANilClockIsTheRealOne(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		<-wait.NewJitteredBackoffManager[wait.ClockTimer](sec, 0, nil).Backoff().C()
		<-wait.NewExponentialBackoffManager[wait.ClockTimer](sec, 0, 0, 2, 0, nil).Backoff().C()
		<-wait.RealTimer(sec).C()
		assert.Equal(t, 3*sec, tl.now())
	})
}

func TestAClockWithoutTimersIsRefusedAtOnce(t *testing.T) {
	delay := wait.Backoff{}.DelayFunc()
	const text = " has no method NewTimer(time.Duration) ClockTimer"
	assert.PanicsWithError(t, "wait: invalid input: clock of type wait_test.passiveClock"+text, func() { delay.Timer(passiveClock{}) })
	assert.PanicsWithError(t, "wait: invalid input: clock of type wait_test.oddClock"+text, func() { delay.Timer(oddClock{}) })
}

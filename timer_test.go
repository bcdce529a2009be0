package wait_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

func TestNoDoubleFirstRun(t *testing.T) { // golang/go#41606
	for _, c := range []struct {
		name   string
		manage func(*staleClock) wait.BackoffManager
	}{
		{
			name:   "jittered",
			manage: func(c *staleClock) wait.BackoffManager { return wait.NewJitteredBackoffManager(time.Minute, 0, c) },
		},
		{
			name: "exponential",
			manage: func(c *staleClock) wait.BackoffManager {
				return wait.NewExponentialBackoffManager(time.Minute, time.Minute, time.Hour, 2, 0, c)
			},
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			clock := &staleClock{}
			manager := c.manage(clock)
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

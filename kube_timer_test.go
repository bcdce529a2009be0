package wait_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

func TestTimers(t *testing.T) {
	doubling := wait.Backoff{Duration: 2 * sec, Factor: 2, Steps: 5}
	for _, c := range []struct {
		name  string
		timer func() wait.Timer
		want  []time.Duration
	}{
		{"growing", doubling.Timer, seconds(12, 17, 26)},
		{"real clock", func() wait.Timer { return doubling.DelayFunc().Timer(nil) }, seconds(12, 17, 26)},
		{
			name:  "injected clock",
			timer: func() wait.Timer { return doubling.DelayFunc().Timer(&staleClock{}) },
			want:  seconds(12, 17, 26),
		},
		{"fixed rate", wait.Backoff{Duration: 2 * sec}.Timer, seconds(12, 14, 16)},
		{"no pause", wait.Backoff{}.Timer, seconds(10, 11, 12)},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			c.timer().Stop()
			timer := c.timer()
			defer timer.Stop()
			time.Sleep(10 * sec) // it has not started yet
			for range 3 {
				<-timer.C()
				tl.call()
				time.Sleep(sec)
				timer.Next()
			}
			assert.Equal(t, c.want, tl.times())
		})
	}
}

func TestATimerUsedOutOfOrder(t *testing.T) {
	growing := wait.Backoff{Duration: sec, Factor: 2, Steps: 5}
	fixed := wait.Backoff{Duration: sec}
	for _, c := range []struct {
		name    string
		backoff wait.Backoff
		use     func(wait.Timer)
		fires   time.Duration
	}{
		{"C after Stop starts the next pause", growing, func(t wait.Timer) { t.C(); t.Stop() }, 12 * sec},
		{"or the ticks", fixed, func(t wait.Timer) { t.C(); t.Stop(); t.Next() }, 11 * sec},
		{
			name:    "Next after Stop does nothing",
			backoff: growing,
			use:     func(t wait.Timer) { t.C(); t.Stop(); t.Next() },
			fires:   12 * sec,
		},
		{"nor does Next before the first C", growing, func(t wait.Timer) { t.Next(); t.Next() }, 11 * sec},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			timer := c.backoff.Timer()
			defer timer.Stop()
			c.use(timer)
			time.Sleep(10 * sec)
			<-timer.C()
			assert.Equal(t, c.fires, tl.now())
		})
	}
}

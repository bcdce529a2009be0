package wait_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func take[T any](n int, next func() T) []T {
	ds := make([]T, n)
	for i := range ds {
		ds[i] = next()
	}
	return ds
}

func TestBackoffStep(t *testing.T) {
	for name, c := range map[string]struct {
		backoff wait.Backoff
		want    []time.Duration
	}{
		"grows for Steps":   {wait.Backoff{Duration: sec, Factor: 2, Steps: 2}, seconds(1, 2, 4, 4)},
		"stops at Cap":      {wait.Backoff{Duration: sec, Factor: 3, Steps: 9, Cap: 5 * sec}, seconds(1, 3, 5, 5)},
		"no Factor":         {wait.Backoff{Duration: 9 * sec, Steps: 9, Cap: sec}, seconds(9, 9, 9, 9)},
		"no Steps":          {wait.Backoff{Duration: sec, Factor: 2, Steps: -1}, seconds(1, 1, 1, 1)},
		"shrinks":           {wait.Backoff{Duration: 8 * sec, Factor: 0.5, Steps: 9}, seconds(8, 4, 2, 1)},
		"negative Factor":   {wait.Backoff{Duration: sec, Factor: -2, Steps: 9}, seconds(1, 0, 0, 0)},
		"NaN Factor":        {wait.Backoff{Duration: sec, Factor: math.NaN(), Steps: 9}, seconds(1, 0, 0, 0)},
		"negative Duration": {wait.Backoff{Duration: -sec, Factor: -2, Steps: 9}, seconds(0, 0, 0, 0)},
	} {
		assert.Equal(t, c.want, take(4, c.backoff.DelayFunc()), name)
		assert.Equal(t, c.want, take(4, c.backoff.Step), name)
	}
	assert.Zero(t, (*wait.Backoff)(nil).Step())
}

func TestBackoffSaturates(t *testing.T) { // K1
	steps := take(200, wait.Backoff{Duration: sec, Factor: 2, Steps: 200}.DelayFunc())
	assert.True(t, slices.IsSorted(steps))
	assert.Equal(t, forever, steps[199])

	capped := wait.Backoff{Duration: sec, Factor: 1e30, Steps: 9, Cap: time.Minute}
	assert.Equal(t, seconds(1, 60, 60), take(3, capped.Step))

	for range 100 {
		assert.GreaterOrEqual(t, wait.Jitter(forever-sec, 5), forever-sec)
	}
	assert.Zero(t, wait.Jitter(-sec, 1))
}

func TestJitterRange(t *testing.T) {
	for factor, most := range map[float64]time.Duration{0.5: 1500 * ms, 0: 2 * sec, -1: 2 * sec} {
		ds := take(2000, func() time.Duration { return wait.Jitter(sec, factor) })
		assert.InDelta(t, sec+25*ms, slices.Min(ds), float64(25*ms))
		assert.InDelta(t, most-25*ms, slices.Max(ds), float64(25*ms))
	}
}

func TestExponentialBackoff(t *testing.T) {
	doubling := wait.Backoff{Duration: sec, Factor: 2, Steps: 4}
	capped := wait.Backoff{Duration: sec, Factor: 2, Steps: 10, Cap: 5 * sec}
	scenario(t, "succeeds", func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.ExponentialBackoff(doubling, plain(tl.doneOn(3))))
		tl.expect(t, seconds(0, 1, 3), 3*sec)
	})
	scenario(t, "runs out of steps", func(t *testing.T, tl *timeline) {
		assertBare(t, wait.ErrWaitTimeout, wait.ExponentialBackoff(doubling, plain(tl.never)))
		tl.expect(t, seconds(0, 1, 3, 7), 7*sec)
	})
	scenario(t, "ends at Cap", func(t *testing.T, tl *timeline) {
		assertBare(t, wait.ErrWaitTimeout, wait.ExponentialBackoff(capped, plain(tl.never)))
		tl.expect(t, seconds(0, 1, 3), 7*sec)
	})
	scenario(t, "is cancelled in its last pause", func(t *testing.T, tl *timeline) {
		assertBare(t, context.Canceled, wait.ExponentialBackoffWithContext(cancelledIn(t, 5*sec), capped, tl.never))
		tl.expect(t, seconds(0, 1, 3), 5*sec)
	})
	scenario(t, "has no steps", func(t *testing.T, tl *timeline) {
		assertBare(t, wait.ErrWaitTimeout, wait.ExponentialBackoff(wait.Backoff{}, plain(tl.never)))
		tl.expect(t, seconds(), 0)
	})
}

func TestDelayWithReset(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		b := wait.Backoff{Duration: sec, Factor: 2, Steps: 10}
		everySecond := func(delay wait.DelayFunc) []time.Duration {
			return take(6, func() time.Duration { defer time.Sleep(sec); return delay() })
		}
		assert.Equal(t, seconds(1, 2, 4, 8, 1, 2), everySecond(b.DelayWithReset(&staleClock{}, 3*sec)))
		assert.Equal(t, seconds(1, 2, 4, 8, 1, 2), everySecond(b.DelayWithReset(nil, 3*sec)))
		assert.Equal(t, seconds(1, 1, 1, 1, 1, 1), everySecond(b.DelayWithReset(nil, 0)))
	})
}

func TestSharedDelayFuncsLoseNoStep(t *testing.T) {
	b := wait.Backoff{Duration: 1, Factor: 2, Steps: 100}
	for _, delay := range []wait.DelayFunc{b.DelayFunc().Concurrent(), b.DelayWithReset(nil, time.Hour)} {
		var wg sync.WaitGroup
		for range 40 {
			wg.Go(func() { delay() })
		}
		wg.Wait()
		assert.Equal(t, time.Duration(1<<40), delay())
	}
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

func TestTimers(t *testing.T) {
	doubling := wait.Backoff{Duration: 2 * sec, Factor: 2, Steps: 5}
	for name, c := range map[string]struct {
		timer func() wait.Timer
		want  []time.Duration
	}{
		"growing":        {doubling.Timer, seconds(12, 17, 26)},
		"real clock":     {func() wait.Timer { return doubling.DelayFunc().Timer(nil) }, seconds(12, 17, 26)},
		"injected clock": {func() wait.Timer { return doubling.DelayFunc().Timer(&staleClock{}) }, seconds(12, 17, 26)},
		"fixed rate":     {wait.Backoff{Duration: 2 * sec}.Timer, seconds(12, 14, 16)},
		"no pause":       {wait.Backoff{}.Timer, seconds(10, 11, 12)},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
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

func TestDelayFuncUntil(t *testing.T) {
	for name, c := range map[string]struct {
		immediate, sliding bool
		calls              []time.Duration
	}{
		"immediate sliding": {true, true, seconds(0, 3, 8, 17)},
		"immediate":         {true, false, seconds(0, 2, 6, 14)},
		"sliding":           {false, true, seconds(2, 7, 16)},
		"neither":           {false, false, seconds(2, 6, 14)},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			delay := wait.Backoff{Duration: 2 * sec, Factor: 2, Steps: 10}.DelayFunc()
			assertBare(t, context.DeadlineExceeded, delay.Until(deadlineIn(t, 20*sec), c.immediate, c.sliding, tl.slow(sec)))
			tl.expect(t, c.calls, 20*sec)
		})
	}
}

func TestATimerUsedOutOfOrder(t *testing.T) {
	growing, fixed := wait.Backoff{Duration: sec, Factor: 2, Steps: 5}, wait.Backoff{Duration: sec}
	for name, c := range map[string]struct {
		backoff wait.Backoff
		use     func(wait.Timer)
		fires   time.Duration
	}{
		"C after Stop starts the next pause": {growing, func(t wait.Timer) { t.C(); t.Stop() }, 12 * sec},
		"or the ticks":                       {fixed, func(t wait.Timer) { t.C(); t.Stop(); t.Next() }, 11 * sec},
		"Next after Stop does nothing":       {growing, func(t wait.Timer) { t.C(); t.Stop(); t.Next() }, 12 * sec},
		"nor does Next before the first C":   {growing, func(t wait.Timer) { t.Next(); t.Next() }, 11 * sec},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			timer := c.backoff.Timer()
			defer timer.Stop()
			c.use(timer)
			time.Sleep(10 * sec)
			<-timer.C()
			assert.Equal(t, c.fires, tl.now())
		})
	}
}

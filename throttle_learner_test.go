package wait_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

var errTooMany = wait.Throttled(errBoom)

// refuse has n new callers refused, one after another, and returns when each was.
func refuse(t *testing.T, throttle *wait.Throttle, n int) []time.Duration {
	start := time.Now()
	return take(n, func() time.Duration {
		once(t.Context(), throttle, errTooMany)
		return time.Since(start).Round(ms)
	})
}

// A tally counts an API's answers in each second.
type tally struct{ accepted, refused []int }

// work has 20 workers call an API through throttle for d. Each call takes a
// millisecond, and is repeated until it is accepted.
func work(t *testing.T, throttle *wait.Throttle, d time.Duration, accepts func(at time.Duration) bool) tally {
	var (
		start, ctx = time.Now(), deadlineIn(t, d)
		counts     = tally{make([]int, d/sec), make([]int, d/sec)}
		mu         sync.Mutex
		workers    sync.WaitGroup
	)
	call := func(context.Context) error {
		defer time.Sleep(ms)
		mu.Lock()
		defer mu.Unlock()
		at := time.Since(start)
		if accepts(at) {
			counts.accepted[at/sec]++
			return nil
		}
		counts.refused[at/sec]++
		return errTooMany
	}
	for range 20 {
		workers.Go(func() {
			for ctx.Err() == nil {
				_ = wait.Do(ctx, wait.Policy{Grace: -1, Throttle: throttle}, call)
			}
		})
	}
	workers.Wait()
	return counts
}

func sum(counts []int) (n int) {
	for _, c := range counts {
		n += c
	}
	return n
}

// bucketOf accepts a call in each gap, and saves up ten.
func bucketOf(gap time.Duration) func(time.Duration) bool {
	due := -10 * gap
	return func(at time.Duration) bool {
		due = max(due, at-10*gap)
		if due+gap > at {
			return false
		}
		due += gap
		return true
	}
}

func TestStrayRefusalsCostNothing(t *testing.T) {
	for _, every := range []int{3, 50} {
		virtual(t, func(t *testing.T, tl *timeline) {
			throttle := new(wait.Throttle)
			for i := range 1000 {
				once(t.Context(), throttle, map[int]error{0: errTooMany, 1: wait.Transient(errBoom)}[i%every])
			}
			assert.Zero(t, tl.now())
		})
	}
}

func TestALockedResourceSlowsNobody(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		require.Error(t, wait.Do(t.Context(), wait.Policy{Interval: ms, Attempts: 101, Throttle: throttle}, tl.failing(errTooMany)))
		assert.Equal(t, 100*ms, tl.now())
		assert.True(t, isFree(t, throttle))
	})
}

func TestAnAPIThatRefusesAllIsTestedAndThenProbed(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		assert.Equal(t, seconds(0, 0, 0, 0, .392, .784, 1.176, 2.176, 3.176), refuse(t, new(wait.Throttle), 9))
	})
}

func TestProbesThinOutInALongOutage(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		refuse(t, throttle, 7)
		_ = wait.Do(deadlineIn(t, time.Hour), wait.Policy{Interval: ms, Grace: -1, Throttle: throttle}, tl.failing(errTooMany))
		calls := tl.times()
		assert.Equal(t, seconds(1, 3, 6, 9), []time.Duration{calls[1] - calls[0], calls[2] - calls[0], calls[3] - calls[0], calls[4] - calls[0]})
		assert.Equal(t, 10*sec, calls[len(calls)-1]-calls[len(calls)-2])
	})
}

func TestABurstOfRefusalsCutsOnce(t *testing.T) {
	for _, burst := range []int{10, 500} {
		virtual(t, func(t *testing.T, _ *timeline) {
			throttle := new(wait.Throttle)
			var waits sync.WaitGroup
			for range burst {
				waits.Go(func() {
					_ = wait.Do(t.Context(), wait.Policy{Attempts: 1, Throttle: throttle}, func(context.Context) error {
						time.Sleep(sec)
						return errTooMany
					})
				})
			}
			waits.Wait()
			counts := work(t, throttle, 4*sec, func(time.Duration) bool { return true })
			assert.Equal(t, []int{4, 7, 14, 29}, counts.accepted, "the rate doubles each second")
			time.Sleep(20 * sec)
			assert.True(t, isFree(t, throttle))
		})
	}
}

func TestTheRateSettlesUnderAQuotaAndRecoversWhileIdle(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		throttle := new(wait.Throttle)
		counts := work(t, throttle, 200*sec, bucketOf(100*ms))
		assert.InDelta(t, 2000, sum(counts.accepted), 100)
		assert.Less(t, sum(counts.refused), 100)
		assert.False(t, isFree(t, throttle))

		time.Sleep(2 * time.Minute)
		assert.True(t, isFree(t, throttle))
	})
}

func TestTheEarlierRateIsBackSoonAfterAnOutage(t *testing.T) {
	for _, outage := range []time.Duration{sec, 2 * sec, 3 * sec, 5 * sec, 20 * sec, time.Minute, 20 * time.Minute} {
		virtual(t, func(t *testing.T, _ *timeline) {
			throttle, quota := new(wait.Throttle), bucketOf(20*ms)
			end := time.Minute + outage
			counts := work(t, throttle, end+30*sec, func(at time.Duration) bool { return (at < time.Minute || at >= end) && quota(at) })
			before, after := sum(counts.accepted[50:60]), sum(counts.accepted[end/sec+20:])
			assert.InEpsilon(t, before, after, 0.15, "after %v", outage)
		})
	}
}

func TestMostOfAShortWindowIsUsed(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		used := map[time.Duration]int{}
		counts := work(t, new(wait.Throttle), 200*sec, func(at time.Duration) bool {
			used[at/(10*sec)]++
			return used[at/(10*sec)] <= 100
		})
		assert.Greater(t, sum(counts.accepted), 1700)
		assert.Less(t, sum(counts.refused), 350)
	})
}

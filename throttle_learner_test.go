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

func TestLockedResourcesDoNotSlowLaterWork(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for range 19 {
			go func() {
				_ = wait.Do(t.Context(), wait.Policy{Throttle: throttle}, tl.failing(wait.RetryAfter(12*sec, errBoom)))
			}()
			time.Sleep(sec)
		}
		time.Sleep(26 * sec)

		for range 200 {
			once(t.Context(), throttle, nil)
		}
		assert.Equal(t, 45*sec, tl.now())
	})
}

func TestADeepBucketIsLearnedSoonAfterItIsDrained(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		saved := 5000
		refill := bucketOf(100 * ms)
		counts := work(t, new(wait.Throttle), time.Minute, func(at time.Duration) bool {
			saved--
			return refill(at) || saved > 0
		})
		assert.Less(t, sum(counts.refused), 200)
		assert.Greater(t, sum(counts.accepted[30:]), 250)
	})
}

func TestSteadyTrafficNeedsFewTests(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		counts := work(t, new(wait.Throttle), 10*time.Minute, bucketOf(100*ms))
		lone := 0
		for _, refused := range counts.refused {
			if refused == 1 {
				lone++
			}
		}
		assert.Greater(t, 2*lone, sum(counts.refused)/4, "most decreases cost one refusal, where a test costs four")
	})
}

func TestTheRateGrowsMoreSlowlyIfRepliesAreSlow(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		throttle := new(wait.Throttle)
		refuseAtOnce(t, throttle, 10, 10*sec)
		counts := work(t, throttle, 10*sec, func(time.Duration) bool { return true })
		assert.LessOrEqual(t, counts.accepted[9], 2*counts.accepted[0], "it doubles once in a round trip")
	})
}

// refuseAtOnce has n callers refused together, by replies that take the given time.
func refuseAtOnce(t *testing.T, throttle *wait.Throttle, n int, took time.Duration) {
	var waits sync.WaitGroup
	for range n {
		waits.Go(func() {
			_ = wait.Do(t.Context(), wait.Policy{Attempts: 1, Throttle: throttle}, func(context.Context) error {
				time.Sleep(took)
				return errTooMany
			})
		})
	}
	waits.Wait()
}

func TestABurstOfRefusalsDecreasesOnce(t *testing.T) {
	for _, burst := range []int{10, 500} {
		virtual(t, func(t *testing.T, _ *timeline) {
			throttle := new(wait.Throttle)
			refuseAtOnce(t, throttle, burst, sec)
			counts := work(t, throttle, 4*sec, func(time.Duration) bool { return true })
			assert.InDelta(t, 5, counts.accepted[0], 3, "it starts at a few calls a second")
			for i := range 3 {
				assert.InEpsilon(t, 2*counts.accepted[i], counts.accepted[i+1], 0.25, "the rate doubles each second")
			}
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

func TestATestThatPassesDoublesTheRate(t *testing.T) {
	gapAfter := func(stray bool) (gap time.Duration) {
		virtual(t, func(t *testing.T, tl *timeline) {
			throttle := new(wait.Throttle)
			refuse(t, throttle, 4)
			once(t.Context(), throttle, nil)
			if stray {
				refuse(t, throttle, 1)
				for range 4 {
					once(t.Context(), throttle, nil)
				}
			} else {
				once(t.Context(), throttle, nil)
			}
			start := tl.now()
			once(t.Context(), throttle, nil)
			gap = tl.now() - start
		})
		return gap
	}
	assert.InEpsilon(t, gapAfter(false)/2, gapAfter(true), 0.25)
}

// slidingWindow accepts n calls in any period of the given length.
func slidingWindow(n int, length time.Duration) func(time.Duration) bool {
	var calls []time.Duration
	return func(at time.Duration) bool {
		if len(calls) >= n && at-calls[len(calls)-n] < length {
			return false
		}
		calls = append(calls, at)
		return true
	}
}

func TestMostOfAQuotaIsUsedWithFewRefusals(t *testing.T) {
	for _, c := range []struct {
		name    string
		accepts func(time.Duration) bool
		quota   float64 // calls a second
		refused float64 // at most, for each call accepted
	}{
		{name: "a sliding window", accepts: slidingWindow(300, 30*sec), quota: 10, refused: 0.1},
		{name: "two calls a second", accepts: bucketOf(500 * ms), quota: 2, refused: 1.0 / 6},
		{name: "a call every three seconds", accepts: bucketOf(3 * sec), quota: 1.0 / 3, refused: 2},
	} {
		scenario(t, c.name, func(t *testing.T, _ *timeline) {
			const length = 20 * time.Minute
			counts := work(t, new(wait.Throttle), length, c.accepts)
			accepted := float64(sum(counts.accepted))
			assert.Greater(t, accepted, 0.75*c.quota*length.Seconds())
			assert.Less(t, float64(sum(counts.refused)), c.refused*accepted)
		})
	}
}

func TestLockedResourcesDoNotEndThePacingOfAQuota(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for range 10 {
			go func() {
				_ = wait.Do(t.Context(), wait.Policy{Interval: sec, Throttle: throttle}, tl.failing(errTooMany))
			}()
		}
		counts := work(t, throttle, 5*time.Minute, bucketOf(20*ms))
		assert.Less(t, sum(counts.refused), sum(counts.accepted)/2)
	})
}

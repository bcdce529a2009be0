package wait_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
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
		calls := refuse(t, new(wait.Throttle), 12)
		assert.Equal(t, seconds(0, 0, 0, 0), calls[:4], "a refusal, and a test")
		assert.Positive(t, calls[4])
		assert.Equal(t, sec, calls[11]-calls[10], "probes")
	})
}

func TestProbesThinOutInALongOutage(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		refuse(t, throttle, 7)
		_ = wait.Do(deadlineIn(t, time.Hour), wait.Policy{Interval: ms, Grace: -1, Throttle: throttle}, tl.failing(errTooMany))
		calls := tl.times()
		assert.Equal(t, sec, calls[1]-calls[0])
		assert.Equal(t, 3*sec, calls[9]-calls[8], "once the caller has been refused often")
		assert.Equal(t, 10*sec, calls[len(calls)-1]-calls[len(calls)-2])

		start := tl.now()
		once(t.Context(), throttle, nil)
		assert.Equal(t, start, tl.now(), "a new caller does not wait behind the old one")
	})
}

func TestARetryAfterForAllSpacesTheProbes(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		const closedFor = 100 * sec
		var (
			p       = wait.Policy{Throttle: new(wait.Throttle)}
			refused atomic.Int32
			callers sync.WaitGroup
		)
		for range 150 {
			time.Sleep(closedFor / 150)
			callers.Go(func() {
				assert.NoError(t, wait.Do(t.Context(), p, func(context.Context) error {
					if left := closedFor - tl.now(); left > 0 {
						refused.Add(1)
						return wait.RetryAfter(left, errBoom)
					}
					return nil
				}))
			})
		}
		callers.Wait()
		assert.LessOrEqual(t, int(refused.Load()), 150/3)
		assert.Less(t, tl.now(), closedFor+10*sec)
	})
}

func TestLockedResourcesDoNotSlowLaterWork(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for range 15 {
			go func() {
				_ = wait.Do(t.Context(), wait.Policy{Throttle: throttle}, tl.failing(wait.RetryAfter(12*sec, errBoom)))
			}()
			time.Sleep(sec)
		}
		time.Sleep(45 * sec)

		for range 200 {
			once(t.Context(), throttle, nil)
		}
		assert.LessOrEqual(t, tl.now(), time.Minute+3*sec, "at most the gap between two probes")
	})
}

func TestPacingStopsIfItDoesNotHelp(t *testing.T) {
	for _, share := range []float64{0.6, 0.85} {
		scenario(t, fmt.Sprint(share, " are refused at random"), func(t *testing.T, _ *timeline) {
			served := func(throttle *wait.Throttle) int {
				rng := rand.New(rand.NewPCG(1, 2))
				return sum(work(t, throttle, 10*time.Minute, func(time.Duration) bool { return rng.Float64() > share }).accepted)
			}
			assert.Greater(t, served(new(wait.Throttle)), served(nil)/2)
		})
	}
}

// suspended returns a Throttle that has stopped pacing an API that accepts every other call.
func suspended(t *testing.T) *wait.Throttle {
	throttle := new(wait.Throttle)
	for range 4 {
		refuse(t, throttle, 1)
		once(t.Context(), throttle, errTooMany)
		once(t.Context(), throttle, nil)
		refuse(t, throttle, 2)
		once(t.Context(), throttle, nil)
		once(t.Context(), throttle, nil)
	}
	require.Zero(t, refuse(t, throttle, 20)[19])
	return throttle
}

func TestPacingResumes(t *testing.T) {
	scenario(t, "after two minutes", func(t *testing.T, _ *timeline) {
		throttle := suspended(t)
		time.Sleep(2 * time.Minute)
		assert.Positive(t, refuse(t, throttle, 6)[5])
	})
	scenario(t, "at once, if far more calls are refused without it", func(t *testing.T, _ *timeline) {
		assert.Positive(t, refuse(t, suspended(t), 50)[49])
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

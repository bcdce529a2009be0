package wait_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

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
		assert.Equal(t, 3*sec, calls[9]-calls[8], "a lone caller is spared")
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

func TestTheEarlierRateIsBackSoonAfterAnOutage(t *testing.T) {
	for _, outage := range []time.Duration{sec, 2 * sec, 3 * sec, 5 * sec, 20 * sec, time.Minute, 20 * time.Minute} {
		virtual(t, func(t *testing.T, _ *timeline) {
			throttle := new(wait.Throttle)
			quota := bucketOf(20 * ms)
			end := time.Minute + outage
			counts := work(t, throttle, end+30*sec, func(at time.Duration) bool { return (at < time.Minute || at >= end) && quota(at) })
			before := sum(counts.accepted[50:60])
			after := sum(counts.accepted[end/sec+20:])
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

func TestManyCallersAreProbedEachSecond(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		p := wait.Policy{Interval: ms, Throttle: new(wait.Throttle)}
		for range 30 {
			go func() { _ = wait.Do(t.Context(), p, tl.failing(errTooMany)) }()
		}
		time.Sleep(90 * sec)
		calls := tl.times()
		assert.Equal(t, 10*sec, calls[len(calls)-1]-calls[len(calls)-11])
	})
}

func TestALastAttemptDoesNotWaitForAProbe(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		p := wait.Policy{Timeout: 5 * sec, Grace: 15 * sec, Interval: time.Hour, Throttle: new(wait.Throttle)}
		refuse(t, p.Throttle, 8)
		var waits sync.WaitGroup
		for range 30 {
			waits.Go(func() {
				var e *wait.Error
				if assert.ErrorAs(t, wait.Do(t.Context(), p, tl.failing(errTooMany)), &e) {
					assert.Positive(t, e.Attempts)
				}
			})
		}
		waits.Wait()
	})
}

func TestTheNewestCallerProbesFirst(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		refuse(t, throttle, 8)
		for range 20 {
			go once(t.Context(), throttle, errTooMany)
		}
		time.Sleep(ms)
		start := tl.now()
		once(t.Context(), throttle, nil)
		assert.Equal(t, sec-ms, tl.now()-start)
	})
}

func TestAnOutageEndsWithASlowStart(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		counts := work(t, new(wait.Throttle), 80*sec, func(at time.Duration) bool { return at >= time.Minute })
		assert.Less(t, sum(counts.accepted[:63]), 50)
		assert.Greater(t, counts.accepted[79], 10_000)
	})
}

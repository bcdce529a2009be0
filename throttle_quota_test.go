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

// told makes one attempt, whose reply has the given figures.
func (tl *timeline) told(t *testing.T, throttle *wait.Throttle, remaining int, reset time.Duration, err error) {
	_ = wait.Do(t.Context(), wait.Policy{Attempts: 1, Throttle: throttle}, func(context.Context) error {
		tl.call()
		throttle.SetQuota(remaining, reset)
		return err
	})
}

func TestFiguresThatMeanNothingAreIgnored(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		(*wait.Throttle)(nil).SetQuota(0, time.Hour)
		throttle := new(wait.Throttle)
		throttle.SetQuota(-1, time.Hour)
		throttle.SetQuota(0, -1)
		assert.True(t, isFree(t, throttle))
	})
}

func TestFirstAttemptsWaitOnlyWhenNothingRemains(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for remaining := 3; remaining >= 0; remaining-- {
			tl.told(t, throttle, remaining, 20*sec, nil)
		}
		tl.told(t, throttle, 3, 20*sec, nil)
		tl.told(t, throttle, 2, 20*sec, nil)
		assert.Equal(t, seconds(0, 0, 0, 0, 20, 20), tl.times())
	})
}

func TestPollsSpreadTheLastFifth(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		_ = wait.For(t.Context(), wait.Policy{Interval: 1, Attempts: 21, Throttle: throttle}, func(context.Context) (bool, error) {
			throttle.SetQuota(21-tl.call(), 50*sec-tl.now())
			return false, nil
		})
		calls := tl.times()
		assert.Equal(t, time.Duration(16), calls[16])
		assert.Equal(t, seconds(10, 20, 30, 40), take(4, func() time.Duration { calls = calls[1:]; return calls[16].Round(ms) }))
	})
}

func TestCallsInFlightAndLateRepliesDoNotRaiseTheQuota(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		var waits sync.WaitGroup
		for remaining := range 3 { // the reply of the last call comes first
			waits.Go(func() {
				_ = wait.Do(t.Context(), wait.Policy{Throttle: throttle}, func(context.Context) error {
					time.Sleep(time.Duration(1+remaining) * sec)
					throttle.SetQuota(remaining, 20*sec-tl.now())
					return nil
				})
			})
		}
		waits.Wait()
		tl.told(t, throttle, 2, 20*sec, nil)
		assert.Equal(t, seconds(20), tl.times())
	})
}

func TestAWrongFigureCorrectsItself(t *testing.T) {
	for _, c := range []struct {
		name      string
		remaining int // in the replies after the first
		err       error
		calls     []time.Duration
	}{
		{"about another endpoint", 100, nil, seconds(0, 30, 30, 30)},
		{"that never changes", 0, nil, seconds(0, 30, 30.333, 30.598)},
		{"that is not repeated", -1, nil, seconds(0, 30, 30.333, 30.598)},
		{"but a right one holds", 0, errTooMany, seconds(0, 30, 60, 90)},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			throttle := new(wait.Throttle)
			tl.told(t, throttle, 0, time.Hour, nil)
			for range 3 {
				tl.told(t, throttle, c.remaining, time.Hour, c.err)
			}
			assert.InDeltaSlice(t, c.calls, tl.times(), float64(ms))
		})
	}
}

func TestTheFiguresOfSeveralQuotasHoldNobody(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for _, remaining := range []int{1, 5000, 0, 4999, 0} {
			tl.told(t, throttle, remaining, time.Minute, nil)
		}
		time.Sleep(10 * time.Minute)
		tl.told(t, throttle, 0, time.Minute, nil)
		tl.told(t, throttle, 0, time.Minute, nil)
		assert.Equal(t, seconds(0, 0, 0, 0, 0, 600, 630), tl.times())
	})
}

func TestARefillOrAResetIsNoSignOfAnotherQuota(t *testing.T) {
	for _, c := range []struct {
		name         string
		reset, later time.Duration
		remaining    int
	}{
		{"a bucket refills", 100 * sec, 20 * sec, 29},
		{"a rounded reset is early", 20 * sec, 19 * sec, 100},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			throttle := new(wait.Throttle)
			tl.told(t, throttle, 100, time.Minute, nil)
			tl.told(t, throttle, 10, c.reset, nil)
			time.Sleep(c.later)
			for _, remaining := range []int{c.remaining, 0, 0} {
				tl.told(t, throttle, remaining, time.Minute, nil)
			}
			assert.Equal(t, c.later+30*sec, tl.now())
		})
	}
}

func TestOneCallFindsWhatAResetHasBrought(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		throttle.SetQuota(0, 10*sec)
		var waits sync.WaitGroup
		for range 4 {
			waits.Go(func() {
				_ = wait.Do(t.Context(), wait.Policy{Throttle: throttle}, func(context.Context) error {
					tl.call()
					time.Sleep(100 * ms)
					throttle.SetQuota(100, time.Minute)
					return nil
				})
			})
		}
		waits.Wait()
		assert.Equal(t, seconds(10, 10.1, 10.1, 10.1), tl.times())
	})
}

func TestAnAttemptThatPanicsIsNoLongerInFlight(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for range 3 {
			assert.Panics(t, func() {
				_ = wait.Do(t.Context(), wait.Policy{Throttle: throttle}, func(context.Context) error { panic(errBoom) })
			})
		}
		tl.told(t, throttle, 1, 20*sec, nil)
		tl.told(t, throttle, 0, 20*sec, nil)
		assert.Equal(t, seconds(0, 0), tl.times())
	})
}

func TestAFullSlidingWindowIsStillTrusted(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		tl.told(t, throttle, 9, 5*sec, nil)
		for range 20 {
			tl.told(t, throttle, 0, 5*sec, nil)
		}
		assert.Equal(t, 19*5*sec, tl.now())
	})
}

func TestAnAPIThatOnlyEverSaysNoneIsNotTrusted(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for range 30 {
			tl.told(t, throttle, 0, 5*sec, nil)
		}
		assert.Less(t, tl.now(), 30*sec)
	})
}

func TestATinyQuotaIsIgnored(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for _, remaining := range []int{1, 0, 0} {
			tl.told(t, throttle, remaining, sec, nil)
		}
		assert.Zero(t, tl.now())
	})
}

func TestCallsOfAnEarlierWindowAreNotInFlightAgainstThisOne(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var (
			p       = wait.Policy{Throttle: new(wait.Throttle)}
			callers sync.WaitGroup
		)
		for i := range 300 { // five a second, of a quota of ten
			callers.Go(func() {
				start := tl.now()
				_ = wait.Do(t.Context(), p, func(context.Context) error {
					time.Sleep(2 * sec)
					p.Throttle.SetQuota(9-i%5, sec)
					return nil
				})
				assert.Equal(t, 2*sec, tl.now()-start)
			})
			time.Sleep(200 * ms)
		}
		callers.Wait()
	})
}

func TestALowQuotaAndOtherCallers(t *testing.T) {
	// The quota has fallen from 3,600 to 700, and another call goes out each second.
	busy := func(t *testing.T) *wait.Throttle {
		throttle := new(wait.Throttle)
		throttle.SetQuota(3600, time.Hour)
		go func() {
			_ = wait.For(t.Context(), wait.Policy{Interval: sec}, func(context.Context) (bool, error) {
				new(timeline).told(t, throttle, 700, time.Hour, nil)
				return false, nil
			})
		}()
		time.Sleep(ms)
		return throttle
	}
	scenario(t, "a retry is not held", func(t *testing.T, tl *timeline) {
		p := wait.Policy{Interval: 500 * ms, Throttle: busy(t)}
		require.NoError(t, wait.Do(t.Context(), p, tl.failing(errBoom, errBoom, errBoom, nil)))
		assert.Equal(t, seconds(.001, .501, 1.001, 1.501), tl.times())
	})
	scenario(t, "a poll gets its share", func(t *testing.T, tl *timeline) {
		p := wait.Policy{Interval: ms, Throttle: busy(t)}
		require.NoError(t, wait.For(t.Context(), p, tl.doneOn(4)))
		calls := tl.times()
		assert.InEpsilon(t, time.Hour/700, calls[3]-calls[2], 0.05)
	})
}

func TestAnAnnouncedResetNeedsNoSlowStart(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for range 8 {
			tl.told(t, throttle, 0, 10*sec, errTooMany)
		}
		tl.told(t, throttle, 100, time.Minute, nil)
		assert.True(t, isFree(t, throttle))
	})
}

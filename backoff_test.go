package wait_test

import (
	"context"
	"fmt"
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
	for _, c := range []struct {
		name    string
		backoff wait.Backoff
		want    []time.Duration
	}{
		{"grows for Steps", wait.Backoff{Duration: sec, Factor: 2, Steps: 2}, seconds(1, 2, 4, 4)},
		{
			name:    "stops at Cap",
			backoff: wait.Backoff{Duration: sec, Factor: 3, Steps: 9, Cap: 5 * sec},
			want:    seconds(1, 3, 5, 5),
		},
		{"no Factor", wait.Backoff{Duration: 9 * sec, Steps: 9, Cap: sec}, seconds(9, 9, 9, 9)},
		{"no Steps", wait.Backoff{Duration: sec, Factor: 2, Steps: -1}, seconds(1, 1, 1, 1)},
		{"shrinks", wait.Backoff{Duration: 8 * sec, Factor: 0.5, Steps: 9}, seconds(8, 4, 2, 1)},
		{"negative Factor", wait.Backoff{Duration: sec, Factor: -2, Steps: 9}, seconds(1, 0, 0, 0)},
		{"NaN Factor", wait.Backoff{Duration: sec, Factor: math.NaN(), Steps: 9}, seconds(1, 0, 0, 0)},
		{"negative Duration", wait.Backoff{Duration: -sec, Factor: -2, Steps: 9}, seconds(0, 0, 0, 0)},
	} {
		t.Run(c.name, func(t *testing.T) {
			assert.Equal(t, c.want, take(4, c.backoff.DelayFunc()), c.name)
			assert.Equal(t, c.want, take(4, c.backoff.Step), c.name)
		})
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
	for _, c := range []struct {
		factor float64
		most   time.Duration
	}{
		{0.5, 1500 * ms},
		{0, 2 * sec},
		{-1, 2 * sec},
	} {
		t.Run(fmt.Sprint(c.factor), func(t *testing.T) {
			ds := take(2000, func() time.Duration { return wait.Jitter(sec, c.factor) })
			assert.InDelta(t, sec+25*ms, slices.Min(ds), float64(25*ms))
			assert.InDelta(t, c.most-25*ms, slices.Max(ds), float64(25*ms))
		})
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

func TestDelayFuncUntil(t *testing.T) {
	for _, c := range []struct {
		name               string
		immediate, sliding bool
		calls              []time.Duration
	}{
		{"immediate sliding", true, true, seconds(0, 3, 8, 17)},
		{"immediate", true, false, seconds(0, 2, 6, 14)},
		{"sliding", false, true, seconds(2, 7, 16)},
		{"neither", false, false, seconds(2, 6, 14)},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			delay := wait.Backoff{Duration: 2 * sec, Factor: 2, Steps: 10}.DelayFunc()
			assertBare(t, context.DeadlineExceeded, delay.Until(deadlineIn(t, 20*sec), c.immediate, c.sliding, tl.slow(sec)))
			tl.expect(t, c.calls, 20*sec)
		})
	}
}

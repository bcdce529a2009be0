package wait_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestUntilFamily(t *testing.T) {
	type loop func(context.Context, func())
	withCtx := func(f func()) func(context.Context) { return func(context.Context) { f() } }
	sliding := map[string]loop{
		"Until":            func(ctx context.Context, f func()) { wait.Until(f, 3*sec, ctx.Done()) },
		"UntilWithContext": func(ctx context.Context, f func()) { wait.UntilWithContext(ctx, withCtx(f), 3*sec) },
		"JitterUntil":      func(ctx context.Context, f func()) { wait.JitterUntil(f, 3*sec, 0, true, ctx.Done()) },
		"BackoffUntil": func(ctx context.Context, f func()) {
			wait.BackoffUntil(f, wait.NewJitteredBackoffManager(3*sec, 0, &staleClock{}), true, ctx.Done())
		},
	}
	nonSliding := map[string]loop{
		"NonSlidingUntil":            func(ctx context.Context, f func()) { wait.NonSlidingUntil(f, 3*sec, ctx.Done()) },
		"NonSlidingUntilWithContext": func(ctx context.Context, f func()) { wait.NonSlidingUntilWithContext(ctx, withCtx(f), 3*sec) },
		"BackoffUntilWithContext": func(ctx context.Context, f func()) {
			wait.BackoffUntilWithContext(ctx, withCtx(f), wait.NewJitteredBackoffManager(3*sec, 0, &staleClock{}), false)
		},
	}
	check := func(loops map[string]loop, calls []time.Duration, end time.Duration) {
		for name, run := range loops {
			scenario(t, name, func(t *testing.T, tl *timeline) {
				run(cancelledIn(t, 12500*ms), func() { time.Sleep(nth(seconds(1, 4, 1), tl.call())) })
				tl.expect(t, calls, end)
			})
			scenario(t, name+" already stopped", func(t *testing.T, tl *timeline) {
				run(cancelledIn(t, 0), func() { tl.call() })
				tl.expect(t, seconds(), 0)
			})
		}
	}
	check(sliding, seconds(0, 4, 11), 12500*ms)
	check(nonSliding, seconds(0, 3, 7, 10), 12500*ms)
}

func TestUntilReturnsOnlyWhenItsFunctionHas(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		wait.UntilWithContext(cancelledIn(t, sec), func(context.Context) { tl.call(); time.Sleep(5 * sec) }, 0)
		tl.expect(t, seconds(0), 5*sec)
	})
}

func TestJitterUntilLengthensEachPeriod(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		wait.JitterUntilWithContext(deadlineIn(t, 100*sec), func(context.Context) { tl.call() }, sec, 0.5, true)

		calls, gaps := tl.times(), map[time.Duration]bool{}
		for i := 1; i < len(calls); i++ {
			gaps[calls[i]-calls[i-1]] = true
			assert.InDelta(t, 1250*ms, calls[i]-calls[i-1], float64(250*ms))
		}
		assert.Greater(t, len(gaps), 50)
	})
}

func TestNeverStopLetsVirtualTimePass(t *testing.T) { // K6
	virtual(t, func(t *testing.T, tl *timeline) {
		var g wait.Group
		g.Start(func() {
			wait.Forever(func() {
				if tl.call() == 3 {
					runtime.Goexit()
				}
			}, time.Minute)
		})
		g.Wait()

		tl.expect(t, seconds(0, 60, 120), 2*time.Minute)
		assert.Nil(t, wait.NeverStop)
	})
}

func TestOneValueOnAStopChannelStops(t *testing.T) {
	sendIn := func(d time.Duration) chan struct{} {
		stop := make(chan struct{}, 1)
		time.AfterFunc(d, func() { stop <- struct{}{} })
		return stop
	}
	for when, at := range map[string]time.Duration{"in a pause": 2500 * ms, "in a call": 1200 * ms} {
		end := max(at, 1500*ms)
		scenario(t, "Until "+when, func(t *testing.T, tl *timeline) {
			wait.Until(func() { tl.call(); time.Sleep(1500 * ms) }, 10*sec, sendIn(at))
			tl.expect(t, seconds(0), end)
		})
		scenario(t, "PollImmediateUntil "+when, func(t *testing.T, tl *timeline) {
			assertBare(t, wait.ErrWaitTimeout, wait.PollImmediateUntil(10*sec, plain(tl.slow(1500*ms)), sendIn(at)))
			tl.expect(t, seconds(0), end)
		})
		scenario(t, "PollUntilContextCancel "+when, func(t *testing.T, tl *timeline) {
			ctx, _ := observed(wait.ContextForChannel(sendIn(at)))
			assertBare(t, context.Canceled, wait.PollUntilContextCancel(ctx, 10*sec, true, tl.slow(1500*ms)))
			tl.expect(t, seconds(0), end)
		})
		scenario(t, "For "+when, func(t *testing.T, tl *timeline) {
			err := wait.For(wait.ContextForChannel(sendIn(at)), wait.Policy{Interval: 10 * sec}, tl.slow(1500*ms))
			assertBare(t, context.Canceled, explained(t, err).Cause)
			tl.expect(t, seconds(0), end)
		})
	}
	scenario(t, "PollUntil", func(t *testing.T, tl *timeline) {
		assertBare(t, wait.ErrWaitTimeout, wait.PollUntil(sec, plain(tl.never), sendIn(2500*ms)))
		tl.expect(t, seconds(1, 2), 2500*ms)
	})
}

func TestContextForChannel(t *testing.T) {
	stop := make(chan struct{})
	ctx := wait.ContextForChannel(stop)
	_, hasDeadline := ctx.Deadline()
	assert.False(t, hasDeadline)
	assert.Nil(t, ctx.Value(t))
	require.NoError(t, ctx.Err())

	close(stop)

	<-ctx.Done()
	assertBare(t, context.Canceled, ctx.Err())
}

func TestPanicsPassThroughUntouched(t *testing.T) { // K5
	boom := func(context.Context) (bool, error) { panic(errBoom) }
	for name, f := range map[string]func(){
		"Until":              func() { wait.Until(func() { panic(errBoom) }, sec, nil) },
		"PollImmediate":      func() { _ = wait.PollImmediate(sec, sec, plain(boom)) },
		"PollUntilContext":   func() { _ = wait.PollUntilContextTimeout(t.Context(), sec, sec, true, boom) },
		"ExponentialBackoff": func() { _ = wait.ExponentialBackoff(wait.Backoff{Steps: 1}, plain(boom)) },
		"For":                func() { _ = wait.For(t.Context(), wait.Policy{}, boom) },
	} {
		assert.PanicsWithValue(t, errBoom, f, name)
	}
}

func TestGroupWaitsForAll(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var (
			g     wait.Group
			ended atomic.Int32
		)
		g.Start(func() { time.Sleep(sec); ended.Add(1) })
		g.StartWithChannel(deadlineIn(t, 2*sec).Done(), func(stop <-chan struct{}) { <-stop; ended.Add(1) })
		g.StartWithContext(deadlineIn(t, 3*sec), func(ctx context.Context) { <-ctx.Done(); ended.Add(1) })

		g.Wait()

		assert.EqualValues(t, 3, ended.Load())
		assert.Equal(t, 3*sec, tl.now())
	})
}

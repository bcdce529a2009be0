package wait_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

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

		calls := tl.times()
		gaps := map[time.Duration]bool{}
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

func TestPanicsPassThroughUntouched(t *testing.T) { // K5
	boom := func(context.Context) (bool, error) { panic(errBoom) }
	for _, c := range []struct {
		name string
		f    func()
	}{
		{"Until", func() { wait.Until(func() { panic(errBoom) }, sec, nil) }},
		{"PollImmediate", func() { _ = wait.PollImmediate(sec, sec, plain(boom)) }},
		{"PollUntilContext", func() { _ = wait.PollUntilContextTimeout(t.Context(), sec, sec, true, boom) }},
		{"ExponentialBackoff", func() { _ = wait.ExponentialBackoff(wait.Backoff{Steps: 1}, plain(boom)) }},
		{"For", func() { _ = wait.For(t.Context(), wait.Policy{}, boom) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			assert.PanicsWithValue(t, errBoom, c.f, c.name)
		})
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

package wait_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// How well a Throttle learns a quota is tested in compare/badday_test.go.

// once makes one attempt through throttle, which returns err.
func once(ctx context.Context, throttle *wait.Throttle, err error) {
	_ = wait.Do(ctx, wait.Policy{Attempts: 1, Throttle: throttle}, func(context.Context) error { return err })
}

// turnsIn counts the turns that throttle gives in d to a wait that never pauses.
func turnsIn(t *testing.T, d time.Duration, throttle *wait.Throttle) (n int) {
	p := wait.Policy{Interval: time.Microsecond, Throttle: throttle}
	_ = wait.For(deadlineIn(t, d), p, func(context.Context) (bool, error) { n++; return false, nil })
	return n
}

// isFree reports whether throttle gives many turns at one instant.
func isFree(t *testing.T, throttle *wait.Throttle) bool {
	start := time.Now()
	for range 10 {
		once(t.Context(), throttle, nil)
	}
	return time.Since(start) == 0
}

func TestTurnsAreFirstComeFirstServed(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		var (
			throttle = &wait.Throttle{MaxRate: 1}
			waits    sync.WaitGroup
			got      [5]string
		)
		for i := range got {
			ctx, wake := cancelledIn(t, nth(seconds(9, .5, 9), i+1)), make(chan struct{})
			close(wake)
			waits.Go(func() {
				time.Sleep(time.Duration(i) * ms)
				ctx, events := observed(ctx)
				err := wait.Do(ctx, wait.Policy{Throttle: throttle, Wake: wake, AttemptTimeout: ms}, context.Context.Err)
				got[i] = fmt.Sprint(*events, err)
			})
		}
		waits.Wait()
		assert.Equal(t, [...]string{
			"[attempt 1 at 0s: final] <nil>",
			"[] context canceled after 499ms (0 attempts): still queued behind the API's throttle",
			"[attempt 1 at 998ms: queued for 998ms, final] <nil>",
			"[attempt 1 at 1.997s: queued for 1.997s, final] <nil>",
			"[attempt 1 at 2.996s: queued for 2.996s, final] <nil>",
		}, got)
	})
}

func TestNestedWaitsShareAThrottle(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		p := wait.Policy{Throttle: &wait.Throttle{MaxRate: 2}}
		require.NoError(t, wait.Do(t.Context(), p, func(ctx context.Context) error { return wait.Do(ctx, p, tl.failing(nil)) }))
		tl.expect(t, seconds(.5), 500*ms)
	})
}

func TestARetryAfterHoldsEveryTurn(t *testing.T) {
	for name, c := range map[string]struct{ asked, maxPause, held time.Duration }{
		"as asked":           {30 * sec, forever, 30 * sec},
		"at most 5 minutes":  {time.Hour, forever, 5 * time.Minute},
		"under WithMaxPause": {30 * sec, sec, sec},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			throttle := new(wait.Throttle)
			once(wait.WithMaxPause(t.Context(), c.maxPause), throttle, wait.RetryAfter(c.asked, errBoom))
			once(t.Context(), throttle, nil)
			assert.Equal(t, c.held, tl.now())

			assert.Equal(t, []int{3, 9, 17}, take(3, func() int { return turnsIn(t, sec, throttle) }), "the rate ramps up")
			time.Sleep(20 * sec)
			assert.True(t, isFree(t, throttle))
		})
	}
	scenario(t, "a shorter one does not end it", func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		_ = wait.Do(t.Context(), wait.Policy{Attempts: 1, Throttle: throttle}, func(ctx context.Context) error {
			once(ctx, throttle, wait.RetryAfter(time.Minute, errBoom))
			return wait.RetryAfter(sec, errBoom)
		})
		once(t.Context(), throttle, nil)
		assert.Equal(t, time.Minute, tl.now())
	})
}

func TestStrayRefusalsCostNothing(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for i := range 1000 {
			once(t.Context(), throttle, map[int]error{0: wait.Throttled(errBoom), 1: wait.Transient(errBoom)}[i%50])
		}
		assert.Zero(t, tl.now())
	})
}

func TestABurstOfRefusalsCountsAsOne(t *testing.T) {
	turnsAfter := func(burst int, refusal error) (turns int) {
		virtual(t, func(t *testing.T, _ *timeline) {
			throttle := new(wait.Throttle)
			var waits sync.WaitGroup
			for range burst {
				waits.Go(func() {
					_ = wait.Do(t.Context(), wait.Policy{Attempts: 1, Throttle: throttle}, func(context.Context) error {
						time.Sleep(sec)
						return refusal
					})
				})
			}
			waits.Wait()
			turns = turnsIn(t, 2*sec, throttle)
		})
		return turns
	}
	assert.Equal(t, 11, turnsAfter(5, wait.Throttled(errBoom)))
	assert.Equal(t, 11, turnsAfter(500, wait.Throttled(errBoom)))
	assert.Equal(t, 11, turnsAfter(500, wait.RetryAfter(-1, errBoom)))
}

func TestTheRateFallsWithRefusalsAndRecoversWhileIdle(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		require.Error(t, wait.Do(t.Context(), wait.Policy{Interval: ms, Attempts: 100, Throttle: throttle}, tl.failing(wait.Throttled(errBoom))))
		calls := tl.times()
		assert.Equal(t, 10*sec, (calls[99] - calls[98]).Round(ms), "the lowest rate")

		time.Sleep(5 * time.Minute)
		assert.True(t, isFree(t, throttle))
	})
}

func TestWaitsResumeAtTheLearnedRate(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		throttle := new(wait.Throttle)
		once(t.Context(), throttle, wait.RetryAfter(sec, errBoom))
		turnsIn(t, 6*sec, throttle)
		once(t.Context(), throttle, wait.RetryAfter(time.Minute, errBoom))
		assert.Zero(t, turnsIn(t, time.Minute, throttle))
		assert.Equal(t, []int{36, 36, 37}, take(3, func() int { return turnsIn(t, sec, throttle) }))
	})
}

func TestALastAttemptGoesToTheFront(t *testing.T) {
	for name, c := range map[string]struct {
		policy  wait.Policy
		context time.Duration
		calls   []time.Duration
	}{
		"from the queue, at Timeout":  {wait.Policy{Timeout: 9500 * ms}, time.Hour, seconds(10)},
		"from a pause, at Timeout":    {wait.Policy{Delay: time.Hour, Timeout: 9500 * ms}, time.Hour, seconds(10)},
		"from the queue, last look":   {wait.Policy{Timeout: time.Hour}, 25 * sec, seconds(23)},
		"from a pause, last look":     {wait.Policy{Delay: time.Hour, Timeout: time.Hour}, 25 * sec, seconds(23)},
		"any other waits its turn":    {wait.Policy{Delay: 23 * sec, Timeout: time.Hour}, 25 * sec, seconds()},
		"without grace there is none": {wait.Policy{Timeout: 9500 * ms, Grace: -1}, time.Hour, seconds()},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			c.policy.Throttle = &wait.Throttle{MaxRate: 1}
			for range 100 {
				go once(t.Context(), c.policy.Throttle, nil)
			}
			time.Sleep(ms)
			_ = wait.Do(deadlineIn(t, c.context), c.policy, tl.failing(nil))
			assert.Equal(t, c.calls, tl.times())
			once(t.Context(), c.policy.Throttle, nil)
			assert.Equal(t, time.Duration(100+len(c.calls))*sec, tl.now(), "it has left no ticket behind")
		})
	}
}

func TestAWaitThatEndsInTheQueueSaysWhy(t *testing.T) {
	const queued = "still queued behind the API's throttle: last error: "
	for name, c := range map[string]struct {
		delay time.Duration
		text  string
	}{
		"with the latest refusal": {2 * sec, "timed out after 10s (0 attempts): " + queued + "429"},
		"or its own error":        {0, "timed out after 10s (1 attempt): " + queued + "boom"},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			p := wait.Policy{Delay: c.delay, Interval: 2 * sec, Timeout: 10 * sec, Throttle: new(wait.Throttle)}
			time.AfterFunc(sec, func() { once(t.Context(), p.Throttle, wait.RetryAfter(time.Minute, fmt.Errorf("%d", 429))) })
			assert.EqualError(t, wait.Do(t.Context(), p, tl.failing(errBoom)), c.text)
		})
	}
}

func TestAThrottleOutlivesABubble(t *testing.T) {
	throttle := new(wait.Throttle)
	for range 2 {
		virtual(t, func(t *testing.T, _ *timeline) {
			assert.True(t, isFree(t, throttle))
			time.Sleep(time.Hour)
			once(t.Context(), throttle, wait.RetryAfter(time.Minute, errBoom))
		})
	}
}

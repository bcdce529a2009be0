package wait_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// How well a Throttle learns a quota is tested in compare/internal/sim.

// once makes one attempt through throttle, which returns err.
func once(ctx context.Context, throttle *wait.Throttle, err error) {
	_ = wait.Do(ctx, wait.Policy{Attempts: 1, Throttle: throttle}, func(context.Context) error { return err })
}

// isFree reports whether throttle gives many permits at one instant.
func isFree(t *testing.T, throttle *wait.Throttle) bool {
	start := time.Now()
	for range 10 {
		once(t.Context(), throttle, nil)
	}
	return time.Since(start) == 0
}

func TestNestedWaitsShareAThrottle(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		p := wait.Policy{Throttle: &wait.Throttle{MaxRate: 2}}
		require.NoError(t, wait.Do(t.Context(), p, func(ctx context.Context) error { return wait.Do(ctx, p, tl.failing(nil)) }))
		tl.expect(t, seconds(.5), 500*ms)
	})
}

func TestARetryAfterHoldsOnlyWhoeverGotIt(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := new(wait.Throttle)
		for range 3 {
			go func() {
				_ = wait.Do(t.Context(), wait.Policy{Attempts: 3, Throttle: throttle}, tl.failing(wait.RetryAfter(12*sec, errBoom)))
			}()
		}
		for range 4 {
			time.Sleep(7 * sec)
			assert.True(t, isFree(t, throttle))
		}
		assert.Equal(t, seconds(0, 0, 0, 12, 12, 12, 24, 24, 24), tl.times())
	})
}

func TestAThrottleOutlivesABubble(t *testing.T) {
	throttle := new(wait.Throttle)
	for range 2 {
		virtual(t, func(t *testing.T, _ *timeline) {
			assert.True(t, isFree(t, throttle))
			time.Sleep(time.Hour)
			refuse(t, throttle, 20)
			throttle.SetQuota(0, time.Hour)
		})
	}
}

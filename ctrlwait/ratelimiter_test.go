package ctrlwait_test

import (
	"context"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

func TestRateLimiterNamesABadField(t *testing.T) {
	tests := []struct {
		text   string
		policy wait.Policy
	}{
		{"Interval is negative", wait.Policy{Interval: -1}},
		{"MaxInterval is negative", wait.Policy{MaxInterval: -1}},
		{"MaxInterval is less than Interval", wait.Policy{Interval: 2, MaxInterval: 1}},
		{"Factor must be at least 1", wait.Policy{Factor: math.NaN()}},
		{"Jitter must be between 0 and 1", wait.Policy{Jitter: 2}},
		{"Timeout must not be set", wait.Policy{Timeout: 1}},
	}
	for _, test := range tests {
		t.Run(test.text, func(t *testing.T) {
			assertInvalid(t, "RateLimiter's p: Policy."+test.text, panicOf(func() { ctrlwait.RateLimiter(test.policy) }))
		})
	}
}

func TestRateLimiterCountsEachRequestUntilItIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ctrlwait.RateLimiter(wait.Policy{Interval: time.Second, Factor: 3})
		a := ctrl.Request{NamespacedName: keyA}

		assert.Equal(t, time.Second, l.When(a))
		time.Sleep(time.Second - 1)
		assert.Equal(t, time.Second, l.When(a), "the pause was cut short")
		time.Sleep(time.Second)
		assert.Equal(t, 3*time.Second, l.When(a))
		assert.Equal(t, time.Second, l.When(ctrl.Request{}))
		assert.Equal(t, 3, l.NumRequeues(a))
		l.Forget(a)
		assert.Equal(t, time.Second, l.When(a))
	})
}

func TestEventsDuringAnOutageDoNotDelayTheRecovery(t *testing.T) {
	onRig(t, "20s, with an event each second", setup{}, func(r *rig) {
		start := time.Now()
		recovered := make(chan time.Duration, 1)
		q := r.control(controller.Options{
			RateLimiter: ctrlwait.RateLimiter(wait.Policy{MaxInterval: 15 * time.Minute}),
			Reconciler: reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
				if time.Since(start) < 20*time.Second {
					return ctrl.Result{}, errBoom
				}
				recovered <- time.Since(start)
				return ctrl.Result{}, nil
			}),
		})
		for range 20 {
			q.Add(ctrl.Request{})
			time.Sleep(time.Second)
		}
		assert.Equal(r, 20600*ms, <-recovered)
	})
}

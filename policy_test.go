package wait_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

func TestPolicyPause(t *testing.T) {
	for _, c := range []struct {
		name   string
		policy wait.Policy
		want   []time.Duration
	}{
		{"zero", wait.Policy{}, seconds(.1, .2, .4, .8, 1.6, 3.2, 6.4, 10, 10)},
		{"MaxInterval alone", wait.Policy{MaxInterval: 300 * ms}, seconds(.1, .2, .3, .3)},
		{"under the default", wait.Policy{MaxInterval: 50 * ms}, seconds(.05, .05)},
		{"Factor alone", wait.Policy{Factor: 10}, seconds(.1, 1, 10, 10)},
		{"Interval", wait.Policy{Interval: time.Minute}, seconds(60, 60, 60)},
		{"and MaxInterval", wait.Policy{Interval: sec, MaxInterval: 5 * sec}, seconds(1, 2, 4, 5, 5)},
		{"and Factor", wait.Policy{Interval: sec, Factor: 10}, seconds(1, 10, 100, 1000)},
		{
			name:   "all three",
			policy: wait.Policy{Interval: 2 * sec, MaxInterval: 5 * sec, Factor: 1.5},
			want:   seconds(2, 3, 4.5, 5),
		},
		{"Factor 1", wait.Policy{Interval: sec, MaxInterval: 5 * sec, Factor: 1}, seconds(1, 1, 1)},
	} {
		t.Run(c.name, func(t *testing.T) {
			for i, want := range c.want {
				assert.Equal(t, want, c.policy.Pause(i+1), "%s, attempt %d", c.name, i+1)
			}
		})
	}
}

func TestPolicyPauseAtTheExtremes(t *testing.T) {
	assert.Equal(t, 10*sec, wait.Policy{}.Pause(math.MaxInt))
	assert.Equal(t, 100*ms, wait.Policy{}.Pause(math.MinInt))
	assert.Equal(t, forever, wait.Policy{Interval: sec, Factor: 2}.Pause(100))
	assert.Equal(t, forever, wait.Policy{Interval: sec, Factor: math.Inf(1)}.Pause(2))
	assert.Positive(t, wait.Policy{Interval: forever, Jitter: 1}.Pause(1))
	assert.Zero(t, wait.Policy{Interval: -sec, Jitter: 1}.Pause(1))
}

func TestJitterIsUniformUnderTheCeiling(t *testing.T) {
	const samples, bins = 20_000, 10
	p := wait.Policy{Interval: sec, MaxInterval: 20 * sec, Jitter: 0.5}
	ds := take(samples, func() time.Duration { return p.Pause(50) })
	assert.GreaterOrEqual(t, slices.Min(ds), 10*sec)
	assert.LessOrEqual(t, slices.Max(ds), 20*sec)

	var counts [bins]int
	for _, d := range ds {
		counts[min(d/sec-10, bins-1)]++
	}
	for _, n := range counts {
		assert.InDelta(t, samples/bins, n, 300, "%v", counts) // seven standard deviations
	}
}

func TestJitterNeverTruncatesToZero(t *testing.T) {
	ds := take(1000, func() time.Duration { return wait.Policy{Interval: 2, Jitter: 1}.Pause(1) })
	assert.Equal(t, time.Duration(1), slices.Min(ds))
	assert.Equal(t, time.Duration(2), slices.Max(ds))
}

func TestBadPoliciesAreRefused(t *testing.T) {
	for _, c := range []struct {
		field    string
		policies []wait.Policy
	}{
		{"Delay", []wait.Policy{{Delay: -1}}},
		{"Interval", []wait.Policy{{Interval: -1}}},
		{"MaxInterval", []wait.Policy{{MaxInterval: -1}, {Interval: 2, MaxInterval: 1}}},
		{"Factor", []wait.Policy{{Factor: 0.5}, {Factor: -2}, {Factor: math.NaN()}}},
		{"Jitter", []wait.Policy{{Jitter: -0.1}, {Jitter: 1.1}, {Jitter: math.NaN()}}},
		{"Attempts", []wait.Policy{{Attempts: -1}}},
		{"AttemptTimeout", []wait.Policy{{AttemptTimeout: -1}}},
		{"MaxConsecutiveErrors", []wait.Policy{{MaxConsecutiveErrors: -1}}},
		{
			field:    "Throttle.MaxRate",
			policies: []wait.Policy{{Throttle: &wait.Throttle{MaxRate: -1}}, {Throttle: &wait.Throttle{MaxRate: math.NaN()}}},
		},
	} {
		t.Run(c.field, func(t *testing.T) {
			for _, p := range c.policies {
				assertInvalid(t, "Policy."+c.field, wait.For(t.Context(), p, func(context.Context) (bool, error) {
					t.Errorf("an attempt was made with %+v", p)
					return true, nil
				}))
			}
		})
	}
}

func TestNilCallbacksAreRefused(t *testing.T) {
	ctx := t.Context()
	p := wait.Policy{}
	assertInvalid(t, "check", wait.For(ctx, p, nil))
	assertInvalid(t, "try", wait.Do(ctx, p, nil))
	_, err := wait.ForValue[int](ctx, p, nil)
	assertInvalid(t, "check", err)
	_, err = wait.DoValue[int](ctx, p, nil)
	assertInvalid(t, "try", err)
	_, err = wait.ForState[int](ctx, p, wait.States[string]{Gone: true}, nil)
	assertInvalid(t, "refresh", err)
}

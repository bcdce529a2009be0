package compare

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	kwait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/wait/wait"
)

// marked tells a wait what an error of the cloud means.
func marked(err error) error {
	switch r, refused := err.(refusal); {
	case r.retryAfter > 0:
		return wait.RetryAfter(r.retryAfter, err)
	case refused:
		return wait.Throttled(err)
	case err == errUnavailable:
		return wait.Transient(err)
	}
	return err
}

func forState(ctx context.Context, p wait.Policy, get func(context.Context) (bool, error)) error {
	p.Timeout = waitTimeout
	_, err := wait.ForState(ctx, p, wait.States[string]{Target: ready}, func(ctx context.Context) (bool, string, error) {
		done, err := get(ctx)
		return done, state(done), marked(err)
	})
	return err
}

func withThrottle(name string, throttle func() *wait.Throttle) client {
	return client{name, func(c *cloud) func(context.Context, int) error {
		p := wait.Policy{Interval: pollInterval, AttemptTimeout: callTimeout, Throttle: throttle()}
		return func(ctx context.Context, id int) error {
			return forState(ctx, p, func(ctx context.Context) (bool, error) { return c.get(ctx, id) })
		}
	}}
}

var (
	throttled   = withThrottle("ForState, Throttle", func() *wait.Throttle { return new(wait.Throttle) })
	unthrottled = withThrottle("ForState alone", func() *wait.Throttle { return nil })

	batched = client{"ForState, Batch, Throttle", func(c *cloud) func(context.Context, int) error {
		batch := &wait.Batch[int, bool]{
			Interval: pollInterval, MaxKeys: 100, FetchTimeout: callTimeout, Concurrency: 4, Throttle: new(wait.Throttle),
			SplitOn: func(err error) bool { return errors.Is(err, errBadID) },
			Fetch: func(ctx context.Context, ids []int) (map[int]bool, error) {
				reply, err := c.list(ctx, ids)
				return reply, marked(err)
			},
		}
		return func(ctx context.Context, id int) error {
			return forState(ctx, wait.Policy{Interval: pollInterval / 5}, func(ctx context.Context) (bool, error) { return batch.Get(ctx, id) })
		}
	}}

	// oracle is the best that pacing can do: it is told the quota.
	oracle = client{"x/time/rate, told the quota", func(c *cloud) func(context.Context, int) error {
		limiter := rate.NewLimiter(c.bucket.Limit(), c.burst)
		return func(ctx context.Context, id int) error {
			return forState(ctx, wait.Policy{Interval: pollInterval}, func(ctx context.Context) (bool, error) {
				if err := limiter.Wait(ctx); err != nil {
					return false, err
				}
				done, err := c.getInTime(ctx, id)
				return done, mayPass(err)
			})
		}
	}}
)

// getInTime gives a peer's calls the same limit as ours.
func (c *cloud) getInTime(ctx context.Context, id int) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.get(ctx, id)
}

// mayPass drops an error that the next poll may not get.
func mayPass(err error) error {
	if err == errBadID {
		return err
	}
	return nil
}

// polling makes a client of a retry library: it polls, and the library retries
// each call that fails.
func polling(name string, retrying func(*cloud) func(context.Context, int) (bool, error)) client {
	return client{name, func(c *cloud) func(context.Context, int) error {
		get := retrying(c)
		return func(ctx context.Context, id int) error {
			ctx, cancel := context.WithTimeout(ctx, waitTimeout)
			defer cancel()
			return wait.For(ctx, wait.Policy{Interval: pollInterval}, func(ctx context.Context) (bool, error) { return get(ctx, id) })
		}
	}}
}

var peers = []client{
	{"Terraform StateChangeConf", func(c *cloud) func(context.Context, int) error {
		return func(ctx context.Context, id int) error {
			conf := retry.StateChangeConf{Target: ready, Pending: pending, PollInterval: pollInterval, Timeout: waitTimeout,
				Refresh: func() (any, string, error) {
					done, err := c.getInTime(ctx, id)
					return id, state(done), mayPass(err)
				}}
			_, err := conf.WaitForStateContext(ctx)
			return err
		}
	}},
	polling("Kubernetes ExponentialBackoff", func(c *cloud) func(context.Context, int) (bool, error) {
		// No Cap, since reaching it would end the retries.
		backoff := kwait.Backoff{Duration: sec, Factor: 1.5, Jitter: 1, Steps: math.MaxInt}
		return func(ctx context.Context, id int) (done bool, _ error) {
			err := kwait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (_ bool, err error) {
				done, err = c.getInTime(ctx, id)
				return err == nil, mayPass(err)
			})
			return done, err
		}
	}),
	polling("cenkalti/backoff", func(c *cloud) func(context.Context, int) (bool, error) {
		return func(ctx context.Context, id int) (bool, error) {
			return cenkalti.Retry(ctx, func() (bool, error) {
				done, err := c.getInTime(ctx, id)
				if r, _ := err.(refusal); r.retryAfter > 0 {
					err = cenkalti.RetryAfter(r.retryAfter, err)
				} else if err == errBadID {
					err = cenkalti.Permanent(err)
				}
				return done, err
			}, cenkalti.WithMaxElapsedTime(0))
		}
	}),
	polling("failsafe-go, adaptive throttler", func(c *cloud) func(context.Context, int) (bool, error) {
		executor := failsafe.With[bool](
			retrypolicy.NewBuilder[bool]().WithMaxRetries(-1).AbortOnErrors(errBadID).WithBackoff(sec, time.Minute).WithJitterFactor(0.25).
				WithDelayFunc(func(exec failsafe.ExecutionAttempt[bool]) time.Duration {
					if r, _ := exec.LastError().(refusal); r.retryAfter > 0 {
						return r.retryAfter
					}
					return -1 // as WithBackoff says
				}).Build(),
			adaptivethrottler.NewBuilder[bool]().HandleErrorTypes(refusal{}).Build(),
		)
		return func(ctx context.Context, id int) (bool, error) {
			return executor.WithContext(ctx).Get(func() (bool, error) { return c.getInTime(ctx, id) })
		}
	}),
}

// quotaDay has a bucket that holds a second of its quota.
func quotaDay(waits int, quota float64) day {
	return day{waits: waits, quota: quota, burst: int(quota), spread: 30 * sec, latency: 50 * ms}
}

func quotaDays() (days []day) {
	for _, d := range []day{quotaDay(1000, 10), quotaDay(300, 25), quotaDay(60, 2)} {
		told := d
		told.retryAfter = true
		days = append(days, d, told)
	}
	return days
}

func (d day) String() string {
	s := fmt.Sprintf("%d waits, %v calls/s", d.waits, d.quota)
	if d.retryAfter {
		s += ", Retry-After"
	}
	return s
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// The targets must not hang on the shape of the API's bucket. The mean delay of
// 60 waits is too noisy to compare, so each day is lived until 1,000 have run.
func TestBadDayQuota(t *testing.T) {
	for name, vary := range map[string]func(*day){
		"as published": func(*day) {},
		"all at once":  func(d *day) { d.spread, d.latency = ms, 0 },
		"deep bucket":  func(d *day) { d.burst *= 5 },
		"slow replies": func(d *day) { d.latency = 300 * ms },
	} {
		for _, d := range quotaDays() {
			vary(&d)
			var (
				refused     float64
				delay, best time.Duration
			)
			for seed := 0; seed*d.waits < 1000; seed++ {
				ours := d.live(seed, throttled)
				assert.Zero(t, ours.failed)
				refused, delay, best = max(refused, ours.refusedShare()), delay+ours.delay, best+d.live(seed, oracle).delay
			}
			t.Logf("%s: %v: at most %.1f%% refused; %.2f of the delay of x/time/rate", name, d, 100*refused, ratio(delay, best))
			assert.LessOrEqual(t, refused, 0.08, "%s: %v", name, d)
			assert.LessOrEqual(t, ratio(delay, best), 1.25, "%s: %v", name, d)
		}
	}
}

func TestBadDayStrayRefusals(t *testing.T) {
	for _, waits := range []int{1000, 300, 60} {
		d := quotaDay(waits, 0)
		d.strays = 0.01
		ours, free := d.live(1, throttled), d.live(1, unthrottled)
		t.Logf("%d waits: delay %.2fs, and %.2fs without a Throttle", waits, ours.delay.Seconds(), free.delay.Seconds())
		assert.LessOrEqual(t, ratio(ours.delay, free.delay), 1.25)
	}
}

func TestBadDayQuotaLifted(t *testing.T) {
	for _, d := range quotaDays() {
		d.liftedAt = 2 * time.Minute
		ours := d.live(1, throttled)
		t.Logf("%v: delay %.1fs", d, ours.delay.Seconds())
		assert.Less(t, ours.delay, 8*sec, d)
	}
}

// TestBadDayPeers prints the tables of docs/performance.md. The peers' jitter
// takes no seed, so their figures vary a little.
func TestBadDayPeers(t *testing.T) {
	clients := append([]client{throttled, unthrottled, oracle}, peers...)
	var table strings.Builder
	for _, d := range quotaDays() {
		fmt.Fprintf(&table, "\n| %v |", d)
		for _, c := range clients {
			result := d.live(1, c)
			fmt.Fprintf(&table, " %.0f%%, %.0fs |", 100*result.refusedShare(), result.delay.Seconds())
			if result.failed > 0 {
				fmt.Fprintf(&table, " (%s: %d failed)", c.name, result.failed)
			}
		}
	}
	t.Log(table.String())

	combined := quotaDay(1000, 10)
	combined.hangs, combined.outages, combined.badIDEvery = 0.01, 0.02, 200
	clients = append([]client{batched}, clients...)
	tabs := make([]tab, len(clients))
	table.Reset()
	for i, c := range clients {
		tabs[i] = combined.live(1, c)
		fmt.Fprintf(&table, "\n| %s | %v |", c.name, tabs[i])
	}
	t.Log(table.String())
	if *update {
		require.NoError(t, os.WriteFile("../docs/badday.svg", []byte(drawBadDay(clients, tabs)), 0o644))
	}

	for seed := range 5 {
		combined.retryAfter = seed%2 == 0
		assert.Zero(t, combined.live(seed, batched).failed, "seed %d", seed)
	}
}

// drawBadDay draws each client's calls, served and refused, and its delay.
func drawBadDay(clients []client, tabs []tab) string {
	var svg strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	var most tab
	for _, t := range tabs {
		most.calls, most.delay = max(most.calls, t.calls), max(most.delay, t.delay)
	}
	height := 70 + 28*len(tabs)
	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 %d" font-family="sans-serif" font-size="13">`, height)
	add(`<rect width="820" height="%d" fill="white"/>`, height)
	add(`<text x="410" y="22" font-size="15" text-anchor="middle">1,000 waits on a bad day (less is better)</text>`)
	add(`<text x="230" y="48">API calls: <tspan fill="#0369a1">served</tspan> and <tspan fill="#c2410c">refused</tspan></text>`)
	add(`<text x="590" y="48">mean delay in noticing</text>`)
	for i, t := range tabs {
		y := 60 + 28*i
		served, all, delay := 290*(t.calls-t.refused)/most.calls, 290*t.calls/most.calls, 170*t.delay/most.delay
		add(`<text x="220" y="%d" text-anchor="end">%s</text>`, y+14, clients[i].name)
		add(`<rect x="230" y="%d" width="%d" height="18" fill="#c2410c"/><rect x="230" y="%[1]d" width="%[3]d" height="18" fill="#0369a1"/>`, y, all, served)
		add(`<text x="%d" y="%d">%d</text>`, 236+all, y+14, t.calls)
		add(`<rect x="590" y="%d" width="%d" height="18" fill="#64748b"/><text x="%d" y="%d">%.0fs</text>`, y, delay, 596+delay, y+14, t.delay.Seconds())
	}
	add(`</svg>`)
	return svg.String()
}

package compare

import (
	"cmp"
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

// await waits for a resource with p, or retries a call of the job until it works.
func (c *cloud) await(ctx context.Context, p wait.Policy, id int, get func(context.Context) (bool, error)) error {
	if id < c.waits {
		p.Interval = cmp.Or(c.interval, pollInterval)
		return forState(ctx, p, get)
	}
	p.Timeout = cmp.Or(c.jobTimeout, waitTimeout)
	return wait.Do(ctx, p, func(ctx context.Context) error {
		_, err := get(ctx)
		return marked(err)
	})
}

func withThrottle(name string, throttle func() *wait.Throttle) client {
	return client{name, func(c *cloud) func(context.Context, int) error {
		p := wait.Policy{Throttle: throttle()}
		if c.hangs > 0 {
			p.AttemptTimeout = callTimeout
		}
		return func(ctx context.Context, id int) error {
			return c.await(ctx, p, id, func(ctx context.Context) (bool, error) { return c.get(ctx, id, p.Throttle) })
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
				reply, err := c.list(ctx, ids, nil)
				return reply, marked(err)
			},
		}
		return func(ctx context.Context, id int) error {
			return forState(ctx, wait.Policy{Interval: pollInterval / 5}, func(ctx context.Context) (bool, error) { return batch.Get(ctx, id) })
		}
	}}

	// oracle is the best that pacing can do: it is told the quota.
	oracle = client{"x/time/rate, told the quota", func(c *cloud) func(context.Context, int) error {
		limiter := rate.NewLimiter(rate.Limit(c.quota), max(c.burst, 1))
		return func(ctx context.Context, id int) error {
			return c.await(ctx, wait.Policy{}, id, func(ctx context.Context) (bool, error) {
				if err := limiter.Wait(ctx); err != nil {
					return false, err
				}
				done, err := c.getInTime(ctx, id)
				if err == context.DeadlineExceeded {
					err = wait.Transient(err)
				}
				return done, err
			})
		}
	}}
)

// getInTime gives a peer's calls the same limit as ours.
func (c *cloud) getInTime(ctx context.Context, id int) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout+2*c.latency)
	defer cancel()
	return c.get(ctx, id, nil)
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
func quotaDay(waits int, quota float64) day { return onBucket(quota, int(quota)).polled(waits) }

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// TestBadDayPeers prints the tables of docs/performance.md. The peers' jitter
// takes no seed, so their figures vary a little.
func TestBadDayPeers(t *testing.T) {
	clients := append([]client{throttled, unthrottled, oracle}, peers...)
	var table strings.Builder
	for _, d := range []day{quotaDay(1000, 10), quotaDay(1000, 10).saying(sec), quotaDay(300, 25), quotaDay(300, 25).saying(sec), quotaDay(60, 2), quotaDay(60, 2).saying(sec)} {
		fmt.Fprintf(&table, "\n| %d waits, %v calls/s, Retry-After %v |", d.waits, d.quota, d.retryAfter)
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
	combined.hangs, combined.errors, combined.badIDEvery = 0.01, 0.02, 200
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
		combined.retryAfter = time.Duration(seed%2) * sec
		assert.Zero(t, combined.live(seed, batched).failed, "seed %d", seed)
	}
}

func drawBadDay(clients []client, tabs []tab) string {
	columns := []barColumn{{title: "API calls"}, {title: "of which refused"}, {title: "mean delay in noticing", unit: "s"}}
	var names []string
	for i, t := range tabs {
		names = append(names, clients[i].name)
		for j, n := range []int{t.calls, t.refused, int(t.delay.Round(sec) / sec)} {
			columns[j].values = append(columns[j].values, n)
		}
	}
	return drawBars("1,000 waits on a bad day (less is better)", names, columns)
}

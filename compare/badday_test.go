package compare

import (
	"context"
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
	kwait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/wait/wait"
	"github.com/wait/wait/compare/internal/sim"
)

// mayPass drops an error that the next poll may not get.
func mayPass(err error) error {
	if err == sim.ErrBadID {
		return err
	}
	return nil
}

// polling makes a client of a retry library: it polls, and the library retries
// each call that fails.
func polling(name string, retrying func(*sim.API) func(context.Context, int) (bool, error)) sim.Client {
	return sim.Client{Name: name, New: func(c *sim.API) func(context.Context, int) error {
		get := retrying(c)
		return func(ctx context.Context, id int) error {
			ctx, cancel := context.WithTimeout(ctx, sim.WaitTimeout)
			defer cancel()
			return wait.For(ctx, wait.Policy{Interval: sim.PollInterval}, func(ctx context.Context) (bool, error) { return get(ctx, id) })
		}
	}}
}

var peers = []sim.Client{
	{Name: "Terraform StateChangeConf", New: func(c *sim.API) func(context.Context, int) error {
		return func(ctx context.Context, id int) error {
			conf := retry.StateChangeConf{Target: ready, Pending: pending, PollInterval: sim.PollInterval, Timeout: sim.WaitTimeout,
				Refresh: func() (any, string, error) {
					done, err := c.GetInTime(ctx, id)
					return id, state(done), mayPass(err)
				}}
			_, err := conf.WaitForStateContext(ctx)
			return err
		}
	}},
	polling("Kubernetes ExponentialBackoff", func(c *sim.API) func(context.Context, int) (bool, error) {
		// No Cap, since reaching it would end the retries.
		backoff := kwait.Backoff{Duration: sec, Factor: 1.5, Jitter: 1, Steps: math.MaxInt}
		return func(ctx context.Context, id int) (done bool, _ error) {
			err := kwait.ExponentialBackoffWithContext(ctx, backoff, func(ctx context.Context) (_ bool, err error) {
				done, err = c.GetInTime(ctx, id)
				return err == nil, mayPass(err)
			})
			return done, err
		}
	}),
	polling("cenkalti/backoff", func(c *sim.API) func(context.Context, int) (bool, error) {
		return func(ctx context.Context, id int) (bool, error) {
			return cenkalti.Retry(ctx, func() (bool, error) {
				done, err := c.GetInTime(ctx, id)
				if r, _ := err.(sim.Refusal); r.RetryAfter > 0 {
					err = cenkalti.RetryAfter(r.RetryAfter, err)
				} else if err == sim.ErrBadID {
					err = cenkalti.Permanent(err)
				}
				return done, err
			}, cenkalti.WithMaxElapsedTime(0))
		}
	}),
	polling("failsafe-go, adaptive throttler", func(c *sim.API) func(context.Context, int) (bool, error) {
		executor := failsafe.With[bool](
			retrypolicy.NewBuilder[bool]().WithMaxRetries(-1).AbortOnErrors(sim.ErrBadID).WithBackoff(sec, time.Minute).WithJitterFactor(0.25).
				WithDelayFunc(func(exec failsafe.ExecutionAttempt[bool]) time.Duration {
					if r, _ := exec.LastError().(sim.Refusal); r.RetryAfter > 0 {
						return r.RetryAfter
					}
					return -1 // as WithBackoff says
				}).Build(),
			adaptivethrottler.NewBuilder[bool]().HandleErrorTypes(sim.Refusal{}).Build(),
		)
		return func(ctx context.Context, id int) (bool, error) {
			return executor.WithContext(ctx).Get(func() (bool, error) { return c.GetInTime(ctx, id) })
		}
	}),
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

// TestBadDayPeers prints the tables of docs/performance.md. The peers' jitter
// takes no seed, so their figures vary a little.
func TestBadDayPeers(t *testing.T) {
	clients := append([]sim.Client{sim.Throttled, sim.Unthrottled, sim.Oracle}, peers...)
	var table strings.Builder
	var days []sim.Day
	for _, d := range []sim.Day{sim.QuotaDay(1000, 10), sim.QuotaDay(300, 25), sim.QuotaDay(60, 2)} {
		days = append(days, d)
		d.RetryAfter = sec
		days = append(days, d)
	}
	for _, d := range days {
		fmt.Fprintf(&table, "\n| %d waits, %v calls/s, Retry-After %v |", d.Waits, d.Quota, d.RetryAfter)
		for _, c := range clients {
			result := d.Run(t, 1, c)
			fmt.Fprintf(&table, " %.0f%%, %.0fs |", 100*result.RefusedShare(), result.Delay.Seconds())
			if result.Failed > 0 {
				fmt.Fprintf(&table, " (%s: %d failed)", c.Name, result.Failed)
			}
		}
	}
	t.Log(table.String())

	combined := sim.QuotaDay(1000, 10)
	combined.Hangs = 0.01
	combined.Errors = 0.02
	combined.BadIDEvery = 200
	clients = append([]sim.Client{sim.Batched}, clients...)
	results := make([]sim.Result, len(clients))
	table.Reset()
	for i, c := range clients {
		results[i] = combined.Run(t, 1, c)
		fmt.Fprintf(&table, "\n| %s | %v |", c.Name, results[i])
	}
	t.Log(table.String())
	if *update {
		require.NoError(t, os.WriteFile("../docs/badday.svg", []byte(drawBadDay(clients, results)), 0o644))
	}

	for seed := range 5 {
		combined.RetryAfter = time.Duration(seed%2) * sec
		assert.Zero(t, combined.Run(t, seed, sim.Batched).Failed, "seed %d", seed)
	}
}

func drawBadDay(clients []sim.Client, results []sim.Result) string {
	columns := []barColumn{{title: "API calls"}, {title: "of which refused"}, {title: "mean delay in noticing", unit: "s"}}
	var names []string
	for i, t := range results {
		names = append(names, clients[i].Name)
		for j, n := range []int{t.Calls, t.Refused, int(t.Delay.Round(sec) / sec)} {
			columns[j].values = append(columns[j].values, n)
		}
	}
	return drawBars("1,000 waits on a bad day (less is better)", names, columns)
}

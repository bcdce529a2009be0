// Package sim simulates an API that refuses, hangs and fails, and clients that
// work against it, in virtual time. It needs none of the peers' SDKs.
package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// The settings that all clients share.
const (
	PollInterval = 5 * time.Second
	CallTimeout  = 10 * time.Second
	WaitTimeout  = 20 * time.Minute
)

// Truthful is the RetryAfter that names the time until a call would be accepted.
const Truthful time.Duration = -1

// A Day describes a simulated API, and the work that a client has to do on it.
type Day struct {
	Limits       []Limit
	RetryAfter   time.Duration // what each refusal says, or Truthful; 0: nothing
	ReportsQuota bool          // the client passes the API's figures to SetQuota
	Latency      time.Duration // of a reply, give or take a fifth; 0: 50ms
	RefusedIn    time.Duration // the latency of a refusal, if that differs

	Hangs      float64 // the share of calls that hang
	Errors     float64 // the share of calls that get a 503
	BadIDEvery int

	// Quota and Burst are what a limiter that is told the quota is given.
	Quota float64
	Burst int

	// The waits poll resources that are ready after 1 to 10 minutes.
	Waits    int
	Stuck    int           // the first waits, which are not measured
	Spread   time.Duration // within which the waits start; 0: 30s
	Interval time.Duration // between polls; 0: PollInterval

	// A job makes calls, each retried until it works, from some workers.
	Calls      int
	Workers    int
	JobStart   time.Duration
	JobTimeout time.Duration // for each call; 0: WaitTimeout

	Processes int // among which the waits and workers are shared out; 0: one
}

// On returns a day whose API has the given limits.
func On(limits ...Limit) Day { return Day{Limits: limits} }

// OnBucket returns a day whose API has a token bucket.
func OnBucket(rate float64, depth int) Day {
	return Day{Limits: []Limit{Bucket(rate, depth)}, Quota: rate, Burst: depth}
}

// QuotaDay has some waits poll a bucket that holds a second of its quota.
func QuotaDay(waits int, quota float64) Day {
	d := OnBucket(quota, int(quota))
	d.Waits = waits
	return d
}

// A Result is how a client's day went.
type Result struct {
	Calls    int
	Refused  int
	Unwarned int // refusals of an opening burst, which nothing could foresee
	Failed   int // waits for a good id, and calls of the job

	// Delay is the time that the job took. Without a job, it is the mean time from
	// readiness to the return of a wait. A wait that failed counts to its timeout.
	Delay time.Duration
}

// RefusedShare returns the share of calls that were refused.
func (r Result) RefusedShare() float64 { return float64(r.Refused) / float64(r.Calls) }

// AvoidableShare is RefusedShare without the unwarned refusals.
func (r Result) AvoidableShare() float64 {
	return float64(r.Refused-r.Unwarned) / float64(r.Calls-r.Unwarned)
}

func (r Result) String() string {
	return fmt.Sprintf("%d | %.1f%% | %d | %.1fs", r.Calls, 100*r.RefusedShare(), r.Failed, r.Delay.Seconds())
}

// Run has the client live through the day, in virtual time.
func (d Day) Run(t *testing.T, seed int, client Client) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		r := run{t: t, api: d.Open(seed)}
		for range max(d.Processes, 1) {
			r.processes = append(r.processes, client.New(r.api))
		}
		r.startWaits()
		r.startJob()
		r.workers.Wait()
		time.Sleep(time.Hour) // for calls that a client has abandoned

		result = Result{
			Calls:    r.api.Served + r.api.Refused,
			Refused:  r.api.Refused,
			Unwarned: r.api.unwarned,
			Failed:   r.failed,
			Delay:    r.jobTime,
		}
		if d.Calls == 0 {
			result.Delay = r.delays / time.Duration(d.Waits-r.unmeasured)
		}
	})
	return result
}

// A run is a Day in progress.
type run struct {
	t         *testing.T
	api       *API
	processes []func(ctx context.Context, id int) error
	workers   sync.WaitGroup

	mu         sync.Mutex
	failed     int
	unmeasured int
	delays     time.Duration
	jobTime    time.Duration
}

func (r *run) startWaits() {
	a := r.api
	starts := make([]time.Duration, a.Waits)
	for id := range starts {
		starts[id] = time.Duration(a.rand.Int64N(int64(cmp.Or(a.Spread, 30*time.Second))))
		takes := time.Minute + time.Duration(a.rand.Int64N(int64(9*time.Minute)))
		a.readyAt[id] = a.Start.Add(starts[id] + takes)
	}
	for id, start := range starts {
		r.workers.Go(func() {
			time.Sleep(start)
			r.await(id, id)
		})
	}
}

func (r *run) startJob() {
	a := r.api
	ids := make(chan int, a.Calls)
	for i := range a.Calls {
		ids <- a.Waits + i
	}
	close(ids)
	for worker := range a.Workers {
		r.workers.Go(func() {
			time.Sleep(a.JobStart)
			for id := range ids {
				r.await(worker, id)
			}
		})
	}
}

// await has a worker wait for one resource, and records how that went.
func (r *run) await(worker, id int) {
	a := r.api
	end := time.Now().Add(WaitTimeout)
	err := r.processes[worker%len(r.processes)](r.t.Context(), id)
	if err == nil {
		end = time.Now()
	}
	if a.isBad(id) && !errors.Is(err, ErrBadID) {
		r.t.Errorf("the wait for a bad id returned %v", err)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case a.isBad(id) || id < a.Stuck:
		r.unmeasured++
		return
	case id >= a.Waits:
		r.jobTime = time.Since(a.Start) - a.JobStart
	default:
		r.delays += end.Sub(a.readyAt[id])
	}
	if err != nil {
		r.failed++
	}
}

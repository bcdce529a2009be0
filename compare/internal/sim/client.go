package sim

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/time/rate"

	"github.com/wait/wait"
)

// A Client is one way to wait.
type Client struct {
	Name string
	// New makes what the waits of one process share, and returns its wait for one
	// resource. The resources of a job come after those of the waits, and are ready.
	New func(*API) func(ctx context.Context, id int) error
}

// The clients that use package wait.
var (
	Throttled   = Client{"ForState, Throttle", func(a *API) func(context.Context, int) error { return a.awaitWith(new(wait.Throttle)) }}
	Unthrottled = Client{"ForState alone", func(a *API) func(context.Context, int) error { return a.awaitWith(nil) }}
	Batched     = Client{"ForState, Batch, Throttle", newBatched}

	// Oracle is the best that pacing can do: it is told the quota.
	Oracle = Client{"x/time/rate, told the quota", newOracle}
)

func (a *API) awaitWith(throttle *wait.Throttle) func(context.Context, int) error {
	p := wait.Policy{Throttle: throttle}
	if a.Hangs > 0 {
		p.AttemptTimeout = CallTimeout
	}
	return func(ctx context.Context, id int) error {
		return a.await(ctx, p, id, func(ctx context.Context) (bool, error) { return a.Get(ctx, id, throttle) })
	}
}

func newBatched(a *API) func(context.Context, int) error {
	batch := &wait.Batch[int, bool]{
		Fetch: func(ctx context.Context, ids []int) (map[int]bool, error) {
			reply, err := a.List(ctx, ids, nil)
			return reply, marked(err)
		},
		Interval:     PollInterval,
		MaxKeys:      100,
		FetchTimeout: CallTimeout,
		SplitOn:      func(err error) bool { return errors.Is(err, ErrBadID) },
		Throttle:     new(wait.Throttle),
	}
	return func(ctx context.Context, id int) error {
		p := wait.Policy{Interval: PollInterval / 5}
		return poll(ctx, p, func(ctx context.Context) (bool, error) { return batch.Get(ctx, id) })
	}
}

func newOracle(a *API) func(context.Context, int) error {
	limiter := rate.NewLimiter(rate.Limit(a.Quota), max(a.Burst, 1))
	return func(ctx context.Context, id int) error {
		return a.await(ctx, wait.Policy{}, id, func(ctx context.Context) (bool, error) {
			if err := limiter.Wait(ctx); err != nil {
				return false, err
			}
			done, err := a.GetInTime(ctx, id)
			if err == context.DeadlineExceeded {
				err = wait.Transient(err)
			}
			return done, err
		})
	}
}

// GetInTime is Get with the limit that our own clients put on a call.
func (a *API) GetInTime(ctx context.Context, id int) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout+2*a.Latency)
	defer cancel()
	return a.Get(ctx, id, nil)
}

// await polls a resource with p, or retries a call of the job until it works.
func (a *API) await(ctx context.Context, p wait.Policy, id int, get func(context.Context) (bool, error)) error {
	if id < a.Waits {
		p.Interval = cmp.Or(a.Interval, PollInterval)
		return poll(ctx, p, get)
	}
	p.Timeout = cmp.Or(a.JobTimeout, WaitTimeout)
	return wait.Do(ctx, p, func(ctx context.Context) error {
		_, err := get(ctx)
		return marked(err)
	})
}

func poll(ctx context.Context, p wait.Policy, get func(context.Context) (bool, error)) error {
	p.Timeout = WaitTimeout
	_, err := wait.ForState(ctx, p, wait.States[bool]{Target: []bool{true}}, func(ctx context.Context) (bool, bool, error) {
		ready, err := get(ctx)
		return ready, ready, marked(err)
	})
	return err
}

// marked tells a wait what an error of the API means.
func marked(err error) error {
	if refusal, ok := err.(Refusal); ok {
		return wait.RetryAfter(refusal.RetryAfter, err)
	}
	if err == ErrUnavailable {
		return wait.Transient(err)
	}
	return err
}

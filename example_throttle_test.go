package wait_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wait/wait"
)

func ExampleThrottle() {
	type reply struct {
		Status     int
		RetryAfter time.Duration
	}
	replies := []reply{{Status: 429}, {Status: 503}, {429, time.Millisecond}, {Status: 200}}
	call := func(context.Context) (reply, error) {
		defer func() { replies = replies[1:] }()
		return replies[0], nil
	}
	ctx := wait.WithMaxPause(context.Background(), time.Millisecond)

	throttle := new(wait.Throttle) // one for each API, shared by all its callers
	policy := wait.Policy{
		Interval:       5 * time.Second,
		Timeout:        20 * time.Minute,
		AttemptTimeout: 30 * time.Second,
		Throttle:       throttle,
	}
	err := wait.For(ctx, policy, func(ctx context.Context) (bool, error) {
		r, err := call(ctx)
		if err != nil || r.Status/100 == 2 {
			return true, wait.Transient(err) // marking nil gives nil
		}
		err = fmt.Errorf("status %d", r.Status)
		switch {
		case r.RetryAfter > 0 && (r.Status == 429 || r.Status == 503):
			return false, wait.RetryAfter(r.RetryAfter, err)
		case r.Status == 429:
			return false, wait.Throttled(err)
		case r.Status >= 500:
			return false, wait.Transient(err)
		}
		return false, err
	})

	fmt.Println(len(replies), "replies left:", err)
	// Output: 0 replies left: <nil>
}

// Here the API's replies say how many calls remain, and when the quota is reset.
func ExampleThrottle_SetQuota() {
	type reply struct {
		Remaining int
		Reset     time.Duration
	}
	call := func(context.Context) (reply, error) { return reply{4999, time.Hour}, nil }
	throttle := new(wait.Throttle)

	err := wait.Do(context.Background(), wait.Policy{Attempts: 5, Throttle: throttle}, func(ctx context.Context) error {
		r, err := call(ctx)
		if err == nil {
			throttle.SetQuota(r.Remaining, r.Reset)
		}
		return err
	})

	fmt.Println(err)
	// Output: <nil>
}

// Refusals do not count toward MaxConsecutiveErrors.
func ExampleThrottled() {
	policy := wait.Policy{Interval: time.Millisecond, MaxConsecutiveErrors: 1, Throttle: new(wait.Throttle)}
	calls := 0

	err := wait.Do(context.Background(), policy, func(context.Context) error {
		calls++
		if calls < 3 {
			return wait.Throttled(errors.New("429 from the API"))
		}
		return nil
	})

	fmt.Println(calls, err)
	// Output: 3 <nil>
}

package wait_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/wait/wait"
)

func ExamplePolicy_attemptTimeout() {
	calls := 0
	policy := wait.Policy{Interval: time.Millisecond, AttemptTimeout: 10 * time.Millisecond, Timeout: time.Minute}

	err := wait.For(context.Background(), policy, func(ctx context.Context) (bool, error) {
		calls++
		if calls == 1 {
			<-ctx.Done() // the call hangs
			return false, ctx.Err()
		}
		return true, nil
	})

	fmt.Println(calls, err)
	// Output: 2 <nil>
}

func ExamplePolicy_maxConsecutiveErrors() {
	polls := 0
	policy := wait.Policy{Interval: time.Millisecond, MaxConsecutiveErrors: 8, Timeout: 2 * time.Hour}

	err := wait.For(context.Background(), policy, func(context.Context) (bool, error) {
		polls++
		if polls <= 3 {
			return false, nil
		}
		return false, wait.Transient(errors.New("503 from the API"))
	})

	fmt.Println(polls, errors.Is(err, wait.ErrExhausted))
	// Output: 11 true
}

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
	policy := wait.Policy{Interval: 5 * time.Second, Timeout: 20 * time.Minute, AttemptTimeout: 30 * time.Second, Throttle: throttle}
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

func ExampleNote() {
	ctx := wait.WithObserver(context.Background(), func(e wait.Event) { fmt.Println(e.State+":", e.Note) })
	type operation struct {
		State, Progress string
		PollAfter       time.Duration
	}
	replies := []operation{{"running", "1 of 3 replicas", 0}, {"running", "2 of 3 replicas", time.Millisecond}, {"failed", "out of addresses", 0}}
	getOperation := func(context.Context) (operation, error) {
		defer func() { replies = replies[1:] }()
		return replies[0], nil
	}
	policy, states := wait.Policy{Interval: time.Millisecond}, wait.States[string]{Target: []string{"done"}, Failed: []string{"failed"}}

	op, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (operation, string, error) {
		op, err := getOperation(ctx)
		switch {
		case err != nil:
			return op, "", err
		case op.PollAfter > 0:
			return op, op.State, wait.RetryAfter(op.PollAfter, wait.Note(op.Progress))
		}
		return op, op.State, wait.Note(op.Progress)
	})

	fmt.Println(op.State, err.(*wait.Error).Note)
	// Output:
	// running: 1 of 3 replicas
	// running: 2 of 3 replicas
	// failed: out of addresses
	// failed out of addresses
}

func ExampleBatch() {
	type database struct{ State string }
	errBadID := errors.New("400: malformed id")
	listDatabases := func(_ context.Context, ids []string) (map[string]database, error) {
		if slices.Contains(ids, "???") {
			return nil, errBadID
		}
		found := map[string]database{}
		for _, id := range ids {
			found[id] = database{"available"}
		}
		return found, nil
	}
	interval := 10 * time.Millisecond

	batch := &wait.Batch[string, database]{
		Fetch:       listDatabases, // marks its errors, as any callback does
		Interval:    interval,
		MaxKeys:     100,
		Concurrency: 10,
		Throttle:    new(wait.Throttle),
		SplitOn:     func(err error) bool { return errors.Is(err, errBadID) },
	}
	waitFor := func(ctx context.Context, id string) (database, error) {
		policy := wait.Policy{Name: "database", Interval: interval / 5, Timeout: 20 * time.Minute, Grace: interval + time.Minute}
		states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
		return wait.ForState(ctx, policy, states, func(ctx context.Context) (database, string, error) {
			db, err := batch.Get(ctx, id)
			if err != nil {
				return db, "", err
			}
			return db, db.State, nil
		})
	}

	var wg sync.WaitGroup
	for _, id := range []string{"orders", "users", "???"} {
		wg.Go(func() {
			db, err := waitFor(context.Background(), id)
			fmt.Println(id, db, err)
		})
	}
	wg.Wait()
	// Unordered output:
	// orders {available} <nil>
	// users {available} <nil>
	// ??? {} 400: malformed id
}

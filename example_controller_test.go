package wait_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wait/wait"
)

var errRejected = errors.New("quota exceeded")

func ExampleExpectations() {
	var (
		expected       wait.Expectations
		cached, actual int // children in the cache and on the server
	)
	countCached := func() int { return cached }
	countOnServer := func() int { return actual }
	create := func() error { actual++; return nil }

	reconcile := func(owner wait.Owner, want int) (requeueAfter time.Duration, err error) {
		verdict, after := expected.Check(owner) // check, then list
		have := countCached()
		switch verdict {
		case wait.Pending:
			return after, nil
		case wait.Expired: // an event may be lost
			if actual := countOnServer(); actual == have {
				expected.Forget(owner)
			} else {
				have = actual
			}
		}
		for range want - have {
			expected.ExpectN(owner, "children", 1) // expect, then write
			if err := create(); err != nil {
				if errors.Is(err, errRejected) { // not after a timeout, which may have landed
					expected.Observe(owner, "children")
				}
				return 0, err
			}
		}
		_, after = expected.Check(owner)
		return after, nil
	}
	onChildAdded := func(owner wait.Owner) { expected.Observe(owner, "children") }

	owner := wait.Owner{Key: "default/web", UID: "1"}
	for range 3 {
		_, err := reconcile(owner, 2)
		fmt.Println("cached:", cached, "created:", actual, "outstanding:", expected.Outstanding(owner), err)
		cached++
		onChildAdded(owner)
	}
	// Output:
	// cached: 0 created: 2 outstanding: [children] <nil>
	// cached: 1 created: 2 outstanding: [children] <nil>
	// cached: 2 created: 2 outstanding: [] <nil>
}

func ExampleExpectedStatus() {
	type status struct{ Step int }
	var statuses wait.ExpectedStatus[status]
	write := func(_ context.Context, s status) error { fmt.Println("write step", s.Step); return nil }

	reconcile := func(ctx context.Context, owner wait.Owner, cached status) error {
		before, err := statuses.Sync(ctx, owner, cached, write)
		if err != nil {
			return err
		}
		next := before
		next.Step = min(next.Step+1, 2) // the reconcile's work
		if next == before {
			return nil
		}
		return statuses.Commit(ctx, owner, next, write)
	}

	for range 3 { // the cache shows step 0 every time
		if err := reconcile(context.Background(), wait.Owner{Key: "default/web", UID: "1"}, status{}); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// write step 1
	// write step 2
}

func ExampleStepState() {
	api := newAPI("creating", "available")
	policy := wait.Policy{Name: "orders-db", Interval: 10 * time.Second, Timeout: 20 * time.Minute}
	states := wait.States[string]{Target: []string{"available"}}
	refresh := func(ctx context.Context) (database, string, error) {
		db, err := api.Get(ctx, "orders-db")
		return db, db.State, err
	}
	var status struct {
		Ready             bool
		State, Checkpoint string
	}

	reconcile := func(ctx context.Context) (requeueAfter time.Duration, err error) {
		step, err := wait.StepState(ctx, policy, states, status.Checkpoint, refresh)
		if step.Checkpoint != status.Checkpoint { // save it, with an error too
			status.Checkpoint, status.Ready = step.Checkpoint, step.Done
		}
		if step.Seen {
			status.State = step.Value.State
		}
		return step.After, err
	}

	for !status.Ready {
		after, err := reconcile(fast())
		fmt.Println(status.State, err)
		time.Sleep(2 * after)
	}
	// Output:
	// creating <nil>
	// available <nil>
}

func ExampleLoop() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	synced := make(chan struct{})
	syncRoutes := func(context.Context) error { synced <- struct{}{}; return nil }

	loop := &wait.Loop{Period: 10 * time.Minute, Jitter: 0.1, Retry: wait.Policy{Name: "routes"}}
	run := func(ctx context.Context) error { return loop.Run(ctx, syncRoutes) } // a manager.RunnableFunc
	healthy := func() error {
		switch s := loop.Status(); {
		case s.Running && time.Since(s.LastStart) > 5*time.Minute:
			return fmt.Errorf("a run has been stuck since %v", s.LastStart)
		case s.Failures >= 10:
			return fmt.Errorf("%d runs in a row have failed: %w", s.Failures, s.LastError)
		}
		return nil
	}

	go func() {
		<-synced
		loop.Trigger() // as an event handler would
		<-synced
		cancel()
	}()
	fmt.Println(run(ctx), loop.Status().Runs, healthy())
	// Output: <nil> 2 <nil>
}

func ExampleBatch() {
	interval := 10 * time.Millisecond
	listDatabases := func(_ context.Context, ids []string) (map[string]database, error) {
		found := map[string]database{}
		for _, id := range ids {
			found[id] = database{ID: id, State: "available"}
		}
		return found, nil
	}

	batch := &wait.Batch[string, database]{Fetch: listDatabases, Interval: interval, MaxKeys: 100}
	waitFor := func(ctx context.Context, id string) (database, error) {
		policy := wait.Policy{Name: id, Interval: interval / 5, Timeout: 20 * time.Minute}
		states := wait.States[string]{Target: []string{"available"}}
		return wait.ForState(ctx, policy, states, func(ctx context.Context) (database, string, error) {
			db, err := batch.Get(ctx, id)
			return db, db.State, err
		})
	}

	var wg sync.WaitGroup
	for _, id := range []string{"orders", "users", "stock"} {
		wg.Go(func() {
			db, err := waitFor(context.Background(), id)
			fmt.Println(db.ID, db.State, err)
		})
	}
	wg.Wait()
	// Unordered output:
	// orders available <nil>
	// users available <nil>
	// stock available <nil>
}

// This one is a test, for docs/testing.md, since an Example cannot use synctest.
func TestTwentyMinutesTakeNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := wait.Policy{Name: "orders-db", Interval: 10 * time.Second, Timeout: 20 * time.Minute}

		err := wait.Do(t.Context(), policy, func(context.Context) error { return errUnavailable })

		want := "waiting for orders-db: timed out after 20m0s (121 attempts): last error: 503 from the API"
		if err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	})
}

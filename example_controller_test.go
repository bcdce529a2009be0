package wait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wait/wait"
)

func ExampleExpectations() {
	var expected wait.Expectations
	owner := wait.Owner{Key: "default/web", UID: "6f1c"}
	cache := map[string]bool{}
	reconcile := func() {
		verdict, _ := expected.Check(owner) // check, then read the cache
		fmt.Println(verdict, expected.Outstanding(owner))
		for _, name := range []string{"web-0", "web-1"} {
			if verdict == wait.Satisfied && !cache[name] {
				expected.Expect(owner, name) // expect, then write
				fmt.Println("creating", name)
			}
		}
	}

	reconcile()
	for _, name := range []string{"web-0", "web-1"} { // the events arrive
		cache[name] = true
		expected.Observe(owner, name)
		reconcile()
	}
	// Output:
	// Satisfied []
	// creating web-0
	// creating web-1
	// Pending [web-1]
	// Satisfied []
}

func ExampleExpectations_All() {
	var expected wait.Expectations
	expected.Expect(wait.Owner{Key: "default/web"}, "web-0")
	expected.Expect(wait.Owner{Key: "default/db"}, "db-0")

	owners := map[wait.Verdict]int{}
	for _, verdict := range expected.All() {
		owners[verdict]++
	}

	fmt.Println(owners)
	// Output: map[Pending:2]
}

func ExampleExpectedStatus() {
	var statuses wait.ExpectedStatus[int]
	ctx := context.Background()
	owner := wait.Owner{Key: "default/web", UID: "6f1c"}
	write := func(_ context.Context, step int) error { fmt.Println("write step", step); return nil }

	for range 3 {
		const cached = 0 // the cache never catches up
		step, err := statuses.Sync(ctx, owner, cached, write)
		if err == nil {
			err = statuses.Commit(ctx, owner, step+1, write)
		}
		if err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// write step 1
	// write step 2
	// write step 3
}

func ExampleAsync() {
	queue := make(chan wait.Owner, 1)
	waits := wait.Async[string]{Notify: func(o wait.Owner) { queue <- o }}
	defer waits.Stop()
	reconcile := func(ctx context.Context, o wait.Owner) {
		address, done, err := waits.Ensure(ctx, o, "generation 1", func(ctx context.Context) (string, error) {
			return "192.0.2.7", wait.Sleep(ctx, time.Millisecond) // any blocking wait
		})
		fmt.Printf("%q %v %v\n", address, done, err)
	}

	reconcile(context.Background(), wait.Owner{Key: "default/web", UID: "6f1c"})
	reconcile(context.Background(), <-queue)
	// Output:
	// "" false <nil>
	// "192.0.2.7" true <nil>
}

func ExampleStepState() {
	policy := wait.Policy{Name: "database", Interval: time.Millisecond, Timeout: 20 * time.Minute}
	states := wait.States[string]{Target: []string{"available"}}
	replies := []string{"creating", "available"}
	refresh := func(context.Context) (string, string, error) {
		defer func() { replies = replies[1:] }()
		return "orders-db is " + replies[0], replies[0], nil
	}

	for checkpoint, done := "", false; !done; { // each turn is a reconcile
		step, err := wait.StepState(context.Background(), policy, states, checkpoint, refresh)
		if step.Seen || err != nil {
			fmt.Println(step.Value, err)
		}
		checkpoint = step.Checkpoint
		done = step.Done || err != nil
		time.Sleep(step.After)
	}
	// Output:
	// orders-db is creating <nil>
	// orders-db is available <nil>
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

// A connection that has held for a while says that the server is well, however it ends.
func ExampleLoop_resetAfter() {
	ctx := wait.WithObserver(context.Background(), func(e wait.Event) { fmt.Println(e.Err, e.Next) })
	loop := wait.Loop{Retry: wait.Policy{Interval: time.Millisecond, Factor: 2}, ResetAfter: 10 * time.Millisecond}

	_ = loop.Run(ctx, func(context.Context) error {
		if loop.Status().Runs > 3 {
			return wait.Permanent(errors.New("access revoked"))
		}
		time.Sleep(loop.ResetAfter) // the session
		return errors.New("connection lost")
	})
	// Output:
	// connection lost 1ms
	// connection lost 1ms
	// connection lost 1ms
	// access revoked 0s
}

// This one is a test, for docs/testing.md, since an Example cannot use synctest.
func TestTwentyMinutesTakeNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		policy := wait.Policy{Name: "database", Interval: 10 * time.Second, Timeout: 20 * time.Minute}

		err := wait.Do(t.Context(), policy, func(context.Context) error { return errors.New("503 from the API") })

		want := "waiting for database: timed out after 20m0s (121 attempts): last error: 503 from the API"
		if err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	})
}

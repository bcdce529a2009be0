package wait_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/wait/wait"
)

// The examples use WithMaxPause, or short intervals, so that they run at once.

// This waits for a server to start. The first poll fails, and the wait goes on
// because the error is marked as transient.
func Example() {
	polls := 0
	getServerState := func(context.Context) (string, error) {
		polls++
		if polls == 1 {
			return "", wait.Transient(errors.New("503 from the API"))
		}
		return "running", nil
	}

	policy := wait.Policy{Name: "server", Interval: 10 * time.Millisecond, Timeout: time.Minute}
	err := wait.For(context.Background(), policy, func(ctx context.Context) (bool, error) {
		state, err := getServerState(ctx)
		return state == "running", err
	})

	fmt.Println(polls, err)
	// Output: 2 <nil>
}

func ExampleForState() {
	ctx := wait.WithMaxPause(context.Background(), time.Millisecond)
	type database struct{ State string }
	replies := []string{"creating", "backing-up", "available"}
	getDatabase := func(context.Context, string) (*database, error) {
		defer func() { replies = replies[1:] }()
		return &database{replies[0]}, nil
	}

	policy := wait.Policy{Name: "database", Interval: 10 * time.Second, Timeout: 20 * time.Minute}
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	db, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (*database, string, error) {
		db, err := getDatabase(ctx, "orders-db")
		if err != nil {
			return nil, "", err
		}
		return db, db.State, nil
	})

	fmt.Println(db.State, err)
	// Output: available <nil>
}

func ExampleForState_gone() {
	replies := []error{nil, wait.ErrAbsent, nil, wait.ErrAbsent, wait.ErrAbsent} // from replicas that disagree

	states := wait.States[string]{Gone: true, Consecutive: 2}
	_, err := wait.ForState(context.Background(), wait.Policy{Interval: time.Millisecond}, states, func(context.Context) (struct{}, string, error) {
		defer func() { replies = replies[1:] }()
		return struct{}{}, "deleting", replies[0]
	})

	fmt.Println(len(replies), "replies left:", err)
	// Output: 0 replies left: <nil>
}

// After an update, an API may go on reporting the old "available" for a while.
func ExampleForState_afterAnUpdate() {
	ctx := context.Background()
	policy := wait.Policy{Interval: time.Millisecond, Timeout: time.Minute}
	type database struct{ State, Size string }
	replies := []database{{"available", "small"}, {"modifying", "small"}, {"modifying", "large"}, {"available", "large"}}
	getDatabase := func(context.Context) (database, error) {
		defer func() { replies = replies[1:] }()
		return replies[0], nil
	}
	const wantedSize = "large"

	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	db, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (database, string, error) {
		db, err := getDatabase(ctx)
		switch {
		case err != nil:
			return db, "", err
		case db.State == "available" && db.Size != wantedSize:
			return db, "not updated", wait.Note("its size is still " + db.Size)
		}
		return db, db.State, nil
	})

	fmt.Println(db, err)
	// Output: {available large} <nil>
}

func ExampleFor() {
	replicas := 0

	err := wait.For(context.Background(), wait.Policy{Interval: time.Millisecond, Timeout: time.Minute}, func(context.Context) (bool, error) {
		replicas++
		return replicas == 3, nil
	})

	fmt.Println(replicas, err)
	// Output: 3 <nil>
}

func ExampleFor_retryOnlySomeErrors() {
	ctx := context.Background()
	policy := wait.Policy{Interval: time.Millisecond, Attempts: 10}
	errConflict := errors.New("409 Conflict")
	errForbidden := errors.New("403 Forbidden")
	replies := []error{errConflict, errConflict, errForbidden, nil}
	update := func(context.Context) error {
		defer func() { replies = replies[1:] }()
		return replies[0]
	}

	err := wait.For(ctx, policy, func(ctx context.Context) (bool, error) {
		err := update(ctx)
		if errors.Is(err, errConflict) {
			return false, wait.Transient(err)
		}
		return true, err
	})

	fmt.Println(err)
	// Output: 403 Forbidden
}

func ExampleFor_oneBudgetForSeveralWaits() {
	ctx := context.Background()
	budget := 10 * time.Millisecond
	networkIsUp := func(context.Context) (bool, error) { time.Sleep(budget); return true, nil } // uses it all
	serverIsUp := func(context.Context) (bool, error) { fmt.Println("one look at the server"); return false, nil }

	deadline := time.Now().Add(budget)
	policy := func(name string) wait.Policy {
		// A Timeout of 0 means no limit, and a negative one no attempt.
		return wait.Policy{Name: name, Timeout: max(time.Until(deadline), time.Nanosecond), Grace: 30 * time.Second}
	}
	err := wait.For(ctx, policy("the network"), networkIsUp)
	if err == nil {
		err = wait.For(ctx, policy("the server"), serverIsUp)
	}

	fmt.Println(errors.Is(err, wait.ErrWaitTimeout))
	// Output:
	// one look at the server
	// true
}

func ExampleForValue() {
	addresses := []string{"", "", "192.0.2.7"}

	address, err := wait.ForValue(context.Background(), wait.Policy{Interval: time.Millisecond}, func(context.Context) (string, bool, error) {
		defer func() { addresses = addresses[1:] }()
		return addresses[0], addresses[0] != "", nil
	})

	fmt.Println(address, err)
	// Output: 192.0.2.7 <nil>
}

func ExampleDo() {
	tries := 0

	err := wait.Do(context.Background(), wait.Policy{Interval: time.Millisecond, Attempts: 5, Jitter: 0.2}, func(context.Context) error {
		tries++
		if tries < 3 {
			return errors.New("503 from the API")
		}
		return nil
	})

	fmt.Println(tries, err)
	// Output: 3 <nil>
}

func ExampleDoValue() {
	tries := 0

	token, err := wait.DoValue(context.Background(), wait.Policy{Interval: time.Millisecond, Attempts: 5}, func(context.Context) (string, error) {
		tries++
		if tries < 2 {
			return "", errors.New("503 from the API")
		}
		return "s3cret", nil
	})

	fmt.Println(token, err)
	// Output: s3cret <nil>
}

func ExamplePermanent() {
	err := wait.Do(context.Background(), wait.Policy{}, func(context.Context) error {
		fmt.Println("trying")
		return wait.Permanent(errors.New("403 from the API"))
	})

	fmt.Println(err)
	// Output:
	// trying
	// 403 from the API
}

func ExampleTransient() {
	polls := 0

	err := wait.For(context.Background(), wait.Policy{Interval: time.Millisecond}, func(context.Context) (bool, error) {
		polls++
		if polls == 1 {
			return false, wait.Transient(errors.New("503 from the API")) // unmarked, it would end the wait
		}
		return true, nil
	})

	fmt.Println(polls, err)
	// Output: 2 <nil>
}

func ExampleRetryAfter() {
	errBusy := errors.New("429 from the API")

	// The server asks for more time than the wait has, so it ends at once.
	err := wait.Do(context.Background(), wait.Policy{Timeout: time.Minute}, func(context.Context) error {
		return wait.RetryAfter(time.Hour, errBusy)
	})

	fmt.Println(errors.Is(err, wait.ErrWaitTimeout), errors.Is(err, errBusy))
	// Output: true true
}

func ExampleError() {
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	_, err := wait.ForState(context.Background(), wait.Policy{}, states, func(context.Context) (struct{}, string, error) {
		return struct{}{}, "failed", wait.Note("disk quota exceeded")
	})

	var gaveUp *wait.Error
	if errors.As(err, &gaveUp) {
		fmt.Printf("%s on attempt %d: %s\n", gaveUp.State, gaveUp.Attempts, gaveUp.Note)
	}
	// Output: failed on attempt 1: disk quota exceeded
}

// WrappedErrors is how github.com/hashicorp/errwrap looks inside an error.
func ExampleError_WrappedErrors() {
	err := wait.Do(context.Background(), wait.Policy{Attempts: 1}, func(context.Context) error { return errors.New("503 from the API") })

	fmt.Printf("%q\n", err.(*wait.Error).WrappedErrors())
	// Output: ["attempts exhausted" "503 from the API"]
}

func ExamplePolicy_Pause() {
	p := wait.Policy{Interval: time.Second, MaxInterval: time.Minute}
	fmt.Println(p.Pause(1), p.Pause(2), p.Pause(3), p.Pause(10_000))
	// Output: 1s 2s 4s 1m0s
}

func ExampleSleep() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()

	fmt.Println(wait.Sleep(ctx, time.Hour))
	// Output: context deadline exceeded
}

func ExampleWithMaxPause() {
	ctx := context.Background()

	ctx = wait.WithMaxPause(ctx, time.Millisecond)

	fmt.Println(wait.Do(ctx, wait.Policy{Delay: time.Hour}, func(context.Context) error { return nil }))
	// Output: <nil>
}

func ExampleWithObserver() {
	ctx := context.Background()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))

	ctx = wait.WithObserver(ctx, func(e wait.Event) {
		logger.Info("attempt", "name", e.Name, "n", e.Attempt, "err", e.Err, "final", e.Final)
	})

	_ = wait.Do(ctx, wait.Policy{Name: "database", Interval: time.Millisecond, Attempts: 2}, func(context.Context) error { return errors.New("503") })
	// Output:
	// level=INFO msg=attempt name=database n=1 err=503 final=false
	// level=INFO msg=attempt name=database n=2 err=503 final=true
}

// In a Terraform provider's main, this puts every attempt under TF_LOG.
func ExampleSetDefaultObserver() {
	wait.SetDefaultObserver(func(e wait.Event) { log.Printf("[DEBUG] %v", e) })
	defer wait.SetDefaultObserver(nil)

	_ = wait.Retry(time.Minute, func() *wait.RetryError { return nil })
}

func ExampleUntilWithContext() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	runs := 0
	wait.UntilWithContext(ctx, func(context.Context) {
		runs++
		if runs == 3 {
			cancel()
		}
	}, time.Millisecond)

	fmt.Println(runs)
	// Output: 3
}

func ExamplePollUntilContextTimeout() {
	polls := 0

	err := wait.PollUntilContextTimeout(context.Background(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		polls++
		return polls == 2, nil
	})

	fmt.Println(polls, err)
	// Output: 2 <nil>
}

func ExampleStateChangeConf() {
	replies := []string{"creating", "available"}

	conf := wait.StateChangeConf{
		Pending:      []string{"creating"},
		Target:       []string{"available"},
		Timeout:      20 * time.Minute,
		PollInterval: time.Millisecond,
		Refresh: func() (any, string, error) {
			defer func() { replies = replies[1:] }()
			return "orders-db", replies[0], nil
		},
	}

	fmt.Println(conf.WaitForStateContext(context.Background()))
	// Output: orders-db <nil>
}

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
	policy := wait.Policy{Interval: time.Millisecond}
	states := wait.States[string]{Target: []string{"done"}, Failed: []string{"failed"}}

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

package wait_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/wait/wait"
)

// A database and a cloudAPI stand for a real API in the examples.
type database struct{ ID, State, Reason string }

type cloudAPI struct{ states []string }

func newAPI(states ...string) *cloudAPI { return &cloudAPI{states} }

// Get goes through the states in turn; the last repeats.
func (c *cloudAPI) Get(_ context.Context, id string) (database, error) {
	state := c.states[0]
	if len(c.states) > 1 {
		c.states = c.states[1:]
	}
	switch state {
	case "404":
		return database{}, wait.ErrAbsent
	case "503":
		return database{}, errUnavailable
	}
	return database{id, state, "disk quota exceeded"}, nil
}

var errUnavailable = errors.New("503 from the API")

// fast spares the examples their pauses.
func fast() context.Context { return wait.WithMaxPause(context.Background(), time.Millisecond) }

func ExampleForState() {
	ctx, api := fast(), newAPI("404", "creating", "available")

	policy := wait.Policy{Name: "orders-db", Interval: 10 * time.Second, Timeout: 20 * time.Minute}
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	db, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (database, string, error) {
		db, err := api.Get(ctx, "orders-db")
		return db, db.State, err
	})

	fmt.Println(db.State, err)
	// Output: available <nil>
}

func ExampleForState_gone() {
	ctx, api := fast(), newAPI("deleting", "404", "deleting", "404")

	states := wait.States[string]{Gone: true, Consecutive: 2}
	_, err := wait.ForState(ctx, wait.Policy{Timeout: time.Minute}, states, func(ctx context.Context) (database, string, error) {
		db, err := api.Get(ctx, "orders-db")
		fmt.Printf("%q %v\n", db.State, err)
		return db, db.State, err
	})

	fmt.Println(err)
	// Output:
	// "deleting" <nil>
	// "" resource is absent
	// "deleting" <nil>
	// "" resource is absent
	// "" resource is absent
	// <nil>
}

func ExampleFor() {
	ctx, replicas := fast(), 0

	err := wait.For(ctx, wait.Policy{Interval: time.Second, Timeout: time.Minute}, func(context.Context) (bool, error) {
		replicas++
		return replicas == 3, nil
	})

	fmt.Println(replicas, err)
	// Output: 3 <nil>
}

func ExampleForValue() {
	ctx, api := fast(), newAPI("creating", "available")

	db, err := wait.ForValue(ctx, wait.Policy{Timeout: time.Minute}, func(ctx context.Context) (database, bool, error) {
		db, err := api.Get(ctx, "orders-db")
		return db, db.State == "available", err
	})

	fmt.Println(db.State, err)
	// Output: available <nil>
}

func ExampleDo() {
	ctx, api := fast(), newAPI("503", "503", "available")

	err := wait.Do(ctx, wait.Policy{Attempts: 5, Jitter: 0.2}, func(ctx context.Context) error {
		_, err := api.Get(ctx, "orders-db")
		fmt.Println("try:", err)
		return err
	})

	fmt.Println(err)
	// Output:
	// try: 503 from the API
	// try: 503 from the API
	// try: <nil>
	// <nil>
}

func ExampleDoValue() {
	ctx, api := fast(), newAPI("503", "available")

	db, err := wait.DoValue(ctx, wait.Policy{Attempts: 5}, func(ctx context.Context) (database, error) {
		return api.Get(ctx, "orders-db")
	})

	fmt.Println(db.State, err)
	// Output: available <nil>
}

func ExamplePermanent() {
	ctx, api := fast(), newAPI("503", "404", "available")

	err := wait.Do(ctx, wait.Policy{}, func(ctx context.Context) error {
		_, err := api.Get(ctx, "orders-db")
		if errors.Is(err, wait.ErrAbsent) {
			return wait.Permanent(err)
		}
		return err
	})

	fmt.Println(err)
	// Output: resource is absent
}

func ExampleTransient() {
	ctx, api := fast(), newAPI("creating", "503", "available")

	err := wait.For(ctx, wait.Policy{}, func(ctx context.Context) (bool, error) {
		db, err := api.Get(ctx, "orders-db")
		if errors.Is(err, errUnavailable) {
			err = wait.Transient(err)
		}
		return db.State == "available", err
	})

	fmt.Println(err)
	// Output: <nil>
}

func ExampleRetryAfter() {
	// The server asks for more time than the wait has, so it ends at once.
	err := wait.Do(context.Background(), wait.Policy{Timeout: time.Minute}, func(context.Context) error {
		return wait.RetryAfter(time.Hour, errUnavailable)
	})

	fmt.Println(errors.Is(err, wait.ErrWaitTimeout), errors.Is(err, errUnavailable))
	// Output: true true
}

func ExampleError() {
	ctx, api := fast(), newAPI("creating", "failed")
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	db, err := wait.ForState(ctx, wait.Policy{}, states, func(ctx context.Context) (database, string, error) {
		db, err := api.Get(ctx, "orders-db")
		return db, db.State, err
	})

	var gaveUp *wait.Error
	if errors.As(err, &gaveUp) {
		fmt.Printf("%s after %d attempts: %s\n", gaveUp.State, gaveUp.Attempts, db.Reason)
	}
	// Output: failed after 2 attempts: disk quota exceeded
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
	ctx, api := context.Background(), newAPI("503", "available")

	ctx = wait.WithMaxPause(ctx, time.Millisecond)
	db, err := wait.DoValue(ctx, wait.Policy{Delay: time.Minute, Interval: time.Hour}, func(ctx context.Context) (database, error) {
		return api.Get(ctx, "orders-db")
	})

	fmt.Println(db.State, err)
	// Output: available <nil>
}

// fetchDatabase fails once and then succeeds.
func fetchDatabase(ctx context.Context) {
	api := newAPI("503", "available")
	_, _ = wait.DoValue(ctx, wait.Policy{Name: "orders-db"}, func(ctx context.Context) (database, error) { return api.Get(ctx, "orders-db") })
}

func ExampleWithObserver_slog() {
	ctx := fast()
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))

	ctx = wait.WithObserver(ctx, func(e wait.Event) {
		logger.Info("attempt", "name", e.Name, "n", e.Attempt, "err", e.Err, "final", e.Final)
	})

	fetchDatabase(ctx)
	// Output:
	// level=INFO msg=attempt name=orders-db n=1 err="503 from the API" final=false
	// level=INFO msg=attempt name=orders-db n=2 err=<nil> final=true
}

func ExampleWithObserver_progress() {
	ctx := fast()

	ctx = wait.WithObserver(ctx, func(e wait.Event) { fmt.Fprintln(os.Stderr, e) })

	fetchDatabase(ctx)
}

func ExampleWithObserver_metrics() {
	ctx := fast()
	count := func(metric, name string) { fmt.Println(metric, name, "+1") }

	ctx = wait.WithObserver(ctx, func(e wait.Event) {
		count("wait_attempts_total", e.Name)
		if e.Err != nil {
			count("wait_errors_total", e.Name)
		}
	})

	fetchDatabase(ctx)
	// Output:
	// wait_attempts_total orders-db +1
	// wait_errors_total orders-db +1
	// wait_attempts_total orders-db +1
}

func ExampleUntilWithContext() {
	ctx, cancel := context.WithCancel(fast())
	defer cancel()

	runs := 0
	wait.UntilWithContext(ctx, func(context.Context) {
		if runs++; runs == 3 {
			cancel()
		}
	}, time.Minute)

	fmt.Println(runs)
	// Output: 3
}

func ExamplePollUntilContextTimeout() {
	ctx, api := fast(), newAPI("creating", "available")

	err := wait.PollUntilContextTimeout(ctx, time.Second, time.Minute, true, func(ctx context.Context) (bool, error) {
		db, err := api.Get(ctx, "orders-db")
		return db.State == "available", err
	})

	fmt.Println(err)
	// Output: <nil>
}

func ExampleStateChangeConf() {
	ctx, api := fast(), newAPI("creating", "available")

	conf := wait.StateChangeConf{
		Pending: []string{"creating"},
		Target:  []string{"available"},
		Timeout: 20 * time.Minute,
		Refresh: func() (any, string, error) {
			db, err := api.Get(ctx, "orders-db")
			return db, db.State, err
		},
	}
	result, err := conf.WaitForStateContext(ctx)

	fmt.Println(result.(database).State, err)
	// Output: available <nil>
}

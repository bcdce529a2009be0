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
		Fetch:    listDatabases, // marks its errors, as any callback does
		Interval: interval,
		MaxKeys:  100,
		Throttle: new(wait.Throttle),
		SplitOn:  func(err error) bool { return errors.Is(err, errBadID) },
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

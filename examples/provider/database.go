package main

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/wait/wait"
)

// newDatabaseBatch lets all the waits for databases share one list call.
func newDatabaseBatch(c *client) *wait.Batch[string, object] {
	return &wait.Batch[string, object]{
		Interval: c.interval,
		MaxKeys:  100,
		// The transport limits each attempt, and may have a long Retry-After to obey.
		FetchTimeout: -1,
		SplitOn:      func(err error) bool { return errors.Is(err, errBadRequest) }, // one malformed id fails a list
		Fetch: func(ctx context.Context, ids []string) (map[string]object, error) {
			var found map[string]object
			err := c.request(ctx, http.MethodGet, "/databases?"+url.Values{"id": ids}.Encode(), &found)
			return found, err
		},
	}
}

func waitDatabaseReady(ctx context.Context, c *client, id string, deadline time.Time) error {
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}, AbsentFor: visibilityDelay}
	return waitDatabase(ctx, c, id, deadline, states)
}

func waitDatabaseGone(ctx context.Context, c *client, id string, deadline time.Time) error {
	return waitDatabase(ctx, c, id, deadline, wait.States[string]{Gone: true, Failed: []string{"delete_failed"}})
}

func waitDatabase(ctx context.Context, c *client, id string, deadline time.Time, states wait.States[string]) error {
	// The batch sets the pace. A short pause gets this wait
	// into every round, and the last attempt needs time for one more.
	p := wait.Policy{Name: "database " + id, Interval: c.interval / 5, Timeout: remaining(deadline), Grace: c.interval + c.requestTimeout}
	_, err := wait.ForState(ctx, p, states, func(ctx context.Context) (object, string, error) {
		db, err := c.databases.Get(ctx, id)
		if err != nil {
			return db, "", err
		}
		return db, db.State, wait.Note(db.Reason)
	})
	return err
}

package main

import (
	"context"
	"time"

	"github.com/wait/wait"
)

func waitDatabaseReady(ctx context.Context, c *client, id string, deadline time.Time) error {
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}, AbsentFor: visibilityDelay}
	return waitDatabase(ctx, c, id, deadline, states)
}

func waitDatabaseGone(ctx context.Context, c *client, id string, deadline time.Time) error {
	return waitDatabase(ctx, c, id, deadline, wait.States[string]{Gone: true, Failed: []string{"delete_failed"}})
}

func waitDatabase(ctx context.Context, c *client, id string, deadline time.Time, states wait.States[string]) error {
	// The batch sets the pace and has the Throttle. A short pause gets this wait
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

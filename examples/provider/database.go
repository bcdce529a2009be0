package main

import (
	"context"

	"github.com/wait/wait"
)

func waitDatabaseReady(ctx context.Context, c *client, id string) (object, error) {
	return waitDatabase(ctx, c, id, wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}})
}

func waitDatabaseGone(ctx context.Context, c *client, id string) (object, error) {
	return waitDatabase(ctx, c, id, wait.States[string]{Gone: true})
}

func waitDatabase(ctx context.Context, c *client, id string, states wait.States[string]) (object, error) {
	// The batch sets the pace. A short pause gets this wait into every round,
	// and the last attempt needs time for one more.
	p := wait.Policy{Name: "database " + id, Interval: c.interval / 5, Timeout: c.timeout, Grace: 2 * c.interval}
	return wait.ForState(ctx, p, states, func(ctx context.Context) (object, string, error) {
		db, err := c.databases.Get(ctx, id)
		return db, db.State, err
	})
}

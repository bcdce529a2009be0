package main

import (
	"context"
	"time"

	"github.com/wait/wait"
)

const callTimeout = 30 * time.Second

// databases has the blocking waits. However many run, they share one list call
// a round, and one Throttle.
type databases struct {
	cloud    cloud
	throttle wait.Throttle
	batch    wait.Batch[string, database]
}

func newDatabases(c cloud, interval time.Duration) *databases {
	d := &databases{cloud: c}
	d.batch = wait.Batch[string, database]{Fetch: c.List, Interval: interval, MaxKeys: 500, FetchTimeout: callTimeout, Throttle: &d.throttle}
	return d
}

func (d *databases) create(ctx context.Context, id string, deadline time.Time) (database, error) {
	// However late a new leader is, it looks once: 0 would mean no limit.
	timeout := func() time.Duration { return max(time.Until(deadline), time.Nanosecond) }
	if err := d.call(ctx, "create", timeout(), d.cloud.Create, id); err != nil {
		return database{}, err
	}
	return d.await(ctx, id, timeout(), wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}})
}

func (d *databases) delete(ctx context.Context, id string) (database, error) {
	if err := d.call(ctx, "delete", time.Hour, d.cloud.Delete, id); err != nil {
		return database{}, err
	}
	return d.await(ctx, id, time.Hour, wait.States[string]{Gone: true})
}

func (d *databases) call(ctx context.Context, name string, timeout time.Duration, f func(context.Context, string) error, id string) error {
	p := wait.Policy{Name: name, Jitter: 0.2, Timeout: timeout, Grace: callTimeout, AttemptTimeout: callTimeout, Throttle: &d.throttle}
	return wait.Do(ctx, p, func(ctx context.Context) error { return f(ctx, id) })
}

func (d *databases) await(ctx context.Context, id string, timeout time.Duration, states wait.States[string]) (database, error) {
	p := wait.Policy{Name: "database", Interval: d.batch.Interval / 5, Timeout: timeout, Grace: d.batch.Interval + callTimeout}
	return wait.ForState(ctx, p, states, func(ctx context.Context) (database, string, error) {
		db, err := d.batch.Get(ctx, id)
		return db, db.State, err
	})
}

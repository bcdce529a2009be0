package main

import (
	"context"
	"sync"
	"time"
)

type database struct{ State string }

// A cloud holds the slow external resources. Put your provider's client here.
// Create and Delete must be safe to repeat, and List leaves out unknown ids.
// Mark each error wait.Throttled, RetryAfter, Transient or Permanent.
type cloud interface {
	Create(ctx context.Context, id string) error
	Delete(ctx context.Context, id string) error
	List(ctx context.Context, ids []string) (map[string]database, error)
}

// A memoryCloud stands in for a real one. Its databases take a while to start.
type memoryCloud struct {
	startup time.Duration
	created sync.Map // id to time.Time
}

func (c *memoryCloud) Create(_ context.Context, id string) error {
	c.created.LoadOrStore(id, time.Now())
	return nil
}

func (c *memoryCloud) Delete(_ context.Context, id string) error {
	c.created.Delete(id)
	return nil
}

func (c *memoryCloud) List(_ context.Context, ids []string) (map[string]database, error) {
	found := map[string]database{}
	for _, id := range ids {
		if at, ok := c.created.Load(id); ok && time.Since(at.(time.Time)) < c.startup {
			found[id] = database{"creating"}
		} else if ok {
			found[id] = database{"available"}
		}
	}
	return found, nil
}

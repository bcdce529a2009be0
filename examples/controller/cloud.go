package main

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

// A cloud holds the slow external resources. Put your provider's client here.
type cloud interface {
	// Ensure creates the database if there is none, and returns its state.
	Ensure(ctx context.Context, id string) (state string, err error)
	List(ctx context.Context) (ids []string, err error)
	Delete(ctx context.Context, id string) error
}

// A memoryCloud stands in for a real one. Its databases take a while to start.
type memoryCloud struct {
	startup time.Duration
	mu      sync.Mutex
	created map[string]time.Time
}

func newMemoryCloud(startup time.Duration) *memoryCloud {
	return &memoryCloud{startup: startup, created: map[string]time.Time{}}
}

func (c *memoryCloud) Ensure(_ context.Context, id string) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, ok := c.created[id]; !ok {
		c.created[id] = time.Now()
	}
	if time.Since(c.created[id]) < c.startup {
		return "creating", nil
	}
	return "available", nil
}

func (c *memoryCloud) List(context.Context) ([]string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.created)), nil
}

func (c *memoryCloud) Delete(_ context.Context, id string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.created, id)
	return nil
}

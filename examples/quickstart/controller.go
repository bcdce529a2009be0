package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"sync"

	"github.com/wait/wait"
)

var fleet = wait.Owner{Key: "web"}

type controller struct {
	cloud    *cloud
	out      *log.Logger
	expected wait.Expectations

	mu    sync.Mutex
	cache map[string]bool // the names of the servers
}

// reconcile creates the servers that are missing.
func (c *controller) reconcile(ctx context.Context) error {
	verdict, _ := c.expected.Check(fleet) // check, then read the cache
	c.mu.Lock()
	exists := maps.Clone(c.cache)
	c.mu.Unlock()
	if verdict == wait.Pending {
		c.out.Printf("reconcile  cache shows %d of %d, but creates are pending: not creating again", len(exists), wanted)
		return nil
	}
	c.out.Printf("reconcile  cache shows %d of %d", len(exists), wanted)
	for n := range wanted {
		name := fmt.Sprint("web-", n+1)
		if exists[name] {
			continue
		}
		if err := c.create(ctx, name, verdict); err != nil {
			c.out.Println("reconcile ", err)
			return err
		}
	}
	return nil
}

// create makes a server that the cache lacks.
func (c *controller) create(ctx context.Context, name string, verdict wait.Verdict) error {
	if verdict == wait.Expired {
		// An earlier create may have failed, or the cache may be stuck. Ask the cloud.
		_, err := c.cloud.get(ctx, name)
		if !errors.Is(err, wait.ErrAbsent) {
			return err
		}
		c.expected.Observe(fleet, name) // takes that create back
	}
	c.expected.Expect(fleet, name) // expect, then write
	if err := c.cloud.create(ctx, name); err != nil {
		return err // it may have landed, so it stays expected
	}
	c.out.Println("reconcile  created", name)
	return nil
}

// watch fills the cache, and observes each server once it is there.
func (c *controller) watch(ctx context.Context) error {
	servers, err := c.cloud.list(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range servers {
		if !c.cache[s.Name] {
			c.cache[s.Name] = true
			c.expected.Observe(fleet, s.Name)
			c.out.Println("cache      now shows", s.Name)
		}
	}
	return err
}

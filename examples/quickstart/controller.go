package main

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/wait/wait"
)

var fleet = wait.Owner{Key: "web"}

type controller struct {
	cloud    *cloud
	out      *log.Logger
	expected wait.Expectations

	mu   sync.Mutex
	seen map[string]bool // the cache
}

func (c *controller) reconcile(ctx context.Context) {
	verdict, _ := c.expected.Check(fleet) // check, then list
	c.mu.Lock()
	have := len(c.seen)
	c.mu.Unlock()
	if verdict != wait.Satisfied {
		c.out.Printf("reconcile  cache shows %d of %d, but creates are %v: not creating again", have, wanted, verdict)
		return
	}
	c.out.Printf("reconcile  cache shows %d of %d", have, wanted)
	for n := have; n < wanted; n++ {
		name := fmt.Sprint("web-", n+1)
		c.expected.Expect(fleet, name) // expect, then write
		if err := c.cloud.create(ctx, name); err != nil {
			c.out.Println("reconcile ", err) // it may have landed, so it stays expected
			return
		}
		c.out.Println("reconcile  created", name)
	}
}

// watch fills the cache, and observes each server once it is there.
func (c *controller) watch(ctx context.Context) {
	servers, _ := c.cloud.list(ctx) // after a failure, the next call catches up
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range servers {
		if !c.seen[s.Name] {
			c.seen[s.Name] = true
			c.expected.Observe(fleet, s.Name)
			c.out.Println("cache      now shows", s.Name)
		}
	}
}

package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	// This import is all that changed from the SDK's helper/retry.
	retry "github.com/wait/wait"
)

func waitServerReady(ctx context.Context, c *client, id string, deadline time.Time) error {
	return waitServer(ctx, c, id, deadline, []string{"creating"}, []string{"available"})
}

// A deleted server may show its old state for a while. Any other, such as
// "delete_failed", ends the wait.
func waitServerGone(ctx context.Context, c *client, id string, deadline time.Time) error {
	return waitServer(ctx, c, id, deadline, []string{"deleting", "creating", "available", "failed"}, nil)
}

func waitServer(ctx context.Context, c *client, id string, deadline time.Time, pending, target []string) error {
	// A timeout returns no result, and a refresh may outlive the wait.
	var last atomic.Pointer[object]
	last.Store(&object{})

	conf := &retry.StateChangeConf{
		Pending:        pending,
		Target:         target,
		Timeout:        remaining(deadline),
		PollInterval:   c.interval,
		NotFoundChecks: int(visibilityDelay/c.interval) + 1,
		Refresh: func() (any, string, error) {
			// get retries until the same deadline, so its error reaches the TimeoutError.
			server, err := c.get(ctx, objectPath("server", id), time.Time{}, deadline)
			switch {
			case err != nil:
				return nil, last.Load().State, err
			case server == nil:
				return nil, "", nil
			}
			last.Store(server)
			return server, server.State, nil
		},
	}
	_, err := conf.WaitForStateContext(ctx)
	if reason := last.Load().Reason; err != nil && reason != "" {
		return fmt.Errorf("%w: %s", err, reason)
	}
	return err
}

package main

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	// This import is all that changed from the SDK's helper/retry.
	retry "github.com/wait/wait"
)

func waitServerReady(ctx context.Context, c *client, id string) (object, error) {
	return waitServer(ctx, c, id, []string{"creating"}, []string{"available"})
}

func waitServerGone(ctx context.Context, c *client, id string) (object, error) {
	return waitServer(ctx, c, id, nil, nil)
}

func waitServer(ctx context.Context, c *client, id string, pending, target []string) (object, error) {
	// A timeout returns no result, and a refresh may outlive the wait.
	var last atomic.Pointer[object]
	last.Store(&object{})

	conf := &retry.StateChangeConf{
		Pending:      pending,
		Target:       target,
		Timeout:      c.timeout,
		PollInterval: c.interval,
		Refresh: func() (any, string, error) {
			server, err := c.call(ctx, http.MethodGet, "/servers/"+id)
			if _, gone := errors.AsType[*retry.NotFoundError](err); gone {
				return nil, "", nil
			} else if err != nil {
				return nil, "", err
			}
			last.Store(&server)
			return server, server.State, nil
		},
	}
	_, err := conf.WaitForStateContext(ctx)
	return *last.Load(), err
}

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/wait/wait"
)

// An object is a server or a database, as the cloud describes it.
type object struct {
	ID     string `json:"id"`
	State  string `json:"state"`
	Reason string `json:"reason"` // why it is in that state
}

// A client is shared by all the resources of one provider configuration.
type client struct {
	endpoint          string
	interval, timeout time.Duration
	databases         wait.Batch[string, object]
}

func newClient(endpoint string, interval, timeout time.Duration) *client {
	c := &client{endpoint: endpoint, interval: interval, timeout: timeout}
	c.databases = wait.Batch[string, object]{Fetch: c.listDatabases, Interval: interval, MaxKeys: 100}
	return c
}

func (c *client) listDatabases(ctx context.Context, ids []string) (map[string]object, error) {
	var found map[string]object
	err := c.request(ctx, http.MethodGet, "/databases?"+url.Values{"id": ids}.Encode(), &found)
	return found, err
}

// call is request, repeated for as long as the error's mark says.
func (c *client) call(ctx context.Context, method, path string) (o object, err error) {
	p := wait.Policy{Name: method + " " + path, Timeout: c.timeout}
	err = wait.For(ctx, p, func(ctx context.Context) (bool, error) { return true, c.request(ctx, method, path, &o) })
	return o, err
}

// request makes one request. Its errors tell a wait what to do.
func (c *client) request(ctx context.Context, method, path string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode == http.StatusOK {
		return json.NewDecoder(resp.Body).Decode(reply)
	}

	err = fmt.Errorf("%s %s: %s", method, req.URL.Path, resp.Status)
	seconds, _ := strconv.Atoi(resp.Header.Get("Retry-After"))
	switch throttled := resp.StatusCode == http.StatusTooManyRequests; {
	case resp.StatusCode == http.StatusNotFound:
		return &wait.NotFoundError{LastError: err, Message: err.Error()}
	case throttled && seconds > 0:
		return wait.RetryAfter(time.Duration(seconds)*time.Second, err)
	case throttled, resp.StatusCode >= 500 && method != http.MethodPost: // a failed POST may have landed
		return wait.Transient(err)
	}
	return err
}

package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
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
	Name   string `json:"name"`
	State  string `json:"state"`
	Reason string `json:"reason"` // why it is in that state
}

// A client is shared by all the resources of one provider configuration.
type client struct {
	endpoint                 string
	interval, requestTimeout time.Duration
	throttle                 wait.Throttle // every request takes a turn
	databases                wait.Batch[string, object]
}

func newClient(endpoint string, interval, requestTimeout time.Duration) *client {
	c := &client{endpoint: endpoint, interval: interval, requestTimeout: requestTimeout}
	c.databases = wait.Batch[string, object]{
		Fetch: c.listDatabases, Interval: interval, MaxKeys: 100, FetchTimeout: requestTimeout, Throttle: &c.throttle,
		SplitOn: func(err error) bool { return errors.Is(err, errBadRequest) }, // one malformed id fails a list
	}
	return c
}

func (c *client) listDatabases(ctx context.Context, ids []string) (map[string]object, error) {
	var found map[string]object
	err := c.request(ctx, http.MethodGet, "/databases?"+url.Values{"id": ids}.Encode(), &found)
	return found, err
}

// create returns the new object's id. The token makes it safe to repeat a
// request whose reply was lost. If your API has none, retry only refusals.
func (c *client) create(ctx context.Context, kind, name string, deadline time.Time) (string, error) {
	// An object whose id does not reach the state is lost, so the request gets
	// time to finish after an interrupt.
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(2*c.requestTimeout, cancel) })()

	var o object
	path := "/" + kind + "s?" + url.Values{"name": {name}, "token": {rand.Text()}}.Encode()
	err := wait.For(detached, c.policy("the creation of "+name, deadline), func(ctx context.Context) (bool, error) {
		return true, c.request(ctx, http.MethodPost, path, &o)
	})
	return o.ID, err
}

// get returns the object at path, or nil if there is none. The cloud may deny
// a new object until visibleBy.
func (c *client) get(ctx context.Context, path string, visibleBy, deadline time.Time) (*object, error) {
	return wait.ForValue(ctx, c.policy("GET "+path, deadline), func(ctx context.Context) (*object, bool, error) {
		o := new(object)
		err := c.request(ctx, http.MethodGet, path, o)
		if errors.Is(err, wait.ErrAbsent) {
			return nil, time.Now().After(visibleBy), wait.Note("not visible")
		}
		return o, true, err
	})
}

func (c *client) delete(ctx context.Context, path string, deadline time.Time) error {
	return wait.For(ctx, c.policy("DELETE "+path, deadline), func(ctx context.Context) (bool, error) {
		if err := c.request(ctx, http.MethodDelete, path, nil); !errors.Is(err, wait.ErrAbsent) {
			return true, err
		}
		return true, nil
	})
}

// policy is for repeating one request, for as long as its error's mark says.
func (c *client) policy(name string, deadline time.Time) wait.Policy {
	return wait.Policy{
		Name: name, Jitter: 0.2, Timeout: remaining(deadline), Grace: c.requestTimeout,
		AttemptTimeout: c.requestTimeout, Throttle: &c.throttle,
	}
}

// remaining returns a Timeout that allows one attempt, however late it is.
// 0 would mean no limit, and a negative one no attempt.
func remaining(deadline time.Time) time.Duration { return max(time.Until(deadline), time.Nanosecond) }

var errBadRequest = errors.New("400 Bad Request")

// request makes one request, and decodes the answer into reply unless that is
// nil. Its errors tell a wait what to do.
func (c *client) request(ctx context.Context, method, path string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return wait.Transient(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode/100 == 2 {
		if reply == nil {
			return nil
		}
		return wait.Transient(json.NewDecoder(resp.Body).Decode(reply)) // the connection can break here too
	}

	err = fmt.Errorf("%s %s: %s", method, req.URL.Path, resp.Status)
	after := retryAfter(resp.Header)
	switch code := resp.StatusCode; {
	case code == http.StatusNotFound:
		return &wait.NotFoundError{Message: err.Error()}
	case code == http.StatusBadRequest:
		return fmt.Errorf("%s %s: %w", method, req.URL.Path, errBadRequest)
	case after > 0 && (code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable):
		return wait.RetryAfter(after, err)
	case code == http.StatusTooManyRequests:
		return wait.Throttled(err)
	case code == http.StatusRequestTimeout, code >= 500 && code != http.StatusNotImplemented:
		return wait.Transient(err)
	}
	return err
}

// retryAfter reads both forms of the header, seconds and a date. The
// result is positive only if the header names a time ahead.
func retryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return time.Until(date)
	}
	return 0
}

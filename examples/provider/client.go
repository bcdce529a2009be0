package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/wait/wait"
	"github.com/wait/wait/httpwait"
)

// A client is shared by all the resources of one provider configuration.
type client struct {
	endpoint                 string
	interval, requestTimeout time.Duration
	http                     http.Client
	databases                *wait.Batch[string, object]
}

func newClient(endpoint string, interval, requestTimeout time.Duration) *client {
	c := &client{endpoint: endpoint, interval: interval, requestTimeout: requestTimeout}
	c.http.Transport = &httpwait.Transport{Policy: wait.Policy{MaxInterval: interval, Jitter: 0.5, AttemptTimeout: requestTimeout}}
	// Following a 301 would turn a POST or a DELETE into a GET.
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.databases = newDatabaseBatch(c)
	return c
}

// create returns the new object's id.
func (c *client) create(ctx context.Context, kind, name string, deadline time.Time) (string, error) {
	// An object whose id does not reach the state is lost, so the request gets
	// time to finish after an interrupt.
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(2*c.requestTimeout, cancel) })()

	var o object
	path := "/" + kind + "s?" + url.Values{"name": {name}, "token": {rand.Text()}}.Encode()
	err := wait.For(detached, c.until(deadline), func(ctx context.Context) (bool, error) {
		return true, c.request(ctx, http.MethodPost, path, &o)
	})
	if err == nil && o.ID == "" {
		err = errors.New("the reply has no id")
	}
	return o.ID, err
}

// get returns the object at path, or nil if there is none. The cloud may deny
// a new object until visibleBy.
func (c *client) get(ctx context.Context, path string, visibleBy, deadline time.Time) (*object, error) {
	return wait.ForValue(ctx, c.until(deadline), func(ctx context.Context) (*object, bool, error) {
		o := new(object)
		err := c.request(ctx, http.MethodGet, path, o)
		if errors.Is(err, wait.ErrAbsent) {
			return nil, time.Now().After(visibleBy), wait.Note("not visible")
		}
		return o, true, err
	})
}

func (c *client) until(deadline time.Time) wait.Policy {
	return wait.Policy{Timeout: remaining(deadline), Grace: c.requestTimeout}
}

var errBadRequest = errors.New("400 Bad Request")

// request decodes the cloud's answer into reply, unless that is nil. An outage
// that outlasts the transport's retries is transient, so that a wait goes on.
func (c *client) request(ctx context.Context, method, path string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, nil)
	if err != nil {
		return err
	}
	// A create's token makes it safe to repeat. If your API has no such token, drop
	// this line, and do not repeat a create in a wait.
	req.Header["Idempotency-Key"] = nil
	resp, err := c.http.Do(req)
	if errors.As(err, new(*wait.Error)) {
		return wait.Transient(err)
	} else if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	defer time.AfterFunc(c.requestTimeout, func() { _ = resp.Body.Close() }).Stop()
	body, err := io.ReadAll(resp.Body)

	switch call, code := method+" "+req.URL.Path, resp.StatusCode; {
	case code == http.StatusNotFound:
		return &wait.NotFoundError{Message: call + ": " + resp.Status}
	case code == http.StatusBadRequest:
		return fmt.Errorf("%s: %w", call, errBadRequest)
	case code >= 500 && code != http.StatusNotImplemented:
		return wait.Transient(fmt.Errorf("%s: %s", call, resp.Status))
	case code/100 != 2:
		return fmt.Errorf("%s: %s", call, resp.Status)
	case err != nil || reply == nil:
		return wait.Transient(err)
	}
	return json.Unmarshal(body, reply)
}

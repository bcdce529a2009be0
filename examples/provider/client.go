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
	endpoint       string
	interval       time.Duration
	requestTimeout time.Duration
	http           http.Client
	databases      *wait.Batch[string, object]
}

func newClient(endpoint string, interval, requestTimeout time.Duration) *client {
	c := &client{endpoint: endpoint, interval: interval, requestTimeout: requestTimeout}
	c.http.Transport = &httpwait.Transport{
		Policy: wait.Policy{MaxInterval: interval, Jitter: 0.5, AttemptTimeout: requestTimeout},
	}
	// Following a 301 would turn a POST or a DELETE into a GET.
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.databases = newDatabaseBatch(c)
	return c
}

// create returns the new object's id. After an interrupt, httpwait.Call lets a
// create that has been sent finish, so that its id reaches the state.
func (c *client) create(ctx context.Context, kind, name string, deadline time.Time) (string, error) {
	var o object
	path := "/" + kind + "s?" + url.Values{"name": {name}, "token": {rand.Text()}}.Encode()
	err := wait.For(ctx, c.until(deadline), func(ctx context.Context) (bool, error) {
		err := c.request(ctx, http.MethodPost, path, &o)
		if errors.Is(err, httpwait.ErrUnknownOutcome) {
			// The token makes this create safe to repeat. If your API has no such token,
			// drop this: the error then ends the wait, and says what may have happened.
			err = wait.Transient(err)
		}
		return true, err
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

// request decodes the cloud's answer into reply, unless that is nil. Its error has
// the mark that tells a wait whether to go on.
func (c *client) request(ctx context.Context, method, path string, reply any) error {
	return httpwait.Call(ctx, func(ctx context.Context) error { return c.send(ctx, method, path, reply) })
}

// send stands for an SDK, which knows nothing of marks.
func (c *client) send(ctx context.Context, method, path string, reply any) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, nil)
	if err != nil {
		return err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	// The transport's AttemptTimeout ends with the header, and the body can hang too.
	bodyTimer := time.AfterFunc(c.requestTimeout, cancel)
	defer bodyTimer.Stop()
	body, err := io.ReadAll(resp.Body)

	call := method + " " + req.URL.Path
	switch code := resp.StatusCode; {
	case code == http.StatusNotFound:
		return &wait.NotFoundError{Message: call + ": " + resp.Status}
	case code == http.StatusBadRequest:
		return fmt.Errorf("%s: %w", call, errBadRequest)
	case code/100 != 2:
		return fmt.Errorf("%s: %s", call, resp.Status)
	case err != nil || reply == nil:
		return err
	}
	return json.Unmarshal(body, reply)
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/wait/wait"
)

// The list of servers lags behind creates, as a controller's cache does.
const listLag = 700 * time.Millisecond

type server struct {
	Name    string
	State   string
	created time.Time
}

// A cloud is a small HTTP API on loopback, and a client for it.
type cloud struct {
	*httptest.Server
	mu      sync.Mutex
	servers []server

	failCreates int // how many of the next creates fail, and do not land
}

func startCloud() *cloud {
	c := &cloud{}
	mux := http.NewServeMux()
	handle := func(pattern string, reply func(*http.Request) (status int, servers []server)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			c.mu.Lock()
			defer c.mu.Unlock()
			status, servers := reply(r)
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(servers)
		})
	}
	handle("POST /servers", func(r *http.Request) (int, []server) {
		if c.failCreates > 0 {
			c.failCreates--
			return http.StatusServiceUnavailable, nil
		}
		c.servers = append(c.servers, server{Name: r.FormValue("name"), State: "running", created: time.Now()})
		return http.StatusOK, nil
	})
	handle("GET /servers", func(*http.Request) (int, []server) { return http.StatusOK, c.olderThan(listLag) })
	handle("GET /servers/{name}", func(r *http.Request) (int, []server) {
		isOther := func(s server) bool { return s.Name != r.PathValue("name") }
		return http.StatusOK, slices.DeleteFunc(c.olderThan(0), isOther)
	})
	c.Server = httptest.NewServer(mux)
	return c
}

func (c *cloud) olderThan(least time.Duration) (servers []server) {
	for _, s := range c.servers {
		switch age := time.Since(s.created); {
		case age < least:
			continue
		case age < 1400*time.Millisecond:
			s.State = "provisioning"
		case age < 2000*time.Millisecond:
			s.State = "booting"
		}
		servers = append(servers, s)
	}
	return servers
}

func (c *cloud) creates() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.servers)
}

func (c *cloud) call(ctx context.Context, method, path string) (servers []server, err error) {
	req, err := http.NewRequestWithContext(ctx, method, c.URL+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := c.Client().Do(req)
	if err != nil {
		return nil, wait.Transient(err)
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, wait.Transient(errors.New(resp.Status))
	}
	err = json.NewDecoder(resp.Body).Decode(&servers)
	return servers, err
}

func (c *cloud) list(ctx context.Context) ([]server, error) {
	return c.call(ctx, http.MethodGet, "/servers")
}

func (c *cloud) create(ctx context.Context, name string) error {
	_, err := c.call(ctx, http.MethodPost, "/servers?name="+url.QueryEscape(name))
	return err
}

// get does not lag, as the list does.
func (c *cloud) get(ctx context.Context, name string) (server, error) {
	servers, err := c.call(ctx, http.MethodGet, "/servers/"+url.PathEscape(name))
	if err != nil {
		return server{}, err
	}
	if len(servers) == 0 {
		return server{}, wait.ErrAbsent
	}
	return servers[0], nil
}

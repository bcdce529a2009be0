package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// A cloud is eventually consistent: the first reads of a new object miss it,
// and later ones find it pending. An object's name picks its fate: "doomed"
// fails, "stuck" never becomes available, "protected" cannot be deleted, and
// "garbled" gets an id that the list call rejects.
type cloud struct {
	startup time.Duration // for how long an object is pending, at least
	fault   fault         // may be nil

	mu      sync.Mutex
	hidden  bool // every object is still invisible
	objects map[string]*stored
	tokens  map[string]string
	calls   map[string][]time.Time // by route
	replies map[string]int         // by state, or "missing"
}

// A fault handles the nth call of a route, from 1. It can leave that to serve.
type fault func(route string, n int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc)

const (
	create  = "POST /{kind}"
	read    = "GET /{kind}/{id}"
	list    = "GET /databases"
	destroy = "DELETE /{kind}/{id}"
)

type stored struct {
	name    string
	created time.Time
	reads   int
	deleted bool
}

func (c *cloud) serve(t *testing.T) (endpoint string) {
	c.objects, c.tokens, c.calls, c.replies = map[string]*stored{}, map[string]string{}, map[string][]time.Time{}, map[string]int{}
	mux := http.NewServeMux()
	route := func(pattern string, handle func(*http.Request) (status int, reply any)) {
		serve := func(w http.ResponseWriter, r *http.Request) {
			c.look(func() {
				status, reply := handle(r)
				if w.WriteHeader(status); reply != nil {
					_ = json.NewEncoder(w).Encode(reply)
				}
			})
		}
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var n int
			c.look(func() { c.calls[pattern] = append(c.calls[pattern], time.Now()); n = len(c.calls[pattern]) })
			w.Header().Set("Connection", "close") // or net/http would itself repeat a GET that is reset
			if c.fault != nil {
				c.fault(pattern, n, w, r, serve)
			} else {
				serve(w, r)
			}
		})
	}
	route(create, func(r *http.Request) (int, any) {
		token, name := r.FormValue("token"), r.FormValue("name")
		if c.tokens[token] == "" {
			c.tokens[token] = fmt.Sprint("id", len(c.tokens)+1)
			c.objects[c.tokens[token]] = &stored{name: name, created: time.Now()}
		}
		return http.StatusCreated, object{ID: c.tokens[token]}
	})
	route(read, func(r *http.Request) (int, any) {
		if o, ok := c.read(r.PathValue("id")); ok {
			return http.StatusOK, o
		}
		return http.StatusNotFound, nil
	})
	route(list, func(r *http.Request) (int, any) {
		found := map[string]object{}
		for _, id := range r.URL.Query()["id"] {
			if s := c.objects[id]; s != nil && s.name == "garbled" {
				return http.StatusBadRequest, nil
			}
			if o, ok := c.read(id); ok {
				found[id] = o
			}
		}
		return http.StatusOK, found
	})
	route(destroy, func(r *http.Request) (int, any) {
		s := c.objects[r.PathValue("id")]
		if s == nil || c.hidden {
			return http.StatusNotFound, nil
		}
		s.deleted, s.reads = true, 0
		return http.StatusNoContent, nil
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func (c *cloud) read(id string) (object, bool) {
	o, s := object{ID: id, State: "missing"}, c.objects[id]
	if s != nil && !c.hidden {
		o.Name = s.name
		switch s.reads++; {
		case s.deleted && s.reads <= 2:
			o.State = "deleting"
		case s.deleted && s.name == "protected":
			o.State, o.Reason = "delete_failed", "deletion protection is on"
		case s.deleted:
			delete(c.objects, id)
		case s.reads <= 2:
		case s.name == "stuck" || s.reads <= 4 || time.Since(s.created) < c.startup:
			o.State, o.Reason = "creating", "waiting for capacity"
		case s.name == "doomed":
			o.State, o.Reason = "failed", "disk quota exceeded"
		default:
			o.State = "available"
		}
	}
	c.replies[o.State]++
	return o, o.State != "missing"
}

// look runs f while the cloud stands still.
func (c *cloud) look(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

// onCall is a fault in one call of one route.
func onCall(route string, n int, f func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc)) fault {
	return func(called string, nth int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if called == route && nth == n {
			f(w, r, serve)
		} else {
			serve(w, r)
		}
	}
}

// reset serves the request, and resets the connection in place of the reply.
func reset(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
	serve(httptest.NewRecorder(), r)
	if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
		_ = conn.(*net.TCPConn).SetLinger(0)
		_ = conn.Close()
	}
}

func hang(_ http.ResponseWriter, r *http.Request, _ http.HandlerFunc) { <-r.Context().Done() }

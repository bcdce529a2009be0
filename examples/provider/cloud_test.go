package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"
)

// A cloud is eventually consistent: the first reads of a new object miss it,
// and later ones find it pending. An object's name picks its fate: "doomed"
// fails and "stuck" never becomes available.
type cloud struct {
	startup  time.Duration // for how long an object is pending, at least
	throttle bool          // answer the first call of each kind, and some more, with 429

	mu      sync.Mutex
	objects map[string]*stored
	calls   map[string]int // by route
	replies map[string]int // by state, "missing" or "throttled"
	created int
}

type stored struct {
	name    string
	created time.Time
	reads   int
	deleted bool
}

func (c *cloud) serve(t *testing.T) (endpoint string) {
	c.objects, c.calls, c.replies = map[string]*stored{}, map[string]int{}, map[string]int{}
	mux := http.NewServeMux()
	route := func(pattern string, handle func(*http.Request) (reply any, found bool)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.calls[pattern]++; c.throttle && c.calls[pattern]%7 == 1 {
				c.replies["throttled"]++
				w.Header().Set("Retry-After", "1")
				w.WriteHeader(http.StatusTooManyRequests)
			} else if reply, found := handle(r); found {
				_ = json.NewEncoder(w).Encode(reply)
			} else {
				w.WriteHeader(http.StatusNotFound)
			}
		})
	}
	route("POST /{kind}", func(r *http.Request) (any, bool) {
		c.created++
		id := fmt.Sprint("id", c.created)
		c.objects[id] = &stored{name: r.FormValue("name"), created: time.Now()}
		return object{ID: id}, true
	})
	route("GET /{kind}/{id}", func(r *http.Request) (any, bool) { return c.read(r.PathValue("id")) })
	route("GET /databases", func(r *http.Request) (any, bool) {
		found := map[string]object{}
		for _, id := range r.URL.Query()["id"] {
			if o, ok := c.read(id); ok {
				found[id] = o
			}
		}
		return found, true
	})
	route("DELETE /{kind}/{id}", func(r *http.Request) (any, bool) {
		s, ok := c.objects[r.PathValue("id")]
		if ok {
			s.deleted, s.reads = true, 0
		}
		return object{}, ok
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL
}

func (c *cloud) read(id string) (object, bool) {
	o, s := object{ID: id, State: "missing"}, c.objects[id]
	if s != nil {
		switch s.reads++; {
		case s.deleted && s.reads > 2:
			delete(c.objects, id)
		case s.deleted:
			o.State = "deleting"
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

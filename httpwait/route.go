package httpwait

import (
	"container/list"
	"strings"
	"sync"
	"time"

	"github.com/wait/wait"
)

const (
	longestIdle = 10 * time.Minute
	mostHosts   = 1000
)

// hosts holds a Throttle for each host that is in use, or was lately.
type hosts struct {
	mu     sync.Mutex
	byName map[string]*host
	// order has the idle hosts, longest idle first, then divider, and then the hosts
	// in use. Moving within one list allocates nothing.
	order   list.List
	divider *list.Element
}

type host struct {
	throttle  wait.Throttle
	name      string
	users     int
	idleSince time.Time
	place     *list.Element
}

// acquire returns the host of that name, which is kept at least until its release.
func (hs *hosts) acquire(name string) *host {
	name = strings.ToLower(name)
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if hs.byName == nil {
		hs.byName, hs.divider = map[string]*host{}, hs.order.PushBack(nil)
	}
	hs.dropIdle()
	h := hs.byName[name]
	if h == nil {
		h = &host{name: strings.Clone(name)} // name may be part of a long URL
		hs.byName[h.name], h.place = h, hs.order.PushBack(h)
	}
	h.users++
	hs.order.MoveToBack(h.place)
	return h
}

func (hs *hosts) release(h *host) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	h.users--
	if h.users == 0 {
		h.idleSince = time.Now()
		hs.order.MoveBefore(h.place, hs.divider)
	}
}

func (hs *hosts) dropIdle() {
	for hs.order.Front() != hs.divider {
		h := hs.order.Front().Value.(*host)
		if len(hs.byName) <= mostHosts && time.Since(h.idleSince) < longestIdle {
			return
		}
		hs.order.Remove(h.place)
		delete(hs.byName, h.name)
	}
}

package httpwait

import (
	"cmp"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/wait/wait"
)

// One host often has several quotas, so a Throttle for each host makes requests
// wait for quotas that are not theirs. One for each route learns too slowly where
// many routes share a quota. So routes share Throttles, but each is put under one
// only by a reply of its own.

const (
	// acceptancesToLeave is how many replies in a row, none of them a refusal, take a
	// route from under its host's Throttle.
	acceptancesToLeave = 100

	// A route that is refused again as soon as it has left shares the host's quota, and
	// only pacing kept the refusals away. It then stays for this many, since a Throttle
	// that does not see all the calls of a quota settles well below it.
	acceptancesToLeaveAgain = 1000

	// exhaustedAfter is how long a quota must have accepted nothing before its reset is
	// believed. Some APIs give the time to a full bucket, and accept calls far sooner.
	exhaustedAfter = 30 * time.Second

	// longestName limits the parts of keys that come from paths and headers.
	longestName = 100
)

// A routeKey identifies the requests that are taken to fall under the same quota.
type routeKey struct {
	host    string
	method  string
	segment string // the first of the path that names a kind of resource
}

func routeOf(req *http.Request) routeKey {
	key := routeKey{host: strings.ToLower(req.URL.Host), method: cmp.Or(req.Method, http.MethodGet)}
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		isPrefix := segment == "" || segment == "api" || segment == "apis" || segment == "rest"
		isVersionOrID := strings.ContainsAny(segment, "0123456789")
		if !isPrefix && !isVersionOrID {
			key.segment = truncate(segment)
			break
		}
	}
	return key
}

func truncate(name string) string { return name[:min(len(name), longestName)] }

// clone returns a key that does not keep a whole URL in memory.
func (k routeKey) clone() routeKey {
	return routeKey{host: strings.Clone(k.host), method: strings.Clone(k.method), segment: strings.Clone(k.segment)}
}

type route struct {
	quota          *sharedQuota  // nil if the route is not paced
	underHost      bool          // quota is that of the host, and no reply has named it
	acceptedInARow int           // since it was refused, or left the host's Throttle
	hasLeft        bool          // the host's Throttle
	cameBack       bool          // soon after that
	slowReply      time.Duration // how long a slow attempt has lately taken
}

// A quotaKey identifies a quota. That of a host's Throttle has only the host.
type quotaKey struct {
	routeKey // only the host, unless the quota is one route's own
	limit    string
	name     string
}

func quotaKeyOf(route routeKey, q quotaReport) quotaKey {
	if q.limit == "" && q.name == "" {
		return quotaKey{routeKey: route}
	}
	return quotaKey{routeKey: routeKey{host: route.host}, limit: truncate(q.limit), name: truncate(q.name)}
}

func (k quotaKey) clone() quotaKey {
	return quotaKey{routeKey: k.routeKey.clone(), limit: strings.Clone(k.limit), name: strings.Clone(k.name)}
}

// A sharedQuota paces the routes that are under it.
type sharedQuota struct {
	throttle     wait.Throttle
	lastAccepted time.Time
	firstRefused time.Time // since lastAccepted; zero if there has been no refusal
	exhausted    bool      // it will not be back in time, so queueing for it is pointless
}

// A routeTable holds what a Transport has learned.
type routeTable struct {
	mu     sync.Mutex
	routes cache[routeKey, route]
	quotas cache[quotaKey, sharedQuota]
}

// forNewRequest returns the Throttle for a first attempt, or nil, and the time of a
// slow reply.
func (t *routeTable) forNewRequest(key routeKey) (throttle *wait.Throttle, slowReply time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.routes.get(key)
	if r.quota != nil && !r.quota.exhausted {
		throttle = &r.quota.throttle
	}
	return throttle, r.slowReply
}

// forRepeat returns the Throttle for any other attempt, or nil.
func (t *routeTable) forRepeat(key routeKey) *wait.Throttle {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.routes.get(key).quota; q != nil {
		return &q.throttle
	}
	return nil
}

// recordTime notes the length of an attempt that got no reply.
func (t *routeTable) recordTime(key routeKey, took time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.routes.get(key).recordTime(took)
}

// recordTime notes the length of an attempt. A slow one fades over some hundred others.
func (r *route) recordTime(took time.Duration) {
	r.slowReply = max(took, r.slowReply-r.slowReply/100)
}

// A routeReply is what a reply says about its route.
type routeReply struct {
	took      time.Duration
	quota     quotaReport
	refused   bool
	tooLate   bool      // it says that the quota is spent for longer than the request can wait
	requested time.Time // when the request began to wait
}

// recordReply moves a route to the quota that the reply shows. It returns that
// quota's Throttle, or nil, and whether the reply is to be final.
func (t *routeTable) recordReply(key routeKey, reply routeReply) (throttle *wait.Throttle, final bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.routes.get(key)
	r.recordTime(reply.took)
	switch {
	case reply.quota.hasReset:
		r.quota = t.quotas.get(quotaKeyOf(key, reply.quota))
		r.underHost = false
	case reply.refused:
		r.joinHost(t.quotas.get(quotaKey{routeKey: routeKey{host: key.host}}))
	default:
		r.accepted()
	}
	if r.quota == nil {
		return nil, false
	}
	return &r.quota.throttle, r.quota.record(reply)
}

// joinHost puts r, which was refused, under the Throttle of its host.
func (r *route) joinHost(host *sharedQuota) {
	if !r.underHost {
		r.cameBack = r.hasLeft && r.acceptedInARow < acceptancesToLeave
	}
	r.quota = host
	r.underHost = true
	r.acceptedInARow = 0
}

// accepted notes a reply that is no refusal, and reports no quota.
func (r *route) accepted() {
	r.acceptedInARow++
	needed := acceptancesToLeave
	if r.cameBack {
		needed = acceptancesToLeaveAgain
	}
	if r.underHost && r.acceptedInARow >= needed {
		*r = route{hasLeft: true, slowReply: r.slowReply}
	}
}

// record notes a reply, and reports whether it is a refusal that is to be final.
func (q *sharedQuota) record(reply routeReply) (final bool) {
	now := time.Now()
	if !reply.refused {
		q.lastAccepted = now
		q.firstRefused = time.Time{}
		q.exhausted = false
		return false
	}
	if q.firstRefused.IsZero() {
		q.firstRefused = now
	}
	// Time in which nobody asked says nothing of the quota.
	asking := max(now.Sub(q.firstRefused), now.Sub(reply.requested))
	closedFor := min(asking, now.Sub(q.lastAccepted))
	final = reply.tooLate && closedFor >= exhaustedAfter
	q.exhausted = q.exhausted || final
	return final
}

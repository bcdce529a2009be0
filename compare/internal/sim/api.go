package sim

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/wait/wait"
)

// The errors of an API, besides a Refusal.
var (
	ErrBadID       = errors.New("400 malformed id")
	ErrUnavailable = errors.New("503 unavailable")
)

// A Refusal is a 429.
type Refusal struct{ RetryAfter time.Duration }

func (Refusal) Error() string { return "429 too many requests" }

// An API is the simulated server of one run of a Day.
type API struct {
	Day
	Start   time.Time
	Served  int
	Refused int

	readyAt []time.Time // by id

	mu       sync.Mutex
	rules    []func(Call) Verdict
	rand     *rand.Rand
	unwarned int // refusals of calls made before any reply could have come
}

// Open starts the API of d.
func (d Day) Open(seed int) *API {
	a := &API{
		Day:     d,
		Start:   time.Now(),
		readyAt: make([]time.Time, d.Waits+d.Calls),
		rand:    rand.New(rand.NewPCG(uint64(seed), 0)),
	}
	a.Latency = cmp.Or(d.Latency, 50*time.Millisecond)
	for _, l := range d.Limits {
		a.rules = append(a.rules, l())
	}
	return a
}

func (a *API) isBad(id int) bool { return a.BadIDEvery > 0 && id%a.BadIDEvery == a.BadIDEvery/2 }

// List is the API's one call. A bad id fails all of it. throttle, if not nil, is
// told what the reply says of the quota.
func (a *API) List(ctx context.Context, ids []int, throttle *wait.Throttle) (map[int]bool, error) {
	took, v, err := a.Admit(ids[0])
	reply := map[int]bool{}
	for _, id := range ids {
		reply[id] = !time.Now().Before(a.readyAt[id])
		if err == nil && a.isBad(id) {
			err = ErrBadID
		}
	}
	if cut := wait.Sleep(ctx, took); cut != nil {
		return nil, cut
	}
	if a.ReportsQuota && v.Reset > 0 {
		throttle.SetQuota(v.Remaining, WholeSeconds(v.Reset))
	}
	return reply, err
}

// Get is List for one resource, and reports whether that is ready.
func (a *API) Get(ctx context.Context, id int, throttle *wait.Throttle) (bool, error) {
	reply, err := a.List(ctx, []int{id}, throttle)
	return reply[id] && err == nil, err
}

// Admit decides on a call. The verdict is that of the first limit that refuses
// it, or else of the last.
func (a *API) Admit(id int) (took time.Duration, v Verdict, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	call := Call{
		ID:    id,
		Ready: !time.Now().Before(a.readyAt[id]),
		At:    time.Since(a.Start),
		Took:  a.vary(a.Latency),
		Luck:  a.rand.Float64(),
	}
	for _, rule := range a.rules {
		v = rule(call)
		if v.Refused {
			return cmp.Or(a.vary(a.RefusedIn), call.Took), v, a.refuse(call, v)
		}
	}
	a.Served++
	switch luck := a.rand.Float64(); {
	case luck < a.Hangs:
		return time.Hour, v, ErrUnavailable
	case luck < a.Hangs+a.Errors:
		return call.Took, v, ErrUnavailable
	}
	return call.Took, v, nil
}

func (a *API) refuse(call Call, v Verdict) error {
	a.Refused++
	if call.At < a.Latency/2 {
		a.unwarned++
	}
	if a.RetryAfter == Truthful {
		return Refusal{WholeSeconds(v.Reopens)}
	}
	return Refusal{a.RetryAfter}
}

// vary returns d, give or take a fifth.
func (a *API) vary(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.8 + 0.4*a.rand.Float64()))
}

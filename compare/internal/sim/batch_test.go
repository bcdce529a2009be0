package sim

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

// This file compares a Batch, with its defaults, to waits that each poll alone.

var lists = flag.Int("lists", 100, "the number of random list APIs")

const listTimeout = 10 * minute

// A fate is what becomes of one resource.
type fate uint8

const (
	becomesReady fate = iota
	isDeleted         // its id then fails a list, as unknown
	isMalformed       // its id always fails a list
	hangsCalls        // any call with its id hangs
)

// A listDay is an API with a list call, and resources to wait for.
type listDay struct {
	keys    int
	maxKeys int
	latency time.Duration
	spread  time.Duration // within which the waits start
	takes   time.Duration // at most, for a resource to be ready or gone; at least a fifth of that

	deleted   float64 // the share of resources
	malformed int
	hanging   int
	hangs     float64 // the share of calls
	splitOn   bool

	outageAt     time.Duration
	outageLength time.Duration // for which every call gets a Transient error
}

func (d listDay) healthy() bool {
	faults := d.malformed + d.hanging
	return faults == 0 && d.deleted == 0 && d.hangs == 0 && d.outageLength == 0
}

type resource struct {
	fate   fate
	start  time.Duration // of its wait
	doneAt time.Duration
}

// A listAPI is the server of a listDay.
type listAPI struct {
	listDay
	resources []resource
	start     time.Time
	calls     atomic.Int64

	mu   sync.Mutex
	rand *rand.Rand
}

func (d listDay) open(seed int) *listAPI {
	a := &listAPI{listDay: d, start: time.Now(), rand: rand.New(rand.NewPCG(uint64(seed), 2))}
	for id := range d.keys {
		r := resource{start: time.Duration(a.rand.Int64N(int64(d.spread) + 1))}
		r.doneAt = r.start + d.takes/5 + time.Duration(a.rand.Int64N(int64(d.takes*4/5)))
		switch {
		case id < d.malformed:
			r.fate = isMalformed
		case id < d.malformed+d.hanging:
			r.fate = hangsCalls
		case a.rand.Float64() < d.deleted:
			r.fate = isDeleted
		}
		a.resources = append(a.resources, r)
	}
	return a
}

func (a *listAPI) list(ctx context.Context, ids []int) (reply map[int]bool, err error) {
	a.calls.Add(1)
	now := time.Since(a.start)
	a.mu.Lock()
	hangs := a.rand.Float64() < a.hangs
	a.mu.Unlock()
	reply = map[int]bool{}
	for _, id := range ids {
		r := a.resources[id]
		reply[id] = now >= r.doneAt
		switch {
		case r.fate == hangsCalls:
			hangs = true
		case r.fate == isMalformed:
			err = ErrBadID
		case r.fate == isDeleted && reply[id] && err == nil:
			err = wait.ErrAbsent
		}
	}
	if now >= a.outageAt && now < a.outageAt+a.outageLength {
		err = wait.Transient(ErrUnavailable)
	}
	took := a.latency
	if hangs {
		took = time.Hour
	}
	if cut := wait.Sleep(ctx, took); cut != nil {
		return nil, cut
	}
	return reply, err
}

// A listResult is how the waits of a listDay went.
type listResult struct {
	calls  int
	failed []bool        // by id
	delay  time.Duration // the mean, of the waits that succeeded
}

func (r listResult) failures() (n int) {
	for _, failed := range r.failed {
		if failed {
			n++
		}
	}
	return n
}

// poller returns the policy and the refresh of waits that share a Batch, or poll alone.
func (a *listAPI) poller(batched bool) (wait.Policy, func(context.Context, int) (bool, error)) {
	if !batched {
		// It gives a call the minute that a Batch does.
		p := wait.Policy{Interval: PollInterval, Timeout: listTimeout, AttemptTimeout: minute}
		return p, func(ctx context.Context, id int) (bool, error) {
			reply, err := a.list(ctx, []int{id})
			return reply[id], err
		}
	}
	b := &wait.Batch[int, bool]{Fetch: a.list, Interval: PollInterval, MaxKeys: a.maxKeys}
	if a.splitOn {
		b.SplitOn = func(err error) bool { return errors.Is(err, wait.ErrAbsent) || errors.Is(err, ErrBadID) }
	}
	return wait.Policy{Interval: PollInterval / 5, Timeout: listTimeout}, b.Get
}

func (d listDay) run(t *testing.T, seed int, batched bool) (result listResult) {
	synctest.Test(t, func(*testing.T) {
		a := d.open(seed)
		p, get := a.poller(batched)
		result.failed = make([]bool, d.keys)
		var delays atomic.Int64
		var waits sync.WaitGroup
		for id, r := range a.resources {
			states := wait.States[bool]{Target: []bool{true}}
			if r.fate == isDeleted {
				states = wait.States[bool]{Gone: true}
			}
			waits.Go(func() {
				time.Sleep(r.start)
				_, err := wait.ForState(context.Background(), p, states, func(ctx context.Context) (bool, bool, error) {
					ready, err := get(ctx, id)
					return ready, ready, err
				})
				result.failed[id] = err != nil
				if err == nil {
					delays.Add(int64(time.Since(a.start) - r.doneAt))
				}
			})
		}
		waits.Wait()
		time.Sleep(time.Hour)
		result.calls = int(a.calls.Load())
		result.delay = time.Duration(delays.Load() / int64(max(d.keys-result.failures(), 1)))
	})
	return result
}

// compare runs d both ways, and checks that the Batch fails no wait that plain polling finishes.
func (d listDay) compare(t *testing.T, seed int) (plain, batched listResult) {
	plain = d.run(t, seed, false)
	batched = d.run(t, seed, true)
	var lost []int
	for id, failed := range batched.failed {
		if failed && !plain.failed[id] {
			lost = append(lost, id)
		}
	}
	assert.Empty(t, lost, "waits that only the Batch failed, on %+v", d)
	return plain, batched
}

func randomListDay(seed int) listDay {
	g := generator{Rand: rand.New(rand.NewPCG(uint64(seed), 3))}
	d := listDay{
		keys:    int(g.between(1, 10_001)),
		latency: g.duration(50*ms, 5*sec),
		takes:   g.duration(20*sec, 3*minute),
	}
	if g.chance(0.75) {
		d.maxKeys = int(g.between(1, 1001))
	}
	if g.chance(0.75) {
		d.spread = 30 * sec
	}
	if g.chance(0.25) {
		return d
	}
	if g.chance(0.5) {
		d.deleted = min(g.between(0.01, 2), 1)
	}
	d.splitOn = d.deleted > 0 || g.chance(0.5)
	if g.chance(0.4) {
		d.malformed = 1 + g.IntN(1+d.keys/20)
	}
	if g.chance(0.25) {
		d.hanging = 1 + g.IntN(3)
	}
	if g.chance(0.25) {
		d.hangs = g.between(0.001, 0.02)
	}
	if g.chance(0.3) {
		d.outageAt = g.duration(sec, d.takes)
		d.outageLength = g.duration(sec, 2*minute)
	}
	return d
}

// TestRandomLists prints the figures of docs/performance.md.
func TestRandomLists(t *testing.T) {
	var extraDelays []time.Duration
	var callRatios []float64
	for seed := range *lists {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			d := randomListDay(seed)
			plain, batched := d.compare(t, seed)
			extraDelays = append(extraDelays, batched.delay-plain.delay)
			callRatios = append(callRatios, float64(batched.calls)/float64(plain.calls))
			if batched.delay > plain.delay+20*sec {
				t.Logf("%v against %v, on %+v", batched.delay, plain.delay, d)
			}
			if d.healthy() {
				assert.LessOrEqual(t, batched.delay, plain.delay+PollInterval+d.latency, "%+v", d)
			}
		})
	}
	slices.Sort(extraDelays)
	slices.Sort(callRatios)
	for _, percent := range []int{50, 90, 100} {
		i := (len(callRatios) - 1) * percent / 100
		t.Logf("percentile %d: %.2f times the calls; %v more delay", percent, callRatios[i], extraDelays[i].Round(100*ms))
	}
}

// TestChosenLists prints the table of docs/performance.md.
func TestChosenLists(t *testing.T) {
	for _, c := range []struct {
		name     string
		day      listDay
		maxDelay time.Duration
		saving   int // at least this many times fewer calls
	}{
		{
			name:     "healthy; replies in 1s",
			day:      listDay{keys: 1000, maxKeys: 20, latency: sec},
			maxDelay: 4 * sec,
			saving:   15,
		},
		{
			name:     "all are deleted; replies in 300ms",
			day:      listDay{keys: 1000, maxKeys: 20, latency: 300 * ms, deleted: 1, splitOn: true},
			maxDelay: 6 * sec,
			saving:   3,
		},
		{
			name:     "a tenth are deleted; replies in 1s",
			day:      listDay{keys: 1000, maxKeys: 20, latency: sec, deleted: 0.1, splitOn: true},
			maxDelay: 9 * sec,
			saving:   8,
		},
		{
			name:     "one id is malformed, and there is no SplitOn",
			day:      listDay{keys: 100, latency: 300 * ms, malformed: 1},
			maxDelay: 4 * sec,
			saving:   30,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.day.spread = 30 * sec
			c.day.takes = 5 * minute
			plain, batched := c.day.compare(t, 1)
			t.Logf("| %s | %d, %.1fs | %d, %.1fs |", c.name, plain.calls, plain.delay.Seconds(), batched.calls, batched.delay.Seconds())
			assert.Equal(t, c.day.malformed, batched.failures())
			assert.LessOrEqual(t, batched.delay, c.maxDelay)
			assert.LessOrEqual(t, c.saving*batched.calls, plain.calls)
		})
	}
}

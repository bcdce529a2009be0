package compare

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/wait/wait"
)

// A day describes a simulated API, and the work that a client has to do on it.
type day struct {
	limits     []limit
	retryAfter time.Duration // what each refusal says, or truthful; 0: nothing
	latency    time.Duration // of a reply, give or take a fifth; 0: 50ms
	refusedIn  time.Duration // of a refusal, if that differs

	hangs, errors float64 // shares of calls that hang, or get a 503
	badIDEvery    int

	// quota and burst are what a limiter that is told the quota is given.
	quota float64
	burst int

	// The waits start within spread (0: 30s) of each other, and their resources are
	// ready after 1 to 10 minutes. Those for the first stuck ones are not measured.
	waits, stuck int
	spread       time.Duration
	interval     time.Duration // between polls; 0: pollInterval

	// A job makes calls, each retried until it works, from some workers.
	calls, workers int
	jobStart       time.Duration
	jobTimeout     time.Duration // for each call; 0: that of a wait

	throttles int  // among which the waits and workers are shared out; 0: one
	told      bool // the client passes the API's figures to SetQuota
}

const (
	pollInterval = 5 * sec
	callTimeout  = 10 * sec
	waitTimeout  = 20 * time.Minute

	truthful time.Duration = -1 // a Retry-After that names when a call would be accepted
)

var (
	errBadID       = errors.New("400 malformed id")
	errUnavailable = errors.New("503 unavailable")
)

// A refusal is a 429.
type refusal struct{ retryAfter time.Duration }

func (refusal) Error() string { return "429 too many requests" }

// A cloud is the API of one day.
type cloud struct {
	day
	start   time.Time
	readyAt []time.Time // by id

	mu              sync.Mutex
	rules           []func(call) verdict
	dice            dice
	served, refused int
	unwarned        int // refusals of calls made before any reply could have come
}

func (d day) open(seed int) *cloud {
	c := &cloud{day: d, start: time.Now(), dice: newDice(seed), readyAt: make([]time.Time, d.waits+d.calls)}
	c.latency = cmp.Or(d.latency, 50*ms)
	for _, l := range d.limits {
		c.rules = append(c.rules, l())
	}
	return c
}

func (c *cloud) isBad(id int) bool { return c.badIDEvery > 0 && id%c.badIDEvery == c.badIDEvery/2 }

// list is the API's one call. A bad id fails all of it. figures, if not nil, gets
// what the reply says of the quota.
func (c *cloud) list(ctx context.Context, ids []int, figures *wait.Throttle) (map[int]bool, error) {
	took, v, err := c.admit(ids[0])
	reply := map[int]bool{}
	for _, id := range ids {
		reply[id] = !time.Now().Before(c.readyAt[id])
		if err == nil && c.isBad(id) {
			err = errBadID
		}
	}
	if cut := wait.Sleep(ctx, took); cut != nil {
		return nil, cut
	}
	if c.told && v.reset > 0 {
		figures.SetQuota(v.remaining, wholeSeconds(v.reset))
	}
	return reply, err
}

// admit decides on a call. The first limit that refuses it, or else the last, gives the verdict.
func (c *cloud) admit(id int) (took time.Duration, v verdict, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	vary := func(d time.Duration) time.Duration { return time.Duration(float64(d) * (0.8 + 0.4*c.dice.Float64())) }
	k := call{id: id, ready: !time.Now().Before(c.readyAt[id]), at: time.Since(c.start), took: vary(c.latency), luck: c.dice.Float64()}
	for _, rule := range c.rules {
		v = rule(k)
		if !v.refused {
			continue
		}
		c.refused++
		if k.at < c.latency/2 {
			c.unwarned++
		}
		took = cmp.Or(vary(c.refusedIn), k.took)
		if c.retryAfter == truthful {
			return took, v, refusal{wholeSeconds(v.reopens)}
		}
		return took, v, refusal{c.retryAfter}
	}
	c.served++
	switch luck := c.dice.Float64(); {
	case luck < c.hangs:
		return time.Hour, v, errUnavailable
	case luck < c.hangs+c.errors:
		return k.took, v, errUnavailable
	}
	return k.took, v, nil
}

func (c *cloud) get(ctx context.Context, id int, figures *wait.Throttle) (bool, error) {
	reply, err := c.list(ctx, []int{id}, figures)
	return reply[id] && err == nil, err
}

// A client makes what its waits share, and returns its wait for one resource.
// The resources of a job's calls come after those of the waits, and are ready.
type client struct {
	name string
	new  func(*cloud) func(ctx context.Context, id int) error
}

// A tab is how a client's day went.
type tab struct {
	calls, refused, unwarned int
	failed                   int // waits for a good id, and calls of the job
	// delay is the time that the job took. Without a job, it is the mean time from
	// readiness to the return of a wait, where one that failed counts to its timeout.
	delay time.Duration
}

func (t tab) refusedShare() float64 { return float64(t.refused) / float64(t.calls) }

// avoidableShare leaves out the refusals of an opening burst, which nothing could foresee.
func (t tab) avoidableShare() float64 {
	return float64(t.refused-t.unwarned) / float64(t.calls-t.unwarned)
}

func (t tab) String() string {
	return fmt.Sprintf("%d | %.1f%% | %d | %.1fs", t.calls, 100*t.refusedShare(), t.failed, t.delay.Seconds())
}

// live runs the day in virtual time.
func (d day) live(seed int, cl client) (result tab) {
	inBubble(func(ctx context.Context) {
		var (
			c         = d.open(seed)
			processes = make([]func(context.Context, int) error, max(d.throttles, 1))
			all       sync.WaitGroup
			measured  int
			delays    time.Duration
		)
		for i := range processes {
			processes[i] = cl.new(c)
		}
		work := func(process, id int) {
			end := time.Now().Add(waitTimeout)
			err := processes[process%len(processes)](ctx, id)
			if err == nil {
				end = time.Now()
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			switch {
			case c.isBad(id) && !errors.Is(err, errBadID):
				panic(fmt.Sprintf("%s: the wait for a bad id returned %v", cl.name, err))
			case c.isBad(id) || id < d.stuck:
				return
			case id >= d.waits:
				result.delay = time.Since(c.start) - d.jobStart
			default:
				measured, delays = measured+1, delays+end.Sub(c.readyAt[id])
			}
			if err != nil {
				result.failed++
			}
		}
		starts := make([]time.Duration, d.waits)
		for id := range starts {
			starts[id] = time.Duration(c.dice.Int64N(int64(cmp.Or(d.spread, 30*sec))))
			c.readyAt[id] = c.start.Add(starts[id] + time.Minute + time.Duration(c.dice.Int64N(int64(9*time.Minute))))
		}
		for id, start := range starts {
			all.Go(func() {
				time.Sleep(start)
				work(id, id)
			})
		}
		ids := make(chan int, d.calls)
		for i := range d.calls {
			ids <- d.waits + i
		}
		close(ids)
		for worker := range d.workers {
			all.Go(func() {
				time.Sleep(d.jobStart)
				for id := range ids {
					work(worker, id)
				}
			})
		}
		all.Wait()
		time.Sleep(time.Hour) // for calls that a client has abandoned
		result.calls, result.refused, result.unwarned = c.served+c.refused, c.refused, c.unwarned
		if d.calls == 0 {
			result.delay = delays / time.Duration(measured)
		}
	})
	return result
}

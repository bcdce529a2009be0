package compare

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/wait/wait"
)

// A day describes a simulated API and the waits that poll it. The waits start
// within spread of each other, and their resources are ready after 1 to 10 minutes.
type day struct {
	waits      int
	quota      float64 // calls a second; 0: none
	burst      int     // calls that the token bucket holds
	retryAfter bool    // a refusal says to come back in a second
	liftedAt   time.Duration
	spread     time.Duration
	latency    time.Duration

	strays, hangs, outages float64 // shares of calls that are refused, hang, or get a 503
	badIDEvery             int
}

const (
	pollInterval = 5 * sec
	callTimeout  = 10 * sec
	waitTimeout  = 20 * time.Minute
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
	readyAt []time.Time // by id
	bucket  *rate.Limiter

	mu             sync.Mutex
	dice           dice
	calls, refused int
}

func (c *cloud) isBad(id int) bool { return c.badIDEvery > 0 && id%c.badIDEvery == c.badIDEvery/2 }

// list is the API's one call. A bad id fails all of it.
func (c *cloud) list(ctx context.Context, ids []int) (map[int]bool, error) {
	took, err := c.admit()
	reply := map[int]bool{}
	for _, id := range ids {
		if reply[id] = !time.Now().Before(c.readyAt[id]); err == nil && c.isBad(id) {
			err = errBadID
		}
	}
	if cut := wait.Sleep(ctx, took); cut != nil {
		return nil, cut
	}
	return reply, err
}

func (c *cloud) admit() (took time.Duration, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls++
	switch luck := c.dice.Float64(); {
	case luck < c.strays || !c.bucket.Allow():
		c.refused++
		if c.retryAfter {
			return c.latency, refusal{sec}
		}
		return c.latency, refusal{}
	case luck < c.strays+c.hangs:
		return time.Hour, errUnavailable
	case luck < c.strays+c.hangs+c.outages:
		return c.latency, errUnavailable
	}
	return c.latency, nil
}

func (c *cloud) get(ctx context.Context, id int) (bool, error) {
	reply, err := c.list(ctx, []int{id})
	return reply[id] && err == nil, err
}

// A client makes what its waits share, and returns its wait for one resource.
type client struct {
	name string
	new  func(*cloud) func(ctx context.Context, id int) error
}

// A tab is how a client's day went.
type tab struct {
	calls, refused int
	failed         int           // waits for a good id
	delay          time.Duration // from readiness to the return of a wait that succeeded: the mean
}

func (t tab) refusedShare() float64 { return float64(t.refused) / float64(t.calls) }

func (t tab) String() string {
	return fmt.Sprintf("%d | %.1f%% | %d | %.1fs", t.calls, 100*t.refusedShare(), t.failed, t.delay.Seconds())
}

// live runs the day in virtual time.
func (d day) live(seed int, cl client) (result tab) {
	inBubble(func(ctx context.Context) {
		c := &cloud{day: d, dice: newDice(seed), readyAt: make([]time.Time, d.waits), bucket: rate.NewLimiter(rate.Inf, 0)}
		if d.quota > 0 {
			c.bucket = rate.NewLimiter(rate.Limit(d.quota), d.burst)
		}
		if d.liftedAt > 0 {
			time.AfterFunc(d.liftedAt, func() { c.bucket.SetLimit(rate.Limit(100 * d.quota)); c.bucket.SetBurst(100 * d.burst) })
		}
		starts := make([]time.Duration, d.waits)
		for id := range starts {
			starts[id] = time.Duration(c.dice.Int64N(int64(d.spread) + 1))
			c.readyAt[id] = time.Now().Add(starts[id] + time.Minute + time.Duration(c.dice.Int64N(int64(9*time.Minute))))
		}
		var (
			waitFor   = cl.new(c)
			waits     sync.WaitGroup
			succeeded int
		)
		for id, start := range starts {
			waits.Go(func() {
				time.Sleep(start)
				err := waitFor(ctx, id)
				c.mu.Lock()
				defer c.mu.Unlock()
				switch {
				case c.isBad(id) && !errors.Is(err, errBadID):
					panic(fmt.Sprintf("%s: the wait for a bad id returned %v", cl.name, err))
				case err == nil:
					succeeded++
					result.delay += time.Since(c.readyAt[id])
				case !c.isBad(id):
					result.failed++
				}
			})
		}
		waits.Wait()
		time.Sleep(time.Hour) // for calls that a client has abandoned
		result.calls, result.refused, result.delay = c.calls, c.refused, result.delay/time.Duration(max(succeeded, 1))
	})
	return result
}

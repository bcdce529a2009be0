package sim

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// This file draws APIs at random. It is the yardstick of the Throttle, so do not
// change it to suit a result.

// A randomDay is a Day that was drawn at random.
type randomDay struct {
	Day
	kind       string // of its main limit
	plainQuota bool   // it has one bucket or window, and no other limit
	text       []string
}

func (d randomDay) String() string { return strings.Join(d.text, "; ") }

type generator struct {
	*rand.Rand
	day  randomDay
	rate float64       // the quota in calls a second, if the API gets one
	span time.Duration // about how long the work lasts
}

// randomAPI returns the day for a seed.
func randomAPI(seed int) randomDay {
	g := generator{Rand: rand.New(rand.NewPCG(uint64(seed), 1))}
	g.latency()
	g.work()
	g.mainLimit()
	if g.chance(0.25) {
		g.secondLimit()
	}
	g.headers()
	if g.chance(0.3) {
		g.day.Processes = 2 + g.IntN(3)
		g.describe("%d Throttles", g.day.Processes)
	}
	return g.day
}

func (g *generator) chance(p float64) bool { return g.Float64() < p }

// between draws from a range, with each order of magnitude equally likely.
func (g *generator) between(low, high float64) float64 { return low * math.Pow(high/low, g.Float64()) }

func (g *generator) duration(low, high time.Duration) time.Duration {
	return time.Duration(g.between(float64(low), float64(high))).Round(time.Millisecond)
}

func (g *generator) describe(format string, args ...any) {
	g.day.text = append(g.day.text, fmt.Sprintf(format, args...))
}

// limit adds l in front of the limits so far, so that the main one gives the figures.
func (g *generator) limit(l Limit, format string, args ...any) {
	g.day.Limits = append([]Limit{l}, g.day.Limits...)
	g.describe(format, args...)
}

func (g *generator) latency() {
	g.day.Latency = g.duration(10*time.Millisecond, 5*time.Second)
	g.describe("replies in %v", g.day.Latency)
	if g.chance(1.0 / 3) {
		g.day.RefusedIn = 10 * time.Millisecond
		g.describe("quick refusals")
	}
}

// work draws the callers, and a rate from twice their demand down to a small part of it.
func (g *generator) work() {
	callers := int(g.between(1, 1001))
	if g.chance(0.6) {
		g.day.Waits = callers
		g.describe("%d waits", callers)
		demand := float64(callers) / (PollInterval + g.day.Latency).Seconds()
		g.rate = max(demand/g.between(0.5, 20), 0.1)
		g.span = 10 * time.Minute
		return
	}
	g.day.Workers = callers
	g.day.Calls = min(max(int(float64(callers)*g.between(1, 100)), 20), 3000)
	g.describe("%d calls from %d workers", g.day.Calls, callers)
	demand := float64(callers) / g.day.Latency.Seconds()
	g.rate = max(min(2*demand, float64(g.day.Calls)/g.between(10, 600)), 0.1)
	g.span = seconds(float64(g.day.Calls) / demand)
}

func (g *generator) mainLimit() {
	kinds := []struct {
		name   string
		weight int
		plain  bool
		add    func()
	}{
		{"bucket", 3, true, g.bucket},
		{"fixed window", 2, true, g.fixedWindow},
		{"sliding window", 2, true, g.slidingWindow},
		{"concurrency", 1, false, g.concurrency},
		{"refusals cost quota", 1, false, g.chargingBucket},
		{"lock-out", 1, false, g.lockOut},
		{"strays", 2, false, func() { g.strays(0.9) }},
		{"locked resources", 1, false, g.locked},
		{"outage", 1, false, g.outage},
		{"flapping", 1, false, g.flapping},
	}
	total := 0
	for _, kind := range kinds {
		total += kind.weight
	}
	n := g.IntN(total)
	for _, kind := range kinds {
		n -= kind.weight
		if n < 0 {
			g.day.kind = kind.name
			g.day.plainQuota = kind.plain
			kind.add()
			return
		}
	}
}

func (g *generator) secondLimit() {
	g.day.plainQuota = false
	switch g.IntN(3) {
	case 0:
		g.strays(0.5)
	case 1:
		g.locked()
	default:
		g.outage()
	}
}

func (g *generator) headers() {
	if g.chance(1.0 / 3) {
		g.day.ReportsQuota = true
		g.describe("figures")
	}
	switch g.IntN(4) {
	case 0:
		g.day.RetryAfter = Truthful
		g.describe("a true Retry-After")
	case 1:
		g.day.RetryAfter = WholeSeconds(g.duration(500*time.Millisecond, 30*time.Second))
		g.describe("Retry-After %v", g.day.RetryAfter)
	}
}

func (g *generator) depth() int { return max(int(g.rate*g.between(0.2, 60)), 1) }

func (g *generator) window() (calls int, length time.Duration) {
	length = WholeSeconds(g.duration(500*time.Millisecond, 5*time.Minute))
	return max(int(g.rate*length.Seconds()), 1), length
}

func (g *generator) bucket() {
	depth := g.depth()
	g.limit(Bucket(g.rate, depth), "bucket of %.2f/s and depth %d", g.rate, depth)
}

func (g *generator) chargingBucket() {
	depth := g.depth()
	cost := g.between(0.1, 1)
	g.limit(ChargingBucket(g.rate, depth, cost), "bucket of %.2f/s and depth %d, a refusal costs %.1f", g.rate, depth, cost)
}

func (g *generator) fixedWindow() {
	calls, length := g.window()
	g.limit(FixedWindow(calls, length), "fixed window of %d in %v", calls, length)
}

func (g *generator) slidingWindow() {
	calls, length := g.window()
	g.limit(SlidingWindow(calls, length), "sliding window of %d in %v", calls, length)
}

func (g *generator) lockOut() {
	window := FixedWindow
	if g.chance(0.5) {
		window = SlidingWindow
	}
	calls, length := g.window()
	penalty := g.duration(5*time.Second, 5*time.Minute)
	g.limit(LockOut(window(calls, length), penalty), "%d in %v, then a lock-out of %v", calls, length, penalty)
}

func (g *generator) concurrency() {
	n := max(int(g.rate*g.day.Latency.Seconds()), 1)
	g.limit(Concurrency(n), "%d calls at once", n)
}

func (g *generator) strays(highest float64) {
	share := highest * g.Float64()
	g.limit(Strays(share), "%.0f%% strays", 100*share)
}

// locked adds waits whose resources are locked. They are not measured.
func (g *generator) locked() {
	n := max(int(float64(g.day.Waits+g.day.Workers)*g.between(0.02, 1)), 1)
	until := g.duration(30*time.Second, 20*time.Minute)
	g.day.Waits += n
	g.day.Stuck += n
	g.limit(Locked(g.day.Stuck, until), "%d resources locked for %v", n, until)
}

func (g *generator) outage() {
	from := time.Duration(g.Float64() * float64(g.span)).Round(time.Millisecond)
	length := g.duration(2*time.Second, 5*time.Minute)
	g.limit(Outage(from, length), "an outage of %v at %v", length, from)
}

func (g *generator) flapping() {
	up := g.duration(2*time.Second, time.Minute)
	down := g.duration(2*time.Second, time.Minute)
	g.limit(Flapping(up, down), "up %v and down %v", up, down)
}

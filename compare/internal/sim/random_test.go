package sim

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// The Throttle's constants were tuned on seeds below 1,000. The published figures
// are from seeds that were not looked at meanwhile.
var (
	firstSeed = flag.Int("first", 100_000, "the seed of the first random API")
	apis      = flag.Int("apis", 1000, "the number of random APIs")
)

// A comparison is one random API, with a Throttle and without.
type comparison struct {
	seed  int
	day   randomDay
	with  Result
	plain Result
}

// slowdown returns the delay with a Throttle, less 2s, as a multiple of that without.
func (c comparison) slowdown() float64 { return ratio(c.with.Delay-2*sec, c.plain.Delay) }

func (c comparison) slower() bool { return c.slowdown() > 1.25 }

func (c comparison) failsMore() bool { return c.with.Failed > c.plain.Failed }

// mean runs d five times if it has few callers. One wait's delay is mostly the luck
// of where its last poll falls. Failures are summed.
func (d randomDay) mean(t *testing.T, seed int, client Client) (r Result) {
	runs := 1
	if d.Waits-d.Stuck+d.Calls < 30 {
		runs = 5
	}
	for i := range runs {
		run := d.Run(t, seed+i, client)
		r.Calls += run.Calls
		r.Refused += run.Refused
		r.Failed += run.Failed
		r.Delay += run.Delay
	}
	r.Calls /= runs
	r.Refused /= runs
	r.Delay /= time.Duration(runs)
	return r
}

// A summary is what a Throttle did on many APIs.
type summary struct {
	apis      int
	slower    float64 // a share of the APIs
	failsMore float64 // a share of the APIs
	worst     float64 // the highest ratio of the delays
	spared    float64 // the median share of refusals, on plain quotas that refuse 50 calls or more
}

func summarize(comparisons []comparison) summary {
	s := summary{apis: len(comparisons)}
	var spared []float64
	for _, c := range comparisons {
		if c.slower() {
			s.slower += 1 / float64(s.apis)
		}
		if c.failsMore() {
			s.failsMore += 1 / float64(s.apis)
		}
		s.worst = max(s.worst, ratio(c.with.Delay, c.plain.Delay))
		if c.day.plainQuota && c.plain.Refused >= 50 {
			spared = append(spared, 1-float64(c.with.Refused)/float64(c.plain.Refused))
		}
	}
	if len(spared) > 0 {
		slices.Sort(spared)
		s.spared = spared[len(spared)/2]
	}
	return s
}

func (s summary) String() string {
	spared := ""
	if s.spared != 0 {
		spared = fmt.Sprintf("%.0f%%", 100*s.spared)
	}
	return fmt.Sprintf("%d | %.1f%% | %.1f | %.1f%% | %s", s.apis, 100*s.slower, s.worst, 100*s.failsMore, spared)
}

// TestRandomAPIs prints the table of docs/performance.md, and each API on which a
// Throttle did harm.
func TestRandomAPIs(t *testing.T) {
	var all []comparison
	byKind := map[string][]comparison{}
	for seed := *firstSeed; seed < *firstSeed+*apis; seed++ {
		day := randomAPI(seed)
		c := comparison{seed: seed, day: day, with: day.mean(t, seed, Throttled), plain: day.mean(t, seed, Unthrottled)}
		if c.slower() || c.failsMore() {
			t.Logf("seed %d: %v\n\twith:    %v\n\twithout: %v", seed, day, c.with, c.plain)
		}
		all = append(all, c)
		byKind[day.kind] = append(byKind[day.kind], c)
	}
	var table strings.Builder
	table.WriteString("\n| Main limit | APIs | Slower | Worst ratio | More calls fail | Refusals spared |")
	for _, kind := range slices.Sorted(maps.Keys(byKind)) {
		fmt.Fprintf(&table, "\n| %s | %v |", kind, summarize(byKind[kind]))
	}
	total := summarize(all)
	t.Logf("%s\n| all | %v |", table.String(), total)

	assert.LessOrEqual(t, total.slower, 0.07, "the share of APIs that are slower")
	assert.LessOrEqual(t, total.worst, 20.0, "the worst ratio")
	assert.LessOrEqual(t, total.failsMore, 0.03, "the share of APIs on which more calls fail")
	assert.GreaterOrEqual(t, total.spared, 0.8, "the share of refusals spared")
}

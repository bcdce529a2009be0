package compare

import (
	"context"
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

var update = flag.Bool("update", false, "rewrite the charts")

// apiCalls counts the calls made to wait for n resources that start over 30s,
// are ready after 1 to 10 minutes, and are looked at every 5s.
func apiCalls(n int, batched bool) int {
	var calls atomic.Int64
	inBubble(func(ctx context.Context) {
		list := func(_ context.Context, readyAt []time.Time) (map[time.Time]bool, error) {
			calls.Add(1)
			reply := map[time.Time]bool{}
			for _, at := range readyAt {
				reply[at] = time.Now().After(at)
			}
			return reply, nil
		}
		batch := wait.Batch[time.Time, bool]{Fetch: list, Interval: 5 * sec, MaxKeys: 100}
		d := newDice(1)
		var wg sync.WaitGroup
		for range n {
			p := wait.Policy{Delay: time.Duration(d.Int64N(int64(30 * sec))), Interval: sec}
			at := time.Now().Add(p.Delay + time.Minute + time.Duration(d.Int64N(int64(9*time.Minute))))
			check := func(ctx context.Context) (bool, error) { return batch.Get(ctx, at) }
			if !batched {
				p.Interval, check = 5*sec, func(ctx context.Context) (bool, error) {
					reply, err := list(ctx, []time.Time{at})
					return reply[at], err
				}
			}
			wg.Go(func() { must(wait.For(ctx, p, check)) })
		}
		wg.Wait()
	})
	return int(calls.Load())
}

// drawChart plots calls against resources, both on log scales.
func drawChart() string {
	var svg strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	x := func(resources int) float64 { return 90 + 160*math.Log10(float64(resources)) }
	y := func(calls int) float64 { return 390 - 68*math.Log10(float64(calls)) }

	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 700 380" font-family="sans-serif" font-size="13" text-anchor="middle">`)
	add(`<rect width="700" height="380" fill="white"/>`)
	add(`<text x="350" y="24" font-size="15">API calls to wait for resources (log scales)</text>`)
	add(`<text x="330" y="366">resources</text>`)
	for calls := 10; calls <= 100_000; calls *= 10 {
		add(`<path d="M70 %.0fH590" stroke="#ddd"/><text x="64" y="%.0f" text-anchor="end">%d</text>`, y(calls), y(calls)+4, calls)
	}
	sizes := []int{1, 3, 10, 30, 100, 300, 1000}
	for _, n := range sizes {
		add(`<text x="%.0f" y="344">%d</text>`, x(n), n)
	}
	for _, series := range []struct {
		name, colour string
		batched      bool
		labelOffset  float64
	}{{"separate", "#c2410c", false, -10}, {"with Batch", "#0369a1", true, 20}} {
		var points string
		calls := 0
		for _, n := range sizes {
			calls = apiCalls(n, series.batched)
			points += fmt.Sprintf(" %.0f,%.0f", x(n), y(calls))
			add(`<g fill="%s"><circle cx="%.0f" cy="%.0f" r="3"/><text x="%.0f" y="%.0f">%d</text></g>`,
				series.colour, x(n), y(calls), x(n), y(calls)+series.labelOffset, calls)
		}
		add(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, points[1:], series.colour)
		add(`<text x="598" y="%.0f" fill="%s" text-anchor="start">%s</text>`, y(calls)+4, series.colour, series.name)
	}
	add(`</svg>`)
	return svg.String()
}

func TestChart(t *testing.T) {
	const path = "../docs/batch.svg"
	chart := drawChart()
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(chart), 0o644))
	}
	stored, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, chart, string(stored), `run "make chart"`)
}

// A barColumn has one value for each row of a bar chart.
type barColumn struct {
	title, unit string
	values      []int
}

// drawBars draws up to three columns of bars, each to its own scale.
func drawBars(title string, rows []string, columns []barColumn) string {
	var svg strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	height := 70 + 28*len(rows)
	add(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 820 %d" font-family="sans-serif" font-size="13">`, height)
	add(`<rect width="820" height="%d" fill="white"/>`, height)
	add(`<text x="410" y="22" font-size="15" text-anchor="middle">%s</text>`, title)
	for i, name := range rows {
		add(`<text x="220" y="%d" text-anchor="end">%s</text>`, 74+28*i, name)
	}
	for j, c := range columns {
		x := 230 + 195*j
		add(`<text x="%d" y="48">%s</text>`, x, c.title)
		for i, v := range c.values {
			y, width := 60+28*i, 130*v/max(slices.Max(c.values), 1)
			add(`<rect x="%d" y="%d" width="%d" height="18" fill="#0369a1"/><text x="%d" y="%d">%d%s</text>`, x, y, width, x+width+6, y+14, v, c.unit)
		}
	}
	add(`</svg>`)
	return svg.String()
}

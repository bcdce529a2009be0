package compare

import (
	"context"
	"fmt"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wait/wait"
)

// A load puts one item in place for each name, calls atPeak, and then takes
// them all away again. It runs in virtual time.
type load struct {
	name string
	run  func(ctx context.Context, names []string, atPeak func())
}

// waiters is a load of goroutines that each pause once.
func waiters(name string, f func(context.Context, func() bool) error) load {
	return load{name, func(ctx context.Context, names []string, atPeak func()) {
		var wg sync.WaitGroup
		for range names {
			wg.Go(func() {
				calls := 0
				must(f(ctx, func() bool { calls++; return calls == 2 }))
			})
		}
		synctest.Wait()
		atPeak()
		wg.Wait()
	}}
}

// entries is a load on a collection, which collect makes.
func entries(name string, collect func() (add, remove func(string))) load {
	return load{name, func(_ context.Context, names []string, atPeak func()) {
		add, remove := collect()
		for _, name := range names {
			add(name)
		}
		atPeak()
		for _, name := range names {
			remove(name)
		}
	}}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

var loads = []load{
	waiters("BareGoroutines", handWritten),
	waiters("Waiters", forWait),
	{"BatchKeys", func(ctx context.Context, names []string, atPeak func()) {
		batch := wait.Batch[string, bool]{Interval: sec, MaxKeys: 100, Fetch: func(_ context.Context, keys []string) (map[string]bool, error) {
			reply := make(map[string]bool, len(keys))
			for _, key := range keys {
				reply[key] = true
			}
			return reply, nil
		}}
		get := func(key string) { _, err := batch.Get(ctx, key); must(err) }
		get("first, so that the others wait for a round")
		var wg sync.WaitGroup
		for _, name := range names {
			wg.Go(func() { get(name) })
		}
		synctest.Wait()
		atPeak()
		wg.Wait()
	}},
	entries("BareSyncMap", func() (add, remove func(string)) {
		var m sync.Map
		return func(k string) { m.Store(k, new(time.Time)) }, func(k string) { m.Load(k); m.Delete(k) }
	}),
	entries("ExpectationsOwners", func() (add, remove func(string)) {
		var e wait.Expectations
		return func(k string) { e.Expect(wait.Owner{Key: k}, "id") }, func(k string) { e.Check(wait.Owner{Key: k}); e.Observe(wait.Owner{Key: k}, "id") }
	}),
	entries("ExpectedStatusOwners", func() (add, remove func(string)) {
		var s wait.ExpectedStatus[int]
		return func(k string) { s.Store(wait.Owner{Key: k}, 1, true) }, func(k string) { s.Load(wait.Owner{Key: k}); s.Forget(wait.Owner{Key: k}) }
	}),
	entries("BareMap", func() (add, remove func(string)) {
		m := map[string]*time.Time{}
		return func(k string) { m[k] = new(time.Time) }, func(k string) { delete(m, k) }
	}),
	entries("IDsOfOneOwner", func() (add, remove func(string)) {
		var e wait.Expectations
		o := wait.Owner{Key: "key"}
		return func(id string) { e.Expect(o, id) }, func(id string) { e.Check(o); e.Observe(o, id) }
	}),
}

// held returns the bytes of live heap and of stacks.
func held() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// measure reports the time, memory and goroutines for each of n items.
func (l load) measure(b *testing.B, n int) {
	names := make([]string, n)
	for i := range names {
		names[i] = "default/object-" + strconv.Itoa(i)
	}
	run := func(atPeak func()) { inBubble(func(ctx context.Context) { l.run(ctx, names, atPeak) }) }

	// The runtime keeps dead goroutines and their stacks for reuse. Warm up, and
	// force collections only afterwards, or a size that gets few iterations pays
	// for more of that than the other.
	run(func() {})
	for b.Loop() {
		run(func() {})
	}
	bytes, goroutines := -held(), -float64(runtime.NumGoroutine())
	run(func() { bytes, goroutines = bytes+held(), goroutines+float64(runtime.NumGoroutine()) })

	b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/op")
	b.ReportMetric(bytes/float64(n), "held-B/op")
	b.ReportMetric(float64(int(goroutines/float64(n)+0.5)), "goroutines/op")
}

// BenchmarkScale measures the cost of each item among 10,000 and 100,000.
func BenchmarkScale(b *testing.B) {
	for _, l := range loads {
		for _, n := range []int{10_000, 100_000} {
			b.Run(fmt.Sprintf("%s/%d", l.name, n), func(b *testing.B) { l.measure(b, n) })
		}
	}
}

// BenchmarkPausing measures what a state wait holds while it pauses.
func BenchmarkPausing(b *testing.B) {
	for _, l := range []load{waiters("WaitForStateContext", ourStateWait), waiters("Terraform", terraformStateWait)} {
		b.Run(l.name, func(b *testing.B) { l.measure(b, 10_000) })
	}
}

package wait_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// A batchTest is a batch whose fetches take a second, and give each key but
// "missing" the number of the fetch. It logs what happens.
type batchTest struct {
	wait.Batch[string, int]
	tl      *timeline
	callers sync.WaitGroup
	fetches []string
	answers sync.Map
}

func newBatchTest(tl *timeline, interval time.Duration, maxKeys int) *batchTest {
	b := &batchTest{tl: tl}
	b.Interval = interval
	b.MaxKeys = maxKeys
	b.Fetch = func(ctx context.Context, keys []string) (map[string]int, error) {
		b.fetches = append(b.fetches, fmt.Sprint(tl.now(), keys))
		if err := wait.Sleep(ctx, sec); err != nil {
			b.fetches = append(b.fetches, fmt.Sprint("cut at ", tl.now()))
			return nil, err
		}
		values := map[string]int{}
		for i, key := range keys {
			values[key] = len(b.fetches)
			keys[i] = "the slice is Fetch's to keep"
		}
		delete(values, "missing")
		return values, nil
	}
	return b
}

// get calls Get at the given moment, and gives up at another.
func (b *batchTest) get(t *testing.T, key string, at, until time.Duration) {
	ctx := cancelledIn(t, until)
	b.callers.Go(func() {
		time.Sleep(at)
		v, err := b.Get(ctx, key)
		b.answers.Store(at, fmt.Sprint(b.tl.now(), " ", v, " ", err))
	})
}

// expect asserts the fetches, and the answers by the moment of their call.
func (b *batchTest) expect(t *testing.T, fetches []string, answers map[time.Duration]string) {
	t.Helper()
	b.callers.Wait()
	synctest.Wait()
	assert.Zero(t, libraryGoroutines())
	assert.Equal(t, fetches, b.fetches)
	for at, want := range answers {
		got, _ := b.answers.Load(at)
		assert.Equal(t, want, got, "the call at %v", at)
	}
}

const patient = 10 * time.Minute

func TestBatchRounds(t *testing.T) {
	scenario(t, "Get joins the next round", func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 5*sec, 0)
		b.get(t, "a", 0, patient)
		b.get(t, "a", 500*ms, patient)
		b.get(t, "missing", 2*sec, patient)
		b.get(t, "a", 3*sec, patient)
		b.get(t, "b", 7*sec, patient)
		b.get(t, "c", 17*sec, patient)
		b.expect(t, []string{"0s [a]", "5s [a missing]", "10s [b]", "17s [c]"}, map[time.Duration]string{
			0: "1s 1 <nil>", 500 * ms: "6s 2 <nil>", 2 * sec: "6s 0 resource is absent", 3 * sec: "6s 2 <nil>", 17 * sec: "18s 4 <nil>",
		})
	})
	scenario(t, "MaxKeys splits a round, and Concurrency counts across rounds", func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 0, 2)
		b.Concurrency = 1
		for i, key := range []string{"a", "b", "c", "d", "e", "f"} {
			b.get(t, key, time.Duration(i)*ms, patient)
		}
		b.get(t, "g", 1500*ms, patient)
		b.expect(t, []string{"0s [a]", "1s [b c]", "2s [d e]", "3s [f]", "4s [g]"}, map[time.Duration]string{ms: "2s 2 <nil>", 5 * ms: "4s 4 <nil>"})
	})
}

func TestBatchCancellation(t *testing.T) {
	const cancelled = " 0 context canceled"
	scenario(t, "before the call", func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 0, 0)
		b.get(t, "a", 0, 0)
		b.expect(t, nil, map[time.Duration]string{0: "0s" + cancelled})
	})
	scenario(t, "before the fetch", func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 5*sec, 1)
		b.Concurrency = 1
		b.get(t, "a", 0, 2*sec) // after the fetch, so without effect
		b.get(t, "b", 1*ms, 3*sec)
		b.get(t, "c", 2*ms, 3*sec)
		b.get(t, "c", 3*ms, patient)
		b.get(t, "d", 4*ms, 5500*ms)
		b.expect(t, []string{"0s [a]", "5s [c]"}, map[time.Duration]string{
			0: "1s 1 <nil>", ms: "3s" + cancelled, 2 * ms: "3s" + cancelled, 3 * ms: "6s 2 <nil>", 4 * ms: "5.5s" + cancelled,
		})
	})
	scenario(t, "of a whole round", func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, time.Minute, 0)
		b.get(t, "a", 0, patient)
		b.get(t, "b", 2*sec, 3*sec)
		b.expect(t, []string{"0s [a]"}, map[time.Duration]string{2 * sec: "3s" + cancelled})
	})
	scenario(t, "during the fetch", func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 5*sec, 0)
		b.get(t, "a", 0, 500*ms)
		b.get(t, "b", 1*ms, 5200*ms)
		b.get(t, "c", 2*ms, patient)
		b.get(t, "d", 7*sec, 10200*ms)
		b.get(t, "e", 8*sec, 10400*ms)
		b.expect(t, []string{"0s [a]", "cut at 500ms", "5s [b c]", "10s [d e]", "cut at 10.4s"}, map[time.Duration]string{
			ms: "5.2s" + cancelled, 2 * ms: "6s 3 <nil>",
		})
	})
	scenario(t, "during a fetch that ignores it", func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 0, 0)
		b.Concurrency = 1
		fetch := b.Fetch
		b.Fetch = func(ctx context.Context, keys []string) (map[string]int, error) {
			return fetch(context.WithoutCancel(ctx), keys)
		}
		b.get(t, "a", 0, 100*ms)
		b.get(t, "b", 200*ms, 300*ms)
		b.get(t, "c", 400*ms, patient)
		b.expect(t, []string{"0s [a]", "1s [c]"}, map[time.Duration]string{0: "100ms" + cancelled, 400 * ms: "2s 2 <nil>"})
	})
}

func failingBatch(err error) *wait.Batch[string, int] {
	return &wait.Batch[string, int]{Fetch: func(context.Context, []string) (map[string]int, error) { return map[string]int{"a": 1}, err }}
}

func TestAFetchErrorReachesOnlyItsCallers(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 5*sec, 1)
		b.Concurrency = 1
		fetch := b.Fetch
		b.Fetch = func(ctx context.Context, keys []string) (map[string]int, error) {
			if keys[0] == "bad" {
				return nil, errBoom
			}
			return fetch(ctx, keys)
		}
		for i, key := range []string{"a", "bad", "c"} {
			b.get(t, key, time.Duration(i)*ms, patient)
		}
		b.expect(t, []string{"0s [a]", "5s [c]"}, map[time.Duration]string{ms: "5s 0 boom", 2 * ms: "6s 2 <nil>"})
	})
}

func TestMaxPauseLeavesABatchAlone(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := newBatchTest(tl, 5*sec, 0)
		for range 2 {
			_, err := b.Get(wait.WithMaxPause(t.Context(), 0), "a")
			require.NoError(t, err)
		}
		b.expect(t, []string{"0s [a]", "5s [a]"}, nil)
	})
}

func TestAFetchCrashReachesOnlyItsCallers(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		b := wait.Batch[string, int]{Interval: sec, MaxKeys: 1, Fetch: func(_ context.Context, keys []string) (map[string]int, error) {
			switch keys[0] {
			case "panic":
				panic(errBoom)
			case "exit":
				runtime.Goexit()
			}
			return map[string]int{"fine": 1}, nil
		}}
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() { assert.PanicsWithValue(t, errBoom, func() { _, _ = b.Get(t.Context(), "panic") }) })
			wg.Go(func() { assertGoexits(t, func() { _, _ = b.Get(t.Context(), "exit") }) })
			wg.Go(func() {
				_, err := b.Get(t.Context(), "fine")
				assert.NoError(t, err)
			})
		}
		wg.Wait()
	})
}

func TestAFetchHasACallersValuesButNotItsDeadline(t *testing.T) {
	type key struct{}
	b := wait.Batch[int, any]{FetchTimeout: -1, Fetch: func(ctx context.Context, _ []int) (map[int]any, error) {
		_, hasDeadline := ctx.Deadline()
		assert.False(t, hasDeadline)
		return map[int]any{0: ctx.Value(key{})}, nil
	}}
	v, err := b.Get(context.WithValue(deadlineIn(t, time.Hour), key{}, "mine"), 0)
	require.NoError(t, err)
	assert.Equal(t, "mine", v)
}

func TestBadBatchesAreRefused(t *testing.T) {
	fetch := failingBatch(nil).Fetch
	for _, c := range []struct {
		field string
		b     *wait.Batch[string, int]
	}{
		{"Fetch", &wait.Batch[string, int]{}},
		{"Interval", &wait.Batch[string, int]{Fetch: fetch, Interval: -1}},
		{"MaxKeys", &wait.Batch[string, int]{Fetch: fetch, MaxKeys: -1}},
		{"Concurrency", &wait.Batch[string, int]{Fetch: fetch, Concurrency: -1}},
		{"Throttle.MaxRate", &wait.Batch[string, int]{Fetch: fetch, Throttle: &wait.Throttle{MaxRate: -1}}},
	} {
		t.Run(c.field, func(t *testing.T) {
			_, err := c.b.Get(t.Context(), "a")
			assertInvalid(t, "Batch."+c.field, err)
		})
	}
}

// 1,000 resources start over 30s, are ready after 1 to 10 minutes, and are
// looked at every 5s.
func TestBatchSavesCallsAndLosesLittleTime(t *testing.T) {
	simulate := func(batched bool) (calls int64, meanDelay time.Duration) {
		var count, delays atomic.Int64
		virtual(t, func(t *testing.T, tl *timeline) {
			list := func(_ context.Context, readyAt []time.Duration) (map[time.Duration]bool, error) {
				count.Add(1)
				ready := map[time.Duration]bool{}
				for _, at := range readyAt {
					ready[at] = tl.now() >= at
				}
				return ready, nil
			}
			b := wait.Batch[time.Duration, bool]{Fetch: list, Interval: 5 * sec, MaxKeys: 100}
			rng := rand.New(rand.NewPCG(1, 2))
			var wg sync.WaitGroup
			for range 1000 {
				p := wait.Policy{Delay: time.Duration(rng.Int64N(int64(30 * sec))), Interval: 5 * sec}
				readyAt := p.Delay + time.Minute + time.Duration(rng.Int64N(int64(9*time.Minute)))
				check := func(context.Context) (bool, error) { count.Add(1); return tl.now() >= readyAt, nil }
				if batched {
					p.Interval = sec
					check = func(ctx context.Context) (bool, error) { return b.Get(ctx, readyAt) }
				}
				wg.Go(func() {
					assert.NoError(t, wait.For(context.Background(), p, check))
					delays.Add(int64(tl.now() - readyAt))
				})
			}
			wg.Wait()
		})
		return count.Load(), time.Duration(delays.Load() / 1000)
	}

	separateCalls, separateDelay := simulate(false)
	batchedCalls, batchedDelay := simulate(true)

	t.Logf("separate: %d calls, mean delay %v; batched: %d calls, mean delay %v", separateCalls, separateDelay, batchedCalls, batchedDelay)
	assert.GreaterOrEqual(t, separateCalls, 80*batchedCalls)
	assert.LessOrEqual(t, batchedDelay, separateDelay*11/10)
}

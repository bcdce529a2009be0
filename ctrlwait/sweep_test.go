package ctrlwait_test

import (
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEntriesAreCheckedInTheBackground(t *testing.T) {
	onRig(t, "at 500ms, then after half their age, and at least every 30s", setup{}, func(r *rig) {
		start := time.Now()
		r.must(r.createPod(r.Context()))
		r.podA()
		time.Sleep(5 * time.Minute)

		times := r.askTimes(start)
		assert.Equal(r, []time.Duration{500 * ms, 750 * ms, 1250 * ms, 2000 * ms, 3000 * ms}, times[:5])
		assert.Equal(r, 30*time.Second, times[len(times)-1]-times[len(times)-2])
	})
	onRig(t, "so an object that someone else deleted is listed until then", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()), r.stranger.Delete(r.Context(), pod("a")))
		time.Sleep(499 * ms)
		assert.Len(r, r.names(), 1)
		time.Sleep(2 * ms)
		assert.Empty(r, r.names())

		time.Sleep(time.Minute)
		assert.Equal(r, 1, r.askCount(), "an absence that hides nothing is not checked")
	})
	onRig(t, "at most 16 a second, and all within about 30s", setup{}, func(r *rig) {
		start := time.Now()
		created := r.createMany(r, 2000)
		r.names()
		for _, p := range created {
			r.must(r.stranger.Delete(r.Context(), p))
		}
		time.Sleep(31 * time.Second)

		assert.Empty(r, r.names())
		times := r.askTimes(start)
		for i := range len(times) - 16 {
			assert.GreaterOrEqual(r, times[i+16]-times[i], time.Second)
		}
	})
	onRig(t, "not before the client has read", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()))
		time.Sleep(time.Minute)

		assert.Zero(r, r.askCount())
	})
	onRig(t, "nor after the manager has stopped", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()))
		r.podA()
		r.stop()
		time.Sleep(time.Minute)

		assert.Zero(r, r.askCount())
	})
	onBoth(t, "and the answer wins even with a lower version", setup{}, func(r *rig) {
		backup := r.existing()
		r.must(r.Patch(r.Context(), pod("a"), relabel))
		r.server.restore(backup)
		assert.Equal(r, "other", appOf(r.podA()))
		time.Sleep(501 * ms)

		assert.Equal(r, "web", appOf(r.podA()))
	})
}

func TestNoEntryLastsForEver(t *testing.T) {
	onRig(t, "an object, an hour", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()))
		time.Sleep(time.Hour - ms)
		assert.NotNil(r, r.podA())
		time.Sleep(2 * ms)
		assert.Nil(r, r.podA())
	})
	onRig(t, "an absence that hides an object, an hour", setup{selector: onlyWeb}, func(r *rig) {
		r.must(r.Patch(r.Context(), r.existing(), relabel))
		time.Sleep(time.Hour - ms)
		assert.Nil(r, r.podA())
		time.Sleep(2 * ms)
		assert.NotNil(r, r.podA())
	})
	onRig(t, "an absence that hides nothing, 5 minutes", setup{selector: onlyWeb}, func(r *rig) {
		r.must(r.stranger.Create(r.Context(), pod("a")), r.Patch(r.Context(), pod("a"), relabel))
		time.Sleep(5*time.Minute + ms)
		r.deliver(1)

		assert.NotNil(r, r.podA())
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestWritesThatTheCacheShowsHoldNoMemory(t *testing.T) {
	const writes = 3000
	onBoth(t, "creates", setup{}, func(r *rig) {
		r.names()
		r.flow(0)
		// The server and the caches end as they began, so what is left is the client's.
		before := liveHeap()
		for i := range writes {
			p := pod(strconv.Itoa(i))
			r.must(r.Create(r.Context(), p))
			synctest.Wait()
			if r.isBare && i == writes-1 {
				r.names() // a Client learns only by reading
			}
			r.must(r.stranger.Delete(r.Context(), p))
		}
		time.Sleep(5 * time.Second)

		assert.Less(r, liveHeap()-before, int64(writes*200), "an entry takes over 1,000 bytes")
	})
}

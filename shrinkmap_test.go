package wait_test

import (
	"context"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

// retained returns the bytes of heap that the result of build keeps alive.
func retained[T any](build func() *T) int {
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	v := build()
	with := heap()
	runtime.KeepAlive(v)
	return with - heap()
}

func TestMemoryFollowsWhatIsLive(t *testing.T) {
	const many = 30_000
	scenario(t, "in an idle Batch", func(t *testing.T, _ *timeline) {
		assert.Less(t, retained(func() *wait.Batch[int, int] {
			b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 100, Fetch: new(timeline).listing(func(context.Context, int, []int) error { return errBoom })}
			for from := 0; from < many; from += 6000 {
				var callers sync.WaitGroup
				for key := range 6000 {
					callers.Go(func() { _, _ = b.Get(t.Context(), from+key) })
				}
				callers.Wait()
			}
			synctest.Wait()
			return b
		}), 600<<10)
	})
	scenario(t, "in an Async", func(t *testing.T, _ *timeline) {
		assert.Less(t, retained(func() *wait.Async[int] {
			a := new(wait.Async[int])
			for i := range many {
				_, _, _ = a.Ensure(t.Context(), wait.Owner{Key: strconv.Itoa(i)}, "", func(context.Context) (int, error) { return 0, nil })
				synctest.Wait()
			}
			for i := 1; i < many; i++ {
				a.Forget(wait.Owner{Key: strconv.Itoa(i)})
			}
			return a
		}), 100<<10)
	})
	scenario(t, "in an owner's Expectations", func(t *testing.T, _ *timeline) {
		assert.Less(t, retained(func() *wait.Expectations {
			e := new(wait.Expectations)
			for i := range many {
				e.Expect(web, strconv.Itoa(i))
			}
			for i := 1; i < many; i++ {
				e.Observe(web, strconv.Itoa(i))
			}
			return e
		}), 100<<10)
	})
}

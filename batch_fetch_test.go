package wait_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestFetchTimeout(t *testing.T) {
	for _, c := range []struct {
		name string
		late error
	}{
		{"an error", errBoom},
		{"even absence", wait.ErrAbsent},
	} {
		scenario(t, c.name+" after it is transient, and not split", func(t *testing.T, tl *timeline) {
			b := &wait.Batch[int, int]{Interval: sec, FetchTimeout: 10 * sec, SplitOn: always}
			b.Fetch = tl.listing(func(ctx context.Context, call int, _ []int) error {
				if call == 1 {
					<-ctx.Done()
					return c.late
				}
				return nil
			})
			assert.Empty(t, failedKeys(awaitKeys(t, b, 1)))
			assert.Equal(t, seconds(1, 11.001), tl.times())
		})
	}
	scenario(t, "a late reply counts", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{FetchTimeout: sec, Fetch: tl.listing(func(ctx context.Context, _ int, _ []int) error { <-ctx.Done(); return nil })}
		assert.Empty(t, failedKeys(getKeys(t, b, 1)))
	})
	scenario(t, "its error says so", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{FetchTimeout: sec, Fetch: tl.listing(func(ctx context.Context, _ int, _ []int) error { return hang(ctx) })}
		assert.EqualError(t, getKeys(t, b, 1)[0], "fetch timed out after 1s: GET /db: context deadline exceeded")
	})
}

func TestConcurrency(t *testing.T) {
	for _, c := range []struct {
		concurrency int
		calls       []time.Duration
	}{
		{0, seconds(1, 1, 1, 1, 1)},
		{1, seconds(1, 2, 3, 4, 5)},
		{2, seconds(1, 1, 2, 2, 3)},
		{9, seconds(1, 1, 1, 1, 1)},
	} {
		scenario(t, fmt.Sprint(c.concurrency), func(t *testing.T, tl *timeline) {
			b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 2, Concurrency: c.concurrency}
			b.Fetch = tl.listing(func(ctx context.Context, _ int, _ []int) error { return wait.Sleep(ctx, sec) })
			assert.Empty(t, failedKeys(getKeys(t, b, 10)))
			tl.expect(t, c.calls, c.calls[4]+sec)
		})
	}
}

func TestARetryAfterHoldsTheWholeBatch(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var keys atomic.Int64
		b := &wait.Batch[int, int]{Interval: sec, Throttle: new(wait.Throttle), Fetch: tl.listing(func(_ context.Context, call int, asked []int) error {
			keys.Add(int64(len(asked)))
			return nth([]error{wait.RetryAfter(30*sec, errBoom), nil}, call)
		})}
		errs := forKeys(b, 1000, func(key int) error {
			time.Sleep(time.Duration(min(key, 1))*sec + time.Duration(key)*20*ms)
			_, err := b.Get(t.Context(), key)
			return err
		})
		assert.Equal(t, []int{0}, failedKeys(errs))
		assert.Equal(t, seconds(1, 31), tl.times())
		assert.EqualValues(t, 1000, keys.Load())
	})
}

func TestEachFetchTakesAPermitForAsLongAsItHasCallers(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 1, Concurrency: 9, Throttle: &wait.Throttle{MaxRate: 0.1}, Fetch: tl.listing(rejecting(nil))}
		errs := forKeys(b, 4, func(key int) error {
			_, err := b.Get(cancelledIn(t, nth(seconds(60, 5, 60), key+1)), key)
			return err
		})
		assert.Equal(t, []int{1}, failedKeys(errs))
		tl.expect(t, seconds(1, 11, 21), 21*sec)
	})
}

func TestAFetchHasTheValuesOfACallerWhoIsStillWaiting(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		type callerKey struct{}
		b := &wait.Batch[int, int]{Interval: sec, Fetch: tl.listing(func(ctx context.Context, _ int, _ []int) error {
			return fmt.Errorf("for caller %v", ctx.Value(callerKey{}))
		})}
		errs := forKeys(b, 2, func(caller int) error {
			_, err := b.Get(context.WithValue(cancelledIn(t, nth(seconds(.5, 60), caller+1)), callerKey{}, caller), 7)
			return err
		})
		assert.EqualError(t, errs[1], "for caller 1")
	})
}

// hanging makes the calls of a Fetch take the given times, of which the last repeats.
func hanging(took ...time.Duration) func(context.Context, int, []int) error {
	return func(ctx context.Context, call int, _ []int) error { return wait.Sleep(ctx, nth(took, call)) }
}

func TestTheDefaultFetchTimeoutAdapts(t *testing.T) {
	for _, c := range []struct {
		name       string
		timeout    time.Duration
		took, ends []time.Duration
	}{
		{"it doubles", 0, []time.Duration{forever}, seconds(60, 180, 420)},
		{"a slow fetch gets through", 0, seconds(100, 100, 100, 900), seconds(60, 160, 260, 460)},
		{"a quick one brings it back", 0, seconds(900, 1, 900), seconds(60, 61, 121)},
		{"a chosen one stays", 10 * sec, seconds(900), seconds(10, 20, 30)},
		{"a negative one is none", -1, seconds(900), seconds(900)},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			b := &wait.Batch[int, int]{FetchTimeout: c.timeout, Fetch: tl.listing(hanging(c.took...))}
			assert.Equal(t, c.ends, take(len(c.ends), func() time.Duration {
				_, _ = b.Get(t.Context(), 0)
				return tl.now()
			}))
		})
	}
	scenario(t, "so a hung call holds its own keys for a minute", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Fetch: tl.listing(hanging(forever, 0))}
		var waits sync.WaitGroup
		for key := range 51 {
			waits.Go(func() { assert.NoError(t, awaitKey(t, b, key, wait.Policy{Timeout: time.Hour})) })
			time.Sleep(ms)
		}
		waits.Wait()
		tl.expect(t, seconds(0, 1, 60.1), 60100*ms)
	})
}

func TestOnlyOneFetchQueuesAtATime(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 1, Concurrency: 9, Throttle: &wait.Throttle{MaxRate: 1}, Fetch: tl.listing(hanging(1500 * ms))}
		time.AfterFunc(1500*ms, func() { assert.Equal(t, 3, libraryGoroutines(), "the server, one call, and one in the queue") })
		time.AfterFunc(2700*ms, func() { assert.Equal(t, 3, libraryGoroutines(), "a call that ends starts no second one") })
		assert.Empty(t, failedKeys(getKeys(t, b, 5)))
		assert.Equal(t, seconds(1, 2, 3, 4, 5), tl.times())
	})
}

func TestARetryAfterHoldsAWholeBatch(t *testing.T) {
	for _, c := range []struct {
		name                  string
		throttle              *wait.Throttle
		asked, maxPause, held time.Duration
	}{
		{"as asked", new(wait.Throttle), 30 * sec, forever, 30 * sec},
		{"without a Throttle", nil, 30 * sec, forever, 30 * sec},
		{"at most 5 minutes", nil, time.Hour, forever, 5 * time.Minute},
		{"under WithMaxPause", nil, 30 * sec, sec, sec},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			fail := tl.failing(wait.RetryAfter(c.asked, errBoom), nil)
			b := &wait.Batch[int, int]{Throttle: c.throttle, Fetch: func(ctx context.Context, _ []int) (map[int]int, error) {
				return map[int]int{2: 2}, fail(ctx)
			}}
			_, err := b.Get(wait.WithMaxPause(t.Context(), c.maxPause), 1)
			require.ErrorIs(t, err, errBoom)
			_, err = b.Get(t.Context(), 2)
			require.NoError(t, err)
			tl.expect(t, []time.Duration{0, c.held}, c.held)
		})
	}
}

package wait_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// listing returns a Fetch that records its calls, and gives each key itself
// unless fail has an error.
func (tl *timeline) listing(fail func(ctx context.Context, call int, keys []int) error) func(context.Context, []int) (map[int]int, error) {
	return func(ctx context.Context, keys []int) (map[int]int, error) {
		if err := fail(ctx, tl.call(), keys); err != nil {
			return nil, err
		}
		values := map[int]int{}
		for _, key := range keys {
			values[key] = key
		}
		return values, nil
	}
}

// forKeys calls f for the keys from 0 to n, a nanosecond apart, and returns
// their errors. The first key that b is asked for is in a round of its own, so
// forKeys makes that round first, without calling b's Fetch.
func forKeys(b *wait.Batch[int, int], n int, f func(key int) error) []error {
	fetch := b.Fetch
	throttle := b.Throttle
	b.Fetch = func(context.Context, []int) (map[int]int, error) { return nil, nil }
	b.Throttle = nil
	_, _ = b.Get(context.Background(), -1)
	b.Fetch = fetch
	b.Throttle = throttle

	errs := make([]error, n)
	var callers sync.WaitGroup
	for key := range n {
		time.Sleep(time.Nanosecond)
		callers.Go(func() { errs[key] = f(key) })
	}
	callers.Wait()
	return errs
}

func getKeys(t *testing.T, b *wait.Batch[int, int], n int) []error {
	return forKeys(b, n, func(key int) error {
		v, err := b.Get(t.Context(), key)
		assert.True(t, err != nil || v == key)
		return err
	})
}

// awaitKey retries key until b gives it.
func awaitKey(t *testing.T, b *wait.Batch[int, int], key int, p wait.Policy) error {
	return wait.For(t.Context(), p, func(ctx context.Context) (bool, error) {
		_, err := b.Get(ctx, key)
		return true, err
	})
}

// awaitKeys retries each key until b gives it, for at most a minute.
func awaitKeys(t *testing.T, b *wait.Batch[int, int], n int) []error {
	return forKeys(b, n, func(key int) error {
		return awaitKey(t, b, key, wait.Policy{Interval: ms + time.Duration(key), Timeout: time.Minute})
	})
}

func failedKeys(errs []error) (keys []int) {
	for key, err := range errs {
		if err != nil {
			keys = append(keys, key)
		}
	}
	return keys
}

func always(error) bool { return true }

// rejecting fails a list that has any of the bad keys.
func rejecting(err error, bad ...int) func(context.Context, int, []int) error {
	return func(_ context.Context, _ int, keys []int) error {
		if slices.ContainsFunc(keys, func(key int) bool { return slices.Contains(bad, key) }) {
			return err
		}
		return nil
	}
}

func TestSplitOnSinglesOutBadKeys(t *testing.T) {
	unknown := wrap(&wait.NotFoundError{})
	for _, c := range []struct {
		bad     []int
		fetches int
	}{{[]int{0}, 9}, {[]int{19}, 11}, {[]int{0, 1, 2, 7, 13}, 23}} {
		for _, concurrency := range []int{1, 4} {
			virtual(t, func(t *testing.T, tl *timeline) {
				b := &wait.Batch[int, int]{Interval: sec, Concurrency: concurrency, SplitOn: always, Fetch: tl.listing(rejecting(unknown, c.bad...))}
				errs := getKeys(t, b, 20)
				assert.Equal(t, c.bad, failedKeys(errs))
				for _, key := range c.bad {
					assertBare(t, unknown, errs[key])
				}
				tl.expect(t, slices.Repeat(seconds(1), c.fetches), sec)
			})
		}
	}
}

func TestSomeErrorsAreNeverSplit(t *testing.T) {
	errOther := errors.New("not about a key")
	for _, err := range []error{errOther, wait.Throttled(errBoom), wait.RetryAfter(sec, errBoom), wrap(context.DeadlineExceeded)} {
		virtual(t, func(t *testing.T, tl *timeline) {
			b := &wait.Batch[int, int]{Interval: sec, SplitOn: func(err error) bool { return err != errOther }, Fetch: tl.listing(rejecting(err, 0))}
			assert.Len(t, failedKeys(getKeys(t, b, 4)), 4)
			assert.Len(t, tl.times(), 1)
		})
	}
}

func TestAnEndpointThatFindsNothingProvesNoAbsence(t *testing.T) {
	for _, c := range []struct {
		n       int
		fetches int
	}{
		{1, 1},
		{2, 3},
		{20, 39},
		{1000, 1999},
	} {
		scenario(t, fmt.Sprint(c.n), func(t *testing.T, tl *timeline) {
			b := &wait.Batch[int, int]{Interval: sec, SplitOn: always, Fetch: tl.listing(func(context.Context, int, []int) error { return wait.ErrAbsent })}
			for _, err := range getKeys(t, b, c.n) {
				require.EqualError(t, err, "resource is absent")
				require.NotErrorIs(t, err, wait.ErrAbsent)
			}
			assert.Len(t, tl.times(), c.fetches)
		})
	}
}

func TestAGoodKeyAmongManyBadOnesIsServed(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var bad []int
		for key := range 63 {
			bad = append(bad, key)
		}
		b := &wait.Batch[int, int]{Interval: sec, SplitOn: always, Fetch: tl.listing(rejecting(errBoom, bad...))}
		assert.Equal(t, bad, failedKeys(awaitKeys(t, b, 64)))
	})
}

// allowing serves n fetches at one instant, and refuses the rest.
func allowing(n int, then func(context.Context, int, []int) error) func(context.Context, int, []int) error {
	var (
		mu     sync.Mutex
		served = map[time.Time]int{}
	)
	return func(ctx context.Context, call int, keys []int) error {
		mu.Lock()
		defer mu.Unlock()
		if served[time.Now()]++; served[time.Now()] > n {
			return wait.Throttled(errBoom)
		}
		return then(ctx, call, keys)
	}
}

func TestNoKeyStarves(t *testing.T) {
	scenario(t, "while the others go on asking", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 10, Concurrency: 1, Fetch: tl.listing(allowing(3, rejecting(nil)))}
		forKeys(b, 90, func(key int) error {
			served := 0
			for range 9 {
				if _, err := b.Get(t.Context(), key); err == nil {
					served++
				}
				time.Sleep(ms + time.Duration(key))
			}
			assert.GreaterOrEqual(t, served, 2, "key %d", key)
			return nil
		})
	})
	scenario(t, "behind a fetch that always fails", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 1, Concurrency: 1, Fetch: tl.listing(allowing(1, rejecting(wait.Transient(errBoom), 0)))}
		assert.Equal(t, []int{0}, failedKeys(awaitKeys(t, b, 3)))
	})
	scenario(t, "beside a bad key that takes several rounds to find", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, SplitOn: always, Fetch: tl.listing(allowing(3, rejecting(errBoom, 0)))}
		errs := awaitKeys(t, b, 100)
		assert.Equal(t, []int{0}, failedKeys(errs))
		assertBare(t, errBoom, errs[0])
	})
}

func TestAKeyThatNobodyAsksForLosesItsPlace(t *testing.T) {
	for _, c := range []struct {
		idle time.Duration
		want []int
	}{
		{time.Minute, []int{0, 1, 1, 0}},
		{2 * time.Hour, []int{0, 1, 0, 1}},
	} {
		scenario(t, fmt.Sprint(c.idle), func(t *testing.T, tl *timeline) {
			var order []int
			b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 1, Concurrency: 1, Fetch: tl.listing(func(_ context.Context, _ int, keys []int) error {
				order = append(order, keys...)
				return errBoom
			})}
			getKeys(t, b, 2)
			time.Sleep(c.idle)
			getKeys(t, b, 2)
			assert.Equal(t, c.want, order)
		})
	}
}

func TestARoundThatLostItsCallersDoesNotDelayTheNext(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: 10 * sec, Fetch: tl.listing(rejecting(nil))}
		forKeys(b, 1, func(key int) error {
			_, _ = b.Get(cancelledIn(t, 5*sec), key)
			_, err := b.Get(t.Context(), key)
			return err
		})
		tl.expect(t, seconds(10), 10*sec)
	})
}

func TestARoundStaysOpenUntilThereIsRoomForIt(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Concurrency: 1, Fetch: tl.listing(func(ctx context.Context, _ int, _ []int) error { return wait.Sleep(ctx, 10*sec) })}
		var callers sync.WaitGroup
		for key := range 3 {
			callers.Go(func() { _, _ = b.Get(t.Context(), key) })
			time.Sleep(sec)
		}
		callers.Wait()
		tl.expect(t, seconds(0, 10), 20*sec)
	})
}

func TestASlowFetchHoldsOnlyItsOwnKeys(t *testing.T) {
	for _, c := range []struct {
		name     string
		interval time.Duration
		usual    time.Duration
		held     time.Duration
	}{
		{name: "for Interval", interval: 5 * sec, usual: sec, held: 5 * sec},
		{name: "for twice the usual time", interval: sec, usual: 4 * sec, held: 8 * sec},
		{name: "for a second", interval: 0, usual: ms, held: sec},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			const slow = -1
			b := &wait.Batch[int, int]{Interval: c.interval}
			b.Fetch = tl.listing(func(ctx context.Context, _ int, keys []int) error {
				if keys[0] == slow {
					return hang(ctx)
				}
				return wait.Sleep(ctx, c.usual)
			})
			for range 5 {
				_, _ = b.Get(t.Context(), 0)
			}
			time.Sleep(time.Minute)

			start := tl.now()
			go func() { _, _ = b.Get(t.Context(), slow) }()
			time.Sleep(ms)
			_, err := b.Get(t.Context(), 0)

			require.NoError(t, err)
			assert.Equal(t, c.held+c.usual, tl.now()-start)
		})
	}
	scenario(t, "nor does it hold an absence that waits for a success", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 1, SplitOn: always}
		b.Fetch = tl.listing(func(ctx context.Context, _ int, keys []int) error {
			if keys[0] == 0 {
				return hang(ctx)
			}
			return wait.ErrAbsent
		})
		forKeys(b, 2, func(key int) error {
			_, err := b.Get(t.Context(), key)
			if key == 1 {
				assert.NotErrorIs(t, err, wait.ErrAbsent)
				assert.Equal(t, 2*sec, tl.now())
			}
			return err
		})
	})
}

func TestHalvesThatWereRefusedAreNotJoinedAgain(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var asked []string
		b := &wait.Batch[int, int]{Interval: sec, Concurrency: 1, SplitOn: always, Fetch: tl.listing(func(_ context.Context, call int, keys []int) error {
			asked = append(asked, fmt.Sprint(keys))
			refused := wait.Throttled(errBoom)
			return nth([]error{errBoom, refused, refused, nil, refused, nil}, call)
		})}
		assert.Empty(t, failedKeys(awaitKeys(t, b, 5)))
		assert.Equal(t, []string{"[0 1 2 3 4]", "[0 1]", "[2 3 4]", "[0 1]", "[2 3 4]", "[2 3 4]"}, asked)
	})
}

func TestOneFailedCallEndsNoWait(t *testing.T) {
	refused := wait.Throttled(errBoom)
	for _, c := range []struct {
		name          string
		errs          []error
		fetches, lost int
	}{
		{"one", []error{errBoom, nil}, 2, 0},
		{"one after a refusal", []error{refused, errBoom, nil}, 3, 0},
		{"two in a row", []error{errBoom, errBoom, nil}, 4, 0},
		{"two with a refusal between", []error{errBoom, refused, errBoom, nil}, 5, 0},
		{"an outage", []error{errBoom}, 1 + 1999, 1000},
		{"one that is Permanent", []error{wait.Permanent(errBoom), nil}, 1, 1000},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			b := &wait.Batch[int, int]{Interval: sec, Fetch: tl.listing(func(_ context.Context, call int, _ []int) error { return nth(c.errs, call) })}
			assert.Len(t, failedKeys(awaitKeys(t, b, 1000)), c.lost)
			assert.Len(t, tl.times(), c.fetches)
		})
	}
	scenario(t, "two with a success between", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, Fetch: tl.listing(func(_ context.Context, call int, _ []int) error {
			return nth([]error{errBoom, nil, errBoom, nil}, call)
		})}
		for range 2 {
			assert.Empty(t, failedKeys(awaitKeys(t, b, 2)))
		}
		assert.Len(t, tl.times(), 4)
	})
}

func TestAKeyKeepsItsPlaceUntilItHasGoneFirst(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var order []int
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 1, Concurrency: 1, Fetch: tl.listing(func(_ context.Context, _ int, keys []int) error {
			order = append(order, keys...)
			return wait.Throttled(errBoom)
		})}
		for _, keys := range [][]int{{0, 1, 2, 3}, {1, 2}, {3, 2}} {
			forKeys(b, len(keys), func(i int) error { _, err := b.Get(t.Context(), keys[i]); return err })
		}
		assert.Equal(t, []int{0, 1, 2, 3, 1, 2, 2, 3}, order, "failing again must not put 2 behind 3")
	})
}

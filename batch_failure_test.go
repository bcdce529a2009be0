package wait_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// awaitStates waits for each key to reach s, where a key that b gives is in state "t".
func awaitStates(t *testing.T, b *wait.Batch[int, int], n int, s states) []error {
	return forKeys(b, n, func(key int) error {
		p := wait.Policy{Interval: ms + time.Duration(key), Timeout: 20 * time.Minute}
		_, err := wait.ForState(t.Context(), p, s, func(ctx context.Context) (int, string, error) {
			v, err := b.Get(ctx, key)
			return v, "t", err
		})
		return err
	})
}

// perRound counts the calls at each moment.
func (tl *timeline) perRound() (counts []int) {
	for i, at := range tl.times() {
		if i == 0 || at != tl.calls[i-1] {
			counts = append(counts, 0)
		}
		counts[len(counts)-1]++
	}
	return counts
}

func TestEverySixthKeyIsBad(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		var bad []int
		for key := 0; key < 100; key += 6 {
			bad = append(bad, key)
		}
		b := &wait.Batch[int, int]{Interval: 5 * sec, MaxKeys: 100, Concurrency: 4, Throttle: new(wait.Throttle), SplitOn: always}
		b.Fetch = tl.listing(func(ctx context.Context, call int, keys []int) error {
			time.Sleep(50*ms + time.Duration(call))
			return rejecting(errBoom, bad...)(ctx, call, keys)
		})
		assert.Equal(t, bad, failedKeys(awaitStates(t, b, 100, toT)))
		assert.Less(t, tl.now(), 15*sec)
	})
}

func TestAnAPIThatFailsAListForAnUnknownID(t *testing.T) {
	unknownUntil := func(tl *timeline, at time.Duration, err error) *wait.Batch[int, int] {
		return &wait.Batch[int, int]{Interval: sec, SplitOn: always, Fetch: tl.listing(func(context.Context, int, []int) error {
			if tl.now() < at {
				return err
			}
			return nil
		})}
	}
	for _, c := range []struct {
		n       int
		fetches []int
	}{
		{1, []int{1, 1}},
		{10, []int{19, 10}},
		{1000, []int{1999, 1000}},
	} {
		for _, err := range []error{wait.ErrAbsent, wait.Permanent(&wait.NotFoundError{})} {
			scenario(t, fmt.Sprint(c.n, " deletions"), func(t *testing.T, tl *timeline) {
				assert.Empty(t, failedKeys(awaitStates(t, unknownUntil(tl, forever, err), c.n, states{Gone: true})))
				assert.Equal(t, c.fetches, tl.perRound())
			})
		}
	}
	scenario(t, "a deletion that wants a streak", func(t *testing.T, tl *timeline) {
		assert.Empty(t, failedKeys(awaitStates(t, unknownUntil(tl, forever, wait.ErrAbsent), 1, states{Gone: true, Consecutive: 3})))
		tl.expect(t, seconds(1, 2, 3, 4), 4*sec)
	})
	scenario(t, "creates that are invisible at first", func(t *testing.T, tl *timeline) {
		assert.Empty(t, failedKeys(awaitStates(t, unknownUntil(tl, 8*sec, wait.ErrAbsent), 10, toT)))
		assert.Equal(t, 8*sec, tl.now())
	})
}

func TestAbsenceNeedsTwoLoneFetchesInARow(t *testing.T) {
	gone := wait.ErrAbsent
	for _, c := range []struct {
		name    string
		between error
		absent  bool
	}{
		{"a success between", nil, false},
		{"another error", errBoom, false},
		{"a refusal says nothing", wait.Throttled(errBoom), true},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			b := &wait.Batch[int, int]{SplitOn: always, Fetch: tl.listing(func(_ context.Context, call int, _ []int) error {
				return nth([]error{gone, c.between, gone}, call)
			})}
			errs := take(3, func() error { _, err := b.Get(t.Context(), 0); return err })
			assert.NotErrorIs(t, errs[0], gone)
			assert.Equal(t, c.absent, errs[2] == gone)
		})
	}
}

func TestKeysThatAreClearedShareAFetchAgain(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, SplitOn: always, Fetch: tl.listing(rejecting(errBoom, 3))}
		for range 3 {
			assert.Equal(t, []int{3}, failedKeys(getKeys(t, b, 16)))
		}
		assert.Equal(t, []int{9, 2, 2}, tl.perRound(), "only the bad key stays apart")
	})
	scenario(t, "nor does a refusal part them", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, Fetch: tl.listing(rejecting(wait.Throttled(errBoom), 0))}
		getKeys(t, b, 2)
		getKeys(t, b, 16)
		assert.Equal(t, []int{1, 1}, tl.perRound())
	})
}

// An idError names the bad or unknown id that failed a list.
type idError struct {
	id     int
	absent bool
}

func (e idError) Error() string        { return "id " + strconv.Itoa(e.id) }
func (e idError) Is(target error) bool { return e.absent && target == wait.ErrAbsent }

// Each of n keys is answered within two rounds. The first makes under 2n fetches,
// and the second no more than plain polling.
func TestEveryKeyGetsItsOwnAnswer(t *testing.T) {
	for seed := range uint64(150) {
		rng := rand.New(rand.NewPCG(seed, 0))
		n := 1 + rng.IntN(120)
		share := nth([]float64{0, .02, .2, .6, .97, 1}, 1+rng.IntN(6))
		absentShare := float64(rng.IntN(3)) / 2
		want := make([]error, n)
		for id := range want {
			if rng.Float64() < share {
				want[id] = idError{id, rng.Float64() < absentShare}
			}
		}
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: rng.IntN(2) * rng.IntN(40), Concurrency: rng.IntN(9), SplitOn: always}
		virtual(t, func(t *testing.T, tl *timeline) {
			b.Fetch = tl.listing(func(_ context.Context, _ int, ids []int) error {
				assert.True(t, b.MaxKeys == 0 || len(ids) <= b.MaxKeys, "seed %d", seed)
				if i := slices.IndexFunc(ids, func(id int) bool { return want[id] != nil }); i >= 0 {
					return want[ids[i]]
				}
				return nil
			})

			require.Equal(t, want, awaitKeys(t, b, n), "seed %d", seed)

			rounds := tl.perRound()
			require.LessOrEqual(t, len(rounds), 2, "seed %d", seed)
			require.Less(t, rounds[0], 2*n, "seed %d", seed)
			require.LessOrEqual(t, sum(rounds[1:]), n, "seed %d", seed)
		})
	}
}

func TestMoreDeletionsThanAnIdleBatchRemembers(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, MaxKeys: 2, SplitOn: always, Fetch: tl.listing(func(context.Context, int, []int) error { return wait.ErrAbsent })}
		assert.Empty(t, failedKeys(awaitStates(t, b, 5200, states{Gone: true})))
		// It depends on which keys are forgotten, and on who asks first at one moment.
		assert.Contains(t, seconds(3, 4), tl.now())
	})
}

func TestKeysThatAreGoneDoNotDisplaceLiveOnes(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, SplitOn: always}
		b.Fetch = tl.listing(func(context.Context, int, []int) error { return wait.ErrAbsent })
		for wave := range 7 {
			start := tl.now()
			errs := forKeys(b, 1000, func(key int) error {
				p := wait.Policy{Interval: ms, Timeout: time.Minute}
				_, err := wait.ForState(t.Context(), p, states{Gone: true}, func(ctx context.Context) (int, string, error) {
					v, err := b.Get(ctx, 1000*wave+key)
					return v, "", err
				})
				return err
			})
			assert.Empty(t, failedKeys(errs), "wave %d", wave)
			assert.Equal(t, 2*sec, tl.now()-start, "wave %d", wave)
			time.Sleep(time.Minute)
		}
	})
}

func TestAnUnmarkedErrorEndsOnlyTheWaitWhoseKeyFails(t *testing.T) {
	scenario(t, "without SplitOn", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, Fetch: tl.listing(rejecting(errBoom, 37))}
		errs := awaitKeys(t, b, 128)
		assert.Equal(t, []int{37}, failedKeys(errs))
		assertBare(t, errBoom, errs[37])
		assert.Equal(t, []int{1, 1 + 2*7}, tl.perRound())
	})
	scenario(t, "a lone key survives its first failure", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec}
		b.Fetch = tl.listing(func(_ context.Context, call int, _ []int) error { return nth([]error{errBoom, nil}, call) })
		assert.Empty(t, failedKeys(awaitKeys(t, b, 1)))
		tl.expect(t, seconds(1, 2), 2*sec)
	})
	scenario(t, "and so does a new key beside one that has failed before", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec}
		b.Fetch = tl.listing(func(context.Context, int, []int) error {
			if tl.now() <= 3*sec {
				return errBoom
			}
			return nil
		})
		getKeys(t, b, 2)
		assert.Equal(t, []int{0, 1}, failedKeys(awaitKeys(t, b, 4)))
	})
	scenario(t, "a Transient error is not split", func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec}
		b.Fetch = tl.listing(func(_ context.Context, call int, _ []int) error {
			return nth([]error{wait.Transient(errBoom), wait.Transient(errBoom), wait.Transient(errBoom), nil}, call)
		})
		assert.Empty(t, failedKeys(awaitKeys(t, b, 100)))
		tl.expect(t, seconds(1, 2, 3, 4), 4*sec)
	})
}

func TestAKeyThatHangsAListIsSingledOut(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		b := &wait.Batch[int, int]{Interval: sec, FetchTimeout: 10 * sec}
		b.Fetch = tl.listing(func(ctx context.Context, _ int, keys []int) error {
			if slices.Contains(keys, 0) {
				return hang(ctx)
			}
			return nil
		})
		errs := forKeys(b, 20, func(key int) error {
			err := awaitKey(t, b, key, wait.Policy{Interval: sec, Timeout: time.Minute})
			if err == nil {
				assert.LessOrEqual(t, tl.now(), 25*sec, "after two timeouts")
			}
			return err
		})
		assert.Equal(t, []int{0}, failedKeys(errs))
	})
}

package compare

import (
	"context"
	"errors"
	"flag"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wait/wait"
)

var soak = flag.Bool("soak", false, "run the long form of the stress tests")

func size(short, long int) int {
	if *soak {
		return long
	}
	return short
}

// A trial is one wait on the real clock, with everything left to chance.
type trial struct {
	t       *testing.T
	ctx     context.Context
	policy  wait.Policy
	wake    chan struct{}
	took    time.Duration
	doneOn  int32
	key     int
	shared  *shared
	calls   atomic.Int32
	running atomic.Bool
	gave    atomic.Bool // the callback has reported success
}

// shared is what all trials use at once.
type shared struct {
	batch        wait.Batch[*trial, bool]
	serial       wait.Batch[*trial, bool] // its Concurrency is 1
	badDay       wait.Batch[*trial, bool] // its fetches hang, fail and are refused
	throttle     wait.Throttle
	expectations wait.Expectations
}

// misfortune is what a bad day does to the nth call: usually nothing.
func misfortune(ctx context.Context, n int) error {
	switch n % 101 {
	case 0:
		<-ctx.Done()
		return ctx.Err()
	case 1:
		return wait.Throttled(errBoom)
	case 2, 3:
		return wait.Transient(errBoom)
	}
	return nil
}

// answer is a Fetch that counts as a call of each trial's callback.
func answer(trials []*trial) map[*trial]bool {
	reply := map[*trial]bool{}
	for _, tr := range trials {
		if reply[tr] = tr.calls.Add(1) >= tr.doneOn; reply[tr] {
			tr.gave.Store(true)
		}
	}
	return reply
}

func newShared(t *testing.T) *shared {
	s := &shared{expectations: wait.Expectations{TTL: 15 * ms}, throttle: wait.Throttle{MaxRate: 20_000}}
	var fetching, fetches atomic.Int64
	s.batch.Interval = ms
	s.batch.MaxKeys = 16
	s.batch.Fetch = func(_ context.Context, trials []*trial) (map[*trial]bool, error) {
		return answer(trials), nil
	}
	s.serial.Interval = ms
	s.serial.MaxKeys = 16
	s.serial.Concurrency = 1
	s.serial.Fetch = func(_ context.Context, trials []*trial) (map[*trial]bool, error) {
		defer fetching.Add(-1)
		assert.EqualValues(t, 1, fetching.Add(1), "Fetch ran twice at once")
		return answer(trials), nil
	}
	b := &s.badDay
	b.Interval, b.MaxKeys, b.Concurrency, b.FetchTimeout, b.Throttle = ms, 16, 3, 2*ms, &s.throttle
	b.SplitOn = func(err error) bool { return err == errStopped }
	b.Fetch = func(ctx context.Context, trials []*trial) (map[*trial]bool, error) {
		defer fetching.Add(-1)
		assert.LessOrEqual(t, fetching.Add(1), int64(b.Concurrency))
		if slices.ContainsFunc(trials, (*trial).hasBadID) {
			return nil, errStopped
		}
		if err := misfortune(ctx, int(fetches.Add(1))); err != nil {
			return nil, err
		}
		return answer(trials), nil
	}
	return s
}

func (tr *trial) hasBadID() bool { return tr.key%50 == 0 }

// check is the callback of every kind of wait.
func (tr *trial) check(context.Context) (bool, error) {
	if tr.running.Swap(true) {
		tr.t.Error("a callback ran twice at once")
	}
	defer tr.running.Store(false)
	time.Sleep(tr.took)
	done := tr.calls.Add(1) >= tr.doneOn
	if done {
		tr.gave.Store(true)
	}
	return done, nil
}

func (tr *trial) done() bool {
	done, _ := tr.check(tr.ctx)
	return done
}

func (tr *trial) refresh(context.Context) (bool, string, error) { return true, state(tr.done()), nil }

// errStopped is the result of a loop, which has no success to report.
var errStopped = errors.New("stopped")

var kinds = map[string]func(*trial) error{
	"For": func(tr *trial) error { return wait.For(tr.ctx, tr.policy, tr.check) },
	"Do": func(tr *trial) error {
		return wait.Do(tr.ctx, tr.policy, func(context.Context) error { return wait.RetryAfter(tr.took, failure(tr.done())) })
	},
	"ForState": func(tr *trial) error {
		_, err := wait.ForState(tr.ctx, tr.policy, wait.States[string]{Target: ready, Consecutive: 2}, tr.refresh)
		return err
	},
	"StepState": func(tr *trial) (err error) {
		for step := (wait.Step[bool]{}); err == nil && !step.Done; {
			if err = wait.Sleep(tr.ctx, step.After); err == nil {
				step, err = wait.StepState(tr.ctx, tr.policy, wait.States[string]{Target: ready}, step.Checkpoint, tr.refresh)
			}
		}
		return err
	},
	"PollUntilContextTimeout": func(tr *trial) error {
		return wait.PollUntilContextTimeout(tr.ctx, tr.policy.Interval, tr.policy.Timeout, tr.key%2 == 0, tr.check)
	},
	"PollWithContext": func(tr *trial) error {
		return wait.PollWithContext(tr.ctx, tr.policy.Interval, tr.policy.Timeout, tr.check)
	},
	"PollUntil, sent a value": func(tr *trial) error {
		return wait.PollUntil(tr.policy.Interval, func() (bool, error) { return tr.done(), nil }, tr.wake)
	},
	"ExponentialBackoff": func(tr *trial) error {
		return wait.ExponentialBackoffWithContext(tr.ctx, wait.Backoff{Duration: tr.policy.Interval, Factor: 2, Jitter: 1, Steps: 4}, tr.check)
	},
	"JitterUntil": func(tr *trial) error {
		wait.JitterUntilWithContext(tr.ctx, func(context.Context) { tr.done() }, tr.policy.Interval, 1, tr.key%2 == 0)
		return errStopped
	},
	"BackoffUntil": func(tr *trial) error {
		wait.BackoffUntil(func() { tr.done() }, wait.NewJitteredBackoffManager(tr.policy.Interval, 1, realClock), tr.key%2 == 0, tr.ctx.Done())
		return errStopped
	},
	"WaitForStateContext": func(tr *trial) error {
		conf := wait.StateChangeConf{Target: ready, PollInterval: tr.policy.Interval, Timeout: tr.policy.Timeout, GracePeriod: tr.policy.Grace,
			Refresh: func() (any, string, error) { return tr.refresh(tr.ctx) }}
		_, err := conf.WaitForStateContext(tr.ctx)
		return err
	},
	"RetryContext": func(tr *trial) error {
		return wait.RetryContext(wait.WithMaxPause(tr.ctx, tr.policy.Interval), tr.policy.Timeout, func() *wait.RetryError {
			if tr.done() {
				return nil
			}
			return wait.RetryableError(errStopped)
		})
	},
	"Loop": func(tr *trial) error {
		loop := wait.Loop{Period: tr.policy.Interval, MinGap: tr.took, Retry: wait.Policy{Interval: tr.policy.Interval}}
		defer time.AfterFunc(tr.policy.Timeout, loop.Trigger).Stop()
		assert.NoError(tr.t, loop.Run(tr.ctx, func(context.Context) error { return failure(tr.done()) }))
		return errStopped
	},
	"Batch": func(tr *trial) error {
		return wait.For(tr.ctx, tr.policy, func(ctx context.Context) (bool, error) { return tr.shared.batch.Get(ctx, tr) })
	},
	"Batch, one fetch at a time": func(tr *trial) error {
		return wait.For(tr.ctx, tr.policy, func(ctx context.Context) (bool, error) { return tr.shared.serial.Get(ctx, tr) })
	},
	"Batch on a bad day": func(tr *trial) error {
		err := wait.For(tr.ctx, tr.policy, func(ctx context.Context) (bool, error) { return tr.shared.badDay.Get(ctx, tr) })
		assert.True(tr.t, err != errStopped || tr.hasBadID(), "a good key got a bad one's error")
		return err
	},
	"Throttle": func(tr *trial) error {
		tr.policy.Throttle, tr.policy.AttemptTimeout, tr.policy.MaxConsecutiveErrors = &tr.shared.throttle, 2*ms, 2
		return wait.For(tr.ctx, tr.policy, func(ctx context.Context) (bool, error) {
			if tr.key%3001 == 0 {
				return false, wait.RetryAfter(ms, errBoom)
			}
			if err := misfortune(ctx, tr.key); err != nil && tr.calls.Add(1) == 1 {
				return false, err
			}
			return tr.done(), wait.RetryAfter(tr.took, wait.Note("soon"))
		})
	},
	"Timeout, sent a value": func(tr *trial) error {
		tr.policy.Wake = nil
		return wait.For(wait.ContextForChannel(tr.wake), tr.policy, tr.check)
	},
	"Expectations.Wait": func(tr *trial) error {
		e, o := &tr.shared.expectations, wait.Owner{Key: strconv.Itoa(tr.key)}
		e.Expect(o, "child")
		defer e.Forget(o)
		defer time.AfterFunc(tr.policy.Timeout, func() { tr.gave.Store(true); e.Observe(o, "child") }).Stop()
		return e.Wait(tr.ctx, o)
	},
}

func runTrial(t *testing.T, s *shared, key int, kind func(*trial) error) error {
	d := newDice(key)
	tr := &trial{t: t, shared: s, key: key, wake: make(chan struct{}, 1), took: d.maybe(2, 2*ms), doneOn: 1 + d.Int32N(6)}
	tr.policy = wait.Policy{Interval: d.upTo(4 * ms), Timeout: d.upTo(20 * ms), Grace: pick(d, -1, 0, ms), Attempts: d.IntN(8), Wake: tr.wake}

	ctx, cancel := context.WithTimeout(context.Background(), d.upTo(40*ms))
	defer cancel()
	defer time.AfterFunc(d.upTo(40*ms), cancel).Stop()
	defer time.AfterFunc(d.upTo(20*ms), func() { tr.wake <- struct{}{} }).Stop()
	tr.ctx = ctx

	err := kind(tr)
	switch {
	case err == nil && !tr.gave.Load():
		t.Error("a wait reported a success that its callback did not give")
	case err != nil && err != errStopped && !wait.Interrupted(err) && !errors.Is(err, wait.ErrExpired) && !errors.As(err, new(*wait.TimeoutError)):
		t.Errorf("a wait failed for no reason of its own: %v", err)
	}
	return err
}

func TestStress(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	waits := size(100_000/len(kinds)+1, 100_000)
	for name, kind := range kinds {
		t.Run(name, func(t *testing.T) {
			var (
				s               = newShared(t)
				next, succeeded atomic.Int64
				others          atomic.Int64
				workers         sync.WaitGroup
			)
			for range 100 {
				workers.Go(func() {
					for key := int(next.Add(1)); key <= waits; key = int(next.Add(1)) {
						if runTrial(t, s, key, kind) == nil {
							succeeded.Add(1)
						} else {
							others.Add(1)
						}
					}
				})
			}
			workers.Wait()

			t.Logf("%d succeeded, %d ended otherwise", succeeded.Load(), others.Load())
			assert.Zero(t, s.expectations.Len())
		})
	}
}

func TestStressAsync(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	const keys = 50
	var (
		a        wait.Async[string]
		running  [keys]atomic.Bool
		notified [keys]chan struct{}
		workers  sync.WaitGroup
	)
	a.Notify = func(o wait.Owner) {
		key, _ := strconv.Atoi(o.Key)
		select {
		case notified[key] <- struct{}{}:
		default:
		}
	}
	for key := range keys {
		notified[key] = make(chan struct{}, 1)
		workers.Go(func() {
			d := newDice(key)
			for range size(500, 10_000) {
				o := wait.Owner{Key: strconv.Itoa(key), UID: pick(d, "a", "b")}
				revision, took := pick(d, "1", "2"), d.maybe(2, ms)
				ensure := func() (string, bool, error) {
					return a.Ensure(t.Context(), o, revision, func(ctx context.Context) (string, error) {
						assert.False(t, running[key].Swap(true), "two functions ran at once")
						defer running[key].Store(false)
						return o.UID + revision, wait.Sleep(ctx, took)
					})
				}
				v, done, err := ensure()
				for patient := d.oneIn(2); patient && !done; v, done, err = ensure() {
					select {
					case <-notified[key]:
					case <-time.After(time.Minute):
						t.Error("a Notify was lost")
						return
					}
				}
				if done && (err != nil || v != o.UID+revision) {
					t.Errorf("%v at revision %s got %q, %v", o, revision, v, err)
				}
				if d.oneIn(3) {
					a.Forget(wait.Owner{Key: o.Key, UID: pick(d, "", "a")})
				}
			}
		})
	}
	workers.Wait()
	a.Stop()
	assert.Zero(t, a.Len())
	for key := range keys {
		assert.False(t, running[key].Load(), "a function outlived Stop")
	}
}

func TestStressAsyncMemory(t *testing.T) {
	const owners = 100_000
	var ended sync.WaitGroup
	a := &wait.Async[[]byte]{Notify: func(wait.Owner) { ended.Done() }}
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before := heap()
	for i := range owners {
		ended.Add(1)
		_, _, err := a.Ensure(t.Context(), wait.Owner{Key: strconv.Itoa(i)}, "", func(context.Context) ([]byte, error) { return make([]byte, 64), nil })
		require.NoError(t, err)
		if i%100 == 99 {
			ended.Wait() // the runtime keeps the memory of its peak number of goroutines
		}
	}
	peak := heap() - before
	for i := range owners {
		a.Forget(wait.Owner{Key: strconv.Itoa(i)})
	}
	left := heap() - before
	t.Logf("%d owners held %d bytes, and left %d", owners, peak, left)
	assert.Less(t, left, peak/100)
	assert.Zero(t, a.Len())
}

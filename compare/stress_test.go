package compare

import (
	"context"
	"errors"
	"flag"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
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
	expectations wait.Expectations
}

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
				s               = &shared{expectations: wait.Expectations{TTL: 15 * ms}}
				fetching        atomic.Bool
				next, succeeded atomic.Int64
				others          atomic.Int64
				workers         sync.WaitGroup
			)
			s.batch.Interval, s.batch.MaxKeys = ms, 16
			s.batch.Fetch = func(_ context.Context, trials []*trial) (map[*trial]bool, error) {
				assert.False(t, fetching.Swap(true), "Fetch ran twice at once")
				defer fetching.Store(false)
				reply := map[*trial]bool{}
				for _, tr := range trials {
					if reply[tr] = tr.calls.Add(1) >= tr.doneOn; reply[tr] {
						tr.gave.Store(true)
					}
				}
				return reply, nil
			}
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

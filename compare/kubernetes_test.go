package compare

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	kwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	clocktest "k8s.io/utils/clock/testing"

	"github.com/wait/wait"
)

// A pollScript is the arguments of a loop or poll, and what its callback does.
type pollScript struct {
	Name               string
	Interval, Timeout  time.Duration
	Reset              time.Duration
	Immediate, Sliding bool
	Backoff            wait.Backoff
	StopAt             time.Duration // negative: already stopped
	Deadline           bool          // the context ends by deadline, not by cancellation
	Took               []time.Duration
	Err                error // of the last call, which is done
}

// A pollCall is a script in progress.
type pollCall struct {
	pollScript
	ctx  context.Context
	stop <-chan struct{}
	rec  *recorder
}

func (c pollCall) cond() (bool, error) {
	n := c.rec.call()
	time.Sleep(c.Took[n%len(c.Took)])
	if n >= len(c.Took)-1 {
		return true, c.Err
	}
	return false, nil
}

func (c pollCall) condCtx(context.Context) (bool, error) { return c.cond() }
func (c pollCall) f()                                    { _, _ = c.cond() }
func (c pollCall) fCtx(context.Context)                  { c.f() }

// timerLoop is how a program uses a Timer.
func (c pollCall) timerLoop(t wait.Timer) error {
	defer t.Stop()
	for c.ctx.Err() == nil {
		select {
		case <-t.C():
		case <-c.stop:
			return nil
		}
		if done, err := c.cond(); done {
			return err
		}
		t.Next()
	}
	return nil
}

// Each package has its own named condition types, so these adapters take a
// function of either and pass it the script's arguments.
type (
	cond    interface{ ~func() (bool, error) }
	condCtx interface {
		~func(context.Context) (bool, error)
	}
	adapter = func(pollCall) error
)

func timed[C cond](f func(time.Duration, time.Duration, C) error) adapter {
	return func(c pollCall) error { return f(c.Interval, c.Timeout, c.cond) }
}

func timedCtx[C condCtx](f func(context.Context, time.Duration, time.Duration, C) error) adapter {
	return func(c pollCall) error { return f(c.ctx, c.Interval, c.Timeout, c.condCtx) }
}

func untimed[C cond](f func(time.Duration, C) error) adapter {
	return func(c pollCall) error { return f(c.Interval, c.cond) }
}

func untimedCtx[C condCtx](f func(context.Context, time.Duration, C) error) adapter {
	return func(c pollCall) error { return f(c.ctx, c.Interval, c.condCtx) }
}

func stopped[C cond](f func(time.Duration, C, <-chan struct{}) error) adapter {
	return func(c pollCall) error { return f(c.Interval, c.cond, c.stop) }
}

func loop(f func(func(), time.Duration, <-chan struct{})) adapter {
	return noError(func(c pollCall) { f(c.f, c.Interval, c.stop) })
}

func loopCtx(f func(context.Context, func(context.Context), time.Duration)) adapter {
	return noError(func(c pollCall) { f(c.ctx, c.fCtx, c.Interval) })
}

func noError(f func(pollCall)) adapter { return func(c pollCall) error { f(c); return nil } }

var realClock clock.RealClock

// pollPairs holds the original of each function, and ours.
var pollPairs = map[string][2]adapter{
	"Poll":                             {timed(kwait.Poll), timed(wait.Poll)},
	"PollImmediate":                    {timed(kwait.PollImmediate), timed(wait.PollImmediate)},
	"PollWithContext":                  {timedCtx(kwait.PollWithContext), timedCtx(wait.PollWithContext)},
	"PollImmediateWithContext":         {timedCtx(kwait.PollImmediateWithContext), timedCtx(wait.PollImmediateWithContext)},
	"PollInfinite":                     {untimed(kwait.PollInfinite), untimed(wait.PollInfinite)},
	"PollImmediateInfinite":            {untimed(kwait.PollImmediateInfinite), untimed(wait.PollImmediateInfinite)},
	"PollInfiniteWithContext":          {untimedCtx(kwait.PollInfiniteWithContext), untimedCtx(wait.PollInfiniteWithContext)},
	"PollImmediateInfiniteWithContext": {untimedCtx(kwait.PollImmediateInfiniteWithContext), untimedCtx(wait.PollImmediateInfiniteWithContext)},
	"PollUntilWithContext":             {untimedCtx(kwait.PollUntilWithContext), untimedCtx(wait.PollUntilWithContext)},
	"PollImmediateUntilWithContext":    {untimedCtx(kwait.PollImmediateUntilWithContext), untimedCtx(wait.PollImmediateUntilWithContext)},
	"PollUntil":                        {stopped(kwait.PollUntil), stopped(wait.PollUntil)},
	"PollImmediateUntil":               {stopped(kwait.PollImmediateUntil), stopped(wait.PollImmediateUntil)},
	"Until":                            {loop(kwait.Until), loop(wait.Until)},
	"NonSlidingUntil":                  {loop(kwait.NonSlidingUntil), loop(wait.NonSlidingUntil)},
	"UntilWithContext":                 {loopCtx(kwait.UntilWithContext), loopCtx(wait.UntilWithContext)},
	"NonSlidingUntilWithContext":       {loopCtx(kwait.NonSlidingUntilWithContext), loopCtx(wait.NonSlidingUntilWithContext)},
	"JitterUntil": {
		noError(func(c pollCall) { kwait.JitterUntil(c.f, c.Interval, 0, c.Sliding, c.stop) }),
		noError(func(c pollCall) { wait.JitterUntil(c.f, c.Interval, 0, c.Sliding, c.stop) }),
	},
	"JitterUntilWithContext": {
		noError(func(c pollCall) { kwait.JitterUntilWithContext(c.ctx, c.fCtx, c.Interval, 0, c.Sliding) }),
		noError(func(c pollCall) { wait.JitterUntilWithContext(c.ctx, c.fCtx, c.Interval, 0, c.Sliding) }),
	},
	"BackoffUntil": {
		noError(func(c pollCall) {
			kwait.BackoffUntil(c.f, kwait.NewJitteredBackoffManager(c.Interval, 0, realClock), c.Sliding, c.stop)
		}),
		noError(func(c pollCall) {
			wait.BackoffUntil(c.f, wait.NewJitteredBackoffManager(c.Interval, 0, realClock), c.Sliding, c.stop)
		}),
	},
	"BackoffUntilWithContext": {
		noError(func(c pollCall) {
			m := kwait.NewExponentialBackoffManager(c.Interval, c.Backoff.Cap, c.Reset, c.Backoff.Factor, 0, realClock)
			kwait.BackoffUntilWithContext(c.ctx, c.fCtx, m, c.Sliding)
		}),
		noError(func(c pollCall) {
			m := wait.NewExponentialBackoffManager(c.Interval, c.Backoff.Cap, c.Reset, c.Backoff.Factor, 0, realClock)
			wait.BackoffUntilWithContext(c.ctx, c.fCtx, m, c.Sliding)
		}),
	},
	"PollUntilContextCancel": {
		func(c pollCall) error { return kwait.PollUntilContextCancel(c.ctx, c.Interval, c.Immediate, c.condCtx) },
		func(c pollCall) error { return wait.PollUntilContextCancel(c.ctx, c.Interval, c.Immediate, c.condCtx) },
	},
	"PollUntilContextTimeout": {
		func(c pollCall) error {
			return kwait.PollUntilContextTimeout(c.ctx, c.Interval, c.Timeout, c.Immediate, c.condCtx)
		},
		func(c pollCall) error {
			return wait.PollUntilContextTimeout(c.ctx, c.Interval, c.Timeout, c.Immediate, c.condCtx)
		},
	},
	"ExponentialBackoff": {
		func(c pollCall) error { return kwait.ExponentialBackoff(kwait.Backoff(c.Backoff), c.cond) },
		func(c pollCall) error { return wait.ExponentialBackoff(c.Backoff, c.cond) },
	},
	"ExponentialBackoffWithContext": {
		func(c pollCall) error {
			return kwait.ExponentialBackoffWithContext(c.ctx, kwait.Backoff(c.Backoff), c.condCtx)
		},
		func(c pollCall) error { return wait.ExponentialBackoffWithContext(c.ctx, c.Backoff, c.condCtx) },
	},
	"DelayFunc.Until": {
		func(c pollCall) error {
			return kwait.Backoff(c.Backoff).DelayWithReset(realClock, c.Reset).Until(c.ctx, c.Immediate, c.Sliding, c.condCtx)
		},
		func(c pollCall) error {
			return c.Backoff.DelayWithReset(realClock, c.Reset).Until(c.ctx, c.Immediate, c.Sliding, c.condCtx)
		},
	},
	"Backoff.Timer": {
		func(c pollCall) error { return c.timerLoop(kwait.Backoff(c.Backoff).Timer()) },
		func(c pollCall) error { return c.timerLoop(c.Backoff.Timer()) },
	},
	"DelayFunc.Timer": {
		func(c pollCall) error { return c.timerLoop(kwait.Backoff(c.Backoff).DelayFunc().Timer(realClock)) },
		func(c pollCall) error { return c.timerLoop(c.Backoff.DelayFunc().Timer(realClock)) },
	},
}

func randomBackoff(d dice) wait.Backoff {
	return wait.Backoff{Duration: d.upTo(3 * sec), Factor: pick(d, 0, 1, 1.5, 2, 3), Steps: d.IntN(10) - 1, Cap: d.maybe(2, 20*sec)}
}

func randomPollScript(d dice, name string) pollScript {
	s := pollScript{
		Name: name, Interval: d.upTo(5 * sec), Timeout: pick(d, 0, d.upTo(30*sec), d.upTo(30*sec)), Reset: d.maybe(2, 15*sec),
		Immediate: d.oneIn(2), Sliding: d.oneIn(2), Backoff: randomBackoff(d),
		StopAt: d.upTo(60 * sec), Deadline: d.oneIn(2), Err: pick(d, nil, errBoom),
	}
	if d.oneIn(20) {
		s.StopAt = -1
	}
	for range 1 + d.IntN(10) {
		s.Took = append(s.Took, d.maybe(3, 8*sec))
	}
	return s
}

func (s pollScript) run(t *testing.T, f adapter, timeout error, interrupted func(error) bool) trace {
	return record(t, func(rec *recorder) string {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		switch {
		case s.Deadline:
			ctx, cancel = context.WithTimeout(ctx, s.StopAt)
			defer cancel()
		case s.StopAt < 0:
			cancel()
		default:
			time.AfterFunc(s.StopAt, cancel)
		}
		err := f(pollCall{s, ctx, ctx.Done(), rec})
		return fmt.Sprint(err, " ", err == timeout, err == errBoom, err == ctx.Err(), interrupted(err))
	})
}

// departure names the documented difference that the traces show, if any.
func (s pollScript) departure(theirs, ours trace) string {
	hasTimeout := slices.Contains([]string{"Poll", "PollImmediate", "PollWithContext", "PollImmediateWithContext"}, s.Name) && s.Timeout > 0
	if !hasTimeout || !slices.Equal(theirs.before(s.Timeout), ours.before(s.Timeout)) || len(ours.Calls) == 0 {
		return ""
	}
	// The original goes on past the timeout only if a call was running then,
	// or if its first call took time that it did not count.
	n := len(ours.Calls) - 1
	last := ours.Calls[n]
	ranOver := last < s.Timeout && last+s.Took[n] > s.Timeout
	slowStart := strings.Contains(s.Name, "Immediate") && s.Took[0] > 0
	if (ranOver || slowStart && last == s.Timeout) && ours.End == last+s.Took[n] {
		return "K3"
	}
	return ""
}

func TestLoopsAndPollsMatchKubernetes(t *testing.T) {
	names, counts := slices.Sorted(maps.Keys(pollPairs)), tally{}
	for seed := range 10_000 {
		s := randomPollScript(newDice(seed), names[seed%len(names)])
		theirs := s.run(t, pollPairs[s.Name][0], kwait.ErrWaitTimeout, kwait.Interrupted)
		ours := s.run(t, pollPairs[s.Name][1], wait.ErrWaitTimeout, wait.Interrupted)
		counts.check(t, s, theirs, ours, func() string { return s.departure(theirs, ours) })
	}
	t.Log(counts)
	assert.Greater(t, counts[same], 9_500)
}

func TestBackoffStepsMatchKubernetes(t *testing.T) {
	for seed := range 2_000 {
		d := newDice(seed)
		ours, c, reset := randomBackoff(d), clocktest.NewFakeClock(time.Unix(0, 0)), pick(d, -sec, 0, 3*sec, 7*sec)
		theirs := kwait.Backoff(ours)
		ourDelay, theirDelay := ours.DelayWithReset(c, reset), theirs.DelayWithReset(c, reset)
		for range 15 {
			require.Equal(t, theirs.Step(), ours.Step(), "seed %d", seed)
			require.Equal(t, wait.Backoff(theirs), ours, "seed %d", seed)
			require.Equal(t, theirDelay(), ourDelay(), "seed %d", seed)
			c.Step(pick(d, 0, sec, 2*sec))
		}
	}
}

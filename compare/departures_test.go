package compare

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	kruntime "k8s.io/apimachinery/pkg/util/runtime"
	kwait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/wait/wait"
)

// Each test here shows the original's behaviour beside ours, for one row of the
// table in docs/migrating.md.

// inChild runs f in a process of its own, for an original that kills its
// process or leaks, and returns what that printed. It must come first in a test.
func inChild(t *testing.T, f func()) string {
	if os.Getenv("COMPARE_CHILD") != "" {
		f()
		t.SkipNow()
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "COMPARE_CHILD=1")
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func never() (bool, error) { return false, nil }

func TestK1Overflow(t *testing.T) {
	ours := wait.Backoff{Duration: sec, Factor: 2, Steps: 100}
	theirs := kwait.Backoff(ours)
	for range 34 {
		require.Equal(t, theirs.Step(), ours.Step())
	}
	assert.Equal(t, time.Duration(1<<63-1), ours.Step())
	if runtime.GOARCH == "amd64" { // the result of the overflow depends on the processor
		assert.Negative(t, theirs.Step())
	}
}

func TestK2BadInterval(t *testing.T) {
	assert.Contains(t, inChild(t, func() {
		defer func() { _ = recover(); time.Sleep(time.Minute) }() // the panic is out of reach
		_ = kwait.Poll(0, sec, never)
	}), "panic: non-positive interval")
	assert.ErrorIs(t, wait.Poll(0, sec, never), wait.ErrInvalid)
}

func TestK3CallsAfterTheTimeout(t *testing.T) {
	s := pollScript{Interval: 3 * sec, Timeout: 4 * sec, StopAt: time.Hour, Took: seconds(5, 5, 5, 5, 5)}
	theirs := s.run(t, timed(kwait.PollImmediate), kwait.ErrWaitTimeout, kwait.Interrupted)
	ours := s.run(t, timed(wait.PollImmediate), wait.ErrWaitTimeout, wait.Interrupted)
	assert.Equal(t, trace{seconds(0, 8, 13), 18 * sec, ours.Result}, theirs)
	assert.Equal(t, trace{seconds(0), 5 * sec, theirs.Result}, ours)
}

func TestK4Ties(t *testing.T) {
	s := pollScript{Interval: sec, Timeout: 2 * sec, StopAt: time.Hour, Took: seconds(0, 0, 0, 0)}
	theirs, ours := map[int]bool{}, map[int]bool{}
	for range 1000 {
		pair := pollPairs["PollUntilContextTimeout"]
		theirs[len(s.run(t, pair[0], nil, kwait.Interrupted).Calls)] = true
		ours[len(s.run(t, pair[1], nil, wait.Interrupted).Calls)] = true
	}
	assert.Equal(t, map[int]bool{1: true, 2: true}, theirs)
	assert.Equal(t, map[int]bool{1: true}, ours)
}

func TestK5PanicHandlers(t *testing.T) {
	handled, saved := 0, kruntime.PanicHandlers
	defer func() { kruntime.PanicHandlers = saved }()
	kruntime.PanicHandlers = []func(context.Context, any){func(context.Context, any) { handled++ }}

	assert.PanicsWithValue(t, errBoom, func() { wait.Until(func() { panic(errBoom) }, sec, nil) })
	assert.Equal(t, 0, handled)
	assert.PanicsWithValue(t, errBoom, func() { kwait.Until(func() { panic(errBoom) }, sec, nil) })
	assert.Equal(t, 1, handled)
}

// A channel made outside a bubble stops its clock for good, so only the cause
// can be shown.
func TestK6NeverStop(t *testing.T) {
	assert.NotNil(t, kwait.NeverStop)
	assert.Nil(t, wait.NeverStop)
}

func found() (any, string, error) { return true, "ready", nil }

func TestT1WritesToTheConf(t *testing.T) {
	theirs := retry.StateChangeConf{Target: ready, Refresh: found, Timeout: time.Hour}
	ours := wait.StateChangeConf{Target: ready, Refresh: found, Timeout: time.Hour}
	_, err := theirs.WaitForState()
	require.NoError(t, err)
	_, err = ours.WaitForState()
	require.NoError(t, err)

	assert.Equal(t, 20, theirs.NotFoundChecks)
	assert.Equal(t, 0, ours.NotFoundChecks)
}

func TestTerraformSchedules(t *testing.T) {
	type conf = wait.StateChangeConf
	target := []string{"t"}
	for _, c := range []struct {
		name        string
		conf        conf
		states      string
		theirs      []time.Duration
		ours        []time.Duration
		theyTimeOut bool
	}{
		{
			name:   "T2",
			conf:   conf{Target: target, Timeout: time.Hour, MinTimeout: 30 * sec},
			states: "p p p p t",
			theirs: seconds(0, 30, 40, 70, 80),
			ours:   seconds(0, 30, 60, 90, 120),
		},
		{
			name:   "T3",
			conf:   conf{Target: target, Timeout: time.Hour, PollInterval: 300 * sec},
			states: "p p t",
			theirs: seconds(0, .2, .6),
			ours:   seconds(0, 300, 600),
		},
		{
			name:   "T4",
			conf:   conf{Target: target, Timeout: time.Hour, PollInterval: sec, ContinuousTargetOccurence: 3},
			states: "t - t - t",
			theirs: seconds(0, 1, 2, 3, 4),
			ours:   seconds(0, 1, 2, 3, 4, 5, 6),
		},
		{
			name:   "T5",
			conf:   conf{Timeout: time.Hour, PollInterval: 10 * sec, ContinuousTargetOccurence: 5},
			states: "-",
			theirs: seconds(0, .1, .2, .3, .4),
			ours:   seconds(0, 10, 20, 30, 40),
		},
		{
			name:   "T6 twice in Target",
			conf:   conf{Target: []string{"t", "t"}, Timeout: time.Hour, ContinuousTargetOccurence: 2},
			states: "t",
			theirs: seconds(0),
			ours:   seconds(0, .1),
		},
		{
			name:        "T6 in both lists",
			conf:        conf{Target: target, Pending: target, Timeout: 1500 * ms, PollInterval: sec, ContinuousTargetOccurence: 2},
			states:      "t",
			theirs:      seconds(0, 1),
			ours:        seconds(0, 1),
			theyTimeOut: true,
		},
		{
			name:        "T6 negative streak",
			conf:        conf{Target: target, Timeout: 1500 * ms, PollInterval: sec, ContinuousTargetOccurence: -1},
			states:      "t",
			theirs:      seconds(0, 1),
			ours:        seconds(0),
			theyTimeOut: true,
		},
		{
			name:        "T7 last refresh",
			conf:        conf{Target: target, Timeout: 60 * sec, PollInterval: 45 * sec},
			states:      "p p t",
			theirs:      seconds(0, 45),
			ours:        seconds(0, 45, 60),
			theyTimeOut: true,
		},
		{
			name:        "T7 long Delay",
			conf:        conf{Target: target, Timeout: sec, Delay: 2 * sec},
			states:      "t",
			ours:        seconds(1),
			theyTimeOut: true,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			theirs, ours := stateScript{Conf: c.conf, States: strings.Fields(c.states)}.run(t)
			assert.Equal(t, c.theirs, theirs.Calls)
			assert.Equal(t, c.ours, ours.Calls)
			assert.Equal(t, c.theyTimeOut, strings.Contains(theirs.Result, "TimeoutError"))
			assert.NotContains(t, ours.Result, "Error")
		})
	}
}

func TestT8AlreadyCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var refreshes atomic.Int32
	refresh := func() (any, string, error) { refreshes.Add(1); return found() }

	assert.Contains(t, inChild(t, func() {
		for refreshes.Load() == 0 && t.Context().Err() == nil {
			_, _ = (&retry.StateChangeConf{Target: ready, Refresh: refresh, Timeout: time.Hour}).WaitForStateContext(ctx)
			runtime.Gosched()
		}
		t.Log("refreshed anyway")
	}), "refreshed anyway")

	for range 1000 {
		_, err := (&wait.StateChangeConf{Target: ready, Refresh: refresh, Timeout: time.Hour}).WaitForStateContext(ctx)
		require.ErrorIs(t, err, context.Canceled)
	}
	assert.Zero(t, refreshes.Load())
}

func TestT9Panic(t *testing.T) {
	refresh := func() (any, string, error) { panic(errBoom) }
	assert.Contains(t, inChild(t, func() {
		defer func() { _ = recover(); time.Sleep(time.Minute) }() // the panic is out of reach
		_, _ = (&retry.StateChangeConf{Refresh: refresh, Timeout: time.Hour}).WaitForState()
	}), "panic: boom")
	assert.PanicsWithValue(t, errBoom, func() { _, _ = (&wait.StateChangeConf{Refresh: refresh, Timeout: time.Hour}).WaitForState() })
}

func TestT9Goexit(t *testing.T) {
	succeeds := func(waitFor func(context.Context, func() (any, string, error)) (any, error)) bool {
		result := make(chan bool)
		go func() {
			defer close(result)
			_, err := waitFor(t.Context(), func() (any, string, error) { runtime.Goexit(); return found() })
			result <- err == nil
		}()
		return <-result
	}
	s := stateScript{Conf: wait.StateChangeConf{Target: ready, Timeout: time.Hour}}
	assert.True(t, succeeds(s.theirs))
	assert.False(t, succeeds(s.ours))
}

func TestT10GracePeriod(t *testing.T) {
	s := stateScript{Conf: wait.StateChangeConf{Timeout: 10 * sec, GracePeriod: 2 * sec}, States: []string{"p"}, Took: seconds(600)}
	theirs, ours := s.run(t)
	assert.Equal(t, 40*sec, theirs.End)
	assert.Equal(t, 12*sec, ours.End)
}

func TestT11Logging(t *testing.T) {
	var logged bytes.Buffer
	log.SetOutput(&logged)
	defer log.SetOutput(io.Discard)

	require.NoError(t, ourStateWait(t.Context(), func() bool { return true }))
	assert.Zero(t, logged.Len())
	require.NoError(t, terraformStateWait(t.Context(), func() bool { return true }))
	assert.Contains(t, logged.String(), "[DEBUG]")
}

func TestK5ReallyCrash(t *testing.T) {
	defer func(saved bool) { kruntime.ReallyCrash = saved }(kruntime.ReallyCrash)
	kruntime.ReallyCrash = false
	calls := func(until func(func(), time.Duration, <-chan struct{})) []time.Duration {
		return record(t, func(rec *recorder) string {
			defer func() { _ = recover() }()
			stop := make(chan struct{})
			time.AfterFunc(2500*ms, func() { close(stop) })
			until(func() { rec.call(); panic(errBoom) }, sec, stop)
			return ""
		}).Calls
	}
	assert.Equal(t, seconds(0, 1, 2), calls(kwait.Until))
	assert.Equal(t, seconds(0), calls(wait.Until))
}

func TestATimerUsedInAnyOrderIsAsTheOriginal(t *testing.T) {
	for seed := range 300 {
		fires := func(timer func() wait.Timer) trace {
			return record(t, func(r *recorder) string {
				d, timer := newDice(seed), timer()
				defer timer.Stop()
				for range 12 {
					pick(d, timer.Next, timer.Stop, func() { time.Sleep(d.upTo(3 * sec)) }, func() {
						select {
						case <-timer.C():
							r.call()
						case <-time.After(d.upTo(9 * sec)):
						}
					})()
				}
				return ""
			})
		}
		backoff := wait.Backoff{Duration: sec, Factor: 2, Steps: seed % 2 * 3}
		assert.Equal(t, fires(func() wait.Timer { return kwait.Backoff(backoff).Timer() }), fires(backoff.Timer), "seed %d", seed)
	}
}

func TestK8NilContext(t *testing.T) {
	var none context.Context
	done := func(context.Context) (bool, error) { return true, nil }
	assert.NoError(t, kwait.PollImmediateWithContext(none, sec, sec, done))
	assert.Panics(t, func() { _ = wait.PollImmediateWithContext(none, sec, sec, done) })
}

// underDeadline runs s on both sides under a context that ends at its Timeout.
func (s stateScript) underDeadline(t *testing.T) (theirs, ours trace) {
	s.CancelAt = s.Conf.Timeout
	one := func(f func(context.Context, func() (any, string, error)) (any, error)) trace {
		return record(t, func(rec *recorder) string {
			ctx, cancel := context.WithTimeout(context.Background(), s.CancelAt)
			defer cancel()
			_, err := f(ctx, s.refresh(rec))
			return fmt.Sprintf("%T", err)
		})
	}
	return one(s.theirs), one(s.ours)
}

func TestT12LastLook(t *testing.T) {
	s := stateScript{Conf: wait.StateChangeConf{Target: []string{"t"}, PollInterval: 45 * sec, Timeout: 60 * sec}, States: []string{"p", "p", "t"}}
	theirs, ours := s.underDeadline(t)
	assert.Equal(t, seconds(0, 45), theirs.Calls)
	assert.NotEqual(t, "<nil>", theirs.Result)
	assert.Equal(t, trace{seconds(0, 45, 54), 54 * sec, "<nil>"}, ours)
}

func TestT13TheVerySameTimeout(t *testing.T) {
	s := stateScript{Conf: wait.StateChangeConf{Target: []string{"t"}, Timeout: 60 * sec}, States: []string{"p"}}
	results := map[string]int{}
	for range 200 {
		theirs, ours := s.underDeadline(t)
		results[theirs.Result]++
		require.Equal(t, "context.deadlineExceededError", ours.Result)
	}
	assert.Positive(t, results["*retry.TimeoutError"])
}

func TestT14RefreshReplaced(t *testing.T) {
	theirs, ours := retry.StateChangeConf{Target: ready, Timeout: time.Minute}, wait.StateChangeConf{Target: ready, Timeout: time.Minute}
	theirs.Refresh = func() (any, string, error) { theirs.Refresh = found; return true, "pending", nil }
	ours.Refresh = func() (any, string, error) { ours.Refresh = found; return true, "pending", nil }
	inBubble(func(context.Context) {
		_, err := theirs.WaitForState()
		assert.NoError(t, err)
		_, err = ours.WaitForState()
		assert.ErrorAs(t, err, new(*wait.TimeoutError))
	})
}

package wait_test

import (
	"context"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// conf returns a wait for "t" through "p", for a resource that goes through
// the states in script, of which the last repeats. "-" is absence and "!" an
// error. A result is the number of its refresh.
func (tl *timeline) conf(script string) *wait.StateChangeConf {
	return &wait.StateChangeConf{
		Pending: []string{"p"}, Target: []string{"t"}, Timeout: time.Hour,
		Refresh: func() (any, string, error) {
			n := tl.call()
			switch state := nth(strings.Fields(script), n); state {
			case "-":
				return nil, "", nil
			case "!":
				return n, "", errBoom
			default:
				return n, state, nil
			}
		},
	}
}

// taking makes each refresh of c take d.
func taking(d time.Duration, c *wait.StateChangeConf) *wait.StateChangeConf {
	refresh := c.Refresh
	c.Refresh = func() (any, string, error) {
		defer time.Sleep(d)
		return refresh()
	}
	return c
}

func TestStateChangeSchedule(t *testing.T) {
	type conf = wait.StateChangeConf
	for name, c := range map[string]struct {
		script string
		set    func(*conf)
		calls  []time.Duration
	}{
		"doubles to 10s":       {"p p p p p p p p t", func(*conf) {}, seconds(0, .2, .6, 1.4, 3, 6.2, 12.6, 22.6, 32.6)},
		"Delay":                {"p t", func(c *conf) { c.Delay = 5 * sec }, seconds(5, 5.2)},
		"MinTimeout":           {"p p p t", func(c *conf) { c.MinTimeout = 3 * sec }, seconds(0, 3, 9, 19)},
		"T2 long MinTimeout":   {"p p p t", func(c *conf) { c.MinTimeout = 30 * sec }, seconds(0, 30, 60, 90)},
		"T2 PollInterval wins": {"p p t", func(c *conf) { c.MinTimeout, c.PollInterval = 30*sec, sec }, seconds(0, 1, 2)},
		"T3 long PollInterval": {"p p t", func(c *conf) { c.PollInterval = 5 * time.Minute }, seconds(0, 300, 600)},
		"streak":               {"p p t", func(c *conf) { c.ContinuousTargetOccurence = 3 }, seconds(0, .2, .6, 1, 1.4)},
		"T4 absence resets":    {"t - t - t", func(c *conf) { c.ContinuousTargetOccurence, c.PollInterval = 3, sec }, seconds(0, 1, 2, 3, 4, 5, 6)},
		"T4 any state resets": {
			"t x t", func(c *conf) { c.ContinuousTargetOccurence, c.PollInterval, c.Pending = 2, sec, nil }, seconds(0, 1, 2, 3),
		},
		"T5 PollInterval": {"-", func(c *conf) { c.Target, c.ContinuousTargetOccurence, c.PollInterval = nil, 5, 10*sec }, seconds(0, 10, 20, 30, 40)},
		"T5 MinTimeout":   {"-", func(c *conf) { c.Target, c.ContinuousTargetOccurence, c.MinTimeout = nil, 4, 2*sec }, seconds(0, 2, 4, 6)},
		"T6 twice in Target": {
			"t", func(c *conf) { c.Target, c.ContinuousTargetOccurence = []string{"t", "t"}, 2 }, seconds(0, .1),
		},
		"T6 in both lists":   {"t", func(c *conf) { c.Pending, c.ContinuousTargetOccurence = c.Target, 2 }, seconds(0, .1)},
		"T6 negative streak": {"t", func(c *conf) { c.ContinuousTargetOccurence = -1 }, seconds(0)},
		"T7 last refresh":    {"p p t", func(c *conf) { c.PollInterval, c.Timeout = 45*sec, time.Minute }, seconds(0, 45, 60)},
		"T7 long Delay":      {"t", func(c *conf) { c.Delay, c.Timeout = time.Hour, time.Minute }, seconds(60)},
		"T7 no Timeout":      {"t", func(c *conf) { c.Delay, c.Timeout = sec, 0 }, seconds(0)},
		"absence ends":       {"- - p - - t", func(c *conf) { c.NotFoundChecks, c.PollInterval = 2, sec }, seconds(0, 1, 2, 3, 4, 5)},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			conf := tl.conf(c.script)
			c.set(conf)

			result, err := conf.WaitForState()

			require.NoError(t, err)
			tl.expect(t, c.calls, c.calls[len(c.calls)-1])
			if conf.Target == nil {
				assert.Nil(t, result)
			} else {
				assert.Equal(t, len(c.calls), result)
			}
		})
	}
}

func TestStateChangeFailures(t *testing.T) {
	target := []string{"t"}
	timeout := func(state string, last error) error {
		return &wait.TimeoutError{LastError: last, LastState: state, Timeout: 3 * sec, ExpectedState: target}
	}
	for script, c := range map[string]struct {
		result any
		err    error
		end    time.Duration
	}{
		"p !":     {2, errBoom, sec},
		"p x":     {2, &wait.UnexpectedStateError{State: "x", ExpectedState: target}, sec},
		"-":       {nil, &wait.NotFoundError{Retries: 3}, 2 * sec},
		"p":       {nil, timeout("p", nil), 3 * sec},
		"p p p !": {nil, timeout("", errBoom), 3 * sec},
		"p p p x": {nil, timeout("x", &wait.UnexpectedStateError{State: "x", ExpectedState: target}), 3 * sec},
		"p -":     {nil, timeout("", &wait.NotFoundError{Retries: 3}), 3 * sec},
	} {
		scenario(t, script, func(t *testing.T, tl *timeline) {
			conf := tl.conf(script)
			conf.PollInterval, conf.Timeout, conf.NotFoundChecks = sec, 3*sec, 2

			result, err := conf.WaitForState()

			assert.Equal(t, c.err, err)
			assert.Equal(t, c.result, result)
			assert.Equal(t, c.end, tl.now())
		})
	}
}

func TestStateChangeDefaults(t *testing.T) {
	scenario(t, "20 absences are tolerated", func(t *testing.T, tl *timeline) {
		_, err := tl.conf("-").WaitForState()
		assert.EqualError(t, err, "couldn't find resource (21 retries)")
	})
	scenario(t, "a typed nil is found", func(t *testing.T, _ *timeline) {
		conf := wait.StateChangeConf{Target: []string{"t"}, Refresh: func() (any, string, error) { return (*int)(nil), "t", nil }}
		result, err := conf.WaitForState()
		require.NoError(t, err)
		assert.Equal(t, (*int)(nil), result)
	})
	scenario(t, "T7 a negative Timeout means one refresh", func(t *testing.T, tl *timeline) {
		conf := tl.conf("p")
		conf.Timeout = -sec
		_, err := conf.WaitForState()
		assert.IsType(t, &wait.TimeoutError{}, err)
		tl.expect(t, seconds(0), 0)
	})
	scenario(t, "T9 nil Refresh", func(t *testing.T, _ *timeline) {
		_, err := new(wait.StateChangeConf).WaitForState()
		assertInvalid(t, "StateChangeConf.Refresh", err)
	})
}

func TestGrace(t *testing.T) { // T10
	for name, c := range map[string]struct {
		script             string
		delay, took, grace time.Duration
		calls              []time.Duration
		end                time.Duration
		err                string
	}{
		"a late target succeeds":  {"t", 0, 25 * sec, 0, seconds(0), 25 * sec, ""},
		"a hang times out":        {"t", 0, time.Hour, 0, seconds(0), 40 * sec, "(timeout: 10s)"},
		"a late error is kept":    {"!", 0, 25 * sec, 0, seconds(0), 25 * sec, "(timeout: 10s): boom"},
		"a late state is kept":    {"p", 0, 25 * sec, 0, seconds(0), 25 * sec, "(last state: 'p', timeout: 10s)"},
		"the last refresh has it": {"t", time.Minute, 29 * sec, 0, seconds(10), 39 * sec, ""},
		"a chosen period":         {"t", 0, 25 * sec, 2 * sec, seconds(0), 12 * sec, "(timeout: 10s)"},
		"the longest period":      {"t", 0, 25 * sec, forever, seconds(0), 25 * sec, ""},
		"none":                    {"t", 0, 25 * sec, -1, seconds(0), 10 * sec, "(timeout: 10s)"},
		"none, no last refresh":   {"p p t", 0, 0, -1, seconds(0, 5), 10 * sec, "(last state: 'p', timeout: 10s)"},
		"none, no refresh at all": {"t", time.Minute, 0, -1, seconds(), 10 * sec, "(timeout: 10s)"},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			conf := taking(c.took, tl.conf(c.script))
			conf.Timeout, conf.PollInterval, conf.Delay, conf.GracePeriod = 10*sec, 5*sec, c.delay, c.grace

			result, err := conf.WaitForState()

			tl.expect(t, c.calls, c.end)
			if c.err == "" {
				require.NoError(t, err)
				assert.Equal(t, 1, result)
				return
			}
			assert.IsType(t, &wait.TimeoutError{}, err)
			assert.EqualError(t, err, "timeout while waiting for state to become 't' "+c.err)
			assert.Nil(t, result)
		})
	}
}

func TestStateChangeAndTheContext(t *testing.T) {
	for name, c := range map[string]struct {
		cancel, took time.Duration
		calls        []time.Duration
	}{
		"T8 already cancelled": {0, 0, seconds()},
		"in a pause":           {sec, 0, seconds(0, .2, .6)},
		"in a refresh":         {sec, time.Minute, seconds(0)},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			result, err := taking(c.took, tl.conf("p")).WaitForStateContext(cancelledIn(t, c.cancel))
			assertBare(t, context.Canceled, err)
			assert.Nil(t, result)
			tl.expect(t, c.calls, c.cancel)
		})
	}
	scenario(t, "in the grace period", func(t *testing.T, tl *timeline) {
		conf := taking(time.Minute, tl.conf("t"))
		conf.Timeout = sec
		_, err := conf.WaitForStateContext(cancelledIn(t, 5*sec))
		assert.IsType(t, &wait.TimeoutError{}, err)
		assert.Equal(t, 5*sec, tl.now())
	})
	for _, grace := range []time.Duration{0, -1} {
		scenario(t, "at the deadline", func(t *testing.T, tl *timeline) {
			conf := taking(time.Minute, tl.conf("t"))
			conf.Timeout, conf.GracePeriod = sec, grace
			_, err := conf.WaitForStateContext(deadlineIn(t, sec))
			assertBare(t, context.DeadlineExceeded, err)
		})
	}
}

func TestAConfCanBeShared(t *testing.T) { // T1
	virtual(t, func(t *testing.T, tl *timeline) {
		conf := tl.conf("p p p p t")
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				_, err := conf.WaitForState()
				assert.NoError(t, err)
			})
		}
		wg.Wait()
		conf.Refresh = nil
		assert.Equal(t, &wait.StateChangeConf{Pending: []string{"p"}, Target: []string{"t"}, Timeout: time.Hour}, conf)
	})
}

func TestARefreshCrashesOnTheCallersGoroutine(t *testing.T) { // T9
	conf := wait.StateChangeConf{Timeout: time.Hour, Refresh: func() (any, string, error) { panic(errBoom) }}
	assert.PanicsWithValue(t, errBoom, func() { _, _ = conf.WaitForState() })

	conf.Refresh = func() (any, string, error) {
		runtime.Goexit()
		return nil, "", nil
	}
	assertGoexits(t, func() { _, _ = conf.WaitForState() })
}

func TestAPausingWaiterHoldsNoGoroutine(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		conf := taking(sec, tl.conf("p t"))
		go func() {
			_, err := conf.WaitForState()
			assert.NoError(t, err)
		}()
		synctest.Wait()
		assert.Equal(t, 1, libraryGoroutines(), "during a refresh")
		time.Sleep(1100 * ms)
		assert.Zero(t, libraryGoroutines())
	})
}

func TestARefreshThatIsAbandoned(t *testing.T) {
	scenario(t, "has an event that says why", func(t *testing.T, tl *timeline) {
		ctx, events := observed(t.Context())
		conf := taking(time.Minute, tl.conf("p"))
		conf.Timeout = sec
		_, _ = conf.WaitForStateContext(ctx)
		assert.Equal(t, []wait.Event{{Attempt: 1, Elapsed: 31 * sec, Err: wait.ErrWaitTimeout, Final: true, Wanted: "t"}}, *events)
	})
	scenario(t, "has its full grace if it starts late", func(t *testing.T, tl *timeline) {
		conf := tl.conf("p")
		conf.Timeout, conf.PollInterval = sec, time.Minute
		refresh := conf.Refresh
		conf.Refresh = func() (any, string, error) {
			defer time.Sleep(time.Duration(len(tl.times())) * time.Minute)
			return refresh()
		}
		_, _ = conf.WaitForStateContext(wait.WithObserver(t.Context(), func(e wait.Event) {
			if !e.Final {
				time.Sleep(10 * sec)
			}
		}))
		tl.expect(t, seconds(0, 10), 40*sec)
	})
}

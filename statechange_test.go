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
	for _, c := range []struct {
		name   string
		script string
		set    func(*conf)
		calls  []time.Duration
	}{
		{
			name:   "doubles to 10s",
			script: "p p p p p p p p t",
			set:    func(*conf) {},
			calls:  seconds(0, .2, .6, 1.4, 3, 6.2, 12.6, 22.6, 32.6),
		},
		{"Delay", "p t", func(c *conf) { c.Delay = 5 * sec }, seconds(5, 5.2)},
		{"MinTimeout", "p p p t", func(c *conf) { c.MinTimeout = 3 * sec }, seconds(0, 3, 9, 19)},
		{"T2 long MinTimeout", "p p p t", func(c *conf) { c.MinTimeout = 30 * sec }, seconds(0, 30, 60, 90)},
		{
			name:   "T2 PollInterval wins",
			script: "p p t",
			set: func(c *conf) {
				c.MinTimeout = 30 * sec
				c.PollInterval = sec
			},
			calls: seconds(0, 1, 2),
		},
		{
			name:   "T3 long PollInterval",
			script: "p p t",
			set:    func(c *conf) { c.PollInterval = 5 * time.Minute },
			calls:  seconds(0, 300, 600),
		},
		{"streak", "p p t", func(c *conf) { c.ContinuousTargetOccurence = 3 }, seconds(0, .2, .6, 1, 1.4)},
		{
			name:   "T4 absence resets",
			script: "t - t - t",
			set: func(c *conf) {
				c.ContinuousTargetOccurence = 3
				c.PollInterval = sec
			},
			calls: seconds(0, 1, 2, 3, 4, 5, 6),
		},
		{
			name:   "T4 any state resets",
			script: "t x t",
			set: func(c *conf) {
				c.ContinuousTargetOccurence = 2
				c.PollInterval = sec
				c.Pending = nil
			},
			calls: seconds(0, 1, 2, 3),
		},
		{
			name:   "T5 PollInterval",
			script: "-",
			set: func(c *conf) {
				c.Target = nil
				c.ContinuousTargetOccurence = 5
				c.PollInterval = 10 * sec
			},
			calls: seconds(0, 10, 20, 30, 40),
		},
		{
			name:   "T5 MinTimeout",
			script: "-",
			set: func(c *conf) {
				c.Target = nil
				c.ContinuousTargetOccurence = 4
				c.MinTimeout = 2 * sec
			},
			calls: seconds(0, 2, 4, 6),
		},
		{
			name:   "T6 twice in Target",
			script: "t",
			set: func(c *conf) {
				c.Target = []string{"t", "t"}
				c.ContinuousTargetOccurence = 2
			},
			calls: seconds(0, .1),
		},
		{
			name:   "T6 in both lists",
			script: "t",
			set: func(c *conf) {
				c.Pending = c.Target
				c.ContinuousTargetOccurence = 2
			},
			calls: seconds(0, .1),
		},
		{"T6 negative streak", "t", func(c *conf) { c.ContinuousTargetOccurence = -1 }, seconds(0)},
		{
			name:   "T7 last refresh",
			script: "p p t",
			set: func(c *conf) {
				c.PollInterval = 45 * sec
				c.Timeout = time.Minute
			},
			calls: seconds(0, 45, 60),
		},
		{
			name:   "T7 long Delay",
			script: "t",
			set: func(c *conf) {
				c.Delay = time.Hour
				c.Timeout = time.Minute
			},
			calls: seconds(60),
		},
		{
			name:   "T7 no Timeout",
			script: "t",
			set: func(c *conf) {
				c.Delay = sec
				c.Timeout = 0
			},
			calls: seconds(0),
		},
		{
			name:   "absence ends",
			script: "- - p - - t",
			set: func(c *conf) {
				c.NotFoundChecks = 2
				c.PollInterval = sec
			},
			calls: seconds(0, 1, 2, 3, 4, 5),
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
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
	for _, c := range []struct {
		script string
		result any
		err    error
		end    time.Duration
	}{
		{"p !", 2, errBoom, sec},
		{"p x", 2, &wait.UnexpectedStateError{State: "x", ExpectedState: target}, sec},
		{"-", nil, &wait.NotFoundError{Retries: 3}, 2 * sec},
		{"p", nil, timeout("p", nil), 3 * sec},
		{"p p p !", nil, timeout("", errBoom), 3 * sec},
		{
			script: "p p p x",
			result: nil,
			err:    timeout("x", &wait.UnexpectedStateError{State: "x", ExpectedState: target}),
			end:    3 * sec,
		},
		{"p -", nil, timeout("", &wait.NotFoundError{Retries: 3}), 3 * sec},
	} {
		scenario(t, c.script, func(t *testing.T, tl *timeline) {
			conf := tl.conf(c.script)
			conf.PollInterval = sec
			conf.Timeout = 3 * sec
			conf.NotFoundChecks = 2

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
	for _, c := range []struct {
		name               string
		script             string
		delay, took, grace time.Duration
		calls              []time.Duration
		end                time.Duration
		err                string
	}{
		{"a late target succeeds", "t", 0, 25 * sec, 0, seconds(0), 25 * sec, ""},
		{"a hang times out", "t", 0, time.Hour, 0, seconds(0), 40 * sec, "(timeout: 10s)"},
		{"a late error is kept", "!", 0, 25 * sec, 0, seconds(0), 25 * sec, "(timeout: 10s): boom"},
		{
			name:   "a late state is kept",
			script: "p",
			delay:  0,
			took:   25 * sec,
			grace:  0,
			calls:  seconds(0),
			end:    25 * sec,
			err:    "(last state: 'p', timeout: 10s)",
		},
		{"the last refresh has it", "t", time.Minute, 29 * sec, 0, seconds(10), 39 * sec, ""},
		{"a chosen period", "t", 0, 25 * sec, 2 * sec, seconds(0), 12 * sec, "(timeout: 10s)"},
		{"the longest period", "t", 0, 25 * sec, forever, seconds(0), 25 * sec, ""},
		{"none", "t", 0, 25 * sec, -1, seconds(0), 10 * sec, "(timeout: 10s)"},
		{
			name:   "none, no last refresh",
			script: "p p t",
			delay:  0,
			took:   0,
			grace:  -1,
			calls:  seconds(0, 5),
			end:    10 * sec,
			err:    "(last state: 'p', timeout: 10s)",
		},
		{"none, no refresh at all", "t", time.Minute, 0, -1, seconds(), 10 * sec, "(timeout: 10s)"},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			conf := taking(c.took, tl.conf(c.script))
			conf.Timeout = 10 * sec
			conf.PollInterval = 5 * sec
			conf.Delay = c.delay
			conf.GracePeriod = c.grace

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
	for _, c := range []struct {
		name         string
		cancel, took time.Duration
		calls        []time.Duration
	}{
		{"T8 already cancelled", 0, 0, seconds()},
		{"in a pause", sec, 0, seconds(0, .2, .6)},
		{"in a refresh", sec, time.Minute, seconds(0)},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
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
			conf.Timeout = sec
			conf.GracePeriod = grace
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
		conf.Timeout = sec
		conf.PollInterval = time.Minute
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

// A provider's callback uses the context of its operation, which ends at the
// very timeout that it gives the wait.
func TestTheRefreshAtTheTimeoutDoesNotHideWhatWasKnown(t *testing.T) { // T7
	for _, c := range []struct {
		name    string
		wrapErr func(error) *wait.RetryError
	}{
		{"retryable", wait.RetryableError},
		{"final", wait.NonRetryableError},
	} {
		scenario(t, "Retry, "+c.name, func(t *testing.T, tl *timeline) {
			ctx := deadlineIn(t, time.Minute)
			assertBare(t, errBoom, wait.Retry(time.Minute, func() *wait.RetryError {
				if err := wait.Sleep(ctx, 0); err != nil {
					return c.wrapErr(wrap(err))
				}
				return wait.RetryableError(errBoom)
			}))
			assert.Equal(t, time.Minute, tl.now())
		})
	}
	for _, c := range []struct {
		name  string
		errs  []error
		delay time.Duration
		want  wait.TimeoutError
	}{
		{"cancelled", []error{nil, context.Canceled}, 0, wait.TimeoutError{LastState: "p"}},
		{"another error", []error{nil, errBoom}, 0, wait.TimeoutError{LastState: "p", LastError: errBoom}},
		{
			name:  "no earlier refresh",
			errs:  []error{context.Canceled},
			delay: time.Hour,
			want:  wait.TimeoutError{LastState: "p", LastError: context.Canceled},
		},
	} {
		scenario(t, "WaitForState, "+c.name, func(t *testing.T, tl *timeline) {
			conf := wait.StateChangeConf{Target: toT.Target, Delay: c.delay, PollInterval: time.Hour, Timeout: time.Minute,
				Refresh: func() (any, string, error) { return 1, "p", nth(c.errs, tl.call()) }}
			_, err := conf.WaitForState()
			c.want.Timeout = time.Minute
			c.want.ExpectedState = toT.Target
			assert.Equal(t, &c.want, err)
		})
	}
	scenario(t, "before the timeout, a context's error is like any other", func(t *testing.T, tl *timeline) {
		assertBare(t, context.Canceled, wait.Retry(time.Minute, func() *wait.RetryError {
			return nth([]*wait.RetryError{wait.RetryableError(errBoom), wait.NonRetryableError(context.Canceled)}, tl.call())
		}))
	})
}

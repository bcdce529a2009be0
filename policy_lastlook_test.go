package wait_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestLastLook(t *testing.T) {
	type policy = wait.Policy
	const minute, deadline = time.Minute, "context deadline exceeded after 1m0s"
	usual := policy{Interval: 45 * sec, Timeout: minute}
	for _, c := range []struct {
		name    string
		policy  policy
		context time.Duration
		script  string
		calls   []time.Duration
		result  string // the start of the error
	}{
		{"finds the resource ready", usual, minute, "p p t", seconds(0, 45, 54), "<nil>"},
		{"or failed", usual, minute, "p p f", seconds(0, 45, 54), "unexpected state after 54s"},
		{"or pending", usual, minute, "p", seconds(0, 45, 54), deadline + " (3 attempts)"},
		{"an error is an error", usual, minute, "p p !", seconds(0, 45, 54), "boom"},
		{
			name:    "and keeps a second one away",
			policy:  policy{Interval: minute, Timeout: 58 * sec},
			context: minute,
			script:  "p ! t",
			calls:   seconds(0, 54),
			result:  "boom",
		},
		{"a RetryAfter must fit", usual, minute, "p p 429", seconds(0, 45, 54), "timed out after 54s"},
		{
			name:    "the schedule goes on",
			policy:  policy{Delay: time.Hour, Interval: 2 * sec, Timeout: time.Hour},
			context: minute,
			script:  "p",
			calls:   seconds(54, 56, 58),
			result:  deadline,
		},
		{
			name:    "inside Grace, the default",
			policy:  policy{Interval: 45 * sec, Timeout: minute, Grace: 30 * sec},
			context: minute,
			script:  "p p t",
			calls:   seconds(0, 45, 54),
			result:  "<nil>",
		},
		{
			name:    "so too if Grace outlasts all",
			policy:  policy{Interval: minute, Timeout: minute, Grace: time.Hour},
			context: minute,
			script:  "p t",
			calls:   seconds(0, 54),
			result:  "<nil>",
		},
		{
			name:    "it comes once",
			policy:  policy{Interval: minute, Timeout: minute, Grace: 30 * sec},
			context: minute,
			script:  "p",
			calls:   seconds(0, 30),
			result:  deadline,
		},
		{"it cuts a hint short", usual, minute, "p~ t", seconds(0, 54), "<nil>"},
		{"and Delay", policy{Delay: time.Hour, Timeout: time.Hour}, minute, "t", seconds(54), "<nil>"},
		{
			name:    "but not a RetryAfter",
			policy:  policy{Interval: 50 * sec, Timeout: 57 * sec},
			context: minute,
			script:  "p 429 t",
			calls:   seconds(0, 50, 57),
			result:  "<nil>",
		},
		{
			name:    "it counts toward Attempts",
			policy:  policy{Interval: 90 * sec, Timeout: minute, Attempts: 2},
			context: 61 * sec,
			script:  "?",
			calls:   seconds(0, 54.9),
			result:  "attempts exhausted",
		},
		{
			name:    "and as an error in a row",
			policy:  policy{Interval: 45 * sec, Timeout: 58 * sec, MaxConsecutiveErrors: 2},
			context: minute,
			script:  "p ? ? t",
			calls:   seconds(0, 45, 54),
			result:  "attempts exhausted",
		},
		{
			name:    "if it is short, in passing",
			policy:  policy{Interval: 45 * sec, Timeout: 58 * sec, Grace: 9 * sec},
			context: minute,
			script:  "p p 429 t",
			calls:   seconds(0, 45, 51, 58),
			result:  "<nil>",
		},
		{
			name:    "a pause to the very deadline",
			policy:  policy{Interval: 30 * sec, Timeout: time.Hour},
			context: minute,
			script:  "p",
			calls:   seconds(0, 30, 54),
			result:  deadline,
		},
		{
			name:    "a pause to the very margin",
			policy:  policy{Interval: 54 * sec, Timeout: 54 * sec},
			context: minute,
			script:  "p !",
			calls:   seconds(0, 54),
			result:  "boom",
		},
		{
			name:    "its hint holds nothing",
			policy:  policy{Interval: 45 * sec, Timeout: 58 * sec},
			context: minute,
			script:  "p p p~ t",
			calls:   seconds(0, 45, 54, 58),
			result:  "<nil>",
		},
		{
			name:    "Grace is the margin",
			policy:  policy{Interval: 45 * sec, Grace: 2 * sec},
			context: minute,
			script:  "p",
			calls:   seconds(0, 45, 58),
			result:  deadline,
		},
		{
			name:    "which is at most 30s",
			policy:  policy{Interval: time.Hour, Timeout: time.Hour},
			context: time.Hour,
			script:  "p t",
			calls:   seconds(0, 3570),
			result:  "<nil>",
		},
		{"and at least 100ms", usual, 300 * ms, "p t", seconds(0, .2), "<nil>"},
		{"not without Timeout", policy{Interval: 45 * sec}, minute, "p", seconds(0, 45), deadline},
		{
			name:    "nor with negative Grace",
			policy:  policy{Interval: 45 * sec, Timeout: minute, Grace: -1},
			context: minute,
			script:  "p",
			calls:   seconds(0, 45),
			result:  deadline,
		},
		{
			name:    "nor if Timeout comes first",
			policy:  policy{Interval: 45 * sec, Timeout: 54 * sec},
			context: minute,
			script:  "p",
			calls:   seconds(0, 45, 54),
			result:  "timed out after 54s",
		},
		{
			name:    "nor from inside the margin",
			policy:  policy{Interval: 27 * sec, Timeout: minute},
			context: minute,
			script:  "p",
			calls:   seconds(0, 27, 54),
			result:  deadline,
		},
		{
			name:    "nor if a pause ends in it",
			policy:  policy{Interval: 28 * sec, Timeout: minute},
			context: minute,
			script:  "p",
			calls:   seconds(0, 28, 56),
			result:  deadline,
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			_, err := wait.ForState(deadlineIn(t, c.context), c.policy, toT, tl.refresh(c.script))
			assert.Equal(t, c.calls, tl.times())
			assert.Regexp(t, `^\Q`+c.result+`\E`, fmt.Sprint(err))
		})
	}
	scenario(t, "a Permanent error ends the wait", func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, wait.Do(deadlineIn(t, minute), usual, tl.failing(errBoom, errBoom, wait.Permanent(errBoom))))
		tl.expect(t, seconds(0, 45, 54), 54*sec)
	})
	scenario(t, "and so does absence", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(deadlineIn(t, minute), usual, states{Target: toT.Target, AbsentFor: -1}, tl.refresh("p p -"))
		assertBare(t, wait.ErrAbsent, explained(t, err).Cause)
	})
	scenario(t, "an error breaks a streak", func(t *testing.T, tl *timeline) {
		_, err := wait.ForState(deadlineIn(t, minute), policy{Interval: 45 * sec, Timeout: 58 * sec}, streakOf(2), tl.refresh("p t ? t"))
		require.ErrorIs(t, err, wait.ErrWaitTimeout)
		tl.expect(t, seconds(0, 45, 54, 58), 58*sec)
	})
	scenario(t, "a wake does not use it up", func(t *testing.T, tl *timeline) {
		p := usual
		wake := make(chan struct{}, 1)
		p.Wake = wake
		time.AfterFunc(50*sec, func() { wake <- struct{}{} })
		require.Error(t, wait.For(deadlineIn(t, minute), p, tl.never))
		tl.expect(t, seconds(0, 45, 50, 54), minute)
	})
}

func TestLastLookOfAStateChange(t *testing.T) { // T12
	type conf = wait.StateChangeConf
	asIs := func(*conf) {}
	inMargin := func(c *conf) { c.Timeout = 58 * sec }
	for _, c := range []struct {
		name   string
		script string
		set    func(*conf)
		calls  []time.Duration
		result string
	}{
		{"ready", "p p t", asIs, seconds(0, 45, 54), "<nil>"},
		{"failed", "p p f", asIs, seconds(0, 45, 54), "unexpected state 'f', wanted target 't'"},
		{"pending", "p", asIs, seconds(0, 45, 54), "context deadline exceeded"},
		{"its error is ignored", "p p !", asIs, seconds(0, 45, 54), "context deadline exceeded"},
		{"the wait goes on", "p p ! t", inMargin, seconds(0, 45, 54, 58), "<nil>"},
		{
			name:   "absence is not counted",
			script: "-",
			set: func(c *conf) {
				c.Timeout = 58 * sec
				c.NotFoundChecks = 2
			},
			calls:  seconds(0, 45, 54, 58),
			result: "timeout while waiting for state to become 't' (timeout: 58s): couldn't find resource (3 retries)",
		},
		{
			name:   "negative GracePeriod",
			script: "p",
			set:    func(c *conf) { c.GracePeriod = -1 },
			calls:  seconds(0, 45),
			result: "context deadline exceeded",
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			conf := tl.conf(c.script)
			conf.PollInterval = 45 * sec
			conf.Timeout = time.Minute
			c.set(conf)
			_, err := conf.WaitForStateContext(deadlineIn(t, time.Minute))
			assert.Equal(t, c.calls, tl.times())
			assert.Equal(t, c.result, fmt.Sprint(err))
		})
	}
	scenario(t, "RetryContext takes none", func(t *testing.T, tl *timeline) {
		assertBare(t, errBoom, wait.RetryContext(deadlineIn(t, 3*sec), 3*sec, func() *wait.RetryError { tl.call(); return wait.RetryableError(errBoom) }))
		tl.expect(t, seconds(0, .5, 1.5), 3*sec)
	})
}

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
	for name, c := range map[string]struct {
		policy  policy
		context time.Duration
		script  string
		calls   []time.Duration
		result  string // the start of the error
	}{
		"finds the resource ready":     {usual, minute, "p p t", seconds(0, 45, 54), "<nil>"},
		"or failed":                    {usual, minute, "p p f", seconds(0, 45, 54), "unexpected state after 54s"},
		"or pending":                   {usual, minute, "p", seconds(0, 45, 54), deadline + " (3 attempts)"},
		"an error is an error":         {usual, minute, "p p !", seconds(0, 45, 54), "boom"},
		"and keeps a second one away":  {policy{Interval: minute, Timeout: 58 * sec}, minute, "p ! t", seconds(0, 54), "boom"},
		"a RetryAfter must fit":        {usual, minute, "p p 429", seconds(0, 45, 54), "timed out after 54s"},
		"the schedule goes on":         {policy{Delay: time.Hour, Interval: 2 * sec, Timeout: time.Hour}, minute, "p", seconds(54, 56, 58), deadline},
		"inside Grace, the default":    {policy{Interval: 45 * sec, Timeout: minute, Grace: 30 * sec}, minute, "p p t", seconds(0, 45, 54), "<nil>"},
		"so too if Grace outlasts all": {policy{Interval: minute, Timeout: minute, Grace: time.Hour}, minute, "p t", seconds(0, 54), "<nil>"},
		"it comes once":                {policy{Interval: minute, Timeout: minute, Grace: 30 * sec}, minute, "p", seconds(0, 30), deadline},
		"it cuts a hint short":         {usual, minute, "p~ t", seconds(0, 54), "<nil>"},
		"and Delay":                    {policy{Delay: time.Hour, Timeout: time.Hour}, minute, "t", seconds(54), "<nil>"},
		"but not a RetryAfter":         {policy{Interval: 50 * sec, Timeout: 57 * sec}, minute, "p 429 t", seconds(0, 50, 57), "<nil>"},
		"it counts toward Attempts":    {policy{Interval: 90 * sec, Timeout: minute, Attempts: 2}, 61 * sec, "?", seconds(0, 54.9), "attempts exhausted"},
		"and as an error in a row":     {policy{Interval: 45 * sec, Timeout: 58 * sec, MaxConsecutiveErrors: 2}, minute, "p ? ? t", seconds(0, 45, 54), "attempts exhausted"},
		"if it is short, in passing":   {policy{Interval: 45 * sec, Timeout: 58 * sec, Grace: 9 * sec}, minute, "p p 429 t", seconds(0, 45, 51, 58), "<nil>"},
		"a pause to the very deadline": {policy{Interval: 30 * sec, Timeout: time.Hour}, minute, "p", seconds(0, 30, 54), deadline},
		"a pause to the very margin":   {policy{Interval: 54 * sec, Timeout: 54 * sec}, minute, "p !", seconds(0, 54), "boom"},
		"its hint holds nothing":       {policy{Interval: 45 * sec, Timeout: 58 * sec}, minute, "p p p~ t", seconds(0, 45, 54, 58), "<nil>"},
		"Grace is the margin":          {policy{Interval: 45 * sec, Grace: 2 * sec}, minute, "p", seconds(0, 45, 58), deadline},
		"which is at most 30s":         {policy{Interval: time.Hour, Timeout: time.Hour}, time.Hour, "p t", seconds(0, 3570), "<nil>"},
		"and at least 100ms":           {usual, 300 * ms, "p t", seconds(0, .2), "<nil>"},
		"not without Timeout":          {policy{Interval: 45 * sec}, minute, "p", seconds(0, 45), deadline},
		"nor with negative Grace":      {policy{Interval: 45 * sec, Timeout: minute, Grace: -1}, minute, "p", seconds(0, 45), deadline},
		"nor if Timeout comes first":   {policy{Interval: 45 * sec, Timeout: 54 * sec}, minute, "p", seconds(0, 45, 54), "timed out after 54s"},
		"nor from inside the margin":   {policy{Interval: 27 * sec, Timeout: minute}, minute, "p", seconds(0, 27, 54), deadline},
		"nor if a pause ends in it":    {policy{Interval: 28 * sec, Timeout: minute}, minute, "p", seconds(0, 28, 56), deadline},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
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
		p, wake := usual, make(chan struct{}, 1)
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
	for name, c := range map[string]struct {
		script string
		set    func(*conf)
		calls  []time.Duration
		result string
	}{
		"ready":                {"p p t", asIs, seconds(0, 45, 54), "<nil>"},
		"failed":               {"p p f", asIs, seconds(0, 45, 54), "unexpected state 'f', wanted target 't'"},
		"pending":              {"p", asIs, seconds(0, 45, 54), "context deadline exceeded"},
		"its error is ignored": {"p p !", asIs, seconds(0, 45, 54), "context deadline exceeded"},
		"the wait goes on":     {"p p ! t", inMargin, seconds(0, 45, 54, 58), "<nil>"},
		"absence is not counted": {
			"-", func(c *conf) { c.Timeout, c.NotFoundChecks = 58*sec, 2 }, seconds(0, 45, 54, 58),
			"timeout while waiting for state to become 't' (timeout: 58s): couldn't find resource (3 retries)",
		},
		"negative GracePeriod": {"p", func(c *conf) { c.GracePeriod = -1 }, seconds(0, 45), "context deadline exceeded"},
	} {
		scenario(t, name, func(t *testing.T, tl *timeline) {
			conf := tl.conf(c.script)
			conf.PollInterval, conf.Timeout = 45*sec, time.Minute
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

package wait_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestPermitsAreFirstComeFirstServed(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		var (
			throttle = &wait.Throttle{MaxRate: 1}
			waits    sync.WaitGroup
			got      [5]string
		)
		for i := range got {
			ctx := cancelledIn(t, nth(seconds(9, .5, 9), i+1))
			wake := make(chan struct{})
			close(wake)
			waits.Go(func() {
				time.Sleep(time.Duration(i) * ms)
				ctx, events := observed(ctx)
				err := wait.Do(ctx, wait.Policy{Throttle: throttle, Wake: wake, AttemptTimeout: ms}, context.Context.Err)
				got[i] = fmt.Sprint(*events, err)
			})
		}
		waits.Wait()
		const cancelled = "context canceled after 499ms (0 attempts): still queued behind the API's throttle"
		assert.Equal(t, [...]string{
			"[attempt 1 at 0s: final] <nil>",
			"[at 499ms: queued for 499ms, final: " + cancelled + "] " + cancelled,
			"[attempt 1 at 998ms: queued for 998ms, final] <nil>",
			"[attempt 1 at 1.997s: queued for 1.997s, final] <nil>",
			"[attempt 1 at 2.996s: queued for 2.996s, final] <nil>",
		}, got)
	})
}

func TestFirstAttemptsAndPollsAlternate(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		p := wait.Policy{Interval: ms, Throttle: &wait.Throttle{MaxRate: 1}}
		for range 20 {
			go func() { _ = wait.For(t.Context(), p, func(context.Context) (bool, error) { return false, nil }) }()
		}
		time.Sleep(time.Minute + 500*ms)
		for range 3 {
			go func() { _ = wait.Do(t.Context(), p, tl.failing(nil)) }()
		}
		time.Sleep(time.Minute)
		assert.Equal(t, seconds(61, 63, 65), tl.times())
	})
}

func TestALastAttemptGoesToTheFront(t *testing.T) {
	for _, c := range []struct {
		name    string
		policy  wait.Policy
		context time.Duration
		calls   []time.Duration
	}{
		{"from the queue, at Timeout", wait.Policy{Timeout: 9500 * ms}, time.Hour, seconds(10)},
		{
			name:    "from a pause, at Timeout",
			policy:  wait.Policy{Delay: time.Hour, Timeout: 9500 * ms},
			context: time.Hour,
			calls:   seconds(10),
		},
		{"from the queue, last look", wait.Policy{Timeout: time.Hour}, 25 * sec, seconds(23)},
		{
			name:    "from a pause, last look",
			policy:  wait.Policy{Delay: time.Hour, Timeout: time.Hour},
			context: 25 * sec,
			calls:   seconds(23),
		},
		{"any other waits its turn", wait.Policy{Delay: 23 * sec, Timeout: time.Hour}, 25 * sec, seconds()},
		{"without grace there is none", wait.Policy{Timeout: 9500 * ms, Grace: -1}, time.Hour, seconds()},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			c.policy.Throttle = &wait.Throttle{MaxRate: 1}
			for range 100 {
				go once(t.Context(), c.policy.Throttle, nil)
			}
			time.Sleep(ms)
			_ = wait.Do(deadlineIn(t, c.context), c.policy, tl.failing(nil))
			assert.Equal(t, c.calls, tl.times())
			once(t.Context(), c.policy.Throttle, nil)
			assert.Equal(t, time.Duration(100+len(c.calls))*sec, tl.now(), "it has left no entry behind")
		})
	}
}

func TestAWaitThatEndsInTheQueueSaysWhy(t *testing.T) {
	errOthers := fmt.Errorf("429: %w", wait.ErrAbsent)
	for _, c := range []struct {
		name  string
		delay time.Duration
		text  string
	}{
		{
			name:  "with the latest refusal",
			delay: 2 * time.Minute,
			text:  "(0 attempts): still queued behind the API's throttle: its latest refusal: 429: resource is absent",
		},
		{"or its own error", 0, "(1 attempt): still queued behind the API's throttle: last error: boom"},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			p := wait.Policy{Delay: c.delay, Interval: 2 * time.Minute, Timeout: 150 * sec, Throttle: &wait.Throttle{MaxRate: 0.01}}
			time.AfterFunc(100*sec, func() { once(t.Context(), p.Throttle, wait.Throttled(errOthers)) })
			err := wait.Do(t.Context(), p, tl.failing(errBoom))
			assert.EqualError(t, err, "timed out after 2m45s "+strings.Replace(c.text, ")", ", timeout 2m30s)", 1))
			assert.NotErrorIs(t, err, errOthers)
		})
	}
}

func TestAWaitInTheQueueSendsAnEventEvery30Seconds(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		p := wait.Policy{Name: "it", Throttle: &wait.Throttle{MaxRate: 0.01}}
		once(t.Context(), p.Throttle, errTooMany)
		ctx, events := observed(t.Context())

		require.NoError(t, wait.Do(ctx, p, context.Context.Err))

		assert.Equal(t, []wait.Event{
			{Name: "it", Elapsed: 30 * sec, Queued: 30 * sec, Note: "boom"},
			{Name: "it", Elapsed: 60 * sec, Queued: 60 * sec, Note: "boom"},
			{Name: "it", Elapsed: 90 * sec, Queued: 90 * sec, Note: "boom"},
			{Name: "it", Elapsed: 100 * sec, Queued: 100 * sec, Attempt: 1, Final: true},
		}, *events)
		assert.Equal(t, "it: at 30s: queued for 30s: boom", (*events)[0].String())
	})
}

func TestAnObserverThatPanicsInTheQueueHoldsNobody(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		throttle := &wait.Throttle{MaxRate: 0.01}
		once(t.Context(), throttle, nil)
		assert.Panics(t, func() { once(wait.WithObserver(t.Context(), func(wait.Event) { panic(errBoom) }), throttle, nil) })
		once(t.Context(), throttle, nil)
		assert.Equal(t, 100*sec, tl.now())
	})
}

package wait_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestOneValueOnAStopChannelStops(t *testing.T) {
	sendIn := func(d time.Duration) chan struct{} {
		stop := make(chan struct{}, 1)
		time.AfterFunc(d, func() { stop <- struct{}{} })
		return stop
	}
	for _, c := range []struct {
		when string
		at   time.Duration
	}{
		{"in a pause", 2500 * ms},
		{"in a call", 1200 * ms},
	} {
		end := max(c.at, 1500*ms)
		scenario(t, "Until "+c.when, func(t *testing.T, tl *timeline) {
			wait.Until(func() { tl.call(); time.Sleep(1500 * ms) }, 10*sec, sendIn(c.at))
			tl.expect(t, seconds(0), end)
		})
		scenario(t, "PollImmediateUntil "+c.when, func(t *testing.T, tl *timeline) {
			assertBare(t, wait.ErrWaitTimeout, wait.PollImmediateUntil(10*sec, plain(tl.slow(1500*ms)), sendIn(c.at)))
			tl.expect(t, seconds(0), end)
		})
		scenario(t, "PollUntilContextCancel "+c.when, func(t *testing.T, tl *timeline) {
			ctx, _ := observed(wait.ContextForChannel(sendIn(c.at)))
			assertBare(t, context.Canceled, wait.PollUntilContextCancel(ctx, 10*sec, true, tl.slow(1500*ms)))
			tl.expect(t, seconds(0), end)
		})
		scenario(t, "For "+c.when, func(t *testing.T, tl *timeline) {
			err := wait.For(wait.ContextForChannel(sendIn(c.at)), wait.Policy{Interval: 10 * sec}, tl.slow(1500*ms))
			assertBare(t, context.Canceled, explained(t, err).Cause)
			tl.expect(t, seconds(0), end)
		})
	}
	scenario(t, "PollUntil", func(t *testing.T, tl *timeline) {
		assertBare(t, wait.ErrWaitTimeout, wait.PollUntil(sec, plain(tl.never), sendIn(2500*ms)))
		tl.expect(t, seconds(1, 2), 2500*ms)
	})
}

func TestContextForChannel(t *testing.T) {
	stop := make(chan struct{})
	ctx := wait.ContextForChannel(stop)
	_, hasDeadline := ctx.Deadline()
	assert.False(t, hasDeadline)
	assert.Nil(t, ctx.Value(t))
	require.NoError(t, ctx.Err())

	close(stop)

	<-ctx.Done()
	assertBare(t, context.Canceled, ctx.Err())
}

package wait_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestSleep(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		require.NoError(t, wait.Sleep(t.Context(), -sec))
		require.NoError(t, wait.Sleep(wait.WithMaxPause(t.Context(), ms), 2*sec))
		assertBare(t, context.Canceled, wait.Sleep(cancelledIn(t, 0), 0))
		assertBare(t, context.Canceled, wait.Sleep(cancelledIn(t, sec), time.Hour))
		assertBare(t, context.DeadlineExceeded, wait.Sleep(deadlineIn(t, sec), sec))
		assert.Equal(t, 4*sec, tl.now())
	})
}

// A timerless context has a deadline that nothing enforces.
type timerless struct {
	context.Context
	deadline time.Time
}

func (c timerless) Deadline() (time.Time, bool) { return c.deadline, true }

func TestADeadlineCountsEvenIfTheContextNeverSaysSo(t *testing.T) {
	virtual(t, func(t *testing.T, tl *timeline) {
		ctx := timerless{context.Background(), time.Now().Add(2 * sec)}
		assertBare(t, context.DeadlineExceeded, wait.PollUntilContextCancel(ctx, sec, true, tl.never))
		tl.expect(t, seconds(0, 1), 2*sec)

		ctx.Context = t.Context()
		assertBare(t, context.DeadlineExceeded, wait.Sleep(ctx, 0))
	})
}

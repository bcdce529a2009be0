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

package wait_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// These tests pin the two methods that released versions of httpwait rely on.

type reroutingError struct {
	error
	to *wait.Throttle
}

func (e reroutingError) Unwrap() error                          { return e.error }
func (e reroutingError) ThrottleForNextAttempt() *wait.Throttle { return e.to }

func TestAnErrorCanNameTheThrottleOfTheNextAttempt(t *testing.T) {
	slow := func(t *testing.T) *wait.Throttle {
		throttle := &wait.Throttle{MaxRate: 0.1}
		once(t.Context(), throttle, nil)
		return throttle
	}
	scenario(t, "and then none", func(t *testing.T, tl *timeline) {
		try := tl.failing(reroutingError{wait.Transient(errBoom), slow(t)}, reroutingError{errBoom, nil}, nil)
		require.NoError(t, wait.Do(t.Context(), wait.Policy{Interval: sec}, try))
		tl.expect(t, seconds(0, 10, 11), 11*sec)
	})
	scenario(t, "but not that of an outer wait", func(t *testing.T, tl *timeline) {
		inner := wait.Do(t.Context(), wait.Policy{Attempts: 1}, func(context.Context) error { return reroutingError{errBoom, slow(t)} })
		require.NoError(t, wait.Do(t.Context(), wait.Policy{Interval: sec}, tl.failing(inner, nil)))
		tl.expect(t, seconds(0, 1), sec)
	})
}

func TestAMarkCanBeRead(t *testing.T) {
	type marked interface {
		RetryMark() (retry, refusal bool, after time.Duration)
	}
	retry, refusal, after := wait.RetryAfter(sec, errBoom).(marked).RetryMark()
	assert.True(t, retry)
	assert.True(t, refusal)
	assert.Equal(t, sec, after)

	retry, _, _ = wait.Permanent(errBoom).(marked).RetryMark()
	assert.False(t, retry)
}

package wait_test

import (
	"context"
	"errors"
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestAFetchErrorIsNeverAbsence(t *testing.T) {
	notFound := &wait.NotFoundError{LastError: &fs.PathError{Op: "list", Err: errBoom}}
	for _, c := range []struct {
		name string
		err  error
		end  time.Duration
	}{
		{"plain", notFound, sec},
		{"joined", errors.Join(wait.ErrAbsent, notFound), sec},
		{"Transient", wrap(wait.Transient(notFound)), sec},
		{"RetryAfter", wait.RetryAfter(9*sec, notFound), 9 * sec},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			b := failingBatch(c.err)
			_, err := wait.ForState(t.Context(), wait.Policy{Interval: sec, Attempts: 2}, states{Gone: true}, func(ctx context.Context) (int, string, error) {
				v, err := b.Get(ctx, "a")
				assert.EqualError(t, err, c.err.Error())
				return v, "", err
			})

			require.ErrorIs(t, err, errBoom)
			assert.ErrorAs(t, err, new(*fs.PathError))
			assert.NotErrorIs(t, err, wait.ErrAbsent)
			assert.NotErrorIs(t, err, notFound)
			assert.False(t, errors.As(err, new(*wait.NotFoundError)))
			assert.Equal(t, c.end, tl.now())
		})
	}
	v, err := failingBatch(errBoom).Get(t.Context(), "a")
	assert.ErrorIs(t, err, errBoom)
	assert.Zero(t, v)
}

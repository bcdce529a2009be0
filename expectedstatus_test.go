package wait_test

import (
	"context"
	"maps"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// A statuses is an ExpectedStatus for the owner web, and a record of its writes.
type statuses struct {
	wait.ExpectedStatus[string]
	writes []string
}

var errRefused = wait.Permanent(errBoom)

// ending returns a write that does the given things and then ends with err.
func (s *statuses) ending(err error, meanwhile ...func()) func(context.Context, string) error {
	return func(_ context.Context, status string) error {
		s.writes = append(s.writes, status)
		for _, f := range meanwhile {
			f()
		}
		return err
	}
}

func (s *statuses) commit(t *testing.T, status string, err error, meanwhile ...func()) {
	t.Helper()
	assertBare(t, err, s.Commit(t.Context(), web, status, s.ending(err, meanwhile...)))
}

func (s *statuses) sync(t *testing.T, cached string, err error) string {
	t.Helper()
	status, got := s.Sync(t.Context(), web, cached, s.ending(err))
	assertBare(t, err, got)
	return status
}

// describe returns o's status, with a star if it is not synced.
func (s *statuses) describe(o wait.Owner) string {
	switch status, synced, ok := s.Load(o); {
	case !ok:
		return "none"
	case !synced:
		return status + "*"
	default:
		return status
	}
}

func TestAStatusNeverGoesBackwardsAndIsNeverLost(t *testing.T) {
	var s statuses
	assert.Equal(t, "a", s.sync(t, "a", nil))
	assert.Equal(t, "a", s.describe(web))

	s.commit(t, "b", nil, func() { assert.Equal(t, "b*", s.describe(web)) })
	assert.Equal(t, "b", s.sync(t, "a", nil))

	s.commit(t, "c", errBoom)
	assert.Equal(t, "c", s.sync(t, "a", errBoom))
	assert.Equal(t, "c*", s.describe(web))
	assert.Equal(t, "c", s.sync(t, "a", nil))
	assert.Equal(t, "c", s.sync(t, "b", nil))

	s.Store(web, "d", false)
	assert.Equal(t, "d", s.sync(t, "b", nil))
	assert.Equal(t, []string{"b", "c", "c", "c", "d"}, s.writes)
	assert.Equal(t, 1, s.Len())
}

func TestAStatusBelongsToOneUID(t *testing.T) {
	var s statuses
	s.Store(newWeb, "theirs", false)
	assert.Equal(t, "none", s.describe(web))
	s.Forget(web)
	assert.Equal(t, "theirs*", s.describe(newWeb))

	assert.Equal(t, "ours", s.sync(t, "ours", nil))
	assert.Equal(t, "none", s.describe(newWeb))
	assert.Empty(t, s.writes)

	s.Forget(webByKey)
	assert.Zero(t, s.Len())
}

func TestHowWritesEnd(t *testing.T) {
	for _, c := range []struct {
		name  string
		after func(*testing.T, *statuses) // "a" is stored and synced
		want  string
	}{
		{
			name:  "after Forget",
			after: func(t *testing.T, s *statuses) { s.commit(t, "b", nil, func() { s.Forget(web) }) },
			want:  "none",
		},
		{
			name: "after Forget and Store",
			after: func(t *testing.T, s *statuses) {
				s.commit(t, "b", errRefused, func() { s.Forget(web); s.Store(web, "c", true) })
			},
			want: "c",
		},
		{
			name: "after another UID",
			after: func(t *testing.T, s *statuses) {
				s.commit(t, "b", nil, func() { s.Store(newWeb, "c", true) })
				assert.Equal(t, "c", s.describe(newWeb))
			},
			want: "none",
		},
		{
			name:  "after a newer one has ended",
			after: func(t *testing.T, s *statuses) { s.commit(t, "b", nil, func() { s.commit(t, "c", nil) }) },
			want:  "c*",
		},
		{
			name: "during a newer one",
			after: func(t *testing.T, s *statuses) {
				inFlight := make(chan struct{})
				release := make(chan struct{})
				var older sync.WaitGroup
				older.Go(func() { s.commit(t, "b", nil, func() { close(inFlight); <-release }) })
				<-inFlight
				s.commit(t, "c", nil, func() { close(release); older.Wait() })
			},
			want: "c*",
		},
		{
			name: "after the same status has landed",
			after: func(t *testing.T, s *statuses) {
				s.commit(t, "b", errRefused, func() { s.sync(t, "a", nil) })
			},
			want: "b",
		},
		{
			name: "in a panic",
			after: func(t *testing.T, s *statuses) {
				assert.Panics(t, func() { s.commit(t, "b", nil, func() { panic(errBoom) }) })
				s.commit(t, "c", errRefused)
			},
			want: "a*",
		},

		{"refused", func(t *testing.T, s *statuses) { s.commit(t, "b", wrap(errRefused)) }, "a"},
		{
			name:  "refused twice",
			after: func(t *testing.T, s *statuses) { s.commit(t, "b", errRefused); s.commit(t, "c", errRefused) },
			want:  "a",
		},
		{
			name:  "refused in Sync",
			after: func(t *testing.T, s *statuses) { s.Store(web, "b", false); s.sync(t, "x", errRefused) },
			want:  "a",
		},
		{
			name:  "refused, with nothing synced",
			after: func(t *testing.T, s *statuses) { s.Forget(web); s.commit(t, "b", errRefused) },
			want:  "none",
		},
		{
			name:  "refused after a failure",
			after: func(t *testing.T, s *statuses) { s.commit(t, "b", errBoom); s.commit(t, "c", errRefused) },
			want:  "a*",
		},
		{
			name: "refused after a repair",
			after: func(t *testing.T, s *statuses) {
				s.commit(t, "b", errBoom)
				s.sync(t, "x", nil)
				s.commit(t, "c", errRefused)
			},
			want: "b",
		},
		{
			name: "refused, and so is the restored one",
			after: func(t *testing.T, s *statuses) {
				s.commit(t, "b", errBoom)
				s.commit(t, "c", errRefused)
				s.sync(t, "x", errRefused)
			},
			want: "none",
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			var s statuses
			s.Store(web, "a", true)
			c.after(t, &s)
			assert.Equal(t, c.want, s.describe(web))
		})
	}
}

func TestANilWriteIsRefused(t *testing.T) {
	var s statuses
	_, err := s.Sync(t.Context(), web, "a", nil)
	assertInvalid(t, "write", err)
	assertInvalid(t, "write", s.Commit(t.Context(), web, "a", nil))
	assert.Zero(t, s.Len())
}

func TestASyncedStatusIsTheServersUnderContention(t *testing.T) {
	for range 50 {
		var (
			c      wait.ExpectedStatus[int]
			server sync.Map
			wg     sync.WaitGroup
		)
		owner := func(i int) wait.Owner { return wait.Owner{Key: strconv.Itoa(i % 2)} }
		writeTo := func(o wait.Owner) func(context.Context, int) error {
			return func(_ context.Context, v int) error { server.Store(o, v); return nil }
		}
		for i := range 8 {
			wg.Go(func() {
				o := owner(i)
				_, err := c.Sync(t.Context(), o, -1, writeTo(o))
				assert.NoError(t, err)
				assert.NoError(t, c.Commit(t.Context(), o, i, writeTo(o)))
				c.Load(o)
			})
		}
		wg.Wait()

		for i := range 2 {
			status, err := c.Sync(t.Context(), owner(i), -1, writeTo(owner(i)))
			require.NoError(t, err)
			written, _ := server.Load(owner(i))
			assert.Equal(t, written, status)
		}
	}
}

func TestAnOlderStatusComesBackNotSyncedAfterALateWrite(t *testing.T) {
	var s statuses
	s.commit(t, "late", nil, func() { s.Store(web, "good", true) })
	s.commit(t, "bad", errRefused)
	assert.Equal(t, "good*", s.describe(web))
}

type (
	// Each of these has DeepCopy in one of the shapes that Kubernetes' types have.
	generatedStatus struct{ Ready map[string]bool }
	valueStatus     struct{ Ready map[string]bool }
	mapStatus       map[string]bool
)

func (s *generatedStatus) DeepCopy() *generatedStatus { return &generatedStatus{maps.Clone(s.Ready)} }
func (s valueStatus) DeepCopy() valueStatus           { return valueStatus{maps.Clone(s.Ready)} }
func (s mapStatus) DeepCopy() mapStatus               { return maps.Clone(s) }

// assertCopied changes a status in place, and has the server reject it.
func assertCopied[V any](t *testing.T, holding func(map[string]bool) V, held func(V) map[string]bool) {
	t.Helper()
	var c wait.ExpectedStatus[V]
	cached := map[string]bool{"a": true}
	reject := func(context.Context, V) error { return errRefused }
	status, err := c.Sync(t.Context(), web, holding(cached), reject)
	require.NoError(t, err)

	held(status)["b"] = true
	require.Error(t, c.Commit(t.Context(), web, status, reject))

	stored, synced, _ := c.Load(web)
	assert.True(t, synced)
	assert.Equal(t, map[string]bool{"a": true}, held(stored))
	assert.Equal(t, map[string]bool{"a": true}, cached)
}

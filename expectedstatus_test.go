package wait_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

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
	for name, c := range map[string]struct {
		after func(*testing.T, *statuses) // "a" is stored and synced
		want  string
	}{
		"after Forget": {func(t *testing.T, s *statuses) { s.commit(t, "b", nil, func() { s.Forget(web) }) }, "none"},
		"after Forget and Store": {func(t *testing.T, s *statuses) {
			s.commit(t, "b", errRefused, func() { s.Forget(web); s.Store(web, "c", true) })
		}, "c"},
		"after another UID": {func(t *testing.T, s *statuses) {
			s.commit(t, "b", nil, func() { s.Store(newWeb, "c", true) })
			assert.Equal(t, "c", s.describe(newWeb))
		}, "none"},
		"after a newer one has ended": {func(t *testing.T, s *statuses) { s.commit(t, "b", nil, func() { s.commit(t, "c", nil) }) }, "c*"},
		"during a newer one": {func(t *testing.T, s *statuses) {
			inFlight, release := make(chan struct{}), make(chan struct{})
			var older sync.WaitGroup
			older.Go(func() { s.commit(t, "b", nil, func() { close(inFlight); <-release }) })
			<-inFlight
			s.commit(t, "c", nil, func() { close(release); older.Wait() })
		}, "c*"},
		"after the same status has landed": {func(t *testing.T, s *statuses) {
			s.commit(t, "b", errRefused, func() { s.sync(t, "a", nil) })
		}, "b"},
		"in a panic": {func(t *testing.T, s *statuses) {
			assert.Panics(t, func() { s.commit(t, "b", nil, func() { panic(errBoom) }) })
			s.commit(t, "c", errRefused)
		}, "a*"},

		"refused":                      {func(t *testing.T, s *statuses) { s.commit(t, "b", wrap(errRefused)) }, "a"},
		"refused twice":                {func(t *testing.T, s *statuses) { s.commit(t, "b", errRefused); s.commit(t, "c", errRefused) }, "a"},
		"refused in Sync":              {func(t *testing.T, s *statuses) { s.Store(web, "b", false); s.sync(t, "x", errRefused) }, "a"},
		"refused, with nothing synced": {func(t *testing.T, s *statuses) { s.Forget(web); s.commit(t, "b", errRefused) }, "none"},
		"refused after a failure":      {func(t *testing.T, s *statuses) { s.commit(t, "b", errBoom); s.commit(t, "c", errRefused) }, "a*"},
		"refused after a repair": {func(t *testing.T, s *statuses) {
			s.commit(t, "b", errBoom)
			s.sync(t, "x", nil)
			s.commit(t, "c", errRefused)
		}, "b"},
		"refused, and so is the restored one": {func(t *testing.T, s *statuses) {
			s.commit(t, "b", errBoom)
			s.commit(t, "c", errRefused)
			s.sync(t, "x", errRefused)
		}, "none"},
	} {
		t.Run(name, func(t *testing.T) {
			var s statuses
			s.Store(web, "a", true)
			c.after(t, &s)
			assert.Equal(t, c.want, s.describe(web))
		})
	}
}

func TestCloneGuardsEveryWayInAndOut(t *testing.T) {
	c := wait.ExpectedStatus[[]int]{Clone: slices.Clone[[]int]}
	spoil := func(_ context.Context, v []int) error { v[0] = -1; return nil }
	assertStored := func(want int, others ...[]int) {
		t.Helper()
		for _, v := range others {
			v[0] = -1
		}
		got, _, _ := c.Load(web)
		assert.Equal(t, []int{want}, got)
		got[0] = -1
	}

	in := []int{1}
	out, err := c.Sync(t.Context(), web, in, spoil)
	require.NoError(t, err)
	assertStored(1, in, out)
	assertStored(1)

	in = []int{2}
	require.NoError(t, c.Commit(t.Context(), web, in, spoil))
	assertStored(2, in)

	in = []int{3}
	c.Store(web, in, false)
	out, err = c.Sync(t.Context(), web, nil, spoil)
	require.NoError(t, err)
	assert.Equal(t, []int{3}, out)
	assertStored(3, in, out)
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

func TestDeepCopyIsTheDefaultClone(t *testing.T) {
	assertCopied(t, func(m map[string]bool) generatedStatus { return generatedStatus{m} }, func(s generatedStatus) map[string]bool { return s.Ready })
	assertCopied(t, func(m map[string]bool) *generatedStatus { return &generatedStatus{m} }, func(s *generatedStatus) map[string]bool { return s.Ready })
	assertCopied(t, func(m map[string]bool) valueStatus { return valueStatus{m} }, func(s valueStatus) map[string]bool { return s.Ready })
	assertCopied(t, func(m map[string]bool) mapStatus { return m }, func(s mapStatus) map[string]bool { return s })

	status, err := new(wait.ExpectedStatus[*generatedStatus]).Sync(t.Context(), web, nil, func(context.Context, *generatedStatus) error { return nil })
	require.NoError(t, err)
	assert.Nil(t, status)
}

// assertCopied changes a status in place, and has the server reject it.
func assertCopied[V any](t *testing.T, holding func(map[string]bool) V, held func(V) map[string]bool) {
	t.Helper()
	var c wait.ExpectedStatus[V]
	cached, reject := map[string]bool{"a": true}, func(context.Context, V) error { return errRefused }
	status, err := c.Sync(t.Context(), web, holding(cached), reject)
	require.NoError(t, err)

	held(status)["b"] = true
	require.Error(t, c.Commit(t.Context(), web, status, reject))

	stored, synced, _ := c.Load(web)
	assert.True(t, synced)
	assert.Equal(t, map[string]bool{"a": true}, held(stored))
	assert.Equal(t, map[string]bool{"a": true}, cached)
}

func TestAStatusThatCannotBeCopiedIsRefused(t *testing.T) {
	assertNeedsClone[struct{ m map[int]int }](t, true)
	assertNeedsClone[[2]struct{ inner struct{ s []int } }](t, true)
	assertNeedsClone[struct{ generatedStatus }](t, true) // its DeepCopy returns only a part
	assertNeedsClone[struct{ at [2]time.Time }](t, false)
	assertNeedsClone[[]int](t, true)
	assertNeedsClone[map[string]string](t, true)
	assertNeedsClone[*int](t, true)
	assertNeedsClone[struct{ replicas *int }](t, true)
	assertNeedsClone[struct{ time.Time }](t, false)
}

func assertNeedsClone[V any](t *testing.T, want bool) {
	t.Helper()
	var (
		c      wait.ExpectedStatus[V]
		status V
	)
	write := func(context.Context, V) error { return nil }
	_, err := c.Sync(t.Context(), web, status, write)
	for _, err := range []error{err, c.Commit(t.Context(), web, status, write)} {
		if want {
			assertInvalid(t, "ExpectedStatus.Clone", err)
			assert.Zero(t, c.Len())
		} else {
			assert.NoError(t, err)
		}
	}
}

package wait_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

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

func TestDeepCopyIsTheDefaultClone(t *testing.T) {
	assertCopied(t, func(m map[string]bool) generatedStatus { return generatedStatus{m} }, func(s generatedStatus) map[string]bool { return s.Ready })
	assertCopied(t, func(m map[string]bool) *generatedStatus { return &generatedStatus{m} }, func(s *generatedStatus) map[string]bool { return s.Ready })
	assertCopied(t, func(m map[string]bool) valueStatus { return valueStatus{m} }, func(s valueStatus) map[string]bool { return s.Ready })
	assertCopied(t, func(m map[string]bool) mapStatus { return m }, func(s mapStatus) map[string]bool { return s })

	status, err := new(wait.ExpectedStatus[*generatedStatus]).Sync(t.Context(), web, nil, func(context.Context, *generatedStatus) error { return nil })
	require.NoError(t, err)
	assert.Nil(t, status)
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

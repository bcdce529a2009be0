package ctrlwait_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

func assertInvalid(t *testing.T, text string, err error) {
	t.Helper()
	assert.ErrorIs(t, err, wait.ErrInvalid)
	assert.ErrorContains(t, err, text)
}

// panicOf returns the error that f panics with.
func panicOf(f func()) (err error) {
	defer func() { err, _ = recover().(error) }()
	f()
	return nil
}

func TestClientNamesANilArgument(t *testing.T) {
	c := fake.NewClientBuilder().Build()
	assertInvalid(t, "Client's c is nil", panicOf(func() { ctrlwait.Client(nil, c) }))
	assertInvalid(t, "Client's live is nil", panicOf(func() { ctrlwait.Client(c, nil) }))
}

func TestWrappingTwiceDoesNoHarm(t *testing.T) {
	onBoth(t, "around a field owner", setup{}, func(r *rig) {
		wrapped := client.WithFieldOwner(r.Client, "test")

		assert.Same(r, wrapped, ctrlwait.Client(wrapped, r.stranger))
	})
}

func TestTheFakeClientCanBeBothCacheAndServer(t *testing.T) {
	ctx := t.Context()
	f := fake.NewClientBuilder().Build()
	c := ctrlwait.Client(f, f)
	require.NoError(t, c.Create(ctx, pod("a")))
	require.NoError(t, c.Get(ctx, keyA, &corev1.Pod{}))
	require.NoError(t, c.Patch(ctx, pod("a"), relabel))

	require.NoError(t, f.Delete(ctx, pod("a")))

	assert.True(t, apierrors.IsNotFound(c.Get(ctx, keyA, &corev1.Pod{})), "what the test itself writes is read at once")
	assert.Implements(t, (*client.WithWatch)(nil), c)
}

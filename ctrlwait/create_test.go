package ctrlwait_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// createsOnce loses the reply to a create, makes it again, and reports whether
// that gave the same object.
func (r *rig) createsOnce(between func()) bool {
	lost := pod("")
	r.loseNextReply()
	require.Error(r, r.Create(r.Context(), lost))
	require.Empty(r, lost.Name)
	between()
	p := pod("")
	r.must(r.Create(r.Context(), p))
	assert.Equal(r, r.server.pods[client.ObjectKeyFromObject(p)].UID, p.UID)
	return p.Name == r.createdNames[0]
}

func TestAFailedCreateKeepsItsName(t *testing.T) {
	onBoth(t, "after any error", setup{}, func(r *rig) {
		child := pod("")
		child.GenerateName = strings.Repeat("x", 70)
		for _, err := range []error{apierrors.NewBadRequest("no"), apierrors.NewInternalError(errBoom)} {
			r.failNextWrite(err, false)
			require.Error(r, r.Create(r.Context(), child))
		}
		r.must(r.Create(r.Context(), child), r.Create(r.Context(), pod("")))

		assert.Len(r, child.Name, 63)
		assert.Equal(r, []string{child.Name, child.Name, child.Name}, r.createdNames[:3])
		assert.Regexp(r, `^web-\w{5}$`, r.createdNames[3])
	})
	onBoth(t, "and succeeds if it has landed", setup{}, func(r *rig) {
		assert.True(r, r.createsOnce(func() { time.Sleep(20*time.Minute - ms) }))
		assert.Len(r, r.server.pods, 1)
	})
	onBoth(t, "even without permission to get", setup{}, func(r *rig) {
		r.isGetForbidden = true
		assert.True(r, r.createsOnce(func() {}))
	})
	onBoth(t, "and while the server does not say whose the object is", setup{}, func(r *rig) {
		assert.True(r, r.createsOnce(func() {
			r.failReads(errUnavailable)
			assert.True(r, apierrors.IsAlreadyExists(r.Create(r.Context(), pod(""))))
			r.failReads(nil)
		}))
	})
	onBoth(t, "only for an identical object", setup{}, func(r *rig) {
		replica := pod("")
		replica.Labels["role"] = "replica"

		assert.True(r, r.createsOnce(func() { r.must(r.Create(r.Context(), replica)) }))
		assert.Equal(r, "replica", replica.Labels["role"])
		assert.Len(r, r.server.pods, 2)
	})
	onBoth(t, "for 20 minutes", setup{}, func(r *rig) {
		assert.False(r, r.createsOnce(func() { time.Sleep(20*time.Minute + ms) }))
	})
	onBoth(t, "until a read returns it", setup{}, func(r *rig) {
		assert.False(r, r.createsOnce(func() {
			r.catchUp()
			r.names()
		}))
	})
	onBoth(t, "unless it is terminating", setup{}, func(r *rig) {
		assert.False(r, r.createsOnce(func() {
			p, err := r.server.get(client.ObjectKey{Namespace: "ns", Name: r.createdNames[0]})
			r.must(err)
			p.Finalizers = []string{finalizer}
			r.must(r.stranger.Update(r.Context(), p), r.stranger.Delete(r.Context(), p))
		}))
	})
	onBoth(t, "also when client-go has repeated the call", setup{}, func(r *rig) {
		r.failNextWrite(apierrors.NewAlreadyExists(pods, ""), true)
		r.must(r.Create(r.Context(), pod("")))

		assert.Len(r, r.server.pods, 1)
	})
}

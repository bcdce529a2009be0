package ctrlwait_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestADeletedObjectDoesNotReappear(t *testing.T) {
	// staysAbsent delivers the events one at a time.
	staysAbsent := func(r *rig, events int) {
		for range events {
			assert.Empty(r, r.names())
			r.deliver(1)
		}
		assert.Empty(r, r.names())
	}
	onBoth(t, "if the cache had not heard of it", setup{}, func(r *rig) {
		p := pod("a")
		r.must(r.Create(r.Context(), p), r.Delete(r.Context(), p))
		staysAbsent(r, 2)
	})
	onBoth(t, "if it had a predecessor", setup{}, func(r *rig) {
		p := pod("a")
		r.must(r.Delete(r.Context(), r.existing()), r.Create(r.Context(), p), r.Delete(r.Context(), p))
		staysAbsent(r, 3)
	})
	onBoth(t, "if a delete by name met a successor", setup{}, func(r *rig) {
		r.must(r.stranger.Delete(r.Context(), r.existing()), r.stranger.Create(r.Context(), pod("a")))
		r.must(r.Delete(r.Context(), pod("a")))
		staysAbsent(r, 3)
	})
	onRig(t, "if it had left the cache and returned", setup{selector: onlyWeb}, func(r *rig) {
		p := r.existing()
		restore := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"app":"web"}}}`))
		r.must(r.Patch(r.Context(), pod("a"), relabel), r.stranger.Patch(r.Context(), pod("a"), restore))
		r.must(r.Delete(r.Context(), p))
		staysAbsent(r, 3)
	})
}

func TestARelistSettlesADeleteWhileAReadWaits(t *testing.T) {
	onRig(t, "if versions have no order", setup{versionPrefix: "v"}, func(r *rig) {
		ctx := r.plainReconcile()
		p := r.existing()
		r.must(r.Patch(ctx, p, relabel), r.Delete(ctx, p))
		r.failReads(errHang)
		r.typed.expire()

		assert.True(r, apierrors.IsNotFound(r.Get(ctx, keyA, p)))
	})
}

func TestAnAbsenceDoesNotHideASuccessor(t *testing.T) {
	onBoth(t, "that someone else makes", setup{}, func(r *rig) {
		r.must(r.Delete(r.Context(), r.existing()))
		assert.Nil(r, r.podA())
		r.must(r.stranger.Create(r.Context(), pod("a")))
		r.catchUp()

		assert.Equal(r, "103", r.podA().ResourceVersion)
	})
}

func TestARelistsDeleteUnsettlesAnEntry(t *testing.T) {
	onRig(t, "so the next read asks", setup{}, func(r *rig) {
		p := r.existing()
		r.must(r.Patch(r.Context(), p, relabel), r.stranger.Delete(r.Context(), p))
		r.relist()
		time.Sleep(ms) // so that the read does not coincide with a sweep

		assert.Nil(r, r.podA())
		assert.Equal(r, 1, r.askCount())
	})
}

func TestAnEntryIsJudgedByItsKey(t *testing.T) {
	onRig(t, "not by the versions of other objects", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()))
		r.typed.set(func() { r.typed.backlog = nil })
		r.must(r.stranger.Create(r.Context(), pod("b")))
		r.catchUp()
		time.Sleep(time.Minute)

		assert.Equal(r, []string{"a", "b"}, r.names())
	})
}

func TestADeleteLeavesAnObjectThatTheCacheHasNotSeenTerminating(t *testing.T) {
	onRig(t, "and a read returns it", setup{}, func(r *rig) {
		p := pod("a")
		p.Finalizers = []string{"example.com/hold"}
		r.must(r.stranger.Create(r.Context(), p), r.Delete(r.Context(), p))

		assert.NotNil(r, r.podA().DeletionTimestamp)
	})
}

package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var (
	bareClient = setup{isBare: true}
	// hiding has a cache that leaves out what pod returns.
	hiding = setup{isBare: true, selector: labels.Set{"app": "other"}}
)

func TestHowLongAClientsListWaits(t *testing.T) {
	onRig(t, "for the cache, whoever wrote", bareClient, func(r *rig) {
		r.flow(200 * ms)
		r.must(r.createPod(r.Context()))

		assert.InDelta(r, 212*ms, timed(func() { r.mustReconcile(r.listPods) }), float64(13*ms))
		assert.Zero(r, r.askCount())
	})
	onRig(t, "until the write is 2s old, and then it fails for each writer", bareClient, func(r *rig) {
		r.mustReconcile(r.createPod)
		_, err := r.reconcileAs("second", func(ctx context.Context) error { return r.Patch(ctx, pod("a"), relabel) })
		r.must(err)

		assert.Equal(r, 2*time.Second, timed(func() { assert.True(r, r.isRefused(r.listPods)) }))
		assert.Zero(r, timed(func() { assert.True(r, r.isRefused(r.listPods)) }))
		result, err := r.reconcileAs("third", r.listPods)
		assert.NoError(r, err)
		assert.Zero(r, result, "another request is not refused")
	})
	onRig(t, "in each view by itself", bareClient, func(r *rig) {
		r.mustReconcile(r.createPod)
		r.catchUp(r.typed)

		assert.False(r, r.isRefused(r.listPods))
		assert.True(r, r.isRefused(r.listMetadata))
	})
	onRig(t, "as long without Reconciler, but it does not fail", bareClient, func(r *rig) {
		ctx := r.plainReconcile()
		r.must(r.createPod(ctx))

		assert.Equal(r, 2*time.Second, timed(func() { r.must(r.listPods(ctx)) }))
	})
	onRig(t, "not at all outside a reconcile, and it adds nothing", bareClient, func(r *rig) {
		r.must(r.createPod(r.Context()))

		assert.Zero(r, timed(func() { assert.Empty(r, r.names()) }))
	})
	onRig(t, "not for writes that come after it began", bareClient, func(r *rig) {
		r.flow(300 * ms)
		r.must(r.createPod(r.Context()))
		time.AfterFunc(200*ms, func() {
			assert.NoError(r, errors.Join(r.Patch(r.Context(), pod("a"), relabel), r.Create(r.Context(), pod("b"))))
		})

		assert.InDelta(r, 319*ms, timed(func() { r.mustReconcile(r.listPods) }), float64(19*ms))
	})
}

func TestWhichWritesAClientsListCovers(t *testing.T) {
	onRig(t, "by namespace, and by the old labels and the new", bareClient, func(r *rig) {
		p := r.existing()
		r.mustReconcile(func(ctx context.Context) error { return r.Patch(ctx, p, relabel) })

		assert.True(r, r.isRefused(r.lister(client.MatchingLabels(onlyWeb))))
		assert.True(r, r.isRefused(r.lister(client.MatchingLabels{"app": "other"})))
		assert.False(r, r.isRefused(r.lister(client.MatchingLabels{"app": "third"})))
		assert.False(r, r.isRefused(r.lister(client.InNamespace("elsewhere"))))
	})
	onRig(t, "by an index, only its own request's", bareClient, func(r *rig) {
		byNode := r.lister(client.MatchingFields{"node": "x"})
		r.mustReconcile(r.createPod)

		assert.Zero(r, timed(func() { _, _ = r.reconcileAs("other", byNode) }))
		assert.True(r, r.isRefused(byNode))
	})
}

func TestAClientsListWaitsAgainForWhatTheServerAnswers(t *testing.T) {
	onRig(t, "a delete that leaves the object terminating", bareClient, func(r *rig) {
		p := r.existing(finalizer)
		p.Spec.NodeName = "x"
		r.mustReconcile(func(ctx context.Context) error { return errors.Join(r.Update(ctx, p), r.Delete(ctx, p)) })
		time.AfterFunc(100*ms, func() { r.typed.set(func() { r.typed.allowed = 1 }) })

		assert.True(r, r.isRefused(r.lister(client.MatchingFields{"node": "x"})))
	})
}

func TestNoWriteHoldsAClientUpForEver(t *testing.T) {
	tests := []struct {
		name     string
		lifetime time.Duration
	}{
		{name: "a", lifetime: 5 * time.Minute},
		{name: "", lifetime: time.Hour},
	}
	for _, test := range tests {
		onRig(t, fmt.Sprint("an object that the cache filters out, for ", test.lifetime), hiding, func(r *rig) {
			r.names()
			r.mustReconcile(func(ctx context.Context) error { return r.Create(ctx, pod(test.name)) })
			time.Sleep(test.lifetime - ms)
			assert.True(r, r.isRefused(r.listPods))
			time.Sleep(2 * ms)
			assert.False(r, r.isRefused(r.listPods))
		})
	}
	onRig(t, "however often it is written again", hiding, func(r *rig) {
		r.mustReconcile(r.createPod)
		start := time.Now()
		patchAndList := func(ctx context.Context) error {
			return errors.Join(r.Patch(ctx, pod("a"), dropFinalizers), r.listPods(ctx))
		}
		for minute := range 20 {
			assert.Equal(r, minute < 5, r.isRefused(patchAndList), "after %v", time.Since(start))
			time.Sleep(time.Minute)
		}
	})
	onRig(t, "or until the cache shows a later version of another", hiding, func(r *rig) {
		r.mustReconcile(r.createPod)
		other := pod("b")
		other.Labels["app"] = "other"
		r.must(r.stranger.Create(r.Context(), other))
		r.catchUp()

		r.mustReconcile(r.lister(client.MatchingLabels(onlyWeb)))
	})
	onRig(t, "a patch that takes the object out of the cache", setup{isBare: true, selector: onlyWeb}, func(r *rig) {
		p := r.existing()
		r.mustReconcile(func(ctx context.Context) error { return errors.Join(r.listPods(ctx), r.Patch(ctx, p, relabel)) })
		r.catchUp()

		assert.Zero(r, timed(func() { r.mustReconcile(r.listPods) }))
	})
	onRig(t, "an object that someone else has deleted", bareClient, func(r *rig) {
		r.mustReconcile(r.createPod)
		r.must(r.stranger.Delete(r.Context(), pod("a")))

		assert.InDelta(r, 531*ms, timed(func() { r.mustReconcile(r.listPods) }), float64(31*ms))
	})
}

func TestAClientChecksOnlyInItsReads(t *testing.T) {
	onRig(t, "so nothing is left running", bareClient, func(r *rig) {
		r.must(r.createPod(r.Context()), r.stranger.Delete(r.Context(), pod("a")))
		assert.NotNil(r, r.podA())
		time.Sleep(time.Minute)
		assert.Zero(r, r.askCount())

		assert.Nil(r, r.podA())
	})
	onRig(t, "16 in a second", bareClient, func(r *rig) {
		r.names()
		for _, p := range r.createMany(r, 20) {
			r.must(r.stranger.Delete(r.Context(), p))
		}
		time.Sleep(2 * time.Second)

		r.mustReconcile(r.listPods)
		assert.Equal(r, 16, r.askCount())
	})
	onRig(t, "and leaves a silent server alone", bareClient, func(r *rig) {
		r.must(r.createPod(r.Context()))
		r.failReads(errHang)
		time.Sleep(time.Second)

		assert.Equal(r, 500*ms, timed(func() { assert.NotNil(r, r.podA()) }))
		assert.Zero(r, timed(func() { assert.NotNil(r, r.podA()) }))
	})
}

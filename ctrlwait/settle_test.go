package ctrlwait_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// failCreate leaves the Pod "a" with a write that may have landed.
func (r *rig) failCreate() {
	r.failNextWrite(errUnavailable, false)
	require.Error(r, r.createPod(r.Context()))
}

func TestAReadSettlesAWrite(t *testing.T) {
	onRig(t, "by its event, if that is quick", setup{}, func(r *rig) {
		p := r.existing()
		r.flow(3 * ms)
		r.must(r.Delete(r.Context(), p))

		assert.Equal(r, 3*ms, timed(func() { assert.Empty(r, r.names()) }))
		assert.Zero(r, r.askCount())
	})
	onBoth(t, "or by asking once the write is 10ms old", setup{}, func(r *rig) {
		r.must(r.Delete(r.Context(), r.existing()))
		time.Sleep(4 * ms)

		assert.Equal(r, 6*ms, timed(func() { assert.Empty(r, r.names()) }))
		assert.Zero(r, timed(func() { assert.Empty(r, r.names()) }))
		assert.Equal(r, 1, r.askCount())
	})
	onRig(t, "by its event, if the server is slower", setup{}, func(r *rig) {
		p := r.existing()
		r.flow(290 * ms)
		r.failReads(errHang)
		r.must(r.Delete(r.Context(), p))

		assert.Equal(r, 290*ms, timed(func() { assert.Empty(r, r.names()) }))
	})
	onBoth(t, "without permission to get", setup{}, func(r *rig) {
		r.isGetForbidden = true
		r.existing()
		r.must(r.Delete(r.Context(), pod("a")))
		assert.Empty(r, r.names())

		r.must(r.stranger.Create(r.Context(), pod("a")))
		r.catchUp()
		assert.Zero(r, timed(func() { assert.Equal(r, []string{"a"}, r.names()) }))
	})
	onBoth(t, "unless a later write has done so", setup{}, func(r *rig) {
		r.failCreate()
		r.must(r.createPod(r.Context()))

		assert.NotNil(r, r.podA())
		assert.Zero(r, r.askCount())
	})
	onBoth(t, "but keeps a write that came between", setup{}, func(r *rig) {
		r.failCreate()
		r.beforeReply = func() { r.must(r.createPod(r.Context())) }
		r.podA()

		assert.NotNil(r, r.podA())
	})
	onBoth(t, "and does not chase writes that follow it", setup{}, func(r *rig) {
		r.failCreate()
		r.beforeReply = r.failCreate

		assert.Nil(r, r.podA())
		assert.Equal(r, 1, r.askCount())
		assert.Nil(r, r.podA())
		assert.Equal(r, 2, r.askCount())
	})
}

func TestWhichReadsAnUnsettledWriteConcerns(t *testing.T) {
	onBoth(t, "every List of its namespace", setup{}, func(r *rig) {
		r.failCreate()
		r.names(client.InNamespace("elsewhere"))
		assert.Zero(r, r.askCount())

		r.names(client.InNamespace("ns"), client.MatchingLabels{"app": "other"})
		assert.Equal(r, 1, r.askCount())
	})
	onBoth(t, "for a delete, only reads that would return the object", setup{}, func(r *rig) {
		r.must(r.Delete(r.Context(), r.existing()))

		assert.Zero(r, timed(func() { r.names(client.MatchingLabels{"app": "other"}) }))
		assert.Zero(r, r.askCount())
	})
}

func TestManyUnsettledWritesTakeFewCalls(t *testing.T) {
	tests := []struct{ deletes, namespaces, want int }{
		{deletes: 8, namespaces: 1, want: 8},
		{deletes: 500, namespaces: 1, want: 1},
		{deletes: 500, namespaces: 8, want: 8},
		{deletes: 500, namespaces: 9, want: 1},
	}
	for _, test := range tests {
		onRig(t, fmt.Sprintf("%d deletes in %d namespaces", test.deletes, test.namespaces), setup{}, func(r *rig) {
			for i := range test.deletes {
				p := pod(strconv.Itoa(i))
				p.Namespace = strconv.Itoa(i % test.namespaces)
				r.must(r.Create(r.Context(), p))
				r.catchUp()
			}
			var all corev1.PodList
			r.must(r.List(r.Context(), &all))
			for _, p := range all.Items {
				r.must(r.Delete(r.Context(), &p))
			}

			assert.Empty(r, r.names(client.Limit(1)))
			assert.Equal(r, test.want, r.askCount())
		})
	}
}

func TestWhenTheServerDoesNotAnswer(t *testing.T) {
	for _, fault := range []error{errHang, errUnavailable} {
		onBoth(t, "a reconcile's read fails after 3s: "+fault.Error(), setup{}, func(r *rig) {
			ctx := r.plainReconcile()
			r.must(r.stranger.Create(ctx, pod("b")))
			r.catchUp()
			r.failCreate()
			r.failReads(fault)
			var list corev1.PodList

			err := r.List(ctx, &list)

			assert.Equal(r, &ctrlwait.PendingError{Kind: podType.GroupVersionKind(), Key: keyA, Age: 3 * time.Second, After: 1500 * ms}, err)
			assert.Empty(r, list.Items)
			r.failReads(nil)
			assert.NoError(r, r.List(ctx, &list))
		})
	}
	onBoth(t, "it is asked again with backoff", setup{}, func(r *rig) {
		start := time.Now()
		r.failCreate()
		r.failReads(errUnavailable)

		assert.True(r, r.isRefused(r.listPods))
		assert.Equal(r, []time.Duration{10 * ms, 110 * ms, 310 * ms, 710 * ms, 1510 * ms}, r.askTimes(start))
	})
	onBoth(t, "other reads give up after 500ms, and do not ask for 5s", setup{}, func(r *rig) {
		r.failCreate()
		r.failReads(errHang)

		assert.Equal(r, 500*ms, timed(func() { r.names() }))
		time.Sleep(5*time.Second - ms)
		assert.Zero(r, timed(func() { r.names() }))
		time.Sleep(ms)
		assert.Equal(r, 500*ms, timed(func() { r.podA() }))
	})
	onBoth(t, "the function of an Async gets no error", setup{}, func(r *rig) {
		r.failCreate()
		r.failReads(errHang)
		var a wait.Async[int]
		list := func(ctx context.Context) (int, error) { return 0, r.listPods(ctx) }
		ctx := r.plainReconcile()
		_, _, _ = a.Ensure(ctx, wait.Owner{}, "", list)
		time.Sleep(501 * ms)

		_, done, err := a.Ensure(ctx, wait.Owner{}, "", list)

		assert.True(r, done)
		assert.NoError(r, err)
	})
	onBoth(t, "nor does a read whose reconcile has returned", setup{}, func(r *rig) {
		var kept context.Context
		r.mustReconcile(func(ctx context.Context) error {
			kept = ctx
			return nil
		})
		r.failCreate()
		r.failReads(errHang)

		assert.NoError(r, r.listPods(kept))
	})
	onBoth(t, "a read lasts no longer than its context", setup{}, func(r *rig) {
		ctx, cancel := context.WithTimeout(r.plainReconcile(), time.Second)
		defer cancel()
		r.failCreate()
		r.failReads(errHang)

		assert.Equal(r, time.Second, timed(func() { assert.True(r, isPending(r.listPods(ctx))) }))
	})
	onBoth(t, "the write is dropped if it refuses for good", setup{}, func(r *rig) {
		r.failCreate()
		r.failReads(errForbidden)

		assert.Equal(r, 10*ms, timed(func() { r.mustReconcile(r.listPods) }))
		assert.Zero(r, timed(func() { r.mustReconcile(r.listPods) }))
	})
	onBoth(t, "or after 5 minutes", setup{}, func(r *rig) {
		r.names()
		r.failCreate()
		r.failReads(errHang)
		time.Sleep(5*time.Minute - 4*time.Second)

		assert.True(r, r.isRefused(r.listPods))
		assert.Equal(r, time.Second, timed(func() { r.mustReconcile(r.listPods) }))
	})
}

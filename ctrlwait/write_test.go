package ctrlwait_test

import (
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var dropFinalizers = client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`))

// appOf returns the Pod's label, or what has become of the Pod.
func appOf(p *corev1.Pod) string {
	switch {
	case p == nil:
		return "absent"
	case p.DeletionTimestamp != nil:
		return "terminating"
	}
	return p.Labels["app"]
}

func unstructuredPod(name string) *unstructured.Unstructured {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(podType.GroupVersionKind())
	u.SetNamespace("ns")
	u.SetName(name)
	return u
}

func TestEveryWriteIsRead(t *testing.T) {
	applied := func() *corev1ac.PodApplyConfiguration {
		return corev1ac.Pod("a", "ns").WithLabels(map[string]string{"app": "other"})
	}
	tests := []struct {
		name       string
		finalizers []string
		write      func(*rig, *corev1.Pod) error
		want       string
		asks       int
	}{
		{name: "Update", want: "other", write: func(r *rig, p *corev1.Pod) error {
			p.Labels["app"] = "other"
			return r.Update(r.Context(), p)
		}},
		{name: "Patch", want: "other", write: func(r *rig, p *corev1.Pod) error {
			return r.Patch(r.Context(), p, relabel)
		}},
		{name: "Status.Patch", want: "other", write: func(r *rig, p *corev1.Pod) error {
			return r.Status().Patch(r.Context(), p, relabel)
		}},
		{name: "an unstructured Patch", want: "other", write: func(r *rig, _ *corev1.Pod) error {
			return r.Patch(r.Context(), unstructuredPod("a"), relabel)
		}},
		{name: "a Patch of metadata", want: "other", asks: 1, write: func(r *rig, p *corev1.Pod) error {
			return r.Patch(r.Context(), &metav1.PartialObjectMetadata{TypeMeta: podType, ObjectMeta: p.ObjectMeta}, relabel)
		}},
		{name: "Apply", want: "other", asks: 1, write: func(r *rig, _ *corev1.Pod) error {
			return r.Apply(r.Context(), applied(), client.FieldOwner("test"))
		}},
		{name: "an Apply that names a version", want: "other", asks: 1, write: func(r *rig, p *corev1.Pod) error {
			return r.Apply(r.Context(), applied().WithResourceVersion(p.ResourceVersion), client.FieldOwner("test"))
		}},
		{name: "a Patch whose reply is lost", want: "other", asks: 1, write: func(r *rig, p *corev1.Pod) error {
			r.loseNextReply()
			assert.Error(r, r.Patch(r.Context(), p, relabel))
			return nil
		}},
		{name: "Delete", want: "absent", asks: 1, write: func(r *rig, p *corev1.Pod) error {
			return r.Delete(r.Context(), p)
		}},
		{name: "Delete by name", want: "absent", asks: 1, write: func(r *rig, _ *corev1.Pod) error {
			return r.Delete(r.Context(), pod("a"))
		}},
		{name: "a Delete that comes second", want: "absent", asks: 1, write: func(r *rig, p *corev1.Pod) error {
			r.must(r.stranger.Delete(r.Context(), p))
			return client.IgnoreNotFound(r.Delete(r.Context(), p))
		}},
		{name: "a Delete that a finalizer holds", finalizers: []string{finalizer}, want: "terminating", asks: 1, write: func(r *rig, p *corev1.Pod) error {
			return r.Delete(r.Context(), p)
		}},
		{name: "the last finalizer's removal", finalizers: []string{finalizer}, want: "absent", asks: 1, write: func(r *rig, p *corev1.Pod) error {
			r.must(r.stranger.Delete(r.Context(), p))
			r.catchUp()
			return r.Patch(r.Context(), p, dropFinalizers)
		}},
		{name: "DeleteAllOf", want: "absent", asks: 2, write: func(r *rig, _ *corev1.Pod) error {
			return r.DeleteAllOf(r.Context(), &corev1.Pod{}, client.InNamespace("ns"))
		}},
	}
	for _, test := range tests {
		onBoth(t, test.name, setup{}, func(r *rig) {
			r.must(test.write(r, r.existing(test.finalizers...)))

			assert.Equal(r, test.want, appOf(r.podA()))
			assert.Equal(r, test.want, appOf(r.podA()))
			assert.Equal(r, test.asks, r.askCount())
		})
	}
	onRig(t, "a DeleteAllOf that cannot list first", setup{}, func(r *rig) {
		r.existing()
		r.must(r.Create(r.Context(), pod("b")))
		r.failReads(errUnavailable)
		r.must(r.DeleteAllOf(r.Context(), &corev1.Pod{}, client.InNamespace("ns")))
		r.failReads(nil)

		assert.Empty(r, r.names())
	})
}

func TestWhatIsNotRecorded(t *testing.T) {
	isUnchanged := func(r *rig) {
		assert.Equal(r, []string{"a"}, r.names(client.MatchingLabels(onlyWeb)))
		assert.Zero(r, r.askCount())
	}
	onBoth(t, "a dry run", setup{}, func(r *rig) {
		p := r.existing()
		r.must(r.Create(r.Context(), pod("b"), client.DryRunAll))
		r.must(r.Delete(r.Context(), p, client.DryRunAll))
		r.must(r.DeleteAllOf(r.Context(), p, client.DryRunAll))
		isUnchanged(r)
	})
	onRig(t, "a write by a dry-run client", setup{configure: func(o *ctrl.Options) { o.Client.DryRun = ptr.To(true) }}, func(r *rig) {
		r.must(r.Delete(r.Context(), r.existing()), r.Create(r.Context(), pod("b")))
		isUnchanged(r)
	})
	onBoth(t, "a 4xx", setup{}, func(r *rig) {
		r.existing()
		assert.True(r, apierrors.IsAlreadyExists(r.createPod(r.Context())))
		isUnchanged(r)
	})
	onRig(t, "a delete of what no read would return", setup{}, func(r *rig) {
		assert.True(r, apierrors.IsNotFound(r.Delete(r.Context(), pod("a"))))
		r.existing()
		isUnchanged(r)
	})
	onBoth(t, "a write that could not connect", setup{}, func(r *rig) {
		r.existing()
		r.failNextWrite(&net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}, false)
		assert.ErrorIs(r, r.Create(r.Context(), pod("b")), syscall.ECONNREFUSED)
		isUnchanged(r)
	})
	onRig(t, "a DeleteAllOf that could not connect", setup{}, func(r *rig) {
		r.existing()
		r.failNextWrite(&net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}, false)
		assert.Error(r, r.DeleteAllOf(r.Context(), &corev1.Pod{}, client.InNamespace("ns")))

		assert.Zero(r, timed(func() { assert.Len(r, r.names(), 1) }))
	})
	uncached := setup{isLazy: true, configure: func(o *ctrl.Options) {
		o.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Pod{}}}
	}}
	onBoth(t, "a kind that is not cached costs no extra call", uncached, func(r *rig) {
		r.must(r.createPod(r.Context()))
		r.must(r.Delete(r.Context(), r.podA()))
		assert.Nil(r, r.podA())
		assert.Empty(r, r.names())
		time.Sleep(2 * time.Hour)

		assert.Equal(r, 3, r.askCount())
	})
	onBoth(t, "and its lists are left as the server gives them", uncached, func(r *rig) {
		r.createMany(r, 3)
		var list corev1.PodList
		r.must(r.List(r.Context(), &list, client.Limit(2)))

		assert.Len(r, list.Items, 3, "this server ignores a Limit")
	})
}

func TestAnEventCanPrecedeTheReply(t *testing.T) {
	onRig(t, "the object has come and gone", setup{}, func(r *rig) {
		r.beforeReply = func() {
			r.must(r.stranger.Delete(r.Context(), pod("a")))
			r.catchUp()
		}
		r.must(r.createPod(r.Context()))

		assert.Nil(r, r.podA())
		assert.Zero(r, r.askCount())
	})
	onRig(t, "with no lag, no write causes a call", setup{}, func(r *rig) {
		r.flow(0)
		for _, p := range r.createMany(r, 50) {
			r.beforeReply = synctest.Wait
			r.must(r.Patch(r.Context(), p, relabel))
			config := unstructuredPod(p.Name)
			config.SetLabels(onlyWeb)
			r.must(r.Apply(r.Context(), client.ApplyConfigurationFromUnstructured(config), client.FieldOwner("test")))
			assert.Contains(r, r.names(client.MatchingLabels(onlyWeb)), p.Name)
			r.must(r.Delete(r.Context(), p))
			assert.NotContains(r, r.names(), p.Name)
		}
		time.Sleep(time.Hour)

		assert.Zero(r, r.askCount())
	})
}

func TestOfOverlappingWritesTheLaterWins(t *testing.T) {
	overlap := func(r *rig) {
		p := r.existing()
		r.beforeReply = func() { r.must(r.Patch(r.Context(), pod("a"), relabel)) }
		p.Spec.NodeName = "x"
		r.must(r.Update(r.Context(), p))

		assert.Equal(r, "other", appOf(r.podA()))
	}
	onBoth(t, "by its version", setup{}, func(r *rig) {
		overlap(r)
		assert.Zero(r, r.askCount())
	})
	onBoth(t, "by asking, if versions have no order", setup{versionPrefix: "v"}, func(r *rig) {
		overlap(r)
		assert.Equal(r, 1, r.askCount())
	})
	onBoth(t, "also if it is a delete", setup{}, func(r *rig) {
		p := r.existing()
		r.beforeReply = func() { r.must(r.Delete(r.Context(), p)) }
		r.must(r.Patch(r.Context(), pod("a"), relabel))

		assert.Nil(r, r.podA())
	})
}

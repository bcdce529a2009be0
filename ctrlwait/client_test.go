package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

var (
	relabel        = client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"app":"other"}}}`))
	onlyWeb        = labels.Set{"app": "web"}
	errUnavailable = apierrors.NewServiceUnavailable("etcd is unwell")
	errForbidden   = apierrors.NewForbidden(pods, "", errBoom)
)

func (b *bench) listMetadata(ctx context.Context) error {
	return b.List(ctx, &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}})
}

func TestEveryWriteIsPendingUntilTheCacheShowsIt(t *testing.T) {
	for name, write := range map[string]func(context.Context, *bench, *corev1.Pod) error{
		"Create": func(ctx context.Context, b *bench, _ *corev1.Pod) error { return b.Create(ctx, pod("")) },
		"Update": func(ctx context.Context, b *bench, p *corev1.Pod) error {
			p.Spec.NodeName = "x"
			return b.Update(ctx, p)
		},
		"Patch":          func(ctx context.Context, b *bench, p *corev1.Pod) error { return b.Patch(ctx, p, relabel) },
		"Delete":         func(ctx context.Context, b *bench, p *corev1.Pod) error { return b.Delete(ctx, p) },
		"Delete by name": func(ctx context.Context, b *bench, _ *corev1.Pod) error { return b.Delete(ctx, pod("a")) },
		"a delete that comes second": func(ctx context.Context, b *bench, p *corev1.Pod) error {
			return errors.Join(b.server.Delete(ctx, p), client.IgnoreNotFound(b.Delete(ctx, p)))
		},
		"a patch whose reply is lost": func(ctx context.Context, b *bench, p *corev1.Pod) error {
			b.failure, b.lands = io.ErrUnexpectedEOF, true
			assert.Error(b, b.Patch(ctx, p, relabel))
			return nil
		},
	} {
		onBoth(t, name, setup{}, func(b *bench) {
			p := b.existing()
			b.must(func(ctx context.Context) error { return write(ctx, b, p) })
			assert.True(b, b.pending(b.listPods))

			result, err := b.reconcileAs("other", b.listPods)
			assert.NoError(b, err)
			assert.Zero(b, result, "another request is not refused")
			assert.NoError(b, b.listPods(b.Context()), "nor is a read outside a reconcile")

			b.catchUp(b.typed)
			assert.False(b, b.pending(b.listPods))
			assert.True(b, b.pending(b.listMetadata), "each representation has its own cache")
			b.catchUp()
			assert.False(b, b.pending(b.listMetadata))
		})
	}
}

func TestAGetReadsTheWrite(t *testing.T) {
	onBoth(t, "from the cache, if that is quick", setup{}, func(b *bench) {
		b.flow(3*ms - 1)
		require.NoError(b, b.createPod(b.Context()))
		assert.Equal(b, 3*ms, timed(func() { assert.NoError(b, b.Get(b.Context(), keyA, &corev1.Pod{})) }))
		assert.Zero(b, b.liveReads)
	})
	onBoth(t, "or else from the server", setup{}, func(b *bench) {
		var got corev1.Pod
		require.NoError(b, b.createPod(b.Context()))
		assert.Equal(b, 10*ms, timed(func() { assert.NoError(b, b.Get(b.Context(), keyA, &got)) }))
		assert.Equal(b, podType, got.TypeMeta, "as from the cache")
		assert.Equal(b, "101", got.ResourceVersion)
	})
	onBoth(t, "and never goes back from there", setup{}, func(b *bench) {
		p := pod("a")
		require.NoError(b, errors.Join(b.Create(b.Context(), p), b.server.Patch(b.Context(), p, relabel), b.Get(b.Context(), keyA, p)))
		b.deliver(1)
		require.NoError(b, b.Get(b.Context(), keyA, p))
		assert.Equal(b, "other", p.Labels["app"])
	})
	onBoth(t, "nor from its absence", setup{}, func(b *bench) {
		p := b.existing()
		require.NoError(b, errors.Join(b.Patch(b.Context(), p, relabel), b.server.Delete(b.Context(), p)))
		b.onLiveGet = func() {
			b.onLiveGet = nil
			b.deliver(1)
		}
		for range 2 {
			assert.True(b, apierrors.IsNotFound(b.Get(b.Context(), keyA, p)))
		}
		require.NoError(b, b.server.Create(b.Context(), pod("a")))
		b.catchUp()
		assert.Zero(b, timed(func() { assert.NoError(b, b.Get(b.Context(), keyA, p)) }))
	})
	onBoth(t, "from the cache, if the server is slower", setup{}, func(b *bench) {
		b.liveError = errHang
		b.flow(290 * ms)
		require.NoError(b, b.createPod(b.Context()))
		assert.Equal(b, 310*ms, timed(func() { assert.NoError(b, b.Get(b.Context(), keyA, &corev1.Pod{})) }))
		require.NoError(b, b.Create(b.Context(), pod("b")))
		assert.InDelta(b, 315*ms, timed(func() { assert.NoError(b, b.listPods(b.Context())) }), float64(25*ms))
	})
	onBoth(t, "so two patches add two finalizers", setup{}, func(b *bench) {
		b.existing()
		for _, name := range []string{"a", "b"} {
			p := pod("a")
			_, err := controllerutil.CreateOrPatch(b.Context(), b, p, func() error { controllerutil.AddFinalizer(p, name); return nil })
			require.NoError(b, err)
		}
		assert.Equal(b, []string{"a", "b"}, b.server.pods[keyA].Finalizers)
	})
	onBoth(t, "and what was deleted can be created again", setup{}, func(b *bench) {
		require.NoError(b, b.Delete(b.Context(), b.existing()))
		done, err := controllerutil.CreateOrUpdate(b.Context(), b, pod("a"), nil)
		require.NoError(b, err)
		assert.Equal(b, controllerutil.OperationResultCreated, done)
	})
	onBoth(t, "but without permission to get, it waits as a list does", setup{}, func(b *bench) {
		b.liveError = errForbidden
		get := func(ctx context.Context) error { return b.Get(ctx, keyA, &corev1.Pod{}) }
		b.must(b.createPod)
		assert.Equal(b, 2*time.Second, timed(func() { assert.True(b, b.pending(get)) }))
		b.catchUp()
		b.must(get)
	})
	transform := func(o *ctrl.Options) {
		o.Cache.DefaultTransform = func(obj any) (any, error) { obj.(client.Object).SetGenerateName(""); return obj, nil }
	}
	onBench(t, "as the cache would hold it", setup{selector: onlyWeb, configure: transform}, func(b *bench) {
		p := pod("a")
		require.NoError(b, errors.Join(b.Create(b.Context(), p), b.Get(b.Context(), keyA, p)))
		assert.Empty(b, p.GenerateName)
		b.catchUp()
		require.NoError(b, b.Patch(b.Context(), p, relabel))
		assert.True(b, apierrors.IsNotFound(b.Get(b.Context(), keyA, p)))
	})
}

func TestHowLongAListWaits(t *testing.T) {
	onBoth(t, "for the cache, whoever wrote", setup{}, func(b *bench) {
		b.flow(200 * ms)
		b.must(func(context.Context) error { return b.createPod(context.TODO()) })
		names, took := b.names(b.Context())
		assert.Equal(b, []string{"a"}, names)
		assert.InDelta(b, 212*ms, took, float64(13*ms))
		assert.Zero(b, b.liveReads)
	})
	onBoth(t, "2s under Reconciler, and then it fails", setup{}, func(b *bench) {
		b.must(b.createPod)
		assert.Equal(b, 2*time.Second, timed(func() { assert.True(b, b.pending(b.listPods)) }))
		assert.Zero(b, timed(func() { assert.True(b, b.pending(b.listPods)) }))
	})
	onBench(t, "30s without Reconciler, and then it fails and is empty", setup{}, func(b *bench) {
		b.existing()
		ctx, list := b.plainReconcile(), &corev1.PodList{}
		require.NoError(b, b.Create(b.Context(), pod("b")))
		assert.Equal(b, 30*time.Second, timed(func() { assert.True(b, isPending(b.List(ctx, list))) }))
		assert.Empty(b, list.Items)
	})
	onBench(t, "2s if the cache may be filtering the object out", setup{bare: true}, func(b *bench) {
		ctx := b.plainReconcile()
		require.NoError(b, b.createPod(ctx))
		_, took := b.names(ctx)
		assert.Equal(b, 2*time.Second, took)
	})
	onBoth(t, "2s outside a reconcile, and not at all after that", setup{}, func(b *bench) {
		for i, want := range []time.Duration{2 * time.Second, 0, 0} {
			require.NoError(b, b.Create(b.Context(), pod(strconv.Itoa(i))))
			names, took := b.names(b.Context())
			assert.Empty(b, names)
			assert.Equal(b, want, took)
		}
	})
	onBoth(t, "2s once the reconcile has returned", setup{}, func(b *bench) {
		var kept context.Context
		b.must(func(ctx context.Context) error { kept = ctx; return b.createPod(ctx) })
		_, took := b.names(kept)
		assert.Equal(b, 2*time.Second, took)
	})
	onBench(t, "no longer than its context lasts", setup{}, func(b *bench) {
		ctx, cancel := context.WithTimeout(b.plainReconcile(), time.Second)
		defer cancel()
		require.NoError(b, b.createPod(ctx))
		assert.Equal(b, time.Second, timed(func() { assert.True(b, isPending(b.listPods(ctx))) }))
	})
	onBoth(t, "not for writes that come after it began", setup{}, func(b *bench) {
		p := b.existing()
		b.flow(500 * ms)
		var writers sync.WaitGroup
		defer writers.Wait()
		writers.Go(func() {
			for i := range 100 {
				p.Spec.NodeName = strconv.Itoa(i)
				assert.NoError(b, errors.Join(b.Update(b.Context(), p), b.Create(b.Context(), pod(""))))
				time.Sleep(50 * ms)
			}
		})
		time.Sleep(3*time.Second + ms)
		names, took := b.names(b.Context())
		assert.GreaterOrEqual(b, len(names), 62)
		assert.Less(b, took, 550*ms)
	})
}

func TestAnAsyncNeverGetsAPendingError(t *testing.T) {
	run := func(ctx context.Context, b *bench) error {
		ended := make(chan wait.Owner)
		a := wait.Async[int]{Notify: func(o wait.Owner) { ended <- o }}
		list := func(ctx context.Context) (int, error) { return 0, errors.Join(b.createPod(ctx), b.listPods(ctx)) }
		_, _, _ = a.Ensure(ctx, wait.Owner{}, "", list)
		assert.Equal(b, 2*time.Second, timed(func() { <-ended }))
		_, _, err := a.Ensure(ctx, wait.Owner{}, "", list)
		return err
	}
	onBoth(t, "under Reconciler", setup{}, func(b *bench) { b.must(func(ctx context.Context) error { return run(ctx, b) }) })
	onBoth(t, "without it", setup{}, func(b *bench) { assert.NoError(b, run(b.plainReconcile(), b)) })
}

func TestOnlyAReadThatCoversAWriteWaits(t *testing.T) {
	onBoth(t, "by namespace, name and labels", setup{}, func(b *bench) {
		b.must(b.createPod)
		assert.True(b, b.pending(b.lister(client.InNamespace("ns"), client.MatchingLabels{"app": "web"})))
		assert.True(b, b.pending(b.lister(client.HasLabels{"app"})))
		assert.False(b, b.pending(b.lister(client.InNamespace("elsewhere"))))
		assert.False(b, b.pending(b.lister(client.MatchingLabels{"app": "other"})))
		b.liveReads = 0
		assert.True(b, apierrors.IsNotFound(b.Get(b.Context(), client.ObjectKey{Namespace: "ns", Name: "b"}, &corev1.Pod{})))
		assert.Zero(b, b.liveReads)
	})
	onBoth(t, "by the old labels and the new", setup{}, func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error { return b.Patch(ctx, p, relabel) })
		for app, want := range map[string]bool{"web": true, "other": true, "third": false} {
			assert.Equal(b, want, b.pending(b.lister(client.MatchingLabels{"app": app})), app)
		}
	})
	move := func(b *bench) {
		p := b.existing()
		p.Spec.NodeName = "new"
		b.must(func(ctx context.Context) error { return b.Update(ctx, p) })
	}
	onBench(t, "by the old index values and the new", setup{}, func(b *bench) {
		move(b)
		for node, want := range map[string]bool{"": true, "new": true, "third": false} {
			assert.Equal(b, want, b.pending(b.lister(client.MatchingFields{"node": node})), node)
		}
	})
	onBench(t, "by request, if the index is unknown", setup{bare: true}, func(b *bench) {
		move(b)
		_, took := b.names(b.Context(), client.MatchingFields{"node": "new"})
		assert.Zero(b, took)
		assert.True(b, b.pending(b.lister(client.MatchingFields{"node": "third"})))
	})
}

func TestWhatIsNotRecorded(t *testing.T) {
	onBoth(t, "dry runs and rejected writes", setup{}, func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error {
			assert.True(b, apierrors.IsAlreadyExists(b.createPod(ctx)))
			return errors.Join(b.Create(ctx, pod("b"), client.DryRunAll), b.Delete(ctx, p, client.DryRunAll), b.DeleteAllOf(ctx, p, client.DryRunAll))
		})
		assert.False(b, b.pending(b.listPods))
		assert.Zero(b, b.liveReads)
	})
	onBoth(t, "a write that could not connect", setup{}, func(b *bench) {
		refused := &url.Error{Op: "Post", Err: &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}}
		b.failure, b.liveError = refused, refused
		b.must(func(ctx context.Context) error {
			assert.ErrorIs(b, b.createPod(ctx), refused)
			return b.listPods(ctx)
		})
		assert.Zero(b, b.liveReads)
	})
	onBench(t, "an object that the cache does not select", setup{selector: labels.Set{"app": "other"}}, func(b *bench) {
		b.must(b.createPod)
		assert.Zero(b, timed(func() {
			b.must(b.lister(client.InNamespace("ns")))
			b.must(b.lister(client.MatchingFields{"node": ""}))
		}))
	})
	uncached := func(o *ctrl.Options) {
		o.Client.Cache = &client.CacheOptions{DisableFor: []client.Object{&corev1.Pod{}}}
	}
	onBoth(t, "a kind that is not cached costs no extra call", setup{configure: uncached}, func(b *bench) {
		p := pod("a")
		b.must(func(ctx context.Context) error {
			return errors.Join(b.Create(ctx, p), b.Get(ctx, keyA, p), b.Delete(ctx, p), client.IgnoreNotFound(b.Get(ctx, keyA, p)), b.listPods(ctx))
		})
		time.Sleep(2 * time.Hour)
		assert.Equal(b, 3, b.calls)
		assert.Zero(b, b.liveReads)
	})
}

func TestNoWriteHoldsAReadUpForEver(t *testing.T) {
	onBoth(t, "a delete by a dry-run client", setup{configure: func(o *ctrl.Options) { o.Client.DryRun = ptr.To(true) }}, func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error { return errors.Join(b.Delete(ctx, p), b.listPods(ctx)) })
	})
	onBoth(t, "a write that a restore of etcd undoes", setup{}, func(b *bench) {
		p := b.existing()
		backup := p.DeepCopy()
		b.must(func(ctx context.Context) error { return b.Patch(ctx, p, relabel) })
		b.server.pods[keyA], b.server.version = backup, 101
		assert.Equal(b, 250*ms, timed(func() { b.must(b.listPods) }))
	})
	dropUID := func(o *ctrl.Options) {
		o.Cache.DefaultTransform = func(obj any) (any, error) { obj.(client.Object).SetUID(""); return obj, nil }
	}
	onBoth(t, "a Transform that drops the UID", setup{configure: dropUID}, func(b *bench) {
		b.flow(ms)
		p := pod("a")
		b.must(func(ctx context.Context) error { return errors.Join(b.Create(ctx, p), b.listPods(ctx)) })
		b.must(func(ctx context.Context) error {
			return errors.Join(b.Delete(ctx, p), b.server.Create(ctx, pod("a")), b.listPods(ctx))
		})
	})
	onBoth(t, "an object that is deleted before the cache lists anew", setup{}, func(b *bench) {
		b.must(b.createPod)
		require.NoError(b, b.server.Delete(b.Context(), pod("a")))
		assert.Equal(b, 250*ms, timed(func() { b.must(b.listPods) }))
	})
	onBoth(t, "a patch that takes the object out of the cache", setup{selector: onlyWeb}, func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error { return errors.Join(b.listPods(ctx), b.Patch(ctx, p, relabel)) })
		b.catchUp()
		assert.Zero(b, timed(func() { b.must(b.listPods) }))
	})

	hidden := setup{bare: true, selector: labels.Set{"app": "other"}}
	for name, lifetime := range map[string]time.Duration{"a": 5 * time.Minute, "": time.Hour} {
		onBench(t, fmt.Sprint("an object that the cache filters out, for ", lifetime), hidden, func(b *bench) {
			b.must(func(ctx context.Context) error { return errors.Join(b.listPods(ctx), b.Create(ctx, pod(name))) })
			time.Sleep(lifetime - ms)
			assert.True(b, b.pending(b.listPods))
			time.Sleep(2 * ms)
			assert.False(b, b.pending(b.listPods))
		})
	}
	onBench(t, "or until it shows a later version of another", hidden, func(b *bench) {
		b.must(b.createPod)
		other := pod("b")
		other.Labels["app"] = "other"
		require.NoError(b, b.server.Create(b.Context(), other))
		b.catchUp()
		b.must(b.lister(client.MatchingLabels(onlyWeb)))
	})
	unlike := setup{selector: hidden.selector, configure: func(o *ctrl.Options) { o.Cache.DefaultLabelSelector = nil }}
	onBench(t, "or for 2s after that, if the options say that the cache holds it", unlike, func(b *bench) {
		ctx, other := b.plainReconcile(), pod("b")
		other.Labels["app"] = "other"
		require.NoError(b, errors.Join(b.createPod(ctx), b.server.Create(ctx, other)))
		b.catchUp()
		names, took := b.names(ctx)
		assert.Equal(b, []string{"b"}, names)
		assert.InDelta(b, 2050*ms, took, float64(50*ms))
	})
	elsewhere := func(o *ctrl.Options) { o.Cache.DefaultNamespaces = map[string]cache.Config{"elsewhere": {}} }
	onBoth(t, "a write outside the cache's namespaces", setup{configure: elsewhere}, func(b *bench) {
		b.must(b.createPod)
		assert.Zero(b, timed(func() { b.must(b.listPods) }))
		assert.Zero(b, b.liveReads)
	})
	onBench(t, "a stalled watch, for an hour", setup{}, func(b *bench) {
		b.must(b.createPod)
		time.Sleep(time.Hour - ms)
		assert.True(b, b.pending(b.listPods))
		time.Sleep(2 * ms)
		assert.False(b, b.pending(b.listPods))
	})
}

func TestAWriteWhoseOutcomeIsUnknown(t *testing.T) {
	fail100 := func(ctx context.Context, b *bench) {
		for i := range 100 {
			b.failure = errUnavailable
			require.Error(b, b.Create(ctx, pod(strconv.Itoa(i))))
		}
	}
	onBoth(t, "fails a read within 3s under Reconciler", setup{}, func(b *bench) {
		b.must(func(ctx context.Context) error { fail100(ctx, b); return nil })
		b.liveError = errHang
		assert.Equal(b, 3*time.Second, timed(func() { assert.True(b, b.pending(b.listPods)) }))
		b.liveError = nil
		time.Sleep(5 * time.Second)
		b.must(b.listPods)
	})
	for _, liveError := range []error{errHang, errUnavailable} {
		onBench(t, "and without it: "+liveError.Error(), setup{}, func(b *bench) {
			ctx := b.plainReconcile()
			fail100(ctx, b)
			b.liveError = liveError
			assert.Equal(b, 3*time.Second, timed(func() { assert.True(b, isPending(b.listPods(ctx))) }))
			assert.NoError(b, b.lister(client.MatchingLabels{"app": "other"})(ctx))
		})
	}
	for _, liveError := range []error{errForbidden, errors.New("an empty namespace may not be set when a resource name is provided")} {
		onBoth(t, "is ignored after "+liveError.Error(), setup{}, func(b *bench) {
			b.liveError = liveError
			assert.Zero(b, timed(func() { b.must(func(ctx context.Context) error { fail100(ctx, b); return b.listPods(ctx) }) }))
		})
	}
	onBoth(t, "is settled by a later write", setup{}, func(b *bench) {
		b.failure, b.liveError = errUnavailable, errHang
		b.flow(0)
		b.must(func(ctx context.Context) error {
			_ = b.createPod(ctx)
			return errors.Join(b.createPod(ctx), b.listPods(ctx))
		})
	})
}

func TestAFailedCreateKeepsItsName(t *testing.T) {
	lose := func(b *bench, p *corev1.Pod) {
		b.failure, b.lands = io.ErrUnexpectedEOF, true
		require.Error(b, b.Create(b.Context(), p))
		require.Empty(b, p.Name)
	}
	// again loses the reply to a create, makes it again, and reports whether that
	// gave the same object.
	again := func(b *bench, between func()) bool {
		lose(b, pod(""))
		between()
		p := pod("")
		require.NoError(b, b.Create(b.Context(), p))
		assert.Equal(b, b.server.pods[client.ObjectKeyFromObject(p)].UID, p.UID)
		return p.Name == b.sent[0]
	}
	onBoth(t, "after any error", setup{}, func(b *bench) {
		child := pod("")
		child.GenerateName = strings.Repeat("x", 70)
		for _, b.failure = range []error{apierrors.NewBadRequest("no"), apierrors.NewInternalError(errBoom)} {
			require.Error(b, b.Create(b.Context(), child))
		}
		require.NoError(b, errors.Join(b.Create(b.Context(), child), b.Create(b.Context(), pod(""))))
		assert.Len(b, child.Name, 63)
		assert.Equal(b, []string{child.Name, child.Name, child.Name}, b.sent[:3])
		assert.Regexp(b, `^web-\w{5}$`, b.sent[3])
	})
	onBoth(t, "and succeeds if it has landed", setup{}, func(b *bench) {
		assert.True(b, again(b, func() { time.Sleep(20*time.Minute - ms) }))
		assert.Len(b, b.server.pods, 1)
	})
	onBoth(t, "even without permission to get", setup{}, func(b *bench) {
		b.liveError = errForbidden
		b.must(b.listPods)
		lose(b, pod(""))
		assert.True(b, apierrors.IsAlreadyExists(b.Create(b.Context(), pod(""))))
		b.catchUp()
		assert.NoError(b, b.Create(b.Context(), pod("")))
		assert.Len(b, b.server.pods, 1)
	})
	onBoth(t, "only for an identical object", setup{}, func(b *bench) {
		replica := pod("")
		replica.Labels["role"] = "replica"
		assert.True(b, again(b, func() { require.NoError(b, b.Create(b.Context(), replica)) }))
		assert.Equal(b, "replica", replica.Labels["role"])
		assert.Len(b, b.server.pods, 2)
	})
	onBoth(t, "for 20 minutes", setup{}, func(b *bench) {
		assert.False(b, again(b, func() { time.Sleep(20*time.Minute + ms) }))
	})
	onBoth(t, "until a read returns it", setup{}, func(b *bench) {
		assert.False(b, again(b, func() { b.catchUp(); b.must(b.listPods) }))
	})
	onBoth(t, "unless it is terminating", setup{}, func(b *bench) {
		assert.False(b, again(b, func() {
			p := b.server.pods[client.ObjectKey{Namespace: "ns", Name: b.sent[0]}].DeepCopy()
			p.Finalizers = []string{finalizer}
			require.NoError(b, errors.Join(b.server.Update(b.Context(), p), b.server.Delete(b.Context(), p)))
		}))
	})
	onBoth(t, "also when client-go has repeated the call", setup{}, func(b *bench) {
		b.failure, b.lands = apierrors.NewAlreadyExists(pods, ""), true
		require.NoError(b, b.Create(b.Context(), pod("")))
		assert.Len(b, b.server.pods, 1)
	})
}

func TestADeleteIsShown(t *testing.T) {
	replace := func(b *bench) {
		p := pod("a")
		require.NoError(b, b.server.Create(b.Context(), p))
		b.catchUp()
		require.NoError(b, b.server.Patch(b.Context(), p, relabel)) // so that asking the server does not settle it
	}
	onBoth(t, "by a deletion timestamp", setup{}, func(b *bench) {
		p := b.existing(finalizer)
		b.must(func(ctx context.Context) error { return b.Delete(ctx, p) })
		b.catchUp()
		assert.False(b, b.pending(b.listPods))
	})
	onBoth(t, "by a successor", setup{}, func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error { return b.Delete(ctx, p) })
		replace(b)
		assert.False(b, b.pending(b.listPods))
	})
	onBoth(t, "but not without a UID", setup{}, func(b *bench) {
		b.existing()
		b.must(func(ctx context.Context) error { return b.Delete(ctx, pod("a")) })
		replace(b)
		assert.True(b, b.pending(b.listPods))
	})
	onBoth(t, "nor by a predecessor", setup{}, func(b *bench) {
		old, p := b.existing(), pod("a")
		b.must(func(ctx context.Context) error {
			return errors.Join(b.Delete(ctx, old), b.Create(ctx, p), b.Delete(ctx, p))
		})
		assert.True(b, b.pending(b.listPods))
	})
	onBoth(t, "and an object that the cache had not heard of does not reappear", setup{}, func(b *bench) {
		b.must(func(ctx context.Context) error { return errors.Join(b.createPod(ctx), b.Delete(ctx, pod("a"))) })
		assert.False(b, b.pending(b.listPods))
		time.Sleep(time.Minute)
		b.deliver(1)
		assert.True(b, b.pending(b.listPods))
		b.catchUp()
		assert.False(b, b.pending(b.listPods))
	})
}

func TestWrappingTwiceDoesNoHarm(t *testing.T) {
	onBoth(t, "around a field owner", setup{}, func(b *bench) {
		b.Client = ctrlwait.Client(client.WithFieldOwner(b.Client, "test"), b.server)
		b.must(b.createPod)
		assert.Equal(b, 2*time.Second, timed(func() { assert.True(b, b.pending(b.listPods)) }))
		b.catchUp()
		b.must(b.listPods)
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestWritesThatTheCacheShowsHoldNoMemory(t *testing.T) {
	onBoth(t, "50,000 creates", setup{}, func(b *bench) {
		b.must(b.listPods)
		b.flow(0)
		// The server and the caches end as they began, so what is left is the client's.
		before := liveHeap()
		for i := range 50_000 {
			p := pod(strconv.Itoa(i))
			require.NoError(b, b.Create(b.Context(), p))
			synctest.Wait()
			if i == 49_999 {
				require.NoError(b, b.Get(b.Context(), client.ObjectKeyFromObject(p), p))
			}
			require.NoError(b, b.server.Delete(b.Context(), p))
		}
		time.Sleep(5 * time.Second)
		held := liveHeap() - before
		b.Logf("%d kB held", held>>10)
		assert.Less(b, held, int64(5<<20))
	})
}

func TestItWorksWithTheFakeClient(t *testing.T) {
	f := fake.NewClientBuilder().Build()
	c := ctrlwait.Client(f, f)
	var step func(context.Context, *corev1.Pod) error
	r := ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		p := pod("a")
		if err := c.Get(ctx, client.ObjectKeyFromObject(p), p); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, step(ctx, p)
	}))
	create := func(ctx context.Context, _ *corev1.Pod) error { return c.Create(ctx, pod("a")) }
	update := func(ctx context.Context, p *corev1.Pod) error { return c.Update(ctx, p) }
	for i, s := range []func(context.Context, *corev1.Pod) error{
		create, update,
		func(ctx context.Context, p *corev1.Pod) error { // somebody else replaces it
			return errors.Join(update(ctx, p), f.Delete(ctx, p), f.Create(ctx, pod("a")))
		},
		func(ctx context.Context, p *corev1.Pod) error { return c.Delete(ctx, p) },
		func(ctx context.Context, p *corev1.Pod) error { return errors.Join(create(ctx, p), f.Delete(ctx, p)) },
		create, update,
	} {
		step = s
		result, err := r.Reconcile(t.Context(), ctrl.Request{})
		require.NoError(t, err, i)
		require.Zero(t, result, i)
	}
}

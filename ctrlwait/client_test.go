package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// A bench is a fake server of Pods, with a typed and a metadata cache that show
// only what they are told to, in virtual time.
type bench struct {
	*testing.T
	client.Client
	server          client.WithWatch
	typed, metadata client.Reader
	reconciler      reconcile.Reconciler
	body            func(context.Context) error

	failure   error // of the next create or patch
	lands     bool  // which is made nevertheless
	sent      []string
	liveReads int
}

func onBench(t *testing.T, name string, f func(*bench)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { f(newBench(t)) }) })
}

func newBench(t *testing.T) *bench {
	b := &bench{T: t, server: fake.NewClientBuilder().WithGlobalResourceVersionCounter().Build()}
	b.catchUp()
	cache := func(obj any) client.Reader {
		if strings.Contains(fmt.Sprintf("%T", obj), "PartialObjectMetadata") {
			return b.metadata
		}
		return b.typed
	}
	write := func(send func() error) error {
		failure := b.failure
		if b.failure = nil; failure == nil || b.lands {
			return errors.Join(send(), failure)
		}
		return failure
	}
	b.Client = ctrlwait.Client(interceptor.NewClient(b.server, interceptor.Funcs{
		Get: func(ctx context.Context, _ client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
			return cache(obj).Get(ctx, key, obj)
		},
		List: func(ctx context.Context, _ client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			return cache(list).List(ctx, list, opts...)
		},
		Create: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.CreateOption) error {
			b.sent = append(b.sent, obj.GetName())
			if b.failure != nil {
				obj = obj.DeepCopyObject().(client.Object) // no reply reaches the caller
			}
			obj.SetUID(types.UID(fmt.Sprint("uid", len(b.sent))))
			return write(func() error { return c.Create(ctx, obj, opts...) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
			return write(func() error { return c.Patch(ctx, obj, patch, opts...) })
		},
	}), interceptor.NewClient(b.server, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
			b.liveReads++
			return c.Get(ctx, key, obj)
		},
	}))
	b.reconciler = ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, b.body(ctx) }))
	return b
}

func (b *bench) snapshot() client.Reader {
	var pods corev1.PodList
	require.NoError(b, b.server.List(b.Context(), &pods))
	return fake.NewClientBuilder().WithLists(&pods).Build()
}

func (b *bench) catchUp() { b.typed = b.snapshot(); b.metadata = b.typed }

func (b *bench) reconcileAs(name string, body func(context.Context) error) (ctrl.Result, error) {
	b.body = body
	return b.reconciler.Reconcile(b.Context(), ctrl.Request{NamespacedName: client.ObjectKey{Name: name}})
}

func (b *bench) reconcile(body func(context.Context) error) (ctrl.Result, error) {
	return b.reconcileAs("web", body)
}

func (b *bench) must(body func(context.Context) error) {
	b.Helper()
	result, err := b.reconcile(body)
	require.NoError(b, err)
	require.Zero(b, result)
}

func (b *bench) listPods(ctx context.Context) error { return b.List(ctx, &corev1.PodList{}) }

// pending reports whether a reconcile that only reads has to wait.
func (b *bench) pending(read func(context.Context) error) (pending bool) {
	b.Helper()
	_, _ = b.reconcile(func(ctx context.Context) error {
		err := read(ctx)
		_, pending = errors.AsType[*ctrlwait.PendingError](err)
		require.True(b, pending || client.IgnoreNotFound(err) == nil, err)
		return err
	})
	return pending
}

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, GenerateName: "web-", Labels: map[string]string{"app": "web"}}}
}

func (b *bench) createPod(ctx context.Context) error { return b.Create(ctx, pod("a")) }

// existing returns a Pod that the server and the caches have.
func (b *bench) existing(finalizers ...string) *corev1.Pod {
	p := pod("a")
	p.UID, p.Finalizers = "old", finalizers
	require.NoError(b, b.server.Create(b.Context(), p))
	b.catchUp()
	return p
}

var relabel = client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"app":"other"}}}`))

func TestEveryWriteIsPendingUntilTheCacheShowsIt(t *testing.T) {
	owner := client.FieldOwner("test")
	for name, write := range map[string]func(context.Context, *bench, *corev1.Pod) error{
		"Create": func(ctx context.Context, b *bench, _ *corev1.Pod) error { return b.Create(ctx, pod("")) },
		"Update": func(ctx context.Context, b *bench, p *corev1.Pod) error { return b.Update(ctx, p) },
		"Patch":  func(ctx context.Context, b *bench, p *corev1.Pod) error { return b.Patch(ctx, p, relabel) },
		"Apply": func(ctx context.Context, b *bench, _ *corev1.Pod) error {
			return b.Apply(ctx, corev1ac.Pod("a", "ns").WithLabels(map[string]string{"x": "y"}), owner)
		},
		"Delete":         func(ctx context.Context, b *bench, p *corev1.Pod) error { return b.Delete(ctx, p) },
		"Delete by name": func(ctx context.Context, b *bench, _ *corev1.Pod) error { return b.Delete(ctx, pod("a")) },
		"Status.Update":  func(ctx context.Context, b *bench, p *corev1.Pod) error { return b.Status().Update(ctx, p) },
		"Status.Patch": func(ctx context.Context, b *bench, p *corev1.Pod) error {
			return b.Status().Patch(ctx, p, client.RawPatch(types.MergePatchType, []byte(`{"status":{"phase":"Running"}}`)))
		},
		"Status.Apply": func(ctx context.Context, b *bench, _ *corev1.Pod) error {
			return b.Status().Apply(ctx, corev1ac.Pod("a", "ns").WithStatus(corev1ac.PodStatus().WithPhase("Running")), owner)
		},
		"an eviction": func(ctx context.Context, b *bench, p *corev1.Pod) error {
			return b.SubResource("eviction").Create(ctx, p, &policyv1.Eviction{})
		},
		"a patch whose reply is lost": func(ctx context.Context, b *bench, p *corev1.Pod) error {
			b.failure, b.lands = io.ErrUnexpectedEOF, true
			assert.Error(b, b.Patch(ctx, p, relabel))
			return nil
		},
	} {
		onBench(t, name, func(b *bench) {
			p := b.existing()
			b.must(func(ctx context.Context) error { return errors.Join(write(ctx, b, p), b.listPods(ctx)) })
			assert.True(b, b.pending(b.listPods))

			result, err := b.reconcileAs("other", b.listPods)
			assert.NoError(b, err)
			assert.Zero(b, result, "another request is not held up")
			assert.NoError(b, b.listPods(b.Context()), "nor is a read outside a reconcile")

			b.typed = b.snapshot()
			assert.False(b, b.pending(b.listPods))
			asMetadata := func(ctx context.Context) error {
				return b.List(ctx, &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}})
			}
			assert.True(b, b.pending(asMetadata), "each representation has its own cache")
			b.catchUp()
			assert.False(b, b.pending(asMetadata))
		})
	}
}

func TestOnlyAReadThatCoversAWriteWaits(t *testing.T) {
	onBench(t, "create", func(b *bench) {
		b.must(b.createPod)
		list := func(opts ...client.ListOption) bool {
			return b.pending(func(ctx context.Context) error { return b.List(ctx, &corev1.PodList{}, opts...) })
		}
		get := func(name string, into client.Object) bool {
			return b.pending(func(ctx context.Context) error {
				return b.Get(ctx, client.ObjectKey{Namespace: "ns", Name: name}, into)
			})
		}
		assert.True(b, list(client.InNamespace("ns"), client.MatchingLabels{"app": "web"}))
		assert.False(b, list(client.InNamespace("elsewhere")))
		assert.False(b, list(client.MatchingLabels{"app": "other"}))
		assert.True(b, get("a", &corev1.Pod{}))
		assert.False(b, get("b", &corev1.Pod{}))
		assert.False(b, get("a", &corev1.Secret{}))
	})
	onBench(t, "a patch of the labels covers the old and the new", func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error { return b.Patch(ctx, p, relabel) })
		for app, want := range map[string]bool{"web": true, "other": true, "third": false} {
			assert.Equal(b, want, b.pending(func(ctx context.Context) error {
				return b.List(ctx, &corev1.PodList{}, client.MatchingLabels{"app": app})
			}), app)
		}
	})
}

func TestWhatIsNotRecorded(t *testing.T) {
	onBench(t, "dry runs and rejected writes", func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error {
			assert.True(b, apierrors.IsAlreadyExists(b.createPod(ctx)))
			assert.ErrorIs(b, b.DeleteAllOf(ctx, p), wait.ErrInvalid)
			return errors.Join(b.Create(ctx, pod("b"), client.DryRunAll), b.Delete(ctx, p, client.DryRunAll), b.DeleteAllOf(ctx, p, client.DryRunAll))
		})
		assert.False(b, b.pending(b.listPods))
		assert.Zero(b, b.liveReads)
	})
	onBench(t, "calls after the reconcile has returned", func(b *bench) {
		var kept context.Context
		b.must(func(ctx context.Context) error { kept = ctx; return b.createPod(ctx) })
		require.NoError(b, errors.Join(b.listPods(kept), b.DeleteAllOf(kept, pod(""), client.InNamespace("ns")), b.Create(kept, pod("b"))))
		assert.False(b, b.pending(b.listPods))
	})
}

func TestAFailedCreateKeepsItsName(t *testing.T) {
	onBench(t, "after any error", func(b *bench) {
		child := pod("")
		child.GenerateName = strings.Repeat("x", 70)
		create := func(ctx context.Context) error { return b.Create(ctx, child) }
		for _, b.failure = range []error{apierrors.NewBadRequest("no"), apierrors.NewInternalError(errBoom)} {
			_, err := b.reconcile(create)
			require.Error(b, err)
		}
		b.must(create)
		b.must(func(ctx context.Context) error { return b.Create(ctx, pod("")) })
		assert.Len(b, child.Name, 63)
		assert.Equal(b, []string{child.Name, child.Name, child.Name}, b.sent[:3])
		assert.Regexp(b, `^web-\w{5}$`, b.sent[3])
	})
	onBench(t, "and waits if it has landed", func(b *bench) {
		create := func(ctx context.Context) error { return b.Create(ctx, pod("")) }
		b.failure, b.lands = io.ErrUnexpectedEOF, true
		_, _ = b.reconcile(create)
		assert.True(b, b.pending(create))
		assert.True(b, b.pending(b.listPods))
		b.catchUp()
		b.must(create)
		assert.Equal(b, b.sent[0], b.sent[1])
		assert.NotEqual(b, b.sent[0], b.sent[2])
	})
	onBench(t, "until a read shows it", func(b *bench) {
		b.failure, b.lands = io.ErrUnexpectedEOF, true
		_, _ = b.reconcile(func(ctx context.Context) error { return b.Create(ctx, pod("")) })
		b.catchUp()
		b.must(func(ctx context.Context) error { return errors.Join(b.listPods(ctx), b.Create(ctx, pod(""))) })
	})
}

func TestADeleteIsShown(t *testing.T) {
	replace := func(b *bench) {
		p := pod("a")
		p.UID = "new"
		require.NoError(b, b.server.Create(b.Context(), p))
		b.catchUp()
		require.NoError(b, b.server.Update(b.Context(), p)) // so that asking the server does not settle it
	}
	onBench(t, "by a deletion timestamp", func(b *bench) {
		p := b.existing(finalizer)
		b.must(func(ctx context.Context) error { return b.Delete(ctx, p) })
		b.catchUp()
		assert.False(b, b.pending(b.listPods))
	})
	onBench(t, "by a successor", func(b *bench) {
		p := b.existing()
		b.must(func(ctx context.Context) error { return b.Delete(ctx, p) })
		replace(b)
		assert.False(b, b.pending(b.listPods))
	})
	onBench(t, "but not without a UID", func(b *bench) {
		b.existing()
		b.must(func(ctx context.Context) error { return b.Delete(ctx, pod("a")) })
		replace(b)
		assert.True(b, b.pending(b.listPods))
	})
	onBench(t, "nor by a predecessor", func(b *bench) {
		old, p := b.existing(), pod("a")
		b.must(func(ctx context.Context) error {
			return errors.Join(b.Delete(ctx, old), b.Create(ctx, p), b.Delete(ctx, p))
		})
		assert.True(b, b.pending(b.listPods))
	})
	onBench(t, "and an object that the cache had not heard of does not reappear", func(b *bench) {
		var between client.Reader
		b.must(func(ctx context.Context) error {
			err := b.createPod(ctx)
			between = b.snapshot()
			return errors.Join(err, b.Delete(ctx, pod("a")))
		})
		assert.False(b, b.pending(b.listPods))
		b.typed = between
		assert.True(b, b.pending(b.listPods))
		b.catchUp()
		assert.False(b, b.pending(b.listPods))
	})
}

func TestThePaceOfWaiting(t *testing.T) {
	onBench(t, "half the age, then an error", func(b *bench) {
		b.must(b.createPod)
		start := time.Now()
		for _, c := range [][2]time.Duration{{0, 20 * ms}, {time.Second, 500 * ms}, {time.Second + ms, 500*ms + ms/2}, {29 * time.Second, 5 * time.Second}} {
			time.Sleep(c[0] - time.Since(start))
			result, err := b.reconcile(b.listPods)
			require.NoError(b, err)
			assert.Equal(b, ctrl.Result{RequeueAfter: c[1]}, result)
		}
		assert.Equal(b, 3, b.liveReads, "the server is asked with backoff")

		time.Sleep(time.Second)
		_, err := b.reconcile(b.listPods)
		assert.EqualError(b, err, "the cache does not show the write to Pod ns/a after 30s: its watch may be stalled, or the cache may filter the object out")
	})
	onBench(t, "the queue's backoff never outlasts the record", func(b *bench) {
		b.must(b.createPod)
		for start, backoff := time.Now(), 5*ms; time.Since(start) < 3*time.Hour; {
			result, err := b.reconcile(b.listPods)
			require.True(b, err != nil || result.RequeueAfter > 0, "the record is lost after %v", time.Since(start))
			if backoff *= 2; err == nil {
				backoff = 5 * ms
			}
			time.Sleep(max(backoff, result.RequeueAfter))
		}
	})
	onBench(t, "an idle record is dropped", func(b *bench) {
		b.must(b.createPod)
		time.Sleep(14 * time.Minute)
		assert.True(b, b.pending(b.listPods))
		time.Sleep(15 * time.Minute)
		_, _ = b.reconcileAs("other", b.listPods)
		assert.False(b, b.pending(b.listPods))
	})
	onBench(t, "after a failure, by the queue's backoff", func(b *bench) {
		_, err := b.reconcile(func(ctx context.Context) error { return errors.Join(b.createPod(ctx), errBoom) })
		require.ErrorIs(b, err, errBoom)
		for range 8 {
			result, err := b.reconcile(b.listPods)
			require.NoError(b, err)
			assert.Equal(b, ctrl.Result{Requeue: true}, result) //nolint:staticcheck // as Reconciler says
		}
		result, err := b.reconcile(b.listPods)
		require.NoError(b, err)
		assert.Equal(b, ctrl.Result{RequeueAfter: 20 * ms}, result, "but not for ever, since each wait doubles it")
	})
}

func TestAPendingErrorHidesNoOther(t *testing.T) {
	young, old := &ctrlwait.PendingError{After: time.Second}, &ctrlwait.PendingError{Age: 1, After: 2 * time.Second}
	for err, after := range map[*error]time.Duration{
		new(fmt.Errorf("listing: %w", young)):                        time.Second,
		new(errors.Join(young, old)):                                 2 * time.Second,
		new(error(utilerrors.NewAggregate([]error{young}))):          time.Second,
		new(errors.Join(young, errBoom)):                             0,
		new(error(utilerrors.NewAggregate([]error{young, errBoom}))): 0,
	} {
		result, got := newBench(t).reconcile(func(context.Context) error { return *err })
		assert.Equal(t, after, result.RequeueAfter, *err)
		assert.Equal(t, after == 0, got != nil, *err)
	}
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

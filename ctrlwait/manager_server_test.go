package ctrlwait_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// manage starts a manager from NewManager, with no controller.
func (c *cluster) manage(configure func(*ctrl.Options)) (mgr ctrl.Manager) {
	c.newManager = ctrlwait.NewManager
	c.start(configure, func(m ctrl.Manager) error { mgr = m; return nil })
	return mgr
}

// inReconcile runs f under Reconciler, and returns its error.
func inReconcile(ctx context.Context, f body) (err error) {
	_, _ = ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		err = f(ctx)
		return ctrl.Result{}, err
	})).Reconcile(ctx, ctrl.Request{})
	return err
}

func (c *cluster) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.namespace, Name: name}
}

func (c *cluster) newPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: c.named(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
}

func (c *cluster) newDeployment() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: c.named("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels.Merge(onlyWeb, nil)},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(onlyWeb, nil)}, Spec: c.newPod("").Spec},
	}}
}

func TestAGetAfterACreateAlwaysFindsIt(t *testing.T) {
	c := newCluster(t)
	c.watched = "nothing"
	cl := c.manage(nil).GetClient()
	for i := range 100 {
		child := &corev1.ConfigMap{ObjectMeta: c.named(strconv.Itoa(i))}
		require.NoError(t, cl.Create(t.Context(), child))
		require.NoError(t, cl.Get(t.Context(), client.ObjectKeyFromObject(child), child))
	}
}

func TestOtherWritesArePendingUntilTheCacheShowsThem(t *testing.T) {
	t.Parallel()
	owner, running := client.FieldOwner("test"), `{"status":{"phase":"Running"}}`
	for name, write := range map[string]func(context.Context, client.Client, *corev1.Pod) error{
		"Apply": func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.Apply(ctx, corev1ac.Pod(p.Name, p.Namespace).WithLabels(map[string]string{"x": "y"}), owner)
		},
		"Status.Update": func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			p.Status.Phase = corev1.PodRunning
			return c.Status().Update(ctx, p)
		},
		"Status.Patch": func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.Status().Patch(ctx, p, client.RawPatch(types.MergePatchType, []byte(running)))
		},
		"Status.Apply": func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.Status().Apply(ctx, corev1ac.Pod(p.Name, p.Namespace).WithStatus(corev1ac.PodStatus().WithMessage("hello")), owner)
		},
		"an eviction": func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.SubResource("eviction").Create(ctx, p, &policyv1.Eviction{})
		},
		"DeleteAllOf": func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(p.Namespace))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			c.watched = "pods"
			p, cl := c.newPod("a"), c.manage(nil).GetClient()
			list := func(ctx context.Context) error { return cl.List(ctx, &corev1.PodList{}) }
			require.NoError(t, c.admin.Create(t.Context(), p))
			c.until("the cache", func() bool { return cl.Get(t.Context(), client.ObjectKeyFromObject(p), p) == nil })
			c.stall()

			_ = inReconcile(t.Context(), func(ctx context.Context) error {
				require.NoError(t, write(ctx, cl, p))
				assert.True(t, isPending(list(ctx)))
				c.resume()
				c.until("the list", func() bool { return list(ctx) == nil })
				return nil
			})
		})
	}
}

func TestAScaleIsRead(t *testing.T) {
	c := newCluster(t)
	c.watched = "deployments"
	cl := c.manage(nil).GetClient()
	d := c.newDeployment()
	key := client.ObjectKeyFromObject(d)
	require.NoError(t, c.admin.Create(t.Context(), d))
	c.until("the cache", func() bool { return cl.Get(t.Context(), key, d) == nil })
	c.stall()

	require.NoError(t, cl.SubResource("scale").Patch(t.Context(), d, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"replicas":7}}`))))

	require.NoError(t, cl.Get(t.Context(), key, d))
	assert.EqualValues(t, 7, *d.Spec.Replicas)
}

func TestTypesThatEmbedUnstructured(t *testing.T) {
	c := newCluster(t)
	cl := c.manage(func(o *ctrl.Options) { o.Client.Cache = &client.CacheOptions{Unstructured: true} }).GetClient()
	list := &struct{ unstructured.UnstructuredList }{}
	list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
	require.NoError(t, cl.List(t.Context(), list))
	c.with(func() { c.lag = 100 * ms })
	one := &struct{ unstructured.Unstructured }{}
	one.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
	child := &corev1.ConfigMap{ObjectMeta: c.named("a")}

	require.NoError(t, inReconcile(t.Context(), func(ctx context.Context) error {
		return errors.Join(cl.Create(ctx, child), cl.Get(ctx, client.ObjectKeyFromObject(child), one), cl.List(ctx, list))
	}))

	assert.Equal(t, child.UID, one.GetUID())
	assert.Len(t, list.Items, 1)
}

func TestAClusterScopedObjectMayBeGivenANamespace(t *testing.T) {
	c := newCluster(t)
	c.watched = "clusterroles"
	cl, role := c.manage(nil).GetClient(), &rbacv1.ClusterRole{ObjectMeta: c.named(c.namespace)}
	key := client.ObjectKeyFromObject(role)
	require.True(t, apierrors.IsNotFound(cl.Get(t.Context(), key, role)))
	c.stall()

	require.NoError(t, cl.Create(t.Context(), role))

	assert.NoError(t, cl.Get(t.Context(), key, role))
}

// The client must agree with the real cache about which objects that holds.
func TestTheClientKnowsWhatTheCacheHolds(t *testing.T) {
	t.Parallel()
	is := func(value string) labels.Selector { return labels.Set{"for": value}.AsSelector() }
	type namespaces = map[string]cache.Config
	for name, options := range map[string]func(here string) (cache.Options, *cache.ByObject){
		"one namespace": func(here string) (cache.Options, *cache.ByObject) {
			return cache.Options{DefaultNamespaces: namespaces{here: {}}, DefaultLabelSelector: is("a")}, nil
		},
		"the kind's label beats the default": func(string) (cache.Options, *cache.ByObject) {
			return cache.Options{DefaultLabelSelector: is("a")}, &cache.ByObject{Label: is("b")}
		},
		"but not that of a default namespace": func(here string) (cache.Options, *cache.ByObject) {
			return cache.Options{DefaultNamespaces: namespaces{here: {LabelSelector: is("a")}, cache.AllNamespaces: {}}}, &cache.ByObject{Label: is("b")}
		},
		"unless the kind names the namespace": func(here string) (cache.Options, *cache.ByObject) {
			return cache.Options{DefaultNamespaces: namespaces{here: {LabelSelector: is("a")}}}, &cache.ByObject{Label: is("b"), Namespaces: namespaces{here: {}}}
		},
		"the kind has all namespaces": func(here string) (cache.Options, *cache.ByObject) {
			return cache.Options{DefaultNamespaces: namespaces{here: {}}}, &cache.ByObject{Label: is("b"), Namespaces: namespaces{}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, elsewhere := newCluster(t), newCluster(t)
			cl := c.manage(func(o *ctrl.Options) {
				var by *cache.ByObject
				o.Cache, by = options(c.namespace)
				if by != nil {
					o.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.ConfigMap{}: *by}
				}
			}).GetClient()
			count := func(ctx context.Context) (int, error) {
				var list corev1.ConfigMapList
				err := cl.List(ctx, &list, client.MatchingLabels{"test": c.namespace})
				return len(list.Items), err
			}
			_, err := count(t.Context())
			require.NoError(t, err)
			c.with(func() { c.lag = 100 * ms })

			for _, namespace := range []string{c.namespace, elsewhere.namespace} {
				for _, value := range []string{"a", "b"} {
					child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: value, Labels: labels.Set{"for": value, "test": c.namespace}}}
					var atOnce int
					require.NoError(t, inReconcile(t.Context(), func(ctx context.Context) (err error) {
						require.NoError(t, cl.Create(ctx, child))
						atOnce, err = count(ctx)
						return err
					}))
					time.Sleep(300 * ms)
					later, err := count(t.Context())
					require.NoError(t, err)
					assert.Equal(t, later, atOnce, "%s/%s", namespace, value)
				}
			}
		})
	}
}

func TestAFieldSelectorHidesAWriteOnlyUntilTheNextEvent(t *testing.T) {
	c := newCluster(t)
	cl := c.manage(func(o *ctrl.Options) {
		o.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("metadata.name", "seen")
	}).GetClient()
	var list corev1.ConfigMapList
	require.NoError(t, cl.List(t.Context(), &list))

	require.NoError(t, inReconcile(t.Context(), func(ctx context.Context) error {
		return errors.Join(cl.Create(ctx, &corev1.ConfigMap{ObjectMeta: c.named("hidden")}), c.admin.Create(ctx, &corev1.ConfigMap{ObjectMeta: c.named("seen")}), cl.List(ctx, &list))
	}))

	assert.Len(t, list.Items, 1)
}

func TestTheCallersNewCacheAndNewClientAreKept(t *testing.T) {
	c := newCluster(t)
	cl := c.manage(func(o *ctrl.Options) {
		o.Cache.DefaultLabelSelector = labels.Set{"never": "used"}.AsSelector()
		o.NewCache = func(config *rest.Config, o cache.Options) (cache.Cache, error) {
			return cache.New(config, cache.Options{Scheme: o.Scheme, DefaultNamespaces: o.DefaultNamespaces})
		}
		o.NewClient = func(config *rest.Config, o client.Options) (client.Client, error) {
			c, err := client.New(config, o)
			return client.WithFieldOwner(c, "mine"), err
		}
	}).GetClient()
	var list corev1.ConfigMapList
	require.NoError(t, cl.List(t.Context(), &list))
	c.with(func() { c.lag = 100 * ms })

	require.NoError(t, errors.Join(cl.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: c.named("a"), Data: map[string]string{"a": "b"}}), cl.List(t.Context(), &list)))

	require.Len(t, list.Items, 1)
	assert.Equal(t, "mine", list.Items[0].ManagedFields[0].Manager)
}

func TestTheLeaseIsKeptUntilAnAsyncHasCleanedUp(t *testing.T) {
	c := newCluster(t)
	c.newManager = ctrlwait.NewManager
	holder := func() string {
		var lease coordinationv1.Lease
		assert.NoError(t, c.admin.Get(t.Context(), client.ObjectKey{Namespace: c.namespace, Name: "leader"}, &lease))
		return *lease.Spec.HolderIdentity
	}
	var a wait.Async[int]
	started, duringCleanup := make(chan struct{}), ""
	stop := c.start(func(o *ctrl.Options) {
		o.LeaderElection, o.LeaderElectionReleaseOnCancel, o.LeaderElectionNamespace, o.LeaderElectionID = true, true, c.namespace, "leader"
	}, func(mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&Widget{}).WatchesRawSource(ctrlwait.Source(&a)).
			Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				_, _, err := a.Ensure(ctx, wait.Owner{Key: req.String()}, "", func(ctx context.Context) (int, error) {
					close(started)
					<-ctx.Done()
					time.Sleep(500 * ms)
					duringCleanup = holder()
					return 0, nil
				})
				return ctrl.Result{}, err
			}))
	})
	c.create("web", WidgetSpec{})
	<-started

	stop()

	assert.NotEmpty(t, duringCleanup)
	assert.Empty(t, holder())
}

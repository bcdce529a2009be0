package ctrlwait_test

import (
	"context"
	"encoding/pem"
	"errors"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// stalledClient starts a manager whose cache has the given objects, and then
// stalls the watch of their resource.
func (c *cluster) stalledClient(resource string, configure func(*ctrl.Options), objects ...client.Object) client.Client {
	c.watched = resource
	cl := c.manage(configure).GetClient()
	for _, obj := range objects {
		require.NoError(c, c.admin.Create(c.Context(), obj))
		c.until("the cache", func() bool { return cl.Get(c.Context(), client.ObjectKeyFromObject(obj), obj) == nil })
	}
	c.stall()
	return cl
}

func (c *cluster) configMapNamed(name string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: c.named(name)}
}

func (c *cluster) countConfigMaps(from client.Reader, opts ...client.ListOption) int {
	var list corev1.ConfigMapList
	require.NoError(c, from.List(c.Context(), &list, opts...))
	return len(list.Items)
}

// inParallel calls f for each number below n, on eight goroutines.
func inParallel(t testing.TB, n int, f func(int) error) {
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for i := worker; i < n; i += 8 {
				assert.NoError(t, f(i))
			}
		})
	}
	workers.Wait()
}

func mergePatch(text string) client.Patch { return client.RawPatch(types.MergePatchType, []byte(text)) }

func TestWritesOfAPodAreReadOnTheServer(t *testing.T) {
	owner := client.FieldOwner("test")
	tests := []struct {
		name  string
		write func(context.Context, client.Client, *corev1.Pod) error
		want  string
	}{
		{name: "Apply", want: "other", write: func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.Apply(ctx, corev1ac.Pod(p.Name, p.Namespace).WithLabels(map[string]string{"app": "other"}), owner)
		}},
		{name: "Status.Update", want: "hello", write: func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			p.Status.Message = "hello"
			return c.Status().Update(ctx, p)
		}},
		{name: "Status.Patch", want: "hello", write: func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.Status().Patch(ctx, p, mergePatch(`{"status":{"message":"hello"}}`))
		}},
		{name: "Status.Apply", want: "hello", write: func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.Status().Apply(ctx, corev1ac.Pod(p.Name, p.Namespace).WithStatus(corev1ac.PodStatus().WithMessage("hello")), owner)
		}},
		{name: "an eviction", want: "terminating", write: func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.SubResource("eviction").Create(ctx, p, &policyv1.Eviction{})
		}},
		{name: "DeleteAllOf", want: "terminating", write: func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return c.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(p.Namespace))
		}},
		{name: "a force delete of a terminating Pod", want: "absent", write: func(ctx context.Context, c client.Client, p *corev1.Pod) error {
			return errors.Join(c.Delete(ctx, p), c.Get(ctx, client.ObjectKeyFromObject(p), p), c.Delete(ctx, p, client.GracePeriodSeconds(0)))
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			p := c.newPod("a")
			p.Spec.NodeName = "node" // so that it has a grace period
			cl := c.stalledClient("pods", nil, p)

			require.NoError(t, test.write(t.Context(), cl, p))

			var list corev1.PodList
			require.NoError(t, cl.List(t.Context(), &list))
			got := "absent"
			for _, p := range list.Items {
				got = appOf(&p) + p.Status.Message
			}
			assert.Equal(t, test.want, got)
		})
	}
}

func TestOtherWritesAreReadOnTheServer(t *testing.T) {
	t.Run("a scale", func(t *testing.T) {
		c := newCluster(t)
		d := c.newDeployment()
		key := client.ObjectKeyFromObject(d)
		cl := c.stalledClient("deployments", nil, d)

		require.NoError(t, cl.SubResource("scale").Patch(t.Context(), d, mergePatch(`{"spec":{"replicas":7}}`)))

		require.NoError(t, cl.Get(t.Context(), key, d))
		assert.EqualValues(t, 7, *d.Spec.Replicas)
	})
	t.Run("a Namespace that spec.finalizers holds", func(t *testing.T) {
		c := newCluster(t)
		ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: c.namespace + "-held"}}
		cl := c.stalledClient("namespaces", nil, ns)

		require.NoError(t, errors.Join(cl.Delete(t.Context(), ns), cl.Patch(t.Context(), ns, relabel)))

		var got corev1.Namespace
		require.NoError(t, cl.Get(t.Context(), client.ObjectKeyFromObject(ns), &got))
		assert.NotNil(t, got.DeletionTimestamp)
		assert.Equal(t, "other", got.Labels["app"])
	})
	t.Run("a TokenRequest causes no call", func(t *testing.T) {
		c := newCluster(t)
		account := &corev1.ServiceAccount{ObjectMeta: c.named("a")}
		cl := c.stalledClient("serviceaccounts", nil, account)
		before := c.readCount()

		require.NoError(t, cl.SubResource("token").Create(t.Context(), account, &authenticationv1.TokenRequest{}))

		require.NoError(t, cl.Get(t.Context(), client.ObjectKeyFromObject(account), account))
		assert.Equal(t, before, c.readCount())
	})
	t.Run("a cluster-scoped object that is given a namespace", func(t *testing.T) {
		c := newCluster(t)
		cl := c.stalledClient("clusterroles", nil, &rbacv1.ClusterRole{ObjectMeta: c.named(c.namespace + "-first")})
		role := &rbacv1.ClusterRole{ObjectMeta: c.named(c.namespace)}
		key := client.ObjectKeyFromObject(role)

		require.NoError(t, cl.Create(t.Context(), role))

		assert.NoError(t, cl.Get(t.Context(), key, role))
	})
	t.Run("types that embed Unstructured", func(t *testing.T) {
		c := newCluster(t)
		cl := c.manage(func(o *ctrl.Options) { o.Client.Cache = &client.CacheOptions{Unstructured: true} }).GetClient()
		list := &struct{ unstructured.UnstructuredList }{}
		list.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
		one := &struct{ unstructured.Unstructured }{}
		one.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMap"))
		require.NoError(t, cl.List(t.Context(), list))
		c.stall()
		child := c.configMapNamed("a")

		require.NoError(t, cl.Create(t.Context(), child))

		require.NoError(t, errors.Join(cl.Get(t.Context(), client.ObjectKeyFromObject(child), one), cl.List(t.Context(), list)))
		assert.Equal(t, child.UID, one.GetUID())
		assert.Len(t, list.Items, 1)
	})
	t.Run("500 deletes take few calls", func(t *testing.T) {
		c := newCluster(t)
		cl := c.manage(nil).GetClient()
		inParallel(t, 500, func(i int) error { return c.admin.Create(t.Context(), c.configMapNamed(strconv.Itoa(i))) })
		c.until("the cache", func() bool { return c.countConfigMaps(cl) == 500 })
		c.stall()
		before := c.readCount()

		inParallel(t, 500, func(i int) error { return cl.Delete(t.Context(), c.configMapNamed(strconv.Itoa(i))) })

		assert.Zero(t, c.countConfigMaps(cl))
		assert.Equal(t, 1, c.readCount()-before)
	})
	t.Run("a delete with no permission to get", func(t *testing.T) {
		c := newCluster(t)
		role := &rbacv1.Role{ObjectMeta: c.named("r"), Rules: []rbacv1.PolicyRule{{
			APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"list", "watch", "delete"},
		}}}
		binding := &rbacv1.RoleBinding{
			ObjectMeta: c.named("r"),
			RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "r"},
			Subjects:   []rbacv1.Subject{{Kind: "User", Name: c.namespace}},
		}
		require.NoError(t, errors.Join(c.admin.Create(t.Context(), role), c.admin.Create(t.Context(), binding)))
		c.user = c.namespace
		cl := c.stalledClient("configmaps", nil, c.configMapNamed("a"))
		successor := c.configMapNamed("a")

		require.NoError(t, errors.Join(cl.Delete(t.Context(), c.configMapNamed("a")), c.admin.Create(t.Context(), successor)))

		var list corev1.ConfigMapList
		require.NoError(t, cl.List(t.Context(), &list))
		require.Len(t, list.Items, 1)
		assert.Equal(t, successor.UID, list.Items[0].UID)
	})
	t.Run("a cache of TLS Secrets", func(t *testing.T) {
		c := newCluster(t)
		secret := func(name string, secretType corev1.SecretType) *corev1ac.SecretApplyConfiguration {
			return corev1ac.Secret(name, c.namespace).WithType(secretType).WithData(map[string][]byte{"tls.crt": {}, "tls.key": {}})
		}
		c.watched = "secrets"
		cl := c.manage(func(o *ctrl.Options) {
			o.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("type", string(corev1.SecretTypeTLS))
		}).GetClient()
		var list corev1.SecretList
		require.NoError(t, cl.List(t.Context(), &list))
		c.stall()

		require.NoError(t, cl.Apply(t.Context(), secret("opaque", corev1.SecretTypeOpaque), client.FieldOwner("test")))
		require.NoError(t, cl.Apply(t.Context(), secret("tls", corev1.SecretTypeTLS), client.FieldOwner("test")))

		require.NoError(t, cl.List(t.Context(), &list))
		require.Len(t, list.Items, 1)
		assert.Equal(t, "tls", list.Items[0].Name)
	})
}

// The client must agree with the real cache about which objects that holds.
func TestTheClientKnowsWhatTheCacheHoldsOnTheServer(t *testing.T) {
	is := func(value string) labels.Selector { return labels.Set{"for": value}.AsSelector() }
	only := func(by cache.ByObject) map[client.Object]cache.ByObject {
		return map[client.Object]cache.ByObject{&corev1.ConfigMap{}: by}
	}
	type namespaces = map[string]cache.Config
	tests := []struct {
		name    string
		options func(here string) cache.Options
		want    int // of an "a" and a "b", here and elsewhere
	}{
		{name: "one namespace", want: 1, options: func(here string) cache.Options {
			return cache.Options{DefaultNamespaces: namespaces{here: {}}, DefaultLabelSelector: is("a")}
		}},
		{name: "the kind's label", want: 2, options: func(string) cache.Options {
			return cache.Options{DefaultLabelSelector: is("a"), ByObject: only(cache.ByObject{Label: is("b")})}
		}},
		{name: "one namespace, and all the others", want: 3, options: func(here string) cache.Options {
			return cache.Options{DefaultNamespaces: namespaces{here: {LabelSelector: is("a")}, cache.AllNamespaces: {}}}
		}},
		{name: "the kind has all namespaces", want: 4, options: func(here string) cache.Options {
			return cache.Options{DefaultNamespaces: namespaces{here: {}}, ByObject: only(cache.ByObject{Namespaces: namespaces{}})}
		}},
		{name: "a field selector on the namespace", want: 2, options: func(here string) cache.Options {
			return cache.Options{DefaultFieldSelector: fields.OneTermNotEqualSelector("metadata.namespace", here)}
		}},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t)
			mgr := c.manage(func(o *ctrl.Options) { o.Cache = test.options(c.namespace) })
			ours := client.MatchingLabels{"test": c.namespace}
			require.Zero(t, c.countConfigMaps(mgr.GetClient(), ours))
			c.stall()

			for _, namespace := range []string{c.namespace, newCluster(t).namespace} {
				for _, name := range []string{"a", "b"} {
					meta := metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels.Set{"for": name, "test": c.namespace}}
					require.NoError(t, mgr.GetClient().Create(t.Context(), &corev1.ConfigMap{ObjectMeta: meta}))
				}
			}

			assert.Equal(t, test.want, c.countConfigMaps(mgr.GetClient(), ours))
			c.resume()
			c.until("the cache", func() bool { return c.countConfigMaps(mgr.GetCache(), ours) == test.want })
		})
	}
}

func TestAMapFunctionIsNotHeldUpOnTheServer(t *testing.T) {
	const secrets = 3000
	c := newCluster(t)
	c.newManager = ctrlwait.NewManager
	c.watched = "widgets"
	c.delay(200 * ms)
	w := c.create("web", WidgetSpec{})
	inParallel(t, secrets, func(i int) error {
		return c.admin.Create(t.Context(), &corev1.Secret{ObjectMeta: c.named(strconv.Itoa(i))})
	})
	var mapped atomic.Int32

	c.start(nil, func(mgr ctrl.Manager) error {
		cl := mgr.GetClient()
		keepPatching := reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
			change := mergePatch(`{"status":{"checkpoint":"` + time.Now().String() + `"}}`)
			return ctrl.Result{RequeueAfter: 20 * ms}, cl.Status().Patch(ctx, w, change)
		})
		listWidgets := handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []ctrl.Request {
			for c.written(patch) == 0 && ctx.Err() == nil {
				time.Sleep(ms)
			}
			assert.NoError(t, cl.List(ctx, &WidgetList{}))
			mapped.Add(1)
			return nil
		})
		return errors.Join(
			ctrl.NewControllerManagedBy(mgr).For(&Widget{}).Complete(keepPatching),
			ctrl.NewControllerManagedBy(mgr).Named("mapper").Watches(&corev1.Secret{}, listWidgets).Complete(keepPatching),
		)
	})

	c.until("every Secret to be mapped", func() bool { return mapped.Load() == secrets })
}

func TestAWebhookIsNotHeldUpOnTheServer(t *testing.T) {
	c := newCluster(t)
	cl := c.stalledClient("configmaps", nil, c.configMapNamed("first"))
	var listed atomic.Int32
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(context.Context, admission.Request) admission.Response {
		listed.Store(int32(c.countConfigMaps(cl)))
		return admission.Allowed("")
	})})
	defer server.Close()
	webhook := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: c.named(c.namespace), Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "count.example.com",
		ClientConfig: admissionv1.WebhookClientConfig{
			URL:      &server.URL,
			CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		},
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create},
			Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"configmaps"}},
		}},
		NamespaceSelector:       &metav1.LabelSelector{MatchLabels: labels.Set{corev1.LabelMetadataName: c.namespace}},
		SideEffects:             ptr.To(admissionv1.SideEffectClassNone),
		TimeoutSeconds:          ptr.To[int32](1),
		AdmissionReviewVersions: []string{"v1"},
	}}}
	require.NoError(t, c.admin.Create(t.Context(), webhook))
	defer func() { assert.NoError(t, c.admin.Delete(t.Context(), webhook)) }()
	c.until("the webhook", func() bool {
		return c.admin.Create(t.Context(), c.configMapNamed("probe"), client.DryRunAll) == nil && listed.Load() > 0
	})

	for i := range 5 {
		require.NoError(t, cl.Create(t.Context(), c.configMapNamed(strconv.Itoa(i))))
		assert.EqualValues(t, 1+i, listed.Load())
	}
}

func TestTheLeaseIsKeptUntilAnAsyncHasCleanedUpOnTheServer(t *testing.T) {
	c := newCluster(t)
	c.newManager = ctrlwait.NewManager
	holder := func() string {
		var lease coordinationv1.Lease
		assert.NoError(t, c.admin.Get(t.Context(), client.ObjectKey{Namespace: c.namespace, Name: "leader"}, &lease))
		return *lease.Spec.HolderIdentity
	}
	var a wait.Async[int]
	var duringCleanup string
	started := make(chan struct{})
	cleanUpSlowly := func(ctx context.Context) (int, error) {
		close(started)
		<-ctx.Done()
		time.Sleep(500 * ms)
		duringCleanup = holder()
		return 0, nil
	}
	stop := c.start(func(o *ctrl.Options) {
		o.LeaderElection = true
		o.LeaderElectionReleaseOnCancel = true
		o.LeaderElectionNamespace = c.namespace
		o.LeaderElectionID = "leader"
	}, func(mgr ctrl.Manager) error {
		return ctrl.NewControllerManagedBy(mgr).For(&Widget{}).WatchesRawSource(ctrlwait.Source(&a)).
			Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				_, _, err := a.Ensure(ctx, wait.Owner{Key: req.String()}, "", cleanUpSlowly)
				return ctrl.Result{}, err
			}))
	})
	c.create("web", WidgetSpec{})
	<-started

	stop()

	assert.NotEmpty(t, duringCleanup)
	assert.Empty(t, holder())
}

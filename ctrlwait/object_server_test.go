package ctrlwait_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

var (
	brief   = wait.Policy{Interval: 10 * ms, Attempts: 3}
	patient = wait.Policy{Interval: 10 * ms, Timeout: time.Minute}
)

func (c *cluster) failNextGets(codes ...int) {
	for _, code := range codes {
		c.with(func() {
			c.onGet = append(c.onGet, func(*http.Request) (*http.Response, error) { return reply(code), nil })
		})
	}
}

func (c *cluster) plainClient() client.Client {
	cl, err := client.New(c.config(), client.Options{})
	require.NoError(c, err)
	return cl
}

type deploymentGetter = func(context.Context) (*appsv1.Deployment, error)

func TestWaitingForAnObjectOnTheServer(t *testing.T) {
	t.Run("a clientset", func(t *testing.T) {
		c := newCluster(t)
		deployments := kubernetes.NewForConfigOrDie(c.config()).AppsV1().Deployments(c.namespace)
		followDeployment(c, func(ctx context.Context) (*appsv1.Deployment, error) {
			return deployments.Get(ctx, "web", metav1.GetOptions{})
		})
	})
	t.Run("Getter", func(t *testing.T) {
		c := newCluster(t)
		followDeployment(c, ctrlwait.Getter(c.plainClient(), c.newDeployment()))
	})
}

// followDeployment waits for each step in the life of a Deployment.
func followDeployment(c *cluster, get deploymentGetter) {
	ctx := c.Context()
	c.watched = "deployments"
	d := c.newDeployment()
	d.Finalizers = []string{finalizer}

	_, err := ctrlwait.ForObject(ctx, brief, get, always)
	assert.ErrorContains(c, err, "last state absent")

	require.NoError(c, c.admin.Create(ctx, d))
	c.failNextGets(http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable)
	c.with(func() {
		c.onGet = append(c.onGet, func(*http.Request) (*http.Response, error) {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		})
	})
	got, err := ctrlwait.ForObject(ctx, patient, get, always)
	require.NoError(c, err)
	assert.Equal(c, d.UID, got.UID)

	c.failNextGets(http.StatusForbidden)
	_, err = ctrlwait.ForObject(ctx, patient, get, always)
	assert.True(c, apierrors.IsForbidden(err), err)

	available := mergePatch(`{"status":{"observedGeneration":1,"conditions":[{"type":"Available","status":"True"}]}}`)
	require.NoError(c, c.admin.Status().Patch(ctx, d, available))
	_, err = ctrlwait.ForCondition(ctx, brief, get, "Available", "Progressing=False")
	assert.NoError(c, err)
	c.patch(d, `{"spec":{"replicas":2}}`)
	_, err = ctrlwait.ForCondition(ctx, brief, get, "Available", "Progressing=False")
	assert.ErrorContains(c, err, "Available=True for an earlier generation")
	stuck := mergePatch(`{"status":{"observedGeneration":2,"conditions":[{"type":"Progressing","status":"False"}]}}`)
	require.NoError(c, c.admin.Status().Patch(ctx, d, stuck))
	_, err = ctrlwait.ForCondition(ctx, patient, get, "Available", "Progressing=False")
	assert.ErrorContains(c, err, "last state Progressing=False")

	require.NoError(c, c.admin.Delete(ctx, d))
	assert.ErrorContains(c, ctrlwait.ForDeletion(ctx, brief, get, d.UID), "finalizers "+finalizer)
	c.patch(d, `{"metadata":{"finalizers":null}}`)
	assert.NoError(c, errors.Join(ctrlwait.ForDeletion(ctx, brief, get, d.UID), c.admin.Create(ctx, c.newDeployment())))
	assert.NoError(c, ctrlwait.ForDeletion(ctx, brief, get, d.UID), "another has its name")
}

func TestWaitingForAKindThatIsNotServedOnTheServer(t *testing.T) {
	c := newCluster(t)
	crd := env.CRDs[0].DeepCopy()
	crd.Spec.Group = c.namespace + ".example.com"
	crd.ObjectMeta = metav1.ObjectMeta{Name: "widgets." + crd.Spec.Group}
	obj := &unstructured.Unstructured{}
	obj.SetAPIVersion(crd.Spec.Group + "/v1")
	obj.SetKind("Widget")
	obj.SetNamespace(c.namespace)
	obj.SetName("web")
	get := ctrlwait.Getter(c.plainClient(), obj)
	assert.NoError(t, ctrlwait.ForDeletion(t.Context(), brief, get, ""))

	appeared := make(chan error)
	go func() { appeared <- errOf(ctrlwait.ForObject(t.Context(), patient, get, always)) }()
	_, err := envtest.InstallCRDs(env.Config, envtest.CRDInstallOptions{CRDs: append(env.CRDs[:0:0], crd)})
	require.NoError(t, errors.Join(err, c.admin.Create(t.Context(), obj.DeepCopy())))

	assert.NoError(t, <-appeared)
}

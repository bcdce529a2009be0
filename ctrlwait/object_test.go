package ctrlwait_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

var (
	eachSecond  = wait.Policy{Interval: time.Second, Timeout: 10 * time.Minute}
	errNotFound = apierrors.NewNotFound(pods, "a")
)

// inTurn returns a get that gives each object in turn, and then stays with the last.
func inTurn[T runtime.Object](objects ...T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) {
		obj := objects[0]
		objects = objects[min(1, len(objects)-1):]
		return obj, nil
	}
}

func always[T runtime.Object](T) (bool, error) { return true, nil }

func TestWhichErrorsEndAWaitForAnObject(t *testing.T) {
	const ends = 0
	for name, c := range map[string]struct {
		err   error
		pause time.Duration
	}{
		"404":                 {errNotFound, time.Second},
		"429":                 {apierrors.NewTooManyRequests("", 0), time.Second},
		"429 with a delay":    {apierrors.NewTooManyRequests("", 7), 7 * time.Second},
		"503":                 {errUnavailable, time.Second},
		"504 with a delay":    {apierrors.NewTimeoutError("", 5), 5 * time.Second},
		"a timeout":           {&url.Error{Err: context.DeadlineExceeded}, time.Second},
		"a refused dial":      {&url.Error{Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}, time.Second},
		"a cut reply":         {io.ErrUnexpectedEOF, time.Second},
		"a pending write":     {&ctrlwait.PendingError{}, time.Second},
		"403":                 {errForbidden, ends},
		"a bad certificate":   {&url.Error{Err: &net.OpError{Op: "remote error", Err: errBoom}}, ends},
		"something else":      {errBoom, ends},
		"the caller's mark":   {wait.Permanent(errUnavailable), ends},
		"the caller's second": {wait.Transient(errForbidden), time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, failure := time.Now(), c.err
				got, err := ctrlwait.ForObject(t.Context(), eachSecond, func(context.Context) (p *corev1.Pod, err error) {
					p, err, failure = pod("a"), failure, nil
					return p, err
				}, always)

				assert.Equal(t, c.pause, time.Since(start))
				assert.Equal(t, c.pause == ends, got == nil)
				if c.pause == ends {
					assert.EqualError(t, err, c.err.Error())
					assert.Equal(t, apierrors.ReasonForError(c.err), apierrors.ReasonForError(err))
				} else {
					assert.NoError(t, err)
				}
			})
		})
	}
}

func TestForObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := ctrlwait.ForObject(t.Context(), eachSecond, func(context.Context) (*corev1.Pod, error) { return nil, errNotFound }, always)
		assert.EqualError(t, err, "timed out after 10m0s (601 attempts): wanted ready, last state absent")

		p := pod("a")
		p.Status.Conditions = []corev1.PodCondition{{Type: "PodScheduled", Status: "False", Reason: "Unschedulable", Message: "no nodes"}}
		got, err := ctrlwait.ForObject(t.Context(), eachSecond, inTurn(p), func(*corev1.Pod) (bool, error) { return false, nil })
		assert.ErrorContains(t, err, "last state not ready: PodScheduled=False (Unschedulable: no nodes)")
		assert.Same(t, p, got)

		_, err = ctrlwait.ForObject(t.Context(), eachSecond, inTurn(p), func(*corev1.Pod) (bool, error) { return false, errUnavailable })
		assert.Equal(t, errUnavailable, err, "only the errors of get are waited through")

		list, err := ctrlwait.ForObject(t.Context(), eachSecond, inTurn(&corev1.PodList{}, &corev1.PodList{Items: []corev1.Pod{*p}}),
			func(l *corev1.PodList) (bool, error) { return len(l.Items) > 0, nil })
		assert.NoError(t, err)
		assert.Len(t, list.Items, 1)
	})
}

func TestForCondition(t *testing.T) {
	const timedOut = "timed out after 10m0s (601 attempts): wanted Ready, last state not Ready"
	for status, want := range map[string]string{
		`{"conditions":[{"type":"Ready","status":"True"}]}`:                                               "",
		`{"conditions":[{"type":"Ready","status":"True","observedGeneration":2}],"observedGeneration":1}`: "",
		`{"conditions":[{"type":"Ready","status":"True","observedGeneration":1}],"observedGeneration":2}`: timedOut + ": Ready=True for an earlier generation",
		`{"conditions":[{"type":"Failed","status":"True"}],"observedGeneration":1}`:                       timedOut + ": Failed=True for an earlier generation",
		`{"conditions":[{"type":"Ready","status":"Unknown","reason":"Starting"}]}`:                        timedOut + ": Ready=Unknown (Starting)",
		`{"conditions":[{"type":"Ready","status":"True"}],"observedGeneration":"1"}`:                      timedOut + ": Ready=True for an earlier generation",
		`{"conditions":[{"type":"Ready","status":"True"}],"observedGeneration":"7d9f"}`:                   "",
		`{}`: timedOut,
		`{"conditions":[{"type":"Ready","status":"True"},{"type":"Failed","status":"True","message":"no disk"}]}`: "unexpected state after 0s (1 attempt): " +
			"wanted Ready, last state Failed: Ready=True, Failed=True (no disk)",
	} {
		synctest.Test(t, func(t *testing.T) {
			obj := &unstructured.Unstructured{}
			require.NoError(t, obj.UnmarshalJSON([]byte(`{"kind":"Widget","metadata":{"generation":2},"status":`+status+`}`)))
			_, err := ctrlwait.ForCondition(t.Context(), eachSecond, inTurn(obj), "Ready", "Failed")
			if want == "" {
				assert.NoError(t, err, status)
			} else {
				assert.EqualError(t, err, want)
			}
		})
	}
}

func TestForDeletion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, successor := pod("a"), pod("a")
		old.UID, successor.UID = "old", "new"
		old.DeletionTimestamp, old.Finalizers = &metav1.Time{Time: time.Now()}, []string{"x", "y"}

		assert.Zero(t, timed(func() { assert.NoError(t, ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(successor), "old")) }))
		assert.Equal(t, time.Second, timed(func() { assert.NoError(t, ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(old, successor), "")) }))
		assert.EqualError(t, ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(old), "old"),
			"timed out after 10m0s (601 attempts): wanted absent, last state terminating: finalizers x, y")

		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: old.DeletionTimestamp}}
		namespace.Status.Conditions = []corev1.NamespaceCondition{{Type: corev1.NamespaceContentRemaining, Status: "True", Message: "2 pods"}}
		assert.ErrorContains(t, ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(namespace), ""), "terminating: NamespaceContentRemaining=True (2 pods)")
	})
}

func TestBadInputToAWaitForAnObjectIsNamed(t *testing.T) {
	ctx, one, list := t.Context(), inTurn(pod("a")), inTurn(&corev1.PodList{})
	errOf := func(_ runtime.Object, err error) error { return err }
	for text, err := range map[string]error{
		"ForObject's get is nil":                     errOf(ctrlwait.ForObject(ctx, eachSecond, nil, always[*corev1.Pod])),
		"ForObject's ready is nil":                   errOf(ctrlwait.ForObject(ctx, eachSecond, one, nil)),
		"ForObject's get returned neither":           errOf(ctrlwait.ForObject(ctx, eachSecond, inTurn[*corev1.Pod](nil), always)),
		"ForCondition's condition is empty":          errOf(ctrlwait.ForCondition(ctx, eachSecond, one, "")),
		"ForCondition's failed holds Ready":          errOf(ctrlwait.ForCondition(ctx, eachSecond, one, "Ready", "Ready")),
		"ForCondition's get returned a *v1.PodList":  errOf(ctrlwait.ForCondition(ctx, eachSecond, list, "Ready")),
		"ForDeletion's get returned a *v1.PodList":   ctrlwait.ForDeletion(ctx, eachSecond, list, ""),
		"ForDeletion's get returned a *unstructured": ctrlwait.ForDeletion(ctx, eachSecond, inTurn(&unstructured.UnstructuredList{}), ""),
		"Getter's c is nil":                          ctrlwait.ForDeletion(ctx, eachSecond, ctrlwait.Getter(nil, pod("a")), ""),
		"Getter's obj is nil":                        ctrlwait.ForDeletion(ctx, eachSecond, ctrlwait.Getter[*corev1.Pod](emptyClient, nil), ""),
		"Getter's obj has no name":                   ctrlwait.ForDeletion(ctx, eachSecond, ctrlwait.Getter(emptyClient, pod("")), ""),
	} {
		assert.ErrorIs(t, err, wait.ErrInvalid, text)
		assert.ErrorContains(t, err, text)
	}
}

func TestWaitingForAnObjectOnTheServer(t *testing.T) {
	type getter = func(context.Context) (*appsv1.Deployment, error)
	for name, newGetter := range map[string]func(*cluster, *appsv1.Deployment) getter{
		"a clientset": func(c *cluster, d *appsv1.Deployment) getter {
			deployments, name := kubernetes.NewForConfigOrDie(c.config()).AppsV1().Deployments(d.Namespace), d.Name
			return func(ctx context.Context) (*appsv1.Deployment, error) {
				return deployments.Get(ctx, name, metav1.GetOptions{})
			}
		},
		"Getter": func(c *cluster, d *appsv1.Deployment) getter {
			cl, err := client.New(c.config(), client.Options{})
			require.NoError(c, err)
			return ctrlwait.Getter(cl, d)
		},
	} {
		t.Run(name, func(t *testing.T) {
			c, ctx := newCluster(t), t.Context()
			c.watched = "deployments"
			d := c.newDeployment()
			d.Finalizers = []string{finalizer}
			get := newGetter(c, d)
			brief, patient := wait.Policy{Interval: 10 * ms, Attempts: 3}, wait.Policy{Interval: 10 * ms, Timeout: time.Minute}
			fail := func(codes ...int) {
				for _, code := range codes {
					c.with(func() {
						c.onGet = append(c.onGet, func(*http.Request) (*http.Response, error) { return reply(code), nil })
					})
				}
			}

			_, err := ctrlwait.ForObject(ctx, brief, get, always)
			assert.ErrorContains(t, err, "last state absent")

			require.NoError(t, c.admin.Create(ctx, d))
			fail(http.StatusTooManyRequests, http.StatusInternalServerError, http.StatusServiceUnavailable)
			c.with(func() {
				c.onGet = append(c.onGet, func(*http.Request) (*http.Response, error) {
					return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
				})
			})
			got, err := ctrlwait.ForObject(ctx, patient, get, always)
			require.NoError(t, err)
			assert.Equal(t, d.UID, got.UID)

			fail(http.StatusForbidden)
			_, err = ctrlwait.ForObject(ctx, patient, get, always)
			assert.True(t, apierrors.IsForbidden(err), err)

			available := []byte(`{"status":{"observedGeneration":1,"conditions":[{"type":"Available","status":"True"}]}}`)
			require.NoError(t, c.admin.Status().Patch(ctx, d, client.RawPatch(types.MergePatchType, available)))
			_, err = ctrlwait.ForCondition(ctx, brief, get, "Available")
			assert.NoError(t, err)
			c.patch(d, `{"spec":{"replicas":2}}`)
			_, err = ctrlwait.ForCondition(ctx, brief, get, "Available")
			assert.ErrorContains(t, err, "Available=True for an earlier generation")

			require.NoError(t, c.admin.Delete(ctx, d))
			assert.ErrorContains(t, ctrlwait.ForDeletion(ctx, brief, get, d.UID), "finalizers "+finalizer)
			c.patch(d, `{"metadata":{"finalizers":null}}`)
			assert.NoError(t, errors.Join(ctrlwait.ForDeletion(ctx, brief, get, d.UID), c.admin.Create(ctx, c.newDeployment())))
			assert.NoError(t, ctrlwait.ForDeletion(ctx, brief, get, d.UID), "another has its name")
		})
	}
}

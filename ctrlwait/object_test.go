package ctrlwait_test

import (
	"context"
	"io"
	"net"
	"net/url"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

var (
	eachSecond      = wait.Policy{Interval: time.Second, Timeout: 10 * time.Minute}
	errNoMatch      = &meta.NoKindMatchError{GroupKind: widgetKind.GroupKind()}
	errUnauthorized = apierrors.NewUnauthorized("the token has expired")
	errNotFound     = apierrors.NewNotFound(pods, "a")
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

func never[T runtime.Object](T) (bool, error) { return false, nil }

// failing returns a get that gives each error in turn, and then stays with the
// last. It gives a Pod for nil.
func failing(errs ...error) func(context.Context) (*corev1.Pod, error) {
	return func(context.Context) (*corev1.Pod, error) {
		err := errs[0]
		errs = errs[min(1, len(errs)-1):]
		return pod("a"), err
	}
}

func inBubble(t *testing.T, name string, f func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func TestWhichErrorsEndAWaitForAnObject(t *testing.T) {
	const ends = 0
	tests := []struct {
		name  string
		err   error
		pause time.Duration
	}{
		{"404", errNotFound, time.Second},
		{"a kind that is not served", errNoMatch, time.Second},
		{"429", apierrors.NewTooManyRequests("", 0), time.Second},
		{"429 with a delay", apierrors.NewTooManyRequests("", 7), 7 * time.Second},
		{"503", errUnavailable, time.Second},
		{"504 with a delay", apierrors.NewTimeoutError("", 5), 5 * time.Second},
		{"a timeout", &url.Error{Err: context.DeadlineExceeded}, time.Second},
		{"a refused dial", &url.Error{Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}, time.Second},
		{"a cut reply", io.ErrUnexpectedEOF, time.Second},
		{"a pending write", &ctrlwait.PendingError{}, time.Second},
		{"a 401 at the start", errUnauthorized, ends},
		{"403", errForbidden, ends},
		{"a bad certificate", &url.Error{Err: &net.OpError{Op: "remote error", Err: errBoom}}, ends},
		{"something else", errBoom, ends},
		{"the caller's Permanent", wait.Permanent(errUnavailable), ends},
		{"the caller's Transient", wait.Transient(errForbidden), time.Second},
	}
	for _, test := range tests {
		inBubble(t, test.name, func(t *testing.T) {
			start := time.Now()

			got, err := ctrlwait.ForObject(t.Context(), eachSecond, failing(test.err, nil), always)

			assert.Equal(t, test.pause, time.Since(start))
			assert.Equal(t, test.pause == ends, got == nil)
			if test.pause == ends {
				assert.EqualError(t, err, test.err.Error())
				assert.Equal(t, apierrors.ReasonForError(test.err), apierrors.ReasonForError(err))
			} else {
				assert.NoError(t, err)
			}
		})
	}
}

func TestForObject(t *testing.T) {
	inBubble(t, "waits until the limit for an object to appear", func(t *testing.T) {
		_, err := ctrlwait.ForObject(t.Context(), eachSecond, failing(errNotFound), always)

		assert.EqualError(t, err, "timed out after 10m0s (601 attempts): wanted ready, last state absent")
	})
	inBubble(t, "but three minutes for one that it has seen", func(t *testing.T) {
		start := time.Now()

		got, err := ctrlwait.ForObject(t.Context(), eachSecond, failing(errNotFound, nil, errNotFound), never)

		assert.ErrorIs(t, err, wait.ErrAbsent)
		assert.True(t, apierrors.IsNotFound(err))
		assert.NotNil(t, got)
		assert.Equal(t, 2*time.Second+3*time.Minute, time.Since(start))
	})
	inBubble(t, "goes on through three 401s in a row", func(t *testing.T) {
		three := slices.Repeat([]error{errUnauthorized}, 3)
		get := failing(slices.Concat([]error{nil}, three, []error{errNotFound}, three)...)
		start := time.Now()

		_, err := ctrlwait.ForObject(t.Context(), eachSecond, get, never)

		assert.Equal(t, errUnauthorized, err)
		assert.Equal(t, 8*time.Second, time.Since(start))
	})
	inBubble(t, "returns the last object and its conditions", func(t *testing.T) {
		p := pod("a")
		p.Status.Conditions = []corev1.PodCondition{{Type: "PodScheduled", Status: "False", Reason: "Unschedulable", Message: "no nodes"}}

		got, err := ctrlwait.ForObject(t.Context(), eachSecond, inTurn(p), never)

		assert.ErrorContains(t, err, "last state not ready: PodScheduled=False (Unschedulable: no nodes)")
		assert.Same(t, p, got)
	})
	inBubble(t, "waits through the errors of get only", func(t *testing.T) {
		_, err := ctrlwait.ForObject(t.Context(), eachSecond, inTurn(pod("a")), func(*corev1.Pod) (bool, error) { return false, errUnavailable })

		assert.Equal(t, errUnavailable, err)
	})
	inBubble(t, "takes a list", func(t *testing.T) {
		get := inTurn(&corev1.PodList{}, &corev1.PodList{Items: []corev1.Pod{*pod("a")}})

		list, err := ctrlwait.ForObject(t.Context(), eachSecond, get, func(l *corev1.PodList) (bool, error) { return len(l.Items) > 0, nil })

		assert.NoError(t, err)
		assert.Len(t, list.Items, 1)
	})
}

func TestForDeletion(t *testing.T) {
	old := pod("a")
	old.UID = "old"
	old.DeletionTimestamp = &metav1.Time{Time: time.Now()}
	old.Finalizers = []string{"x", "y"}
	successor := pod("a")
	successor.UID = "new"

	inBubble(t, "ends with another UID", func(t *testing.T) {
		assert.Zero(t, timed(func() { assert.NoError(t, ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(successor), "old")) }))
		assert.Equal(t, time.Second, timed(func() { assert.NoError(t, ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(old, successor), "")) }))
	})
	inBubble(t, "or when the kind is gone", func(t *testing.T) {
		assert.NoError(t, ctrlwait.ForDeletion(t.Context(), eachSecond, failing(nil, errNoMatch), ""))
	})
	inBubble(t, "names the finalizers that remain", func(t *testing.T) {
		err := ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(old), "old")

		assert.EqualError(t, err, "timed out after 10m0s (601 attempts): wanted absent, last state terminating: finalizers x, y")
	})
	inBubble(t, "or else the conditions", func(t *testing.T) {
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: old.DeletionTimestamp}}
		namespace.Status.Conditions = []corev1.NamespaceCondition{{Type: corev1.NamespaceContentRemaining, Status: "True", Message: "2 pods"}}

		err := ctrlwait.ForDeletion(t.Context(), eachSecond, inTurn(namespace), "")

		assert.ErrorContains(t, err, "terminating: NamespaceContentRemaining=True (2 pods)")
	})
}

func TestGetterWaitsThroughAnOlderGeneration(t *testing.T) {
	onRig(t, "of the same object", setup{}, func(r *rig) {
		p := r.existing()
		p.Generation = 2
		r.flow(2500 * ms)
		r.must(r.stranger.Update(r.Context(), p))
		start := time.Now()

		got, err := ctrlwait.ForObject(r.Context(), eachSecond, ctrlwait.Getter(r, p), always)

		r.must(err)
		assert.EqualValues(r, 2, got.Generation)
		assert.Equal(r, 3*time.Second, time.Since(start))
	})
	onRig(t, "but not of a successor", setup{}, func(r *rig) {
		p := r.existing()
		p.Generation = 2
		p.UID = "predecessor"

		_, err := ctrlwait.Getter(r, p)(r.Context())

		assert.NoError(r, err)
	})
}

func errOf[T runtime.Object](_ T, err error) error { return err }

func TestBadInputToAWaitForAnObjectIsNamed(t *testing.T) {
	ctx := t.Context()
	c := fake.NewClientBuilder().Build()
	tests := []struct {
		text string
		err  error
	}{
		{"ForObject's get is nil", errOf(ctrlwait.ForObject(ctx, eachSecond, nil, always[*corev1.Pod]))},
		{"ForObject's ready is nil", errOf(ctrlwait.ForObject(ctx, eachSecond, inTurn(pod("a")), nil))},
		{"ForObject's get returned neither", errOf(ctrlwait.ForObject(ctx, eachSecond, inTurn[*corev1.Pod](nil), always))},
		{"ForDeletion's get returned a *v1.PodList", ctrlwait.ForDeletion(ctx, eachSecond, inTurn(&corev1.PodList{}), "")},
		{"ForDeletion's get returned a *unstructured", ctrlwait.ForDeletion(ctx, eachSecond, inTurn(&unstructured.UnstructuredList{}), "")},
		{"Getter's c is nil", errOf(ctrlwait.Getter(nil, pod("a"))(ctx))},
		{"Getter's obj is nil", errOf(ctrlwait.Getter[*corev1.Pod](c, nil)(ctx))},
		{"Getter's obj has no name", errOf(ctrlwait.Getter(c, pod(""))(ctx))},
	}
	for _, test := range tests {
		t.Run(test.text, func(t *testing.T) { assertInvalid(t, test.text, test.err) })
	}
}

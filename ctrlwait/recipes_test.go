package ctrlwait_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// The docs print the methods of recipes, and recipes_server_test.go runs them
// against a real API server.
type recipes struct {
	client client.Client // reads from the cache
	server client.Reader

	expected wait.Expectations
	statuses wait.ExpectedStatus[WidgetStatus]
	policy   wait.Policy
	refresh  func(context.Context) (struct{}, string, error)
}

func (r *recipes) reconcileChildren(ctx context.Context, w *Widget) (ctrl.Result, error) {
	owner := ctrlwait.OwnerOf(w)
	verdict, after := r.expected.Check(owner) // check, then list
	if verdict == wait.Pending {
		return ctrl.Result{RequeueAfter: after}, nil
	}
	names, err := liveChildren(ctx, r.client, w) // sorted, and none that is terminating
	if err == nil && verdict == wait.Expired {
		// Go by the server until the cache has the very same children.
		cached := names
		if names, err = liveChildren(ctx, r.server, w); err == nil && slices.Equal(names, cached) {
			r.expected.Forget(owner)
		}
	}
	for n := len(names); err == nil && n < w.Spec.Children; n++ {
		child := newChild(w)
		child.Name = child.GenerateName + rand.String(5)
		r.expected.Expect(owner, "create "+child.Name) // expect, then write
		err = r.client.Create(ctx, child)
	}
	for n := len(names); err == nil && n > w.Spec.Children; n-- {
		r.expected.Expect(owner, "delete "+names[n-1])
		err = r.client.Delete(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: names[n-1]}})
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	_, after = r.expected.Check(owner)
	return ctrl.Result{RequeueAfter: after}, nil
}

// observe is called for every event of a child, before its owner is queued.
func (r *recipes) observe(owner wait.Owner, child client.Object, gone bool) {
	r.expected.Observe(owner, "create "+child.GetName())
	if gone || child.GetDeletionTimestamp() != nil {
		r.expected.Observe(owner, "delete "+child.GetName())
	}
}

func (r *recipes) reconcileStatus(ctx context.Context, w *Widget, ready metav1.Condition) error {
	owner := ctrlwait.OwnerOf(w)
	write := r.statusWriter(w)
	before, err := r.statuses.Sync(ctx, owner, w.Status, write)
	if err != nil {
		return err
	}
	next := before.Clone() // a plain copy would share its conditions with before
	meta.SetStatusCondition(&next.Conditions, ready)
	// A cache that differs may be late, or someone may have wiped the status.
	if equality.Semantic.DeepEqual(next, before) && sameOnTheWire(next, w.Status) {
		return nil
	}
	return r.statuses.Commit(ctx, owner, next, write)
}

// sameOnTheWire ignores the fractions of a second that the server drops.
func sameOnTheWire(a, b WidgetStatus) bool {
	x, errX := json.Marshal(a)
	y, errY := json.Marshal(b)
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

// statusWriter names no resourceVersion, since the cache's is often stale. The
// UID keeps the write off an object that has been recreated.
func (r *recipes) statusWriter(w *Widget) func(context.Context, WidgetStatus) error {
	return func(ctx context.Context, status WidgetStatus) error {
		value, err := json.Marshal(status)
		if err != nil {
			return wait.Permanent(err)
		}
		patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/status","value":%s}]`, w.UID, value)
		err = r.client.Status().Patch(ctx, w.DeepCopyObject().(*Widget), client.RawPatch(types.JSONPatchType, patch))
		if apierrors.IsInvalid(err) {
			return wait.Permanent(err)
		}
		return err
	}
}

func (r *recipes) reconcileDatabase(ctx context.Context, w *Widget) (ctrl.Result, error) {
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	step, err := wait.StepState(ctx, r.policy, states, w.Status.Checkpoint, r.refresh)
	if ctx.Err() != nil {
		return ctrl.Result{}, ctx.Err() // shutting down says nothing about the database
	}
	ready := metav1.Condition{Type: "Ready", Status: metav1.ConditionFalse, Reason: "Waiting"}
	stillReady := step.Checkpoint == w.Status.Checkpoint && meta.IsStatusConditionTrue(w.Status.Conditions, "Ready")
	switch {
	case err != nil:
		ready.Reason = "Failed"
		ready.Message = err.Error()
	case step.Done || stillReady:
		ready.Status = metav1.ConditionTrue // a transient error takes nothing back
		ready.Reason = "Available"
	}
	if meta.SetStatusCondition(&w.Status.Conditions, ready) || step.Checkpoint != w.Status.Checkpoint {
		// Update names the resourceVersion, so an older checkpoint cannot replace a newer.
		w.Status.Checkpoint = step.Checkpoint
		if err := r.client.Status().Update(ctx, w); err != nil {
			return ctrl.Result{}, err
		}
	}
	return ctrl.Result{RequeueAfter: cmp.Or(step.After, time.Minute)}, nil
}

// What follows is what the recipes take for granted.

const ownerLabel = "example.com/owner-uid"

var errBoom = errors.New("boom")

func newChild(w *Widget) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: w.Namespace, GenerateName: w.Name + "-", Labels: map[string]string{ownerLabel: string(w.UID)},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(w, widgetKind)},
	}}
}

func liveChildren(ctx context.Context, from client.Reader, w *Widget) (names []string, err error) {
	var list corev1.ConfigMapList
	err = from.List(ctx, &list, client.InNamespace(w.Namespace), client.MatchingLabels{ownerLabel: string(w.UID)})
	for _, child := range list.Items {
		if child.DeletionTimestamp == nil {
			names = append(names, child.Name)
		}
	}
	slices.Sort(names)
	return names, err
}

func (r *recipes) childEvents() handler.EventHandler {
	on := func(child client.Object, gone bool, q queue) {
		if ref := metav1.GetControllerOf(child); ref != nil {
			key := client.ObjectKey{Namespace: child.GetNamespace(), Name: ref.Name}
			r.observe(wait.Owner{Key: key.String(), UID: string(ref.UID)}, child, gone)
			q.Add(ctrl.Request{NamespacedName: key})
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { on(e.Object, false, q) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { on(e.ObjectNew, false, q) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { on(e.Object, true, q) },
	}
}

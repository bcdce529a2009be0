package main

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/wait/wait"
)

const (
	fleetLabel = "example.com/fleet-uid"

	// Creates are counted under one id, since the server picks the names.
	// A delete is expected under the child's name, which cannot hold a space.
	created = "new children"
)

// reconcileChildren creates or deletes children, and returns when to come back.
func (r *reconciler) reconcileChildren(ctx context.Context, fleet *Fleet, owner wait.Owner, status *FleetStatus) (time.Duration, error) {
	// Check, then list: the other way round, an event could come in between.
	verdict, after := r.expected.Check(owner)
	if verdict == wait.Pending {
		return after, nil
	}
	names, err := childNames(ctx, r.client, fleet)
	if err == nil && verdict == wait.Expired {
		// An event may be lost. Go by the server until the cache agrees with it.
		cached := names
		if names, err = childNames(ctx, r.server, fleet); err == nil && slices.Equal(names, cached) {
			r.expected.Forget(owner)
		}
	}
	if err != nil {
		return 0, err
	}
	status.Children = len(names)

	// Expect, then write: the event can come before the write returns.
	for range fleet.Spec.Children - len(names) {
		r.expected.ExpectN(owner, created, 1)
		if err := r.client.Create(ctx, newChild(fleet)); err != nil {
			return 0, r.takeBack(owner, created, err)
		}
	}
	for _, name := range names[min(fleet.Spec.Children, len(names)):] {
		r.expected.Expect(owner, name)
		if err := r.client.Delete(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: fleet.Namespace, Name: name}}); err != nil {
			return 0, r.takeBack(owner, name, err)
		}
	}
	if verdict, after := r.expected.Check(owner); verdict != wait.Satisfied {
		return after, nil
	}
	return resync, nil
}

// takeBack drops the expectation of a write that the server definitely
// rejected. After any other error the write may have landed.
func (r *reconciler) takeBack(owner wait.Owner, id string, err error) error {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) && status.Status().Code/100 == 4 {
		r.expected.Observe(owner, id)
	}
	return err
}

// childEvents observes each child's event, and then queues its Fleet.
func (r *reconciler) childEvents() handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]
	observe := func(child client.Object, id string, q queue) {
		if ref := metav1.GetControllerOf(child); ref != nil && ref.Kind == fleetKind.Kind {
			key := client.ObjectKey{Namespace: child.GetNamespace(), Name: ref.Name}
			r.expected.Observe(wait.Owner{Key: key.String(), UID: string(ref.UID)}, id)
			q.Add(ctrl.Request{NamespacedName: key})
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { observe(e.Object, created, q) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { observe(e.Object, e.Object.GetName(), q) },
	}
}

func childNames(ctx context.Context, from client.Reader, fleet *Fleet) ([]string, error) {
	var list corev1.ConfigMapList
	err := from.List(ctx, &list, client.InNamespace(fleet.Namespace), client.MatchingLabels{fleetLabel: string(fleet.UID)})
	var names []string
	for _, child := range list.Items {
		names = append(names, child.Name)
	}
	slices.Sort(names)
	return names, err
}

func newChild(fleet *Fleet) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace:       fleet.Namespace,
		GenerateName:    fleet.Name + "-",
		Labels:          map[string]string{fleetLabel: string(fleet.UID)},
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(fleet, fleetKind)},
	}}
}

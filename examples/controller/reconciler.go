package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

const (
	fleetLabel    = "example.com/fleet-uid"
	finalizer     = "example.com/database"
	databaseReady = "DatabaseReady"
)

type reconciler struct {
	client    client.Client
	databases *databases
	timeout   time.Duration // for a database to become available
	waits     wait.Async[database]
}

var retry = wait.Policy{Name: "retry", MaxInterval: time.Minute, Jitter: 0.2}

// addTo needs a manager from ctrlwait.NewManager, whose client reads its own
// writes, and which forgets the wait of a Fleet that is deleted.
func (r *reconciler) addTo(mgr ctrl.Manager) error {
	r.client = mgr.GetClient()
	return ctrl.NewControllerManagedBy(mgr).
		For(&Fleet{}).
		Owns(&corev1.ConfigMap{}).
		WatchesRawSource(ctrlwait.Source(&r.waits)).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: ctrlwait.RateLimiter(retry)}).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	fleet := &Fleet{}
	if err := r.client.Get(ctx, req.NamespacedName, fleet); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if fleet.DeletionTimestamp != nil {
		return ctrl.Result{}, r.finalize(ctx, fleet)
	}
	if controllerutil.AddFinalizer(fleet, finalizer) {
		if err := r.client.Update(ctx, fleet); err != nil {
			return ctrl.Result{}, err
		}
	}

	before := fleet.Status.clone()
	r.reconcileDatabase(ctx, fleet)
	err := r.reconcileChildren(ctx, fleet)
	fleet.Status.ObservedGeneration = fleet.Generation
	if !equality.Semantic.DeepEqual(fleet.Status, before) {
		// Update names the resourceVersion, so it cannot erase another writer's condition.
		err = errors.Join(err, r.client.Status().Update(ctx, fleet))
	}
	return ctrl.Result{}, err
}

// reconcileDatabase starts the wait for the database, or reports its result.
// After a failure, a change to the spec tries again.
func (r *reconciler) reconcileDatabase(ctx context.Context, fleet *Fleet) {
	status := &fleet.Status
	id := string(fleet.UID)
	set := func(s metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&status.Conditions,
			metav1.Condition{Type: databaseReady, Status: s, Reason: reason, Message: message, ObservedGeneration: fleet.Generation})
	}
	// The start of the wait is in the status, so that a new leader keeps the deadline.
	since := metav1.Now()
	switch c := meta.FindStatusCondition(status.Conditions, databaseReady); {
	case c != nil && c.Status == metav1.ConditionTrue: // and stays so, unless the wait below fails
	case c != nil && c.ObservedGeneration == fleet.Generation && status.WaitingSince != nil:
		since = *status.WaitingSince
	default:
		status.WaitingSince = &since
		set(metav1.ConditionFalse, "Waiting", "")
	}
	_, done, err := r.waits.Ensure(ctx, ctrlwait.OwnerOf(fleet), strconv.FormatInt(fleet.Generation, 10), func(ctx context.Context) (database, error) {
		return r.databases.create(ctx, id, since.Add(r.timeout))
	})
	if done && err != nil {
		set(metav1.ConditionFalse, "Failed", err.Error())
	} else if done {
		status.WaitingSince = nil
		set(metav1.ConditionTrue, "Available", "")
	}
}

func (r *reconciler) reconcileChildren(ctx context.Context, fleet *Fleet) error {
	var list corev1.ConfigMapList
	labels := client.MatchingLabels{fleetLabel: string(fleet.UID)}
	if err := r.client.List(ctx, &list, client.InNamespace(fleet.Namespace), labels); err != nil {
		return err
	}
	live := slices.DeleteFunc(list.Items, func(child corev1.ConfigMap) bool { return child.DeletionTimestamp != nil })
	fleet.Status.Children = len(live)
	for range fleet.Spec.Children - len(live) {
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Namespace: fleet.Namespace, GenerateName: fleet.Name + "-", Labels: maps.Clone(labels),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(fleet, fleetKind)},
		}}
		if err := r.client.Create(ctx, child); err != nil {
			return err
		}
	}
	for i := fleet.Spec.Children; i < len(live); i++ {
		if err := r.client.Delete(ctx, &live[i]); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

// finalize lets the Fleet go once its database has gone. The garbage collector
// removes the children.
func (r *reconciler) finalize(ctx context.Context, fleet *Fleet) error {
	if !controllerutil.RemoveFinalizer(fleet, finalizer) {
		return nil
	}
	owner := ctrlwait.OwnerOf(fleet)
	_, done, err := r.waits.Ensure(ctx, owner, "delete", func(ctx context.Context) (database, error) {
		// The queue cannot pace these retries: the reconcile that starts one
		// succeeds, and so resets the queue's backoff.
		return wait.DoValue(ctx, retry, func(ctx context.Context) (database, error) {
			db, err := r.databases.delete(ctx, owner.UID)
			if err != nil && ctx.Err() == nil {
				ctrl.LoggerFrom(ctx).Error(err, "cannot delete the database, and will try again")
			}
			return db, err
		})
	})
	if !done || err != nil {
		return err
	}
	return client.IgnoreNotFound(r.client.Update(ctx, fleet))
}

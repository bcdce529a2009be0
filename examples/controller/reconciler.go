package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/wait/wait"
)

// resync is how often a settled Fleet is looked at.
const resync = time.Minute

type reconciler struct {
	client client.Client // reads from the cache
	server client.Reader // reads from the API server
	cloud  cloud
	policy wait.Policy // for the database

	expected wait.Expectations
	statuses wait.ExpectedStatus[FleetStatus]
	sweeper  wait.Loop
}

func newReconciler(mgr ctrl.Manager, cloud cloud) *reconciler {
	return &reconciler{
		client:  mgr.GetClient(),
		server:  mgr.GetAPIReader(),
		cloud:   cloud,
		policy:  wait.Policy{Name: "database", Interval: time.Second, MaxInterval: 10 * time.Second, Jitter: 0.1, Timeout: 10 * time.Minute},
		sweeper: wait.Loop{Period: 10 * time.Minute, MinGap: time.Second, Retry: wait.Policy{Name: "sweep"}},
	}
}

func (r *reconciler) addTo(mgr ctrl.Manager) error {
	return errors.Join(
		mgr.Add(manager.RunnableFunc(func(ctx context.Context) error { return r.sweeper.Run(ctx, r.sweep) })),
		mgr.AddHealthzCheck("sweeper", r.healthy),
		ctrl.NewControllerManagedBy(mgr).
			For(&Fleet{}).
			Watches(&corev1.ConfigMap{}, r.childEvents()).
			WithOptions(controller.Options{MaxConcurrentReconciles: 8}).
			Complete(r),
	)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	fleet, owner := &Fleet{}, wait.Owner{Key: req.String()}
	if err := r.client.Get(ctx, req.NamespacedName, fleet); err != nil {
		if apierrors.IsNotFound(err) {
			r.expected.Forget(owner)
			r.statuses.Forget(owner)
			r.sweeper.Trigger()
		}
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if fleet.DeletionTimestamp != nil {
		return ctrl.Result{}, nil // do not replace what the garbage collector removes
	}
	owner.UID = string(fleet.UID)

	// The cached status may be older than the one last decided on.
	write := r.statusWriter(fleet)
	before, err := r.statuses.Sync(ctx, owner, fleet.Status, write)
	if err != nil {
		return ctrl.Result{}, err
	}
	status := before
	childrenAfter, err := r.reconcileChildren(ctx, fleet, owner, &status)
	databaseAfter := r.reconcileDatabase(ctx, fleet, &status)
	if status != before {
		err = errors.Join(err, r.statuses.Commit(ctx, owner, status, write))
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: min(childrenAfter, databaseAfter)}, nil
}

// reconcileDatabase takes one step of the wait, and returns when to come back.
func (r *reconciler) reconcileDatabase(ctx context.Context, fleet *Fleet, status *FleetStatus) time.Duration {
	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
	step, err := wait.StepState(ctx, r.policy, states, status.Checkpoint, func(ctx context.Context) (struct{}, string, error) {
		state, err := r.cloud.Ensure(ctx, string(fleet.UID))
		return struct{}{}, state, wait.Transient(err)
	})
	status.Checkpoint = step.Checkpoint
	switch {
	case ctx.Err() != nil: // shutting down says nothing about the database
	case err != nil:
		status.Database, status.Message = "Failed", err.Error()
	case step.Done:
		status.Database, status.Message = "Ready", ""
	case step.Seen || status.Database == "":
		status.Database, status.Message = "Waiting", ""
	}
	if step.After > 0 {
		return step.After
	}
	return resync
}

// statusWriter replaces the status without naming a resourceVersion, since the
// cache's is often stale. The UID keeps the write off a Fleet's successor.
func (r *reconciler) statusWriter(fleet *Fleet) func(context.Context, FleetStatus) error {
	return func(ctx context.Context, status FleetStatus) error {
		value, err := json.Marshal(status)
		if err != nil {
			return wait.Permanent(err)
		}
		patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"add","path":"/status","value":%s}]`, fleet.UID, value)
		err = r.client.Status().Patch(ctx, fleet.DeepCopyObject().(*Fleet), client.RawPatch(types.JSONPatchType, patch))
		if apierrors.IsInvalid(err) {
			return wait.Permanent(err)
		}
		return err
	}
}

// sweep deletes the databases whose Fleets are gone. It lists the databases
// first, so that each was made for a Fleet that the second list can show.
func (r *reconciler) sweep(ctx context.Context) error {
	ids, err := r.cloud.List(ctx)
	if err != nil {
		return err
	}
	var fleets FleetList
	if err := r.server.List(ctx, &fleets); err != nil {
		return err
	}
	owned := map[string]bool{}
	for _, fleet := range fleets.Items {
		owned[string(fleet.UID)] = true
	}
	for _, id := range ids {
		if !owned[id] {
			err = errors.Join(err, r.cloud.Delete(ctx, id))
		}
	}
	return err
}

func (r *reconciler) healthy(*http.Request) error {
	if s := r.sweeper.Status(); s.Failures >= 10 {
		return fmt.Errorf("%d sweeps in a row have failed: %w", s.Failures, s.LastError)
	}
	return nil
}

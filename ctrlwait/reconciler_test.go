package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/wait/wait/ctrlwait"
)

func TestReconcilerNamesANilArgument(t *testing.T) {
	assertInvalid(t, "Reconciler's r is nil", panicOf(func() { ctrlwait.Reconciler(nil) }))
}

func TestARefusedReadIsRequeuedAfterHalfTheWritesAge(t *testing.T) {
	onRig(t, "and logged from 30s on", bareClient, func(r *rig) {
		var logged []string
		ctx := ctrl.LoggerInto(r.Context(), funcr.New(func(_, line string) { logged = append(logged, line) }, funcr.Options{}))
		ctx = context.WithValue(ctx, bodyKey{}, r.listPods)
		r.mustReconcile(r.createPod)
		start := time.Now()
		pauseAt := func(age time.Duration) time.Duration {
			time.Sleep(age - time.Since(start))
			result, err := r.reconciler.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKey{Name: "web"}})
			r.must(err)
			return result.RequeueAfter
		}

		assert.Equal(r, time.Second, pauseAt(0))
		assert.Equal(r, 1500*ms, pauseAt(3*time.Second))
		assert.Equal(r, 5*time.Second, pauseAt(29*time.Second))
		assert.Empty(r, logged)
		assert.Equal(r, 5*time.Second, pauseAt(30*time.Second))
		assert.Contains(r, fmt.Sprint(logged), "the cache does not show the write to Pod ns/a after 30s: its watch may be stalled")
	})
}

func TestAPendingErrorHidesNoOther(t *testing.T) {
	young := &ctrlwait.PendingError{After: time.Second}
	old := &ctrlwait.PendingError{Age: 1, After: 2 * time.Second}
	tests := []struct {
		name  string
		err   error
		after time.Duration // 0 if the error is returned
	}{
		{name: "wrapped", err: fmt.Errorf("listing: %w", young), after: time.Second},
		{name: "joined", err: errors.Join(young, old), after: 2 * time.Second},
		{name: "aggregated", err: utilerrors.NewAggregate([]error{young}), after: time.Second},
		{name: "joined with another", err: errors.Join(young, errBoom)},
		{name: "aggregated with another", err: utilerrors.NewAggregate([]error{young, errBoom})},
	}
	for _, test := range tests {
		t.Run(test.name, func(t *testing.T) {
			r := ctrlwait.Reconciler(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, test.err }))

			result, err := r.Reconcile(t.Context(), ctrl.Request{})

			assert.Equal(t, test.after, result.RequeueAfter)
			assert.Equal(t, test.after == 0, err != nil)
		})
	}
}

func TestARefusedReadIsAlwaysRequeued(t *testing.T) {
	tests := []struct {
		name  string
		treat func(error) error
		want  string // the error that the queue gets, if any
	}{
		{name: "dropped", treat: func(error) error { return nil }},
		{name: "terminal", treat: reconcile.TerminalError},
		{name: "flattened", treat: func(err error) error { return errors.New(err.Error()) }, want: "the cache does not show the write to Pod ns/a"},
		{name: "replaced", treat: func(error) error { return reconcile.TerminalError(errBoom) }, want: "terminal error: boom"},
	}
	for _, test := range tests {
		onRig(t, test.name, bareClient, func(r *rig) {
			r.mustReconcile(r.createPod)

			result, err := r.reconcile(func(ctx context.Context) error { return test.treat(r.listPods(ctx)) })

			if test.want == "" {
				assert.NoError(r, err)
				assert.Equal(r, time.Second, result.RequeueAfter)
			} else {
				assert.EqualError(r, err, test.want)
				assert.NotErrorIs(r, err, reconcile.TerminalError(nil))
			}
		})
	}
}

func TestAStatusThatStoresTheErrorSettles(t *testing.T) {
	onRig(t, "while the watch of the children stalls for 10s", bareClient, func(r *rig) {
		r.existing()
		r.typed.flow(0) // the owner's watch; children are read as metadata
		child := pod("child")
		storeErrors := reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			var owner corev1.Pod
			if err := r.Get(ctx, req.NamespacedName, &owner); err != nil || req.Name != "a" {
				return ctrl.Result{}, err
			}
			if child.UID == "" {
				assert.NoError(r, r.Create(ctx, child))
			}
			err := r.listMetadata(ctx)
			before := client.MergeFrom(owner.DeepCopy())
			owner.Status.Message = fmt.Sprint(err)
			return ctrl.Result{}, errors.Join(err, r.Patch(ctx, &owner, before))
		})
		r.control(controller.Options{Reconciler: ctrlwait.Reconciler(storeErrors)}, r.podEvents())

		time.Sleep(10 * time.Second)
		r.flow(0)
		time.Sleep(10 * time.Second)

		owner, err := r.server.get(keyA)
		r.must(err)
		assert.Equal(r, "<nil>", owner.Status.Message)
		assert.Equal(r, "104", owner.ResourceVersion, "two creates and two patches")
	})
}

func (r *rig) podEvents() source.Source {
	return source.Kind(r.manager.GetCache(), &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{})
}

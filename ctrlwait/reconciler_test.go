package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

func TestThePaceOfWaiting(t *testing.T) {
	onBoth(t, "half the age, then an error", setup{}, func(b *bench) {
		b.must(b.createPod)
		start := time.Now()
		for _, c := range [][2]time.Duration{{0, time.Second}, {3 * time.Second, 1500 * ms}, {29 * time.Second, 5 * time.Second}} {
			time.Sleep(c[0] - time.Since(start))
			result, err := b.reconcile(b.listPods)
			require.NoError(b, err)
			assert.Equal(b, ctrl.Result{RequeueAfter: c[1]}, result)
		}
		assert.Equal(b, 8, b.liveReads, "the server is asked with backoff")

		for range 2 {
			time.Sleep(time.Second)
			_, err := b.reconcile(b.listPods)
			assert.EqualError(b, err, "the cache does not show the write to Pod ns/a after 30s: its watch may be stalled, or the cache may filter the object out")
		}
	})
	onBench(t, "the queue's backoff stays under two minutes", setup{}, func(b *bench) {
		b.must(b.createPod)
		for start, backoff := time.Now(), 5*ms; time.Since(start) < 55*time.Minute; {
			result, err := b.reconcile(b.listPods)
			require.True(b, err != nil || result.RequeueAfter > 0, "the record is lost after %v", time.Since(start))
			backoff *= 2
			if err == nil {
				backoff = 5 * ms
			}
			require.Less(b, backoff, 2*time.Minute)
			time.Sleep(max(backoff, result.RequeueAfter))
		}
	})
	onBench(t, "after a failure, by the queue's backoff", setup{}, func(b *bench) {
		_, err := b.reconcile(func(ctx context.Context) error { return errors.Join(b.createPod(ctx), errBoom) })
		require.ErrorIs(b, err, errBoom)
		for range 8 {
			result, err := b.reconcile(b.listPods)
			require.NoError(b, err)
			assert.Equal(b, ctrl.Result{Requeue: true}, result) //nolint:staticcheck // as Reconciler says
		}
		result, err := b.reconcile(b.listPods)
		require.NoError(b, err)
		assert.Equal(b, ctrl.Result{RequeueAfter: time.Second}, result, "but not for ever, since each wait doubles it")
	})
}

func TestAPendingErrorHidesNoOther(t *testing.T) {
	young, old := &ctrlwait.PendingError{After: time.Second}, &ctrlwait.PendingError{Age: 1, After: 2 * time.Second}
	for _, c := range []struct {
		err   error
		after time.Duration
	}{
		{fmt.Errorf("listing: %w", young), time.Second},
		{errors.Join(young, old), 2 * time.Second},
		{utilerrors.NewAggregate([]error{young}), time.Second},
		{errors.Join(young, errBoom), 0},
		{utilerrors.NewAggregate([]error{young, errBoom}), 0},
	} {
		r := ctrlwait.Reconciler(reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) { return ctrl.Result{}, c.err }))
		result, err := r.Reconcile(t.Context(), ctrl.Request{})
		assert.Equal(t, c.after, result.RequeueAfter, c.err)
		assert.Equal(t, c.after == 0, err != nil, c.err)
	}
}

func TestARefusedReadIsAlwaysRequeued(t *testing.T) {
	for name, c := range map[string]struct {
		treat func(error) error
		want  string // the error that the queue gets, if any
	}{
		"dropped":   {treat: func(error) error { return nil }},
		"terminal":  {treat: reconcile.TerminalError},
		"flattened": {func(err error) error { return errors.New(err.Error()) }, "the cache does not show the write to Pod ns/a"},
		"replaced":  {func(error) error { return reconcile.TerminalError(errBoom) }, "terminal error: boom"},
	} {
		onBench(t, name, setup{}, func(b *bench) {
			read := func(ctx context.Context) error { return c.treat(b.listPods(ctx)) }
			b.must(b.createPod)
			result, err := b.reconcile(read)
			if c.want == "" {
				assert.NoError(b, err)
				assert.Equal(b, time.Second, result.RequeueAfter)
			} else {
				assert.EqualError(b, err, c.want)
				assert.NotErrorIs(b, err, reconcile.TerminalError(nil))
			}

			time.Sleep(time.Minute)
			_, err = b.reconcile(read)
			assert.Error(b, err)
			assert.NotErrorIs(b, err, reconcile.TerminalError(nil))
		})
	}
}

func TestAStatusThatStoresTheErrorSettles(t *testing.T) {
	onBench(t, "while the watch of the children stalls for 10s", setup{}, func(b *bench) {
		b.existing()
		b.typed.set(func() { b.typed.allowed = -1 }) // the owner's watch; children are read as metadata
		child := pod("child")
		b.control(controller.Options{Reconciler: ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, req ctrl.Request) (_ ctrl.Result, err error) {
			var owner corev1.Pod
			if err := b.Get(ctx, req.NamespacedName, &owner); err != nil || req.Name != "a" {
				return ctrl.Result{}, err
			}
			before := client.MergeFrom(owner.DeepCopy())
			defer func() {
				owner.Status.Message = fmt.Sprint(err)
				err = errors.Join(err, b.Patch(ctx, &owner, before))
			}()
			if child.UID == "" {
				require.NoError(b, b.Create(ctx, child))
			}
			return ctrl.Result{}, b.listMetadata(ctx)
		}))}, source.Kind(b.manager.GetCache(), &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{}))

		time.Sleep(10 * time.Second)
		b.flow(0)
		time.Sleep(10 * time.Second)

		var owner corev1.Pod
		require.NoError(b, b.server.Get(b.Context(), keyA, &owner))
		assert.Equal(b, "<nil>", owner.Status.Message)
		assert.Equal(b, "104", owner.ResourceVersion, "two creates and two patches")
	})
}

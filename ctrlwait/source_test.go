package ctrlwait_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

func TestSourceNamesANilArgument(t *testing.T) {
	assertInvalid(t, "Source's a is nil", ctrlwait.Source[int](nil).Start(t.Context(), nil))
}

func TestSourceQueuesOwnersAndStopsWithTheController(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		notified := make(chan wait.Owner, 2)
		a := &wait.Async[int]{Notify: func(o wait.Owner) { notified <- o }}
		source := ctrlwait.Source(a)
		q := workqueue.NewTypedRateLimitingQueue(ctrlwait.RateLimiter(wait.Policy{}))
		defer q.ShutDown()
		ensure := func(obj client.Object, took time.Duration) error {
			_, _, err := a.Ensure(t.Context(), ctrlwait.OwnerOf(obj), "", func(ctx context.Context) (int, error) { return 0, wait.Sleep(ctx, took) })
			synctest.Wait()
			return err
		}
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "early"}}
		require.NoError(t, ensure(node, 0))
		ctx, stop := context.WithCancel(t.Context())
		require.NoError(t, source.Start(ctx, q))
		require.NoError(t, ensure(pod("a"), time.Minute))
		require.NoError(t, ensure(pod("endless"), time.Hour))

		for _, obj := range []client.Object{node, pod("a")} {
			req, _ := q.Get()
			assert.Equal(t, client.ObjectKeyFromObject(obj), req.NamespacedName)
			assert.Equal(t, req.String(), (<-notified).Key)
		}
		stop()
		synctest.Wait()
		assert.Zero(t, a.Len())
		assert.ErrorIs(t, ensure(node, 0), context.Canceled)
	})
}

// asyncController runs f under an Async for each Pod, and never calls Forget.
func (r *rig) asyncController(f func(context.Context) (int, error)) *wait.Async[int] {
	a := new(wait.Async[int])
	r.control(controller.Options{Reconciler: reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		var p corev1.Pod
		if err := r.Get(ctx, req.NamespacedName, &p); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		time.Sleep(time.Second)
		_, _, _ = a.Ensure(ctx, ctrlwait.OwnerOf(&p), "", f)
		return ctrl.Result{}, nil
	})}, ctrlwait.Source(a), r.podEvents())
	time.Sleep(time.Second) // for the controller to start
	return a
}

func TestTheManagerLooksAfterAnAsync(t *testing.T) {
	endless := func(ctx context.Context) (int, error) { return 0, wait.Sleep(ctx, 1000*time.Hour) }
	catchUp := func(r *rig) { r.catchUp() }
	tests := []struct {
		name                    string
		deleteAfter, goneWithin time.Duration
		deliver                 func(*rig)
	}{
		{name: "it forgets an owner that is deleted", deleteAfter: 2 * time.Second, deliver: catchUp},
		{name: "also if the cache lists anew", deleteAfter: 2 * time.Second, deliver: (*rig).relist},
		{name: "or a reconcile has just read it", deleteAfter: ms, goneWithin: time.Minute, deliver: catchUp},
	}
	for _, test := range tests {
		onRig(t, test.name, setup{}, func(r *rig) {
			a := r.asyncController(endless)
			p := r.existing()
			time.Sleep(test.deleteAfter)
			assert.Equal(r, test.deleteAfter > time.Second, a.Len() == 1)

			r.must(r.stranger.Delete(r.Context(), p))
			test.deliver(r)
			time.Sleep(test.goneWithin)
			synctest.Wait()

			assert.Zero(r, a.Len())
		})
	}
	onRig(t, "it keeps an owner that comes back into the cache", setup{selector: onlyWeb}, func(r *rig) {
		a := r.asyncController(endless)
		p := r.existing()
		r.flow(0)
		for _, app := range []string{"other", "web"} {
			time.Sleep(2 * time.Second)
			p.Labels["app"] = app
			r.must(r.stranger.Update(r.Context(), p))
		}
		time.Sleep(time.Hour)

		assert.Equal(r, 1, a.Len())
	})
	onRig(t, "it waits for the functions when it stops", setup{}, func(r *rig) {
		r.asyncController(func(ctx context.Context) (int, error) {
			defer time.Sleep(7 * time.Second)
			return endless(ctx)
		})
		r.existing()
		time.Sleep(2 * time.Second)

		assert.Equal(r, 7*time.Second, timed(r.stop))
	})
}

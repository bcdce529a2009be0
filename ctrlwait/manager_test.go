package ctrlwait_test

import (
	"context"
	"strings"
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
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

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
func asyncController(b *bench, f func(context.Context) (int, error)) *wait.Async[int] {
	a := new(wait.Async[int])
	b.control(controller.Options{Reconciler: reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		var p corev1.Pod
		if err := b.Get(ctx, req.NamespacedName, &p); err != nil {
			return ctrl.Result{}, client.IgnoreNotFound(err)
		}
		time.Sleep(time.Second)
		_, _, _ = a.Ensure(ctx, ctrlwait.OwnerOf(&p), "", f)
		return ctrl.Result{}, nil
	})}, ctrlwait.Source(a), source.Kind(b.manager.GetCache(), &corev1.Pod{}, &handler.TypedEnqueueRequestForObject[*corev1.Pod]{}))
	time.Sleep(time.Second) // for the controller to start
	return a
}

func TestTheManagerLooksAfterAnAsync(t *testing.T) {
	endless := func(ctx context.Context) (int, error) { return 0, wait.Sleep(ctx, 1000*time.Hour) }
	for name, c := range map[string]struct {
		deleteAfter, goneWithin time.Duration
		deliver                 func(*bench)
	}{
		"it forgets an owner that is deleted": {2 * time.Second, 0, func(b *bench) { b.catchUp() }},
		"also if the cache lists anew":        {2 * time.Second, 2 * time.Second, (*bench).relist},
		"or a reconcile has just read it":     {ms, time.Minute, func(b *bench) { b.catchUp() }},
	} {
		onBench(t, name, setup{}, func(b *bench) {
			a := asyncController(b, endless)
			p := b.existing()
			time.Sleep(c.deleteAfter)
			assert.Equal(b, c.deleteAfter > time.Second, a.Len() == 1)
			require.NoError(b, b.server.Delete(b.Context(), p))
			c.deliver(b)
			time.Sleep(c.goneWithin)
			synctest.Wait()
			assert.Zero(b, a.Len())
		})
	}
	onBench(t, "it keeps an owner that comes back into the cache", setup{selector: onlyWeb}, func(b *bench) {
		a := asyncController(b, endless)
		p := b.existing()
		b.flow(0)
		for _, app := range []string{"other", "web"} {
			time.Sleep(2 * time.Second)
			p.Labels["app"] = app
			require.NoError(b, b.server.Update(b.Context(), p))
		}
		time.Sleep(time.Hour)
		assert.Equal(b, 1, a.Len())
	})
	onBench(t, "it waits for the functions when it stops", setup{}, func(b *bench) {
		asyncController(b, func(ctx context.Context) (int, error) {
			defer time.Sleep(7 * time.Second)
			return endless(ctx)
		})
		b.existing()
		time.Sleep(2 * time.Second)
		assert.Equal(b, 7*time.Second, timed(b.stop))
	})
}

func TestRateLimiterCountsEachRequestUntilItIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := ctrlwait.RateLimiter(wait.Policy{Interval: time.Second, Factor: 3})
		a, b := ctrl.Request{}, ctrl.Request{NamespacedName: client.ObjectKey{Name: "b"}}
		assert.Equal(t, time.Second, l.When(a))
		time.Sleep(time.Second - 1)
		assert.Equal(t, time.Second, l.When(a), "the pause was cut short")
		time.Sleep(time.Second)
		assert.Equal(t, []time.Duration{3 * time.Second, time.Second}, []time.Duration{l.When(a), l.When(b)})
		assert.Equal(t, 3, l.NumRequeues(a))
		l.Forget(a)
		assert.Equal(t, time.Second, l.When(a))
	})
}

func TestEventsDuringAnOutageDoNotDelayTheRecovery(t *testing.T) {
	onBench(t, "20s, with an event each second", setup{}, func(b *bench) {
		start, recovered := time.Now(), make(chan time.Duration, 1)
		q := b.control(controller.Options{
			RateLimiter: ctrlwait.RateLimiter(wait.Policy{MaxInterval: 15 * time.Minute}),
			Reconciler: reconcile.Func(func(context.Context, ctrl.Request) (ctrl.Result, error) {
				if time.Since(start) < 20*time.Second {
					return ctrl.Result{}, errBoom
				}
				recovered <- time.Since(start)
				return ctrl.Result{}, nil
			}),
		})
		for range 20 {
			q.Add(ctrl.Request{})
			time.Sleep(time.Second)
		}
		assert.Equal(b, 20600*ms, <-recovered)
	})
}

func TestObserverKeepsMetrics(t *testing.T) {
	name := t.Name() + time.Now().String() // the registry outlives a run of the test
	ctrlwait.Observer()(wait.Event{Name: name, Err: errBoom, Queued: 2 * time.Second})
	ctrlwait.Observer()(wait.Event{Name: name, Final: true, Elapsed: 5 * time.Second})

	families, err := metrics.Registry.Gather()
	require.NoError(t, err)
	got := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			if labels := m.GetLabel(); strings.HasPrefix(family.GetName(), "wait_") && labels[len(labels)-1].GetValue() == name {
				got[family.GetName()+" "+strings.TrimPrefix(labels[0].GetValue(), name)] = m.GetCounter().GetValue() + m.GetHistogram().GetSampleSum()
			}
		}
	}
	assert.Equal(t, map[string]float64{
		"wait_attempts_total true": 1, "wait_attempts_total false": 1, "wait_queued_seconds_total ": 2, "wait_duration_seconds ": 5,
	}, got)
}

func TestBadInputIsNamed(t *testing.T) {
	c := fake.NewClientBuilder().Build()
	for text, f := range map[string]func(){
		"Client's c is nil":                               func() { ctrlwait.Client(nil, c) },
		"Client's live is nil":                            func() { ctrlwait.Client(c, nil) },
		"Reconciler's r is nil":                           func() { ctrlwait.Reconciler(nil) },
		"Policy.Jitter must be between 0 and 1":           func() { ctrlwait.RateLimiter(wait.Policy{Jitter: 2}) },
		"RateLimiter's p: Policy.Timeout must not be set": func() { ctrlwait.RateLimiter(wait.Policy{Timeout: 1}) },
		"Source's a is nil":                               func() { panic(ctrlwait.Source[int](nil).Start(t.Context(), nil)) },
	} {
		func() {
			defer func() {
				err, _ := recover().(error)
				assert.ErrorIs(t, err, wait.ErrInvalid)
				assert.ErrorContains(t, err, text)
			}()
			f()
		}()
	}
}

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
	"sigs.k8s.io/controller-runtime/pkg/metrics"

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

func TestRateLimiterCountsEachRequestUntilItIsForgotten(t *testing.T) {
	l := ctrlwait.RateLimiter(wait.Policy{Interval: time.Second, Factor: 3})
	a, b := ctrl.Request{}, ctrl.Request{NamespacedName: client.ObjectKey{Name: "b"}}
	assert.Equal(t, []time.Duration{time.Second, 3 * time.Second, time.Second}, []time.Duration{l.When(a), l.When(a), l.When(b)})
	assert.Equal(t, 2, l.NumRequeues(a))
	l.Forget(a)
	assert.Equal(t, time.Second, l.When(a))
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

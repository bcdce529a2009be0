package ctrlwait_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/wait/wait/ctrlwait"
)

// These run against the API server: see "make bench-ctrlwait".

// BenchmarkListAndCreate reports each contender's reconciles a second, as a share
// of the plain client's. They take turns, so a slow spell falls on all of them.
func BenchmarkListAndCreate(b *testing.B) {
	contenders := slices.Concat(controls, []contender{alone, wrapped})
	for _, lag := range []time.Duration{0, 20 * ms, 200 * ms} {
		b.Run(fmt.Sprint("lag=", lag), func(b *testing.B) {
			totals := map[string]float64{}
			for b.Loop() {
				for _, k := range contenders {
					totals[k.name] += reconcilesInASecond(b, k, lag)
				}
			}
			b.ReportMetric(totals[plain.name]/float64(b.N), "plain/s")
			for _, k := range contenders[1:] {
				b.ReportMetric(totals[k.name]/totals[plain.name], k.name+"/plain")
			}
		})
	}
}

// reconcilesInASecond runs four workers. Each reconcile lists one owner's
// children by index and creates one, all in one namespace.
func reconcilesInASecond(b *testing.B, k contender, lag time.Duration) float64 {
	c := newCluster(b)
	c.newManager, c.lag = k.newManager, lag
	var done atomic.Int64
	stop := c.start(nil, func(mgr ctrl.Manager) error {
		require.NoError(b, mgr.GetFieldIndexer().IndexField(b.Context(), &corev1.ConfigMap{}, "owner", func(obj client.Object) []string {
			return []string{obj.(*corev1.ConfigMap).Data["owner"]}
		}))
		var r reconcile.Reconciler = reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
			child := &corev1.ConfigMap{ObjectMeta: c.named(req.Name), Data: map[string]string{"owner": req.Name}}
			err := mgr.GetClient().List(ctx, &corev1.ConfigMapList{}, client.InNamespace(c.namespace), client.MatchingFields{"owner": req.Name})
			if err == nil && mgr.GetClient().Create(ctx, child) == nil {
				done.Add(1)
			}
			return ctrl.Result{}, err
		})
		if k.wrapped {
			r = ctrlwait.Reconciler(r)
		}
		return ctrl.NewControllerManagedBy(mgr).Named("load").WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
			WatchesRawSource(source.Func(func(_ context.Context, q queue) error {
				for i := range 10_000 {
					q.Add(ctrl.Request{NamespacedName: client.ObjectKey{Name: strconv.Itoa(i)}})
				}
				return nil
			})).Complete(r)
	})
	defer stop()
	c.until("the first reconcile", func() bool { return done.Load() > 0 })
	before := done.Load()
	took := timed(func() { time.Sleep(time.Second) })
	return float64(done.Load()-before) / took.Seconds()
}

// inParallel calls f for each number below n, on eight goroutines.
func inParallel(b *testing.B, n int, f func(int) error) {
	var workers sync.WaitGroup
	for worker := range 8 {
		workers.Go(func() {
			for i := worker; i < n; i += 8 {
				assert.NoError(b, f(i))
			}
		})
	}
	workers.Wait()
}

// BenchmarkUncoveredReads reports what a read costs after 5,000 writes that the
// cache does not show and the read does not cover, as a multiple of its cost
// after 500.
func BenchmarkUncoveredReads(b *testing.B) {
	reads := map[string][]body{}
	for _, writes := range []int{500, 5000} {
		c := newCluster(b)
		cl, other := c.manage(nil).GetClient(), &corev1.ConfigMap{ObjectMeta: c.named("other")}
		get := func(ctx context.Context) error { return cl.Get(ctx, client.ObjectKeyFromObject(other), other) }
		require.NoError(b, c.admin.Create(b.Context(), other))
		c.until("the cache", func() bool { return get(b.Context()) == nil })
		c.stall()
		inParallel(b, writes, func(i int) error {
			return cl.Create(b.Context(), &corev1.ConfigMap{ObjectMeta: c.named(strconv.Itoa(i))})
		})
		reads["Get"] = append(reads["Get"], get)
		reads["List"] = append(reads["List"], func(ctx context.Context) error {
			return cl.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(c.namespace), client.MatchingLabels(onlyWeb))
		})
	}
	var took [2][2]time.Duration
	names := []string{"Get", "List"}
	for b.Loop() {
		for i, name := range names {
			for j, read := range reads[name] {
				took[i][j] += timed(func() {
					for range 5000 {
						require.NoError(b, read(b.Context()))
					}
				})
			}
		}
	}
	for i, name := range names {
		b.ReportMetric(took[i][1].Seconds()/took[i][0].Seconds(), name+"-5000/500")
	}
}

// BenchmarkMemory reports how much more heap is in use 5s after 50,000 writes.
func BenchmarkMemory(b *testing.B) {
	c := newCluster(b)
	c.watched = "nothing"
	cl := c.manage(nil).GetClient()
	inParallel(b, 100, func(i int) error {
		return cl.Create(b.Context(), &corev1.ConfigMap{ObjectMeta: c.named(strconv.Itoa(i))})
	})
	require.NoError(b, cl.List(b.Context(), &corev1.ConfigMapList{}))
	before := liveHeap()
	for b.Loop() {
		inParallel(b, 50_000, func(i int) error {
			change := fmt.Appendf(nil, `{"data":{"at":"%d"}}`, time.Now().UnixNano())
			return cl.Patch(b.Context(), &corev1.ConfigMap{ObjectMeta: c.named(strconv.Itoa(i % 100))}, client.RawPatch(types.MergePatchType, change))
		})
	}
	time.Sleep(5 * time.Second)
	b.ReportMetric(float64(liveHeap()-before)/(1<<20), "MB")
}

package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
)

// These run against the API server: see "make bench-ctrlwait".

// A workload is what each of four workers does in a reconcile.
type workload struct {
	name      string
	existing  int // ConfigMaps with numbers for names
	reconcile func(ctx context.Context, c *cluster, cl client.Client, n int) error
}

const siblings = 60

var workloads = []workload{
	{name: "index", reconcile: func(ctx context.Context, c *cluster, cl client.Client, n int) error {
		child := c.configMapNamed(strconv.Itoa(n))
		child.Data = map[string]string{"owner": child.Name}
		err := cl.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(c.namespace), client.MatchingFields{"owner": child.Name})
		return errors.Join(err, cl.Create(ctx, child))
	}},
	{name: "no-index", existing: siblings, reconcile: func(ctx context.Context, c *cluster, cl client.Client, n int) error {
		err := cl.List(ctx, &corev1.ConfigMapList{}, client.InNamespace(c.namespace))
		return errors.Join(err, touch(ctx, cl, c.configMapNamed(strconv.Itoa(n%siblings))))
	}},
}

func touch(ctx context.Context, cl client.Client, obj client.Object) error {
	return cl.Patch(ctx, obj, mergePatch(fmt.Sprintf(`{"data":{"at":"%d"}}`, time.Now().UnixNano())))
}

func (c *cluster) createConfigMaps(cl client.Client, n int) {
	inParallel(c, n, func(i int) error { return cl.Create(c.Context(), c.configMapNamed(strconv.Itoa(i))) })
}

// BenchmarkReconciles reports each contender's reconciles a second, as a share of
// the plain client's. They take turns, so a slow spell falls on all of them.
func BenchmarkReconciles(b *testing.B) {
	contenders := slices.Concat(controls, []contender{alone})
	for _, w := range workloads {
		for _, lag := range []time.Duration{0, 20 * ms, 200 * ms} {
			b.Run(fmt.Sprint(w.name, "/lag=", lag), func(b *testing.B) {
				totals := map[string]float64{}
				for b.Loop() {
					for _, k := range contenders {
						totals[k.name] += reconcilesInASecond(b, k, w, lag)
					}
				}
				b.ReportMetric(totals[plain.name]/float64(b.N), "plain/s")
				for _, k := range contenders[1:] {
					b.ReportMetric(totals[k.name]/totals[plain.name], k.name+"/plain")
				}
			})
		}
	}
}

func reconcilesInASecond(b *testing.B, k contender, w workload, lag time.Duration) float64 {
	c := newCluster(b)
	c.newManager = k.newManager
	c.createConfigMaps(c.admin, w.existing)
	c.delay(lag)
	var done atomic.Int64
	requests := source.Func(func(_ context.Context, q queue) error {
		for i := range 10_000 {
			q.Add(ctrl.Request{NamespacedName: client.ObjectKey{Name: strconv.Itoa(i)}})
		}
		return nil
	})
	stop := c.start(nil, func(mgr ctrl.Manager) error {
		require.NoError(b, mgr.GetFieldIndexer().IndexField(b.Context(), &corev1.ConfigMap{}, "owner", func(obj client.Object) []string {
			return []string{obj.(*corev1.ConfigMap).Data["owner"]}
		}))
		return ctrl.NewControllerManagedBy(mgr).Named("load").WithOptions(controller.Options{MaxConcurrentReconciles: 4}).
			WatchesRawSource(requests).
			Complete(reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
				n, _ := strconv.Atoi(req.Name)
				if ctx.Err() == nil && w.reconcile(ctx, c, mgr.GetClient(), n) == nil {
					done.Add(1)
				}
				return ctrl.Result{}, nil
			}))
	})
	defer stop()
	c.until("the first reconcile", func() bool { return done.Load() > 0 })
	before := done.Load()
	took := timed(func() { time.Sleep(time.Second) })
	return float64(done.Load()-before) / took.Seconds()
}

// BenchmarkExtraCalls reports the reads from the server that 200 writes cause
// with no lag, if each is followed by a List.
func BenchmarkExtraCalls(b *testing.B) {
	c := newCluster(b)
	c.isDirect = true
	cl := c.manage(nil).GetClient()
	c.countConfigMaps(cl)
	before := c.readCount()
	for b.Loop() {
		for range 50 {
			child := c.configMapNamed("a")
			require.NoError(b, cl.Create(b.Context(), child))
			for range 2 {
				require.Equal(b, 1, c.countConfigMaps(cl))
				require.NoError(b, touch(b.Context(), cl, child))
			}
			require.Equal(b, 1, c.countConfigMaps(cl))
			require.NoError(b, cl.Delete(b.Context(), child))
			require.Zero(b, c.countConfigMaps(cl))
		}
	}
	b.ReportMetric(float64(c.readCount()-before)/float64(b.N), "calls/200writes")
}

// BenchmarkPendingWrites reports what a read costs after 5,000 creates that the
// cache does not show, as a multiple of its cost after 500.
func BenchmarkPendingWrites(b *testing.B) {
	clientAfter := func(creates int) (*cluster, client.Client) {
		c := newCluster(b)
		cl := c.stalledClient("configmaps", nil, c.configMapNamed("cached"))
		c.createConfigMaps(cl, creates)
		return c, cl
	}
	few, fewClient := clientAfter(500)
	many, manyClient := clientAfter(5000)
	lister := func(opts ...client.ListOption) func(*cluster, client.Client) {
		return func(c *cluster, cl client.Client) { c.countConfigMaps(cl, opts...) }
	}
	reads := []struct {
		name  string
		times int
		read  func(*cluster, client.Client)
	}{
		{name: "Get", times: 5000, read: func(c *cluster, cl client.Client) {
			require.NoError(c, cl.Get(c.Context(), client.ObjectKey{Namespace: c.namespace, Name: "0"}, &corev1.ConfigMap{}))
		}},
		{name: "ListNone", times: 5000, read: lister(client.MatchingLabels(onlyWeb))},
		{name: "ListLimit10", times: 2000, read: lister(client.Limit(10))},
		{name: "ListAll", times: 10, read: lister()},
	}
	for _, r := range reads {
		b.Run(r.name, func(b *testing.B) {
			cost := func(c *cluster, cl client.Client) time.Duration {
				return timed(func() {
					for range r.times {
						r.read(c, cl)
					}
				})
			}
			var afterFew, afterMany time.Duration
			for b.Loop() {
				afterFew += cost(few, fewClient)
				afterMany += cost(many, manyClient)
			}
			b.ReportMetric(afterMany.Seconds()/afterFew.Seconds(), "5000/500")
		})
	}
}

// BenchmarkMemory reports how much more heap is in use 5s after 50,000 writes.
func BenchmarkMemory(b *testing.B) {
	c := newCluster(b)
	c.isDirect = true
	cl := c.manage(nil).GetClient()
	c.createConfigMaps(cl, 100)
	c.countConfigMaps(cl)
	before := liveHeap()
	for b.Loop() {
		inParallel(b, 50_000, func(i int) error { return touch(b.Context(), cl, c.configMapNamed(strconv.Itoa(i%100))) })
	}
	time.Sleep(5 * time.Second)
	b.ReportMetric(float64(liveHeap()-before)/(1<<20), "MB")
}

package ctrlwait_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
)

// run starts a controller that reconciles Widgets with f.
func (r *recipes) run(c *cluster, f func(context.Context, *Widget) (ctrl.Result, error)) (stop func()) {
	return c.start(nil, func(mgr ctrl.Manager) error {
		r.client = mgr.GetClient()
		r.server = mgr.GetAPIReader()
		return ctrl.NewControllerManagedBy(mgr).For(&Widget{}).Watches(&corev1.ConfigMap{}, r.childEvents()).
			Complete(reconcile.AsReconciler(r.client, objectFunc(f)))
	})
}

type objectFunc func(context.Context, *Widget) (ctrl.Result, error)

func (f objectFunc) Reconcile(ctx context.Context, w *Widget) (ctrl.Result, error) { return f(ctx, w) }

func TestTheExpectationsRecipe(t *testing.T) {
	start := func(t *testing.T, ttl time.Duration) (c *cluster, w *Widget, converge func(children, creates int)) {
		c = newCluster(t)
		r := &recipes{expected: wait.Expectations{TTL: ttl}}
		r.run(c, r.reconcileChildren)
		w = c.create("web", WidgetSpec{Children: 1})
		converge = func(children, creates int) {
			t.Helper()
			c.until("the children", func() bool {
				names, err := liveChildren(t.Context(), r.client, w)
				return err == nil && len(names) == children && c.written(post) >= creates && r.expected.Len() == 0
			})
			c.pokeFor(300*ms, w)
			assert.Equal(t, creates, c.written(post))
		}
		converge(1, 1)
		return c, w, converge
	}
	t.Run("the cache and the server have equally many, but other, children", func(t *testing.T) {
		c, w, converge := start(t, time.Second)
		first := c.children(w)[0]
		c.stall()
		c.patch(w, `{"spec":{"children":2}}`)
		c.until("the second child", func() bool { return c.written(post) == 2 })
		require.NoError(t, c.admin.Delete(t.Context(), &first))
		c.until("its replacement", func() bool { return c.written(post) == 3 })
		c.pokeFor(2*time.Second, w)
		assert.Len(t, c.children(w), 2)
		c.resume()
		converge(2, 3)
	})
	t.Run("an older child's event comes late", func(t *testing.T) {
		c, w, converge := start(t, time.Hour)
		c.delay(time.Second)
		require.NoError(t, c.admin.Create(t.Context(), newChild(w)))
		time.Sleep(500 * ms)
		c.patch(w, `{"spec":{"children":3}}`) // the cache shows one, so it makes two, and then deletes the surplus
		c.pokeFor(2*time.Second, w)
		c.resume()
		c.until("three children", func() bool { return len(c.children(w)) == 3 })
		assert.LessOrEqual(t, c.written(post), 3)
		converge(3, c.written(post))
	})
	t.Run("a deleted child has a finalizer", func(t *testing.T) {
		c, w, converge := start(t, time.Hour)
		c.patch(&c.children(w)[0], `{"metadata":{"finalizers":[%q]}}`, finalizer)
		c.patch(w, `{"spec":{"children":0}}`)
		converge(0, 1)
		c.patch(w, `{"spec":{"children":2}}`)
		converge(2, 3)
	})
	t.Run("a create fails", func(t *testing.T) {
		c, w, converge := start(t, time.Second)
		c.with(func() {
			c.onWrite = func(func() (*http.Response, error)) (*http.Response, error) {
				return reply(http.StatusInternalServerError), nil
			}
		})
		c.patch(w, `{"spec":{"children":2}}`)
		converge(2, 2)
	})
}

// untilReady waits for the server to have a Ready condition with a reason.
func (c *cluster) untilReady(w *Widget, reason string) *metav1.Condition {
	c.Helper()
	var ready *metav1.Condition
	c.until(reason, func() bool {
		require.NoError(c, c.admin.Get(c.Context(), client.ObjectKeyFromObject(w), w))
		ready = meta.FindStatusCondition(w.Status.Conditions, "Ready")
		return ready != nil && ready.Reason == reason
	})
	return ready
}

// untilQuiet waits for a second without a write, which a hot loop never gives.
func (c *cluster) untilQuiet() {
	c.Helper()
	c.until("writes to stop", func() bool {
		before := c.written(patch) + c.written(http.MethodPut)
		time.Sleep(time.Second)
		return c.written(patch)+c.written(http.MethodPut) == before
	})
}

func TestTheExpectedStatusRecipe(t *testing.T) {
	c := newCluster(t)
	r := &recipes{statuses: wait.ExpectedStatus[WidgetStatus]{Clone: WidgetStatus.Clone}}
	c.watched = "widgets"
	c.delay(300 * ms)
	var reason atomic.Value
	reason.Store("First")
	r.run(c, func(ctx context.Context, w *Widget) (ctrl.Result, error) {
		return ctrl.Result{RequeueAfter: 50 * ms}, r.reconcileStatus(ctx, w, metav1.Condition{Type: "Ready", Status: "True", Reason: reason.Load().(string)})
	})
	w := c.create("web", WidgetSpec{})
	since := c.untilReady(w, "First").LastTransitionTime
	c.untilQuiet()

	c.with(func() {
		c.onWrite = func(func() (*http.Response, error)) (*http.Response, error) { return nil, io.ErrUnexpectedEOF }
	})
	reason.Store("Changed")
	c.untilReady(w, "Changed")
	c.untilQuiet()

	require.NoError(t, c.admin.Status().Patch(t.Context(), w, client.RawPatch(types.MergePatchType, []byte(`{"status":null}`))))
	assert.Equal(t, since, c.untilReady(w, "Changed").LastTransitionTime, "what was wiped is restored, not made anew")
	c.untilQuiet()
}

func TestTheStepStateRecipe(t *testing.T) {
	c := newCluster(t)
	c.watched = "widgets"
	c.delay(100 * ms)
	var state atomic.Value
	state.Store("creating")
	start := func() (stop func()) {
		r := &recipes{policy: wait.Policy{Name: "db", Interval: 500 * ms, Timeout: 4 * time.Second}}
		r.refresh = func(context.Context) (struct{}, string, error) {
			if s := state.Load().(string); s != "" {
				return struct{}{}, s, nil
			}
			return struct{}{}, "", wait.Transient(errBoom)
		}
		return r.run(c, r.reconcileDatabase)
	}
	stop := start()
	w := c.create("web", WidgetSpec{})
	c.untilReady(w, "Waiting")
	began := strings.Split(w.Status.Checkpoint, ".")[2]

	stop()
	start()
	assert.Regexp(t, `^waiting for db: timed out after .*: wanted available, last state creating$`, c.untilReady(w, "Failed").Message)
	assert.Equal(t, began, strings.Split(w.Status.Checkpoint, ".")[2], "the deadline has survived the restart")
	c.untilQuiet()

	state.Store("available")
	c.poke(w)
	c.untilReady(w, "Available")
	c.untilQuiet()
	state.Store("")
	writes := c.written(http.MethodPut)
	c.pokeFor(time.Second, w)
	assert.Equal(t, writes, c.written(http.MethodPut), "a transient error changes nothing")
}

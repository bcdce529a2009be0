package ctrlwait_test

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1ac "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait/ctrlwait"
)

// A contender is a way to set up a controller.
type contender struct {
	name       string
	newManager func(*rest.Config, ctrl.Options) (ctrl.Manager, error)
	bare       bool // it uses Client and Reconciler
	control    bool // it is measured, and need not get things right
}

var (
	plain = contender{name: "plain", newManager: ctrl.NewManager, control: true}
	alone = contender{name: "NewManager", newManager: ctrlwait.NewManager}
	bare  = contender{name: "Client", newManager: ctrl.NewManager, bare: true}

	// controls gains upstream's option under the build tag "newest".
	controls = []contender{plain}
)

// run starts a controller of Widgets with one worker, and sets *cl to its client.
func (k contender) run(c *cluster, configure func(*ctrl.Options), cl *client.Client, r reconcile.Reconciler) {
	c.newManager = k.newManager
	c.start(configure, func(mgr ctrl.Manager) error {
		*cl = mgr.GetClient()
		if k.bare {
			*cl = ctrlwait.Client(mgr.GetClient(), mgr.GetAPIReader())
			r = ctrlwait.Reconciler(r)
		}
		return ctrl.NewControllerManagedBy(mgr).For(&Widget{}).Complete(r)
	})
}

// A table collects the cells of parallel subtests, and logs them when all have ended.
type table struct {
	t     *testing.T
	cells [][]string
}

func newTable(t *testing.T) *table {
	tb := &table{t: t}
	t.Cleanup(func() {
		var text strings.Builder
		for _, row := range tb.cells {
			fmt.Fprintf(&text, "\n| %s |", strings.Join(row, " | "))
		}
		t.Log(text.String())
	})
	return tb
}

func (tb *table) addRow(name string, contenders []contender, cell func(*testing.T, contender) string) {
	row := append([]string{name}, make([]string, len(contenders))...)
	tb.cells = append(tb.cells, row)
	for i, k := range contenders {
		tb.t.Run(name+"/"+k.name, func(t *testing.T) {
			t.Parallel()
			row[i+1] = cell(t, k)
		})
	}
}

const (
	valueLabel  = "value"
	activeLabel = "active" // the cache has only the ConfigMaps with this label
	finalizer   = "example.com/hold"
)

// A scenario is a fault, and the writes that a Widget should cost under it.
type scenario struct {
	name         string
	isUncompared bool // the controls would never end it
	behaviour
	run    func(*trial) // ends by ending the fault
	writes map[string]int
}

// A behaviour is a way for the reconciler to do its work.
type behaviour struct {
	readAs     string // "metadata" or "unstructured"; it writes typed objects
	apply      bool   // update by Apply, not Patch
	noOp       bool   // patch every child once more, to no effect
	finalizers bool   // children have one
	finalize   bool   // and it removes that from those that are terminating
	release    bool   // in place of deleting a child, patch it out of the cache
	invisible  bool   // children lack the label that the cache selects
}

// A trial is one scenario with one client, one worker and no watch of the
// children, so that nothing but the client brings a waiting request back.
type trial struct {
	*cluster
	behaviour
	kind   contender
	client client.Client
	web    *Widget

	settled sync.Map // UID to the generation at which a reconcile last found nothing to do
	noOpped sync.Map
	heldUp  bool
}

func (tr *trial) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var w Widget
	if err := tr.client.Get(ctx, req.NamespacedName, &w); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	tr.settled.Delete(w.UID)
	all, err := tr.list(ctx, &w)
	if err != nil {
		return ctrl.Result{}, err
	}
	var writes []func() error
	live := 0
	for _, seen := range all {
		child := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: seen.GetName(), UID: seen.GetUID()}}
		patch := func(metadata string) {
			writes = append(writes, func() error {
				return tr.client.Patch(ctx, child, client.RawPatch(types.MergePatchType, []byte(`{"metadata":`+metadata+`}`)))
			})
		}
		if seen.GetDeletionTimestamp() != nil {
			if tr.finalize {
				patch(`{"finalizers":null}`)
			}
			continue
		}
		live++
		switch stale := seen.GetLabels()[valueLabel] != w.Spec.Value; {
		case live > w.Spec.Children && tr.release:
			patch(`{"labels":{"` + activeLabel + `":null}}`)
		case live > w.Spec.Children:
			writes = append(writes, func() error { return tr.client.Delete(ctx, child) })
		case stale && tr.apply:
			config := corev1ac.ConfigMap(child.Name, child.Namespace).WithLabels(map[string]string{valueLabel: w.Spec.Value})
			writes = append(writes, func() error { return tr.client.Apply(ctx, config, client.FieldOwner("test"), client.ForceOwnership) })
		case stale:
			patch(`{"labels":{"` + valueLabel + `":"` + w.Spec.Value + `"}}`)
		case tr.noOp:
			if _, done := tr.noOpped.LoadOrStore(child.UID, true); !done {
				patch(`{}`)
			}
		}
	}
	for range w.Spec.Children - live {
		writes = append(writes, func() error { return tr.client.Create(ctx, tr.newChild(&w)) })
	}
	for _, write := range writes {
		if err := write(); err != nil {
			return ctrl.Result{}, err
		}
	}
	if len(writes) == 0 {
		tr.settled.Store(w.UID, w.Generation)
		return ctrl.Result{}, nil
	}
	return ctrl.Result{RequeueAfter: 100 * ms}, nil
}

func (tr *trial) list(ctx context.Context, w *Widget) (children []client.Object, err error) {
	var list client.ObjectList = &corev1.ConfigMapList{}
	switch tr.readAs {
	case "metadata":
		list = &metav1.PartialObjectMetadataList{}
	case "unstructured":
		list = &unstructured.UnstructuredList{}
	}
	list.GetObjectKind().SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("ConfigMapList"))
	if err := tr.client.List(ctx, list, client.InNamespace(w.Namespace), client.MatchingLabels{ownerLabel: string(w.UID)}); err != nil {
		return nil, err
	}
	err = meta.EachListItem(list, func(o runtime.Object) error {
		children = append(children, o.(client.Object))
		return nil
	})
	slices.SortFunc(children, func(a, b client.Object) int { return cmp.Compare(a.GetName(), b.GetName()) })
	return children, err
}

func (tr *trial) newChild(w *Widget) *corev1.ConfigMap {
	child := newChild(w)
	child.Labels[valueLabel] = w.Spec.Value
	if !tr.invisible {
		child.Labels[activeLabel] = "true"
	}
	if tr.finalizers {
		child.Finalizers = []string{finalizer}
	}
	return child
}

func startTrial(t *testing.T, kind contender, b behaviour) *trial {
	tr := &trial{cluster: newCluster(t), behaviour: b, kind: kind}
	kind.run(tr.cluster, func(o *ctrl.Options) {
		o.Cache.ByObject = map[client.Object]cache.ByObject{&corev1.ConfigMap{}: {Label: labels.SelectorFromSet(labels.Set{activeLabel: "true"})}}
		o.Client.Cache = &client.CacheOptions{Unstructured: true}
	}, &tr.client, tr)
	tr.web = tr.create("web", WidgetSpec{})
	tr.settle()
	return tr
}

func (tr *trial) isSettled(w *Widget) bool {
	generation, _ := tr.settled.Load(w.UID)
	return generation == w.Generation
}

func (tr *trial) settle() {
	tr.until("the Widget to settle", func() bool { return tr.isSettled(tr.web) })
}

func (tr *trial) scale(children int) { tr.patch(tr.web, `{"spec":{"children":%d}}`, children) }

// grow gives the Widget its children before the fault, and does not count them.
func (tr *trial) grow(children int) {
	tr.scale(children)
	tr.settle()
	tr.with(func() { clear(tr.writes) })
}

func (tr *trial) untilWritten(method string, n int) {
	tr.until(method, func() bool { return tr.written(method) >= n })
}

// patience is how long the trial waits for what should happen at once. It is
// short for the controls, which are expected to run out of it.
func (tr *trial) patience() time.Duration {
	if tr.kind.control {
		return 3 * time.Second
	}
	return time.Minute
}

// endure keeps the Widget busy for a second, and notes whether another gets its turn.
func (tr *trial) endure() {
	tr.pokeFor(time.Second, tr.web)
	other := tr.create("other", WidgetSpec{})
	tr.heldUp = !tr.within(tr.patience(), func() bool { return tr.isSettled(other) })
}

// stalled makes a change while the watch is stalled, and endures that.
func (tr *trial) stalled(change func()) {
	tr.stall()
	change()
	tr.endure()
	tr.resume()
}

// failCreate makes the first of three creates fail, while the watch is stalled.
func (tr *trial) failCreate(fault func(send func() (*http.Response, error)) (*http.Response, error)) {
	tr.with(func() { tr.onWrite = fault })
	tr.stalled(func() { tr.scale(3) })
}

func (tr *trial) deleteUnseenChild() {
	tr.stall()
	tr.scale(3)
	tr.untilWritten(http.MethodPost, 3)
	require.NoError(tr, tr.admin.Delete(tr.Context(), &tr.children(tr.web)[0]))
	tr.endure()
}

func scaleUp(tr *trial) { tr.stalled(func() { tr.scale(3) }) }

func scaleDown(tr *trial) {
	tr.grow(3)
	tr.stalled(func() { tr.scale(1) })
}

func changeValue(tr *trial) {
	tr.grow(3)
	tr.stalled(func() { tr.patch(tr.web, `{"spec":{"value":"new"}}`) })
}

type writes = map[string]int

const (
	post  = http.MethodPost
	patch = http.MethodPatch
	del   = http.MethodDelete
)

var scenarios = []scenario{
	{name: "the cache lags by 500ms", writes: writes{post: 3}, run: func(tr *trial) {
		tr.delay(500 * ms)
		tr.scale(3)
		tr.endure()
		tr.resume()
	}},
	{name: "the watch stalls", writes: writes{post: 3}, run: scaleUp},
	{name: "a create's reply is lost", writes: writes{post: 3}, run: func(tr *trial) {
		tr.loseNextReply()
		scaleUp(tr)
	}},
	{name: "a create gets a 500", writes: writes{post: 3}, run: func(tr *trial) {
		tr.failCreate(func(func() (*http.Response, error)) (*http.Response, error) {
			return reply(http.StatusInternalServerError), nil
		})
	}},
	{name: "a create times out and lands later", writes: writes{post: 3}, run: func(tr *trial) {
		late := make(chan func() (*http.Response, error), 1)
		tr.failCreate(func(send func() (*http.Response, error)) (*http.Response, error) {
			late <- send
			return reply(http.StatusGatewayTimeout), nil
		})
		discard((<-late)())
		tr.poke(tr.web)
	}},
	{name: "deleted children have a finalizer", behaviour: behaviour{finalizers: true}, writes: writes{del: 2, post: 4}, run: func(tr *trial) {
		scaleDown(tr)
		tr.scale(5)
	}},
	{name: "a stranger's event comes between", writes: writes{patch: 1}, run: func(tr *trial) {
		tr.grow(1)
		tr.delay(600 * ms)
		tr.poke(&tr.children(tr.web)[0])
		time.Sleep(400 * ms)
		tr.patch(tr.web, `{"spec":{"value":"new"}}`)
		tr.endure()
		tr.resume()
	}},
	{name: "a patch changes nothing", behaviour: behaviour{noOp: true}, writes: writes{post: 3, patch: 3}, run: func(tr *trial) {
		tr.scale(3)
		tr.endure()
	}},
	{name: "a child is deleted before the cache shows it", writes: writes{post: 4}, run: func(tr *trial) {
		tr.deleteUnseenChild()
		tr.resume()
	}},
	{name: "the same, across a relist", writes: writes{post: 4}, run: func(tr *trial) {
		tr.deleteUnseenChild()
		tr.relist()
	}},
	{name: "a child is patched out of a filtered cache", behaviour: behaviour{release: true}, writes: writes{patch: 2}, run: scaleDown},
	{name: "the last finalizer is removed", behaviour: behaviour{finalizers: true, finalize: true}, writes: writes{del: 1, patch: 1}, run: func(tr *trial) {
		tr.grow(1)
		tr.delay(500 * ms)
		tr.scale(0)
		tr.untilWritten(patch, 1)
		tr.stalled(func() {})
	}},
	{name: "typed writes are read as metadata", behaviour: behaviour{readAs: "metadata"}, writes: writes{post: 3}, run: scaleUp},
	{name: "typed writes are read as unstructured", behaviour: behaviour{readAs: "unstructured"}, writes: writes{patch: 3}, run: changeValue},
	{name: "children are applied", behaviour: behaviour{apply: true}, writes: writes{patch: 3}, run: changeValue},
	{name: "the owner is recreated under its name", writes: writes{post: 5}, isUncompared: true, run: func(tr *trial) {
		tr.stalled(func() {
			tr.scale(3)
			tr.untilWritten(post, 3)
			require.NoError(tr, tr.admin.Delete(tr.Context(), tr.web))
			tr.web = tr.create("web", WidgetSpec{Children: 2})
			tr.untilWritten(post, 5) // the old owner's writes do not hold up the new one
		})
	}},
}

// TestScenarios prints the second table of docs/ctrlwait-performance.md.
func TestScenarios(t *testing.T) {
	tb := newTable(t)
	for _, s := range scenarios {
		contenders := []contender{alone, bare}
		if !s.isUncompared {
			contenders = slices.Concat(controls, contenders)
		}
		tb.addRow(s.name, contenders, func(t *testing.T, k contender) string {
			tr := startTrial(t, k, s.behaviour)
			s.run(tr)
			converged := tr.within(tr.patience(), func() bool { return tr.isSettled(tr.web) })
			tr.pokeFor(300*ms, tr.web)

			extra := 0
			for _, method := range []string{post, patch, del} {
				extra += max(tr.written(method)-s.writes[method], 0)
			}
			switch {
			case !k.control:
				tr.with(func() { assert.Equal(t, s.writes, tr.writes) })
				assert.False(t, tr.heldUp)
				assert.True(t, converged)
			case k.name == plain.name && s.name == "the watch stalls":
				assert.Positive(t, extra, "the control shows that the faults bite")
			}
			return describe(extra, tr.heldUp, converged)
		})
	}
}

const right = "right"

func describe(extra int, heldUp, converged bool) string {
	var parts []string
	if extra > 0 {
		parts = append(parts, fmt.Sprint(extra, " extra"))
	}
	if heldUp {
		parts = append(parts, "blocks")
	}
	if !converged {
		parts = append(parts, "stuck")
	}
	return cmp.Or(strings.Join(parts, ", "), right)
}

func TestAWriteThatTheCacheCanNeverShowReachesTheLog(t *testing.T) {
	t.Parallel()
	tr := startTrial(t, bare, behaviour{invisible: true})
	tr.scale(1)
	tr.untilWritten(post, 1)
	tr.endure()

	want := "the cache does not show the write to ConfigMap " + tr.namespace + "/" + tr.children(tr.web)[0].Name + " after 3"
	require.True(t, tr.within(2*time.Minute, func() (logged bool) {
		tr.with(func() { logged = strings.Contains(tr.log.String(), want) })
		return logged
	}))
	tr.pokeFor(time.Second, tr.web)
	tr.with(func() {
		assert.Contains(t, tr.log.String(), "its watch may be stalled, or the cache may filter the object out")
	})
	assert.False(t, tr.heldUp)
	assert.Equal(t, 1, tr.written(post))
}

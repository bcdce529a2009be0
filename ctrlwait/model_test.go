package ctrlwait_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var seeds = flag.Int("seeds", 30, "how many seeds TestModel runs for each setup")

// A model makes random writes and reads on a rig, with lost replies, other
// writers, lag, stalls and relists. It knows every state that each Pod has had.
type model struct {
	*rig
	random  *rand.Rand
	history *feed // that nobody drains
	holds   func(*corev1.Pod) bool
	request string
	floors  map[floorKey]int // the version that no later read may go back behind
	trace   []string
}

// A floorKey names a Pod, and the request that wrote it or the view that read it.
type floorKey struct{ source, name string }

var (
	modelNames    = []string{"a", "b", "c"}
	modelRequests = []string{"one", "two"}
	modelValues   = []string{"x", "y"}
)

func TestModel(t *testing.T) {
	all := func(*corev1.Pod) bool { return true }
	onNodeX := func(o *ctrl.Options) {
		o.Cache.DefaultFieldSelector = fields.OneTermEqualSelector("spec.nodeName", "x")
	}
	tests := []struct {
		name  string
		setup setup
		holds func(*corev1.Pod) bool
	}{
		{name: "NewManager", holds: all},
		{name: "labels", setup: setup{selector: onlyWeb}, holds: func(p *corev1.Pod) bool { return labels.Set(p.Labels).Get("app") == "web" }},
		{name: "fields", setup: setup{configure: onNodeX}, holds: func(p *corev1.Pod) bool { return p.Spec.NodeName == "x" }},
		{name: "unordered", setup: setup{versionPrefix: "v"}, holds: all},
		{name: "Client", setup: setup{isBare: true}, holds: all},
	}
	for _, test := range tests {
		for seed := range *seeds {
			onRig(t, fmt.Sprint(test.name, "/", seed), test.setup, func(r *rig) {
				m := &model{rig: r, random: rand.New(rand.NewPCG(uint64(seed), 0)), holds: test.holds, floors: map[floorKey]int{}}
				r.typed.set(func() { m.history = r.server.addFeed() })
				m.run()
				m.settle()
			})
		}
	}
}

func pick[T any](m *model, from ...T) T { return from[m.random.IntN(len(from))] }

func (m *model) log(format string, args ...any) {
	m.trace = append(m.trace, fmt.Sprintf("\n%s %s at %d: %s", time.Now().Format("04:05.000"), m.request, m.server.version, fmt.Sprintf(format, args...)))
}

func (m *model) run() {
	// NewManager's reads must cover every write, with or without Reconciler.
	unwrapped := m.plainReconcile()
	m.mustReconcile(m.listPods)
	m.mustReconcile(m.listMetadata)
	start := time.Now()
	for range 150 {
		if time.Since(start) >= 4*time.Minute {
			return // before any write is given up for its age
		}
		m.request = pick(m, modelRequests...)
		switch n := m.random.IntN(20); {
		case n < 6:
			_, _ = m.reconcileAs(m.request, func(ctx context.Context) error { return m.write(ctx, m.Client) })
		case n < 8:
			m.request = "stranger"
			_ = m.write(m.Context(), m.stranger)
		case n < 15 && m.isBare:
			_, _ = m.reconcileAs(m.request, func(ctx context.Context) error { return m.read(ctx, m.request) })
		case n < 15:
			_ = m.read(unwrapped, modelRequests...)
		default:
			m.disturb()
		}
	}
}

// settle ends the faults, after which reads must give what the server has.
func (m *model) settle() {
	m.log("the faults end")
	m.failReads(nil)
	m.flow(0)
	time.Sleep(2 * time.Minute) // longer than the pause of an informer that lists anew
	for _, name := range modelNames {
		m.floors[floorKey{"everyone", name}] = m.server.version
	}
	for range 12 {
		m.request = pick(m, modelRequests...)
		result, err := m.reconcileAs(m.request, func(ctx context.Context) error { return m.read(ctx, "everyone") })
		require.NoError(m, err, "%s", m.trace)
		require.Zero(m, result, "the request does not settle: %s", m.trace)
	}
}

func (m *model) disturb() {
	f := pick(m, m.typed, m.metadata)
	switch m.random.IntN(8) {
	case 0, 1:
		m.log("one event, then a stall; typed: %v", f == m.typed)
		m.deliver(1, f)
	case 2, 3, 4:
		lag := pick(m, 0, 5*ms, 300*ms, 3*time.Second)
		m.log("lag %v; typed: %v", lag, f == m.typed)
		f.flow(lag)
	case 5:
		m.log("relist; typed: %v", f == m.typed)
		f.expire()
	case 6:
		err := pick[error](m, nil, nil, nil, errUnavailable, errHang)
		m.log("reads from the server: %v", err)
		m.failReads(err)
	}
	time.Sleep(pick(m, ms, 100*ms, 4*time.Second))
}

// write changes a Pod, starting from the server's copy.
func (m *model) write(ctx context.Context, c client.Client) (err error) {
	p := pod(pick(m, modelNames...))
	exists := m.stranger.Get(ctx, client.ObjectKeyFromObject(p), p) == nil
	isFaulty := m.request != "stranger" && m.random.IntN(4) == 0
	if isFaulty {
		m.failNextWrite(io.ErrUnexpectedEOF, m.random.IntN(3) > 0)
	}
	before := m.server.version
	if exists && m.random.IntN(3) == 0 {
		err = c.Delete(ctx, pick(m, p, p, pod(p.Name)))
		m.log("delete %s %s: %v", p.Name, p.UID, err)
	} else {
		p.Labels = map[string]string{"app": pick(m, "web", "web", "web", "other"), "tier": pick(m, modelValues...)}
		p.Spec.NodeName = pick(m, modelValues...)
		p.Finalizers = pick(m, nil, nil, []string{finalizer})
		if exists {
			err = c.Update(ctx, p)
		} else {
			err = c.Create(ctx, p)
		}
		m.log("write %s %v on %s %v: %v", p.Name, p.Labels, p.Spec.NodeName, p.Finalizers, err)
	}
	// What must follow a write that was never made is up to the client.
	if m.server.version > before || !isFaulty {
		m.floors[floorKey{m.request, p.Name}] = m.server.version
	}
	return err
}

// read makes a random Get or List, which must cover the writes of the sources.
func (m *model) read(ctx context.Context, sources ...string) error {
	view := pick(m, "typed", "typed", "metadata")
	var one client.Object = &corev1.Pod{}
	var list client.ObjectList = &corev1.PodList{}
	if view == "metadata" {
		one = &metav1.PartialObjectMetadata{TypeMeta: podType}
		list = metadataList()
	}
	names := modelNames
	value := pick(m, modelValues...)
	selects := func(*corev1.Pod) bool { return true }
	var opts []client.ListOption
	switch n := m.random.IntN(4); {
	case n == 0:
		names = []string{pick(m, modelNames...)}
	case n == 1:
		opts = append(opts, client.MatchingLabels{"tier": value})
		selects = func(p *corev1.Pod) bool { return p.Labels["tier"] == value }
	case n == 2 && view == "typed":
		opts = append(opts, client.MatchingFields{"node": value})
		selects = func(p *corev1.Pod) bool { return p.Spec.NodeName == value }
	}

	got := map[string]string{}
	var err error
	if len(names) == 1 {
		err = client.IgnoreNotFound(m.Get(ctx, client.ObjectKey{Namespace: "ns", Name: names[0]}, one))
		got[names[0]] = one.GetResourceVersion()
	} else {
		err = m.List(ctx, list, opts...)
		m.must(meta.EachListItem(list, func(item runtime.Object) error {
			obj := item.(client.Object)
			require.NotContains(m, got, obj.GetName(), "listed twice: %s", m.trace)
			got[obj.GetName()] = obj.GetResourceVersion()
			return nil
		}))
	}
	m.log("read %s %v %v: %v %v", view, names, opts, got, err)
	if isPending(err) {
		require.True(m, m.isBare || m.readError != nil, "a read fails although the server answers: %s", m.trace)
		return err
	}
	m.must(err)
	for _, name := range names {
		for _, source := range append([]string{view}, sources...) {
			floor := m.floors[floorKey{source, name}]
			require.True(m, m.wasTrueSince(floor, name, got[name], selects), "the read of %s is older than %s's: %s", name, source, m.trace)
		}
		if version, err := strconv.Atoi(strings.TrimPrefix(got[name], m.versionPrefix)); err == nil && !m.isBare {
			m.floors[floorKey{view, name}] = version
		}
	}
	return nil
}

// wasTrueSince reports whether a read of the server, at version floor or later,
// would have given that version of the Pod, or "" for none.
func (m *model) wasTrueSince(floor int, name, version string, selects func(*corev1.Pod) bool) bool {
	matches := version == ""
	for _, c := range m.history.backlog {
		if c.before != nil && c.before.Name != name || c.after != nil && c.after.Name != name {
			continue
		}
		if c.version > floor && matches {
			return true
		}
		isListed := c.after != nil && selects(c.after) && m.holds(c.after)
		switch {
		case !isListed:
			matches = version == ""
		case version == "":
			matches = c.after.DeletionTimestamp != nil // a delete may be shown by absence while finalizers run
		default:
			matches = version == c.after.ResourceVersion
		}
	}
	return matches
}

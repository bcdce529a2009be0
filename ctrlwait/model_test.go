package ctrlwait_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

var seeds = flag.Int("seeds", 60, "how many seeds TestModel runs for each setup")

// A model makes random writes and reads on a bench, with lost replies, other
// writers, lag, stalls and relists. It knows every state that each Pod has had.
type model struct {
	*bench
	random  *rand.Rand
	history *feed // that nobody drains
	request string

	// floors holds, for each writer and Pod, the server's version after its last write.
	floors map[string]map[string]int
	trace  []string
}

var (
	modelNames    = []string{"a", "b", "c"}
	modelRequests = []string{"one", "two"}
	modelValues   = []string{"x", "y"}
)

func TestModel(t *testing.T) {
	for name, s := range map[string]setup{"NewManager": {}, "filtered": {selector: onlyWeb}, "Client": {bare: true}} {
		for seed := range *seeds {
			onBench(t, fmt.Sprint(name, "/", seed), s, func(b *bench) {
				m := &model{bench: b, random: rand.New(rand.NewPCG(uint64(seed), 0)), floors: map[string]map[string]int{}}
				m.history = &feed{server: b.server}
				b.server.feeds = append(b.server.feeds, m.history)
				m.run()
			})
		}
	}
}

func pick[T any](m *model, from ...T) T { return from[m.random.IntN(len(from))] }

func (m *model) log(what ...any) {
	m.trace = append(m.trace, fmt.Sprintln(time.Now().Format("04:05.000"), m.request, "at", m.server.version, what))
}

func (m *model) run() {
	// This context's reads must cover every write, and not only their own.
	unwrapped := m.plainReconcile()
	m.must(m.listPods)
	m.must(m.listMetadata)
	// The run ends before any record is given up for its age.
	for start, steps := time.Now(), 0; steps < 150 && time.Since(start) < 4*time.Minute; steps++ {
		m.request = pick(m, modelRequests...)
		switch n := m.random.IntN(20); {
		case n < 6:
			_, _ = m.reconcileAs(m.request, func(ctx context.Context) error { m.write(ctx, m.Client); return nil })
		case n < 8:
			m.request = "stranger"
			m.write(m.Context(), m.server)
		case n < 13:
			_, _ = m.reconcileAs(m.request, func(ctx context.Context) error { return m.read(ctx, m.request) })
		case n < 15 && !m.bare:
			_ = m.read(unwrapped, modelRequests...)
		default:
			m.disturb()
		}
	}

	m.log("the faults end")
	m.liveError = nil
	for _, f := range []*feed{m.typed, m.metadata} {
		f.set(func() { f.allowed, f.lag = -1, 0 })
	}
	time.Sleep(time.Minute) // the longest pause of an informer that lists anew
	for _, m.request = range modelRequests {
		for _, read := range []body{m.listPods, m.listMetadata} {
			result, err := m.reconcileAs(m.request, read)
			require.NoError(m, err, "%s does not settle:\n%s", m.request, m.trace)
			require.Zero(m, result, "%s does not settle:\n%s", m.request, m.trace)
		}
	}
}

func (m *model) disturb() {
	f := pick(m, m.typed, m.metadata)
	switch m.random.IntN(8) {
	case 0, 1:
		m.log("one event, then a stall; metadata:", f.metadata)
		m.deliver(1, f)
	case 2, 3, 4:
		lag := pick(m, 0, 5*ms, 300*ms, 3*time.Second)
		m.log("lag", lag, "metadata:", f.metadata)
		f.set(func() { f.allowed, f.lag = -1, lag })
	case 5:
		m.log("relist; metadata:", f.metadata)
		f.set(func() { f.expired = true })
	case 6:
		m.liveError = pick[error](m, nil, nil, nil, errUnavailable, errHang)
		m.log("gets:", m.liveError)
	}
	time.Sleep(pick(m, ms, 100*ms, 4*time.Second))
}

// write changes a Pod, starting from the server's copy.
func (m *model) write(ctx context.Context, c client.Client) {
	p := pod(pick(m, modelNames...))
	exists := m.server.Get(ctx, client.ObjectKeyFromObject(p), p) == nil
	if c == m.Client && m.random.IntN(4) == 0 {
		m.failure, m.lands = io.ErrUnexpectedEOF, m.random.IntN(3) > 0
	}
	before, failure := m.server.version, m.failure
	if exists && m.random.IntN(3) == 0 {
		if m.random.IntN(3) == 0 {
			p = pod(p.Name)
		}
		err := c.Delete(ctx, p)
		m.log("delete", p.Name, p.UID, err)
	} else {
		p.Labels = map[string]string{"app": pick(m, "web", "web", "web", "other"), "tier": pick(m, modelValues...)}
		p.Spec.NodeName, p.Finalizers = pick(m, modelValues...), pick(m, nil, nil, []string{finalizer})
		var err error
		if exists {
			err = c.Update(ctx, p)
		} else {
			err = c.Create(ctx, p)
		}
		m.log("write", p.Name, p.Labels, p.Spec.NodeName, p.Finalizers, err)
	}
	// What a write that was never made must be followed by is up to the client.
	if m.server.version > before || failure == nil {
		if m.floors[m.request] == nil {
			m.floors[m.request] = map[string]int{}
		}
		m.floors[m.request][p.Name] = m.server.version
	}
}

// read makes a random Get or List, which must cover the writes of the writers.
func (m *model) read(ctx context.Context, writers ...string) error {
	var (
		one  client.Object     = &corev1.Pod{}
		list client.ObjectList = &corev1.PodList{}
	)
	typed := m.random.IntN(3) > 0
	if !typed {
		one, list = &metav1.PartialObjectMetadata{TypeMeta: podType}, &metav1.PartialObjectMetadataList{TypeMeta: podType}
	}
	got, names, value := map[string]string{}, modelNames, pick(m, modelValues...)
	selects := func(*corev1.Pod) bool { return true }
	var (
		opts []client.ListOption
		err  error
	)
	switch n := m.random.IntN(4); {
	case n == 0:
		names = []string{pick(m, modelNames...)}
	case n == 1:
		opts, selects = append(opts, client.MatchingLabels{"tier": value}), func(p *corev1.Pod) bool { return p.Labels["tier"] == value }
	case n == 2 && typed:
		opts, selects = append(opts, client.MatchingFields{"node": value}), func(p *corev1.Pod) bool { return p.Spec.NodeName == value }
	}
	if len(names) == 1 {
		err = m.Get(ctx, client.ObjectKey{Namespace: "ns", Name: names[0]}, one)
		got[names[0]] = one.GetResourceVersion()
	} else {
		err = m.List(ctx, list, opts...)
		require.NoError(m, meta.EachListItem(list, func(item runtime.Object) error {
			got[item.(client.Object).GetName()] = item.(client.Object).GetResourceVersion()
			return nil
		}))
	}
	m.log("read for", writers, "typed:", typed, names, opts, got, err)
	if isPending(err) {
		return err
	}
	require.True(m, err == nil || apierrors.IsNotFound(err), err)
	for _, name := range names {
		for _, writer := range writers {
			require.True(m, m.wasTrueSince(m.floors[writer][name], name, got[name], selects), "the read misses %s's write to %s:\n%s", writer, name, m.trace)
		}
	}
	return nil
}

// wasTrueSince reports whether a read of the server, at version floor or later,
// would have given that version of the Pod, or "" for none.
func (m *model) wasTrueSince(floor int, name, version string, selects func(*corev1.Pod) bool) bool {
	matches, current := version == "", (*corev1.Pod)(nil)
	for _, c := range m.history.backlog {
		if c.before != nil && c.before.Name != name || c.after != nil && c.after.Name != name {
			continue
		}
		n, _ := strconv.Atoi(c.version)
		if n > floor && matches {
			return true
		}
		current = c.after
		if current != nil && selects(current) && m.typed.selector.Matches(labels.Set(current.Labels)) {
			matches = version == current.ResourceVersion
		} else {
			matches = version == ""
		}
		// A delete may be shown by absence while the finalizers run.
		matches = matches || version == "" && current.DeletionTimestamp != nil
	}
	return matches
}

package ctrlwait

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A tracker connects a client's writes with its reads and its informers.
//
// Each informer has an overlay, with an entry for each key whose write its store
// does not show yet. A write (write.go) makes an entry, a read (reader.go) lays
// the entries over the cache's answer, and an event (informer.go) ends one. The
// server is asked (ask.go) when a read meets a write whose reply did not say what
// the cache will hold (settle.go), and when an entry grows old (sweep.go).
type tracker struct {
	scheme      *runtime.Scheme
	live        client.Reader
	mayBeOpaque bool     // a read may come from a cache whose informers the tracker has not wrapped
	kinds       sync.Map // schema.GroupKind to *kindTracker
}

func (t *tracker) kind(gvk schema.GroupVersionKind) *kindTracker {
	k, ok := t.kinds.Load(gvk.GroupKind())
	if !ok {
		k, _ = t.kinds.LoadOrStore(gvk.GroupKind(), &kindTracker{tracker: t, metrics: metricsOf(gvk.GroupKind())})
	}
	return k.(*kindTracker)
}

// A kindTracker has the overlays of one kind, in all its versions and representations.
type kindTracker struct {
	tracker         *tracker
	metrics         kindMetrics
	seq             atomic.Uint64
	wasWritten      atomic.Bool
	isChecking      atomic.Bool
	isClusterScoped atomic.Bool // known once the kind has been written

	mu              sync.Mutex // taken before an overlay's lock, never after
	overlays        []*overlay // newest first; replaced, never changed
	recent          []*write   // see keepForReplay
	isSweepDue      bool
	reportedEntries int       // in the gauge
	holdoffUntil    time.Time // see askHoldoff
	checks          int       // see mayCheck
	checksSince     time.Time
}

func (k *kindTracker) nextSeq() seq { return seq(k.seq.Add(1)) }

// scoped returns key without its namespace if the kind has none.
func (k *kindTracker) scoped(key client.ObjectKey) client.ObjectKey {
	if k.isClusterScoped.Load() {
		key.Namespace = ""
	}
	return key
}

func (k *kindTracker) allOverlays() []*overlay {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.overlays
}

// overlaysOf returns the overlays of v: one for each of the cache's namespaces.
func (k *kindTracker) overlaysOf(v view) (overlays []*overlay) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, o := range k.overlays {
		if o.view == v {
			overlays = append(overlays, o)
		}
	}
	if overlays == nil && k.tracker.mayBeOpaque {
		return []*overlay{k.addOpaque(v)}
	}
	return overlays
}

// add starts recording writes for an informer. Its view has proved not to be opaque.
func (k *kindTracker) add(added *overlay) {
	k.mu.Lock()
	defer k.mu.Unlock()
	overlays := []*overlay{added}
	for _, o := range k.overlays {
		if o.informer == nil && o.view == added.view {
			o.dropAll()
		} else {
			overlays = append(overlays, o)
		}
	}
	k.overlays = overlays
}

func (k *kindTracker) remove(removed *overlay) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.overlays = slices.DeleteFunc(slices.Clone(k.overlays), func(o *overlay) bool { return o == removed })
}

// record passes a write that has ended to the overlays that may hold its key.
func (k *kindTracker) record(w *write) {
	w.ended = k.nextSeq()
	w.endedAt = time.Now()
	k.mu.Lock()
	overlays := k.overlays
	k.keepForReplay(w)
	k.mu.Unlock()
	for _, o := range overlays {
		if o.selection.selectsKey(w.key) {
			o.record(w)
		}
	}
	k.scheduleSweep()
}

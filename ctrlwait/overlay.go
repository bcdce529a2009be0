package ctrlwait

import (
	"sync"
	"time"

	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An overlay holds the entries that are laid over one informer's store, or over
// one view of an opaque cache. Its methods that take an entry need the lock.
type overlay struct {
	kind      *kindTracker
	view      view
	informer  *informer // nil for an opaque cache
	selection selection

	mu       sync.Mutex
	entries  map[client.ObjectKey]*entry
	byTerm   map[term]map[*entry]bool
	indexers toolscache.Indexers
	readings map[*reading]bool
	wasRead  bool
	progress map[string]string // see noteCached
}

// A reading is a read of the cache that is in progress. It collects the entries
// that end meanwhile, since the cache's answer may be older than they are.
type reading struct{ ended []entry }

func (o *overlay) beginReading() *reading {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.readings == nil {
		o.readings = map[*reading]bool{}
	}
	r := new(reading)
	o.readings[r] = true
	o.wasRead = true
	return r
}

func (o *overlay) endReading(r *reading) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.readings, r)
}

// beginGet notes that the client reads from the cache, and reports whether key has an entry.
func (o *overlay) beginGet(key client.ObjectKey) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.wasRead = true
	return o.entries[key] != nil
}

// entry returns the entry of key, which it makes if need be. It needs the lock.
func (o *overlay) entry(key client.ObjectKey) *entry {
	if o.entries == nil {
		o.entries = map[client.ObjectKey]*entry{}
		o.byTerm = map[term]map[*entry]bool{}
	}
	if o.entries[key] == nil {
		o.entries[key] = &entry{key: key}
	}
	return o.entries[key]
}

// copyOf returns a copy of key's entry, which is empty if there is none. It needs the lock.
func (o *overlay) copyOf(key client.ObjectKey) entry {
	if e := o.entries[key]; e != nil {
		return *e
	}
	return entry{}
}

func (o *overlay) snapshot(key client.ObjectKey) entry {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.copyOf(key)
}

// beginCall tracks key until endCall, since a write's event can precede its reply.
func (o *overlay) beginCall(key client.ObjectKey) *entry {
	o.mu.Lock()
	defer o.mu.Unlock()
	e := o.entry(key)
	e.calls++
	return e
}

func (o *overlay) endCall(entries ...*entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, e := range entries {
		e.calls--
		o.prune(e)
	}
}

// record takes in a write that has ended.
func (o *overlay) record(w *write) {
	s := o.stateAfter(w) // outside the lock, since it calls the Transform
	o.mu.Lock()
	defer o.mu.Unlock()
	if w.foundNothing && o.informer != nil && o.current(w.key) == nil {
		return
	}
	e := o.entry(w.key)
	if o.informer == nil {
		e.noteWriter(w, o.view)
	}
	e.writtenAt = w.endedAt
	e.checkedAt = w.endedAt
	if s != nil {
		o.setState(e, *s, w.span)
	} else {
		o.unsettle(e, w.effect, w.span)
	}
	o.catchUp(e, w.span)
}

// stateAfter returns what the cache will hold after w, or nil if the reply does not say.
func (o *overlay) stateAfter(w *write) *state {
	switch {
	case w.reply == nil:
		return nil
	case !o.selection.selectsLabels(w.reply):
		return &state{version: w.reply.GetResourceVersion()}
	case o.selection.needsServer():
		return nil
	}
	return o.stateOf(o.view.convert(w.reply, w.view))
}

// stateOf returns the state in which the cache holds obj, which it may change. It
// returns nil if obj is nil or the Transform fails.
func (o *overlay) stateOf(obj client.Object) *state {
	if obj == nil {
		return nil
	}
	s := &state{object: obj, version: obj.GetResourceVersion(), last: refOf(obj)}
	if o.informer != nil {
		s.object = o.informer.transformed(obj)
	}
	if s.object == nil {
		return nil
	}
	return s
}

// setState takes in the state that a call has found. A call that began after the
// entry's state was known wins even with a lower version, as after a restore of etcd.
func (o *overlay) setState(e *entry, s state, call span) {
	o.settleBefore(e, call.began)
	overlaps := e.state != nil && e.state.seq > call.began
	switch {
	case !overlaps, isBefore(e.state.version, s.version):
		s.seq = call.ended
		e.state = &s
		e.opaque.overtakenAt = time.Time{}
		o.index(e)
	case !isAtLeast(e.state.version, s.version):
		o.unsettle(e, unsettledWrite{}, call) // the versions have no order
	}
}

// unsettle adds an unsettled write, of which the caller gives only the effect.
func (o *overlay) unsettle(e *entry, w unsettledWrite, call span) {
	isKnown := e.state != nil || o.stored(e.key) != nil || e.deleteSeq > call.began
	if o.informer != nil && !isKnown {
		w.isDelete = false // it may have left an object terminating that no read would return yet
	}
	w.removes = o.lastKnown(e, w.removes)
	w.overlay = o
	w.key = e.key
	w.oldest = call.ended
	w.newest = call.ended
	w.at = e.writtenAt
	w.since = w.at
	w.settled = make(chan struct{})
	if earlier := e.unsettled; earlier != nil {
		if earlier.newest > call.began {
			w.version = "" // the other write may have landed last
		}
		w.isDelete = w.isDelete && earlier.isDelete
		w.oldest = min(w.oldest, earlier.oldest)
		w.newest = max(w.newest, earlier.newest)
		w.since = earlier.since
		w.settled = earlier.settled
	}
	e.unsettled = &w
	o.index(e)
}

// lastKnown returns removed at its last known version. It returns the zero ref if
// that object's delete event may precede the delete: the key may have passed to
// another object, or the object may have left a filtered cache and returned.
func (o *overlay) lastKnown(e *entry, removed ref) ref {
	var known []ref
	if e.state != nil {
		known = append(known, e.state.last)
	} else if stored := o.stored(e.key); stored != nil {
		known = append(known, refOf(stored))
	}
	if e.unsettled != nil {
		known = append(known, e.unsettled.removes)
	}
	for _, other := range known {
		if e.isAbsence() || other.uid != removed.uid {
			return ref{}
		}
		removed.version = later(removed.version, other.version)
	}
	return removed
}

// settleBefore settles the writes that ended before a call began.
func (o *overlay) settleBefore(e *entry, began seq) {
	switch {
	case e.unsettled == nil: // nothing to settle
	case e.unsettled.newest < began:
		o.settle(e)
	default:
		rest := *e.unsettled
		rest.oldest = max(rest.oldest, began)
		e.unsettled = &rest
	}
}

func (o *overlay) settle(e *entry) {
	o.tellReadings(e)
	close(e.unsettled.settled)
	e.unsettled = nil
	o.index(e)
}

func (o *overlay) endState(e *entry) {
	o.tellReadings(e)
	e.state = nil
	o.index(e)
}

func (o *overlay) tellReadings(e *entry) {
	for r := range o.readings {
		r.ended = append(r.ended, *e)
	}
}

// observe takes in an event of the informer. Each handler reports each event, so
// an event may be old.
func (o *overlay) observe(obj client.Object, isDelete bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	e := o.entries[client.ObjectKeyFromObject(obj)]
	if e == nil {
		return
	}
	if isDelete {
		e.deleted = refOf(obj)
		e.deleteSeq = o.kind.nextSeq()
		o.applyDelete(e)
	}
	o.see(e, obj)
}

// applyDelete takes in the entry's latest delete event.
func (o *overlay) applyDelete(e *entry) {
	if e.unsettled != nil && e.unsettled.removes.isRemovedBy(e.deleted) {
		o.settle(e)
		if e.hasObject() && e.state.last.uid == e.deleted.uid {
			o.endState(e) // even if the versions have no order
		}
	}
	if e.isAbsence() && e.state.last.isRemovedBy(e.deleted) {
		o.endState(e)
	}
	isSameObject := e.hasObject() && mayBeSame(e.state.last.uid, e.deleted.uid)
	if isSameObject && !isAtLeast(e.deleted.version, e.state.version) {
		// A relist reports a delete with the last version that the store had, so
		// only the server can say whether the write came before or after it.
		o.unsettle(e, unsettledWrite{}, span{e.deleteSeq, e.deleteSeq})
	}
}

// catchUp applies to a call's result what the cache has shown meanwhile.
func (o *overlay) catchUp(e *entry, call span) {
	if e.deleteSeq > call.began {
		o.applyDelete(e)
	}
	o.see(e, o.stored(e.key))
}

// see notes that the cache has had obj, which may be nil.
func (o *overlay) see(e *entry, obj client.Object) {
	if obj != nil {
		e.seen = later(e.seen, obj.GetResourceVersion())
		if obj.GetResourceVersion() == "" && e.state != nil {
			o.endState(e) // a Transform has dropped the version, so nothing else would end it
		}
	}
	o.prune(e)
}

// prune ends what the cache has shown, and removes an entry with nothing left.
func (o *overlay) prune(e *entry) {
	if e.state != nil && isAtLeast(e.seen, e.state.version) {
		o.endState(e)
	}
	if e.unsettled != nil && isAtLeast(e.seen, e.unsettled.version) {
		o.settle(e)
	}
	if e.isEmpty() && e.calls == 0 && o.entries[e.key] == e {
		delete(o.entries, e.key)
	}
}

// current returns the object that a read of key gives, or nil. It needs the lock.
// The store is ahead of the handlers, so it ends an entry that the store shows.
func (o *overlay) current(key client.ObjectKey) client.Object {
	stored := o.stored(key)
	if e := o.entries[key]; e != nil {
		o.see(e, stored)
		if e.state != nil {
			return e.state.object
		}
	}
	return stored
}

// stored returns what the informer's store has under key, or nil.
func (o *overlay) stored(key client.ObjectKey) client.Object {
	if o.informer == nil {
		return nil
	}
	item, _, _ := o.informer.GetStore().GetByKey(toolscache.NewObjectName(key.Namespace, key.Name).String())
	obj, _ := item.(client.Object)
	return obj
}

package ctrlwait

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A ledger holds a client's books.
type ledger struct {
	books sync.Map // schema.GroupKind to *book
}

func (l *ledger) book(kind schema.GroupVersionKind) *book {
	b, ok := l.books.Load(kind.GroupKind())
	if !ok {
		b, _ = l.books.LoadOrStore(kind.GroupKind(), &book{
			clock: 1, views: map[view][]*informer{}, reached: map[place]progress{}, byTerm: map[term][]*record{},
		})
	}
	return b.(*book)
}

// A book holds the records of one kind, and what is known of its caches. No
// call of a client is made under its lock.
type book struct {
	names lostNames

	mu       sync.Mutex
	clock    tick
	records  []*record // oldest first
	byTerm   map[term][]*record
	views    map[view][]*informer // that have been read, or have informers
	reached  map[place]progress
	indexes  []index // only appended to
	sweeping bool    // a sweep is scheduled
}

// A tick orders the events of a book. Times could not: two can be equal.
type tick uint64

// An informer can be compared by its address, whatever NewInformer returned.
type informer struct{ toolscache.SharedIndexInformer }

// A place is a part of a cache whose events come in order.
type place struct {
	view      view
	namespace string
}

type progress struct {
	version string
	tick    tick
	at      time.Time
}

func (b *book) advance() tick {
	b.clock++
	return b.clock
}

func (b *book) now() tick {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clock
}

// beginRead notes that v is in use. It returns the present tick, and whether
// there are any records.
func (b *book) beginRead(v view) (now tick, busy bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.views[v]; !ok {
		b.views[v] = nil
	}
	return b.clock, len(b.records) > 0
}

// isInUse reports whether v has been read, so that to read it starts no informer.
func (b *book) isInUse(v view) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, ok := b.views[v]
	return ok
}

// add records a write that began at the given tick. hadIt reports whether a
// view is known to have had the object.
func (b *book) add(r *record, began tick, hadIt func(view) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	earlier := b.byTerm[keyTerm(r.key)]
	if r.outcome == filtered && len(earlier) == 0 && !b.anyCacheHas(r.key, "") {
		return
	}
	if r.version == "" && len(earlier) > 0 {
		r.version = earlier[len(earlier)-1].version
	}
	for _, e := range earlier {
		if e.tick <= began && e.outcome != stored && e.outcome != filtered && (r.outcome == stored || r.outcome == filtered) {
			b.teach(e, r.state)
		}
	}
	for v := range b.views {
		if hadIt(v) {
			r.seen = append(r.seen, sighting{v, b.clock})
		}
	}
	b.append(r)
}

func (b *book) append(r *record) {
	r.tick, r.at = b.advance(), time.Now()
	b.file(r)
	b.scheduleSweep()
}

func (b *book) file(r *record) {
	b.records = append(b.records, r)
	b.fileUnder(r, append(r.listTerms(), keyTerm(r.key)))
}

func (b *book) fileUnder(r *record, terms []term) {
	for _, t := range terms {
		b.byTerm[t] = append(b.byTerm[t], r)
	}
}

func (b *book) teach(r *record, s state) (news bool) {
	news = r.learn(s)
	if news {
		b.fileUnder(r, r.listTerms())
	}
	return news
}

// judge is record.judge for what the cache of v had at t or later. It remembers
// what that shows.
func (b *book) judge(r *record, v view, cached client.Object, t tick) verdict {
	p := b.reached[place{v, r.key.Namespace}]
	passed := p.tick <= t && atLeast(p.version, r.version)
	if passed && cached == nil && r.skipped.IsZero() {
		r.skipped = time.Now()
	}
	verdict := r.judge(cached, r.seen.has(v, t), passed)
	switch {
	case verdict == shows:
		b.markShown(r, v)
	case verdict == behind && cached != nil && r.uid != "" && r.uid == cached.GetUID() && !r.seen.has(v, b.clock):
		r.seen = append(r.seen, sighting{v, b.advance()})
	}
	return verdict
}

func (b *book) markShown(r *record, v view) {
	if r.isOpen(v, b.clock) {
		r.shown = append(r.shown, sighting{v, b.advance()})
	}
}

// note takes in an object that the cache of v has had. It returns the records,
// open at t, that the object is too old for.
func (b *book) note(v view, obj client.Object, t tick) (missed []record) {
	p, version := place{v, obj.GetNamespace()}, obj.GetResourceVersion()
	if old := b.reached[p].version; old == "" || isBefore(old, version) {
		b.reached[p] = progress{version, b.advance(), time.Now()}
		b.scheduleSweep()
	}
	for _, r := range b.byTerm[keyTerm(client.ObjectKeyFromObject(obj))] {
		if r.isOpen(v, t) && b.judge(r, v, obj, t) == behind {
			missed = append(missed, *r)
		}
	}
	return missed
}

// observe is note for objects that hold up no read, such as those of events.
func (b *book) observe(v view, objects ...client.Object) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, obj := range objects {
		b.note(v, obj, b.clock)
	}
}

// missedBy returns copies of the records that a list made at t may have missed,
// oldest first: those that its items are too old for, and those of objects that
// belong in it but are not there.
func (b *book) missedBy(v view, q query, items []client.Object, t tick) (missed []record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	listed := make(map[client.ObjectKey]bool, len(items))
	for _, item := range items {
		listed[client.ObjectKeyFromObject(item)] = true
		missed = append(missed, b.note(v, item, t)...)
	}
	candidates := b.records
	for _, term := range q.terms() {
		if len(b.byTerm[term]) < len(candidates) {
			candidates = b.byTerm[term]
		}
	}
	for _, records := range [][]*record{candidates, b.byTerm[vagueTerm]} {
		for _, r := range records {
			if r.isOpen(v, t) && !listed[r.key] && q.covers(r) {
				missed = append(missed, *r)
			}
		}
	}
	slices.SortFunc(missed, func(a, b record) int { return cmp.Compare(a.tick, b.tick) })
	return slices.CompactFunc(missed, func(a, b record) bool { return a.tick == b.tick })
}

// hasOpen reports whether a record could hold up a Get of key.
func (b *book) hasOpen(v view, key client.ObjectKey) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.ContainsFunc(b.byTerm[keyTerm(key)], func(r *record) bool { return r.isOpen(v, b.clock) })
}

// missedAt is missedBy for what the cache had under key, which is nil for nothing.
func (b *book) missedAt(v view, key client.ObjectKey, cached client.Object, t tick) (missed []record) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if cached != nil {
		return b.note(v, cached, t)
	}
	for _, r := range b.byTerm[keyTerm(key)] {
		if r.isOpen(v, t) && b.judge(r, v, nil, t) == behind {
			missed = append(missed, *r)
		}
	}
	return missed
}

// dismiss stops the records of key from holding up reads of v.
func (b *book) dismiss(v view, key client.ObjectKey) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.byTerm[keyTerm(key)] {
		b.markShown(r, v)
	}
}

// asked takes in the server's answer to a request for key that began at t.
func (b *book) asked(key client.ObjectKey, t tick, a answer, s state) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, r := range b.byTerm[keyTerm(key)] {
		if r.tick > t {
			break
		}
		r.lastAsk, r.nextAsk = a, time.Now().Add(pauseAt(time.Since(r.at)))
		if a == forbidden && r.outcome == unknown {
			r.ended = b.advance()
		}
		if a == answered && b.teach(r, s) && r.outcome == gone {
			r.nextAsk = time.Time{} // in case the object appears after all
		}
	}
}

// served records what a Get of v took from the server, an object or its absence,
// so that no later read goes back behind it.
func (b *book) served(v view, key client.ObjectKey, s state) {
	b.mu.Lock()
	defer b.mu.Unlock()
	saysSo := func(r *record) bool { return r.isOpen(v, b.clock) && r.outcome == s.outcome && r.version == s.version }
	if !slices.ContainsFunc(b.byTerm[keyTerm(key)], saysSo) {
		b.append(&record{key: key, state: s})
	}
}

func (b *book) addInformer(v view, i *informer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.views[v] = append(b.views[v], i)
}

// isCached reports whether an informer has the object with that key and UID.
func (b *book) isCached(key client.ObjectKey, uid types.UID) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.anyCacheHas(key, uid)
}

// anyCacheHas is isCached for a caller that holds the lock. An empty uid matches any.
func (b *book) anyCacheHas(key client.ObjectKey, uid types.UID) bool {
	for _, informers := range b.views {
		if obj := peek(informers, key); obj != nil && (uid == "" || uid == obj.GetUID()) {
			return true
		}
	}
	return false
}

// peek returns what a view's informers have under key, or nil. A view has one
// for each namespace that the cache's options name.
func peek(informers []*informer, key client.ObjectKey) client.Object {
	for _, i := range informers {
		item, _, _ := i.GetStore().GetByKey(toolscache.NewObjectName(key.Namespace, key.Name).String())
		if obj, ok := item.(client.Object); ok {
			return obj
		}
	}
	return nil
}

const (
	sweepPeriod = time.Second
	// progressLifetime is short because versions go down when etcd is restored.
	progressLifetime = 10 * time.Second
)

func (b *book) scheduleSweep() {
	if !b.sweeping {
		b.sweeping = true
		time.AfterFunc(sweepPeriod, b.sweep)
	}
}

// sweep drops what is no longer needed. It never reads through a client, which
// could start an informer or call the server.
func (b *book) sweep() {
	views := b.activeViews()
	b.mu.Lock()
	defer b.mu.Unlock()
	// A record stays for a sweep after it has ended, for the reads in progress.
	before, dead := b.clock, 0
	for _, r := range b.records {
		if r.ended != 0 {
			dead++
		} else if b.hasEnded(r, views) {
			r.ended = b.advance()
		}
	}
	if 4*dead >= len(b.records) {
		old := b.records
		b.records, b.byTerm = nil, map[term][]*record{} // a new map, since one never shrinks
		for _, r := range old {
			if r.ended == 0 || r.ended > before {
				b.file(r)
			}
		}
	}
	maps.DeleteFunc(b.reached, func(_ place, p progress) bool { return time.Since(p.at) >= progressLifetime })
	b.sweeping = false
	if len(b.records) > 0 || len(b.reached) > 0 {
		b.scheduleSweep()
	}
}

// activeViews forgets informers that have stopped, and returns the views that
// can be read. It calls the informers outside the lock, since they can block.
func (b *book) activeViews() map[view][]*informer {
	b.mu.Lock()
	views := maps.Clone(b.views)
	b.mu.Unlock()
	for v, informers := range views {
		if len(informers) > 0 && !slices.ContainsFunc(informers, func(i *informer) bool { return i.HasSynced() && !i.IsStopped() }) {
			delete(views, v)
		}
		for _, i := range informers {
			if i.IsStopped() {
				b.removeInformer(v, i)
			}
		}
	}
	return views
}

func (b *book) removeInformer(v view, stopped *informer) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.views[v] = slices.DeleteFunc(slices.Clone(b.views[v]), func(i *informer) bool { return i == stopped })
	if len(b.views[v]) == 0 {
		delete(b.views, v)
	}
}

// hasEnded reports whether every view shows r, or it is time to give it up.
func (b *book) hasEnded(r *record, views map[view][]*informer) bool {
	age, open := time.Since(r.at), false
	for v, informers := range views {
		switch {
		case !r.isOpen(v, b.clock):
		case len(informers) > 0:
			open = b.judge(r, v, peek(informers, r.key), b.clock) != shows || open
		case r.outcome == stored && atLeast(b.reached[place{v, r.key.Namespace}].version, r.version):
			b.markShown(r, v)
		default:
			open = true
		}
	}
	// A cache that nobody has read yet may be behind too, so none ends at once.
	switch {
	case open:
		return age >= r.lifetime()
	case len(views) == 0:
		return age >= overdueAge
	default:
		return age >= patience
	}
}

package ctrlwait

// This file is for an opaque cache: one whose informers the client has not
// wrapped, so that it learns only what its own reads return.

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
)

// An opaqueEntry is the part of an entry that only an opaque cache needs.
type opaqueEntry struct {
	writers        []string  // requests; only appended to
	firstSeq       seq       // of the entry's first write
	firstWrittenAt time.Time // of the object that the key has now
	isGenerated    bool
	cachedAt       time.Time // when the cache last had the key
	cachedUID      types.UID // the last that the cache had under the key
	overtakenAt    time.Time // when the cache was found to have passed the entry's version
}

func (r *read) isOpaque() bool { return len(r.overlays) > 0 && r.overlays[0].informer == nil }

// keepForReplay keeps w for a view that is first read later, whose cache may
// already be running and be behind. It needs the lock.
func (k *kindTracker) keepForReplay(w *write) {
	hasInformer := slices.ContainsFunc(k.overlays, func(o *overlay) bool { return o.informer != nil })
	if !k.tracker.mayBeOpaque || hasInformer {
		return
	}
	kept := *w
	kept.tracked = nil
	if w.reply != nil {
		kept.reply = w.view.copyOf(w.reply)
	}
	k.recent = append(k.recent, &kept)
}

// trimRecent needs the lock.
func (k *kindTracker) trimRecent() {
	window := replayWindow
	if len(k.overlays) > 0 {
		window = pollLimit // few programs read a kind in a second view
	}
	k.recent = slices.DeleteFunc(k.recent, func(w *write) bool { return time.Since(w.endedAt) >= window })
	if len(k.recent) == 0 {
		k.recent = nil
	}
}

// addOpaque needs the lock.
func (k *kindTracker) addOpaque(v view) *overlay {
	o := &overlay{kind: k, view: v}
	for _, w := range k.recent {
		o.record(w)
	}
	k.overlays = append([]*overlay{o}, k.overlays...)
	return o
}

// dropAll leaves the reads in progress with the cache's answer.
func (o *overlay) dropAll() {
	o.mu.Lock()
	defer o.mu.Unlock()
	clear(o.readings)
	for _, e := range o.entries {
		if e.unsettled != nil {
			o.settle(e)
		}
		o.endState(e)
		o.prune(e)
	}
}

// noteWriter is called before w changes e.
func (e *entry) noteWriter(w *write, v view) {
	isSameObject := e.hasObject() && (w.reply == nil || w.reply.GetUID() == e.state.last.uid)
	if !isSameObject && e.unsettled == nil {
		e.opaque.firstWrittenAt = w.endedAt
		e.opaque.cachedAt = time.Time{}
	}
	e.opaque.firstSeq = cmp.Or(e.opaque.firstSeq, w.ended)
	if w.request != "" && !slices.Contains(e.opaque.writers, w.request) {
		e.opaque.writers = append(e.opaque.writers, w.request)
	}
	e.opaque.isGenerated = e.opaque.isGenerated || w.isGenerated
	if w.scope.hasRead(v, w.sent.uid) {
		e.opaque.cachedUID = w.sent.uid
	}
}

// noteCached tells the reconcile and the overlay of objects that the cache has returned.
func (r *read) noteCached(ctx context.Context, objects ...client.Object) {
	scopeOf(ctx).noteRead(r.view, objects)
	o := r.overlays[0]
	o.mu.Lock()
	defer o.mu.Unlock()
	o.noteCached(objects)
}

// noteCached takes in objects that the cache has returned, and how far they show
// it to have got in each namespace. A sweep forgets that progress, since versions
// go down when etcd is restored. It needs the lock.
func (o *overlay) noteCached(objects []client.Object) {
	if len(o.entries) == 0 {
		return
	}
	if o.progress == nil {
		o.progress = map[string]string{}
	}
	for _, obj := range objects {
		o.progress[obj.GetNamespace()] = later(o.progress[obj.GetNamespace()], obj.GetResourceVersion())
		e := o.entries[client.ObjectKeyFromObject(obj)]
		if e == nil {
			continue
		}
		// A 404 has no version, so only the server can say whether another object
		// came before that answer or after it.
		was404 := e.isAbsence() && e.state.version == ""
		if was404 && obj.GetUID() != e.opaque.cachedUID {
			o.unsettle(e, unsettledWrite{}, span{})
		}
		e.opaque.cachedAt = time.Now()
		e.opaque.cachedUID = obj.GetUID()
		o.see(e, obj)
	}
}

// isOvertaken reports whether the cache has had a later version than e's object,
// of anything in its namespace. It needs the lock.
func (o *overlay) isOvertaken(e *entry) bool {
	if e.hasObject() && e.opaque.overtakenAt.IsZero() && isAtLeast(o.progress[e.key.Namespace], e.state.version) {
		e.opaque.overtakenAt = time.Now()
	}
	return !e.opaque.overtakenAt.IsZero()
}

// isLongOvertaken allows for a relist, which takes in its objects in any order.
func (o *overlay) isLongOvertaken(e *entry) bool {
	return o.isOvertaken(e) && time.Since(e.opaque.overtakenAt) >= pollLimit
}

// lookUpOpaque is lookUp for an opaque cache. It checks an entry that is due,
// since nothing could stop a goroutine that did.
func (r *read) lookUpOpaque(ctx context.Context, o *overlay, key client.ObjectKey, opts []client.GetOption) (client.Object, entry, error) {
	cached, e, err := r.compare(ctx, o, key, opts)
	changesAnswer := e.hasObject() || e.isAbsence() && cached != nil
	if changesAnswer && e.isDueForCheck() && o.kind.mayCheck() {
		checkCtx, cancel := context.WithTimeout(ctx, briefAskLimit)
		defer cancel()
		if o.ask(checkCtx, key) != nil && ctx.Err() == nil {
			o.kind.holdOff()
		}
		if e = o.snapshot(key); cached == nil && e.hasObject() {
			// The cache may be filtering the object out, and show a later one.
			others, _, _ := r.view.list(ctx, r.cache, r.kind.tracker.scheme, client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy)
			r.noteCached(ctx, others...)
		}
		cached, e, err = r.compare(ctx, o, key, opts)
	}
	if e.state != nil {
		return e.state.object, e, err
	}
	return cached, e, err
}

// mayCheck keeps the checks that reads make to the rate of those in the background.
func (k *kindTracker) mayCheck() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	if time.Since(k.checksSince) >= time.Second {
		k.checksSince = time.Now()
		k.checks = 0
	}
	k.checks++
	const checksPerSecond = checksPerSweep * int(time.Second/sweepPeriod)
	return k.checks <= checksPerSecond && !time.Now().Before(k.holdoffUntil)
}

// compare returns what the cache has under key, and what is left of the entry after that.
func (r *read) compare(ctx context.Context, o *overlay, key client.ObjectKey, opts []client.GetOption) (client.Object, entry, error) {
	during := o.beginReading()
	before, shouldHaveIt := o.expectation(key)
	cached, err := r.view.get(ctx, r.cache, key, opts...)
	o.endReading(during)
	if client.IgnoreNotFound(err) != nil {
		return nil, entry{}, err
	}
	if slices.ContainsFunc(during.ended, func(e entry) bool { return e.key == key }) {
		return r.compare(ctx, o, key, opts) // another read has seen a later answer
	}
	if cached != nil {
		r.noteCached(ctx, cached)
		return cached, o.snapshot(key), nil
	}

	o.mu.Lock()
	defer o.mu.Unlock()
	if e := o.entries[key]; e != nil && shouldHaveIt && e.state == before {
		o.endState(e)
		o.prune(e)
	}
	e := o.copyOf(key)
	isGivenUp := !e.opaque.isGenerated && time.Since(e.opaque.firstWrittenAt) >= unlistedLifetime
	if e.hasObject() && isGivenUp {
		e.state = nil // the entry stays, so that writing again does not start the time anew
	}
	return nil, e, nil
}

// expectation returns key's state, and whether a cache that lacks the key has
// lost or filtered out its object, and is not merely late.
func (o *overlay) expectation(key client.ObjectKey) (s *state, shouldHaveIt bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	e := o.entries[key]
	if e == nil || !e.hasObject() {
		return nil, false
	}
	hadIt := e.opaque.cachedUID != "" && e.opaque.cachedUID == e.state.last.uid
	return e.state, hadIt || o.isOvertaken(e)
}

// listOpaque is list for an opaque cache. It adds no object, since the cache may
// leave that object out, and a loop that prunes strays would delete it.
func (r *read) listOpaque(ctx context.Context, p *page, list client.ObjectList, opts []client.ListOption) error {
	o := r.overlays[0]
	during := o.beginReading()
	defer o.endReading(during)
	if err := r.cache.List(ctx, list, opts...); err != nil {
		return err
	}
	p.cached = itemsOf(list)
	scopeOf(ctx).noteRead(r.view, p.cached)
	wasFull := p.isFull()
	unshown := r.applyAbsences(p, o, during, requestOf(ctx))
	p.isShort = wasFull && !p.isFull()
	if p.isStale || r.mustSettle(p) {
		return nil
	}
	for _, e := range unshown {
		needsWait := e.hasObject() && isReconciling(ctx)
		needsCheck := e.isAbsence() && e.isDueForCheck()
		if r.awaited[e.key] || !needsWait && !needsCheck {
			continue
		}
		if r.awaited == nil {
			r.awaited = map[client.ObjectKey]bool{}
		}
		r.awaited[e.key] = true // so that later writes cannot starve the read
		hasChanged, err := r.await(ctx, o, e)
		if err != nil {
			return err
		}
		p.isStale = p.isStale || hasChanged
	}
	return nil
}

// applyAbsences removes from the page what is known to be gone. It returns copies
// of the entries that the page covers and does not show.
func (r *read) applyAbsences(p *page, o *overlay, during *reading, request string) (unshown []entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.entries) == 0 && len(during.ended) == 0 {
		return nil
	}
	listed := map[client.ObjectKey]client.Object{}
	for _, obj := range p.cached {
		listed[client.ObjectKeyFromObject(obj)] = obj
	}
	misses := func(e *entry) bool {
		if item := listed[e.key]; item != nil {
			isOlder := e.state != nil && !isAtLeast(item.GetResourceVersion(), e.state.version)
			return isOlder || e.unsettled != nil
		}
		mayMatchIndex := len(p.indexed) == 0 || slices.Contains(e.opaque.writers, request)
		isSelected := e.hasObject() && p.selects(e.state.object) && mayMatchIndex
		isUnsettled := p.hasNamespace(e.key.Namespace) && e.concerns(r.began, false)
		return isSelected || isUnsettled
	}
	// Another read may have seen a later answer than this one, and ended an entry.
	p.isStale = slices.ContainsFunc(during.ended, func(e entry) bool { return e.opaque.firstSeq < r.began && misses(&e) })
	o.noteCached(p.cached)

	relevant := map[*entry]bool{}
	maps.Copy(relevant, o.candidates(query{namespace: p.namespace, labels: p.labels}))
	maps.Copy(relevant, o.byTerm[term{topic: unsettledIn, value: p.namespace}])
	for key := range listed {
		if e := o.entries[key]; e != nil {
			relevant[e] = true
		}
	}
	for e := range relevant {
		if !misses(e) || e.opaque.firstSeq > r.began {
			continue
		}
		if e.concerns(r.began, listed[e.key] != nil) {
			p.unsettled = append(p.unsettled, e.unsettled)
		}
		p.replaced[e.key] = e.isAbsence()
		unshown = append(unshown, *e)
	}
	p.cached = slices.DeleteFunc(p.cached, func(obj client.Object) bool { return p.replaced[client.ObjectKeyFromObject(obj)] })
	// The oldest comes first, so that each List fails with the same text.
	slices.SortFunc(unshown, func(a, b entry) int { return cmp.Compare(a.opaque.firstSeq, b.opaque.firstSeq) })
	return unshown
}

// await polls the cache until it shows the entry, or the write is too old.
func (r *read) await(ctx context.Context, o *overlay, target entry) (hasChanged bool, err error) {
	for start := time.Now(); ; {
		_, e, err := r.lookUpOpaque(ctx, o, target.key, nil)
		if err != nil {
			// The cache has just answered a List, so it is this key that it refuses,
			// as it does one outside its namespaces.
			return false, ctx.Err()
		}
		isShown := !e.hasObject() || isAtLeast(e.seen, target.state.version)
		if isShown || !isReconciling(ctx) {
			return e.state != target.state, nil
		}
		writtenAt := target.writtenAt
		if e.opaque.cachedAt.IsZero() {
			writtenAt = e.opaque.firstWrittenAt // or writing again would make each List wait anew
		}
		left := pollLimit - time.Since(writtenAt)
		pause := min(max(time.Since(start)/8, minPollPause), maxPollPause, left)
		if left > 0 && wait.Sleep(ctx, pause) == nil {
			continue
		}
		if scope := scopeOf(ctx); scope != nil && slices.Contains(e.opaque.writers, scope.request) {
			return false, r.fail(ctx, e.key, writtenAt)
		}
		r.kind.metrics.staleReads.Inc()
		return false, nil
	}
}

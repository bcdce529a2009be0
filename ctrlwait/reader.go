package ctrlwait

import (
	"context"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// A reader returns a cache's answers with the tracker's entries laid over them.
type reader struct {
	cache   client.Reader
	tracker *tracker
}

// A read is one call of Get or List.
type read struct {
	cache    client.Reader
	kind     *kindTracker
	view     view
	overlays []*overlay
	began    seq // the read need not show a later write

	deadline time.Time                 // for answers from the server; zero until it needs one
	gaveUp   bool                      // on unsettled writes
	awaited  map[client.ObjectKey]bool // see listOpaque
}

func (rd reader) begin(v view) *read {
	k := rd.tracker.kind(v.gvk)
	overlays := k.overlaysOf(v)
	return &read{cache: rd.cache, kind: k, view: v, overlays: overlays, began: k.nextSeq()}
}

func (rd reader) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	gvk, err := apiutil.GVKForObject(obj, rd.tracker.scheme)
	if err != nil {
		return rd.cache.Get(ctx, key, obj, opts...)
	}
	r := rd.begin(viewOf(gvk, obj))
	entryKey := r.kind.scoped(key)
	i := slices.IndexFunc(r.overlays, func(o *overlay) bool { return o.selection.selectsKey(entryKey) })
	if i < 0 || !r.overlays[i].beginGet(entryKey) {
		err := rd.cache.Get(ctx, key, obj, opts...)
		if err == nil && r.isOpaque() {
			r.noteCached(ctx, obj)
		}
		return err
	}

	// obj stays as it is until the result is known: a caller that gets NotFound
	// goes on to create it.
	lookUp := r.lookUp
	if r.isOpaque() {
		lookUp = r.lookUpOpaque
	}
	for {
		found, e, err := lookUp(ctx, r.overlays[i], entryKey, opts)
		switch {
		case err != nil:
			return err
		case !r.gaveUp && e.concerns(r.began, found != nil):
			if err := r.settle(ctx, []*unsettledWrite{e.unsettled}); err != nil {
				return err
			}
		case found == nil:
			// The cache names the kind here too, not the resource.
			return apierrors.NewNotFound(schema.GroupResource{Group: gvk.Group, Resource: gvk.Kind}, key.Name)
		default:
			assign(obj, r.view.copyOf(found))
			return nil
		}
	}
}

// lookUp returns the object under key, or nil, and a copy of the key's entry.
func (r *read) lookUp(ctx context.Context, o *overlay, key client.ObjectKey, opts []client.GetOption) (client.Object, entry, error) {
	// The cache waits for its informer to sync, or says why it cannot be read.
	if _, err := r.view.get(ctx, r.cache, key, opts...); client.IgnoreNotFound(err) != nil {
		return nil, entry{}, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	found := o.current(key)
	return found, o.copyOf(key), nil
}

// A page is the result of one try at a List.
type page struct {
	query
	cached    []client.Object // from the cache
	isShared  bool            // cached has not been copied
	added     []client.Object // from overlays, and not yet copied
	replaced  map[client.ObjectKey]bool
	unsettled []*unsettledWrite
	isShort   bool // the Limit may have kept out objects that it needs
	isStale   bool // an opaque cache has moved on since
}

func (p *page) isFull() bool { return p.limit > 0 && len(p.cached)+len(p.added) >= p.limit }

func (r *read) mustSettle(p *page) bool { return len(p.unsettled) > 0 && !r.gaveUp }

func (rd reader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	v, err := viewOfItems(list, rd.tracker.scheme)
	if err != nil {
		return rd.cache.List(ctx, list, opts...)
	}
	r := rd.begin(v)
	q := newQuery(opts)
	try := r.list
	if r.isOpaque() {
		try = r.listOpaque
	}
	isLimitLifted := false
	for {
		p := &page{query: q, replaced: map[client.ObjectKey]bool{}}
		err := try(ctx, p, list, opts)
		switch {
		case err != nil: // see below
		case p.isShort && !isLimitLifted:
			isLimitLifted = true
			opts = append(slices.Clip(opts), client.Limit(0))
		case r.mustSettle(p):
			err = r.settle(ctx, p.unsettled)
		case !p.isStale:
			return r.fill(list, p, isLimitLifted)
		}
		if err != nil {
			_ = meta.SetList(list, nil) // so that a caller that drops the error cannot use it
			return err
		}
	}
}

func (r *read) list(ctx context.Context, p *page, list client.ObjectList, opts []client.ListOption) error {
	readings := make([]*reading, len(r.overlays))
	for i, o := range r.overlays {
		readings[i] = o.beginReading()
		defer o.endReading(readings[i])
	}
	if slices.ContainsFunc(r.overlays, (*overlay).hasEntries) {
		// Entries may replace much of the list, so only what remains is worth copying.
		p.isShared = true
		opts = append(slices.Clip(opts), client.UnsafeDisableDeepCopy)
	}
	if err := r.cache.List(ctx, list, opts...); err != nil {
		return err
	}
	p.cached = itemsOf(list)
	wasFull := p.isFull()
	for i, o := range r.overlays {
		r.layOver(p, o, readings[i])
	}
	// One call can settle all the deletes, where each page would find a few.
	p.isShort = wasFull && (!p.isFull() || r.mustSettle(p))
	return nil
}

func (o *overlay) hasEntries() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.entries) > 0
}

// layOver replaces what the page has under each key with an entry by what the
// overlay has there now.
func (r *read) layOver(p *page, o *overlay, during *reading) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.entries) == 0 && len(during.ended) == 0 {
		return
	}
	replace := func(key client.ObjectKey) {
		if p.replaced[key] {
			return
		}
		p.replaced[key] = true
		obj := o.current(key)
		matches := o.matches(p.query, obj)
		if matches {
			p.added = append(p.added, obj)
		}
		if e := o.entries[key]; e != nil && p.hasNamespace(key.Namespace) && e.concerns(r.began, matches) {
			p.unsettled = append(p.unsettled, e.unsettled)
		}
	}
	for _, e := range during.ended {
		replace(e.key)
	}
	for e := range o.byTerm[term{topic: unsettledIn, value: p.namespace}] {
		replace(e.key)
	}
	p.cached = slices.DeleteFunc(p.cached, func(obj client.Object) bool {
		key := client.ObjectKeyFromObject(obj)
		if o.entries[key] != nil {
			replace(key)
		}
		return p.replaced[key]
	})
	for e := range o.candidates(p.query) {
		if p.isFull() {
			break
		}
		replace(e.key)
	}
}

// fill makes list hold the page.
func (r *read) fill(list client.ObjectList, p *page, isLimitLifted bool) error {
	count := len(p.cached) + len(p.added)
	// A server may ignore a Limit, and then gives no token to get the rest with.
	mayTrim := isLimitLifted || len(p.added) > 0
	isOverLimit := mayTrim && p.limit > 0 && count > p.limit
	isUnchanged := len(p.added) == 0 && count == meta.LenList(list)
	if isUnchanged && !isOverLimit && !p.isShared {
		return nil
	}
	items := make([]runtime.Object, 0, count)
	for _, obj := range p.cached {
		if p.isShared {
			obj = r.view.copyOf(obj)
		}
		items = append(items, obj)
	}
	for _, obj := range p.added {
		items = append(items, r.view.copyOf(obj))
	}
	if isOverLimit {
		items = items[:p.limit]
	}
	return meta.SetList(list, items)
}

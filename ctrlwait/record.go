package ctrlwait

import (
	"cmp"
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

type objectID struct {
	kind schema.GroupKind
	key  client.ObjectKey
}

// A view is one cache of a kind. Typed, unstructured and metadata-only objects
// each have their own, as does each version, and each lags by itself.
type view struct {
	kind   schema.GroupVersionKind
	goType reflect.Type // a pointer to the object's struct
}

func (v view) id(key client.ObjectKey) objectID { return objectID{v.kind.GroupKind(), key} }

// get returns the object under key, or nil if from has none.
func (v view) get(ctx context.Context, from client.Reader, key client.ObjectKey) (client.Object, error) {
	obj := reflect.New(v.goType.Elem()).Interface().(client.Object)
	obj.GetObjectKind().SetGroupVersionKind(v.kind)
	if err := from.Get(ctx, key, obj); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return obj, nil
}

// A record says what a cache must show of one object.
type record struct {
	must    requirement
	uid     types.UID  // "" if unknown
	version string     // the least resourceVersion; "" if unknown
	labels  labels.Set // as written
	created bool       // so no cache had the object before
	doubt   bool       // a later write has an outcome that only the server knows

	written, used, nextAsk time.Time
	views                  map[view]progress
}

type requirement uint8

const (
	nothing     requirement = iota
	exist                   // at version or later
	beDeleted               // gone, replaced, or with a deletion timestamp
	beFinalized             // gone or replaced
)

type progress uint8

const (
	unseen progress = iota
	seen            // the cache has had the object, so its absence is news
	shown           // the cache has shown the write
)

// written returns the record for an object as a write has returned it.
func written(obj client.Object) *record {
	rec := recordOf(exist, obj)
	// The write that removes the last finalizer is never stored: the server
	// deletes the object, and returns it with its old resourceVersion.
	if grace := obj.GetDeletionGracePeriodSeconds(); obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 && (grace == nil || *grace == 0) {
		rec.must = beFinalized
	}
	return rec
}

func recordOf(must requirement, obj client.Object) *record {
	return &record{must: must, uid: obj.GetUID(), version: obj.GetResourceVersion(), labels: labels.Merge(obj.GetLabels(), nil)}
}

// after returns the record for old, which may be nil, and then rec.
func (rec *record) after(old *record) *record {
	rec.views = map[view]progress{}
	if old == nil || rec.created && rec.must != nothing {
		return rec
	}
	if rec.must == nothing {
		old.doubt, old.written, old.used, old.nextAsk = true, rec.written, rec.used, time.Time{}
		return old
	}
	if len(old.views) == 0 && rec.uid == "" { // by name, before any cache had the object
		rec.uid, rec.version, rec.created = old.uid, cmp.Or(rec.version, old.version), old.created
	}
	if rec.uid == old.uid {
		for v, p := range old.views {
			rec.views[v] = min(p, seen)
		}
	}
	return rec
}

// compare is like cmp.Compare of obj's resourceVersion with the record's. It is
// not ok if either is unknown, or from a server whose versions have no order.
func (rec *record) compare(obj client.Object) (order int, ok bool) {
	order, err := resourceversion.CompareResourceVersion(obj.GetResourceVersion(), rec.version)
	return order, err == nil
}

// isShownBy reports whether cached, which is nil if the cache has no such
// object, is as new as the write.
func (rec *record) isShownBy(cached client.Object, p progress) bool {
	if rec.must == nothing {
		return true
	}
	if cached == nil {
		return rec.must != exist || p >= seen
	}
	order, ordered := rec.compare(cached)
	if rec.uid != "" && cached.GetUID() != rec.uid {
		// Its successor shows it, and its predecessor does not.
		return order > 0 || rec.must != exist && rec.version == ""
	}
	switch rec.must {
	case exist:
		return ordered && order >= 0 || rec.version == "" || rec.version == cached.GetResourceVersion()
	case beDeleted:
		return cached.GetDeletionTimestamp() != nil && order >= 0
	}
	return false
}

// isOutdated reports whether obj is certainly from before the write. Even a
// cache that agreed with the server can come to hold such an object: one that
// was created and deleted before the cache had heard of either.
func (rec *record) isOutdated(obj client.Object) bool {
	if rec.uid == "" || obj.GetUID() != rec.uid {
		return false
	}
	_, ordered := rec.compare(obj)
	return (ordered || rec.must != exist) && !rec.isShownBy(obj, seen)
}

// check reports whether the cache of v shows the write, and returns what it has.
func (rec *record) check(ctx context.Context, c *cacheClient, v view, key client.ObjectKey) (ok bool, cached client.Object, err error) {
	if rec.doubt {
		if live, asked := rec.ask(ctx, c, v, key); asked {
			rec.adopt(live)
		}
	}
	if cached, err = v.get(ctx, c.Client, key); err != nil {
		return false, nil, err
	}
	if cached != nil && rec.uid != "" && cached.GetUID() == rec.uid {
		rec.views[v] = max(rec.views[v], seen)
	}
	ok = rec.isShownBy(cached, rec.views[v])
	// Only the server can tell whether the cache is late, or the object has gone
	// again: a cache that lists anew never hears of it.
	if !ok && (cached == nil || rec.must == beFinalized || !rec.isOutdated(cached)) {
		live, asked := rec.ask(ctx, c, v, key)
		if ok = asked && same(live, cached); ok {
			rec.adopt(live)
		}
	}
	if ok && rec.must != nothing {
		rec.views[v] = shown
	}
	return ok, cached, nil
}

// ask gets the object from the server, unless that was done too recently or fails.
func (rec *record) ask(ctx context.Context, c *cacheClient, v view, key client.ObjectKey) (live client.Object, ok bool) {
	now := time.Now()
	if now.Before(rec.nextAsk) {
		return nil, false
	}
	rec.nextAsk = now.Add(pauseAt(now.Sub(rec.written)))
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second) // the worker is waiting
	defer cancel()
	live, err := v.get(ctx, c.live, key)
	return live, err == nil
}

// adopt requires of every cache what the server has: live, or nothing if nil.
func (rec *record) adopt(live client.Object) {
	for v, p := range rec.views {
		if rec.views[v] = min(p, seen); live != nil && rec.uid != "" && live.GetUID() != rec.uid {
			delete(rec.views, v)
		}
	}
	if rec.must, rec.doubt = beFinalized, false; live != nil {
		rec.must, rec.uid, rec.version, rec.labels = exist, live.GetUID(), live.GetResourceVersion(), live.GetLabels()
	}
}

func same(a, b client.Object) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.GetUID() == b.GetUID() && a.GetResourceVersion() == b.GetResourceVersion()
}

// pending returns the error for a write that the cache of v does not show.
func (rec *record) pending(v view, key client.ObjectKey) *PendingError {
	rec.used = time.Now()
	age := rec.used.Sub(rec.written)
	return &PendingError{Kind: v.kind, Key: key, Age: age, After: pauseAt(age)}
}

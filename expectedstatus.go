package wait

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
)

// ExpectedStatus remembers the status that a controller last decided on for
// each object, to override the older copy in its cache. A reconcile opens with
// Sync and closes with Commit; then a status never goes backwards and a failed
// write is never lost. It is for a status that has one writer, since what it
// remembers overrides what anyone else writes.
//
// The zero value is ready to use, and safe for any mix of goroutines. There is
// no TTL: call Forget when an object is deleted, and when another process may
// have written its status. See [Owner] for how UIDs are treated.
type ExpectedStatus[V any] struct {
	// Clone copies a value on its way in and out, so that neither the caller nor
	// its cache shares memory with the stored status. Set it before first use.
	//
	// If it is nil, a DeepCopy method of V or *V is used, as Kubernetes' types
	// have. Without either, values are copied by assignment. If V is or holds a map,
	// a slice or a pointer, that would not be a copy, and Sync and Commit return an
	// error that matches [ErrInvalid]. What an interface in V holds must not change.
	Clone func(V) V

	inspect  sync.Once // sets the next two fields
	deepCopy func(V) V // nil if V has no such method
	shares   bool      // an assignment of a V shares memory

	owners ownerMap[statusRecord[V]]
}

// A storedStatus never changes, so it can be read and cloned without a lock.
type storedStatus[V any] struct {
	value  V
	synced bool
}

// A statusRecord is one owner's status, and what is known of its writes.
//
// Its invariant is that current is synced only if the server is known to hold
// it: its write has succeeded, or the caller said so, and no write that has
// ended since can have landed after it. A synced current is also accepted.
// Whatever leaves that in doubt makes current not synced, so Sync writes again.
type statusRecord[V any] struct {
	current          atomic.Pointer[storedStatus[V]] // nil only while a new entry is first locked
	accepted         *storedStatus[V]                // the last status that was synced, if any
	isOldest         bool                            // current is accepted, so there is nothing older to go back to
	maybeOverwritten bool                            // another status may have landed since accepted did

	stores     uint64 // times that current has been set
	lateWrites uint64 // writes that have ended after a newer status was stored
}

// A statusWrite is a write in flight, with the record as it was at its start.
type statusWrite[V any] struct {
	entry              *entry[statusRecord[V]]
	status             *storedStatus[V]
	stores, lateWrites uint64
}

// beginWrite notes the state of e, which the caller has locked, and unlocks it.
func beginWrite[V any](e *entry[statusRecord[V]]) statusWrite[V] {
	defer e.mu.Unlock()
	return statusWrite[V]{
		entry:      e,
		status:     e.value.current.Load(),
		stores:     e.value.stores,
		lateWrites: e.value.lateWrites,
	}
}

// Sync opens a reconcile, and returns the status to work from. On first sight
// of o that is cached, which Sync stores as synced. Otherwise it is the stored
// status, which Sync writes first if it is not synced. If that write fails,
// Sync returns its error too. See [ExpectedStatus.Commit] for how writes end.
func (c *ExpectedStatus[V]) Sync(ctx context.Context, o Owner, cached V, write func(context.Context, V) error) (V, error) {
	if err := c.validate(write); err != nil {
		return cached, err
	}
	e := c.owners.lock(o)
	if e == nil {
		first := c.clone(cached)
		e = c.owners.claim(o)
		if e.value.stores == 0 {
			e.value.set(first, true)
		}
	}
	w := beginWrite(e)
	var err error
	if !w.status.synced {
		err = c.write(ctx, w, write)
	}
	return c.clone(w.status.value), err
}

// Commit closes a reconcile: it stores status as not synced, writes it, and on
// success marks it synced. It returns the write's error as it is. No lock is
// held during the write.
//
// A write that ends after its entry was forgotten or replaced changes nothing.
// One that ends after a newer status was stored leaves that status not synced,
// since the older one may have landed last.
//
// A write error marked [Permanent] means that the server will never accept the
// status. It is dropped, and the last synced one comes back, or no entry if
// there is none. That one is not synced if another write may have landed since.
//
// Commit returns that error with its mark, so inside a [Loop] it ends the loop.
// And [Do] removes marks, so a write that retries with Do must mark its result
// Permanent again.
func (c *ExpectedStatus[V]) Commit(ctx context.Context, o Owner, status V, write func(context.Context, V) error) error {
	if err := c.validate(write); err != nil {
		return err
	}
	return c.write(ctx, c.store(o, status, false), write)
}

// Load returns o's stored status, and whether the server is known to have it.
func (c *ExpectedStatus[V]) Load(o Owner) (status V, synced, ok bool) {
	e := c.owners.peek(o.Key)
	if e == nil || e.owner.UID != o.UID {
		return status, false, false
	}
	s := e.value.current.Load()
	if s == nil {
		// The entry's maker still holds its lock, and is about to fill it.
		e.mu.Lock()
		s = e.value.current.Load()
		e.mu.Unlock()
	}
	return c.clone(s.value), s.synced, true
}

// Store sets o's status without writing it. If it is not synced, the next Sync
// writes it.
func (c *ExpectedStatus[V]) Store(o Owner, status V, synced bool) { c.store(o, status, synced) }

// Forget drops o's status. With an empty UID it drops the key's entry whatever
// its UID, for when the object is gone.
func (c *ExpectedStatus[V]) Forget(o Owner) { c.owners.forget(o) }

// Len returns the number of owners with a stored status.
func (c *ExpectedStatus[V]) Len() int { return c.owners.len() }

func (c *ExpectedStatus[V]) validate(write func(context.Context, V) error) error {
	switch {
	case write == nil:
		return invalid("write", "is nil")
	case c.cloner() == nil && c.shares:
		return invalid("ExpectedStatus.Clone", "is nil, but "+reflect.TypeFor[V]().String()+" is or holds a map, a slice or a pointer, and has no DeepCopy method")
	}
	return nil
}

// cloner returns the function that copies a V, or nil for assignment.
func (c *ExpectedStatus[V]) cloner() func(V) V {
	if c.Clone != nil {
		return c.Clone
	}
	c.inspect.Do(func() {
		c.deepCopy = deepCopyMethod[V]()
		c.shares = sharesMemory(reflect.TypeFor[V]())
	})
	return c.deepCopy
}

func (c *ExpectedStatus[V]) clone(v V) V {
	if clone := c.cloner(); clone != nil {
		return clone(v)
	}
	return v
}

func (c *ExpectedStatus[V]) store(o Owner, status V, synced bool) statusWrite[V] {
	status = c.clone(status)
	e := c.owners.claim(o)
	e.value.set(status, synced)
	return beginWrite(e)
}

func (c *ExpectedStatus[V]) write(ctx context.Context, w statusWrite[V], write func(context.Context, V) error) error {
	// A write that panics counts as one that failed, and may have landed.
	var landed, rejected bool
	defer func() { c.finish(w, landed, rejected) }()
	err := write(ctx, c.clone(w.status.value))
	landed = err == nil
	rejected = markOf(err).kind == markPermanent
	return notNote(err)
}

// finish records the end of w.
func (c *ExpectedStatus[V]) finish(w statusWrite[V], landed, rejected bool) {
	if !w.entry.lock() {
		return
	}
	defer w.entry.mu.Unlock()
	r := &w.entry.value
	switch current := r.current.Load(); {
	case r.stores != w.stores:
		r.current.Store(&storedStatus[V]{value: current.value})
		r.maybeOverwritten = true
		r.lateWrites++
	case current.synced:
		// Another write of the same status has succeeded meanwhile.
	case landed && r.lateWrites == w.lateWrites:
		r.accept(current.value)
	case !rejected:
		r.maybeOverwritten = true
	case r.accepted == nil || r.isOldest:
		c.owners.remove(w.entry)
	default:
		r.set(r.accepted.value, !r.maybeOverwritten)
		r.isOldest = true
	}
}

func (r *statusRecord[V]) set(status V, synced bool) {
	r.stores++
	if synced {
		r.accept(status)
		return
	}
	r.current.Store(&storedStatus[V]{value: status})
	r.isOldest = false
}

func (r *statusRecord[V]) accept(status V) {
	r.accepted = &storedStatus[V]{value: status, synced: true}
	r.isOldest = true
	r.maybeOverwritten = false
	r.current.Store(r.accepted)
}

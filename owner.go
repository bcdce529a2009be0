package wait

import (
	"sync"
	"sync/atomic"
)

// An Owner identifies the object that an entry of [Expectations],
// [ExpectedStatus] or [Async] belongs to.
//
// Entries are stored by Key and belong to one UID, so an object that is deleted
// and recreated under the same name starts clean. A write for another UID
// replaces the entry; UIDs have no order, so only the key's worker should
// write. Any other call for another UID acts as if there were no entry.
type Owner struct{ Key, UID string }

// selects reports whether forgetting o forgets other, which has the same key.
func (o Owner) selects(other Owner) bool { return o.UID == "" || o.UID == other.UID }

// An ownerMap holds a T for each key, for one UID at a time.
type ownerMap[T any] struct {
	entries sync.Map // Owner.Key → *entry[T]
	size    atomic.Int64
}

// An entry lives from the first write for its owner until it is removed or
// replaced. It is never put back, so whoever locks one and finds it removed
// must look again.
type entry[T any] struct {
	mu      sync.Mutex
	owner   Owner // never changes
	removed bool
	gone    chan struct{} // closed on removal; nil until somebody waits for that
	value   T
}

// peek returns the entry under key, if any, without locking it.
func (m *ownerMap[T]) peek(key string) *entry[T] {
	v, _ := m.entries.Load(key)
	e, _ := v.(*entry[T])
	return e
}

// lockKey returns the entry under key, locked, or nil.
func (m *ownerMap[T]) lockKey(key string) *entry[T] {
	for {
		if e := m.peek(key); e == nil || e.lock() {
			return e
		}
	}
}

// lock returns o's entry, locked, or nil.
func (m *ownerMap[T]) lock(o Owner) *entry[T] {
	for {
		e := m.peek(o.Key)
		if e == nil || e.owner.UID != o.UID {
			return nil
		}
		if e.lock() {
			return e
		}
	}
}

// claim returns o's entry, locked. It makes one if need be, in place of
// another UID's.
func (m *ownerMap[T]) claim(o Owner) *entry[T] {
	for {
		old := m.lockKey(o.Key)
		if old != nil && old.owner.UID == o.UID {
			return old
		}
		e := &entry[T]{owner: o}
		e.mu.Lock()
		if old != nil {
			m.entries.Store(o.Key, e)
			old.retire()
			old.mu.Unlock()
			return e
		}
		if _, lost := m.entries.LoadOrStore(o.Key, e); !lost {
			m.size.Add(1)
			return e
		}
	}
}

// remove takes e, which the caller has locked, out of the map.
func (m *ownerMap[T]) remove(e *entry[T]) {
	m.size.Add(-1)
	m.entries.Delete(e.owner.Key)
	e.retire()
}

// forget removes o's entry or, if o has no UID, any entry under its key.
func (m *ownerMap[T]) forget(o Owner) {
	e := m.lockKey(o.Key)
	if e == nil {
		return
	}
	defer e.mu.Unlock()
	if o.selects(e.owner) {
		m.remove(e)
	}
}

// all yields each entry, without locking it.
func (m *ownerMap[T]) all(yield func(*entry[T]) bool) {
	m.entries.Range(func(_, e any) bool { return yield(e.(*entry[T])) })
}

func (m *ownerMap[T]) len() int { return int(m.size.Load()) }

// lock locks e and returns true, unless e has been removed.
func (e *entry[T]) lock() bool {
	e.mu.Lock()
	if e.removed {
		e.mu.Unlock()
		return false
	}
	return true
}

func (e *entry[T]) retire() {
	e.removed = true
	if e.gone != nil {
		close(e.gone)
	}
}

// whenGone returns a channel that is closed when e, which the caller has
// locked, is removed or replaced.
func (e *entry[T]) whenGone() <-chan struct{} {
	if e.gone == nil {
		e.gone = make(chan struct{})
	}
	return e.gone
}

package wait

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Expectations remembers writes that a controller has made and its cache has
// not shown yet, so that a reconcile on stale data does not make them again.
//
// The order of use is expect, then write; check, then list. Event handlers call
// Observe. A write that failed may have landed all the same, so take it back
// with Observe only if it was never sent.
//
// It is for creates and deletes, under ids that name the object. It is not for
// updates: one that changes nothing sends no event, and another writer's event
// looks the same. With controller-runtime, use package ctrlwait instead.
//
// The zero value is ready to use, and safe for any mix of goroutines. Nothing
// is evicted silently, and an owner with nothing outstanding holds no memory.
// See [Owner] for how UIDs are treated.
type Expectations struct {
	// TTL is the age at which an outstanding id makes its owner Expired.
	// 0 or less means 5 minutes. Set it before first use.
	TTL time.Duration

	owners ownerMap[outstandingSet]
}

// A Verdict says whether an owner's cache can be trusted.
type Verdict int

const (
	// Pending means that the cache has yet to show a write.
	Pending Verdict = iota
	// Satisfied means that nothing is outstanding.
	Satisfied
	// Expired means that a write has been outstanding for TTL, so its event may
	// be lost. List from the server, and call Forget once the cache agrees with it.
	Expired
)

// String returns the verdict's name.
func (v Verdict) String() string {
	switch v {
	case Pending:
		return "Pending"
	case Satisfied:
		return "Satisfied"
	case Expired:
		return "Expired"
	default:
		return "Verdict(" + strconv.Itoa(int(v)) + ")"
	}
}

// ErrExpired is matched by the error of [Expectations.Wait] for an owner that
// is [Expired].
var ErrExpired = errors.New("expectations expired")

func (e *Expectations) ttl() time.Duration { return cmp.Or(max(e.TTL, 0), 5*time.Minute) }

// Expect records that each of ids is about to be written. An id that is
// already outstanding stays as it is.
func (e *Expectations) Expect(o Owner, ids ...string) {
	if len(ids) == 0 {
		return
	}
	owner := e.owners.claim(o)
	defer owner.mu.Unlock()
	now := time.Now()
	for _, id := range ids {
		owner.value.add(id, 1, now)
	}
}

// ExpectN adds n writes under one id, for objects whose names the server
// generates. Any such object's event then counts, even an older one's, so it is
// safer to choose the names and use Expect. ExpectN renews the id's age,
// unless the id has expired. An n of 0 or less does nothing.
func (e *Expectations) ExpectN(o Owner, id string, n int) {
	if n <= 0 {
		return
	}
	owner := e.owners.claim(o)
	defer owner.mu.Unlock()
	now := time.Now()
	owner.value.add(id, 0, now)
	element := owner.value.ids.items[id]
	d := outstanding(element)
	d.count += min(n, math.MaxInt-d.count)
	if now.Sub(d.since) < e.ttl() {
		d.since = now
		owner.value.byAge.MoveToBack(element)
	}
}

// Observe takes one write off each of ids. Unknown ids are ignored.
func (e *Expectations) Observe(o Owner, ids ...string) { e.observe(o, 1, ids...) }

// ObserveN takes n writes off id, or all that it has if those are fewer.
// An n of 0 or less does nothing.
func (e *Expectations) ObserveN(o Owner, id string, n int) { e.observe(o, max(n, 0), id) }

func (e *Expectations) observe(o Owner, n int, ids ...string) {
	owner := e.owners.lock(o)
	if owner == nil {
		return
	}
	defer owner.mu.Unlock()
	for _, id := range ids {
		owner.value.subtract(id, n)
	}
	if owner.value.byAge.Len() == 0 {
		e.owners.remove(owner)
	}
}

// Check reports whether the cache has shown all of o's writes. The duration is
// fit for RequeueAfter: 0 when Satisfied, the time to expiry when Pending, and
// TTL when Expired. An owner stays Expired until the ids that are too old are
// observed, or until it is forgotten.
func (e *Expectations) Check(o Owner) (Verdict, time.Duration) {
	owner := e.owners.lock(o)
	if owner == nil {
		return Satisfied, 0
	}
	defer owner.mu.Unlock()
	return e.verdict(&owner.value)
}

// All yields each owner that has something outstanding, and its verdict, in no
// order. It is for metrics, and is no snapshot: an owner that comes or goes
// meanwhile may be left out. The loop's body may use e.
func (e *Expectations) All() iter.Seq2[Owner, Verdict] {
	return func(yield func(Owner, Verdict) bool) {
		for owner := range e.owners.all {
			if !owner.lock() {
				continue
			}
			verdict, _ := e.verdict(&owner.value)
			owner.mu.Unlock()
			if !yield(owner.owner, verdict) {
				return
			}
		}
	}
}

func (e *Expectations) verdict(set *outstandingSet) (Verdict, time.Duration) {
	if left := e.timeLeft(set); left > 0 {
		return Pending, left
	}
	return Expired, e.ttl()
}

func (e *Expectations) timeLeft(set *outstandingSet) time.Duration {
	return e.ttl() - max(time.Since(outstanding(set.byAge.Front()).since), 0)
}

// Outstanding returns the ids that o is waiting for, sorted, each once.
func (e *Expectations) Outstanding(o Owner) []string {
	owner := e.owners.lock(o)
	if owner == nil {
		return nil
	}
	defer owner.mu.Unlock()
	return owner.value.sorted()
}

// Wait blocks, without polling, until o is satisfied, forgotten or replaced,
// and then returns nil. If o expires first it returns an error that matches
// [ErrExpired] and names what is outstanding. If the context ends first it
// returns ctx.Err().
func (e *Expectations) Wait(ctx context.Context, o Owner) error {
	owner := e.owners.lock(o)
	if owner == nil {
		return nil
	}
	removed := owner.whenGone()
	owner.mu.Unlock()

	s := sleeper{ctx: ctx}
	defer s.timer.stop()
	for !s.contextEnded() {
		if !owner.lock() {
			return nil
		}
		left := e.timeLeft(&owner.value)
		if left <= 0 {
			ids := owner.value.sorted()
			owner.mu.Unlock()
			return e.expiredError(o, ids)
		}
		owner.mu.Unlock()
		s.sleep(left, removed)
	}
	return s.ctxErr
}

func (e *Expectations) expiredError(o Owner, ids []string) error {
	const maxNames = 20
	names := strings.Join(ids[:min(len(ids), maxNames)], ", ")
	if len(ids) > maxNames {
		names += fmt.Sprintf(" and %d more", len(ids)-maxNames)
	}
	return fmt.Errorf("%w for %s after %v: still waiting for %s", ErrExpired, o.Key, e.ttl(), names)
}

// Forget drops all that o is waiting for. With an empty UID it drops the key's
// entry whatever its UID, for when the object is gone.
func (e *Expectations) Forget(o Owner) { e.owners.forget(o) }

// Len returns the number of owners with something outstanding.
func (e *Expectations) Len() int { return e.owners.len() }

// An outstandingSet holds one owner's outstanding ids.
type outstandingSet struct {
	ids   shrinkMap[string, *list.Element]
	byAge list.List // of *outstandingID, oldest first
}

// An outstandingID counts the writes under one id that the cache has not shown.
type outstandingID struct {
	count int
	since time.Time
}

func outstanding(e *list.Element) *outstandingID { return e.Value.(*outstandingID) }

// add records id, unless it is outstanding already.
func (set *outstandingSet) add(id string, count int, now time.Time) {
	if set.ids.items[id] == nil {
		set.ids.set(id, set.byAge.PushBack(&outstandingID{count, now}))
	}
}

// subtract takes n off id, and drops it if nothing is left.
func (set *outstandingSet) subtract(id string, n int) {
	e := set.ids.items[id]
	if e == nil {
		return
	}
	outstanding(e).count -= n
	if outstanding(e).count <= 0 {
		set.byAge.Remove(e)
		set.ids.delete(id)
	}
}

func (set *outstandingSet) sorted() []string { return slices.Sorted(maps.Keys(set.ids.items)) }

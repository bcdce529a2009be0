package ctrlwait

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An entry is what the client knows of one key and a cache may not show yet: a
// state, an unsettled write, or both. An entry with neither only tracks the
// events that precede a reply.
type entry struct {
	key       client.ObjectKey
	state     *state
	unsettled *unsettledWrite
	writtenAt time.Time
	checkedAt time.Time // when a write or a check last went to the server

	calls     int    // in flight
	seen      string // the latest version that the cache has had
	deleted   ref    // the object of the latest delete event
	deleteSeq seq    // when that event came

	terms  []term // under which the overlay has indexed the entry
	opaque opaqueEntry
}

// A seq orders the calls, reads and events of a kind. Two times could be equal.
type seq uint64

// A span says when a call to the server began and ended.
type span struct{ began, ended seq }

// A state is what the server had under a key. It is never changed.
type state struct {
	object  client.Object // as the cache would hold it, or nil for an absence
	version string        // from which the cache shows the state, if that is known
	last    ref           // the object, or the one whose delete event ends the absence
	seq     seq
}

// An unsettledWrite is a write whose reply does not say what the cache will hold.
// It also stands for the key's earlier unsettled writes. It is never changed.
type unsettledWrite struct {
	version  string // from which the cache shows the write, if that is known
	removes  ref    // the object whose delete event settles the write, if any
	isDelete bool   // so the write concerns only reads that would return the object

	overlay *overlay
	key     client.ObjectKey
	oldest  seq
	newest  seq
	since   time.Time     // of the oldest write
	at      time.Time     // of the newest
	settled chan struct{} // closed once all of them are settled
}

func (e *entry) isEmpty() bool   { return e.state == nil && e.unsettled == nil }
func (e *entry) hasObject() bool { return e.state != nil && e.state.object != nil }
func (e *entry) isAbsence() bool { return e.state != nil && e.state.object == nil }

// concerns reports whether e has an unsettled write that a read must settle.
func (e *entry) concerns(readBegan seq, returnsObject bool) bool {
	if e.unsettled == nil || e.unsettled.oldest > readBegan {
		return false
	}
	return returnsObject || !e.unsettled.isDelete
}

func (e *entry) isDueForCheck() bool {
	interval := min(e.checkedAt.Sub(e.writtenAt)/2, maxCheckInterval)
	return time.Since(e.writtenAt) >= firstCheckAge && time.Since(e.checkedAt) >= interval
}

// A ref names one version of one object. The zero ref names none.
type ref struct {
	uid     types.UID
	version string
}

func refOf(obj client.Object) ref { return ref{obj.GetUID(), obj.GetResourceVersion()} }

// isRemovedBy reports whether a delete event is of r's object, at r's version or later.
func (r ref) isRemovedBy(event ref) bool {
	return r.uid != "" && mayBeSame(r.uid, event.uid) && !isBefore(event.version, r.version)
}

// mayBeSame allows for a Transform that drops the UID.
func mayBeSame(a, b types.UID) bool { return a == b || a == "" || b == "" }

// isBefore compares resourceVersions. It is false if either is not a number.
func isBefore(a, b string) bool {
	if a == "" || b == "" {
		return false // and saves making an error
	}
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

func isAtLeast(a, b string) bool { return a != "" && a == b || isBefore(b, a) }

// later returns b, unless a is known to be later.
func later(a, b string) string {
	if b == "" || isBefore(b, a) {
		return a
	}
	return b
}

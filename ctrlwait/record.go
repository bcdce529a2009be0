package ctrlwait

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An outcome is what a write did to its object. It decides what a cache must
// hold before a read that covers the write may go on:
//
//	outcome   after                     a cached object shows it if it is    and no object
//	unknown   a lost reply, a 5xx, a    never: the server is asked           does not
//	          scale or an eviction
//	stored    a create, update, patch   at that version or later             does not (1)
//	filtered  one that the cache's      at that version or later             agrees (2)
//	          label selector leaves out
//	deleted   a delete                  terminating, or a successor          agrees (2)
//	gone      the last finalizer's      a successor                          agrees (2)
//	          removal, a 404
//
// (1) Until 2s after the cache has shown a later version of anything in the
// namespace. If it may be filtering the object out, or the server may not be
// asked, that counts at once, and so does having had the object before.
//
// (2) Reads go on, but the record stays, since a cache that has yet to hear of
// the object lacks it too. The write is shown once the cache has reached the
// object's version, or after 30s if that is not known.
//
// The server's answer moves a record to stored, filtered or gone, from any
// outcome. So does the reply to a later write, from unknown, deleted or gone. An
// error that will not pass, such as a 403, ends a record whose outcome is unknown.
// Every record ends with its lifetime.
type outcome uint8

const (
	unknown outcome = iota
	stored
	filtered
	deleted
	gone
)

// A state is what is known of an object on the server.
type state struct {
	outcome outcome
	uid     types.UID // "" if unknown
	version string    // for unknown, deleted and gone, the last one known, if any
	held    bool      // no filter that the client cannot see keeps it out of the cache

	// These say which lists the object belongs in.
	labels   labels.Set // nil if unknown
	indexed  []term
	anyIndex bool // some index values are unknown
}

// A record is one write that a cache may not show yet. The fields down to at
// never change, and the book's lock guards the rest.
type record struct {
	key       client.ObjectKey
	request   string // see requestOf
	generated bool   // a create with a GenerateName
	tick      tick
	at        time.Time

	state
	seen    sightings // of the object, in an earlier version
	shown   sightings // of the write
	skipped time.Time // when a cache first had a later version, but not the object
	ended   tick      // since when it holds up no read; 0 until then
	nextAsk time.Time
	lastAsk answer
}

// A sighting says since when a view is known to have had something.
type sighting struct {
	view view
	tick tick
}

type sightings []sighting

func (all sightings) has(v view, t tick) bool {
	return slices.ContainsFunc(all, func(s sighting) bool { return s.view == v && s.tick <= t })
}

// An answer is how a request to the server for an object ended.
type answer uint8

const (
	answered answer = iota
	unanswered
	forbidden // or some other error that would come again, such as a bad name
)

// lifetime returns the age at which the record is given up, after which reads
// are as stale as the plain client's.
func (r *record) lifetime() time.Duration {
	if r.generated || r.outcome != unknown && !r.mayBeHidden() {
		return time.Hour
	}
	return 5 * time.Minute
}

// mayBeHidden reports whether the object can be missing from an up-to-date cache
// for a reason that the client cannot find out.
func (r *record) mayBeHidden() bool { return !r.held || r.lastAsk == forbidden }

// isOpen reports whether the record could hold up a read of v made at t.
func (r *record) isOpen(v view, t tick) bool {
	return (r.ended == 0 || r.ended > t) && !r.shown.has(v, t)
}

// A verdict compares a cache with a record.
type verdict uint8

const (
	behind verdict = iota
	agrees         // for now
	shows          // for good
)

// judge compares the record with what a cache has under its key, which is nil
// for nothing. The flags say whether that cache had, before then, held the object
// and reached the record's version.
func (r *record) judge(cached client.Object, seen, passed bool) verdict {
	switch {
	case r.outcome == unknown:
		return behind
	case cached == nil:
		return r.judgeAbsence(seen, passed)
	case r.isShownBy(cached):
		return shows
	}
	return behind
}

func (r *record) judgeAbsence(seen, passed bool) verdict {
	if r.outcome == stored {
		// A cache that lists anew takes in its objects in any order, so one that
		// should hold the object gets some time after it has passed the version.
		if r.mayBeHidden() && (passed || seen) || passed && time.Since(r.skipped) >= patience {
			return shows
		}
		return behind
	}
	if passed || r.version == "" && time.Since(r.at) >= overdueAge {
		return shows
	}
	return agrees
}

func (r *record) isShownBy(cached client.Object) bool {
	version := cached.GetResourceVersion()
	if r.outcome == stored || r.outcome == filtered {
		return version == "" || atLeast(version, r.version) // a Transform can drop it
	}
	if isBefore(version, r.version) {
		return false
	}
	successor := r.uid != "" && cached.GetUID() != "" && cached.GetUID() != r.uid
	return successor || r.outcome == deleted && cached.GetDeletionTimestamp() != nil
}

// learn takes in what the server had at some time after the write, and reports
// whether that was news.
func (r *record) learn(s state) bool {
	switch {
	case s.outcome == gone && r.outcome == gone:
		return false
	case s.outcome == gone:
		if r.outcome == unknown {
			r.uid = "" // the write may have reached a successor
		}
		r.outcome = gone
		return true
	case s.outcome == r.outcome && s.uid == r.uid && atLeast(s.version, r.version):
		return false // to chase each later version would starve the read
	}
	if s.uid != r.uid {
		r.seen = nil
	}
	r.state, r.skipped = s, time.Time{}
	return true
}

// atLeast and isBefore compare resourceVersions. Both are false for one that is
// empty, or for two from a server whose versions have no order.
func atLeast(a, b string) bool { return a != "" && a == b || isBefore(b, a) }

func isBefore(a, b string) bool {
	if a == "" || b == "" {
		return false
	}
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

package wait

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// A setback is what a Batch remembers of a key from a failed fetch until one
// succeeds. The zero value is that of a key in good standing.
type setback struct {
	at time.Duration // of the failure, from epoch

	// place makes the key go first in the next round; lower is earlier, and 0 is
	// no place. Waiters come back in the order in which they were answered, so an
	// API that serves only a few fetches would otherwise starve the same ones.
	place int

	maxKeys  int  // for its next fetch, if it is suspected of failing a list; or 0
	refusals int  // of its fetches, in a row
	failed   bool // its last fetch that was not refused failed
	absent   bool // that fetch had no other key, and said that this one is absent
}

// setbacks holds a Batch's setbacks by key.
type setbacks[K comparable] struct {
	shrinkMap[K, setback]
	places int // handed out so far
}

// mostIdleSetbacks bounds the memory of an idle Batch. It cannot tell which of
// its callers are only pausing, and which will never be back.
const mostIdleSetbacks = 5000

// newPlace returns a place behind all others.
func (s *setbacks[K]) newPlace() int {
	s.places++
	return s.places
}

// byPlace orders two keys for a round.
func (s *setbacks[K]) byPlace(a, b K) int { return compareIfSet(s.items[a].place, s.items[b].place) }

// expire forgets the keys that have not been fetched for the given time.
func (s *setbacks[K]) expire(age time.Duration) {
	now := time.Since(epoch)
	for key, back := range s.items {
		if now-back.at > age {
			s.delete(key)
		}
	}
}

// trim forgets all but mostIdleSetbacks keys. It keeps those that are closest to
// an answer, so that they get one, and make room for the others.
func (s *setbacks[K]) trim() {
	if len(s.items) <= mostIdleSetbacks {
		return
	}
	keys := slices.SortedFunc(maps.Keys(s.items), func(a, b K) int {
		return cmp.Or(compareIfSet(s.items[a].maxKeys, s.items[b].maxKeys), s.byPlace(a, b))
	})
	var kept shrinkMap[K, setback]
	for _, key := range keys[:mostIdleSetbacks] {
		kept.set(key, s.items[key])
	}
	s.shrinkMap = kept
}

// compareIfSet is [cmp.Compare], with 0 after every other number.
func compareIfSet(a, b int) int { return cmp.Compare(cmp.Or(a, math.MaxInt), cmp.Or(b, math.MaxInt)) }

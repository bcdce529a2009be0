package wait

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"
)

// A keyFailure is what a Batch remembers of a key from a failed fetch until one
// succeeds. The zero value is that of a key with no failure.
type keyFailure struct {
	at time.Duration // of the last failure, from epoch

	// order makes the key go first in the next round: lower is earlier, and 0 is
	// last. Waiters come back in the order in which they were answered, so an API
	// that serves only a few fetches would otherwise starve the same ones.
	order int

	// group, if it is not 0, makes the key share a fetch only with the keys of that group.
	group int

	refusals int // of its fetches, in a row

	// These describe its last fetch that was not refused.
	failed   bool
	timedOut bool
	absent   bool // the error was traced to this key, and said that it is absent
}

// A fetchOutcome describes a fetch that failed.
type fetchOutcome struct {
	refused   bool
	timedOut  bool
	alone     bool // it had one key
	group     int  // for its keys, if it was a step in singling out a bad one
	absent    bool // as in keyFailure
	hadChance bool // no other fetch was in its way
}

// keyFailures holds a Batch's failures by key.
type keyFailures[K comparable] struct {
	shrinkMap[K, keyFailure]
	lastNumber int
}

// maxIdleFailures bounds the memory of an idle Batch, which cannot tell which
// callers are only pausing and which will never be back.
const maxIdleFailures = 5000

// newNumber returns an order behind all others, or a group that no key is in.
func (s *keyFailures[K]) newNumber() int {
	s.lastNumber++
	return s.lastNumber
}

// record notes that a fetch of key has failed.
func (s *keyFailures[K]) record(key K, fetch fetchOutcome) {
	f := s.items[key]
	f.at = time.Since(epoch)
	switch {
	case fetch.hadChance:
		// Otherwise a fetch that always fails could use up the only call that the API allows.
		f.order = 0
	case f.order == 0:
		f.order = s.newNumber()
	}
	f.group = fetch.group
	if fetch.refused {
		f.refusals++
	} else {
		// One key may make a list hang. Bisecting would cost a timeout for each step.
		timedOutAgain := f.timedOut && fetch.timedOut
		if fetch.alone || timedOutAgain {
			f.group = s.newNumber()
		}
		f.refusals = 0
		f.failed = true
		f.timedOut = fetch.timedOut
		f.absent = fetch.absent
	}
	s.set(key, f)
}

// compareOrder orders two keys for a round.
func (s *keyFailures[K]) compareOrder(a, b K) int {
	return cmp.Compare(cmp.Or(s.items[a].order, math.MaxInt), cmp.Or(s.items[b].order, math.MaxInt))
}

// expire forgets the keys that have not been fetched for the given time.
func (s *keyFailures[K]) expire(age time.Duration) {
	now := time.Since(epoch)
	for key, f := range s.items {
		if now-f.at > age {
			s.delete(key)
		}
	}
}

// trim forgets all but the maxIdleFailures keys that failed last.
func (s *keyFailures[K]) trim() {
	if len(s.items) <= maxIdleFailures {
		return
	}
	newestFirst := func(a, b K) int { return cmp.Compare(s.items[b].at, s.items[a].at) }
	var kept shrinkMap[K, keyFailure]
	for _, key := range slices.SortedFunc(maps.Keys(s.items), newestFirst)[:maxIdleFailures] {
		kept.set(key, s.items[key])
	}
	s.shrinkMap = kept
}

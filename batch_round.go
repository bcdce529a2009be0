package wait

import (
	"cmp"
	"context"
	"math/bits"
	"slices"
	"time"
)

// A round is a set of requests of a Batch that are fetched together. It has no
// goroutine but those of its fetches: each, as it starts and ends, dispatches
// the next. The Batch's mutex guards it.
type round[K comparable, V any] struct {
	batch    *Batch[K, V]
	group    *callerGroup
	requests []*request[K, V] // in the order of their first callers
	byKey    map[K]*request[K, V]
	finished chan struct{}

	planned   []*fetch[K, V] // to be made, from the start
	halves    []*fetch[K, V] // to be made once planned is empty, from the end
	suspects  []*fetch[K, V] // failed, and kept until it is known whether any succeeds
	splits    int            // how many more are allowed until one does
	succeeded bool
	made      int  // fetches dispatched
	running   int  // those that have not ended
	queueing  bool // one of them has yet to get its turn
}

// A fetch is one call of Batch.Fetch.
type fetch[K comparable, V any] struct {
	requests []*request[K, V]
	first    bool // of its round
	narrowed bool // it has fewer keys than it might, to single out a bad one
	refusals int  // in a row, of the fetches of its first key

	values  map[K]V
	err     error
	suspect bool // one of the keys may have caused err
}

func newRound[K comparable, V any](b *Batch[K, V]) *round[K, V] {
	return &round[K, V]{batch: b, group: newCallerGroup(context.Background()), byKey: map[K]*request[K, V]{}, finished: make(chan struct{})}
}

// start plans the fetches of r, and dispatches the first. A key shares its fetch
// only with keys that earlier rounds have narrowed down as far.
func (r *round[K, V]) start() {
	past := &r.batch.setbacks
	requests := slices.DeleteFunc(r.requests, (*request[K, V]).abandoned)
	if len(past.items) > 0 {
		slices.SortStableFunc(requests, func(a, b *request[K, V]) int { return past.byPlace(a.key, b.key) })
	}
	filling, unsuspected := map[int]*fetch[K, V]{}, 0
	for _, req := range requests {
		maxKeys := past.items[req.key].maxKeys
		f := filling[maxKeys]
		if f == nil || len(f.requests) == cmp.Or(maxKeys, r.batch.MaxKeys) {
			f = &fetch[K, V]{narrowed: maxKeys > 0, refusals: past.items[req.key].refusals}
			filling[maxKeys], r.planned = f, append(r.planned, f)
		}
		f.requests = append(f.requests, req)
		if !f.narrowed {
			unsuspected++
		}
	}
	if unsuspected > 0 {
		// Enough to get down to one key, and to try a few of its neighbours.
		r.splits = bits.Len(uint(unsuspected)) + 3
	}
	r.dispatch()
}

// dispatch starts the next fetch if there is room for it, or finishes the round.
// Only one fetch queues at a time, so that they reach the API in order.
func (r *round[K, V]) dispatch() {
	if r.queueing || r.running >= max(r.batch.Concurrency, 1) {
		return
	}
	f := r.nextFetch()
	if f == nil {
		if r.running == 0 {
			r.answerSuspects()
			close(r.finished)
		}
		return
	}
	f.first, r.queueing = r.made == 0, true
	r.made++
	r.running++
	go guard(func() { r.call(f) }, func(c *crash) {
		heard := r.end(f, c)
		if !heard {
			c.unclaimed()
		}
	})
}

// nextFetch takes the fetch to make next, or returns nil.
func (r *round[K, V]) nextFetch() (f *fetch[K, V]) {
	if len(r.planned) > 0 {
		f, r.planned = r.planned[0], r.planned[1:]
	} else if n := len(r.halves) - 1; n >= 0 {
		f, r.halves = r.halves[n], r.halves[:n]
	}
	return f
}

// call waits for a turn and makes f, unless its callers all leave first.
func (r *round[K, V]) call(f *fetch[K, V]) {
	b := r.batch
	taken := r.queue(f)
	group, keys := r.gather(f)
	defer group.cancel()
	r.dequeue()
	if len(keys) == 0 {
		taken.forgo()
		return
	}
	defer func() { taken.report(f.err) }()
	var call run
	call.begin(group.ctx)
	limit := b.fetchTimeout()
	late := call.within(limit, func(ctx context.Context) { f.values, f.err = b.Fetch(ctx, keys) })
	f.err = ordinary(f.err)
	b.hold(call.capped(min(markOf(f.err).delay, longestHold)))
	switch {
	case f.err == nil:
		b.adaptTimeout(call.elapsed())
	case late:
		b.adaptTimeout(limit)
		f.err = timedOut("fetch", limit, f.err)
	case b.SplitOn != nil:
		f.suspect = !markOf(f.err).refusal() && !isTimeout(f.err) && b.SplitOn(f.err)
	}
}

// queue waits for the end of a RetryAfter and for a turn of the Throttle, for as
// long as f has a caller.
func (r *round[K, V]) queue(f *fetch[K, V]) (taken turn) {
	b := r.batch
	if b.Throttle == nil && b.held() == 0 {
		return turn{}
	}
	group, keys := r.gather(f)
	defer group.cancel()
	if len(keys) == 0 {
		return turn{}
	}
	queue := run{ctx: group.ctx}
	_ = queue.loop(pause{}, func() outcome { // the end of the context shows in f's requests
		if taken.throttle == nil && b.held() == 0 {
			taken, _ = b.Throttle.take(&queue, caller{later: true, refusals: f.refusals}, maxDuration)
		}
		left := b.held() // another fetch may have been refused meanwhile
		return outcome{next: pause{length: left}, final: left == 0}
	})
	return taken
}

func (r *round[K, V]) dequeue() {
	r.batch.mu.Lock()
	defer r.batch.mu.Unlock()
	r.queueing = false
	r.dispatch()
}

// gather drops the requests of f that have lost their callers, and moves the
// rest to a new callerGroup, which has the values of one of those callers.
func (r *round[K, V]) gather(f *fetch[K, V]) (*callerGroup, []K) {
	r.batch.mu.Lock()
	defer r.batch.mu.Unlock()
	f.requests = slices.DeleteFunc(f.requests, (*request[K, V]).abandoned)
	if len(f.requests) == 0 {
		return newCallerGroup(context.Background()), nil
	}
	group, keys := newCallerGroup(cmp.Or(f.requests[0].contexts...)), make([]K, len(f.requests))
	for i, req := range f.requests {
		req.in, keys[i] = group, req.key
		group.callers += req.callers
	}
	return group, keys
}

// end acts on the result of f, and reports whether a caller is left to get it.
func (r *round[K, V]) end(f *fetch[K, V], c *crash) (heard bool) {
	r.batch.mu.Lock()
	defer r.batch.mu.Unlock()
	heard = slices.ContainsFunc(f.requests, func(req *request[K, V]) bool { return req.callers > 0 })
	switch {
	case !heard: // its error may be no more than that its callers left
	case c != nil:
		for _, req := range f.requests {
			req.answer(nil, c)
		}
	case f.suspect:
		r.investigate(f)
	case f.err != nil:
		r.fail(f, hideAbsence(f.err), f.maxKeys())
	default:
		r.succeed(f)
	}
	r.running--
	r.dispatch()
	return heard
}

// maxKeys returns what keeps the keys of f as far narrowed down as they are.
func (f *fetch[K, V]) maxKeys() int {
	if f.narrowed {
		return len(f.requests)
	}
	return 0
}

// succeed gives the requests of f their values. That shows that the endpoint
// works, so the fetches that have failed so far can be blamed on their keys.
func (r *round[K, V]) succeed(f *fetch[K, V]) {
	for _, req := range f.requests {
		r.batch.setbacks.delete(req.key)
		if value, found := f.values[req.key]; found {
			req.value = value
			req.answer(nil, nil)
		} else {
			req.answer(ErrAbsent, nil)
		}
	}
	suspects := r.suspects
	r.succeeded, r.suspects = true, nil
	for _, f := range suspects {
		r.investigate(f)
	}
}

// investigate splits a suspect fetch or, if it has one key, blames that. Until
// some fetch succeeds it does little of either, as every key may be failing.
func (r *round[K, V]) investigate(f *fetch[K, V]) {
	switch n := len(f.requests); {
	case n == 1 && (r.succeeded || r.batch.setbacks.items[f.requests[0].key].absent && saysAbsent(f.err)):
		r.fail(f, f.err, 1)
	case n > 1 && (r.succeeded || r.splits > 0):
		r.splits--
		r.halves = append(r.halves,
			&fetch[K, V]{requests: f.requests[n/2:], narrowed: true},
			&fetch[K, V]{requests: f.requests[:n/2], narrowed: true})
	default:
		r.suspects = append(r.suspects, f)
	}
}

// answerSuspects ends a round in which no fetch succeeded. The next round may
// make twice as many: two for each suspect, and the rest in proportion to size.
func (r *round[K, V]) answerSuspects() {
	spare, keys := 2*(r.made-len(r.suspects)), 0
	for _, f := range r.suspects {
		keys += len(f.requests)
	}
	for _, f := range r.suspects {
		n, err := len(f.requests), f.err
		if n > 1 || saysAbsent(err) {
			err = Transient(hideAbsence(err)) // a later round can tell
		}
		parts := 2 + spare*n/keys
		r.fail(f, err, (n+parts-1)/parts)
	}
}

// fail gives err to the requests of f, and records their setback.
func (r *round[K, V]) fail(f *fetch[K, V], err error, maxKeys int) {
	past, m, now := &r.batch.setbacks, markOf(err), time.Since(epoch)
	alone, transient := len(f.requests) == 1, Transient(err)
	for _, req := range f.requests {
		back := past.items[req.key]
		if m.kind == unmarked && !alone && !back.failed {
			req.answer(transient, nil)
		} else {
			req.answer(err, nil)
		}
		switch {
		case f.first || f.suspect && alone:
			// It has had its chance. Otherwise a fetch that always fails could use up
			// the only call that the API allows.
			back.place = 0
		case back.place == 0:
			back.place = past.newPlace()
		}
		if m.refusal() {
			back.refusals++
		} else {
			back.refusals, back.failed, back.absent = 0, true, f.suspect && alone && saysAbsent(f.err)
		}
		back.at, back.maxKeys = now, maxKeys
		past.set(req.key, back)
	}
}

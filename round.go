package wait

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/bits"
	"slices"
)

// A round is a set of requests of a Batch that are fetched together. It has no
// goroutine but those of its fetches: each, as it starts and ends, dispatches
// the next. The Batch's mutex guards it.
type round[K comparable, V any] struct {
	batch    *Batch[K, V]
	group    *callerGroup
	requests []*request[K, V] // those not yet given to a fetch
	byKey    map[K]*request[K, V]
	finished chan struct{}

	halves    []*fetch[K, V] // to be made once requests is empty, from the end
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

	values  map[K]V
	err     error
	suspect bool // one of the keys may have caused err
}

func newRound[K comparable, V any](b *Batch[K, V]) *round[K, V] {
	return &round[K, V]{batch: b, group: newCallerGroup(context.Background()), byKey: map[K]*request[K, V]{}, finished: make(chan struct{})}
}

func (r *round[K, V]) start() {
	if p := &r.batch.passedOver; len(p.byKey) > 0 {
		slices.SortStableFunc(r.requests, func(a, b *request[K, V]) int { return cmp.Compare(p.place(a.key), p.place(b.key)) })
	}
	// Enough to get down to one key, and to try a few of its neighbours.
	r.splits = bits.Len(uint(len(r.requests))) + 3
	r.dispatch()
}

// dispatch starts the next fetch if there is room for it, or finishes the round.
// Only one fetch queues at a time, so that they reach the API in order.
func (r *round[K, V]) dispatch() {
	if r.queueing || r.running >= max(r.batch.Concurrency, 1) {
		return
	}
	if f := r.nextFetch(); f != nil {
		f.first, r.queueing = r.made == 0, true
		r.made++
		r.running++
		go guard(func() { r.call(f) }, func(c *crash) {
			if !r.end(f, c) {
				c.unclaimed()
			}
		})
	} else if r.running == 0 {
		r.answerSuspects()
		close(r.finished)
	}
}

// nextFetch returns the fetch to make next, or nil.
func (r *round[K, V]) nextFetch() *fetch[K, V] {
	f, limit := new(fetch[K, V]), cmp.Or(r.batch.MaxKeys, math.MaxInt)
	for ; len(r.requests) > 0 && len(f.requests) < limit; r.requests = r.requests[1:] {
		req := r.requests[0]
		if req.callers == 0 {
			continue
		}
		if most := r.batch.passedOver.byKey[req.key].maxKeys; most > 0 {
			if most <= len(f.requests) {
				break
			}
			limit, f.narrowed = min(limit, most), true
		}
		f.requests = append(f.requests, req)
	}
	if len(f.requests) > 0 {
		return f
	}
	if n := len(r.halves) - 1; n >= 0 {
		f, r.halves = r.halves[n], r.halves[:n]
		return f
	}
	return nil
}

// call waits for a turn and makes f, unless its callers all leave first.
func (r *round[K, V]) call(f *fetch[K, V]) {
	b := r.batch
	taken := r.queue(f)
	group, keys := r.gather(f)
	defer group.cancel()
	r.dequeue()
	if len(keys) == 0 {
		return
	}
	var call run
	call.begin(group.ctx)
	late := call.within(b.FetchTimeout, func(ctx context.Context) { f.values, f.err = b.Fetch(ctx, keys) })
	taken.report(&call, f.err)
	if f.err = ordinary(f.err); late {
		f.err = timedOut("fetch", b.FetchTimeout, f.err)
	} else if f.err != nil && b.SplitOn != nil {
		f.suspect = !markOf(f.err).refusal() && !isTimeout(f.err) && b.SplitOn(f.err)
	}
}

// queue waits for a turn of the Throttle, for as long as f has a caller.
func (r *round[K, V]) queue(f *fetch[K, V]) turn {
	if r.batch.Throttle == nil {
		return turn{}
	}
	group, keys := r.gather(f)
	defer group.cancel()
	if len(keys) == 0 {
		return turn{}
	}
	taken, _ := r.batch.Throttle.take(&run{ctx: group.ctx}, maxDuration, maxDuration)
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
	f.requests = slices.DeleteFunc(f.requests, func(req *request[K, V]) bool { return req.callers == 0 })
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
	case len(f.requests) == 0:
	case c != nil:
		r.answer(f, nil, c)
	case f.suspect:
		r.investigate(f)
	case f.err != nil:
		r.passOver(f)
	default:
		r.answer(f, nil, nil)
		suspects := r.suspects
		r.succeeded, r.suspects = true, nil
		for _, f := range suspects {
			r.investigate(f)
		}
	}
	r.running--
	r.dispatch()
	return heard
}

// investigate splits a suspect fetch or, if it has one key, blames that. Until
// some fetch succeeds it does little of either, as every key may be failing.
func (r *round[K, V]) investigate(f *fetch[K, V]) {
	switch n := len(f.requests); {
	case n == 1 && r.succeeded:
		r.answer(f, f.err, nil)
	case n > 1 && (r.succeeded || r.splits > 0):
		r.splits--
		r.halves = append(r.halves,
			&fetch[K, V]{requests: f.requests[n/2:], narrowed: true},
			&fetch[K, V]{requests: f.requests[:n/2], narrowed: true})
	default:
		r.suspects = append(r.suspects, f)
	}
}

// answerSuspects ends a round in which no fetch succeeded.
func (r *round[K, V]) answerSuspects() {
	for _, f := range r.suspects {
		if len(f.requests) == 1 {
			r.answer(f, hideAbsence(f.err), nil)
			continue
		}
		// Some of these keys may be good, and a later round can tell.
		f.err, f.narrowed = Transient(f.err), false
		r.passOver(f)
	}
}

// passOver fails the requests of f through no fault of their own, and lets them
// go first next time. Those that did go first have had their chance, or one
// fetch that always fails could use up the only call that the API allows.
func (r *round[K, V]) passOver(f *fetch[K, V]) {
	err := hideAbsence(f.err)
	if f.first {
		r.answer(f, err, nil)
		return
	}
	var maxKeys int
	if f.narrowed {
		maxKeys = len(f.requests)
	}
	for _, req := range f.requests {
		r.batch.passedOver.add(req.key, maxKeys)
		req.answer(err, nil)
	}
}

// answer gives the requests of f an error or a crash, or else their values.
func (r *round[K, V]) answer(f *fetch[K, V], err error, c *crash) {
	for _, req := range f.requests {
		r.batch.passedOver.remove(req.key)
		if err != nil {
			req.answer(err, c)
		} else if value, found := f.values[req.key]; found {
			req.value = value
			req.answer(nil, c)
		} else {
			req.answer(ErrAbsent, c)
		}
	}
}

func isTimeout(err error) bool {
	return search(err, func(err error) (found, descend bool) {
		t, ok := err.(interface{ Timeout() bool })
		return ok && t.Timeout(), true
	})
}

// hideAbsence returns err in a form that keeps its text, its mark and its other
// matches, but cannot be taken for the absence of a resource.
func hideAbsence(err error) error {
	if !errors.Is(err, ErrAbsent) && !errors.As(err, new(*NotFoundError)) {
		return err
	}
	return markOf(err).on(&fetchError{consume(err)})
}

// A fetchError has no Unwrap method, so that Is and As can filter what shows.
type fetchError struct{ err error }

func (e *fetchError) Error() string { return e.err.Error() }

func (e *fetchError) Is(target error) bool {
	_, notFound := target.(*NotFoundError)
	return !notFound && target != ErrAbsent && errors.Is(e.err, target)
}

func (e *fetchError) As(target any) bool {
	_, notFound := target.(**NotFoundError)
	return !notFound && errors.As(e.err, target)
}

package wait

import (
	"context"
	"slices"
	"time"
)

// A round is the requests of a Batch that start to be fetched together. The
// Batch's mutex guards it, and every method in this file but serve and advance
// is called with that mutex held.
type round[K comparable, V any] struct {
	callers  callerCount
	requests []*request[K, V] // in the order of their first callers
	byKey    map[K]*request[K, V]

	unfinished int  // fetches, pending or running
	succeeded  bool // one of its fetches has, so the endpoint works

	// unconfirmed has the fetches of one key that said that the key is absent. They
	// are answered when another fetch succeeds, or when the round is over.
	unconfirmed []*fetch[K, V]
}

// openRound makes the round that callers join, and sees that serve is running.
func (b *Batch[K, V]) openRound() {
	r := &round[K, V]{byKey: map[K]*request[K, V]{}}
	r.callers.cancel = func() {
		if b.open == r {
			b.open = nil
			notify(b.wake)
		}
	}
	b.open = r
	if b.wake == nil {
		b.wake = make(chan struct{}, 1)
		go b.serve(b.wake)
	}
}

// serve starts each round when it is due, and returns when the batch is idle.
func (b *Batch[K, V]) serve(wake <-chan struct{}) {
	s := sleeper{ctx: context.Background()}
	defer s.timer.stop()
	for {
		d, more := b.advance()
		if !more {
			return
		}
		s.sleep(d, wake)
	}
}

// advance ends the latest round and starts the next, if either is due. It
// returns how long serve may sleep, or false if the batch is idle.
func (b *Batch[K, V]) advance() (d time.Duration, more bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.latest != nil {
		patience := max(b.Interval, scale(b.usualTime, 2), time.Second)
		left := timeLeft(b.started, patience)
		if left > 0 && b.latest.unfinished > 0 {
			return left, true
		}
		over := b.latest
		b.latest = nil
		b.answerUnconfirmed(over)
	}
	if b.open == nil && b.running == 0 {
		b.wake = nil
		b.failures.trim()
		return 0, false
	}

	// The round stays open until it can make a call, so that all who come meanwhile share it.
	if b.open == nil || len(b.pending) > 0 || !b.hasRoom() {
		return maxDuration, true
	}
	left := max(timeLeft(b.started, b.Interval), timeLeft(b.heldAt, b.heldFor))
	if left == 0 {
		b.startRound()
	}
	return left, true
}

// startRound closes the open round to new callers, and plans its fetches.
func (b *Batch[K, V]) startRound() {
	r := b.open
	b.open = nil
	b.latest = r
	b.started = time.Now()
	b.failures.expire(max(time.Hour, scale(b.Interval, 10)))

	requests := slices.DeleteFunc(r.requests, (*request[K, V]).abandoned)
	slices.SortStableFunc(requests, func(x, y *request[K, V]) int { return b.failures.compareOrder(x.key, y.key) })
	filling := map[int]*fetch[K, V]{} // by group
	for _, req := range requests {
		group := b.failures.items[req.key].group
		f := filling[group]
		if f == nil || len(f.requests) == b.MaxKeys {
			f = b.addFetch(r, group, nil)
			filling[group] = f
		}
		f.requests = append(f.requests, req)
	}
	b.pending[0].firstOfRound = true
	b.dispatch()
}

// finish acts on the result of f, which still has callers and did not panic.
func (b *Batch[K, V]) finish(f *fetch[K, V]) {
	switch {
	case f.err == nil:
		b.succeed(f)
	case len(f.requests) > 1 && (f.suspect || b.wouldEndWaits(f)):
		b.bisect(f)
	case f.saysKeyAbsent():
		b.confirmAbsence(f)
	default:
		b.fail(f, hideAbsence(f.err))
	}
}

// succeed gives the requests of f their values.
func (b *Batch[K, V]) succeed(f *fetch[K, V]) {
	for _, req := range f.requests {
		b.failures.delete(req.key)
		value, found := f.values[req.key]
		if !found {
			req.answer(ErrAbsent)
			continue
		}
		req.value = value
		req.answer(nil)
	}
	if r := f.round; !r.succeeded {
		r.succeeded = true
		// The quickest fetch of a round stands for the usual one. A round that has
		// only a slow key must not make the next one wait as long.
		b.usualTime = min(f.took, max(scale(b.usualTime, 2), time.Second))
		b.answerUnconfirmed(r)
	}
}

// wouldEndWaits reports whether the error of f is unmarked, and is the second
// failure in a row of one of its keys.
func (b *Batch[K, V]) wouldEndWaits(f *fetch[K, V]) bool {
	failedBefore := func(req *request[K, V]) bool { return b.failures.items[req.key].failed }
	return markOf(f.err).kind == markNone && slices.ContainsFunc(f.requests, failedBefore)
}

// bisect fetches each half of the keys of f again.
func (b *Batch[K, V]) bisect(f *fetch[K, V]) {
	middle := len(f.requests) / 2
	b.addFetch(f.round, b.failures.newNumber(), f.requests[:middle])
	b.addFetch(f.round, b.failures.newNumber(), f.requests[middle:])
}

// confirmAbsence passes on that the one key of f is absent, unless the endpoint
// may be saying that of every key for a moment.
func (b *Batch[K, V]) confirmAbsence(f *fetch[K, V]) {
	r := f.round
	saidBefore := b.failures.items[f.requests[0].key].absent
	switch {
	case r.succeeded || saidBefore:
		b.fail(f, f.err)
	case r == b.latest:
		r.unconfirmed = append(r.unconfirmed, f)
	default:
		b.fail(f, Transient(hideAbsence(f.err))) // the next round can tell
	}
}

// answerUnconfirmed answers the fetches of r that were waiting for a success.
func (b *Batch[K, V]) answerUnconfirmed(r *round[K, V]) {
	unconfirmed := r.unconfirmed
	r.unconfirmed = nil
	for _, f := range unconfirmed {
		b.confirmAbsence(f)
	}
}

// fail gives err to the requests of f, and records the failure of each key.
func (b *Batch[K, V]) fail(f *fetch[K, V], err error) {
	// Keys that have been set apart have failed before, if only in the fetch that was split.
	failedBeforeSplit := f.suspect && f.group != 0
	final := markOf(err).kind != markNone || failedBeforeSplit || saysAbsent(err)
	transient := Transient(err)
	outcome := f.outcome()
	for _, req := range f.requests {
		if final || b.failures.items[req.key].failed {
			req.answer(err)
		} else {
			req.answer(transient)
		}
		b.failures.record(req.key, outcome)
	}
}

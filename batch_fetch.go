package wait

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// longestHold limits how long a RetryAfter holds a whole Batch.
const longestHold = 5 * time.Minute

// A fetch is one call of Batch.Fetch. It runs on a goroutine of its own.
type fetch[K comparable, V any] struct {
	round        *round[K, V]
	requests     []*request[K, V]
	firstOfRound bool

	// group is not 0 if the keys have been set apart, because a fetch with them failed.
	// They stay apart until they succeed, or a refusal would undo the bisecting.
	group int

	values   map[K]V
	err      error
	took     time.Duration
	timedOut bool
	suspect  bool // SplitOn says that one of the keys may have caused err
}

// saysKeyAbsent reports whether f has traced an error of absence to its one key.
func (f *fetch[K, V]) saysKeyAbsent() bool {
	return f.suspect && len(f.requests) == 1 && saysAbsent(f.err)
}

// outcome returns what the failure of f means for each of its keys.
func (f *fetch[K, V]) outcome() fetchOutcome {
	alone := len(f.requests) == 1
	return fetchOutcome{
		refused:   markOf(f.err).refusal(),
		timedOut:  f.timedOut,
		alone:     alone,
		group:     f.group,
		absent:    f.saysKeyAbsent(),
		hadChance: f.firstOfRound || f.suspect && alone,
	}
}

// addFetch puts a new fetch of r behind those that are pending. The caller holds b.mu.
func (b *Batch[K, V]) addFetch(r *round[K, V], group int, requests []*request[K, V]) *fetch[K, V] {
	f := &fetch[K, V]{round: r, group: group, requests: requests}
	r.unfinished++
	b.pending = append(b.pending, f)
	return f
}

// hasRoom reports whether another fetch may start. Only one queues at a time, so
// that they reach the API in order. The caller holds b.mu.
func (b *Batch[K, V]) hasRoom() bool {
	full := b.Concurrency > 0 && b.running >= b.Concurrency
	return !full && !b.queueing
}

// dispatch starts the first pending fetch, if there is room. With none pending, a
// round may be due. The caller holds b.mu.
func (b *Batch[K, V]) dispatch() {
	if len(b.pending) == 0 {
		b.pending = nil
		notify(b.wake)
		return
	}
	if !b.hasRoom() {
		return
	}
	f := b.pending[0]
	b.pending = b.pending[1:]
	b.running++
	b.queueing = true
	go catch(func() { b.run(f) }, func(p *panicError) {
		hasCallers := b.end(f, p)
		if !hasCallers {
			p.crash()
		}
	})
}

// run waits until f may go and calls Fetch, unless its callers all leave first.
func (b *Batch[K, V]) run(f *fetch[K, V]) {
	g := b.queue(f)
	ctx, cancel, keys := b.gather(f)
	defer cancel()
	b.dequeue()
	if len(keys) == 0 {
		g.permit.release()
		return
	}

	var r run
	r.begin(ctx)
	limit := b.fetchTimeout()
	late, err := g.call(&r, limit, func(ctx context.Context) (err error) {
		f.values, err = b.Fetch(ctx, keys)
		err = notNote(err)
		b.hold(r.capped(min(markOf(err).delay, longestHold)))
		return err
	})
	f.err = err
	f.took = r.elapsed()
	switch {
	case err == nil:
		b.adaptTimeout(f.took)
	case late:
		b.adaptTimeout(limit)
		f.err = callTimedOut("fetch", limit, err)
		f.timedOut = true
	case isTimeout(err):
		f.timedOut = true
	case b.SplitOn != nil && !markOf(err).refusal():
		f.suspect = b.SplitOn(err)
	}
}

// queue waits for the Throttle and for the end of a hold, for as long as f has a caller.
func (b *Batch[K, V]) queue(f *fetch[K, V]) gate {
	g := gate{throttle: b.Throttle}
	if b.Throttle == nil && b.holdLeft() == 0 {
		return g
	}
	ctx, cancel, keys := b.gather(f)
	defer cancel()
	if len(keys) == 0 {
		return g
	}
	g.priority = b.priorityOf(keys[0])
	r := run{sleeper: sleeper{ctx: ctx}}
	defer r.timer.stop()
	b.awaitHold(&r.sleeper)
	if !r.contextEnded() {
		g.enter(&r, maxDuration)
	}
	b.awaitHold(&r.sleeper) // another fetch may have been refused meanwhile
	return g
}

func (b *Batch[K, V]) priorityOf(key K) priority {
	b.mu.Lock()
	defer b.mu.Unlock()
	past := b.failures.items[key]
	return priority{later: !past.failed, refusals: past.refusals}
}

func (b *Batch[K, V]) dequeue() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queueing = false
	b.dispatch()
}

// gather drops the requests of f that have lost their callers, and returns the
// keys of the rest. The context has the values of one of their callers, and ends
// when the last of them leaves.
func (b *Batch[K, V]) gather(f *fetch[K, V]) (context.Context, context.CancelFunc, []K) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f.requests = slices.DeleteFunc(f.requests, (*request[K, V]).abandoned)
	values := context.Background()
	if len(f.requests) > 0 {
		values = cmp.Or(f.requests[0].contexts...)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(values))
	callers := &callerCount{cancel: cancel}
	keys := make([]K, len(f.requests))
	for i, req := range f.requests {
		keys[i] = req.key
		req.sharers = callers
		callers.count += req.callers
	}
	return ctx, cancel, keys
}

// end hands on the result of f or its panic, and reports whether a caller was
// left to get it.
func (b *Batch[K, V]) end(f *fetch[K, V], p *panicError) (hasCallers bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	hasCallers = slices.ContainsFunc(f.requests, func(req *request[K, V]) bool { return !req.abandoned() })
	switch {
	case !hasCallers: // its error may be no more than that its callers left
	case p != nil:
		for _, req := range f.requests {
			req.panicErr = p
			req.answer(nil)
		}
	default:
		b.finish(f)
	}
	f.round.unfinished--
	b.running--
	b.dispatch()
	return hasCallers
}

// fetchTimeout returns the limit for a fetch that starts now, or 0 for none.
func (b *Batch[K, V]) fetchTimeout() time.Duration {
	if b.FetchTimeout != 0 {
		return max(b.FetchTimeout, 0)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(b.timeout, time.Minute)
}

// adaptTimeout records that a fetch needed the given time, or more.
func (b *Batch[K, V]) adaptTimeout(needed time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.timeout = scale(needed, 2)
}

// hold lets no fetch start for d.
func (b *Batch[K, V]) hold(d time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if d > timeLeft(b.heldAt, b.heldFor) {
		b.heldAt = time.Now()
		b.heldFor = d
	}
}

func (b *Batch[K, V]) holdLeft() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return timeLeft(b.heldAt, b.heldFor)
}

func (b *Batch[K, V]) awaitHold(s *sleeper) {
	for left := b.holdLeft(); left > 0 && !s.contextEnded(); left = b.holdLeft() {
		s.sleep(left, nil)
	}
}

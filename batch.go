package wait

import (
	"context"
	"errors"
	"sync"
	"time"
)

// A Batch lets independent waits share one list call. Each calls Get from its
// refresh function, and the batch fetches all the keys asked for in rounds.
//
// Set the fields before first use, and do not copy a Batch after it. An idle
// Batch holds no goroutine, and needs no closing.
type Batch[K comparable, V any] struct {
	// Fetch returns the values of those keys that exist. Its calls never
	// overlap. Its context has the values of one caller of Get, and ends when
	// all the callers for these keys have left; until Fetch returns, no other
	// call of it starts.
	Fetch func(ctx context.Context, keys []K) (map[K]V, error)
	// Interval is the least time between the starts of two rounds.
	Interval time.Duration
	// MaxKeys is the most keys in one call of Fetch, so a round may make
	// several, one after another. 0 means no limit.
	MaxKeys int

	mu      sync.Mutex
	next    *round[K, V] // the round that Get joins; nil if it has no caller
	serving bool         // a goroutine is running serve
	started time.Time    // when the last round started
}

// A round is a set of requests that are fetched together.
type round[K comparable, V any] struct {
	callerGroup
	requests []*request[K, V] // in order of arrival
	byKey    map[K]*request[K, V]
}

// A request is one key in one round.
type request[K comparable, V any] struct {
	key     K
	ctx     context.Context // of its first caller
	callers int
	in      *callerGroup  // its round's and then its fetch's; nil once answered
	done    chan struct{} // closed once the fields below are set
	value   V
	err     error
	crash   *crash
}

// A callerGroup is a context that ends when its last caller leaves.
type callerGroup struct {
	ctx     context.Context
	cancel  context.CancelFunc
	callers int
}

func newCallerGroup(values context.Context) callerGroup {
	ctx, cancel := context.WithCancel(context.WithoutCancel(values))
	return callerGroup{ctx: ctx, cancel: cancel}
}

// Get returns the value of key from the next round, so never from a fetch that
// began before the call. It returns ctx.Err() if the context ends first, which
// affects no other caller.
//
// If the reply lacks key, the error is [ErrAbsent]. If the fetch fails, Get
// returns its error, with its mark, but that error never matches ErrAbsent or
// [*NotFoundError]: some APIs fail a whole list for one unknown id, which must
// not tell other waiters that their resource is gone. A panic in Fetch
// continues in each of its callers or, if none is left, ends the program.
func (b *Batch[K, V]) Get(ctx context.Context, key K) (V, error) {
	var none V
	if err := b.validate(); err != nil {
		return none, err
	}
	r := run{ctx: ctx}
	if r.contextEnded() {
		return none, r.ended
	}
	req := b.join(ctx, key)
	r.block(nil, nil, req.done)
	if r.ended != nil && b.leave(req) {
		return none, r.ended
	}
	req.crash.resume()
	return req.value, req.err
}

func (b *Batch[K, V]) validate() error {
	switch {
	case b.Fetch == nil:
		return invalid("Batch.Fetch", "is nil")
	case b.Interval < 0:
		return invalid("Batch.Interval", "is negative")
	case b.MaxKeys < 0:
		return invalid("Batch.MaxKeys", "is negative")
	}
	return nil
}

func (b *Batch[K, V]) join(ctx context.Context, key K) *request[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = &round[K, V]{callerGroup: newCallerGroup(context.Background()), byKey: map[K]*request[K, V]{}}
	}
	req := b.next.byKey[key]
	if req == nil {
		req = &request[K, V]{key: key, ctx: ctx, in: &b.next.callerGroup, done: make(chan struct{})}
		b.next.byKey[key] = req
		b.next.requests = append(b.next.requests, req)
	}
	req.callers++
	req.in.callers++
	if !b.serving {
		b.serving = true
		go b.serve()
	}
	return req
}

// leave withdraws a caller from req, and reports false if it has its answer.
func (b *Batch[K, V]) leave(req *request[K, V]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if req.in == nil {
		return false
	}
	req.callers--
	if req.in.callers--; req.in.callers == 0 {
		req.in.cancel()
		if b.next != nil && req.in == &b.next.callerGroup {
			b.next = nil
		}
	}
	return true
}

// serve runs rounds until none has a caller.
func (b *Batch[K, V]) serve() {
	for next := b.upcoming(); next != nil; next = b.upcoming() {
		if Sleep(next.ctx, b.Interval-max(time.Since(b.started), 0)) != nil {
			continue // its callers have all left
		}
		for rest := b.start(next); len(rest) > 0; {
			rest = b.fetch(rest)
		}
		next.cancel()
	}
}

// upcoming returns the next round. If there is none, serve must return.
func (b *Batch[K, V]) upcoming() *round[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serving = b.next != nil
	return b.next
}

// start closes r to new callers and returns its requests.
func (b *Batch[K, V]) start(r *round[K, V]) []*request[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != r {
		return nil
	}
	b.next, b.started = nil, time.Now()
	return r.requests
}

// fetch makes one call of Fetch for the first of requests that still have a
// caller, and returns those that it did not reach.
func (b *Batch[K, V]) fetch(requests []*request[K, V]) []*request[K, V] {
	taken, in, rest := b.take(requests)
	if len(taken) == 0 {
		return rest
	}
	defer in.cancel()
	keys := make([]K, len(taken))
	for i, req := range taken {
		keys[i] = req.key
	}
	var (
		values map[K]V
		err    error
		ended  = make(chan *crash)
	)
	// On a goroutine of its own, a Goexit cannot take serve with it.
	go guard(func() {
		values, err = b.Fetch(in.ctx, keys)
		err = hideAbsence(err)
	}, func(c *crash) { ended <- c })
	if c := <-ended; b.answer(taken, in, values, err, c) == 0 && c != nil && c.value != nil {
		c.resume()
	}
	return rest
}

// take moves up to MaxKeys requests that have callers to a new callerGroup.
func (b *Batch[K, V]) take(requests []*request[K, V]) (taken []*request[K, V], in *callerGroup, rest []*request[K, V]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for rest = requests; len(rest) > 0 && (b.MaxKeys == 0 || len(taken) < b.MaxKeys); rest = rest[1:] {
		req := rest[0]
		if req.callers == 0 {
			continue
		}
		if in == nil {
			a := newCallerGroup(req.ctx)
			in = &a
		}
		req.in = in
		in.callers += req.callers
		taken = append(taken, req)
	}
	return taken, in, rest
}

// answer gives the result of a fetch to its requests, and returns the number
// of callers that will receive it.
func (b *Batch[K, V]) answer(requests []*request[K, V], in *callerGroup, values map[K]V, err error, c *crash) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, req := range requests {
		req.in, req.err, req.crash = nil, err, c
		if err == nil {
			var found bool
			if req.value, found = values[req.key]; !found {
				req.err = ErrAbsent
			}
		}
		close(req.done)
	}
	return in.callers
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

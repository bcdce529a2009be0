package wait

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"
)

// A Batch lets independent waits share one list call. Each calls Get from its
// refresh function, and the batch fetches all the keys asked for in rounds.
// If the API serves only some fetches of a round, the keys of the others go
// first in the next.
//
// Set the fields before first use, and do not copy a Batch after it. An idle
// Batch holds no goroutine, and needs no closing.
type Batch[K comparable, V any] struct {
	// Fetch returns the values of those keys that exist. Its context has the
	// values of a caller of Get who is still waiting, and ends when all the
	// callers for these keys have left. It is never abandoned: the next round
	// starts only when every call of this one has returned.
	Fetch func(ctx context.Context, keys []K) (map[K]V, error)
	// Interval is the least time between the starts of two rounds.
	Interval time.Duration
	// MaxKeys is the most keys in one call of Fetch, so a round may make
	// several. 0 means no limit.
	MaxKeys int
	// FetchTimeout ends the context of each call of Fetch. An unmarked error that
	// comes after that is transient. 0 means no limit.
	FetchTimeout time.Duration
	// Concurrency is the most calls of Fetch that run at once. 0 means 1.
	Concurrency int
	// SplitOn reports whether one of the keys may have caused an error of Fetch,
	// for APIs that fail a whole list for one bad id. If so the keys are halved
	// and fetched again, in the same round, until the error belongs to one key.
	// Refusals and timeouts are never split.
	//
	// While no fetch of the round has succeeded, the fault may be the endpoint's.
	// A round of n keys then stops after about 2×log₂(n) + 8 more fetches, and
	// the keys that it has not singled out get the error marked Transient.
	SplitOn func(error) bool
	// Throttle, if not nil, makes each call of Fetch wait for its turn, so that a
	// RetryAfter holds the whole batch. Do not give it to the waiters as well.
	Throttle *Throttle

	mu         sync.Mutex
	next       *round[K, V] // the round that Get joins; nil if it has no caller
	serving    bool         // a goroutine is running serve
	started    time.Time    // when the last round started
	passedOver priorities[K]
}

// A request is one key in one round.
type request[K comparable, V any] struct {
	key      K
	contexts []context.Context // of its callers; nil for those who have left
	callers  int               // who have not
	in       *callerGroup      // its round's and then its fetch's; nil once answered
	done     chan struct{}     // closed once the fields below are set
	value    V
	err      error
	crash    *crash
}

func (req *request[K, V]) answer(err error, c *crash) {
	req.in, req.err, req.crash = nil, err, c
	close(req.done)
}

// A callerGroup is a context that ends when its last caller leaves.
type callerGroup struct {
	ctx     context.Context
	cancel  context.CancelFunc
	callers int
}

func newCallerGroup(values context.Context) *callerGroup {
	ctx, cancel := context.WithCancel(context.WithoutCancel(values))
	return &callerGroup{ctx: ctx, cancel: cancel}
}

// Get returns the value of key from the next round, so never from a fetch that
// began before the call. It returns ctx.Err() if the context ends first, which
// affects no other caller.
//
// If the reply lacks key, the error is [ErrAbsent]. If the fetch fails, Get
// returns its error, with its mark, but that error does not match ErrAbsent or
// [*NotFoundError]: some APIs fail a whole list for one unknown id, which must
// not tell other waiters that their resource is gone. It may match them only if
// SplitOn has traced it to this key, and another fetch of the round succeeded.
//
// A panic in Fetch continues in each of its callers or, if none is left, ends
// the program.
func (b *Batch[K, V]) Get(ctx context.Context, key K) (V, error) {
	var none V
	if err := b.validate(); err != nil {
		return none, err
	}
	var r run
	if r.begin(ctx); r.contextEnded() {
		return none, r.ended
	}
	req, caller := b.join(ctx, key)
	r.block(nil, nil, req.done)
	if r.ended != nil && b.leave(req, caller) {
		return none, r.ended
	}
	r.resume(req.crash)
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
	case b.FetchTimeout < 0:
		return invalid("Batch.FetchTimeout", "is negative")
	case b.Concurrency < 0:
		return invalid("Batch.Concurrency", "is negative")
	}
	return b.Throttle.validate("Batch")
}

// join adds a caller to the next round, and returns its request and its index.
func (b *Batch[K, V]) join(ctx context.Context, key K) (*request[K, V], int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next == nil {
		b.next = newRound(b)
	}
	req := b.next.byKey[key]
	if req == nil {
		req = &request[K, V]{key: key, in: b.next.group, done: make(chan struct{})}
		b.next.byKey[key] = req
		b.next.requests = append(b.next.requests, req)
	}
	req.contexts = append(req.contexts, ctx)
	req.callers++
	req.in.callers++
	if !b.serving {
		b.serving = true
		go b.serve()
	}
	return req, len(req.contexts) - 1
}

// leave withdraws a caller from req, and reports false if it has its answer.
func (b *Batch[K, V]) leave(req *request[K, V], caller int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if req.in == nil {
		return false
	}
	req.contexts[caller] = nil
	req.callers--
	if req.in.callers--; req.in.callers == 0 {
		req.in.cancel()
		if b.next != nil && req.in == b.next.group {
			b.next = nil
		}
	}
	return true
}

// serve runs rounds until none has a caller.
func (b *Batch[K, V]) serve() {
	for next := b.upcoming(); next != nil; next = b.upcoming() {
		// The round stays open during a hold, so that all who come meanwhile share it.
		// If its callers all leave first, it is no longer the next, and does not start.
		_ = Sleep(next.group.ctx, max(b.Interval-max(time.Since(b.started), 0), b.Throttle.held()))
		if b.start(next) {
			<-next.finished
		}
		next.group.cancel()
	}
}

// upcoming returns the next round. If there is none, serve must return.
func (b *Batch[K, V]) upcoming() *round[K, V] {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.serving = b.next != nil
	return b.next
}

// start closes r to new callers and starts it, if it is still the next round.
func (b *Batch[K, V]) start(r *round[K, V]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.next != r {
		return false
	}
	b.next, b.started = nil, time.Now()
	b.passedOver.prune(b.started, max(time.Hour, scale(b.Interval, 10)))
	r.start()
	return true
}

// priorities remembers the keys whose fetches failed, so that they go first in
// later rounds. Waiters come back in the order in which they were answered, so
// those at the end would otherwise be refused every time.
type priorities[K comparable] struct {
	byKey  map[K]priority
	places int // handed out so far
}

type priority struct {
	place   int // lower goes first
	maxKeys int // for its next fetch, if it was being singled out; 0: any number
	failed  time.Time
}

// add gives key a place behind the others, unless it has one.
func (p *priorities[K]) add(key K, maxKeys int) {
	if p.byKey == nil {
		p.byKey = make(map[K]priority)
	}
	p.places++
	p.byKey[key] = priority{place: cmp.Or(p.byKey[key].place, p.places), maxKeys: maxKeys, failed: time.Now()}
}

func (p *priorities[K]) remove(key K) {
	if delete(p.byKey, key); len(p.byKey) == 0 {
		p.byKey = nil
	}
}

func (p *priorities[K]) place(key K) int { return cmp.Or(p.byKey[key].place, math.MaxInt) }

// prune forgets the keys that nobody has asked for within age.
func (p *priorities[K]) prune(now time.Time, age time.Duration) {
	for key, priority := range p.byKey {
		if now.Sub(priority.failed) > age {
			p.remove(key)
		}
	}
}

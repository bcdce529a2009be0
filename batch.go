package wait

import (
	"context"
	"sync"
	"time"
)

// A Batch lets independent waits share one list call. Each calls Get from its
// refresh function, and the batch fetches all the keys asked for in rounds.
// If the API serves only some fetches of a round, the keys of the others go
// first in the next. A [RetryAfter] from Fetch holds the whole batch, for at most
// 5 minutes.
//
// Set the fields before first use, and do not copy a Batch after it. An idle
// Batch holds no goroutine, and needs no closing. It remembers the failures of
// at most 5,000 keys; any others start afresh.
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
	// comes after that is transient. A negative value means no limit.
	//
	// 0 means a limit that adapts, so that a slow but healthy Fetch gets through.
	// It starts at one minute, and doubles after each fetch that runs into it.
	// After a success it is twice what that took, and at least a minute.
	FetchTimeout time.Duration
	// Concurrency is the most calls of Fetch that run at once. 0 means 1.
	Concurrency int
	// SplitOn reports whether one of the keys may have caused an error of Fetch,
	// for APIs that fail a whole list for one bad id. If so the keys are halved
	// and fetched again, in the same round, until the error belongs to one key.
	// Refusals and timeouts are never split.
	//
	// While no fetch of the round has succeeded, the fault may be the endpoint's.
	// A round of n new keys then stops after about 2×log₂(n) + 8 more fetches,
	// and the keys that it has not singled out get the error marked Transient.
	// The next round goes on from there, with up to twice as many fetches.
	SplitOn func(error) bool
	// Throttle, if not nil, makes each call of Fetch wait for its turn. Do not give
	// it to the waiters as well.
	Throttle *Throttle

	mu       sync.Mutex
	next     *round[K, V] // the round that Get joins; nil if it has no caller
	serving  bool         // a goroutine is running serve
	started  time.Time    // when the last round started
	setbacks setbacks[K]
	timeout  time.Duration // what a FetchTimeout of 0 has adapted to
	heldAt   time.Time     // when the RetryAfter that ends last came
	heldFor  time.Duration
}

const longestHold = 5 * time.Minute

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

func (req *request[K, V]) abandoned() bool { return req.callers == 0 }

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
// returns its error, with its mark. So that one failed call cannot end many
// waits, an unmarked error of a fetch with several keys is marked [Transient],
// unless the previous fetch of key failed too. Refusals do not count for that.
//
// Some APIs fail a whole list for one unknown id, which must not tell other
// waiters that their resource is gone. So the error of a fetch matches ErrAbsent
// or [*NotFoundError] only if SplitOn has traced it to this key, and either
// another fetch of the round succeeded or the key's previous fetch showed the
// same. Until then, an error that SplitOn has traced to the key is transient.
//
// A panic in Fetch continues in each of its callers or, if none is left, ends
// the program.
func (b *Batch[K, V]) Get(ctx context.Context, key K) (V, error) {
	var none V
	if err := b.validate(); err != nil {
		return none, err
	}
	var r run
	r.begin(ctx)
	if r.contextEnded() {
		return none, r.ended
	}
	req, caller := b.join(ctx, key)
	r.block(nil, req.done)
	if r.ended != nil {
		left := b.leave(req, caller)
		if left {
			return none, r.ended
		}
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
	req.in.callers--
	if req.in.callers == 0 {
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
		_ = Sleep(next.group.ctx, max(b.Interval-max(time.Since(b.started), 0), b.held()))
		started := b.start(next)
		if started {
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
	if !b.serving {
		b.setbacks.trim()
	}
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
	b.setbacks.expire(max(time.Hour, scale(b.Interval, 10)))
	r.start()
	return true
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
	if d > b.heldLocked() {
		b.heldAt, b.heldFor = time.Now(), d
	}
}

// held returns what is left of a hold.
func (b *Batch[K, V]) held() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.heldLocked()
}

func (b *Batch[K, V]) heldLocked() time.Duration {
	age := time.Since(b.heldAt)
	if age < 0 { // the hold is from another synctest bubble
		return 0
	}
	return max(b.heldFor-age, 0)
}

package wait

import (
	"context"
	"sync"
	"time"
)

// A Batch lets independent waits share one list call. Each calls Get from its
// refresh function, and the batch fetches all the keys asked for in rounds.
//
// A slow fetch holds only its own keys. The next round waits for it no longer
// than Interval, twice the usual time of a fetch, or a second, whichever is
// longest. If the API serves only some fetches of a round, the keys of the
// others go first in the next. A [RetryAfter] from Fetch holds the whole batch,
// for at most 5 minutes.
//
// Set the fields before first use, and do not copy a Batch after it. An idle
// Batch holds no goroutine, and needs no closing. It remembers the 5,000 keys
// that failed last, and any others start afresh.
type Batch[K comparable, V any] struct {
	// Fetch returns the values of those keys that exist. Several calls may run at
	// once, unless Concurrency is 1. Its context has the values of a caller of Get
	// who is still waiting, and ends when all the callers for these keys have left.
	Fetch func(ctx context.Context, keys []K) (map[K]V, error)

	// Interval is the least time between the starts of two rounds.
	Interval time.Duration

	// MaxKeys is the most keys in one call of Fetch, so a round may make
	// several. 0 means no limit.
	MaxKeys int

	// FetchTimeout ends the context of each call of Fetch. An unmarked error that
	// comes after that is transient. A key whose fetches time out twice in a row
	// is fetched alone until it succeeds. A negative value means no limit.
	//
	// 0 means a limit that adapts, so that a slow but healthy Fetch gets through.
	// It starts at one minute, and doubles after each fetch that runs into it.
	// After a success it is twice what that took, and at least a minute.
	FetchTimeout time.Duration

	// Concurrency is the most calls of Fetch that run at once, in all rounds
	// together. 0 means no limit.
	Concurrency int

	// SplitOn reports whether one of the keys may have caused an error of Fetch,
	// for APIs that fail a whole list for one bad id. If so the keys are halved
	// and fetched again, in the same round, until the error belongs to one key.
	// That takes under two calls for each key. SplitOn is not asked about
	// refusals and timeouts, and may be called concurrently.
	SplitOn func(error) bool

	// Throttle, if not nil, paces the calls of Fetch. Do not give it to the
	// waiters as well.
	Throttle *Throttle

	mu       sync.Mutex
	open     *round[K, V]  // the round that Get joins; nil if it has no caller
	latest   *round[K, V]  // the round that started last, while the next waits for it
	started  time.Time     // when a round last started
	wake     chan struct{} // wakes serve; nil while that is not running
	failures keyFailures[K]

	pending  []*fetch[K, V] // fetches that have yet to start, in order
	running  int            // fetches that have started and not ended
	queueing bool           // a running fetch is still waiting for the Throttle or a hold

	usualTime time.Duration // of a fetch that succeeds
	timeout   time.Duration // what a FetchTimeout of 0 has adapted to
	heldAt    time.Time     // when the RetryAfter that ends last came
	heldFor   time.Duration
}

// A request is one key in one round.
type request[K comparable, V any] struct {
	key      K
	contexts []context.Context // of its callers; nil for those who have left
	callers  int               // who have not left
	sharers  *callerCount      // the callers of its round, and then of its fetch; nil once answered

	done     chan struct{} // closed once the fields below are set
	value    V
	err      error
	panicErr *panicError
}

func (req *request[K, V]) answer(err error) {
	req.err = err
	req.sharers = nil
	close(req.done)
}

func (req *request[K, V]) abandoned() bool { return req.callers == 0 }

// A callerCount counts the callers who wait for a round or a fetch.
type callerCount struct {
	count  int
	cancel func() // called, with the Batch's mutex held, when the last one leaves
}

// Get returns the value of key from the next round, so never from a fetch that
// began before the call. It returns ctx.Err() if the context ends first, which
// affects no other caller.
//
// If the reply lacks key, the error is [ErrAbsent]. If the fetch fails, Get
// returns its error, with its mark. An unmarked error would end a wait, so Get
// marks it [Transient] unless this key's previous fetch failed too. In that case
// the fetch is first split, as for SplitOn, and only a key that fails alone gets
// the unmarked error. Such a key is fetched alone until it succeeds. Refusals
// count as neither failures nor successes.
//
// Some APIs fail a whole list for one unknown id, which must not tell other
// waiters that their resource is gone. So the error of a fetch matches ErrAbsent
// or [*NotFoundError] only if SplitOn has traced it to this key, and either
// another fetch of the round succeeded or the key's previous fetch showed the
// same. Until then, such an error is transient.
//
// A panic in Fetch continues in each of its callers or, if none is left, ends
// the program.
func (b *Batch[K, V]) Get(ctx context.Context, key K) (V, error) {
	var zero V
	if err := b.validate(); err != nil {
		return zero, err
	}
	var r run
	r.begin(ctx)
	if r.contextEnded() {
		return zero, r.ctxErr
	}
	req, index := b.join(ctx, key)
	r.block(nil, req.done)
	if r.ctxErr != nil {
		left := b.leave(req, index)
		if left {
			return zero, r.ctxErr
		}
	}
	r.repanic(req.panicErr)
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

// join adds a caller to the open round. It returns the request for key, and the
// caller's index in it.
func (b *Batch[K, V]) join(ctx context.Context, key K) (*request[K, V], int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil {
		b.openRound()
	}
	r := b.open
	req := r.byKey[key]
	if req == nil {
		req = &request[K, V]{key: key, sharers: &r.callers, done: make(chan struct{})}
		r.byKey[key] = req
		r.requests = append(r.requests, req)
	}
	req.contexts = append(req.contexts, ctx)
	req.callers++
	req.sharers.count++
	return req, len(req.contexts) - 1
}

// leave withdraws a caller from req. It reports false if req has its answer.
func (b *Batch[K, V]) leave(req *request[K, V], index int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if req.sharers == nil {
		return false
	}
	req.contexts[index] = nil
	req.callers--
	req.sharers.count--
	if req.sharers.count == 0 {
		req.sharers.cancel()
	}
	return true
}

package wait

import (
	"context"
	"sync"
)

// An Async runs blocking waits beside a reconciler's workers, one for each
// owner, and keeps their results. A worker starts a wait and returns at once;
// when the wait ends the owner is queued again, and the worker finds the result.
// So a few workers can have thousands of waits share a [Batch] or a [Throttle].
//
// An Async lives in memory. To keep a deadline across restarts, store the start
// of the wait in the object's status, and compute Policy.Timeout from that.
//
// The zero value is ready to use, and safe for any mix of goroutines. Do not
// copy an Async after first use.
type Async[V any] struct {
	// Notify is called once for each result, after Ensure can return it and under
	// no lock. It should queue the owner, and must not block for long. It is not
	// called for a function that was cancelled, but it can race with Forget, so a
	// call may be spurious. Set it before first use.
	Notify func(Owner)

	mu         sync.Mutex
	slots      shrinkMap[string, *slot[V]] // by Owner.Key
	stopped    bool
	goroutines sync.WaitGroup
}

// A slot holds the jobs of one key. At least one of its fields is not nil.
type slot[V any] struct {
	wanted  *job[V] // what Ensure asked for last, unless it is forgotten
	running *job[V] // wanted, or a cancelled job that wanted is waiting for
}

// A job is one call of a function given to Ensure.
type job[V any] struct {
	owner    Owner
	revision string
	cancel   context.CancelFunc
	call     func() // sets value and err; nil once it has ended
	value    V
	err      error
	panicErr *panicError
}

// Ensure returns the result of f for this owner and revision, and never blocks.
// The first call starts f on a goroutine of its own, with the values of ctx but
// not its deadline or cancellation. Until f returns, done is false. Afterwards
// every call gives its result, since one that went away when read would make a
// status flap. To try again, call [Async.Forget] or change the revision.
//
// Another revision, such as a new generation or "delete" after "create", or
// another UID, cancels the old function and drops its result. Two functions
// never run at once for one key: the new one starts when the old has returned.
//
// A panic in f continues in the next Ensure for its key, once, and that forgets
// the owner. It ends the program if the result is dropped instead.
//
// After [Async.Stop], Ensure starts nothing and returns context.Canceled. A nil
// f gives an error that matches [ErrInvalid]. In both cases done is false.
func (a *Async[V]) Ensure(ctx context.Context, o Owner, revision string, f func(context.Context) (V, error)) (v V, done bool, err error) {
	if f == nil {
		return v, false, invalid("f", "is nil")
	}
	ended, err := a.ensure(ctx, o, revision, f)
	if ended == nil {
		return v, false, err
	}
	if ended.panicErr != nil {
		var r run
		r.begin(ctx)
		r.repanic(ended.panicErr)
	}
	return ended.value, true, notNote(ended.err)
}

// ensure returns the job that answers a call of Ensure, if it has ended.
func (a *Async[V]) ensure(ctx context.Context, o Owner, revision string, f func(context.Context) (V, error)) (*job[V], error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.stopped {
		return nil, context.Canceled
	}
	s := a.slots.items[o.Key]
	if s == nil {
		s = new(slot[V])
		a.slots.set(o.Key, s)
	}
	switch j := s.wanted; {
	case j == nil: // nothing to cancel
	case j.panicErr != nil:
		a.drop(o.Key)
		return j, nil
	case j.owner != o || j.revision != revision:
		j.cancel()
	case j.call == nil:
		return j, nil
	default:
		return nil, nil
	}
	// f keeps the values of the reconcile that started it, but is no part of that
	// reconcile. Package ctrlwait tells the two apart by this value. The key has to be
	// an exported type, since ctrlwait is another module, and released versions of it
	// look for this one.
	ctx = context.WithValue(ctx, Owner{}, o)
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	j := &job[V]{owner: o, revision: revision, cancel: cancel}
	j.call = func() { j.value, j.err = f(ctx) }
	s.wanted = j
	if s.running == nil {
		a.start(s)
	}
	return nil, nil
}

// start runs the job that s wants. The caller holds a.mu.
func (a *Async[V]) start(s *slot[V]) {
	j := s.wanted
	s.running = j
	a.goroutines.Add(1)
	go catch(j.call, func(p *panicError) {
		defer a.goroutines.Done()
		wanted := a.finish(s, p)
		if !wanted {
			p.crash()
		} else if a.Notify != nil {
			a.Notify(j.owner)
		}
	})
}

// finish records the end of the running job of s, and reports whether its
// result is still wanted.
func (a *Async[V]) finish(s *slot[V], p *panicError) (wanted bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	j := s.running
	j.cancel()
	s.running = nil
	j.panicErr = p
	j.call = nil         // lets go of f
	j.cancel = func() {} // lets go of the context's values
	if s.wanted == nil {
		a.drop(j.owner.Key)
	} else if s.wanted != j {
		a.start(s)
	}
	return s.wanted == j
}

// drop cancels the job that is wanted under key, and returns its panic if it
// has ended with one. The slot stays while a function is running in it. The
// caller holds a.mu.
func (a *Async[V]) drop(key string) (p *panicError) {
	s := a.slots.items[key]
	if s.wanted != nil {
		s.wanted.cancel()
		p = s.wanted.panicErr
		s.wanted = nil
	}
	if s.running == nil {
		a.slots.delete(key)
	}
	return p
}

// Forget cancels o's function, without waiting for it, and drops its result.
// With an empty UID it does so whatever the key's UID, for when the object is
// gone. An owner holds memory until it is forgotten.
func (a *Async[V]) Forget(o Owner) {
	var p *panicError
	a.mu.Lock()
	if s := a.slots.items[o.Key]; s != nil && s.wanted != nil && o.selects(s.wanted.owner) {
		p = a.drop(o.Key)
	}
	a.mu.Unlock()
	p.crash()
}

// Stop cancels every function and drops every result. It returns when the
// functions, and any calls of Notify, have returned, so neither may call it.
func (a *Async[V]) Stop() {
	var unread *panicError
	a.mu.Lock()
	a.stopped = true
	for key := range a.slots.items {
		p := a.drop(key)
		if p.isPanic() {
			unread = p
		}
	}
	a.mu.Unlock()
	unread.crash()
	a.goroutines.Wait()
}

// Len returns the number of owners with a function running or a result kept.
func (a *Async[V]) Len() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.slots.items)
}

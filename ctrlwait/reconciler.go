package ctrlwait

import (
	"context"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
)

// A PendingError says that the cache does not show a write yet. Return it from
// Reconcile, wrapped or not, and [Reconciler] requeues the request.
type PendingError struct {
	Kind  schema.GroupVersionKind
	Key   client.ObjectKey
	Age   time.Duration // of the write
	After time.Duration // when to look again: half of Age, between 20ms and 5s
}

func (e *PendingError) Error() string {
	name := e.Key.Name
	if e.Key.Namespace != "" {
		name = e.Key.String()
	}
	s := fmt.Sprintf("the cache does not show the write to %s %s after %v", e.Kind.Kind, name, e.Age.Round(time.Millisecond))
	if e.Age >= overdueAge {
		s += ": its watch may be stalled, or the cache may filter the object out"
	}
	return s
}

const (
	// overdueAge is the age from which a pending write is an error.
	overdueAge = 30 * time.Second
	// maxIdle is how long a record is kept once no write or check has used it.
	maxIdle = 15 * time.Minute

	// A queue's backoff can only be doubled or reset, also by a reconcile that an
	// event has brought forward. So waiting may double it only so many times in a
	// row: after a failure, or a few events would delay a recovery by minutes;
	// and for an overdue write, or it would outgrow maxIdle.
	maxWaitsAfterFailure = 8
	maxOverdueErrors     = 14
)

func pauseAt(age time.Duration) time.Duration {
	return min(max(age/2, 20*time.Millisecond), 5*time.Second)
}

// Reconciler returns a reconciler that calls r, and remembers for each request
// what r wrote through a [Client]. If r fails with nothing but a
// [*PendingError], the request is requeued quietly, so watching the children
// only makes it sooner. After a failed reconcile, up to 8 such waits in a row
// keep the queue's backoff, which RequeueAfter would reset.
//
// Once a write has been pending for 30s, the error is returned, and so logged.
// The record stays, and the request goes on waiting. Records that have been idle
// for 15 minutes are dropped by later reconciles.
//
// Reconciler panics, with an error that matches [wait.ErrInvalid], if r is nil.
func Reconciler(r reconcile.Reconciler) reconcile.Reconciler {
	if r == nil {
		panic(invalid("Reconciler's r", "is nil"))
	}
	return &reconciler{next: r, requests: map[reconcile.Request]*request{}}
}

func invalid(argument, problem string) error {
	return fmt.Errorf("%w: ctrlwait.%s %s", wait.ErrInvalid, argument, problem)
}

type reconciler struct {
	next reconcile.Reconciler

	mu       sync.Mutex
	requests map[reconcile.Request]*request // but for those being reconciled
	swept    time.Time
}

// A request is what is remembered from one reconcile to the next.
type request struct {
	records map[objectID]*record
	names   map[namePrefix][]string // of creates that failed, and so may have landed

	keepBackoff   int // for how many more waits, since a reconcile has failed
	overdueErrors int // in a row
	ended         time.Time
}

func (r *reconciler) Reconcile(ctx context.Context, key reconcile.Request) (reconcile.Result, error) {
	req := r.take(key)
	defer r.put(key, req)
	s := newScope(req)
	defer s.close()

	keepBackoff := req.keepBackoff
	req.keepBackoff = maxWaitsAfterFailure // if it fails or panics
	result, err := r.next.Reconcile(context.WithValue(ctx, scopeKey{}, s), key)
	pending := onlyPending(err)
	if pending == nil {
		if req.overdueErrors = 0; err == nil {
			req.keepBackoff = 0
		}
		return result, err
	}
	req.keepBackoff = max(keepBackoff-1, 0)
	switch {
	case pending.Age >= overdueAge && req.overdueErrors < maxOverdueErrors:
		req.overdueErrors++
		return reconcile.Result{Priority: result.Priority}, err
	case keepBackoff > 0:
		//nolint:staticcheck // nothing else requeues with the backoff and without an error
		return reconcile.Result{Requeue: true, Priority: result.Priority}, nil
	}
	req.overdueErrors = 0
	after := max(pending.After, pauseAt(0))
	if result.RequeueAfter > 0 {
		after = min(after, result.RequeueAfter)
	}
	return reconcile.Result{RequeueAfter: after, Priority: result.Priority}, nil
}

// take returns what is known of a request. The queue gives a request to one
// worker at a time, so that worker has it to itself until put.
func (r *reconciler) take(key reconcile.Request) *request {
	r.mu.Lock()
	defer r.mu.Unlock()
	req := r.requests[key]
	delete(r.requests, key)
	now := time.Now()
	if now.Sub(r.swept) >= time.Minute {
		r.sweep(now)
	}
	if req == nil || !req.prune(now) {
		return &request{records: map[objectID]*record{}, names: map[namePrefix][]string{}}
	}
	return req
}

func (r *reconciler) put(key reconcile.Request, req *request) {
	if req.ended = time.Now(); req.prune(req.ended) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.requests[key] = req
	}
}

func (r *reconciler) sweep(now time.Time) {
	kept := map[reconcile.Request]*request{} // a new map, since one never shrinks
	for key, req := range r.requests {
		if req.prune(now) {
			kept[key] = req
		}
	}
	r.requests, r.swept = kept, now
}

// prune drops idle records, and reports whether anything is left to remember.
func (req *request) prune(now time.Time) bool {
	for id, rec := range req.records {
		if now.Sub(rec.used) >= maxIdle {
			delete(req.records, id)
		}
	}
	return now.Sub(req.ended) < maxIdle && (len(req.records) > 0 || len(req.names) > 0 || req.keepBackoff > 0)
}

// onlyPending returns the oldest PendingError in err, unless err holds some
// other failure too, which must not be hidden.
func onlyPending(err error) (oldest *PendingError) {
	var parts []error
	switch e := err.(type) {
	case *PendingError:
		return e
	case interface{ Unwrap() error }:
		return onlyPending(e.Unwrap())
	case interface{ Unwrap() []error }:
		parts = e.Unwrap()
	case utilerrors.Aggregate:
		parts = e.Errors()
	}
	for _, part := range parts {
		pending := onlyPending(part)
		if pending == nil {
			return nil
		}
		if oldest == nil || pending.Age > oldest.Age {
			oldest = pending
		}
	}
	return oldest
}

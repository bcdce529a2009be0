package ctrlwait

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
)

// A PendingError says that a read has waited in vain for the cache to show a
// write. Return it from Reconcile like any other error.
//
// Its text changes only once, when the write is 30s old, so a reconciler that
// stores errors in a status does not keep writing.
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
	s := fmt.Sprintf("the cache does not show the write to %s %s", e.Kind.Kind, name)
	if e.Age >= overdueAge {
		s += fmt.Sprintf(" after %v: its watch may be stalled, or the cache may filter the object out", overdueAge)
	}
	return s
}

const (
	// overdueAge is the age from which a pending write is worth logging.
	overdueAge = 30 * time.Second
	// maxIdle is how long a request's streak is kept after its last reconcile.
	maxIdle = 20 * time.Minute

	// A queue's backoff can only be doubled or reset, also by a reconcile that an
	// event has brought forward. So waiting may double it only so many times in a
	// row, or it would delay a recovery by many minutes.
	maxWaitsAfterFailure = 8
	maxOverdueErrors     = 14
)

func pauseAt(age time.Duration) time.Duration {
	return min(max(age/2, 20*time.Millisecond), 5*time.Second)
}

// Reconciler returns a reconciler that calls r, and frees the worker when a
// watch stalls. It is optional. Under it, a read through a [Client] waits only
// until the request's own write is 2s old, and then returns a [*PendingError].
//
// The request is then requeued, whether r returns that error, wraps it, makes it
// terminal or drops it. That happens quietly until the write is 30s old; from
// then on the error is returned, and so logged. Any other error is always
// returned. After a failed reconcile, up to 8 such waits in a row keep the
// queue's backoff, which RequeueAfter would reset.
//
// Reconciler panics, with an error that matches [wait.ErrInvalid], if r is nil.
func Reconciler(r reconcile.Reconciler) reconcile.Reconciler {
	if r == nil {
		panic(invalid("Reconciler's r", "is nil"))
	}
	return &reconciler{next: r, backoffs: map[reconcile.Request]backoff{}}
}

func invalid(argument, problem string) error {
	return fmt.Errorf("%w: ctrlwait.%s %s", wait.ErrInvalid, argument, problem)
}

type reconciler struct {
	next reconcile.Reconciler

	mu       sync.Mutex
	backoffs map[reconcile.Request]backoff
	swept    time.Time
}

// A backoff is what is known of the queue's backoff for one request.
type backoff struct {
	keep          int // for how many more waits, since a reconcile has failed
	overdueErrors int // in a row
	ended         time.Time
}

func (r *reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	// A panic counts as a failure.
	before, after := r.load(req), backoff{keep: maxWaitsAfterFailure}
	defer func() { r.store(req, after) }()
	s := &scope{request: fmt.Sprintf("%p %s", r, req)}
	defer func() { _ = s.close() }() // after a panic

	result, err := r.next.Reconcile(context.WithValue(ctx, scopeKey{}, s), req)

	pending, refused := onlyPending(err), s.close()
	if err == nil && refused != nil {
		pending, err = refused, refused
	}
	if (pending != nil || refused != nil) && errors.Is(err, reconcile.TerminalError(nil)) {
		err = retriedError{err}
	}
	if pending == nil {
		if err == nil {
			after = backoff{}
		}
		return result, err
	}

	after = backoff{keep: max(before.keep-1, 0), overdueErrors: before.overdueErrors}
	switch {
	case pending.Age >= overdueAge && after.overdueErrors < maxOverdueErrors:
		after.overdueErrors++
		return reconcile.Result{Priority: result.Priority}, err
	case before.keep > 0:
		//nolint:staticcheck // nothing else requeues with the backoff and without an error
		return reconcile.Result{Requeue: true, Priority: result.Priority}, nil
	}
	after.overdueErrors = 0
	pause := max(pending.After, pauseAt(0))
	if result.RequeueAfter > 0 {
		pause = min(pause, result.RequeueAfter)
	}
	return reconcile.Result{RequeueAfter: pause, Priority: result.Priority}, nil
}

// A retriedError has the text of a terminal error, but the queue retries it.
type retriedError struct{ error }

func (r *reconciler) load(req reconcile.Request) backoff {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.backoffs[req]
}

func (r *reconciler) store(req reconcile.Request, b backoff) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if b == (backoff{}) {
		delete(r.backoffs, req)
	} else {
		b.ended = time.Now()
		r.backoffs[req] = b
	}
	// A request that ends with a terminal error does not come back.
	if time.Since(r.swept) >= maxIdle {
		maps.DeleteFunc(r.backoffs, func(_ reconcile.Request, b backoff) bool { return time.Since(b.ended) >= maxIdle })
		r.swept = time.Now()
	}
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

// A scope is one reconcile under Reconciler, as a Client finds it in the
// context. Where a method says so, it may be nil.
type scope struct {
	request string

	mu      sync.Mutex // a reconcile may use the client from several goroutines
	closed  bool
	refused *PendingError
	read    map[cachedObject]bool
}

type scopeKey struct{}

type cachedObject struct {
	view view
	key  client.ObjectKey
	uid  types.UID
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// requestOf identifies the request that ctx belongs to, or returns "". Without
// Reconciler, each reconcile counts as another request.
func requestOf(ctx context.Context) string {
	if s := scopeOf(ctx); s != nil {
		return s.request
	}
	return string(controller.ReconcileIDFromContext(ctx))
}

// close ends the reconcile, and returns the error of its first refused read.
func (s *scope) close() *PendingError {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed, s.read = true, nil
	return s.refused
}

// refuse notes that a read fails with err. It reports false if the reconcile has
// returned, so that nothing would requeue the request.
func (s *scope) refuse(err *PendingError) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refused == nil {
		s.refused = err
	}
	return !s.closed
}

// noteRead remembers objects that the cache of v had.
func (s *scope) noteRead(v view, objects []client.Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	if s.read == nil {
		s.read = map[cachedObject]bool{}
	}
	for _, obj := range objects {
		s.read[cachedObject{v, client.ObjectKeyFromObject(obj), obj.GetUID()}] = true
	}
}

// hasRead reports whether noteRead was given that object. s may be nil.
func (s *scope) hasRead(v view, key client.ObjectKey, uid types.UID) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.read[cachedObject{v, key, uid}]
}

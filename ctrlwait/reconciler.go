package ctrlwait

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
)

// A PendingError says that a read in a reconcile cannot show one of the client's
// writes. Return it from Reconcile like any other error.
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

// Reconciler returns a reconciler that calls r, and tells a [Client] which
// request each read and write belongs to. The client of [NewManager] does not
// need it.
//
// If a read returns a [*PendingError], the request is requeued after the error's
// After, whether r returns that error, wraps it, makes it terminal or drops it.
// The error is logged once the write is 30s old. Any other error is returned.
//
// Reconciler panics, with an error that matches [wait.ErrInvalid], if r is nil.
func Reconciler(r reconcile.Reconciler) reconcile.Reconciler {
	if r == nil {
		panic(invalid("Reconciler's r", "is nil"))
	}
	return &reconciler{r}
}

type reconciler struct{ next reconcile.Reconciler }

func (r *reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	scope := &reconcileScope{request: fmt.Sprintf("%p %s", r, req), read: map[cachedObject]bool{}}
	defer func() { _ = scope.close() }() // after a panic
	result, err := r.next.Reconcile(context.WithValue(ctx, scopeKey{}, scope), req)
	refused := scope.close()

	pending := onlyPending(err)
	if err == nil {
		pending = refused
	}
	if pending == nil {
		if refused != nil && errors.Is(err, reconcile.TerminalError(nil)) {
			err = retriedError{err}
		}
		return result, err
	}
	if pending.Age >= overdueAge {
		log.FromContext(ctx).Error(pending, "Requeueing until the cache shows a write")
	}
	pause := max(pending.After, minRequeuePause)
	if result.RequeueAfter > 0 {
		pause = min(pause, result.RequeueAfter)
	}
	return reconcile.Result{RequeueAfter: pause, Priority: result.Priority}, nil
}

// A retriedError has the text of a terminal error, but the queue retries it.
type retriedError struct{ error }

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

// A reconcileScope is one reconcile under Reconciler, as the client finds it in
// the context. A nil one stands for a context without it.
type reconcileScope struct {
	request string

	mu       sync.Mutex // a reconcile may use the client from several goroutines
	isClosed bool
	refused  *PendingError
	read     map[cachedObject]bool
}

type scopeKey struct{}

type cachedObject struct {
	view view
	uid  types.UID
}

func scopeOf(ctx context.Context) *reconcileScope {
	s, _ := ctx.Value(scopeKey{}).(*reconcileScope)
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

// isReconciling reports whether an error would bring the request back. A map
// function would lose its event, and an Async would keep the error.
func isReconciling(ctx context.Context) bool {
	// The function of an Async keeps the values of the reconcile that started it.
	// So Async adds its owner under this key, which needs no exported name.
	isAsync := ctx.Value(wait.Owner{}) != nil
	return !isAsync && requestOf(ctx) != ""
}

// close ends the reconcile, and returns the error of its first refused read.
func (s *reconcileScope) close() *PendingError {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isClosed = true
	s.read = nil
	return s.refused
}

// refuse notes that a read fails with err. It reports false if the reconcile has
// returned, so that nothing would requeue the request.
func (s *reconcileScope) refuse(err *PendingError) bool {
	if s == nil {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.refused == nil {
		s.refused = err
	}
	return !s.isClosed
}

// noteRead remembers objects that an opaque cache had. That tells a write that
// takes an object out of the cache from one that the cache has yet to hear of.
func (s *reconcileScope) noteRead(v view, objects []client.Object) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isClosed {
		return
	}
	for _, obj := range objects {
		s.read[cachedObject{v, obj.GetUID()}] = true
	}
}

func (s *reconcileScope) hasRead(v view, uid types.UID) bool {
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.read[cachedObject{v, uid}]
}

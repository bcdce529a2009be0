package ctrlwait

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/wait/wait"
)

// OwnerOf returns the Owner for obj. Its Key is the String of obj's request, so
// once the object is gone, wait.Owner{Key: req.String()} forgets it.
func OwnerOf(obj client.Object) wait.Owner {
	return wait.Owner{Key: client.ObjectKeyFromObject(obj).String(), UID: string(obj.GetUID())}
}

// Source returns a source that queues an owner, as made by [OwnerOf], when its
// result in a is ready, and stops a when the controller stops. Pass it to the
// builder's WatchesRawSource.
//
// A manager from [NewManager] also forgets an owner that its cache sees deleted.
// When it stops, it waits for a's functions before it returns or gives up its
// lease, for as long as its GracefulShutdownTimeout allows.
//
// Source sets a.Notify, and keeps calling the function that was there, so call
// it before a is first used. If a is nil, the controller fails to start with an
// error that matches [wait.ErrInvalid].
func Source[V any](a *wait.Async[V]) source.Source {
	if a == nil {
		return source.Func(func(context.Context, queue) error { return invalid("Source's a", "is nil") })
	}
	s := &asyncSource{stop: a.Stop, forget: a.Forget}
	previous := a.Notify
	a.Notify = func(o wait.Owner) {
		s.notify(o)
		if previous != nil {
			previous(o)
		}
	}
	return s
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type asyncSource struct {
	stop   func()
	forget func(wait.Owner)

	mu    sync.Mutex
	queue queue               // nil until the controller starts
	early []reconcile.Request // from before that
}

func (s *asyncSource) notify(o wait.Owner) {
	req := reconcile.Request{NamespacedName: client.ObjectKey{Name: o.Key}}
	if namespace, name, ok := strings.Cut(o.Key, "/"); ok {
		req.NamespacedName = client.ObjectKey{Namespace: namespace, Name: name}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue == nil {
		s.early = append(s.early, req)
	} else {
		s.queue.Add(req)
	}
}

func (s *asyncSource) Start(ctx context.Context, q queue) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, req := range s.early {
		q.Add(req)
	}
	s.queue = q
	s.early = nil
	if set, ok := ctx.Value(sourceSetKey{}).(*sourceSet); ok {
		set.add(ctx, s)
	} else {
		context.AfterFunc(ctx, s.stop)
	}
	return nil
}

// String names the source in the controller's log.
func (*asyncSource) String() string { return "wait.Async" }

// A sourceSet holds the running sources of one manager. They find it in the
// context that starts them.
type sourceSet struct {
	mu      sync.Mutex
	running map[*asyncSource]bool
}

type sourceSetKey struct{}

// add keeps s in the set until ctx has ended and its functions have returned.
func (set *sourceSet) add(ctx context.Context, s *asyncSource) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.running[s] = true
	context.AfterFunc(ctx, func() {
		s.stop()
		set.mu.Lock()
		defer set.mu.Unlock()
		delete(set.running, s)
	})
}

func (set *sourceSet) all() []*asyncSource {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.Collect(maps.Keys(set.running))
}

// forget makes the sources forget an owner that has left the cache. It does so
// again later, because a reconcile that read the object just before may still
// call Ensure.
func (set *sourceSet) forget(owner wait.Owner, isCached func() bool) {
	// An empty UID would match an owner of another kind with the same name.
	if owner.UID == "" || len(set.all()) == 0 {
		return
	}
	forget := func() {
		// An object that lost a label can come back, and nothing would restart its function.
		if isCached() {
			return
		}
		for _, s := range set.all() {
			s.forget(owner)
		}
	}
	forget()
	time.AfterFunc(forgetAgainAfter, forget)
}

// A sourceStopper makes the manager wait for the functions of its sources.
type sourceStopper struct {
	sources *sourceSet
	cache   cache.Cache
}

// GetCache makes the manager run s as it does a cluster: whether it leads or not,
// and until all controllers have stopped. It gives up its lease after that.
func (s sourceStopper) GetCache() cache.Cache { return s.cache }

func (s sourceStopper) Start(ctx context.Context) error {
	<-ctx.Done()
	for _, source := range s.sources.all() {
		source.stop()
	}
	return nil
}

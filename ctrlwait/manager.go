package ctrlwait

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// NewManager is controller-runtime's NewManager, with a client that reads its
// own writes. Reconcilers need no change.
//
// The client is a [Client] that also knows the options: which namespaces and
// labels the cache holds, its Transform, which kinds are not cached, whether
// writes are dry runs, and the functions given to GetFieldIndexer. So it does
// not wait for a write that the cache cannot show. With a NewCache, or a
// Client.Cache.Reader, it cannot know what the cache holds. A NewClient is kept,
// and the client that it makes is wrapped.
//
// The manager also looks after each [wait.Async] that is given to [Source].
func NewManager(config *rest.Config, options manager.Options) (manager.Manager, error) {
	m := &cacheManager{
		scheme:  cmp.Or(options.Cache.Scheme, options.Scheme, scheme.Scheme),
		ledger:  new(ledger),
		sources: &sourceSet{running: map[*asyncSource]bool{}},
	}
	options.NewClient = m.wrapNewClient(options)
	options.Cache.NewInformer = m.wrapNewInformer(options.Cache.NewInformer)
	base := options.BaseContext
	if base == nil {
		base = context.Background
	}
	options.BaseContext = func() context.Context { return context.WithValue(base(), sourceSetKey{}, m.sources) }

	var err error
	if m.Manager, err = manager.New(config, options); err != nil {
		return nil, err
	}
	if err := m.Add(sourceStopper{m}); err != nil {
		return nil, err
	}
	return m, nil
}

type cacheManager struct {
	manager.Manager
	scheme  *runtime.Scheme // the cache's
	ledger  *ledger
	sources *sourceSet
}

func (m *cacheManager) wrapNewClient(options manager.Options) client.NewClientFunc {
	newClient, cacheOptions := options.NewClient, &options.Cache
	if newClient == nil {
		newClient = client.New
	}
	if options.NewCache != nil || options.Client.Cache != nil && options.Client.Cache.Reader != nil {
		cacheOptions = nil
	}
	return func(config *rest.Config, o client.Options) (client.Client, error) {
		c, err := newClient(config, o)
		if err != nil {
			return nil, err
		}
		live, err := client.New(config, client.Options{HTTPClient: o.HTTPClient, Scheme: o.Scheme, Mapper: o.Mapper})
		if err != nil {
			return nil, err
		}
		c = Client(c, live)
		ours := find(c)
		ours.ledger = m.ledger
		ours.layout, err = newLayout(c, o, cacheOptions)
		return c, err
	}
}

type newInformerFunc = func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer

// wrapNewInformer lets the manager follow the informers that the cache starts,
// without starting any itself.
func (m *cacheManager) wrapNewInformer(newInformer newInformerFunc) newInformerFunc {
	if newInformer == nil {
		newInformer = toolscache.NewSharedIndexInformer
	}
	return func(lw toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		i := newInformer(lw, example, resync, indexers)
		kind, err := apiutil.GVKForObject(example, m.scheme)
		if err != nil {
			return i
		}
		h := handler{viewOf(kind, example), m.ledger.book(kind), m.sources}
		if _, err := i.AddEventHandlerWithResyncPeriod(h, 0); err == nil {
			h.book.addInformer(h.view, &informer{i})
		}
		return i
	}
}

// A handler passes on the events of one informer.
type handler struct {
	view    view
	book    *book
	sources *sourceSet
}

func (h handler) OnAdd(item any, _ bool) {
	if obj, ok := item.(client.Object); ok {
		h.book.observe(h.view, obj)
	}
}

func (h handler) OnUpdate(old, item any) {
	h.OnAdd(item, false)
	// A cache that lists anew reports an object that was recreated as an update.
	before, wasObject := old.(client.Object)
	after, isObject := item.(client.Object)
	if wasObject && isObject && before.GetUID() != after.GetUID() {
		h.forget(before)
	}
}

func (h handler) OnDelete(item any) {
	if last, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		item = last.Obj
	}
	if obj, ok := item.(client.Object); ok {
		h.book.observe(h.view, obj)
		h.forget(obj)
	}
}

// forget makes the sources forget an object that has left the cache. It does so
// again later, because a reconcile that read the object just before may still
// call Ensure.
func (h handler) forget(obj client.Object) {
	key, uid, owner := client.ObjectKeyFromObject(obj), obj.GetUID(), OwnerOf(obj)
	// An empty UID would match an owner of another kind with the same name.
	if uid == "" || len(h.sources.all()) == 0 {
		return
	}
	forget := func() {
		// An object that lost a label can come back, and nothing would restart its function.
		if h.book.isCached(key, uid) {
			return
		}
		for _, s := range h.sources.all() {
			s.forget(owner)
		}
	}
	forget()
	time.AfterFunc(time.Minute, forget)
}

func (m *cacheManager) GetFieldIndexer() client.FieldIndexer { return fieldIndexer{m} }

type fieldIndexer struct{ m *cacheManager }

func (f fieldIndexer) IndexField(ctx context.Context, obj client.Object, field string, extract client.IndexerFunc) error {
	if err := f.m.Manager.GetFieldIndexer().IndexField(ctx, obj, field, extract); err != nil {
		return err
	}
	if kind, err := apiutil.GVKForObject(obj, f.m.scheme); err == nil {
		f.m.ledger.book(kind).addIndex(index{viewOf(kind, obj), field, extract})
	}
	return nil
}

// A sourceStopper makes the manager wait for the functions of its sources.
type sourceStopper struct{ m *cacheManager }

// GetCache makes the manager run s as it does a cluster: whether it leads or not,
// and until all controllers have stopped. It gives up its lease after that.
func (s sourceStopper) GetCache() cache.Cache { return s.m.GetCache() }

func (s sourceStopper) Start(ctx context.Context) error {
	<-ctx.Done()
	for _, source := range s.m.sources.all() {
		source.stop()
	}
	return nil
}

package ctrlwait

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// NewManager is controller-runtime's NewManager, with a client that reads its
// own writes. A read never waits for the cache: it returns the cache's answer
// with the client's newer writes laid over it. Reconcilers need no change.
//
// The options' NewClient, NewCache and Cache.NewInformer are kept. With a
// Client.Cache.Reader, or a NewCache that does not pass its options on, the
// manager cannot know what the cache holds, and its client works as [Client] does.
// A NewClient that reads from a cache other than the Reader that it is given must
// wrap its result in Client.
//
// The manager also looks after each [wait.Async] that is given to [Source].
func NewManager(config *rest.Config, options manager.Options) (manager.Manager, error) {
	hasOwnReader := options.Client.Cache != nil && options.Client.Cache.Reader != nil
	t := &tracker{mayBeOpaque: hasOwnReader || options.NewCache != nil || options.Cache.NewInformer != nil}
	informers := informerFactory{
		scheme:  cmp.Or(options.Cache.Scheme, options.Scheme, scheme.Scheme),
		next:    options.Cache.NewInformer,
		tracker: t,
		sources: &sourceSet{running: map[*asyncSource]bool{}},
	}
	if hasOwnReader {
		informers.tracker = new(tracker) // the informers say nothing of what that reader returns
	}
	options.Cache.NewInformer = informers.newInformer
	options.NewCache = wrapNewCache(options.NewCache)
	options.NewClient = wrapNewClient(options.NewClient, t)
	base := options.BaseContext
	if base == nil {
		base = context.Background
	}
	options.BaseContext = func() context.Context { return context.WithValue(base(), sourceSetKey{}, informers.sources) }

	m, err := manager.New(config, options)
	if err != nil {
		return nil, err
	}
	if err := m.Add(sourceStopper{informers.sources, m.GetCache()}); err != nil {
		return nil, err
	}
	return m, nil
}

func wrapNewCache(newCache cache.NewCacheFunc) cache.NewCacheFunc {
	if newCache == nil {
		newCache = cache.New
	}
	return func(config *rest.Config, options cache.Options) (cache.Cache, error) {
		httpClient := *options.HTTPClient
		httpClient.Transport = selectionTransport{cmp.Or(httpClient.Transport, http.DefaultTransport)}
		options.HTTPClient = &httpClient
		config = rest.CopyConfig(config) // for a NewCache that makes an HTTP client of its own
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return selectionTransport{next} })
		return newCache(config, options)
	}
}

// wrapNewClient lays the entries over the cache inside the client, so that kinds
// that are not cached pass them by, and records writes outside it.
func wrapNewClient(newClient client.NewClientFunc, t *tracker) client.NewClientFunc {
	if newClient == nil {
		newClient = client.New
	}
	return func(config *rest.Config, options client.Options) (_ client.Client, err error) {
		t.scheme = options.Scheme
		t.live, err = client.New(config, client.Options{HTTPClient: options.HTTPClient, Scheme: options.Scheme, Mapper: options.Mapper})
		if err != nil {
			return nil, err
		}
		options.Cache = ptr.To(*options.Cache)
		overlaid := reader{options.Cache.Reader, t}
		options.Cache.Reader = overlaid
		if c, ok := overlaid.cache.(cache.Cache); ok {
			options.Cache.Reader = overlaidCache{overlaid, c}
		}
		c, err := newClient(config, options)
		if err != nil {
			return nil, err
		}
		ours := &trackingClient{Client: c, reader: c, tracker: t, isDryRun: ptr.Deref(options.DryRun, false)}
		return ours.withWatch(), nil
	}
}

// An overlaidCache is for a NewClient that takes its Reader for a cache.Cache.
type overlaidCache struct {
	reader
	cache.Informers
}

// An informerFactory makes the cache's informers, each with an overlay.
type informerFactory struct {
	scheme  *runtime.Scheme
	next    func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer
	tracker *tracker
	sources *sourceSet
}

func (f informerFactory) newInformer(
	lw toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers,
) toolscache.SharedIndexInformer {
	if f.next == nil {
		f.next = toolscache.NewSharedIndexInformer
	}
	gvk, err := apiutil.GVKForObject(example, f.scheme)
	if err != nil {
		return f.next(lw, example, resync, indexers)
	}
	i := new(informer)
	i.SharedIndexInformer = f.next(i.listWatch(lw), example, resync, indexers)
	i.overlay = &overlay{kind: f.tracker.kind(gvk), view: viewOf(gvk, example), informer: i}
	i.overlay.copyIndexers()

	forget := func(item any) {
		obj := objectOfEvent(item)
		key := client.ObjectKeyFromObject(obj)
		owner := OwnerOf(obj)
		f.sources.forget(owner, func() bool { return i.isCached(key, types.UID(owner.UID)) })
	}
	// This handler also keeps the overlay up to date where there is no other.
	// Adding one fails only if the informer has stopped.
	_, _ = i.AddEventHandlerWithResyncPeriod(toolscache.ResourceEventHandlerFuncs{
		DeleteFunc: forget,
		UpdateFunc: func(old, item any) {
			// A relist reports an object that was made again as an update.
			if objectOfEvent(old).GetUID() != objectOfEvent(item).GetUID() {
				forget(old)
			}
		},
	}, 0)
	return i
}

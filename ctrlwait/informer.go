package ctrlwait

import (
	"context"
	"net/url"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An informer keeps its overlay up to date with its Transform, its index
// functions and its events.
type informer struct {
	toolscache.SharedIndexInformer
	overlay    *overlay
	registered sync.Once
	transform  toolscache.TransformFunc // set before the informer runs
	running    context.Context          // likewise

	indexersMu sync.Mutex // the store does not guard its map of index functions
	handlers   sync.Map   // toolscache.ResourceEventHandlerRegistration to *handler
}

// listWatch returns lw with requests that a selectionTransport knows to be i's.
func (i *informer) listWatch(lw toolscache.ListerWatcher) toolscache.ListerWatcher {
	next := toolscache.ToListerWatcherWithContext(lw)
	return toolscache.ToListWatcherWithWatchListSemantics(&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return next.ListWithContext(context.WithValue(ctx, informerKey{}, i), options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return next.WatchWithContext(context.WithValue(ctx, informerKey{}, i), options)
		},
	}, lw)
}

// register puts the overlay to use, before the informer's first request is sent.
func (i *informer) register(request *url.URL) {
	i.registered.Do(func() {
		s, err := parseSelection(request)
		if err != nil || i.running == nil {
			return // the server refuses such a request, or it is not the informer's own
		}
		i.overlay.selection = s
		i.overlay.kind.add(i.overlay)
		context.AfterFunc(i.running, func() { i.overlay.kind.remove(i.overlay) })
	})
}

func (i *informer) Run(stop <-chan struct{}) { i.RunWithContext(utilwait.ContextForChannel(stop)) }

func (i *informer) RunWithContext(ctx context.Context) {
	i.running = ctx
	i.SharedIndexInformer.RunWithContext(ctx)
}

func (i *informer) SetTransform(transform toolscache.TransformFunc) error {
	err := i.SharedIndexInformer.SetTransform(transform)
	if err == nil {
		i.transform = transform
	}
	return err
}

// transformed returns obj as the store would hold it, or nil if the Transform fails.
func (i *informer) transformed(obj client.Object) client.Object {
	if i.transform == nil {
		return obj
	}
	out, err := i.transform(obj)
	result, isObject := out.(client.Object)
	if err != nil || !isObject || reflect.TypeOf(result) != reflect.TypeOf(obj) {
		return nil
	}
	return result
}

func (i *informer) AddIndexers(indexers toolscache.Indexers) error {
	i.indexersMu.Lock()
	defer i.indexersMu.Unlock()
	defer i.overlay.copyIndexers()
	return i.SharedIndexInformer.AddIndexers(indexers)
}

// isCached reports whether a read of any view would return that very object.
func (i *informer) isCached(key client.ObjectKey, uid types.UID) bool {
	has := func(o *overlay) bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		obj := o.current(key)
		return obj != nil && obj.GetUID() == uid
	}
	return has(i.overlay) || slices.ContainsFunc(i.overlay.kind.allOverlays(), has)
}

type registration = toolscache.ResourceEventHandlerRegistration

func (i *informer) AddEventHandler(next toolscache.ResourceEventHandler) (registration, error) {
	return i.AddEventHandlerWithOptions(next, toolscache.HandlerOptions{})
}

func (i *informer) AddEventHandlerWithResyncPeriod(next toolscache.ResourceEventHandler, period time.Duration) (registration, error) {
	return i.AddEventHandlerWithOptions(next, toolscache.HandlerOptions{ResyncPeriod: &period})
}

func (i *informer) AddEventHandlerWithOptions(next toolscache.ResourceEventHandler, options toolscache.HandlerOptions) (registration, error) {
	h := &handler{next: next, overlay: i.overlay, busy: make(chan struct{}, 1)}
	r, err := i.SharedIndexInformer.AddEventHandlerWithOptions(h, options)
	if err == nil {
		i.handlers.Store(r, h)
	}
	return r, err
}

func (i *informer) RemoveEventHandler(r registration) error {
	i.handlers.Delete(r)
	return i.SharedIndexInformer.RemoveEventHandler(r)
}

// sendMissedEvent tells the handlers of a change between two states of an entry
// that the informer may never report. A reconcile may have relied on the first.
func (i *informer) sendMissedEvent(before, after *state, stored client.Object) {
	isGone := before.object != nil && (after.object == nil || after.last.uid != before.last.uid)
	storeHasIt := stored != nil && mayBeSame(stored.GetUID(), before.last.uid)
	isUndone := after.object != nil && !isAtLeast(after.version, before.version) // or versions have no order
	var send func(toolscache.ResourceEventHandler)
	switch {
	case isGone && !storeHasIt:
		send = func(h toolscache.ResourceEventHandler) { h.OnDelete(before.object) }
	case isUndone && before.object == nil:
		send = func(h toolscache.ResourceEventHandler) { h.OnAdd(after.object, false) }
	case isUndone:
		send = func(h toolscache.ResourceEventHandler) { h.OnUpdate(before.object, after.object) }
	default:
		return
	}
	for _, h := range i.handlers.Range {
		h := h.(*handler)
		go h.call(func() { send(h.next) }) // the read that asked may be running in this very handler
	}
}

// A handler tells the overlay of each event before it passes the event on.
// Handlers run independently, so none can rely on another to have done that.
type handler struct {
	next    toolscache.ResourceEventHandler
	overlay *overlay
	busy    chan struct{} // held during a call of next; a mutex would stop synctest's clock
}

func (h *handler) call(f func()) {
	h.busy <- struct{}{}
	defer func() { <-h.busy }()
	f()
}

func (h *handler) OnAdd(item any, isInInitialList bool) {
	h.overlay.observe(objectOfEvent(item), false)
	h.call(func() { h.next.OnAdd(item, isInInitialList) })
}

func (h *handler) OnUpdate(old, item any) {
	h.overlay.observe(objectOfEvent(item), false)
	h.call(func() { h.next.OnUpdate(old, item) })
}

func (h *handler) OnDelete(item any) {
	h.overlay.observe(objectOfEvent(item), true)
	h.call(func() { h.next.OnDelete(item) })
}

// objectOfEvent returns an empty object, which no entry matches, if item has none.
func objectOfEvent(item any) client.Object {
	if last, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
		item = last.Obj
	}
	if obj, ok := item.(client.Object); ok {
		return obj
	}
	return &metav1.PartialObjectMetadata{}
}

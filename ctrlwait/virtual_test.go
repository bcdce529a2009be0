package ctrlwait_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// A podServer keeps Pods as an API server does. controller-runtime's fake client
// has no UIDs, and numbers each object's versions separately.
type podServer struct {
	client.WithWatch // for the scheme

	mu      sync.Mutex
	pods    map[client.ObjectKey]*corev1.Pod
	version int
	feeds   []*feed
}

// A change is one write. before or after is nil if there was no such Pod.
type change struct {
	before, after *corev1.Pod
	version       string
	at            time.Time
}

var pods = corev1.Resource("pods")

// edit stores what f makes of a copy of the Pod under obj's key, and returns
// that in obj.
func (s *podServer) edit(obj client.Object, f func(*corev1.Pod) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.pods[client.ObjectKeyFromObject(obj)]
	if before == nil {
		return apierrors.NewNotFound(pods, obj.GetName())
	}
	after := before.DeepCopy()
	if err := f(after); err != nil {
		return err
	}
	switch {
	case after.ResourceVersion != before.ResourceVersion:
		return apierrors.NewConflict(pods, obj.GetName(), errBoom)
	case after.DeletionTimestamp != nil && len(after.Finalizers) == 0:
		s.store(before, nil)
	case after.String() != before.String():
		s.store(before, after)
	}
	fill(obj, after)
	return nil
}

func (s *podServer) store(before, after *corev1.Pod) {
	s.version++
	c := change{before, after, strconv.Itoa(s.version), time.Now()}
	if after == nil {
		delete(s.pods, client.ObjectKeyFromObject(before))
	} else {
		after.ResourceVersion = c.version
		s.pods[client.ObjectKeyFromObject(after)] = after
	}
	for _, f := range s.feeds {
		f.backlog = append(f.backlog, c)
		f.wake()
	}
}

func fill(obj client.Object, from *corev1.Pod) {
	if p, ok := obj.(*corev1.Pod); ok {
		from.DeepCopyInto(p)
	} else {
		from.ObjectMeta.DeepCopyInto(&obj.(*metav1.PartialObjectMetadata).ObjectMeta)
	}
}

func (s *podServer) Get(_ context.Context, key client.ObjectKey, obj client.Object, _ ...client.GetOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods[key] == nil {
		return apierrors.NewNotFound(pods, key.Name)
	}
	fill(obj, s.pods[key])
	return nil
}

func (s *podServer) Create(_ context.Context, obj client.Object, opts ...client.CreateOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods[client.ObjectKeyFromObject(obj)] != nil {
		return apierrors.NewAlreadyExists(pods, obj.GetName())
	}
	if obj.GetResourceVersion() != "" {
		return apierrors.NewBadRequest("resourceVersion should not be set")
	}
	if len(new(client.CreateOptions).ApplyOptions(opts).DryRun) == 0 {
		p := obj.(*corev1.Pod).DeepCopy()
		p.UID, p.CreationTimestamp = types.UID(fmt.Sprint("uid", s.version+1)), metav1.Now()
		s.store(nil, p)
		fill(obj, p)
	}
	return nil
}

func (s *podServer) Update(_ context.Context, obj client.Object, _ ...client.UpdateOption) error {
	return s.edit(obj, func(p *corev1.Pod) error { obj.(*corev1.Pod).DeepCopyInto(p); return nil })
}

func (s *podServer) Patch(_ context.Context, obj client.Object, patch client.Patch, _ ...client.PatchOption) error {
	return s.edit(obj, func(p *corev1.Pod) error {
		diff, diffErr := patch.Data(obj)
		old, oldErr := json.Marshal(p)
		merged, err := strategicpatch.StrategicMergePatch(old, diff, p)
		*p = corev1.Pod{}
		return errors.Join(diffErr, oldErr, err, json.Unmarshal(merged, p))
	})
}

func (s *podServer) Delete(_ context.Context, obj client.Object, opts ...client.DeleteOption) error {
	o := new(client.DeleteOptions).ApplyOptions(opts)
	return s.edit(obj.DeepCopyObject().(client.Object), func(p *corev1.Pod) error {
		if o.Preconditions != nil && *o.Preconditions.UID != p.UID {
			return apierrors.NewConflict(pods, p.Name, errBoom)
		}
		if len(o.DryRun) == 0 && p.DeletionTimestamp == nil {
			p.DeletionTimestamp = ptr.To(metav1.Now().Rfc3339Copy())
		}
		return nil
	})
}

// A feed carries the server's changes to one informer. The server's lock guards it.
type feed struct {
	server   *podServer
	selector labels.Selector
	metadata bool
	woken    chan struct{}

	backlog []change
	lag     time.Duration
	allowed int  // how many more changes it may deliver; negative for all
	expired bool // the informer must list anew
}

func (f *feed) wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

func (f *feed) set(edit func()) {
	f.server.mu.Lock()
	edit()
	f.server.mu.Unlock()
	f.wake()
}

func (f *feed) holds(p *corev1.Pod) bool { return p != nil && f.selector.Matches(labels.Set(p.Labels)) }

func (f *feed) object(p *corev1.Pod) client.Object {
	if f.metadata {
		return &metav1.PartialObjectMetadata{TypeMeta: podType, ObjectMeta: *p.ObjectMeta.DeepCopy()}
	}
	return p.DeepCopy()
}

var podType = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}

func (*feed) IsWatchListSemanticsUnSupported() bool { return true }

func (f *feed) List(metav1.ListOptions) (runtime.Object, error) {
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	list := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(f.server.version)}}
	for p := range maps.Values(f.server.pods) {
		if f.holds(p) {
			list.Items = append(list.Items, runtime.RawExtension{Object: f.object(p)})
		}
	}
	f.backlog, f.expired = nil, false
	return list, nil
}

func (f *feed) Watch(metav1.ListOptions) (watch.Interface, error) {
	events := make(chan watch.Event)
	w := watch.NewProxyWatcher(events)
	go func() {
		for {
			event, due := f.next()
			var out chan watch.Event
			if event.Type != "" {
				out = events
			}
			woken := f.woken
			if out != nil {
				woken = nil
			}
			select {
			case out <- event:
			case <-due:
			case <-woken:
			case <-w.StopChan():
				return
			}
			if event.Type == watch.Error {
				return
			}
		}
	}()
	return w, nil
}

// next returns the event that is due, if any, or else when one may be.
func (f *feed) next() (watch.Event, <-chan time.Time) {
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	if f.expired {
		return watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired("too old").ErrStatus}, nil
	}
	for len(f.backlog) > 0 && f.allowed != 0 {
		c := f.backlog[0]
		if d := f.lag - time.Since(c.at); d > 0 {
			return watch.Event{}, time.After(d)
		}
		f.backlog, f.allowed = f.backlog[1:], max(f.allowed-1, -1)
		switch {
		case f.holds(c.after) && f.holds(c.before):
			return watch.Event{Type: watch.Modified, Object: f.object(c.after)}, nil
		case f.holds(c.after):
			return watch.Event{Type: watch.Added, Object: f.object(c.after)}, nil
		case f.holds(c.before):
			last := f.object(c.before)
			last.SetResourceVersion(c.version)
			return watch.Event{Type: watch.Deleted, Object: last}, nil
		}
	}
	if len(f.backlog) == 0 {
		f.backlog = nil
	}
	return watch.Event{}, nil
}

// A bench runs a real manager and real informers on a podServer, in virtual
// time. Its watches start stalled.
type bench struct {
	testing.TB
	client.Client
	setup
	manager         ctrl.Manager
	stop            func()
	server          *podServer
	typed, metadata *feed
	reconciler      reconcile.Reconciler

	mu        sync.Mutex
	failure   error  // of the next write
	lands     bool   // which is made nevertheless
	liveError error  // of every get from the server; errHang for no reply
	onLiveGet func() // called before each
	sent      []string
	liveReads int
	calls     int // of Get and List, on the client that ctrlwait wraps
}

// A setup says how a bench differs from NewManager with default options.
type setup struct {
	bare      bool // Client is given the client of an ordinary manager
	selector  labels.Set
	configure func(*ctrl.Options)
}

var errHang = errors.New("no reply")

func onBench(t *testing.T, name string, s setup, f func(*bench)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { f(newBench(t, s)) }) })
}

// onBoth runs f with NewManager, and with a bare Client.
func onBoth(t *testing.T, name string, s setup, f func(*bench)) {
	onBench(t, name+"/NewManager", s, f)
	s.bare = true
	onBench(t, name+"/Client", s, f)
}

var emptyClient = fake.NewClientBuilder().Build()

func newBench(t testing.TB, s setup) *bench {
	b := &bench{TB: t, setup: s, server: &podServer{WithWatch: emptyClient, pods: map[client.ObjectKey]*corev1.Pod{}, version: 100}}
	b.typed = &feed{server: b.server, selector: s.selector.AsSelector(), woken: make(chan struct{}, 1)}
	b.metadata = &feed{server: b.server, selector: b.typed.selector, woken: make(chan struct{}, 1), metadata: true}
	b.server.feeds = []*feed{b.typed, b.metadata}

	options := ctrl.Options{NewClient: b.newClient, Logger: logr.Discard()}
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", ptr.To(true)
	options.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) {
		mapper := meta.NewDefaultRESTMapper(nil)
		mapper.Add(podType.GroupVersionKind(), meta.RESTScopeNamespace)
		mapper.Add(corev1.SchemeGroupVersion.WithKind("PodList"), meta.RESTScopeNamespace)
		return mapper, nil
	}
	options.Cache.DefaultLabelSelector = b.typed.selector
	options.Cache.NewInformer = func(_ toolscache.ListerWatcher, obj runtime.Object, _ time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
		if _, ok := obj.(*corev1.Pod); ok {
			return toolscache.NewSharedIndexInformer(b.typed, obj, 0, indexers)
		}
		return toolscache.NewSharedIndexInformer(b.metadata, obj, 0, indexers)
	}
	if s.configure != nil {
		s.configure(&options)
	}
	newManager := ctrlwait.NewManager
	if s.bare {
		newManager = ctrl.NewManager
	}
	var err error
	b.manager, err = newManager(&rest.Config{Transport: roundTripper(func(*http.Request) (*http.Response, error) { return nil, errBoom })}, options)
	require.NoError(t, err)
	b.Client = b.manager.GetClient()
	require.NoError(t, b.manager.GetFieldIndexer().IndexField(t.Context(), &corev1.Pod{}, "node", func(obj client.Object) []string {
		return []string{obj.(*corev1.Pod).Spec.NodeName}
	}))
	_, err = b.manager.GetCache().GetInformer(t.Context(), &metav1.PartialObjectMetadata{TypeMeta: podType})
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, b.manager.Start(ctx)) })
	b.stop = func() { cancel(); running.Wait() }
	t.Cleanup(b.stop)
	<-b.manager.Elected()

	b.reconciler = ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, ctx.Value(bodyKey{}).(body)(ctx)
	}))
	return b
}

func (b *bench) with(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *bench) newClient(_ *rest.Config, o client.Options) (client.Client, error) {
	from := func() client.Reader {
		b.with(func() { b.calls++ })
		if len(o.Cache.DisableFor) > 0 {
			return b.server
		}
		return o.Cache.Reader
	}
	write := func(obj client.Object, send func(client.Object) error) (err error) {
		var lands bool
		b.with(func() { err, lands, b.failure = b.failure, b.lands, nil })
		if err == nil {
			return send(obj)
		}
		if lands {
			_ = send(obj.DeepCopyObject().(client.Object)) // no reply reaches the caller
		}
		return err
	}
	var c client.Client = interceptor.NewClient(b.server, interceptor.Funcs{
		Get: func(ctx context.Context, _ client.WithWatch, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
			return from().Get(ctx, key, obj, opts...)
		},
		List: func(ctx context.Context, _ client.WithWatch, list client.ObjectList, opts ...client.ListOption) error {
			return from().List(ctx, list, opts...)
		},
		Create: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.CreateOption) error {
			b.with(func() { b.sent = append(b.sent[max(len(b.sent)-9, 0):], obj.GetName()) })
			return write(obj, func(obj client.Object) error { return c.Create(ctx, obj, opts...) })
		},
		Update: func(ctx context.Context, c client.WithWatch, obj client.Object, _ ...client.UpdateOption) error {
			return write(obj, func(obj client.Object) error { return c.Update(ctx, obj) })
		},
		Patch: func(ctx context.Context, c client.WithWatch, obj client.Object, patch client.Patch, _ ...client.PatchOption) error {
			return write(obj, func(obj client.Object) error { return c.Patch(ctx, obj, patch) })
		},
		Delete: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.DeleteOption) error {
			return write(obj, func(obj client.Object) error { return c.Delete(ctx, obj, opts...) })
		},
	})
	if ptr.Deref(o.DryRun, false) {
		c = client.NewDryRunClient(c)
	}
	return ctrlwait.Client(c, interceptor.NewClient(b.server, interceptor.Funcs{
		Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, obj client.Object, _ ...client.GetOption) (err error) {
			b.with(func() { b.liveReads, err = b.liveReads+1, b.liveError })
			if b.onLiveGet != nil {
				b.onLiveGet()
			}
			switch err {
			case nil:
				return c.Get(ctx, key, obj)
			case errHang:
				return wait.Sleep(ctx, time.Hour)
			}
			return err
		},
	})), nil
}

// deliver lets n more changes reach the caches, and leaves their watches stalled.
func (b *bench) deliver(n int, feeds ...*feed) {
	if feeds == nil {
		feeds = b.server.feeds
	}
	for _, f := range feeds {
		f.set(func() { f.allowed = min(n, len(f.backlog)) })
	}
	synctest.Wait()
}

func (b *bench) catchUp(feeds ...*feed) { b.deliver(1<<30, feeds...) }

// flow ends the stall, and makes each change take d to reach the caches.
func (b *bench) flow(d time.Duration) {
	for _, f := range b.server.feeds {
		f.set(func() { f.allowed, f.lag = -1, d })
	}
}

// relist makes the caches lose the changes that they have not had, and list anew.
func (b *bench) relist() {
	for _, f := range b.server.feeds {
		f.set(func() { f.expired = true })
	}
}

type (
	body    = func(context.Context) error
	bodyKey struct{}
)

func (b *bench) reconcileAs(name string, f body) (ctrl.Result, error) {
	return b.reconciler.Reconcile(context.WithValue(b.Context(), bodyKey{}, f), ctrl.Request{NamespacedName: client.ObjectKey{Name: name}})
}

func (b *bench) reconcile(f body) (ctrl.Result, error) { return b.reconcileAs("web", f) }

func (b *bench) must(f body) {
	b.Helper()
	result, err := b.reconcile(f)
	require.NoError(b, err)
	require.Zero(b, result)
}

type queue = workqueue.TypedRateLimitingInterface[ctrl.Request]

// control adds a controller to the manager, and returns its queue.
func (b *bench) control(options controller.Options, sources ...source.Source) queue {
	c, err := controller.New("test", b.manager, options)
	require.NoError(b, err)
	queues := make(chan queue, 1)
	for _, s := range slices.Concat(sources, []source.Source{source.Func(func(_ context.Context, q queue) error { queues <- q; return nil })}) {
		require.NoError(b, c.Watch(s))
	}
	return <-queues
}

// plainReconcile returns the context of a reconcile without Reconciler.
func (b *bench) plainReconcile() context.Context {
	contexts := make(chan context.Context)
	b.control(controller.Options{Reconciler: reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		contexts <- ctx
		return ctrl.Result{}, nil
	})}).Add(ctrl.Request{})
	return <-contexts
}

func isPending(err error) bool {
	var pending *ctrlwait.PendingError
	return errors.As(err, &pending)
}

// pending reports whether a reconcile that only reads is refused.
func (b *bench) pending(read body) (pending bool) {
	b.Helper()
	_, _ = b.reconcile(func(ctx context.Context) error {
		err := read(ctx)
		pending = isPending(err)
		require.True(b, pending || client.IgnoreNotFound(err) == nil, err)
		return err
	})
	return pending
}

func (b *bench) lister(opts ...client.ListOption) body {
	return func(ctx context.Context) error { return b.List(ctx, &corev1.PodList{}, opts...) }
}

func (b *bench) listPods(ctx context.Context) error { return b.lister()(ctx) }

func (b *bench) createPod(ctx context.Context) error { return b.Create(ctx, pod("a")) }

// names lists the Pods, and returns their names and how long that took.
func (b *bench) names(ctx context.Context, opts ...client.ListOption) (names []string, took time.Duration) {
	b.Helper()
	var list corev1.PodList
	took = timed(func() { require.NoError(b, b.List(ctx, &list, opts...)) })
	for _, p := range list.Items {
		names = append(names, p.Name)
	}
	slices.Sort(names)
	return names, took
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, GenerateName: "web-", Labels: map[string]string{"app": "web"}}}
}

var keyA = client.ObjectKey{Namespace: "ns", Name: "a"}

// existing returns a Pod that the server and the caches have.
func (b *bench) existing(finalizers ...string) *corev1.Pod {
	p := pod("a")
	p.Finalizers = finalizers
	require.NoError(b, b.server.Create(b.Context(), p))
	b.catchUp()
	return p
}

package ctrlwait_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"math"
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
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

var (
	keyA           = client.ObjectKey{Namespace: "ns", Name: "a"}
	onlyWeb        = labels.Set{"app": "web"}
	relabel        = client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"app":"other"}}}`))
	errUnavailable = apierrors.NewServiceUnavailable("etcd is unwell")
	errForbidden   = apierrors.NewForbidden(pods, "", errBoom)
	errHang        = errors.New("no reply")
)

// A rig runs a real manager, client and informers on a podServer, in virtual
// time. Its watches start stalled.
type rig struct {
	*testing.T
	client.Client
	setup
	manager         ctrl.Manager
	stop            func()
	server          *podServer
	stranger        client.Client // writes to the server with no faults
	typed, metadata *feed
	reconciler      reconcile.Reconciler

	mu             sync.Mutex
	writeError     error  // of the next write
	writeLands     bool   // which is made nevertheless
	readError      error  // of every read from the server; errHang for no reply
	isGetForbidden bool   // but a list is not
	beforeReply    func() // called once, between the next call and its reply
	createdNames   []string
	asks           []time.Time // the client's reads from the server
	informerLists  []string    // their resourceVersions
}

// A setup says how a rig differs from NewManager with default options.
type setup struct {
	isBare        bool // Client is given the client of an ordinary manager
	isLazy        bool // no informer runs until it is needed
	selector      labels.Set
	versionPrefix string
	configure     func(*ctrl.Options)
}

func onRig(t *testing.T, name string, s setup, f func(*rig)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { f(newRig(t, s)) }) })
}

// onBoth runs f with NewManager, and with a bare Client.
func onBoth(t *testing.T, name string, s setup, f func(*rig)) {
	onRig(t, name+"/NewManager", s, f)
	s.isBare = true
	onRig(t, name+"/Client", s, f)
}

func podMapper() meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(podType.GroupVersionKind(), meta.RESTScopeNamespace)
	mapper.Add(corev1.SchemeGroupVersion.WithKind("PodList"), meta.RESTScopeNamespace)
	return mapper
}

func configFor(transport http.RoundTripper) *rest.Config {
	return &rest.Config{Transport: transport, QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}}
}

func nodeOf(obj client.Object) []string { return []string{obj.(*corev1.Pod).Spec.NodeName} }

func newRig(t *testing.T, s setup) *rig {
	server := &podServer{versionPrefix: s.versionPrefix, pods: map[client.ObjectKey]*corev1.Pod{}, version: 100}
	r := &rig{T: t, setup: s, server: server, typed: server.addFeed(), metadata: server.addFeed()}
	var err error
	r.stranger, err = client.New(configFor(server), client.Options{Mapper: podMapper()})
	require.NoError(t, err)

	options := ctrl.Options{Logger: logr.Discard()}
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = ptr.To(true)
	options.MapperProvider = func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return podMapper(), nil }
	options.Cache.DefaultLabelSelector = s.selector.AsSelector()
	if s.configure != nil {
		s.configure(&options)
	}
	newManager := ctrlwait.NewManager
	if s.isBare {
		newManager = ctrl.NewManager
	}
	r.manager, err = newManager(configFor(r), options)
	require.NoError(t, err)
	r.Client = r.manager.GetClient()
	if s.isBare {
		r.Client = ctrlwait.Client(r.Client, r.manager.GetAPIReader())
	}
	if !s.isLazy {
		require.NoError(t, r.manager.GetCache().IndexField(t.Context(), &corev1.Pod{}, "node", nodeOf))
		_, err = r.manager.GetCache().GetInformer(t.Context(), &metav1.PartialObjectMetadata{TypeMeta: podType})
		require.NoError(t, err)
	}

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, r.manager.Start(ctx)) })
	r.stop = func() {
		synctest.Wait() // an event that is on its way would leave a goroutine of client-go behind
		cancel()
		running.Wait()
	}
	t.Cleanup(r.stop)
	<-r.manager.Elected()

	r.reconciler = ctrlwait.Reconciler(reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		return ctrl.Result{}, ctx.Value(bodyKey{}).(body)(ctx)
	}))
	return r
}

func (r *rig) with(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// RoundTrip is the network between the manager and the server.
func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	c, err := parseCall(req)
	if err != nil {
		return nil, err
	}
	lands, beforeReply, fault := r.noteCall(c)
	switch {
	case fault == errHang:
		return nil, wait.Sleep(req.Context(), math.MaxInt64)
	case fault != nil && lands:
		discard(r.server.serve(c))
		return failure(fault)
	case fault != nil:
		return failure(fault)
	}
	defer beforeReply()
	return r.server.serve(c)
}

func (r *rig) noteCall(c call) (lands bool, beforeReply func(), fault error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	beforeReply = func() {}
	if c.isFromInformer() {
		if !c.URL.Query().Has("watch") {
			r.informerLists = append(r.informerLists, c.URL.Query().Get("resourceVersion"))
		}
		return false, beforeReply, nil
	}
	if r.beforeReply != nil {
		beforeReply = r.beforeReply
		r.beforeReply = nil
	}
	if c.Method == http.MethodGet {
		r.asks = append(r.asks, time.Now())
		if r.isGetForbidden && c.key.Name != "" {
			return false, beforeReply, errForbidden
		}
		return false, beforeReply, r.readError
	}
	var sent metav1.PartialObjectMetadata
	if c.Method == http.MethodPost && json.Unmarshal(c.body, &sent) == nil && len(r.createdNames) < 10 {
		r.createdNames = append(r.createdNames, sent.Name)
	}
	fault = r.writeError
	r.writeError = nil
	return r.writeLands, beforeReply, fault
}

func (r *rig) failReads(err error) { r.with(func() { r.readError = err }) }

func (r *rig) failNextWrite(err error, lands bool) {
	r.with(func() {
		r.writeError = err
		r.writeLands = lands
	})
}

func (r *rig) loseNextReply() { r.failNextWrite(io.ErrUnexpectedEOF, true) }

// askTimes returns when the client has read from the server, counted from start.
func (r *rig) askTimes(start time.Time) (times []time.Duration) {
	synctest.Wait()
	r.with(func() {
		for _, at := range r.asks {
			times = append(times, at.Sub(start))
		}
	})
	return times
}

func (r *rig) askCount() int { return len(r.askTimes(time.Now())) }

// deliver lets n more changes reach the caches, and leaves their watches stalled.
func (r *rig) deliver(n int, feeds ...*feed) {
	if feeds == nil {
		feeds = []*feed{r.typed, r.metadata}
	}
	for _, f := range feeds {
		f.set(func() { f.allowed = min(n, len(f.backlog)) })
	}
	synctest.Wait()
}

func (r *rig) catchUp(feeds ...*feed) { r.deliver(math.MaxInt, feeds...) }

func (r *rig) flow(lag time.Duration) {
	r.typed.flow(lag)
	r.metadata.flow(lag)
}

// relistTime is more than an informer pauses before it first lists anew.
const relistTime = 2 * time.Second

func (r *rig) relist() {
	r.typed.expire()
	r.metadata.expire()
	time.Sleep(relistTime)
}

type (
	body    = func(context.Context) error
	bodyKey struct{}
	queue   = workqueue.TypedRateLimitingInterface[ctrl.Request]
)

// reconcileAs runs f under Reconciler, for the request with that name.
func (r *rig) reconcileAs(name string, f body) (ctrl.Result, error) {
	return r.reconciler.Reconcile(context.WithValue(r.Context(), bodyKey{}, f), ctrl.Request{NamespacedName: client.ObjectKey{Name: name}})
}

func (r *rig) reconcile(f body) (ctrl.Result, error) { return r.reconcileAs("web", f) }

func (r *rig) mustReconcile(f body) {
	r.Helper()
	result, err := r.reconcile(f)
	require.NoError(r, err)
	require.Zero(r, result)
}

// control adds a controller to the manager, and returns its queue.
func (r *rig) control(options controller.Options, sources ...source.Source) queue {
	c, err := controller.New("test", r.manager, options)
	require.NoError(r, err)
	queues := make(chan queue, 1)
	sources = append(sources, source.Func(func(_ context.Context, q queue) error {
		queues <- q
		return nil
	}))
	for _, s := range sources {
		require.NoError(r, c.Watch(s))
	}
	return <-queues
}

// plainReconcile returns the context of a reconcile without Reconciler.
func (r *rig) plainReconcile() context.Context {
	contexts := make(chan context.Context)
	r.control(controller.Options{Reconciler: reconcile.Func(func(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
		contexts <- ctx
		return ctrl.Result{}, nil
	})}).Add(ctrl.Request{})
	return <-contexts
}

func isPending(err error) bool {
	var pending *ctrlwait.PendingError
	return errors.As(err, &pending)
}

// isRefused reports whether a reconcile that only reads gets a PendingError.
func (r *rig) isRefused(read body) bool {
	r.Helper()
	result, err := r.reconcile(read)
	require.NoError(r, client.IgnoreNotFound(err))
	return result.RequeueAfter > 0
}

func (r *rig) lister(opts ...client.ListOption) body {
	return func(ctx context.Context) error { return r.List(ctx, &corev1.PodList{}, opts...) }
}

func (r *rig) listPods(ctx context.Context) error { return r.lister()(ctx) }

func metadataList() *metav1.PartialObjectMetadataList {
	return &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
}

func (r *rig) listMetadata(ctx context.Context) error { return r.List(ctx, metadataList()) }

func (r *rig) createPod(ctx context.Context) error { return r.Create(ctx, pod("a")) }

// must fails the test unless each step has succeeded.
func (r *rig) must(steps ...error) {
	r.Helper()
	require.NoError(r, errors.Join(steps...))
}

// names lists the Pods outside a reconcile.
func (r *rig) names(opts ...client.ListOption) (names []string) {
	r.Helper()
	var list corev1.PodList
	r.must(r.List(r.Context(), &list, opts...))
	for _, p := range list.Items {
		names = append(names, p.Name)
	}
	slices.Sort(names)
	return names
}

// podA gets the Pod "a" outside a reconcile. It returns nil for NotFound.
func (r *rig) podA() *corev1.Pod {
	r.Helper()
	var p corev1.Pod
	err := r.Get(r.Context(), keyA, &p)
	if apierrors.IsNotFound(err) {
		return nil
	}
	r.must(err)
	return &p
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func pod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, GenerateName: "web-", Labels: map[string]string{"app": "web"}}}
}

// existing returns the Pod "a", which the server and the caches then have.
func (r *rig) existing(finalizers ...string) *corev1.Pod {
	p := pod("a")
	p.Finalizers = finalizers
	r.must(r.stranger.Create(r.Context(), p))
	r.catchUp()
	return p
}

// createMany creates n Pods with numbers for names.
func (r *rig) createMany(c client.Client, n int) (created []*corev1.Pod) {
	for i := range n {
		created = append(created, pod(strconv.Itoa(i)))
		r.must(c.Create(r.Context(), created[i]))
	}
	return created
}

package ctrlwait_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

const ms = time.Millisecond

var widgetKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}

// A Widget owns some ConfigMaps.
type Widget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`
	Spec              WidgetSpec   `json:"spec"`
	Status            WidgetStatus `json:"status,omitzero"`
}

type WidgetSpec struct {
	Children int    `json:"children"`
	Value    string `json:"value"` // of each child
}

type WidgetStatus struct {
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	Checkpoint string             `json:"checkpoint,omitempty"`
}

func (s WidgetStatus) Clone() WidgetStatus {
	s.Conditions = append([]metav1.Condition(nil), s.Conditions...)
	return s
}

func (w *Widget) DeepCopyObject() runtime.Object {
	return &Widget{w.TypeMeta, *w.ObjectMeta.DeepCopy(), w.Spec, w.Status.Clone()}
}

type WidgetList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`
	Items           []Widget `json:"items"`
}

func (l *WidgetList) DeepCopyObject() runtime.Object {
	c := &WidgetList{TypeMeta: l.TypeMeta, ListMeta: *l.ListMeta.DeepCopy()}
	for _, w := range l.Items {
		c.Items = append(c.Items, *w.DeepCopyObject().(*Widget))
	}
	return c
}

func newScheme() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientgoscheme.AddToScheme(s))
	s.AddKnownTypes(widgetKind.GroupVersion(), &Widget{}, &WidgetList{})
	metav1.AddToGroupVersion(s, widgetKind.GroupVersion())
	return s
}

var env = &envtest.Environment{
	UseExistingCluster: ptr.To(false), ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute,
	CRDs: []*apiextensionsv1.CustomResourceDefinition{{
		ObjectMeta: metav1.ObjectMeta{Name: "widgets.example.com"},
		Spec: apiextensionsv1.CustomResourceDefinitionSpec{
			Group: widgetKind.Group, Scope: apiextensionsv1.NamespaceScoped,
			Names: apiextensionsv1.CustomResourceDefinitionNames{Kind: widgetKind.Kind, Plural: "widgets"},
			Versions: []apiextensionsv1.CustomResourceDefinitionVersion{{
				Name: widgetKind.Version, Served: true, Storage: true,
				Subresources: &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}},
				Schema: &apiextensionsv1.CustomResourceValidation{
					OpenAPIV3Schema: &apiextensionsv1.JSONSchemaProps{Type: "object", XPreserveUnknownFields: ptr.To(true)},
				},
			}},
		},
	}},
}

// startServer starts the API server for the first test that needs it.
var startServer = sync.OnceValues(func() (client.WithWatch, error) {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" && os.Getenv("TEST_ASSET_KUBE_APISERVER") == "" {
		return nil, fmt.Errorf("set KUBEBUILDER_ASSETS to a folder with kube-apiserver and etcd, or run %q", "make e2e-ctrlwait")
	}
	env.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	config, err := env.Start()
	if err != nil {
		return nil, err
	}
	return client.NewWithWatch(config, client.Options{Scheme: newScheme()})
})

func TestMain(m *testing.M) {
	ctrl.SetLogger(logr.Discard())
	// The tests that use the server mostly sleep, so more can run than there are cores.
	utilruntime.Must(flag.Set("test.parallel", "6"))
	m.Run()
	if env.Config != nil {
		_ = env.Stop()
	}
}

// A cluster is one test's namespace, and the network between its controller and
// the API server.
type cluster struct {
	testing.TB
	newManager func(*rest.Config, ctrl.Options) (ctrl.Manager, error)
	admin      client.WithWatch
	namespace  string
	user       string // whom the manager acts as, if not the admin
	isDirect   bool   // watches pass through no buffer

	mu         sync.Mutex
	watched    string        // the resource whose watches have the faults below
	lag        time.Duration // of each event
	stalled    bool
	expired    int  // how many times open watches have been cut off, with what they held
	mustRelist bool // the next resumed watch is refused

	// onWrite, if not nil, handles the next write in place of send, which makes it.
	onWrite func(send func() (*http.Response, error)) (*http.Response, error)
	writes  map[string]int // that the server accepted, by method
	onGet   []roundTripper // handle the next gets and lists of the watched resource
	reads   int            // counts those
	log     strings.Builder
}

func newCluster(t testing.TB) *cluster {
	if testing.Short() {
		t.Skip("it needs an API server")
	}
	admin, err := startServer()
	require.NoError(t, err)
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	require.NoError(t, admin.Create(t.Context(), ns))
	return &cluster{TB: t, newManager: ctrl.NewManager, admin: admin, namespace: ns.Name, watched: "configmaps", writes: map[string]int{}}
}

func (c *cluster) with(f func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f()
}

func (c *cluster) stall() { c.with(func() { c.stalled = true }) }

func (c *cluster) delay(lag time.Duration) { c.with(func() { c.lag = lag }) }

func (c *cluster) resume() {
	c.delay(0)
	c.with(func() { c.stalled = false })
}

// relist ends a stall as a long one ends: its events are lost, and the cache lists anew.
func (c *cluster) relist() {
	c.with(func() {
		c.stalled = false
		c.expired++
		c.mustRelist = true
	})
}

func (c *cluster) written(method string) (n int) {
	c.with(func() { n = c.writes[method] })
	return n
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func reply(code int) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(""))}
}

func (c *cluster) inject(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Method != http.MethodGet {
			return c.write(next, req)
		}
		if query := req.URL.Query(); query.Get("watch") == "true" && strings.HasSuffix(req.URL.Path, "/"+c.watched) {
			return c.watch(next, req, query.Get("sendInitialEvents") == "")
		}
		var fault roundTripper
		c.with(func() {
			if !strings.Contains(req.URL.Path, "/"+c.watched) {
				return
			}
			c.reads++
			if len(c.onGet) > 0 {
				fault = c.onGet[0]
				c.onGet = c.onGet[1:]
			}
		})
		if fault != nil {
			return fault(req)
		}
		return next.RoundTrip(req)
	})
}

func (c *cluster) write(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return nil, err
	}
	send := func() (*http.Response, error) {
		again := req.Clone(c.Context())
		again.Body = io.NopCloser(strings.NewReader(string(body)))
		resp, err := next.RoundTrip(again)
		if err == nil && resp.StatusCode/100 == 2 {
			c.with(func() { c.writes[req.Method]++ })
		}
		return resp, err
	}
	c.mu.Lock()
	fault := c.onWrite
	c.onWrite = nil
	c.mu.Unlock()
	if fault != nil {
		return fault(send)
	}
	return send()
}

// watch holds back what a watch delivers, for as long as the faults say.
func (c *cluster) watch(next http.RoundTripper, req *http.Request, resumed bool) (*http.Response, error) {
	var refuse bool
	var generation int
	c.with(func() {
		generation = c.expired
		refuse = resumed && c.mustRelist
		c.mustRelist = false
	})
	if refuse {
		return reply(http.StatusGone), nil
	}
	resp, err := next.RoundTrip(req)
	if err != nil || c.isDirect {
		return resp, err
	}
	type chunk struct {
		data    []byte
		arrived time.Time
	}
	chunks := make(chan chunk, 100_000)
	body := resp.Body
	go func() {
		defer close(chunks)
		data := make([]byte, 16<<10)
		for {
			n, err := body.Read(data)
			chunks <- chunk{bytes.Clone(data[:n]), time.Now()}
			if err != nil {
				return
			}
		}
	}()
	out, in := io.Pipe()
	go func() {
		defer func() { _ = errors.Join(in.Close(), body.Close()) }()
		for ch := range chunks {
			var lost bool
			err := wait.For(req.Context(), wait.Policy{Interval: 5 * ms}, func(context.Context) (due bool, _ error) {
				c.with(func() {
					due = !c.stalled && time.Since(ch.arrived) >= c.lag
					lost = c.expired != generation
				})
				return due, nil
			})
			if err != nil || lost {
				return
			}
			if _, err := in.Write(ch.data); err != nil {
				return
			}
		}
	}()
	resp.Body = out
	return resp, nil
}

// config returns a configuration whose calls have the cluster's faults.
func (c *cluster) config() *rest.Config {
	config := rest.CopyConfig(env.Config)
	config.DisableCompression = true
	config.QPS = -1
	config.Impersonate.UserName = c.user
	config.Wrap(c.inject)
	return config
}

// start runs a manager, with the controllers of setUp, until the test ends.
func (c *cluster) start(configure func(*ctrl.Options), setUp func(ctrl.Manager) error) (stop func()) {
	options := ctrl.Options{
		Scheme: newScheme(),
		Cache:  cache.Options{DefaultNamespaces: map[string]cache.Config{c.namespace: {}}},
		Logger: funcr.New(func(_, line string) { c.with(func() { c.log.WriteString(line + "\n") }) }, funcr.Options{}),
	}
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = ptr.To(true)
	if configure != nil {
		configure(&options)
	}
	mgr, err := c.newManager(c.config(), options)
	require.NoError(c, err)
	require.NoError(c, setUp(mgr))

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(c, mgr.Start(ctx)) })
	stop = func() {
		cancel()
		running.Wait()
	}
	c.Cleanup(stop)
	require.True(c, mgr.GetCache().WaitForCacheSync(ctx))
	return stop
}

func (c *cluster) create(name string, spec WidgetSpec) *Widget {
	w := &Widget{ObjectMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: name}, Spec: spec}
	require.NoError(c, c.admin.Create(c.Context(), w))
	return w
}

// patch changes obj as somebody else would.
func (c *cluster) patch(obj client.Object, format string, args ...any) {
	require.NoError(c, c.admin.Patch(c.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

// poke causes an event that means nothing.
func (c *cluster) poke(obj client.Object) {
	c.patch(obj, `{"metadata":{"annotations":{"poked":"%d"}}}`, time.Now().UnixNano())
}

// pokeFor makes obj's controller reconcile it again and again.
func (c *cluster) pokeFor(d time.Duration, obj client.Object) {
	for range d / (100 * ms) {
		c.poke(obj)
		time.Sleep(100 * ms)
	}
}

func (c *cluster) children(owner *Widget) []corev1.ConfigMap {
	var list corev1.ConfigMapList
	require.NoError(c, c.admin.List(c.Context(), &list, client.InNamespace(c.namespace), client.MatchingLabels{ownerLabel: string(owner.UID)}))
	return list.Items
}

// within reports whether check comes true in d.
func (c *cluster) within(d time.Duration, check func() bool) bool {
	return wait.For(c.Context(), wait.Policy{Interval: 10 * ms, Timeout: d}, func(context.Context) (bool, error) { return check(), nil }) == nil
}

func (c *cluster) until(what string, check func() bool) {
	c.Helper()
	require.True(c, c.within(time.Minute, check), "timed out waiting for %s", what)
}

func (c *cluster) readCount() (n int) {
	c.with(func() { n = c.reads })
	return n
}

func discard(resp *http.Response, err error) {
	if err == nil {
		_ = resp.Body.Close()
	}
}

func (c *cluster) loseNextReply() {
	c.with(func() {
		c.onWrite = func(send func() (*http.Response, error)) (*http.Response, error) {
			discard(send())
			return nil, io.ErrUnexpectedEOF
		}
	})
}

// manage starts a manager from NewManager, with no controller.
func (c *cluster) manage(configure func(*ctrl.Options)) (mgr ctrl.Manager) {
	c.newManager = ctrlwait.NewManager
	c.start(configure, func(m ctrl.Manager) error {
		mgr = m
		return nil
	})
	return mgr
}

func (c *cluster) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.namespace, Name: name}
}

func (c *cluster) newPod(name string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: c.named(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "c", Image: "i"}}}}
}

func (c *cluster) newDeployment() *appsv1.Deployment {
	return &appsv1.Deployment{ObjectMeta: c.named("web"), Spec: appsv1.DeploymentSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels.Merge(onlyWeb, nil)},
		Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels.Merge(onlyWeb, nil)}, Spec: c.newPod("").Spec},
	}}
}

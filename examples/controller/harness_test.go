package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/wait/wait"
)

const (
	ms         = time.Millisecond
	runMainKey = "CONTROLLER_TEST_RUN_MAIN"
)

var (
	env   *envtest.Environment
	admin client.WithWatch
)

func TestMain(m *testing.M) {
	if os.Getenv(runMainKey) != "" {
		main()
		return
	}
	if err := runWithAPIServer(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runWithAPIServer(m *testing.M) error {
	if os.Getenv("KUBEBUILDER_ASSETS") == "" && os.Getenv("TEST_ASSET_KUBE_APISERVER") == "" {
		return fmt.Errorf("set KUBEBUILDER_ASSETS to a folder with kube-apiserver and etcd, or run %q", "make e2e-controller")
	}
	ctrl.SetLogger(logr.Discard())
	env = &envtest.Environment{
		CRDDirectoryPaths: []string{"crd.yaml"}, ErrorIfCRDPathMissing: true, UseExistingCluster: new(false),
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute,
	}
	env.ControlPlane.GetAPIServer().Configure().Set("advertise-address", "127.0.0.1").Set("endpoint-reconciler-type", "none")
	defer func() { _ = env.Stop() }()
	config, err := env.Start()
	if err != nil {
		return err
	}
	if admin, err = client.NewWithWatch(config, client.Options{Scheme: newScheme()}); err != nil {
		return err
	}
	m.Run()
	return nil
}

// A world is one test's namespace and cloud, and the faults between the
// controller and the API server.
type world struct {
	*testing.T
	namespace string
	cloud     *memoryCloud

	eventDelay   map[string]time.Duration // by resource
	dropChildren atomic.Int32             // how many more children's ADDED events to lose
	statusFault  func() (fail, lands bool)

	creates, statusFailures atomic.Int32
}

func newWorld(t *testing.T, startup time.Duration) *world {
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	require.NoError(t, admin.Create(t.Context(), ns))
	return &world{T: t, namespace: ns.Name, cloud: newMemoryCloud(startup)}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (w *world) inject(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		resource := path.Base(req.URL.Path)
		if resource == "status" && w.statusFault != nil {
			if fail, lands := w.statusFault(); fail {
				w.statusFailures.Add(1)
				if lands {
					if resp, err := next.RoundTrip(req); err == nil {
						_ = resp.Body.Close()
					}
				}
				return nil, io.ErrUnexpectedEOF
			}
		}
		resp, err := next.RoundTrip(req)
		switch {
		case err != nil:
		case resource == "configmaps" && resp.StatusCode == http.StatusCreated:
			w.creates.Add(1)
		case req.URL.Query().Get("watch") == "true":
			resp.Body = w.tamper(resource, resp.Body)
		}
		return resp, err
	})
}

// tamper delays and drops the events of a watch, which are lines of JSON.
func (w *world) tamper(resource string, body io.ReadCloser) io.ReadCloser {
	type event struct {
		line []byte
		due  time.Time
	}
	events := make(chan event, 10_000)
	go func() {
		defer close(events)
		for lines := bufio.NewReader(body); ; {
			line, err := lines.ReadBytes('\n')
			if err != nil {
				return
			}
			isChild := bytes.HasPrefix(line, []byte(`{"type":"ADDED"`)) && bytes.Contains(line, []byte(fleetLabel))
			if !isChild || w.dropChildren.Add(-1) < 0 {
				events <- event{line, time.Now().Add(w.eventDelay[resource])}
			}
		}
	}()
	out, in := io.Pipe()
	go func() {
		for e := range events {
			time.Sleep(time.Until(e.due))
			_, _ = in.Write(e.line)
		}
		_ = in.Close()
	}()
	return closerFunc{out, func() error { _ = out.Close(); return body.Close() }}
}

type closerFunc struct {
	io.Reader
	close func() error
}

func (c closerFunc) Close() error { return c.close() }

// A replica is one running controller.
type replica struct {
	*reconciler
	client.Client
	stop        func()
	reconciles  atomic.Int32
	onReconcile func(client.ObjectKey)

	mu     sync.Mutex
	events []wait.Event // of the wait for a database
}

// Get is the first thing that a reconcile does.
func (r *replica) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	r.reconciles.Add(1)
	if r.onReconcile != nil {
		r.onReconcile(key)
	}
	return r.Client.Get(ctx, key, obj, opts...)
}

func (r *replica) attempts() []wait.Event {
	r.mu.Lock()
	defer r.mu.Unlock()
	return append([]wait.Event(nil), r.events...)
}

// start runs a replica, set up by configure, until the test ends. Replicas of
// one world elect a leader.
func (w *world) start(configure func(*replica)) *replica {
	r := &replica{}
	config := rest.CopyConfig(env.Config)
	config.ContentType, config.DisableCompression = "application/json", true
	config.Wrap(w.inject)
	options := ctrl.Options{
		Scheme: newScheme(),
		Cache:  cache.Options{DefaultNamespaces: map[string]cache.Config{w.namespace: {}}},
		BaseContext: func() context.Context {
			return wait.WithObserver(observedContext(), func(e wait.Event) {
				r.mu.Lock()
				defer r.mu.Unlock()
				if e.Name == "database" {
					r.events = append(r.events, e)
				}
			})
		},
		LeaderElection: true, LeaderElectionID: "lease", LeaderElectionNamespace: w.namespace,
		LeaderElectionReleaseOnCancel: true, RetryPeriod: new(200 * ms),
	}
	options.Metrics.BindAddress, options.Controller.SkipNameValidation = "0", new(true)
	mgr, err := ctrl.NewManager(config, options)
	require.NoError(w, err)

	r.reconciler, r.Client = newReconciler(mgr, w.cloud), mgr.GetClient()
	r.client = r
	r.policy = wait.Policy{Name: "database", Interval: 100 * ms, Timeout: time.Hour}
	r.expected.TTL = time.Hour // unless a test says otherwise, nothing converges by expiry
	if configure != nil {
		configure(r)
	}
	require.NoError(w, r.addTo(mgr))

	ctx, cancel := context.WithCancel(context.Background())
	var running wait.Group
	running.Start(func() { assert.NoError(w, mgr.Start(ctx)) })
	r.stop = func() { cancel(); running.Wait() }
	w.Cleanup(r.stop)
	return r
}

func (w *world) create(name string, children int) *Fleet {
	fleet := &Fleet{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: name}, Spec: FleetSpec{Children: children}}
	require.NoError(w, admin.Create(w.Context(), fleet))
	return fleet
}

func (w *world) until(what string, check func() bool) {
	w.Helper()
	p := wait.Policy{Name: what, Interval: 20 * ms, Timeout: 2 * time.Minute}
	require.NoError(w, wait.For(w.Context(), p, func(context.Context) (bool, error) { return check(), nil }))
}

// untilStatus waits for the server to show a status, and updates fleet.
func (w *world) untilStatus(fleet *Fleet, children int, database string) {
	w.Helper()
	p := wait.Policy{Name: fleet.Name, Interval: 20 * ms, Timeout: 2 * time.Minute}
	want := wait.States[string]{Target: []string{fmt.Sprint(children, " ", database)}}
	latest, err := wait.ForState(w.Context(), p, want, func(ctx context.Context) (f Fleet, _ string, _ error) {
		err := admin.Get(ctx, client.ObjectKeyFromObject(fleet), &f)
		return f, fmt.Sprint(f.Status.Children, " ", f.Status.Database), err
	})
	require.NoError(w, err)
	*fleet = latest
}

// untilQuiet waits for a second without a reconcile, which a hot loop never gives.
func (w *world) untilQuiet(r *replica) {
	w.Helper()
	w.until("reconciles to stop", func() bool {
		before := r.reconciles.Load()
		time.Sleep(time.Second)
		return r.reconciles.Load() == before
	})
}

func (w *world) children(fleet *Fleet) []string {
	names, err := childNames(w.Context(), admin, fleet)
	require.NoError(w, err)
	return names
}

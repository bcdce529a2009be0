package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/envtest"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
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

// A world is one test's namespace, controller and cloud. The faults of caches
// and of the network are tested with ctrlwait itself.
type world struct {
	*testing.T
	*reconciler
	memoryCloud
	namespace string

	failCreates           atomic.Int32 // how many more creates get a 500
	creates, statusWrites atomic.Int32

	mu     sync.Mutex
	state  string // see hold
	refuse int    // how many more list calls are throttled
	lists  []listCall
}

type listCall struct {
	at  time.Time
	ids int
}

const interval = 500 * ms

func newWorld(t *testing.T) *world {
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	require.NoError(t, admin.Create(t.Context(), ns))
	return &world{T: t, namespace: ns.Name}
}

func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

// hold makes the cloud report every database in a state, even a deleted one.
// With "" it tells the truth again.
func (w *world) hold(state string) { w.with(func() { w.state = state }) }

func (w *world) List(ctx context.Context, ids []string) (map[string]database, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.lists = append(w.lists, listCall{time.Now(), len(ids)})
	if w.refuse--; w.refuse >= 0 {
		return nil, wait.RetryAfter(time.Second, errors.New("429"))
	}
	found, err := w.memoryCloud.List(ctx, ids)
	for _, id := range ids {
		if w.state != "" {
			found[id] = database{w.state}
		}
	}
	return found, err
}

func delayEvents(lw toolscache.ListerWatcher, lag time.Duration) toolscache.ListerWatcher {
	next := toolscache.ToListerWatcherWithContext(lw)
	return &toolscache.ListWatch{
		ListWithContextFunc: next.ListWithContext,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := next.WatchWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			return watch.Filter(events, func(e watch.Event) (watch.Event, bool) {
				time.Sleep(lag)
				return e, true
			}), nil
		},
	}
}

// start runs the controller until the test ends. Its cache of children lags.
func (w *world) start(lag time.Duration) {
	options := ctrl.Options{
		Scheme: newScheme(),
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{w.namespace: {}},
			NewInformer: func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
				if _, ok := obj.(*corev1.ConfigMap); ok {
					lw = delayEvents(lw, lag)
				}
				return toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
			},
		},
		NewClient: func(config *rest.Config, options client.Options) (client.Client, error) {
			c, err := client.NewWithWatch(config, options)
			return interceptor.NewClient(c, interceptor.Funcs{
				Create: func(ctx context.Context, c client.WithWatch, obj client.Object, opts ...client.CreateOption) error {
					if w.failCreates.Add(-1) >= 0 {
						return apierrors.NewInternalError(errors.New("etcd is unwell"))
					}
					w.creates.Add(1)
					return c.Create(ctx, obj, opts...)
				},
				SubResourceUpdate: func(ctx context.Context, c client.Client, _ string, obj client.Object, _ ...client.SubResourceUpdateOption) error {
					w.statusWrites.Add(1)
					return c.Status().Update(ctx, obj)
				},
			}), err
		},
	}
	options.Metrics.BindAddress = "0"
	options.Controller.SkipNameValidation = new(true)
	mgr, err := ctrlwait.NewManager(env.Config, options)
	require.NoError(w, err)
	w.reconciler = &reconciler{databases: newDatabases(w, interval), timeout: time.Hour}
	require.NoError(w, w.addTo(mgr))

	var running sync.WaitGroup
	running.Go(func() { assert.NoError(w, mgr.Start(w.Context())) })
	w.Cleanup(running.Wait)
}

// run starts the real program, which is killed when the test ends. It watches
// every namespace, so the tests that use it come first.
func (w *world) run(args ...string) *exec.Cmd {
	kubeconfig := filepath.Join(w.TempDir(), "kubeconfig")
	require.NoError(w, os.WriteFile(kubeconfig, env.KubeConfig, 0o600))
	cmd := exec.CommandContext(w.Context(), os.Args[0], append([]string{"-kubeconfig", kubeconfig}, args...)...)
	cmd.Env = append(os.Environ(), runMainKey+"=1")
	require.NoError(w, cmd.Start())
	w.Cleanup(func() { _ = cmd.Wait() })
	return cmd
}

func (w *world) create(name string, children int) *Fleet {
	fleet := &Fleet{ObjectMeta: metav1.ObjectMeta{Namespace: w.namespace, Name: name}, Spec: FleetSpec{Children: children}}
	require.NoError(w, admin.Create(w.Context(), fleet))
	return fleet
}

func (w *world) patch(obj client.Object, format string, args ...any) {
	require.NoError(w, admin.Patch(w.Context(), obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
}

func (w *world) until(what string, check func() bool) {
	w.Helper()
	p := wait.Policy{Name: what, Interval: 20 * ms, Timeout: 3 * time.Minute}
	require.NoError(w, wait.For(w.Context(), p, func(context.Context) (bool, error) { return check(), nil }))
}

// untilStatus waits for the server to show an up-to-date status, and updates fleet.
func (w *world) untilStatus(fleet *Fleet, children int, reason string) *metav1.Condition {
	w.Helper()
	p := wait.Policy{Name: fleet.Name, Interval: 20 * ms, Timeout: 3 * time.Minute}
	want := wait.States[string]{Target: []string{fmt.Sprint(children, " ", reason)}}
	latest, err := wait.ForState(w.Context(), p, want, func(ctx context.Context) (f Fleet, _ string, _ error) {
		err := admin.Get(ctx, client.ObjectKeyFromObject(fleet), &f)
		c := meta.FindStatusCondition(f.Status.Conditions, databaseReady)
		if c == nil || c.ObservedGeneration != f.Generation || f.Status.ObservedGeneration != f.Generation {
			return f, "out of date", err
		}
		return f, fmt.Sprint(f.Status.Children, " ", c.Reason), err
	})
	require.NoError(w, err)
	*fleet = latest
	return meta.FindStatusCondition(fleet.Status.Conditions, databaseReady)
}

// untilLists waits for n more list calls.
func (w *world) untilLists(n int) {
	w.with(func() { n += len(w.lists) })
	w.until("list calls", func() (enough bool) {
		w.with(func() { enough = len(w.lists) >= n })
		return enough
	})
}

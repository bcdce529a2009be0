package main

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
)

var laggingChildren = map[string]time.Duration{"configmaps": 200 * ms}

func (w *world) scale(fleet *Fleet, children int) {
	patch := fmt.Appendf(nil, `{"spec":{"children":%d}}`, children)
	require.NoError(w, admin.Patch(w.Context(), fleet, client.RawPatch(types.MergePatchType, patch)))
}

func TestALaggingCacheCausesNoDuplicates(t *testing.T) {
	w := newWorld(t, 300*ms)
	w.eventDelay = laggingChildren
	r := w.start(nil)

	fleet := w.create("web", 5)
	w.untilStatus(fleet, 5, "Ready")
	w.scale(fleet, 2)
	w.untilStatus(fleet, 2, "Ready")
	w.untilQuiet(r)

	assert.EqualValues(t, 5, w.creates.Load())
	assert.Len(t, w.children(fleet), 2)
	assert.Zero(t, r.expected.Len())
}

// The control for the test above.
func TestWithoutExpectationsThereAreDuplicates(t *testing.T) {
	w := newWorld(t, 300*ms)
	w.eventDelay = laggingChildren
	w.start(func(r *replica) {
		r.onReconcile = func(key client.ObjectKey) { r.expected.Forget(wait.Owner{Key: key.String()}) }
	})

	w.create("web", 5)

	w.until("a duplicate", func() bool { return w.creates.Load() > 5 })
	time.Sleep(100 * ms)
	t.Logf("%d children created so far, 5 wanted", w.creates.Load())
}

func TestManyOwners(t *testing.T) {
	w := newWorld(t, 0)
	w.eventDelay = laggingChildren
	r := w.start(nil)

	var fleets []*Fleet
	for i := range 200 {
		fleets = append(fleets, w.create("web"+strconv.Itoa(i), 5))
	}
	for _, fleet := range fleets {
		w.untilStatus(fleet, 5, "Ready")
	}
	w.untilQuiet(r)

	assert.EqualValues(t, 1000, w.creates.Load())
	assert.Zero(t, r.expected.Len())
}

func TestARecreatedOwnerStartsClean(t *testing.T) {
	w := newWorld(t, 0)
	w.dropChildren.Store(1)
	var hold sync.Mutex
	r := w.start(func(r *replica) {
		r.onReconcile = func(client.ObjectKey) { hold.Lock(); defer hold.Unlock() }
	})
	old := w.create("web", 5)
	w.untilStatus(old, 0, "Ready")
	w.untilQuiet(r)
	require.Equal(t, []string{created}, r.expected.Outstanding(wait.Owner{Key: w.namespace + "/web", UID: string(old.UID)}))

	// Hold the controller back, so that it never sees the name unused.
	hold.Lock()
	release := sync.OnceFunc(hold.Unlock)
	defer release()
	require.NoError(t, admin.Delete(t.Context(), old))
	fleet := w.create("web", 5)
	w.until("the cache to show the new owner", func() bool {
		var cached Fleet
		return r.Client.Get(t.Context(), client.ObjectKeyFromObject(fleet), &cached) == nil && cached.UID == fleet.UID
	})
	release()

	w.untilStatus(fleet, 5, "Ready")
	assert.EqualValues(t, 10, w.creates.Load())
}

func TestADroppedEventCausesNoDuplicate(t *testing.T) {
	w := newWorld(t, 0)
	w.dropChildren.Store(1)
	r := w.start(func(r *replica) { r.expected.TTL = 2 * time.Second })

	fleet := w.create("web", 5)
	w.untilStatus(fleet, 5, "Ready")
	w.untilQuiet(r)
	assert.EqualValues(t, 5, w.creates.Load())
	cached, err := childNames(t.Context(), r.Client, fleet)
	require.NoError(t, err)
	assert.Len(t, cached, 4, "the cache never learns of the child")

	w.scale(fleet, 7)
	w.untilStatus(fleet, 7, "Ready")
	w.untilQuiet(r)
	assert.EqualValues(t, 7, w.creates.Load())
}

// follows reports whether a controller that knew of old could have decided on s.
// A checkpoint that changes without a further attempt was made from an older one.
func follows(s, old FleetStatus) bool {
	attempts := func(s FleetStatus) (n int) {
		if s.Database == "Ready" {
			return math.MaxInt
		}
		if fields := strings.Split(s.Checkpoint, "."); len(fields) > 5 {
			n, _ = strconv.Atoi(fields[5])
		}
		return n
	}
	return s.Children >= old.Children && (s.Checkpoint == old.Checkpoint || attempts(s) > attempts(old))
}

// watchStatuses follows a Fleet from creation to deletion, while its events lag
// and its status writes fail. It returns the steps backwards that a watcher saw.
func watchStatuses(t *testing.T, configure func(*replica)) (backwards []string) {
	w := newWorld(t, 3*time.Second)
	w.eventDelay = map[string]time.Duration{"fleets": 500 * ms, "configmaps": 200 * ms}
	var writes, finalWrites atomic.Int32
	var r *replica
	started := make(chan struct{})
	w.statusFault = func() (fail, lands bool) {
		<-started
		if slices.ContainsFunc(r.attempts(), func(e wait.Event) bool { return e.Final }) {
			return finalWrites.Add(1) <= 4, false
		}
		n := writes.Add(1)
		return n%4 > 1, n%4 == 3
	}
	fromCache := &metav1.ListOptions{ResourceVersion: "0"}
	watch, err := admin.Watch(t.Context(), &FleetList{}, &client.ListOptions{Namespace: w.namespace, Raw: fromCache})
	require.NoError(t, err)
	defer watch.Stop()
	r = w.start(configure)
	close(started)

	fleet := w.create("web", 3)
	w.untilStatus(fleet, 3, "Ready")
	w.untilQuiet(r)
	require.NoError(t, admin.Delete(t.Context(), fleet))

	var last FleetStatus
	for e := range watch.ResultChan() {
		require.IsType(t, fleet, e.Object, "%+v", e.Object)
		status := e.Object.(*Fleet).Status
		if !follows(status, last) {
			backwards = append(backwards, fmt.Sprintf("%+v came after %+v", status, last))
		}
		if last = status; e.Type == "DELETED" {
			break
		}
	}
	assert.Equal(t, FleetStatus{Children: 3, Database: "Ready", Checkpoint: "v1.done"}, last)
	assert.Greater(t, w.statusFailures.Load(), int32(4))

	w.until("the sweeper to delete the database", func() bool {
		ids, err := w.cloud.List(t.Context())
		return err == nil && len(ids) == 0
	})
	assert.Zero(t, r.statuses.Len())
	return backwards
}

func TestStatusNeverGoesBackwards(t *testing.T) {
	assert.Empty(t, watchStatuses(t, nil))
}

// The control for the test above.
func TestWithoutExpectedStatusItDoes(t *testing.T) {
	backwards := watchStatuses(t, func(r *replica) {
		r.onReconcile = func(key client.ObjectKey) { r.statuses.Forget(wait.Owner{Key: key.String()}) }
	})
	t.Logf("%d steps backwards", len(backwards))
	assert.NotEmpty(t, backwards)
}

func TestANewLeaderKeepsTheDeadline(t *testing.T) {
	const timeout, interval = 10 * time.Second, 500 * ms
	w := newWorld(t, time.Hour)
	configure := func(r *replica) { r.policy.Timeout, r.policy.Interval = timeout, interval }
	startOf := func(f *Fleet) string { return strings.Split(f.Status.Checkpoint, ".")[2] }

	leader := w.start(configure)
	fleet := w.create("web", 1)
	w.untilStatus(fleet, 1, "Waiting")
	start := startOf(fleet)
	follower := w.start(configure)
	w.until("some attempts", func() bool { return len(leader.attempts()) >= 4 })
	require.Zero(t, follower.reconciles.Load())

	leader.stop()
	w.untilStatus(fleet, 1, "Failed")
	w.untilQuiet(follower)

	assert.Equal(t, start, startOf(fleet))
	assert.Regexp(t, `^waiting for database: timed out after 1\d.*: wanted available, last state creating$`, fleet.Status.Message)
	resumed := follower.attempts()[0]
	assert.GreaterOrEqual(t, resumed.Attempt, 4)
	assert.GreaterOrEqual(t, resumed.Elapsed, 3*interval)
	// Each attempt takes one reconcile, and saving its checkpoint another.
	reconciles := leader.reconciles.Load() + follower.reconciles.Load()
	t.Logf("%d attempts, %d reconciles", len(leader.attempts())+len(follower.attempts()), reconciles)
	assert.LessOrEqual(t, reconciles, int32(2*timeout/interval+15))
	assert.EqualValues(t, 1, w.creates.Load())
}

func freeAddress(t *testing.T) string {
	l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return l.Addr().String()
}

func get(t *testing.T, url string) string {
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	require.NoError(t, err)
	resp, err := http.DefaultClient.Do(req)
	require.NoError(t, err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	return string(body)
}

func TestTheProgramRunsFromAKubeconfig(t *testing.T) {
	w := newWorld(t, 0)
	kubeconfig, metrics, health := filepath.Join(t.TempDir(), "kubeconfig"), freeAddress(t), freeAddress(t)
	require.NoError(t, os.WriteFile(kubeconfig, env.KubeConfig, 0o600))
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-kubeconfig", kubeconfig, "-metrics", metrics, "-health", health, "-startup", "1s")
	cmd.Env, cmd.Stderr = append(os.Environ(), runMainKey+"=1"), &output
	require.NoError(t, cmd.Start())

	w.untilStatus(w.create("demo", 5), 5, "Ready")

	assert.Contains(t, get(t, "http://"+metrics+"/metrics"), `wait_attempts_total{failed="false",name="database",state="available"}`)
	assert.Equal(t, "ok", get(t, "http://"+health+"/healthz"))
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.NoError(t, cmd.Wait(), &output)
}

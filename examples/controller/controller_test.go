package main

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/wait/wait"
)

func TestTheProgramRunsFromAKubeconfig(t *testing.T) {
	w := newWorld(t)
	metrics := freeAddress(t)
	cmd := w.run("-metrics", metrics, "-startup", "1s")

	w.untilStatus(w.create("demo", 5), 5, "Available")

	assert.Contains(t, get(t, "http://"+metrics+"/metrics"), `wait_attempts_total{failed="false",name="database"}`)
	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	assert.NoError(t, cmd.Wait())
}

func TestANewLeaderKeepsTheDeadline(t *testing.T) {
	const timeout, lease = 25 * time.Second, 15 * time.Second
	w := newWorld(t)
	args := []string{"-metrics", "0", "-startup", "1h", "-timeout", timeout.String(), "-leader-election-namespace", w.namespace}
	leader := w.run(args...)
	fleet := w.create("web", 1)
	w.untilStatus(fleet, 1, "Waiting")
	since := fleet.Status.WaitingSince
	w.run(args...)

	require.NoError(t, leader.Process.Kill()) // so it does not give up its lease
	message := w.untilStatus(fleet, 1, "Failed").Message

	assert.Equal(t, since, fleet.Status.WaitingSince)
	match := regexp.MustCompile(`^waiting for database: timed out after (\S+) .*: wanted available, last state creating$`).FindStringSubmatch(message)
	require.NotNil(t, match, message)
	waited, err := time.ParseDuration(match[1])
	require.NoError(t, err)
	assert.Less(t, waited, timeout-lease/2, "the new leader waits only for what is left")
}

func (w *world) children(fleet *Fleet) []corev1.ConfigMap {
	var list corev1.ConfigMapList
	require.NoError(w, admin.List(w.Context(), &list, client.InNamespace(w.namespace), client.MatchingLabels{fleetLabel: string(fleet.UID)}))
	return list.Items
}

func TestScalingUnderALaggingCacheAndFinalizers(t *testing.T) {
	w := newWorld(t)
	w.failCreates.Store(1)
	w.start(100 * ms)
	fleet := w.create("web", 2)
	w.untilStatus(fleet, 2, "Available")
	for _, child := range w.children(fleet) {
		w.patch(&child, `{"metadata":{"finalizers":["example.com/hold"]}}`)
	}

	for _, n := range []int{1, 5} {
		w.patch(fleet, `{"spec":{"children":%d}}`, n)
		w.untilStatus(fleet, n, "Available")
	}

	assert.Len(t, w.children(fleet), 6, "five, and one that is terminating")
	assert.EqualValues(t, 6, w.creates.Load())
}

func TestAWaitCostsTwoStatusWrites(t *testing.T) {
	w := newWorld(t)
	w.hold("creating")
	w.with(func() { w.refuse = 1 })
	w.start(0)
	fleet := w.create("web", 0)
	w.untilLists(4)
	w.hold("backing-up")
	w.untilLists(3)
	w.hold("")

	w.untilStatus(fleet, 0, "Available")
	time.Sleep(time.Second)

	assert.EqualValues(t, 2, w.statusWrites.Load())
	w.with(func() { assert.GreaterOrEqual(t, w.lists[1].at.Sub(w.lists[0].at), time.Second, "as Retry-After said") })
}

func TestTheWaitKeepsItsPaceWhileChildrenFail(t *testing.T) {
	w := newWorld(t)
	w.failCreates.Store(math.MaxInt32)
	w.hold("creating")
	w.start(0)
	fleet := w.create("web", 1)
	w.untilLists(5)
	w.hold("")

	w.untilStatus(fleet, 0, "Available")
}

func TestAFailureIsReportedAndANewSpecTriesAgain(t *testing.T) {
	w := newWorld(t)
	w.hold("failed")
	w.start(0)
	fleet := w.create("web", 0)
	assert.Contains(t, w.untilStatus(fleet, 0, "Failed").Message, "wanted available, last state failed")

	w.hold("")
	w.patch(fleet, `{"spec":{"children":1}}`)
	w.untilStatus(fleet, 1, "Available")
}

func TestAnotherWritersConditionIsKeptAndOursIsRepaired(t *testing.T) {
	w := newWorld(t)
	w.start(0)
	fleet := w.create("web", 1)
	w.untilStatus(fleet, 1, "Available")

	overwrite := `{"status":{"children":7,"conditions":[{"type":"Audited","status":"True","reason":"Passed","lastTransitionTime":"2026-01-01T00:00:00Z"}]}}`
	require.NoError(t, admin.Status().Patch(t.Context(), fleet, client.RawPatch(types.MergePatchType, []byte(overwrite))))

	assert.Equal(t, metav1.ConditionTrue, w.untilStatus(fleet, 1, "Available").Status)
	assert.True(t, meta.IsStatusConditionTrue(fleet.Status.Conditions, "Audited"))
}

func TestTheFinalizerWaitsForTheDatabaseToGo(t *testing.T) {
	w := newWorld(t)
	w.start(0)
	fleet := w.create("web", 1)
	w.untilStatus(fleet, 1, "Available")
	get := func() error { return admin.Get(t.Context(), client.ObjectKeyFromObject(fleet), &Fleet{}) }

	w.hold("deleting")
	require.NoError(t, admin.Delete(t.Context(), fleet))
	w.untilLists(3)
	require.NoError(t, get())

	w.hold("")
	w.until("the Fleet to go, and to be forgotten", func() bool { return apierrors.IsNotFound(get()) && w.waits.Len() == 0 })
	_, exists := w.created.Load(string(fleet.UID))
	assert.False(t, exists)
}

// A protectedCloud refuses to delete a database until some time.
type protectedCloud struct {
	memoryCloud
	until   time.Time
	refused atomic.Int32
}

func (c *protectedCloud) Delete(ctx context.Context, id string) error {
	if time.Now().Before(c.until) {
		c.refused.Add(1)
		return wait.Permanent(errors.New("deletion protection is on"))
	}
	return c.memoryCloud.Delete(ctx, id)
}

func TestADeleteThatKeepsFailingBacksOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := &Fleet{ObjectMeta: metav1.ObjectMeta{Name: "web", UID: "1", Finalizers: []string{finalizer}, DeletionTimestamp: new(metav1.Now())}}
		cloud := &protectedCloud{until: time.Now().Add(10 * time.Minute)}
		r := &reconciler{client: fake.NewClientBuilder().WithScheme(newScheme()).WithObjects(fleet).Build(), databases: newDatabases(cloud, interval)}
		defer r.waits.Stop()
		req := ctrl.Request{NamespacedName: client.ObjectKeyFromObject(fleet)}

		for range 11*60 + 5 { // an event each second, until the longest pause has passed
			_, err := r.Reconcile(t.Context(), req)
			require.NoError(t, err)
			time.Sleep(time.Second)
		}

		assert.InDelta(t, 20, cloud.refused.Load(), 2)
		assert.True(t, apierrors.IsNotFound(r.client.Get(t.Context(), req.NamespacedName, fleet)))
	})
}

func TestOneListCallARoundServes500Fleets(t *testing.T) {
	w := newWorld(t)
	w.hold("creating")
	w.start(0)
	var fleets []*Fleet
	for i := range 500 {
		fleets = append(fleets, w.create("web"+strconv.Itoa(i), 0))
	}
	for _, fleet := range fleets {
		w.untilStatus(fleet, 0, "Waiting")
	}
	w.untilLists(1)
	w.with(func() { w.lists = nil })

	w.untilLists(10)

	w.with(func() {
		full := 0
		for _, call := range w.lists[:10] {
			full += call.ids / 500
		}
		span := w.lists[9].at.Sub(w.lists[0].at)
		t.Logf("10 list calls in %v; %d of them had all 500 ids", span.Round(ms), full)
		assert.GreaterOrEqual(t, span, 8*interval)
		assert.GreaterOrEqual(t, full, 5, "on a slow machine a wait can miss a round")
	})
	w.hold("")
	for _, fleet := range fleets {
		w.untilStatus(fleet, 0, "Available")
	}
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

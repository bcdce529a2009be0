package ctrlwait_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

// metric returns the value or the sum of a metric, given its labels' values in the order of their names.
func metric(t *testing.T, name string, labels ...string) float64 {
	families, err := metrics.Registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var values []string
			for _, label := range m.GetLabel() {
				values = append(values, label.GetValue())
			}
			if family.GetName() == name && slices.Equal(values, labels) {
				return m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
			}
		}
	}
	return 0
}

func TestObserverKeepsMetrics(t *testing.T) {
	name := t.Name() + time.Now().String() // the registry outlives a run of the test
	observe := ctrlwait.Observer()

	observe(wait.Event{Name: name, Queued: 30 * time.Second})
	observe(wait.Event{Name: name, Attempt: 1, Err: errBoom, Queued: 32 * time.Second})
	observe(wait.Event{Name: name, Attempt: 2, Final: true, Elapsed: 5 * time.Second})
	observe(wait.Event{Name: name, Err: errBoom, Final: true, Elapsed: 7 * time.Second})

	assert.EqualValues(t, 1, metric(t, "wait_attempts_total", "true", name))
	assert.EqualValues(t, 1, metric(t, "wait_attempts_total", "false", name))
	assert.EqualValues(t, 32, metric(t, "wait_queued_seconds_total", name))
	assert.EqualValues(t, 5+7, metric(t, "wait_duration_seconds", name))
}

func TestTheClientKeepsMetrics(t *testing.T) {
	onRig(t, "by kind", setup{}, func(r *rig) {
		growthOf := func(name string, labels ...string) func() float64 {
			before := metric(r.T, name, labels...)
			return func() float64 { return metric(r.T, name, labels...) - before }
		}
		entries := growthOf("wait_client_entries", "Pod")
		calls := growthOf("wait_client_server_calls_total", "Pod")
		failed := growthOf("wait_client_unsettled_reads_total", "Pod", "failed")
		gaveUp := growthOf("wait_client_unsettled_reads_total", "Pod", "gave_up")
		r.failCreate()
		r.failReads(errHang)

		r.isRefused(r.listPods)
		r.names()
		time.Sleep(ms)

		assert.EqualValues(r, 2, entries(), "one for each informer")
		assert.Zero(r, metric(r.T, "wait_client_oldest_entry_seconds", "Pod"), "an unsettled write says nothing of the watch")
		assert.EqualValues(r, 2, calls())
		assert.EqualValues(r, 1, failed())
		assert.EqualValues(r, 1, gaveUp())

		r.must(r.createPod(r.Context()))
		time.Sleep(2 * time.Second)
		assert.InDelta(r, 2, metric(r.T, "wait_client_oldest_entry_seconds", "Pod"), 0.25)

		r.catchUp()
		time.Sleep(time.Second)
		assert.Zero(r, entries())
		assert.Zero(r, metric(r.T, "wait_client_oldest_entry_seconds", "Pod"))
	})
}

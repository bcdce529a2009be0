package ctrlwait

import (
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/wait/wait"
)

// Observer returns an observer, for [wait.SetDefaultObserver] or
// [wait.WithObserver], that keeps these metrics in the manager's registry:
//
//	wait_attempts_total{name, failed}
//	wait_queued_seconds_total{name}   time spent waiting for a Throttle
//	wait_duration_seconds{name}       of waits that have ended
//
// The name is Policy.Name, so that should not hold an object's id.
func Observer() func(wait.Event) { return observe }

func observe(e wait.Event) {
	name := strings.ToValidUTF8(e.Name, "?") // or Prometheus panics
	isAttempt := e.Attempt > 0
	if isAttempt {
		attempts().WithLabelValues(name, strconv.FormatBool(e.Err != nil)).Inc()
	}
	// Any other event reports time in the queue that a later event reports again.
	if isAttempt || e.Final {
		queuedTime().WithLabelValues(name).Add(e.Queued.Seconds())
	}
	if e.Final {
		duration().WithLabelValues(name).Observe(e.Elapsed.Seconds())
	}
}

// Each metric is registered on first use, so importing the package registers none.
var (
	attempts   = counter("wait_attempts_total", "Attempts made by waits and loops.", "name", "failed")
	queuedTime = counter("wait_queued_seconds_total", "Time that waits spent in a Throttle's queue.", "name")
	duration   = sync.OnceValue(func() *prometheus.HistogramVec {
		return promauto.With(metrics.Registry).NewHistogramVec(prometheus.HistogramOpts{
			Name:    "wait_duration_seconds",
			Help:    "Duration of waits that have ended.",
			Buckets: prometheus.ExponentialBuckets(0.1, 3, 11),
		}, []string{"name"})
	})

	entryCount     = gauge("wait_client_entries", "Keys with a write that the cache does not show yet.", "kind")
	oldestEntry    = gauge("wait_client_oldest_entry_seconds", "Age of the oldest of those writes.", "kind")
	serverCalls    = counter("wait_client_server_calls_total", "Extra calls to the API server.", "kind")
	unsettledReads = counter("wait_client_unsettled_reads_total", "Reads that failed or gave up on a write.", "kind", "result")
)

func counter(name, help string, labels ...string) func() *prometheus.CounterVec {
	return sync.OnceValue(func() *prometheus.CounterVec {
		return promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	})
}

func gauge(name, help string, labels ...string) func() *prometheus.GaugeVec {
	return sync.OnceValue(func() *prometheus.GaugeVec {
		return promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	})
}

type kindMetrics struct {
	entries, oldestAge             prometheus.Gauge
	calls, failedReads, staleReads prometheus.Counter
}

func metricsOf(kind schema.GroupKind) kindMetrics {
	name := strings.ToValidUTF8(kind.String(), "?")
	return kindMetrics{
		entries:     entryCount().WithLabelValues(name),
		oldestAge:   oldestEntry().WithLabelValues(name),
		calls:       serverCalls().WithLabelValues(name),
		failedReads: unsettledReads().WithLabelValues(name, "failed"),
		staleReads:  unsettledReads().WithLabelValues(name, "gave_up"),
	}
}

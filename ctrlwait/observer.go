package ctrlwait

import (
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/wait/wait"
)

// Observer returns an observer, for [wait.SetDefaultObserver] or
// [wait.WithObserver], that keeps these metrics in the manager's registry:
//
//	wait_attempts_total{name, failed}
//	wait_queued_seconds_total{name}   time spent waiting for a Throttle
//	wait_duration_seconds{name}       of waits that ended with an attempt
//
// The name is Policy.Name, so that should not hold an object's id.
func Observer() func(wait.Event) { return observer() }

var observer = sync.OnceValue(func() func(wait.Event) {
	registry := promauto.With(metrics.Registry)
	attempts := registry.NewCounterVec(prometheus.CounterOpts{
		Name: "wait_attempts_total", Help: "Attempts made by waits and loops.",
	}, []string{"name", "failed"})
	queued := registry.NewCounterVec(prometheus.CounterOpts{
		Name: "wait_queued_seconds_total", Help: "Time that attempts waited for a Throttle.",
	}, []string{"name"})
	duration := registry.NewHistogramVec(prometheus.HistogramOpts{
		Name: "wait_duration_seconds", Help: "Duration of waits that ended with an attempt.", Buckets: prometheus.ExponentialBuckets(0.1, 3, 11),
	}, []string{"name"})
	return func(e wait.Event) {
		name := strings.ToValidUTF8(e.Name, "?") // or Prometheus panics
		attempts.WithLabelValues(name, strconv.FormatBool(e.Err != nil)).Inc()
		queued.WithLabelValues(name).Add(e.Queued.Seconds())
		if e.Final {
			duration.WithLabelValues(name).Observe(e.Elapsed.Seconds())
		}
	}
})

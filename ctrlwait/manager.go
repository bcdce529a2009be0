package ctrlwait

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/wait/wait"
)

// OwnerOf returns the Owner for obj. Its Key is the String of obj's request, so
// once the object is gone, wait.Owner{Key: req.String()} forgets it.
func OwnerOf(obj client.Object) wait.Owner {
	return wait.Owner{Key: client.ObjectKeyFromObject(obj).String(), UID: string(obj.GetUID())}
}

// Source returns a source that queues an owner, as made by [OwnerOf], when its
// result in a is ready, and stops a when the controller stops. Pass it to the
// builder's WatchesRawSource.
//
// Source sets a.Notify, and keeps calling the function that was there, so call
// it before a is first used. If a is nil, the controller fails to start with an
// error that matches [wait.ErrInvalid].
func Source[V any](a *wait.Async[V]) source.Source {
	if a == nil {
		return source.Func(func(context.Context, queue) error { return invalid("Source's a", "is nil") })
	}
	s, previous := &asyncSource{stop: a.Stop}, a.Notify
	a.Notify = func(o wait.Owner) {
		if s.notify(o); previous != nil {
			previous(o)
		}
	}
	return s
}

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

type asyncSource struct {
	stop func()

	mu    sync.Mutex
	queue queue               // nil until the controller starts
	early []reconcile.Request // from before that
}

func (s *asyncSource) notify(o wait.Owner) {
	namespace, name, ok := strings.Cut(o.Key, "/")
	if !ok {
		namespace, name = "", o.Key
	}
	req := reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queue == nil {
		s.early = append(s.early, req)
	} else {
		s.queue.Add(req)
	}
}

func (s *asyncSource) Start(ctx context.Context, q queue) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, req := range s.early {
		q.Add(req)
	}
	s.queue, s.early = q, nil
	context.AfterFunc(ctx, s.stop)
	return nil
}

// String names the source in the controller's log.
func (*asyncSource) String() string { return "wait.Async" }

// RateLimiter returns a rate limiter, for a controller's options, that pauses
// for p.Pause(n) after a request's nth failure in a row. A queue never gives up,
// so only Name, Interval, MaxInterval, Factor and Jitter may be set. For a bad
// policy, RateLimiter panics with an error that matches [wait.ErrInvalid].
func RateLimiter(p wait.Policy) workqueue.TypedRateLimiter[reconcile.Request] {
	pauses := wait.Policy{Name: p.Name, Interval: p.Interval, MaxInterval: p.MaxInterval, Factor: p.Factor, Jitter: p.Jitter}
	// A wait whose time has already passed checks its policy, and makes no attempt.
	expired := pauses
	expired.Timeout = -1
	if err := wait.Do(context.Background(), expired, func(context.Context) error { return nil }); errors.Is(err, wait.ErrInvalid) {
		panic(fmt.Errorf("ctrlwait.RateLimiter's p: %w", err))
	}
	fields := reflect.ValueOf(p)
	for i := range fields.NumField() {
		if !fields.Field(i).Equal(reflect.ValueOf(pauses).Field(i)) {
			panic(invalid("RateLimiter's p:", "Policy."+fields.Type().Field(i).Name+" must not be set"))
		}
	}
	return rateLimiter{workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](0, 0), p}
}

// A rateLimiter leaves the counting of failures to one of client-go's.
type rateLimiter struct {
	workqueue.TypedRateLimiter[reconcile.Request]
	policy wait.Policy
}

func (l rateLimiter) When(req reconcile.Request) time.Duration {
	l.TypedRateLimiter.When(req)
	return l.policy.Pause(l.NumRequeues(req))
}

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

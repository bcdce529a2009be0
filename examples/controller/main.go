// Controller reconciles Fleets in the cluster of the current kubeconfig. It
// shows Expectations, ExpectedStatus, StepState, Loop and WithObserver at work.
package main

import (
	"context"
	"flag"
	"log"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/wait/wait"
)

var attempts = promauto.With(metrics.Registry).NewCounterVec(
	prometheus.CounterOpts{Name: "wait_attempts_total", Help: "Attempts made by waits and loops."},
	[]string{"name", "state", "failed"},
)

// observedContext is the base of every context in the manager, so that one
// observer counts the attempts of every wait.
func observedContext() context.Context {
	return wait.WithObserver(context.Background(), func(e wait.Event) {
		attempts.WithLabelValues(e.Name, e.State, strconv.FormatBool(e.Err != nil)).Inc()
	})
}

func main() {
	options := ctrl.Options{Scheme: newScheme(), BaseContext: observedContext, LeaderElectionID: "fleets.example.com"}
	flag.StringVar(&options.Metrics.BindAddress, "metrics", "127.0.0.1:8080", "address of /metrics")
	flag.StringVar(&options.HealthProbeBindAddress, "health", "127.0.0.1:8081", "address of /healthz")
	flag.StringVar(&options.LeaderElectionNamespace, "leader-election-namespace", "", "elect a leader with a lease in this namespace")
	startup := flag.Duration("startup", 20*time.Second, "how long a pretend database takes to start")
	flag.Parse()
	options.LeaderElection = options.LeaderElectionNamespace != ""
	ctrl.SetLogger(zap.New())

	mgr, err := ctrl.NewManager(ctrl.GetConfigOrDie(), options)
	if err == nil {
		err = newReconciler(mgr, newMemoryCloud(*startup)).addTo(mgr)
	}
	if err == nil {
		err = mgr.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}

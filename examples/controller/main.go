// Controller reconciles Fleets in the cluster of the current kubeconfig. It
// shows ctrlwait, Async, Batch and Throttle at work.
package main

import (
	"flag"
	"log"
	"time"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/log/zap"

	"github.com/wait/wait"
	"github.com/wait/wait/ctrlwait"
)

func main() {
	options := ctrl.Options{Scheme: newScheme(), LeaderElectionID: "fleets.example.com"}
	flag.StringVar(&options.Metrics.BindAddress, "metrics", "127.0.0.1:8080", "address of /metrics")
	flag.StringVar(&options.LeaderElectionNamespace, "leader-election-namespace", "", "elect a leader with a lease in this namespace")
	startup := flag.Duration("startup", 20*time.Second, "how long a pretend database takes to start")
	timeout := flag.Duration("timeout", 10*time.Minute, "how long to wait for a database")
	flag.Parse()
	options.LeaderElection = options.LeaderElectionNamespace != ""
	ctrl.SetLogger(zap.New())
	wait.SetDefaultObserver(ctrlwait.Observer())

	r := &reconciler{databases: newDatabases(&memoryCloud{startup: *startup}, 2*time.Second), timeout: *timeout}
	mgr, err := ctrlwait.NewManager(ctrl.GetConfigOrDie(), options)
	if err == nil {
		err = r.addTo(mgr)
	}
	if err == nil {
		err = mgr.Start(ctrl.SetupSignalHandler())
	}
	if err != nil {
		log.Fatal(err)
	}
}

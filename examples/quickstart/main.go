// Quickstart brings up three servers in a pretend cloud whose list lags behind
// its creates. A loop reconciles, expectations keep it from creating the same
// servers twice, and a state wait follows the last one until it runs.
package main

import (
	"context"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/wait/wait"
)

const wanted = 3

func main() {
	cloud := startCloud()
	err := run(context.Background(), cloud, os.Stdout)
	cloud.Close()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, cloud *cloud, w io.Writer) error {
	out := log.New(w, "", 0)
	c := &controller{cloud: cloud, out: out, cache: map[string]bool{}}
	c.expected.TTL = 2 * time.Second // longer than a create can take to land

	// A periodic reconcile, and a watcher that stands in for an informer.
	background, stop := context.WithCancel(ctx)
	var loops sync.WaitGroup
	// Run fails only for bad settings or a Permanent error, and these have neither.
	loops.Go(func() { _ = (&wait.Loop{Period: 300 * time.Millisecond}).Run(background, c.reconcile) })
	loops.Go(func() { _ = (&wait.Loop{Period: 50 * time.Millisecond}).Run(background, c.watch) })

	// A wait for a state, which reports each attempt.
	policy := wait.Policy{Name: "server", Interval: 450 * time.Millisecond, Timeout: time.Minute}
	states := wait.States[string]{Pending: []string{"provisioning", "booting"}, Target: []string{"running"}}
	ctx = wait.WithObserver(ctx, func(e wait.Event) { out.Println("wait      ", e) })
	last, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (server, string, error) {
		s, err := cloud.get(ctx, "web-3")
		return s, s.State, err
	})

	stop()
	loops.Wait()
	if err == nil {
		out.Printf("%s is %s: %d servers wanted, %d created", last.Name, last.State, wanted, cloud.creates())
	}
	return err
}

package compare

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	avast "github.com/avast/retry-go/v4"
	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry"
	sethvargo "github.com/sethvargo/go-retry"
	kwait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/wait/wait"
)

// A contender waits, with pauses of a second, until done returns true.
// Its context can be cancelled, as most are.
type contender struct {
	name string
	wait func(ctx context.Context, done func() bool) error
}

func state(done bool) string {
	if done {
		return "ready"
	}
	return "pending"
}

func failure(done bool) error {
	if done {
		return nil
	}
	return errBoom
}

const century = 100 * 365 * 24 * time.Hour

var (
	ready, pending = []string{"ready"}, []string{"pending"}
	again          = sethvargo.RetryableError(errBoom)
)

func forWait(ctx context.Context, done func() bool) error {
	return wait.For(ctx, wait.Policy{Interval: sec}, func(context.Context) (bool, error) { return done(), nil })
}

func ourStateWait(ctx context.Context, done func() bool) error {
	conf := wait.StateChangeConf{Target: ready, Pending: pending, PollInterval: sec, Timeout: century,
		Refresh: func() (any, string, error) { return true, state(done()), nil }}
	_, err := conf.WaitForStateContext(ctx)
	return err
}

func terraformStateWait(ctx context.Context, done func() bool) error {
	conf := retry.StateChangeConf{Target: ready, Pending: pending, PollInterval: sec, Timeout: century,
		Refresh: func() (any, string, error) { return true, state(done()), nil }}
	_, err := conf.WaitForStateContext(ctx)
	return err
}

func handWritten(ctx context.Context, done func() bool) error {
	if done() {
		return nil
	}
	timer := time.NewTimer(sec)
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-timer.C:
		}
		if done() {
			return nil
		}
		timer.Reset(sec)
	}
}

var contenders = []contender{
	{"HandWritten", handWritten},
	{"For", forWait},
	{"Do", func(ctx context.Context, done func() bool) error {
		return wait.Do(ctx, wait.Policy{Interval: sec}, func(context.Context) error { return failure(done()) })
	}},
	{"ForState", func(ctx context.Context, done func() bool) error {
		_, err := wait.ForState(ctx, wait.Policy{Interval: sec}, wait.States[string]{Target: ready, Pending: pending},
			func(context.Context) (bool, string, error) { return true, state(done()), nil })
		return err
	}},
	{"Cenkalti", func(ctx context.Context, done func() bool) error {
		_, err := cenkalti.Retry(ctx, func() (bool, error) { return true, failure(done()) },
			cenkalti.WithBackOff(cenkalti.NewConstantBackOff(sec)), cenkalti.WithMaxElapsedTime(0))
		return err
	}},
	{"Sethvargo", func(ctx context.Context, done func() bool) error {
		return sethvargo.Do(ctx, sethvargo.NewConstant(sec), func(context.Context) error {
			if done() {
				return nil
			}
			return again
		})
	}},
	{"Avast", func(ctx context.Context, done func() bool) error {
		return avast.Do(func() error { return failure(done()) },
			avast.Context(ctx), avast.Attempts(0), avast.Delay(sec), avast.DelayType(avast.FixedDelay))
	}},
	{"PollUntilContextCancel", func(ctx context.Context, done func() bool) error {
		return wait.PollUntilContextCancel(ctx, sec, true, func(context.Context) (bool, error) { return done(), nil })
	}},
	{"KubernetesPoll", func(ctx context.Context, done func() bool) error {
		return kwait.PollUntilContextCancel(ctx, sec, true, func(context.Context) (bool, error) { return done(), nil })
	}},
	{"WaitForStateContext", ourStateWait},
	{"Terraform", terraformStateWait},
}

func until(name string, loop func(context.Context, func(context.Context), time.Duration)) contender {
	return contender{name, func(ctx context.Context, done func() bool) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		loop(ctx, func(context.Context) {
			if done() {
				cancel()
			}
		}, sec)
		return nil
	}}
}

// inBubble runs f in virtual time. synctest takes no *testing.B, and needs
// nothing from its *testing.T as long as f does not use one.
func inBubble(f func(context.Context)) {
	synctest.Test(new(testing.T), func(t *testing.T) { f(t.Context()) })
}

// BenchmarkFirstAttempt measures a wait whose first attempt succeeds.
func BenchmarkFirstAttempt(b *testing.B) { firstAttempt(b, contenders[1:]) }

func firstAttempt(b *testing.B, contenders []contender) {
	for _, c := range contenders {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			ctx := b.Context()
			for b.Loop() {
				if err := c.wait(ctx, func() bool { return true }); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkFirstAttemptWithDeadline is BenchmarkFirstAttempt for a wait whose
// callback's context ends after a minute.
func BenchmarkFirstAttemptWithDeadline(b *testing.B) {
	limited := []contender{{"For", func(ctx context.Context, done func() bool) error {
		return wait.For(ctx, wait.Policy{Interval: sec, Timeout: time.Minute}, func(context.Context) (bool, error) { return done(), nil })
	}}}
	for _, c := range contenders {
		if slices.Contains([]string{"Cenkalti", "Sethvargo", "Avast", "KubernetesPoll"}, c.name) {
			limited = append(limited, contender{c.name, func(ctx context.Context, done func() bool) error {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				return c.wait(ctx, done)
			}})
		}
	}
	firstAttempt(b, limited)
}

// BenchmarkPause measures one further pause and attempt. The pause really
// blocks, for a second of virtual time.
func BenchmarkPause(b *testing.B) {
	for _, c := range append(contenders, until("UntilWithContext", wait.UntilWithContext), until("KubernetesUntil", kwait.UntilWithContext)) {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			var (
				err  error
				took time.Duration
			)
			inBubble(func(ctx context.Context) {
				start, calls := time.Now(), 0
				err = c.wait(ctx, func() bool { calls++; return calls > b.N })
				took = time.Since(start)
			})
			if err != nil || took != time.Duration(b.N)*sec {
				b.Fatalf("%d pauses took %v: %v", b.N, took, err)
			}
		})
	}
}

// BenchmarkRead measures the reads that open every reconcile, among 1,000
// owners. A satisfied owner has no entry, so Check stands beside a miss.
func BenchmarkRead(b *testing.B) {
	const n = 1000
	var (
		bare            sync.Map
		status          wait.ExpectedStatus[string]
		expectations    wait.Expectations
		stored, unknown [n]wait.Owner
	)
	for i := range n {
		stored[i] = wait.Owner{Key: "default/stored-" + strconv.Itoa(i), UID: "0b9e4d1c-5a55-4f0e-9d6b-7c1f0a2e3b4d"}
		unknown[i] = wait.Owner{Key: "default/unseen-" + strconv.Itoa(i), UID: stored[i].UID}
		bare.Store(stored[i].Key, "ready")
		status.Store(stored[i], "ready", true)
		expectations.Expect(stored[i], "child")
	}
	run := func(name string, read func(i int) bool) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				if !read(i % n) {
					b.Fatal("wrong answer")
				}
			}
		})
	}
	run("SyncMapHit", func(i int) bool { _, ok := bare.Load(stored[i].Key); return ok })
	run("ExpectedStatusLoad", func(i int) bool { _, _, ok := status.Load(stored[i]); return ok })
	run("SyncMapMiss", func(i int) bool { _, ok := bare.Load(unknown[i].Key); return !ok })
	run("ExpectationsCheck", func(i int) bool { v, _ := expectations.Check(unknown[i]); return v == wait.Satisfied })
}

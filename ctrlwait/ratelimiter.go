package ctrlwait

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/wait/wait"
)

// RateLimiter returns a rate limiter, for a controller's options, that takes the
// pauses after a request's failures from p. A pause grows only after one that
// ran in full, so events that bring a request forward during an outage do not
// delay its recovery. NumRequeues counts every failure.
//
// A queue never gives up, so only Name, Interval, MaxInterval, Factor and Jitter
// may be set. For a bad policy, RateLimiter panics with an error that matches
// [wait.ErrInvalid].
func RateLimiter(p wait.Policy) workqueue.TypedRateLimiter[reconcile.Request] {
	pauses := wait.Policy{Name: p.Name, Interval: p.Interval, MaxInterval: p.MaxInterval, Factor: p.Factor, Jitter: p.Jitter}
	// Policy has no exported check, and a copy of its rules would drift. A wait whose
	// time has already passed checks its policy and makes no attempt.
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
	return &rateLimiter{policy: p, streaks: map[reconcile.Request]streak{}}
}

type rateLimiter struct {
	policy wait.Policy

	mu      sync.Mutex
	streaks map[reconcile.Request]streak
}

// A streak is one request's failures in a row.
type streak struct {
	failures int
	number   int       // the argument of Policy.Pause for the last pause
	due      time.Time // when that pause ends
}

func (l *rateLimiter) When(req reconcile.Request) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.streaks[req]
	s.failures++
	if !time.Now().Before(s.due) {
		s.number++
	}
	pause := l.policy.Pause(s.number)
	s.due = time.Now().Add(pause)
	l.streaks[req] = s
	return pause
}

func (l *rateLimiter) NumRequeues(req reconcile.Request) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.streaks[req].failures
}

func (l *rateLimiter) Forget(req reconcile.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.streaks, req)
}

package ctrlwait

import (
	"reflect"
	"slices"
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
	if problem := problemOf(p); problem != "" {
		panic(invalid("RateLimiter's p:", "Policy."+problem))
	}
	return &rateLimiter{policy: p, streaks: map[reconcile.Request]streak{}}
}

// problemOf says which field of p a rate limiter cannot use, and why.
func problemOf(p wait.Policy) string {
	isFactorValid := p.Factor == 0 || p.Factor >= 1
	isJitterValid := p.Jitter >= 0 && p.Jitter <= 1
	switch {
	case p.Interval < 0:
		return "Interval is negative"
	case p.MaxInterval < 0:
		return "MaxInterval is negative"
	case p.MaxInterval > 0 && p.MaxInterval < p.Interval:
		return "MaxInterval is less than Interval"
	case !isFactorValid:
		return "Factor must be at least 1"
	case !isJitterValid:
		return "Jitter must be between 0 and 1"
	}
	allowed := []string{"Name", "Interval", "MaxInterval", "Factor", "Jitter"}
	for _, field := range reflect.VisibleFields(reflect.TypeOf(p)) {
		if !slices.Contains(allowed, field.Name) && !reflect.ValueOf(p).FieldByIndex(field.Index).IsZero() {
			return field.Name + " must not be set"
		}
	}
	return ""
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

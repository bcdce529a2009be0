package wait

import (
	"context"
	"sync"
	"time"
)

// A Loop runs a function periodically and on demand, backs off when it fails,
// and reports its health. The zero value runs once, and then once for each
// trigger. Set the fields before Run, and do not copy a Loop after first use.
type Loop struct {
	// Delay is the pause before the first run.
	Delay time.Duration
	// Period is the pause after a success. 0 means to wait for a trigger.
	Period time.Duration
	// Jitter shortens Period at random, as Policy.Jitter does.
	Jitter float64
	// MinGap is the least time from the end of one run to the start of the next.
	MinGap time.Duration
	// Retry gives the pauses after failures in a row, and the loop's name in
	// events. Its AttemptTimeout and Throttle apply to every run. Besides those,
	// only Name, Interval, MaxInterval, Factor and Jitter may be set.
	Retry Policy
	// ResetAfter, if positive, makes a run that lasts this long reset the
	// schedule of Retry even if it fails, as when a long session is dropped.
	ResetAfter time.Duration

	mu        sync.Mutex
	triggered bool          // a trigger has come since the last run started
	wake      chan struct{} // not nil while Run is active
	status    LoopStatus
}

// A LoopStatus is a snapshot of a [Loop], for health probes.
type LoopStatus struct {
	Running     bool      // f is executing
	Runs        int       // runs started
	Failures    int       // failures in a row
	LastStart   time.Time // when the last run started
	LastSuccess time.Time // when the last successful run ended
	LastError   error     // nil after a success
}

// Run calls f, on the caller's goroutine, until the context ends. It returns
// nil once the context has ended and f has returned. If f returns an error
// marked [Permanent], Run returns that error. Any other error is retried, after
// a pause from l.Retry or a [RetryAfter]; a success resets that schedule. It
// does not grow after a pause that a trigger has cut short.
//
// Bad settings, or a second Run while one is active, give an error that matches
// [ErrInvalid].
func (l *Loop) Run(ctx context.Context, f func(context.Context) error) (result error) {
	if err := l.validate(f); err != nil {
		return err
	}
	var r run
	r.begin(ctx)
	r.event.Name = l.Retry.Name
	r.wake = l.enter()
	if r.wake == nil {
		return invalid("Loop.Run", "is already running")
	}
	defer l.leave()

	var retry schedule
	g := gate{throttle: l.Retry.Throttle}
	admit := func() bool {
		retry.pauseEnded(r.woken)
		return g.enter(&r, maxDuration)
	}
	// The end of the context is how a loop stops, and no failure.
	_ = r.loop(pause{length: r.capped(l.Delay)}, admit, func() outcome {
		began := l.starting()
		late, err := g.call(&r, l.Retry.AttemptTimeout, f)
		if late {
			err = attemptTimedOut(l.Retry.AttemptTimeout, err)
		}
		var stopping bool
		if err != nil {
			_, stopping = r.cutShort(err)
		}
		m := markOf(err)
		err = unmark(err)
		l.finished(err, stopping)
		r.event.Err = err
		if m.kind == markPermanent && !stopping {
			result = err
			return outcome{final: true}
		}
		ranLong := l.ResetAfter > 0 && time.Since(began) >= l.ResetAfter
		if err == nil || ranLong {
			retry = schedule{}
		}
		return outcome{next: l.next(&r, &retry, m, err != nil)}
	})
	return result
}

// Trigger asks for a run that starts after the call. It never blocks, and is
// safe before, during and after Run. It ends any pause but MinGap and a
// [RetryAfter]. Any number of triggers during a run cause exactly one more.
func (l *Loop) Trigger() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.triggered && l.wake != nil {
		l.wake <- struct{}{} // the buffer is empty while triggered is false
	}
	l.triggered = true
}

// Status returns the state of the loop at this moment. A run that fails only
// because the context ended is not counted as a failure.
func (l *Loop) Status() LoopStatus {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.status
}

// next returns the pause after a run.
func (l *Loop) next(r *run, retry *schedule, m mark, failed bool) pause {
	p := pause{minimum: l.MinGap}
	switch {
	case m.kind == markRetryAfter:
		p.minimum = max(p.minimum, r.capped(m.delay))
	case failed:
		retry.advance(true)
		p.length = r.capped(l.Retry.pause(retry.number))
	case l.Period == 0:
		p.kind = pauseIndefinite
	default:
		p.length = shorten(l.Period, l.Jitter)
	}
	p.length = max(p.length, p.minimum)
	return p
}

// enter returns the channel for triggers, or nil if Run is already active.
// Each Run makes its own, so that it belongs to the caller's synctest bubble.
func (l *Loop) enter() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wake != nil {
		return nil
	}
	l.wake = make(chan struct{}, 1)
	if l.triggered {
		l.wake <- struct{}{}
	}
	return l.wake
}

func (l *Loop) leave() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wake = nil
	l.status.Running = false
}

// starting records the start of a run, which answers every trigger so far.
func (l *Loop) starting() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	select {
	case <-l.wake:
	default:
	}
	l.triggered = false
	l.status.Running = true
	l.status.LastStart = time.Now()
	l.status.Runs++
	return l.status.LastStart
}

// finished records the end of a run.
func (l *Loop) finished(err error, stopping bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &l.status
	s.Running = false
	if err == nil {
		s.Failures = 0
		s.LastError = nil
		s.LastSuccess = time.Now()
	} else if !stopping {
		s.Failures++
		s.LastError = err
	}
}

func (l *Loop) validate(f func(context.Context) error) error {
	switch {
	case f == nil:
		return invalid("f", "is nil")
	case l.Delay < 0:
		return invalid("Loop.Delay", "is negative")
	case l.Period < 0:
		return invalid("Loop.Period", "is negative")
	case !isFraction(l.Jitter):
		return invalid("Loop.Jitter", "must be between 0 and 1")
	case l.MinGap < 0:
		return invalid("Loop.MinGap", "is negative")
	case l.ResetAfter < 0:
		return invalid("Loop.ResetAfter", "is negative")
	case l.Retry.Delay != 0:
		return invalid("Loop.Retry.Delay", "must not be set")
	case l.Retry.Attempts != 0:
		return invalid("Loop.Retry.Attempts", "must not be set")
	case l.Retry.MaxConsecutiveErrors != 0:
		return invalid("Loop.Retry.MaxConsecutiveErrors", "must not be set")
	case l.Retry.Timeout != 0:
		return invalid("Loop.Retry.Timeout", "must not be set")
	case l.Retry.Grace != 0:
		return invalid("Loop.Retry.Grace", "must not be set")
	case l.Retry.Wake != nil:
		return invalid("Loop.Retry.Wake", "must not be set")
	}
	return l.Retry.validate("Loop.Retry")
}

package wait

import (
	"cmp"
	"math"
	"math/rand/v2"
	"time"
)

// A Policy says how to wait: how long to pause between attempts, and when to
// give up. It is a plain value, safe to share. The zero Policy doubles its
// pauses from 100ms to 10s and waits until the context ends.
//
// Pauses count from the end of an attempt, and none follows the last one.
// Where limits coincide, the order is context, Timeout, Attempts,
// MaxConsecutiveErrors.
type Policy struct {
	// Name is the kind of thing that is waited for, such as "database". It shows in
	// errors and events. Metrics may use it as a label, so leave out any id.
	Name string

	// Delay is the pause before the first attempt. It counts toward Timeout.
	Delay time.Duration

	// Interval is the first pause between attempts. If it is set, pauses stay
	// at that length unless MaxInterval or Factor is set too. 0 means 100ms.
	Interval time.Duration

	// MaxInterval is the longest pause, jitter included. Reaching it never
	// ends a wait. 0 means 10s if Interval is unset, and otherwise no ceiling.
	MaxInterval time.Duration

	// Factor is the growth of each pause over the one before, at least 1.
	// 0 means 2 if there is a ceiling, and otherwise 1. A pause grows only after
	// one that ran in full: a Wake or a RetryAfter leaves the schedule as it was.
	Factor float64

	// Jitter, in [0, 1], makes a pause of d uniform in [d*(1-Jitter), d].
	Jitter float64

	// Attempts is the most attempts to make. 0 means no limit.
	Attempts int

	// Timeout limits the wait. A pause that would reach it ends there, with one
	// last attempt. 0 means that only the context limits the wait, and a
	// negative Timeout has already passed: no attempt is made.
	//
	// No attempt can be made at the context's deadline. So if Timeout or Grace
	// is positive, a pause that would reach that deadline, or a Timeout close
	// before it, is cut short, once. The attempt that follows is an ordinary
	// one, called the last look. It comes Grace before the deadline. If Grace is
	// 0 or longer than the time left, the margin is a tenth of the time that the
	// context allowed, kept between 100ms and 30s.
	Timeout time.Duration

	// Grace is how long past Timeout an attempt may run before its context
	// ends. 0 means a tenth of Timeout, kept between 100ms and 30s. A negative
	// value means none, and no last attempt or last look.
	Grace time.Duration

	// Wake ends the current pause early with each value received from it,
	// unless that pause is a RetryAfter. A closed channel wakes the wait once.
	// Give each waiter its own channel, with a buffer of one.
	Wake <-chan struct{}

	// AttemptTimeout ends the context of each attempt. An unmarked error that
	// comes after that is transient, unless it reports absence. A late success
	// counts, and the callback is never abandoned. 0 means no limit.
	//
	// A call that timed out may still have taken effect. If it is not safe to
	// repeat, mark every error Permanent except those that prove it did nothing.
	AttemptTimeout time.Duration

	// MaxConsecutiveErrors is the most failed attempts in a row; the wait then
	// ends with ErrExhausted. An attempt that works resets the count, and one
	// marked Throttled or RetryAfter leaves it as it is. 0 means no limit.
	MaxConsecutiveErrors int

	// Throttle, if not nil, paces each attempt together with all others that call
	// the same API.
	Throttle *Throttle
}

const (
	defaultInterval    = 100 * time.Millisecond
	defaultMaxInterval = 10 * time.Second
)

// Pause returns the pause that follows the given attempt, counting from 1,
// with jitter applied. It takes the same time to compute for any attempt, and
// suits code that keeps its own count, such as a work queue's rate limiter.
func (p Policy) Pause(attempt int) time.Duration { return p.pause(attempt) }

func (p *Policy) pause(attempt int) time.Duration {
	d := cmp.Or(p.Interval, defaultInterval)
	ceiling := p.ceiling()
	factor := p.Factor
	if factor == 0 && ceiling > 0 {
		factor = 2
	}
	if factor > 1 && attempt > 1 {
		d = scale(d, math.Pow(factor, float64(attempt-1)))
	}
	if ceiling > 0 {
		d = min(d, ceiling)
	}
	return shorten(d, p.Jitter)
}

// ceiling returns the longest pause, or 0 if the policy names none.
func (p *Policy) ceiling() time.Duration {
	if p.Interval == 0 {
		return cmp.Or(p.MaxInterval, defaultMaxInterval)
	}
	return p.MaxInterval
}

// longestPause returns the pause that suits failures of unknown number.
func (p *Policy) longestPause() time.Duration {
	d := cmp.Or(p.ceiling(), p.Interval)
	if p.ceiling() == 0 && p.Factor > 1 {
		d = max(d, defaultMaxInterval)
	}
	return shorten(d, p.Jitter)
}

// shorten takes up to the fraction jitter off d, at random. It leaves a
// positive d positive.
func shorten(d time.Duration, jitter float64) time.Duration {
	if jitter > 0 && d > 0 {
		d -= min(scale(d, rand.Float64()*min(jitter, 1)), d-1)
	}
	return max(d, 0)
}

// grace returns the time that an attempt has past Timeout.
func (p *Policy) grace() time.Duration {
	if p.Grace == 0 {
		return defaultGrace(p.Timeout)
	}
	return max(p.Grace, 0)
}

func (p *Policy) hasLastLook() bool { return p.Grace > 0 || p.Grace == 0 && p.Timeout > 0 }

// validate checks p, which errors call by the given name.
func (p *Policy) validate(name string) error {
	switch {
	case p.Delay < 0:
		return invalid(name+".Delay", "is negative")
	case p.Interval < 0:
		return invalid(name+".Interval", "is negative")
	case p.MaxInterval < 0:
		return invalid(name+".MaxInterval", "is negative")
	case p.MaxInterval > 0 && p.MaxInterval < p.Interval:
		return invalid(name+".MaxInterval", "is less than Interval")
	case p.Factor != 0 && !(p.Factor >= 1):
		return invalid(name+".Factor", "must be at least 1")
	case !isFraction(p.Jitter):
		return invalid(name+".Jitter", "must be between 0 and 1")
	case p.Attempts < 0:
		return invalid(name+".Attempts", "is negative")
	case p.AttemptTimeout < 0:
		return invalid(name+".AttemptTimeout", "is negative")
	case p.MaxConsecutiveErrors < 0:
		return invalid(name+".MaxConsecutiveErrors", "is negative")
	}
	return p.Throttle.validate(name)
}

func isFraction(x float64) bool { return x >= 0 && x <= 1 }

// A schedule is a position in a Policy's series of pauses. It moves on only
// from a pause that ran in full, or a burst of wakes would stretch the next
// pause to years.
type schedule struct {
	number  int  // the argument of Policy.Pause for the last pause
	running bool // that pause is the one in progress
	repeat  bool // it was cut short
}

// advance moves to the next pause, which is longer if it may grow.
func (s *schedule) advance(grow bool) {
	if s.number == 0 || grow && !s.repeat {
		s.number++
	}
	s.running = true
	s.repeat = false
}

// pauseEnded notes the end of any pause, of this schedule or not.
func (s *schedule) pauseEnded(woken bool) {
	if s.running {
		s.running = false
		s.repeat = woken
	}
}

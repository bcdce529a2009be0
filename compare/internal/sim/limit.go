package sim

import (
	"math"
	"slices"
	"time"
)

// A Limit is one rule by which a simulated API refuses calls. Calling it makes
// the rule's state for one run.
type Limit func() func(Call) Verdict

// A Call is what a limit knows of a request.
type Call struct {
	ID    int
	Ready bool          // whether its resource is ready
	At    time.Duration // from the start of the run
	Took  time.Duration // if it is accepted
	Luck  float64       // random, in [0, 1)
}

// A Verdict is a limit's answer, with what the API's headers would say.
type Verdict struct {
	Refused   bool
	Reopens   time.Duration // the time until a call would be accepted
	Remaining int
	Reset     time.Duration // 0: the limit reports no quota
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// WholeSeconds rounds d up, as headers do.
func WholeSeconds(d time.Duration) time.Duration { return seconds(math.Ceil(d.Seconds())) }

// Bucket is a token bucket. Its reset is the moment that it is full again.
func Bucket(rate float64, depth int) Limit { return ChargingBucket(rate, depth, 0) }

// ChargingBucket is a bucket from which a refusal takes tokens too, down to a
// debt as large as the bucket.
func ChargingBucket(rate float64, depth int, refusalCost float64) Limit {
	return func() func(Call) Verdict {
		full := float64(depth)
		tokens := full
		var last time.Duration
		return func(c Call) (v Verdict) {
			tokens = min(tokens+(c.At-last).Seconds()*rate, full)
			last = c.At
			v.Refused = tokens < 1-1e-6
			if v.Refused {
				tokens = max(tokens-refusalCost, -full)
				v.Reopens = seconds((1 - tokens) / rate)
			} else {
				tokens--
			}
			v.Remaining = int(max(tokens, 0))
			v.Reset = seconds((full - tokens) / rate)
			return v
		}
	}
}

// FixedWindow allows n calls in each period of the given length.
func FixedWindow(n int, length time.Duration) Limit {
	return func() func(Call) Verdict {
		var window time.Duration
		used := 0
		return func(c Call) Verdict {
			if c.At/length != window {
				window = c.At / length
				used = 0
			}
			used++
			left := length - c.At%length
			return Verdict{Refused: used > n, Reopens: left, Remaining: max(n-used, 0), Reset: left}
		}
	}
}

// SlidingWindow allows n calls in any period of the given length. Its reset is
// the expiry of the oldest call.
func SlidingWindow(n int, length time.Duration) Limit {
	return func() func(Call) Verdict {
		var expiries []time.Duration
		return func(c Call) Verdict {
			live, _ := slices.BinarySearch(expiries, c.At+1)
			expiries = expiries[live:]
			refused := len(expiries) == n
			if !refused {
				expiries = append(expiries, c.At+length)
			}
			left := expiries[0] - c.At
			return Verdict{Refused: refused, Reopens: left, Remaining: n - len(expiries), Reset: left}
		}
	}
}

// LockOut refuses everything for the given time once l has refused a call.
func LockOut(l Limit, length time.Duration) Limit {
	return func() func(Call) Verdict {
		inner := l()
		var until time.Duration
		return func(c Call) Verdict {
			if c.At >= until {
				v := inner(c)
				if !v.Refused {
					return v
				}
				until = c.At + length
			}
			return Verdict{Refused: true, Reopens: until - c.At, Reset: until - c.At}
		}
	}
}

// Concurrency allows n calls at once.
func Concurrency(n int) Limit {
	return func() func(Call) Verdict {
		var ends []time.Duration
		return func(c Call) Verdict {
			ends = slices.DeleteFunc(ends, func(end time.Duration) bool { return end <= c.At })
			if len(ends) == n {
				return Verdict{Refused: true}
			}
			ends = append(ends, c.At+c.Took)
			return Verdict{}
		}
	}
}

// Changing follows one limit until the given moment, and then another.
func Changing(first Limit, at time.Duration, second Limit) Limit {
	return func() func(Call) Verdict {
		before := first()
		after := second()
		return func(c Call) Verdict {
			if c.At < at {
				return before(c)
			}
			return after(c)
		}
	}
}

// Refusing refuses the calls that match, whatever their rate.
func Refusing(match func(Call) bool) Limit {
	return func() func(Call) Verdict {
		return func(c Call) Verdict { return Verdict{Refused: match(c)} }
	}
}

// Strays refuses a share of the calls at random.
func Strays(share float64) Limit { return Refusing(func(c Call) bool { return c.Luck < share }) }

// Locked refuses every call for the first n resources, until the given moment.
func Locked(n int, until time.Duration) Limit {
	return Refusing(func(c Call) bool { return c.ID < n && c.At < until })
}

// Outage refuses every call for a time.
func Outage(from, length time.Duration) Limit {
	return Refusing(func(c Call) bool { return c.At >= from && c.At < from+length })
}

// Flapping is up and down in turn.
func Flapping(up, down time.Duration) Limit {
	return Refusing(func(c Call) bool { return c.At%(up+down) >= up })
}

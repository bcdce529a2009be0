package compare

import (
	"math"
	"slices"
	"time"
)

// A limit is one rule by which a simulated API refuses calls. It makes the
// rule's state for one day.
type limit func() func(call) verdict

// A call is what a limit knows of a request.
type call struct {
	id       int
	ready    bool // its resource
	at, took time.Duration
	luck     float64 // in [0, 1)
}

// A verdict is a limit's answer, with what the API's headers would say.
type verdict struct {
	refused   bool
	reopens   time.Duration // the time until a call would be accepted
	remaining int
	reset     time.Duration // 0: the limit has no figures
}

func inSeconds(s float64) time.Duration { return time.Duration(s * float64(sec)) }

// bucket is a token bucket. Its reset is the moment that it is full again.
func bucket(rate float64, depth int) limit { return bucketCharging(rate, depth, 0) }

// bucketCharging is a bucket from which a refusal takes tokens too, down to a
// debt as large as the bucket.
func bucketCharging(rate float64, depth int, refusalCost float64) limit {
	return func() func(call) verdict {
		full := float64(depth)
		tokens, last := full, time.Duration(0)
		return func(c call) (v verdict) {
			tokens, last = min(tokens+(c.at-last).Seconds()*rate, full), c.at
			v.refused = tokens < 1-1e-6
			if v.refused {
				tokens = max(tokens-refusalCost, -full)
				v.reopens = inSeconds((1 - tokens) / rate)
			} else {
				tokens--
			}
			v.remaining, v.reset = int(max(tokens, 0)), inSeconds((full-tokens)/rate)
			return v
		}
	}
}

// fixedWindow allows n calls in each period of the given length.
func fixedWindow(n int, length time.Duration) limit {
	return func() func(call) verdict {
		var window time.Duration
		used := 0
		return func(c call) verdict {
			if c.at/length != window {
				window, used = c.at/length, 0
			}
			used++
			left := length - c.at%length
			return verdict{refused: used > n, reopens: left, remaining: max(n-used, 0), reset: left}
		}
	}
}

// slidingWindow allows n calls in any period of the given length. Its reset is
// the expiry of the oldest call.
func slidingWindow(n int, length time.Duration) limit {
	return func() func(call) verdict {
		var expiries []time.Duration
		return func(c call) verdict {
			live, _ := slices.BinarySearch(expiries, c.at+1)
			expiries = expiries[live:]
			refused := len(expiries) == n
			if !refused {
				expiries = append(expiries, c.at+length)
			}
			left := expiries[0] - c.at
			return verdict{refused: refused, reopens: left, remaining: n - len(expiries), reset: left}
		}
	}
}

// lockOut refuses everything for the given time once l has refused a call.
func lockOut(l limit, length time.Duration) limit {
	return func() func(call) verdict {
		inner, until := l(), time.Duration(0)
		return func(c call) verdict {
			if c.at >= until {
				v := inner(c)
				if !v.refused {
					return v
				}
				until = c.at + length
			}
			return verdict{refused: true, reopens: until - c.at, reset: until - c.at}
		}
	}
}

// concurrency allows n calls at once.
func concurrency(n int) limit {
	return func() func(call) verdict {
		var ends []time.Duration
		return func(c call) verdict {
			ends = slices.DeleteFunc(ends, func(end time.Duration) bool { return end <= c.at })
			if len(ends) == n {
				return verdict{refused: true}
			}
			ends = append(ends, c.at+c.took)
			return verdict{}
		}
	}
}

// changing follows one limit until the given moment, and then another.
func changing(first limit, at time.Duration, second limit) limit {
	return func() func(call) verdict {
		before, after := first(), second()
		return func(c call) verdict {
			if c.at < at {
				return before(c)
			}
			return after(c)
		}
	}
}

// refusing refuses the calls that match, whatever their rate.
func refusing(match func(call) bool) limit {
	return func() func(call) verdict { return func(c call) verdict { return verdict{refused: match(c)} } }
}

func strays(share float64) limit { return refusing(func(c call) bool { return c.luck < share }) }

// locked refuses every call for the first n resources, until the given moment.
func locked(n int, until time.Duration) limit {
	return refusing(func(c call) bool { return c.id < n && c.at < until })
}

func outage(from, length time.Duration) limit {
	return refusing(func(c call) bool { return c.at >= from && c.at < from+length })
}

// flapping is up and down in turn.
func flapping(up, down time.Duration) limit {
	return refusing(func(c call) bool { return c.at%(up+down) >= up })
}

// wholeSeconds rounds d up, as headers do.
func wholeSeconds(d time.Duration) time.Duration { return inSeconds(math.Ceil(d.Seconds())) }

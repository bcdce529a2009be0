package wait

import (
	"math"
	"time"
)

// Whatever lengthens a pause does so through scale or saturatingAdd, whose results
// lie in [0, maxDuration]. A pause that wrapped negative would make a loop spin.

const maxDuration time.Duration = math.MaxInt64

// epoch is an arbitrary fixed moment. Measuring from it reads one clock,
// where time.Now reads two, and that is much of the cost of a short wait.
var epoch = time.Now()

// scale returns d times factor. A product that is negative or NaN gives 0.
func scale(d time.Duration, factor float64) time.Duration {
	switch product := float64(d) * factor; {
	case d <= 0 || !(product > 0):
		return 0
	case product >= float64(maxDuration):
		return maxDuration
	default:
		return time.Duration(product)
	}
}

// saturatingAdd returns a plus b, counting a negative operand as 0.
func saturatingAdd(a, b time.Duration) time.Duration {
	a = max(a, 0)
	b = max(b, 0)
	return a + min(b, maxDuration-a)
}

// timeLeft returns what is left of a period of length d. A start that lies in the
// future is from another synctest bubble, and leaves nothing.
func timeLeft(start time.Time, d time.Duration) time.Duration {
	age := time.Since(start)
	if age < 0 {
		return 0
	}
	return max(d-age, 0)
}

package wait

import (
	"math"
	"time"
)

// All arithmetic on pauses goes through scale and add, whose results lie in
// [0, maxDuration]. A pause that wrapped negative would make a loop spin.

const maxDuration time.Duration = math.MaxInt64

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

// add returns a plus b, counting a negative operand as 0.
func add(a, b time.Duration) time.Duration {
	a, b = max(a, 0), max(b, 0)
	return a + min(b, maxDuration-a)
}

package wait_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

func TestPacingStopsIfItDoesNotHelp(t *testing.T) {
	for _, share := range []float64{0.6, 0.85} {
		scenario(t, fmt.Sprint(share, " are refused at random"), func(t *testing.T, _ *timeline) {
			served := func(throttle *wait.Throttle) int {
				rng := rand.New(rand.NewPCG(1, 2))
				return sum(work(t, throttle, 10*time.Minute, func(time.Duration) bool { return rng.Float64() > share }).accepted)
			}
			assert.Greater(t, served(new(wait.Throttle)), served(nil)/2)
		})
	}
}

// suspended returns a Throttle that has stopped pacing an API that accepts every other call.
func suspended(t *testing.T) *wait.Throttle {
	throttle := new(wait.Throttle)
	for range 4 {
		refuse(t, throttle, 1)
		once(t.Context(), throttle, errTooMany)
		once(t.Context(), throttle, nil)
		refuse(t, throttle, 2)
		once(t.Context(), throttle, nil)
		once(t.Context(), throttle, nil)
	}
	require.Zero(t, refuse(t, throttle, 20)[19])
	return throttle
}

func TestPacingResumes(t *testing.T) {
	scenario(t, "after two minutes", func(t *testing.T, _ *timeline) {
		throttle := suspended(t)
		time.Sleep(2 * time.Minute)
		assert.Positive(t, refuse(t, throttle, 6)[5])
	})
	scenario(t, "at once, if far more calls are refused without it", func(t *testing.T, _ *timeline) {
		assert.Positive(t, refuse(t, suspended(t), 50)[49])
	})
}

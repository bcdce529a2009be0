package wait

import "time"

// This file has a learner's suspended state. An API that refuses many calls at
// random, or is up and down in turn, fails every test. But it refuses the same share
// at any rate, so pacing only adds delay.

const (
	// A decrease was in vain if fewer acceptances than this followed it for each refusal.
	acceptancesPerRefusal = 1.5

	// It takes a few decreases to find a real quota that is far below the demand.
	maxVainDecreases = 3

	suspensionLength = 2 * time.Minute

	// suspensionSample is how many calls it takes to judge a suspension.
	suspensionSample = 50
)

// vainDecreases counts the decreases that did not stop the refusals.
type vainDecreases struct {
	inARow int
	tally  // of the replies that followed them
}

// record notes the replies that followed a decrease, and reports whether it was in vain.
func (v *vainDecreases) record(replies tally) (inVain bool) {
	if float64(replies.accepted) >= acceptancesPerRefusal*float64(replies.refused) {
		*v = vainDecreases{}
		return false
	}
	v.inARow++
	v.accepted += replies.accepted
	v.refused += replies.refused
	return true
}

type suspension struct {
	start      time.Time
	pacedShare float64 // of calls, which were accepted before it
	calls      int
	refused    int
}

func (l *learner) suspend(now time.Time) {
	l.state = stateSuspended
	l.suspension = suspension{
		start:      now,
		pacedShare: float64(l.vain.accepted) / float64(l.vain.accepted+l.vain.refused),
	}
	l.vain = vainDecreases{}
}

// refusedWhileSuspended resumes pacing if the share of calls that are accepted has
// halved without it. Then there is a quota after all, as when several processes
// share one, or when it is under a call a second.
func (l *learner) refusedWhileSuspended(now time.Time, p *permit) {
	s := &l.suspension
	s.refused++
	// Calls in flight count as accepted, since refusals often come back sooner.
	share := 1 - float64(s.refused)/float64(s.calls)
	if s.calls >= suspensionSample && share < s.pacedShare/2 {
		l.decrease(now, p)
	}
}

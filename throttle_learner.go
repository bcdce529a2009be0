package wait

import (
	"math"
	"time"
)

// A learner finds the rate at which an API accepts calls, from its refusals.
//
// A refusal may mean too high a rate, but just as well a locked resource or load
// shedding. So it only starts a test: the next four fresh callers, whose last
// attempt was not refused, go at once. A spent quota refuses nearly all of them,
// and the other causes do not. If the test fails, the rate decreases to a little
// under what the API has been accepting.
//
//	From                 When                                         To
//	unlimited, doubling, a test fails, or refusals far outnumber      unconfirmed
//	or steady            acceptances
//	                     the same, after three decreases in vain      suspended
//	unconfirmed          a call is accepted, and the rate is a guess  doubling
//	                     a call is accepted                           steady
//	                     three calls are refused                      outage
//	outage               a call is accepted                           doubling
//	                     the same, soon after the last outage         steady
//	doubling or steady   the rate has grown beyond any API's          unlimited
//	suspended            two minutes have passed                      unlimited
//	                     far more calls are refused than before       unconfirmed
//
// The constants are tuned on the simulation in compare/internal/sim. A rule's comment
// names the kind of API that needs it.
type learner struct {
	state     learnerState
	rate      float64   // permits a second, as of rateAt
	rateAt    time.Time // when the rate began to grow
	guessed   bool      // little was known of the quota at the last decrease
	roundTrip time.Duration

	decreases      int // so far; replies to calls from before the last say nothing of it
	decreasedAt    time.Time
	sinceDecrease  tally
	excessRefusals int // over acceptances, since the last decrease
	untested       int // how many more decreases need no test

	tests int // started so far
	test  test

	vain       vainDecreases
	suspension suspension
	outages    outages
	recent     recentRate

	lastPermit        time.Time
	lastFreshPermit   time.Time
	newcomerRefusedAt time.Time
}

type learnerState uint8

const (
	stateUnlimited   learnerState = iota
	stateUnconfirmed              // the rate has decreased, and no call has been accepted since
	stateOutage                   // the API refuses everything, so single probes go out
	stateDoubling                 // the quota is unknown, so the rate doubles each second
	stateSteady                   // the quota is near, so the rate grows slowly at first
	stateSuspended                // pacing does not help, so there is none
)

const (
	decreaseFactor = 0.85
	lowestRate     = 0.1
	guessedRate    = 3
	highestRate    = 1e5

	testSize   = 4
	testPasses = 2 // acceptances
	testFails  = 3 // refusals

	// untestedDecreases follow a failed test without another. On a token bucket,
	// tests would otherwise cause most of the refusals.
	untestedDecreases = 2

	// maxExcessRefusals decreases the rate without a test. That is for a burst of
	// calls, which leaves no fresh caller to test with.
	maxExcessRefusals = 8

	outageRefusals = 3

	// A steady rate is e times higher after one period, and e⁴ after two, since the
	// quota may have been lifted. An API with slow replies needs a longer period.
	growthPeriod        = 30 * time.Second
	roundTripsInAPeriod = 6
)

// A tally counts replies.
type tally struct{ accepted, refused int }

type test struct {
	number      int // 0: none is running
	permitsLeft int
	tally
}

// advance makes the transitions that come with time.
func (l *learner) advance(now time.Time) {
	switch l.state {
	case stateDoubling, stateSteady:
		if l.currentRate(now) > highestRate {
			l.state = stateUnlimited
		}
	case stateSuspended:
		if now.Sub(l.suspension.start) >= suspensionLength {
			l.state = stateUnlimited
		}
	}
}

func (l *learner) pacing() bool { return l.state != stateUnlimited && l.state != stateSuspended }

// currentRate returns the permits a second, or +Inf if there is no limit.
func (l *learner) currentRate(now time.Time) float64 {
	age := float64(now.Sub(l.rateAt))
	switch l.state {
	case stateUnconfirmed, stateOutage:
		return l.rate
	case stateDoubling:
		return l.rate * math.Exp2(age/float64(max(time.Second, l.roundTrip)))
	case stateSteady:
		periods := age / float64(max(growthPeriod, scale(l.roundTrip, roundTripsInAPeriod)))
		return l.rate * math.Exp(periods*periods)
	default:
		return math.Inf(1)
	}
}

// delay returns the time until a caller may have a permit, which may be negative.
// queued is the length of the queue.
func (l *learner) delay(now time.Time, p priority, queued int) time.Duration {
	switch {
	case !l.pacing() || l.joinsTest(p):
		return 0
	case l.state == stateOutage && !p.last: // a last attempt cannot wait for a probe
		return l.probeDelay(now, p, queued)
	default:
		return gapAt(l.currentRate(now)) - now.Sub(l.lastPermit)
	}
}

func (l *learner) joinsTest(p priority) bool { return l.test.permitsLeft > 0 && p.fresh() }

func (l *learner) grant(p *permit) {
	p.decreases = l.decreases
	l.lastPermit = p.at
	if p.fresh() {
		l.lastFreshPermit = p.at
	}
	if l.joinsTest(p.priority) {
		l.test.permitsLeft--
		p.test = l.test.number
	}
	if l.state == stateSuspended {
		l.suspension.calls++
	}
}

func (l *learner) inTest(p *permit) bool { return p.test != 0 && p.test == l.test.number }

// accepted records an attempt that was not refused.
func (l *learner) accepted(now time.Time, p *permit) {
	l.recent.add(now, l.memory())
	l.outages.acceptedSince++
	if p.decreases != l.decreases {
		return
	}
	switch l.state {
	case stateSuspended:
		return
	case stateUnconfirmed:
		l.confirm(now, p)
	case stateOutage:
		l.confirm(now, p)
		l.endOutage(now)
	}
	l.sinceDecrease.accepted++
	l.excessRefusals = max(l.excessRefusals-1, 0)
	if !l.inTest(p) {
		return
	}
	l.test.accepted++
	if l.test.accepted == testPasses {
		l.test = test{}
		l.untested = 0
		l.rate *= 2 // or stray refusals, which fail a test now and then, would only ever lower it
	}
}

// confirm lets the rate grow, now that a call has been accepted.
func (l *learner) confirm(now time.Time, p *permit) {
	l.state = stateSteady
	if l.guessed {
		l.state = stateDoubling
	}
	l.excessRefusals = 0
	switch {
	case p.isNewcomer():
		// It got through where earlier callers did not, so their resources may be locked.
		// The rate has then been growing since a newcomer was last refused.
		l.rateAt = l.newcomerRefusedAt
	case !p.fresh():
		l.rateAt = now
	}
}

// isNewcomer reports whether p is of a fresh caller that has only just come.
func (p *permit) isNewcomer() bool { return p.fresh() && p.at.Sub(p.asked) <= longProbeGap }

// refused records a refusal, with its Retry-After or 0.
func (l *learner) refused(now time.Time, p *permit, retryAfter time.Duration) {
	if p.decreases != l.decreases {
		return
	}
	switch l.state {
	case stateSuspended:
		l.refusedWhileSuspended(now, p)
	case stateUnconfirmed, stateOutage:
		l.refusedSinceDecrease(now, p, retryAfter)
	default:
		l.refusedWhileOpen(now, p)
	}
}

func (l *learner) refusedSinceDecrease(now time.Time, p *permit, retryAfter time.Duration) {
	l.sinceDecrease.refused++
	if l.sinceDecrease.refused >= outageRefusals {
		l.state = stateOutage
	}
	if p.fresh() {
		l.rateAt = now
		l.outages.retryAfter = retryAfter
	}
	if p.isNewcomer() {
		l.newcomerRefusedAt = now
	}
}

func (l *learner) refusedWhileOpen(now time.Time, p *permit) {
	// Refusals of the same callers again and again say only that their resources are locked.
	refusedOften := p.refusals > maxRefusals
	onlyRetriesRefused := !p.fresh() && !l.pacing()
	if refusedOften || onlyRetriesRefused {
		return
	}
	l.sinceDecrease.refused++
	l.excessRefusals++
	if l.inTest(p) {
		l.test.refused++
	}
	switch {
	case l.test.refused == testFails || l.excessRefusals == maxExcessRefusals:
		l.decrease(now, p)
		l.untested = untestedDecreases
	case l.test.number != 0 || p.test != 0:
		// A test is running, or this refusal was part of one.
	case l.untested > 0 && p.fresh() && l.backAtQuota(now):
		l.decrease(now, p)
		l.untested--
	default:
		l.tests++
		l.test = test{number: l.tests, permitsLeft: testSize}
	}
}

// backAtQuota reports whether steady traffic has regained the rate that was last too high.
func (l *learner) backAtQuota(now time.Time) bool {
	busy := l.recent.at(now, l.memory()) > guessedRate
	return l.pacing() && busy && l.currentRate(now) > l.rate/decreaseFactor
}

// decrease lowers the rate because p was refused, or suspends pacing.
func (l *learner) decrease(now time.Time, p *permit) {
	current := l.currentRate(now)
	estimate := l.recent.at(now, l.memory())
	// Little is known of the quota if the rate was holding nobody back.
	l.guessed = current > 20*max(estimate, lowestRate)
	if l.guessed {
		estimate = max(estimate, guessedRate)
	}
	inVain := l.decreases > 0 && l.vain.record(l.sinceDecrease)
	if age := now.Sub(l.decreasedAt); inVain && l.pacing() && age <= shortWindow {
		// The recent rate still holds the burst that a deep bucket or a new window
		// allowed. A longer average would hold an outage.
		sinceThen := float64(l.sinceDecrease.accepted) / max(age.Seconds(), 0.1)
		estimate = max(sinceThen, min(estimate, guessedRate))
	}

	l.state = stateUnconfirmed
	l.rate = max(decreaseFactor*min(current, estimate), lowestRate)
	l.rateAt = now
	l.roundTrip = now.Sub(p.at)
	l.decreases++
	l.decreasedAt = now
	l.newcomerRefusedAt = now
	l.sinceDecrease = tally{}
	l.excessRefusals = 0
	l.test = test{}
	l.outages.retryAfter = 0
	if l.vain.inARow == maxVainDecreases {
		l.suspend(now)
	}
}

// slowStart keeps a queue that the quota was holding from going all at once.
func (l *learner) slowStart(now time.Time) {
	l.rate = min(l.currentRate(now), max(l.recent.at(now, l.memory()), guessedRate))
	l.rateAt = now
	l.state = stateDoubling
}

// memory returns how many seconds the recent rate looks back. A low quota needs
// enough for ten permits.
func (l *learner) memory() float64 {
	if !l.pacing() {
		return 2
	}
	return min(max(10/l.rate, 2), 30)
}

// A recentRate is a moving average of the calls that the API accepts in a second.
type recentRate struct {
	value   float64
	updated time.Time
}

func (r *recentRate) at(now time.Time, memory float64) float64 {
	return r.value * math.Exp(-now.Sub(r.updated).Seconds()/memory)
}

func (r *recentRate) add(now time.Time, memory float64) {
	r.value = r.at(now, memory) + 1/memory
	r.updated = now
}

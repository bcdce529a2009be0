package wait

import (
	"math"
	"time"
)

// A pace is what a Throttle has learned from refusals.
//
// A refusal may mean too high a rate, but just as well a locked resource or load
// shedding. So it only starts a test: the next four fresh callers, whose last
// attempt was not refused, go at once. A spent quota refuses nearly all of them,
// and the other causes do not. Two acceptances pass the test, and double the rate
// if there is one. Three refusals fail it and cut the rate to a little under what
// the API has been accepting. So does a long lead of refusals over acceptances.
// A test costs refusals, so under steady traffic the next two cuts need none.
//
// After a cut the rate grows slowly at first, since the quota is probably near,
// and then ever faster, since it may have been lifted. But some cuts are only a
// guess, such as the first, and after those the rate doubles each second.
//
// If calls are refused after a cut and none is accepted, the API is closed: by an
// outage, a spent window or a lock-out. Single probes go out, and once one is
// accepted the rate doubles each second. If the API soon closes again it probably
// has a short window, and the average rate between the two openings is tried.
//
// Replies to calls from before a cut say nothing about it.
type pace struct {
	rate      float64   // turns a second, as of since; 0: no limit
	since     time.Time // when the rate began to grow
	doubling  bool
	roundTrip time.Duration // of the refusal that caused the last cut

	cuts     int
	cutAt    time.Time
	unproven bool // no call has been accepted since the last cut
	untested int  // how many more cuts need no test

	lead int // of refusals over acceptances, since the last cut
	calm int // acceptances since the last refusal

	tests int // started so far
	test  test

	openedAt, averagedAt time.Time
	sinceOpened          int // acceptances

	lastTurn, lastFreshTurn time.Time
	freshRefusal            time.Time // the latest, while the API was open

	acceptedRate float64 // recent calls a second, as of acceptedAt
	acceptedAt   time.Time
}

type test struct {
	number            int // 0: none is running
	turnsLeft         int
	accepted, refused int
}

// The constants are tuned on the simulation in compare/battery_test.go.
const (
	testTurns, testPasses, testFails = 4, 2, 3

	longLead     = 8 // of refusals, which cuts the rate
	closingLead  = 3 // the same after a cut, which shows that the API is closed
	mostRefusals = 3 // in a row; after that a caller's resource may be locked

	cutFactor   = 0.85
	lowestRate  = 0.1
	initialRate = 3
	highestRate = 1e5 // above it, there is no limit

	// The rate is e times higher after one period, and e⁴ after two.
	growthPeriod, roundTripsInAPeriod = 30 * time.Second, 6

	shortWindow = 35 * time.Second
	fewCalls    = 5 // too few to take an average of
)

func (p *pace) closed() bool { return p.unproven && p.lead >= closingLead }

// probing reports whether p has more to learn from fresh callers than from others.
func (p *pace) probing() bool { return p.test.turnsLeft > 0 || p.closed() }

// current returns the rate at now, or +Inf if there is no limit.
func (p *pace) current(now time.Time) float64 {
	var growth float64
	switch age := float64(now.Sub(p.since)); {
	case p.rate == 0:
		return math.Inf(1)
	case p.unproven:
		return p.rate
	case p.doubling:
		growth = math.Exp2(age / float64(max(time.Second, p.roundTrip)))
	default:
		periods := age / float64(max(growthPeriod, scale(p.roundTrip, roundTripsInAPeriod)))
		growth = math.Exp(periods * periods)
	}
	if p.rate*growth > highestRate {
		p.rate = 0
		return math.Inf(1)
	}
	return p.rate * growth
}

// delay returns the time until c may have a turn, which may be negative.
func (p *pace) delay(now time.Time, c caller) time.Duration {
	if p.rate == 0 || p.test.turnsLeft > 0 && c.fresh() {
		return 0
	}
	gap := gapAt(p.current(now))
	if !p.closed() || c.last {
		return gap - now.Sub(p.lastTurn)
	}
	gap = scale(gap, math.Pow(4, float64(p.lead-closingLead+1)))
	if c.fresh() { // it must not wait behind the callers of a locked resource
		return min(gap, time.Second) - now.Sub(p.lastFreshTurn)
	}
	// Each refusal lengthens the caller's own pauses too, so a few are not probed often.
	spared := time.Duration(min(c.refusals, mostRefusals)) * time.Second
	return min(gap, max(spared, now.Sub(p.cutAt)/100), 10*time.Second) - now.Sub(p.lastTurn)
}

// arrive notes that c has found the queue empty. If it is back from a refusal, a
// Retry-After may have kept everyone away, and the rate has not grown meanwhile.
func (p *pace) arrive(now time.Time, c caller) {
	if !c.fresh() && c.refusals <= mostRefusals {
		p.since = now.Add(-max(p.lastTurn.Sub(p.since), 0))
	}
}

// heeds reports whether a refusal of c says anything of the rate. Refusals of the
// same callers again and again say only that their resources are locked.
func (p *pace) heeds(now time.Time, c caller) bool {
	return c.fresh() || p.rate > 0 && c.refusals <= mostRefusals && now.Sub(p.freshRefusal) < shortWindow
}

func (p *pace) give(u *turn) {
	u.cuts, p.lastTurn = p.cuts, u.at
	if !u.fresh() {
		return
	}
	p.lastFreshTurn = u.at
	if p.test.turnsLeft > 0 {
		p.test.turnsLeft--
		u.test = p.test.number
	}
}

func (p *pace) inTest(u turn) bool { return u.test != 0 && u.test == p.test.number }

func (p *pace) accepted(now time.Time, u turn) {
	p.acceptedRate, p.acceptedAt = p.recentRate(now)+1/p.memory(), now
	p.sinceOpened++
	if u.cuts != p.cuts {
		return
	}
	if p.unproven {
		if !u.fresh() {
			p.since = now
		}
		if p.closed() {
			p.reopen(now)
		}
		p.unproven, p.lead = false, 0
	}
	p.lead, p.calm = max(p.lead-1, 0), p.calm+1
	if p.inTest(u) {
		p.test.accepted++
	}
	if p.test.accepted == testPasses {
		p.test, p.rate, p.untested = test{}, 2*p.rate, 0
	}
}

func (p *pace) refused(now time.Time, u turn) {
	current := p.current(now)
	if u.cuts != p.cuts || !p.unproven && !p.heeds(now, u.caller) {
		return
	}
	if u.fresh() && !p.unproven {
		p.freshRefusal = now
	}
	// At a low rate, a lone refusal is more likely the work of another client.
	lone := current <= initialRate && p.calm > mostRefusals
	p.lead, p.calm = p.lead+1, 0
	if p.inTest(u) {
		p.test.refused++
	}
	switch {
	case p.unproven:
		if u.fresh() {
			p.since = now
		}
	case p.test.refused == testFails || p.lead == longLead:
		p.cut(now, u)
		p.untested = 2
	case p.test.number != 0 || u.test != 0 || lone: // no new test is called for
	case p.untested > 0 && u.fresh() && p.rate > 0 && current > p.rate/cutFactor && p.recentRate(now) > initialRate:
		p.cut(now, u)
		p.untested--
	default:
		p.tests++
		p.test = test{number: p.tests, turnsLeft: testTurns}
	}
}

// cut lowers the rate because u was refused.
func (p *pace) cut(now time.Time, u turn) {
	current, recent := p.current(now), p.recentRate(now)
	// Little is known of the quota if the rate was holding nobody back.
	p.doubling = current > 20*max(recent, lowestRate) || !u.fresh()
	if p.doubling {
		recent = max(recent, initialRate)
	}
	p.rate, p.since = max(cutFactor*min(current, recent), lowestRate), now
	p.cutAt, p.roundTrip, p.unproven, p.lead, p.test = now, now.Sub(u.at), true, 0, test{}
	p.cuts++
}

// reopen sets the rate for an API that was closed. The average is tried at most
// once a minute, since it is too low for an API that is merely up and down.
func (p *pace) reopen(now time.Time) {
	cycle := now.Sub(p.openedAt)
	p.doubling = cycle > shortWindow || p.sinceOpened < fewCalls || now.Sub(p.averagedAt) < time.Minute
	if !p.doubling {
		average := float64(p.sinceOpened) / max(cycle.Seconds(), 1)
		p.rate, p.since, p.averagedAt = max(cutFactor*average, lowestRate), now, now
	}
	p.openedAt, p.sinceOpened, p.untested = now, 0, 0
	p.acceptedRate = max(p.acceptedRate, p.rate/cutFactor) // the time closed says nothing of the quota
}

// startSlowly keeps a queue that something else was holding from going all at once.
func (p *pace) startSlowly(now time.Time) {
	p.rate, p.since, p.doubling = min(p.current(now), max(p.recentRate(now), initialRate)), now, true
}

// recentRate returns the calls a second that the API has lately accepted.
func (p *pace) recentRate(now time.Time) float64 {
	return p.acceptedRate * math.Exp(-now.Sub(p.acceptedAt).Seconds()/p.memory())
}

// memory returns how many seconds recentRate looks back: enough for ten turns.
func (p *pace) memory() float64 {
	if p.rate == 0 {
		return 2
	}
	return min(max(10/p.rate, 2), 30)
}

// gapAt returns the time between two turns at the given rate.
func gapAt(rate float64) time.Duration { return scale(time.Second, 1/rate) }

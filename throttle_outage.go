package wait

import "time"

// This file has a learner's outage state. To a Throttle, a spent window and a
// lock-out are outages too.

const (
	shortestProbeGap = time.Second
	longProbeGap     = 3 * time.Second
	longestProbeGap  = 10 * time.Second
	fewCallers       = 20

	// shortWindow is the longest time between the ends of two outages that is taken
	// for the window of a quota.
	shortWindow = 35 * time.Second
	fewCalls    = 5 // too few to take an average of
)

// outages is what a learner remembers of them.
type outages struct {
	retryAfter    time.Duration // of the last fresh probe of this one
	endedAt       time.Time     // when the last one ended
	acceptedSince int
	averagedAt    time.Time // when the end of one last set the rate
}

// probeDelay is delay during an outage.
func (l *learner) probeDelay(now time.Time, p priority, queued int) time.Duration {
	if p.fresh() { // it must not wait behind the callers of a locked resource
		gap := min(max(l.outages.retryAfter, shortestProbeGap), longProbeGap)
		return gap - now.Sub(l.lastFreshPermit)
	}
	gap := shortestProbeGap
	if queued < fewCallers {
		// Frequent probes would lengthen each caller's own backoff, and it would be late
		// for the next window. With many callers, they find a short window in time.
		gap = min(scale(gap, float64(p.refusals)), longProbeGap)
	}
	// An hourly quota may stay spent for most of the hour.
	gap = min(max(gap, now.Sub(l.decreasedAt)/100), longestProbeGap)
	return gap - now.Sub(l.lastPermit)
}

// endOutage sets the rate once a probe has been accepted.
//
// If the last outage ended only just before, the API probably has a short window,
// and the average rate between the two ends is tried. That is done at most once a
// minute, since it is too low for an API that is merely up and down.
func (l *learner) endOutage(now time.Time) {
	o := &l.outages
	cycle := now.Sub(o.endedAt)
	likeAWindow := cycle <= shortWindow && o.acceptedSince >= fewCalls
	l.state = stateDoubling
	if likeAWindow && now.Sub(o.averagedAt) >= time.Minute {
		average := float64(o.acceptedSince) / max(cycle.Seconds(), 1)
		l.state = stateSteady
		l.rate = max(decreaseFactor*average, lowestRate)
		l.rateAt = now
		o.averagedAt = now
	}
	o.endedAt = now
	o.acceptedSince = 0
	l.untested = 0
	// The outage says nothing of the quota, so it must not lower the next estimate.
	l.recent.value = max(l.recent.value, l.rate/decreaseFactor)
}

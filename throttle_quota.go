package wait

import (
	"slices"
	"time"
)

// A quota is what an API has reported of the calls that it will still accept.
type quota struct {
	latest       quotaReport   // unless that came out of order
	lastReported int           // the latest count, in order or not
	left         int           // the latest count, less the calls that it does not include
	capacity     int           // the highest count, which stands for the whole quota
	longestReset time.Duration // which stands for the length of its window

	// doubts counts the calls that were accepted when nothing remained, and whose
	// replies said so again.
	doubts   int
	jumpedAt time.Time // when a report last showed that the API has several quotas

	inFlight   []time.Time // when each call began, in order
	lastPermit time.Time
	lastPoll   time.Time
}

// A quotaReport is one call of SetQuota.
type quotaReport struct {
	remaining int
	reset     time.Duration // from at
	at        time.Time     // zero if there is no report
}

const (
	longestQuotaWait = 30 * time.Second
	jumpMemory       = 10 * time.Minute
	maxDoubts        = 5
)

func (r quotaReport) beforeReset(t time.Time) bool { return t.Sub(r.at) < r.reset }

func (q *quota) set(r quotaReport) {
	if !q.known(r.at) {
		q.capacity = 0
		q.longestReset = 0
	}
	q.lastReported = r.remaining
	if !q.outOfOrder(r) {
		q.latest = r
		q.capacity = max(q.capacity, r.remaining)
		q.longestReset = max(q.longestReset, r.reset)
	}
	q.left = q.latest.remaining - q.uncounted(r.at)
}

// outOfOrder reports whether r is from an earlier call than the latest report. With
// no permit and no reset since that one, nothing else explains a higher count.
func (q *quota) outOfOrder(r quotaReport) bool {
	nothingSince := q.lastPermit.Before(q.latest.at) && q.latest.beforeReset(r.at)
	return nothingSince && len(q.inFlight) > 0 && r.remaining > q.latest.remaining
}

// uncounted returns how many calls in flight the latest report may not include.
// Only those of the quota's current window matter. No reply says when that began,
// so it is taken to reach back by half the time to the reset.
func (q *quota) uncounted(now time.Time) int {
	older, _ := slices.BinarySearchFunc(q.inFlight, now.Add(-q.latest.reset/2), time.Time.Compare)
	// The call that brought the report is included in it, and is probably the oldest.
	return max(len(q.inFlight)-max(older, 1), 0)
}

// known reports whether there is a report, and it is not long out of date.
func (q *quota) known(now time.Time) bool {
	r := q.latest
	return !r.at.IsZero() && now.Sub(r.at) < saturatingAdd(r.reset, longestQuotaWait)
}

// trusted reports whether the reports are used. SetQuota's comment has the reasons.
func (q *quota) trusted(now time.Time) bool {
	contradicted := q.doubts >= maxDoubts
	severalQuotas := now.Sub(q.jumpedAt) < jumpMemory
	tooSmall := q.capacity+1 < 3 && q.longestReset <= 3*time.Second // a report leaves out its own call
	return q.known(now) && !contradicted && !severalQuotas && !tooSmall
}

// delay returns the time until a caller may have a permit, which may be negative.
func (q *quota) delay(now time.Time, p priority) time.Duration {
	reserve := 0
	if p.isPoll() {
		reserve = q.capacity / 5 // kept for other attempts
	}
	switch {
	case q.left > reserve || !q.trusted(now):
		return 0
	case q.left > 0:
		return q.pollDelay(now)
	default:
		return q.spentDelay(now)
	}
}

// pollDelay spreads what is left over the time to the reset.
func (q *quota) pollDelay(now time.Time) time.Duration {
	sincePoll := now.Sub(q.lastPoll)
	toReset := max(q.latest.reset-now.Sub(q.latest.at), 0)
	gap := saturatingAdd(sincePoll, toReset) / time.Duration(q.left+1)
	return min(gap, longestQuotaWait) - sincePoll
}

// spentDelay waits for the reset, but lets a call through now and then.
func (q *quota) spentDelay(now time.Time) time.Duration {
	r := q.latest
	from := r.at
	if q.lastPermit.After(from) {
		from = q.lastPermit
	}
	gap := r.reset - from.Sub(r.at)
	spentSinceReport := r.remaining > 0 || q.left < 0
	if gap <= 0 && spentSinceReport {
		gap = time.Second // until a reply says what the reset has brought
	}
	return min(gap, longestQuotaWait) - now.Sub(from)
}

func (q *quota) grant(p *permit) {
	p.quotaReport = q.latest
	p.quotaSpent = q.left <= 0 && q.trusted(p.at)
	q.left--
	q.inFlight = append(q.inFlight, p.at)
	q.lastPermit = p.at
	if p.isPoll() {
		q.lastPoll = p.at
	}
}

// release notes that the call of p is no longer in flight.
func (q *quota) release(p *permit) {
	i, found := slices.BinarySearchFunc(q.inFlight, p.at, time.Time.Compare)
	if found {
		q.inFlight = slices.Delete(q.inFlight, i, i+1)
	}
}

// refused records a refusal, and reports whether the quota accounts for it.
func (q *quota) refused(now time.Time) (explained bool) {
	explained = q.trusted(now) && q.latest.remaining == 0
	q.doubts = 0
	return explained
}

// accepted records a call that was not refused, and reports whether that has put
// an end to the use of the reports.
func (q *quota) accepted(now time.Time, p *permit) (dropped bool) {
	if q.jumped(now, p) {
		q.jumpedAt = now
	}
	if !p.quotaSpent {
		return false
	}
	before := p.quotaReport
	switch {
	case !q.reportedSince(p):
		q.latest = quotaReport{}
		return true
	case q.latest.remaining > 0:
		q.doubts = 0
	case before.remaining == 0 && before.beforeReset(p.at):
		q.doubts = maxDoubts
	case q.capacity == 0:
		q.doubts++
	default:
		// A sliding window that is kept full frees one call at a time, and so says
		// truthfully that nothing remains.
	}
	return q.doubts >= maxDoubts
}

// reportedSince reports whether a report has come since p was given. That holds
// for one out of order too, since the one that overtook it came after every permit.
func (q *quota) reportedSince(p *permit) bool { return !q.latest.at.Before(p.at) }

// jumped reports whether the reply to p has a higher count than the quota from
// before p can have refilled to. Then the two are about different quotas.
func (q *quota) jumped(now time.Time, p *permit) bool {
	before := p.quotaReport
	age := now.Sub(before.at)
	margin := 2*time.Second + 2*now.Sub(p.at) // a reset is rounded, and was on its way for some time
	if !q.reportedSince(p) || age > before.reset-margin {
		return false
	}
	refill := float64(max(q.capacity, q.lastReported)) * float64(age) / float64(before.reset)
	return float64(q.lastReported-before.remaining-len(q.inFlight)) > refill
}

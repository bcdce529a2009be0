package wait

import "time"

// A quota is what an API has said of the calls that it will still accept.
type quota struct {
	figure     // the latest, unless that was overtaken
	left   int // the figure, less the calls that it does not count
	most   int // the highest figure, which stands for the whole quota

	said     int       // the latest figure, overtaken or not
	jumpedAt time.Time // when a figure last showed that the API has several quotas

	// doubts counts the calls in a row that were accepted when nothing remained,
	// and said so again. Just after a reset that is no contradiction, since a
	// sliding window frees one call at a time. So there it takes several.
	doubts int

	inFlight int
	lastTurn time.Time
}

type figure struct {
	remaining int
	at        time.Time     // when it came; zero if there is none
	reset     time.Duration // from then
}

const (
	longestQuotaWait = 30 * time.Second
	jumpMemory       = 10 * time.Minute
	mostDoubts       = 5
)

func (q *quota) set(now time.Time, remaining int, reset time.Duration) {
	if !q.known(now) {
		q.most = 0
	}
	// With no turn since the last figure, a higher one is from an earlier call.
	overtaken := remaining > q.remaining && q.inFlight > 0 && q.lastTurn.Before(q.at) && now.Sub(q.at) < q.reset
	if !overtaken {
		q.figure, q.most = figure{remaining, now, reset}, max(q.most, remaining)
	}
	q.said = remaining
	q.left = q.remaining - max(q.inFlight-1, 0) // the call that brought the figure is counted in it
}

// known reports whether there is a figure, and it is not long out of date.
func (q *quota) known(now time.Time) bool {
	return !q.at.IsZero() && now.Sub(q.at) < add(q.reset, longestQuotaWait)
}

func (q *quota) believed(now time.Time) bool {
	return q.doubts < mostDoubts && q.known(now) && now.Sub(q.jumpedAt) >= jumpMemory
}

// toldSince reports whether a figure has come since u was given. That holds for
// an overtaken one too, since the figure that overtook it came after every turn.
func (q *quota) toldSince(u turn) bool { return !q.at.Before(u.at) }

// jumped reports whether the reply to u has a higher figure than the quota from
// before u can have refilled to. Then the two are about different quotas.
func (q *quota) jumped(now time.Time, u turn) bool {
	before, age := u.figure, now.Sub(u.figure.at)
	margin := 2*time.Second + 2*now.Sub(u.at) // a reset is rounded, and was on its way for some time
	if !q.toldSince(u) || age > before.reset-margin {
		return false
	}
	refill := float64(max(q.most, q.said)) * float64(age) / float64(before.reset)
	return float64(q.said-before.remaining-q.inFlight) > refill
}

// delay returns the time until c may have a turn, which may be negative.
func (q *quota) delay(now time.Time, c caller) time.Duration {
	poll := c.later && !c.last
	if !q.believed(now) || q.left > q.most/5 || q.left > 0 && !poll {
		return 0
	}
	from := q.at
	if q.lastTurn.After(from) {
		from = q.lastTurn
	}
	toReset := q.reset - from.Sub(q.at)
	gap := toReset / time.Duration(max(q.left, 0)+1)
	if toReset <= 0 && q.left < min(q.remaining, 1) {
		gap = time.Second // until a reply says what the reset has brought
	}
	return min(gap, longestQuotaWait) - now.Sub(from)
}

func (q *quota) give(u *turn) {
	if q.believed(u.at) && q.left <= 0 {
		u.doubts = 1
		if u.at.Sub(q.at) < q.reset && q.remaining == 0 {
			u.doubts = mostDoubts
		}
	}
	u.figure = q.figure
	q.left--
	q.inFlight++
	q.lastTurn = u.at
}

// ended notes that a turn is no longer in flight.
func (q *quota) ended() { q.inFlight = max(q.inFlight-1, 0) }

// refused records a refusal, and reports whether the figures account for it.
func (q *quota) refused(now time.Time) (explained bool) {
	explained = q.believed(now) && q.remaining == 0
	q.doubts = 0
	return explained
}

// accepted records a call that was not refused, and reports whether it has put
// an end to the use of the figures.
func (q *quota) accepted(now time.Time, u turn) (ended bool) {
	if q.jumped(now, u) {
		q.jumpedAt = now
	}
	switch {
	case u.doubts == 0:
		return false
	case !q.toldSince(u): // its reply had no figure
		q.at = time.Time{}
		return true
	case q.remaining > 0:
		q.doubts = 0
		return false
	default:
		q.doubts += u.doubts
		return q.doubts >= mostDoubts
	}
}

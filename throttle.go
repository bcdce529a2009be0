package wait

import (
	"sync"
	"time"
)

// A Throttle paces all the waits that call one API. Waits that each back off
// alone still swamp a shared quota. Those that share a Throttle queue for their
// attempts, at a rate that it learns from the API's refusals.
//
// A refusal is an error marked [Throttled] or [RetryAfter]. Many refusals have
// nothing to do with the rate, so the Throttle slows nobody until it has seen
// the API refuse several callers at once. If a lower rate does not stop the
// refusals, it stops pacing for a while. While the API refuses everything, it
// lets single calls through, 1 to 10 seconds apart. A RetryAfter holds only the
// wait that got it.
//
// Polls, which are attempts that follow one that worked, alternate in the queue
// with all other attempts, so that new work does not wait behind a crowd of polls.
// New work keeps that priority for three refusals. A wait's last attempt goes to
// the front. Time in the queue counts toward Policy.Timeout, so a wait can time
// out there. Nothing is held during an attempt, so nested waits cannot deadlock.
//
// A Throttle belongs on whatever makes the call: a [Policy], or a [Batch] and
// then not its waiters' Policy. The zero value is ready to use, costs no delay
// while the API keeps up, and has no goroutine. Do not copy it after first use.
type Throttle struct {
	// MaxRate is the most attempts a second. 0 means no limit until the API
	// pushes back. Set it before first use.
	MaxRate float64

	mu         sync.Mutex
	now        time.Time // the latest reading of the clock
	lastPermit time.Time
	queue      queue
	learner    learner
	quota      *quota // a pointer, since its slice would make Throttle incomparable
	refusal    error  // the latest
}

// SetQuota tells t what the API's latest reply said of its quota, as in the
// headers X-RateLimit-Remaining and X-RateLimit-Reset. Call it from the attempt
// that got the reply. It does nothing if t is nil or a value is negative.
//
// reset is the time until the end of a window, until a bucket is full, or until
// the oldest call expires. It may be rounded, and replies may come out of order.
//
// Polls then spend four fifths of the quota freely, and the rest is spread over
// the time to the reset. Other attempts wait only when nothing remains, so a job
// that fits the quota is not slowed. One attempt goes at least every 30 seconds,
// so that a wrong report corrects itself.
//
// The reports are ignored:
//
//   - if the API accepts a call before the reset and again says that nothing
//     remains, or keeps accepting calls and has never said anything else, until it
//     refuses a call
//   - for ten minutes after the count has jumped up before its reset, since the API
//     then has several quotas
//   - for a quota of under three calls that resets within 3 seconds, since whole
//     seconds hide its rate
func (t *Throttle) SetQuota(remaining int, reset time.Duration) {
	if t == nil || remaining < 0 || reset < 0 {
		return
	}
	t.lock()
	defer t.mu.Unlock()
	t.quota.set(quotaReport{remaining: remaining, reset: reset, at: t.now})
	t.wakeNext()
}

// validate checks t, which may be nil, as the Throttle field of owner.
func (t *Throttle) validate(owner string) error {
	if t != nil && !(t.MaxRate >= 0) {
		return invalid(owner+".Throttle.MaxRate", "must be 0 or more")
	}
	return nil
}

// lock locks t and brings it up to the present. If the clock has gone back, as it
// does between two synctest bubbles that share a Throttle, t forgets what it has
// learned.
func (t *Throttle) lock() {
	t.mu.Lock()
	now := time.Now()
	isFirstUse := t.quota == nil
	if isFirstUse || now.Before(t.now) {
		t.lastPermit = time.Time{}
		t.learner = learner{}
		t.quota = new(quota)
		t.refusal = nil
	}
	t.now = now
	t.learner.advance(now)
}

// latestRefusal returns the text of the latest refusal, if there has been one.
func (t *Throttle) latestRefusal() string {
	t.mu.Lock()
	refusal := t.refusal
	t.mu.Unlock()
	return textOf(refusal)
}

// A priority is what a Throttle needs to know of the caller that asks for a permit.
type priority struct {
	later    bool // its last attempt worked, or it is no longer new work for other reasons
	last     bool // it will have no other attempt
	refusals int  // how many of its attempts in a row the API has refused
}

// maxRefusals is how often in a row a caller may be refused before its resource is
// taken to be locked.
const maxRefusals = 3

// fresh reports whether the caller's last attempt, if any, was not refused.
func (p priority) fresh() bool { return p.refusals == 0 }

func (p priority) isPoll() bool { return p.later && p.fresh() && !p.last }

// after returns the priority that follows an attempt that returned err.
func (p priority) after(err error) priority {
	if markOf(err).refusal() {
		return priority{later: p.later || p.refusals >= maxRefusals, refusals: p.refusals + 1}
	}
	return priority{later: err == nil}
}

// A permit allows one attempt. The zero value is that of no Throttle.
type permit struct {
	priority
	throttle *Throttle
	asked    time.Time
	at       time.Time // when it was given

	decreases int // how many the learner had made
	test      int // the number of the learner's test that the attempt is part of, or 0

	quotaReport quotaReport // the latest, when the permit was given
	quotaSpent  bool        // no call was thought to remain
}

// delay returns the time until a caller may have a permit.
func (t *Throttle) delay(p priority) time.Duration {
	left := max(t.learner.delay(t.now, p, t.queue.len()), t.quota.delay(t.now, p), 0)
	if t.MaxRate > 0 {
		left = max(left, gapAt(t.MaxRate)-t.now.Sub(t.lastPermit))
	}
	return left
}

// gapAt returns the time between two permits at the given rate.
func gapAt(rate float64) time.Duration { return scale(time.Second, 1/rate) }

func (t *Throttle) grant(p priority, asked time.Time) permit {
	granted := permit{priority: p, throttle: t, asked: asked, at: t.now}
	t.lastPermit = t.now
	t.queue.laterIsNext = !p.later
	t.learner.grant(&granted)
	t.quota.grant(&granted)
	return granted
}

// report tells the Throttle, if there is one, how the attempt ended.
func (p *permit) report(err error) {
	t := p.throttle
	if t == nil {
		return
	}
	m := markOf(err)
	t.lock()
	defer t.mu.Unlock()
	t.quota.release(p)
	if m.refusal() {
		t.refusal = err
		// The learner would otherwise start slowly after a reset that was announced.
		explained := t.quota.refused(t.now)
		if !explained {
			t.learner.refused(t.now, p, m.delay)
		}
	} else {
		t.learner.accepted(t.now, p)
		dropped := t.quota.accepted(t.now, p)
		if dropped {
			t.learner.slowStart(t.now)
		}
	}
	t.wakeNext()
}

// release tells the Throttle, if there is one, that no attempt was made.
func (p *permit) release() {
	if t := p.throttle; t != nil {
		t.lock()
		defer t.mu.Unlock()
		t.quota.release(p)
	}
}

package wait

import (
	"cmp"
	"container/list"
	"math"
	"sync"
	"time"
)

// A Throttle paces all the waits that call one API. Waits that each back off
// alone still swamp a shared quota; those that share a Throttle take turns, at
// a rate that it learns from the API's refusals. It delays attempts, and never
// fails one.
//
// A refusal is an error marked [Throttled] or [RetryAfter]. When more than a
// few per cent of recent attempts are refused the rate is cut, and it grows
// again with time. A RetryAfter also holds every turn until it has passed, for
// at most 5 minutes.
//
// Turns are first come, first served, and are not held during the attempt, so
// nested waits cannot deadlock. A wait's last attempt goes to the front of the
// queue, but never into a hold. Time in the queue counts toward Policy.Timeout.
//
// A Throttle belongs on whatever makes the call: a [Policy], or a [Batch] and
// then not its waiters' Policy. The zero value is ready to use, costs no delay
// while the API keeps up, and has no goroutine. Do not copy it after first use.
type Throttle struct {
	// MaxRate is the most attempts a second. 0 means no limit until the API
	// pushes back. Set it before first use.
	MaxRate float64

	mu            sync.Mutex
	last, waiting list.List // of *ticket: last attempts, and behind them the rest
	pace          pace
}

// validate checks t, which may be nil, as the Throttle field of owner.
func (t *Throttle) validate(owner string) error {
	if t != nil && !(t.MaxRate >= 0) {
		return invalid(owner+".Throttle.MaxRate", "must be 0 or more")
	}
	return nil
}

// A ticket is a place in the queue. Whoever has the first keeps the time.
type ticket struct {
	in    *list.List
	place *list.Element
	first chan struct{} // signals that the ticket may have become the first
}

// A turn allows one attempt. The zero value is that of no Throttle.
type turn struct {
	throttle *Throttle
	cuts     int // the pace's count when the turn was given
}

// take waits for a turn for r, and reports whether it got one. The attempt is
// r's last from the moment lastFrom. It gives up if r's context ends, or if a
// hold is in force from the moment timeout. A nil t never waits.
func (t *Throttle) take(r *run, lastFrom, timeout time.Duration) (taken turn, ok bool) {
	if t == nil {
		return turn{}, true
	}
	taken, tk := t.enter()
	if tk == nil {
		return taken, true
	}
	defer t.leave(tk)
	entered := r.elapsed()
	queue := run{ctx: r.ctx, wake: tk.first}
	r.ended = queue.loop(pause{}, func() outcome {
		var left time.Duration
		now := r.elapsed()
		taken, left = t.advance(tk, now >= lastFrom)
		if ok = left == 0; ok || now >= timeout && t.held() > 0 {
			return outcome{final: true}
		}
		for _, moment := range [...]time.Duration{lastFrom, timeout} {
			if moment > now && moment < maxDuration {
				left = min(left, moment-now)
			}
		}
		if left == maxDuration {
			return outcome{next: pause{kind: indefinite}}
		}
		return outcome{next: pause{length: left}}
	})
	r.event.Queued = r.elapsed() - entered
	return taken, ok
}

// enter returns a turn if one is free now, and otherwise a ticket.
func (t *Throttle) enter() (turn, *ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.front() == nil && t.pace.take(time.Now(), t.MaxRate) == 0 {
		return turn{t, t.pace.cuts}, nil
	}
	tk := &ticket{in: &t.waiting, first: make(chan struct{}, 1)}
	tk.place = tk.in.PushBack(tk)
	return turn{}, tk
}

// advance returns a turn for tk and 0, or else the time until it should ask
// again: maxDuration, unless it is the first.
func (t *Throttle) advance(tk *ticket, last bool) (turn, time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if last && tk.in != &t.last {
		tk.in.Remove(tk.place)
		tk.in, tk.place = &t.last, t.last.PushBack(tk)
	}
	if t.front() != tk {
		return turn{}, maxDuration
	}
	return turn{t, t.pace.cuts}, t.pace.take(time.Now(), t.MaxRate)
}

func (t *Throttle) leave(tk *ticket) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tk.in.Remove(tk.place)
	if next := t.front(); next != nil && len(next.first) == 0 {
		next.first <- struct{}{}
	}
}

func (t *Throttle) front() *ticket {
	if e := cmp.Or(t.last.Front(), t.waiting.Front()); e != nil {
		return e.Value.(*ticket)
	}
	return nil
}

// held returns what is left of a hold. A nil t has none.
func (t *Throttle) held() time.Duration {
	if t == nil {
		return 0
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.pace.sync(now)
	return max(t.pace.heldUntil.Sub(now), 0)
}

func (t *Throttle) latestRefusal() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.pace.refusal
}

// report tells the Throttle, if there is one, how r's attempt ended.
func (u turn) report(r *run, err error) {
	if u.throttle != nil {
		u.throttle.report(r, u.cuts, err)
	}
}

func (t *Throttle) report(r *run, cuts int, err error) {
	m, refusal := markOf(err), consume(err)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !m.refusal() {
		t.pace.accepted(time.Now())
		return
	}
	t.pace.refusal = refusal
	t.pace.refused(time.Now(), r.capped(min(m.delay, maxHold)), cuts != t.pace.cuts)
}

// A pace is what a Throttle has learned of its API.
//
// Too many refusals cut the rate to a little under what the API has been
// accepting. From there it grows slowly at first, since the quota is probably
// near, and then ever faster, since it may have been lifted. The first cut is
// only a guess, so after that one the rate doubles each second.
type pace struct {
	rate    float64   // turns a second, as of since; 0: no limit
	since   time.Time // the last cut, or the end of its hold
	guessed bool      // that cut was the first
	cuts    int

	lastTurn  time.Time
	heldUntil time.Time
	refusal   error // the latest

	refusedShare float64 // of recent attempts
	acceptedRate float64 // recent attempts a second, as of acceptedAt
	acceptedAt   time.Time
}

// The constants are tuned on the simulation in compare/badday_test.go.
const (
	maxHold = 5 * time.Minute

	shareWeight = 1.0 / 64        // of each attempt in refusedShare
	shareLimit  = 0.05            // above it, refusals are no longer strays
	rateMemory  = 2 * time.Second // how far back acceptedRate looks
	cutFactor   = 0.9

	// The rate is e times higher after one period, and e⁴ after two. Each cycle
	// ends in refusals, so at a low rate the period is long enough for many turns.
	shortestPeriod, longestPeriod = 15, 60 // seconds
	turnsInAPeriod                = 70

	lowestRate  = 0.1
	initialRate = 3
	highestRate = 1e5 // above it, there is no limit
)

// sync forgets everything if the clock has gone back, as it does between two
// synctest bubbles that share a Throttle.
func (p *pace) sync(now time.Time) {
	if now.Before(p.lastTurn) {
		*p = pace{}
	}
}

// current returns the rate at now, or +Inf if there is no limit.
func (p *pace) current(now time.Time) float64 {
	if p.rate == 0 {
		return math.Inf(1)
	}
	age := max(now.Sub(p.since), 0).Seconds()
	periods := age / min(max(turnsInAPeriod/p.rate, shortestPeriod), longestPeriod)
	growth := math.Exp(periods * periods)
	if p.guessed {
		growth = math.Exp2(age)
	}
	if p.rate*growth > highestRate {
		p.rate, p.refusal = 0, nil
		return math.Inf(1)
	}
	return p.rate * growth
}

// take uses up a turn and returns 0, or returns the time until one is due.
func (p *pace) take(now time.Time, maxRate float64) time.Duration {
	p.sync(now)
	rate := p.current(now)
	if maxRate > 0 {
		rate = min(rate, maxRate)
	}
	left := max(scale(time.Second, 1/rate)-now.Sub(p.lastTurn), p.heldUntil.Sub(now), 0)
	if left == 0 {
		p.lastTurn = now
	}
	return left
}

func (p *pace) accepted(now time.Time) {
	p.refusedShare -= p.refusedShare * shareWeight
	p.acceptedRate, p.acceptedAt = p.recentRate(now)+1/rateMemory.Seconds(), now
}

func (p *pace) recentRate(now time.Time) float64 {
	return p.acceptedRate * math.Exp(-max(now.Sub(p.acceptedAt), 0).Seconds()/rateMemory.Seconds())
}

// refused records a refusal. A stale one, of a call that was in flight at the
// last cut, says nothing of the rate since.
func (p *pace) refused(now time.Time, hold time.Duration, stale bool) {
	if !stale {
		if p.refusedShare += (1 - p.refusedShare) * shareWeight; hold > 0 || p.refusedShare > shareLimit {
			p.cut(now, hold > 0)
		}
	}
	if until := now.Add(hold); hold > 0 && until.After(p.heldUntil) {
		p.heldUntil, p.since = until, until
	}
}

func (p *pace) cut(now time.Time, hold bool) {
	current := p.current(now)
	p.guessed = math.IsInf(current, 1)
	p.rate = max(cutFactor*min(current, max(p.recentRate(now), initialRate)), lowestRate)
	if p.guessed && hold {
		p.rate = initialRate
	}
	p.since, p.refusedShare = now, min(p.refusedShare, shareLimit)
	p.cuts++
}

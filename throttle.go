package wait

import (
	"container/list"
	"sync"
	"time"
)

// A Throttle paces all the waits that call one API. Waits that each back off
// alone still swamp a shared quota. Those that share a Throttle take turns, at
// a rate that it learns from the API's refusals. It delays attempts, and never
// fails one.
//
// A refusal is an error marked [Throttled] or [RetryAfter]. Many refusals have
// nothing to do with the rate, so the Throttle slows nobody until it has seen
// the API refuse several callers at once. While the API refuses everything, it
// lets single calls through, 1 to 10 seconds apart. A RetryAfter holds only the
// wait that got it.
//
// First attempts and later ones take turns in alternation, each in order of
// arrival, so that new work does not queue behind a crowd of polls. A first
// attempt that is refused counts as first for three more tries. A wait's last
// attempt goes to the front. Time in the queue counts toward Policy.Timeout. A
// turn is not held during the attempt, so nested waits cannot deadlock.
//
// A Throttle belongs on whatever makes the call: a [Policy], or a [Batch] and
// then not its waiters' Policy. The zero value is ready to use, costs no delay
// while the API keeps up, and has no goroutine. Do not copy it after first use.
type Throttle struct {
	// MaxRate is the most attempts a second. 0 means no limit until the API
	// pushes back. Set it before first use.
	MaxRate float64

	mu        sync.Mutex
	lines     [lineCount]list.List // of *ticket
	tickets   int                  // handed out so far
	laterNext bool                 // the last turn went to a first attempt
	now       time.Time            // the latest reading of the clock
	lastTurn  time.Time
	pace      pace
	quota     quota
	refusal   error // the latest
}

// SetQuota tells t what the API's latest reply said of its quota, as in the
// headers X-RateLimit-Remaining and X-RateLimit-Reset. Call it from the attempt
// that got the reply. It does nothing if t is nil or a value is negative.
//
// reset is the time until the end of a window, until a bucket is full, or until
// the oldest call expires. It may be rounded, and replies may come out of order.
//
// First attempts then wait only when nothing remains, so a job that fits the
// quota is not slowed. Later attempts are polls: they spend four fifths of the
// quota freely, and the rest is spread over the time to the reset. One turn is
// given at least every 30 seconds, so that a wrong figure corrects itself. If
// the API accepts such a call and again says that nothing remains, its figures
// are ignored until it refuses one. They are also ignored for ten minutes after one
// has jumped up before its reset, since the API then has several quotas.
func (t *Throttle) SetQuota(remaining int, reset time.Duration) {
	if t == nil || remaining < 0 || reset < 0 {
		return
	}
	t.lock()
	defer t.mu.Unlock()
	t.quota.set(t.now, remaining, reset)
	t.wakeNext()
}

// validate checks t, which may be nil, as the Throttle field of owner.
func (t *Throttle) validate(owner string) error {
	if t != nil && !(t.MaxRate >= 0) {
		return invalid(owner+".Throttle.MaxRate", "must be 0 or more")
	}
	return nil
}

// lock locks t and reads the clock. If that has gone back, as it does between
// two synctest bubbles that share a Throttle, t forgets what it has learned.
func (t *Throttle) lock() {
	t.mu.Lock()
	now := time.Now()
	if now.Before(t.now) {
		t.lastTurn, t.pace, t.quota, t.refusal = time.Time{}, pace{}, quota{}, nil
	}
	t.now = now
}

// A caller is what a Throttle needs to know of whoever asks for a turn.
type caller struct {
	later    bool // it has had its first attempt, which takes a few tries if it is refused
	last     bool // it will have no other
	refusals int  // how many of its attempts in a row the API has refused
}

func (c caller) fresh() bool { return c.refusals == 0 }

// A turn allows one attempt. The zero value is that of no Throttle.
type turn struct {
	caller
	throttle *Throttle
	at       time.Time
	cuts     int    // how many cuts the pace had made
	test     int    // the number of the test that the turn is part of, or 0
	figure   figure // of the quota, when the turn was given
	doubts   int    // what it adds to those of the quota if it is accepted; 0 unless that was spent
}

// The queue has one line for each kind of caller.
const (
	firstLine = iota
	refusedFirstLine
	laterLine
	refusedLaterLine
	lastLine
	lineCount
)

func (c caller) line() int {
	switch {
	case c.last:
		return lastLine
	case c.later && c.fresh():
		return laterLine
	case c.later:
		return refusedLaterLine
	case c.fresh():
		return firstLine
	default:
		return refusedFirstLine
	}
}

// A ticket is a place in the queue. The ticket that is next owns the timer.
type ticket struct {
	caller
	number int
	place  *list.Element
	wake   chan struct{} // signals that the ticket may be next
}

// take waits for a turn for c, whose attempt is its last from the moment
// lastFrom of r. It reports false if r's context ends first. A nil t never waits.
func (t *Throttle) take(r *run, c caller, lastFrom time.Duration) (taken turn, ok bool) {
	if t == nil {
		return turn{}, true
	}
	taken, tk := t.enter(c)
	if tk == nil {
		return taken, true
	}
	entered := r.elapsed()
	queue := run{ctx: r.ctx, wake: tk.wake}
	r.ended = queue.loop(pause{}, func() outcome {
		var left time.Duration
		now := r.elapsed()
		taken, left = t.advance(tk, now >= lastFrom)
		if now < lastFrom && lastFrom < maxDuration {
			left = min(left, lastFrom-now)
		}
		if left == maxDuration {
			return outcome{next: pause{kind: indefinite}}
		}
		return outcome{next: pause{length: left}, final: left == 0}
	})
	r.event.Queued = r.elapsed() - entered
	if r.ended != nil {
		t.leave(tk)
	}
	return taken, r.ended == nil
}

// enter returns a turn if one is free now, and otherwise a ticket.
func (t *Throttle) enter(c caller) (turn, *ticket) {
	t.lock()
	defer t.mu.Unlock()
	if next, _ := t.next(); next == nil {
		t.pace.arrive(t.now, c)
		if t.delay(c) == 0 {
			return t.give(c), nil
		}
	}
	t.tickets++
	tk := &ticket{caller: c, number: t.tickets, wake: make(chan struct{}, 1)}
	tk.place = t.lines[c.line()].PushBack(tk)
	return turn{}, tk
}

// advance gives tk its turn and returns 0, or else returns the time until it
// should ask again. That is maxDuration unless it is next.
func (t *Throttle) advance(tk *ticket, last bool) (turn, time.Duration) {
	t.lock()
	defer t.mu.Unlock()
	if last && !tk.last {
		t.lines[tk.line()].Remove(tk.place)
		tk.last, tk.place = true, t.lines[lastLine].PushBack(tk)
	}
	next, left := t.next()
	switch {
	case next != tk:
		t.wakeNext()
		return turn{}, maxDuration
	case left > 0:
		return turn{}, left
	}
	t.lines[tk.line()].Remove(tk.place)
	taken := t.give(tk.caller)
	t.wakeNext()
	return taken, 0
}

func (t *Throttle) leave(tk *ticket) {
	t.lock()
	defer t.mu.Unlock()
	t.lines[tk.line()].Remove(tk.place)
	t.wakeNext()
}

// next returns the ticket whose turn is due soonest, or nil, and the time until then.
func (t *Throttle) next() (next *ticket, left time.Duration) {
	for i := range t.lines {
		front := t.lines[i].Front()
		if i == firstLine && t.pace.closed() {
			front = t.lines[i].Back() // the newest is the least like those that were refused
		}
		if front != nil {
			tk := front.Value.(*ticket)
			if d := t.delay(tk.caller); next == nil || d < left || d == left && t.precedes(tk, next) {
				next, left = tk, d
			}
		}
	}
	return next, left
}

// precedes orders two tickets of different lines that are due at the same moment.
func (t *Throttle) precedes(a, b *ticket) bool {
	switch {
	case a.last != b.last:
		return a.last
	case t.pace.probing() && a.refusals != b.refusals:
		return a.refusals < b.refusals
	case a.later != b.later:
		return a.later == t.laterNext
	default:
		return a.number < b.number
	}
}

func (t *Throttle) wakeNext() {
	if next, _ := t.next(); next != nil && len(next.wake) == 0 {
		next.wake <- struct{}{}
	}
}

// delay returns the time until c may have a turn.
func (t *Throttle) delay(c caller) time.Duration {
	left := max(t.pace.delay(t.now, c), t.quota.delay(t.now, c), 0)
	if t.MaxRate > 0 {
		left = max(left, gapAt(t.MaxRate)-t.now.Sub(t.lastTurn))
	}
	return left
}

func (t *Throttle) give(c caller) turn {
	u := turn{caller: c, throttle: t, at: t.now}
	t.lastTurn, t.laterNext = t.now, !c.later
	t.pace.give(&u)
	t.quota.give(&u)
	return u
}

// report tells the Throttle, if there is one, how the attempt ended. It returns
// the caller as it will ask for its next turn.
func (u turn) report(err error) caller {
	t := u.throttle
	if t == nil {
		return caller{}
	}
	refused := markOf(err).refusal()
	t.lock()
	defer t.mu.Unlock()
	defer t.wakeNext()
	t.quota.ended()
	if refused {
		t.refusal = err
		explained := t.quota.refused(t.now)
		if !explained {
			t.pace.refused(t.now, u)
		}
		return caller{later: u.later || u.refusals >= mostRefusals, refusals: u.refusals + 1}
	}
	t.pace.accepted(t.now, u)
	figuresEnded := t.quota.accepted(t.now, u)
	if figuresEnded {
		t.pace.startSlowly(t.now)
	}
	return caller{later: true}
}

// forgo tells the Throttle, if there is one, that no attempt was made.
func (u turn) forgo() {
	if t := u.throttle; t != nil {
		t.lock()
		defer t.mu.Unlock()
		t.quota.ended()
	}
}

func (t *Throttle) latestRefusal() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.refusal
}

package wait

import (
	"container/list"
	"time"
)

// queuedEventPeriod is how often a wait in the queue sends an Event.
const queuedEventPeriod = 30 * time.Second

// A queue holds the callers who wait for a Throttle. The delay depends on the
// class of a caller, so each class has its own list, in order of arrival.
type queue struct {
	classes     [classCount]list.List // of *queueEntry
	arrivals    int
	laterIsNext bool // the last permit went to new work
}

const (
	classNew = iota
	classNewRefused
	classPoll
	classLaterRefused
	classLast
	classCount
)

func (p priority) class() int {
	switch {
	case p.last:
		return classLast
	case p.isPoll():
		return classPoll
	case p.later:
		return classLaterRefused
	case p.fresh():
		return classNew
	default:
		return classNewRefused
	}
}

// A queueEntry is one caller in the queue. Only the entry that is next keeps time.
type queueEntry struct {
	priority
	asked   time.Time
	arrival int // orders those who asked at the same moment
	element *list.Element
	wake    chan struct{} // signals that the entry may be next
}

func (q *queue) push(e *queueEntry) { e.element = q.classes[e.class()].PushBack(e) }

func (q *queue) remove(e *queueEntry) { q.classes[e.class()].Remove(e.element) }

func (q *queue) len() (n int) {
	for class := range q.classes {
		n += q.classes[class].Len()
	}
	return n
}

// acquire waits for a permit. From the moment lastFrom of r, the attempt is the
// caller's last. It reports false if r's context ends first.
func (t *Throttle) acquire(r *run, p priority, lastFrom time.Duration) (permit, bool) {
	granted, entry := t.enqueue(p)
	if entry == nil {
		return granted, true
	}
	defer t.dequeue(entry)

	entered := r.elapsed()
	nextEvent := maxDuration
	if r.observed() {
		nextEvent = entered + queuedEventPeriod
	}
	for {
		now := r.elapsed()
		r.event.Queued = now - entered
		if r.contextEnded() {
			return permit{}, false
		}
		granted, left := t.tryAcquire(entry, now >= lastFrom)
		if left == 0 {
			return granted, true
		}
		if now >= nextEvent {
			nextEvent = now + queuedEventPeriod
			r.reportQueued(t.latestRefusal())
			continue
		}
		until := nextEvent
		if now < lastFrom {
			until = min(until, lastFrom)
		}
		if until < maxDuration {
			left = min(left, until-now)
		}
		r.sleep(left, entry.wake)
	}
}

// enqueue returns a permit if one is free now, and otherwise an entry in the queue.
func (t *Throttle) enqueue(p priority) (permit, *queueEntry) {
	t.lock()
	defer t.mu.Unlock()
	if next, _ := t.next(); next == nil && t.delay(p) == 0 {
		return t.grant(p, t.now), nil
	}
	t.queue.arrivals++
	e := &queueEntry{priority: p, asked: t.now, arrival: t.queue.arrivals, wake: make(chan struct{}, 1)}
	t.queue.push(e)
	return permit{}, e
}

// tryAcquire gives e its permit and returns 0, or else returns the time until it
// should try again. That is maxDuration unless e is next.
func (t *Throttle) tryAcquire(e *queueEntry, last bool) (permit, time.Duration) {
	t.lock()
	defer t.mu.Unlock()
	if last && !e.last {
		t.queue.remove(e)
		e.last = true
		t.queue.push(e)
	}
	next, left := t.next()
	switch {
	case next != e:
		notify(next.wake)
		return permit{}, maxDuration
	case left > 0:
		return permit{}, left
	}
	t.queue.remove(e)
	return t.grant(e.priority, e.asked), 0
}

// dequeue sees that e is out of the queue, and lets the next entry keep time.
func (t *Throttle) dequeue(e *queueEntry) {
	t.lock()
	defer t.mu.Unlock()
	t.queue.remove(e)
	t.wakeNext()
}

func (t *Throttle) wakeNext() {
	if next, _ := t.next(); next != nil {
		notify(next.wake)
	}
}

// next returns the entry whose permit is due soonest, or nil, and the time until then.
func (t *Throttle) next() (next *queueEntry, left time.Duration) {
	for class := range t.queue.classes {
		element := t.queue.classes[class].Front()
		if class == classNew && t.learner.state == stateOutage {
			// The newest caller is the least likely to want the resources that were refused.
			element = t.queue.classes[class].Back()
		}
		if element == nil {
			continue
		}
		e := element.Value.(*queueEntry)
		d := t.delay(e.priority)
		if next == nil || d < left || d == left && t.precedes(e, next) {
			next = e
			left = d
		}
	}
	return next, left
}

// precedes orders two entries of different classes that are due at the same moment.
func (t *Throttle) precedes(a, b *queueEntry) bool {
	switch {
	case a.last != b.last:
		return a.last
	case a.later != b.later:
		return a.later == t.queue.laterIsNext
	default:
		return a.arrival < b.arrival
	}
}

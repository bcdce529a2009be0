package wait

import (
	"maps"
	"math"
	"slices"
	"time"
)

// A ledger holds one owner's outstanding ids. They are linked in order of age,
// so that no operation has to search for the oldest.
type ledger struct {
	ids            map[string]*debt
	oldest, newest *debt
}

// A debt is the outstanding count of one id.
type debt struct {
	count        int
	since        time.Time
	older, newer *debt
}

// open adds id, which must not be outstanding.
func (l *ledger) open(id string, count int, now time.Time) {
	if l.ids == nil {
		l.ids = make(map[string]*debt)
	}
	d := &debt{count: count}
	l.ids[id] = d
	l.link(d, now)
}

// raise adds n to d, up to the largest int.
func (d *debt) raise(n int) { d.count += min(n, math.MaxInt-d.count) }

// renew makes d the youngest.
func (l *ledger) renew(d *debt, now time.Time) {
	l.unlink(d)
	l.link(d, now)
}

// settle takes n off id, and drops it if nothing is left.
func (l *ledger) settle(id string, n int) {
	d := l.ids[id]
	if d == nil {
		return
	}
	if d.count -= n; d.count <= 0 {
		l.unlink(d)
		delete(l.ids, id)
	}
}

func (l *ledger) sorted() []string { return slices.Sorted(maps.Keys(l.ids)) }

func (l *ledger) link(d *debt, now time.Time) {
	d.since, d.older, d.newer = now, l.newest, nil
	if l.newest == nil {
		l.oldest = d
	} else {
		l.newest.newer = d
	}
	l.newest = d
}

func (l *ledger) unlink(d *debt) {
	if d.older == nil {
		l.oldest = d.newer
	} else {
		d.older.newer = d.newer
	}
	if d.newer == nil {
		l.newest = d.older
	} else {
		d.newer.older = d.older
	}
}

package ctrlwait

import (
	"context"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// checksPerSweep comes to 16 calls a second for a kind.
const checksPerSweep = 4

// A dueCheck is an entry that changes an answer, and that the server has not
// confirmed for a while. Someone else may have deleted its object.
type dueCheck struct {
	overlay   *overlay
	key       client.ObjectKey
	checkedAt time.Time
}

// A census is what a sweep finds.
type census struct {
	entries   int
	oldestAge time.Duration
	due       []dueCheck
}

func (k *kindTracker) scheduleSweep() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.isSweepDue {
		k.isSweepDue = true
		time.AfterFunc(sweepPeriod, k.sweep)
	}
}

// sweep ends old entries and checks those that are due. Sweeps go on only while
// there are entries.
func (k *kindTracker) sweep() {
	var c census
	k.mu.Lock()
	k.isSweepDue = false
	k.trimRecent()
	for _, o := range k.overlays {
		o.sweep(&c)
	}
	k.metrics.entries.Add(float64(c.entries - k.reportedEntries)) // several clients may share the gauge
	k.metrics.oldestAge.Set(c.oldestAge.Seconds())
	k.reportedEntries = c.entries
	hasWork := c.entries > 0 || len(k.recent) > 0
	k.mu.Unlock()
	if hasWork {
		k.scheduleSweep()
	}
	if len(c.due) > 0 && k.isChecking.CompareAndSwap(false, true) {
		defer k.isChecking.Store(false) // a slow server gets no more calls meanwhile
		check(c.due)
	}
}

func (o *overlay) sweep(c *census) {
	o.mu.Lock()
	defer o.mu.Unlock()
	isChecked := o.informer != nil && o.wasRead
	for _, e := range o.entries {
		stored := o.stored(e.key)
		o.see(e, stored)
		age := time.Since(e.writtenAt)
		if e.unsettled != nil && age >= unsettledLifetime {
			o.settle(e)
		}
		isCached := stored != nil || time.Since(e.opaque.cachedAt) < absenceLifetime
		changesAnswer := e.hasObject() || e.isAbsence() && isCached
		lifetime := absenceLifetime
		if changesAnswer {
			lifetime = entryLifetime
		}
		if e.state != nil && (age >= lifetime || o.isLongOvertaken(e)) {
			o.endState(e)
		}
		o.prune(e)
		if e.isEmpty() {
			continue
		}
		c.entries++
		if e.state != nil { // an unsettled write waits for a read, however healthy the watch
			c.oldestAge = max(c.oldestAge, age)
		}
		if isChecked && changesAnswer && e.isDueForCheck() {
			c.due = append(c.due, dueCheck{o, e.key, e.checkedAt})
		}
	}
	o.progress = nil
	if len(o.entries) == 0 {
		o.entries = nil // since a map never shrinks
		o.byTerm = nil
	}
}

// check asks the server about the entries that have gone unchecked the longest.
// If one call for each cannot keep up, it asks about all of an overlay's at once.
func check(due []dueCheck) {
	slices.SortFunc(due, func(a, b dueCheck) int { return a.checkedAt.Compare(b.checkedAt) })
	first := due[0]
	if time.Since(first.checkedAt) >= maxCheckInterval {
		due = slices.DeleteFunc(due, func(d dueCheck) bool { return d.overlay != first.overlay })
	} else {
		due = due[:min(len(due), checksPerSweep)]
	}
	keys := map[*overlay][]client.ObjectKey{}
	for _, d := range due {
		keys[d.overlay] = append(keys[d.overlay], d.key)
	}
	ctx, cancel := context.WithTimeout(first.overlay.informer.running, maxCheckInterval)
	defer cancel()
	_ = askAll(ctx, keys, checksPerSweep) // a failed check is due again later
}

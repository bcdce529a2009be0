package ctrlwait

import (
	"cmp"
	"context"
	"slices"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
)

// settle returns once the writes are settled, by their events or by the server's
// answer, or once the read has given up.
func (r *read) settle(parent context.Context, writes []*unsettledWrite) error {
	clear(r.awaited) // the answers may be newer than what a List has waited for
	canFail := isReconciling(parent)
	if r.deadline.IsZero() {
		r.deadline = time.Now().Add(briefAskLimit)
		if canFail {
			r.deadline = time.Now().Add(askLimit)
		}
	}
	ctx, cancel := context.WithDeadline(parent, r.deadline)
	defer cancel()
	go cancelOnceSettled(ctx, cancel, writes)

	newest := slices.MaxFunc(writes, func(a, b *unsettledWrite) int { return a.at.Compare(b.at) })
	_ = wait.Sleep(ctx, eventWait-time.Since(newest.at)) // the loop deals with the end of ctx
	for pause := firstAskRetry; ; pause *= 2 {
		open := r.stillOpen(writes)
		switch {
		case len(open) == 0:
			return nil
		case canFail && ctx.Err() != nil:
			return r.fail(parent, open[0].key, open[0].since)
		case !canFail && (parent.Err() != nil || r.kind.isHeldOff()):
			r.giveUp()
			return nil
		case ctx.Err() != nil:
			r.kind.holdOff()
			r.giveUp()
			return nil
		}
		keys := map[*overlay][]client.ObjectKey{}
		for _, w := range open {
			keys[w.overlay] = append(keys[w.overlay], w.key)
		}
		if askAll(ctx, keys, maxCalls) != nil {
			_ = wait.Sleep(ctx, pause)
		}
	}
}

func cancelOnceSettled(ctx context.Context, cancel func(), writes []*unsettledWrite) {
	defer cancel()
	for _, w := range writes {
		select {
		case <-w.settled:
		case <-ctx.Done():
		}
	}
}

// stillOpen returns the writes that still concern the read, oldest first.
func (r *read) stillOpen(writes []*unsettledWrite) (open []*unsettledWrite) {
	for _, w := range writes {
		e := w.overlay.snapshot(w.key)
		if e.concerns(r.began, true) && e.unsettled.settled == w.settled {
			open = append(open, w)
		}
	}
	slices.SortFunc(open, func(a, b *unsettledWrite) int { return cmp.Compare(a.oldest, b.oldest) })
	return open
}

// fail returns a *PendingError for the write to key. If the reconcile has already
// returned, it gives up in place of that.
func (r *read) fail(ctx context.Context, key client.ObjectKey, writtenAt time.Time) error {
	pending := &PendingError{Kind: r.view.gvk, Key: key, Age: time.Since(writtenAt)}
	pending.After = min(max(pending.Age/2, minRequeuePause), maxRequeuePause)
	if !scopeOf(ctx).refuse(pending) {
		r.giveUp()
		return nil
	}
	r.kind.metrics.failedReads.Inc()
	return pending
}

// giveUp lets the read return what it has.
func (r *read) giveUp() {
	r.kind.metrics.staleReads.Inc()
	r.gaveUp = true
}

func (k *kindTracker) holdOff() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holdoffUntil = time.Now().Add(askHoldoff)
}

func (k *kindTracker) isHeldOff() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return time.Now().Before(k.holdoffUntil)
}

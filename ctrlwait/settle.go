package ctrlwait

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
)

// maxCalls is the most calls that a read makes for one overlay at a time.
const maxCalls = 8

// settle returns once the writes are settled, by their events or by the server's
// answer, or once the read has given up.
func (r *read) settle(parent context.Context, writes []*unsettledWrite) error {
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
		case ctx.Err() != nil:
			if !canFail && parent.Err() == nil {
				r.kind.holdOff()
			}
			return r.giveUp(parent, open[0].key, open[0].since, canFail)
		case !canFail && r.kind.isHeldOff():
			return r.giveUp(parent, open[0].key, open[0].since, false)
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
		if e := w.overlay.snapshot(w.key); e.concerns(r.began, true) {
			open = append(open, w)
		}
	}
	slices.SortFunc(open, func(a, b *unsettledWrite) int { return cmp.Compare(a.oldest, b.oldest) })
	return open
}

// giveUp returns a *PendingError for the write to key, or else lets the read go
// on without that write.
func (r *read) giveUp(ctx context.Context, key client.ObjectKey, writtenAt time.Time, canFail bool) error {
	age := time.Since(writtenAt)
	pending := &PendingError{Kind: r.view.gvk, Key: key, Age: age, After: min(max(age/2, minRequeuePause), maxRequeuePause)}
	if canFail && scopeOf(ctx).refuse(pending) {
		r.kind.metrics.failedReads.Inc()
		return pending
	}
	r.kind.metrics.staleReads.Inc()
	r.gaveUp = true
	return nil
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

// askAll asks the server about the keys of each overlay. It returns an error if
// a call has failed that may succeed later.
func askAll(ctx context.Context, keys map[*overlay][]client.ObjectKey, callLimit int) error {
	var calls errgroup.Group
	calls.SetLimit(maxCalls)
	for o, keys := range keys {
		for target := range o.targets(keys, callLimit) {
			calls.Go(func() error { return o.ask(ctx, target) })
		}
	}
	return calls.Wait()
}

// targets returns what to ask for: each key, or if that takes too many calls their
// namespaces, or else all that the informer holds. An empty name stands for all.
func (o *overlay) targets(keys []client.ObjectKey, callLimit int) map[client.ObjectKey]bool {
	targets := map[client.ObjectKey]bool{}
	for _, key := range keys {
		if len(keys) > callLimit {
			key.Name = ""
		}
		targets[key] = true
	}
	if len(targets) > callLimit && o.informer != nil {
		return map[client.ObjectKey]bool{{}: true}
	}
	return targets
}

// ask makes one call, and takes its answer into the entries that it covers.
func (o *overlay) ask(ctx context.Context, target client.ObjectKey) error {
	call := span{began: o.kind.nextSeq()}
	entries := o.beginAsk(target)
	defer o.endCall(entries...)
	items, version, err := o.fetch(ctx, target)
	call.ended = o.kind.nextSeq()
	if err != nil && (ctx.Err() != nil || mayPass(err) || apierrors.IsUnauthorized(err)) {
		return err
	}
	found := map[client.ObjectKey]client.Object{}
	for _, item := range items {
		found[client.ObjectKeyFromObject(item)] = item
	}
	for _, e := range entries {
		var answer *state // stays nil if the server has refused for good
		if obj := found[e.key]; err == nil && obj != nil {
			answer = o.stateOf(o.view.copyOf(obj))
		} else if err == nil {
			answer = &state{version: version}
		}
		o.takeAnswer(e, answer, call)
	}
	return nil
}

// beginAsk is beginCall for the entries that a target covers.
func (o *overlay) beginAsk(target client.ObjectKey) (entries []*entry) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if target.Name != "" {
		entries = append(entries, o.entry(target))
	} else {
		for key, e := range o.entries {
			if target.Namespace == "" || target.Namespace == key.Namespace {
				entries = append(entries, e)
			}
		}
	}
	for _, e := range entries {
		e.calls++
		e.checkedAt = time.Now()
	}
	return entries
}

// fetch returns what the server has under a target. An informer's overlay lists,
// since that applies its selectors and needs no permission that it lacks.
func (o *overlay) fetch(ctx context.Context, target client.ObjectKey) (items []client.Object, version string, err error) {
	if o.informer == nil && target.Name != "" {
		return o.kind.getLive(ctx, o.view, target)
	}
	o.kind.metrics.calls.Inc()
	return o.view.list(ctx, o.kind.tracker.live, o.kind.tracker.scheme, o.selection.listOptions(target))
}

// getLive gets one object from the server, or lists it if a get is forbidden.
func (k *kindTracker) getLive(ctx context.Context, v view, key client.ObjectKey) (items []client.Object, version string, err error) {
	k.metrics.calls.Inc()
	obj, err := v.get(ctx, k.tracker.live, key)
	switch {
	case err == nil:
		return []client.Object{obj}, "", nil
	case apierrors.IsForbidden(err):
		k.metrics.calls.Inc()
		return v.list(ctx, k.tracker.live, k.tracker.scheme, selection{}.listOptions(key))
	}
	return nil, "", client.IgnoreNotFound(err)
}

func (o *overlay) takeAnswer(e *entry, answer *state, call span) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if answer == nil || e.isEmpty() {
		o.settleBefore(e, call.began)
		return
	}
	before := e.state
	switch {
	case answer.object != nil: // it names its own object
	case e.unsettled != nil:
		answer.last = e.unsettled.removes
	default:
		answer.last = before.last
	}
	o.setState(e, *answer, call)
	if o.informer != nil && before != nil && before != e.state {
		o.informer.sendMissedEvent(before, e.state, o.stored(e.key))
	}
	o.catchUp(e, call)
}

package ctrlwait

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// maxCalls is the most calls that a read makes at a time.
const maxCalls = 8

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
	isRefusedForGood := err != nil && ctx.Err() == nil && !mayPass(err) && !apierrors.IsUnauthorized(err)
	if err != nil && !isRefusedForGood {
		return err
	}
	found := map[client.ObjectKey]client.Object{}
	for _, item := range items {
		found[client.ObjectKeyFromObject(item)] = item
	}
	for _, e := range entries {
		switch obj := found[e.key]; {
		case isRefusedForGood:
			o.takeAnswer(e, nil, call)
		case obj == nil:
			o.takeAnswer(e, &state{version: version}, call)
		default:
			o.takeAnswer(e, o.stateOf(o.view.copyOf(obj)), call)
		}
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

// takeAnswer makes answer the entry's state. If there is none, it drops the unsettled writes.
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

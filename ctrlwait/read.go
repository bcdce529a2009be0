package ctrlwait

import (
	"context"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
)

const (
	// patience is the age of a write from which its watch counts as stalled.
	patience = 2 * time.Second
	// askBudget is the most time that one read spends on calls to the server.
	askBudget = 3 * time.Second

	// These are the ages of a write at which a read first asks the server. A Get
	// can use the answer, and a List only learns whether it waits in vain.
	getAsksAt  = 10 * time.Millisecond
	listAsksAt = 250 * time.Millisecond

	// slowAnswer is how often a read looks at the cache while the server has not answered.
	slowAnswer = 50 * time.Millisecond
)

func (c *cacheClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return c.Client.Get(ctx, key, obj, opts...)
	}
	r := c.beginRead(ctx, viewOf(kind, obj))
	if r.busy {
		key = c.scoped(key, obj)
	}
	if !r.busy || !r.book.hasOpen(r.view, key) {
		if err := c.Client.Get(ctx, key, obj, opts...); err != nil {
			return err
		}
		r.returns(obj)
		if r.busy {
			r.book.observe(r.view, obj)
		}
		return nil
	}

	// obj stays as it is until the result is known: a caller that gets NotFound
	// goes on to create it.
	r.isGet, r.getOptions = true, opts
	found, err := r.await(ctx, key)
	if err != nil {
		return err
	}
	assign(obj, found)
	r.returns(obj)
	return nil
}

func (c *cacheClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	v, err := viewOfItems(c.Client, list)
	if err != nil {
		return c.Client.List(ctx, list, opts...)
	}
	r := c.beginRead(ctx, v)
	if r.busy {
		err = r.list(ctx, list, opts)
	} else {
		err = c.Client.List(ctx, list, opts...)
	}
	if err == nil && (r.notesReads() || !r.book.names.isEmpty()) {
		r.returns(itemsOf(list)...)
	}
	return err
}

// A read is one call of Get or List.
type read struct {
	c     *cacheClient
	book  *book
	view  view
	began tick // it covers no later write
	busy  bool // there were records then

	request string // see requestOf
	scope   *scope
	inAsync bool

	isGet      bool
	getOptions []client.GetOption

	spent      time.Duration // of askBudget
	stalled    bool          // it has given up on a write
	fromServer bool
}

func (c *cacheClient) beginRead(ctx context.Context, v view) *read {
	r := &read{
		c: c, book: c.ledger.book(v.kind), view: v,
		request: requestOf(ctx), scope: scopeOf(ctx), inAsync: ctx.Value(wait.Owner{}) != nil,
	}
	if !c.layout.bypasses(v) {
		r.began, r.busy = r.book.beginRead(v)
	}
	return r
}

// notesReads reports whether the reconcile should remember what it reads. With
// no better knowledge of the cache, that is how a write that takes an object out
// of it is told from one that it has yet to hear of.
func (r *read) notesReads() bool { return r.scope != nil && r.c.layout.cache == nil && !r.fromServer }

// returns takes note of the objects that the caller gets.
func (r *read) returns(objects ...client.Object) {
	r.book.names.release(objects)
	if r.notesReads() {
		r.scope.noteRead(r.view, objects)
	}
}

// list lists until the result shows every write that it covers. To list first
// and wait afterwards costs nothing extra when the cache is up to date.
func (r *read) list(ctx context.Context, list client.ObjectList, opts []client.ListOption) error {
	q := newQuery(r.view, new(client.ListOptions).ApplyOptions(opts), r.book.knownIndexes(), r.request)
	// A record can be missed again, if the cache lacked the object and then heard
	// of an old version. The limit is for a client whose Get and List disagree.
	const maxWaits = 4
	waits := map[tick]int{}
	for {
		t := r.book.now()
		if err := r.c.Client.List(ctx, list, opts...); err != nil {
			return err
		}
		complete := true
		for _, missed := range r.book.missedBy(r.view, q, itemsOf(list), t) {
			if !r.waitsFor(&missed) || waits[missed.tick] == maxWaits {
				continue
			}
			waits[missed.tick]++
			complete = false
			if _, err := r.await(ctx, missed.key); client.IgnoreNotFound(err) != nil {
				_ = meta.SetList(list, nil) // so that a caller that drops the error cannot use it
				return err
			}
		}
		if complete {
			return nil
		}
	}
}

// await waits until the cache shows the writes to key, or the read gives up on
// them. It returns the object, which a Get may have from the server.
func (r *read) await(ctx context.Context, key client.ObjectKey) (client.Object, error) {
	start := time.Now()
	for {
		t := r.book.now()
		cached, err := r.view.get(ctx, r.c.Client, key, r.getOptions...)
		if client.IgnoreNotFound(err) != nil {
			if r.isGet || ctx.Err() != nil {
				return nil, err
			}
			// The cache has just answered a List, so it is this key that it refuses,
			// as it does one outside its namespaces.
			r.book.dismiss(r.view, key)
			return nil, nil
		}
		rec := r.oldestMissed(key, cached, t)
		if rec == nil {
			return cached, err
		}

		untilAsk, mayAsk := r.untilAsk(rec)
		if mayAsk && untilAsk <= 0 && ctx.Err() == nil {
			live, s, ok := r.ask(ctx, key)
			if ok && r.isGet && r.oldestMissed(key, cached, t) == nil {
				return cached, err
			}
			if ok && r.isGet {
				return r.serve(rec, live, s)
			}
			if cached == nil && rec.outcome == stored && rec.mayBeHidden() {
				r.book.observe(r.view, r.view.list(ctx, r.c.Client, r.c.Scheme(), client.InNamespace(key.Namespace), client.UnsafeDisableDeepCopy)...)
			}
			continue
		}

		age := time.Since(rec.at)
		limit, canFail := r.limit(rec)
		if age >= limit || ctx.Err() != nil {
			pending := &PendingError{Kind: r.view.kind, Key: key, Age: age, After: pauseAt(age)}
			if canFail && (r.scope == nil || r.scope.refuse(pending)) {
				return nil, pending
			}
			if canFail {
				r.scope, r.request = nil, "" // the reconcile has returned
			}
			r.stalled = true
			continue
		}
		pause := min(max(time.Since(start)/8, time.Millisecond), 100*time.Millisecond, limit-age)
		if mayAsk {
			pause = min(pause, untilAsk)
		}
		_ = wait.Sleep(ctx, pause) // the end of ctx is dealt with above
	}
}

// oldestMissed returns the first record of key that holds the read up, or nil.
func (r *read) oldestMissed(key client.ObjectKey, cached client.Object, t tick) *record {
	for _, rec := range r.book.missedAt(r.view, key, cached, t) {
		if r.waitsFor(&rec) {
			return &rec
		}
	}
	return nil
}

func (r *read) waitsFor(rec *record) bool {
	_, canFail := r.limit(rec)
	return rec.tick <= r.began && (canFail || !r.stalled)
}

// limit returns the age of rec at which the read stops waiting, and whether it
// then fails. It may fail only where the error brings the request back: a map
// function would lose its event, and an Async would keep the error.
func (r *read) limit(rec *record) (age time.Duration, canFail bool) {
	switch {
	case r.inAsync || r.request == "":
		return patience, false
	case r.scope != nil:
		return patience, rec.request == r.request
	case !rec.held:
		return patience, false
	case rec.outcome == unknown:
		return askBudget, true
	default:
		return overdueAge, true
	}
}

// untilAsk returns how long it is until the read should ask the server about rec.
func (r *read) untilAsk(rec *record) (d time.Duration, ever bool) {
	d = listAsksAt - time.Since(rec.at)
	switch {
	case rec.outcome == unknown:
		d = 0
	case r.isGet:
		d = getAsksAt - time.Since(rec.at)
	}
	if !r.isGet || rec.lastAsk != answered {
		d = max(d, time.Until(rec.nextAsk))
	}
	return d, r.spent < askBudget
}

// ask gets the object from the server, and tells the book. For a Get, it
// applies the cache's Transform. It gives up once the cache shows the writes.
func (r *read) ask(ctx context.Context, key client.ObjectKey) (obj client.Object, s state, ok bool) {
	t, start := r.book.now(), time.Now()
	var watcher sync.WaitGroup
	defer watcher.Wait()
	ctx, cancel := context.WithTimeout(ctx, askBudget-r.spent)
	defer cancel()
	watcher.Go(func() { r.cancelOnceShown(ctx, key, cancel) })
	obj, err := r.view.get(ctx, r.c.live, key)
	r.spent += time.Since(start)

	a, s := answered, state{outcome: gone}
	switch status := statusOf(err); {
	case err == nil:
		s = r.c.stateOf(r.view, obj)
	case status == http.StatusNotFound: // gone
	case ctx.Err() != nil || mayPass(err):
		a = unanswered
	default:
		a = forbidden
	}
	if r.isGet && s.outcome == stored {
		obj = r.c.layout.filter(r.view.kind, key.Namespace).apply(r.view, obj)
		if obj == nil {
			a = unanswered
		}
	}
	r.book.asked(key, t, a, s)
	return obj, s, a == answered
}

func (r *read) cancelOnceShown(ctx context.Context, key client.ObjectKey, cancel func()) {
	for wait.Sleep(ctx, slowAnswer) == nil {
		t := r.book.now()
		cached, err := r.view.get(ctx, r.c.Client, key, r.getOptions...)
		if client.IgnoreNotFound(err) == nil && r.oldestMissed(key, cached, t) == nil {
			cancel()
		}
	}
}

// serve returns the result of a Get that has the server's answer about rec.
func (r *read) serve(rec *record, live client.Object, s state) (client.Object, error) {
	if s.outcome == gone {
		s.uid, s.version, s.held = rec.uid, rec.version, rec.held
	}
	r.book.served(r.view, rec.key, s)
	if s.outcome != stored {
		// The cache names the kind here too, not the resource.
		return nil, apierrors.NewNotFound(schema.GroupResource{Group: r.view.kind.Group, Resource: r.view.kind.Kind}, rec.key.Name)
	}
	r.fromServer = true
	live.GetObjectKind().SetGroupVersionKind(r.view.kind)
	return live, nil
}

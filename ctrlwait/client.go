package ctrlwait

import (
	"context"
	"errors"
	"net"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Client returns a client that reads its own writes. A write covers every read
// that starts after it has returned, whatever context or goroutine makes either.
// Prefer [NewManager], whose client also knows what the cache holds.
//
// c is the manager's client, and live its API reader; in a test, both can be
// the fake client. If c already is such a client, or wraps one, it is returned
// as it is. Client panics, with an error that matches [wait.ErrInvalid], if an
// argument is nil.
//
// # Reads
//
// A Get of an object whose write the cache does not show waits until the write
// is 10ms old, and then reads from the server. If that fails, it waits as List
// does.
//
// A List returns only what the cache holds. It waits for the writes that it
// covers by namespace, labels and index values, as these were before the write
// or after it. If the function of an index is unknown, the list waits for
// another request's write only if the cache already lists that object. The wait
// lasts until the write is:
//
//   - 2s old, under [Reconciler] if the write is this request's. List then
//     returns a [*PendingError].
//   - 30s old, in a reconcile without Reconciler if the cache is known to hold
//     the object. List then returns a *PendingError.
//   - 2s old in any other case, such as a map function or a [wait.Async]. List
//     then returns what the cache has, and waits for no other such write.
//
// A read that waits also gets the object from the server, with backoff, to learn
// whether it has gone again or whether a failed write has landed. It spends at
// most 3s on that, and stops once the cache shows the write. In the first two
// cases above, a write whose outcome is still unknown after 3s gives a
// *PendingError. If the get fails for good, as with a 403, such a write is ignored.
//
// No write holds up reads for more than an hour. One whose outcome is unknown,
// or that the cache may be filtering out, does so for 5 minutes unless it had a
// GenerateName. The latter also ends when the cache shows a later version of any
// object of that kind in that namespace, and any other write 2s after that.
//
// # Writes
//
// For a GenerateName, Create chooses the name itself. No error proves that a
// create did not land, so the next Create of an identical object within 20
// minutes uses the same name, unless a read has returned that object. If it
// exists and is not terminating, Create succeeds with it.
//
// DeleteAllOf first lists from the server, to learn what it will delete. Dry runs
// are not recorded, nor writes that could not connect. The client never retries a
// write that may have landed.
func Client(c client.Client, live client.Reader) client.Client {
	switch {
	case c == nil:
		panic(invalid("Client's c", "is nil: pass the manager's client"))
	case live == nil:
		panic(invalid("Client's live", "is nil: pass the manager's API reader"))
	case find(c) != nil:
		return c
	}
	return &cacheClient{Client: c, live: live, ledger: new(ledger)}
}

type cacheClient struct {
	client.Client
	live   client.Reader
	ledger *ledger
	layout layout
}

// find returns the cacheClient that c is or wraps, or nil. Clients have no
// Unwrap method, but wrappers pass GroupVersionKindFor on.
func find(c client.Client) *cacheClient {
	var f finder
	_, _ = c.GroupVersionKindFor(&f) // no scheme has such a kind
	return f.found
}

type finder struct {
	metav1.PartialObjectMetadata
	found *cacheClient
}

func (c *cacheClient) GroupVersionKindFor(obj runtime.Object) (schema.GroupVersionKind, error) {
	if f, ok := obj.(*finder); ok {
		f.found = c
	}
	return c.Client.GroupVersionKindFor(obj)
}

// scoped returns key without its namespace if objects like obj have none.
func (c *cacheClient) scoped(key client.ObjectKey, obj client.Object) client.ObjectKey {
	if namespaced, err := c.IsObjectNamespaced(obj); err == nil && !namespaced {
		key.Namespace = ""
	}
	return key
}

// stateOf returns the state of obj, which has come from the server.
func (c *cacheClient) stateOf(v view, obj client.Object) state {
	f := c.layout.filter(v.kind, obj.GetNamespace())
	s := state{outcome: stored, uid: obj.GetUID(), version: obj.GetResourceVersion(), held: f.complete}
	if !f.selects(obj.GetLabels()) {
		s.outcome = filtered
		return s
	}
	s.labels = labels.Merge(obj.GetLabels(), nil)
	copies := map[view]client.Object{}
	for _, i := range c.ledger.book(v.kind).knownIndexes() {
		if copies[i.view] == nil {
			copies[i.view] = c.layout.filter(i.view.kind, obj.GetNamespace()).apply(i.view, i.view.copyOf(obj, v))
		}
		if copies[i.view] == nil {
			s.anyIndex = true
			continue
		}
		for _, value := range i.extract(copies[i.view]) {
			s.indexed = append(s.indexed, term{aboutIndex, i.field, value})
		}
	}
	return s
}

// A write is a call that changes one object. The methods of a nil *write record
// nothing.
type write struct {
	c     *cacheClient
	view  view
	key   client.ObjectKey
	began tick
	sent  state // for when the reply does not have the object
	scope *scope

	request            string
	creates, generated bool
}

// begin notes what is known of obj before a write, which can overwrite it. It
// returns nil if no cache will show the write.
func (c *cacheClient) begin(ctx context.Context, obj client.Object, dryRun []string) *write {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil || obj.GetName() == "" || len(dryRun) > 0 || c.layout.dryRun || c.layout.uncached[kind] {
		return nil
	}
	key := c.scoped(client.ObjectKeyFromObject(obj), obj)
	f := c.layout.filter(kind, key.Namespace)
	if f.excluded {
		return nil
	}
	return &write{
		c: c, view: viewOf(kind, obj), key: key, began: c.ledger.book(kind).now(), scope: scopeOf(ctx), request: requestOf(ctx),
		sent: state{uid: obj.GetUID(), version: obj.GetResourceVersion(), held: f.complete, anyIndex: true},
	}
}

// sends notes that the object will have obj's labels if the write lands.
func (w *write) sends(obj client.Object) *write {
	if w != nil {
		w.sent.labels = labels.Merge(obj.GetLabels(), nil)
	}
	return w
}

// keepsLabels is sends for a write that leaves the labels as they are. obj has
// them only if it has been read.
func (w *write) keepsLabels(obj client.Object) *write {
	if obj.GetResourceVersion() == "" {
		return w
	}
	return w.sends(obj)
}

// returned records a write that ended with err, and otherwise filled in obj.
func (w *write) returned(obj client.Object, err error) {
	if w == nil || err != nil || obj.GetResourceVersion() == "" {
		w.ended(err)
		return
	}
	w.key = client.ObjectKeyFromObject(obj)
	s := w.c.stateOf(w.view, obj)
	// The write that removes the last finalizer is never stored: the server
	// deletes the object, and returns it with its old resourceVersion.
	if grace := obj.GetDeletionGracePeriodSeconds(); obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0 && (grace == nil || *grace == 0) {
		s.outcome = gone
	}
	w.record(s)
}

// ended records a write whose reply does not have the object, unless the server
// turned it down or could not be reached.
func (w *write) ended(err error) {
	var op *net.OpError
	unsent := errors.As(err, &op) && op.Op == "dial"
	if w != nil && !unsent && statusOf(err)/100 != 4 {
		w.record(w.sent)
	}
}

// deleted records a delete that ended with err.
func (w *write) deleted(err error) {
	switch {
	case w == nil:
		return
	case err == nil:
		w.sent.outcome = deleted
	case apierrors.IsNotFound(err):
		w.sent.outcome, err = gone, nil
	}
	w.ended(err)
}

func (w *write) record(s state) {
	r := &record{key: w.key, request: w.request, generated: w.generated, state: s}
	w.c.ledger.book(w.view.kind).add(r, w.began, func(v view) bool { return !w.creates && w.scope.hasRead(v, w.key, s.uid) })
}

// statusOf returns the HTTP status of err, or 0.
func statusOf(err error) int {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return int(status.Status().Code)
	}
	return 0
}

func (c *cacheClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	w := c.begin(ctx, obj, new(client.UpdateOptions).ApplyOptions(opts).DryRun).sends(obj)
	err := c.Client.Update(ctx, obj, opts...)
	w.returned(obj, err)
	return err
}

func (c *cacheClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	w := c.begin(ctx, obj, new(client.PatchOptions).ApplyOptions(opts).DryRun)
	err := c.Client.Patch(ctx, obj, patch, opts...)
	w.returned(obj, err)
	return err
}

func (c *cacheClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	w := c.begin(ctx, objectOf(config), new(client.ApplyOptions).ApplyOptions(opts).DryRun)
	err := c.Client.Apply(ctx, config, opts...)
	w.returned(objectOf(config), err)
	return err
}

// objectOf returns the fields of config, which has no methods to get them by.
func objectOf(config runtime.ApplyConfiguration) client.Object {
	obj := &unstructured.Unstructured{}
	_ = recode(config, obj) // what is not an object cannot be written either
	return obj
}

func (c *cacheClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	w := c.begin(ctx, obj, new(client.DeleteOptions).ApplyOptions(opts).DryRun).keepsLabels(obj)
	err := c.Client.Delete(ctx, obj, opts...)
	w.deleted(err)
	return err
}

func (c *cacheClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	o := new(client.DeleteAllOfOptions).ApplyOptions(opts)
	var writes []*write
	if kind, err := c.GroupVersionKindFor(obj); err == nil && len(o.DryRun) == 0 && !c.layout.dryRun && !c.layout.uncached[kind] {
		ctx, cancel := context.WithTimeout(ctx, askBudget)
		defer cancel()
		selection := o.ListOptions
		selection.Raw = selection.Raw.DeepCopy() // a List writes to it
		for _, item := range (view{kind, metadataType}).list(ctx, c.live, c.Scheme(), &selection) {
			item.GetObjectKind().SetGroupVersionKind(kind)
			writes = append(writes, c.begin(ctx, item, nil).sends(item))
		}
	}
	err := c.Client.DeleteAllOf(ctx, obj, opts...)
	for _, w := range writes {
		if err == nil {
			w.deleted(nil)
		} else {
			w.ended(nil) // even after a 4xx, some may have been deleted
		}
	}
	return err
}

func (c *cacheClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c *cacheClient) SubResource(name string) client.SubResourceClient {
	return &subResourceClient{SubResourceClient: c.Client.SubResource(name), c: c, name: name}
}

// A subResourceClient records writes as writes of the object itself.
type subResourceClient struct {
	client.SubResourceClient
	c    *cacheClient
	name string
}

// end records w. Only the status is sure to reply with the object: a scale, for
// one, leaves obj empty or makes it a Scale.
func (s *subResourceClient) end(w *write, obj client.Object, hasBody bool, err error) {
	if s.name == "status" && !hasBody {
		w.returned(obj, err)
	} else {
		w.ended(err)
	}
}

func (s *subResourceClient) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	w := s.c.begin(ctx, obj, new(client.SubResourceCreateOptions).ApplyOptions(opts).DryRun).keepsLabels(obj)
	err := s.SubResourceClient.Create(ctx, obj, body, opts...)
	w.ended(err)
	return err
}

func (s *subResourceClient) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	o := new(client.SubResourceUpdateOptions).ApplyOptions(opts)
	w := s.c.begin(ctx, obj, o.DryRun).keepsLabels(obj)
	err := s.SubResourceClient.Update(ctx, obj, opts...)
	s.end(w, obj, o.SubResourceBody != nil, err)
	return err
}

func (s *subResourceClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	o := new(client.SubResourcePatchOptions).ApplyOptions(opts)
	w := s.c.begin(ctx, obj, o.DryRun).keepsLabels(obj)
	err := s.SubResourceClient.Patch(ctx, obj, patch, opts...)
	s.end(w, obj, o.SubResourceBody != nil, err)
	return err
}

func (s *subResourceClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	o := new(client.SubResourceApplyOptions).ApplyOpts(opts)
	w := s.c.begin(ctx, objectOf(config), o.DryRun)
	err := s.SubResourceClient.Apply(ctx, config, opts...)
	s.end(w, objectOf(config), o.SubResourceBody != nil, err)
	return err
}

package ctrlwait

import (
	"context"
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Client returns a client that reads its own writes, for a manager that you did
// not make. Prefer [NewManager]: Client cannot know which objects the cache
// holds, so its List may have to wait.
//
// c is the manager's client, and live its API reader; in a test, both can be
// the fake client. If c already reads its own writes, it is returned as it is.
// Client panics, with an error that matches [wait.ErrInvalid], if an argument
// is nil.
//
// Get works as under NewManager, but without the cache's selectors and
// Transform, so it can return an object that the cache leaves out.
//
// List leaves out what the client has deleted, but adds nothing. In a reconcile,
// a List that covers a write that the cache does not show polls the cache until
// the write is 2s old. By an index, it covers only its own request's writes and
// the objects in its result. Under [Reconciler], it then returns a
// [*PendingError] if its request is one of that object's writers. Otherwise, and
// at once outside a reconcile, it returns the cache's answer.
//
// An object that the cache never shows holds up reads for 5 minutes from its
// first write, or an hour if it had a GenerateName. That ends sooner if the cache
// shows a later version of any object of that kind in that namespace.
func Client(c client.Client, live client.Reader) client.Client {
	switch {
	case c == nil:
		panic(invalid("Client's c", "is nil: pass the manager's client"))
	case live == nil:
		panic(invalid("Client's live", "is nil: pass the manager's API reader"))
	case isTracking(c):
		return c
	}
	ours := &trackingClient{Client: c, reader: c, tracker: &tracker{scheme: c.Scheme(), live: live}}
	// A fake client has no cache, and its test may also write to it directly.
	hasNoCache := reflect.ValueOf(c).Comparable() && client.Reader(c) == live
	if !hasNoCache {
		ours.tracker.mayBeOpaque = true
		ours.reader = reader{c, ours.tracker}
	}
	return ours.withWatch()
}

// A trackingClient tells a tracker of its writes.
type trackingClient struct {
	client.Client
	reader    client.Reader
	tracker   *tracker
	isDryRun  bool
	lostNames lostNames
}

func (c *trackingClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	err := c.reader.Get(ctx, key, obj, opts...)
	if err == nil {
		c.lostNames.release(obj)
	}
	return err
}

func (c *trackingClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := c.reader.List(ctx, list, opts...)
	if err == nil && !c.lostNames.isEmpty() {
		c.lostNames.release(itemsOf(list)...)
	}
	return err
}

// withWatch returns c as a client.WithWatch if the client that it wraps is one.
func (c *trackingClient) withWatch() client.Client {
	if _, ok := c.Client.(client.WithWatch); ok {
		return watchingClient{c}
	}
	return c
}

type watchingClient struct{ *trackingClient }

func (c watchingClient) Watch(ctx context.Context, list client.ObjectList, opts ...client.ListOption) (watch.Interface, error) {
	return c.Client.(client.WithWatch).Watch(ctx, list, opts...)
}

// isTracking reports whether c is or wraps a trackingClient. Clients have no
// Unwrap method, but wrappers pass GroupVersionKindFor on.
func isTracking(c client.Client) bool {
	var p probe
	_, _ = c.GroupVersionKindFor(&p) // no scheme has such a kind
	return p.wasTracked
}

type probe struct {
	metav1.PartialObjectMetadata
	wasTracked bool
}

func (c *trackingClient) GroupVersionKindFor(obj runtime.Object) (schema.GroupVersionKind, error) {
	if p, ok := obj.(*probe); ok {
		p.wasTracked = true
	}
	return c.Client.GroupVersionKindFor(obj)
}

package ctrlwait

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Client returns a client that records what c writes during a reconcile under
// [Reconciler]. Its Get and List return a [*PendingError] while the cache lacks
// a write that they cover, made by an earlier reconcile of the same request.
// Outside a reconcile, and after it has returned, calls pass through.
//
// c is the manager's client, and live its API reader; in a test, both can be
// the fake client. live is used, with backoff and only to get, when the cache
// cannot tell: whether an object that it lacks has been deleted again, or
// whether a write that failed has landed. Only kinds that are being read are
// checked, so no informer starts.
//
// The cache shows a write when it has:
//
//   - for a create, update, patch, apply or status write, the object at that
//     resourceVersion or later; or no object, if this cache had it before, as
//     when a patch takes it out of a filtered cache
//   - for a delete, no object, another with the same name, or a deletion
//     timestamp; another counts only if the deleted object had its UID set
//   - for the removal of the last finalizer, no object or another
//
// For a GenerateName, Create chooses the name itself. No error proves that a
// create did not land, so after one the request's next Create with that kind,
// namespace and prefix uses the same name. If that exists, the error is a
// *PendingError. Nothing is ever sent again unasked.
//
// Dry runs are not recorded. DeleteAllOf, which does not say what it deleted,
// fails inside a reconcile with an error that matches [wait.ErrInvalid]. Client
// panics with such an error if an argument is nil.
func Client(c client.Client, live client.Reader) client.Client {
	switch {
	case c == nil:
		panic(invalid("Client's c", "is nil: pass the manager's client"))
	case live == nil:
		panic(invalid("Client's live", "is nil: pass the manager's API reader"))
	}
	return &cacheClient{Client: c, live: live}
}

type cacheClient struct {
	client.Client
	live client.Reader
}

func (c *cacheClient) Get(ctx context.Context, key client.ObjectKey, obj client.Object, opts ...client.GetOption) error {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil {
		return err
	}
	v := view{kind, reflect.TypeOf(obj)}
	if inScope(ctx, func(s *scope) { err = s.check(ctx, c, query{view: v, key: key}) }); err != nil {
		return err
	}
	if err = c.Client.Get(ctx, key, obj, opts...); err == nil {
		inScope(ctx, func(s *scope) { err = s.saw(v, obj) })
	}
	return err
}

func (c *cacheClient) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	var (
		v   view
		err error
	)
	inScope(ctx, func(s *scope) {
		if v, err = c.viewOfItems(list); err == nil {
			o := new(client.ListOptions).ApplyOptions(opts)
			err = s.check(ctx, c, query{v, client.ObjectKey{Namespace: o.Namespace}, o.LabelSelector})
		}
	})
	if err != nil {
		return err
	}
	if err = c.Client.List(ctx, list, opts...); err == nil {
		inScope(ctx, func(s *scope) {
			err = meta.EachListItem(list, func(item runtime.Object) error { return s.saw(v, item.(client.Object)) })
		})
	}
	return err
}

func (c *cacheClient) viewOfItems(list client.ObjectList) (view, error) {
	kind, err := c.GroupVersionKindFor(list)
	if err != nil {
		return view{}, err
	}
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	var item runtime.Object
	switch list.(type) {
	case *unstructured.UnstructuredList:
		item = &unstructured.Unstructured{}
	case *metav1.PartialObjectMetadataList:
		item = &metav1.PartialObjectMetadata{}
	default:
		item, err = c.Scheme().New(kind)
	}
	return view{kind, reflect.TypeOf(item)}, err
}

func (c *cacheClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	kind, err := c.GroupVersionKindFor(obj)
	if err != nil || len(new(client.CreateOptions).ApplyOptions(opts).DryRun) > 0 {
		return c.Client.Create(ctx, obj, opts...)
	}
	prefix := prefixOf(kind, obj)
	generated := obj.GetName() == "" && prefix.prefix != "" && inScope(ctx, func(s *scope) { obj.SetName(s.takeName(prefix)) })

	err = c.Client.Create(ctx, obj, opts...)

	key := client.ObjectKeyFromObject(obj)
	inScope(ctx, func(s *scope) {
		rec := outcomeOf(obj, err)
		if generated && apierrors.IsAlreadyExists(err) {
			rec, err = recordOf(exist, obj), &PendingError{Kind: kind, Key: key, After: pauseAt(0)}
		} else if generated && err != nil {
			s.keepName(prefix, key.Name)
		}
		if rec != nil && key.Name != "" { // a review has no name, and is not stored
			rec.created = true
			s.add(objectID{prefix.kind, key}, rec)
		}
	})
	if generated && err != nil {
		obj.SetName("")
	}
	return err
}

func (c *cacheClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	err := c.Client.Update(ctx, obj, opts...)
	c.note(ctx, obj, new(client.UpdateOptions).ApplyOptions(opts).DryRun, outcomeOf(obj, err))
	return err
}

func (c *cacheClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	err := c.Client.Patch(ctx, obj, patch, opts...)
	c.note(ctx, obj, new(client.PatchOptions).ApplyOptions(opts).DryRun, outcomeOf(obj, err))
	return err
}

func (c *cacheClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	err := c.Client.Apply(ctx, config, opts...)
	obj := metadataOf(config)
	c.note(ctx, obj, new(client.ApplyOptions).ApplyOptions(opts).DryRun, outcomeOf(obj, err))
	return err
}

func (c *cacheClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	rec := recordOf(beDeleted, obj)
	err := c.Client.Delete(ctx, obj, opts...)
	if client.IgnoreNotFound(err) != nil {
		rec = outcomeOf(obj, err)
	}
	c.note(ctx, obj, new(client.DeleteOptions).ApplyOptions(opts).DryRun, rec)
	return err
}

func (c *cacheClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	if len(new(client.DeleteAllOfOptions).ApplyOptions(opts).DryRun) == 0 && inScope(ctx, func(*scope) {}) {
		return invalid("Client's DeleteAllOf", "cannot be tracked in a reconcile: list the objects, and delete each")
	}
	return c.Client.DeleteAllOf(ctx, obj, opts...)
}

// note adds rec, unless it is nil, to the reconcile of ctx.
func (c *cacheClient) note(ctx context.Context, obj client.Object, dryRun []string, rec *record) {
	if kind, err := c.GroupVersionKindFor(obj); err == nil && rec != nil && len(dryRun) == 0 && obj.GetName() != "" {
		inScope(ctx, func(s *scope) { s.add(objectID{kind.GroupKind(), client.ObjectKeyFromObject(obj)}, rec) })
	}
}

// outcomeOf returns the record for a write of obj that ended with err, or nil
// if the server turned it down.
func outcomeOf(obj client.Object, err error) *record {
	if err == nil && obj.GetResourceVersion() != "" {
		return written(obj)
	}
	return doubtful(obj, err)
}

// doubtful is outcomeOf for a write that does not return the object.
func doubtful(obj client.Object, err error) *record {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) && status.Status().Code/100 == 4 {
		return nil
	}
	rec := recordOf(nothing, obj)
	rec.doubt = true
	return rec
}

// metadataOf returns the metadata of config, which has no methods to get it by.
func metadataOf(config runtime.ApplyConfiguration) client.Object {
	obj := &metav1.PartialObjectMetadata{}
	if data, err := json.Marshal(config); err == nil {
		_ = json.Unmarshal(data, obj) // what is not an object has not been written either
	}
	return obj
}

func (c *cacheClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c *cacheClient) SubResource(name string) client.SubResourceClient {
	return &subResourceClient{SubResourceClient: c.Client.SubResource(name), c: c}
}

// A subResourceClient records writes as writes of the object itself. Those with
// a body of their own, such as a scale or an eviction, do not return that.
type subResourceClient struct {
	client.SubResourceClient
	c *cacheClient
}

func subResourceOutcome(obj client.Object, hasBody bool, err error) *record {
	if hasBody {
		return doubtful(obj, err)
	}
	return outcomeOf(obj, err)
}

func (s *subResourceClient) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	err := s.SubResourceClient.Create(ctx, obj, body, opts...)
	s.c.note(ctx, obj, new(client.SubResourceCreateOptions).ApplyOptions(opts).DryRun, doubtful(obj, err))
	return err
}

func (s *subResourceClient) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	err := s.SubResourceClient.Update(ctx, obj, opts...)
	o := new(client.SubResourceUpdateOptions).ApplyOptions(opts)
	s.c.note(ctx, obj, o.DryRun, subResourceOutcome(obj, o.SubResourceBody != nil, err))
	return err
}

func (s *subResourceClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	err := s.SubResourceClient.Patch(ctx, obj, patch, opts...)
	o := new(client.SubResourcePatchOptions).ApplyOptions(opts)
	s.c.note(ctx, obj, o.DryRun, subResourceOutcome(obj, o.SubResourceBody != nil, err))
	return err
}

func (s *subResourceClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	err := s.SubResourceClient.Apply(ctx, config, opts...)
	obj, o := metadataOf(config), new(client.SubResourceApplyOptions).ApplyOpts(opts)
	s.c.note(ctx, obj, o.DryRun, subResourceOutcome(obj, o.SubResourceBody != nil, err))
	return err
}

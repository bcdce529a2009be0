package ctrlwait

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A write is a call that changes one object.
type write struct {
	kind *kindTracker // nil if the write is not to be recorded
	view view
	key  client.ObjectKey
	sent ref // the object as the caller had it
	span
	endedAt time.Time
	tracked map[*overlay]*entry

	reply        client.Object  // the object as the server has stored it, or nil
	effect       unsettledWrite // for an overlay that cannot use the reply
	foundNothing bool           // a delete got a 404

	request     string // see requestOf
	scope       *reconcileScope
	isGenerated bool // the client chose the name
}

// A replyKind says what a write leaves in the caller's object if it succeeds.
type replyKind uint8

const (
	objectReply  replyKind = iota // the stored object
	partialReply                  // its version, but maybe not all of its fields
	deleteReply                   // nothing, and the object is gone or terminating
	otherReply                    // nothing, or another kind such as a Scale
)

// beginWrite must come before a write of obj, and the result's end after it.
func (c *trackingClient) beginWrite(ctx context.Context, obj client.Object, dryRun []string) *write {
	gvk, err := c.GroupVersionKindFor(obj)
	isDryRun := c.isDryRun || len(dryRun) > 0
	if err != nil || isDryRun || obj.GetName() == "" {
		return new(write)
	}
	k := c.tracker.kind(gvk)
	k.wasWritten.Store(true)
	if isNamespaced, err := c.IsObjectNamespaced(obj); err == nil {
		k.isClusterScoped.Store(!isNamespaced)
	}
	w := &write{
		kind:    k,
		view:    viewOf(gvk, obj),
		key:     k.scoped(client.ObjectKeyFromObject(obj)),
		sent:    refOf(obj),
		span:    span{began: k.nextSeq()},
		tracked: map[*overlay]*entry{},
		request: requestOf(ctx),
		scope:   scopeOf(ctx),
	}
	for _, o := range k.allOverlays() {
		if o.selection.selectsKey(w.key) {
			w.tracked[o] = o.beginCall(w.key)
		}
	}
	return w
}

// end records the write, given the object and the error that the call ended with.
func (w *write) end(obj client.Object, reply replyKind, err error) {
	if w.kind == nil {
		return
	}
	if obj.GetName() != "" {
		w.key = w.kind.scoped(client.ObjectKeyFromObject(obj)) // a namespaced client fills in the namespace
	}
	if w.interpret(obj, reply, err) {
		w.kind.record(w)
	}
	for o, e := range w.tracked {
		o.endCall(e)
	}
}

// interpret notes what the end of the call says, and reports whether a cache may have to show it.
func (w *write) interpret(obj client.Object, reply replyKind, err error) (matters bool) {
	w.foundNothing = reply == deleteReply && apierrors.IsNotFound(err)
	switch {
	case reply == deleteReply && err == nil, w.foundNothing:
		w.effect = unsettledWrite{isDelete: true, removes: w.sent}
	case err != nil:
		return !failedToDial(err) && statusOf(err)/100 != 4
	case reply == otherReply, obj.GetResourceVersion() == "":
		// Only the server can say what the write did.
	case obj.GetDeletionTimestamp() != nil && len(obj.GetFinalizers()) == 0:
		// The server may have deleted the object and replied with its old version.
		// Or a grace period may hold it, or a Namespace's spec.finalizers.
		w.effect = unsettledWrite{removes: refOf(obj)}
	case reply == partialReply && obj.GetResourceVersion() == w.sent.version:
		// controller-runtime v0.23 does not put the reply in a typed configuration.
	case reply == partialReply:
		w.effect = unsettledWrite{version: obj.GetResourceVersion()}
	default:
		w.effect = unsettledWrite{version: obj.GetResourceVersion()}
		w.reply = obj
	}
	return true
}

func (c *trackingClient) Update(ctx context.Context, obj client.Object, opts ...client.UpdateOption) error {
	w := c.beginWrite(ctx, obj, new(client.UpdateOptions).ApplyOptions(opts).DryRun)
	err := c.Client.Update(ctx, obj, opts...)
	w.end(obj, objectReply, err)
	return err
}

func (c *trackingClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.PatchOption) error {
	w := c.beginWrite(ctx, obj, new(client.PatchOptions).ApplyOptions(opts).DryRun)
	err := c.Client.Patch(ctx, obj, patch, opts...)
	w.end(obj, objectReply, err)
	return err
}

func (c *trackingClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.ApplyOption) error {
	w := c.beginWrite(ctx, objectOf(config), new(client.ApplyOptions).ApplyOptions(opts).DryRun)
	err := c.Client.Apply(ctx, config, opts...)
	w.end(objectOf(config), partialReply, err)
	return err
}

// objectOf returns the fields of config, which has no methods to get them by.
func objectOf(config runtime.ApplyConfiguration) client.Object {
	obj := &unstructured.Unstructured{}
	_ = recode(config, &obj.Object) // what is not an object cannot be written either
	return obj
}

func (c *trackingClient) Delete(ctx context.Context, obj client.Object, opts ...client.DeleteOption) error {
	w := c.beginWrite(ctx, obj, new(client.DeleteOptions).ApplyOptions(opts).DryRun)
	err := c.Client.Delete(ctx, obj, opts...)
	w.end(obj, deleteReply, err)
	return err
}

func (c *trackingClient) DeleteAllOf(ctx context.Context, obj client.Object, opts ...client.DeleteAllOfOption) error {
	options := new(client.DeleteAllOfOptions).ApplyOptions(opts)
	gvk, err := c.GroupVersionKindFor(obj)
	if err != nil || c.isDryRun || len(options.DryRun) > 0 {
		return c.Client.DeleteAllOf(ctx, obj, opts...)
	}
	k := c.tracker.kind(gvk)
	k.wasWritten.Store(true)
	writes := map[client.Object]*write{}
	for _, target := range k.listTargets(ctx, view{gvk, metadataType}, options.ListOptions) {
		target.GetObjectKind().SetGroupVersionKind(gvk)
		writes[target] = c.beginWrite(ctx, target, nil)
	}
	err = c.Client.DeleteAllOf(ctx, obj, opts...)
	for target, w := range writes {
		if failedToDial(err) {
			w.end(target, deleteReply, err)
		} else {
			w.end(target, deleteReply, nil) // even after a 4xx, some may have been deleted
		}
	}
	return err
}

// listTargets returns the objects that a DeleteAllOf may delete: those that the
// server lists or, if it does not, those that the client knows of.
func (k *kindTracker) listTargets(ctx context.Context, v view, options client.ListOptions) []client.Object {
	overlays := k.allOverlays()
	if len(overlays) == 0 && !k.tracker.mayBeOpaque {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	options.Raw = options.Raw.DeepCopy() // a List writes to it
	k.metrics.calls.Inc()
	targets, _, err := v.list(ctx, k.tracker.live, k.tracker.scheme, &options)
	if err == nil {
		return targets
	}
	for _, o := range overlays {
		for _, obj := range o.knownObjects(query{namespace: options.Namespace, labels: options.LabelSelector}) {
			targets = append(targets, meta.AsPartialObjectMetadata(obj))
		}
	}
	return targets
}

func (c *trackingClient) Status() client.SubResourceWriter { return c.SubResource("status") }

func (c *trackingClient) SubResource(name string) client.SubResourceClient {
	if name == "token" {
		return c.Client.SubResource(name) // a TokenRequest changes no object
	}
	return &subResourceClient{SubResourceClient: c.Client.SubResource(name), parent: c, name: name}
}

// A subResourceClient records writes as writes of the object itself.
type subResourceClient struct {
	client.SubResourceClient
	parent *trackingClient
	name   string
}

// replyKind returns usual for the status, which alone is sure to reply with the object.
func (s *subResourceClient) replyKind(usual replyKind, hasBody bool) replyKind {
	switch {
	case s.name == "eviction":
		return deleteReply
	case s.name == "status" && !hasBody:
		return usual
	}
	return otherReply
}

func (s *subResourceClient) Create(ctx context.Context, obj, body client.Object, opts ...client.SubResourceCreateOption) error {
	w := s.parent.beginWrite(ctx, obj, new(client.SubResourceCreateOptions).ApplyOptions(opts).DryRun)
	err := s.SubResourceClient.Create(ctx, obj, body, opts...)
	w.end(obj, s.replyKind(otherReply, true), err)
	return err
}

func (s *subResourceClient) Update(ctx context.Context, obj client.Object, opts ...client.SubResourceUpdateOption) error {
	options := new(client.SubResourceUpdateOptions).ApplyOptions(opts)
	w := s.parent.beginWrite(ctx, obj, options.DryRun)
	err := s.SubResourceClient.Update(ctx, obj, opts...)
	w.end(obj, s.replyKind(objectReply, options.SubResourceBody != nil), err)
	return err
}

func (s *subResourceClient) Patch(ctx context.Context, obj client.Object, patch client.Patch, opts ...client.SubResourcePatchOption) error {
	options := new(client.SubResourcePatchOptions).ApplyOptions(opts)
	w := s.parent.beginWrite(ctx, obj, options.DryRun)
	err := s.SubResourceClient.Patch(ctx, obj, patch, opts...)
	w.end(obj, s.replyKind(objectReply, options.SubResourceBody != nil), err)
	return err
}

func (s *subResourceClient) Apply(ctx context.Context, config runtime.ApplyConfiguration, opts ...client.SubResourceApplyOption) error {
	options := new(client.SubResourceApplyOptions).ApplyOpts(opts)
	w := s.parent.beginWrite(ctx, objectOf(config), options.DryRun)
	err := s.SubResourceClient.Apply(ctx, config, opts...)
	w.end(objectOf(config), s.replyKind(partialReply, options.SubResourceBody != nil), err)
	return err
}

package ctrlwait

import (
	"context"
	"encoding/json"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A view is one cache of a kind. Typed, unstructured and metadata-only objects
// each have their own, as does each version, and each lags by itself.
type view struct {
	kind   schema.GroupVersionKind
	goType reflect.Type // a pointer to the object's struct
}

var (
	unstructuredType = reflect.TypeFor[*unstructured.Unstructured]()
	metadataType     = reflect.TypeFor[*metav1.PartialObjectMetadata]()
)

func viewOf(kind schema.GroupVersionKind, obj runtime.Object) view {
	if _, ok := obj.(runtime.Unstructured); ok {
		return view{kind, unstructuredType}
	}
	return view{kind, reflect.TypeOf(obj)}
}

func viewOfItems(c client.Client, list client.ObjectList) (view, error) {
	kind, err := c.GroupVersionKindFor(list)
	if err != nil {
		return view{}, err
	}
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	switch list.(type) {
	case runtime.Unstructured:
		return view{kind, unstructuredType}, nil
	case *metav1.PartialObjectMetadataList:
		return view{kind, metadataType}, nil
	}
	item, err := c.Scheme().New(kind)
	return view{kind, reflect.TypeOf(item)}, err
}

func (v view) newObject() client.Object {
	obj := reflect.New(v.goType.Elem()).Interface().(client.Object)
	obj.GetObjectKind().SetGroupVersionKind(v.kind)
	return obj
}

// get returns the object under key. With an error, the object is nil.
func (v view) get(ctx context.Context, from client.Reader, key client.ObjectKey, opts ...client.GetOption) (client.Object, error) {
	obj := v.newObject()
	if err := from.Get(ctx, key, obj, opts...); err != nil {
		return nil, err
	}
	return obj, nil
}

// list returns the objects that opts select, or none if it cannot tell.
func (v view) list(ctx context.Context, from client.Reader, scheme *runtime.Scheme, opts ...client.ListOption) []client.Object {
	kind := v.kind.GroupVersion().WithKind(v.kind.Kind + "List")
	var empty runtime.Object
	switch v.goType {
	case unstructuredType:
		empty = &unstructured.UnstructuredList{}
	case metadataType:
		empty = &metav1.PartialObjectMetadataList{}
	default:
		empty, _ = scheme.New(kind) // nil if the scheme has no such list
	}
	list, ok := empty.(client.ObjectList)
	if !ok {
		return nil
	}
	list.GetObjectKind().SetGroupVersionKind(kind)
	if from.List(ctx, list, opts...) != nil {
		return nil
	}
	return itemsOf(list)
}

// copyOf returns a copy of obj, which belongs to the view from, as v would hold
// it. It returns nil if obj does not say enough for that.
func (v view) copyOf(obj client.Object, from view) client.Object {
	if from == v {
		c := obj.DeepCopyObject().(client.Object)
		c.GetObjectKind().SetGroupVersionKind(v.kind)
		return c
	}
	if from.kind != v.kind || from.goType == metadataType {
		return nil
	}
	c := v.newObject()
	if recode(obj, c) != nil {
		return nil
	}
	c.GetObjectKind().SetGroupVersionKind(v.kind)
	return c
}

// recode copies src to dst by way of JSON.
func recode(src, dst any) error {
	data, err := json.Marshal(src)
	if err != nil {
		return err
	}
	if u, ok := dst.(*unstructured.Unstructured); ok {
		dst = &u.Object // which, unlike u, does not insist on a kind
	}
	return utiljson.Unmarshal(data, dst)
}

// assign makes dst equal to src, which is of the same view.
func assign(dst, src client.Object) {
	if u, ok := dst.(runtime.Unstructured); ok {
		u.SetUnstructuredContent(src.(runtime.Unstructured).UnstructuredContent())
		return
	}
	reflect.ValueOf(dst).Elem().Set(reflect.ValueOf(src).Elem())
}

func itemsOf(list client.ObjectList) (items []client.Object) {
	_ = meta.EachListItem(list, func(item runtime.Object) error { // what is no list has no items
		if obj, ok := item.(client.Object); ok {
			items = append(items, obj)
		}
		return nil
	})
	return items
}

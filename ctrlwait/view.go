package ctrlwait

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// A view is one version of a kind in one representation: typed, unstructured or
// metadata only. Each has its own cache, which lags by itself.
type view struct {
	gvk    schema.GroupVersionKind
	goType reflect.Type // a pointer to the object's struct
}

var (
	unstructuredType = reflect.TypeFor[*unstructured.Unstructured]()
	metadataType     = reflect.TypeFor[*metav1.PartialObjectMetadata]()
)

func viewOf(gvk schema.GroupVersionKind, obj runtime.Object) view {
	if _, ok := obj.(runtime.Unstructured); ok {
		return view{gvk, unstructuredType}
	}
	return view{gvk, reflect.TypeOf(obj)}
}

func viewOfItems(list client.ObjectList, scheme *runtime.Scheme) (view, error) {
	gvk, err := apiutil.GVKForObject(list, scheme)
	if err != nil {
		return view{}, err
	}
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	switch list.(type) {
	case runtime.Unstructured:
		return view{gvk, unstructuredType}, nil
	case *metav1.PartialObjectMetadataList:
		return view{gvk, metadataType}, nil
	}
	item, err := scheme.New(gvk)
	return view{gvk, reflect.TypeOf(item)}, err
}

func (v view) newObject() client.Object {
	obj := reflect.New(v.goType.Elem()).Interface().(client.Object)
	obj.GetObjectKind().SetGroupVersionKind(v.gvk)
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

// list returns the objects that opts select, and the version of the list.
func (v view) list(ctx context.Context, from client.Reader, scheme *runtime.Scheme, opts ...client.ListOption) ([]client.Object, string, error) {
	listKind := v.gvk.GroupVersion().WithKind(v.gvk.Kind + "List")
	var empty runtime.Object
	switch v.goType {
	case unstructuredType:
		empty = &unstructured.UnstructuredList{}
	case metadataType:
		empty = &metav1.PartialObjectMetadataList{}
	default:
		empty, _ = scheme.New(listKind) // nil if the scheme has no such list
	}
	list, ok := empty.(client.ObjectList)
	if !ok {
		return nil, "", fmt.Errorf("the scheme has no %s", listKind)
	}
	list.GetObjectKind().SetGroupVersionKind(listKind)
	err := from.List(ctx, list, opts...)
	return itemsOf(list), list.GetResourceVersion(), err
}

// copyOf returns a copy of an object of v that names its kind, as the cache's copies do.
func (v view) copyOf(obj client.Object) client.Object {
	c := obj.DeepCopyObject().(client.Object)
	c.GetObjectKind().SetGroupVersionKind(v.gvk)
	return c
}

// convert returns a copy of obj, which belongs to the view from, as v would hold
// it. It returns nil if obj may lack fields of v, as a typed object lacks those
// that its Go type does not know.
func (v view) convert(obj client.Object, from view) client.Object {
	switch {
	case v.gvk != from.gvk:
		return nil
	case v.goType == metadataType:
		return v.copyOf(meta.AsPartialObjectMetadata(obj))
	case v.goType == from.goType:
		return v.copyOf(obj)
	case from.goType == unstructuredType:
		typed := v.newObject()
		if recode(obj, typed) == nil {
			return typed
		}
	}
	return nil
}

// recode copies src to dst by way of JSON.
func recode[Src, Dst any](src Src, dst Dst) error {
	data, err := json.Marshal(src)
	if err != nil {
		return err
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

package ctrlwait

import (
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A layout is what a manager's options say about its cache and its client. The
// zero layout knows nothing.
type layout struct {
	cache                *cache.Options // nil if unknown
	byKind               map[schema.GroupVersionKind]cache.ByObject
	uncached             map[schema.GroupVersionKind]bool
	uncachedUnstructured bool
	dryRun               bool
}

// newLayout reads the options of c, and those of its cache unless they are nil.
func newLayout(c client.Client, options client.Options, cacheOptions *cache.Options) (layout, error) {
	l := layout{
		cache:                cacheOptions,
		byKind:               map[schema.GroupVersionKind]cache.ByObject{},
		uncached:             map[schema.GroupVersionKind]bool{},
		uncachedUnstructured: !options.Cache.Unstructured,
		dryRun:               options.DryRun != nil && *options.DryRun,
	}
	for _, obj := range options.Cache.DisableFor {
		kind, err := c.GroupVersionKindFor(obj)
		if err != nil {
			return layout{}, err
		}
		l.uncached[kind] = true
	}
	if cacheOptions == nil {
		return l, nil
	}
	for obj, by := range cacheOptions.ByObject {
		kind, err := c.GroupVersionKindFor(obj)
		if err != nil {
			return layout{}, err
		}
		l.byKind[kind] = by
	}
	return l, nil
}

// bypasses reports whether reads of v go to the server anyway.
func (l *layout) bypasses(v view) bool {
	return l.uncached[v.kind] || l.uncachedUnstructured && v.goType == unstructuredType
}

// A filter says what a cache does with one kind in one namespace.
type filter struct {
	excluded  bool            // it holds nothing there
	complete  bool            // it holds all that the labels select
	labels    labels.Selector // nil selects all
	transform toolscache.TransformFunc
}

// filter resolves the options in the order that cache.New does.
func (l *layout) filter(kind schema.GroupVersionKind, namespace string) filter {
	if l.cache == nil {
		return filter{}
	}
	by := l.byKind[kind]
	namespaces := by.Namespaces
	if namespaces == nil {
		namespaces = l.cache.DefaultNamespaces
	}
	var own, inherited cache.Config
	if namespace != "" && len(namespaces) > 0 {
		if _, ok := namespaces[namespace]; !ok {
			namespace = cache.AllNamespaces
		}
		if _, ok := namespaces[namespace]; !ok {
			return filter{excluded: true}
		}
		own, inherited = namespaces[namespace], l.cache.DefaultNamespaces[namespace]
	}
	f := filter{complete: true}
	for _, c := range [...]cache.Config{ // each overrides those before it
		{LabelSelector: l.cache.DefaultLabelSelector, FieldSelector: l.cache.DefaultFieldSelector, Transform: l.cache.DefaultTransform},
		inherited,
		{LabelSelector: by.Label, FieldSelector: by.Field, Transform: by.Transform},
		own,
	} {
		if c.LabelSelector != nil {
			f.labels = c.LabelSelector
		}
		if c.FieldSelector != nil {
			f.complete = c.FieldSelector.Empty()
		}
		if c.Transform != nil {
			f.transform = c.Transform
		}
	}
	return f
}

// selects reports whether the cache's label selector lets set through. The
// server gets the selector as text, and takes no text to select everything.
func (f filter) selects(set labels.Set) bool {
	return f.labels == nil || f.labels.Matches(set) || f.labels.String() == ""
}

// apply returns obj as the cache would hold it, or nil if the Transform fails.
// It may change obj.
func (f filter) apply(v view, obj client.Object) client.Object {
	if f.transform == nil || obj == nil {
		return obj
	}
	out, err := f.transform(obj)
	if obj, ok := out.(client.Object); ok && err == nil && viewOf(v.kind, obj) == v {
		return obj
	}
	return nil
}

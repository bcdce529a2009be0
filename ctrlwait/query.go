package ctrlwait

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A term is a fact that a List can look entries up by, so that it need not go
// through those that it does not cover.
type term struct {
	topic       topic
	name, value string
}

type topic uint8

const (
	inNamespace topic = iota // an object; the namespace "" has all
	unsettledIn              // a write that concerns every List of the namespace
	hasLabel
	hasIndexValue
)

// index files e under the terms that hold for it now.
func (o *overlay) index(e *entry) {
	for _, t := range e.terms {
		delete(o.byTerm[t], e)
		if len(o.byTerm[t]) == 0 {
			delete(o.byTerm, t)
		}
	}
	e.terms = nil
	if e.unsettled != nil && !e.unsettled.isDelete {
		e.terms = append(e.terms, term{topic: unsettledIn}, term{topic: unsettledIn, value: e.key.Namespace})
	}
	if e.hasObject() {
		e.terms = append(e.terms, term{topic: inNamespace}, term{topic: inNamespace, value: e.key.Namespace})
		for name, value := range e.state.object.GetLabels() {
			e.terms = append(e.terms, term{hasLabel, name, value})
		}
		for name := range o.indexers {
			e.terms = append(e.terms, o.indexTerms(name, e.state.object)...)
		}
	}
	for _, t := range e.terms {
		if o.byTerm[t] == nil {
			o.byTerm[t] = map[*entry]bool{}
		}
		o.byTerm[t][e] = true
	}
}

// indexTerms returns obj's values in one of the informer's indexes. For a field,
// controller-runtime names the index "field:name", and a value "namespace/value".
func (o *overlay) indexTerms(index string, obj client.Object) (terms []term) {
	field, isField := strings.CutPrefix(index, "field:")
	if !isField || o.indexers[index] == nil {
		return nil
	}
	values, _ := o.indexers[index](obj) // it fails only for what is not an object
	for _, value := range values {
		_, value, _ = strings.Cut(value, "/")
		terms = append(terms, term{hasIndexValue, field, value})
	}
	return terms
}

// copyIndexers makes the overlay use the informer's index functions.
func (o *overlay) copyIndexers() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.indexers = maps.Clone(o.informer.GetIndexer().GetIndexers())
	for _, e := range o.entries {
		o.index(e)
	}
}

// A query is the part of a cache that a List covers.
type query struct {
	namespace string          // "" covers all
	labels    labels.Selector // nil covers all
	indexed   []term
	limit     int // 0 for none
}

func newQuery(opts []client.ListOption) query {
	options := new(client.ListOptions).ApplyOptions(opts)
	q := query{namespace: options.Namespace, labels: options.LabelSelector, limit: max(int(options.Limit), 0)}
	if options.FieldSelector != nil {
		for _, r := range options.FieldSelector.Requirements() {
			q.indexed = append(q.indexed, term{hasIndexValue, r.Field, r.Value})
		}
	}
	return q
}

// selects reports whether obj has the query's namespace and labels.
func (q query) selects(obj client.Object) bool {
	hasLabels := q.labels == nil || q.labels.Matches(labels.Set(obj.GetLabels()))
	return hasLabels && q.hasNamespace(obj.GetNamespace())
}

func (q query) hasNamespace(namespace string) bool {
	return q.namespace == "" || q.namespace == namespace
}

// matches reports whether obj, which may be nil, belongs in the list. It needs the lock.
func (o *overlay) matches(q query, obj client.Object) bool {
	lacks := func(t term) bool { return !slices.Contains(o.indexTerms("field:"+t.name, obj), t) }
	return obj != nil && q.selects(obj) && !slices.ContainsFunc(q.indexed, lacks)
}

// candidates returns a set that holds every entry whose object matches q. It needs the lock.
func (o *overlay) candidates(q query) map[*entry]bool {
	terms := slices.Clone(q.indexed)
	if q.labels != nil {
		requirements, _ := q.labels.Requirements()
		for _, r := range requirements {
			if value, isExact := q.labels.RequiresExactMatch(r.Key()); isExact {
				terms = append(terms, term{hasLabel, r.Key(), value})
			}
		}
	}
	smallest := o.byTerm[term{topic: inNamespace, value: q.namespace}]
	for _, t := range terms {
		if len(o.byTerm[t]) < len(smallest) {
			smallest = o.byTerm[t]
		}
	}
	return smallest
}

// knownObjects returns the objects of the entries and of the store that q selects.
func (o *overlay) knownObjects(q query) (objects []client.Object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for e := range o.candidates(q) {
		objects = append(objects, e.state.object)
	}
	if o.informer != nil {
		for _, item := range o.informer.GetStore().List() {
			objects = append(objects, item.(client.Object))
		}
	}
	return slices.DeleteFunc(objects, func(obj client.Object) bool { return !q.selects(obj) })
}

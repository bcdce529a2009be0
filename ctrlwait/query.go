package ctrlwait

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A term is a fact about a write that a read can look up, so that it need not
// go through the writes that it does not cover.
type term struct {
	about       topic
	name, value string
}

type topic uint8

const (
	aboutKey topic = iota
	aboutNamespace
	aboutRequest
	aboutLabel
	aboutIndex
	aboutAnything
)

// vagueTerm is for the writes whose labels or index values are unknown.
var vagueTerm = term{about: aboutAnything}

func keyTerm(key client.ObjectKey) term { return term{aboutKey, key.Namespace, key.Name} }

// belongsInLists reports whether a list can miss the write by lacking the
// object. Other writes matter only to a list that still has it.
func (r *record) belongsInLists() bool { return r.outcome == stored || r.outcome == unknown }

// listTerms returns the terms under which lists find the record.
func (r *record) listTerms() []term {
	if !r.belongsInLists() {
		return nil
	}
	terms := append([]term{{aboutNamespace, "", r.key.Namespace}, {aboutRequest, "", r.request}}, r.indexed...)
	for name, value := range r.labels {
		terms = append(terms, term{aboutLabel, name, value})
	}
	if r.labels == nil || r.anyIndex {
		terms = append(terms, vagueTerm)
	}
	return terms
}

// An index is a function that was given to the manager's field indexer.
type index struct {
	view    view
	field   string
	extract client.IndexerFunc
}

func (b *book) addIndex(i index) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.indexes = append(b.indexes, i)
}

func (b *book) knownIndexes() []index {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.indexes
}

// A query is the part of a cache that a List covers.
type query struct {
	namespace string          // "" covers all
	labels    labels.Selector // nil covers all
	indexed   []term
	ownOnly   bool // it uses an index whose function is unknown
	request   string
}

func newQuery(v view, o *client.ListOptions, indexes []index, request string) query {
	q := query{namespace: o.Namespace, labels: o.LabelSelector, request: request}
	if o.FieldSelector == nil {
		return q
	}
	for _, f := range o.FieldSelector.Requirements() {
		if slices.ContainsFunc(indexes, func(i index) bool { return i.view == v && i.field == f.Field }) {
			q.indexed = append(q.indexed, term{aboutIndex, f.Field, f.Value})
		} else {
			q.ownOnly = true
		}
	}
	return q
}

// terms returns terms that every record that q covers has, unless it is vague.
func (q query) terms() []term {
	terms := slices.Clone(q.indexed)
	if q.namespace != "" {
		terms = append(terms, term{aboutNamespace, "", q.namespace})
	}
	if q.ownOnly {
		terms = append(terms, term{aboutRequest, "", q.request})
	}
	if q.labels == nil {
		return terms
	}
	requirements, _ := q.labels.Requirements()
	for _, r := range requirements {
		equality := slices.Contains([]selection.Operator{selection.Equals, selection.DoubleEquals, selection.In}, r.Operator())
		if values := r.ValuesUnsorted(); equality && len(values) == 1 {
			terms = append(terms, term{aboutLabel, r.Key(), values[0]})
		}
	}
	return terms
}

// covers reports whether the object, as r's write left it, may belong in the list.
func (q query) covers(r *record) bool {
	switch {
	case !r.belongsInLists(),
		q.namespace != "" && q.namespace != r.key.Namespace,
		q.labels != nil && r.labels != nil && !q.labels.Matches(r.labels),
		q.ownOnly && (q.request == "" || q.request != r.request):
		return false
	}
	return r.anyIndex || !slices.ContainsFunc(q.indexed, func(t term) bool { return !slices.Contains(r.indexed, t) })
}

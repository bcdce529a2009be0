package ctrlwait

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
)

// A selection says which objects an informer holds. The zero selection has all.
type selection struct {
	namespace string
	labels    labels.Selector
	fields    fields.Selector // all of the field selector
	keyFields fields.Selector // its terms on the name and the namespace
}

// parseSelection reads the URL of a list or a watch.
func parseSelection(u *url.URL) (s selection, err error) {
	path := strings.Split(u.Path, "/")
	if n := len(path); n >= 3 && path[n-3] == "namespaces" {
		s.namespace = path[n-2]
	}
	if s.labels, err = labels.Parse(u.Query().Get("labelSelector")); err != nil {
		return s, err
	}
	text := u.Query().Get("fieldSelector")
	if s.fields, err = fields.ParseSelector(text); err != nil {
		return s, err
	}
	s.keyFields, err = fields.ParseAndTransformSelector(text, func(field, value string) (string, string, error) {
		if field != nameField && field != namespaceField {
			return "", "", nil // which leaves the term out
		}
		return field, value, nil
	})
	return s, err
}

func (s selection) selectsKey(key client.ObjectKey) bool {
	hasNamespace := s.namespace == "" || s.namespace == key.Namespace
	if s.keyFields == nil || s.keyFields.Empty() {
		return hasNamespace
	}
	return hasNamespace && s.keyFields.Matches(fields.Set{nameField: key.Name, namespaceField: key.Namespace})
}

func (s selection) selectsLabels(obj client.Object) bool {
	return s.labels == nil || s.labels.Matches(labels.Set(obj.GetLabels()))
}

// needsServer reports whether the field selector has a term that only the server can evaluate.
func (s selection) needsServer() bool {
	return s.fields != nil && len(s.fields.Requirements()) > len(s.keyFields.Requirements())
}

// listOptions selects the part of s under target, whose empty fields stand for all.
func (s selection) listOptions(target client.ObjectKey) *client.ListOptions {
	terms := []fields.Selector{s.fields}
	if target.Name != "" {
		terms = append(terms, fields.OneTermEqualSelector(nameField, target.Name))
	}
	terms = slices.DeleteFunc(terms, func(t fields.Selector) bool { return t == nil || t.Empty() })
	return &client.ListOptions{
		Namespace:     cmp.Or(target.Namespace, s.namespace),
		LabelSelector: s.labels,
		FieldSelector: fields.AndSelectors(terms...),
	}
}

// A selectionTransport shows each informer its own requests. Nothing else says
// what an informer selects, once a NewCache may have changed the options.
type selectionTransport struct{ next http.RoundTripper }

// informerKey is the context key for the *informer that makes a request.
type informerKey struct{}

func (t selectionTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	i, ok := req.Context().Value(informerKey{}).(*informer)
	if !ok {
		return t.next.RoundTrip(req)
	}
	i.register(req.URL)
	// Version 0 lets the server answer from a cache of its own, which may lack a
	// write that ended before the informer had an overlay.
	if query := req.URL.Query(); query.Get("resourceVersion") == "0" && i.overlay.kind.wasWritten.Load() {
		query.Del("resourceVersion")
		req = req.Clone(req.Context())
		req.URL.RawQuery = query.Encode()
	}
	return t.next.RoundTrip(req)
}

// WrappedRoundTripper lets client-go reach the connections underneath.
func (t selectionTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

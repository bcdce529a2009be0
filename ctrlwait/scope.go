package ctrlwait

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// A scope is one reconcile, as a Client finds it in the context. Its writes
// become the request's records when it closes, so they hold up only later ones.
type scope struct {
	mu     sync.Mutex // a reconcile may use the client from several goroutines
	req    *request   // nil once closed
	writes []write
	read   map[view]map[client.ObjectKey]types.UID
}

type scopeKey struct{}

type write struct {
	id objectID
	*record
}

func newScope(req *request) *scope {
	return &scope{req: req, read: map[view]map[client.ObjectKey]types.UID{}}
}

// inScope calls f, under the lock of the reconcile that ctx belongs to. It
// reports false, without calling f, if there is none or that has returned.
func inScope(ctx context.Context, f func(*scope)) bool {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	if s == nil {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.req != nil {
		f(s)
	}
	return s.req != nil
}

func (s *scope) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.writes {
		rec := w.after(s.req.records[w.id])
		s.req.records[w.id] = rec
		for v, uids := range s.read {
			uid, read := uids[w.id.key]
			if read && v.id(w.id.key) == w.id && uid == rec.uid && (uid != "" || !rec.created) { // the fake client sets no UIDs
				rec.views[v] = max(rec.views[v], seen)
			}
		}
	}
	s.req, s.writes, s.read = nil, nil, nil
}

func (s *scope) add(id objectID, rec *record) {
	rec.written = time.Now()
	rec.used = rec.written
	s.writes = append(s.writes, write{id, rec})
}

// A query is the part of a cache that a Get or a List covers.
type query struct {
	view
	key    client.ObjectKey // an empty part covers all
	labels labels.Selector  // nil covers all
}

func (q query) coversID(id objectID) bool {
	agree := func(a, b string) bool { return a == "" || b == "" || a == b }
	return id.kind == q.kind.GroupKind() && agree(q.key.Namespace, id.key.Namespace) && agree(q.key.Name, id.key.Name)
}

// check comes before a read, and returns an error if the cache lacks a write
// that q covers. It stops at the oldest, so a read asks the server little.
func (s *scope) check(ctx context.Context, c *cacheClient, q query) error {
	var due []write
	for id, rec := range s.req.records {
		if q.coversID(id) && (rec.doubt || rec.views[q.view] != shown) {
			due = append(due, write{id, rec})
		}
	}
	slices.SortFunc(due, func(a, b write) int {
		return cmp.Or(a.written.Compare(b.written), cmp.Compare(a.id.key.Name, b.id.key.Name))
	})
	for _, w := range due {
		ok, cached, err := w.check(ctx, c, q.view, w.id.key)
		switch {
		case err != nil:
			return fmt.Errorf("looking in the cache for the write to %s %s: %w", q.kind.Kind, w.id.key, err)
		case !ok && (q.labels == nil || q.labels.Matches(w.labels) || cached != nil && q.labels.Matches(labels.Set(cached.GetLabels()))):
			return w.pending(q.view, w.id.key)
		}
	}
	return nil
}

// saw comes after a read, for each object that it gave.
func (s *scope) saw(v view, obj client.Object) error {
	key := client.ObjectKeyFromObject(obj)
	if rec := s.req.records[v.id(key)]; rec != nil && rec.isOutdated(obj) {
		return rec.pending(v, key)
	}
	if s.read[v] == nil {
		s.read[v] = map[client.ObjectKey]types.UID{}
	}
	s.read[v][key] = obj.GetUID()
	// The reconcile knows of this object, so its next create is for another.
	s.dropName(prefixOf(v.kind, obj), key.Name)
	return nil
}

// A namePrefix is what the creates have in common that can reuse a name.
type namePrefix struct {
	kind              schema.GroupKind
	namespace, prefix string
}

func prefixOf(kind schema.GroupVersionKind, obj client.Object) namePrefix {
	return namePrefix{kind.GroupKind(), obj.GetNamespace(), obj.GetGenerateName()}
}

// takeName returns the name of a create that may have landed, or else a new
// one of the form that the server would make.
func (s *scope) takeName(p namePrefix) string {
	if names := s.req.names[p]; len(names) > 0 {
		name := names[0]
		s.dropName(p, name)
		return name
	}
	const maxLength, randomLength = 63, 5
	return p.prefix[:min(len(p.prefix), maxLength-randomLength)] + rand.String(randomLength)
}

func (s *scope) keepName(p namePrefix, name string) { s.req.names[p] = append(s.req.names[p], name) }

func (s *scope) dropName(p namePrefix, name string) {
	if names := slices.DeleteFunc(s.req.names[p], func(n string) bool { return n == name }); len(names) > 0 {
		s.req.names[p] = names
	} else {
		delete(s.req.names, p)
	}
}

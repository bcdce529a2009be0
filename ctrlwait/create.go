package ctrlwait

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (c *cacheClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	kind, err := c.GroupVersionKindFor(obj)
	switch {
	case err != nil || c.layout.dryRun || len(new(client.CreateOptions).ApplyOptions(opts).DryRun) > 0:
		return c.Client.Create(ctx, obj, opts...)
	case obj.GetName() != "" || obj.GetGenerateName() == "":
		w := c.beginCreate(ctx, obj, false)
		err := c.Client.Create(ctx, obj, opts...)
		w.returned(obj, err)
		return err
	}

	names, id := &c.ledger.book(kind).names, fingerprintOf(obj)
	const maxNames = 8 // as many as the server tries
	for range maxNames {
		name, reused := names.take(id)
		if !reused {
			name = generateName(obj.GetGenerateName())
		}
		obj.SetName(name)
		var taken bool
		taken, err = c.createGenerated(ctx, viewOf(kind, obj), obj, reused, opts)
		if err == nil {
			return nil
		}
		key := c.scoped(client.ObjectKeyFromObject(obj), obj)
		obj.SetName("")
		if !taken {
			names.keep(id, key)
			break
		}
	}
	return err
}

func (c *cacheClient) beginCreate(ctx context.Context, obj client.Object, generated bool) *write {
	w := c.begin(ctx, obj, nil).sends(obj)
	if w != nil {
		w.creates, w.generated = true, generated
	}
	return w
}

// createGenerated creates obj under a name that the client chose, or finds that
// an earlier try did. It reports whether the name is taken by something else.
func (c *cacheClient) createGenerated(ctx context.Context, v view, obj client.Object, reused bool, opts []client.CreateOption) (taken bool, err error) {
	w := c.beginCreate(ctx, obj, true)
	err = c.Client.Create(ctx, obj, opts...)
	if !apierrors.IsAlreadyExists(err) {
		w.returned(obj, err)
		return false, err
	}

	ctx, cancel := context.WithTimeout(ctx, askBudget)
	defer cancel()
	existing, getErr := v.get(ctx, c.live, client.ObjectKeyFromObject(obj))
	if apierrors.IsNotFound(getErr) {
		return true, err
	}
	if apierrors.IsForbidden(getErr) && c.ledger.book(v.kind).isInUse(v) {
		existing, _ = v.get(ctx, c.Client, client.ObjectKeyFromObject(obj)) // the cache may have it by now
	}
	switch {
	case existing == nil:
		w.ended(nil)
		return false, err
	case existing.GetDeletionTimestamp() != nil, !reused && !isEcho(existing, obj):
		return true, err
	}
	assign(obj, existing)
	w.returned(obj, nil)
	return false, nil
}

// isEcho reports whether existing, which has a name just chosen for sent, was
// made by the same call. client-go repeats a POST that gets a Retry-After.
func isEcho(existing, sent client.Object) bool {
	return time.Since(existing.GetCreationTimestamp().Time).Abs() < 2*time.Minute &&
		labels.SelectorFromValidatedSet(sent.GetLabels()).Matches(labels.Set(existing.GetLabels())) &&
		equality.Semantic.DeepEqual(existing.GetOwnerReferences(), sent.GetOwnerReferences())
}

// generateName returns a name of the form that the server would make.
func generateName(prefix string) string {
	const maxLength, randomLength = 63, 5
	return prefix[:min(len(prefix), maxLength-randomLength)] + rand.String(randomLength)
}

// A fingerprint is the same for identical objects.
type fingerprint [sha256.Size]byte

func fingerprintOf(obj client.Object) fingerprint {
	data, _ := json.Marshal(obj) // what has no JSON cannot be created either
	return sha256.Sum256(data)
}

// nameLifetime outlasts the longest pause of controller-runtime's queue, 1000s.
const nameLifetime = 20 * time.Minute

// lostNames holds the generated names of creates that failed, and so may have
// landed.
type lostNames struct {
	mu     sync.Mutex
	byKey  map[client.ObjectKey]*lostName
	byForm map[fingerprint][]*lostName
}

type lostName struct {
	key    client.ObjectKey
	form   fingerprint
	expiry *time.Timer
}

func (l *lostNames) keep(form fingerprint, key client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byKey) == 0 {
		l.byKey, l.byForm = map[client.ObjectKey]*lostName{}, map[fingerprint][]*lostName{}
	}
	n := &lostName{key: key, form: form}
	n.expiry = time.AfterFunc(nameLifetime, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(n)
	})
	l.byKey[key], l.byForm[form] = n, append(l.byForm[form], n)
}

// take removes and returns a name that an identical object was sent under.
func (l *lostNames) take(form fingerprint) (name string, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byForm[form]) == 0 {
		return "", false
	}
	n := l.byForm[form][0]
	l.remove(n)
	return n.key.Name, true
}

// release is for objects that a read has returned. The caller knows of those, so
// its next create is for another.
func (l *lostNames) release(objects []client.Object) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, obj := range objects {
		if n := l.byKey[client.ObjectKeyFromObject(obj)]; n != nil {
			l.remove(n)
		}
	}
}

func (l *lostNames) isEmpty() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.byKey) == 0
}

func (l *lostNames) remove(n *lostName) {
	if l.byKey[n.key] == n {
		delete(l.byKey, n.key)
	}
	n.expiry.Stop()
	l.byForm[n.form] = slices.DeleteFunc(l.byForm[n.form], func(other *lostName) bool { return other == n })
	if len(l.byForm[n.form]) == 0 {
		delete(l.byForm, n.form)
	}
}

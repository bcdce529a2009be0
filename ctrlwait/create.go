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
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (c *trackingClient) Create(ctx context.Context, obj client.Object, opts ...client.CreateOption) error {
	gvk, err := c.GroupVersionKindFor(obj)
	dryRun := new(client.CreateOptions).ApplyOptions(opts).DryRun
	needsName := obj.GetName() == "" && obj.GetGenerateName() != ""
	isDryRun := c.isDryRun || len(dryRun) > 0
	if err != nil || isDryRun || !needsName {
		w := c.beginWrite(ctx, obj, dryRun)
		err := c.Client.Create(ctx, obj, opts...)
		w.end(obj, objectReply, err)
		return err
	}

	id := fingerprintOf(gvk, obj)
	const maxNames = 8 // as many as the server tries
	for range maxNames {
		name, isReused := c.lostNames.take(id)
		if !isReused {
			name = generateName(obj.GetGenerateName())
		}
		obj.SetName(name)
		var isTaken bool
		isTaken, err = c.createGenerated(ctx, viewOf(gvk, obj), obj, isReused, opts)
		if err == nil {
			return nil
		}
		key := c.tracker.kind(gvk).scoped(client.ObjectKeyFromObject(obj))
		obj.SetName("")
		if !isTaken {
			c.lostNames.keep(id, key)
			break
		}
	}
	return err
}

// createGenerated creates obj under a name that the client chose, or finds that
// an earlier try did. It reports whether the name is taken by something else.
func (c *trackingClient) createGenerated(ctx context.Context, v view, obj client.Object, isReused bool, opts []client.CreateOption) (isTaken bool, err error) {
	w := c.beginWrite(ctx, obj, nil)
	w.isGenerated = true
	err = c.Client.Create(ctx, obj, opts...)
	if !apierrors.IsAlreadyExists(err) {
		w.end(obj, objectReply, err)
		return false, err
	}

	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	found, _, getErr := w.kind.getLive(ctx, v, w.kind.scoped(client.ObjectKeyFromObject(obj)))
	if getErr != nil {
		w.end(obj, otherReply, nil) // the object may be ours
		return false, err
	}
	isOurs := len(found) == 1 && (isReused || isEcho(found[0], obj))
	if !isOurs || found[0].GetDeletionTimestamp() != nil {
		w.end(obj, objectReply, err)
		return true, err
	}
	assign(obj, found[0])
	w.end(obj, objectReply, nil)
	return false, nil
}

// isEcho reports whether existing, which has a name just chosen for sent, was
// made by the same call. client-go repeats a POST that gets a Retry-After.
func isEcho(existing, sent client.Object) bool {
	isRecent := time.Since(existing.GetCreationTimestamp().Time).Abs() < maxEchoAge
	hasLabels := labels.SelectorFromValidatedSet(sent.GetLabels()).Matches(labels.Set(existing.GetLabels()))
	hasOwners := equality.Semantic.DeepEqual(existing.GetOwnerReferences(), sent.GetOwnerReferences())
	return isRecent && hasLabels && hasOwners
}

// generateName returns a name of the form that the server would make.
func generateName(prefix string) string {
	const maxLength = 63
	const randomLength = 5
	return prefix[:min(len(prefix), maxLength-randomLength)] + rand.String(randomLength)
}

// A fingerprint is the same for identical objects.
type fingerprint struct {
	kind schema.GroupKind
	hash [sha256.Size]byte
}

func fingerprintOf(gvk schema.GroupVersionKind, obj client.Object) fingerprint {
	data, _ := json.Marshal(obj) // what has no JSON cannot be created either
	return fingerprint{gvk.GroupKind(), sha256.Sum256(data)}
}

// lostNames holds the generated names of creates that failed, and so may have landed.
type lostNames struct {
	mu    sync.Mutex
	byKey map[client.ObjectKey]*lostName
	byID  map[fingerprint][]*lostName
}

type lostName struct {
	key    client.ObjectKey
	id     fingerprint
	expiry *time.Timer
}

func (l *lostNames) keep(id fingerprint, key client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byKey) == 0 {
		l.byKey = map[client.ObjectKey]*lostName{}
		l.byID = map[fingerprint][]*lostName{}
	}
	n := &lostName{key: key, id: id}
	n.expiry = time.AfterFunc(nameLifetime, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.remove(n)
	})
	l.byKey[key] = n
	l.byID[id] = append(l.byID[id], n)
}

// take removes and returns a name that an identical object was sent under.
func (l *lostNames) take(id fingerprint) (name string, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.byID[id]) == 0 {
		return "", false
	}
	n := l.byID[id][0]
	l.remove(n)
	return n.key.Name, true
}

// release is for objects that a read has returned. The caller knows of those, so
// its next create is for another.
func (l *lostNames) release(objects ...client.Object) {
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
	l.byID[n.id] = slices.DeleteFunc(l.byID[n.id], func(other *lostName) bool { return other == n })
	if len(l.byID[n.id]) == 0 {
		delete(l.byID, n.id)
	}
}

package ctrlwait

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
)

// ForObject calls get until ready reports true for its result, with the pauses
// and limits of p. It returns the last object that get gave, even when the wait
// fails. get is a closure over a typed clientset, or a [Getter], and may return
// a list.
//
// The wait goes on while the object is not found or the server does not serve its
// kind. But once the object has been seen, three minutes of absence end the wait
// with an error that matches [wait.ErrAbsent].
//
// The wait also goes on after a 429, a 5xx, a timeout, a broken connection or a
// [*PendingError], with the delay that the server asks for. After a get that
// worked, it goes on through three 401s in a row. Any other error from get, such
// as a 403, ends it. An error from ready is treated as [wait.For] treats one from
// its check. The error of a wait that times out lists the object's last conditions.
func ForObject[T runtime.Object](ctx context.Context, p wait.Policy, get func(context.Context) (T, error), ready func(T) (bool, error)) (T, error) {
	if ready == nil {
		return *new(T), invalid("ForObject's ready", "is nil")
	}
	return forState(ctx, p, "ForObject", wait.States[string]{Target: []string{"ready"}}, get, func(obj T) (string, error) {
		done, err := ready(obj)
		switch {
		case done:
			return "ready", err
		case err != nil:
			return "not ready", err
		}
		conditions, _ := conditionsOf(obj) // ready may need none
		return "not ready", describe(conditions)
	})
}

// ForDeletion calls get until the object is absent, or has another UID than
// uid. An empty uid stands for the first that it sees. It treats errors as
// [ForObject] does. The error of a wait that times out lists the finalizers that
// remain or, if there are none, the conditions.
func ForDeletion[T runtime.Object](ctx context.Context, p wait.Policy, get func(context.Context) (T, error), uid types.UID) error {
	_, err := forState(ctx, p, "ForDeletion", wait.States[string]{Gone: true}, get, func(obj T) (string, error) {
		m, err := meta.Accessor(obj)
		if err != nil {
			return "", invalid("ForDeletion's get", fmt.Sprintf("returned a %T, which is not one object", obj))
		}
		uid = cmp.Or(uid, m.GetUID())
		if m.GetUID() != "" && m.GetUID() != uid {
			return "", wait.ErrAbsent
		}
		state := "present"
		if m.GetDeletionTimestamp() != nil {
			state = "terminating"
		}
		if len(m.GetFinalizers()) == 0 {
			conditions, _ := conditionsOf(obj) // a Namespace says there what it still holds
			return state, describe(conditions)
		}
		return state, wait.Note("finalizers " + strings.Join(m.GetFinalizers(), ", "))
	})
	return err
}

// Getter returns a function, for [ForObject] and its like, that gets the object
// with obj's kind, namespace and name from c. Each call returns a new object, and
// obj is never changed.
//
// If c returns an object with obj's UID and an older generation than obj's, as a
// lagging cache does, the function returns a [wait.Transient] error. If c or obj
// is nil, or obj has no name, it returns an error that matches [wait.ErrInvalid].
func Getter[T client.Object](c client.Reader, obj T) func(context.Context) (T, error) {
	var err error
	switch {
	case c == nil:
		err = invalid("Getter's c", "is nil")
	case isNil(obj):
		err = invalid("Getter's obj", "is nil")
	case obj.GetName() == "":
		err = invalid("Getter's obj", "has no name")
	}
	if err != nil {
		return func(context.Context) (T, error) { return *new(T), err }
	}
	v := view{obj.GetObjectKind().GroupVersionKind(), reflect.TypeOf(obj)}
	key := client.ObjectKeyFromObject(obj)
	uid := obj.GetUID()
	generation := obj.GetGeneration()
	return func(ctx context.Context) (none T, _ error) {
		got, err := v.get(ctx, c, key)
		if err != nil {
			return none, err
		}
		if got.GetUID() == uid && got.GetGeneration() < generation {
			return none, wait.Transient(fmt.Errorf("stale read: generation %d, not yet %d", got.GetGeneration(), generation))
		}
		return got.(T), nil
	}
}

func isNil(obj runtime.Object) bool {
	v := reflect.ValueOf(obj)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// forState is wait.ForState for the state of the object that get returns.
func forState[T runtime.Object](ctx context.Context, p wait.Policy, funcName string, states wait.States[string],
	get func(context.Context) (T, error), stateOf func(T) (string, error),
) (last T, err error) {
	if get == nil {
		return last, invalid(funcName+"'s get", "is nil")
	}
	states.AbsentFor = math.MaxInt64 // which would also limit the wait for an object to appear
	var history getHistory
	_, err = wait.ForState(ctx, p, states, func(ctx context.Context) (none struct{}, state string, err error) {
		obj, err := get(ctx)
		switch {
		case err != nil:
			return none, "", history.mark(err)
		case isNil(obj):
			return none, "", invalid(funcName+"'s get", "returned neither an object nor an error")
		}
		history = getHistory{wasSeen: true, hasWorked: true}
		last = obj
		state, err = stateOf(obj)
		return none, state, err
	})
	return last, err
}

// max401s is how many 401s in a row are waited through. client-go passes one on
// when it renews a token.
const max401s = 3

// A getHistory is what the earlier gets of a wait have shown.
type getHistory struct {
	wasSeen      bool
	hasWorked    bool
	absentSince  time.Time
	unauthorized int // in a row
}

// mark tells the wait what an error from get means.
func (h *getHistory) mark(err error) error {
	if apierrors.IsUnauthorized(err) {
		h.unauthorized++
	} else {
		h.unauthorized = 0
	}
	status := statusOf(err)
	seconds, _ := apierrors.SuggestsClientDelay(err)
	isRefusal := status == http.StatusTooManyRequests || status >= 500 && seconds > 0
	isRenewal := h.hasWorked && h.unauthorized > 0 && h.unauthorized <= max401s
	switch {
	case apierrors.IsNotFound(err), meta.IsNoMatchError(err):
		return h.markAbsent(err)
	case isRefusal:
		return markedError{err, wait.RetryAfter(time.Duration(seconds)*time.Second, err)}
	case isRenewal, mayPass(err):
		return markedError{err, wait.Transient(err)}
	}
	return err
}

func (h *getHistory) markAbsent(err error) error {
	h.hasWorked = true
	if h.absentSince.IsZero() {
		h.absentSince = time.Now()
	}
	absent := markedError{err, wait.ErrAbsent}
	if h.wasSeen && time.Since(h.absentSince) >= absenceLimit {
		return wait.Permanent(fmt.Errorf("the object was seen, and has been absent for %v: %w", absenceLimit, absent))
	}
	return absent
}

// A markedError has its mark behind the original, so that a mark that the
// caller has put on that is found first.
type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() []error { return []error{e.error, e.mark} }

package ctrlwait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/wait/wait"
)

// ForObject calls get until ready reports true for its result, with the pauses
// and limits of p. It returns the last object that get gave, even when the wait
// fails. get is a closure over a typed clientset, or a [Getter], and may return
// a list.
//
// The wait goes on while the object is not found. It also goes on after a 429, a
// 5xx, a timeout, a broken connection or a [*PendingError], with the delay that
// the server asks for. Any other error from get, such as a 403, ends it. An error
// from ready is treated as [wait.For] treats one from its check. The error of a
// wait that times out lists the object's last conditions.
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

// ForCondition is [ForObject] for an object whose status has the given condition
// True. If one of the conditions named in failed is True, it returns a
// [*wait.Error] with that condition's reason and message.
//
// A condition counts only if it is about the object's present generation, as
// told by its observedGeneration, or else by that of the status. If there is
// neither, it counts.
func ForCondition[T runtime.Object](ctx context.Context, p wait.Policy, get func(context.Context) (T, error), condition string, failed ...string) (T, error) {
	switch {
	case condition == "":
		return *new(T), invalid("ForCondition's condition", "is empty")
	case slices.Contains(failed, condition):
		return *new(T), invalid("ForCondition's failed", "holds "+condition+", which is the condition to wait for")
	}
	return forState(ctx, p, "ForCondition", wait.States[string]{Target: []string{condition}, Failed: failed}, get, func(obj T) (string, error) {
		conditions, err := conditionsOf(obj)
		if err != nil {
			return "", invalid("ForCondition's get", err.Error())
		}
		for _, name := range slices.Concat(failed, []string{condition}) {
			if slices.ContainsFunc(conditions, func(c statusCondition) bool { return c.Type == name && c.Status == "True" && !c.stale }) {
				return name, describe(conditions)
			}
		}
		return "not " + condition, describe(conditions)
	})
}

// ForDeletion calls get until the object is not found, or has another UID than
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
// obj is never changed. If c or obj is nil, or obj has no name, the function
// returns an error that matches [wait.ErrInvalid].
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
	v, key := view{obj.GetObjectKind().GroupVersionKind(), reflect.TypeOf(obj)}, client.ObjectKeyFromObject(obj)
	return func(ctx context.Context) (T, error) {
		got, err := v.get(ctx, c, key)
		fresh, _ := got.(T) // the zero T after an error
		return fresh, err
	}
}

func isNil(obj runtime.Object) bool {
	v := reflect.ValueOf(obj)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// forState is wait.ForState for the state of the object that get returns.
func forState[T runtime.Object](ctx context.Context, p wait.Policy, caller string, states wait.States[string],
	get func(context.Context) (T, error), stateOf func(T) (string, error),
) (last T, err error) {
	if get == nil {
		return last, invalid(caller+"'s get", "is nil")
	}
	states.AbsentFor = math.MaxInt64
	_, err = wait.ForState(ctx, p, states, func(ctx context.Context) (none struct{}, state string, err error) {
		obj, err := get(ctx)
		switch {
		case err != nil:
			return none, "", classify(err)
		case isNil(obj):
			return none, "", invalid(caller+"'s get", "returned neither an object nor an error")
		}
		last = obj
		state, err = stateOf(obj)
		return none, state, err
	})
	return last, err
}

// classify tells a wait what an error from the API means.
func classify(err error) error {
	seconds, _ := apierrors.SuggestsClientDelay(err)
	switch status := statusOf(err); {
	case apierrors.IsNotFound(err):
		return classified{err, wait.ErrAbsent}
	case status == http.StatusTooManyRequests || status >= 500 && seconds > 0:
		return classified{err, wait.RetryAfter(time.Duration(seconds)*time.Second, err)}
	case mayPass(err):
		return classified{err, wait.Transient(err)}
	}
	return err
}

// mayPass reports whether a call that failed with err may succeed if it is repeated.
func mayPass(err error) bool {
	var pending *PendingError
	status := statusOf(err)
	return status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout ||
		errors.As(err, &pending) || status == 0 && isNetworkFault(err)
}

// A classified error has its meaning behind the original, so that a mark that
// the caller has put on that is found first.
type classified struct {
	error
	meaning error
}

func (e classified) Unwrap() []error { return []error{e.error, e.meaning} }

// isNetworkFault reports whether err is a timeout or a broken connection.
func isNetworkFault(err error) bool {
	var (
		op     *net.OpError
		stream http2.StreamError
	)
	if errors.As(err, &op) {
		return op.Op != "remote error" // which is how crypto/tls reports a rejected certificate
	}
	return utilnet.IsTimeout(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, &stream) ||
		utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsConnectionReset(err) || utilnet.IsConnectionRefused(err) ||
		strings.Contains(err.Error(), "would exceed context deadline") // client-go's rate limiter has no type for it
}

// A statusCondition has what the condition types of all kinds have in common.
type statusCondition struct {
	Type               string     `json:"type"`
	Status             string     `json:"status"`
	Reason             string     `json:"reason"`
	Message            string     `json:"message"`
	ObservedGeneration generation `json:"observedGeneration"`

	stale bool
}

// A generation is 0 if it is not known. Some kinds store it as a string, which
// need not be a number.
type generation int64

func (g *generation) UnmarshalJSON(data []byte) error {
	if n, err := strconv.ParseInt(strings.Trim(string(data), `"`), 10, 64); err == nil {
		*g = generation(n)
	}
	return nil
}

func conditionsOf(obj runtime.Object) ([]statusCondition, error) {
	m, err := meta.Accessor(obj)
	if err != nil || meta.IsListType(obj) {
		return nil, fmt.Errorf("returned a %T, which is not one object", obj)
	}
	var fields struct {
		Status struct {
			ObservedGeneration generation        `json:"observedGeneration"`
			Conditions         []statusCondition `json:"conditions"`
		} `json:"status"`
	}
	if err := recode(obj, &fields); err != nil {
		return nil, fmt.Errorf("returned a status that has no list of conditions: %w", err)
	}
	conditions := fields.Status.Conditions
	for i, c := range conditions {
		observed := int64(cmp.Or(c.ObservedGeneration, fields.Status.ObservedGeneration))
		conditions[i].stale = observed != 0 && observed < m.GetGeneration()
	}
	return conditions, nil
}

// describe returns a wait.Note that lists conditions, or nil if there are none.
func describe(conditions []statusCondition) error {
	if len(conditions) == 0 {
		return nil
	}
	var parts []string
	for _, c := range conditions {
		part := c.Type + "=" + c.Status
		if why := strings.Trim(c.Reason+": "+c.Message, ": "); why != "" {
			part += " (" + why + ")"
		}
		if c.stale {
			part += " for an earlier generation"
		}
		parts = append(parts, part)
	}
	return wait.Note(strings.Join(parts, ", "))
}

package wait

import (
	"errors"
	"reflect"
)

// walkErrors walks the tree of err in the order of [errors.Is] until visit finds
// what it is looking for. Unlike errors.Is it can leave out a subtree, which
// is how the errors inside a finished wait are kept from steering another.
func walkErrors(err error, visit func(error) (found, descend bool)) bool {
	if err == nil {
		return false
	}
	if found, descend := visit(err); found || !descend {
		return found
	}
	joined, ok := err.(interface{ Unwrap() []error })
	if !ok {
		return walkErrors(errors.Unwrap(err), visit)
	}
	for _, err := range joined.Unwrap() {
		if walkErrors(err, visit) {
			return true
		}
	}
	return false
}

// is reports whether err itself, and not an error that it wraps, matches
// target, which must be comparable.
func is(err, target error) bool {
	if err == target {
		return true
	}
	x, ok := err.(interface{ Is(error) bool })
	return ok && x.Is(target)
}

// matches is [errors.Is] for a target that == may be unable to compare, such as
// a slice of errors that is a context's cause.
func matches(err, target error) bool {
	if reflect.ValueOf(target).Comparable() {
		return errors.Is(err, target)
	}
	return walkErrors(err, func(err error) (found, descend bool) { return isCopy(err, target), true })
}

// isCopy reports whether == cannot compare target, and err has its type and text.
func isCopy(err, target error) bool {
	if reflect.TypeOf(err) != reflect.TypeOf(target) || reflect.ValueOf(target).Comparable() {
		return false
	}
	return err.Error() == target.Error()
}

// isAbsent reports whether err says that a resource is absent. What a nested
// wait merely saw on its way to a timeout does not count.
func isAbsent(err error) bool {
	return walkErrors(err, func(err error) (found, descend bool) {
		switch e := err.(type) {
		case *Error:
			return e.contextErr == nil && isAbsent(e.Cause), false
		case *TimeoutError:
			return false, false
		}
		return is(err, ErrAbsent), true
	})
}

// hasOther reports whether err holds an error, such as the LastError of a
// nested wait, that is neither a context's error, its cause, nor a wrapper.
func hasOther(err, contextErr, cause error) bool {
	return walkErrors(err, func(err error) (found, descend bool) {
		if matches(cause, err) {
			return false, false
		}
		_, joined := err.(interface{ Unwrap() []error })
		return !joined && !matches(err, contextErr) && !matches(err, cause), true
	})
}

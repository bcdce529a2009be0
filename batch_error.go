package wait

import "errors"

// isTimeout reports whether err says that a call ran out of time.
func isTimeout(err error) bool {
	return walkErrors(err, func(err error) (found, descend bool) {
		t, ok := err.(interface{ Timeout() bool })
		return ok && t.Timeout(), true
	})
}

// saysAbsent reports whether a caller could take err for the absence of a resource.
func saysAbsent(err error) bool {
	return errors.Is(err, ErrAbsent) || errors.As(err, new(*NotFoundError))
}

// hideAbsence returns err in a form that keeps its text, its mark and its other
// matches, but cannot be taken for the absence of a resource.
func hideAbsence(err error) error {
	if !saysAbsent(err) {
		return err
	}
	return markOf(err).on(&fetchError{unmark(err)})
}

// A fetchError has no Unwrap method, so that Is and As can filter what shows.
type fetchError struct{ err error }

func (e *fetchError) Error() string { return e.err.Error() }

func (e *fetchError) Is(target error) bool {
	_, notFound := target.(*NotFoundError)
	return !notFound && target != ErrAbsent && errors.Is(e.err, target)
}

func (e *fetchError) As(target any) bool {
	_, notFound := target.(**NotFoundError)
	return !notFound && errors.As(e.err, target)
}

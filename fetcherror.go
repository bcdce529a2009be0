package wait

import "errors"

// hideAbsence returns err in a form that keeps its text, its mark and its other
// matches, but cannot be taken for the absence of a resource.
func hideAbsence(err error) error {
	if !errors.Is(err, ErrAbsent) && !errors.As(err, new(*NotFoundError)) {
		return err
	}
	return markOf(err).on(&fetchError{consume(err)})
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

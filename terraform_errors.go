package wait

import (
	"strconv"
	"strings"
	"time"
)

// A NotFoundError reports that a resource is absent. It matches [ErrAbsent].
type NotFoundError struct {
	LastError    error
	LastRequest  any
	LastResponse any
	Message      string // if set, the error's whole text
	Retries      int
}

func (e *NotFoundError) Error() string {
	const text = "couldn't find resource"
	switch {
	case e.Message != "":
		return e.Message
	case e.Retries > 0:
		return text + " (" + strconv.Itoa(e.Retries) + " retries)"
	default:
		return text
	}
}

// Unwrap returns LastError.
func (e *NotFoundError) Unwrap() error { return e.LastError }

// Is reports whether target is [ErrAbsent].
func (*NotFoundError) Is(target error) bool { return target == ErrAbsent }

// An UnexpectedStateError reports a state that is neither a target nor pending.
type UnexpectedStateError struct {
	LastError     error
	State         string
	ExpectedState []string
}

func (e *UnexpectedStateError) Error() string {
	s := "unexpected state '" + e.State + "', wanted target '" + strings.Join(e.ExpectedState, ", ") + "'"
	if e.LastError != nil {
		s += ". last error: " + e.LastError.Error()
	}
	return s
}

// Unwrap returns LastError.
func (e *UnexpectedStateError) Unwrap() error { return e.LastError }

// A TimeoutError reports that a [StateChangeConf] ran out of time.
type TimeoutError struct {
	LastError     error // nil unless a refresh failed from the deadline on
	LastState     string
	Timeout       time.Duration
	ExpectedState []string
}

func (e *TimeoutError) Error() string {
	s := "timeout while waiting for resource to be gone"
	if len(e.ExpectedState) > 0 {
		s = "timeout while waiting for state to become '" + strings.Join(e.ExpectedState, ", ") + "'"
	}
	var details []string
	if e.LastState != "" {
		details = append(details, "last state: '"+e.LastState+"'")
	}
	if e.Timeout > 0 {
		details = append(details, "timeout: "+e.Timeout.String())
	}
	if len(details) > 0 {
		s += " (" + strings.Join(details, ", ") + ")"
	}
	if e.LastError != nil {
		s += ": " + e.LastError.Error()
	}
	return s
}

// Unwrap returns LastError.
func (e *TimeoutError) Unwrap() error { return e.LastError }

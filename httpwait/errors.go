package httpwait

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/wait/wait"
)

// A status is a reply as an error. It leaves out the server's own words.
type status int

func (s status) Error() string {
	return strings.TrimSpace(strconv.Itoa(int(s)) + " " + http.StatusText(int(s)))
}

// A waitError is a wait.Error that is also a [net.Error]. The error of an
// http.Client asks only the error directly under it whether it is a timeout.
type waitError struct {
	err          *wait.Error
	stoppedEarly bool // to return before the request's deadline, which has not passed
}

func (e *waitError) Error() string   { return e.err.Error() }
func (e *waitError) Unwrap() error   { return e.err }
func (e *waitError) Temporary() bool { return e.Timeout() }

func (e *waitError) Timeout() bool {
	byLastError := e.stoppedEarly && e.err.LastError != nil
	if byLastError || errors.Is(e.err.Cause, wait.ErrExhausted) {
		return timedOut(e.err.LastError)
	}
	return errors.Is(e.err, wait.ErrWaitTimeout) && !errors.Is(e.err, context.Canceled)
}

// An attemptTimeout is the error of an attempt that outlasted that limit.
type attemptTimeout time.Duration

func (e attemptTimeout) Error() string {
	return "attempt timed out after " + time.Duration(e).String()
}

func (attemptTimeout) Timeout() bool   { return true }
func (attemptTimeout) Temporary() bool { return true }
func (attemptTimeout) Unwrap() error   { return context.DeadlineExceeded }

func timedOut(err error) bool {
	var e interface{ Timeout() bool }
	return errors.As(err, &e) && e.Timeout()
}

// A concealed error has a text of its own, in place of one that may quote the request.
type concealed struct {
	text string
	err  error
}

func (e concealed) Error() string { return e.text }
func (e concealed) Unwrap() error { return e.err }

// withoutURL hides the URL in the error of a Base that uses an http.Client.
func withoutURL(err error) error {
	var e *url.Error
	if errors.As(err, &e) {
		return concealed{withoutURL(e.Err).Error(), err}
	}
	return err
}

// describeFinal says what a final error of Base was, as far as that is safe. An
// error of an unknown type may quote the request.
func describeFinal(err error) string {
	var (
		op          *net.OpError
		certificate *tls.CertificateVerificationError
	)
	switch {
	case errors.As(err, &op):
		return op.Error()
	case errors.As(err, &certificate):
		return certificate.Error()
	default:
		return "the request failed"
	}
}

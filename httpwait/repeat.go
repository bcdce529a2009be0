package httpwait

import (
	"errors"
	"io"
	"net"
	"net/http"

	"github.com/wait/wait"
)

// This file has every case in which a request is sent again.

// idempotent reports whether sending req twice has the effect of sending it once:
// by its method (RFC 9110, section 9.2.2), or by a key that lets the server tell.
func idempotent(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, http.MethodPut, http.MethodDelete:
		return true
	}
	// As in net/http, a key with no value counts, and is not sent.
	_, key := req.Header["Idempotency-Key"]
	_, xKey := req.Header["X-Idempotency-Key"]
	return key || xKey
}

// verdictOn returns a marked error if resp calls for another attempt, or else nil.
func verdictOn(resp *http.Response, idempotent bool) error {
	code := resp.StatusCode
	if code < http.StatusBadRequest {
		return nil
	}
	delay, asked := retryAfter(resp.Header)
	switch {
	case code == http.StatusTooManyRequests:
		return wait.RetryAfter(delay, status(code))
	case code == http.StatusForbidden && (asked || quotaSpent(resp.Header)):
		// GitHub refuses in this way.
		return wait.RetryAfter(delay, status(code))
	case !idempotent:
		// A gateway may send any of the rest after the request has taken effect.
		return nil
	case code == http.StatusServiceUnavailable && delay > 0:
		return wait.RetryAfter(delay, status(code))
	case code == http.StatusNotImplemented, code == http.StatusHTTPVersionNotSupported:
		// These will not change.
		return nil
	case code == http.StatusRequestTimeout, code/100 == 5:
		return wait.Transient(status(code))
	default:
		return nil
	}
}

// mayRepeatAfter reports whether another attempt should follow c, which got err.
func (c *call) mayRepeatAfter(err error) bool {
	var (
		op      *net.OpError
		dns     *net.DNSError
		address *net.AddrError
	)
	failedOp := errors.As(err, &op)
	switch {
	case errors.As(err, &dns) && dns.IsNotFound, errors.As(err, &address):
		// The URL is wrong.
		return false
	case failedOp && (op.Op == "remote error" || op.Op == "local error"):
		// That is how crypto/tls reports an alert, such as a rejected certificate.
		return false
	case c.connected.Load():
		// The connection broke, perhaps after the server had read the request. Most
		// errors of HTTP/2 have no type by which to tell.
		return idempotent(&c.req)
	case failedOp && op.Op == "proxyconnect":
		// What matters is why the proxy could not be reached.
		return c.mayRepeatAfter(op.Err)
	case !failedOp && !timedOut(err) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF):
		// The network is not at fault, but a certificate, a header or Base itself.
		return false
	case c.connecting.Load(), failedOp && op.Op == "dial":
		// There was no connection, so nothing was sent.
		return true
	default:
		// Base does not say how far it got.
		return idempotent(&c.req)
	}
}

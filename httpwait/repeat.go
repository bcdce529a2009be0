package httpwait

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// This file has every case in which a request is sent again.

// A verdict is what one attempt came to.
type verdict struct {
	kind       verdictKind
	err        error         // for events; nil for a reply under 400
	retryAfter time.Duration // that the reply asked for, or 0
	backAt     time.Time     // when a refusal said to come back; may be zero
}

type verdictKind uint8

const (
	settled        verdictKind = iota // another attempt would change nothing
	refused                           // the API turned the request away
	temporary                         // it failed, and may be repeated
	unknownOutcome                    // it failed in the same way, but may not be repeated
)

// longestReset limits how long the reset of a spent quota pauses a wait around
// Call. Calls may be accepted long before, as when it is the time to a full bucket.
const longestReset = 5 * time.Minute

func (v verdict) repeats() bool { return v.kind == refused || v.kind == temporary }

// idempotent reports whether sending req twice has the effect of sending it once:
// by its method (RFC 9110, section 9.2.2), or by a key that lets the server tell.
func idempotent(req *http.Request) bool {
	has := func(name string) bool {
		// As in net/http, a key with no value counts, and is not sent.
		_, ok := req.Header[name]
		return ok
	}
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	if req.Header.Get("If-Match") != "" || req.Header.Get("If-None-Match") != "" {
		// If the write has landed, the condition no longer holds.
		return false
	}
	byMethod := req.Method == http.MethodPut || req.Method == http.MethodDelete
	return byMethod || has("Idempotency-Key") || has("X-Idempotency-Key")
}

// mayHaveLanded returns the kind of a failure that may come after the request has
// taken effect.
func mayHaveLanded(idempotent bool) verdictKind {
	if idempotent {
		return temporary
	}
	return unknownOutcome
}

// verdictOnReply judges a reply of 400 or more. body returns the start of its body.
func verdictOnReply(resp *http.Response, quota quotaReport, idempotent bool, body func() []byte) verdict {
	code := resp.StatusCode
	v := verdict{err: status(code), retryAfter: retryAfter(resp.Header)}
	if v.retryAfter > 0 {
		v.backAt = time.Now().Add(v.retryAfter)
	} else if quota.spent() {
		v.backAt = time.Now().Add(min(quota.reset, longestReset))
	}
	switch {
	case code == http.StatusTooManyRequests:
		v.kind = refused
	case code == http.StatusForbidden && isRefusal(quota, v.retryAfter, body):
		// GitHub refuses in this way.
		v.kind = refused
	case code == http.StatusServiceUnavailable && v.retryAfter > 0 && idempotent:
		// The server is shedding load.
		v.kind = refused
	case code == http.StatusNotImplemented, code == http.StatusHTTPVersionNotSupported:
		// These will not change.
	case code == http.StatusRequestTimeout, code/100 == 5:
		// A gateway may send any of these after the request has taken effect.
		v.kind = mayHaveLanded(idempotent)
	}
	return v
}

var mentionsRateLimit = regexp.MustCompile(`(?i)rate[ _-]?limit`)

// isRefusal tells a 403 that is about the rate from one about permission.
func isRefusal(quota quotaReport, retryAfter time.Duration, body func() []byte) bool {
	switch {
	case quota.spent():
		return true
	case retryAfter == 0:
		return false
	case quota.found:
		// Calls remain, and some APIs put a Retry-After on every reply.
		return mentionsRateLimit.Match(body())
	default:
		return true
	}
}

// overruledBy returns the verdict after Classify has returned err.
func (v verdict) overruledBy(err error) verdict {
	var (
		retry, refusal bool
		after          time.Duration
	)
	// The method is package wait's, whose httphooks.go says why.
	var marked interface {
		RetryMark() (retry, refusal bool, after time.Duration)
	}
	if errors.As(err, &marked) {
		retry, refusal, after = marked.RetryMark()
	}
	v.err = concealed{err.Error(), err} // so that a Note is an ordinary error
	v.retryAfter = cmp.Or(after, v.retryAfter)
	if after > 0 {
		v.backAt = time.Now().Add(after)
	}
	switch {
	case refusal:
		v.kind = refused
	case retry:
		v.kind = temporary
	default:
		v.kind = settled
	}
	return v
}

// verdictOnInterruption judges an attempt that the request's context has cut short.
func (a *attempt) verdictOnInterruption() verdict {
	return verdict{kind: mayHaveLanded(a.idempotent || a.unsent())}
}

// verdictOnError judges an attempt that got err, and no reply.
func (a *attempt) verdictOnError(err error) verdict {
	kind := a.kindOfError(err)
	if kind == settled {
		return verdict{err: concealed{describeFinal(err), err}}
	}
	return verdict{kind: kind, err: withoutURL(err)}
}

func (a *attempt) kindOfError(err error) verdictKind {
	var (
		op      *net.OpError
		dns     *net.DNSError
		address *net.AddrError
	)
	failedOp := errors.As(err, &op)
	cutOff := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	byNetwork := failedOp || cutOff || timedOut(err)
	switch {
	case errors.As(err, &dns) && dns.IsNotFound, errors.As(err, &address):
		// The URL is wrong.
		return settled
	case failedOp && (op.Op == "remote error" || op.Op == "local error"):
		// That is how crypto/tls reports an alert, such as a rejected certificate.
		return settled
	case a.connected.Load():
		// The connection broke, perhaps after the server had read the request. Most
		// errors of HTTP/2 have no type by which to tell.
		return mayHaveLanded(a.idempotent)
	case failedOp && op.Op == "proxyconnect":
		// What matters is why the proxy could not be reached.
		return a.kindOfError(op.Err)
	case !byNetwork && !tunnelFailed(err):
		// The network is not at fault, but a certificate, a header or Base itself.
		return settled
	case a.unsent(), failedOp && op.Op == "dial":
		// There was no connection, so nothing was sent.
		return temporary
	default:
		// Base does not say how far it got.
		return mayHaveLanded(a.idempotent)
	}
}

// tunnelFailed reports whether err is a proxy's answer to CONNECT, and one that may
// pass. net/http gives only the reason phrase of that answer.
func tunnelFailed(err error) bool {
	for _, code := range []int{
		http.StatusTooManyRequests,
		http.StatusInternalServerError,
		http.StatusBadGateway,
		http.StatusServiceUnavailable,
		http.StatusGatewayTimeout,
	} {
		// Some proxies write "Time-out".
		if strings.EqualFold(strings.ReplaceAll(err.Error(), "-", ""), http.StatusText(code)) {
			return true
		}
	}
	return false
}

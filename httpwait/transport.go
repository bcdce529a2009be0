// Package httpwait paces and retries the requests of an HTTP client, and so of
// any SDK that takes one:
//
//	client := &http.Client{Transport: new(httpwait.Transport)}
//
// [Call] marks the SDK's error by what became of its request, so that a wait
// knows whether to go on.
package httpwait

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/wait/wait"
)

// A Transport is an [http.RoundTripper] that paces requests to what the API
// accepts, and repeats them when that is safe. The zero value is ready to use.
// Set the fields before first use, and do not copy a Transport after it. Use one
// Transport for all the calls of one account.
//
// A request that the API refused, or that was never sent, is repeated whatever its
// method. After any other temporary failure it may have taken effect, and is
// repeated only if it is idempotent. A request is paced only if requests for the
// same kind of resource have been refused, or have been told of a quota.
// docs/httpwait.md in the repository has the rules for both.
//
// Events and errors of the wait name the method and the host, and nothing else of
// the request.
type Transport struct {
	// Base sends the requests. nil means [http.DefaultTransport].
	Base http.RoundTripper

	// Policy says how to wait. It differs from other policies in these fields:
	//
	//   - If Interval and MaxInterval are both 0, pauses grow from 500ms to 30s,
	//     and a Jitter of 0 means 0.5.
	//   - Timeout limits only the start of another attempt. 0 means 10 minutes.
	//     Attempts stop earlier if the last reply could not otherwise arrive before
	//     the request's deadline. Only the sign of Grace matters.
	//   - AttemptTimeout runs until the reply's header has come.
	//   - A MaxConsecutiveErrors of 0 means 5. Refusals do not count toward it.
	//   - Throttle, if it is set, paces every request, in place of the Transport's own.
	Policy wait.Policy

	// Classify, if not nil, sees each reply of 400 or more, with the start of its
	// body: 64 KiB, or what comes in 2 seconds. It is for APIs that say "slow down"
	// in a 400, or "busy" in a 409. If it returns an error marked [wait.Transient],
	// [wait.Throttled] or [wait.RetryAfter], the request is repeated whatever its
	// method. Any other error makes the reply final, and nil leaves it to the usual
	// rules. It may be called concurrently.
	Classify func(resp *http.Response, body []byte) error

	// Idempotent, if not nil, reports whether sending a request twice has the effect
	// of sending it once. It is for APIs that read with POST, or act with PUT. It must
	// not read the request's body, except through GetBody, and may be called
	// concurrently.
	//
	// If it is nil, GET, HEAD, OPTIONS, TRACE, PUT and DELETE are idempotent, and so
	// is a request with an Idempotency-Key or X-Idempotency-Key header. But a write
	// with If-Match or If-None-Match is not: it would fail against its own effect.
	Idempotent func(*http.Request) bool

	routes routeTable
}

// RoundTrip sends req until it gets a final reply or the Policy gives up. In both
// cases it returns the last attempt's reply, with its whole body and a nil error,
// so that an SDK can build its own error from it. Only the request's context
// limits the reading of that body.
//
// A final error of Base is returned as it is. If RoundTrip gives up after an
// attempt that got no reply, or because the context has ended, its error wraps a
// [*wait.Error] and has a Timeout method.
//
// A request that is still queued for its first attempt at Policy.Timeout is sent
// then, once, unless the Throttle has a MaxRate.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return t.base().RoundTrip(req) // for its error
	}
	x := exchange{
		transport:  t,
		req:        req,
		route:      routeOf(req),
		idempotent: t.idempotent(req),
		start:      time.Now(),
	}
	x.ctx, x.inCall = joinCall(req.Context(), t.followsWrite(req))
	defer x.close()
	if err := x.body.open(x.ctx, req); err != nil {
		return nil, err
	}
	return x.result(x.run())
}

// CloseIdleConnections calls that method of Base, if it has one.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base().(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}

func (t *Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

func (t *Transport) idempotent(req *http.Request) bool {
	if t.Idempotent == nil {
		return idempotent(req)
	}
	return t.Idempotent(req)
}

// followsWrite reports whether req follows a redirect that answered a request which
// is not idempotent. After a 303 that request has taken effect, and req gets its result.
func (t *Transport) followsWrite(req *http.Request) bool {
	for resp := req.Response; resp != nil && resp.Request != nil; resp = resp.Request.Response {
		sentOn := resp.StatusCode == http.StatusTemporaryRedirect || resp.StatusCode == http.StatusPermanentRedirect
		if !sentOn && !t.idempotent(resp.Request) {
			return true
		}
	}
	return false
}

func (t *Transport) timeout() time.Duration { return cmp.Or(t.Policy.Timeout, 10*time.Minute) }

func (t *Transport) maxFailures() int { return cmp.Or(t.Policy.MaxConsecutiveErrors, 5) }

// policy returns the Policy for req, with its defaults. It leaves invalid values
// for the wait to report.
func (t *Transport) policy(req *http.Request, route routeKey) wait.Policy {
	p := t.Policy
	p.Name = route.method + " " + req.URL.Host
	if t.Policy.Name != "" {
		p.Name = t.Policy.Name + ": " + p.Name
	}
	if p.Interval == 0 && p.MaxInterval == 0 {
		p.Interval = 500 * time.Millisecond
		p.MaxInterval = 30 * time.Second
		p.Jitter = cmp.Or(p.Jitter, 0.5)
	}
	throttle, slowReply := t.routes.forNewRequest(route)
	p.Throttle = cmp.Or(p.Throttle, throttle)
	p.MaxConsecutiveErrors = t.maxFailures()
	p.Timeout = beforeDeadline(req.Context(), t.timeout(), slowReply)
	if p.Grace >= 0 {
		// Attempts do not run under the wait's context, so this is only how long the
		// last one may queue.
		p.Grace = max(p.Timeout/100, 1)
	}
	p.AttemptTimeout = min(p.AttemptTimeout, 0) // the attempt applies it
	return p
}

// beforeDeadline shortens timeout so that an attempt which starts then can end
// before ctx does. Otherwise it may be cut off after it has taken effect.
func beforeDeadline(ctx context.Context, timeout, slowReply time.Duration) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return timeout
	}
	left := time.Until(deadline)
	if left <= 0 {
		return timeout
	}
	reserve := max(min(2*slowReply, left/2), left/10)
	return min(timeout, left-reserve)
}

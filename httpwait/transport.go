// Package httpwait paces and retries the requests of an HTTP client, and so of
// any SDK that takes one:
//
//	client := &http.Client{Transport: new(httpwait.Transport)}
package httpwait

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/wait/wait"
)

// A Transport is an [http.RoundTripper] that paces requests to what each host
// accepts, and repeats them when that is safe. The zero value is ready to use.
// Set the fields before first use, and do not copy a Transport after it. Use one
// Transport for all the calls that share a quota.
//
// A request is repeated, whatever its method, if it cannot have taken effect:
//
//   - the API refused it, with a 429, or with a 403 that has a Retry-After or says
//     that no quota remains
//   - the network failed before there was a connection
//
// After a broken connection, an AttemptTimeout, a 408, or a 5xx other than 501 and
// 505, it may have taken effect. It is then repeated only if its method is
// idempotent (GET, HEAD, OPTIONS, TRACE, PUT or DELETE), or if it has an
// Idempotency-Key or X-Idempotency-Key header. Any other reply or error is final,
// such as a bad certificate or an unknown host.
//
// A Retry-After header, in seconds or as a date, sets the pause after a refusal or
// a 503. The quota in the headers X-RateLimit-Remaining and X-RateLimit-Reset,
// RateLimit-Remaining and RateLimit-Reset, or RateLimit goes to
// [wait.Throttle.SetQuota]. Values that do not parse are ignored.
//
// A request's body is replayed through GetBody. Without that, one of known length
// up to 1 MiB is buffered, and any other request is sent only once.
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
	//   - Timeout limits only the start of another attempt. 0 means 10 minutes. It is
	//     at most nine tenths of the time that the request's context has left, so
	//     that the caller still gets a reply, and down to half if replies have been
	//     slow. Only the sign of Grace matters.
	//   - AttemptTimeout runs until the reply's header has come.
	//   - A MaxConsecutiveErrors of 0 means 5. Refusals do not count toward it.
	//   - If Throttle is nil, each host has one. It is dropped after 10 idle
	//     minutes, or earlier if there are over 1,000 hosts.
	Policy wait.Policy

	// Classify, if not nil, sees each reply of 400 or more, with the start of its
	// body: 64 KiB, or what comes in 2 seconds. It is for APIs that say "slow down"
	// in a 400, or "busy" in a 409. If it returns an error marked [wait.Transient],
	// [wait.Throttled] or [wait.RetryAfter], the request is repeated whatever its
	// method. Any other error makes the reply final, and nil leaves it to the rules
	// above. It may be called concurrently.
	Classify func(resp *http.Response, body []byte) error

	hosts     hosts
	replyTime replyTime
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
	x := exchange{transport: t, req: req, throttle: t.Policy.Throttle}
	if x.throttle == nil {
		h := t.hosts.acquire(req.URL.Host)
		defer t.hosts.release(h)
		x.throttle = &h.throttle
	}
	defer x.close()
	if err := x.body.open(req); err != nil {
		return nil, err
	}
	p := t.policy(req)
	p.Throttle = x.throttle
	if !x.body.replayable() && p.Attempts >= 0 {
		p.Attempts = 1
	}
	err := wait.For(req.Context(), p, x.attempt)
	if !x.attempted && errors.Is(err, wait.ErrWaitTimeout) && p.Timeout > 0 && p.Throttle.MaxRate == 0 {
		// The Throttle only guessed that the API would refuse. Let the API say so.
		err = wait.For(req.Context(), wait.Policy{Name: p.Name, Attempts: 1}, x.attempt)
	}
	return x.result(err)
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

// policy returns the Policy for req, with its defaults. It leaves invalid values
// for the wait to report.
func (t *Transport) policy(req *http.Request) wait.Policy {
	p := t.Policy
	name := cmp.Or(req.Method, http.MethodGet) + " " + req.URL.Host
	if p.Name != "" {
		name = p.Name + ": " + name
	}
	p.Name = name
	if p.Interval == 0 && p.MaxInterval == 0 {
		p.Interval, p.MaxInterval, p.Jitter = 500*time.Millisecond, 30*time.Second, cmp.Or(p.Jitter, 0.5)
	}
	p.MaxConsecutiveErrors = cmp.Or(p.MaxConsecutiveErrors, 5)
	p.Timeout = t.replyTime.limit(req.Context(), cmp.Or(p.Timeout, 10*time.Minute))
	if p.Grace >= 0 {
		// Attempts do not run under the wait's context, so this is only how long the
		// last one may queue.
		p.Grace = max(p.Timeout/100, 1)
	}
	p.AttemptTimeout = min(p.AttemptTimeout, 0) // the exchange applies it
	return p
}

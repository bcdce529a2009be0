package httpwait

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"
)

// An attempt is one copy of a request, and how far it has got. They are in one
// struct to save allocations.
type attempt struct {
	original   *http.Request
	req        http.Request
	idempotent bool

	trace      httptrace.ClientTrace
	connecting atomic.Bool // Base has asked for a connection; not traced if idempotent
	connected  atomic.Bool
}

func newAttempt(ctx context.Context, req *http.Request, idempotent bool) *attempt {
	a := &attempt{original: req, idempotent: idempotent}
	if !idempotent { // only then does it matter that nothing was sent
		a.trace.GetConn = func(string) { a.connecting.Store(true) }
	}
	a.trace.GotConn = func(httptrace.GotConnInfo) { a.connected.Store(true) }
	a.req = *req.WithContext(httptrace.WithClientTrace(ctx, &a.trace))
	a.req.Header = req.Header.Clone() // many a Base adds to it
	return a
}

// unsent reports whether a is known not to have left. A Base that does not call
// the trace never shows that.
func (a *attempt) unsent() bool { return a.connecting.Load() && !a.connected.Load() }

// send makes the attempt. If limit is positive, the reply's header must come within it.
func (a *attempt) send(base http.RoundTripper, body io.ReadCloser, limit time.Duration) (*http.Response, error) {
	// GetBody stays the caller's. Given one, net/http repeats even a POST whose HTTP/2
	// stream is reset, with no limit.
	a.req.Body = body
	if limit <= 0 {
		return a.roundTrip(base, &a.req)
	}
	ctx, cancel := context.WithCancel(a.req.Context())
	timer := time.AfterFunc(limit, cancel)
	resp, err := a.roundTrip(base, a.req.WithContext(ctx))
	inTime := timer.Stop()
	if inTime && err == nil {
		resp.Body = watch(resp.Body, nil, cancel)
		return resp, nil
	}
	cancel()
	if inTime {
		return nil, err
	}
	if err == nil {
		_ = resp.Body.Close() // it can no longer be read
	}
	return nil, attemptTimeout(limit)
}

// roundTrip allows a Base the same lapses as http.Client does, which mocks rely on.
func (a *attempt) roundTrip(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := base.RoundTrip(req)
	switch {
	case err != nil:
		return nil, err
	case resp == nil:
		return nil, fmt.Errorf("httpwait: Base (%T) returned neither a reply nor an error", base)
	case resp.Body == nil:
		resp.Body = http.NoBody
	}
	if resp.Request == req {
		resp.Request = a.original
	}
	return resp, nil
}

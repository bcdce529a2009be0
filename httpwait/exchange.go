package httpwait

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/wait/wait"
)

// An exchange is the attempts at one request.
type exchange struct {
	transport *Transport
	req       *http.Request
	body      requestBody
	throttle  *wait.Throttle

	attempted bool
	reply     *http.Response // of the last attempt, if it had one
	err       error          // of the last attempt, if that is final
	answered  bool           // the reply ended the wait
}

// attempt sends the request once. It has no use for the wait's context, which
// would cut short what a plain client finishes.
func (x *exchange) attempt(context.Context) (done bool, _ error) {
	body, err := x.body.next()
	if err != nil {
		return false, wait.Permanent(concealed{"the request's body cannot be read again", err})
	}
	x.dropReply()
	x.attempted = true
	c := newCall(x.req, body, x.body.get)
	start := time.Now()
	x.reply, err = c.send(x.transport.base(), x.transport.Policy.AttemptTimeout) //nolint:bodyclose // dropReply or the caller does
	x.transport.replyTime.record(time.Since(start))
	switch {
	case err == nil:
		return x.judge()
	case x.req.Context().Err() != nil:
		return false, x.req.Context().Err()
	case c.mayRepeatAfter(err):
		return false, wait.Transient(withoutURL(err))
	default:
		x.err = err
		return false, wait.Permanent(concealed{"the request failed", err})
	}
}

// judge says what the reply means for the wait.
func (x *exchange) judge() (done bool, _ error) {
	resp := x.reply
	q, told := quotaOf(resp.Header)
	if told {
		x.throttle.SetQuota(q.remaining, q.reset)
	}
	verdict := verdictOn(resp, idempotent(x.req))
	classify := x.transport.Classify
	if resp.StatusCode >= http.StatusBadRequest && (verdict != nil || classify != nil) {
		// Once a short body has been read, its connection is free during the pause.
		var start []byte
		start, resp.Body = peek(x.req.Context(), resp.Body)
		if classify != nil {
			shown := *resp
			shown.Body = io.NopCloser(bytes.NewReader(start))
			if err := classify(&shown, bytes.Clone(start)); err != nil {
				verdict = err
			}
		}
	}
	x.answered = verdict == nil
	return x.answered, verdict
}

// result returns what the caller gets, after the wait has returned err.
func (x *exchange) result(err error) (*http.Response, error) {
	gaveUp, _ := err.(*wait.Error)
	switch resp := x.reply; {
	case x.err != nil:
		return nil, x.err
	case resp != nil && (x.answered || x.req.Context().Err() == nil):
		x.reply = nil
		return resp, nil
	case gaveUp != nil:
		return nil, &waitError{gaveUp}
	default:
		return nil, err
	}
}

func (x *exchange) dropReply() {
	if x.reply != nil {
		_ = x.reply.Body.Close()
		x.reply = nil
	}
}

// close closes the bodies that were not handed on.
func (x *exchange) close() {
	x.dropReply()
	x.body.close()
}

// A call is one attempt's copy of the request, and how far it has got. They are in
// one struct to save allocations.
type call struct {
	original              *http.Request
	req                   http.Request
	trace                 httptrace.ClientTrace
	connecting, connected atomic.Bool
}

func newCall(req *http.Request, body io.ReadCloser, getBody func() (io.ReadCloser, error)) *call {
	c := &call{original: req}
	if !idempotent(req) { // only then does it matter that nothing was sent
		c.trace.GetConn = func(string) { c.connecting.Store(true) }
	}
	c.trace.GotConn = func(httptrace.GotConnInfo) { c.connected.Store(true) }
	c.req = *req.WithContext(httptrace.WithClientTrace(req.Context(), &c.trace))
	c.req.Body, c.req.GetBody = body, getBody
	return c
}

// send makes the call. If limit is positive, the reply's header must come within it.
func (c *call) send(base http.RoundTripper, limit time.Duration) (*http.Response, error) {
	if limit <= 0 {
		return c.roundTrip(base, &c.req)
	}
	ctx, cancel := context.WithCancel(c.req.Context())
	timer := time.AfterFunc(limit, cancel)
	resp, err := c.roundTrip(base, c.req.WithContext(ctx))
	inTime := timer.Stop()
	if inTime && err == nil {
		resp.Body = cancelOnClose(resp.Body, cancel)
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
func (c *call) roundTrip(base http.RoundTripper, req *http.Request) (*http.Response, error) {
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
		resp.Request = c.original
	}
	return resp, nil
}

package httpwait

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/wait/wait"
)

// An exchange is the attempts at one request.
type exchange struct {
	transport  *Transport
	req        *http.Request
	ctx        context.Context // the request's, which a Call may also end
	inCall     *callRequest    // nil outside a Call
	route      routeKey
	idempotent bool
	body       requestBody
	start      time.Time
	timeout    time.Duration // for the start of an attempt, from start

	attempts int
	failures int // temporary ones in a row, refusals aside

	// These are of the last attempt.
	reply   *http.Response // nil if it had none
	verdict verdict
	final   bool  // it ended the wait
	baseErr error // the error of Base, if that is final
}

// run makes the attempts, and returns the error of their wait.
func (x *exchange) run() error {
	p := x.transport.policy(x.req, x.route)
	if !x.body.replayable() && p.Attempts >= 0 {
		p.Attempts = 1
	}
	x.timeout = p.Timeout
	err := wait.For(x.ctx, p, x.attempt)

	timedOutInQueue := x.attempts == 0 && p.Timeout > 0 && errors.Is(err, wait.ErrWaitTimeout)
	if timedOutInQueue && x.ctx.Err() == nil && p.Throttle != nil && p.Throttle.MaxRate == 0 {
		// The Throttle only guessed that the API would refuse. Let the API say so.
		err = wait.For(x.ctx, wait.Policy{Name: p.Name, Attempts: 1}, x.attempt)
	}
	return err
}

// attempt sends the request once. It has no use for the wait's context, which
// would cut short what a plain client finishes.
func (x *exchange) attempt(context.Context) (done bool, _ error) {
	a := newAttempt(x.ctx, x.req, x.idempotent)
	if !x.inCall.beginAttempt(a) {
		return false, x.ctx.Err()
	}
	body, err := x.body.next()
	if err != nil {
		return false, wait.Permanent(concealed{"the request's body cannot be read again", err})
	}
	x.dropReply()
	x.attempts++
	sent := time.Now()
	x.reply, err = a.send(x.transport.base(), body, x.transport.Policy.AttemptTimeout) //nolint:bodyclose // dropReply or the caller does
	took := time.Since(sent)
	if err != nil {
		x.transport.routes.recordTime(x.route, took)
		return false, x.afterError(a, err)
	}
	err = x.afterReply(took)
	return err == nil, err
}

// afterError returns what the wait is to make of an attempt that got no reply.
func (x *exchange) afterError(a *attempt, err error) error {
	if x.ctx.Err() != nil {
		x.verdict = a.verdictOnInterruption()
		return x.ctx.Err()
	}
	x.verdict = a.verdictOnError(err)
	if x.verdict.repeats() {
		return x.repeat()
	}
	x.baseErr = err
	return x.stop()
}

// afterReply returns what the wait is to make of the reply.
func (x *exchange) afterReply(took time.Duration) error {
	quota := quotaOf(x.reply.Header)
	x.verdict = x.judge(quota)
	throttle, exhausted := x.transport.routes.recordReply(x.route, routeReply{
		took:      took,
		quota:     quota,
		refused:   x.verdict.kind == refused,
		tooLate:   x.backTooLate(quota),
		requested: x.start,
	})
	if exhausted {
		// A final reply counts as an acceptance. Since SetQuota is not called, the
		// Throttle forgets the quota and releases its queue.
		return x.stop()
	}
	if quota.hasReset {
		cmp.Or(x.transport.Policy.Throttle, throttle).SetQuota(quota.remaining, quota.reset)
	}
	if x.verdict.repeats() {
		return x.repeat()
	}
	return x.stop()
}

// judge returns the verdict on the reply.
func (x *exchange) judge(quota quotaReport) verdict {
	resp := x.reply
	if resp.StatusCode < http.StatusBadRequest {
		return verdict{}
	}
	var start []byte
	peeked := false
	bodyStart := func() []byte {
		if !peeked {
			start, resp.Body = peek(x.ctx, resp)
			peeked = true
		}
		return start
	}
	v := verdictOnReply(resp, quota, x.idempotent, bodyStart)
	if classify := x.transport.Classify; classify != nil {
		body := bodyStart()
		shown := *resp
		shown.Body = io.NopCloser(bytes.NewReader(body))
		if err := classify(&shown, bytes.Clone(body)); err != nil {
			v = v.overruledBy(err)
		}
	}
	if v.repeats() {
		bodyStart() // once a short body has been read, its connection is free during the pause
	}
	return v
}

// backTooLate reports whether the reply says that the quota is spent until after
// the request's last attempt.
func (x *exchange) backTooLate(quota quotaReport) bool {
	back := cmp.Or(x.verdict.retryAfter, quota.reset)
	return quota.spent() && time.Since(x.start)+back > x.timeout
}

// repeat returns the error that has the wait make another attempt.
func (x *exchange) repeat() error {
	v := x.verdict
	if v.kind == temporary {
		x.failures++
	}
	// To a wait, whatever has a Retry-After is a refusal, which it does not count.
	if v.kind == temporary && v.retryAfter > 0 && x.failures >= x.transport.maxFailures() {
		return x.stop()
	}
	x.inCall.endAttempt()
	err := &repeatError{error: v.err, transport: x.transport, route: x.route}
	if v.kind == refused || v.retryAfter > 0 {
		return wait.RetryAfter(v.retryAfter, err)
	}
	return wait.Transient(err)
}

// stop returns the error, if any, that ends the wait and goes into its last event.
func (x *exchange) stop() error {
	x.final = true
	err := x.verdict.err
	if x.verdict.kind == unknownOutcome {
		err = concealed{err.Error() + ": " + ErrUnknownOutcome.Error(), errors.Join(err, ErrUnknownOutcome)}
	}
	return wait.Permanent(err)
}

// result returns what the caller gets, after the wait has returned err.
func (x *exchange) result(err error) (*http.Response, error) {
	gaveUp, _ := err.(*wait.Error)
	interrupted := !x.final && x.ctx.Err() != nil
	x.inCall.record(x.outcome(gaveUp != nil))
	switch resp := x.reply; {
	case x.baseErr != nil:
		return nil, x.baseErr
	case resp != nil && !interrupted:
		x.inCall.watchBody(resp, x.idempotent)
		x.reply = nil
		return resp, nil
	case gaveUp != nil:
		return nil, &waitError{err: gaveUp, stoppedEarly: !interrupted && x.timeout < x.transport.timeout()}
	default:
		return nil, err
	}
}

// outcome returns what became of the request.
func (x *exchange) outcome(gaveUp bool) outcome {
	o := outcome{verdict: x.verdict, attempts: x.attempts, took: time.Since(x.start)}
	if x.attempts == 0 && gaveUp {
		o.kind = temporary // it was never sent
	}
	return o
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
	x.inCall.returned()
}

// A repeatError is the error of an attempt that is to be repeated.
type repeatError struct {
	error
	transport *Transport
	route     routeKey
}

func (e *repeatError) Unwrap() error { return e.error }

// ThrottleForNextAttempt is called by package wait, whose httphooks.go says why.
func (e *repeatError) ThrottleForNextAttempt() *wait.Throttle {
	return cmp.Or(e.transport.Policy.Throttle, e.transport.routes.forRepeat(e.route))
}

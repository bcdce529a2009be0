package httpwait

import (
	"cmp"
	"context"
	"net/http"
	"sync"
	"time"
)

// writeGrace is how long a write in flight may go on after a Call's context has ended.
const writeGrace = 30 * time.Second

// A callContext is the context of a Call's function. It ends with its parent,
// unless a write is in flight then. An SDK may drop a reply that comes after its
// context has ended, so it is not enough for the Transport to go on alone.
type callContext struct {
	context.Context // the parent
	done            chan struct{}
	stopWatching    func() bool

	mu       sync.Mutex
	err      error
	grace    *time.Timer
	finished bool // the Call has returned
	requests map[*callRequest]struct{}
	last     *callRequest // that was carried
}

// callKey finds the innermost callContext.
type callKey struct{}

func newCallContext(parent context.Context) *callContext {
	c := &callContext{Context: parent, done: make(chan struct{}), requests: map[*callRequest]struct{}{}}
	if parent.Err() != nil {
		c.parentEnded() // AfterFunc would do that only later
	}
	c.stopWatching = context.AfterFunc(parent, c.parentEnded)
	return c
}

func (c *callContext) Done() <-chan struct{} { return c.done }

func (c *callContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

func (c *callContext) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

// parentEnded ends c or, if a write is in flight, all other requests.
func (c *callContext) parentEnded() {
	c.mu.Lock()
	var others []*callRequest
	for r := range c.requests {
		if !r.writing() {
			others = append(others, r)
		}
	}
	hasWrite := len(others) < len(c.requests) && !c.finished
	if hasWrite {
		c.grace = time.AfterFunc(writeGrace, c.end)
	}
	c.mu.Unlock()

	if !hasWrite {
		c.end()
		return
	}
	for _, r := range others {
		r.stopIfCallEnded()
	}
}

func (c *callContext) end() {
	err := cmp.Or(c.Context.Err(), context.Canceled)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
		close(c.done)
	}
}

// finish releases c when its Call returns.
func (c *callContext) finish() {
	c.stopWatching()
	c.mu.Lock()
	c.finished = true
	if c.grace != nil {
		c.grace.Stop()
	}
	c.mu.Unlock()
	c.end()
}

func (c *callContext) lastOutcome() outcome {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.last == nil {
		return outcome{}
	}
	return c.last.outcome
}

// A callRequest is a request under a Call, until its reply's body is closed. The
// methods that an exchange calls do nothing on a nil one.
type callRequest struct {
	call         *callContext
	cancel       context.CancelCauseFunc
	followsWrite bool // it fetches the result of a write, and so counts as that write
	bodyWatched  bool

	// The call's mutex guards these.
	attempt *attempt // in flight, or with a reply that is final
	outcome outcome
}

// joinCall returns the context for a request, and its callRequest if it is under
// a Call. A context that was detached from a Call may outlive it, and is then an
// ordinary one.
func joinCall(ctx context.Context, followsWrite bool) (context.Context, *callRequest) {
	c, ok := ctx.Value(callKey{}).(*callContext)
	if !ok {
		return ctx, nil
	}
	requestCtx, cancel := context.WithCancelCause(ctx)
	r := &callRequest{call: c, cancel: cancel, followsWrite: followsWrite}
	c.mu.Lock()
	finished := c.finished
	if !finished {
		c.requests[r] = struct{}{}
	}
	c.mu.Unlock()
	if finished {
		cancel(nil)
		return ctx, nil
	}
	r.stopIfCallEnded()
	return requestCtx, r
}

// writing reports whether r is not idempotent and may have been sent. The caller
// holds the call's mutex.
func (r *callRequest) writing() bool {
	sent := r.attempt != nil && !r.attempt.idempotent && !r.attempt.unsent()
	return sent || r.followsWrite
}

// callEnded reports whether the context that was given to Call has ended.
func (r *callRequest) callEnded() bool { return r.call.Context.Err() != nil }

func (r *callRequest) stopIfCallEnded() (stopped bool) {
	stopped = r.callEnded() && !r.followsWrite
	if stopped {
		r.cancel(context.Cause(r.call.Context))
	}
	return stopped
}

// beginAttempt reports whether a may be sent.
func (r *callRequest) beginAttempt(a *attempt) bool {
	if r == nil {
		return true
	}
	r.call.mu.Lock()
	r.attempt = a
	r.call.mu.Unlock()
	stopped := r.stopIfCallEnded()
	return !stopped
}

// endAttempt notes that the attempt has had no effect, or is safe to repeat.
func (r *callRequest) endAttempt() { r.beginAttempt(nil) }

// record makes r the last request of its Call.
func (r *callRequest) record(o outcome) {
	if r == nil {
		return
	}
	switch {
	case r.followsWrite && o.repeats():
		o.kind = unknownOutcome // another run of the Call's function would repeat the write
	case !r.callEnded():
	case o.attempts == 0:
		return
	case o.kind == temporary && o.err == nil: // the end of the Call is no failure of the API
		o.kind = settled
	}
	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	r.outcome = o
	r.call.last = r
}

// watchBody keeps r in its Call until the body of resp is closed, and notes if
// that breaks off.
func (r *callRequest) watchBody(resp *http.Response, idempotent bool) {
	if r == nil {
		return
	}
	idempotent = idempotent && !r.followsWrite
	rejected := resp.StatusCode >= http.StatusBadRequest && !r.followsWrite
	brokeOff := func() {
		if idempotent && r.callEnded() {
			return
		}
		r.call.mu.Lock()
		defer r.call.mu.Unlock()
		if r.outcome.kind == settled {
			r.outcome.kind = mayHaveLanded(idempotent || rejected)
		}
		r.call.last = r
	}
	r.bodyWatched = true
	resp.Body = watch(resp.Body, brokeOff, r.leave)
}

// returned notes that RoundTrip has returned.
func (r *callRequest) returned() {
	if r != nil && !r.bodyWatched {
		r.leave()
	}
}

func (r *callRequest) leave() {
	r.cancel(nil)
	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	delete(r.call.requests, r)
}

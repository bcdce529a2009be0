package wait

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
)

// A StateRefreshFunc fetches a resource and its state. A nil result means that
// the resource is absent; a typed nil pointer does not. An error ends the wait.
type StateRefreshFunc func() (result any, state string, err error)

// A StateChangeConf describes a wait for a resource to reach a state, in the
// manner of Terraform's helper/retry. Waiting never modifies it, so goroutines
// may share one. New code should prefer [ForState].
type StateChangeConf struct {
	// Delay is the pause before the first refresh. It counts toward Timeout.
	Delay time.Duration
	// Pending lists the states to wait through. If it is empty, all states are.
	Pending []string
	// Refresh fetches the resource.
	Refresh StateRefreshFunc
	// Target lists the states that end the wait with success.
	// If it is empty, the wait is for the resource to be absent.
	Target []string
	// Timeout limits the wait. A pause that would reach it ends there, with one
	// last refresh. 0 or less means one refresh, or none if GracePeriod is negative.
	Timeout time.Duration
	// MinTimeout is the shortest pause. Pauses otherwise double from 200ms to 10s.
	MinTimeout time.Duration
	// PollInterval, if positive, is the length of every pause.
	PollInterval time.Duration
	// NotFoundChecks is how many absences in a row are tolerated; 0 means 20.
	NotFoundChecks int
	// ContinuousTargetOccurence is how many times in a row the target must be
	// seen; less than 1 means 1. The pause does not grow during such a streak.
	ContinuousTargetOccurence int
	// GracePeriod is how long past Timeout a running refresh has to finish.
	// 0 means 30s. A negative value means none, and no last refresh or last look.
	GracePeriod time.Duration
}

const (
	defaultNotFoundChecks = 20
	defaultGracePeriod    = 30 * time.Second
)

// WaitForState is [StateChangeConf.WaitForStateContext] without a context.
// New code should use [ForState].
func (conf *StateChangeConf) WaitForState() (any, error) {
	return conf.WaitForStateContext(context.Background())
}

// WaitForStateContext refreshes the resource until it reaches a target, and
// returns the last result. Otherwise it returns:
//
//   - the result and error of a refresh that fails
//   - the result and an [*UnexpectedStateError], for a state in neither list
//   - nil and a [*NotFoundError], after too many absences
//   - nil and a [*TimeoutError], from the deadline on; any of the errors above
//     is then its LastError
//   - nil and ctx.Err(), if the context ends before that
//
// A pause that would reach the context's deadline, or a Timeout close before
// it, is interrupted once for a last look, as Policy.Timeout describes. An
// error or an absence in that refresh is ignored.
//
// Refresh cannot be cancelled, so it runs on a goroutine of its own. If the
// grace period or the context ends first, WaitForStateContext returns and that
// one call is left to finish alone. A panic in Refresh continues on the
// caller's goroutine or, if the caller has gone, on its own.
//
// New code should use [ForState].
func (conf *StateChangeConf) WaitForStateContext(ctx context.Context) (any, error) {
	refresh := conf.Refresh
	if refresh == nil {
		return nil, invalid("StateChangeConf.Refresh", "is nil")
	}
	c := stateChange{conf: conf, looksLast: conf.GracePeriod >= 0}
	c.begin(ctx)
	if c.observed() {
		c.event.Wanted = cmp.Or(strings.Join(conf.Target, " or "), absentState)
	}
	return c.wait(func() (r refreshed) {
		r.result, r.state, r.err = refresh()
		return r
	})
}

// A stateChange is a StateChangeConf in progress.
type stateChange struct {
	run
	conf      *StateChangeConf
	looksLast bool // a last look comes before the context's deadline
	lastLook  lastLook
	resumeAt  time.Duration // the end of the pause that the last look is interrupting, or 0
	limit     alarm         // the end of the grace period
	history   history
	interval  time.Duration // the last pause, before PollInterval and the deadline
	last      refreshed     // from the last refresh that counts
	atTimeout bool          // the last pause was cut short at Timeout
	timedOut  bool
	err       error
}

func (c *stateChange) wait(refresh func() refreshed) (any, error) {
	defer c.limit.stop()
	c.interval = defaultInterval
	call := newRefreshCall(refresh)
	ctxErr := c.pauseThenLoop(func() outcome {
		if !c.await(call) {
			c.event.Err = cmp.Or(c.ctxErr, ErrWaitTimeout)
			return outcome{final: true}
		}
		c.event.State = call.state
		c.event.Err = unmark(call.failure())
		return c.decide(&call.refreshed)
	})

	err := cmp.Or(ctxErr, c.ctxErr)
	if ctxErr == nil && c.timedOut {
		err = &TimeoutError{LastError: c.err, LastState: c.last.state, Timeout: c.conf.Timeout, ExpectedState: c.conf.Target}
	}
	if err == nil {
		return c.last.result, notNote(c.err)
	}
	c.event.State = c.last.state
	c.reportGaveUp(err)
	return nil, err
}

// pauseThenLoop runs the loop after Delay, unless that leaves no refresh to make.
func (c *stateChange) pauseThenLoop(attempt func() outcome) error {
	first := c.fit(c.conf.Delay, 0)
	if first.final {
		return Sleep(c.ctx, first.next.length)
	}
	return c.loop(first.next, nil, attempt)
}

// decide says what follows a refresh.
func (c *stateChange) decide(r *refreshed) outcome {
	conf := c.conf
	now := c.elapsed()
	if !c.ignores(r) {
		c.last = *r
		if c.judge() == targetReached {
			return outcome{final: true}
		}
	}
	c.timedOut = now >= conf.Timeout
	switch {
	case c.timedOut || c.err != nil:
		return outcome{final: true}
	case c.resumeAt > 0:
		return c.fit(c.resumeAt-now, now)
	}
	c.interval = max(min(c.interval, defaultMaxInterval), conf.MinTimeout)
	return c.fit(cmp.Or(max(conf.PollInterval, 0), c.interval), now)
}

// ignores reports whether r is bad news from a refresh that the original would
// not have made, and so must not replace what the wait has to report.
func (c *stateChange) ignores(r *refreshed) bool {
	err := r.failure()
	if c.resumeAt > 0 {
		missing := r.result == nil && len(c.conf.Target) > 0
		return err != nil || missing
	}
	// The provider's own context often ends at Timeout too.
	extra := c.atTimeout && c.attempts > 1
	return extra && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled))
}

// judge takes the last refresh to the state machine, and sets c.err if the wait
// has failed.
func (c *stateChange) judge() decision {
	conf := c.conf
	states := States[string]{
		Target:      conf.Target,
		Gone:        len(conf.Target) == 0,
		Pending:     conf.Pending,
		Consecutive: conf.ContinuousTargetOccurence,
		AbsentFor:   maxDuration, // absences are counted here, not timed
	}
	seen := observation[string]{kind: sawPresent, state: c.last.state}
	c.err = c.last.err
	if c.err != nil {
		seen.kind = sawNothing
	} else if c.last.result == nil {
		seen.kind = sawAbsent
	}
	decision := states.judge(&c.history, seen)
	switch {
	case decision == stateUnexpected:
		c.err = &UnexpectedStateError{State: c.last.state, ExpectedState: conf.Target}
	case decision != keepWaiting: // the pause does not grow during a streak
	case seen.kind == sawAbsent && c.history.absences > cmp.Or(conf.NotFoundChecks, defaultNotFoundChecks):
		c.err = &NotFoundError{Retries: c.history.absences}
	default:
		c.interval = scale(c.interval, 2)
	}
	return decision
}

// fit ends a pause of d, starting now, where a last refresh is due.
func (c *stateChange) fit(d, now time.Duration) outcome {
	d = c.capped(d)
	left := max(c.conf.Timeout, 0) - now
	c.atTimeout = d >= left
	c.timedOut = c.atTimeout && c.conf.GracePeriod < 0
	c.resumeAt = 0
	d = min(d, left)
	if c.looksLast && d > 0 {
		if part := c.lastLook.shorten(c.ctx, now, d, c.conf.Timeout, 0); part < d {
			c.resumeAt = now + d
			d = part
		}
	}
	return outcome{next: pause{length: d}, final: c.timedOut}
}

// await makes one refresh, and reports whether it finished before the grace
// period or the context ended.
func (c *stateChange) await(call *refreshCall) bool {
	grace := cmp.Or(c.conf.GracePeriod, defaultGracePeriod)
	// One limit serves every refresh, but one that starts late gets its full grace.
	if left := max(c.conf.Timeout, 0) - c.elapsed(); left <= 0 || c.limit.rung == nil {
		c.limit.set(saturatingAdd(left, grace))
	}
	call.start()
	select {
	case <-call.done:
		c.repanic(call.panicErr)
		return true
	case <-c.limit.rung:
		// Without grace this is the deadline itself, and the context wins a tie.
		c.timedOut = grace > 0 || !c.contextEnded()
	case <-c.ctx.Done():
		c.sawDone()
		c.timedOut = c.elapsed() > c.conf.Timeout
	}
	c.repanic(call.abandon())
	return false
}

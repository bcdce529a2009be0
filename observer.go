package wait

import (
	"context"
	"strconv"
	"time"
)

// An Event describes one finished attempt. See [WithObserver].
type Event struct {
	Name    string        // the wait's Policy.Name, if it has one
	Attempt int           // counts from 1
	Elapsed time.Duration // since the wait began
	State   string        // the state that the attempt saw, for state waits
	Err     error         // what the attempt returned, less its mark
	Next    time.Duration // the pause that follows, where it is known
	Final   bool          // the wait ends with this attempt
}

// String returns the event as one line, such as
//
//	orders-db: attempt 3 at 1.5s: state creating, next in 2s
func (e Event) String() string {
	s := "attempt " + strconv.Itoa(e.Attempt) + " at " + roundedText(e.Elapsed)
	if e.Name != "" {
		s = e.Name + ": " + s
	}
	sep := ": "
	if e.State != "" {
		s, sep = s+": state "+e.State, ", "
	}
	switch {
	case e.Final:
		s += sep + "final"
	case e.Next > 0:
		s += sep + "next in " + roundedText(e.Next)
	}
	if e.Err != nil {
		s += ": " + e.Err.Error()
	}
	return oneLine(s)
}

// WithObserver returns a context that makes every wait under it, nested ones
// included, call f after each attempt. Observers already on ctx are called
// first. A nil f adds nothing.
//
// f runs on the waiter's goroutine, so waits that share the context may call
// it concurrently. A wait that ends in the middle of a pause, as when its
// context is cancelled, has no event with Final set.
func WithObserver(ctx context.Context, f func(Event)) context.Context {
	if f == nil {
		return ctx
	}
	h := copyHooks(ctx)
	h.observers = append(h.observers[:len(h.observers):len(h.observers)], f)
	return context.WithValue(ctx, hooksKey{}, h)
}

// WithMaxPause returns a context under which no wait pauses for longer than d,
// for tests against recordings and emulators. It caps pauses, initial delays
// and [RetryAfter]. It leaves alone timeouts, [Sleep], Batch.Interval, and the
// Period and MinGap of a [Loop]. If ctx has a lower cap, that one stays.
//
// A d of 0 or less removes pauses altogether. Under testing/synctest that
// stops the clock, so no timeout can pass.
func WithMaxPause(ctx context.Context, d time.Duration) context.Context {
	h := copyHooks(ctx)
	h.maxPause = min(h.maxPause, max(d, 0))
	return context.WithValue(ctx, hooksKey{}, h)
}

// hooks is what a context says about the waits under it. One key holds all of
// it, so that a wait searches the context once.
type hooks struct {
	observers []func(Event)
	maxPause  time.Duration
}

type hooksKey struct{}

func hooksOf(ctx context.Context) *hooks {
	h, _ := ctx.Value(hooksKey{}).(*hooks)
	return h
}

func copyHooks(ctx context.Context) *hooks {
	h := hooks{maxPause: maxDuration}
	if parent := hooksOf(ctx); parent != nil {
		h = *parent
	}
	return &h
}

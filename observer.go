package wait

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// An Event describes one finished attempt. See [WithObserver].
//
// Two kinds of event have no attempt, and an Attempt of 0:
//
//   - One comes for every 30 seconds in the queue of a Policy's [Throttle]. It has
//     Queued, and its Note is the text of the latest refusal that the Throttle saw.
//   - One comes when a wait that takes a [Policy] or a [StateChangeConf] gives up
//     between attempts, as most do when their context ends. It has Final, and its
//     Err is the wait's error.
//
// A panic in StateChangeConf.Refresh, Batch.Fetch or a function of an [Async]
// continues on another goroutine, where recover cannot tell where it began. So
// observers first get a final event whose Err has that stack in its text.
type Event struct {
	Name    string        // the wait's Policy.Name, if it has one
	Attempt int           // counts from 1; 0 if there was no attempt
	Elapsed time.Duration // since the wait began
	State   string        // the state that the attempt saw, for state waits
	Err     error         // what the attempt returned, less its mark; nil for a note
	Next    time.Duration // the pause that follows, where it is known
	Final   bool          // the wait ends with this event
	Note    string        // the text of the attempt's Note
	Wanted  string        // the targets of a state wait, as in "ready or absent"
	Queued  time.Duration // how long the attempt waited in a Throttle's queue
}

// String returns the event as one line. It names the wait by its targets if it
// has no Name.
//
//	database: attempt 3 at 1.5s: state creating, next in 2s
//	database: at 30s: queued for 30s: 429 Too Many Requests
//	attempt 3 at 1.5s: wanted available, state creating, next in 2s
func (e Event) String() string {
	var details []string
	if e.Name == "" && e.Wanted != "" {
		details = append(details, "wanted "+e.Wanted)
	}
	if e.State != "" {
		details = append(details, "state "+e.State)
	}
	if e.Queued > 0 {
		details = append(details, "queued for "+roundedText(e.Queued))
	}
	switch {
	case e.Final:
		details = append(details, "final")
	case e.Next > 0:
		details = append(details, "next in "+roundedText(e.Next))
	}
	when := "at " + roundedText(e.Elapsed)
	if e.Attempt > 0 {
		when = "attempt " + strconv.Itoa(e.Attempt) + " " + when
	}
	return oneLine(e.Name, when, strings.Join(details, ", "), e.Note, textOf(e.Err))
}

// SetDefaultObserver makes f the observer of every wait that starts afterwards,
// those without a context too. It is called before the observers of the wait's
// context, and as they are: see [WithObserver]. A nil f removes it.
//
// Like [log/slog.SetDefault], it is for a program's main function. Libraries
// should use WithObserver.
func SetDefaultObserver(f func(Event)) {
	if f == nil {
		defaultObserver.Store(nil)
		return
	}
	defaultObserver.Store(&f)
}

// defaultObserver is the package's only mutable global.
var defaultObserver atomic.Pointer[func(Event)]

// WithObserver returns a context that makes every wait under it, nested ones
// included, call f with each [Event]. Observers already on ctx are called
// first. A nil f adds nothing.
//
// f runs on the waiter's goroutine, so waits that share the context may call
// it concurrently. A [Loop], or a function that follows Kubernetes, has no
// final event if its context ends during a pause.
//
// f must not itself wait under the context that it observes: each attempt of
// that wait would call f again, without end.
func WithObserver(ctx context.Context, f func(Event)) context.Context {
	if f == nil {
		return ctx
	}
	h := copyContextHooks(ctx)
	h.observers = append(slices.Clip(h.observers), f)
	return context.WithValue(ctx, hooksKey{}, h)
}

// WithMaxPause returns a context under which no wait pauses for longer than d,
// for tests against recordings and emulators. It caps pauses, initial delays
// and [RetryAfter], with its hold on a [Batch]. It leaves alone timeouts,
// [Sleep], Batch.Interval, the rate of a Throttle, and the Period and MinGap of
// a [Loop]. If ctx has a lower cap, that one stays.
//
// A d of 0 or less removes pauses altogether. Under testing/synctest that
// stops the clock, so no timeout can pass.
func WithMaxPause(ctx context.Context, d time.Duration) context.Context {
	h := copyContextHooks(ctx)
	h.maxPause = min(h.maxPause, max(d, 0))
	return context.WithValue(ctx, hooksKey{}, h)
}

// contextHooks is what a context says about the waits under it. One key holds
// all of it, so that a wait searches the context once.
type contextHooks struct {
	observers []func(Event)
	maxPause  time.Duration
}

type hooksKey struct{}

func copyContextHooks(ctx context.Context) *contextHooks {
	h := contextHooks{maxPause: maxDuration}
	if parent := hooksOf(ctx).context; parent != nil {
		h = *parent
	}
	return &h
}

// hooks is what applies to one wait, as of its start. Either field may be nil.
type hooks struct {
	first   *func(Event) // the default observer
	context *contextHooks
}

func hooksOf(ctx context.Context) hooks {
	h, _ := ctx.Value(hooksKey{}).(*contextHooks)
	return hooks{first: defaultObserver.Load(), context: h}
}

func (h hooks) maxPause() time.Duration {
	if h.context == nil {
		return maxDuration
	}
	return h.context.maxPause
}

func (h hooks) observing() bool {
	onContext := h.context != nil && len(h.context.observers) > 0
	return h.first != nil || onContext
}

func (h hooks) observe(e Event) {
	if h.first != nil {
		(*h.first)(e)
	}
	if h.context != nil {
		for _, f := range h.context.observers {
			f(e)
		}
	}
}

package wait_test

import (
	"context"
	"errors"
	"math"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/wait/wait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ms      = time.Millisecond
	sec     = time.Second
	forever = time.Duration(math.MaxInt64)
)

var errBoom = errors.New("boom")

// A timeline records the virtual moments at which a callback is called.
type timeline struct {
	start time.Time
	mu    sync.Mutex
	calls []time.Duration
}

// virtual runs f in virtual time. Calls that f leaves running get an hour more.
func virtual(t *testing.T, f func(*testing.T, *timeline)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f(t, &timeline{start: time.Now()})
		time.Sleep(time.Hour)
	})
}

// scenario is virtual as a subtest.
func scenario(t *testing.T, name string, f func(*testing.T, *timeline)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { virtual(t, f) })
}

func (tl *timeline) now() time.Duration { return time.Since(tl.start) }

// call records a call and returns its number, from 1.
func (tl *timeline) call() int {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	tl.calls = append(tl.calls, tl.now())
	return len(tl.calls)
}

func (tl *timeline) times() []time.Duration {
	tl.mu.Lock()
	defer tl.mu.Unlock()
	return append([]time.Duration{}, tl.calls...)
}

// expect asserts the moments of the calls so far, and the present one.
func (tl *timeline) expect(t *testing.T, calls []time.Duration, now time.Duration) {
	t.Helper()
	assert.Equal(t, calls, tl.times(), "calls")
	assert.Equal(t, now, tl.now(), "end")
}

// never is a condition that is never done.
func (tl *timeline) never(context.Context) (bool, error) {
	tl.call()
	return false, nil
}

// slow returns a condition that is never done. Its calls take the given times,
// of which the last repeats.
func (tl *timeline) slow(took ...time.Duration) wait.ConditionWithContextFunc {
	return func(context.Context) (bool, error) {
		time.Sleep(nth(took, tl.call()))
		return false, nil
	}
}

// doneOn returns a condition that is done on its nth call.
func (tl *timeline) doneOn(n int) wait.ConditionWithContextFunc {
	return func(context.Context) (bool, error) { return tl.call() == n, nil }
}

// failing returns a callback that returns errs in turn; the last repeats.
func (tl *timeline) failing(errs ...error) func(context.Context) error {
	return func(context.Context) error { return nth(errs, tl.call()) }
}

// nth returns the nth element of s, from 1, or else the last.
func nth[T any](s []T, n int) T { return s[min(n, len(s))-1] }

func plain(c wait.ConditionWithContextFunc) wait.ConditionFunc {
	return func() (bool, error) { return c(context.Background()) }
}

func seconds(values ...float64) []time.Duration {
	ds := make([]time.Duration, len(values))
	for i, v := range values {
		ds[i] = time.Duration(math.Round(v*1000)) * ms
	}
	return ds
}

func deadlineIn(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func cancelledIn(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	if d == 0 {
		cancel()
	}
	time.AfterFunc(d, cancel)
	return ctx
}

// observed returns a context whose waits append their events to the slice.
func observed(ctx context.Context) (context.Context, *[]wait.Event) {
	var events []wait.Event
	return wait.WithObserver(ctx, func(e wait.Event) { events = append(events, e) }), &events
}

// assertBare asserts that got is want itself, and not a wrapper of it.
func assertBare(t *testing.T, want, got error) {
	t.Helper()
	assert.True(t, got == want, "got %#v, want %#v", got, want)
}

func assertInvalid(t *testing.T, field string, err error) {
	t.Helper()
	if assert.ErrorIs(t, err, wait.ErrInvalid, field) {
		assert.ErrorContains(t, err, ": "+field+" ")
	}
}

// explained returns err, which must be an *Error at the top.
func explained(t *testing.T, err error) *wait.Error {
	t.Helper()
	e, ok := err.(*wait.Error)
	if !ok {
		t.Fatalf("got %#v, want a *wait.Error", err)
	}
	return e
}

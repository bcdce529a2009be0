package httpwait_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
	"github.com/wait/wait/httpwait"
)

// An sdkError hides the reply, as those of real SDKs do.
type sdkError struct{ text string }

func (e *sdkError) Error() string { return e.text }

// sdk makes a request as an SDK would. Like some, it drops a reply that comes after its context has ended.
func (a *api) sdk(ctx context.Context, method string) error {
	got := a.send(request(ctx, method))
	switch {
	case got.err != nil:
		return got.err
	case got.code >= 400:
		return &sdkError{got.body}
	}
	return ctx.Err()
}

func (a *api) call(ctx context.Context, method string) error {
	return httpwait.Call(ctx, func(ctx context.Context) error { return a.sdk(ctx, method) })
}

// effect describes what err does to a wait.
func effect(t *testing.T, err error) string {
	var next time.Duration
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ctx = wait.WithObserver(ctx, func(e wait.Event) {
		next = max(next, e.Next)
		cancel()
	})
	retried := func(p wait.Policy, run func(context.Context, wait.Policy) error) bool {
		ended := run(t.Context(), p)
		return strings.HasPrefix(ended.Error(), "attempts exhausted")
	}
	check := func(ctx context.Context, p wait.Policy) error {
		return wait.For(ctx, p, func(context.Context) (bool, error) { return false, err })
	}
	try := func(ctx context.Context, p wait.Policy) error {
		return wait.Do(ctx, p, func(context.Context) error { return err })
	}
	switch once := (wait.Policy{Attempts: 1}); {
	case !retried(once, try):
		return "Permanent"
	case !retried(once, check):
		return "unmarked"
	}
	_ = check(ctx, wait.Policy{Interval: ms, MaxConsecutiveErrors: 1})
	switch next {
	case 0:
		return "Transient"
	case ms:
		return "Throttled"
	}
	return "RetryAfter " + next.String()
}

func brokenBody(w io.Writer) { _ = w.(*io.PipeWriter).CloseWithError(io.ErrUnexpectedEOF) }

func TestCallMarksAnError(t *testing.T) {
	spent := func(reset string) answer { return reply(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset) }
	for _, c := range []struct {
		name    string
		method  string
		answer  answer
		want    string
		unknown bool
	}{
		{name: "a refusal", method: "POST", answer: reply(429), want: "Throttled"},
		{name: "a Retry-After", method: "POST", answer: reply(429, "Retry-After", "900"), want: "RetryAfter 15m0s"},
		{name: "a spent quota", method: "GET", answer: spent("40"), want: "RetryAfter 40s"},
		{name: "a distant reset", method: "GET", answer: spent("3000"), want: "RetryAfter 5m0s"},
		{name: "a read's 503", method: "GET", answer: reply(503), want: "Transient"},
		{name: "a read's broken body", method: "GET", answer: reply(200).withBody(brokenBody), want: "Transient"},
		{name: "a create that was not sent", method: "POST", answer: failure(errDial), want: "Transient"},
		{name: "a create's 504", method: "POST", answer: reply(504), want: "Permanent", unknown: true},
		{name: "a create's reset", method: "POST", answer: failure(errReset), want: "Permanent", unknown: true},
		{name: "a create's broken body", method: "POST", answer: reply(201).withBody(brokenBody), want: "Permanent", unknown: true},
		{name: "a 404", method: "GET", answer: reply(404), want: "unmarked"},
		{name: "a bad certificate", method: "GET", answer: failure(errBoom), want: "unmarked"},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			a.Policy.Attempts = 1
			a.script(c.answer)
			err := a.call(t.Context(), c.method)
			assert.Equal(t, c.want, effect(t, err))
			assert.Equal(t, c.unknown, errors.Is(err, httpwait.ErrUnknownOutcome))
		})
	}
}

func TestTheErrorOfACall(t *testing.T) {
	scenario(t, "still has the SDK's, and counts the attempts", func(t *testing.T, a *api) {
		a.script(reply(503))
		err := a.call(t.Context(), "GET")
		assert.EqualError(t, err, "Service Unavailable (5 attempts in 15s)")
		assert.ErrorAs(t, err, new(*sdkError))
	})
	scenario(t, "says that a create may have landed", func(t *testing.T, a *api) {
		a.script(reply(504))
		assert.EqualError(t, a.call(t.Context(), "POST"), "Gateway Timeout: the request may have taken effect")
	})
	scenario(t, "keeps a mark of its own", func(t *testing.T, a *api) {
		a.script(reply(503))
		err := httpwait.Call(t.Context(), func(ctx context.Context) error { return wait.Permanent(a.sdk(ctx, "GET")) })
		assert.Equal(t, "Permanent", effect(t, err))
	})
	scenario(t, "goes by the last request", func(t *testing.T, a *api) {
		a.script(reply(504), reply(200))
		err := httpwait.Call(t.Context(), func(ctx context.Context) error {
			_ = a.sdk(ctx, "POST")
			_ = a.sdk(ctx, "GET")
			return errBoom
		})
		assert.Same(t, errBoom, err)
	})
	scenario(t, "follows Classify", func(t *testing.T, a *api) {
		a.Policy.Attempts = 1
		a.Classify = func(*http.Response, []byte) error { return wait.RetryAfter(9*sec, errBoom) }
		a.script(reply(400))
		assert.Equal(t, "RetryAfter 9s", effect(t, a.call(t.Context(), "POST")))
	})
	scenario(t, "is transient after a read outlasts the timeout of a Client", func(t *testing.T, a *api) {
		a.script(reply(200).after(time.Hour))
		err := httpwait.Call(t.Context(), func(ctx context.Context) error {
			return send(t, answer((&http.Client{Transport: a, Timeout: sec}).Do), request(ctx, "GET")).err
		})
		assert.Equal(t, "Transient", effect(t, err))
	})
	scenario(t, "is unchanged if there was no request", func(t *testing.T, _ *api) {
		assert.Same(t, errBoom, httpwait.Call(t.Context(), func(context.Context) error { return errBoom }))
		assert.ErrorIs(t, httpwait.Call(t.Context(), nil), wait.ErrInvalid)
	})
}

func TestWaitsAroundACallOutlastTheTransport(t *testing.T) {
	for _, code := range []int{429, 503} {
		scenario(t, strconv.Itoa(code), func(t *testing.T, a *api) {
			a.script(func(req *http.Request) (*http.Response, error) {
				if a.now() < 3*time.Minute {
					return reply(code)(req)
				}
				return reply(200)(req)
			})
			batch := wait.Batch[int, bool]{Interval: 5 * sec, Fetch: func(ctx context.Context, _ []int) (map[int]bool, error) {
				return map[int]bool{0: true, 1: true}, a.call(ctx, "GET")
			}}
			var waits sync.WaitGroup
			for i := range 50 {
				waits.Go(func() {
					p := wait.Policy{Interval: sec, Timeout: 20 * time.Minute}
					assert.NoError(t, wait.For(t.Context(), p, func(ctx context.Context) (bool, error) { return batch.Get(ctx, i%2) }))
				})
			}
			waits.Wait()
		})
	}
}

func cancelledIn(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(d, cancel)
	return ctx
}

func TestWhenTheContextOfACallEnds(t *testing.T) {
	scenario(t, "a create in flight finishes, with its body", func(t *testing.T, a *api) {
		a.script(reply(201).withBody(func(io.Writer) { time.Sleep(10 * sec) }).after(10 * sec))
		assert.NoError(t, a.call(cancelledIn(t, sec), "POST"))
		a.expect(seconds(0), 20*sec)
	})
	scenario(t, "at its deadline too", func(t *testing.T, a *api) {
		a.script(reply(201).after(10 * sec))
		assert.NoError(t, a.call(deadlineIn(t, sec), "POST"))
	})
	scenario(t, "for 30s", func(t *testing.T, a *api) {
		a.script(reply(201).after(time.Hour))
		err := a.call(cancelledIn(t, sec), "POST")
		assert.ErrorIs(t, err, httpwait.ErrUnknownOutcome)
		assert.ErrorIs(t, err, context.Canceled)
		a.expect(seconds(0), 31*sec)
	})
	scenario(t, "and is not repeated if it is refused", func(t *testing.T, a *api) {
		a.script(reply(429).after(10 * sec))
		assert.Error(t, a.call(cancelledIn(t, sec), "POST"))
		a.expect(seconds(0), 10*sec)
	})
	scenario(t, "a create that is pausing ends at once", func(t *testing.T, a *api) {
		a.script(reply(429, "Retry-After", "60"))
		err := a.call(cancelledIn(t, sec), "POST")
		assert.ErrorIs(t, err, context.Canceled)
		assert.NotErrorIs(t, err, httpwait.ErrUnknownOutcome)
		a.expect(seconds(0), sec)
	})
	scenario(t, "so does one in the queue", func(t *testing.T, a *api) {
		a.script(quota("0"))
		a.do("POST")
		assert.ErrorIs(t, a.call(cancelledIn(t, sec), "POST"), context.Canceled)
		a.expect(seconds(0), sec)
	})
	scenario(t, "and one that is still connecting", func(t *testing.T, a *api) {
		a.script(func(req *http.Request) (*http.Response, error) {
			httptrace.ContextClientTrace(req.Context()).GetConn("api.test:443")
			return reply(201).after(10 * sec)(req)
		})
		assert.NotErrorIs(t, a.call(cancelledIn(t, sec), "POST"), httpwait.ErrUnknownOutcome)
		a.expect(seconds(0), sec)
	})
	scenario(t, "and a read, with the context's own error", func(t *testing.T, a *api) {
		a.script(reply(200).after(time.Hour))
		err := a.call(deadlineIn(t, sec), "GET")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, context.Canceled)
		a.expect(seconds(0), sec)
	})
	scenario(t, "even beside a create", func(t *testing.T, a *api) {
		a.script(reply(200).after(10 * sec))
		assert.NoError(t, httpwait.Call(cancelledIn(t, sec), func(ctx context.Context) error {
			go func() {
				assert.Error(t, a.sdk(ctx, "GET"))
				assert.Equal(t, sec, a.now())
			}()
			return a.sdk(ctx, "POST")
		}))
	})
	scenario(t, "no further request starts", func(t *testing.T, a *api) {
		a.script(reply(201).after(10 * sec))
		err := httpwait.Call(cancelledIn(t, sec), func(ctx context.Context) error {
			require.NoError(t, a.sdk(ctx, "POST"))
			return a.sdk(ctx, "POST")
		})
		assert.ErrorIs(t, err, context.Canceled)
		a.expect(seconds(0), 10*sec)
	})
	scenario(t, "nor a first one", func(t *testing.T, a *api) {
		assert.ErrorIs(t, a.call(deadlineIn(t, 0), "POST"), context.DeadlineExceeded)
		assert.Empty(t, a.calls)
	})
}

func TestARedirectAfterACreateCountsAsThatCreate(t *testing.T) {
	create := func(ctx context.Context, a *api) error {
		return httpwait.Call(ctx, func(ctx context.Context) error {
			got := send(a.t, answer((&http.Client{Transport: a}).Do), request(ctx, "POST"))
			if got.code >= 400 {
				return errBoom
			}
			return got.err
		})
	}
	seeOther := reply(303, "Location", "/servers/7")
	for _, code := range []int{429, 503} {
		scenario(t, fmt.Sprint("if it gets a ", code), func(t *testing.T, a *api) {
			a.script(seeOther, reply(code))
			assert.ErrorIs(t, create(t.Context(), a), httpwait.ErrUnknownOutcome)
		})
	}
	scenario(t, "after an interrupt", func(t *testing.T, a *api) {
		a.script(seeOther.after(10*sec), reply(200))
		assert.NoError(t, create(cancelledIn(t, sec), a))
	})
	scenario(t, "for 30s", func(t *testing.T, a *api) {
		a.script(seeOther, reply(200).after(time.Hour))
		assert.ErrorIs(t, create(cancelledIn(t, sec), a), httpwait.ErrUnknownOutcome)
		assert.Equal(t, 31*sec, a.now())
	})
	scenario(t, "but not if it only sends the create on", func(t *testing.T, a *api) {
		a.Policy.Attempts = 1
		a.script(reply(307, "Location", "/servers"), reply(429))
		assert.Equal(t, "Throttled", effect(t, create(t.Context(), a)))
	})
}

func TestTheContextOfACallsFunction(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		type key struct{}
		var kept context.Context
		_ = httpwait.Call(context.WithValue(deadlineIn(t, sec), key{}, "value"), func(ctx context.Context) error {
			kept = ctx
			return ctx.Err()
		})
		deadline, _ := kept.Deadline()
		assert.Equal(t, sec, time.Until(deadline))
		assert.Equal(t, "value", kept.Value(key{}))
		assert.Equal(t, context.Canceled, kept.Err())

		time.Sleep(time.Minute)
		a.script(reply(200))
		assert.NoError(t, a.sdk(context.WithoutCancel(kept), "GET"), "a context that is detached from it is an ordinary one")
	})
}

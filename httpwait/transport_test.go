package httpwait_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
	"github.com/wait/wait/httpwait"
)

var (
	errDial  = &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	errReset = &net.OpError{Op: "read", Net: "tcp", Err: syscall.ECONNRESET}
	errBoom  = errors.New("boom")
)

func TestDefaults(t *testing.T) {
	scenario(t, "five failures", func(t *testing.T, a *api) {
		a.Policy = wait.Policy{}
		a.script(reply(502))
		assert.Equal(t, replied(502), a.do("GET"))
		require.Len(t, a.calls, 5)
		for i, most := range seconds(.5, 1, 2, 4) {
			assert.InDelta(t, most*3/4, a.calls[i+1]-a.calls[i], float64(most/4))
		}
	})
	scenario(t, "ten minutes of refusals", func(t *testing.T, a *api) {
		a.Policy = wait.Policy{}
		a.script(reply(429))
		assert.Equal(t, replied(429), a.do("POST"))
		assert.Equal(t, 10*time.Minute, a.now())
		assert.InDelta(t, 22500*ms, a.calls[11]-a.calls[10], float64(7500*ms))
	})
}

func TestGivingUp(t *testing.T) {
	scenario(t, "before the context ends", func(t *testing.T, a *api) {
		a.script(reply(429))
		assert.Equal(t, replied(429), a.send(request(deadlineIn(t, 10*sec), "GET")))
		a.expect(seconds(0, 1, 3, 7, 9), 9*sec)
	})
	scenario(t, "before the timeout of a Client", func(t *testing.T, a *api) {
		a.script(reply(429))
		assert.Equal(t, replied(429), send(t, answer((&http.Client{Transport: a, Timeout: 10 * sec}).Do), request(t.Context(), "GET")))
		a.expect(seconds(0, 1, 3, 7, 9), 9*sec)
	})
	scenario(t, "with no last attempt", func(t *testing.T, a *api) {
		a.Policy.Grace = -1
		a.script(reply(429))
		assert.Equal(t, replied(429), a.send(request(deadlineIn(t, 10*sec), "GET")))
		a.expect(seconds(0, 1, 3, 7), 9*sec)
	})
	scenario(t, "at once, for a Retry-After past the limit", func(t *testing.T, a *api) {
		a.script(reply(429, "Retry-After", "3600"))
		assert.Equal(t, replied(429), a.do("GET"))
		a.expect(seconds(0), 0)
	})
	scenario(t, "never with an earlier reply", func(t *testing.T, a *api) {
		a.script(reply(429), failure(errReset))
		assert.Equal(t, outcome{err: errReset}, a.do("POST"))
	})
	scenario(t, "with the wait's error, after no reply", func(t *testing.T, a *api) {
		a.Policy.Attempts = 2
		a.Policy.AttemptTimeout = time.Minute
		a.script(reply(429), failure(errDial))
		err := a.do("POST").err
		assert.EqualError(t, err, "waiting for POST api.test: attempts exhausted after 1s (2 attempts): last error: dial tcp: connection refused")
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		assert.ErrorAs(t, err, new(*wait.Error))
		assert.False(t, os.IsTimeout(err))
	})
	scenario(t, "with the wait's error, once the context has ended", func(t *testing.T, a *api) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(2*sec, cancel)
		a.script(reply(429))
		err := a.send(request(ctx, "GET")).err
		assert.EqualError(t, err, "waiting for GET api.test: context canceled after 2s (2 attempts): last error: 429 Too Many Requests")
		assert.ErrorIs(t, err, context.Canceled)
		assert.False(t, os.IsTimeout(err))
	})
}

func TestATimeoutIsOneToNetHTTP(t *testing.T) {
	for _, c := range []struct {
		name   string
		policy wait.Policy
		method string
		answer answer
		calls  []time.Duration
		end    time.Duration
	}{
		{"the context", wait.Policy{}, "GET", reply(200).after(time.Hour), seconds(0), time.Minute},
		{"Timeout", wait.Policy{Timeout: sec}, "GET", failure(errDial), seconds(0, 1), sec},
		{
			name:   "AttemptTimeout",
			policy: wait.Policy{AttemptTimeout: 5 * sec, Attempts: 2},
			method: "GET",
			answer: reply(200).after(time.Hour),
			calls:  seconds(0, 6),
			end:    11 * sec,
		},
		{
			name:   "AttemptTimeout, of POST",
			policy: wait.Policy{AttemptTimeout: 5 * sec},
			method: "POST",
			answer: reply(200).after(time.Hour),
			calls:  seconds(0),
			end:    5 * sec,
		},
		{
			name:   "a Base that ignores it",
			policy: wait.Policy{AttemptTimeout: 5 * sec},
			method: "POST",
			answer: func(req *http.Request) (*http.Response, error) {
				time.Sleep(6 * sec)
				return reply(200)(req)
			},
			calls: seconds(0),
			end:   6 * sec,
		},
		{"a negative Timeout", wait.Policy{Timeout: -1}, "GET", nil, nil, 0},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			a.Policy = c.policy
			a.Policy.Interval = sec
			a.script(c.answer)
			err := send(t, answer((&http.Client{Transport: a}).Do), request(deadlineIn(t, time.Minute), c.method)).err
			var e *url.Error
			require.ErrorAs(t, err, &e)
			assert.True(t, e.Timeout() && e.Temporary(), "%v", err)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Regexp(t, "timed out after|deadline exceeded", e.Err.Error())
			a.expect(c.calls, c.end)
		})
	}
}

func TestNothingIsCutShortThatAPlainClientWouldFinish(t *testing.T) {
	slowly := func(w io.Writer) {
		for _, part := range []string{"a", "b", "c"} {
			_, _ = io.WriteString(w, part)
			time.Sleep(20 * time.Minute)
		}
	}
	for _, code := range []int{200, 404, 502} {
		scenario(t, "a slow "+strconv.Itoa(code), func(t *testing.T, a *api) {
			a.script(reply(code).withBody(slowly).after(time.Hour))
			assert.Equal(t, outcome{code: code, body: "abc"}, a.do("GET"))
			a.expect(seconds(0), 2*time.Hour)
		})
		scenario(t, "the slow body of a "+strconv.Itoa(code), func(t *testing.T, a *api) {
			a.Policy.AttemptTimeout = sec
			a.Policy.Attempts = 1
			a.script(reply(code).withBody(slowly))
			assert.Equal(t, outcome{code: code, body: "abc"}, a.do("GET"))
		})
	}
	scenario(t, "a request that the Throttle holds back", func(t *testing.T, a *api) {
		a.script(reply(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"), reply(200))
		a.do("POST")
		assert.Equal(t, replied(200), a.send(request(deadlineIn(t, 10*sec), "POST")))
		a.expect(seconds(0, 9.09), 9090*ms)
	})
	scenario(t, "but MaxRate is kept", func(t *testing.T, a *api) {
		a.Policy.Throttle = &wait.Throttle{MaxRate: 0.01}
		a.script(reply(200))
		a.do("GET")
		assert.ErrorContains(t, a.send(request(deadlineIn(t, 10*sec), "POST")).err, "still queued")
		a.expect(seconds(0), 9090*ms)
	})
}

func TestALateAttemptHasTimeForASlowReply(t *testing.T) {
	for _, c := range []struct {
		name        string
		slowest     time.Duration
		quickSince  int
		lastAttempt time.Duration
	}{
		{"a tenth", 100 * ms, 0, 9 * sec},
		{"twice the reply", sec, 0, 8 * sec},
		{"at most half", time.Minute, 0, 5 * sec},
		{"it is forgotten", sec, 70, 9 * sec},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			a.script(reply(200).after(c.slowest), reply(200))
			for range 1 + c.quickSince {
				a.do("POST")
			}
			a.script(reply(429))
			assert.Equal(t, replied(429), a.send(request(deadlineIn(t, 10*sec), "POST")))
			assert.Equal(t, c.slowest+c.lastAttempt, a.calls[len(a.calls)-1])
		})
	}
	scenario(t, "so has a first attempt that was held back", func(t *testing.T, a *api) {
		a.script(reply(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60").after(2 * sec))
		a.do("POST")
		assert.Equal(t, replied(200), a.send(request(deadlineIn(t, 10*sec), "POST")))
		a.expect(seconds(0, 8.06), 10060*ms)
	})
}

func TestClassify(t *testing.T) {
	for _, c := range []struct {
		name    string
		first   int
		verdict error
		want    int
		calls   []time.Duration
	}{
		{"marked", 409, wait.Transient(errBoom), 200, seconds(0, 1)},
		{"with a delay", 400, wait.RetryAfter(7*sec, errBoom), 200, seconds(0, 7)},
		{"a note", 500, wait.Note("hm"), 500, seconds(0)},
		{"Permanent", 429, wait.Permanent(errBoom), 429, seconds(0)},
		{"wrapped", 409, fmt.Errorf("%w", wait.Throttled(errBoom)), 200, seconds(0, 1)},
		{"unmarked", 429, errBoom, 429, seconds(0)},
		{"nil, a refusal", 429, nil, 200, seconds(0, 1)},
		{"nil, a failure", 502, nil, 502, seconds(0)},
		{"no error", 302, wait.Transient(errBoom), 302, seconds(0)},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			a.Classify = func(resp *http.Response, body []byte) error {
				again, _ := io.ReadAll(resp.Body)
				assert.Equal(t, replied(c.first), outcome{code: resp.StatusCode, body: string(body)})
				assert.Equal(t, body, again)
				clear(body)
				return c.verdict
			}
			a.script(reply(c.first), reply(200))
			assert.Equal(t, replied(c.want), a.do("POST"))
			assert.Equal(t, c.calls, a.calls)
		})
	}
	scenario(t, "that panics", func(t *testing.T, a *api) {
		a.Classify = func(*http.Response, []byte) error { panic(errBoom) }
		a.script(reply(400).withBody(func(io.Writer) { time.Sleep(time.Minute) }))
		assert.PanicsWithValue(t, errBoom, func() { a.do("GET") })
	})
}

func TestEventsAndErrorsNameOnlyTheMethodAndHost(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		var texts []string
		ctx := wait.WithObserver(t.Context(), func(e wait.Event) { texts = append(texts, e.String()) })
		a.Policy.Name = "billing"
		a.Policy.Attempts = 2
		a.script(reply(429, "Secret", "secret"), failure(&url.Error{Op: "Get", URL: secretURL, Err: errReset}), failure(errors.New("bad header: secret")))
		texts = append(texts, a.send(request(ctx, "GET")).err.Error())
		assert.EqualError(t, a.send(request(ctx, "GET")).err, "bad header: secret", "Base's final error is its own")
		assert.Equal(t, []string{
			"billing: GET api.test: attempt 1 at 0s: next in 1s: 429 Too Many Requests",
			"billing: GET api.test: attempt 2 at 1s: final: read tcp: connection reset by peer",
			"waiting for billing: GET api.test: attempts exhausted after 1s (2 attempts): last error: read tcp: connection reset by peer",
			"billing: GET api.test: attempt 1 at 0s: final: the request failed",
		}, texts)
	})
}

func TestAFinalEventSaysWhatHappened(t *testing.T) {
	unknownHost := &net.OpError{Op: "dial", Err: &net.DNSError{Err: "no such host", Name: "api.test", IsNotFound: true}}
	for _, c := range []struct {
		method string
		answer answer
		text   string
	}{
		{"GET", reply(200), "final"},
		{"GET", reply(404), "final: 404 Not Found"},
		{"GET", failure(unknownHost), "final: dial: lookup api.test: no such host"},
		{"POST", reply(504), "final: 504 Gateway Timeout: the request may have taken effect"},
		{"POST", failure(io.EOF), "final: EOF: the request may have taken effect"},
	} {
		scenario(t, c.text, func(t *testing.T, a *api) {
			var texts []string
			ctx := wait.WithObserver(t.Context(), func(e wait.Event) { texts = append(texts, e.String()) })
			a.script(c.answer)
			a.send(request(ctx, c.method))
			assert.Equal(t, []string{c.method + " api.test: attempt 1 at 0s: " + c.text}, texts)
		})
	}
}

func TestAClosedPortIsNoTimeout(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.script(failure(errDial))
		err := send(t, answer((&http.Client{Transport: a, Timeout: 2 * sec}).Do), request(t.Context(), "GET")).err
		assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		assert.False(t, os.IsTimeout(err))
	})
}

func TestEachAttemptHasItsOwnHeader(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.script(reply(429), reply(200))
		a.Base = answer(func(req *http.Request) (*http.Response, error) {
			req.Header.Add("Authorization", "token")
			assert.Len(t, req.Header["Authorization"], 1)
			return a.serve(req)
		})
		req := request(t.Context(), "GET")
		assert.Equal(t, replied(200), a.send(req))
		assert.Empty(t, req.Header)
	})
}

func TestBadInput(t *testing.T) {
	for _, c := range []struct {
		field string
		p     wait.Policy
	}{
		{"Policy.Interval", wait.Policy{Interval: -1}},
		{"Policy.AttemptTimeout", wait.Policy{AttemptTimeout: -1}},
		{"Policy.Attempts", wait.Policy{Attempts: -1}},
		{"Policy.MaxConsecutiveErrors", wait.Policy{MaxConsecutiveErrors: -1}},
		{"Policy.Jitter", wait.Policy{Jitter: 2}},
	} {
		scenario(t, c.field, func(t *testing.T, a *api) {
			a.Policy = c.p
			req := request(t.Context(), "POST")
			req.Body = a.track(io.NopCloser(strings.NewReader("x")))
			err := a.send(req).err
			assert.ErrorIs(t, err, wait.ErrInvalid)
			assert.ErrorContains(t, err, c.field+" ")
			assert.Empty(t, a.calls)
		})
	}
	assert.EqualError(t, send(t, new(httpwait.Transport), new(http.Request)).err, "http: nil Request.URL")
}

func TestABaseMayBeAsLaxAsUnderAClient(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.script(
			func(*http.Request) (*http.Response, error) {
				return &http.Response{StatusCode: http.StatusTooManyRequests}, nil
			},
			func(*http.Request) (*http.Response, error) { return nil, nil },
		)
		assert.EqualError(t, a.do("GET").err, "httpwait: Base (httpwait_test.answer) returned neither a reply nor an error")
		a.CloseIdleConnections()
	})
}

func TestARequestThatSucceedsAtOnceAllocatesLittle(t *testing.T) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Header: http.Header{"X-Ratelimit-Remaining": {"4999"}, "X-Ratelimit-Reset": {"60"}}}
	transport := &httpwait.Transport{Base: answer(func(*http.Request) (*http.Response, error) { return resp, nil })}
	for _, c := range []struct {
		method string
		most   float64
	}{
		{"GET", 9},
		{"POST", 10}, // one is the header's copy
	} {
		t.Run(c.method, func(t *testing.T) { // one is the header's copy
			req := request(context.Background(), c.method)
			assert.LessOrEqual(t, testing.AllocsPerRun(100, func() {
				resp, _ := transport.RoundTrip(req)
				_ = resp.Body.Close()
			}), c.most, c.method)
		})
	}
}

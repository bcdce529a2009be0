package httpwait_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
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

func TestWhatIsRepeated(t *testing.T) {
	const never, ifIdempotent, always = 0, 1, 2
	for name, c := range map[string]struct {
		first answer
		when  int
	}{
		"429":                       {reply(429), always},
		"429, Retry-After 0":        {reply(429, "Retry-After", "0"), always},
		"403, Retry-After":          {reply(403, "Retry-After", "1"), always},
		"403, no quota":             {reply(403, "X-RateLimit-Remaining", "0"), always},
		"403, no quota of a policy": {reply(403, "RateLimit", `"default";r=0`), always},
		"a dial error":              {failure(errDial), always},
		"a name server's failure":   {failure(&net.OpError{Op: "dial", Err: &net.DNSError{IsTemporary: true}}), always},
		"a proxy that is down":      {failure(&net.OpError{Op: "proxyconnect", Err: errDial}), always},

		"408":              {reply(408), ifIdempotent},
		"500":              {reply(500), ifIdempotent},
		"502":              {reply(502), ifIdempotent},
		"503":              {reply(503), ifIdempotent},
		"503, Retry-After": {reply(503, "Retry-After", "1"), ifIdempotent},
		"524":              {reply(524), ifIdempotent},
		"a reset":          {failure(errReset), ifIdempotent},
		"EOF":              {failure(io.EOF), ifIdempotent},
		"half a reply":     {failure(fmt.Errorf("reading: %w", io.ErrUnexpectedEOF)), ifIdempotent},
		"Base's timeout":   {failure(os.ErrDeadlineExceeded), ifIdempotent},

		"202, Retry-After":          {reply(202, "Retry-After", "1"), never},
		"301":                       {reply(301), never},
		"400":                       {reply(400), never},
		"403":                       {reply(403, "X-RateLimit-Remaining", "7"), never},
		"403, bad Retry-After":      {reply(403, "Retry-After", "soon"), never},
		"404, no quota":             {reply(404, "X-RateLimit-Remaining", "0"), never},
		"501":                       {reply(501), never},
		"505":                       {reply(505), never},
		"an unknown host":           {failure(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}), never},
		"a bad port":                {failure(&net.OpError{Op: "dial", Err: &net.AddrError{}}), never},
		"a proxy's bad certificate": {failure(&net.OpError{Op: "proxyconnect", Err: &tls.CertificateVerificationError{Err: errBoom}}), never},
		"Base's own error":          {failure(errBoom), never},
		"a mark from Base":          {failure(wait.Transient(errBoom)), never},
	} {
		for how, from := range map[string]int{
			"": ifIdempotent, "GET": ifIdempotent, "HEAD": ifIdempotent, "OPTIONS": ifIdempotent, "TRACE": ifIdempotent, "PUT": ifIdempotent, "DELETE": ifIdempotent,
			"POST Idempotency-Key": ifIdempotent, "PATCH X-Idempotency-Key": ifIdempotent,
			"POST": always, "PATCH": always, "PURGE": always,
		} {
			scenario(t, name+"/"+how, func(t *testing.T, a *api) {
				req := request(t.Context(), "GET")
				var key string
				req.Method, key, _ = strings.Cut(how, " ")
				req.Header[key] = nil
				a.script(c.first, reply(200))
				got := a.send(req)
				if c.when >= from {
					assert.Equal(t, replied(200), got)
					a.expect(seconds(0, 1), sec)
				} else {
					assert.Equal(t, send(t, c.first, req), got, "as from a plain client")
					a.expect(seconds(0), 0)
				}
			})
		}
	}
}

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
		a.Policy.Attempts, a.Policy.AttemptTimeout = 2, time.Minute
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
	for name, c := range map[string]struct {
		policy wait.Policy
		method string
		answer answer
		calls  []time.Duration
		end    time.Duration
	}{
		"the context":             {wait.Policy{}, "GET", reply(200).after(time.Hour), seconds(0), time.Minute},
		"Timeout":                 {wait.Policy{Timeout: sec}, "GET", failure(errDial), seconds(0, 1), sec},
		"AttemptTimeout":          {wait.Policy{AttemptTimeout: 5 * sec, Attempts: 2}, "GET", reply(200).after(time.Hour), seconds(0, 6), 11 * sec},
		"AttemptTimeout, of POST": {wait.Policy{AttemptTimeout: 5 * sec}, "POST", reply(200).after(time.Hour), seconds(0), 5 * sec},
		"a Base that ignores it": {wait.Policy{AttemptTimeout: 5 * sec}, "POST", func(req *http.Request) (*http.Response, error) {
			time.Sleep(6 * sec)
			return reply(200)(req)
		}, seconds(0), 6 * sec},
		"a negative Timeout": {wait.Policy{Timeout: -1}, "GET", nil, nil, 0},
	} {
		scenario(t, name, func(t *testing.T, a *api) {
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
			a.Policy.AttemptTimeout, a.Policy.Attempts = sec, 1
			a.script(reply(code).withBody(slowly))
			assert.Equal(t, outcome{code: code, body: "abc"}, a.do("GET"))
		})
	}
	scenario(t, "a request that the Throttle holds back", func(t *testing.T, a *api) {
		a.script(reply(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"), reply(200))
		a.do("GET")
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
	for name, c := range map[string]struct {
		slowest     time.Duration
		quickSince  int
		lastAttempt time.Duration
	}{
		"a tenth":         {100 * ms, 0, 9 * sec},
		"twice the reply": {sec, 0, 8 * sec},
		"at most half":    {time.Minute, 0, 5 * sec},
		"it is forgotten": {sec, 70, 9 * sec},
	} {
		scenario(t, name, func(t *testing.T, a *api) {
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
		a.do("GET")
		assert.Equal(t, replied(200), a.send(request(deadlineIn(t, 10*sec), "POST")))
		a.expect(seconds(0, 8.06), 10060*ms)
	})
}

func TestClassify(t *testing.T) {
	for name, c := range map[string]struct {
		first   int
		verdict error
		want    int
		calls   []time.Duration
	}{
		"marked":         {409, wait.Transient(errBoom), 200, seconds(0, 1)},
		"with a delay":   {400, wait.RetryAfter(7*sec, errBoom), 200, seconds(0, 7)},
		"unmarked":       {429, errBoom, 429, seconds(0)},
		"nil, a refusal": {429, nil, 200, seconds(0, 1)},
		"nil, a failure": {502, nil, 502, seconds(0)},
		"no error":       {302, wait.Transient(errBoom), 302, seconds(0)},
	} {
		scenario(t, name, func(t *testing.T, a *api) {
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
		a.Policy.Name, a.Policy.Attempts = "billing", 2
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

func TestBadInput(t *testing.T) {
	for field, p := range map[string]wait.Policy{
		"Policy.Interval": {Interval: -1}, "Policy.AttemptTimeout": {AttemptTimeout: -1}, "Policy.Attempts": {Attempts: -1},
		"Policy.MaxConsecutiveErrors": {MaxConsecutiveErrors: -1}, "Policy.Jitter": {Jitter: 2},
	} {
		scenario(t, field, func(t *testing.T, a *api) {
			a.Policy = p
			req := request(t.Context(), "POST")
			req.Body = a.track(io.NopCloser(strings.NewReader("x")))
			err := a.send(req).err
			assert.ErrorIs(t, err, wait.ErrInvalid)
			assert.ErrorContains(t, err, field+" ")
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

func TestEachHostHasItsThrottle(t *testing.T) {
	to := func(a *api, host string) time.Duration {
		start, req := time.Now(), request(a.t.Context(), "GET")
		req.URL.Host = host
		a.send(req)
		return time.Since(start)
	}
	spent := reply(200, "RateLimit-Remaining", "0", "RateLimit-Reset", "3600")
	scenario(t, "for ten idle minutes", func(t *testing.T, a *api) {
		a.Policy.Attempts = 1
		a.script(spent, reply(200), reply(429, "RateLimit-Remaining", "0", "RateLimit-Reset", "3600"))
		assert.Equal(t, seconds(0, 0, 30), []time.Duration{to(a, "a.test"), to(a, "b.test"), to(a, "A.test")})
	})
	scenario(t, "unless the policy has one", func(t *testing.T, a *api) {
		a.Policy.Throttle = new(wait.Throttle)
		a.script(spent)
		assert.Equal(t, seconds(0, 30), []time.Duration{to(a, "a.test"), to(a, "b.test")})
	})
	scenario(t, "which is kept while it is in use", func(t *testing.T, a *api) {
		a.script(spent.after(time.Hour), reply(200))
		var slow sync.WaitGroup
		slow.Go(func() { to(a, "a.test") })
		time.Sleep(30 * time.Minute)
		for i := range 2000 {
			to(a, strconv.Itoa(i))
		}
		slow.Wait()
		assert.Equal(t, 30*sec, to(a, "a.test"))
	})
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryDoesNotGrowWithHosts(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.Base = reply(200)
		before, req := liveBytes(), request(t.Context(), "GET")
		for i := range 50_000 {
			req.URL.Host = strconv.Itoa(i)
			a.send(req)
		}
		assert.Less(t, liveBytes()-before, 2<<20)
		time.Sleep(10 * time.Minute)
		a.send(req)
		assert.Less(t, liveBytes()-before, 400<<10)
	})
}

func TestARequestThatSucceedsAtOnceAllocatesLittle(t *testing.T) {
	resp := &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Header: http.Header{"X-Ratelimit-Remaining": {"4999"}, "X-Ratelimit-Reset": {"60"}}}
	transport := &httpwait.Transport{Base: answer(func(*http.Request) (*http.Response, error) { return resp, nil })}
	for method, most := range map[string]float64{"GET": 8, "POST": 9} {
		req := request(context.Background(), method)
		assert.LessOrEqual(t, testing.AllocsPerRun(100, func() {
			resp, _ := transport.RoundTrip(req)
			_ = resp.Body.Close()
		}), most, method)
	}
}

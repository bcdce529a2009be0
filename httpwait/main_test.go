package httpwait_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/wait/wait"
	"github.com/wait/wait/httpwait"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	ms  = time.Millisecond
	sec = time.Second

	secretURL = "https://user:secret@api.test/v1/secret?token=secret"
)

// An answer is what a scripted API does with one request.
type answer func(*http.Request) (*http.Response, error)

func (a answer) RoundTrip(req *http.Request) (*http.Response, error) { return a(req) }

// reply answers with a status, a body that names it, and pairs of header and value.
func reply(code int, headers ...string) answer {
	return func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: code, Header: http.Header{}, Request: req, Body: io.NopCloser(strings.NewReader(http.StatusText(code)))}
		for i := 0; i < len(headers); i += 2 {
			resp.Header.Add(headers[i], headers[i+1])
		}
		return resp, nil
	}
}

func failure(err error) answer {
	return func(*http.Request) (*http.Response, error) { return nil, err }
}

// after answers once d has passed, unless the request's context ends first.
func (a answer) after(d time.Duration) answer {
	return func(req *http.Request) (*http.Response, error) {
		if err := wait.Sleep(req.Context(), d); err != nil {
			return nil, err
		}
		return a(req)
	}
}

func (a answer) saying(text string) answer {
	return a.withBody(func(w io.Writer) { _, _ = io.WriteString(w, text) })
}

// withBody answers with what write sends. As with net/http, the end of the
// request's context breaks the body.
func (a answer) withBody(write func(io.Writer)) answer {
	return func(req *http.Request) (*http.Response, error) {
		r, w := io.Pipe()
		stop := context.AfterFunc(req.Context(), func() { w.CloseWithError(req.Context().Err()) })
		go func() {
			write(w)
			stop()
			_ = w.Close()
		}()
		resp, err := a(req)
		resp.Body = r
		return resp, err
	}
}

// An api is a Transport over a script, in virtual time. It pauses for 1s, 2s, 4s and so on.
type api struct {
	httpwait.Transport
	t     *testing.T
	start time.Time
	open  atomic.Int32 // bodies of requests and replies

	mu      sync.Mutex
	answers []answer // of which the last repeats
	calls   []time.Duration
	sent    []string
}

// scenario runs f as a subtest, and then checks that every body was closed once.
func scenario(t *testing.T, name string, f func(*testing.T, *api)) {
	t.Run(name, func(t *testing.T) { virtual(t, f) })
}

func virtual(t *testing.T, f func(*testing.T, *api)) {
	synctest.Test(t, func(t *testing.T) {
		a := &api{t: t, start: time.Now()}
		a.Base = answer(a.serve)
		a.Policy = wait.Policy{Interval: sec, MaxInterval: 30 * sec}
		f(t, a)
		time.Sleep(time.Hour)
		assert.Zero(t, a.open.Load(), "bodies left open")
	})
}

func (a *api) script(answers ...answer) { a.answers = answers }

func (a *api) now() time.Duration { return time.Since(a.start) }

func (a *api) serve(req *http.Request) (*http.Response, error) {
	var sent []byte
	if req.Body != nil {
		sent, _ = io.ReadAll(req.Body)
		_ = req.Body.Close()
	}
	a.mu.Lock()
	next := a.answers[min(len(a.calls), len(a.answers)-1)]
	a.calls = append(a.calls, a.now())
	a.sent = append(a.sent, string(sent))
	a.mu.Unlock()
	resp, err := next(req)
	if resp != nil && resp.Body != nil {
		resp.Body = a.track(resp.Body)
	}
	return resp, err
}

type tracked struct {
	io.ReadCloser
	open *atomic.Int32
}

func (b tracked) Close() error {
	b.open.Add(-1)
	return b.ReadCloser.Close()
}

func (a *api) track(body io.ReadCloser) io.ReadCloser {
	a.open.Add(1)
	return tracked{body, &a.open}
}

func request(ctx context.Context, method string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, secretURL, nil)
	if err != nil {
		panic(err)
	}
	return req
}

// An outcome is a reply's status and body, or else an error.
type outcome struct {
	code int
	body string
	err  error
}

func replied(code int) outcome { return outcome{code: code, body: http.StatusText(code)} }

func send(t *testing.T, rt http.RoundTripper, req *http.Request) outcome {
	resp, err := rt.RoundTrip(req)
	if err != nil {
		require.Nil(t, resp)
		return outcome{err: err}
	}
	body, err := io.ReadAll(resp.Body)
	assert.NoError(t, resp.Body.Close())
	return outcome{resp.StatusCode, string(body), err}
}

func (a *api) send(req *http.Request) outcome { return send(a.t, a, req) }

func (a *api) do(method string) outcome { return a.send(request(a.t.Context(), method)) }

func (a *api) expect(calls []time.Duration, now time.Duration) {
	a.t.Helper()
	assert.Equal(a.t, calls, a.calls, "calls")
	assert.Equal(a.t, now, a.now(), "end")
}

func seconds(values ...float64) (ds []time.Duration) {
	for _, v := range values {
		ds = append(ds, time.Duration(math.Round(v*1000))*ms)
	}
	return ds
}

func deadlineIn(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

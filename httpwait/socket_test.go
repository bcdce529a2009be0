package httpwait_test

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
	"github.com/wait/wait/httpwait"
)

// A server is a real one on loopback, with a Transport for it that hardly pauses.
type server struct {
	httpwait.Transport
	*httptest.Server
	t                     *testing.T
	script                []http.HandlerFunc // of which the last repeats
	requests, connections atomic.Int32
	attempts              int
}

func overEachProtocol(t *testing.T, name string, f func(*testing.T, *server)) {
	for _, protocol := range []string{"HTTP/1.1", "HTTP/2.0"} {
		t.Run(name+"/"+protocol, func(t *testing.T) { f(t, newServer(t, protocol)) })
	}
}

func newServer(t *testing.T, protocol string) *server {
	s := &server{t: t}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, protocol, r.Proto)
		s.script[min(int(s.requests.Add(1)), len(s.script))-1](w, r)
	}))
	s.EnableHTTP2 = protocol == "HTTP/2.0"
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.connections.Add(1)
		}
	}
	t.Cleanup(s.Close)
	return s
}

func (s *server) start(script ...http.HandlerFunc) {
	s.script = script
	s.StartTLS()
	s.Base = s.Client().Transport
	s.Policy.Interval = ms
}

func (s *server) request(method string) *http.Request {
	s.attempts = 0
	ctx := wait.WithObserver(s.t.Context(), func(wait.Event) { s.attempts++ })
	req, err := http.NewRequestWithContext(ctx, method, s.URL, strings.NewReader("hello"))
	require.NoError(s.t, err)
	return req
}

func (s *server) do(method string) outcome { return send(s.t, s, s.request(method)) }

func echo(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(code)
		_, _ = w.Write(body)
	}
}

func abort(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func hang(_ http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	<-r.Context().Done()
}

// A flakyListener closes its first connection at once.
type flakyListener struct {
	net.Listener
	failed bool
}

func (l *flakyListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil && !l.failed {
		l.failed = true
		_ = conn.Close()
		return l.Listener.Accept()
	}
	return conn, err
}

func TestOverSockets(t *testing.T) {
	overEachProtocol(t, "refusals keep the connection", func(t *testing.T, s *server) {
		s.start(echo(429), echo(429), echo(201))
		var traced int
		req := s.request("POST")
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { traced++ }}))
		assert.Equal(t, outcome{code: 201, body: "hello"}, send(t, s, req))
		assert.Equal(t, 3, traced, "the caller's trace still works")
		assert.EqualValues(t, 1, s.connections.Load())
	})
	overEachProtocol(t, "CloseIdleConnections", func(t *testing.T, s *server) {
		s.start(echo(200))
		assert.Eventually(t, func() bool { // a connection becomes idle in the background
			s.do("PUT")
			s.CloseIdleConnections()
			return s.connections.Load() > 1
		}, time.Minute, ms)
	})
	for _, c := range []struct {
		name  string
		fault func(*server) http.HandlerFunc
	}{
		{"an aborted reply", func(*server) http.HandlerFunc { return abort }},
		{
			name: "a cut connection",
			fault: func(s *server) http.HandlerFunc {
				return func(http.ResponseWriter, *http.Request) { s.CloseClientConnections() }
			},
		},
		{
			name:  "an AttemptTimeout",
			fault: func(s *server) http.HandlerFunc { s.Policy.AttemptTimeout = sec; return hang },
		},
	} {
		overEachProtocol(t, "a PUT survives "+c.name, func(t *testing.T, s *server) {
			s.start(c.fault(s), echo(200))
			assert.Equal(t, outcome{code: 200, body: "hello"}, s.do("PUT"))
		})
		overEachProtocol(t, "a POST is not repeated after "+c.name, func(t *testing.T, s *server) {
			s.start(c.fault(s), echo(200))
			assert.Error(t, s.do("POST").err)
			assert.EqualValues(t, 1, s.requests.Load())
		})
	}
	overEachProtocol(t, "a POST survives a broken handshake", func(t *testing.T, s *server) {
		s.Listener = &flakyListener{Listener: s.Listener}
		s.start(echo(201))
		assert.Equal(t, outcome{code: 201, body: "hello"}, s.do("POST"))
		assert.Equal(t, 2, s.attempts)
	})
	overEachProtocol(t, "a server that is down gets five attempts", func(t *testing.T, s *server) {
		s.start()
		s.Close()
		assert.ErrorIs(t, s.do("POST").err, wait.ErrExhausted)
		assert.Equal(t, 5, s.attempts)
	})
	overEachProtocol(t, "a gzip body that stalls does not hold up the retry", func(t *testing.T, s *server) {
		s.start(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			w.WriteHeader(http.StatusServiceUnavailable)
			w.(http.Flusher).Flush()
			hang(w, r)
		}, echo(200))
		assert.Equal(t, outcome{code: 200, body: "hello"}, s.do("PUT"))
	})
	overEachProtocol(t, "a reply is streamed", func(t *testing.T, s *server) {
		s.Policy.AttemptTimeout = time.Minute
		s.start(func(w http.ResponseWriter, r *http.Request) {
			echo(200)(w, r)
			w.(http.Flusher).Flush()
			hang(w, r)
		})
		resp, err := s.RoundTrip(s.request("POST"))
		require.NoError(t, err)
		start, err := io.ReadAll(io.LimitReader(resp.Body, 5))
		require.NoError(t, err)
		assert.Equal(t, "hello", string(start))
		assert.NoError(t, resp.Body.Close())
	})
}

func TestWhatIsFinalOverSockets(t *testing.T) {
	for _, c := range []struct {
		text  string
		spoil func(*server, *http.Request)
	}{
		{"certificate signed by unknown authority", func(s *server, _ *http.Request) { s.Base = nil }},
		{"unsupported protocol scheme", func(_ *server, req *http.Request) { req.URL.Scheme = "htps" }},
		{
			text:  "invalid header field value",
			spoil: func(_ *server, req *http.Request) { req.Header.Set("Token", "a\n") },
		},
		{
			text: "protocol version not supported",
			spoil: func(s *server, _ *http.Request) {
				s.Base.(*http.Transport).TLSClientConfig.MaxVersion = tls.VersionTLS12
			},
		},
	} {
		overEachProtocol(t, c.text, func(t *testing.T, s *server) {
			s.TLS = &tls.Config{MinVersion: tls.VersionTLS13}
			s.start(echo(200))
			req := s.request("PUT")
			c.spoil(s, req)
			assert.ErrorContains(t, send(t, s, req).err, c.text)
			assert.Equal(t, 1, s.attempts)
		})
	}
}

func TestAnUpgradeKeepsItsWritableBody(t *testing.T) {
	for _, limit := range []time.Duration{0, time.Minute} {
		s := newServer(t, "HTTP/1.1")
		s.Policy.AttemptTimeout = limit
		s.start(func(w http.ResponseWriter, _ *http.Request) {
			conn, _, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
				_, _ = io.CopyN(conn, conn, 4)
				_ = conn.Close()
			}
		})
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, s.URL, nil)
		require.NoError(t, err)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
		resp, err := s.RoundTrip(req)
		require.NoError(t, err)
		_, err = io.WriteString(resp.Body.(io.Writer), "ping")
		require.NoError(t, err)
		echoed, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "ping", string(echoed))
		_ = resp.Body.Close() // the server has gone
	}
}

func TestAProxysAnswerToConnect(t *testing.T) {
	for _, c := range []struct {
		code     int
		attempts int32
	}{
		{http.StatusBadGateway, 5},
		{http.StatusProxyAuthRequired, 1},
	} {
		t.Run(http.StatusText(c.code), func(t *testing.T) {
			var attempts atomic.Int32
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				attempts.Add(1)
				w.WriteHeader(c.code)
			}))
			defer proxy.Close()
			base := &http.Transport{Proxy: func(*http.Request) (*url.URL, error) { return url.Parse(proxy.URL) }}
			transport := &httpwait.Transport{Base: base, Policy: wait.Policy{Interval: ms}}

			assert.ErrorContains(t, send(t, transport, request(t.Context(), "POST")).err, http.StatusText(c.code))
			assert.Equal(t, c.attempts, attempts.Load())
		})
	}
}

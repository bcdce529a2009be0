package httpwait_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

func TestWhatIsRepeated(t *testing.T) {
	const never, ifIdempotent, always = 0, 1, 2
	for _, c := range []struct {
		name  string
		first answer
		when  int
	}{
		{"429", reply(429), always},
		{"429, Retry-After 0", reply(429, "Retry-After", "0"), always},
		{"403, Retry-After", reply(403, "Retry-After", "1"), always},
		{"403, no quota", reply(403, "X-RateLimit-Remaining", "0"), always},
		{"403, no quota of a policy", reply(403, "RateLimit", `"default";r=0`), always},
		{
			name:  "403, a secondary limit",
			first: reply(403, "Retry-After", "1", "X-RateLimit-Remaining", "7").saying("a secondary Rate Limit"),
			when:  always,
		},
		{"a dial error", failure(errDial), always},
		{
			name:  "a name server's failure",
			first: failure(&net.OpError{Op: "dial", Err: &net.DNSError{IsTemporary: true}}),
			when:  always,
		},
		{"a proxy that is down", failure(&net.OpError{Op: "proxyconnect", Err: errDial}), always},

		{"408", reply(408), ifIdempotent},
		{"500", reply(500), ifIdempotent},
		{"502", reply(502), ifIdempotent},
		{"503", reply(503), ifIdempotent},
		{"503, Retry-After", reply(503, "Retry-After", "1"), ifIdempotent},
		{"524", reply(524), ifIdempotent},
		{"a reset", failure(errReset), ifIdempotent},
		{"EOF", failure(io.EOF), ifIdempotent},
		{"half a reply", failure(fmt.Errorf("reading: %w", io.ErrUnexpectedEOF)), ifIdempotent},
		{"Base's timeout", failure(os.ErrDeadlineExceeded), ifIdempotent},

		{"202, Retry-After", reply(202, "Retry-After", "1"), never},
		{"301", reply(301), never},
		{"400", reply(400), never},
		{"403", reply(403, "X-RateLimit-Remaining", "7"), never},
		{"403, bad Retry-After", reply(403, "Retry-After", "soon"), never},
		{
			name:  "403, Retry-After, calls left",
			first: reply(403, "Retry-After", "60", "X-RateLimit-Remaining", "399"),
			when:  never,
		},
		{"403, Retry-After 0", reply(403, "Retry-After", "0"), never},
		{
			name:  "403, a limit of 0",
			first: reply(403, "X-RateLimit-Limit", "0", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "0"),
			when:  never,
		},
		{"403, no quota, from a cache", reply(403, "Age", "9", "X-RateLimit-Remaining", "0"), never},
		{"404, no quota", reply(404, "X-RateLimit-Remaining", "0"), never},
		{"501", reply(501), never},
		{"505", reply(505), never},
		{"an unknown host", failure(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}), never},
		{"a bad port", failure(&net.OpError{Op: "dial", Err: &net.AddrError{}}), never},
		{
			name:  "a proxy's bad certificate",
			first: failure(&net.OpError{Op: "proxyconnect", Err: &tls.CertificateVerificationError{Err: errBoom}}),
			when:  never,
		},
		{"Base's own error", failure(errBoom), never},
		{"a mark from Base", failure(wait.Transient(errBoom)), never},
	} {
		for _, tc := range []struct {
			how  string
			from int
		}{
			{"", ifIdempotent},
			{"GET", ifIdempotent},
			{"HEAD", ifIdempotent},
			{"OPTIONS", ifIdempotent},
			{"TRACE", ifIdempotent},
			{"PUT", ifIdempotent},
			{"DELETE", ifIdempotent},
			{"POST Idempotency-Key", ifIdempotent},
			{"PATCH X-Idempotency-Key", ifIdempotent},
			{"POST", always},
			{"PATCH", always},
			{"PURGE", always},
		} {
			scenario(t, c.name+"/"+tc.how, func(t *testing.T, a *api) {
				req := request(t.Context(), "GET")
				var key string
				req.Method, key, _ = strings.Cut(tc.how, " ")
				req.Header[key] = nil
				a.script(c.first, reply(200))
				got := a.send(req)
				if c.when >= tc.from {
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

func TestAConditionalWriteIsNotIdempotent(t *testing.T) {
	for _, c := range []struct {
		method string
		header string
		want   int
	}{
		{"PUT", "If-None-Match", 502},
		{"DELETE", "If-Match", 502},
		{"GET", "If-None-Match", 200},
	} {
		scenario(t, c.method, func(t *testing.T, a *api) {
			req := request(t.Context(), c.method)
			req.Header.Set(c.header, "*")
			a.script(reply(502), reply(200))
			assert.Equal(t, replied(c.want), a.send(req))
		})
	}
}

func TestTheCallerCanSayWhatIsIdempotent(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.Idempotent = func(req *http.Request) bool { return req.Method == http.MethodPost }
		a.script(reply(502), reply(502), reply(200))
		assert.Equal(t, replied(502), a.do("PUT"))
		assert.Equal(t, replied(200), a.do("POST"))
	})
}

func TestARetryAfterSetsThePauseAfterAnyReplyThatIsRepeated(t *testing.T) {
	scenario(t, "a 502, which still gets five attempts", func(t *testing.T, a *api) {
		a.script(reply(502, "Retry-After", "30"))
		assert.Equal(t, replied(502), a.do("GET"))
		a.expect(seconds(0, 30, 60, 90, 120), 2*time.Minute)
	})
	scenario(t, "one that Classify marks", func(t *testing.T, a *api) {
		a.Classify = func(*http.Response, []byte) error { return wait.Transient(errBoom) }
		a.script(reply(409, "Retry-After", "30"), reply(200))
		assert.Equal(t, replied(200), a.do("POST"))
		a.expect(seconds(0, 30), 30*sec)
	})
}

package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func createAt(t *testing.T, endpoint string) (string, error) {
	return newClient(endpoint, time.Millisecond, time.Second).create(t.Context(), "server", "it", time.Now().Add(time.Minute))
}

func TestAReplyThatCannotImproveIsNotRepeated(t *testing.T) {
	for text, handle := range map[string]http.HandlerFunc{
		"301 Moved Permanently": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, "/servers/id1", http.StatusMovedPermanently)
		},
		"invalid character '<'": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"the reply has no id":   func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") },
	} {
		c := &cloud{fault: func(_ string, _ int, w http.ResponseWriter, r *http.Request, _ http.HandlerFunc) { handle(w, r) }}
		_, err := createAt(t, c.serve(t))
		assert.ErrorContains(t, err, text)
		c.look(func() { assert.Equal(t, []int{1, 0}, []int{len(c.calls[create]), len(c.calls[read])}, text) })
	}
}

func TestABadCertificateIsFinal(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()

	_, err := createAt(t, server.URL)

	assert.Regexp(t, `^Post "\S+": tls: failed to verify certificate`, err, "and not the error of a wait that gave up")
}

func TestACreateOutlastsWhatTheTransportDoesNot(t *testing.T) {
	for name, f := range map[string]fault{
		"twelve 502s": func(_ string, n int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			if n <= 12 {
				w.WriteHeader(http.StatusBadGateway)
			}
			serve(w, r)
		},
		"a body that hangs": onCall(create, 1, func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			serve(httptest.NewRecorder(), r)
			w.(http.Flusher).Flush()
			hang(w, r, serve)
		}),
	} {
		c := &cloud{fault: f}
		id, err := createAt(t, c.serve(t))
		require.NoError(t, err, name)
		assert.Equal(t, "id1", id, name)
		c.look(func() { assert.Len(t, c.objects, 1, name) })
	}
}

package httpwait_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (a *api) post(ctx context.Context, body io.Reader, length int) *http.Request {
	req := request(ctx, "POST")
	closer, ok := body.(io.ReadCloser)
	if !ok {
		closer = io.NopCloser(body)
	}
	req.Body = a.track(closer)
	req.ContentLength = int64(length)
	return req
}

func TestARequestsBodyIsReplayed(t *testing.T) {
	const mib = 1 << 20
	for _, c := range []struct {
		name         string
		size, length int
		getBody      bool
		attempts     int
	}{
		{"through GetBody", mib + 1, mib + 1, true, 2},
		{"from a buffer", mib, mib, false, 2},
		{"unless it is long", mib + 1, mib + 1, false, 1},
		{"or of an unknown length", 5, -1, false, 1},
		{"or its length is unset", 5, 0, false, 1},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			text := strings.Repeat("x", c.size)
			req := a.post(t.Context(), strings.NewReader(text), c.length)
			if c.getBody {
				req.GetBody = func() (io.ReadCloser, error) { return a.track(io.NopCloser(strings.NewReader(text))), nil }
			}
			body := req.Body
			a.script(reply(429), reply(201))
			resp, err := a.RoundTrip(req)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())

			assert.Equal(t, []int{429, 201}[c.attempts-1], resp.StatusCode)
			assert.True(t, strings.Join(a.sent, ",")+"," == strings.Repeat(text+",", c.attempts), "what was sent")
			assert.Same(t, req, resp.Request)
			assert.True(t, req.Body == body && (req.GetBody != nil) == c.getBody, "the request is not modified")
		})
	}
}

func TestAFileIsReplayed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "upload")
	require.NoError(t, os.WriteFile(path, []byte("skip,text"), 0o600))
	virtual(t, func(t *testing.T, a *api) {
		file, err := os.Open(path)
		require.NoError(t, err)
		_, err = file.Seek(5, io.SeekStart)
		require.NoError(t, err)
		var late io.ReadCloser
		a.script(reply(429))
		a.Base = answer(func(req *http.Request) (*http.Response, error) {
			if len(a.sent) == 0 {
				return a.serve(req)
			}
			late = req.Body
			return reply(201)(req)
		})
		req := request(t.Context(), "POST")
		req.Body = file

		assert.Equal(t, replied(201), a.send(req))

		assert.Equal(t, []string{"text"}, a.sent)
		rest, err := io.ReadAll(late)
		require.NoError(t, err, "Base may read after it has replied")
		assert.Equal(t, "text", string(rest))
		require.NoError(t, late.Close())
		assert.ErrorIs(t, file.Close(), os.ErrClosed)
	})
}

func TestAPipeIsSentOnce(t *testing.T) {
	r, w, err := os.Pipe()
	require.NoError(t, err)
	_, err = w.WriteString("text")
	require.NoError(t, errors.Join(err, w.Close()))
	virtual(t, func(t *testing.T, a *api) {
		req := request(t.Context(), "POST")
		req.Body = r
		a.script(reply(429))
		assert.Equal(t, replied(429), a.send(req))
		assert.Equal(t, []string{"text"}, a.sent)
	})
}

func TestBaseGetsNoGetBodyThatTheRequestLacked(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.script(func(req *http.Request) (*http.Response, error) {
			assert.Nil(t, req.GetBody)
			return reply(201)(req)
		})
		assert.Equal(t, replied(201), a.send(a.post(t.Context(), strings.NewReader("x"), 1)))
	})
}

func TestARequestsBodyFails(t *testing.T) {
	scenario(t, "in GetBody", func(t *testing.T, a *api) {
		req := a.post(t.Context(), strings.NewReader("x"), 1)
		req.GetBody = func() (io.ReadCloser, error) { return nil, errBoom }
		a.script(reply(429))
		assert.Equal(t, replied(429), a.send(req))
		a.expect(seconds(0), sec)
	})
	scenario(t, "in Read", func(t *testing.T, a *api) {
		assert.Equal(t, errBoom, a.send(a.post(t.Context(), iotest.ErrReader(errBoom), 1)).err)
	})
	scenario(t, "by its length", func(t *testing.T, a *api) {
		for _, text := range []string{"x", "xyz"} {
			assert.ErrorContains(t, a.send(a.post(t.Context(), strings.NewReader(text), 2)).err, "ContentLength of 2")
		}
	})
	scenario(t, "by never coming", func(t *testing.T, a *api) {
		r, _ := io.Pipe()
		assert.Equal(t, context.DeadlineExceeded, a.send(a.post(deadlineIn(t, sec), r, 2)).err)
		a.expect(nil, sec)
	})
}

type zeros struct{}

func (zeros) Read(b []byte) (int, error) { clear(b); return len(b), nil }

func TestMemoryDoesNotGrowWithABody(t *testing.T) {
	const size = 64 << 20
	virtual(t, func(t *testing.T, a *api) {
		var sent int64
		a.Base = answer(func(req *http.Request) (*http.Response, error) {
			sent, _ = io.Copy(io.Discard, req.Body)
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: io.NopCloser(io.LimitReader(zeros{}, size))}, req.Body.Close()
		})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		resp, err := a.RoundTrip(a.post(t.Context(), io.LimitReader(zeros{}, size), size))
		require.NoError(t, err)
		received, err := io.Copy(io.Discard, resp.Body)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		runtime.ReadMemStats(&after)

		assert.Equal(t, []int64{size, size}, []int64{sent, received})
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(1<<20))
	})
}

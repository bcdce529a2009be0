package httpwait_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestClassifySeesTheStartOfABody(t *testing.T) {
	long := strings.Repeat("0123456789", 10_000)
	for _, c := range []struct {
		name  string
		parts []string // 1.5s apart
		start string
		at    time.Duration
	}{
		{"long", []string{long}, long[:64<<10], 0},
		{"slow", []string{"a", "b", "c", "d"}, "ab", 2 * sec},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			var start string
			var at time.Duration
			a.Classify = func(_ *http.Response, body []byte) error {
				start = string(body)
				at = a.now()
				return nil
			}
			a.script(reply(400).withBody(func(w io.Writer) {
				for _, part := range c.parts {
					_, _ = io.WriteString(w, part)
					time.Sleep(1500 * ms)
				}
			}))
			assert.Equal(t, outcome{code: 400, body: strings.Join(c.parts, "")}, a.do("GET"))
			assert.Equal(t, c.start, start)
			assert.Equal(t, c.at, at)
		})
	}
}

func TestTheBodyOfARetriedReply(t *testing.T) {
	scenario(t, "is closed before the pause", func(t *testing.T, a *api) {
		a.script(reply(429), reply(200))
		time.AfterFunc(sec/2, func() { assert.Zero(t, a.open.Load()) })
		assert.Equal(t, replied(200), a.do("GET"))
	})
	scenario(t, "may never end", func(t *testing.T, a *api) {
		a.script(reply(429).withBody(func(io.Writer) { time.Sleep(time.Minute) }), reply(200))
		assert.Equal(t, replied(200), a.do("GET"))
		a.expect(seconds(0, 3), 3*sec)
	})
	scenario(t, "keeps its error", func(t *testing.T, a *api) {
		a.Policy.Attempts = 1
		a.script(func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusTooManyRequests, Body: io.NopCloser(io.MultiReader(strings.NewReader("ab"), iotest.ErrReader(errBoom)))}, nil
		})
		assert.Equal(t, outcome{429, "ab", errBoom}, a.do("GET"))
	})
}

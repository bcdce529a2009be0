package httpwait_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// A bubble's clock starts at 2000-01-01, and this server's is years ahead.
const (
	serverDate = "Tue, 14 Nov 2023 22:13:20 GMT"
	serverUnix = 1_700_000_000
)

func TestRetryAfter(t *testing.T) {
	for _, c := range []struct {
		headers []string
		pause   float64 // 1 is the policy's
	}{
		{[]string{"Retry-After", "7"}, 7},
		{[]string{"Retry-After", " 2.5 "}, 3},
		{[]string{"Retry-After", "Sat, 01 Jan 2000 00:00:09 GMT"}, 9},
		{[]string{"Retry-After", "Tue, 14 Nov 2023 22:13:28 GMT", "Date", serverDate}, 8},
		{[]string{"Retry-After", "Tuesday, 14-Nov-23 22:13:28 GMT", "Date", serverDate}, 8},
		{[]string{"Retry-After", "Sat, 01 Jan 2000 00:00:09 GMT", "Date", serverDate}, 1},
		{[]string{"Retry-After", "-5"}, 1},
		{[]string{"Retry-After", "1e2"}, 1},
		{[]string{"Retry-After", "NaN"}, 1},
		{[]string{"Retry-After", "1.2.3"}, 1},
	} {
		for _, code := range []int{429, 503} {
			scenario(t, fmt.Sprint(code, c.headers), func(t *testing.T, a *api) {
				a.script(reply(code, c.headers...), reply(200))
				a.do("GET")
				assert.Equal(t, seconds(0, c.pause), a.calls)
			})
		}
	}
	scenario(t, "too large for a Duration", func(t *testing.T, a *api) {
		a.script(reply(429, "Retry-After", "99999999999999999999999"))
		assert.Equal(t, replied(429), a.do("GET"))
		a.expect(seconds(0), 0)
	})
}

func TestASpentQuotaHoldsRequestsUntilItsReset(t *testing.T) {
	unix := strconv.Itoa(serverUnix + 20)
	for _, c := range []struct {
		headers []string
		held    float64
	}{
		{[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "20"}, 20},
		{[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", unix, "Date", serverDate}, 20},
		{[]string{"X-RateLimit-Remaining", "0.0", "X-RateLimit-Reset", unix + "000", "Date", serverDate}, 20},
		{[]string{"RateLimit-Remaining", "0", "RateLimit-Reset", "946684820"}, 20},
		{[]string{"RateLimit-Remaining", "0", "RateLimit-Reset", "946684820", "Date", serverDate}, 0},
		{[]string{"RateLimit", `"default";r=0;t=20`}, 20},
		{
			headers: []string{"RateLimit", `"day";r=900;t=25, "second"; t=2; r=0`, "RateLimit", `"minute";r=0;t=20;pk=:cj0x:`},
			held:    20,
		},
		{
			headers: []string{"RateLimit", `"default";r=0;t=20`, "X-RateLimit-Remaining", "9", "X-RateLimit-Reset", "25"},
			held:    20,
		},
		{[]string{"X-Rate-Limit-Remaining", "0", "X-Rate-Limit-Reset", "20"}, 20},
		{[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "20", "Age", "7200"}, 0},
		{[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "20", "X-RateLimit-Limit", "0"}, 0},
		{[]string{"X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "20"}, 0},
		{[]string{"X-RateLimit-Remaining", "none", "X-RateLimit-Reset", "20"}, 0},
		{[]string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "soon"}, 0},
		{[]string{"X-RateLimit-Remaining", "0"}, 0},
	} {
		scenario(t, fmt.Sprint("the next request ", c.headers), func(t *testing.T, a *api) {
			a.script(reply(200, c.headers...))
			a.do("GET")
			a.do("GET")
			assert.Equal(t, seconds(0, c.held), a.calls)
		})
		scenario(t, fmt.Sprint("a refused one ", c.headers), func(t *testing.T, a *api) {
			a.script(reply(429, c.headers...), reply(200))
			a.do("POST")
			assert.Equal(t, seconds(0, max(c.held, 1)), a.calls)
		})
	}
}

// Whatever the headers say, the caller gets the reply in time, and nothing spins.
func FuzzHeaders(f *testing.F) {
	f.Add("7", serverDate, "0", "1700000020", `"default";r=50;t=30`)
	f.Add("0.000000001", "", "0", "0.000000001", `;r=0;t=0,,`)
	f.Add("Fri, 31 Dec 9999 23:59:59 GMT", "Mon, 01 Jan 0001 00:00:00 GMT", "99999999999999999999", "99999999999999999999", `"a,b";r=.;t=`)
	f.Fuzz(func(t *testing.T, retryAfter, date, remaining, reset, rateLimit string) {
		virtual(t, func(t *testing.T, a *api) {
			a.Policy.Timeout = time.Minute
			a.Policy.Attempts = 1000
			a.script(reply(429, "Retry-After", retryAfter, "Date", date, "X-RateLimit-Remaining", remaining, "X-RateLimit-Reset", reset, "RateLimit", rateLimit))
			for range 2 {
				start := time.Now()
				before := len(a.calls)
				assert.Equal(t, replied(429), a.do("GET"))
				assert.LessOrEqual(t, time.Since(start), 61*sec)
				assert.LessOrEqual(t, len(a.calls)-before, 62)
			}
		})
	})
}

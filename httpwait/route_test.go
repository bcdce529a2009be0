package httpwait_test

import (
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// to sends a request, such as "GET /servers", and returns the time that it took.
func (a *api) to(route string) time.Duration {
	start := time.Now()
	method, path, _ := strings.Cut(route, " ")
	req := request(a.t.Context(), method)
	req.URL.Path = path
	a.send(req)
	return time.Since(start)
}

// quota answers 200, with a count of remaining calls and an hour to the reset.
func quota(remaining string, headers ...string) answer {
	return reply(200, append(headers, "X-RateLimit-Remaining", remaining, "X-RateLimit-Reset", "3600")...)
}

func TestWhatIsOneRoute(t *testing.T) {
	for _, c := range []struct {
		other string
		same  bool
	}{
		{"GET /api/v1/servers/7", true},
		{"GET /servers", true},
		{"GET /rest/apis/2024-01/servers/web/actions", true},
		{"POST /api/v1/servers", false},
		{"GET /api/v1/volumes", false},
		{"GET /", false},
	} {
		scenario(t, c.other, func(t *testing.T, a *api) {
			a.script(quota("0"), reply(200))
			a.to("GET /api/v1/servers")
			assert.Equal(t, c.same, a.to(c.other) > 0)
		})
	}
}

func TestRoutesShareAQuotaOnlyIfTheirRepliesNameTheSameOne(t *testing.T) {
	limit := func(n string) []string { return []string{"X-RateLimit-Limit", n} }
	for _, c := range []struct {
		name   string
		first  []string
		second []string
		shared bool
	}{
		{name: "the same limit", first: limit("60"), second: limit("60"), shared: true},
		{name: "another limit", first: limit("60"), second: limit("30")},
		{name: "another Resource", first: limit("60"), second: append(limit("60"), "X-RateLimit-Resource", "search")},
		{name: "another Name", first: limit("60"), second: append(limit("60"), "X-RateLimit-Name", "logs")},
		{name: "another Bucket", first: limit("60"), second: append(limit("60"), "X-RateLimit-Bucket", "abc")},
		{name: "neither a limit nor a name"},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			a.script(quota("5", c.first...), quota("0", c.second...), reply(200))
			a.to("GET /servers")
			a.to("GET /volumes")
			assert.Equal(t, c.shared, a.to("GET /servers") > 0)
		})
	}
	scenario(t, "another policy", func(t *testing.T, a *api) {
		a.script(reply(200, "RateLimit", `"core";r=5;t=60`), reply(200, "RateLimit", `"search";r=0;t=60`))
		a.to("GET /servers")
		a.to("GET /search")
		assert.Zero(t, a.to("GET /servers"))
	})
}

func TestAHealthyRouteIsNeverHeld(t *testing.T) {
	spent := reply(429, "X-RateLimit-Limit", "30", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3600")
	for _, c := range []struct {
		name     string
		troubled answer
		healthy  answer
	}{
		{name: "by a Retry-After", troubled: reply(429, "Retry-After", "3600"), healthy: reply(200)},
		{name: "by plain refusals", troubled: reply(429), healthy: reply(200)},
		{name: "by a spent quota", troubled: spent, healthy: reply(200)},
		{name: "with a quota of its own", troubled: spent, healthy: quota("4000", "X-RateLimit-Limit", "5000")},
	} {
		scenario(t, c.name, func(t *testing.T, a *api) {
			a.script(func(req *http.Request) (*http.Response, error) {
				if req.URL.Path == "/search" {
					return c.troubled(req)
				}
				return c.healthy(req)
			})
			var troubled sync.WaitGroup
			for range 10 {
				troubled.Go(func() {
					for a.now() < 2*time.Minute {
						a.to("GET /search")
						time.Sleep(100 * ms)
					}
				})
			}
			for range 120 {
				assert.Zero(t, a.to("GET /servers"))
				time.Sleep(sec)
			}
			troubled.Wait()
		})
	}
}

// closeHost has the host's Throttle take the API to be refusing everything.
func (a *api) closeHost() {
	a.script(reply(429, "Retry-After", "3600"))
	for range 10 {
		a.to("GET /search")
	}
}

func TestARouteThatWasRefusedIsUnderTheHostsThrottle(t *testing.T) {
	refuseOnce := func(a *api) {
		a.script(reply(429, "Retry-After", "3600"))
		a.to("GET /servers")
	}
	scenario(t, "from the next attempt of that request, in the same wait", func(t *testing.T, a *api) {
		a.closeHost()
		a.calls = nil
		a.script(reply(429), reply(200))
		var events []wait.Event
		ctx := wait.WithObserver(t.Context(), func(e wait.Event) { events = append(events, e) })

		assert.Equal(t, replied(200), a.send(request(ctx, "POST")))

		require.Len(t, events, 2)
		assert.Zero(t, events[0].Queued)
		assert.Equal(t, 2*sec, events[1].Queued)
		assert.Equal(t, 2, events[1].Attempt)
	})
	scenario(t, "for longer, if it is refused as soon as it has left", func(t *testing.T, a *api) {
		for range 2 {
			refuseOnce(a)
			a.script(reply(200))
			for range 110 {
				a.to("GET /servers")
			}
		}
		a.closeHost()
		assert.Positive(t, a.to("GET /servers"))
	})
	for _, accepted := range []int{99, 100} {
		scenario(t, fmt.Sprint("after ", accepted, " acceptances"), func(t *testing.T, a *api) {
			refuseOnce(a)
			a.script(reply(200))
			for range accepted {
				a.to("GET /servers")
			}
			a.closeHost()
			assert.Equal(t, accepted < 100, a.to("GET /servers") > 0)
		})
	}
}

func TestAQuotaThatWillNotBeBackInTime(t *testing.T) {
	spent := reply(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "3300")
	scenario(t, "is believed after 30s, and then at once", func(t *testing.T, a *api) {
		a.script(spent)
		for range 3 {
			assert.Equal(t, replied(403), a.do("GET"))
		}
		a.expect(seconds(0, 30, 30, 30), 30*sec)
	})
	scenario(t, "by the requests in its queue too", func(t *testing.T, a *api) {
		a.script(spent)
		var requests sync.WaitGroup
		for range 20 {
			requests.Go(func() { assert.Equal(t, replied(403), a.do("GET")) })
		}
		requests.Wait()
		assert.Less(t, a.now(), 35*sec)
	})
	scenario(t, "until a request is accepted", func(_ *testing.T, a *api) {
		a.script(spent, spent, quota("0"), quota("9"))
		for range 3 {
			a.do("GET")
		}
		a.expect(seconds(0, 30, 30, 60), time.Minute)
	})
	scenario(t, "but not if it refills meanwhile", func(t *testing.T, a *api) {
		a.script(spent, quota("30"))
		assert.Equal(t, replied(200), a.do("GET"))
	})
	scenario(t, "nor if it will be", func(t *testing.T, a *api) {
		soon := reply(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "200")
		a.script(soon, soon, soon, quota("30"))
		assert.Equal(t, replied(200), a.do("GET"))
	})
}

func TestASlowReplyShortensOnlyTheRetriesOfItsRoute(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.script(reply(200).after(time.Minute), reply(429))
		a.to("GET /reports")
		a.send(request(deadlineIn(t, 10*sec), "GET"))
		assert.Equal(t, time.Minute+9*sec, a.now())
	})
}

func TestEachHostHasItsThrottle(t *testing.T) {
	to := func(a *api, host string) time.Duration {
		start := time.Now()
		req := request(a.t.Context(), "GET")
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

func TestMemoryDoesNotGrowWithHostsOrPaths(t *testing.T) {
	virtual(t, func(t *testing.T, a *api) {
		a.Base = quota("9")
		before := liveBytes()
		req := request(t.Context(), "GET")
		for i := range 50_000 {
			req.URL.Host = strconv.Itoa(i)
			req.URL.Path = strings.Repeat("x", 2000)
			a.send(req)
		}
		assert.Less(t, liveBytes()-before, 3<<20)
		time.Sleep(10 * time.Minute)
		a.send(req)
		assert.Less(t, liveBytes()-before, 400<<10)
	})
}

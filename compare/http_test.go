package compare

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
	"github.com/wait/wait/compare/internal/sim"
	"github.com/wait/wait/httpwait"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// The transports have their default number of attempts.
var transports = []struct {
	name, short string
	over        func(base http.RoundTripper) http.RoundTripper
}{
	{"httpwait", "Httpwait", func(base http.RoundTripper) http.RoundTripper { return &httpwait.Transport{Base: base} }},
	{"go-retryablehttp", "Retryablehttp", func(base http.RoundTripper) http.RoundTripper {
		client := retryablehttp.NewClient()
		client.HTTPClient.Transport, client.Logger = base, nil
		return client.StandardClient().Transport
	}},
	{"failsafe-go", "Failsafe", func(base http.RoundTripper) http.RoundTripper {
		return failsafehttp.NewRoundTripper(base, failsafehttp.NewRetryPolicyBuilder().WithBackoff(sec, 30*sec).WithJitterFactor(0.25).Build())
	}},
	{"AWS SDK, adaptive mode", "AWS", awsAdaptive},
}

// awsAdaptive runs the SDK's own retry middleware, which is no RoundTripper.
func awsAdaptive(base http.RoundTripper) http.RoundTripper {
	attempts := awsretry.NewAttemptMiddleware(awsretry.NewAdaptiveMode(), func(req any) any { return req })
	send := middleware.FinalizeHandlerFunc(func(_ context.Context, in middleware.FinalizeInput) (out middleware.FinalizeOutput, _ middleware.Metadata, err error) {
		resp, err := base.RoundTrip(in.Request.(*http.Request)) //nolint:bodyclose // it is handed on
		if err == nil && resp.StatusCode >= http.StatusBadRequest {
			err = &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: resp}, Err: awsError(resp.StatusCode)}
		}
		return middleware.FinalizeOutput{Result: resp}, middleware.Metadata{}, err
	})
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		out, _, err := attempts.HandleFinalize(nudging{req.Context()}, middleware.FinalizeInput{Request: req}, send)
		if err != nil {
			return nil, err
		}
		return out.Result.(*http.Response), nil
	})
}

// A nudging context moves virtual time on whenever it is waited for. The SDK's
// limiter sleeps for times that round to 0, and would never see its token come.
type nudging struct{ context.Context }

func (c nudging) Done() <-chan struct{} {
	if time.Now().Year() == 2000 { // in a synctest bubble
		time.Sleep(time.Nanosecond)
	}
	return c.Context.Done()
}

type awsError int

func (e awsError) Error() string { return e.ErrorCode() }

func (e awsError) ErrorCode() string {
	if e == http.StatusTooManyRequests {
		return "ThrottlingException"
	}
	return "InternalFailure"
}

const requests = 2000

// An httpTab is how a transport's job went.
type httpTab struct {
	served, refused int
	gaveUp          int // requests whose last reply was a refusal
	duplicated      int // POSTs that took effect more than once
	took            time.Duration
}

// serveHTTP has some workers make the requests, of which a fifth are POSTs. The
// day's errors are 502s that come after the request has taken effect. The
// requests are for several kinds of resource, each with its own path.
func serveHTTP(d sim.Day, seed, workers, kinds int, over func(http.RoundTripper) http.RoundTripper) (result httpTab) {
	inBubble(func(ctx context.Context) {
		d.Calls = requests
		d.Errors = 0.02
		c := d.Open(seed)
		var effects, lastStatus [requests]int // each is used by one worker
		client := http.Client{Transport: over(roundTripper(func(req *http.Request) (*http.Response, error) {
			id, _ := strconv.Atoi(path.Base(req.URL.Path))
			took, v, err := c.Admit(id)
			resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
			switch {
			case v.Refused:
				resp.StatusCode = http.StatusTooManyRequests
			case err != nil:
				resp.StatusCode = http.StatusBadGateway
			}
			if !v.Refused {
				effects[id]++
			} else if v.Reset == 0 { // the path is locked
				resp.Header.Set("Retry-After", "12")
			}
			if d.ReportsQuota {
				resp.Header.Set("X-RateLimit-Remaining", strconv.Itoa(v.Remaining))
				resp.Header.Set("X-RateLimit-Reset", fmt.Sprint(sim.WholeSeconds(v.Reset).Seconds()))
			}
			lastStatus[id] = resp.StatusCode
			time.Sleep(took)
			return resp, nil
		}))}
		ids := make(chan int, requests)
		for id := range requests {
			ids <- id
		}
		close(ids)
		isPost := func(id int) bool { return id%5 == 0 }
		var all sync.WaitGroup
		for range workers {
			all.Go(func() {
				for id := range ids {
					url := fmt.Sprintf("https://api.test/kind-%c/%d", 'a'+id/7%kinds, id)
					req, _ := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
					if isPost(id) {
						req.Method = http.MethodPost
					}
					if resp, err := client.Do(req); err == nil {
						_ = resp.Body.Close()
					}
				}
			})
		}
		all.Wait()
		result = httpTab{served: c.Served, refused: c.Refused, took: time.Since(c.Start)}
		for id := range requests {
			if lastStatus[id] == http.StatusTooManyRequests {
				result.gaveUp++
			}
			if isPost(id) && effects[id] > 1 {
				result.duplicated++
			}
		}
	})
	return result
}

// TestBadDayOverHTTP prints the table of docs/performance.md. The jitter of pauses
// takes no seed, so the figures vary a little.
func TestBadDayOverHTTP(t *testing.T) {
	byBucket := func(calls int) time.Duration { return time.Duration(calls-10) * sec / 10 }
	byWindow := func(calls int) time.Duration { return time.Duration((calls-1)/600) * time.Minute }
	lockedPath := sim.Refusing(func(c sim.Call) bool { return c.ID%200 == 1 && c.At < 2*time.Minute })
	var table strings.Builder
	for i, s := range []struct {
		name  string
		day   sim.Day
		needs func(calls int) time.Duration
		kinds int
	}{
		{"bucket of 10/s", sim.OnBucket(10, 10), byBucket, 1},
		{"600 a minute", sim.On(sim.FixedWindow(600, time.Minute)), byWindow, 1},
		{"600 a minute, with headers", sim.Day{Limits: []sim.Limit{sim.FixedWindow(600, time.Minute)}, ReportsQuota: true}, byWindow, 1},
		{"bucket, one locked path", sim.On(lockedPath, sim.Bucket(10, 10)), byBucket, 1},
		{"bucket, 25 kinds of resource", sim.OnBucket(10, 10), byBucket, 25},
	} {
		for _, workers := range []int{10, 100} {
			fmt.Fprintf(&table, "\n| %s; %d workers |", s.name, workers)
			var tabs []httpTab
			for _, tr := range transports {
				r := serveHTTP(s.day, 0, workers, s.kinds, tr.over)
				tabs = append(tabs, r)
				fmt.Fprintf(&table, " %d, %d, %d, %.0fs |", r.refused, r.gaveUp, r.duplicated, r.took.Seconds())
			}
			var overQuota []float64
			for seed := range 3 {
				ours := serveHTTP(s.day, seed, workers, s.kinds, transports[0].over)
				about := fmt.Sprint(s.name, workers, seed)
				assert.Zero(t, ours.gaveUp, about)
				assert.Zero(t, ours.duplicated, about)
				overQuota = append(overQuota, ratio(ours.took, s.needs(ours.served)))
				if s.kinds > 1 {
					assert.LessOrEqual(t, ours.refused, 300, about)
				}
				if i == 0 {
					assert.LessOrEqual(t, 5*ours.refused, tabs[1].refused, about)
				}
			}
			// The median, since now and then one request's last pause outlasts the job.
			slices.Sort(overQuota)
			limit := 1.1
			if s.kinds > 1 { // routes join the Throttle one by one, and it takes up their share slowly
				limit = 1.25
			}
			assert.LessOrEqual(t, overQuota[1], limit, "%s, %d workers", s.name, workers)
			if *update && i == 0 && workers == 100 {
				require.NoError(t, os.WriteFile("../docs/http.svg", []byte(drawHTTP(tabs)), 0o644))
			}
		}
	}
	t.Log(table.String())
}

// A neighbour is an endpoint in trouble, on a host that also has a healthy one.
type neighbour struct {
	name       string
	limit      sim.Limit
	workers    int
	retryAfter string
	reports    bool // it sends the figures of its quota
	bothReport bool // so does the healthy endpoint
}

// serve answers for both endpoints.
func (n neighbour) serve() http.RoundTripper {
	var mu sync.Mutex
	start := time.Now()
	troubled := n.limit()
	healthy := sim.FixedWindow(5000, time.Hour)()
	return roundTripper(func(req *http.Request) (*http.Response, error) {
		defer time.Sleep(50 * ms)
		mu.Lock()
		defer mu.Unlock()
		resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
		report := func(limit string, v sim.Verdict) {
			resp.Header.Set("X-RateLimit-Limit", limit)
			resp.Header.Set("X-RateLimit-Remaining", strconv.Itoa(v.Remaining))
			resp.Header.Set("X-RateLimit-Reset", fmt.Sprint(sim.WholeSeconds(v.Reset).Seconds()))
		}
		call := sim.Call{At: time.Since(start)}
		if req.URL.Path == "/healthy" {
			if n.bothReport {
				report("5000", healthy(call))
			}
			return resp, nil
		}
		v := troubled(call)
		if n.reports {
			report("100", v)
		}
		if v.Refused {
			resp.StatusCode = http.StatusTooManyRequests
		}
		if v.Refused && n.retryAfter != "" {
			resp.Header.Set("Retry-After", n.retryAfter)
		}
		return resp, nil
	})
}

// run has five workers each call the healthy endpoint once a second for nine minutes.
func (n neighbour) run(over func(http.RoundTripper) http.RoundTripper) (healthyCalls int, slowest time.Duration) {
	inBubble(func(ctx context.Context) {
		ctx, cancel := context.WithCancel(ctx)
		time.AfterFunc(9*time.Minute-ms, cancel)
		client := http.Client{Transport: over(n.serve())}
		get := func(path string) (ok bool) {
			req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test"+path, nil)
			resp, err := client.Do(req)
			return err == nil && resp.Body.Close() == nil
		}
		var mu sync.Mutex
		var all sync.WaitGroup
		for range n.workers {
			all.Go(func() {
				for wait.Sleep(ctx, 10*ms) == nil {
					get("/troubled")
				}
			})
		}
		for range 5 {
			all.Go(func() {
				for ctx.Err() == nil {
					start := time.Now()
					ok := get("/healthy")
					mu.Lock()
					if ok {
						healthyCalls++
					}
					slowest = max(slowest, time.Since(start))
					mu.Unlock()
					_ = wait.Sleep(ctx, sec-time.Since(start))
				}
			})
		}
		all.Wait()
	})
	return healthyCalls, slowest
}

// TestBadDayOfANeighbour prints the table of docs/performance.md.
func TestBadDayOfANeighbour(t *testing.T) {
	hourly := sim.FixedWindow(100, time.Hour)
	var table strings.Builder
	for _, n := range []neighbour{
		{name: "answers 429 with Retry-After: 3600", limit: sim.Strays(1), workers: 1, retryAfter: "3600"},
		{name: "has spent its hourly quota, and says so", limit: hourly, workers: 1, reports: true},
		{name: "the same, with ten callers; both send figures", limit: hourly, workers: 10, reports: true, bothReport: true},
		{name: "is kept at its limit of 100 a minute", limit: sim.FixedWindow(100, time.Minute), workers: 10},
	} {
		fmt.Fprintf(&table, "\n| %s |", n.name)
		for i, tr := range transports {
			calls, slowest := n.run(tr.over)
			fmt.Fprintf(&table, " %d, %v |", calls, slowest.Round(10*ms))
			if i == 0 {
				assert.Equal(t, 2700, calls, n.name)
				assert.Equal(t, 50*ms, slowest, n.name)
			}
		}
	}
	t.Log(table.String())
}

func drawHTTP(tabs []httpTab) string {
	columns := []barColumn{{title: "refusals"}, {title: "requests given up"}, {title: "POSTs made twice"}}
	var names []string
	for i, t := range tabs {
		names = append(names, transports[i].name)
		for j, n := range []int{t.refused, t.gaveUp, t.duplicated} {
			columns[j].values = append(columns[j].values, n)
		}
	}
	return drawBars("2,000 requests from 100 workers, on a quota of 10 a second (less is better)", names, columns)
}

func BenchmarkRequest(b *testing.B) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody}
	for _, tr := range transports {
		b.Run(tr.short, func(b *testing.B) {
			transport := tr.over(roundTripper(func(*http.Request) (*http.Response, error) {
				resp.Body = http.NoBody
				return resp, nil
			}))
			req, err := http.NewRequestWithContext(b.Context(), http.MethodGet, "https://api.test/", nil)
			require.NoError(b, err)
			b.ReportAllocs()
			for b.Loop() {
				resp, err := transport.RoundTrip(req)
				if err != nil {
					b.Fatal(err)
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				_ = resp.Body.Close()
			}
		})
	}
}

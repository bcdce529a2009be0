package compare

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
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
// day's errors are 502s that come after the request has taken effect.
func serveHTTP(d sim.Day, seed, workers int, over func(http.RoundTripper) http.RoundTripper) (result httpTab) {
	inBubble(func(ctx context.Context) {
		d.Calls = requests
		d.Errors = 0.02
		c := d.Open(seed)
		var effects, lastStatus [requests]int // each is used by one worker
		client := http.Client{Transport: over(roundTripper(func(req *http.Request) (*http.Response, error) {
			id, _ := strconv.Atoi(req.URL.Path[1:])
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
					req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://api.test/"+strconv.Itoa(id), nil)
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
	}{
		{"bucket of 10/s", sim.OnBucket(10, 10), byBucket},
		{"600 a minute", sim.On(sim.FixedWindow(600, time.Minute)), byWindow},
		{"600 a minute, with headers", sim.Day{Limits: []sim.Limit{sim.FixedWindow(600, time.Minute)}, ReportsQuota: true}, byWindow},
		{"bucket, one locked path", sim.On(lockedPath, sim.Bucket(10, 10)), byBucket},
	} {
		for _, workers := range []int{10, 100} {
			fmt.Fprintf(&table, "\n| %s; %d workers |", s.name, workers)
			var tabs []httpTab
			for _, tr := range transports {
				r := serveHTTP(s.day, 0, workers, tr.over)
				tabs = append(tabs, r)
				fmt.Fprintf(&table, " %d, %d, %d, %.0fs |", r.refused, r.gaveUp, r.duplicated, r.took.Seconds())
			}
			var overQuota []float64
			for seed := range 3 {
				ours, about := serveHTTP(s.day, seed, workers, transports[0].over), fmt.Sprint(s.name, workers, seed)
				assert.Zero(t, ours.gaveUp, about)
				assert.Zero(t, ours.duplicated, about)
				overQuota = append(overQuota, ratio(ours.took, s.needs(ours.served)))
				if i == 0 {
					assert.LessOrEqual(t, 5*ours.refused, tabs[1].refused, about)
				}
			}
			// The median, since now and then one request's last pause outlasts the job.
			slices.Sort(overQuota)
			assert.LessOrEqual(t, overQuota[1], 1.1, "%s, %d workers", s.name, workers)
			if *update && i == 0 && workers == 100 {
				require.NoError(t, os.WriteFile("../docs/http.svg", []byte(drawHTTP(tabs)), 0o644))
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

package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/digitalocean/godo"
	"github.com/google/go-github/v93/github"
	"github.com/hetznercloud/hcloud-go/v2/hcloud"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
	"github.com/wait/wait/compare/internal/sim"
	"github.com/wait/wait/httpwait"
)

// An sdk is a real client, and a mock of what its API sends.
type sdk struct {
	limit         sim.Limit
	prefix        string // of the quota's headers, whose reset is a Unix time
	refusal       int
	refusalBody   string
	notFoundBody  string
	createdBody   string
	needs         time.Duration // for 25 calls
	connect       func(t *testing.T, client *http.Client, url string) (create func(context.Context) error)
	refused, lost func(error) bool
}

func is[E error](match func(E) bool) func(error) bool {
	return func(err error) bool {
		e, ok := errors.AsType[E](err)
		return ok && match(e)
	}
}

var sdks = map[string]sdk{
	"godo": {
		limit: sim.SlidingWindow(10, 20*sec), prefix: "ratelimit-", needs: 40 * sec,
		refusal: 429, refusalBody: `{"id":"too_many_requests","message":"API Rate limit exceeded."}`,
		notFoundBody: `{"id":"not_found","message":"gone"}`, createdBody: `{"droplet":{"id":1}}`,
		connect: func(t *testing.T, client *http.Client, url string) func(context.Context) error {
			c, err := godo.New(client, godo.SetBaseURL(url))
			require.NoError(t, err)
			return func(ctx context.Context) error {
				_, _, err := c.Droplets.Create(ctx, &godo.DropletCreateRequest{Name: "it"})
				return err
			}
		},
		refused: is(func(e *godo.ErrorResponse) bool { return e.Message == "API Rate limit exceeded." }),
		lost: is(func(e *godo.ErrorResponse) bool {
			return e.Response.StatusCode == http.StatusNotFound && e.Message == "gone"
		}),
	},
	"hcloud-go": {
		limit: sim.Bucket(1, 10), prefix: "RateLimit-", needs: 15 * sec,
		refusal: 429, refusalBody: `{"error":{"code":"rate_limit_exceeded","message":"limit reached"}}`,
		notFoundBody: `{"error":{"code":"not_found","message":"gone"}}`, createdBody: `{"ssh_key":{"id":1}}`,
		connect: func(_ *testing.T, client *http.Client, url string) func(context.Context) error {
			c := hcloud.NewClient(hcloud.WithHTTPClient(client), hcloud.WithEndpoint(url), hcloud.WithRetryOpts(hcloud.RetryOpts{MaxRetries: 0}))
			return func(ctx context.Context) error {
				_, _, err := c.SSHKey.Create(ctx, hcloud.SSHKeyCreateOpts{Name: "it", PublicKey: "key"})
				return err
			}
		},
		refused: func(err error) bool { return hcloud.IsError(err, hcloud.ErrorCodeRateLimitExceeded) },
		lost:    func(err error) bool { return hcloud.IsError(err, hcloud.ErrorCodeNotFound) },
	},
	"go-github": {
		limit: sim.FixedWindow(10, 20*sec), prefix: "x-ratelimit-", needs: 40 * sec,
		refusal: 403, refusalBody: `{"message":"API rate limit exceeded"}`,
		notFoundBody: `{"message":"Not Found"}`, createdBody: `{"id":1}`,
		connect: func(t *testing.T, client *http.Client, url string) func(context.Context) error {
			c, err := github.NewClient(github.WithHTTPClient(client), github.WithURLs(&url, &url), github.WithDisableRateLimitCheck())
			require.NoError(t, err)
			return func(ctx context.Context) error {
				_, _, err := c.Repositories.CreateHook(ctx, "owner", "it", &github.Hook{Events: []string{"it"}})
				return err
			}
		},
		refused: is(func(e *github.RateLimitError) bool {
			return e.Rate.Limit == 10 && e.Message == "API rate limit exceeded"
		}),
		lost: is(func(e *github.ErrorResponse) bool { return e.Message == "Not Found" }),
	},
}

// mock serves s's API. Its clock is an hour ahead.
func (s sdk) mock(t *testing.T, decide func(sim.Call) sim.Verdict, status int, body string) http.HandlerFunc {
	start := time.Now()
	return func(w http.ResponseWriter, r *http.Request) {
		sent, _ := io.ReadAll(r.Body)
		assert.Contains(t, string(sent), `"it"`)
		v, now := decide(sim.Call{At: time.Since(start)}), time.Now().Add(time.Hour)
		w.Header().Set("Date", now.UTC().Format(http.TimeFormat))
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set(s.prefix+"Limit", "10")
		w.Header().Set(s.prefix+"Remaining", strconv.Itoa(v.Remaining))
		w.Header().Set(s.prefix+"Reset", fmt.Sprint(now.Add(v.Reset).Unix()))
		status, body := status, body
		if v.Refused {
			status, body = s.refusal, s.refusalBody
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func TestAnSDKWaitsForItsQuota(t *testing.T) {
	for name, s := range sdks {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, calls, mock := time.Now(), 0, s.mock(t, s.limit(), http.StatusCreated, s.createdBody)
				create := s.connect(t, &http.Client{Transport: &httpwait.Transport{Base: roundTripper(func(req *http.Request) (*http.Response, error) {
					calls++
					w := httptest.NewRecorder()
					mock(w, req)
					return w.Result(), nil
				})}}, "https://api.test/")
				for range 25 {
					require.NoError(t, create(t.Context()))
				}
				assert.Equal(t, 25, calls, "none is refused")
				assert.InDelta(t, s.needs.Seconds(), time.Since(start).Seconds(), 5)
			})
		})
	}
}

func TestAnSDKStillBuildsItsOwnErrors(t *testing.T) {
	for name, s := range sdks {
		t.Run(name, func(t *testing.T) {
			create := func(v sim.Verdict) (calls int, _ error) {
				server := httptest.NewServer(s.mock(t, func(sim.Call) sim.Verdict { calls++; return v }, http.StatusNotFound, s.notFoundBody))
				transport := &httpwait.Transport{Base: server.Client().Transport, Policy: wait.Policy{Interval: ms, Attempts: 2}}
				err := s.connect(t, &http.Client{Transport: transport}, server.URL)(t.Context())
				server.Close()
				return calls, err
			}
			calls, err := create(sim.Verdict{Refused: true})
			assert.True(t, s.refused(err), "%#v", err)
			assert.Equal(t, 2, calls)

			calls, err = create(sim.Verdict{Remaining: 5, Reset: time.Minute})
			assert.True(t, s.lost(err), "%#v", err)
			assert.Equal(t, 1, calls)
		})
	}
}

func TestCallTellsWhatAnSDKHides(t *testing.T) {
	for name, s := range sdks {
		// call creates something through an API whose one reply takes ten seconds.
		call := func(ctx context.Context, t *testing.T, v sim.Verdict, status int, body string) error {
			mock := s.mock(t, func(sim.Call) sim.Verdict { return v }, status, body)
			base := roundTripper(func(req *http.Request) (*http.Response, error) {
				w := httptest.NewRecorder()
				mock(w, req)
				if err := wait.Sleep(req.Context(), 10*sec); err != nil {
					return nil, err
				}
				resp := w.Result()
				resp.Request = req
				return resp, nil
			})
			client := &http.Client{Transport: &httpwait.Transport{Base: base, Policy: wait.Policy{Attempts: 1}}}
			return httpwait.Call(ctx, s.connect(t, client, "https://api.test/"))
		}
		open := sim.Verdict{Remaining: 5, Reset: time.Minute}
		t.Run(name+"/a refusal keeps a wait going", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				err := wait.For(t.Context(), wait.Policy{Attempts: 2}, func(ctx context.Context) (bool, error) {
					return true, call(ctx, t, sim.Verdict{Refused: true, Reset: time.Minute}, 0, "")
				})
				assert.ErrorContains(t, err, "attempts exhausted after 1m20s")
				assert.True(t, s.refused(err), "%#v", err)
			})
		})
		t.Run(name+"/a 504 is an unknown outcome", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				assert.ErrorIs(t, call(t.Context(), t, open, http.StatusGatewayTimeout, "{}"), httpwait.ErrUnknownOutcome)
			})
		})
		t.Run(name+"/a create outlives an interrupt", func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				time.AfterFunc(sec, cancel)
				assert.NoError(t, call(ctx, t, open, http.StatusCreated, s.createdBody))
			})
		})
	}
}

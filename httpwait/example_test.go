package httpwait_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"time"

	"github.com/wait/wait"
	"github.com/wait/wait/httpwait"
)

func Example() {
	var calls atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer api.Close()

	client := &http.Client{Transport: new(httpwait.Transport)}

	resp, err := client.Post(api.URL, "text/plain", nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "on call", calls.Load())
	// Output: 200 OK on call 2
}

func ExampleCall() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusGatewayTimeout)
	}))
	defer api.Close()
	client := &http.Client{Transport: new(httpwait.Transport)}
	createServer := func(ctx context.Context) (id string, _ error) { // stands for an SDK
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
		if err != nil {
			return "", err
		}
		resp, err := client.Do(req)
		if err != nil {
			return "", err
		}
		defer func() { _ = resp.Body.Close() }()
		return "", errors.New(resp.Status)
	}
	ctx := context.Background()

	var id string
	err := httpwait.Call(ctx, func(ctx context.Context) (err error) {
		id, err = createServer(ctx)
		return err
	})
	if errors.Is(err, httpwait.ErrUnknownOutcome) {
		fmt.Println("look for the server before you create another:", err)
	}

	fmt.Printf("%q\n", id)
	// Output:
	// look for the server before you create another: 504 Gateway Timeout: the request may have taken effect
	// ""
}

// A wait around Call goes on through an outage that outlasts the Transport's retries.
func ExampleCall_inAWait() {
	var calls atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) <= 12 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer api.Close()
	client := &http.Client{Transport: new(httpwait.Transport)}
	type server struct{ State string }
	getServer := func(ctx context.Context) (server, error) { // stands for an SDK
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, api.URL, nil)
		if err != nil {
			return server{}, err
		}
		resp, err := client.Do(req)
		if err != nil {
			return server{}, err
		}
		defer func() { _ = resp.Body.Close() }()
		if resp.StatusCode != http.StatusOK {
			return server{}, errors.New(resp.Status)
		}
		return server{State: "running"}, nil
	}
	ctx := wait.WithMaxPause(context.Background(), time.Millisecond)

	policy := wait.Policy{Name: "server", Interval: 5 * time.Second, Timeout: 20 * time.Minute}
	states := wait.States[string]{Target: []string{"running"}}
	s, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (s server, state string, err error) {
		err = httpwait.Call(ctx, func(ctx context.Context) (err error) {
			s, err = getServer(ctx)
			return err
		})
		return s, s.State, err
	})

	fmt.Println(s.State, err)
	// Output: running <nil>
}

// This API says "slow down" in a 400.
func ExampleTransport_classify() {
	var calls atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			http.Error(w, `{"code": "RequestLimitExceeded"}`, http.StatusBadRequest)
		}
	}))
	defer api.Close()

	transport := &httpwait.Transport{
		Policy: wait.Policy{AttemptTimeout: 30 * time.Second},
		Classify: func(resp *http.Response, body []byte) error {
			if resp.StatusCode == http.StatusBadRequest && bytes.Contains(body, []byte("RequestLimitExceeded")) {
				return wait.Throttled(errors.New("request limit exceeded"))
			}
			return nil
		},
	}

	resp, err := (&http.Client{Transport: transport}).Post(api.URL, "text/plain", nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "on call", calls.Load())
	// Output: 200 OK on call 2
}

// This API answers 423 while another action is running on the resource.
func ExampleTransport_lockedResource() {
	var calls atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) <= 8 {
			w.WriteHeader(http.StatusLocked)
		}
	}))
	defer api.Close()

	transport := &httpwait.Transport{Classify: func(resp *http.Response, _ []byte) error {
		if resp.StatusCode == http.StatusLocked {
			return wait.Throttled(errors.New("the resource is locked"))
		}
		return nil
	}}

	ctx := wait.WithMaxPause(context.Background(), time.Millisecond)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "on call", calls.Load())
	// Output: 200 OK on call 9
}

// GitHub's secondary limit may come with no Retry-After.
func ExampleTransport_secondaryLimit() {
	var calls atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("X-RateLimit-Remaining", "4000")
			http.Error(w, `{"message": "You have exceeded a secondary rate limit."}`, http.StatusForbidden)
		}
	}))
	defer api.Close()

	transport := &httpwait.Transport{Classify: func(resp *http.Response, body []byte) error {
		if bytes.Contains(body, []byte("secondary rate limit")) && resp.Header.Get("Retry-After") == "" {
			return wait.RetryAfter(time.Minute, errors.New("secondary rate limit"))
		}
		return nil
	}}

	ctx := wait.WithMaxPause(context.Background(), time.Millisecond)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "on call", calls.Load())
	// Output: 200 OK on call 2
}

// This API also answers 429 when the account has no credit left, which no retry mends.
func ExampleTransport_accountLimit() {
	var calls atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		calls.Add(1)
		http.Error(w, `{"error": {"code": "insufficient_quota"}}`, http.StatusTooManyRequests)
	}))
	defer api.Close()

	transport := &httpwait.Transport{Classify: func(_ *http.Response, body []byte) error {
		if bytes.Contains(body, []byte("insufficient_quota")) {
			return errors.New("the account's limit is reached")
		}
		return nil
	}}

	ctx := wait.WithMaxPause(context.Background(), time.Millisecond)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, api.URL, nil)
	if err != nil {
		fmt.Println(err)
		return
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		fmt.Println(err)
		return
	}
	defer func() { _ = resp.Body.Close() }()
	fmt.Println(resp.Status, "on call", calls.Load())
	// Output: 429 Too Many Requests on call 1
}

package httpwait_test

import (
	"bytes"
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

package httpwait

import (
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// retryAfter returns the delay that a reply asks for, and whether it asks for one.
func retryAfter(h http.Header) (time.Duration, bool) {
	value := h.Get("Retry-After")
	if n, ok := number(value); ok {
		return seconds(math.Ceil(n)), true // a tiny fraction would make the wait spin
	}
	date, err := http.ParseTime(strings.TrimSpace(value))
	if err != nil {
		return 0, false
	}
	return max(date.Sub(sentAt(h)), 0), true
}

// sentAt returns the time of a reply by the server's clock, which may be far from ours.
func sentAt(h http.Header) time.Time {
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}

// A quota is what a reply says of the calls that the API will still accept.
type quota struct {
	remaining int
	reset     time.Duration
}

// The names are in canonical form, so that looking them up allocates nothing.
var quotaHeaders = [...]struct{ remaining, reset string }{
	{"X-Ratelimit-Remaining", "X-Ratelimit-Reset"},
	{"Ratelimit-Remaining", "Ratelimit-Reset"},
}

// quotaOf returns the tightest quota that a reply names, and whether it names one.
func quotaOf(h http.Header) (tightest quota, found bool) {
	eachQuota(h, func(remaining float64, resetText string) {
		reset, ok := number(resetText)
		if !ok {
			return
		}
		q := quota{int(min(remaining, math.MaxInt32)), timeTo(reset, h)}
		if !found || q.remaining < tightest.remaining || q.remaining == tightest.remaining && q.reset > tightest.reset {
			tightest, found = q, true
		}
	})
	return tightest, found
}

// quotaSpent reports whether a reply says that no calls remain, with a reset or without.
func quotaSpent(h http.Header) (spent bool) {
	eachQuota(h, func(remaining float64, _ string) { spent = spent || remaining < 1 })
	return spent
}

// eachQuota calls f for each number of remaining calls in h, with the text of its reset.
func eachQuota(h http.Header, f func(remaining float64, reset string)) {
	for _, names := range quotaHeaders {
		if remaining, ok := number(h.Get(names.remaining)); ok {
			f(remaining, h.Get(names.reset))
		}
	}
	// RateLimit: "default";r=50;t=30, "daily";r=900;t=3600
	for _, value := range h["Ratelimit"] {
		for item := range strings.SplitSeq(value, ",") {
			if remaining, ok := number(parameter(item, "r=")); ok {
				f(remaining, parameter(item, "t="))
			}
		}
	}
}

func parameter(item, prefix string) string {
	for p := range strings.SplitSeq(item, ";") {
		if value, ok := strings.CutPrefix(strings.TrimSpace(p), prefix); ok {
			return value
		}
	}
	return ""
}

// timeTo returns the time until a reset, whose size shows its unit.
func timeTo(reset float64, h http.Header) time.Duration {
	switch {
	case reset >= 1e11: // a Unix time in milliseconds
		reset /= 1000
	case reset < 1e8: // seconds from now
		return seconds(reset)
	}
	return max(time.Unix(0, 0).Add(seconds(reset)).Sub(sentAt(h)), 0)
}

// number parses a decimal number without a sign or an exponent.
func number(s string) (float64, bool) {
	s = strings.TrimSpace(s)
	if s == "" || strings.TrimLeft(s, "0123456789.") != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(s, 64)
	return n, err == nil
}

// seconds converts n, up to two centuries.
func seconds(n float64) time.Duration { return time.Duration(min(n, 6e9) * float64(time.Second)) }

package httpwait

import (
	"cmp"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// retryAfter returns the delay that a reply asks for, or 0.
func retryAfter(h http.Header) time.Duration {
	value := h.Get("Retry-After")
	if n, ok := number(value); ok {
		return seconds(math.Ceil(n)) // a tiny fraction would make the wait spin
	}
	date, err := http.ParseTime(strings.TrimSpace(value))
	if err != nil {
		return 0
	}
	return max(date.Sub(sentAt(h)), 0)
}

// sentAt returns the time of a reply by the server's clock, which may be far from ours.
func sentAt(h http.Header) time.Time {
	if date, err := http.ParseTime(h.Get("Date")); err == nil {
		return date
	}
	return time.Now()
}

// A quotaReport is what a reply says of the calls that the API will still accept.
type quotaReport struct {
	found     bool
	remaining int
	hasReset  bool // without one, the report cannot pace anything
	reset     time.Duration

	// These tell the quotas of a host apart. Either may be empty.
	limit string
	name  string
}

func (q quotaReport) spent() bool { return q.found && q.remaining == 0 }

// tighter reports whether q holds a caller back more than other does.
func (q quotaReport) tighter(other quotaReport) bool {
	switch {
	case !q.found || !other.found:
		return q.found
	case q.spent() != other.spent():
		return q.spent()
	case q.hasReset != other.hasReset:
		return q.hasReset
	case q.remaining != other.remaining:
		return q.remaining < other.remaining
	default:
		return q.reset > other.reset
	}
}

// The names are in canonical form, so that looking them up allocates nothing.
var quotaHeaders = [...]struct{ limit, remaining, reset string }{
	{"X-Ratelimit-Limit", "X-Ratelimit-Remaining", "X-Ratelimit-Reset"},
	{"X-Rate-Limit-Limit", "X-Rate-Limit-Remaining", "X-Rate-Limit-Reset"},
	{"Ratelimit-Limit", "Ratelimit-Remaining", "Ratelimit-Reset"},
}

// quotaOf returns the tightest quota that a reply names.
func quotaOf(h http.Header) (tightest quotaReport) {
	if len(h["Age"]) > 0 { // the reply is from a cache, and so are its figures
		return quotaReport{}
	}
	for _, names := range quotaHeaders {
		q := parseQuota(h, first(h[names.remaining]), first(h[names.reset]))
		if !q.tighter(tightest) {
			continue
		}
		q.limit = strings.TrimSpace(first(h[names.limit]))
		q.name = cmp.Or(first(h["X-Ratelimit-Resource"]), first(h["X-Ratelimit-Name"]), first(h["X-Ratelimit-Bucket"]))
		if q.limit != "0" { // which is how some gateways say that there is no quota
			tightest = q
		}
	}
	// RateLimit: "default";r=50;t=30, "daily";r=900;t=3600
	for _, value := range h["Ratelimit"] {
		for item := range strings.SplitSeq(value, ",") {
			q := parseQuota(h, parameter(item, "r="), parameter(item, "t="))
			q.name, _, _ = strings.Cut(strings.TrimSpace(item), ";")
			if q.tighter(tightest) {
				tightest = q
			}
		}
	}
	return tightest
}

func parseQuota(h http.Header, remainingText, resetText string) quotaReport {
	remaining, ok := number(remainingText)
	if !ok {
		return quotaReport{}
	}
	q := quotaReport{found: true, remaining: int(min(remaining, math.MaxInt32))}
	if reset, ok := number(resetText); ok {
		q.hasReset = true
		q.reset = timeTo(reset, h)
	}
	return q
}

func first(values []string) string {
	if len(values) == 0 {
		return ""
	}
	return values[0]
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

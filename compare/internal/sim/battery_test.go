package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

const (
	ms     = time.Millisecond
	sec    = time.Second
	minute = time.Minute
)

func onSliding(n int, length time.Duration) Day {
	return Day{Limits: []Limit{SlidingWindow(n, length)}, Quota: float64(n) / length.Seconds()}
}

func (d Day) polled(waits int) Day                { d.Waits = waits; return d }
func (d Day) job(workers, calls int) Day          { d.Workers = workers; d.Calls = calls; return d }
func (d Day) at(jobStart time.Duration) Day       { d.JobStart = jobStart; return d }
func (d Day) within(timeout time.Duration) Day    { d.JobTimeout = timeout; return d }
func (d Day) saying(retryAfter time.Duration) Day { d.RetryAfter = retryAfter; return d }
func (d Day) taking(latency time.Duration) Day    { d.Latency = latency; return d }
func (d Day) refusingIn(took time.Duration) Day   { d.RefusedIn = took; return d }
func (d Day) every(interval time.Duration) Day    { d.Interval = interval; return d }
func (d Day) atOnce() Day                         { d.Spread = ms; return d }
func (d Day) sharedBy(processes int) Day          { d.Processes = processes; return d }
func (d Day) withFigures() Day                    { d.ReportsQuota = true; return d }

// withLocked adds n waits whose resources are locked until the given moment.
func (d Day) withLocked(n int, until time.Duration) Day {
	d.Waits += n
	d.Stuck = n
	d.Limits = append([]Limit{Locked(n, until)}, d.Limits...)
	return d
}

// A target is what a Throttle must reach, besides failing no more waits than having
// none and at most doubling the delay, plus 3s. Zero fields ask nothing.
type target struct {
	refused    float64 // the highest share
	ofLimiter  float64 // the most delay, less 3s, as a multiple of that of a limiter told the quota
	noFailure  bool
	notSlowed  bool // at all, against no Throttle
	unpromised bool // not even that; its figures are still printed
}

var (
	harmless   = target{}
	learns     = target{refused: 0.12, ofLimiter: 1.5}
	learnsLate = target{refused: 0.35, ofLimiter: 1.5} // replies take seconds, or a job gets Retry-After
	shares     = target{refused: 0.6, ofLimiter: 3}    // each takes the others' calls for stray refusals
	obeys      = target{refused: 0.02, noFailure: true}
	fits       = target{refused: 0.02, noFailure: true, notSlowed: true}
	published  = target{unpromised: true}
)

type setting struct {
	name string
	Day
	target
}

// andSaying returns a setting twice: with no Retry-After, and with the given one.
func andSaying(retryAfter time.Duration, name string, d Day, want target) []setting {
	told := setting{name + ", Retry-After", d.saying(retryAfter), want}
	if want == learns && d.Calls > 0 {
		told.target = learnsLate
	}
	return []setting{{name, d, want}, told}
}

func only(name string, d Day, want target) []setting { return []setting{{name, d, want}} }

// The battery has chosen settings, each with a target. The Throttle was tuned on them.
var battery = [][]setting{
	andSaying(sec, "bucket 10/s, 1000 waits", QuotaDay(1000, 10), learns),
	andSaying(sec, "bucket 25/s, 300 waits at once", QuotaDay(300, 25).atOnce(), learns),
	andSaying(sec, "bucket 3/s, 100 waits", QuotaDay(100, 3), learns),
	andSaying(sec, "bucket 2/s, 60 waits", QuotaDay(60, 2), harmless),
	andSaying(Truthful, "bucket 0.5/s, 20 waits", OnBucket(0.5, 2).polled(20), harmless),
	andSaying(Truthful, "bucket 0.1/s, 5 waits", OnBucket(0.1, 1).polled(5), published),
	andSaying(sec, "bucket 10/s of depth 1, 200 waits", OnBucket(10, 1).polled(200), learns),
	andSaying(sec, "bucket 10/s of depth 600, 300 waits", OnBucket(10, 600).polled(300), learns),
	andSaying(sec, "bucket 10/s, replies in 20s, 600 waits", QuotaDay(600, 10).taking(20*sec), learnsLate),
	andSaying(sec, "bucket 10/s, replies in 2s and refusals in 20ms, 300 waits", QuotaDay(300, 10).taking(2*sec).refusingIn(20*ms), learnsLate),
	andSaying(sec, "bucket 10/s, job of 50 workers", OnBucket(10, 10).job(50, 3000), learns),
	only("bucket 10/s, job of 50 workers, Retry-After 80s", OnBucket(10, 10).job(50, 3000).saying(80*sec), learnsLate),
	andSaying(sec, "bucket 5/s, job of 1 worker", OnBucket(5, 5).job(1, 500), learns),
	andSaying(sec, "bucket 5000/s, job of 1000 workers", OnBucket(5000, 5000).job(1000, 60000), learns),
	only("bucket 5/s, 500 waits, then five writes", QuotaDay(500, 5).job(1, 5).at(4*minute), harmless),
	andSaying(Truthful, "fixed window 600/min, 300 waits", On(FixedWindow(600, minute)).polled(300), harmless),
	andSaying(Truthful, "fixed window 600/min, job of 20 workers", On(FixedWindow(600, minute)).job(20, 2000), harmless),
	andSaying(Truthful, "fixed window 5000/h, 100 waits", On(FixedWindow(5000, time.Hour)).polled(100), harmless),
	andSaying(Truthful, "1200 in 5min and then a lock-out, 50 waits", On(LockOut(SlidingWindow(1200, 5*minute), 5*minute)).polled(50), harmless),
	andSaying(sec, "sliding window 300/30s, 300 waits", onSliding(300, 30*sec).polled(300), learns),
	andSaying(sec, "sliding window 100/10s, job of 20 workers", onSliding(100, 10*sec).job(20, 3000), learns),
	andSaying(sec, "sliding window 30/10s, 100 waits", onSliding(30, 10*sec).polled(100), learns),
	andSaying(sec, "sliding window 20/s, 300 waits", onSliding(20, sec).polled(300), learns),
	andSaying(sec, "bucket 10/s, 70 waits", QuotaDay(70, 10), learns),
	andSaying(sec, "up 12s and down 12s, 150 waits", On(Flapping(12*sec, 12*sec)).polled(150), harmless),
	andSaying(sec, "bucket 5/s, 1000 waits that poll each minute", QuotaDay(1000, 5).every(minute), learns),
	andSaying(sec, "5 calls at once, job of 50 workers", On(Concurrency(5)).job(50, 3000).taking(500*ms).refusingIn(20*ms), harmless),
	andSaying(sec, "bucket 10/s that charges for refusals, 300 waits", On(ChargingBucket(10, 10, 1)).polled(300), harmless),
	andSaying(sec, "bucket 10/s lifted after 2min, 1000 waits", On(Changing(Bucket(10, 10), 2*minute, Strays(0))).polled(1000), harmless),
	andSaying(sec, "bucket 100/s that drops to 5/s, 300 waits", On(Changing(Bucket(100, 100), 2*minute, Bucket(5, 5))).polled(300), harmless),
	andSaying(sec, "20% strays, 300 waits", On(Strays(0.2)).polled(300), harmless),
	andSaying(sec, "30% strays, 10 waits", On(Strays(0.3)).polled(10), harmless),
	andSaying(sec, "5% strays, job of 10 workers", On(Strays(0.05)).job(10, 3000), harmless),
	andSaying(sec, "30% strays, job of 10 workers", On(Strays(0.3)).job(10, 3000), harmless),
	andSaying(sec, "45% strays, job of 50 workers", On(Strays(0.45)).job(50, 1000).within(5*minute), harmless),
	andSaying(sec, "45% strays, 300 waits", On(Strays(0.45)).polled(300), harmless),
	only("60% strays, 300 waits", On(Strays(0.6)).polled(300), harmless),
	only("85% strays, job of 50 workers", On(Strays(0.85)).job(50, 1000).within(5*minute), published),
	andSaying(sec, "30 of 300 resources locked", On().polled(270).withLocked(30, time.Hour), harmless),
	only("3 resources locked, then 200 calls", On().withLocked(3, 10*minute).atOnce().saying(12*sec).job(10, 200).at(13*sec), harmless),
	andSaying(12*sec, "30 resources locked, then 200 calls", On().withLocked(30, 10*minute).job(10, 200).at(minute), harmless),
	andSaying(sec, "a minute's outage, 100 calls", On(Outage(0, minute)).job(100, 100).within(2*minute), harmless),
	andSaying(sec, "a 3min outage, 300 waits", On(Outage(2*minute, 3*minute)).polled(300), harmless),
	andSaying(sec, "up 20s and down 25s, 150 waits", On(Flapping(20*sec, 25*sec)).polled(150), harmless),
	andSaying(sec, "up 3s and down 3s, 150 waits", On(Flapping(3*sec, 3*sec)).polled(150), published),
	andSaying(sec, "bucket 50/s, 3 waits, then 1000 calls", QuotaDay(3, 50).job(100, 1000).at(minute), learns),
	andSaying(sec, "2 Throttles on 10/s, 500 waits", QuotaDay(500, 10).sharedBy(2), shares),
	andSaying(sec, "4 Throttles on 20/s, 500 waits", QuotaDay(500, 20).sharedBy(4), shares),
	andSaying(sec, "10 Throttles on 10/s, 300 waits", QuotaDay(300, 10).sharedBy(10), harmless),
	only("told of 5000/h, 100 waits", On(FixedWindow(5000, time.Hour)).polled(100).withFigures(), obeys),
	only("told of 5000/h, job of 4900 calls", On(FixedWindow(5000, time.Hour)).job(50, 4900).withFigures(), fits),
	only("told of 600/min, 300 waits", On(FixedWindow(600, minute)).polled(300).withFigures(), obeys),
	only("told of 600/min, job of 20 workers", On(FixedWindow(600, minute)).job(20, 2000).withFigures(), obeys),
	only("told of a bucket 1/s of depth 3600, 150 waits", On(Bucket(1, 3600)).polled(150).withFigures(), obeys),
	only("told of a bucket 10/s, 300 waits", On(Bucket(10, 10)).polled(300).withFigures(), obeys),
	only("told of a bucket 10/s, job of 20 workers", On(Bucket(10, 10)).job(20, 2000).withFigures(), obeys),
	only("told of a sliding 250/min, 200 waits", On(SlidingWindow(250, minute)).polled(200).withFigures(), obeys),
	only("told of 1200 in 5min with a lock-out, 50 waits", On(LockOut(FixedWindow(1200, 5*minute), 5*minute)).polled(50).withFigures(), obeys),
	andSaying(2*sec, "bucket 4/s of depth 20, 250 waits at once", OnBucket(4, 20).polled(250).atOnce(), learns),
	andSaying(5*sec, "bucket 40/s of depth 100, 1000 waits, replies in 300ms", OnBucket(40, 100).polled(1000).taking(300*ms), learns),
	andSaying(Truthful, "bucket 1/s of depth 60, 30 waits", OnBucket(1, 60).polled(30), harmless),
	andSaying(10*sec, "bucket 0.25/s, 1 wait and a job", OnBucket(0.25, 5).polled(1).job(2, 50), published),
	andSaying(sec, "bucket 500/s of depth 50, job of 200 workers", OnBucket(500, 50).job(200, 30000), learns),
	andSaying(30*sec, "bucket 20/s of depth 40, job of 100 workers", OnBucket(20, 40).job(100, 6000), learns),
	andSaying(sec, "bucket 15/s, replies in 5s, job of 200 workers", OnBucket(15, 15).job(200, 4000).taking(5*sec), learnsLate),
	andSaying(sec, "bucket 8/s, replies in 1ms, job of 8 workers", OnBucket(8, 8).job(8, 2000).taking(ms), learns),
	andSaying(Truthful, "fixed window 100/10s, 200 waits", On(FixedWindow(100, 10*sec)).polled(200), harmless),
	andSaying(Truthful, "fixed window 50/s, job of 30 workers", On(FixedWindow(50, sec)).job(30, 5000), harmless),
	andSaying(Truthful, "sliding window 250/min, 100 waits", On(SlidingWindow(250, minute)).polled(100), harmless),
	andSaying(Truthful, "sliding window 100/20s, 400 waits at once", onSliding(100, 20*sec).polled(400).atOnce(), learns),
	andSaying(sec, "sliding window 150/5s, job of 60 workers", onSliding(150, 5*sec).job(60, 6000), learns),
	andSaying(sec, "2 calls at once, 100 waits", On(Concurrency(2)).polled(100).taking(200*ms), harmless),
	andSaying(sec, "bucket 20/s that charges half for refusals, job of 40 workers", On(ChargingBucket(20, 40, 0.5)).job(40, 3000), harmless),
	andSaying(sec, "bucket 5/s raised to 50/s, job of 20 workers", On(Changing(Bucket(5, 5), minute, Bucket(50, 50))).job(20, 5000), harmless),
	andSaying(sec, "10% strays on a bucket 20/s, 400 waits", On(Strays(0.1), Bucket(20, 20)).polled(400), harmless),
	andSaying(3*sec, "25% strays, 1 wait", On(Strays(0.25)).polled(1), harmless),
	andSaying(sec, "15% strays, 1000 waits, refusals ten times as fast", On(Strays(0.15)).polled(1000).taking(sec).refusingIn(100*ms), harmless),
	andSaying(sec, "20% strays, 5 waits, then 1000 calls", On(Strays(0.2)).polled(5).job(50, 1000).at(90*sec), harmless),
	andSaying(5*sec, "100 of 200 resources locked", On().polled(100).withLocked(100, time.Hour), harmless),
	andSaying(sec, "20 resources locked on a bucket 10/s, 200 waits", QuotaDay(200, 10).withLocked(20, time.Hour), harmless),
	andSaying(5*sec, "a 20s outage in a job of 100 workers", On(Outage(5*sec, 20*sec)).job(100, 30000), harmless),
	andSaying(30*sec, "an 8min outage on a bucket 10/s, 200 waits", On(Outage(minute, 8*minute), Bucket(10, 10)).polled(200), harmless),
	andSaying(sec, "up 60s and down 15s, job of 20 workers", On(Flapping(minute, 15*sec)).job(20, 20000).taking(200*ms), harmless),
	andSaying(sec, "3 Throttles on 30/s, job of 60 workers", OnBucket(30, 30).job(60, 6000).sharedBy(3), shares),
	andSaying(sec, "6 Throttles on a window 600/min, 200 waits", On(FixedWindow(600, minute)).polled(200).sharedBy(6), harmless),
	only("told of a sliding 5000/h, 80 waits", On(SlidingWindow(5000, time.Hour)).polled(80).withFigures(), obeys),
	only("told of 30/min, job of 5 workers", On(FixedWindow(30, minute)).job(5, 200).withFigures(), target{noFailure: true}),
	only("told of a bucket 1/s of depth 3600, job of 3500 calls", On(Bucket(1, 3600)).job(100, 3500).withFigures(), fits),
	only("told of 5000/h while 250/min binds, 100 waits", On(SlidingWindow(250, minute), SlidingWindow(5000, time.Hour)).polled(100).withFigures(), harmless),
	andSaying(sec, "every resource locked until it is ready, 100 waits", On(Refusing(func(c Call) bool { return !c.Ready })).polled(100), published),
}

// TestBattery prints each setting's worst figures of three seeds.
func TestBattery(t *testing.T) {
	for _, settings := range battery {
		for _, s := range settings {
			t.Run(s.name, func(t *testing.T) {
				t.Parallel()
				s.check(t)
			})
		}
	}
}

func (s setting) check(t *testing.T) {
	var worst, plainOfWorst, limiterOfWorst Result
	var refused float64
	for seed := range 3 {
		ours := s.Run(t, seed, Throttled)
		plain := s.Run(t, seed, Unthrottled)
		var limiter Result
		if s.ofLimiter > 0 {
			limiter = s.sharedBy(1).Run(t, seed, Oracle)
			assert.LessOrEqual(t, ours.Delay.Seconds(), s.ofLimiter*limiter.Delay.Seconds()+3, "seed %d: the delay, against a limiter", seed)
		}
		if !s.unpromised {
			assert.LessOrEqual(t, ours.Failed, plain.Failed, "seed %d: failed waits", seed)
			assert.LessOrEqual(t, ours.Delay, 2*plain.Delay+3*sec, "seed %d: the delay", seed)
		}
		if s.target.refused > 0 {
			assert.LessOrEqual(t, ours.AvoidableShare(), s.target.refused, "seed %d: the share refused", seed)
		}
		if s.noFailure {
			assert.Zero(t, ours.Failed, "seed %d: failed waits", seed)
		}
		if s.notSlowed {
			assert.InEpsilon(t, plain.Delay, ours.Delay, 0.01, "seed %d: the job's time", seed)
		}
		refused = max(refused, ours.RefusedShare())
		if seed == 0 || ratio(ours.Delay-2*sec, plain.Delay) > ratio(worst.Delay-2*sec, plainOfWorst.Delay) {
			worst = ours
			plainOfWorst = plain
			limiterOfWorst = limiter
		}
	}
	aim := "meets"
	if ratio(worst.Delay-2*sec, plainOfWorst.Delay) > 1.25 {
		aim = "misses"
	}
	fmt.Printf("| %s | %.0f%%, %.1fs, %d | %.0f%%, %.1fs, %d | %.1fs | %s |\n", s.name, 100*plainOfWorst.RefusedShare(), plainOfWorst.Delay.Seconds(), plainOfWorst.Failed,
		100*refused, worst.Delay.Seconds(), worst.Failed, limiterOfWorst.Delay.Seconds(), aim)
}

func ratio(a, b time.Duration) float64 { return float64(a) / float64(b) }

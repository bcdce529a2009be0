package wait

import (
	"cmp"
	"context"
	"time"
)

// A lastLook cuts one pause short, so that an attempt comes a margin before the
// context's deadline.
//
// A wait promises an attempt at its timeout. But Terraform gives a provider a
// context that ends at that very moment, and no attempt can run then.
type lastLook struct {
	at time.Duration // the end of the pause that was cut, from the start of the wait; or 0
}

// shorten returns how much to take of a pause of d that starts now. The pause
// must not pass timeout, if that is positive.
func (l *lastLook) shorten(ctx context.Context, now, d, timeout, margin time.Duration) time.Duration {
	if l.at > 0 && now >= l.at {
		return d
	}
	l.at = 0 // if it was set, a wake ended that pause even earlier
	start, deadline := marginStart(ctx, now, margin)
	end := saturatingAdd(now, d)
	isLastPause := end >= deadline || end == timeout
	if isLastPause && start < end {
		l.at = start
		return start - now
	}
	return d
}

// from returns the moment from which an attempt is the last look, for a wait
// that is about to queue for one.
func (l *lastLook) from(ctx context.Context, now, margin time.Duration) time.Duration {
	start, _ := marginStart(ctx, now, margin)
	return cmp.Or(l.at, start)
}

// marginStart returns where the margin before the deadline of ctx begins, for a
// wait that began now ago. If the given margin is 0 or has already begun, the
// default applies. If that has begun too, start is maxDuration.
func marginStart(ctx context.Context, now, margin time.Duration) (start, deadline time.Duration) {
	left, ok := untilDeadline(ctx)
	if !ok {
		return maxDuration, maxDuration
	}
	deadline = saturatingAdd(now, left)
	if margin == 0 || margin >= left {
		margin = defaultGrace(deadline)
	}
	if margin >= left {
		return maxDuration, deadline
	}
	return deadline - margin, deadline
}

// defaultGrace returns the time that a wait of length d allows its last attempt.
func defaultGrace(d time.Duration) time.Duration {
	return min(max(d/10, 100*time.Millisecond), 30*time.Second)
}

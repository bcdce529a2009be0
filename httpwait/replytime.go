package httpwait

import (
	"context"
	"sync/atomic"
	"time"
)

// A replyTime is how long a slow attempt has lately taken. An attempt that starts
// with less time than that may be cut off after it has taken effect.
type replyTime struct{ slowest atomic.Int64 }

// record notes the length of an attempt. A slow one fades over some hundred others.
func (r *replyTime) record(took time.Duration) {
	for {
		old := r.slowest.Load()
		if r.slowest.CompareAndSwap(old, max(int64(took), old-old/100)) {
			return
		}
	}
}

// limit shortens d so that an attempt which starts then can end before ctx does.
func (r *replyTime) limit(ctx context.Context, d time.Duration) time.Duration {
	deadline, ok := ctx.Deadline()
	if !ok {
		return d
	}
	left := time.Until(deadline)
	if left <= 0 {
		return d
	}
	reserve := min(2*time.Duration(r.slowest.Load()), left/2)
	return min(d, left-max(reserve, left/10))
}

package recipes

import (
	"context"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/wait/wait"
)

// Interceptor paces and retries the calls of one API. Give it to
// [grpc.WithUnaryInterceptor].
func Interceptor(idempotent func(method string) bool) grpc.UnaryClientInterceptor {
	throttle := new(wait.Throttle)
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		policy := wait.Policy{Name: method, Jitter: 0.5, Timeout: 10 * time.Minute, MaxConsecutiveErrors: 5, Throttle: throttle}
		var last error
		err := wait.For(ctx, policy, func(context.Context) (bool, error) {
			last = invoke(ctx, method, req, reply, cc, opts...) // only the caller's context limits a call
			return true, mark(last, idempotent(method))
		})
		if last != nil && ctx.Err() == nil {
			return last // with the server's status
		}
		return status.FromContextError(err).Err()
	}
}

// mark says which errors are worth another attempt.
func mark(err error, idempotent bool) error {
	s := status.Convert(err)
	exhausted := s.Code() == codes.ResourceExhausted
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.RetryInfo); ok && exhausted {
			return wait.RetryAfter(info.GetRetryDelay().AsDuration(), err)
		}
	}
	switch {
	case !idempotent: // either code below can come after the call has taken effect
		return err
	case exhausted && !strings.Contains(s.Message(), "larger than max"):
		return wait.Throttled(err)
	case s.Code() == codes.Unavailable:
		return wait.Transient(err)
	}
	return err
}

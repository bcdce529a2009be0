package recipes

import (
	"context"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
	"google.golang.org/protobuf/types/known/durationpb"
)

// A flakyServer fails its first calls.
type flakyServer struct {
	health.UnimplementedHealthServer
	err      error
	failures int
	calls    int
}

func (s *flakyServer) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	s.calls++
	if s.calls <= s.failures {
		return nil, s.err
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
}

// connect serves s in memory.
func (s *flakyServer) connect(t *testing.T, idempotent bool) health.HealthClient {
	listener := bufconn.Listen(1 << 16)
	server := grpc.NewServer()
	health.RegisterHealthServer(server, s)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	conn, err := grpc.NewClient("passthrough:///memory",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return listener.DialContext(ctx) }),
		grpc.WithUnaryInterceptor(Interceptor(func(string) bool { return idempotent })),
	)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	return health.NewHealthClient(conn)
}

func TestInterceptor(t *testing.T) {
	exhausted := status.New(codes.ResourceExhausted, "quota")
	withDelay, err := exhausted.WithDetails(&errdetails.RetryInfo{RetryDelay: durationpb.New(7 * time.Second)})
	require.NoError(t, err)
	unavailable := status.Error(codes.Unavailable, "down")
	for _, c := range []struct {
		name       string
		server     flakyServer
		idempotent bool
		options    []grpc.CallOption
		timeout    time.Duration
		want       codes.Code
		calls      int
	}{
		{name: "a read is refused", server: flakyServer{err: exhausted.Err(), failures: 9}, idempotent: true, calls: 10},
		{name: "a write is told when to come back", server: flakyServer{err: withDelay.Err(), failures: 1}, calls: 2},
		{name: "a write fails", server: flakyServer{err: unavailable, failures: 1}, want: codes.Unavailable, calls: 1},
		{
			name:       "the server stays down",
			server:     flakyServer{err: unavailable, failures: 99},
			idempotent: true,
			want:       codes.Unavailable,
			calls:      5,
		},
		{
			name:       "the reply is too large",
			idempotent: true,
			options:    []grpc.CallOption{grpc.MaxCallRecvMsgSize(1)},
			want:       codes.ResourceExhausted,
			calls:      1,
		},
		{name: "the deadline has passed", timeout: -time.Hour, want: codes.DeadlineExceeded},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour+c.timeout)
				defer cancel()

				_, err := c.server.connect(t, c.idempotent).Check(ctx, &health.HealthCheckRequest{}, c.options...)

				assert.Equal(t, c.want, status.Code(err))
				assert.Equal(t, c.calls, c.server.calls)
			})
		})
	}
}

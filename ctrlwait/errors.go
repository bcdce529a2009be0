package ctrlwait

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"golang.org/x/net/http2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/wait/wait"
)

func invalid(argument, problem string) error {
	return fmt.Errorf("%w: ctrlwait.%s %s", wait.ErrInvalid, argument, problem)
}

// statusOf returns the HTTP status of err, or 0.
func statusOf(err error) int {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		return int(status.Status().Code)
	}
	return 0
}

func failedToDial(err error) bool {
	var op *net.OpError
	return errors.As(err, &op) && op.Op == "dial"
}

// mayPass reports whether a call that failed with err may succeed if it is repeated.
func mayPass(err error) bool {
	if status := statusOf(err); status != 0 {
		return status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
	}
	var pending *PendingError
	return errors.As(err, &pending) || isNetworkFault(err)
}

// isNetworkFault reports whether err is a timeout or a broken connection.
func isNetworkFault(err error) bool {
	var op *net.OpError
	if errors.As(err, &op) {
		return op.Op != "remote error" // which is how crypto/tls reports a rejected certificate
	}
	var stream http2.StreamError
	isRateLimited := strings.Contains(err.Error(), "would exceed context deadline") // client-go has no type for it
	isCut := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsProbableEOF(err)
	isReset := errors.As(err, &stream) || utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsConnectionReset(err)
	return utilnet.IsTimeout(err) || isRateLimited || isCut || isReset || utilnet.IsConnectionRefused(err)
}

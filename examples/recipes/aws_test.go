package recipes

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait/httpwait"
)

// A throttlingSTS refuses every call until a given moment, and rejects a signature
// that is over five minutes old.
type throttlingSTS struct {
	until   time.Time
	expired int
}

func (s *throttlingSTS) RoundTrip(req *http.Request) (*http.Response, error) {
	_ = req.Body.Close()
	w := httptest.NewRecorder()
	fail := func(status int, code string) {
		w.WriteHeader(status)
		_, _ = fmt.Fprintf(w, "<ErrorResponse><Error><Code>%s</Code></Error></ErrorResponse>", code)
	}
	signedAt, err := time.Parse("20060102T150405Z", req.Header.Get("X-Amz-Date"))
	switch {
	case err != nil:
		return nil, err
	case time.Since(signedAt) > 5*time.Minute:
		s.expired++
		fail(http.StatusForbidden, "SignatureDoesNotMatch")
	case time.Now().Before(s.until):
		fail(http.StatusBadRequest, "Throttling")
	default:
		_, _ = fmt.Fprint(w, "<GetCallerIdentityResponse><GetCallerIdentityResult/></GetCallerIdentityResponse>")
	}
	return w.Result(), nil
}

// callThrottledSTS makes one call during eight minutes of refusals.
func callThrottledSTS(t *testing.T, change func(*aws.Config)) (expired int, err error) {
	synctest.Test(t, func(t *testing.T) {
		server := &throttlingSTS{until: time.Now().Add(8 * time.Minute)}
		cfg := aws.Config{
			Region: "eu-west-1",
			Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				return aws.Credentials{AccessKeyID: "id", SecretAccessKey: "secret"}, nil
			}),
		}
		PaceAWS(&cfg, server)
		change(&cfg)
		_, err = sts.NewFromConfig(cfg).GetCallerIdentity(t.Context(), nil)
		expired = server.expired
	})
	return expired, err
}

func TestACallOutlastsItsFirstSignature(t *testing.T) {
	expired, err := callThrottledSTS(t, func(*aws.Config) {})
	require.NoError(t, err)
	assert.Zero(t, expired)
}

func TestTheUsualAdviceFailsOnAWS(t *testing.T) {
	_, err := callThrottledSTS(t, func(cfg *aws.Config) {
		cfg.Retryer = func() aws.Retryer { return aws.NopRetryer{} }
		cfg.HTTPClient.(*http.Client).Transport.(*httpwait.Transport).Policy.Timeout = 0
	})
	assert.ErrorContains(t, err, "SignatureDoesNotMatch")
}

// Package recipes has the recipes of the manual that need another library. Copy
// the one that you need.
package recipes

import (
	"errors"
	"net/http"
	"regexp"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/wait/wait"
	"github.com/wait/wait/httpwait"
)

// awsRefusal matches the error codes by which most services refuse, in XML or JSON.
var awsRefusal = regexp.MustCompile(`[>"#](Throttling|ThrottlingException|RequestLimitExceeded|SlowDown)[<"]`)

// PaceAWS has the clients that are made from cfg send their requests through base,
// or the default transport if that is nil.
func PaceAWS(cfg *aws.Config, base http.RoundTripper) {
	cfg.HTTPClient = &http.Client{
		Transport: &httpwait.Transport{
			Base:   base,
			Policy: wait.Policy{Timeout: 4 * time.Minute}, // within the life of a signature
			Classify: func(_ *http.Response, body []byte) error {
				if awsRefusal.Match(body) {
					return wait.Throttled(errors.New("throttled by AWS"))
				}
				return nil
			},
		},
		// A signature holds for one URL only.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

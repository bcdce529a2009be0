package httpwait

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/wait/wait"
)

// ErrUnknownOutcome is matched by the error of a [Call] whose request may have
// taken effect, and is not safe to repeat. Look for what it may have created.
var ErrUnknownOutcome = errors.New("the request may have taken effect")

// Call runs f once, and marks its error by what became of the last request that a
// [Transport] carried under f's context. An SDK's error hides that, so a wait or
// a Batch around the SDK would not know whether to go on.
//
//   - After a refusal, the error is marked [wait.RetryAfter] if the reply said when
//     to come back, and otherwise [wait.Throttled]. The reset of a spent quota counts
//     as saying so, for at most 5 minutes.
//   - After a temporary failure, or if the reply's body broke off, it is marked
//     [wait.Transient] if the request may be repeated. If not, it is marked
//     [wait.Permanent] and matches [ErrUnknownOutcome].
//   - After any other reply, or no request, it is returned as it is.
//
// A request that follows the redirect of a write, such as a 303, counts as that write.
//
// A mark that f has set itself stays, and [errors.Is] and [errors.As] reach f's
// error. A wait that goes on runs all of f again, so give a create a Call of its
// own. Put that in [wait.For] and not in [wait.Do], which also retries the errors
// that have no mark, such as that of a reply which the SDK cannot decode.
//
// When ctx ends, at its deadline too, a request that is not idempotent and has been
// sent gets 30 seconds more, so that the id of what it creates is not lost. Any
// other request ends at once, and no further attempt or request starts.
//
// f's context has the values of ctx, and reports its deadline. It ends with ctx or
// after those 30 seconds, and at the latest when Call returns.
func Call(ctx context.Context, f func(context.Context) error) error {
	if f == nil {
		return fmt.Errorf("%w: f is nil", wait.ErrInvalid)
	}
	c := newCallContext(ctx)
	defer c.finish()
	if err := f(c); err != nil {
		return c.lastOutcome().mark(err)
	}
	return nil
}

// An outcome is what became of one request.
type outcome struct {
	verdict  // on its last attempt
	attempts int
	took     time.Duration
}

// mark returns the error of a Call whose function returned err after o.
func (o outcome) mark(err error) error {
	text := err.Error()
	if o.attempts > 1 {
		text += fmt.Sprintf(" (%d attempts in %v)", o.attempts, o.took.Round(time.Millisecond))
	}
	switch o.kind {
	case refused:
		return &callError{text, err, wait.RetryAfter(time.Until(o.backAt), err)}
	case temporary:
		return &callError{text, err, wait.Transient(err)}
	case unknownOutcome:
		return &callError{text + ": " + ErrUnknownOutcome.Error(), err, wait.Permanent(ErrUnknownOutcome)}
	default:
		return err
	}
}

// A callError is the error of a Call's function, with a mark beside it. A wait
// obeys the first mark that it finds, so one on err itself comes first.
type callError struct {
	text   string
	err    error
	marked error
}

func (e *callError) Error() string   { return e.text }
func (e *callError) Unwrap() []error { return []error{e.err, e.marked} }

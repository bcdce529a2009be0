package compare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry"
	"github.com/stretchr/testify/assert"

	"github.com/wait/wait"
)

// A stateScript is a state wait and what its refreshes do. In States, of which
// the last repeats, "-" is absence, "!" an error and "nil" a typed nil target.
type stateScript struct {
	Conf     wait.StateChangeConf
	Retry    bool          // use RetryContext, for which "t" succeeds and "!" stops
	CancelAt time.Duration // 0: never, and use the function without a context
	States   []string
	Took     []time.Duration
}

func (s stateScript) refresh(rec *recorder) func() (any, string, error) {
	return func() (any, string, error) {
		n := rec.call()
		if n < len(s.Took) {
			time.Sleep(s.Took[n])
		}
		switch state := s.States[min(n, len(s.States)-1)]; state {
		case "-":
			return nil, "", nil
		case "!":
			return n, "broken", fmt.Errorf("error %d", n)
		case "nil":
			return (*int)(nil), "t", nil
		default:
			return n, state, nil
		}
	}
}

func retryFunc[E any](refresh func() (any, string, error), retryable, final func(error) *E) func() *E {
	return func() *E {
		switch n, state, err := refresh(); {
		case err != nil:
			return final(err)
		case state == "t":
			return nil
		default:
			return retryable(fmt.Errorf("not yet: %v", n))
		}
	}
}

func (s stateScript) theirs(ctx context.Context, refresh func() (any, string, error)) (any, error) {
	c := s.Conf
	conf := retry.StateChangeConf{
		Delay: c.Delay, Pending: c.Pending, Target: c.Target, Timeout: c.Timeout, MinTimeout: c.MinTimeout, PollInterval: c.PollInterval,
		NotFoundChecks: c.NotFoundChecks, ContinuousTargetOccurence: c.ContinuousTargetOccurence, Refresh: refresh,
	}
	switch f := retryFunc(refresh, retry.RetryableError, retry.NonRetryableError); {
	case s.Retry && s.CancelAt == 0:
		return nil, retry.Retry(c.Timeout, f)
	case s.Retry:
		return nil, retry.RetryContext(ctx, c.Timeout, f)
	case s.CancelAt == 0:
		return conf.WaitForState()
	}
	return conf.WaitForStateContext(ctx)
}

func (s stateScript) ours(ctx context.Context, refresh func() (any, string, error)) (any, error) {
	s.Conf.Refresh = refresh
	switch f := retryFunc(refresh, wait.RetryableError, wait.NonRetryableError); {
	case s.Retry && s.CancelAt == 0:
		return nil, wait.Retry(s.Conf.Timeout, f)
	case s.Retry:
		return nil, wait.RetryContext(ctx, s.Conf.Timeout, f)
	case s.CancelAt == 0:
		return s.Conf.WaitForState()
	}
	return s.Conf.WaitForStateContext(ctx)
}

// run returns the traces of the original and of ours.
func (s stateScript) run(t *testing.T) (theirs, ours trace) {
	one := func(f func(context.Context, func() (any, string, error)) (any, error)) trace {
		return record(t, func(rec *recorder) string {
			ctx, cancel := context.WithCancel(context.Background())
			if s.CancelAt > 0 {
				time.AfterFunc(s.CancelAt, cancel)
			} else {
				defer cancel()
			}
			result, err := f(ctx, s.refresh(rec))
			text := fmt.Sprintf("%#v", result)
			for ; err != nil; err = errors.Unwrap(err) {
				_, typ, _ := strings.Cut(fmt.Sprintf("%T", err), ".")
				text += fmt.Sprintf(" %s(%v)", typ, err)
			}
			return text
		})
	}
	return one(s.theirs), one(s.ours)
}

func randomStateScript(d dice) stateScript {
	s := stateScript{Retry: d.oneIn(5), CancelAt: d.maybe(3, 60*sec), Conf: wait.StateChangeConf{
		Delay: d.maybe(4, 10*sec), Timeout: d.upTo(90 * sec), MinTimeout: d.maybe(3, 9*sec), PollInterval: d.maybe(3, 15*sec),
		Pending: pick(d, nil, []string{"p"}, []string{"p", "q"}), Target: pick(d, nil, []string{"t"}, []string{"t", "u"}),
		NotFoundChecks: pick(d, 0, 0, 1, 3, -1), ContinuousTargetOccurence: pick(d, 0, 0, 1, 2, 3),
	}}
	for range 1 + d.IntN(10) {
		s.States = append(s.States, pick(d, strings.Fields("p p p p p p p p q t t t u - - - ! nil")...))
		s.Took = append(s.Took, d.maybe(4, pick(d, 2*sec, 2*sec, 80*sec)))
	}
	return s
}

// departure names the documented difference that the traces show, if any.
// Up to the call that brings a departure about, they must be the same.
func (s stateScript) departure(theirs, ours trace) string {
	c := s.Conf
	if theirs.End == c.Timeout && slices.Equal(append(slices.Clone(theirs.Calls), c.Timeout), ours.Calls) {
		return "T7"
	}
	if s.Retry || c.ContinuousTargetOccurence < 2 {
		return ""
	}
	inStreak := false
	for i := range min(len(theirs.Calls), len(ours.Calls)) {
		if theirs.Calls[i] != ours.Calls[i] {
			break
		}
		state := strings.Replace(s.States[min(i, len(s.States)-1)], "nil", "t", 1)
		switch {
		case len(c.Target) == 0 && state == "-" && (c.PollInterval > 0 || c.MinTimeout > 0):
			return "T5"
		case slices.Contains(c.Target, state) || len(c.Target) == 0 && state == "-":
			inStreak = true
		case inStreak && !slices.Contains(c.Pending, state):
			return "T4"
		default:
			inStreak = false
		}
	}
	return ""
}

func TestStateWaitsMatchTerraform(t *testing.T) {
	counts := tally{}
	for seed := range 10_000 {
		s := randomStateScript(newDice(seed))
		theirs, ours := s.run(t)
		counts.check(t, s, theirs, ours, func() string { return s.departure(theirs, ours) })
	}
	t.Log(counts)
	assert.Greater(t, counts[same], 6_000)
}

func TestErrorTextsMatchTerraform(t *testing.T) {
	for seed := range 200 {
		d := newDice(seed)
		last, text, states := pick(d, nil, errBoom), pick(d, "", "x"), pick(d, nil, []string{"a"}, []string{"a", "b"})
		notFound := wait.NotFoundError{LastError: last, Message: text, Retries: d.IntN(3) - 1}
		unexpected := wait.UnexpectedStateError{LastError: last, State: text, ExpectedState: states}
		timeout := wait.TimeoutError{LastError: last, LastState: text, Timeout: pick(d, -sec, 0, sec), ExpectedState: states}

		assert.EqualError(t, &notFound, (*retry.NotFoundError)(&notFound).Error())
		assert.EqualError(t, &unexpected, (*retry.UnexpectedStateError)(&unexpected).Error())
		assert.EqualError(t, &timeout, (*retry.TimeoutError)(&timeout).Error())
	}
	assert.Equal(t, retry.RetryableError(nil), (*retry.RetryError)(wait.RetryableError(nil)))
	assert.Equal(t, retry.NonRetryableError(nil), (*retry.RetryError)(wait.NonRetryableError(nil)))
}

package compare

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"testing"

	"github.com/hashicorp/errwrap"
	"github.com/stretchr/testify/assert"
	kerrors "k8s.io/apimachinery/pkg/util/errors"
	kwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	watchtools "k8s.io/client-go/tools/watch"

	"github.com/wait/wait"
)

func TestKubernetesInterruptionsAreRecognised(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, fromClientGo := watchtools.UntilWithoutRetry(ctx, watch.NewFake(), func(watch.Event) (bool, error) { return false, nil })
	for _, err := range []error{fromClientGo, kwait.ErrWaitTimeout, kwait.ErrorInterrupted(nil), kwait.ErrorInterrupted(errBoom)} {
		assert.True(t, wait.Interrupted(err), err)
		assert.True(t, wait.Interrupted(fmt.Errorf("watch: %w", err)), err)
		assert.True(t, wait.Interrupted(kerrors.NewAggregate([]error{errBoom, err})), err)
		assert.True(t, wait.ErrorInterrupted(err) == err, err)
	}
	assert.NotErrorIs(t, kwait.ErrWaitTimeout, wait.ErrWaitTimeout, "the guide says that this cannot be had")
}

func TestKubernetesRecognisesOurInterruptions(t *testing.T) {
	timedOut := wait.For(t.Context(), wait.Policy{Timeout: -1}, func(context.Context) (bool, error) { return false, nil })
	for _, c := range []struct {
		name      string
		err       error
		isTimeout bool
	}{
		{"ErrWaitTimeout", wait.ErrWaitTimeout, true},
		{"a wait that timed out", timedOut, true},
		{"ErrExhausted", wait.ErrExhausted, false},
		{"an interruption", wait.ErrorInterrupted(nil), false},
		{"an interruption with a cause", wait.ErrorInterrupted(errBoom), false},
	} {
		t.Run(c.name, func(t *testing.T) {
			assert.True(t, kwait.Interrupted(c.err))
			assert.Equal(t, c.isTimeout, errors.Is(c.err, kwait.ErrWaitTimeout))
			assert.NotErrorIs(t, c.err, kwait.ErrorInterrupted(io.EOF))
		})
	}
	assert.False(t, kwait.Interrupted(&wait.Error{Cause: wait.ErrAbsent}))
}

func TestErrwrapReachesBothErrors(t *testing.T) {
	err := wait.Do(t.Context(), wait.Policy{Attempts: 1}, func(context.Context) error { return &fs.PathError{Err: errBoom} })
	assert.True(t, errwrap.ContainsType(err, new(fs.PathError)))
	assert.True(t, errwrap.Contains(err, wait.ErrExhausted.Error()))
}

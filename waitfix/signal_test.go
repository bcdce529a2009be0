//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const runAsCommand = "WAITFIX_TEST_RUN_AS_COMMAND"

// TestMain lets a test run this binary as waitfix, so that it can send it a signal.
func TestMain(m *testing.M) {
	if os.Getenv(runAsCommand) != "" {
		main()
	}
	m.Run()
}

// signalWhileVendoring runs waitfix on a vendored module, and sends it a signal
// after it has written the source and go.mod, but before it has updated vendor.
func signalWhileVendoring(f fixture, signal string) (output string) {
	realGo, err := exec.LookPath("go")
	require.NoError(f, err)
	script := fmt.Sprintf(`#!/bin/sh
if [ "$1 $2" = "mod vendor" ] && grep -q wait go.mod; then
	kill -%s $PPID
	while kill -0 $PPID; do sleep 0.1; done # until waitfix ends this script, or has ended itself
	exit 1
fi
exec %q "$@"
`, signal, realGo)
	bin := f.TempDir()
	require.NoError(f, os.WriteFile(filepath.Join(bin, "go"), []byte(script), 0o700))
	self, err := os.Executable()
	require.NoError(f, err)
	cmd := exec.CommandContext(f.Context(), self, "-replace", clone(f))
	cmd.Dir = f.dir
	cmd.Env = append(cmd.Environ(), runAsCommand+"=1", "PATH="+bin+":"+os.Getenv("PATH"), "TMPDIR="+bin)
	out, err := cmd.CombinedOutput()
	require.Error(f, err, "%s", out)
	return string(out)
}

func vendored(t *testing.T) fixture {
	f := stubbed(t, "-- a.go --\n"+simple)
	f.goCommand("mod", "tidy")
	f.goCommand("mod", "vendor")
	return f
}

func TestASignalWhileVendoringChangesNothing(t *testing.T) {
	// A child inherits an ignored signal, as under nohup, but not a handled one.
	handled := make(chan os.Signal, 1)
	signal.Notify(handled, syscall.SIGHUP, syscall.SIGINT)
	defer signal.Stop(handled)
	for _, name := range []string{"HUP", "INT", "PIPE", "QUIT", "TERM"} {
		t.Run(name, func(t *testing.T) {
			f := vendored(t)
			before := f.snapshot()

			output := signalWhileVendoring(f, name)

			assert.Contains(t, output, "writing\nwaitfix: interrupted\nwaitfix: no file was changed\n")
			assert.Equal(t, before, f.snapshot())
		})
	}
}

func TestARunThatWasKilledIsNoticed(t *testing.T) {
	f := vendored(t)
	signalWhileVendoring(f, "KILL")

	message := f.refuse()

	assert.Contains(t, message, "inconsistent vendoring")
	assert.Contains(t, message, "go mod vendor")
}

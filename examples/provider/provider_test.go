package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// When tofu starts the test binary as its plugin, it is the provider.
func TestMain(m *testing.M) {
	if os.Getenv("TF_PLUGIN_MAGIC_COOKIE") != "" {
		main()
		return
	}
	m.Run()
}

// A workspace is a folder in which the real tofu runs, offline.
type workspace struct {
	*testing.T
	dir string
}

func newWorkspace(t *testing.T, c *cloud, timeout, resources string) workspace {
	w := workspace{t, t.TempDir()}
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(self, w.path("terraform-provider-example")))
	for name, text := range map[string]string{
		"tofurc": fmt.Sprintf("provider_installation {\n dev_overrides { \"example.com/wait/example\" = %q }\n}", w.dir),
		"main.tf": fmt.Sprintf(`
			terraform {
			  required_providers {
			    example = { source = "example.com/wait/example" }
			  }
			}
			provider "example" {
			  endpoint      = %q
			  poll_interval = "250ms"
			  timeout       = %q
			}
			%s`, c.serve(t), timeout, resources),
	} {
		require.NoError(t, os.WriteFile(w.path(name), []byte(text), 0o600))
	}
	t.Cleanup(func() { assert.NotContains(t, w.log(), "DATA RACE") })
	return w
}

func resources(name string, count int, kinds ...string) (text string) {
	for _, kind := range kinds {
		text += fmt.Sprintf("resource \"example_%s\" \"it\" {\n count = %d\n name = %q\n}\n", kind, count, name)
	}
	return text
}

func (w workspace) path(name string) string { return filepath.Join(w.dir, name) }

func (w workspace) log() string {
	data, _ := os.ReadFile(w.path("log"))
	return string(data)
}

// start runs tofu. Its finish function returns the output as one line.
func (w workspace) start(args ...string) (cmd *exec.Cmd, finish func() (string, error)) {
	var out bytes.Buffer
	cmd = exec.CommandContext(w.Context(), cmp.Or(os.Getenv("TOFU"), "tofu"), args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = w.dir, &out, &out
	cmd.Env = append(os.Environ(), "TF_CLI_CONFIG_FILE="+w.path("tofurc"), "CHECKPOINT_DISABLE=1", "TF_LOG_PROVIDER=DEBUG", "TF_LOG_PATH="+w.path("log"))
	require.NoError(w, cmd.Start(), `install OpenTofu, name it in TOFU, or run "make e2e-provider"`)
	return cmd, func() (string, error) {
		err := cmd.Wait()
		return strings.Join(strings.Fields(out.String()), " "), err
	}
}

func (w workspace) run(args ...string) (string, error) {
	_, finish := w.start(args...)
	return finish()
}

func (w workspace) must(args ...string) string {
	out, err := w.run(args...)
	require.NoError(w, err, out)
	return out
}

func changing(verb string) []string {
	return []string{verb, "-auto-approve", "-no-color", "-input=false", "-parallelism=50"}
}

const both = "example_database.it[0] example_server.it[0]"

func TestApplyAndDestroy(t *testing.T) {
	c := &cloud{throttle: true}
	w := newWorkspace(t, c, "2m", resources("fine", 1, "server", "database"))

	assert.Contains(t, w.must(changing("apply")...), "2 added")
	assert.Equal(t, both, w.must("state", "list"))
	assert.Contains(t, w.must(changing("destroy")...), "2 destroyed")

	c.look(func() {
		assert.Empty(t, c.objects)
		assert.Equal(t, 2, c.created)
		for _, reply := range []string{"missing", "creating", "available", "deleting", "throttled"} {
			assert.Positive(t, c.replies[reply], reply)
		}
	})
	assert.Regexp(t, `database id\d: attempt \d+ at \S+: state creating, next in 50ms`, w.log())
	assert.Regexp(t, `database id\d: attempt \d+ at \S+: next in 1s: GET /databases: 429`, w.log())
	assert.Regexp(t, `example: attempt \d+ at \S+: state creating, next in 250ms`, w.log())
}

func TestDiagnosticsNameTheStateAndTheReason(t *testing.T) {
	for name, c := range map[string]struct{ timeout, server, database string }{
		"doomed": {
			"2m",
			`unexpected state 'failed', wanted target 'available' Reason: disk quota exceeded`,
			`waiting for database id\d: unexpected state after \S+ \(\d+ attempts\): wanted available, last state failed Reason: disk quota exceeded`,
		},
		"stuck": {
			"3s",
			`timeout while waiting for state to become 'available' \(last state: 'creating', timeout: 3s\) Reason: waiting for capacity`,
			`waiting for database id\d: timed out after \S+ \(\d+ attempts.*\): wanted available, last state creating Reason: waiting for capacity`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t, &cloud{}, c.timeout, resources(name, 1, "server", "database"))

			out, err := w.run(changing("apply")...)

			require.Error(t, err, out)
			assert.Regexp(t, c.server, out)
			assert.Regexp(t, c.database, out)
			assert.Equal(t, both, w.must("state", "list"))
		})
	}
}

func TestAnInterruptEndsTheApplyAndKeepsTheResources(t *testing.T) {
	c := &cloud{}
	w := newWorkspace(t, c, "24h", resources("stuck", 1, "server", "database"))
	cmd, finish := w.start(changing("apply")...)
	require.NoError(t, wait.For(t.Context(), wait.Policy{Timeout: 2 * time.Minute}, func(context.Context) (waiting bool, _ error) {
		c.look(func() { waiting = c.created == 2 && c.objects["id1"].reads > 3 && c.objects["id2"].reads > 3 })
		return waiting, nil
	}))

	require.NoError(t, cmd.Process.Signal(os.Interrupt))
	interrupted := time.Now()
	defer time.AfterFunc(20*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
	out, err := finish()

	t.Logf("the apply ended %v after the interrupt", time.Since(interrupted).Round(time.Millisecond))
	require.EqualError(t, err, "exit status 1", out)
	assert.Regexp(t, `waiting for database id\d: context canceled after`, out)
	assert.Equal(t, both, w.must("state", "list"))
}

func TestBatchSavesStatusCalls(t *testing.T) {
	statusCalls := func(kind string) (n int) {
		c := &cloud{startup: 4 * time.Second}
		assert.Contains(t, newWorkspace(t, c, "2m", resources("fine", 50, kind)).must(changing("apply")...), "50 added")
		c.look(func() { n = c.calls["GET /{kind}/{id}"] + c.calls["GET /databases"] })
		return n
	}
	separate, batched := statusCalls("server"), statusCalls("database")

	t.Logf("%d status calls without Batch, %d with", separate, batched)
	assert.GreaterOrEqual(t, separate, 10*batched)
}

package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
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

func newWorkspace(t *testing.T, c *cloud, resources string) workspace {
	w := workspace{t, t.TempDir()}
	self, err := os.Executable()
	require.NoError(t, err)
	require.NoError(t, os.Symlink(self, w.path("terraform-provider-example")))
	w.write("tofurc", fmt.Sprintf("provider_installation {\n dev_overrides { \"example.com/wait/example\" = %q }\n}", w.dir))
	w.write("provider.tf", fmt.Sprintf(`
		terraform {
		  required_providers {
		    example = { source = "example.com/wait/example" }
		  }
		}
		provider "example" {
		  endpoint        = %q
		  poll_interval   = "250ms"
		  request_timeout = "3s"
		}`, c.serve(t)))
	w.write("main.tf", resources)
	t.Cleanup(func() { assert.NotContains(t, w.log(), "DATA RACE") })
	return w
}

func (w workspace) write(name, text string) {
	require.NoError(w, os.WriteFile(w.path(name), []byte(text), 0o600))
}

func resources(name, timeout string, count int, kinds ...string) (text string) {
	for _, kind := range kinds {
		text += fmt.Sprintf(`
			resource "example_%s" %[2]q {
			  count = %[3]d
			  name  = %[2]q
			  timeouts {
			    create = %[4]q
			    delete = %[4]q
			  }
			}`, kind, name, count, timeout)
	}
	return text + "\n"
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

func changing(verb string, flags ...string) []string {
	return append([]string{verb, "-auto-approve", "-no-color", "-input=false"}, flags...)
}

// interruptWhen starts an apply, and interrupts it once the cloud meets a condition.
func (w workspace) interruptWhen(c *cloud, condition func() bool) (finish func() string) {
	cmd, done := w.start(changing("apply")...)
	require.NoError(w, wait.For(w.Context(), wait.Policy{Interval: 10 * time.Millisecond, Timeout: 2 * time.Minute}, func(context.Context) (met bool, _ error) {
		c.look(func() { met = condition() })
		return met, nil
	}))
	require.NoError(w, cmd.Process.Signal(os.Interrupt))
	kill := time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() })
	return func() string {
		defer kill.Stop()
		out, err := done()
		require.EqualError(w, err, "exit status 1", out)
		return out
	}
}

func both(name string) string {
	return fmt.Sprintf("example_database.%s[0] example_server.%[1]s[0]", name)
}

func TestApplyAndDestroy(t *testing.T) {
	c := &cloud{fault: func(_ string, n int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if n%7 == 1 {
			w.WriteHeader(http.StatusTooManyRequests)
		} else {
			serve(w, r)
		}
	}}
	w := newWorkspace(t, c, resources("fine", "2m", 1, "server", "database"))

	assert.Contains(t, w.must(changing("apply")...), "2 added")
	assert.Equal(t, both("fine"), w.must("state", "list"))
	w.write("main.tf", resources("fine", "3m", 1, "server", "database"))
	assert.Contains(t, w.must(changing("apply")...), "0 added, 2 changed, 0 destroyed")
	assert.Contains(t, w.must(changing("destroy")...), "2 destroyed")

	c.look(func() {
		assert.Empty(t, c.objects)
		assert.Len(t, c.tokens, 2)
		for _, reply := range []string{"missing", "creating", "available", "deleting"} {
			assert.Positive(t, c.replies[reply], reply)
		}
	})
	assert.Regexp(t, `database id\d: attempt \d+ at \S+: state creating, next in 50ms: waiting for capacity`, w.log())
	assert.Regexp(t, `GET 127.0.0.1:\d+: attempt 1 at \S+: next in \S+: 429`, w.log())
	assert.Regexp(t, `attempt \d+ at \S+: wanted available, state creating, next in 250ms`, w.log())
}

func TestImportAndDrift(t *testing.T) {
	c := &cloud{}
	w := newWorkspace(t, c, `resource "example_database" "it" { name = "orders" }`)
	c.look(func() { c.objects["old"] = &stored{name: "orders", reads: 10} })

	out, err := w.run("import", "-no-color", "example_database.it", "unknown")
	require.Error(t, err)
	assert.Contains(t, out, "Cannot import non-existent remote object")
	w.must("import", "example_database.it", "old")
	assert.Contains(t, w.must("plan", "-no-color"), "No changes")

	c.look(func() { clear(c.objects) })
	assert.Contains(t, w.must("plan", "-no-color"), "1 to add")
}

func TestDiagnosticsNameTheStateAndTheReason(t *testing.T) {
	for name, c := range map[string]struct{ timeout, verb, server, database string }{
		"doomed": {
			"2m", "apply",
			`unexpected state 'failed', wanted target 'available': disk quota exceeded`,
			`waiting for database id\d: unexpected state after \S+ \(\d+ attempts\): wanted available, last state failed: disk quota exceeded`,
		},
		"stuck": {
			"4s", "apply",
			`timeout while waiting for state to become 'available' \(last state: 'creating', timeout: \S+\): waiting for capacity`,
			`waiting for database id\d: timed out after \S+ \(\d+ attempts.*\): wanted available, last state creating: waiting for capacity`,
		},
		"protected": {
			"24h", "destroy",
			`unexpected state 'delete_failed', wanted target '': deletion protection is on`,
			`wanted absent, last state delete_failed: deletion protection is on`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorkspace(t, &cloud{}, resources(name, c.timeout, 1, "server", "database"))
			if c.verb == "destroy" {
				w.must(changing("apply")...)
			}

			out, err := w.run(changing(c.verb)...)

			require.Error(t, err, out)
			assert.Regexp(t, c.server, out)
			assert.Regexp(t, c.database, out)
			assert.Equal(t, both(name), w.must("state", "list"))
		})
	}
}

func TestAnOutageShowsInTheTimeout(t *testing.T) {
	c := &cloud{fault: func(route string, n int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if route != create && n > 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			serve(w, r)
		}
	}}
	out, err := newWorkspace(t, c, resources("fine", "5s", 1, "server", "database")).run(changing("apply")...)

	require.Error(t, err, out)
	assert.Regexp(t, `timeout while waiting for state to become 'available' \(last state: 'creating'.*GET /servers/id\d: 503`, out)
	assert.Regexp(t, `wanted available, last state creating: waiting for capacity: last error: GET /databases: 503`, out)
}

func TestOneBadCallFailsNoWait(t *testing.T) {
	for name, f := range map[string]fault{
		"a list is reset": onCall(list, 3, reset), "a list hangs": onCall(list, 3, hang), "a create's reply is lost": onCall(create, 3, reset),
	} {
		t.Run(name, func(t *testing.T) {
			c := &cloud{fault: f}
			assert.Contains(t, newWorkspace(t, c, resources("fine", "2m", 10, "database")).must(changing("apply")...), "10 added")
			c.look(func() { assert.Len(t, c.objects, 10) })
		})
	}
}

func TestABodyThatBreaksOffAbortsNoDestroy(t *testing.T) {
	var destroying atomic.Bool
	c := &cloud{fault: func(route string, _ int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if route == read && destroying.Swap(false) {
			w.Header().Set("Content-Length", "100")
			_, _ = w.Write([]byte("{"))
			return
		}
		serve(w, r)
	}}
	w := newWorkspace(t, c, resources("fine", "2m", 1, "server"))
	w.must(changing("apply")...)
	destroying.Store(true)

	assert.Contains(t, w.must(changing("destroy")...), "1 destroyed")
	assert.False(t, destroying.Load())
}

func TestABadIDFailsOnlyItsOwnWait(t *testing.T) {
	w := newWorkspace(t, &cloud{}, resources("fine", "2m", 9, "database")+resources("garbled", "2m", 1, "database"))

	out, err := w.run(changing("apply")...)

	require.Error(t, err, out)
	assert.Equal(t, 9, strings.Count(out, "Creation complete"), out)
	assert.Contains(t, out, "400 Bad Request")
}

func TestRetryAfterIsObeyed(t *testing.T) {
	for name, c := range map[string]struct {
		status int
		header func(now time.Time) string
	}{
		"seconds, on a 429": {http.StatusTooManyRequests, func(time.Time) string { return "2" }},
		"a date, on a 503":  {http.StatusServiceUnavailable, func(now time.Time) string { return now.Add(2 * time.Second).Format(http.TimeFormat) }},
	} {
		t.Run(name, func(t *testing.T) {
			cloud := &cloud{fault: onCall(list, 2, func(w http.ResponseWriter, _ *http.Request, _ http.HandlerFunc) {
				now := time.Now().Add(-time.Hour).UTC() // by the cloud's clock
				w.Header().Set("Date", now.Format(http.TimeFormat))
				w.Header().Set("Retry-After", c.header(now))
				w.WriteHeader(c.status)
			})}
			newWorkspace(t, cloud, resources("fine", "2m", 3, "database")).must(changing("apply")...)
			cloud.look(func() { assert.GreaterOrEqual(t, cloud.calls[list][2].Sub(cloud.calls[list][1]), 2*time.Second) })
		})
	}
}

func TestAnInterruptLosesNothing(t *testing.T) {
	t.Run("during the wait", func(t *testing.T) {
		c := &cloud{}
		w := newWorkspace(t, c, resources("stuck", "24h", 1, "server", "database"))
		out := w.interruptWhen(c, func() bool { return len(c.objects) == 2 && c.objects["id1"].reads > 3 && c.objects["id2"].reads > 3 })()
		assert.Regexp(t, `waiting for database id\d: context canceled after`, out)
		assert.Equal(t, both("stuck"), w.must("state", "list"))
	})
	t.Run("during the create call", func(t *testing.T) {
		reply := make(chan struct{})
		c := &cloud{fault: func(_ string, _ int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			serve(w, r) // into the buffer
			<-reply
		}}
		w := newWorkspace(t, c, resources("stuck", "24h", 1, "server", "database"))
		finish := w.interruptWhen(c, func() bool { return len(c.objects) == 2 })
		time.AfterFunc(time.Second, func() { close(reply) })
		finish()
		assert.Equal(t, both("stuck"), w.must("state", "list"))
	})
	t.Run("while the quota is spent", func(t *testing.T) {
		var interrupted atomic.Bool
		c := &cloud{fault: func(route string, n int, w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			if route == create && n > 3 && !interrupted.Load() {
				w.Header().Set("Retry-After", "4")
				w.WriteHeader(http.StatusTooManyRequests)
				return
			}
			serve(w, r)
		}}
		w := newWorkspace(t, c, resources("stuck", "24h", 10, "server"))
		finish := w.interruptWhen(c, func() bool { return len(c.calls[create]) >= 10 })
		time.AfterFunc(2*time.Second, func() { interrupted.Store(true) }) // the quota is back before the retries are due
		finish()
		c.look(func() { assert.Len(t, c.objects, 3, "nothing is created after the interrupt") })
		assert.Len(t, strings.Fields(w.must("state", "list")), 3)
	})
	for _, refresh := range []string{"-refresh=true", "-refresh=false"} {
		t.Run("before the object is visible, then destroy "+refresh, func(t *testing.T) {
			c := &cloud{hidden: true}
			w := newWorkspace(t, c, resources("fine", "24h", 1, "server", "database"))
			w.interruptWhen(c, func() bool { return len(c.calls[read]) > 0 && len(c.calls[list]) > 0 })()

			var before int
			c.look(func() { before = c.replies["missing"] })
			go func() {
				_ = wait.For(t.Context(), wait.Policy{Interval: 10 * time.Millisecond}, func(context.Context) (shown bool, _ error) {
					c.look(func() { c.hidden = c.replies["missing"] < before+6; shown = !c.hidden })
					return shown, nil
				})
			}()
			assert.Contains(t, w.must(changing("destroy", refresh)...), "2 destroyed")
			c.look(func() { assert.Empty(t, c.objects) })
		})
	}
}

func TestBatchSavesStatusCalls(t *testing.T) {
	statusCalls := func(kind string, parallelism int) (n int) {
		c := &cloud{startup: 4 * time.Second}
		w := newWorkspace(t, c, resources("fine", "2m", 50, kind))
		assert.Contains(t, w.must(changing("apply", fmt.Sprint("-parallelism=", parallelism))...), "50 added")
		c.look(func() { n = len(c.calls[read]) + len(c.calls[list]) })
		return n
	}
	separate, ten, fifty := statusCalls("server", 10), statusCalls("database", 10), statusCalls("database", 50)

	t.Logf("%d status calls without Batch; with it, %d at a parallelism of 10 and %d at 50", separate, ten, fifty)
	assert.GreaterOrEqual(t, separate, 5*ten)
	assert.GreaterOrEqual(t, separate, 10*fifty)
}

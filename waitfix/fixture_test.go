package main

import (
	"bytes"
	"go/format"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/txtar"
)

const (
	k8s = `"` + original.Kubernetes + `"`
	sdk = `"` + original.Retry + `"`
	lib = `"` + original.Replacement + `"`
	bom = "\uFEFF"

	simple = "package m\n\nimport " + k8s + "\n\nvar b = wait.Backoff{}\n"
	moved  = "package m\n\nimport " + lib + "\n\nvar b = wait.Backoff{}\n"
)

// clone returns the folder of wait.
func clone(t testing.TB) string {
	dir, err := filepath.Abs("..")
	require.NoError(t, err)
	return dir
}

// A fixture is a module in a temporary folder.
type fixture struct {
	testing.TB
	dir string
	cwd string // where waitfix runs, from dir
}

func newFixture(t testing.TB, archive string) fixture {
	files, err := txtar.FS(txtar.Parse([]byte(archive)))
	require.NoError(t, err)
	f := fixture{TB: t, dir: t.TempDir()}
	require.NoError(t, os.CopyFS(f.dir, files))
	return f
}

// realFixture returns a module from testdata, whose dependencies are the real ones.
func realFixture(t *testing.T, name string) fixture {
	archive, err := os.ReadFile(filepath.Join("testdata", name+".txtar"))
	require.NoError(t, err)
	f := newFixture(t, string(archive))
	f.goCommand("mod", "tidy")
	return f
}

func stubbed(t testing.TB, files string) fixture { return newFixture(t, stubs+files) }

// stubs stand in for the originals where a test needs only some of their types,
// or an old go line, which the real ones would raise.
const stubs = `
-- go.mod --
module example.com/m

go 1.25

require (
	example.com/dep v0.0.0
	github.com/hashicorp/terraform-plugin-sdk/v2 v2.0.0
	k8s.io/apimachinery v0.0.0
)

replace (
	example.com/dep => ./_dep
	github.com/hashicorp/terraform-plugin-sdk/v2 => ./_sdk
	k8s.io/apimachinery => ./_k8s
)
-- _k8s/go.mod --
module k8s.io/apimachinery
-- _k8s/pkg/util/wait/wait.go --
package wait

import "time"

type Backoff struct {
	Duration       time.Duration
	Factor, Jitter float64
	Steps          int
	Cap            time.Duration
}

type ConditionFunc func() (bool, error)

var ErrWaitTimeout error

func ExponentialBackoff(Backoff, ConditionFunc) error { return nil }
func Jitter(d time.Duration, _ float64) time.Duration { return d }
func WaitFor()                                        {}
-- _sdk/go.mod --
module github.com/hashicorp/terraform-plugin-sdk/v2
-- _sdk/helper/retry/retry.go --
package retry

import "time"

type StateRefreshFunc func() (interface{}, string, error)

type StateChangeConf struct {
	Delay                                     time.Duration
	Pending                                   []string
	Refresh                                   StateRefreshFunc
	Target                                    []string
	Timeout, MinTimeout, PollInterval         time.Duration
	NotFoundChecks, ContinuousTargetOccurence int
}

func (*StateChangeConf) WaitForState() (interface{}, error) { return nil, nil }

type RetryError struct {
	Err       error
	Retryable bool
}

type RetryFunc func() *RetryError

func RetryableError(error) *RetryError { return nil }
-- _dep/go.mod --
module example.com/dep
-- _dep/dep.go --
package dep

import (
	"github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry"
	"k8s.io/apimachinery/pkg/util/wait"
)

type Options struct{ Backoff *wait.Backoff }

type Pacer interface{ Pace() wait.Backoff }

func Load() (wait.Backoff, error)  { return wait.Backoff{}, nil }
func All(...wait.Backoff)          {}
func Until(wait.ConditionFunc)     {}
func Await(*retry.StateChangeConf) {}
func Retry(retry.RetryFunc) error  { return nil }
func Find() error                  { return wait.ErrWaitTimeout }
`

func (f fixture) path(name string) string { return filepath.Join(f.dir, name) }

func (f fixture) read(name string) string {
	data, err := os.ReadFile(f.path(name))
	require.NoError(f, err)
	return string(data)
}

func (f fixture) write(name, text string) {
	require.NoError(f, os.MkdirAll(filepath.Dir(f.path(name)), 0o777))
	require.NoError(f, os.WriteFile(f.path(name), []byte(text), 0o666))
}

// snapshot returns every file and folder, by name.
func (f fixture) snapshot() map[string]string {
	files := map[string]string{}
	require.NoError(f, fs.WalkDir(os.DirFS(f.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		files[name] = ""
		if err == nil && entry.Type().IsRegular() {
			files[name] = f.read(name)
		}
		return err
	}))
	return files
}

func (f fixture) goCommand(args ...string) string {
	f.Helper()
	cmd := exec.CommandContext(f.Context(), "go", args...)
	cmd.Dir = f.dir
	out, err := cmd.CombinedOutput()
	require.NoError(f, err, "go %v: %s", args, out)
	return string(out)
}

func (f fixture) run(args ...string) (status int, stdout, stderr string) {
	var out, errs bytes.Buffer
	status = run(f.Context(), f.path(f.cwd), append([]string{"-replace", clone(f)}, args...), &out, &errs)
	return status, out.String(), errs.String()
}

// migrate runs waitfix, checks that a second run changes nothing, and returns the report.
func (f fixture) migrate(args ...string) string {
	f.Helper()
	before := f.snapshot()
	status, report, stderr := f.run(args...)
	require.Zero(f, status, stderr)

	after := f.snapshot()
	for name, text := range after {
		isOwnSource := strings.HasSuffix(name, ".go") && !strings.Contains(name, "vendor/")
		if isOwnSource && text != before[name] {
			text = strings.TrimPrefix(strings.ReplaceAll(text, "\r\n", "\n"), bom)
			formatted, err := format.Source([]byte(text))
			require.NoError(f, err)
			assert.Equal(f, string(formatted), text, "gofmt of %s", name)
		}
	}
	status, second, stderr := f.run(args...)
	require.Zero(f, status, stderr)
	assert.Contains(f, second, "0 files moved")
	assert.Equal(f, after, f.snapshot(), "the second run")
	return report
}

// refuse runs waitfix, which must fail and change nothing, and returns what it said.
func (f fixture) refuse(args ...string) string {
	f.Helper()
	before := f.snapshot()
	status, _, stderr := f.run(args...)
	assert.Equal(f, 1, status)
	assert.Equal(f, before, f.snapshot())
	assert.Contains(f, stderr, "no file was changed")
	return stderr
}

package main

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

func TestDiffWritesNothing(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple)
	before := f.snapshot()

	status, stdout, stderr := f.run("-diff")

	assert.Zero(t, status)
	assert.Equal(t, before, f.snapshot())
	assert.Contains(t, stdout, "--- a/a.go\n+++ b/a.go\n@@ -1,5 +1,5 @@\n package m\n \n-import "+k8s+"\n+import "+lib+"\n")
	assert.Contains(t, stdout, "+++ b/go.mod\n")
	assert.Contains(t, stderr, "1 file to move, 0 sites left on the originals, 0 warnings\n")
}

func TestDiffWritesNothingUnderModMod(t *testing.T) {
	t.Setenv("GOFLAGS", "-mod=mod")
	f := stubbed(t, "-- a.go --\n"+simple)
	before := f.snapshot()

	status, stdout, stderr := f.run("-diff")

	assert.Zero(t, status, stderr)
	assert.Equal(t, before, f.snapshot())
	assert.Contains(t, stdout, "+++ b/go.mod\n")
}

func TestAFailureChangesNothing(t *testing.T) {
	good := "-- a.go --\n" + simple
	t.Run("no module", func(t *testing.T) { assert.Contains(t, newFixture(t, good).refuse(), "is not in a Go module") })
	t.Run("no such package", func(t *testing.T) { assert.Contains(t, stubbed(t, good).refuse("./nope"), "./nope matches no package") })
	t.Run("no clone", func(t *testing.T) { assert.Contains(t, stubbed(t, good).refuse("-replace", "_dep"), "-replace: ") })
	t.Run("a type error", func(t *testing.T) {
		assert.Contains(t, stubbed(t, good+"var _ int = b\n").refuse(), "the module does not type-check:\n\ta.go:6:13: cannot use b")
	})
	t.Run("the go command fails", func(t *testing.T) {
		t.Setenv("GOPROXY", "off")
		assert.Contains(t, stubbed(t, good+"-- z/z.go --\n//go:build tools\n\npackage z\n\nimport _ \"example.com/missing\"\n").refuse(), "go mod tidy")
	})
	t.Run("the result does not type-check", func(t *testing.T) {
		f := stubbed(t, good+"-- _clone/go.mod --\nmodule "+original.Replacement+"\n-- _clone/wait.go --\npackage wait\n")
		assert.Contains(t, f.refuse("-replace", "_clone"), "the result would not type-check")
	})
	t.Run("halfway through writing", func(t *testing.T) {
		f := stubbed(t, good+"-- z/z.go --\n"+simple)
		f.goCommand("mod", "tidy")
		f.goCommand("mod", "vendor")
		want := f.snapshot()
		want["z/z.go"] += "// saved meanwhile\n"
		var stderr bytes.Buffer
		editor := writerFunc(func(p []byte) {
			stderr.Write(p)
			if bytes.Contains(p, []byte("writing")) {
				f.write("z/z.go", want["z/z.go"])
			}
		})

		assert.Equal(t, 1, run(t.Context(), f.dir, []string{"-replace", clone(t)}, editor, editor))

		assert.Contains(t, stderr.String(), "z/z.go has changed while waitfix was running")
		assert.Equal(t, want, f.snapshot())
	})
	t.Run("an interrupt while writing", func(t *testing.T) {
		f := stubbed(t, good)
		want := f.snapshot()
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		var stderr bytes.Buffer
		user := writerFunc(func(p []byte) {
			stderr.Write(p)
			if bytes.Contains(p, []byte("writing")) {
				interrupt()
			}
		})

		assert.Equal(t, 1, run(ctx, f.dir, []string{"-replace", clone(t)}, user, user))

		assert.Contains(t, stderr.String(), "writing\nwaitfix: interrupted\nwaitfix: no file was changed\n")
		assert.Equal(t, want, f.snapshot())
	})
	t.Run("a go.mod that does not parse", func(t *testing.T) {
		f := stubbed(t, good)
		f.write("go.mod", f.read("go.mod")+"<<<<<<< HEAD\n")
		assert.Contains(t, f.refuse(), "go.mod:16: unknown directive: <<<<<<<")
	})
	t.Run("a bad flag", func(t *testing.T) {
		status, _, stderr := stubbed(t, good).run("-w")
		assert.Equal(t, 2, status)
		assert.Contains(t, stderr, "usage: waitfix")
	})
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

// BenchmarkModule reports a run's time over that of loading the same packages.
// Each has a module of its own, so that neither finds it in the build cache.
func BenchmarkModule(b *testing.B) {
	generate := func(files int) fixture {
		f := stubbed(b, "")
		for i := range files {
			f.write(fmt.Sprintf("p%d/f%d.go", i/20, i), fmt.Sprintf(`package p

import (
	"fmt"

	"example.com/dep"
	%s
)

func f%d(b wait.Backoff) error {
	dep.Until(nil)
	if err := wait.ExponentialBackoff(b, func() (bool, error) { return true, nil }); err == wait.ErrWaitTimeout {
		return fmt.Errorf("%%d: %%w", %d, err)
	}
	return nil
}
`, k8s, i, time.Now().UnixNano()))
		}
		return f
	}
	for _, files := range []int{200, 2000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			var loading, running time.Duration
			for b.Loop() {
				loaded := generate(files)
				migrated := generate(files)
				start := time.Now()
				_, err := packages.Load(&packages.Config{Dir: loaded.dir, Tests: true, Mode: packages.LoadSyntax}, "./...")
				require.NoError(b, err)
				loading += time.Since(start)
				start = time.Now()
				status, report, stderr := migrated.run()
				running += time.Since(start)
				require.Zero(b, status, stderr)
				require.Contains(b, report, fmt.Sprint(files, " files moved"))
			}
			b.ReportMetric(running.Seconds()/float64(b.N), "s/run")
			b.ReportMetric(float64(running)/float64(loading), "loads/run")
		})
	}
}

package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

const (
	k8s = `"` + kubernetesPath + `"`
	sdk = `"` + retryPath + `"`
	lib = `"` + waitPath + `"`

	simple = "package m\n\nimport " + k8s + "\n\nvar b = wait.Backoff{}\n"
	moved  = "package m\n\nimport " + lib + "\n\nvar b = wait.Backoff{}\n"
)

func stubbed(t testing.TB, files string) fixture { return newFixture(t, stubs+files) }

// Each case is a package of its own, and a line of it before and after.
func TestWhatCrossesToADependency(t *testing.T) {
	cases := [][2]string{
		{"func f(b *wait.Backoff) { _ = dep.Options{Backoff: b} }", "func f(b *wait.Backoff) { _ = dep.Options{Backoff: (*kwait.Backoff)(b)} }"},
		{"func f(b wait.Backoff) { dep.All(b, wait.Backoff{}) }", "func f(b wait.Backoff) { dep.All(kwait.Backoff(b), kwait.Backoff{}) }"},
		{"func f(bs []wait.Backoff) { dep.All(append(bs, bs[0])...) }", "func f(bs []kwait.Backoff) { dep.All(append(bs, bs[0])...) }"},
		{"func f() (wait.Backoff, error) { return dep.Load() }", "func f() (kwait.Backoff, error) { return dep.Load() }"},
		{"func f(c wait.ConditionFunc) { dep.Until(c) }", "func f(c wait.ConditionFunc) { dep.Until(kwait.ConditionFunc(c)) }"},
		{"func f(c chan wait.Backoff, o dep.Options) { c <- *o.Backoff }", "func f(c chan wait.Backoff, o dep.Options) { c <- wait.Backoff(*o.Backoff) }"},
		{"var m = map[string]*wait.Backoff{\"\": dep.Options{}.Backoff, \"a\": {}}", "var m = map[string]*wait.Backoff{\"\": (*wait.Backoff)(dep.Options{}.Backoff), \"a\": {}}"},
		{"type p struct{}\n\nfunc (p) Pace() wait.Backoff { return wait.Backoff{} }\n\nvar _ dep.Pacer = p{}", "func (p) Pace() kwait.Backoff { return kwait.Backoff{} }"},
		{"type b = wait.Backoff\n\nvar _ func(...b) = dep.All", "type b = kwait.Backoff"},
		{"func f(v any) {\n\tswitch b := v.(type) {\n\tcase wait.Backoff:\n\t\tdep.All(b)\n\t}\n}", "dep.All(kwait.Backoff(b))"},
		{"func f(all func(func(wait.Backoff) bool)) {\n\tfor b := range all {\n\t\tdep.All(b)\n\t}\n}", "dep.All(kwait.Backoff(b))"},
		{"func id[T any](v T) T { return v }\n\nvar _ = wait.ExponentialBackoff(id(*dep.Options{}.Backoff), nil)", "wait.ExponentialBackoff(wait.Backoff(id(*dep.Options{}.Backoff)), nil)"},
		{"type c struct{ b wait.Backoff }\n\ntype p *c\n\nfunc f(p p) { dep.All(p.b) }", "dep.All(kwait.Backoff(p.b))"},
		{
			"func late(err error) bool { return err != wait.ErrWaitTimeout }\n\nvar _ = late(dep.Find()) || late(wait.ExponentialBackoff(wait.Backoff{}, nil))",
			"(err != kwait.ErrWaitTimeout && err != wait.ErrWaitTimeout)",
		},
		{"func f() { wait.WaitFor(); dep.All() }", "kwait.WaitFor()"},
		{"var c = &retry.StateChangeConf{}\n\nfunc f() { dep.Await(c) }", "var c = &retry.StateChangeConf{}"},
		{"var _ = dep.Retry(func() *retry.RetryError { return retry.RetryableError(nil) })", "func() *retry.RetryError { return retry.RetryableError(nil) }"},
		{"var _, _ = retry.StateChangeConf{1, nil, nil, nil, 2, 3, 4, 5, 6}, dep.All", "wait.StateChangeConf{Delay: 1, Pending: nil, Refresh: nil, Target: nil, Timeout: 2,"},
		{"type mine retry.StateChangeConf\n\nvar _, _ = retry.StateChangeConf(mine{}), dep.All", "wait.StateChangeConf(mine{})"},
	}
	f := stubbed(t, "")
	for i, c := range cases {
		imports := k8s + "\n"
		if strings.Contains(c[0], "retry.") {
			imports = sdk + "\n" + imports
		}
		// The last line makes every file need wait, so that what stays shows by its name.
		f.write(fmt.Sprint("p", i, "/p.go"), "package p\n\nimport (\n\"example.com/dep\"\n"+imports+")\n\n"+c[0]+"\n\nvar _ = wait.Jitter\n")
	}

	report := f.migrate()

	for i, c := range cases {
		assert.Contains(t, f.read(fmt.Sprint("p", i, "/p.go")), c[1])
	}
	assert.Contains(t, report, "left: WaitFor: wait has no WaitFor")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const text = "package m\n\nimport (\n\t\"fmt\"\n\n\t\"example.com/dep\"\n\t" + k8s + "\n)\n\n// Größe.\nvar _ = fmt.Sprint(\"é\", `a\nb`, wait.Backoff{}, dep.All)\n"
	want := strings.Replace(text, k8s, lib, 1)
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	f := stubbed(t, "")
	variants := map[string]func(string) string{
		"crlf": crlf, "bom": func(s string) string { return "\uFEFF" + s }, "both": func(s string) string { return "\uFEFF" + crlf(s) },
	}
	for name, save := range variants {
		f.write(name+".go", save(text))
	}
	f.write("no final newline.go", strings.TrimSpace(text))
	f.write("go.mod", crlf(f.read("go.mod")))
	require.NoError(t, os.Chmod(f.path("crlf.go"), 0o750))

	f.migrate()

	for name, save := range variants {
		assert.Equal(t, save(want), f.read(name+".go"))
	}
	assert.Equal(t, want, f.read("no final newline.go"))
	assert.Equal(t, strings.Count(f.read("go.mod"), "\n"), strings.Count(f.read("go.mod"), "\r\n"))
	info, err := os.Stat(f.path("crlf.go"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o750, info.Mode().Perm())
}

func TestFilesOutsideTheDefaultBuild(t *testing.T) {
	f := stubbed(t, "")
	header := map[string]string{
		"a/a_windows.go": "", "a/a_linux.go": "", "a/a_other.go": "//go:build !linux && !windows\n\n",
		"b/b.go": "//go:build (integration || e2e) && !race\n\n", "c/c.go": "//go:build !cgo\n\n",
	}
	for name, line := range header {
		f.write(name, line+simple)
	}
	f.write("a/a.go", "package m\n\nimport \"example.com/dep\"\n\nfunc init() { dep.All(b) }\n")
	f.write("a/gen.go", "//go:build ignore\n\npackage main\n\nimport "+k8s+"\n\nfunc main() { wait.Jitter(1, 1) }\n")
	f.write("d/cgo.go", "package m\n\n// int one() { return 1; }\nimport \"C\"\nimport "+k8s+"\n\nvar _, b = C.one(), wait.Backoff{}\n")
	f.write("e/broken.go", "//go:build broken\n\n"+simple+"var _ int = b\n")

	report := f.migrate()

	for name, line := range header {
		assert.Equal(t, line+moved, f.read(name))
	}
	assert.Contains(t, f.read("a/a.go"), "dep.All(kwait.Backoff(b))")
	assert.Contains(t, f.read("a/gen.go"), lib)
	assert.Contains(t, f.read("d/cgo.go"), "import "+lib+"\n\nvar _, b = C.one(), wait.Backoff{}\n")
	assert.Contains(t, report, "e/broken.go:1: warning: this file is in no build that type-checks")
}

func TestANameThatIsTaken(t *testing.T) {
	f := stubbed(t, "-- a.go --\npackage m\n\nimport "+sdk+"\n\nvar _ retry.RetryFunc\n"+
		"-- b_test.go --\npackage m\n\nfunc wait() {}\n"+
		"-- half/half.go --\npackage m\n\nimport (\n\tw "+lib+"\n\t"+k8s+"\n)\n\nvar _, _ = w.Sleep, wait.Jitter\n")
	f.write("go.mod", f.read("go.mod")+"require "+waitPath+" v0.0.0\n")
	clone, err := os.Getwd()
	require.NoError(t, err)
	f.goCommand("mod", "edit", "-replace", waitPath+"="+clone+"/..")
	f.goCommand("mod", "tidy")

	f.migrate()

	assert.Equal(t, "package m\n\nimport retry "+lib+"\n\nvar _ retry.RetryFunc\n", f.read("a.go"))
	assert.Equal(t, "package m\n\nimport (\n\tw "+lib+"\n)\n\nvar _, _ = w.Sleep, w.Jitter\n", f.read("half/half.go"))
}

func TestOnlyTheNamedPackagesChange(t *testing.T) {
	user := "package b\n\nimport (\n\"example.com/m/a\"\n" + k8s + "\n)\n\nvar _ wait.Backoff = a.Used\n"
	f := stubbed(t, "-- a/a.go --\npackage a\n\nimport "+k8s+"\n\nvar Used, unused = wait.Backoff{}, wait.Backoff{}\n-- b/b.go --\n"+user)

	f.migrate("./a/...")

	assert.Contains(t, f.read("a/a.go"), "kwait.Backoff{}, wait.Backoff{}")
	assert.Equal(t, user, f.read("b/b.go"))
}

func TestAGoLineThatRises(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple+"-- b.go --\npackage m\n\nimport \"fmt\"\n\nfunc fail(text string) error { return fmt.Errorf(text) }\n"+
		"-- c.go --\npackage m\n\nimport (\n\t\"fmt\"\n\n\t"+k8s+"\n)\n\nfunc f(s string) { wait.Jitter(1, 1); fmt.Printf(s) }\n")
	f.goCommand("mod", "edit", "-go=1.21.5")
	f.goCommand("vet", "./...")

	report := f.migrate()

	assert.Contains(t, f.read("go.mod"), "\ngodebug default=go1.21\n")
	assert.Contains(t, report, "the go line rises from 1.21 to 1.25")
	assert.Contains(t, report, `"godebug default=go1.21" keeps the old GODEBUG defaults`)
	f.goCommand("vet", "./...")
}

func TestVendor(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple)
	f.goCommand("mod", "tidy")
	f.goCommand("mod", "vendor")

	f.migrate()

	assert.FileExists(t, f.path("vendor/"+waitPath+"/backoff.go"))
	assert.NoDirExists(t, f.path("vendor/k8s.io"))
	assert.NotContains(t, f.read("go.mod"), "godebug")
	f.goCommand("vet", "-mod=vendor", "./...")
}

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

func TestARelativeCloneIsSpelledForEachModule(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple+"-- _clone/go.mod --\nmodule "+waitPath+"\n-- _clone/wait.go --\npackage wait\n\ntype Backoff struct{}\n"+
		"-- child/go.mod --\nmodule example.com/child\n\ngo 1.25\n\nreplace example.com/m => ../\n\nreplace k8s.io/apimachinery => ../_k8s\n"+
		"-- child/child.go --\npackage child\n\nimport _ \"example.com/m\"\n")
	f.goCommand("mod", "tidy")
	f.goCommand("-C", "child", "mod", "tidy")

	f.migrate("-replace", "_clone")

	assert.Contains(t, f.read("go.mod"), waitPath+" => ./_clone\n")
	assert.Contains(t, f.read("child/go.mod"), waitPath+" => ../_clone\n")
	f.goCommand("-C", "child", "vet", "./...")
}

func TestAWorkspaceSavedOnWindows(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple)
	f.goCommand("mod", "edit", "-go=1.23")
	f.write("go.work", "// Größe.\r\ngo 1.23\r\n\r\nuse \".\" // this one\r\n")

	f.migrate()

	assert.Equal(t, "// Größe.\r\ngo 1.25\r\n\r\nuse . // this one\r\n\r\ngodebug default=go1.23\r\n", f.read("go.work"))
	f.goCommand("vet", "./...")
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
		f := stubbed(t, good+"-- _clone/go.mod --\nmodule "+waitPath+"\n-- _clone/wait.go --\npackage wait\n")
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
		clone, err := os.Getwd()
		require.NoError(t, err)

		assert.Equal(t, 1, run(t.Context(), f.dir, []string{"-replace", clone + "/.."}, editor, editor))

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
		clone, err := os.Getwd()
		require.NoError(t, err)

		assert.Equal(t, 1, run(ctx, f.dir, []string{"-replace", clone + "/.."}, user, user))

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

func (f writerFunc) Write(p []byte) (int, error) { f(p); return len(p), nil }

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
	dep.All(b)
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
				loaded, migrated := generate(files), generate(files)
				start := time.Now()
				_, err := packages.Load(&packages.Config{Dir: loaded.dir, Tests: true, Mode: packages.LoadSyntax}, "./...")
				require.NoError(b, err)
				loading, start = loading+time.Since(start), time.Now()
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

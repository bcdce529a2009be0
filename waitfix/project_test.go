package main

import (
	"os"
	"strings"
	"testing"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const text = "package m\n\nimport (\n\t\"fmt\"\n\n\t\"example.com/dep\"\n\t" + k8s + "\n)\n\n// Größe.\nvar _ = fmt.Sprint(\"é\", `a\nb`, wait.Backoff{}, dep.Find)\n"
	want := strings.Replace(text, k8s, lib, 1)
	crlf := func(s string) string { return strings.ReplaceAll(s, "\n", "\r\n") }
	cases := []struct{ file, before, after string }{
		{"crlf.go", crlf(text), crlf(want)},
		{"bom.go", bom + text, bom + want},
		{"both.go", bom + crlf(text), bom + crlf(want)},
		{"no final newline.go", strings.TrimSpace(text), want},
	}
	f := stubbed(t, "")
	for _, c := range cases {
		f.write(c.file, c.before)
	}
	f.write("go.mod", crlf(f.read("go.mod")))
	require.NoError(t, os.Chmod(f.path("crlf.go"), 0o750))

	f.migrate()

	for _, c := range cases {
		t.Run(c.file, func(t *testing.T) { assert.Equal(t, c.after, f.read(c.file)) })
	}
	assert.Equal(t, strings.Count(f.read("go.mod"), "\n"), strings.Count(f.read("go.mod"), "\r\n"))
	info, err := os.Stat(f.path("crlf.go"))
	require.NoError(t, err)
	assert.EqualValues(t, 0o750, info.Mode().Perm())
}

func TestFilesOutsideTheDefaultBuild(t *testing.T) {
	f := stubbed(t, "")
	cases := []struct{ file, header string }{
		{"a/a_windows.go", ""},
		{"a/a_linux.go", ""},
		{"a/a_other.go", "//go:build !linux && !windows\n\n"},
		{"b/b.go", "//go:build (integration || e2e) && !race\n\n"},
		{"c/c.go", "//go:build !cgo\n\n"},
	}
	for _, c := range cases {
		f.write(c.file, c.header+simple)
	}
	f.write("a/a.go", "package m\n\nimport "+k8s+"\n\nfunc init() { wait.ExponentialBackoff(b, nil) }\n")
	f.write("a/gen.go", "//go:build ignore\n\npackage main\n\nimport "+k8s+"\n\nfunc main() { wait.Jitter(1, 1) }\n")
	f.write("d/cgo.go", "package m\n\n// int one() { return 1; }\nimport \"C\"\nimport "+k8s+"\n\nvar _, b = C.one(), wait.Backoff{}\n")
	f.write("e/broken.go", "//go:build broken\n\n"+simple+"var _ int = b\n")

	report := f.migrate()

	for _, c := range cases {
		t.Run(c.file, func(t *testing.T) { assert.Equal(t, c.header+moved, f.read(c.file)) })
	}
	assert.Contains(t, f.read("a/a.go"), lib)
	assert.Contains(t, report, "a/gen.go:1: warning: this file is in no build that type-checks")
	assert.Contains(t, f.read("d/cgo.go"), "import "+lib+"\n\nvar _, b = C.one(), wait.Backoff{}\n")
	assert.Contains(t, report, "e/broken.go:1: warning: this file is in no build that type-checks")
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
	assert.Contains(t, report, `"go vet -printf -fix ./..." mends such calls`)
	f.goCommand("vet", "-printf", "-fix", "./...")
	assert.Contains(t, f.read("b.go"), `fmt.Errorf("%s", text)`)
	f.goCommand("vet", "./...")
}

func TestVendor(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple)
	f.goCommand("mod", "tidy")
	f.goCommand("mod", "vendor")

	f.migrate()

	assert.DirExists(t, f.path("vendor/"+original.Replacement))
	assert.NoDirExists(t, f.path("vendor/k8s.io"))
	assert.NotContains(t, f.read("go.mod"), "godebug")
	f.goCommand("vet", "-mod=vendor", "./...")
}

func TestVendorFromBeforeGoLines(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple)
	f.goCommand("mod", "tidy")
	f.goCommand("mod", "vendor")
	f.goCommand("mod", "edit", "-go=none")
	f.write("vendor/modules.txt", "# k8s.io/apimachinery v0.0.0 => ./_k8s\n"+original.Kubernetes+"\n")

	f.migrate()

	f.goCommand("vet", "-mod=vendor", "./...")
}

func TestARelativeCloneServesEachModule(t *testing.T) {
	f := stubbed(t, "-- a.go --\n"+simple+"-- _clone/go.mod --\nmodule "+original.Replacement+"\n-- _clone/wait.go --\npackage wait\n\ntype Backoff struct{}\n"+
		"-- child/go.mod --\nmodule example.com/child\n\ngo 1.25\n\nreplace example.com/m => ../\n\nreplace k8s.io/apimachinery => ../_k8s\n"+
		"-- child/child.go --\npackage child\n\nimport _ \"example.com/m\"\n")
	f.goCommand("mod", "tidy")
	f.goCommand("-C", "child", "mod", "tidy")

	f.migrate("-replace", "_clone")

	assert.Contains(t, f.read("go.mod"), original.Replacement+" => "+f.path("_clone")+"\n")
	assert.Contains(t, f.read("child/go.mod"), original.Replacement+" => "+f.path("_clone")+"\n")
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

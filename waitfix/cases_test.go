package main

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/txtar"
)

// TestCases runs each archive in testdata/cases. An archive is a small project
// on the real originals, with tests of its own that must pass before and after
// the move. Its comment says what it is about, and has lines of these kinds:
//
//	setup: ARGS        run the go command first, once the modules are tidy
//	write: FILE TEXT   then add a line to a file
//	link: NAME TARGET  make a symbolic link
//	env: KEY=VALUE     set a variable for waitfix
//	dir: DIR           run waitfix there
//	args: ARGS         pass it these
//	again: ARGS        after the move and the tests, run it with these and test again
//	refuses: TEXT      it must exit 1, change nothing and say this
//	says: TEXT         its reports must have this
//	omits: TEXT        its reports must not
//	has: FILE TEXT     afterwards, the file must have this
//	lacks: FILE TEXT   the file must not
//	keeps: FILE        the file must be unchanged
//	tags: TAGS         build the tests with these
//	broken: DIR        that module does not build
//	untidy: DIR        that module builds only in its workspace
//
// Without a go.mod at the top, an archive gets the one in testdata/base.txtar.
// A file whose name ends in ".after" gets its real name once the move is done.
// $CLONE stands for the folder of wait.
func TestCases(t *testing.T) {
	paths, err := filepath.Glob(filepath.Join("testdata", "cases", "*.txtar"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) { runCase(t, readCase(t, path)) })
	}
}

type testCase struct {
	archive *txtar.Archive
	lines   map[string][]string
}

func readCase(t *testing.T, path string) testCase {
	archive, err := txtar.ParseFile(path)
	require.NoError(t, err)
	marksTheTop := func(f txtar.File) bool { return slices.Contains([]string{"go.mod", "go.work", ".git/HEAD"}, f.Name) }
	if !slices.ContainsFunc(archive.Files, marksTheTop) {
		base, err := txtar.ParseFile(filepath.Join("testdata", "base.txtar"))
		require.NoError(t, err)
		archive.Files = append(archive.Files, base.Files...)
	}
	c := testCase{archive, map[string][]string{}}
	_, lines, _ := strings.Cut(string(archive.Comment), "\n\n")
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		kind, text, _ := strings.Cut(strings.TrimSpace(line), ": ")
		require.Contains(t, strings.Fields("setup write link env dir args again refuses says omits has lacks keeps tags broken untidy"), kind)
		c.lines[kind] = append(c.lines[kind], text)
	}
	return c
}

// pairs returns the lines of a kind, each cut at its first space.
func (c testCase) pairs(kind string) (pairs [][2]string) {
	for _, line := range c.lines[kind] {
		first, rest, _ := strings.Cut(line, " ")
		pairs = append(pairs, [2]string{first, rest})
	}
	return pairs
}

// modules returns the folders of the modules, except the broken ones and those that stand in for dependencies.
func (c testCase) modules() (dirs []string) {
	for _, file := range c.archive.Files {
		dir := filepath.Dir(file.Name)
		exempt := dir[0] == '_' || slices.Contains(c.lines["broken"], dir)
		if filepath.Base(file.Name) == "go.mod" && !exempt {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func (c testCase) tidy(f fixture, flags ...string) {
	for _, dir := range c.modules() {
		if !slices.Contains(c.lines["untidy"], dir) {
			f.goCommand(append([]string{"-C", dir, "mod", "tidy"}, flags...)...)
		}
	}
}

func (c testCase) test(f fixture) {
	var out string
	for _, dir := range c.modules() {
		out += f.goCommand("-C", dir, "test", "-ldflags=-s -w", "-tags="+strings.Join(c.lines["tags"], ","), "./...")
	}
	require.Contains(f, out, "ok ", "the archive has no test")
}

func (c testCase) setUp(t *testing.T) fixture {
	f := newFixture(t, strings.ReplaceAll(string(txtar.Format(c.archive)), "$CLONE", clone(t)))
	for _, link := range c.pairs("link") {
		require.NoError(t, os.Symlink(link[1], f.path(link[0])))
	}
	c.tidy(f)
	for _, args := range c.lines["setup"] {
		f.goCommand(strings.Fields(args)...)
	}
	for _, write := range c.pairs("write") {
		f.write(write[0], f.read(write[0])+write[1]+"\n")
	}
	f.cwd = strings.Join(c.lines["dir"], "")
	return f
}

func runCase(t *testing.T, c testCase) {
	if c.lines["env"] == nil {
		t.Parallel()
	}
	f := c.setUp(t)
	args := strings.Fields(strings.Join(c.lines["args"], " "))
	for _, variable := range c.lines["env"] {
		key, value, _ := strings.Cut(variable, "=")
		t.Setenv(key, value)
	}
	if c.lines["refuses"] != nil {
		message := f.refuse(args...)
		for _, text := range c.lines["refuses"] {
			assert.Contains(t, message, text)
		}
		return
	}
	c.test(f)
	before := f.snapshot()

	report := f.migrate(args...)

	after := f.snapshot()
	for name := range maps.Keys(after) {
		if name, ok := strings.CutSuffix(name, ".after"); ok {
			f.write(name, after[name+".after"])
		}
	}
	c.test(f)
	for _, args := range c.lines["again"] {
		report += f.migrate(strings.Fields(args)...)
		c.test(f)
	}
	t.Log(report)
	c.tidy(f, "-diff")
	for _, text := range c.lines["says"] {
		assert.Contains(t, report, text)
	}
	for _, text := range c.lines["omits"] {
		assert.NotContains(t, report, text)
	}
	for _, has := range c.pairs("has") {
		assert.Contains(t, f.read(has[0]), has[1])
	}
	for _, lacks := range c.pairs("lacks") {
		assert.NotContains(t, f.read(lacks[0]), lacks[1])
	}
	for _, name := range c.lines["keeps"] {
		assert.Equal(t, before[name], f.read(name))
	}
}

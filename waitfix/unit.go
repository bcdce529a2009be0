package main

import (
	"fmt"
	"go/version"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// A unit is a go.mod or a go.work. Either one gives a build its dependencies,
// its GODEBUG defaults and its vendor folder.
type unit struct {
	file, dir string
	path      string // of the module; "" for a workspace

	goVersion, toolchain string // such as "go1.21.5"
	hasGoLine            bool
	hasDefault           bool // it has a "godebug default" line
	requires             map[string]string
	ignores              []string
	uses, replacements   []string // the folders that its use and replace lines name
}

func (u *unit) isWorkspace() bool { return u.path == "" }

func (u *unit) sumFile() string { return strings.TrimSuffix(u.file, ".mod") + ".sum" }

func (u *unit) linksTo(other *unit) bool {
	return !other.isWorkspace() && (slices.Contains(u.uses, other.dir) || slices.Contains(u.replacements, other.dir))
}

func readUnit(file string) (*unit, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return parseUnit(file, data)
}

func parseUnit(file string, data []byte) (*unit, error) {
	u := &unit{file: file, dir: filepath.Dir(file), requires: map[string]string{}}
	if filepath.Base(file) != "go.mod" {
		f, err := modfile.ParseWork(file, data, nil)
		if err != nil {
			return nil, err
		}
		for _, use := range f.Use {
			u.uses = append(u.uses, resolve(u.dir, use.Path))
		}
		u.goVersion = "go1.18" // as the go command assumes
		u.readCommonLines(f.Go, f.Toolchain, f.Godebug, f.Replace)
		return u, nil
	}
	f, err := modfile.Parse(file, data, nil)
	if err != nil {
		return nil, err
	}
	if f.Module == nil {
		return nil, fmt.Errorf("%s names no module", file)
	}
	for _, line := range f.Require {
		u.requires[line.Mod.Path] = line.Mod.Version
	}
	for _, line := range f.Ignore {
		u.ignores = append(u.ignores, line.Path)
	}
	u.path, u.goVersion = f.Module.Mod.Path, "go1.16" // as the go command assumes
	u.readCommonLines(f.Go, f.Toolchain, f.Godebug, f.Replace)
	return u, nil
}

func (u *unit) readCommonLines(goLine *modfile.Go, toolchain *modfile.Toolchain, godebug []*modfile.Godebug, replace []*modfile.Replace) {
	if goLine != nil {
		u.goVersion, u.hasGoLine = "go"+goLine.Version, true
	}
	if toolchain != nil {
		u.toolchain = toolchain.Name
	}
	u.hasDefault = slices.ContainsFunc(godebug, func(g *modfile.Godebug) bool { return g.Key == "default" })
	for _, line := range replace {
		if line.New.Version == "" {
			u.replacements = append(u.replacements, resolve(u.dir, line.New.Path))
		}
	}
}

func (u *unit) olderThan(release string) bool { return version.Compare(u.goVersion, release) < 0 }

// skips reports whether the pattern ./... leaves out a folder of the module.
func (u *unit) skips(dir string) bool {
	rel := relative(u.dir, dir)
	return isHidden(filepath.Base(dir)) || slices.ContainsFunc(u.ignores, func(line string) bool {
		path, rooted := strings.CutPrefix(strings.TrimSuffix(line, "/"), "./")
		return rel == path || !rooted && strings.HasSuffix(rel, "/"+path)
	})
}

// isHidden reports whether the go command's patterns skip a file or folder.
func isHidden(name string) bool {
	return name[0] == '_' || name[0] == '.' && name != "." || name == "testdata" || name == "vendor"
}

// absolute returns path as seen from dir.
func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// resolve is like absolute, and also follows the links in the part of path that exists.
func resolve(dir, path string) string {
	path = absolute(dir, path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve("", parent), filepath.Base(path))
	}
	return path
}

func relative(dir, path string) string {
	if rel, err := filepath.Rel(dir, path); err == nil {
		path = rel
	}
	return filepath.ToSlash(path)
}

// within reports whether path is dir or lies under it.
func within(dir, path string) bool { return filepath.IsLocal(relative(dir, path)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

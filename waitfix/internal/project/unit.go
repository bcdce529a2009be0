package project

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
	file     string
	dir      string
	path     string // of the module; "" for a workspace
	required bool   // waitfix runs in it, or one of its packages was named

	goVersion    string // such as "go1.21.5"
	toolchain    string
	hasGoLine    bool
	hasDefault   bool              // it has a "godebug default" line
	requires     map[string]string // versions, by module path
	ignores      []string
	uses         []string // the folders that its use lines name
	replacements []string // the folders that its replace lines name
}

func readUnit(file string) (*unit, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return parseUnit(file, data)
}

func parseUnit(file string, data []byte) (*unit, error) {
	u := &unit{file: file, dir: filepath.Dir(file), toolchain: "none", requires: map[string]string{}}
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
	u.path = f.Module.Mod.Path
	u.goVersion = "go1.16" // as the go command assumes
	u.readCommonLines(f.Go, f.Toolchain, f.Godebug, f.Replace)
	return u, nil
}

func (u *unit) readCommonLines(goLine *modfile.Go, toolchain *modfile.Toolchain, godebug []*modfile.Godebug, replace []*modfile.Replace) {
	if goLine != nil {
		u.goVersion = "go" + goLine.Version
		u.hasGoLine = true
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

func (u *unit) isWorkspace() bool { return u.path == "" }

func (u *unit) sumFile() string { return strings.TrimSuffix(u.file, ".mod") + ".sum" }

func (u *unit) olderThan(release string) bool { return version.Compare(u.goVersion, release) < 0 }

// linksTo reports whether a use line or a replace line of u names the other.
func (u *unit) linksTo(other *unit) bool {
	named := slices.Contains(u.uses, other.dir) || slices.Contains(u.replacements, other.dir)
	return named && !other.isWorkspace()
}

// skips reports whether the pattern ./... leaves out a folder of the module.
func (u *unit) skips(dir string) bool {
	if isHidden(filepath.Base(dir)) || exists(filepath.Join(dir, "go.mod")) {
		return true
	}
	folder := relative(u.dir, dir)
	return slices.ContainsFunc(u.ignores, func(line string) bool {
		path, rooted := strings.CutPrefix(strings.TrimSuffix(line, "/"), "./")
		return folder == path || !rooted && strings.HasSuffix(folder, "/"+path)
	})
}

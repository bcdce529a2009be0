// Package project handles modules, their builds and their files. It finds the
// modules that move together, loads them, updates go.mod and vendor in a draft,
// and writes that draft. It knows nothing of how source is rewritten.
package project

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/report"
)

// A Project is the modules that move together, as they are on disk: the current
// one, and others in its repository that a replace line or a workspace ties to it.
type Project struct {
	root    string             // the folder that holds them all; the report names files from here
	units   []*unit            // the modules and their workspaces, the current one first
	sources map[string]*Source // by absolute path
	clone   string             // the folder of wait for go.mod to point at, or ""
	report  *report.Report
}

// Open finds the project around dir. The patterns name the packages that are to
// move. Without any, all are. A clone other than "" is the folder to take wait from.
func Open(ctx context.Context, dir string, patterns []string, clone string, rep *report.Report) (*Project, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	dir = resolve("", dir)
	current, err := currentUnits(ctx, dir)
	if err != nil {
		return nil, err
	}
	for _, u := range current {
		u.required = true
	}
	p := &Project{root: current[0].dir, units: []*unit{current[0]}, sources: map[string]*Source{}, report: rep}
	if clone != "" {
		if err := p.setClone(dir, clone); err != nil {
			return nil, err
		}
	}
	p.addTiedUnits(current)
	for _, m := range p.modules() {
		if err := p.readSources(m); err != nil {
			return nil, err
		}
	}
	return p, p.selectSources(dir, patterns)
}

// Name returns what to call the project in a message.
func (p *Project) Name() string { return cmp.Or(p.units[0].path, "the workspace") }

// currentUnits returns the go.mod and the go.work that the go command uses in dir, in that order.
func currentUnits(ctx context.Context, dir string) (units []*unit, err error) {
	type goEnv struct{ GOMOD, GOWORK, GOFLAGS string }
	envs, err := runJSON[goEnv](ctx, goCommand{dir: dir}, "env", "-json", "GOMOD", "GOWORK", "GOFLAGS")
	if err != nil {
		return nil, err
	}
	env := envs[0]
	if strings.Contains(env.GOFLAGS, "-modfile") || strings.Contains(env.GOFLAGS, "-overlay") {
		return nil, errors.New("GOFLAGS has -modfile or -overlay, which waitfix cannot follow: run it without them")
	}
	for _, file := range []string{env.GOMOD, env.GOWORK} {
		if !filepath.IsAbs(file) || file == os.DevNull {
			continue
		}
		u, err := readUnit(filepath.Join(resolve(dir, filepath.Dir(file)), filepath.Base(file)))
		if err != nil {
			return nil, err
		}
		units = append(units, u)
	}
	if len(units) == 0 {
		return nil, fmt.Errorf("%s is not in a Go module: run waitfix where go.mod is", dir)
	}
	if units[0].path == original.Replacement {
		return nil, errors.New("this is wait itself: run waitfix in the module to be moved")
	}
	return units, nil
}

// addTiedUnits adds the units that are tied to the current one, directly or
// through others. It reports the other modules that the user should hear of.
func (p *Project) addTiedUnits(current []*unit) {
	top := repositoryOf(current)
	all := findUnits(top, current)
	isSkipped := func(u *unit) bool {
		return slices.ContainsFunc(strings.Split(relative(top, u.dir), "/"), isHidden)
	}
	for i := 0; i < len(p.units); i++ {
		for _, u := range all {
			tied := u.linksTo(p.units[i]) || p.units[i].linksTo(u)
			inRepository := within(top, u.dir) && checkoutOf(u.dir) == checkoutOf(top)
			mayMove := u.required || inRepository && !isSkipped(u)
			if tied && mayMove && !slices.Contains(p.units, u) {
				p.units = append(p.units, u)
			}
		}
	}
	for _, u := range p.units {
		for !within(p.root, u.dir) && p.root != top {
			p.root = filepath.Dir(p.root)
		}
	}
	for _, u := range all {
		if u.isWorkspace() || slices.Contains(p.units, u) {
			continue
		}
		inWorkspace := slices.ContainsFunc(p.units, func(w *unit) bool { return slices.Contains(w.uses, u.dir) })
		nested := within(p.root, u.dir) && !isSkipped(u)
		if slices.ContainsFunc(p.units, u.linksTo) {
			p.report.Note("%s depends on this module, but is in another repository or in a folder that the go command skips: %s",
				p.relative(u.dir), followUp)
		} else if inWorkspace || nested {
			p.report.Note("%s is a module of its own: run waitfix there too", p.relative(u.dir))
		}
	}
}

// followUp is what to do in a module that uses the project, and does not move with it.
const followUp = `run "go mod tidy" there, with the same replace line for wait if there is one, and then waitfix, so that its checks of errors match`

// repositoryOf returns the git checkout that holds the first unit. Without one,
// it returns the outermost of the units' folders.
func repositoryOf(current []*unit) string {
	top := current[0].dir
	if last := current[len(current)-1]; within(last.dir, top) {
		top = last.dir
	}
	return cmp.Or(checkoutOf(current[0].dir), top)
}

// checkoutOf returns the top of the git checkout that holds dir, or "".
func checkoutOf(dir string) string {
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, ".git")) {
			return dir
		}
	}
	return ""
}

// findUnits returns the current units, the modules that they use, and every unit under top.
// It passes over a folder or a go.mod that cannot be read, since the go command could not use those.
func findUnits(top string, current []*unit) []*unit {
	all := slices.Clone(current)
	add := func(file string) {
		known := slices.ContainsFunc(all, func(u *unit) bool { return u.file == file })
		if u, err := readUnit(file); err == nil && !known {
			all = append(all, u)
		}
	}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		switch filepath.Base(path) {
		case ".git", "vendor", "node_modules":
			if path != top && entry.IsDir() {
				return fs.SkipDir
			}
		case "go.mod", "go.work":
			add(path)
		}
		return nil
	})
	for _, dir := range current[len(current)-1].uses {
		add(filepath.Join(dir, "go.mod"))
	}
	return slices.DeleteFunc(all, func(u *unit) bool { return u.path == original.Replacement || original.IsModule(u.path) })
}

func (p *Project) modules() []*unit {
	return slices.DeleteFunc(slices.Clone(p.units), (*unit).isWorkspace)
}

func (p *Project) relative(path string) string { return relative(p.root, path) }

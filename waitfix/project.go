package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A project is the modules that move together, as they are on disk: the current one,
// and others in its repository that a replace line or a workspace ties to it.
type project struct {
	root    string  // the folder that holds them all; reports name files from here
	units   []*unit // the modules and their workspaces
	outside []*unit // other modules that the user should hear of

	files   map[string]*source   // by absolute path
	folders map[string][]*source // likewise
}

func openProject(ctx context.Context, dir string, patterns []string) (*project, error) {
	out, err := goTool{dir: dir}.run(ctx, "env", "-json", "GOMOD", "GOWORK", "GOFLAGS")
	if err != nil {
		return nil, err
	}
	var env struct{ GOMOD, GOWORK, GOFLAGS string }
	if err := json.Unmarshal([]byte(out), &env); err != nil {
		return nil, err
	}
	if strings.Contains(env.GOFLAGS, "-modfile") || strings.Contains(env.GOFLAGS, "-overlay") {
		return nil, errors.New("GOFLAGS has -modfile or -overlay, which waitfix cannot follow: run it without them")
	}
	var current []*unit // the module first
	for _, file := range []string{env.GOMOD, env.GOWORK} {
		if filepath.IsAbs(file) && file != os.DevNull {
			u, err := readUnit(filepath.Join(resolve(dir, filepath.Dir(file)), filepath.Base(file)))
			if err != nil {
				return nil, err
			}
			current = append(current, u)
		}
	}
	if len(current) == 0 {
		return nil, fmt.Errorf("%s is not in a Go module: run waitfix where go.mod is", dir)
	}
	if current[0].path == waitPath {
		return nil, errors.New("this is wait itself: run waitfix in the module to be moved")
	}

	p := &project{root: current[0].dir, units: []*unit{current[0]}, files: map[string]*source{}, folders: map[string][]*source{}}
	p.gather(repositoryOf(current), current)
	for _, m := range p.modules() {
		if err := p.scan(m); err != nil {
			return nil, err
		}
	}
	return p, p.selectFiles(dir, patterns)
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

// repositoryOf returns the checkout that holds the first unit. Without one, it
// returns the outermost of the units' folders.
func repositoryOf(current []*unit) string {
	top := current[0].dir
	if last := current[len(current)-1]; within(last.dir, top) {
		top = last.dir
	}
	return cmp.Or(checkoutOf(current[0].dir), top)
}

// findUnits returns the current units, the modules that they use, and every unit under top.
func findUnits(top string, current []*unit) []*unit {
	all := slices.Clone(current)
	// The go command could not use a folder or a go.mod that cannot be read, so those are passed over.
	add := func(path string) {
		if u, err := readUnit(path); err == nil && !slices.ContainsFunc(all, func(u *unit) bool { return u.file == path }) {
			all = append(all, u)
		}
	}
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		switch name := filepath.Base(path); {
		case path != top && entry.IsDir() && slices.Contains([]string{".git", "vendor", "node_modules"}, name):
			return fs.SkipDir
		case name == "go.mod" || name == "go.work":
			add(path)
		}
		return nil
	})
	for _, dir := range current[len(current)-1].uses {
		add(filepath.Join(dir, "go.mod"))
	}
	return slices.DeleteFunc(all, func(u *unit) bool { return u.path == waitPath || isOriginalModule(u.path) })
}

// gather adds the units that are tied to the first, directly or through others.
func (p *project) gather(top string, current []*unit) {
	all := findUnits(top, current)
	hidden := func(u *unit) bool { return slices.ContainsFunc(strings.Split(relative(top, u.dir), "/"), isHidden) }
	mayMove := func(u *unit) bool {
		return slices.Contains(current, u) || within(top, u.dir) && checkoutOf(u.dir) == checkoutOf(top) && !hidden(u)
	}
	for i := 0; i < len(p.units); i++ {
		for _, u := range all {
			if (u.linksTo(p.units[i]) || p.units[i].linksTo(u)) && !slices.Contains(p.units, u) && mayMove(u) {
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
		inWorkspace := slices.ContainsFunc(p.units, func(w *unit) bool { return slices.Contains(w.uses, u.dir) })
		worthListing := inWorkspace || slices.ContainsFunc(p.units, u.linksTo) || within(p.root, u.dir) && !hidden(u)
		if worthListing && !u.isWorkspace() && !slices.Contains(p.units, u) {
			p.outside = append(p.outside, u)
		}
	}
}

func (p *project) modules() []*unit {
	return slices.DeleteFunc(slices.Clone(p.units), (*unit).isWorkspace)
}

func (p *project) relative(path string) string { return relative(p.root, path) }

// folderOf returns the folder that an import path would have in the project, or "".
func (p *project) folderOf(path string) (folder string) {
	longest := 0
	for _, m := range p.units {
		if rest, ok := strings.CutPrefix(path+"/", m.path+"/"); ok && len(m.path) > longest {
			folder, longest = filepath.Join(m.dir, rest), len(m.path)
		}
	}
	return folder
}

func (p *project) reportOutside(rep *report) {
	for _, u := range p.outside {
		if slices.ContainsFunc(p.units, u.linksTo) {
			rep.note("%s depends on this module, but is in another repository or in a folder that the go command skips: "+
				"run \"go mod tidy\" there, with the same replace line for wait if there is one, and then waitfix, so that its checks of errors match", p.relative(u.dir))
		} else {
			rep.note("%s is a module of its own: run waitfix there too", p.relative(u.dir))
		}
	}
}

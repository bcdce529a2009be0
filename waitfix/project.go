package main

import (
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
	outside []*unit // the repository's other modules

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

// repositoryOf returns the top of the git checkout that holds the first unit.
// Without one, it returns the outermost of the units' folders.
func repositoryOf(current []*unit) string {
	top := current[0].dir
	for dir := top; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, ".git")) {
			return dir
		}
	}
	if last := current[len(current)-1]; within(last.dir, top) {
		return last.dir
	}
	return top
}

// gather adds the units that are tied to the first, directly or through others.
func (p *project) gather(top string, current []*unit) {
	all := slices.Clone(current)
	// The go command could not use a folder or a go.mod that cannot be read, so those are passed over.
	_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, _ error) error {
		switch name := filepath.Base(path); {
		case path != top && entry.IsDir() && slices.Contains([]string{".git", "vendor", "node_modules"}, name):
			return fs.SkipDir
		case name == "go.mod" || name == "go.work":
			if u, err := readUnit(path); err == nil && !slices.ContainsFunc(current, func(c *unit) bool { return c.file == path }) {
				all = append(all, u)
			}
		}
		return nil
	})
	all = slices.DeleteFunc(all, func(u *unit) bool { return u.path == waitPath || isOriginalModule(u.path) })
	hidden := func(u *unit) bool {
		return !slices.Contains(current, u) && slices.ContainsFunc(strings.Split(relative(top, u.dir), "/"), isHidden)
	}
	for i := 0; i < len(p.units); i++ {
		for _, u := range all {
			if !hidden(u) && !slices.Contains(p.units, u) && (u.linksTo(p.units[i]) || p.units[i].linksTo(u)) {
				p.units = append(p.units, u)
			}
		}
	}
	for _, u := range p.units {
		for !within(p.root, u.dir) && p.root != top {
			p.root = filepath.Dir(p.root)
		}
	}
	p.outside = slices.DeleteFunc(all, func(u *unit) bool {
		return u.isWorkspace() || slices.Contains(p.units, u) || !slices.ContainsFunc(p.units, u.linksTo) && (hidden(u) || !within(p.root, u.dir))
	})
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
			rep.note("%s is a module in a folder that the go command skips, and it depends on this one: "+
				"run \"go mod tidy\" there, with the same replace line for wait if there is one", p.relative(u.dir))
		} else {
			rep.note("%s is a module of its own: run waitfix there too", p.relative(u.dir))
		}
	}
}

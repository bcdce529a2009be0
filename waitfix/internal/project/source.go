package project

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A Source is one Go file of the project.
type Source struct {
	Path      string // absolute
	Name      string // from the project's root
	Data      []byte
	Generated bool
	Linked    bool // it is a symbolic link, or is also compiled through one
	Selected  bool // by the packages on the command line

	module *unit
	header *ast.File // as far as the imports; nil if that does not parse
	loaded bool      // a build has type-checked it
}

// IsTest reports whether only "go test" compiles s.
func (s *Source) IsTest() bool { return strings.HasSuffix(s.Path, "_test.go") }

// Module returns the path of the module that s is in.
func (s *Source) Module() string { return s.module.path }

func (p *Project) sortedSources() []*Source {
	return slices.SortedFunc(maps.Values(p.sources), func(a, b *Source) int { return cmp.Compare(a.Name, b.Name) })
}

// readSources reads a module's Go files. The go command lists only those of one build.
func (p *Project) readSources(m *unit) error {
	return filepath.WalkDir(m.dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == m.dir:
			return err
		case entry.IsDir() && m.skips(path):
			return fs.SkipDir
		case entry.IsDir() || isHidden(entry.Name()) || filepath.Ext(path) != ".go":
			return nil
		}
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		s := &Source{Path: path, Name: p.relative(path), Data: data, module: m}
		if header, err := parser.ParseFile(token.NewFileSet(), path, data, parser.ImportsOnly|parser.ParseComments); err == nil {
			s.header = header
			s.Generated = ast.IsGenerated(header)
		}
		p.sources[path] = s
		return nil
	})
}

// selectSources marks the files of the packages that patterns name, as seen from
// dir. It goes by folders, since a package may be in no build but a tagged one.
func (p *Project) selectSources(dir string, patterns []string) error {
	for _, s := range p.sources {
		s.Selected = len(patterns) == 0
	}
	for _, pattern := range patterns {
		prefix, recursive := strings.CutSuffix(pattern, "/...")
		folder := cmp.Or(p.folderOf(prefix), resolve(dir, prefix))
		matched := false
		for _, s := range p.sources {
			// A wildcard that merely covers a nested module does not ask for that module by name.
			inNestedModule := s.module.dir != folder && within(folder, s.module.dir)
			if filepath.Dir(s.Path) == folder || recursive && within(folder, s.Path) {
				s.Selected = true
				s.module.required = s.module.required || !inNestedModule
				matched = true
			}
		}
		if !matched {
			return fmt.Errorf("%s matches no package in %s", pattern, p.root)
		}
	}
	return nil
}

// folderOf returns the folder that an import path would have in the project, or "".
func (p *Project) folderOf(path string) (folder string) {
	longest := 0
	for _, m := range p.modules() {
		if rest, ok := strings.CutPrefix(path+"/", m.path+"/"); ok && len(m.path) > longest {
			folder = filepath.Join(m.dir, rest)
			longest = len(m.path)
		}
	}
	return folder
}

// freezeLink freezes both ends of path, if a symbolic link leads to it. An edit
// that suits one of the two packages could break the other.
func (p *Project) freezeLink(path string) {
	target := resolve("", path)
	for _, s := range []*Source{p.sources[path], p.sources[target]} {
		if s != nil && target != path {
			s.Linked = true
		}
	}
}

package main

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
	"strconv"
	"strings"
)

// A source is one Go file of the project.
type source struct {
	path, name string // absolute, and from the project's root
	module     *unit
	data       []byte
	header     *ast.File // as far as the imports; nil if that does not parse
	base       token.Pos // of header
	generated  bool
	linked     bool // it is a symbolic link, or is also compiled through one
	selected   bool // by the packages on the command line

	loaded   bool
	pkgNames map[string]bool // at the top level of its folder, in any build
	rewrite  rewrite
}

// frozen reports whether s must stay as it is.
func (s *source) frozen() bool { return s.generated || s.linked || !s.selected }

func (s *source) isTest() bool { return strings.HasSuffix(s.path, "_test.go") }

func (s *source) imports() (paths []string) {
	if s.header != nil {
		for _, spec := range s.header.Imports {
			paths = append(paths, importPath(spec))
		}
	}
	return paths
}

func (s *source) importsAnOriginal() bool { return slices.ContainsFunc(s.imports(), hasOriginalNames) }

func importPath(spec *ast.ImportSpec) string {
	path, _ := strconv.Unquote(spec.Path.Value) // the parser has checked it
	return path
}

func (p *project) sorted() []*source {
	return slices.SortedFunc(maps.Values(p.files), func(a, b *source) int { return cmp.Compare(a.name, b.name) })
}

// scan reads a module's Go files. The go command lists only those of one build.
func (p *project) scan(m *unit) error {
	fset := token.NewFileSet()
	return filepath.WalkDir(m.dir, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || path == m.dir:
			return err
		case entry.IsDir() && (m.skips(path) || exists(filepath.Join(path, "go.mod"))):
			return fs.SkipDir
		case entry.IsDir() || isHidden(entry.Name()) || filepath.Ext(path) != ".go":
			return nil
		}
		s := &source{path: path, name: p.relative(path), module: m, pkgNames: map[string]bool{}, base: token.Pos(fset.Base())}
		if s.data, err = os.ReadFile(path); err != nil {
			return err
		}
		if header, err := parser.ParseFile(fset, path, s.data, parser.ImportsOnly|parser.ParseComments); err == nil {
			s.header, s.generated = header, ast.IsGenerated(header)
		}
		dir := filepath.Dir(path)
		if len(p.folders[dir]) > 0 {
			s.pkgNames = p.folders[dir][0].pkgNames
		}
		p.files[path], p.folders[dir] = s, append(p.folders[dir], s)
		return nil
	})
}

// freezeLink freezes both ends of path, if a symbolic link leads to it. An edit
// that suits one of the two packages could break the other.
func (p *project) freezeLink(path string) {
	if target := resolve("", path); target != path {
		for _, s := range []*source{p.files[path], p.files[target]} {
			if s != nil {
				s.linked = true
			}
		}
	}
}

// selectFiles marks the files of the packages that patterns name, as seen from
// dir. It goes by folders, since a package may be in no build but a tagged one.
func (p *project) selectFiles(dir string, patterns []string) error {
	for _, s := range p.files {
		s.selected = len(patterns) == 0
	}
	for _, pattern := range patterns {
		folder, recursive := strings.CutSuffix(pattern, "/...")
		folder = cmp.Or(p.folderOf(folder), resolve(dir, folder))
		matched := false
		for _, s := range p.files {
			if filepath.Dir(s.path) == folder || recursive && within(folder, s.path) {
				s.selected, matched = true, true
			}
		}
		if !matched {
			return fmt.Errorf("%s matches no package in %s", pattern, p.root)
		}
	}
	return nil
}

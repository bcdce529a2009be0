package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"
)

// A module is the one being migrated, as it is on disk.
type module struct {
	root, path string
	goMod      *modfile.File
	replace    string             // the clone of wait, as go.mod should name it; "" for none
	files      map[string]*source // by absolute path
	nested     []string           // folders with a go.mod of their own
}

// A source is one Go file of the module.
type source struct {
	path, name string // absolute, and from the module's root
	data       []byte
	header     *ast.File // as far as the imports; nil if that does not parse
	base       token.Pos // of header
	generated  bool
	selected   bool // by the packages on the command line

	loaded   bool
	pkgNames map[string]bool // at the top level of its folder, in any build
	rewrite  rewrite
}

// frozen reports whether s must stay as it is.
func (s *source) frozen() bool { return s.generated || !s.selected }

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

// goCommand runs the go command in dir. A workspace is left out, since go.mod
// must stand by itself and the go command cannot try out another in one.
func goCommand(ctx context.Context, dir string, args ...string) (stdout string, err error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	out, err := cmd.Output()
	if err != nil {
		words := slices.DeleteFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "-") })
		return "", fmt.Errorf("go %s: %w\n%s", strings.Join(words, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}

func openModule(ctx context.Context, dir string, o options) (*module, error) {
	dir, err := filepath.Abs(dir)
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		return nil, err
	}
	path, err := goCommand(ctx, dir, "env", "GOMOD")
	if err != nil {
		return nil, err
	}
	if path == "" || path == os.DevNull {
		return nil, fmt.Errorf("%s is not in a Go module: run waitfix where go.mod is", dir)
	}
	m := &module{root: filepath.Dir(path), files: map[string]*source{}}
	if m.goMod, err = readGoMod(path); err != nil {
		return nil, err
	}
	if m.path = m.goMod.Module.Mod.Path; m.path == waitPath {
		return nil, errors.New("this is wait itself: run waitfix in the module to be moved")
	}
	if err := m.setReplace(dir, o.replace); err != nil {
		return nil, err
	}
	if err := m.scan(); err != nil {
		return nil, err
	}
	return m, m.selectFiles(dir, o.patterns)
}

func readGoMod(path string) (*modfile.File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	f, err := modfile.Parse(path, data, nil)
	if err == nil && f.Module == nil {
		err = fmt.Errorf("%s names no module", path)
	}
	return f, err
}

func (m *module) setReplace(dir, clone string) error {
	if m.replace = clone; clone == "" {
		return nil
	}
	if !filepath.IsAbs(clone) {
		clone = filepath.Join(dir, clone)
		if m.replace = m.relative(clone); !modfile.IsDirectoryPath(m.replace) {
			m.replace = "./" + m.replace
		}
	}
	if f, err := readGoMod(filepath.Join(clone, "go.mod")); err != nil || f.Module.Mod.Path != waitPath {
		return fmt.Errorf("-replace: %s is not a clone of %s", clone, waitPath)
	}
	return nil
}

func (m *module) relative(path string) string {
	if rel, err := filepath.Rel(m.root, path); err == nil {
		path = rel
	}
	return filepath.ToSlash(path)
}

// scan reads the module's Go files. The go command lists only those of one build.
func (m *module) scan() error {
	fset, pkgNames := token.NewFileSet(), map[string]map[string]bool{}
	return filepath.WalkDir(m.root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == m.root {
			return err
		}
		name := entry.Name()
		hidden := name[0] == '.' || name[0] == '_'
		if entry.IsDir() {
			if hidden || name == "testdata" || name == "vendor" || m.ignores(path) {
				return fs.SkipDir
			}
			if _, err := os.Stat(filepath.Join(path, "go.mod")); err == nil {
				m.nested = append(m.nested, m.relative(path))
				return fs.SkipDir
			}
		}
		if entry.IsDir() || hidden || filepath.Ext(name) != ".go" {
			return nil
		}
		dir := filepath.Dir(path)
		if pkgNames[dir] == nil {
			pkgNames[dir] = map[string]bool{}
		}
		s := &source{path: path, name: m.relative(path), pkgNames: pkgNames[dir], base: token.Pos(fset.Base())}
		if s.data, err = os.ReadFile(path); err != nil {
			return err
		}
		if header, err := parser.ParseFile(fset, path, s.data, parser.ImportsOnly|parser.ParseComments); err == nil {
			s.header, s.generated = header, ast.IsGenerated(header)
		}
		m.files[path] = s
		return nil
	})
}

// ignores reports whether go.mod has an ignore line for dir.
func (m *module) ignores(dir string) bool {
	return slices.ContainsFunc(m.goMod.Ignore, func(line *modfile.Ignore) bool {
		path, rooted := strings.CutPrefix(strings.TrimSuffix(line.Path, "/"), "./")
		return m.relative(dir) == path || !rooted && strings.HasSuffix(m.relative(dir), "/"+path)
	})
}

// selectFiles marks the files of the packages that patterns name, as seen from
// dir. It goes by folders, since a package may be in no build but a tagged one.
func (m *module) selectFiles(dir string, patterns []string) error {
	if len(patterns) == 0 {
		patterns = []string{m.path + "/..."}
	}
	for _, pattern := range patterns {
		folder, recursive := strings.CutSuffix(pattern, "/...")
		if imported := m.folderOf(folder); imported != "" {
			folder = imported
		} else if !filepath.IsAbs(folder) {
			folder = filepath.Join(dir, folder)
		}
		matched := false
		for _, s := range m.files {
			if rel, err := filepath.Rel(folder, filepath.Dir(s.path)); err == nil && (rel == "." || recursive && filepath.IsLocal(rel)) {
				s.selected, matched = true, true
			}
		}
		if !matched {
			return fmt.Errorf("%s matches no package of module %s", pattern, m.path)
		}
	}
	return nil
}

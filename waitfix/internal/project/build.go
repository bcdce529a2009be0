package project

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/report"
	"golang.org/x/tools/go/packages"
)

// A build is one configuration of the go command for one module. The default
// build is the machine's own. The others bring in files that it leaves out.
type build struct {
	module   *unit
	unit     *unit // the module again, or a workspace that uses it
	target   target
	patterns []string

	listed []ListedPackage // with every dependency
	files  []*File
}

// A ListedPackage is a part of what "go list" prints.
type ListedPackage struct {
	ImportPath     string
	Dir            string
	GoFiles        []string
	CgoFiles       []string
	IgnoredGoFiles []string // those that a build constraint leaves out
	Imports        []string
	Module         struct{ Path, Version string }
}

func (p ListedPackage) compiledFiles() (paths []string) {
	for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
		paths = append(paths, absolute(p.Dir, name))
	}
	return paths
}

// command returns the go command for b. It never reads vendor, which is out of
// date while the draft changes, and it overrides a -mod=mod in GOFLAGS.
func (b *build) command(d *Draft) (goCommand, error) {
	cmd, err := d.stage(b.unit)
	cmd.dir = b.module.dir
	cmd.flags = append(cmd.flags, "-mod=readonly")
	return b.target.configure(cmd), err
}

// list fills in b.listed. With -export, it also compiles the packages and their tests.
func (b *build) list(ctx context.Context, d *Draft, flags ...string) error {
	cmd, err := b.command(d)
	if err != nil {
		return err
	}
	flags = append(flags, "-deps", "-test", "-json=ImportPath,Dir,GoFiles,CgoFiles,IgnoredGoFiles,Imports,Module")
	b.listed, err = runJSON[ListedPackage](ctx, cmd, "list", append(flags, b.patterns...)...)
	return err
}

// typeCheck fills in b.listed and b.files.
func (b *build) typeCheck(ctx context.Context, d *Draft) error {
	// This must come first: when the go command fails, packages.Load can return no package and no error.
	if err := b.list(ctx, d); err != nil {
		return err
	}
	cmd, err := b.command(d)
	if err != nil {
		return err
	}
	roots, err := packages.Load(&packages.Config{
		Context:    ctx,
		Mode:       packages.LoadSyntax,
		Tests:      true,
		Dir:        cmd.dir,
		BuildFlags: cmd.flags,
		Env:        slices.Concat(os.Environ(), cmd.env, []string{"GOPACKAGESDRIVER=off", "PWD=" + cmd.dir}),
	}, b.patterns...)
	if err != nil {
		return err
	}
	if len(roots) == 0 && len(b.listed) > 0 {
		return errors.New("the go command lists packages, but none could be loaded")
	}
	if problems := problemsOf(roots); len(problems) > 0 {
		text := "\t" + strings.Join(problems[:min(len(problems), 5)], "\n\t")
		return errors.New(strings.ReplaceAll(text, d.root+string(filepath.Separator), ""))
	}
	b.addFiles(d.Project, roots)
	return nil
}

func problemsOf(roots []*packages.Package) []string {
	// The compiler's errors repeat the type checker's, in a worse form.
	var typeErrors, compilerErrors []string
	for p := range packages.Postorder(roots) {
		for _, e := range p.Errors {
			text := strings.TrimPrefix(e.Error(), "-: ")
			if e.Kind == packages.ListError && strings.HasPrefix(e.Msg, "# ") {
				compilerErrors = append(compilerErrors, text)
			} else if !slices.Contains(typeErrors, text) {
				typeErrors = append(typeErrors, text)
			}
		}
	}
	if len(typeErrors) == 0 {
		return compilerErrors
	}
	return typeErrors
}

// addFiles adds each of the project's files in roots once, though a package and its test variant share them.
func (b *build) addFiles(in *Project, roots []*packages.Package) {
	seen := map[*Source]bool{}
	for _, p := range roots {
		for _, syntax := range p.Syntax {
			compiled := p.Fset.File(syntax.FileStart).Name()
			beforeCgo := p.Fset.Position(syntax.Package).Filename
			s := cmp.Or(in.sources[compiled], in.sources[beforeCgo])
			if s != nil && !seen[s] {
				seen[s] = true
				s.loaded = true
				b.files = append(b.files, &File{s, syntax, p.Fset, p.Types, p.TypesInfo})
			}
		}
	}
}

// A File is a Source as one build sees it.
type File struct {
	*Source
	Syntax  *ast.File
	Fset    *token.FileSet
	Package *types.Package
	Info    *types.Info
}

// Place returns where pos is, for the report.
func (f *File) Place(pos token.Pos) report.Place {
	return report.Place{File: f.Name, Line: f.Fset.PositionFor(pos, f.isCgoOutput(pos)).Line}
}

// Offset returns where pos is in f.Data.
func (f *File) Offset(pos token.Pos) int {
	if !f.isCgoOutput(pos) {
		return f.Fset.PositionFor(pos, false).Offset
	}
	position := f.Fset.Position(pos)
	lines := bytes.SplitAfterN(f.Data, []byte("\n"), position.Line)
	lineStart := len(f.Data) - len(lines[len(lines)-1])
	return lineStart + position.Column - 1
}

// isCgoOutput reports whether pos is in a file that cgo has made from the
// source. Only there do line directives count, since they lead back to it.
func (f *File) isCgoOutput(pos token.Pos) bool { return f.Fset.File(pos).Name() != f.Path }

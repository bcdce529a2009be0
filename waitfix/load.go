package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/ast"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// A build is one configuration of the go command for one module, and the
// packages that it sees. The default build is the machine's own; the others
// bring in files that it leaves out.
type build struct {
	module   *unit
	unit     *unit  // the module again, or a workspace that uses it
	platform string // "GOOS/GOARCH"; "" for the default build
	cgo      bool
	tags     []string
	script   bool // patterns is one file, which is meant for "go run"
	patterns []string

	listed     []listedPackage // with every dependency
	packages   []*packages.Package
	roots, own map[string]bool // the import paths of packages, and of all that are the project's
}

// A listedPackage is a part of what "go list" prints.
type listedPackage struct {
	ImportPath, Dir            string
	GoFiles, CgoFiles, Imports []string
	Module                     struct{ Path, Version string }
}

func (p listedPackage) files() (paths []string) {
	for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
		paths = append(paths, absolute(p.Dir, name))
	}
	return paths
}

func (b *build) String() string {
	if b.platform == "" {
		return "the default build"
	}
	return strings.Join(append([]string{b.platform}, b.tags...), ", ")
}

// tool returns the go command for b. It never reads vendor, which is out of
// date while the draft changes, and it overrides a -mod=mod in GOFLAGS.
func (b *build) tool(d *draft) (goTool, error) {
	tool, err := d.stage(b.unit)
	tool.dir, tool.flags = b.module.dir, append(tool.flags, "-mod=readonly")
	if goos, goarch, ok := strings.Cut(b.platform, "/"); ok {
		tool.env = append(tool.env, "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED="+map[bool]string{false: "0", true: "1"}[b.cgo])
		tool.flags = append(tool.flags, "-tags="+strings.Join(b.tags, ","))
	}
	return tool, err
}

// list fills in b.listed. With -export, it also compiles the packages and their tests.
func (b *build) list(ctx context.Context, d *draft, flags ...string) error {
	tool, err := b.tool(d)
	if err != nil {
		return err
	}
	text, err := tool.run(ctx, "list", slices.Concat(flags, []string{"-deps", "-test", "-json=ImportPath,Dir,GoFiles,CgoFiles,Imports,Module"}, b.patterns)...)
	if err != nil {
		return err
	}
	b.listed, err = decodeAll[listedPackage](text)
	return err
}

// load type-checks b.
func (b *build) load(ctx context.Context, d *draft) error {
	// This must come first: when the go command fails, packages.Load can return no package and no error.
	if err := b.list(ctx, d); err != nil {
		return err
	}
	tool, err := b.tool(d)
	if err != nil {
		return err
	}
	b.packages, err = packages.Load(&packages.Config{
		Context: ctx, Dir: tool.dir, Tests: !b.script, Mode: packages.LoadSyntax, BuildFlags: tool.flags,
		Env: slices.Concat(os.Environ(), tool.env, []string{"GOPACKAGESDRIVER=off", "PWD=" + tool.dir}),
	}, b.patterns...)
	if err != nil {
		return err
	}
	if len(b.packages) == 0 && len(b.listed) > 0 {
		return errors.New("the go command lists packages, but none could be loaded")
	}
	if problems := problemsOf(b.packages); len(problems) > 0 {
		text := "\t" + strings.Join(problems[:min(len(problems), 5)], "\n\t")
		return errors.New(strings.ReplaceAll(text, d.root+string(filepath.Separator), ""))
	}

	b.roots, b.own = map[string]bool{}, map[string]bool{}
	b.eachFile(d.project, func(p *packages.Package, _ *ast.File, s *source) {
		b.roots[p.PkgPath], s.loaded = true, true
		for _, name := range p.Types.Scope().Names() {
			s.pkgNames[name] = true
		}
	})
	for _, p := range b.listed {
		b.own[p.ImportPath] = d.folders[p.Dir] != nil
		if p.Module.Path != "" {
			for _, path := range p.files() {
				d.freezeLink(path)
			}
		}
	}
	return nil
}

func problemsOf(roots []*packages.Package) []string {
	// The compiler's errors repeat the type checker's, in a worse form.
	var typeErrors, others []string
	packages.Visit(roots, nil, func(p *packages.Package) {
		for _, e := range p.Errors {
			text := strings.TrimPrefix(e.Error(), "-: ")
			if e.Kind == packages.ListError && strings.HasPrefix(e.Msg, "# ") {
				others = append(others, text)
			} else if !slices.Contains(typeErrors, text) {
				typeErrors = append(typeErrors, text)
			}
		}
	})
	if len(typeErrors) == 0 {
		return others
	}
	return typeErrors
}

// eachFile calls f once for each of the project's files in b.
func (b *build) eachFile(in *project, f func(*packages.Package, *ast.File, *source)) {
	seen := map[*source]bool{}
	for _, p := range b.packages {
		for _, file := range p.Syntax {
			// cgo's output names the file that it was made from.
			s := cmp.Or(in.files[p.Fset.File(file.FileStart).Name()], in.files[p.Fset.Position(file.Package).Filename])
			if s != nil && !seen[s] {
				seen[s] = true
				f(p, file, s)
			}
		}
	}
}

// load returns the builds that cover the files which the move may touch or break.
func (d *draft) load(ctx context.Context, rep *report) (builds []*build, err error) {
	for _, m := range d.modules() {
		defaults, err := d.loadDefaults(ctx, m, rep)
		if err != nil {
			return nil, err
		}
		builds = append(builds, defaults...)
		others, err := d.otherBuilds(ctx, m)
		if err != nil {
			return nil, err
		}
		for _, other := range others {
			for _, under := range defaults {
				b := *other
				b.unit = under.unit
				if err := b.load(ctx, d); err != nil {
					rep.note("%s did not type-check for %v, so that build is unchecked:\n%v", m.path, &b, err)
					continue
				}
				builds = append(builds, &b)
			}
		}
	}
	for _, s := range d.sorted() {
		if !s.loaded && s.selected && s.importsAnOriginal() {
			rep.warn(place{s.name, 1}, "this file is in no build that type-checks, so it is left as it is: move it by hand")
		}
	}
	return builds, ctx.Err()
}

// loadDefaults returns the default builds of m: one in each of its workspaces,
// and one outside them. That last one may fail if there is another.
func (d *draft) loadDefaults(ctx context.Context, m *unit, rep *report) (builds []*build, err error) {
	workspaces := slices.DeleteFunc(slices.Clone(d.units), func(u *unit) bool { return !u.isWorkspace() || !slices.Contains(u.uses, m.dir) })
	for _, u := range append(workspaces, m) {
		b := &build{module: m, unit: u, patterns: []string{"./..."}}
		switch err := b.load(ctx, d); {
		case err == nil:
			builds = append(builds, b)
		case u == m && len(builds) > 0:
			rep.note("%s builds only in its workspace, so its go.mod is not tidied", m.path)
		default:
			return nil, fmt.Errorf("the module does not type-check:\n%w", err)
		}
	}
	return builds, nil
}

package project

import (
	"context"
	"fmt"
	"go/ast"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/report"
)

// A Program is all the code in the project's builds.
type Program struct {
	Files    []*File         // the project's, once for each build that type-checks them
	Outside  []OutsideFile   // the rest, apart from the standard library
	Packages []ListedPackage // of every build, with repeats
}

// An OutsideFile is code that stays as it is, and has not been type-checked: a
// file of a dependency, or one of the project's that no build has loaded.
type OutsideFile struct {
	Path   string
	Name   string // for the report
	Module string
}

// Load returns the program, in enough builds to cover each file of the project.
func (d *Draft) Load(ctx context.Context) (*Program, error) {
	if err := d.loadDefaultBuilds(ctx); err != nil {
		return nil, err
	}
	program := new(Program)
	for _, b := range d.builds {
		program.Packages = append(program.Packages, b.listed...)
	}
	others, err := d.otherBuilds(ctx)
	if err != nil {
		return nil, err
	}
	for _, b := range others {
		// Even a build that does not compile has dependencies that may make or check errors.
		if err := b.list(ctx, d, "-e"); err != nil {
			return nil, err
		}
		program.Packages = append(program.Packages, b.listed...)
		d.typeCheckIfAffected(ctx, b)
	}
	for _, b := range d.builds {
		program.Files = append(program.Files, b.files...)
		b.files = nil // they take most of the memory, which is free once the program is rewritten
	}
	program.Outside = slices.Concat(d.dependencyFiles(program.Packages), d.unloadedFiles())
	return program, ctx.Err()
}

// loadDefaultBuilds type-checks each module. A unit that does not build is taken
// out of the project, unless the user has asked for it.
func (d *Draft) loadDefaultBuilds(ctx context.Context) error {
	d.builds = nil
	for _, m := range d.modules() {
		broken, err := d.loadModule(ctx, m)
		if err == nil {
			continue
		}
		isLast := broken == m && len(d.modules()) == 1
		if broken.required || isLast || ctx.Err() != nil {
			return fmt.Errorf("the module does not type-check:\n%w", err)
		}
		d.report.Note("%s does not build, so it is left as it is: once it does, %s\n%v", d.relative(broken.file), followUp, err)
		d.units = slices.DeleteFunc(d.units, func(u *unit) bool { return u == broken })
		maps.DeleteFunc(d.sources, func(_ string, s *Source) bool { return s.module == broken })
		return d.loadDefaultBuilds(ctx)
	}
	return nil
}

// loadModule adds the default builds of m: one outside its workspaces, which may
// fail if it has any, and one in each. With an error it returns the unit at fault.
func (d *Draft) loadModule(ctx context.Context, m *unit) (broken *unit, err error) {
	load := func(u *unit) error {
		if err := u.checkVendor(ctx); err != nil {
			return err
		}
		b := &build{module: m, unit: u, patterns: []string{"./..."}}
		err := b.typeCheck(ctx, d)
		if err == nil {
			d.builds = append(d.builds, b)
		}
		return err
	}
	errAlone := load(m)
	inWorkspace := false
	for _, w := range d.units {
		if !slices.Contains(w.uses, m.dir) {
			continue
		}
		if err := load(w); err != nil {
			if errAlone != nil {
				return m, err
			}
			return w, err
		}
		inWorkspace = true
	}
	if errAlone != nil && inWorkspace {
		d.report.Note("%s builds only in its workspace, so its go.mod is not tidied", m.path)
		return nil, nil
	}
	return m, errAlone
}

// typeCheckIfAffected adds b, which has been listed, to the draft's builds if any
// of the project's packages in it imports an original. The move cannot touch or
// break the others, and compiling for another platform takes long.
func (d *Draft) typeCheckIfAffected(ctx context.Context, b *build) {
	affected := false
	for _, p := range b.listed {
		s := d.anySourceOf(p)
		if s == nil {
			continue
		}
		affected = affected || slices.ContainsFunc(p.Imports, original.IsPackage)
		// The build has to see each declaration of its module in the source.
		if s.module == b.module && !slices.Contains(b.patterns, p.Dir) {
			b.patterns = append(b.patterns, p.Dir)
		}
	}
	if !affected {
		return
	}
	if err := b.typeCheck(ctx, d); err != nil {
		d.report.Note("%s did not type-check for %v, so that build is unchecked:\n%v", b.module.path, b.target, err)
		return
	}
	d.builds = append(d.builds, b)
}

// anySourceOf returns a file of pkg if that package is the project's, and otherwise nil.
func (p *Project) anySourceOf(pkg ListedPackage) *Source {
	for _, path := range pkg.compiledFiles() {
		if s := p.sources[path]; s != nil {
			return s
		}
	}
	return nil
}

// dependencyFiles returns the files of the packages that are not the project's,
// with those that only another tag or platform would compile. It freezes the
// project's files that any package reaches through a link.
func (p *Project) dependencyFiles(listed []ListedPackage) (files []OutsideFile) {
	seen := map[string]bool{}
	for _, pkg := range listed {
		if pkg.Module.Path == "" {
			continue // the standard library
		}
		importPath, _, _ := strings.Cut(pkg.ImportPath, " ") // a copy that is compiled for a test has a suffix
		for _, name := range slices.Concat(pkg.GoFiles, pkg.CgoFiles, pkg.IgnoredGoFiles) {
			path := absolute(pkg.Dir, name)
			if seen[path] {
				continue
			}
			seen[path] = true
			p.freezeLink(path)
			if p.sources[path] == nil && !strings.HasSuffix(name, "_test.go") {
				files = append(files, OutsideFile{path, importPath + "/" + filepath.Base(name), pkg.Module.Path})
			}
		}
		inSkippedFolder := p.anySourceOf(pkg) == nil && slices.ContainsFunc(p.modules(), func(m *unit) bool {
			return m.path == pkg.Module.Path && within(m.dir, pkg.Dir)
		})
		if inSkippedFolder && slices.ContainsFunc(pkg.Imports, original.IsPackage) {
			p.report.Note("%s is imported, but the pattern ./... skips its folder, so it keeps the original: move it by hand", p.relative(pkg.Dir))
		}
	}
	return files
}

// unloadedFiles returns the project's files that no build has type-checked.
func (p *Project) unloadedFiles() (files []OutsideFile) {
	isOriginal := func(spec *ast.ImportSpec) bool { return original.IsPackage(ImportPath(spec)) }
	for _, s := range p.sortedSources() {
		if s.loaded || s.header == nil {
			continue
		}
		files = append(files, OutsideFile{s.Path, s.Name, s.Module()})
		if s.Selected && slices.ContainsFunc(s.header.Imports, isOriginal) {
			p.report.Warn(report.Place{File: s.Name, Line: 1}, "this file is in no build that type-checks, so it is left as it is: move it by hand")
		}
	}
	return files
}

// ImportPath returns the path that spec imports.
func ImportPath(spec *ast.ImportSpec) string { return strings.Trim(spec.Path.Value, "\"`") }

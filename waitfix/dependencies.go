package main

import (
	"cmp"
	"go/ast"
	"go/parser"
	"go/token"
	"path"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/inspector"
)

// readDependencies finds the packages outside the project that make or check
// the errors of an original. It looks only at names, and when in doubt it
// counts a mention as a check.
func (a *analysis) readDependencies(builds []*build) error {
	seen := map[string]bool{}
	for _, b := range builds {
		modern := slices.ContainsFunc(b.listed, func(p listedPackage) bool {
			return p.ImportPath == kubernetesPath && slices.Contains(p.GoFiles, "error.go") // which came with Interrupted
		})
		for _, p := range b.listed {
			// Terraform's own packages pass no such error to a provider, and check none.
			isSDK := isOriginalModule(p.Module.Path) && !strings.HasPrefix(p.Module.Path, "k8s.io/")
			if b.own[p.ImportPath] || isSDK || seen[p.Dir+b.String()] || !slices.ContainsFunc(p.Imports, hasOriginalNames) {
				continue
			}
			seen[p.Dir+b.String()] = true
			name, _, _ := strings.Cut(p.ImportPath, " ") // a copy that is compiled for a test has a suffix
			for _, file := range p.files() {
				syntax, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
				if err != nil {
					return err
				}
				a.readDependency(name, syntax, modern)
			}
			if slices.ContainsFunc(a.draft.modules(), func(m *unit) bool { return m.path == p.Module.Path && within(m.dir, p.Dir) }) {
				a.report.note("%s is imported, but the pattern ./... skips its folder, so it keeps the original: move it by hand", a.draft.relative(p.Dir))
			}
		}
	}
	return nil
}

// readDependency reads one file of pkg. If modern is set, errors.Is with
// Kubernetes' ErrWaitTimeout matches wait's too.
func (a *analysis) readDependency(pkg string, syntax *ast.File, modern bool) {
	qualifiers := map[string]bool{}
	for _, spec := range syntax.Imports {
		if imported := importPath(spec); hasOriginalNames(imported) {
			qualifiers[cmp.Or(spec.Name, ast.NewIdent(path.Base(imported))).Name] = true
		}
	}
	for cur := range inspector.New([]*ast.File{syntax}).Root().Preorder((*ast.Ident)(nil)) {
		name, qualifier := cur.Node().(*ast.Ident).Name, "."
		if sel, ok := cur.Parent().Node().(*ast.SelectorExpr); ok && sel.Sel == cur.Node() {
			cur, qualifier = cur.Parent(), lastName(sel.X)
		}
		if !qualifiers[qualifier] {
			continue
		}
		if hasNamesake(name) && !slices.Contains(a.terraform.errors, name) && slices.ContainsFunc(slices.Collect(cur.Enclosing()), isAsserted) {
			a.report.warn(place{file: pkg}, "it has a type assertion to the original's %s: make sure that no value of wait's type reaches it in an interface", name)
		}
		fam := a.familyOf(name)
		if fam == nil {
			continue
		}
		fam.user = cmp.Or(fam.user, pkg)
		if slices.Contains(fam.errors, name) && !onlyMakes(cur) && (!modern || !isTargetOfIs(cur)) {
			fam.outsiders = append(fam.outsiders, "the check for "+name+" in "+pkg)
		}
	}
}

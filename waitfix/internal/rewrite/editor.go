package rewrite

import (
	"bytes"
	"go/ast"
	"go/format"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"slices"
	"strconv"

	"github.com/aymanbagabas/go-udiff"
	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"golang.org/x/tools/go/ast/astutil"
)

// An editor rewrites one file. It edits the text, so that comments stay where they are.
type editor struct {
	file     *project.File
	moving   []*site
	staying  []*site
	edits    []udiff.Edit
	imports  []*importLine
	declared []*types.Scope // the package's scope, in every build
}

// An importLine is an import of the file, as it was and as it will be.
type importLine struct {
	old     importName // zero if it is added
	new     importName // zero if it is removed
	aliased bool       // the author has spelled out its name
}

type importName struct{ path, name string }

// spelled returns the name as an import declaration gives it, which is "" if it goes without saying.
func (n importName) spelled() string {
	if n.name == path.Base(n.path) {
		return ""
	}
	return n.name
}

func (e *editor) addSite(s *site) {
	if s.moves() {
		e.moving = append(e.moving, s)
	} else {
		e.staying = append(e.staying, s)
	}
}

// apply returns the file's new text. The scopes declare the names that an import must not take.
func (e *editor) apply(declared []*types.Scope) ([]byte, error) {
	e.declared = declared
	e.readImports()
	e.freeTheNameWait()
	e.qualify(e.moving, e.importWait())
	text, err := udiff.ApplyBytes(e.file.Data, e.edits)
	if err != nil {
		return nil, err
	}
	return e.writeImports(text)
}

// qualify gives each of the sites a new qualifier.
func (e *editor) qualify(sites []*site, qualifier string) {
	for _, s := range sites {
		node := s.cursor.Node()
		name := node.End() - token.Pos(len(s.name))
		edit := udiff.Edit{Start: s.file.Offset(node.Pos()), End: s.file.Offset(name), New: qualifier + "."}
		if !slices.Contains(e.edits, edit) { // several builds can see one site
			e.edits = append(e.edits, edit)
		}
	}
}

// readImports fills in e.imports, and removes the originals that nothing needs any more.
func (e *editor) readImports() {
	needed := map[importName]bool{}
	for cur := range rootOf(e.file.Syntax).Preorder((*ast.Ident)(nil)) {
		node := withQualifier(cur).Node()
		obj := e.file.Info.Uses[cur.Node().(*ast.Ident)]
		if !original.IsPackage(original.PathOf(obj)) || obj.Parent() != obj.Pkg().Scope() {
			continue
		}
		stays := slices.ContainsFunc(e.staying, func(s *site) bool { return s.file.Offset(s.cursor.Node().Pos()) == e.file.Offset(node.Pos()) })
		if stays || !original.Declares(obj) {
			needed[importName{original.PathOf(obj), qualifierOf(node)}] = true
		}
	}
	for _, spec := range e.file.Syntax.Imports {
		name := importName{project.ImportPath(spec), localName(spec)}
		line := &importLine{old: name, aliased: spec.Name != nil}
		if !original.IsPackage(name.path) || name.name == "_" || needed[name] {
			line.new = name
		}
		e.imports = append(e.imports, line)
	}
}

// freeTheNameWait renames Kubernetes' package, if it stays under the name that wait needs.
func (e *editor) freeTheNameWait() {
	staying := slices.DeleteFunc(slices.Clone(e.staying), func(s *site) bool { return s.path != original.Kubernetes })
	for _, line := range e.imports {
		if line.new == (importName{original.Kubernetes, "wait"}) {
			line.new = e.choose(original.Kubernetes, []string{"kwait"}, staying)
			e.qualify(staying, line.new.name)
		}
	}
}

// importWait returns the name under which the sites that move find wait, and imports it if need be.
func (e *editor) importWait() string {
	for _, line := range e.imports {
		if line.new.path == original.Replacement && e.usable(line.new, e.moving) {
			return line.new.name
		}
	}
	name := e.choose(original.Replacement, e.namesForWait(), e.moving)
	// It takes the line of a removed import, and so keeps the comments there.
	if i := slices.IndexFunc(e.imports, (*importLine).isRemoved); i >= 0 {
		e.imports[i].new = name
	} else {
		e.imports = append(e.imports, &importLine{new: name})
	}
	return name.name
}

func (line *importLine) isRemoved() bool { return line.new.path == "" }

// namesForWait returns the names to try for the import of wait, the best first.
func (e *editor) namesForWait() []string {
	names := []string{"wait"}
	for _, line := range e.imports {
		if line.isRemoved() && line.aliased {
			names = slices.Insert(names, 0, line.old.name)
		} else if line.isRemoved() && line.old.path == original.Retry {
			names = append(names, line.old.name)
		}
	}
	return append(names, "waitlib")
}

// choose returns the first of the names that is usable, or else the last with a number.
func (e *editor) choose(path string, names []string, sites []*site) importName {
	last := names[len(names)-1]
	for i := 0; ; i++ {
		if candidate := (importName{path, names[i]}); e.usable(candidate, sites) {
			return candidate
		}
		names = append(names, last+strconv.Itoa(i+2))
	}
}

// usable reports whether an import can be found by its name at each of the sites.
func (e *editor) usable(candidate importName, sites []*site) bool {
	name := candidate.name
	isDeclared := slices.ContainsFunc(e.declared, func(s *types.Scope) bool { return s.Lookup(name) != nil })
	isImported := slices.ContainsFunc(e.imports, func(line *importLine) bool { return line.new.name == name && line.new != candidate })
	isShadowed := slices.ContainsFunc(sites, func(s *site) bool {
		pos := s.cursor.Node().Pos()
		_, obj := s.file.Package.Scope().Innermost(pos).LookupParent(name, pos)
		if pkg, ok := obj.(*types.PkgName); ok {
			return pkg.Imported().Path() != candidate.path && !original.IsPackage(pkg.Imported().Path())
		}
		return obj != nil
	})
	taken := isDeclared || isImported || isShadowed
	return name != "." && name != "_" && !taken
}

// writeImports returns text with the new imports, formatted.
func (e *editor) writeImports(text []byte) ([]byte, error) {
	fset := token.NewFileSet()
	syntax, err := parser.ParseFile(fset, e.file.Path, text, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	for _, line := range e.imports {
		i := slices.IndexFunc(syntax.Imports, func(spec *ast.ImportSpec) bool {
			return line.old == importName{project.ImportPath(spec), localName(spec)}
		})
		switch {
		case line.new == line.old:
			// The line stays as it is.
		case i < 0:
			astutil.AddNamedImport(fset, syntax, line.new.spelled(), line.new.path)
		case line.isRemoved():
			syntax.Imports[i].Name = ast.NewIdent(line.old.name) // which tells it from another import of that path
			astutil.DeleteNamedImport(fset, syntax, line.old.name, line.old.path)
		default:
			spec := syntax.Imports[i]
			spec.EndPos = spec.End() // which keeps a comment on its line
			spec.Name = &ast.Ident{NamePos: spec.Pos(), Name: line.new.spelled()}
			spec.Path.Value = strconv.Quote(line.new.path)
		}
	}
	var out bytes.Buffer
	if err := format.Node(&out, fset, syntax); err != nil {
		return nil, err
	}
	return format.Source(out.Bytes())
}

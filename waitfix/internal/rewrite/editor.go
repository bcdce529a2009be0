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
	"github.com/wait/wait/waitfix/internal/flow"
	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"golang.org/x/tools/go/ast/astutil"
)

// An editor rewrites one file. It edits the text, so that comments stay where they are.
type editor struct {
	file       *project.File
	references []reference  // to be written
	staying    []reference  // to be written only if their import has to be renamed
	edits      []udiff.Edit // which need no import
	imports    []*importLine
	declared   []*types.Scope // the package's scope, in every build
}

// A reference is text to be written that has the qualifier of an import in it.
type reference struct {
	path   string // of the import
	file   *project.File
	start  token.Pos // of the text that it replaces
	end    token.Pos
	before string // what stands before the qualifier
	after  string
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
	node := s.cursor.Node()
	qualifier := reference{path: s.path, file: s.file, start: node.Pos(), end: node.End() - token.Pos(len(s.name))}
	if s.moves() {
		qualifier.path = original.Replacement
		e.references = append(e.references, qualifier)
	} else {
		e.staying = append(e.staying, qualifier)
	}
}

// convert puts a conversion around the value of c, and returns the name of the type.
func (e *editor) convert(c *flow.Crossing) string {
	typ := c.File.Info.TypeOf(c.Expr)
	name := original.TypeName(original.Deref(typ))
	opening := reference{path: original.Replacement, file: c.File, start: c.Expr.Pos(), end: c.Expr.Pos(), after: name.Name() + "("}
	if c.To.Stays() {
		opening.path = original.PathOf(name)
	}
	if isPointer := original.Deref(typ) != typ; isPointer {
		opening.before = "(*"
		opening.after = name.Name() + ")("
	}
	e.references = append(e.references, opening)
	end := c.File.Offset(c.Expr.End())
	e.edits = append(e.edits, udiff.Edit{Start: end, End: end, New: ")"})
	return name.Name()
}

// apply returns the file's new text. The scopes declare the names that an import must not take.
func (e *editor) apply(declared []*types.Scope) ([]byte, error) {
	e.declared = declared
	e.readImports()
	e.freeTheNameWait()
	for _, path := range append([]string{original.Replacement}, original.Packages...) {
		if references := referencesTo(path, e.references); len(references) > 0 {
			e.write(references, e.provide(path, references))
		}
	}
	text, err := udiff.ApplyBytes(e.file.Data, e.edits)
	if err != nil {
		return nil, err
	}
	return e.writeImports(text)
}

func referencesTo(path string, all []reference) []reference {
	return slices.DeleteFunc(slices.Clone(all), func(r reference) bool { return r.path != path })
}

func (e *editor) write(references []reference, qualifier string) {
	for _, r := range references {
		edit := udiff.Edit{Start: r.file.Offset(r.start), End: r.file.Offset(r.end), New: r.before + qualifier + "." + r.after}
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
		stays := slices.ContainsFunc(e.staying, func(r reference) bool { return r.file.Offset(r.start) == e.file.Offset(node.Pos()) })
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
	if len(referencesTo(original.Replacement, e.references)) == 0 {
		return
	}
	for _, line := range e.imports {
		if line.new == (importName{original.Kubernetes, "wait"}) {
			staying := referencesTo(original.Kubernetes, e.staying)
			line.new.name = e.choose([]string{"kwait"}, append(referencesTo(original.Kubernetes, e.references), staying...))
			e.write(staying, line.new.name)
		}
	}
}

// provide returns the name under which the references find path, and imports it if need be.
func (e *editor) provide(path string, references []reference) string {
	for _, line := range e.imports {
		if line.new.path == path && e.usable(line.new.name, references) {
			return line.new.name
		}
	}
	name := importName{path, e.choose(e.namesFor(path), references)}
	// It takes the line of a removed import, and so keeps the comments there.
	if i := slices.IndexFunc(e.imports, (*importLine).isRemoved); i >= 0 {
		e.imports[i].new = name
	} else {
		e.imports = append(e.imports, &importLine{new: name})
	}
	return name.name
}

func (line *importLine) isRemoved() bool { return line.new.path == "" }

// namesFor returns the names to try for a new import, the best first.
func (e *editor) namesFor(path string) []string {
	switch path {
	case original.Kubernetes:
		return []string{"kwait"}
	case original.Retry:
		return []string{"retry", "sdkretry"}
	case original.Resource, original.ResourceV1, original.Testing:
		return []string{"resource", "sdkresource"}
	}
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
func (e *editor) choose(names []string, references []reference) string {
	last := names[len(names)-1]
	for i := 0; ; i++ {
		if e.usable(names[i], references) {
			return names[i]
		}
		names = append(names, last+strconv.Itoa(i+2))
	}
}

// usable reports whether name can stand for the import of the references at each of them.
func (e *editor) usable(name string, references []reference) bool {
	path := references[0].path
	isDeclared := slices.ContainsFunc(e.declared, func(s *types.Scope) bool { return s.Lookup(name) != nil })
	isImported := slices.ContainsFunc(e.imports, func(line *importLine) bool { return line.new.name == name && line.new.path != path })
	isShadowed := slices.ContainsFunc(references, func(r reference) bool {
		_, obj := r.file.Package.Scope().Innermost(r.start).LookupParent(name, r.start)
		if pkg, ok := obj.(*types.PkgName); ok {
			return pkg.Imported().Path() != path && !original.IsPackage(pkg.Imported().Path())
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

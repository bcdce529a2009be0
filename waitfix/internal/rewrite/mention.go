package rewrite

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"github.com/wait/wait/waitfix/internal/report"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// A mention is a use of a name from another package.
type mention struct {
	path   string // of that package
	name   string
	cursor inspector.Cursor // at the name with its qualifier
	at     report.Place
}

// readOutside returns the mentions of the originals, and of Kubernetes' crash
// settings, in code that has not been type-checked.
func readOutside(files []project.OutsideFile) (mentions []mention, err error) {
	paths := append([]string{runtimePath}, original.Packages...)
	for _, f := range files {
		// Terraform's own packages pass no error of a wait to a provider, and check none.
		if original.IsModule(f.Module) && !strings.HasPrefix(f.Module, "k8s.io/") {
			continue
		}
		data, err := os.ReadFile(f.Path)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(paths, func(path string) bool { return bytes.Contains(data, []byte(path)) }) {
			continue
		}
		// A file that no build compiles may have syntax errors. The parser returns what it could read.
		fset := token.NewFileSet()
		syntax, _ := parser.ParseFile(fset, f.Path, data, parser.SkipObjectResolution)
		mentions = append(mentions, mentionsIn(syntax, paths, func(pos token.Pos) report.Place {
			return report.Place{File: f.Name, Line: fset.PositionFor(pos, false).Line}
		})...)
	}
	return mentions, nil
}

// mentionsIn returns the mentions of the packages with the given paths. It goes
// by spelling alone, so under a dot import every bare name counts.
func mentionsIn(syntax *ast.File, paths []string, placeOf func(token.Pos) report.Place) (mentions []mention) {
	for _, spec := range syntax.Imports {
		path := project.ImportPath(spec)
		if !slices.Contains(paths, path) {
			continue
		}
		for cur := range rootOf(syntax).Preorder((*ast.Ident)(nil)) {
			ident := cur.Node().(*ast.Ident)
			if whole := withQualifier(cur); qualifierOf(whole.Node()) == localName(spec) {
				mentions = append(mentions, mention{path, ident.Name, whole, placeOf(ident.Pos())})
			}
		}
	}
	return mentions
}

// withQualifier returns the selector expression that selects the identifier at cur, or else cur.
func withQualifier(cur inspector.Cursor) inspector.Cursor {
	if cur.ParentEdgeKind() == edge.SelectorExpr_Sel {
		return cur.Parent()
	}
	return cur
}

// qualifierOf returns the name before the dot of a selector expression, or "." for a bare name.
func qualifierOf(n ast.Node) string {
	if sel, ok := n.(*ast.SelectorExpr); ok {
		return lastName(sel.X)
	}
	return "."
}

// localName returns the name that spec gives to a package that is named after its folder.
func localName(spec *ast.ImportSpec) string {
	if spec.Name != nil {
		return spec.Name.Name
	}
	return path.Base(project.ImportPath(spec))
}

// lastName returns the name that e ends in, or "".
func lastName(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	}
	return ""
}

// Package flow finds what must move together. Within a package, all uses of one
// type of an original do. So do those of two packages, if one uses a declaration
// of the other that has the type in it.
//
// That is coarser than following each value, and needs no conversions. What it
// misses, such as a type that implements an interface of a third package, does not compile.
//
// It cannot be a go/analysis pass, whose facts flow only from a package to its
// importers: here a call can hold back the package that it calls.
package flow

import (
	"go/ast"
	"go/types"
	"slices"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
)

// A Graph holds the classes of a whole project, over all its builds at once.
type Graph struct {
	classes map[typeInPackage]*Class
	typesIn map[types.Type][]string // a cache for TypesIn
}

type typeInPackage struct {
	name string // of an original's type
	path string // of the package that uses it
}

// Trace returns the graph of the files.
func Trace(files []*project.File) *Graph {
	g := &Graph{classes: map[typeInPackage]*Class{}, typesIn: map[types.Type][]string{}}
	inProject := map[string]bool{}
	for _, f := range files {
		inProject[f.Package.Path()] = true
	}
	for _, f := range files {
		for _, obj := range importedBy(f) {
			path := obj.Pkg().Path()
			for _, name := range g.TypesIn(obj.Type()) {
				class := g.ClassOfType(f, name)
				if inProject[path] {
					class.join(g.classOf(typeInPackage{name, path}))
				} else {
					class.Hold("its package shares a type with " + path + ", which keeps the original")
				}
			}
		}
	}
	return g
}

// importedBy returns the declarations of other packages that f uses, apart from
// the originals'. A member of a generic type comes without its type arguments,
// which are the choice of the package that instantiates it.
func importedBy(f *project.File) (objects []types.Object) {
	for n := range ast.Preorder(f.Syntax) {
		ident, _ := n.(*ast.Ident)
		obj := f.Info.Uses[ident]
		path := original.PathOf(obj)
		if path == "" || path == f.Package.Path() || original.IsPackage(path) {
			continue
		}
		switch member := obj.(type) {
		case *types.Var:
			obj = member.Origin()
		case *types.Func:
			obj = member.Origin()
		}
		objects = append(objects, obj)
	}
	return objects
}

func (g *Graph) classOf(key typeInPackage) *Class {
	if g.classes[key] == nil {
		g.classes[key] = new(Class)
	}
	return g.classes[key]
}

// ClassOfType returns the class of the original's type with that name, in the package of f.
func (g *Graph) ClassOfType(f *project.File, name string) *Class {
	return g.classOf(typeInPackage{name, f.Package.Path()})
}

// AddUse returns the class of one use in f of a top-level name of an original.
// The call is nil unless the use is the function of a call.
func (g *Graph) AddUse(f *project.File, obj types.Object, call *ast.CallExpr) *Class {
	_, isFunction := obj.(*types.Func)
	class := new(Class)
	for _, name := range g.TypesIn(obj.Type()) {
		// A function literal suits a ConditionFunc of either kind, so it does not tie the call to that type.
		isUnused := isFunction && call != nil && !g.passes(f, call, name)
		if !isUnused {
			class.join(g.ClassOfType(f, name))
		}
	}
	return class
}

// passes reports whether an argument or a result of call has the original's type with that name in it.
func (g *Graph) passes(f *project.File, call *ast.CallExpr, name string) bool {
	hasType := func(e ast.Expr) bool { return slices.Contains(g.TypesIn(f.Info.TypeOf(e)), name) }
	return hasType(call) || slices.ContainsFunc(call.Args, hasType)
}

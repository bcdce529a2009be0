// Package flow finds what must move together. It follows each value of an
// original's type, and puts the declarations that exchange one into a class.
//
// It cannot be a go/analysis pass, whose facts flow only from a package to its
// importers: here a call can hold back the package that it calls.
package flow

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"golang.org/x/tools/go/types/objectpath"
)

// A Class is a set of declarations and names that must all move or all stay,
// because a value that cannot be converted passes between them. It moves unless
// something in it has a reason to stay. Classes are the nodes of a union-find.
type Class struct {
	parent *Class
	reason string
}

// Root returns the one Class that stands for all that have been joined with c.
func (c *Class) Root() *Class {
	if c.parent == nil {
		return c
	}
	c.parent = c.parent.Root()
	return c.parent
}

// Reason returns why c stays on the original, or "" if it moves.
func (c *Class) Reason() string { return c.Root().reason }

// Stays reports whether c stays on the original.
func (c *Class) Stays() bool { return c.Reason() != "" }

// Hold makes c stay on the original. The first reason is the one that is reported.
func (c *Class) Hold(reason string) {
	if !c.Stays() {
		c.Root().reason = reason
	}
}

func (c *Class) join(other *Class) *Class {
	if c.Root() != other.Root() {
		c.Hold(other.Reason())
		other.Root().parent = c.Root()
	}
	return c
}

// A spot is a position that means the same in every build.
type spot struct {
	file   string
	offset int
}

func spotAt(fset *token.FileSet, pos token.Pos) spot {
	position := fset.PositionFor(pos, false)
	return spot{position.Filename, position.Offset}
}

func (g *Graph) classAt(fset *token.FileSet, pos token.Pos) *Class {
	at := spotAt(fset, pos)
	if g.classes[at] == nil {
		g.classes[at] = new(Class)
	}
	return g.classes[at]
}

// A View finds the classes of the code in one file.
type View struct {
	*Graph
	*project.File
}

// ClassOf returns the class that decides whether the type of e moves. The fields
// and parameters of that type have classes of their own.
func (v View) ClassOf(e ast.Expr) *Class {
	switch e := e.(type) {
	case *ast.Ident:
		used := v.Info.Uses[e]
		if _, generic := v.Info.Instances[e]; generic || original.Declares(used) {
			return v.classAt(v.Fset, e.Pos())
		}
		if used != nil {
			return v.classOfObject(used) // for an embedded field this is the type, and not the field
		}
		return v.classOfObject(v.Info.Defs[e])
	case *ast.SelectorExpr:
		if sel := v.Info.Selections[e]; sel != nil {
			return v.classOfSelection(sel.Recv(), sel.Index(), sel.Obj(), v.ClassOf(e.X))
		}
		return v.ClassOf(e.Sel)
	case *ast.CallExpr:
		return v.classOfResult(e, 0)
	case *ast.IndexExpr:
		if v.Info.Types[e.Index].IsType() {
			return v.joinAll(v.ClassOf(e.X), e.Index)
		}
		return v.ClassOf(e.X)
	case *ast.IndexListExpr:
		return v.joinAll(v.ClassOf(e.X), e.Indices...)
	case *ast.MapType:
		return v.joinAll(v.classAt(v.Fset, e.Pos()), e.Key, e.Value)
	}
	if inner := operandOf(e); inner != nil {
		return v.ClassOf(inner)
	}
	return v.classAt(v.Fset, e.Pos())
}

// operandOf returns the part of e that e takes its type from, if there is one.
func operandOf(e ast.Expr) ast.Expr {
	switch e := e.(type) {
	case *ast.ParenExpr:
		return e.X
	case *ast.StarExpr:
		return e.X
	case *ast.UnaryExpr:
		return e.X
	case *ast.SliceExpr:
		return e.X
	case *ast.TypeAssertExpr:
		return e.Type
	case *ast.CompositeLit:
		return e.Type
	case *ast.ArrayType:
		return e.Elt
	case *ast.Ellipsis:
		return e.Elt
	case *ast.ChanType:
		return e.Value
	}
	return nil
}

// classOfObject returns the class of a declaration. Those of dependencies stay.
func (v View) classOfObject(obj types.Object) *Class {
	path := original.PathOf(obj)
	switch {
	case path == "":
		return new(Class)
	case v.Origins[path] == project.ThisModule:
		return v.classAt(v.Fset, obj.Pos())
	case v.Origins[path] == project.OtherModule:
		if c := v.classInOtherModule(obj); c != nil {
			return c
		}
	}
	return &Class{reason: "it shares a type with " + path + ", which keeps the original"}
}

// classInOtherModule finds obj in the builds that have its source, since the
// positions in export data are not exact. It returns nil if there is none.
func (g *Graph) classInOtherModule(obj types.Object) (c *Class) {
	path, err := objectpath.For(obj)
	if err != nil {
		return nil
	}
	for _, f := range g.files[original.PathOf(obj)] {
		if declared, err := objectpath.Object(f.Package, path); err == nil {
			c = cmp.Or(c, new(Class)).join(g.classAt(f.Fset, declared.Pos()))
		}
	}
	return c
}

// classOfMember returns the class of a field, parameter or result of something
// in the class parent. A member of an original is in the class of its parent, and
// so is a member whose type is a type argument.
func (v View) classOfMember(member *types.Var, parent *Class) *Class {
	switch origin := member.Origin(); {
	case original.IsPackage(original.PathOf(member)):
		return parent
	case origin == member:
		return v.classOfObject(member)
	case v.Involves(origin.Type()):
		return parent.join(v.classOfObject(origin))
	}
	return parent
}

// classOfSelection follows path, through embedded fields, from t to obj.
func (v View) classOfSelection(t types.Type, path []int, obj types.Object, c *Class) *Class {
	if _, isMethod := obj.(*types.Func); isMethod {
		path = path[:len(path)-1]
	}
	for _, i := range path {
		field := original.Deref(t.Underlying()).Underlying().(*types.Struct).Field(i)
		t = field.Type()
		c = v.classOfMember(field, c)
	}
	return c
}

func (v View) classOfResult(call *ast.CallExpr, i int) *Class {
	switch fun := v.Info.Types[call.Fun]; {
	case fun.IsBuiltin() && len(call.Args) > 0:
		return v.ClassOf(call.Args[0])
	case fun.IsValue():
		if sig, ok := fun.Type.Underlying().(*types.Signature); ok && i < sig.Results().Len() {
			return v.classOfMember(sig.Results().At(i), v.ClassOf(call.Fun))
		}
	}
	return v.ClassOf(call.Fun)
}

func (v View) joinAll(c *Class, exprs ...ast.Expr) *Class {
	for _, e := range exprs {
		if v.Involves(v.Info.TypeOf(e)) {
			c.join(v.ClassOf(e))
		}
	}
	return c
}

// Involves reports whether t is a type of an original, or is built from one. It
// does not look into a named struct, whose fields are declarations of their own.
func (g *Graph) Involves(t types.Type) bool {
	result, known := g.involved[t]
	if known || t == nil {
		return result
	}
	g.involved[t] = false // while it is being worked out
	var parts []types.Type
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		result = original.Declares(t.Obj()) || original.HasFieldsOf(t, original.TerraformNames...)
		parts = slices.Collect(t.TypeArgs().Types())
		if _, isStruct := t.Underlying().(*types.Struct); !isStruct {
			parts = append(parts, t.Underlying())
		}
	case *types.Interface:
		for method := range t.Methods() {
			parts = append(parts, method.Type())
		}
	default:
		parts = elementsOf(t)
		for _, member := range membersOf(t) {
			parts = append(parts, member.Type())
		}
	}
	g.involved[t] = result || slices.ContainsFunc(parts, g.Involves)
	return g.involved[t]
}

// elementsOf returns the key and element of a map, or the element of any other container or pointer.
func elementsOf(t types.Type) []types.Type {
	switch t := t.(type) {
	case *types.Map:
		return []types.Type{t.Key(), t.Elem()}
	case interface{ Elem() types.Type }:
		return []types.Type{t.Elem()}
	}
	return nil
}

// membersOf returns the fields of a struct, or the parameters and results of a function.
func membersOf(t types.Type) []*types.Var {
	switch t := t.(type) {
	case *types.Struct:
		return slices.Collect(t.Fields())
	case *types.Signature:
		return slices.AppendSeq(slices.Collect(t.Params().Variables()), t.Results().Variables())
	}
	return nil
}

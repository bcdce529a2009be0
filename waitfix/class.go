package main

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/types/objectpath"
)

// A class is a set of declarations and sites that must all move or all stay,
// because a value passes between them that cannot be converted. It moves unless
// something in it has a reason to stay.
type class struct {
	parent *class
	reason string
}

func (c *class) root() *class {
	for c.parent != nil {
		if c.parent.parent != nil {
			c.parent = c.parent.parent
		}
		c = c.parent
	}
	return c
}

func (c *class) stays() bool { return c.root().reason != "" }

// pin makes c stay on the original. The first reason is the one that is reported.
func (c *class) pin(reason string) {
	if !c.stays() {
		c.root().reason = reason
	}
}

func (c *class) join(other *class) *class {
	c, other = c.root(), other.root()
	if c != other {
		c.pin(other.reason)
		other.parent = c
	}
	return c
}

// A spot is a position that means the same in every build.
type spot struct {
	file   string
	offset int
}

func (f *file) spotAt(pos token.Pos) spot {
	p := f.pkg.Fset.PositionFor(pos, false)
	return spot{p.Filename, p.Offset}
}

func (f *file) classAt(pos token.Pos) *class {
	at := f.spotAt(pos)
	if f.classes[at] == nil {
		f.classes[at] = new(class)
	}
	return f.classes[at]
}

// classOfObject returns the class of a declaration. Those of dependencies stay.
func (f *file) classOfObject(obj types.Object) *class {
	switch {
	case obj == nil || obj.Pkg() == nil:
		return new(class)
	case f.build.roots[pathOf(obj)]:
		return f.classAt(obj.Pos())
	case f.build.own[pathOf(obj)]:
		if c := f.classInOtherModule(obj); c != nil {
			return c
		}
	}
	return &class{reason: "it shares a type with " + pathOf(obj) + ", which keeps the original"}
}

// classInOtherModule finds obj in the builds that have its source. This build
// has it from export data, where positions are not exact.
func (f *file) classInOtherModule(obj types.Object) (c *class) {
	path, err := objectpath.For(obj)
	if err != nil {
		return nil
	}
	for _, p := range f.packages[pathOf(obj)] {
		if declared, err := objectpath.Object(p.Types, path); err == nil {
			other := &file{analysis: f.analysis, pkg: p}
			c = other.classAt(declared.Pos()).join(cmp.Or(c, new(class)))
		}
	}
	return c
}

// classOfMember returns the class of a field, parameter or result of something
// in the class parent. A member of an original is in the class of its parent, and
// so is a member whose type is a type argument.
func (f *file) classOfMember(v *types.Var, parent *class) *class {
	switch origin := v.Origin(); {
	case hasOriginalNames(pathOf(v)):
		return parent
	case origin == v:
		return f.classOfObject(v)
	case f.touches(origin.Type()):
		return parent.join(f.classOfObject(origin))
	}
	return parent
}

// classOf returns the class that decides whether the type of e moves. The fields
// and parameters of that type have classes of their own.
func (f *file) classOf(e ast.Expr) *class {
	switch e := e.(type) {
	case *ast.Ident:
		obj := f.info.ObjectOf(e)
		if _, generic := f.info.Instances[e]; generic || isOriginal(f.info.Uses[e]) {
			return f.classAt(e.Pos())
		}
		if used := f.info.Uses[e]; used != nil {
			obj = used // the type of an embedded field, and not the field
		}
		return f.classOfObject(obj)
	case *ast.SelectorExpr:
		if sel := f.info.Selections[e]; sel != nil {
			return f.classOfSelection(sel.Recv(), sel.Index(), sel.Obj(), f.classOf(e.X))
		}
		return f.classOf(e.Sel)
	case *ast.CallExpr:
		return f.classOfResult(e, 0)
	case *ast.IndexExpr:
		if f.info.Types[e.Index].IsType() {
			return f.joinAll(f.classOf(e.X), e.Index)
		}
		return f.classOf(e.X)
	case *ast.IndexListExpr:
		return f.joinAll(f.classOf(e.X), e.Indices...)
	case *ast.MapType:
		return f.joinAll(f.classAt(e.Pos()), e.Key, e.Value)
	}
	if inner := operandOf(e); inner != nil {
		return f.classOf(inner)
	}
	return f.classAt(e.Pos())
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

func (f *file) joinAll(c *class, exprs ...ast.Expr) *class {
	for _, e := range exprs {
		if f.touches(f.info.TypeOf(e)) {
			c = c.join(f.classOf(e))
		}
	}
	return c
}

// classOfSelection follows path, through embedded fields, from t to obj.
func (f *file) classOfSelection(t types.Type, path []int, obj types.Object, c *class) *class {
	if _, isMethod := obj.(*types.Func); isMethod {
		path = path[:len(path)-1]
	}
	for _, i := range path {
		field := deref(t.Underlying()).Underlying().(*types.Struct).Field(i)
		t, c = field.Type(), f.classOfMember(field, c)
	}
	return c
}

func (f *file) classOfResult(call *ast.CallExpr, i int) *class {
	switch fun := f.info.Types[call.Fun]; {
	case fun.IsBuiltin() && len(call.Args) > 0:
		return f.classOf(call.Args[0])
	case fun.IsValue():
		if sig, ok := fun.Type.Underlying().(*types.Signature); ok && i < sig.Results().Len() {
			return f.classOfMember(sig.Results().At(i), f.classOf(call.Fun))
		}
	}
	return f.classOf(call.Fun)
}

// touches reports whether t is a type of an original, or is built from one. It
// does not look into a named struct, whose fields are declarations of their own.
func (a *analysis) touches(t types.Type) bool {
	known, ok := a.touched[t]
	if ok || t == nil {
		return known
	}
	a.touched[t] = false // while it is being worked out
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		s, isStruct := t.Underlying().(*types.Struct)
		known = isOriginal(t.Obj()) || slices.ContainsFunc(slices.Collect(t.TypeArgs().Types()), a.touches) ||
			isStruct && hasFieldsOf(s, retryNames...) || !isStruct && a.touches(t.Underlying())
	case *types.Map:
		known = a.touches(t.Key()) || a.touches(t.Elem())
	case interface{ Elem() types.Type }:
		known = a.touches(t.Elem())
	case *types.Interface:
		known = slices.ContainsFunc(slices.Collect(t.Methods()), func(m *types.Func) bool { return a.touches(m.Type()) })
	default:
		known = slices.ContainsFunc(membersOf(t), func(v *types.Var) bool { return a.touches(v.Type()) })
	}
	a.touched[t] = known
	return known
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

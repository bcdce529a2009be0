package main

import (
	"go/ast"
	"go/token"
	"go/types"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/types/typeutil"
)

// keepNilAsSuccess looks at a site of SDK v1's RetryableError or
// NonRetryableError. There a nil error means success, and in wait it is a failure.
func (f *file) keepNilAsSuccess(s *site, fun inspector.Cursor, call *ast.CallExpr) {
	if call != nil && f.neverNil(fun, call.Args[0]) {
		return
	}
	at := fun.Parent().Parent()
	stmt, ok := at.Node().(*ast.ReturnStmt)
	if !ok || call == nil || len(stmt.Results) != 1 || !isVariable(call.Args[0]) || f.info.Types[call.Args[0]].IsNil() ||
		!types.Identical(f.enclosingSignature(at).Results().At(0).Type(), f.info.TypeOf(call)) {
		s.class.pin("SDK v1 takes a nil error for success, and wait does not: check for nil at " + s.place().String())
		return
	}
	f.ifMoved(s.class, func() { f.insert(stmt.Pos(), "if "+types.ExprString(call.Args[0])+" == nil {\nreturn nil\n}\n") })
}

// neverNil reports whether err, which is evaluated at cur, is certain to be an error.
func (f *file) neverNil(cur inspector.Cursor, err ast.Expr) bool {
	if call, ok := err.(*ast.CallExpr); ok {
		callee := typeutil.Callee(f.info, call)
		if is(callee, "fmt", "Errorf") || is(callee, "errors", "New") {
			return true
		}
	}
	if tv := f.info.Types[err]; !tv.IsNil() && !types.IsInterface(tv.Type) {
		return true
	}
	ident, ok := err.(*ast.Ident)
	if !ok {
		return false
	}
	for outer := range cur.Enclosing((*ast.BlockStmt)(nil)) {
		switch kind, _ := outer.ParentEdge(); kind {
		case edge.FuncLit_Body:
			return false
		case edge.IfStmt_Body:
			if f.impliesNotNil(outer.Parent().Node().(*ast.IfStmt).Cond, f.objectOf(ident)) {
				return !f.assigns(outer, f.objectOf(ident))
			}
		}
	}
	return false
}

func (f *file) impliesNotNil(cond ast.Expr, v types.Object) bool {
	e, ok := ast.Unparen(cond).(*ast.BinaryExpr)
	if ok && e.Op == token.LAND {
		return f.impliesNotNil(e.X, v) || f.impliesNotNil(e.Y, v)
	}
	return ok && e.Op == token.NEQ && f.objectOf(e.X) == v && f.info.Types[e.Y].IsNil()
}

// assigns reports whether block assigns to v or takes its address.
func (f *file) assigns(block inspector.Cursor, v types.Object) bool {
	for cur := range block.Preorder((*ast.Ident)(nil)) {
		if kind, _ := cur.ParentEdge(); f.objectOf(cur.Node().(*ast.Ident)) == v && (kind == edge.AssignStmt_Lhs || kind == edge.UnaryExpr_X) {
			return true
		}
	}
	return false
}

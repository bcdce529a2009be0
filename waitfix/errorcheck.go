package main

import (
	"context"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/types/typeutil"
)

// The errors of the originals and ours compile alike and do not match. So a
// check has to stay with whoever makes the error that it looks at.

// An errorCheck asks whether err is one of the errors of an original.
type errorCheck struct {
	file   *file
	at     inspector.Cursor
	err    ast.Expr
	target ast.Expr // ErrWaitTimeout, an error type, or a value of one
	kind   checkKind
}

type checkKind int

const (
	byEquality checkKind = iota // == or !=
	byIs                        // errors.Is, for which the original's ErrWaitTimeout matches ours too
	byOther
)

// A function is one of the module's, with its body.
type function struct {
	file *file
	decl inspector.Cursor
}

// An argument is an error that is passed to one of the module's functions.
type argument struct {
	file *file
	call inspector.Cursor
	expr ast.Expr
}

func (f *file) noteArguments(cur inspector.Cursor, callee types.Object) {
	fn, ok := callee.(*types.Func)
	if !ok || !f.own[pathOf(fn)] {
		return
	}
	params, args := fn.Signature().Params(), cur.Node().(*ast.CallExpr).Args
	for i := range min(params.Len(), len(args)) {
		if p := params.At(i); types.Identical(p.Type(), errorType) {
			f.arguments[f.spotAt(p.Pos())] = append(f.arguments[f.spotAt(p.Pos())], argument{f, cur, args[i]})
		}
	}
}

func (f *file) findErrorChecks(cur inspector.Cursor) {
	check := func(err, target ast.Expr, kind checkKind) {
		t := deref(deref(f.info.TypeOf(target)))
		if is(f.objectOf(target), kubernetesPath, "ErrWaitTimeout") || isType(t, "NotFoundError", "TimeoutError", "UnexpectedStateError") {
			f.checks = append(f.checks, errorCheck{f, cur, err, target, kind})
		}
	}
	switch n := cur.Node().(type) {
	case *ast.FuncDecl:
		at := f.spotAt(n.Name.Pos())
		f.functions[at] = append(f.functions[at], function{f, cur})
	case *ast.BinaryExpr:
		if n.Op == token.EQL || n.Op == token.NEQ {
			check(n.X, n.Y, byEquality)
			check(n.Y, n.X, byEquality)
		}
	case *ast.TypeAssertExpr:
		if n.Type != nil {
			check(n.X, n.Type, byOther)
		}
	case *ast.CaseClause:
		if subject := subjectOf(cur.Parent().Parent().Node()); subject != nil {
			for _, e := range n.List {
				check(subject, e, byOther)
			}
		}
	case *ast.CallExpr:
		callee, last := typeutil.Callee(f.info, n), len(n.Args)-1
		f.noteArguments(cur, callee)
		// By name, so that the same functions of other errors packages, and testify's, count too.
		switch index, generic := n.Fun.(*ast.IndexExpr); {
		case callee == nil:
		case last >= 1 && slices.Contains([]string{"Is", "ErrorIs"}, callee.Name()):
			check(n.Args[last-1], n.Args[last], byIs)
		case last >= 1 && slices.Contains([]string{"As", "ErrorAs", "ContainsType", "GetType"}, callee.Name()):
			check(n.Args[last-1], n.Args[last], byOther)
		case last == 0 && generic:
			check(n.Args[0], index.Index, byOther)
		}
	}
}

// objectOf returns what e names, or nil.
func (f *file) objectOf(e ast.Expr) types.Object {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return f.info.ObjectOf(e)
	case *ast.SelectorExpr:
		return f.info.Uses[e.Sel]
	}
	return nil
}

// subjectOf returns the value that a switch looks at, or nil.
func subjectOf(stmt ast.Node) ast.Expr {
	switch s := stmt.(type) {
	case *ast.SwitchStmt:
		return s.Tag
	case *ast.TypeSwitchStmt:
		for n := range ast.Preorder(s.Assign) {
			if assertion, ok := n.(*ast.TypeAssertExpr); ok {
				return assertion.X
			}
		}
	}
	return nil
}

// makers are those who may have made an error.
type makers struct {
	original     string // where an original may have made it; "" if nowhere
	ours         bool
	dependencies []string
	visited      map[spot]bool
}

// find adds the makers of e, which is evaluated at cur.
func (m *makers) find(f *file, cur inspector.Cursor, e ast.Expr) {
	switch e := ast.Unparen(e).(type) {
	case *ast.CallExpr:
		m.findInCall(f, cur, e)
	case *ast.Ident:
		if at, value := f.lastAssignment(cur, e); value != nil {
			m.find(f, at, value)
		} else if v, ok := f.info.Uses[e].(*types.Var); ok && f.own[pathOf(v)] && !m.visited[f.spotAt(v.Pos())] {
			m.visited[f.spotAt(v.Pos())] = true
			for _, arg := range f.arguments[f.spotAt(v.Pos())] {
				m.find(arg.file, arg.call, arg.expr)
			}
		}
	case *ast.SelectorExpr, *ast.UnaryExpr:
		if isOriginal(f.objectOf(e)) || originalType(deref(f.info.TypeOf(e))) != nil {
			m.addSite(f, e)
		}
		m.ours = m.ours || pathOf(f.objectOf(e)) == waitPath
	}
}

func (m *makers) addSite(f *file, e ast.Expr) {
	if f.classOf(e).stays() {
		m.original = "the original at " + f.placeOf(e.Pos()).String()
	} else {
		m.ours = true
	}
}

func (m *makers) findInCall(f *file, cur inspector.Cursor, call *ast.CallExpr) {
	callee := typeutil.Callee(f.info, call)
	switch path := pathOf(callee); {
	case hasOriginalNames(path):
		m.addSite(f, call.Fun)
	case path == waitPath:
		m.ours = true
	case f.own[path]:
		if at := f.spotAt(callee.Pos()); !m.visited[at] {
			m.visited[at] = true
			for _, fn := range f.functions[at] {
				m.findInBody(fn.file, fn.decl)
			}
		}
	case path != "":
		m.dependencies = append(m.dependencies, path)
	}
	// The callee may wrap an error that it is given, or return a callback's.
	for _, arg := range call.Args {
		if lit, ok := arg.(*ast.FuncLit); ok {
			at, _ := cur.Inspector().Root().FindNode(lit)
			m.findInBody(f, at)
		} else if types.Identical(f.info.TypeOf(arg), errorType) {
			m.find(f, cur, arg)
		}
	}
}

var errorType = types.Universe.Lookup("error").Type()

func (m *makers) findInBody(f *file, fn inspector.Cursor) {
	for cur := range fn.Preorder((*ast.ReturnStmt)(nil)) {
		if results := cur.Node().(*ast.ReturnStmt).Results; len(results) > 0 {
			m.find(f, cur, results[len(results)-1])
		}
	}
}

// lastAssignment returns the value that the variable ident was given last
// before it, in the order of the text, or nil.
func (f *file) lastAssignment(cur inspector.Cursor, ident *ast.Ident) (at inspector.Cursor, value ast.Expr) {
	for kind, _ := cur.ParentEdge(); kind != edge.File_Decls; kind, _ = cur.ParentEdge() {
		cur = cur.Parent()
	}
	for stmt := range cur.Preorder((*ast.AssignStmt)(nil), (*ast.ValueSpec)(nil)) {
		var lhs, rhs []ast.Expr
		switch n := stmt.Node().(type) {
		case *ast.AssignStmt:
			lhs, rhs = n.Lhs, n.Rhs
		case *ast.ValueSpec:
			for _, name := range n.Names {
				lhs, rhs = append(lhs, name), n.Values
			}
		}
		i := slices.IndexFunc(lhs, func(e ast.Expr) bool { return f.objectOf(e) == f.info.ObjectOf(ident) })
		if i >= 0 && len(rhs) > 0 && stmt.Node().End() <= ident.Pos() {
			at, value = stmt, rhs[min(i, len(rhs)-1)]
		}
	}
	return at, value
}

func (a *analysis) settleErrorChecks(ctx context.Context) error {
	imports := map[string][]string{} // of each dependency, at any depth
	for _, c := range a.checks {
		m := makers{visited: map[spot]bool{}}
		m.find(c.file, c.at, c.err)
		original := retryPath
		if is(c.file.objectOf(c.target), kubernetesPath, "ErrWaitTimeout") {
			original = kubernetesPath
		}
		for _, path := range m.dependencies {
			if imports[path] == nil {
				list, err := goCommand(ctx, a.module.root, "list", "-e", "-deps", path)
				if err != nil {
					return err
				}
				imports[path] = strings.Fields(list)
			}
			if slices.Contains(imports[path], original) {
				m.original = path
			}
		}
		c.settle(&m)
	}
	return nil
}

func (c errorCheck) settle(m *makers) {
	f, target := c.file, c.file.classOf(c.target)
	warn := func(text string) { f.report.warn(f.placeOf(c.target.Pos()), "%s", text) }
	mismatch := "this error can come from " + m.original + ", and the errors of the original do not match those of wait: "
	switch {
	case m.original == "":
		f.later = append(f.later, func() {
			if m.ours && target.stays() && c.kind != byIs {
				warn("this check stays on the original, and the error now comes from wait, so it no longer matches: check for both")
			}
		})
	case f.frozen():
	case !m.ours || c.kind == byIs:
		target.pin("it checks an error from " + m.original)
		warn(mismatch + "the check stays on the original; move it when that moves")
	case c.kind == byEquality && c.compareWithBoth():
		target.pin("it checks an error from " + m.original)
		warn(mismatch + "it is now compared with both; wait.Interrupted knows both too")
	default:
		warn(mismatch + "it can come from wait as well, so check for both")
	}
}

// compareWithBoth adds a comparison with our ErrWaitTimeout, unless there is
// one already. It reports false if that cannot be done.
func (c errorCheck) compareWithBoth() bool {
	f, comparison := c.file, c.at.Node().(*ast.BinaryExpr)
	ident, ok := c.err.(*ast.Ident)
	if !ok || !is(f.objectOf(c.target), kubernetesPath, "ErrWaitTimeout") {
		return false
	}
	if parent, ok := c.at.Parent().Node().(*ast.BinaryExpr); ok {
		if sibling, ok := parent.Y.(*ast.BinaryExpr); ok && is(f.objectOf(sibling.Y), waitPath, "ErrWaitTimeout") {
			return true
		}
	}
	and := map[token.Token]string{token.EQL: " || ", token.NEQ: " && "}[comparison.Op]
	f.wrap(comparison, "(", and+ident.Name+" "+comparison.Op.String()+" "+ours+"ErrWaitTimeout)")
	return true
}

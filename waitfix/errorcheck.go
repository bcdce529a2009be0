package main

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// An errorCheck is code that asks, or may ask, whether an error is one of an original.
type errorCheck struct {
	at         place
	acceptBoth func() // edits it to accept wait's error too; nil if that cannot be done
}

var errorType = types.Universe.Lookup("error").Type()

func (f *file) addCheck(fam *family, at ast.Node, acceptBoth func()) {
	if f.frozen() {
		fam.outsiders = append(fam.outsiders, "the check at "+f.placeOf(at.Pos()).String())
	} else {
		fam.checks = append(fam.checks, errorCheck{f.placeOf(at.Pos()), acceptBoth})
	}
}

func (f *file) findErrorChecks(cur inspector.Cursor) {
	e, ok := cur.Node().(ast.Expr)
	if kind, _ := cur.ParentEdge(); !ok || kind == edge.SelectorExpr_Sel || kind == edge.ParenExpr_X || f.isConverterFile() {
		return
	}
	obj := f.objectOf(e)
	if pathOf(obj) == waitPath {
		if fam := f.familyOf(obj.Name()); fam != nil && slices.Contains(fam.waits, obj.Name()) {
			fam.usedBefore = true
		}
	}
	if f.comparesErrors(e) {
		f.comparisons = append(f.comparisons, f.placeOf(e.Pos()))
	}
	if is(obj, kubernetesPath, "ErrWaitTimeout") {
		f.findTimeoutCheck(cur, obj)
	} else {
		f.findTypeCheck(cur, e)
	}
}

// comparesErrors reports whether e may compare two errors of which neither is
// named there: with ==, or by reflection, as DeepEqual and testify do.
func (f *file) comparesErrors(e ast.Expr) bool {
	isError := func(e ast.Expr) bool { return types.Identical(f.info.TypeOf(e), errorType) && !f.info.Types[e].IsNil() }
	isSentinel := func(e ast.Expr) bool {
		obj := f.objectOf(e)
		return obj != nil && obj.Pkg() != nil && obj.Parent() == obj.Pkg().Scope()
	}
	switch e := e.(type) {
	case *ast.BinaryExpr:
		return isError(e.X) && isError(e.Y) && !isSentinel(e.X) && !isSentinel(e.Y)
	case *ast.CallExpr:
		sig, ok := underlying(f.info.TypeOf(e.Fun)).(*types.Signature)
		if !ok {
			return false
		}
		errors, boxed := 0, false
		for i, arg := range e.Args[:min(len(e.Args), sig.Params().Len())] {
			if param, ok := sig.Params().At(i).Type().Underlying().(*types.Interface); ok && isError(arg) {
				errors, boxed = errors+1, boxed || param.Empty()
			}
		}
		return boxed && (errors > 1 || lastName(e.Fun) == "TypeOf")
	}
	return false
}

// findTimeoutCheck looks at one mention of ErrWaitTimeout.
func (f *file) findTimeoutCheck(cur inspector.Cursor, obj types.Object) {
	// In the versions that have Interrupted, errors.Is with the original's ErrWaitTimeout matches ours too.
	if onlyMakes(cur) || isTargetOfIs(cur) && obj.Pkg().Scope().Lookup("Interrupted") != nil {
		return
	}
	target, outer := cur.Node().(ast.Expr), cur.Parent()
	var acceptBoth func()
	switch n := outer.Node().(type) {
	case *ast.CaseClause:
		acceptBoth = func() { f.insert(target.End(), ", "+ours+"ErrWaitTimeout") }
		outer = outer.Parent()
	case *ast.BinaryExpr:
		err, join := n.X, map[token.Token]string{token.EQL: " || ", token.NEQ: " && "}[n.Op]
		if err == target {
			err = n.Y
		}
		if isVariable(err) {
			acceptBoth = func() { f.wrap(n, "(", join+types.ExprString(err)+" "+n.Op.String()+" "+ours+"ErrWaitTimeout)") }
		}
	case *ast.CallExpr:
		if lastName(n.Fun) == "Is" && isTargetOfIs(cur) && len(n.Args) == 2 && isVariable(n.Args[0]) {
			acceptBoth = func() {
				f.wrap(n, "(", " || "+types.ExprString(n.Fun)+"("+types.ExprString(n.Args[0])+", "+ours+"ErrWaitTimeout))")
			}
		}
	}
	if acceptBoth != nil && f.alreadyChecksOurs(outer) {
		// Moving it would compare with ours twice, which vet rejects.
		f.classOf(target).pin("it is checked beside wait's ErrWaitTimeout")
		return
	}
	f.addCheck(&f.kubernetes, target, acceptBoth)
}

// alreadyChecksOurs reports whether the body of a switch, or the whole of the
// condition that cur is a part of, has our ErrWaitTimeout for the same error.
func (f *file) alreadyChecksOurs(cur inspector.Cursor) bool {
	isOurs := func(e ast.Expr) bool { return is(f.objectOf(e), waitPath, "ErrWaitTimeout") }
	if body, ok := cur.Node().(*ast.BlockStmt); ok {
		return slices.ContainsFunc(casesOf(body), isOurs)
	}
	check := operandsOf(cur.Node())
	for slices.Contains([]edge.Kind{edge.BinaryExpr_X, edge.BinaryExpr_Y, edge.ParenExpr_X}, cur.ParentEdgeKind()) {
		cur = cur.Parent()
	}
	for n := range ast.Preorder(cur.Node()) {
		other := operandsOf(n)
		if i := slices.IndexFunc(other, isOurs); i >= 0 && len(other) == 2 &&
			slices.ContainsFunc(check, func(e ast.Expr) bool { return types.ExprString(e) == types.ExprString(other[1-i]) }) {
			return true
		}
	}
	return false
}

// operandsOf returns the sides of a comparison, or the arguments of a call.
func operandsOf(n ast.Node) []ast.Expr {
	switch n := n.(type) {
	case *ast.BinaryExpr:
		return []ast.Expr{n.X, n.Y}
	case *ast.CallExpr:
		return n.Args
	}
	return nil
}

func casesOf(body *ast.BlockStmt) (cases []ast.Expr) {
	for _, clause := range body.List {
		cases = append(cases, clause.(*ast.CaseClause).List...)
	}
	return cases
}

// findTypeCheck records a check if e is one of Terraform's error types, or a
// value that stands for one, in a place where it selects errors by their type.
func (f *file) findTypeCheck(cur inspector.Cursor, e ast.Expr) {
	t := f.info.TypeOf(e)
	obj := originalType(deref(deref(t)))
	if obj == nil || !slices.Contains(f.terraform.errors, obj.Name()) {
		return
	}
	var acceptBoth func()
	isTypeExpr, isTarget := f.info.Types[e].IsType(), deref(deref(t)) != deref(t)
	switch kind, _ := cur.ParentEdge(); {
	case kind == edge.TypeAssertExpr_Type:
		acceptBoth = f.convertError(cur.Parent().Node().(*ast.TypeAssertExpr).X, obj, convertOne)
	case kind == edge.CaseClause_List && isTypeExpr:
		stmt := cur.Parent().Parent().Parent().Node().(*ast.TypeSwitchStmt)
		if !slices.ContainsFunc(casesOf(stmt.Body), func(e ast.Expr) bool { return isOurType(f.info.TypeOf(e)) }) {
			acceptBoth = f.convertError(subjectOf(stmt), obj, convertOne)
		}
	case kind == edge.IndexExpr_Index && isTypeExpr:
		if call := callOf(cur.Parent()); call != nil && lastName(call.Fun) == "AsType" && len(call.Args) == 1 {
			acceptBoth = f.convertError(call.Args[0], obj, convertAll)
		}
	case kind == edge.IndexListExpr_Indices:
		// A generic function may do anything with the type.
	case kind == edge.CallExpr_Args && !isTypeExpr:
		call := cur.Parent().Node().(*ast.CallExpr)
		i := slices.Index(call.Args, e)
		if isTarget && i > 0 && slices.Contains([]string{"As", "ErrorAs", "ErrorAsf", "NotErrorAs"}, lastName(call.Fun)) {
			acceptBoth = f.convertError(call.Args[i-1], obj, convertAll)
		} else if !isTarget && !f.mayInspect(call, i) {
			return
		}
	case !isTarget || isTypeExpr:
		return
	}
	f.addCheck(&f.terraform, e, acceptBoth)
}

// mayInspect reports whether a call may use its argument i as a pattern, as
// reflect.TypeOf and errwrap.GetType do.
func (f *file) mayInspect(call *ast.CallExpr, i int) bool {
	sig, ok := underlying(f.info.TypeOf(call.Fun)).(*types.Signature)
	if !ok || i >= sig.Params().Len() {
		return false
	}
	param := sig.Params().At(i)
	asInterface, ok := param.Type().Underlying().(*types.Interface)
	takesAnyType := ok && asInterface.Empty() || param.Origin() != param
	hasError := slices.ContainsFunc(call.Args, func(e ast.Expr) bool { return types.Identical(f.info.TypeOf(e), errorType) })
	return takesAnyType && (hasError || f.spellsItsType(call.Args[i]) || lastName(call.Args[i]) == "new")
}

func isOurType(t types.Type) bool {
	named, ok := types.Unalias(deref(t)).(*types.Named)
	return ok && pathOf(named.Obj()) == waitPath
}

// subjectOf returns the value that a type switch looks at.
func subjectOf(stmt *ast.TypeSwitchStmt) ast.Expr {
	if assign, ok := stmt.Assign.(*ast.AssignStmt); ok {
		return assign.Rhs[0].(*ast.TypeAssertExpr).X
	}
	return stmt.Assign.(*ast.ExprStmt).X.(*ast.TypeAssertExpr).X
}

// onlyMakes reports whether a mention of an error creates, wraps or returns it, and so is not a check.
func onlyMakes(cur inspector.Cursor) bool {
	switch kind, _ := cur.ParentEdge(); kind {
	case edge.ReturnStmt_Results, edge.CompositeLit_Type, edge.SelectorExpr_X, edge.CallExpr_Fun, edge.SendStmt_Value:
		return true
	case edge.CallExpr_Args:
		name := lastName(cur.Parent().Node().(*ast.CallExpr).Fun)
		return name == "Errorf" || strings.HasPrefix(name, "Wrap")
	}
	return false
}

// isTargetOfIs reports whether cur is the target of errors.Is. It goes by name,
// so that other errors packages, testify and Gomega count too.
func isTargetOfIs(cur inspector.Cursor) bool {
	call, ok := cur.Parent().Node().(*ast.CallExpr)
	if !ok {
		return false
	}
	_, i := cur.ParentEdge()
	name := lastName(call.Fun)
	return name == "Is" && i == 1 || name == "MatchError" || slices.Contains([]string{"ErrorIs", "ErrorIsf", "NotErrorIs"}, name) && i == min(len(call.Args)-1, 2)
}

// lastName returns the name that e ends in, or that it calls or instantiates.
func lastName(e ast.Expr) string {
	switch e := ast.Unparen(e).(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	case *ast.IndexExpr:
		return lastName(e.X)
	case *ast.CallExpr:
		return lastName(e.Fun)
	}
	return ""
}

// isVariable reports whether e is a name or a field, which is safe to evaluate twice.
func isVariable(e ast.Expr) bool {
	if sel, ok := e.(*ast.SelectorExpr); ok {
		return isVariable(sel.X)
	}
	_, ok := e.(*ast.Ident)
	return ok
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

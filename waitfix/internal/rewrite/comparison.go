package rewrite

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/report"
	"golang.org/x/tools/go/types/typeutil"
)

// findComparisons returns where two errors may be compared, in the tests or in the other files.
func (m *move) findComparisons(inTests bool) (places []report.Place) {
	assigned := m.assignedVariables()
	for _, f := range m.Files {
		isUnknown := func(e ast.Expr) bool { return holdsError(f.Info.TypeOf(e)) && !isSentinel(f.Info, e, assigned) }
		for n := range ast.Preorder(f.Syntax) {
			if f.IsTest() == inTests && comparesErrors(f.Info, n, isUnknown) {
				places = append(places, f.Place(n.Pos()))
			}
		}
	}
	return places
}

// comparesErrors reports whether n may compare two errors without naming either.
// Go compares values with ==, in a switch and as keys of a map. Code elsewhere
// does so for a type that it requires to be comparable, or for two arguments.
func comparesErrors(info *types.Info, n ast.Node, isUnknown func(ast.Expr) bool) bool {
	switch n := n.(type) {
	case *ast.BinaryExpr:
		return isUnknown(n.X) && isUnknown(n.Y)
	case *ast.SwitchStmt:
		return isUnknown(n.Tag) && slices.ContainsFunc(n.Body.List, func(clause ast.Stmt) bool {
			return slices.ContainsFunc(clause.(*ast.CaseClause).List, isUnknown)
		})
	case *ast.MapType:
		return holdsError(info.TypeOf(n.Key))
	case *ast.IndexExpr:
		return info.Types[n.Index].IsValue() && isUnknown(n.Index)
	case *ast.Ident:
		return makesErrorComparable(info.Uses[n], info.Instances[n])
	case *ast.CallExpr:
		unknown := len(n.Args) - len(slices.DeleteFunc(slices.Clone(n.Args), isUnknown))
		if unknown == 1 {
			return lastName(n.Fun) == "TypeOf"
		}
		return unknown > 1 && mayCompare(info, n)
	}
	return false
}

// mayCompare reports whether call may compare its arguments: it answers yes or no,
// as errors.Is and reflect.DeepEqual do, or it is named like a test's assertion.
func mayCompare(info *types.Info, call *ast.CallExpr) bool {
	name := lastName(call.Fun)
	isAssertion := strings.Contains(name, "Equal") || name == "Diff"
	return isAssertion || types.Identical(info.TypeOf(call), types.Typ[types.Bool])
}

// makesErrorComparable reports whether an instance of generic has an error in a
// type argument that must be comparable, as in slices.Contains or a set.
func makesErrorComparable(generic types.Object, instance types.Instance) bool {
	if instance.Type == nil {
		return false
	}
	params := generic.Type().(interface{ TypeParams() *types.TypeParamList }).TypeParams()
	for i := range params.Len() {
		if types.Comparable(params.At(i)) && holdsError(instance.TypeArgs.At(i)) {
			return true
		}
	}
	return false
}

// holdsError reports whether t is error, or has one among its fields or elements.
func holdsError(t types.Type) bool {
	errorType := types.Universe.Lookup("error").Type()
	seen := map[types.Type]bool{} // a type can be recursive
	var holds func(types.Type) bool
	holds = func(t types.Type) bool {
		if t == nil || seen[t] {
			return false
		}
		seen[t] = true
		switch t := t.Underlying().(type) {
		case *types.Struct:
			return slices.ContainsFunc(slices.Collect(t.Fields()), func(field *types.Var) bool { return holds(field.Type()) })
		case *types.Pointer, *types.Chan:
			return false // they are compared by address
		case interface{ Elem() types.Type }:
			return holds(t.Elem())
		}
		return types.Identical(t.Underlying(), errorType.Underlying())
	}
	return holds(t)
}

// isSentinel reports whether e is the error of a context, or a package's variable that is not assigned to, such as io.EOF.
func isSentinel(info *types.Info, e ast.Expr, assigned map[string]bool) bool {
	if call, ok := e.(*ast.CallExpr); ok {
		return original.Is(typeutil.Callee(info, call), "context", "Err")
	}
	name := packageVariable(info, e)
	return name != "" && !assigned[name]
}

// assignedVariables returns the full names of the packages' variables that the project assigns to.
func (m *move) assignedVariables() map[string]bool {
	assigned := map[string]bool{}
	for _, f := range m.Files {
		for cur := range rootOf(f.Syntax).Preorder((*ast.AssignStmt)(nil)) {
			for _, e := range cur.Node().(*ast.AssignStmt).Lhs {
				assigned[packageVariable(f.Info, e)] = true
			}
		}
	}
	return assigned
}

// packageVariable returns the full name of e if it is a package's variable, and otherwise "".
func packageVariable(info *types.Info, e ast.Expr) string {
	ident, _ := e.(*ast.Ident)
	if sel, ok := e.(*ast.SelectorExpr); ok {
		ident = sel.Sel
	}
	if variable, ok := info.Uses[ident].(*types.Var); ok && variable.Kind() == types.PackageVar {
		return variable.Pkg().Path() + "." + variable.Name()
	}
	return ""
}

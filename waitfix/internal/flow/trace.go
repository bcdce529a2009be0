package flow

import (
	"go/ast"
	"go/types"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"golang.org/x/tools/go/types/typeutil"
)

// Trace returns the graph of the files.
func Trace(files []*project.File) *Graph {
	g := &Graph{
		files:     map[string][]*project.File{},
		classes:   map[spot]*Class{},
		crossings: map[[2]spot]*Crossing{},
		involved:  map[types.Type]bool{},
	}
	for _, f := range files {
		g.files[f.Package.Path()] = append(g.files[f.Package.Path()], f)
	}
	for _, f := range files {
		ast.Walk(tracer{View: View{g, f}}, f.Syntax)
	}
	return g
}

// A tracer finds each place in a file where a value is passed on.
type tracer struct {
	View
	results *types.Tuple // of the enclosing function
}

// Visit traces one node, and returns the tracer for its children.
func (t tracer) Visit(node ast.Node) ast.Visitor {
	switch n := node.(type) {
	case *ast.FuncDecl:
		t.results = t.Info.TypeOf(n.Name).(*types.Signature).Results()
	case *ast.FuncLit:
		t.results = t.Info.TypeOf(n).(*types.Signature).Results()
	case *ast.ReturnStmt:
		for i, value := range t.values(n.Results) {
			t.pass(value, t.slotOfObject(t.results.At(i)))
		}
	case *ast.Field:
		t.field(n)
	case *ast.TypeSpec:
		t.declare(n.Name, t.slotOf(n.Type))
	case *ast.ValueSpec:
		t.valueSpec(n)
	case *ast.AssignStmt:
		t.assign(n.Lhs, t.values(n.Rhs))
	case *ast.RangeStmt:
		t.assign([]ast.Expr{n.Key, n.Value}, t.yields(t.slotOf(n.X)))
	case *ast.SendStmt:
		t.pass(t.slotOf(n.Value), t.slotOf(n.Chan).element())
	case *ast.BinaryExpr:
		t.pass(t.slotOf(n.Y), t.slotOf(n.X))
	case *ast.SwitchStmt:
		for _, clause := range n.Body.List {
			for _, e := range clause.(*ast.CaseClause).List {
				if n.Tag != nil {
					t.pass(t.slotOf(e), t.slotOf(n.Tag))
				}
			}
		}
	case *ast.IndexExpr:
		if m, ok := t.Info.TypeOf(n.X).Underlying().(*types.Map); ok && !t.Info.Types[n.Index].IsType() {
			t.pass(t.slotOf(n.Index), t.slotOf(n.X).as(m.Key()))
		}
	case *ast.CaseClause:
		if variable := t.Info.Implicits[n]; variable != nil && len(n.List) == 1 { // of a type switch
			t.joinAll(t.classOfObject(variable), n.List...)
		}
	case *ast.CompositeLit:
		t.literal(n)
	case *ast.CallExpr:
		t.call(n)
	}
	return t
}

// values returns the slots of a list of expressions, or of one with several results.
func (t tracer) values(exprs []ast.Expr) (slots []slot) {
	for _, e := range exprs {
		tuple, ok := t.Info.TypeOf(e).(*types.Tuple)
		if !ok {
			slots = append(slots, t.slotOf(e))
			continue
		}
		for i := range tuple.Len() {
			s := t.slotOf(e).as(tuple.At(i).Type())
			if call, ok := ast.Unparen(e).(*ast.CallExpr); ok {
				s.class = func() *Class { return t.classOfResult(call, i) }
			}
			slots = append(slots, s)
		}
	}
	return slots
}

// declare records that ident takes its type from a slot.
func (t tracer) declare(ident *ast.Ident, from slot) {
	if obj := t.Info.Defs[ident]; obj != nil && t.Involves(from.typ) {
		t.classOfObject(obj).join(from.class())
	}
}

// assign traces an assignment, which may declare some of lhs.
func (t tracer) assign(lhs []ast.Expr, rhs []slot) {
	for i, e := range lhs[:min(len(lhs), len(rhs))] {
		if ident, ok := e.(*ast.Ident); ok && t.Info.Defs[ident] != nil {
			t.declare(ident, rhs[i])
		} else if e != nil {
			t.pass(rhs[i], t.slotOf(e))
		}
	}
}

func (t tracer) valueSpec(spec *ast.ValueSpec) {
	for i, value := range t.values(spec.Values) {
		if spec.Type == nil {
			t.declare(spec.Names[i], value)
		} else {
			t.pass(value, t.slotOf(spec.Type))
		}
	}
	if spec.Type != nil {
		for _, name := range spec.Names {
			t.declare(name, t.slotOf(spec.Type))
		}
	}
}

func (t tracer) field(field *ast.Field) {
	typ := field.Type
	if variadic, ok := typ.(*ast.Ellipsis); ok {
		typ = variadic.Elt
	}
	for _, name := range field.Names {
		t.declare(name, t.slotOf(typ))
	}
	if len(field.Names) > 0 || !t.Involves(t.Info.TypeOf(typ)) {
		return
	}
	// An unnamed parameter is declared at its type, and an embedded field at its name.
	t.classAt(t.Fset, typ.Pos()).join(t.ClassOf(typ))
	for n := range ast.Preorder(typ) {
		if ident, ok := n.(*ast.Ident); ok && t.Info.Uses[ident] != nil {
			t.declare(ident, t.slotOf(typ))
		}
	}
}

// yields returns the slots of the values that a range statement takes from over.
func (t tracer) yields(over slot) []slot {
	switch typ := original.Deref(over.typ).Underlying().(type) {
	case *types.Map, *types.Chan:
		return t.partsOf(over, typ)
	case *types.Signature:
		yield := t.slotOfMember(typ.Params().At(0), over)
		return t.partsOf(yield, yield.typ.Underlying())
	}
	index := slot{}
	return []slot{index, over.element()}
}

func (t tracer) literal(lit *ast.CompositeLit) {
	whole := t.slotOf(lit)
	fields, isStruct := original.Deref(whole.typ).Underlying().(*types.Struct)
	for i, e := range lit.Elts {
		pair, keyed := e.(*ast.KeyValueExpr)
		if keyed {
			e = pair.Value
		}
		switch {
		case !isStruct:
			t.pass(t.slotOf(e), whole.element())
			if m, ok := whole.typ.Underlying().(*types.Map); ok {
				t.pass(t.slotOf(pair.Key), whole.as(m.Key()))
			}
		case keyed:
			t.pass(t.slotOf(e), t.slotOfMember(t.Info.Uses[pair.Key.(*ast.Ident)].(*types.Var), whole))
		default:
			t.pass(t.slotOf(e), t.slotOfMember(fields.Field(i), whole))
			if original.HasFieldsOf(fields, "StateChangeConf") {
				whole.class().Hold("wait's StateChangeConf has one more field, so name the fields at " + t.Place(lit.Pos()).String())
			}
		}
	}
}

func (t tracer) call(call *ast.CallExpr) {
	fun := t.slotOf(call.Fun)
	args := t.values(call.Args)
	if t.Info.Types[call.Fun].IsType() {
		if !original.IsConvertible(fun.typ) {
			t.unify(args[0], fun, 0)
		}
		return
	}
	sig, ok := fun.typ.Underlying().(*types.Signature)
	if !ok {
		return
	}
	last := sig.Params().Len() - 1
	var boxed slot // the latest argument that was passed as an interface
	for i, arg := range args {
		if i > last && !sig.Variadic() {
			return // a builtin with a constant result
		}
		variable := sig.Params().At(min(i, last))
		param := t.slotOfMember(variable, fun)
		if t.Info.Types[call.Fun].IsBuiltin() {
			param.class = args[0].class
		}
		if sig.Variadic() && i >= last && !call.Ellipsis.IsValid() {
			param = param.element()
		}
		isBoxed := t.Involves(arg.typ) && !types.IsInterface(arg.typ) && types.IsInterface(param.typ)
		switch {
		case t.takesAnyManager(call, arg, param):
			// The manager and the call can move apart.
		case variable.Origin() != variable: // the parameter's type is inferred from the argument
			t.unify(arg, param, 0)
		case isBoxed && boxed.typ != nil && types.Identical(boxed.typ, arg.typ):
			t.pass(arg, boxed) // the two are being compared, as by reflect.DeepEqual
		default:
			t.pass(arg, param)
		}
		if isBoxed {
			boxed = arg
		}
	}
}

// takesAnyManager reports whether param is the BackoffManager of a call that,
// in wait, accepts arg whether arg moves or stays.
func (t tracer) takesAnyManager(call *ast.CallExpr, arg, param slot) bool {
	if !original.IsType(param.typ, "BackoffManager") || t.Frozen() || t.Info.Types[arg.expr].IsNil() {
		return false
	}
	return original.Is(typeutil.Callee(t.Info, call), original.Kubernetes, original.GenericNames...)
}

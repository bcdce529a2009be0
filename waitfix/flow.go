package main

import (
	"go/ast"
	"go/token"
	"go/types"

	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/types/typeutil"
)

// This file finds each place where a value is passed on. There the two sides
// must agree: they join one class, or the value is converted if they differ.

// A slot is a value, or a place that a value can be assigned to.
type slot struct {
	typ   types.Type
	class func() *class // most slots touch no original, and never need theirs
	expr  ast.Expr      // the value, if a conversion can be put around it
}

func (f *file) slotOf(e ast.Expr) slot {
	return slot{f.info.TypeOf(e), func() *class { return f.classOf(e) }, e}
}

func (f *file) member(v *types.Var, of slot) slot {
	return slot{typ: v.Type(), class: func() *class { return f.classOfMember(v, of.class()) }}
}

func (s slot) as(t types.Type) slot { return slot{typ: t, class: s.class} }

// values returns the slots of a list of expressions, or of one with several results.
func (f *file) values(exprs []ast.Expr) (slots []slot) {
	for _, e := range exprs {
		tuple, ok := f.info.TypeOf(e).(*types.Tuple)
		if !ok {
			slots = append(slots, f.slotOf(e))
		}
		for i := range tuple.Len() {
			s := f.slotOf(e).as(tuple.At(i).Type())
			if call, ok := ast.Unparen(e).(*ast.CallExpr); ok {
				s.class = func() *class { return f.classOfResult(call, i) }
			}
			slots = append(slots, s)
		}
	}
	return slots
}

// A crossing is a value that is converted if only one of its two sides moves.
type crossing struct {
	file     *file
	expr     ast.Expr
	typ      types.Type
	from, to *class
}

// flow records that the value from is assigned to the slot to.
func (f *file) flow(from, to slot) {
	if from.typ == nil || to.typ == nil || !f.touches(from.typ) && !f.touches(to.typ) {
		return
	}
	if from.expr == nil || f.frozen() || !isConvertible(to.typ) || !types.Identical(from.typ, to.typ) || f.spellsItsType(from.expr) {
		f.agree(from, to, 0)
		return
	}
	at := [2]spot{f.spotAt(from.expr.Pos()), f.spotAt(from.expr.End())}
	if c := f.crossings[at]; c != nil { // in another build, whose declarations may be others
		c.from.join(from.class())
		c.to.join(to.class())
		return
	}
	f.crossings[at] = &crossing{f, from.expr, to.typ, from.class(), to.class()}
}

// spellsItsType reports whether e is a literal or a conversion, which can simply
// be of the type that is wanted.
func (f *file) spellsItsType(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.CompositeLit:
		return true
	case *ast.UnaryExpr:
		return e.Op == token.AND && f.spellsItsType(e.X)
	case *ast.CallExpr:
		return f.info.Types[e.Fun].IsType()
	}
	return false
}

// agree joins the classes behind the original types that from and to share.
func (f *file) agree(from, to slot, depth int) {
	if depth > 10 || !f.touches(from.typ) && !f.touches(to.typ) { // a type can be recursive
		return
	}
	if types.Identical(from.typ, to.typ) {
		if _, named := types.Unalias(to.typ).(*types.Named); named {
			from.class().join(to.class())
			return
		}
	}
	switch want := to.typ.Underlying().(type) {
	case *types.Interface:
		f.implement(from, to, want, depth)
	case *types.Map:
		if have, ok := from.typ.Underlying().(*types.Map); ok {
			f.agree(from.as(have.Key()), to.as(want.Key()), depth+1)
			f.agree(from.as(have.Elem()), to.as(want.Elem()), depth+1)
		}
	case interface{ Elem() types.Type }:
		if have, ok := from.typ.Underlying().(interface{ Elem() types.Type }); ok {
			f.agree(from.as(have.Elem()), to.as(want.Elem()), depth+1)
		}
	default:
		have := membersOf(from.typ.Underlying())
		for i, v := range membersOf(want) {
			if i < len(have) {
				f.agree(f.member(have[i], from), f.member(v, to), depth+1)
			}
		}
		if len(have) > 0 && isType(from.typ, "StateChangeConf") != isType(to.typ, "StateChangeConf") && from.typ.Underlying() != want {
			from.class().join(to.class()).pin("it is converted to or from a struct that lacks GracePeriod")
		}
	}
}

// implement is agree for a value that is assigned to an interface.
func (f *file) implement(from, to slot, want *types.Interface, depth int) {
	for method := range want.Methods() {
		obj, path, _ := types.LookupFieldOrMethod(from.typ, true, method.Pkg(), method.Name())
		if obj == nil {
			continue // a nil
		}
		have := slot{typ: obj.Type(), class: func() *class { return f.classOfSelection(from.typ, path, obj, from.class()) }}
		if is(obj, kubernetesPath, "Backoff") || is(method, kubernetesPath, "Backoff") {
			const reason = "it has to do with another BackoffManager, whose timer is a clock.Timer"
			if is(obj, kubernetesPath, "Backoff") {
				have.class().pin(reason)
			}
			if is(method, kubernetesPath, "Backoff") {
				to.class().pin(reason)
			}
		}
		f.agree(have, to.as(method.Type()), depth+1)
	}
}

// declare records that ident takes its type from of.
func (f *file) declare(ident *ast.Ident, of slot) {
	if obj := f.info.Defs[ident]; obj != nil && f.touches(of.typ) {
		f.classOfObject(obj).join(of.class())
	}
}

// assign is an assignment, which may declare some of lhs.
func (f *file) assign(lhs []ast.Expr, rhs []slot) {
	for i, e := range lhs[:min(len(lhs), len(rhs))] {
		if ident, ok := e.(*ast.Ident); ok && f.info.Defs[ident] != nil {
			f.declare(ident, rhs[i])
		} else if e != nil {
			f.flow(rhs[i], f.slotOf(e))
		}
	}
}

// traceFlows records the flows of one node.
func (f *file) traceFlows(cur inspector.Cursor) {
	switch n := cur.Node().(type) {
	case *ast.Field:
		f.traceField(n)
	case *ast.TypeSpec:
		f.declare(n.Name, f.slotOf(n.Type))
	case *ast.ValueSpec:
		values := f.values(n.Values)
		for i, name := range n.Names {
			if n.Type != nil {
				f.declare(name, f.slotOf(n.Type))
			}
			if i < len(values) && n.Type != nil {
				f.flow(values[i], f.slotOf(n.Type))
			} else if i < len(values) {
				f.declare(name, values[i])
			}
		}
	case *ast.AssignStmt:
		f.assign(n.Lhs, f.values(n.Rhs))
	case *ast.RangeStmt:
		f.traceRange(n)
	case *ast.ReturnStmt:
		results := f.enclosingSignature(cur).Results()
		for i, value := range f.values(n.Results) {
			f.flow(value, f.member(results.At(i), slot{class: func() *class { return nil }}))
		}
	case *ast.SendStmt:
		f.flow(f.slotOf(n.Value), f.element(f.slotOf(n.Chan)))
	case *ast.BinaryExpr:
		f.flow(f.slotOf(n.Y), f.slotOf(n.X))
	case *ast.IndexExpr:
		if m, ok := underlying(f.info.TypeOf(n.X)).(*types.Map); ok && !f.info.Types[n.Index].IsType() {
			f.flow(f.slotOf(n.Index), f.slotOf(n.X).as(m.Key()))
		}
	case *ast.CaseClause:
		if v := f.info.Implicits[n]; v != nil && len(n.List) == 1 { // of a type switch
			f.joinAll(f.classOfObject(v), n.List...)
		} else if s, ok := cur.Parent().Parent().Node().(*ast.SwitchStmt); ok && s.Tag != nil {
			for _, e := range n.List {
				f.flow(f.slotOf(e), f.slotOf(s.Tag))
			}
		}
	case *ast.CompositeLit:
		f.traceLiteral(n)
	case *ast.CallExpr:
		f.traceCall(n)
	}
}

func underlying(t types.Type) types.Type {
	if t == nil {
		return nil
	}
	return t.Underlying()
}

func (f *file) element(of slot) slot {
	if t, ok := deref(of.typ).Underlying().(interface{ Elem() types.Type }); ok {
		return of.as(t.Elem())
	}
	return slot{}
}

func (f *file) enclosingSignature(cur inspector.Cursor) *types.Signature {
	for fn := range cur.Enclosing((*ast.FuncDecl)(nil), (*ast.FuncLit)(nil)) {
		if decl, ok := fn.Node().(*ast.FuncDecl); ok {
			return f.info.Defs[decl.Name].Type().(*types.Signature)
		}
		return f.info.TypeOf(fn.Node().(*ast.FuncLit)).(*types.Signature)
	}
	panic("a return outside a function has type-checked")
}

func (f *file) traceField(field *ast.Field) {
	typ := field.Type
	if variadic, ok := typ.(*ast.Ellipsis); ok {
		typ = variadic.Elt
	}
	for _, name := range field.Names {
		f.declare(name, f.slotOf(typ))
	}
	if len(field.Names) == 0 && f.touches(f.info.TypeOf(typ)) {
		// An unnamed parameter is declared at its type, and an embedded field at its name.
		f.classAt(typ.Pos()).join(f.classOf(typ))
		for n := range ast.Preorder(typ) {
			if ident, ok := n.(*ast.Ident); ok && f.info.Uses[ident] != nil {
				f.declare(ident, f.slotOf(typ))
			}
		}
	}
}

func (f *file) traceRange(n *ast.RangeStmt) {
	over := f.slotOf(n.X)
	var yields []slot
	switch t := deref(over.typ).Underlying().(type) {
	case *types.Map:
		yields = []slot{over.as(t.Key()), over.as(t.Elem())}
	case *types.Chan:
		yields = []slot{over.as(t.Elem())}
	case *types.Signature:
		yield := f.member(t.Params().At(0), over)
		for _, v := range membersOf(yield.typ.Underlying()) {
			yields = append(yields, f.member(v, yield))
		}
	default:
		yields = []slot{{}, f.element(over)}
	}
	f.assign([]ast.Expr{n.Key, n.Value}, yields)
}

func (f *file) traceLiteral(lit *ast.CompositeLit) {
	whole := f.slotOf(lit)
	for i, e := range lit.Elts {
		var key ast.Expr
		if pair, ok := e.(*ast.KeyValueExpr); ok {
			key, e = pair.Key, pair.Value
		}
		switch t := deref(whole.typ).Underlying().(type) {
		case *types.Struct:
			field := t.Field(i)
			if key != nil {
				field = f.info.Uses[key.(*ast.Ident)].(*types.Var)
			}
			f.flow(f.slotOf(e), f.member(field, whole))
		case *types.Map:
			f.flow(f.slotOf(key), whole.as(t.Key()))
			f.flow(f.slotOf(e), whole.as(t.Elem()))
		default:
			f.flow(f.slotOf(e), f.element(whole))
		}
	}
}

func (f *file) traceCall(call *ast.CallExpr) {
	fun, args := f.slotOf(call.Fun), f.values(call.Args)
	if f.info.Types[call.Fun].IsType() {
		if !isConvertible(fun.typ) {
			f.agree(args[0], fun, 0)
		}
		return
	}
	sig, ok := underlying(fun.typ).(*types.Signature)
	if !ok {
		return
	}
	callee, params := typeutil.Callee(f.info, call), sig.Params()
	var boxed slot // the last argument that was passed as an interface
	for i, arg := range args {
		if params.Len() == 0 || i >= params.Len() && !sig.Variadic() {
			return // a builtin with a constant result
		}
		v := params.At(min(i, params.Len()-1))
		param := f.member(v, fun)
		if f.info.Types[call.Fun].IsBuiltin() {
			param.class = args[0].class
		}
		if sig.Variadic() && i >= params.Len()-1 && !call.Ellipsis.IsValid() {
			param = f.element(param)
		}
		switch {
		case is(callee, kubernetesPath, genericNames...) && isType(param.typ, "BackoffManager") && !f.info.Types[call.Args[min(i, len(call.Args)-1)]].IsNil():
			// Ours takes any manager, and the original is kept only with its own.
			if f.frozen() {
				f.flow(arg, param)
			}
		case v.Origin() != v: // its type is inferred from the argument
			f.agree(arg, param, 0)
		case types.IsInterface(param.typ) && !types.IsInterface(arg.typ) && f.touches(arg.typ):
			// Two such values are being compared, as by reflect.DeepEqual.
			if boxed.typ != nil && types.Identical(boxed.typ, arg.typ) {
				f.flow(arg, boxed)
			} else {
				f.flow(arg, param)
			}
			boxed = arg
		default:
			f.flow(arg, param)
		}
	}
}

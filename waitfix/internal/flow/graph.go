package flow

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
)

// A Graph holds the classes of a whole project, over all its builds at once.
// Wherever a value is passed on, its two sides either join one class or form a Crossing.
type Graph struct {
	Crossings []*Crossing

	files     map[string][]*project.File // by import path
	classes   map[spot]*Class
	crossings map[[2]spot]*Crossing // by the start and end of the value
	involved  map[types.Type]bool
}

// A Crossing is a value that can be converted, if only one of its two sides moves.
type Crossing struct {
	File *project.File
	Expr ast.Expr
	From *Class
	To   *Class
}

// NeedsConversion reports whether only one side moves.
func (c *Crossing) NeedsConversion() bool { return c.From.Stays() != c.To.Stays() }

// A slot is a value, or a place that a value can be assigned to.
type slot struct {
	typ   types.Type
	class func() *Class // most slots involve no original, and never need theirs
	expr  ast.Expr      // the value, if a conversion can be put around it
}

// as returns the slot of a part of s, which has the type t and the same class.
func (s slot) as(t types.Type) slot { return slot{typ: t, class: s.class} }

// element returns the slot of an element of s, or the zero slot.
func (s slot) element() slot {
	if t, ok := original.Deref(s.typ).Underlying().(interface{ Elem() types.Type }); ok {
		return s.as(t.Elem())
	}
	return slot{}
}

func (v View) slotOf(e ast.Expr) slot {
	return slot{v.Info.TypeOf(e), func() *Class { return v.ClassOf(e) }, e}
}

func (v View) slotOfObject(obj types.Object) slot {
	return slot{typ: obj.Type(), class: func() *Class { return v.classOfObject(obj) }}
}

func (v View) slotOfMember(member *types.Var, of slot) slot {
	return slot{typ: member.Type(), class: func() *Class { return v.classOfMember(member, of.class()) }}
}

// pass records that the value from is assigned to the slot to.
func (v View) pass(from, to slot) {
	if from.typ == nil || to.typ == nil {
		return
	}
	convertible := original.IsConvertible(to.typ) && types.Identical(from.typ, to.typ)
	editable := from.expr != nil && !v.Frozen()
	if !convertible || !editable || v.spellsItsType(from.expr) {
		v.unify(from, to, 0)
		return
	}
	at := [2]spot{spotAt(v.Fset, from.expr.Pos()), spotAt(v.Fset, from.expr.End())}
	if v.crossings[at] == nil {
		v.crossings[at] = &Crossing{v.File, from.expr, from.class(), to.class()}
		v.Crossings = append(v.Crossings, v.crossings[at])
	}
	// In another build the two sides may have other declarations.
	v.crossings[at].From.join(from.class())
	v.crossings[at].To.join(to.class())
}

// spellsItsType reports whether e is a literal or a conversion, which can simply
// be of the type that is wanted.
func (v View) spellsItsType(e ast.Expr) bool {
	switch e := ast.Unparen(e).(type) {
	case *ast.CompositeLit:
		return true
	case *ast.UnaryExpr:
		return e.Op == token.AND && v.spellsItsType(e.X)
	case *ast.CallExpr:
		return v.Info.Types[e.Fun].IsType()
	}
	return false
}

// unify joins the classes behind the original types that from and to share.
func (v View) unify(from, to slot, depth int) {
	const maxDepth = 10 // a type can be recursive
	if involved := v.Involves(from.typ) || v.Involves(to.typ); !involved || depth > maxDepth {
		return
	}
	if _, named := types.Unalias(to.typ).(*types.Named); named && types.Identical(from.typ, to.typ) {
		from.class().join(to.class())
		return
	}
	if iface, ok := to.typ.Underlying().(*types.Interface); ok {
		v.unifyMethods(from, to, iface, depth)
		return
	}
	have := v.partsOf(from, from.typ.Underlying())
	want := v.partsOf(to, to.typ.Underlying())
	for i := range min(len(have), len(want)) {
		v.unify(have[i], want[i], depth+1)
	}
}

// partsOf returns the slots of the elements or members of s, whose type is t.
func (v View) partsOf(s slot, t types.Type) (parts []slot) {
	for _, element := range elementsOf(t) {
		parts = append(parts, s.as(element))
	}
	for _, member := range membersOf(t) {
		parts = append(parts, v.slotOfMember(member, s))
	}
	return parts
}

// unifyMethods is unify for a value that is assigned to an interface.
func (v View) unifyMethods(from, to slot, iface *types.Interface, depth int) {
	const otherManager = "it has to do with another BackoffManager, whose timer is a clock.Timer"
	for method := range iface.Methods() {
		obj, path, _ := types.LookupFieldOrMethod(from.typ, true, method.Pkg(), method.Name())
		if obj == nil {
			continue // the value is nil
		}
		have := slot{typ: obj.Type(), class: func() *Class { return v.classOfSelection(from.typ, path, obj, from.class()) }}
		if original.Is(obj, original.Kubernetes, "Backoff") {
			have.class().Hold(otherManager)
		}
		if original.Is(method, original.Kubernetes, "Backoff") {
			to.class().Hold(otherManager)
		}
		v.unify(have, to.as(method.Type()), depth+1)
	}
}

// TypeMoves reports whether the type of obj, as it is spelled, has a type in it that moves.
func (v View) TypeMoves(obj types.Object) bool { return v.moves(v.slotOfObject(obj)) }

func (v View) moves(s slot) bool {
	named, ok := types.Unalias(s.typ).(*types.Named)
	if !ok {
		return slices.ContainsFunc(v.partsOf(s, types.Unalias(s.typ)), v.moves)
	}
	// The members of any other named type are declarations of their own.
	hasMembers := types.IsInterface(named) || membersOf(named.Underlying()) != nil
	involved := original.Declares(named.Obj()) || v.Involves(named) && !hasMembers
	return involved && !s.class().Stays()
}

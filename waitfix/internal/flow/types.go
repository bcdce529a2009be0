package flow

import (
	"go/types"
	"slices"

	"github.com/wait/wait/waitfix/internal/original"
)

// TypesIn returns the names of the originals' types that t is built from.
func (g *Graph) TypesIn(t types.Type) []string {
	names, known := g.typesIn[t]
	if known {
		return names
	}
	seen := map[types.Type]bool{} // a type can be recursive
	var visit func(types.Type)
	visit = func(t types.Type) {
		if seen[t] {
			return
		}
		seen[t] = true
		if obj := original.TypeName(t); obj != nil {
			names = append(names, obj.Name())
		}
		for _, part := range partsOf(t) {
			visit(part)
		}
	}
	visit(t)
	g.typesIn[t] = names
	return names
}

// partsOf returns the types that t is directly built from.
func partsOf(t types.Type) []types.Type {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return partsOfNamed(t)
	case *types.Interface:
		return typesOf(slices.Collect(t.Methods()))
	case *types.Struct:
		return typesOf(slices.Collect(t.Fields()))
	case *types.Tuple:
		return typesOf(slices.Collect(t.Variables()))
	case *types.Signature:
		return []types.Type{t.Params(), t.Results()}
	case *types.Map:
		return []types.Type{t.Key(), t.Elem()}
	case interface{ Elem() types.Type }:
		return []types.Type{t.Elem()}
	}
	return nil
}

// partsOfNamed leaves out the fields and methods of a struct, which count where
// they are used. Those of an original's type move with it, so they always count.
func partsOfNamed(t *types.Named) []types.Type {
	if original.Declares(t.Obj()) {
		return append(typesOf(slices.Collect(t.Methods())), t.Underlying())
	}
	parts := slices.Collect(t.TypeArgs().Types())
	if _, isStruct := t.Underlying().(*types.Struct); !isStruct {
		parts = append(parts, t.Origin().Underlying())
	}
	return parts
}

func typesOf[Object types.Object](objects []Object) (list []types.Type) {
	for _, obj := range objects {
		list = append(list, obj.Type())
	}
	return list
}

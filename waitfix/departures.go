package main

import (
	"cmp"
	"go/ast"
	"go/constant"
	"go/types"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/semver"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// findDepartures warns of code that will behave differently. The names, such as
// T2, are those of docs/migrating.md.
func (f *file) findDepartures(cur inspector.Cursor) {
	f.checkAssertion(cur)
	switch n := cur.Node().(type) {
	case *ast.CompositeLit:
		f.checkConfLiteral(n)
	case *ast.AssignStmt:
		for i, lhs := range n.Lhs {
			obj := f.objectOf(lhs)
			if is(obj, runtimePath, "ReallyCrash", "PanicHandlers") && !f.frozen() {
				f.report.warn(f.placeOf(lhs.Pos()), "K5: %s has no effect on wait's loops, which let a panic pass through untouched: "+
					"add \"defer runtime.HandleCrash()\" to the callbacks that need it", obj.Name())
			}
			if sel, ok := lhs.(*ast.SelectorExpr); ok && isTerraform(pathOf(obj)) && len(n.Rhs) == len(n.Lhs) {
				f.checkConf(f.classOf(sel), map[string]ast.Expr{obj.Name(): n.Rhs[i]})
			}
		}
	case *ast.Ident:
		if obj := f.info.Defs[n]; obj != nil && obj.Exported() {
			f.checkExported(cur, obj)
		}
		if obj := f.info.Uses[n]; is(obj, waitPath, "SetDefaultObserver") {
			f.provider.observed = true
		} else if obj != nil && obj.Name() == "Serve" && strings.HasPrefix(pathOf(obj), "github.com/hashicorp/terraform-plugin-") {
			f.provider.serve = f.placeOf(n.Pos())
		}
	}
}

// checkAssertion warns of a type assertion to a type of an original, since what
// has been put in an interface is not traced. Errors have a rule of their own.
func (f *file) checkAssertion(cur inspector.Cursor) {
	if !isAsserted(cur) {
		return
	}
	if t := f.info.TypeOf(cur.Node().(ast.Expr)); f.touches(t) && !isType(deref(t), f.terraform.errors...) {
		f.report.warn(f.placeOf(cur.Node().Pos()), "wait's type does not pass for the original's in a type assertion, nor the other way round: "+
			"make sure that the values which reach this one have its type")
	}
}

// isAsserted reports whether cur is the type in a type assertion, or in a case of a type switch.
func isAsserted(cur inspector.Cursor) bool {
	if cur.ParentEdgeKind() == edge.CaseClause_List {
		return cur.Parent().Parent().ParentEdgeKind() == edge.TypeSwitchStmt_Body
	}
	return cur.ParentEdgeKind() == edge.TypeAssertExpr_Type
}

func (f *file) checkConfLiteral(lit *ast.CompositeLit) {
	s := confStruct(f.info.TypeOf(lit))
	if s == nil {
		return
	}
	fields := map[string]ast.Expr{}
	for i, e := range lit.Elts {
		if pair, ok := e.(*ast.KeyValueExpr); ok {
			fields[pair.Key.(*ast.Ident).Name] = pair.Value
		} else {
			fields[s.Field(i).Name()] = e
		}
	}
	f.checkConf(f.classOf(lit), fields)
}

func (f *file) checkConf(conf *class, fields map[string]ast.Expr) {
	duration := func(name string) time.Duration { // 0 unless it is a constant
		if value := f.info.Types[fields[name]].Value; value != nil {
			n, _ := constant.Int64Val(constant.ToInt(value))
			return time.Duration(n)
		}
		return 0
	}
	least, interval := duration("MinTimeout"), duration("PollInterval")
	const ignoredFrom = 3 * time.Minute // by the original
	f.ifMoved(conf, func() {
		for _, e := range []ast.Expr{fields["MinTimeout"], fields["PollInterval"]} {
			if e != nil && f.info.Types[e].Value == nil {
				f.variablePaces = append(f.variablePaces, f.placeOf(e.Pos()))
			}
		}
		if least > 10*time.Second && (interval <= 0 || interval >= ignoredFrom) {
			f.report.warn(f.placeOf(fields["MinTimeout"].Pos()), "T2: with a MinTimeout of %v the original paused for %[1]v and 10s in turn, "+
				"and wait always pauses for %[1]v: to keep the old mean pace, set PollInterval to %v", least, (least+10*time.Second)/2)
		}
		if interval >= ignoredFrom {
			f.report.warn(f.placeOf(fields["PollInterval"].Pos()), "T3: the original ignored a PollInterval of %v, and wait obeys it: "+
				"to keep the old pace, remove it", interval)
		}
	})
}

// reportDepartures says what holds for the move as a whole.
func (a *analysis) reportDepartures(builds []*build) {
	a.provider.warn(a.report)
	a.report.warnOnce(a.variablePaces, "T2, T3: MinTimeout or PollInterval is not a constant on %s: "+
		"the pace changes if MinTimeout can be over 10s, or PollInterval 3m or more")
	moved := map[string]bool{}
	for _, s := range a.sortedSites() {
		if s.class.stays() {
			continue
		}
		moved[s.path()] = true
		if s.file.isImportable() && a.familyOf(s.name.Name) != nil {
			a.report.note("%s can now return wait's errors: another module that imports it must check for those, and not only for the original's", s.file.module.path)
		}
	}
	for _, b := range builds {
		for _, p := range b.listed {
			if like := comparedVersions[p.Module.Path]; moved[p.ImportPath] && semver.Compare(p.Module.Version, like) < 0 {
				a.report.note("wait behaves like the original at %s, so the code that moves also takes on the changes in its waits since %s %s", like, p.Module.Path, p.Module.Version)
			}
		}
	}
	if moved[v1Path] {
		a.report.note("unlike in SDK v1, errors.Is and errors.As now look into the LastError of a wait's error")
	}
}

// isImportable reports whether another module can use the code of f.
func (f *file) isImportable() bool {
	return f.pkg.Name != "main" && !f.isTest() && !slices.Contains(strings.Split(f.pkg.PkgPath, "/"), "internal")
}

// checkExported warns if obj is part of the module's API, and its type changes.
func (f *file) checkExported(cur inspector.Cursor, obj types.Object) {
	if !f.isImportable() || !f.touches(obj.Type()) {
		return
	}
	for outer := range cur.Enclosing((*ast.BlockStmt)(nil), (*ast.FuncType)(nil), (*ast.FuncDecl)(nil)) {
		if decl, ok := outer.Node().(*ast.FuncDecl); !ok || decl.Name != cur.Node() {
			return // local, or a parameter
		}
	}
	f.later = append(f.later, func() {
		if f.changes(slot{typ: obj.Type(), class: func() *class { return f.classOfObject(obj) }}) {
			f.report.warn(f.placeOf(obj.Pos()), "the type of exported %s changes, so other modules that use it must move too: "+
				"release this as a breaking change, or leave the package out", obj.Name())
		}
	})
}

// changes reports whether the type of s, as it is spelled, has a moved type in it.
func (f *file) changes(s slot) bool {
	switch t := types.Unalias(s.typ).(type) {
	case *types.Named:
		// A named type with members of its own is warned of through those.
		hasMembers := types.IsInterface(t) || membersOf(t.Underlying()) != nil
		return (isOriginal(t.Obj()) || f.touches(t) && !hasMembers) && !s.class().stays()
	case *types.Map:
		return f.changes(s.as(t.Key())) || f.changes(s.as(t.Elem()))
	case interface{ Elem() types.Type }:
		return f.changes(s.as(t.Elem()))
	default:
		return slices.ContainsFunc(membersOf(t), func(v *types.Var) bool { return f.changes(f.member(v, s)) })
	}
}

// A provider is what is known of the module as a Terraform provider.
type provider struct {
	first    place // its first wait that moves, if any
	serve    place // where it starts
	observed bool  // it has a default observer already
}

func (p *provider) moved(path string, at place) {
	if path != kubernetesPath && (p.first.file == "" || at.compare(p.first) < 0) {
		p.first = at
	}
}

func (p *provider) warn(rep *report) {
	if p.first.file != "" && !p.observed {
		rep.warn(cmp.Or(p.serve, p.first), "T11: wait logs nothing by itself: to get the lines under TF_LOG back, add to main: %s",
			`wait.SetDefaultObserver(func(e wait.Event) { log.Printf("[DEBUG] %v", e) })`)
	}
}

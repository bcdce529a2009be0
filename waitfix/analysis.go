package main

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"slices"

	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
	"golang.org/x/tools/go/packages"
)

// An analysis decides which sites move, over the whole project and all its
// builds at once. It cannot be a go/analysis pass, whose facts flow only from a
// package to its importers: here a call can hold back the package that it calls.
type analysis struct {
	draft    *draft
	report   *report
	packages map[string][]*packages.Package // the project's, by import path, from every build

	classes   map[spot]*class
	touched   map[types.Type]bool
	sites     map[spot]*site
	crossings map[[2]spot]*crossing
	later     []func() // to be run once it is known which classes move

	kubernetes, terraform family
	converted             map[string]string // the original that the converters of a folder serve
	provider              provider
	comparisons           []place // of two errors, which may be of different kinds
	variablePaces         []place // where a PollInterval or MinTimeout is not a constant
}

// A file is a source as one build sees it.
type file struct {
	*analysis
	*source
	build *build
	pkg   *packages.Package
	info  *types.Info
}

// A site is a mention of a top-level name of an original.
type site struct {
	file      *file
	name      *ast.Ident
	qualifier *ast.Ident // nil under a dot import
	class     *class
}

func (s *site) path() string { return pathOf(s.file.info.Uses[s.name]) }

func (s *site) place() place { return s.file.placeOf(s.name.Pos()) }

// analyze rewrites the Go files of the draft, and fills in the report.
func analyze(d *draft, builds []*build, rep *report) error {
	a := &analysis{
		draft: d, report: rep, packages: map[string][]*packages.Package{}, classes: map[spot]*class{},
		touched: map[types.Type]bool{}, sites: map[spot]*site{}, crossings: map[[2]spot]*crossing{},
		kubernetes: kubernetesFamily, terraform: terraformFamily, converted: map[string]string{},
	}
	for _, b := range builds {
		for _, p := range b.packages {
			a.packages[p.PkgPath] = append(a.packages[p.PkgPath], p)
		}
	}
	for _, b := range builds {
		b.eachFile(d.project, func(p *packages.Package, syntax *ast.File, s *source) {
			f := &file{a, s, b, p, p.TypesInfo}
			for cur := range inspector.New([]*ast.File{syntax}).Root().Preorder() {
				f.findSites(cur)
				f.traceFlows(cur)
				f.findErrorChecks(cur)
				f.findDepartures(cur)
			}
		})
	}
	if err := a.readDependencies(builds); err != nil {
		return err
	}
	a.settleErrors()
	for _, f := range a.later {
		f()
	}
	a.plan()
	a.reportDepartures(builds)
	for _, b := range builds {
		b.packages = nil // they take most of the memory
	}
	return d.rewrite(rep)
}

func (f *file) placeOf(pos token.Pos) place {
	return place{f.name, f.position(pos).Line}
}

// position returns where pos is in the source. Line directives count only in
// the output of cgo, where they lead back to it.
func (f *file) position(pos token.Pos) token.Position {
	return f.pkg.Fset.PositionFor(pos, f.pkg.Fset.File(pos).Name() != f.path)
}

// findSites records cur if it is a site, and pins it if wait cannot be used in the same way.
func (f *file) findSites(cur inspector.Cursor) {
	switch n := cur.Node().(type) {
	case *ast.CompositeLit:
		f.nameFields(n)
	case *ast.Ident:
		obj := f.info.Uses[n]
		if pkg, ok := obj.(*types.PkgName); ok {
			// An import stays if it is used for anything but a site.
			if sel, ok := cur.Parent().Node().(*ast.SelectorExpr); ok && !isOriginal(f.info.Uses[sel.Sel]) {
				f.rewrite.keep(pkg.Imported().Path(), n.Name)
			}
			return
		}
		if !hasOriginalNames(pathOf(obj)) {
			return
		}
		s, whole := &site{file: f, name: n}, cur
		if kind, _ := cur.ParentEdge(); kind == edge.SelectorExpr_Sel {
			whole = cur.Parent()
			s.qualifier, _ = whole.Node().(*ast.SelectorExpr).X.(*ast.Ident)
		}
		call := callOf(whole)
		switch {
		case isOriginal(obj):
			s.class = f.classAt(n.Pos())
			f.sites[f.spotAt(n.Pos())] = s
			f.examine(s, obj, call)
			if is(obj, v1Path, "RetryableError", "NonRetryableError") {
				f.keepNilAsSuccess(s, whole, call)
			}
		case is(obj, kubernetesPath, "Backoff", "DelayWithReset", "Timer") && call == nil && whole != cur:
			if _, isMethod := obj.(*types.Func); isMethod {
				f.classOf(whole.Node().(ast.Expr)).pin("a method that has a clock's type in its own is used as a value")
			}
		case whole == cur && obj.Pkg().Scope().Lookup(obj.Name()) == obj:
			f.rewrite.keep(pathOf(obj), ".")
		}
	}
}

// callOf returns the call whose function is cur, or nil.
func callOf(cur inspector.Cursor) *ast.CallExpr {
	switch kind, _ := cur.ParentEdge(); kind {
	case edge.CallExpr_Fun:
		return cur.Parent().Node().(*ast.CallExpr)
	case edge.ParenExpr_X:
		return callOf(cur.Parent())
	}
	return nil
}

// examine pins a site that cannot move. If the site is called, call is that call.
func (f *file) examine(s *site, obj types.Object, call *ast.CallExpr) {
	switch name := obj.Name(); {
	case f.generated:
		s.class.pin("generated code uses it, in " + f.name)
	case f.linked:
		s.class.pin("a file that is shared through a symbolic link uses it, in " + f.name)
	case !f.selected:
		s.class.pin("a package that was not named uses it, in " + f.name)
	case !hasNamesake(name):
		s.class.pin("wait has no " + name)
	case name == "ExponentialBackoffWithContext" && isType(obj.Type().(*types.Signature).Params().At(2).Type(), "ConditionFunc"):
		s.class.pin("in wait, as in later versions of Kubernetes, its condition takes a context")
	case call == nil && (name == "RealTimer" || slices.Contains(genericNames, name)):
		s.class.pin(name + " is used as a value, and has another type in wait")
	case call != nil && is(obj, kubernetesPath, "NewExponentialBackoffManager", "NewJitteredBackoffManager") && f.info.Types[call.Args[len(call.Args)-1]].IsNil():
		// A nil clock has no type to infer the timer's from.
		f.ifMoved(s.class, func() { f.insert(s.name.End(), "["+ours+"ClockTimer]") })
	}
}

// ifMoved arranges to call then, if c turns out to move.
func (f *file) ifMoved(c *class, then func()) {
	f.later = append(f.later, func() {
		if !c.stays() {
			then()
		}
	})
}

// nameFields adds the names to a StateChangeConf literal that has none, since
// ours has one more field.
func (f *file) nameFields(lit *ast.CompositeLit) {
	s := confStruct(f.info.TypeOf(lit))
	if s == nil || len(lit.Elts) == 0 {
		return
	}
	if _, keyed := lit.Elts[0].(*ast.KeyValueExpr); keyed {
		return
	}
	if f.frozen() {
		f.classOf(lit).pin("a literal without field names cannot be changed, in " + f.name)
	}
	f.ifMoved(f.classOf(lit), func() {
		for i, e := range lit.Elts {
			f.edit(e.Pos(), e.Pos(), s.Field(i).Name()+": ", -maxOrder)
		}
	})
}

func (a *analysis) sortedSites() []*site {
	return slices.SortedFunc(maps.Values(a.sites), func(s, t *site) int {
		return cmp.Or(s.place().compare(t.place()), cmp.Compare(s.name.Name, t.name.Name))
	})
}

// plan edits the sites that move, and reports those that stay.
func (a *analysis) plan() {
	for _, s := range a.sortedSites() {
		f, path := s.file, s.path()
		start, local := s.name.Pos(), "."
		if s.qualifier != nil {
			start, local = s.qualifier.Pos(), s.qualifier.Name
		}
		switch {
		case !f.selected:
			// The user has left it out, and needs no reminder.
		case f.isConverterFile():
			// It has to name the original.
		case f.generated:
			a.report.note("%s is generated, and keeps the original: change its generator", f.name)
		case f.linked:
			a.report.note("%s is shared through a symbolic link, and keeps the original: move it by hand", f.name)
		case s.class.stays():
			f.rewrite.stay(path, local, f.span(start, s.name.Pos()), f.scopeAt(start))
			a.report.left = append(a.report.left, remark{f.placeOf(start), s.name.Name + ": " + s.class.root().reason})
		default:
			f.edit(start, s.name.Pos(), ours, 0)
			a.provider.moved(path, f.placeOf(start))
		}
	}
	for _, c := range a.crossings {
		if c.from.stays() != c.to.stays() {
			c.convert()
		}
	}
}

func (c *crossing) convert() {
	obj := originalType(deref(c.typ))
	name := ours + obj.Name()
	if c.to.stays() {
		name = qualifierOf(pathOf(obj)) + obj.Name()
		c.file.report.left = append(c.file.report.left, remark{c.file.placeOf(c.expr.Pos()), "a conversion to " + obj.Name() + ": " + c.to.root().reason})
	}
	if deref(c.typ) != c.typ {
		name = "(*" + name + ")"
	}
	c.file.wrap(c.expr, name+"(", ")")
}

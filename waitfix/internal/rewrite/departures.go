package rewrite

import (
	"cmp"
	"go/ast"
	"go/constant"
	"go/types"
	"slices"
	"strings"
	"time"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"github.com/wait/wait/waitfix/internal/report"
	"golang.org/x/mod/semver"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// runtimePath is the package whose variables say what Kubernetes' loops do with a panic.
const runtimePath = "k8s.io/apimachinery/pkg/util/runtime"

// warnOfDepartures warns of what will behave differently. The names, such as T2,
// are those of docs/migrating.md.
func (m *move) warnOfDepartures() {
	moving := slices.DeleteFunc(slices.Clone(m.sites), func(s *site) bool { return !s.moves() })
	if len(moving) == 0 {
		return
	}
	moved := map[string]bool{}
	for _, s := range moving {
		moved[s.path] = true
	}
	if moved[original.Kubernetes] {
		m.warnOfCrashSettings()
	}
	if i := slices.IndexFunc(moving, func(s *site) bool { return original.IsTerraform(s.path) }); i >= 0 {
		m.warnOfLostLogs(moving[i].at)
		m.warnOfPaces()
	}
	m.warnOfComparisonsInTests()
	m.warnOfAssertions()
	m.warnImporters(moving)
	for _, p := range m.Packages {
		if like := original.Versions[p.Module.Path]; moved[p.ImportPath] && semver.Compare(p.Module.Version, like) < 0 {
			m.report.Note("wait behaves like the original at %s, so the code that moves also takes on the changes in its waits since %s %s",
				like, p.Module.Path, p.Module.Version)
		}
	}
	if moved[original.ResourceV1] {
		m.report.Note("unlike in SDK v1, errors.Is and errors.As now look into the LastError of a wait's error")
	}
}

// warnOfCrashSettings looks at all the code, since a setting holds for the whole process.
func (m *move) warnOfCrashSettings() {
	mentions := slices.Clone(m.mentions)
	for _, f := range m.Files {
		mentions = append(mentions, mentionsIn(f.Syntax, []string{runtimePath}, f.Place)...)
	}
	for _, use := range mentions {
		isSetting := use.path == runtimePath && slices.Contains([]string{"ReallyCrash", "PanicHandlers"}, use.name)
		mayBeSet := slices.Contains([]edge.Kind{edge.AssignStmt_Lhs, edge.UnaryExpr_X, edge.IndexExpr_X}, use.cursor.ParentEdgeKind())
		if isSetting && mayBeSet {
			m.report.Warn(use.at, "K5: %s has no effect on wait's loops, which let a panic pass through untouched: "+
				`add "defer runtime.HandleCrash()" to the callbacks that need it`, use.name)
		}
	}
}

// warnOfLostLogs warns where the provider starts, or else at its first wait.
func (m *move) warnOfLostLogs(firstWait report.Place) {
	var serve report.Place
	for _, f := range m.Files {
		for n := range ast.Preorder(f.Syntax) {
			ident, _ := n.(*ast.Ident)
			obj := f.Info.Uses[ident]
			if original.Is(obj, original.Replacement, "SetDefaultObserver") {
				return
			}
			if strings.HasPrefix(original.PathOf(obj), "github.com/hashicorp/terraform-plugin-") && obj.Name() == "Serve" {
				serve = f.Place(n.Pos())
			}
		}
	}
	m.report.Warn(cmp.Or(serve, firstWait), "T11: wait logs nothing by itself: to get the lines under TF_LOG back, add to main: %s",
		`wait.SetDefaultObserver(func(e wait.Event) { log.Printf("[DEBUG] %v", e) })`)
}

// warnOfPaces warns of each StateChangeConf that moves, and whose pauses may change.
func (m *move) warnOfPaces() {
	const ignoredFrom = 3 * time.Minute // the original ignores a PollInterval this long
	var variable []report.Place
	for _, f := range m.Files {
		if m.graph.ClassOfType(f, "StateChangeConf").Stays() {
			continue
		}
		duration := func(e ast.Expr) time.Duration { // 0 unless it is a constant
			if e == nil {
				return 0
			}
			value := f.Info.Types[e].Value
			if value == nil {
				variable = append(variable, f.Place(e.Pos()))
				return 0
			}
			n, _ := constant.Int64Val(constant.ToInt(value))
			return time.Duration(n)
		}
		for n := range ast.Preorder(f.Syntax) {
			fields := fieldsSetBy(f.Info, n)
			minTimeout := duration(fields["MinTimeout"])
			interval := duration(fields["PollInterval"])
			usedInterval := interval > 0 && interval < ignoredFrom
			if minTimeout > 10*time.Second && !usedInterval {
				m.report.Warn(f.Place(fields["MinTimeout"].Pos()), "T2: with a MinTimeout of %v the original paused for %[1]v and 10s in turn, "+
					"and wait always pauses for %[1]v: to keep the old mean pace, set PollInterval to %v", minTimeout, (minTimeout+10*time.Second)/2)
			}
			if interval >= ignoredFrom {
				m.report.Warn(f.Place(fields["PollInterval"].Pos()), "T3: the original ignored a PollInterval of %v, and wait obeys it: "+
					"to keep the old pace, remove it", interval)
			}
		}
	}
	m.report.WarnOnce(variable, "T2, T3: MinTimeout or PollInterval is not a constant on %s: "+
		"the pace changes if MinTimeout can be over 10s, or PollInterval 3m or more")
}

// fieldsSetBy returns the values that n gives to the fields of Terraform's types, by name.
func fieldsSetBy(info *types.Info, n ast.Node) map[string]ast.Expr {
	fields := map[string]ast.Expr{}
	add := func(key, value ast.Expr) {
		name, _ := key.(*ast.Ident)
		if original.IsTerraform(original.PathOf(info.Uses[name])) {
			fields[name.Name] = value
		}
	}
	switch n := n.(type) {
	case *ast.CompositeLit:
		for _, e := range n.Elts {
			if pair, ok := e.(*ast.KeyValueExpr); ok {
				add(pair.Key, pair.Value)
			}
		}
	case *ast.AssignStmt:
		for i, lhs := range n.Lhs {
			if sel, ok := lhs.(*ast.SelectorExpr); ok && len(n.Rhs) == len(n.Lhs) {
				add(sel.Sel, n.Rhs[i])
			}
		}
	}
	return fields
}

// warnOfComparisonsInTests warns if both kinds of a family's errors are in use. Such a comparison holds
// nothing back: most modules have a test that expects some error, and if the move matters there, that test fails.
func (m *move) warnOfComparisonsInTests() {
	for _, fam := range []family{kubernetesFamily, terraformFamily} {
		all, kept := m.usesOf(fam)
		if 0 < len(kept) && len(kept) < len(all) {
			m.report.WarnOnce(m.findComparisons(true), "a test compares two errors on %s: the waits that move return wait's errors while "+
				"other code keeps the original's, and the two kinds differ under ==, reflect.DeepEqual and reflect.TypeOf")
		}
	}
}

// warnOfAssertions warns of type assertions to a type of an original, since what has
// been put in an interface is not traced. Errors have the rule of their family.
func (m *move) warnOfAssertions() {
	for _, f := range m.Files {
		for cur := range rootOf(f.Syntax).Preorder() {
			if !isAsserted(cur) {
				continue
			}
			names := m.graph.TypesIn(f.Info.TypeOf(cur.Node().(ast.Expr)))
			if slices.ContainsFunc(names, func(name string) bool { return !isError(name) }) {
				m.report.Warn(f.Place(cur.Node().Pos()), "wait's type does not pass for the original's in a type assertion, nor the other way round: "+
					"make sure that the values which reach this one have its type")
			}
		}
	}
	for _, use := range m.mentions {
		isUntraced := original.IsPackage(use.path) && original.HasNamesake(use.name) && !isError(use.name)
		if isUntraced && slices.ContainsFunc(slices.Collect(use.cursor.Enclosing()), isAsserted) {
			m.report.Warn(use.at, "it has a type assertion to the original's %s: make sure that no value of wait's type reaches it in an interface", use.name)
		}
	}
}

// isAsserted reports whether cur is the type in a type assertion, or in a case of a type switch.
func isAsserted(cur inspector.Cursor) bool {
	if cur.ParentEdgeKind() == edge.CaseClause_List {
		return cur.Parent().Parent().ParentEdgeKind() == edge.TypeSwitchStmt_Body
	}
	return cur.ParentEdgeKind() == edge.TypeAssertExpr_Type
}

// warnImporters gives each library one warning of what changes for the modules that
// import it. A module whose top package is main, as a provider's is, is no library.
func (m *move) warnImporters(moving []*site) {
	changes := map[string][]string{} // by module
	for _, s := range moving {
		if isImportable(s.file) && (kubernetesFamily.has(s.name) || terraformFamily.has(s.name)) {
			changes[s.file.Module()] = []string{"the errors that it returns or checks for"}
		}
	}
	for _, f := range m.Files {
		moves := func(name string) bool { return !m.graph.ClassOfType(f, name).Stays() }
		for _, obj := range exportedBy(f) {
			typeMoves := slices.ContainsFunc(m.graph.TypesIn(obj.Type()), moves)
			change := "the type of " + f.Package.Name() + "." + obj.Name()
			if typeMoves && !slices.Contains(changes[f.Module()], change) {
				changes[f.Module()] = append(changes[f.Module()], change)
			}
		}
	}
	for _, f := range m.Files {
		if f.Package.Name() == "main" && f.Package.Path() == f.Module() {
			delete(changes, f.Module())
		}
	}
	for module, list := range changes {
		m.report.Warn(report.Place{File: module}, "modules that import it must move too, so release this as a breaking change. "+
			"It changes %s", strings.Join(list, ", "))
	}
}

// exportedBy returns what f declares for other modules to use, with fields and methods.
func exportedBy(f *project.File) (objects []types.Object) {
	ast.Inspect(f.Syntax, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.BlockStmt, *ast.FuncType:
			return false // what they declare is local
		case *ast.Ident:
			if obj := f.Info.Defs[n]; obj != nil && obj.Exported() {
				objects = append(objects, obj)
			}
		}
		return isImportable(f)
	})
	return objects
}

// isImportable reports whether another module can use the code of f.
func isImportable(f *project.File) bool {
	isInternal := strings.Contains("/"+f.Package.Path()+"/", "/internal/")
	return f.Package.Name() != "main" && !f.IsTest() && !isInternal
}

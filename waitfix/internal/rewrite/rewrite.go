// Package rewrite decides which uses of the originals move to wait, and rewrites
// their source. It leaves a use wherever the move could change a result, and says why.
package rewrite

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/flow"
	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"github.com/wait/wait/waitfix/internal/report"
	"golang.org/x/tools/go/ast/edge"
	"golang.org/x/tools/go/ast/inspector"
)

// A move is the plan for one program.
type move struct {
	*project.Program
	graph    *flow.Graph
	sites    []*site   // in the project's type-checked files
	mentions []mention // in the code outside those
	report   *report.Report
}

// Rewrite returns the new text of each file that changes, by its path. It reports
// what stays, and what will behave differently.
func Rewrite(program *project.Program, rep *report.Report) (map[string][]byte, error) {
	mentions, err := readOutside(program.Outside)
	if err != nil {
		return nil, err
	}
	m := &move{Program: program, graph: flow.Trace(program.Files), mentions: mentions, report: rep}
	for _, f := range program.Files {
		m.findSites(f)
	}
	slices.SortStableFunc(m.sites, func(a, b *site) int {
		return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.name, b.name))
	})
	m.holdFamilies("")
	// This comes second, so that a run on all packages would move whatever it holds.
	m.holdPackagesNotNamed()
	m.holdAccessories()
	m.reportSitesThatStay()
	m.warnOfDepartures()
	return m.editFiles()
}

// A site is a mention of a top-level name of an original, in one build of a project's file.
type site struct {
	mention
	file   *project.File
	object types.Object
	class  *flow.Class
}

func (s *site) moves() bool { return !s.class.Stays() }

func (s *site) folder() string { return filepath.Dir(s.file.Path) }

// findSites adds the sites of f, and holds those that cannot move.
func (m *move) findSites(f *project.File) {
	for cur := range rootOf(f.Syntax).Preorder((*ast.Ident)(nil)) {
		ident := cur.Node().(*ast.Ident)
		obj := f.Info.Uses[ident]
		if !original.Declares(obj) {
			continue
		}
		s := &site{
			mention: mention{original.PathOf(obj), ident.Name, withQualifier(cur), f.Place(ident.Pos())},
			file:    f,
			object:  obj,
		}
		s.class = m.graph.AddUse(f, obj, s.call())
		s.class.Hold(s.obstacle())
		m.sites = append(m.sites, s)
	}
}

// call returns the call whose function is s, or nil.
func (s *site) call() *ast.CallExpr {
	if s.cursor.ParentEdgeKind() != edge.CallExpr_Fun {
		return nil
	}
	return s.cursor.Parent().Node().(*ast.CallExpr)
}

// obstacle returns why s cannot move whatever the rest of the program does, or "".
func (s *site) obstacle() string {
	call := s.call()
	isGeneric := slices.Contains(original.GenericNames, s.name)
	switch {
	case s.file.Generated:
		return "generated code uses it, in " + s.file.Name
	case s.file.Linked:
		return "a file that is shared through a symbolic link uses it, in " + s.file.Name
	case isError(s.name) && namesOurs(s.file, s.name):
		// Such code converts or compares the two kinds, as the waitfix_*.go files of an earlier version do.
		return s.file.Name + " names both the original's " + s.name + " and wait's"
	case !original.HasNamesake(s.name):
		return "wait has no " + s.name
	case s.name == "ExponentialBackoffWithContext" && original.IsType(s.object.(*types.Func).Signature().Params().At(2).Type(), "ConditionFunc"):
		return "in wait, as in later versions of Kubernetes, its condition takes a context"
	case original.Is(s.object, original.ResourceV1, "RetryableError", "NonRetryableError"):
		return "SDK v1 takes a nil error for success, and wait does not: move it by hand, with a check for nil"
	case call == nil && (isGeneric || s.name == "RealTimer"):
		return s.name + " is used as a value, and has another type in wait"
	case isGeneric && strings.HasPrefix(s.name, "New") && s.file.Info.Types[call.Args[len(call.Args)-1]].IsNil():
		return "wait infers the type of its timer from the clock, so pass clock.RealClock{} in place of nil"
	}
	return ""
}

// holdPackagesNotNamed holds the packages that the user has left out, and what must stay with them.
func (m *move) holdPackagesNotNamed() {
	const remedy = "run waitfix on all packages to move it"
	for _, s := range m.sites {
		if !s.file.Selected {
			s.class.Hold("a package that was not named uses it, in " + s.file.Name + ": " + remedy)
		}
	}
	m.holdFamilies(": the cause is a package that was not named, so " + remedy)
}

func (m *move) reportSitesThatStay() {
	for _, s := range m.sites {
		switch f := s.file; {
		case s.moves() || !f.Selected:
			// The user has left such a package out, and needs no reminder.
		case f.Generated:
			m.report.Note("%s is generated, and keeps the original: change its generator", f.Name)
		case f.Linked:
			m.report.Note("%s is shared through a symbolic link, and keeps the original: move it by hand", f.Name)
		default:
			m.report.Leave(s.at, s.name, cmp.Or(s.obstacle(), s.class.Reason()))
		}
	}
}

// editFiles returns the new text of each file that changes, by its path.
func (m *move) editFiles() (map[string][]byte, error) {
	editors := map[*project.Source]*editor{}
	declared := map[string][]*types.Scope{} // the package scopes of each folder, in every build
	for _, f := range m.Files {
		editors[f.Source] = &editor{file: f}
		if folder := filepath.Dir(f.Path); !slices.Contains(declared[folder], f.Package.Scope()) {
			declared[folder] = append(declared[folder], f.Package.Scope())
		}
	}
	for _, s := range m.sites {
		editors[s.file.Source].addSite(s)
	}
	texts := map[string][]byte{}
	for source, e := range editors {
		if len(e.moving) == 0 {
			continue
		}
		text, err := e.apply(declared[filepath.Dir(source.Path)])
		if err != nil {
			return nil, fmt.Errorf("rewriting %s: %w", source.Name, err)
		}
		texts[source.Path] = text
	}
	return texts, nil
}

func rootOf(syntax *ast.File) inspector.Cursor { return inspector.New([]*ast.File{syntax}).Root() }

package rewrite

import (
	"fmt"
	"go/ast"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/project"
	"github.com/wait/wait/waitfix/internal/report"
	"golang.org/x/tools/go/ast/edge"
)

// A family is the errors of Kubernetes or those of Terraform, with the waits that return them.
//
// A check for an original's error still compiles when it is given wait's, but it
// no longer matches. Errors cannot be traced reliably, so one rule covers the program:
// if any code keeps a family's errors, and any code may tell the two kinds apart,
// the whole family stays.
type family struct {
	errors []string
	waits  []string
}

var (
	kubernetesFamily = family{
		errors: []string{"ErrWaitTimeout", "ErrorInterrupted"},
		waits: strings.Fields(`ExponentialBackoff ExponentialBackoffWithContext Poll PollImmediate PollImmediateInfinite
			PollImmediateInfiniteWithContext PollImmediateUntil PollImmediateUntilWithContext PollImmediateWithContext PollInfinite
			PollInfiniteWithContext PollUntil PollUntilWithContext PollWithContext WaitFor WaitForWithContext`),
	}
	terraformFamily = family{
		errors: []string{"NotFoundError", "TimeoutError", "UnexpectedStateError"},
		waits:  []string{"Retry", "RetryContext", "StateChangeConf"},
	}
)

func (fam family) has(name string) bool {
	return slices.Contains(fam.errors, name) || slices.Contains(fam.waits, name)
}

// holdFamilies applies the rule to both families. The remedy ends the reason for what it holds.
func (m *move) holdFamilies(remedy string) {
	m.holdFamily(kubernetesFamily, remedy)
	m.holdFamily(terraformFamily, remedy)
}

func isError(name string) bool {
	return slices.Contains(kubernetesFamily.errors, name) || slices.Contains(terraformFamily.errors, name)
}

// namesOurs reports whether f mentions a name of wait's.
func namesOurs(f *project.File, name string) bool {
	ours := mentionsIn(f.Syntax, []string{original.Replacement}, f.Place)
	return slices.ContainsFunc(ours, func(m mention) bool { return m.name == name })
}

// usesOf returns every mention of a family's names, and those that stay on the original.
func (m *move) usesOf(fam family) (all, kept []mention) {
	for _, outside := range m.mentions {
		if original.IsPackage(outside.path) && fam.has(outside.name) {
			all = append(all, outside)
			kept = append(kept, outside)
		}
	}
	for _, s := range m.sites {
		if !fam.has(s.name) {
			continue
		}
		all = append(all, s.mention)
		if !s.moves() {
			kept = append(kept, s.mention)
		}
	}
	return all, kept
}

func (m *move) holdFamily(fam family, remedy string) {
	all, kept := m.usesOf(fam)
	if len(kept) == 0 {
		return
	}
	reason := fmt.Sprintf("%v keeps the original's errors", kept[0].at)
	check, checked := m.findCheck(all)
	if checked {
		reason += fmt.Sprintf(", and %v may tell them from wait's", check)
	}
	for _, s := range m.sites {
		// Even without a check the errors' names stay, since errors.Is matches both kinds only with the original's as its target.
		if fam.has(s.name) && (checked || isError(s.name)) {
			s.class.Hold(reason + remedy)
		}
	}
}

// findCheck returns a place that may tell the two kinds of a family's errors apart.
func (m *move) findCheck(family []mention) (report.Place, bool) {
	// From v0.27, which added error.go, errors.Is with Kubernetes' ErrWaitTimeout matches wait's too.
	errorsIsWorks := !slices.ContainsFunc(m.Packages, func(p project.ListedPackage) bool {
		return p.ImportPath == original.Kubernetes && !slices.Contains(p.GoFiles, "error.go")
	})
	for _, use := range family {
		if isError(use.name) && use.mayBeCheck(errorsIsWorks && use.path == original.Kubernetes) {
			return use.at, true
		}
	}
	if comparisons := m.findComparisons(false); len(comparisons) > 0 {
		return comparisons[0], true
	}
	return report.Place{}, false
}

// mayBeCheck reports whether a mention of an error may be part of a check. Any
// may, unless it plainly passes the error on or treats both kinds alike.
func (m mention) mayBeCheck(errorsIsWorks bool) bool {
	value := m.cursor
	makesTheValue := []edge.Kind{edge.CompositeLit_Type, edge.UnaryExpr_X, edge.CallExpr_Fun}
	for slices.Contains(makesTheValue, value.ParentEdgeKind()) {
		value = value.Parent()
	}
	switch value.ParentEdgeKind() {
	case edge.ReturnStmt_Results, edge.SendStmt_Value:
		return false
	case edge.SelectorExpr_X:
		return value.Parent().Node().(*ast.SelectorExpr).Sel.Name != "Error"
	case edge.CallExpr_Args:
		callee := lastName(value.Parent().Node().(*ast.CallExpr).Fun)
		wraps := callee == "Errorf" || strings.HasPrefix(callee, "Wrap")
		_, argument := value.ParentEdge()
		isTarget := callee == "Is" && argument == 1 // by name, so that other errors packages count too
		harmless := wraps || callee == "Interrupted" || errorsIsWorks && isTarget
		return !harmless
	}
	return true
}

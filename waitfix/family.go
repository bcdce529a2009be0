package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A check for an original's error still compiles when it is given wait's, but it
// no longer matches. Errors cannot be traced reliably, so one rule covers the project:
//
//   - If no code that keeps the original makes or checks its errors, all of them move.
//   - Otherwise they all stay, and each check is made to accept wait's errors too.
//   - If one check cannot be made to, the waits that return such errors stay as well.
//   - A check in code that waitfix does not edit gets a warning, and so does a
//     comparison of two errors that may now be of different kinds.

// A family is the errors of Kubernetes or those of Terraform, and what is known of their use.
type family struct {
	errors []string // the names that stand for an error
	waits  []string // the names through which a wait returns one

	user       string   // code that keeps the original, and makes or checks the errors
	outsiders  []string // code that checks them, and is not edited
	checks     []errorCheck
	usedBefore bool // the project already has a wait of ours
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

// familyOf returns the family that a name of an original belongs to, or nil.
func (a *analysis) familyOf(name string) *family {
	for _, fam := range []*family{&a.kubernetes, &a.terraform} {
		if slices.Contains(fam.errors, name) || slices.Contains(fam.waits, name) {
			return fam
		}
	}
	return nil
}

// settleErrors applies the rule above.
func (a *analysis) settleErrors() {
	sites := a.sortedSites()
	// One declaration can hold types of both families, so each may hold back the other.
	for _, fam := range []*family{&a.kubernetes, &a.terraform, &a.kubernetes} {
		fam.holdBack(slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return a.familyOf(s.name.Name) != fam }))
	}
	for _, fam := range []*family{&a.kubernetes, &a.terraform} {
		first := slices.IndexFunc(sites, func(s *site) bool { return slices.Contains(fam.waits, s.name.Name) && !s.class.stays() })
		if fam.user == "" || first < 0 && !fam.usedBefore {
			continue // only one kind of error is in use
		}
		for _, c := range fam.checks {
			if c.acceptBoth != nil {
				c.acceptBoth()
			}
		}
		if first >= 0 {
			a.report.warnOnce(a.comparisons, "two errors are compared on %s: the waits that move return wait's errors while "+
				"other code keeps the original's, and the two kinds differ under ==, reflect.DeepEqual and reflect.TypeOf")
		}
		if first >= 0 && len(fam.outsiders) > 0 {
			slices.Sort(fam.outsiders)
			a.report.warn(sites[first].place(), "the errors of this wait, and of the others that move, no longer match the original's: "+
				"make sure that none reaches %s", strings.Join(slices.Compact(fam.outsiders), ", or "))
		}
	}
}

// holdBack pins those of the family's sites that cannot move.
func (fam *family) holdBack(sites []*site) {
	for _, s := range sites {
		if s.class.stays() {
			fam.user = cmp.Or(fam.user, s.place().String())
		}
	}
	if fam.user == "" {
		return
	}
	stuck := slices.IndexFunc(fam.checks, func(c errorCheck) bool { return c.acceptBoth == nil })
	for _, s := range sites {
		if slices.Contains(fam.errors, s.name.Name) {
			s.class.pin(fam.user + " makes or checks the original's errors")
		} else if stuck >= 0 {
			s.class.pin(fmt.Sprintf("%v may be a check that only the original's error passes: write it as a plain call of errors.Is or errors.As with a variable, and run waitfix again", fam.checks[stuck].at))
		}
	}
}

// Package report collects what a run of waitfix prints at its end.
package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// A Place is a line of a file. With Line 0 it is the whole file.
type Place struct {
	File string // from the project's root, or after the import path of a dependency
	Line int
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprint(p.File, ":", p.Line)
}

// Compare orders places by file, and then by line.
func (p Place) Compare(q Place) int {
	return cmp.Or(cmp.Compare(p.File, q.File), cmp.Compare(p.Line, q.Line))
}

// A Report is the findings of a run. It drops repeats, since several builds can see one file.
type Report struct {
	Moved    int // files
	left     []remark
	warnings []remark
	notes    []string
}

type remark struct {
	at   Place
	text string
}

// Leave records that what stands at a place stays on the original.
func (r *Report) Leave(at Place, what, reason string) {
	r.left = append(r.left, remark{at, "left: " + what + ": " + reason})
}

// Warn records that the code at a place may behave differently.
func (r *Report) Warn(at Place, format string, args ...any) {
	r.warnings = append(r.warnings, remark{at, "warning: " + fmt.Sprintf(format, args...)})
}

// WarnOnce gives one warning for all the places, if there are any. The verb in
// format stands for how many lines they are.
func (r *Report) WarnOnce(places []Place, format string) {
	places = slices.Compact(slices.SortedFunc(slices.Values(places), Place.Compare))
	if len(places) == 1 {
		r.Warn(places[0], format, "this line")
	} else if len(places) > 1 {
		r.Warn(places[0], format, count(len(places), "line")+", of which this is the first")
	}
}

// Note records a fact that belongs to no line.
func (r *Report) Note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.notes, text) {
		r.notes = append(r.notes, text)
	}
}

// Text returns the report. In its last line, verb follows the number of files.
func (r *Report) Text(verb string) string {
	left := linesOf(r.left)
	warnings := linesOf(r.warnings)
	lines := slices.Concat(left, warnings, r.notes)
	if r.Moved > 0 {
		lines = append(lines, `wait also corrects the originals in rarer cases: see "Departures" in its docs/migrating.md`)
	}
	lines = append(lines, fmt.Sprintf("%s %s, %s left on the originals, %s",
		count(r.Moved, "file"), verb, count(len(left), "site"), count(len(warnings), "warning")))
	return strings.Join(lines, "\n")
}

func linesOf(remarks []remark) (lines []string) {
	slices.SortFunc(remarks, func(a, b remark) int {
		return cmp.Or(a.at.Compare(b.at), cmp.Compare(a.text, b.text))
	})
	for _, r := range remarks {
		lines = append(lines, r.at.String()+": "+r.text)
	}
	return slices.Compact(lines)
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

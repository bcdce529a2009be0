package main

import (
	"cmp"
	"fmt"
	"io"
	"slices"
)

// A report is what a run prints at its end. Places are relative to the project's root.
type report struct {
	moved          int // files
	left, warnings []remark
	notes          []string
}

type remark struct {
	at   place
	text string
}

// A place is a line of a file. With line 0 it is the whole file, or a package.
type place struct {
	file string
	line int
}

func (p place) String() string {
	if p.line == 0 {
		return p.file
	}
	return fmt.Sprint(p.file, ":", p.line)
}

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.file, q.file), cmp.Compare(p.line, q.line))
}

func (r *report) warn(at place, format string, args ...any) {
	r.warnings = append(r.warnings, remark{at, fmt.Sprintf(format, args...)})
}

// warnOnce gives one warning for all of places, if there are any. The verb in
// format stands for how many lines they are.
func (r *report) warnOnce(places []place, format string) {
	places = slices.Compact(slices.SortedFunc(slices.Values(places), place.compare))
	switch len(places) {
	case 0: // nothing to warn of
	case 1:
		r.warn(places[0], format, "this line")
	default:
		r.warn(places[0], format, count(len(places), "line")+", of which this is the first")
	}
}

func (r *report) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(r.notes, text) {
		r.notes = append(r.notes, text)
	}
}

func (r *report) print(w io.Writer, dry bool) {
	list := func(label string, remarks []remark) int {
		slices.SortFunc(remarks, func(a, b remark) int {
			return cmp.Or(a.at.compare(b.at), cmp.Compare(a.text, b.text))
		})
		remarks = slices.Compact(remarks) // several builds see one file
		for _, m := range remarks {
			say(w, "%v: %s: %s", m.at, label, m.text)
		}
		return len(remarks)
	}
	left, warnings := list("left", r.left), list("warning", r.warnings)
	for _, note := range r.notes {
		say(w, "%s", note)
	}
	if r.moved > 0 {
		say(w, "wait also corrects the originals in rarer cases: see \"Departures\" in its docs/migrating.md")
	}
	verb := "moved"
	if dry {
		verb = "to move"
	}
	say(w, "%s %s, %s left on the originals, %s", count(r.moved, "file"), verb, count(left, "site"), count(warnings, "warning"))
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

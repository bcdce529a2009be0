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

// A place is a line of a file.
type place struct {
	file string
	line int
}

func (p place) String() string { return fmt.Sprint(p.file, ":", p.line) }

func (p place) compare(q place) int {
	return cmp.Or(cmp.Compare(p.file, q.file), cmp.Compare(p.line, q.line))
}

func (r *report) warn(at place, format string, args ...any) {
	r.warnings = append(r.warnings, remark{at, fmt.Sprintf(format, args...)})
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

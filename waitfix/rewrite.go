package main

import (
	"bytes"
	"cmp"
	"go/ast"
	"go/format"
	"go/token"
	"go/types"
	"math"
	"slices"
	"strings"
)

// A rewrite is what is to be done to one source. It is made of edits to the
// text, so that comments stay where they are.
type rewrite struct {
	edits  []edit
	kept   map[importName]bool                    // imports that are still needed
	stayed map[importName][]edit                  // the qualifiers of their sites, should they need another name
	scopes map[string][]func(string) types.Object // for each import path, a lookup in each scope that uses it
}

type importName struct{ path, name string }

// An edit replaces a range of bytes. Its text can hold a qualifierOf.
type edit struct {
	start, end int
	text       string
	order      int // among the edits with the same start
}

const maxOrder = math.MaxInt32

// qualifierOf stands for the name and dot of an import, until the name is chosen.
func qualifierOf(path string) string { return "\x00" + path + "\x00" }

const ours = "\x00" + waitPath + "\x00"

func (r *rewrite) keep(path, name string) {
	if r.kept == nil {
		r.kept, r.stayed = map[importName]bool{}, map[importName][]edit{}
	}
	r.kept[importName{path, name}] = true
}

func (r *rewrite) stay(path, name string, qualifier edit, scope func(string) types.Object) {
	r.keep(path, name)
	r.stayed[importName{path, name}] = append(r.stayed[importName{path, name}], qualifier)
	r.need(path, scope)
}

func (r *rewrite) need(path string, scope func(string) types.Object) {
	if r.scopes == nil {
		r.scopes = map[string][]func(string) types.Object{}
	}
	r.scopes[path] = append(r.scopes[path], scope)
}

func (f *file) offset(pos token.Pos) int {
	p := f.position(pos)
	if f.pkg.Fset.File(pos).Name() == f.path {
		return p.Offset
	}
	lines := bytes.SplitAfterN(f.data, []byte("\n"), p.Line)
	return len(f.data) - len(lines[len(lines)-1]) + p.Column - 1
}

func (f *file) span(start, end token.Pos) edit {
	return edit{start: f.offset(start), end: f.offset(end)}
}

func (f *file) scopeAt(pos token.Pos) func(string) types.Object {
	return func(name string) types.Object {
		_, obj := f.pkg.Types.Scope().Innermost(pos).LookupParent(name, pos)
		return obj
	}
}

func (f *file) edit(start, end token.Pos, text string, order int) {
	e := f.span(start, end)
	e.text, e.order = text, order
	f.rewrite.edits = append(f.rewrite.edits, e)
	if parts := strings.Split(text, "\x00"); len(parts) > 1 {
		f.rewrite.need(parts[1], f.scopeAt(start))
	}
}

func (f *file) insert(pos token.Pos, text string) { f.edit(pos, pos, text, 0) }

// wrap puts text around e. Of two wraps that meet, the longer is outside.
func (f *file) wrap(e ast.Expr, before, after string) {
	length := int(e.End() - e.Pos())
	f.edit(e.Pos(), e.Pos(), before, -length)
	f.edit(e.End(), e.End(), after, length)
}

// apply returns data with the edits made. It ignores duplicates.
func apply(data []byte, edits []edit) []byte {
	slices.SortFunc(edits, func(a, b edit) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.order, b.order), cmp.Compare(a.end, b.end), cmp.Compare(a.text, b.text))
	})
	var out []byte
	done := 0
	for _, e := range slices.Compact(edits) {
		out, done = append(append(out, data[done:e.start]...), e.text...), e.end
	}
	return append(out, data[done:]...)
}

// rewritten returns the text of s after the move.
func (s *source) rewritten() ([]byte, error) {
	if len(s.rewrite.edits) == 0 {
		return s.data, nil
	}
	im := newImports(s)
	for _, path := range append([]string{waitPath}, originalPaths...) {
		if slices.ContainsFunc(s.rewrite.edits, func(e edit) bool { return strings.Contains(e.text, qualifierOf(path)) }) {
			qualifier := im.provide(path) + "."
			for i, e := range s.rewrite.edits {
				s.rewrite.edits[i].text = strings.ReplaceAll(e.text, qualifierOf(path), qualifier)
			}
		}
	}
	data, err := format.Source(apply(s.data, append(s.rewrite.edits, im.edits()...)))
	return savedLike(s.data, data), err
}

// savedLike gives data the line endings and byte order mark of model.
func savedLike(model, data []byte) []byte {
	const bom, crlf, lf = "\uFEFF", "\r\n", "\n"
	text := strings.TrimPrefix(strings.ReplaceAll(string(data), crlf, lf), bom)
	if 2*bytes.Count(model, []byte(crlf)) > bytes.Count(model, []byte(lf)) {
		text = strings.ReplaceAll(text, lf, crlf)
	}
	if bytes.HasPrefix(model, []byte(bom)) {
		text = bom + text
	}
	return []byte(text)
}

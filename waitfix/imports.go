package main

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/types"
	"path"
	"slices"
	"strconv"
	"strings"
)

// imports holds the imports that one source will have after the move.
type imports struct {
	*source
	specs []*importSpec
	added []importName
}

type importSpec struct {
	importName
	decl    *ast.GenDecl
	syntax  *ast.ImportSpec
	free    bool // no longer needed, so another can take its line
	changed bool
}

func newImports(s *source) *imports {
	im := &imports{source: s}
	for _, decl := range s.header.Decls {
		for _, syntax := range decl.(*ast.GenDecl).Specs {
			spec := &importSpec{decl: decl.(*ast.GenDecl), syntax: syntax.(*ast.ImportSpec)}
			spec.path = importPath(spec.syntax)
			spec.name = path.Base(spec.path)
			if spec.syntax.Name != nil {
				spec.name = spec.syntax.Name.Name
			}
			spec.free = hasOriginalNames(spec.path) && spec.name != "_" && !s.rewrite.kept[spec.importName]
			im.specs = append(im.specs, spec)
		}
	}
	return im
}

// usable reports whether name can stand for path wherever that is needed.
func (im *imports) usable(name, path string) bool {
	if name == "." || name == "_" || im.pkgNames[name] || slices.ContainsFunc(im.added, func(n importName) bool { return n.name == name }) {
		return false
	}
	for _, spec := range im.specs {
		if !spec.free && spec.name == name && spec.path != path {
			return false
		}
	}
	return !slices.ContainsFunc(im.rewrite.scopes[path], func(lookup func(string) types.Object) bool {
		obj := lookup(name)
		pkg, isImport := obj.(*types.PkgName)
		return obj != nil && (!isImport || !hasOriginalNames(pkg.Imported().Path()) && pkg.Imported().Path() != path)
	})
}

// choose returns the first usable name for path, numbering the last if need be.
func (im *imports) choose(path string, names ...string) string {
	for n := 2; ; n++ {
		if i := slices.IndexFunc(names, func(name string) bool { return im.usable(name, path) }); i >= 0 {
			return names[i]
		}
		names = []string{strings.TrimRight(names[len(names)-1], "0123456789") + strconv.Itoa(n)}
	}
}

// provide returns the name under which path is imported, and adds it if need be.
func (im *imports) provide(path string) string {
	for _, spec := range im.specs {
		if !spec.free && spec.path == path && im.usable(spec.name, path) {
			return spec.name
		}
	}
	names := []string{"resource", "sdkresource"}
	switch path {
	case kubernetesPath:
		names = []string{"kwait"}
	case retryPath:
		names = []string{"retry", "sdkretry"}
	case waitPath:
		im.makeWay()
		names = []string{"wait"}
		for _, spec := range im.specs {
			if spec.free && spec.syntax.Name != nil {
				names = append([]string{spec.name}, names...) // the author's choice
			} else if spec.free && spec.path == retryPath {
				names = append(names, spec.name)
			}
		}
		names = append(names, "waitlib")
	}
	name := importName{path, im.choose(path, names...)}
	if i := slices.IndexFunc(im.specs, func(s *importSpec) bool { return s.free }); i >= 0 {
		im.specs[i].importName, im.specs[i].free, im.specs[i].changed = name, false, true
	} else {
		im.added = append(im.added, name)
	}
	return name.name
}

// makeWay renames Kubernetes' package, if it stays under the name wait.
func (im *imports) makeWay() {
	for _, spec := range im.specs {
		if !spec.free && spec.importName == (importName{kubernetesPath, "wait"}) {
			qualifiers := im.rewrite.stayed[spec.importName]
			spec.name, spec.changed = im.choose(kubernetesPath, "kwait"), true
			for _, e := range qualifiers {
				e.text = spec.name + "."
				im.rewrite.edits = append(im.rewrite.edits, e)
			}
		}
	}
}

func (n importName) String() string {
	if n.name == path.Base(n.path) {
		return strconv.Quote(n.path)
	}
	return fmt.Sprintf("%s %q", n.name, n.path)
}

// edits returns the changes to the import declarations. Formatting sorts them.
func (im *imports) edits() (edits []edit) {
	span := func(n ast.Node, text string) edit {
		return edit{start: int(n.Pos() - im.base), end: int(n.End() - im.base), text: text}
	}
	// A new import goes beside the last that is not of the standard library.
	var anchor *importSpec
	for _, spec := range im.specs {
		if anchor == nil || hasOriginalNames(spec.path) || !hasOriginalNames(anchor.path) && strings.Contains(spec.path, ".") {
			anchor = spec
		}
		switch {
		case spec.changed:
			edits = append(edits, span(spec.syntax, spec.String()))
		case spec.free && len(spec.decl.Specs) == 1:
			edits = append(edits, span(spec.decl, ""))
		case spec.free:
			edits = append(edits, im.wholeLine(span(spec.syntax, "")))
		}
	}
	for _, name := range im.added {
		var e edit
		switch {
		case anchor == nil:
			e = span(im.header.Name, "\nimport "+name.String())
			e.start = e.end
		case anchor.decl.Lparen.IsValid():
			e = span(anchor.syntax, name.String()+"\n")
			if anchor.syntax.Doc != nil {
				e = span(anchor.syntax.Doc, e.text)
			}
			e.end, e.order = e.start, -1
		default:
			e = span(anchor.decl, "import "+name.String()+"\n")
			if anchor.decl.Doc != nil {
				e = span(anchor.decl.Doc, e.text)
			}
			e.end, e.order = e.start, -1
		}
		edits = append(edits, e)
	}
	return edits
}

// wholeLine widens a deletion to its line, unless that has a comment to keep.
func (im *imports) wholeLine(e edit) edit {
	if rest, _, ok := bytes.Cut(im.data[e.end:], []byte("\n")); ok && len(bytes.TrimSpace(rest)) == 0 {
		e.end += len(rest) + 1
	}
	return e
}

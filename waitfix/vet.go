package main

import (
	"bytes"
	"cmp"
	"context"
	"go/format"
	"strings"
)

// vetOutput is what "go vet -json -printf" prints, by package.
type vetOutput map[string]struct {
	Printf []struct {
		Message string
		Fixes   []struct {
			Edits []struct {
				Filename, New string
				Start, End    int
			}
		} `json:"suggested_fixes"`
	}
}

// fixFormats applies vet's own fix to calls like Errorf(text), in the modules
// whose go line has passed 1.24. From there vet rejects them, and so does "go test".
func (d *draft) fixFormats(ctx context.Context, builds []*build, rep *report) error {
	edits := map[string][]edit{}
	for _, b := range builds {
		if !b.module.olderThan("go1.24") {
			continue
		}
		if err := d.findFormatFixes(ctx, b, edits); err != nil {
			return err
		}
	}
	for _, s := range d.sorted() {
		switch {
		case edits[s.path] == nil:
		case s.generated || s.linked:
			rep.warn(place{file: s.name}, "from Go 1.24, vet rejects a non-constant format string in this file, which waitfix does not edit")
		default:
			old := d.after[s.path]
			var places []place
			for _, e := range edits[s.path] {
				places = append(places, place{s.name, 1 + bytes.Count(old[:e.start], []byte("\n"))})
			}
			rep.warnOnce(places, `from Go 1.24 vet rejects a non-constant format string, so "%%s" was added on %s: a %%%% in the string now stays as it is`)
			data, err := format.Source(apply(old, edits[s.path]))
			if err != nil {
				return err
			}
			d.after[s.path] = savedLike(old, data)
		}
	}
	return nil
}

func (d *draft) findFormatFixes(ctx context.Context, b *build, edits map[string][]edit) error {
	if len(b.roots) == 0 {
		return nil // vet fails when it has no package
	}
	tool, err := b.tool(d)
	if err != nil {
		return err
	}
	text, err := tool.run(ctx, "vet", append([]string{"-json", "-printf"}, b.patterns...)...)
	if err != nil {
		return err
	}
	outputs, err := decodeAll[vetOutput](text)
	paths := map[string]string{}
	for path, temporary := range d.overlay() {
		paths[temporary] = path
	}
	for _, output := range outputs {
		for _, findings := range output {
			for _, f := range findings.Printf {
				if strings.HasPrefix(f.Message, "non-constant format string") && len(f.Fixes) > 0 {
					for _, e := range f.Fixes[0].Edits {
						path := cmp.Or(paths[e.Filename], e.Filename)
						edits[path] = append(edits[path], edit{start: e.Start, end: e.End, text: e.New})
					}
				}
			}
		}
	}
	return err
}

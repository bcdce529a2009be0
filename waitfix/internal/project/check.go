package project

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"go/format"
	"maps"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"github.com/wait/wait/waitfix/internal/report"
)

// Check compiles the draft and its tests in every build, and reports each version that has changed.
func (d *Draft) Check(ctx context.Context) error {
	units := d.affected()
	before := map[*unit]map[string]string{}
	for _, u := range units {
		before[u] = d.versionsOf(u)
	}
	for _, b := range d.builds {
		if err := b.list(ctx, d, "-export"); err != nil {
			return fmt.Errorf("the result would not type-check for %v; move this code by hand, or leave its package out:\n%s",
				b.target, d.withRealNames(err.Error()))
		}
	}
	for _, u := range units {
		now, err := d.drafted(u)
		if err != nil {
			return err
		}
		d.reportVersions(d.relative(u.file), before[u], d.versionsOf(now))
	}
	return d.fixFormats(ctx)
}

// versionsOf returns the version of the toolchain, and of each module that u requires
// or that one of its builds takes a package from. An old go.mod does not list them all.
func (d *Draft) versionsOf(u *unit) map[string]string {
	versions := maps.Clone(u.requires)
	versions["the toolchain line"] = u.toolchain
	for _, b := range d.builds {
		for _, p := range b.listed {
			if b.unit.file == u.file && p.Module.Version != "" {
				versions[p.Module.Path] = p.Module.Version
			}
		}
	}
	return versions
}

func (d *Draft) reportVersions(file string, before, after map[string]string) {
	var added []string
	for _, path := range slices.Sorted(maps.Keys(after)) {
		if before[path] == "" {
			added = append(added, path+" "+after[path])
		} else if before[path] != after[path] {
			d.report.Note("%s: %s changes from %s to %s", file, path, before[path], after[path])
		}
	}
	if len(added) > 0 {
		d.report.Note("%s: adds %s", file, strings.Join(added, ", "))
	}
	dropped := slices.DeleteFunc(slices.Sorted(maps.Keys(before)), func(path string) bool { return after[path] != "" })
	if len(dropped) > 0 {
		d.report.Note("%s: drops %s", file, strings.Join(dropped, ", "))
	}
}

// fixFormats applies vet's own fix to calls like Errorf(text), in the modules
// whose go line has passed 1.24. From there vet rejects them, and so does "go test".
func (d *Draft) fixFormats(ctx context.Context) error {
	edits := map[string][]udiff.Edit{}
	for _, b := range d.builds {
		// Vet fails when it has no package.
		if b.module.olderThan("go1.24") && len(b.listed) > 0 {
			if err := d.findFormatFixes(ctx, b, edits); err != nil {
				return err
			}
		}
	}
	for path, s := range d.sources {
		if len(edits[path]) == 0 {
			continue
		}
		if s.Generated || s.Linked {
			d.report.Warn(report.Place{File: s.Name}, "from Go 1.24, vet rejects a non-constant format string in this file, which waitfix does not edit")
			continue
		}
		var places []report.Place
		for _, edit := range edits[path] {
			line := 1 + bytes.Count(d.after[path][:edit.Start], []byte("\n"))
			places = append(places, report.Place{File: s.Name, Line: line})
		}
		d.report.WarnOnce(places, `from Go 1.24 vet rejects a non-constant format string, so "%%s" was added on %s: a %%%% in the string now stays as it is`)
		data, err := udiff.ApplyBytes(d.after[path], edits[path])
		if err == nil {
			data, err = format.Source(data)
		}
		if err != nil {
			return fmt.Errorf("fixing the format strings of %s: %w", s.Name, err)
		}
		d.Set(path, data)
	}
	return nil
}

// vetFindings is what "go vet -json -printf" prints for one package.
type vetFindings struct {
	Printf []struct {
		Message string
		Fixes   []struct {
			Edits []struct {
				Filename string
				udiff.Edit
			}
		} `json:"suggested_fixes"`
	}
}

// findFormatFixes adds vet's fixes for one build to edits, by the path of their file.
func (d *Draft) findFormatFixes(ctx context.Context, b *build, edits map[string][]udiff.Edit) error {
	cmd, err := b.command(d)
	if err != nil {
		return err
	}
	cmd.flags = append(cmd.flags, "-json", "-printf")
	outputs, err := runJSON[map[string]vetFindings](ctx, cmd, "vet", b.patterns...)
	if err != nil {
		return err
	}
	realPaths := map[string]string{}
	for path, temporary := range d.overlay() {
		realPaths[temporary] = path
	}
	for _, output := range outputs {
		for _, findings := range output {
			for _, finding := range findings.Printf {
				if !strings.HasPrefix(finding.Message, "non-constant format string") || len(finding.Fixes) == 0 {
					continue
				}
				for _, edit := range finding.Fixes[0].Edits {
					path := cmp.Or(realPaths[edit.Filename], edit.Filename)
					if !slices.Contains(edits[path], edit.Edit) {
						edits[path] = append(edits[path], edit.Edit)
					}
				}
			}
		}
	}
	return nil
}

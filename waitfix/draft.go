package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/version"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/mod/modfile"
)

// A draft is the module as it will be. It lies in a temporary folder, where the
// go command works on it through -modfile and -overlay, until it is kept.
type draft struct {
	*module
	dir           string
	before, after map[string][]byte // by absolute path; before is nil for a new file
}

func newDraft(m *module) (*draft, error) {
	dir, err := os.MkdirTemp("", "waitfix")
	return &draft{module: m, dir: dir, before: map[string][]byte{}, after: map[string][]byte{}}, err
}

func (d *draft) discard() { _ = os.RemoveAll(d.dir) }

func (d *draft) rewrite(rep *report) error {
	for _, s := range d.sorted() {
		data, err := s.rewritten()
		if err != nil {
			return fmt.Errorf("rewriting %s: %w", s.name, err)
		}
		if !bytes.Equal(data, s.data) {
			d.before[s.path], d.after[s.path] = s.data, data
			rep.moved++
		}
	}
	return nil
}

// flags are those that show the draft to the go command.
func (d *draft) flags() []string {
	return []string{"-modfile=" + filepath.Join(d.dir, "go.mod"), "-overlay=" + filepath.Join(d.dir, "overlay.json")}
}

// overlaid returns where the go command finds the draft of each source.
func (d *draft) overlaid() map[string]string {
	paths := map[string]string{}
	for i, s := range d.sorted() {
		if d.after[s.path] != nil {
			paths[s.path] = filepath.Join(d.dir, strconv.Itoa(i)+filepath.Base(s.path))
		}
	}
	return paths
}

func (d *draft) writeOverlay() error {
	overlay := struct{ Replace map[string]string }{d.overlaid()}
	data, err := json.Marshal(overlay)
	for path, temporary := range overlay.Replace {
		err = errors.Join(err, os.WriteFile(temporary, d.after[path], 0o600))
	}
	return errors.Join(err, os.WriteFile(filepath.Join(d.dir, "overlay.json"), data, 0o600))
}

// goCommand runs a subcommand, such as "mod tidy", on the draft.
func (d *draft) goCommand(ctx context.Context, subcommand string, args ...string) (string, error) {
	return goCommand(ctx, d.root, slices.Concat(strings.Fields(subcommand), d.flags(), args)...)
}

// require brings go.mod and go.sum up to date.
func (d *draft) require(ctx context.Context, rep *report) error {
	names, err := []string{"go.mod", "go.sum"}, d.writeOverlay()
	for _, name := range names {
		data, readErr := os.ReadFile(filepath.Join(d.root, name))
		if !errors.Is(readErr, fs.ErrNotExist) {
			d.before[filepath.Join(d.root, name)] = data
			err = errors.Join(err, readErr, os.WriteFile(filepath.Join(d.dir, name), data, 0o600))
		}
	}
	if err == nil && d.replace != "" {
		_, err = d.goCommand(ctx, "mod edit", "-replace="+waitPath+"="+d.replace)
	}
	if err == nil {
		_, err = d.goCommand(ctx, "mod tidy")
	}
	if err == nil {
		err = d.keepOldDefaults(ctx, rep)
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		data, err := os.ReadFile(filepath.Join(d.dir, name))
		if path := filepath.Join(d.root, name); err == nil {
			d.after[path] = savedLike(d.before[path], data)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// languageOf returns the version in f's go line, such as "go1.21".
func languageOf(f *modfile.File) string {
	if f.Go == nil {
		return "go1.16" // as the go command assumes
	}
	return version.Lang("go" + f.Go.Version)
}

// keepOldDefaults makes up for a go line that has had to rise.
func (d *draft) keepOldDefaults(ctx context.Context, rep *report) error {
	tidied, err := readGoMod(filepath.Join(d.dir, "go.mod"))
	if err != nil {
		return err
	}
	old, now := languageOf(d.goMod), languageOf(tidied)
	if old == now {
		return nil
	}
	rep.note("go.mod: the go line rises from %s to %s; in a workspace, run \"go work use\"", old[len("go"):], tidied.Go.Version)
	if version.Compare(old, "go1.22") < 0 {
		rep.note("go.mod: from Go 1.22, each iteration of a for loop has its own variables")
	}
	if !slices.ContainsFunc(tidied.Godebug, func(g *modfile.Godebug) bool { return g.Key == "default" }) {
		if _, err := d.goCommand(ctx, "mod edit", "-godebug=default="+old); err != nil {
			return err
		}
		rep.note("go.mod: \"godebug default=%s\" keeps the old GODEBUG defaults, TLS settings among them; remove it when you have reviewed them", old)
	}
	if version.Compare(old, "go1.24") < 0 {
		return d.fixFormats(ctx, rep)
	}
	return nil
}

// fixFormats applies vet's own fix to calls like Errorf(text). From Go 1.24 vet
// rejects them, and so does "go test".
func (d *draft) fixFormats(ctx context.Context, rep *report) error {
	out, err := d.goCommand(ctx, "vet", "-mod=mod", "-json", "-printf", "./...")
	if err != nil {
		return nil // the draft does not compile, which check will explain
	}
	type finding struct {
		Message string
		Fixes   []struct {
			Edits []struct {
				Filename, New string
				Start, End    int
			}
		} `json:"suggested_fixes"`
	}
	originals, edits := map[string]string{}, map[*source][]edit{}
	for path, temporary := range d.overlaid() {
		originals[temporary] = path
	}
	for decoder := json.NewDecoder(strings.NewReader(out)); decoder.More(); {
		var byPackage map[string]struct{ Printf []finding }
		if err := decoder.Decode(&byPackage); err != nil {
			return fmt.Errorf("go vet: %w", err)
		}
		for _, findings := range byPackage {
			for _, f := range findings.Printf {
				if strings.HasPrefix(f.Message, "non-constant format string") && len(f.Fixes) > 0 {
					for _, e := range f.Fixes[0].Edits {
						s := d.files[cmp.Or(originals[e.Filename], e.Filename)]
						edits[s] = append(edits[s], edit{start: e.Start, end: e.End, text: e.New})
					}
				}
			}
		}
	}
	for _, s := range d.sorted() {
		switch {
		case edits[s] == nil:
		case s.generated:
			rep.warn(place{s.name, 1}, "from Go 1.24, vet rejects a non-constant format string in this generated file: generate it again")
		default:
			if d.after[s.path] == nil {
				d.before[s.path], d.after[s.path] = s.data, s.data
			}
			d.after[s.path] = apply(d.after[s.path], edits[s])
			rep.note("%s: added \"%%s\" before a non-constant format string, which vet rejects from Go 1.24", s.name)
		}
	}
	return d.writeOverlay()
}

func (d *draft) check(ctx context.Context, builds []*build) error {
	for _, b := range builds {
		b.packages = nil // the analysis is done with them
		if err := b.load(ctx, d.module, d.after, append(d.flags(), "-mod=readonly")...); err != nil {
			return fmt.Errorf("the result would not type-check for %v; move this code by hand, or leave its package out:\n%w", b, err)
		}
	}
	return nil
}

func (d *draft) changed() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.after)), func(path string) bool { return bytes.Equal(d.before[path], d.after[path]) })
}

func (d *draft) printDiff(w io.Writer) {
	for _, path := range d.changed() {
		name := d.relative(path)
		_, _ = io.WriteString(w, udiff.Unified("a/"+name, "b/"+name, string(d.before[path]), string(d.after[path])))
	}
}

var errNotRestored = errors.New("and the module could not be put back as it was")

// keep makes the draft the module or, if any step fails, undoes those before it.
func (d *draft) keep(ctx context.Context) (err error) {
	var undo []func() error
	var vendoring string
	defer func() {
		for i := len(undo) - 1; err != nil && i >= 0; i-- {
			if failure := undo[i](); failure != nil {
				err = fmt.Errorf("%w, %w: %w", err, errNotRestored, failure)
			}
		}
		if vendoring != "" && !errors.Is(err, errNotRestored) {
			_ = os.RemoveAll(vendoring)
		}
	}()

	vendor := filepath.Join(d.root, "vendor")
	if _, err := os.Stat(filepath.Join(vendor, "modules.txt")); err == nil {
		// It is made beside the old one, so that renaming can swap them.
		if vendoring, err = os.MkdirTemp(d.root, ".waitfix"); err != nil {
			return err
		}
		fresh, old := filepath.Join(vendoring, "new"), filepath.Join(vendoring, "old")
		if _, err := d.goCommand(ctx, "mod vendor", "-o="+fresh); err != nil {
			return err
		}
		for _, move := range [][2]string{{vendor, old}, {fresh, vendor}} {
			if err := os.Rename(move[0], move[1]); err != nil {
				return err
			}
			undo = append(undo, func() error { return os.Rename(move[1], move[0]) })
		}
	}
	for _, path := range d.changed() {
		before, existed := d.before[path]
		if now, _ := os.ReadFile(path); !bytes.Equal(now, before) {
			return fmt.Errorf("%s has changed while waitfix was running", d.relative(path))
		}
		undo = append(undo, func() error {
			if now, _ := os.ReadFile(path); bytes.Equal(now, before) {
				return nil // the write that failed
			} else if !existed {
				return os.Remove(path)
			}
			return os.WriteFile(path, before, 0o666)
		})
		if err := os.WriteFile(path, d.after[path], 0o666); err != nil {
			return err
		}
	}
	return nil
}

package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/mod/modfile"
)

// A draft is the project after the move. The go command sees it through files in
// a temporary folder, so nothing in the project changes until the draft is kept.
type draft struct {
	*project
	dir           string
	before, after map[string][]byte // by absolute path; nil for a file that is not there
}

func newDraft(p *project) (*draft, error) {
	d := &draft{project: p, before: map[string][]byte{}, after: map[string][]byte{}}
	for _, s := range p.files {
		d.before[s.path] = s.data
	}
	for _, u := range p.units {
		for _, path := range []string{u.file, u.sumFile()} {
			data, err := readIfThere(path)
			if err != nil {
				return nil, err
			}
			d.before[path] = data
		}
	}
	maps.Copy(d.after, d.before)
	var err error
	d.dir, err = os.MkdirTemp("", "waitfix")
	return d, err
}

func (d *draft) discard() { _ = os.RemoveAll(d.dir) }

// readIfThere returns nil for a file that does not exist.
func readIfThere(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// rewrite makes the edits that the analysis has planned.
func (d *draft) rewrite(rep *report) error {
	for _, s := range d.sorted() {
		data, err := s.rewritten()
		if err != nil {
			return fmt.Errorf("rewriting %s: %w", s.name, err)
		}
		d.after[s.path] = data
	}
	rep.moved = len(d.changed())
	return nil
}

func (d *draft) changed() []string {
	paths := slices.DeleteFunc(slices.Collect(maps.Keys(d.after)), func(path string) bool { return bytes.Equal(d.before[path], d.after[path]) })
	slices.Sort(paths)
	return paths
}

// overlay returns the temporary file that stands in for each changed one.
func (d *draft) overlay() map[string]string {
	files := map[string]string{}
	for i, path := range d.changed() {
		files[path] = filepath.Join(d.dir, strconv.Itoa(i)+filepath.Base(path))
	}
	return files
}

// withRealNames replaces the names of the overlay's files in a message.
func (d *draft) withRealNames(text string) string {
	for path, temporary := range d.overlay() {
		text = regexp.MustCompile(`\S*`+regexp.QuoteMeta(filepath.Join(filepath.Base(d.dir), filepath.Base(temporary)))).ReplaceAllLiteralString(text, d.relative(path))
	}
	return text
}

// staged returns the copy of a unit's file that the go command may write to.
func (d *draft) staged(path string) string { return filepath.Join(d.dir, filepath.Base(path)) }

// stage returns a go command that sees the draft under u. It is good until the next call.
func (d *draft) stage(u *unit) (goTool, error) {
	overlay, overlayFile := d.overlay(), filepath.Join(d.dir, "overlay.json")
	files := map[string][]byte{d.staged(u.file): d.after[u.file], d.staged(u.sumFile()): d.after[u.sumFile()]}
	for path, temporary := range overlay {
		files[temporary] = d.after[path]
	}
	var err error
	if files[overlayFile], err = json.Marshal(struct{ Replace map[string]string }{overlay}); err != nil {
		return goTool{}, err
	}
	tool := goTool{dir: u.dir, flags: []string{"-overlay=" + overlayFile}}
	if u.isWorkspace() {
		// A workspace has no -modfile, and the go command writes go.work.sum even with -mod=readonly.
		tool.env = []string{"GOWORK=" + d.staged(u.file)}
		files[d.staged(u.file)], err = withAbsolutePaths(u, d.after[u.file])
	} else {
		tool.env, tool.flags = []string{"GOWORK=off"}, append(tool.flags, "-modfile="+d.staged(u.file))
	}
	for path, data := range files {
		err = errors.Join(err, os.WriteFile(path, data, 0o600))
	}
	return tool, err
}

// withAbsolutePaths returns a go.work that means the same in any folder.
func withAbsolutePaths(u *unit, data []byte) ([]byte, error) {
	f, err := modfile.ParseWork(u.file, data, nil)
	if err != nil {
		return nil, err
	}
	set := func(line *modfile.Line, path string) {
		line.Token[len(line.Token)-1] = modfile.AutoQuote(resolve(u.dir, path))
	}
	for _, use := range f.Use {
		set(use.Syntax, use.Path)
	}
	for _, replace := range f.Replace {
		if replace.New.Version == "" {
			set(replace.Syntax, replace.New.Path)
		}
	}
	return modfile.Format(f.Syntax), nil
}

func (d *draft) printDiff(w io.Writer) {
	for _, path := range d.changed() {
		name := d.relative(path)
		_, _ = io.WriteString(w, udiff.Unified("a/"+name, "b/"+name, string(d.before[path]), string(d.after[path])))
	}
}

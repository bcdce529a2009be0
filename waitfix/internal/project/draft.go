package project

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/mod/modfile"
)

// A Draft is the project after the move. The go command sees it through files in
// a temporary folder, so nothing in the project changes until the draft is written.
type Draft struct {
	*Project
	tempDir string
	builds  []*build          // those that type-check
	before  map[string][]byte // by absolute path; nil for a file that is not there
	after   map[string][]byte
}

// NewDraft returns a draft with no changes yet. The caller must Discard it.
func NewDraft(p *Project) (*Draft, error) {
	before := map[string][]byte{}
	for _, s := range p.sources {
		before[s.Path] = s.Data
	}
	for _, u := range p.units {
		for _, path := range []string{u.file, u.sumFile()} {
			data, err := readIfThere(path)
			if err != nil {
				return nil, err
			}
			before[path] = data
		}
	}
	tempDir, err := os.MkdirTemp("", "waitfix")
	return &Draft{Project: p, tempDir: tempDir, before: before, after: maps.Clone(before)}, err
}

// Discard removes the draft's temporary folder.
func (d *Draft) Discard() { _ = os.RemoveAll(d.tempDir) }

// Set changes a file in the draft. The file keeps its line endings and byte order mark.
func (d *Draft) Set(path string, data []byte) { d.after[path] = savedLike(d.before[path], data) }

// Diff returns the changes as a unified diff.
func (d *Draft) Diff() string {
	var diff strings.Builder
	for _, path := range d.changed() {
		name := d.relative(path)
		diff.WriteString(udiff.Unified("a/"+name, "b/"+name, string(d.before[path]), string(d.after[path])))
	}
	return diff.String()
}

func (d *Draft) changed() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.after)), func(path string) bool {
		return bytes.Equal(d.before[path], d.after[path])
	})
}

// affected returns the modules whose code changes, and the units that depend on those.
func (d *Draft) affected() (units []*unit) {
	for _, path := range d.changed() {
		if s := d.sources[path]; s != nil && !slices.Contains(units, s.module) {
			units = append(units, s.module)
		}
	}
	for i := 0; i < len(units); i++ {
		for _, u := range d.units {
			if u.linksTo(units[i]) && !slices.Contains(units, u) {
				units = append(units, u)
			}
		}
	}
	return units
}

// drafted returns u as the draft has it.
func (d *Draft) drafted(u *unit) (*unit, error) { return parseUnit(u.file, d.after[u.file]) }

// overlay returns the temporary file that stands in for each changed one.
func (d *Draft) overlay() map[string]string {
	files := map[string]string{}
	for i, path := range d.changed() {
		files[path] = filepath.Join(d.tempDir, strconv.Itoa(i)+filepath.Base(path))
	}
	return files
}

// withRealNames replaces the names of the overlay's files in a message.
func (d *Draft) withRealNames(text string) string {
	for path, temporary := range d.overlay() {
		suffix := filepath.Join(filepath.Base(d.tempDir), filepath.Base(temporary))
		text = regexp.MustCompile(`\S*`+regexp.QuoteMeta(suffix)).ReplaceAllLiteralString(text, d.relative(path))
	}
	return text
}

// staged returns the copy of a unit's file that the go command may write to.
func (d *Draft) staged(path string) string { return filepath.Join(d.tempDir, filepath.Base(path)) }

// stage returns a go command that sees the draft under u. It is good until the next call.
func (d *Draft) stage(u *unit) (goCommand, error) {
	files := map[string][]byte{
		d.staged(u.file):      d.after[u.file],
		d.staged(u.sumFile()): d.after[u.sumFile()],
	}
	overlay := d.overlay()
	for path, temporary := range overlay {
		files[temporary] = d.after[path]
	}
	overlayFile := filepath.Join(d.tempDir, "overlay.json")
	var err error
	if files[overlayFile], err = json.Marshal(struct{ Replace map[string]string }{overlay}); err != nil {
		return goCommand{}, err
	}
	cmd := goCommand{dir: u.dir, flags: []string{"-overlay=" + overlayFile}}
	if u.isWorkspace() {
		// A workspace has no -modfile, and the go command writes go.work.sum even with -mod=readonly.
		cmd.env = []string{"GOWORK=" + d.staged(u.file)}
		files[d.staged(u.file)], err = withAbsolutePaths(u, d.after[u.file])
	} else {
		cmd.env = []string{"GOWORK=off"}
		cmd.flags = append(cmd.flags, "-modfile="+d.staged(u.file))
	}
	for path, data := range files {
		err = errors.Join(err, os.WriteFile(path, data, 0o600))
	}
	return cmd, err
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

package project

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
)

// ErrNotRestored marks a failure of Write that has left some files changed.
var ErrNotRestored = errors.New("and the module could not be put back as it was")

// Write writes the draft to the project, and updates its vendor folders. If a
// step fails or ctx ends, it undoes the steps before.
func (d *Draft) Write(ctx context.Context) error {
	var j journal
	err := d.write(ctx, &j)
	if err == nil {
		return nil
	}
	if undoErr := j.undo(); undoErr != nil {
		return fmt.Errorf("%w, %w: %w", err, ErrNotRestored, undoErr)
	}
	return err
}

func (d *Draft) write(ctx context.Context, j *journal) (err error) {
	vendored := slices.DeleteFunc(d.affected(), func(u *unit) bool { return !u.ownsVendor() })
	pristine := map[*unit]string{}
	for _, u := range vendored {
		j.remember(u.sumFile(), d.before[u.sumFile()]) // "go work vendor" may add to it
		if pristine[u], err = d.vendorAside(ctx, u); err != nil {
			return err
		}
	}
	for _, path := range d.changed() {
		if now, _ := os.ReadFile(path); !bytes.Equal(now, d.before[path]) {
			return fmt.Errorf("%s has changed while waitfix was running", d.relative(path))
		}
		if err := j.write(path, d.before[path], d.after[path]); err != nil {
			return err
		}
	}
	for _, u := range vendored {
		if err := d.updateVendor(ctx, j, u, pristine[u]); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// A journal changes files, and remembers what they held.
type journal []journalEntry

type journalEntry struct {
	path string
	data []byte // nil if the file was not there
}

func (j *journal) remember(path string, old []byte) { *j = append(*j, journalEntry{path, old}) }

func (j *journal) write(path string, old, data []byte) error {
	if resolve("", path) != path {
		return fmt.Errorf("%s has to change, but it is a symbolic link or lies behind one", path)
	}
	j.remember(path, old)
	return setFile(path, data)
}

func (j *journal) undo() (err error) {
	for _, entry := range slices.Backward(*j) {
		if now, _ := os.ReadFile(entry.path); !sameFile(now, entry.data) {
			err = errors.Join(err, setFile(entry.path, entry.data))
		}
	}
	return err
}

// sameFile is like bytes.Equal, but tells a missing file (nil) from an empty one.
func sameFile(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// setFile writes a file. If data is nil, it removes the file and the folders
// that this leaves empty.
func setFile(path string, data []byte) error {
	if data != nil {
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		return os.WriteFile(path, data, 0o666)
	}
	err := os.Remove(path)
	for dir := filepath.Dir(path); ; dir = filepath.Dir(dir) {
		if notEmpty := os.Remove(dir); notEmpty != nil {
			return err
		}
	}
}

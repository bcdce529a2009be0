package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

var errNotRestored = errors.New("and the module could not be put back as it was")

// A journal changes files, and remembers what they held.
type journal []journalEntry

type journalEntry struct {
	path string
	data []byte // nil if the file was not there
}

func (j *journal) write(path string, old, data []byte) error {
	if resolve("", path) != path {
		return fmt.Errorf("%s has to change, but it is a symbolic link or lies behind one", path)
	}
	*j = append(*j, journalEntry{path, old})
	return setFile(path, data)
}

func (j *journal) undo() (err error) {
	for _, entry := range slices.Backward(*j) {
		if now, _ := os.ReadFile(entry.path); !bytes.Equal(now, entry.data) || (now == nil) != (entry.data == nil) {
			err = errors.Join(err, setFile(entry.path, entry.data))
		}
	}
	return err
}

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

// keep writes the draft to the project. If any step fails, it undoes those before it.
func (d *draft) keep(ctx context.Context) error {
	var j journal
	err := d.write(ctx, &j)
	if err == nil {
		return nil
	}
	if failure := j.undo(); failure != nil {
		return fmt.Errorf("%w, %w: %w", err, errNotRestored, failure)
	}
	return err
}

func (d *draft) write(ctx context.Context, j *journal) error {
	vendored := slices.DeleteFunc(d.affected(), func(u *unit) bool { return !u.ownsVendor() })
	var old []string
	for _, u := range vendored {
		*j = append(*j, journalEntry{u.sumFile(), d.before[u.sumFile()]}) // "go work vendor" may add to it
		dir, err := d.vendorAside(ctx, u)
		if err != nil {
			return err
		}
		old = append(old, dir)
	}
	for _, path := range d.changed() {
		if now, _ := os.ReadFile(path); !bytes.Equal(now, d.before[path]) {
			return fmt.Errorf("%s has changed while waitfix was running", d.relative(path))
		}
		if err := j.write(path, d.before[path], d.after[path]); err != nil {
			return err
		}
	}
	for i, u := range vendored {
		fresh, err := d.vendorAside(ctx, u)
		if err != nil {
			return err
		}
		if err := d.updateVendor(j, filepath.Join(u.dir, "vendor"), old[i], fresh); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// ownsVendor reports whether the vendor folder beside u was made for it. A
// go.mod and a go.work can share a folder.
func (u *unit) ownsVendor() bool {
	list, err := os.ReadFile(filepath.Join(u.dir, "vendor", "modules.txt"))
	return err == nil && bytes.HasPrefix(list, []byte("## workspace")) == u.isWorkspace()
}

// vendorAside vendors u, as it is on disk, into a new temporary folder.
func (d *draft) vendorAside(ctx context.Context, u *unit) (string, error) {
	dir, err := os.MkdirTemp(d.dir, "vendor")
	if err != nil {
		return "", err
	}
	subcommand, workspace := "mod vendor", "off"
	if u.isWorkspace() {
		subcommand, workspace = "work vendor", u.file
	}
	_, err = goTool{dir: u.dir, env: []string{"GOWORK=" + workspace}}.run(ctx, subcommand, "-o="+dir)
	return dir, err
}

// updateVendor makes vendor like fresh. The folder old has what the go command
// wrote before the move, which tells its files from the user's.
func (d *draft) updateVendor(j *journal, vendor, old, fresh string) error {
	var names []string
	for _, dir := range []string{old, fresh} {
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				names = append(names, relative(dir, path))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		path := filepath.Join(vendor, name)
		have, err1 := readIfThere(path)
		was, err2 := readIfThere(filepath.Join(old, name))
		want, err3 := readIfThere(filepath.Join(fresh, name))
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		if sameText(have, want) {
			continue
		}
		if have != nil && !sameText(have, was) && name != "modules.txt" {
			return fmt.Errorf("%s is not what the go command would put there: save any edits of your own, and vendor again first", d.relative(path))
		}
		if err := j.write(path, have, want); err != nil {
			return err
		}
	}
	return nil
}

// sameText reports whether two files differ in their line endings at most.
func sameText(a, b []byte) bool {
	return (a == nil) == (b == nil) && bytes.Equal(savedLike(nil, a), savedLike(nil, b))
}

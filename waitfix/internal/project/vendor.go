package project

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

// manifest is the file in a vendor folder that the go command compares with go.mod.
const manifest = "modules.txt"

// ownsVendor reports whether the vendor folder beside u was made for it. A
// go.mod and a go.work can share a folder.
func (u *unit) ownsVendor() bool {
	data, err := os.ReadFile(filepath.Join(u.dir, "vendor", manifest))
	return err == nil && bytes.HasPrefix(data, []byte("## workspace")) == u.isWorkspace()
}

// command returns a go command that sees u as it is on disk.
func (u *unit) command() goCommand {
	if u.isWorkspace() {
		return goCommand{dir: u.dir, env: []string{"GOWORK=" + u.file}}
	}
	return goCommand{dir: u.dir, env: []string{"GOWORK=off"}}
}

// checkVendor fails if the go command finds u's vendor folder inconsistent, as it
// is after a run that was killed. No build of the draft would notice.
func (u *unit) checkVendor(ctx context.Context) error {
	// The go command does not use vendor by default without a go line of 1.14 or later.
	usesVendor := u.ownsVendor() && u.hasGoLine && !u.olderThan("go1.14")
	if !usesVendor {
		return nil
	}
	_, err := u.command().run(ctx, "list", "-m", "-mod=vendor")
	return err
}

// vendorAside vendors u, as it is on disk, into a new temporary folder.
func (d *Draft) vendorAside(ctx context.Context, u *unit) (string, error) {
	dir, err := os.MkdirTemp(d.tempDir, "vendor")
	if err != nil {
		return "", err
	}
	subcommand := "mod vendor"
	if u.isWorkspace() {
		subcommand = "work vendor"
	}
	_, err = u.command().run(ctx, subcommand, "-o="+dir)
	return dir, err
}

// updateVendor vendors u again. The folder pristine has what the go command
// wrote before the move, which tells its files from the user's edits.
func (d *Draft) updateVendor(ctx context.Context, j *journal, u *unit, pristine string) error {
	fresh, err := d.vendorAside(ctx, u)
	if err != nil {
		return err
	}
	var names []string
	for _, dir := range []string{pristine, fresh} {
		err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && name != manifest {
				names = append(names, name)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	slices.Sort(names)
	// The manifest goes last, so that checkVendor notices a run that was killed on the way.
	for _, name := range append(slices.Compact(names), manifest) {
		path := filepath.Join(u.dir, "vendor", name)
		have, errHave := readIfThere(path)
		was, errWas := readIfThere(filepath.Join(pristine, name))
		want, errWant := readIfThere(filepath.Join(fresh, name))
		if err := errors.Join(errHave, errWas, errWant); err != nil {
			return err
		}
		if sameText(have, want) {
			continue
		}
		if edited := have != nil && !sameText(have, was); edited && name != manifest {
			return fmt.Errorf("%s is not what the go command would put there: save any edits of your own, and vendor again first", d.relative(path))
		}
		if err := j.write(path, have, want); err != nil {
			return err
		}
	}
	return nil
}

// sameText is like sameFile, but ignores line endings and a byte order mark.
func sameText(a, b []byte) bool {
	return (a == nil) == (b == nil) && bytes.Equal(savedLike(nil, a), savedLike(nil, b))
}

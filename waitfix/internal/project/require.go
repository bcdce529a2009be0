package project

import (
	"bytes"
	"context"
	"fmt"
	"go/version"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/wait/wait/waitfix/internal/report"
)

// setClone checks that path, as seen from dir, is a clone of wait, and makes it the one to point at.
func (p *Project) setClone(dir, path string) error {
	p.clone = absolute(dir, path)
	if u, err := readUnit(filepath.Join(p.clone, "go.mod")); err != nil || u.path != original.Replacement {
		return fmt.Errorf("-replace: %s is not a clone of %s", p.clone, original.Replacement)
	}
	return nil
}

// Require brings each go.mod, go.sum and go.work up to date with the draft's source.
func (d *Draft) Require(ctx context.Context) error {
	units := d.affected()
	modules := slices.DeleteFunc(slices.Clone(units), (*unit).isWorkspace)
	// A module takes its versions from those it links to, and links can form a
	// cycle. A change crosses at least one link in each round.
	for range modules {
		previous := maps.Clone(d.after)
		for _, m := range modules {
			if err := d.updateModule(ctx, m); err != nil {
				return err
			}
		}
		if maps.EqualFunc(previous, d.after, bytes.Equal) {
			break
		}
	}
	for _, u := range units {
		if err := d.raiseGoLine(ctx, u); err != nil {
			return err
		}
	}
	return nil
}

func (d *Draft) updateModule(ctx context.Context, m *unit) error {
	var edits []string
	if !m.hasGoLine {
		// Otherwise the go command would write its own version.
		edits = append(edits, "-go="+number(m.goVersion))
	}
	if d.clone != "" {
		edits = append(edits, "-replace="+original.Replacement+"="+d.clone)
	}
	if err := d.edit(ctx, m, edits...); err != nil {
		return err
	}
	if slices.ContainsFunc(d.builds, func(b *build) bool { return b.unit == m }) {
		return d.runOnModule(ctx, m, "mod tidy")
	}
	// The module builds only in a workspace. Tidying ignores that, and would look for its neighbours on the network.
	if err := d.runOnModule(ctx, m, "list", "-mod=mod", original.Replacement); err != nil {
		return err
	}
	now, err := d.drafted(m)
	if err != nil {
		return err
	}
	// The go command has marked wait as indirect.
	return d.edit(ctx, m, "-droprequire="+original.Replacement, "-require="+original.Replacement+"@"+now.requires[original.Replacement])
}

// runOnModule lets the go command change a module's go.mod and go.sum in the draft.
func (d *Draft) runOnModule(ctx context.Context, m *unit, subcommand string, args ...string) error {
	cmd, err := d.stage(m)
	if err != nil {
		return err
	}
	if _, err := cmd.run(ctx, subcommand, args...); err != nil {
		return err
	}
	for _, path := range []string{m.file, m.sumFile()} {
		data, err := os.ReadFile(d.staged(path))
		if err != nil {
			return err
		}
		d.Set(path, data)
	}
	return nil
}

// edit changes a unit in the draft by the flags of "go mod edit" or "go work edit".
func (d *Draft) edit(ctx context.Context, u *unit, flags ...string) error {
	if len(flags) == 0 {
		return nil
	}
	if !u.isWorkspace() {
		return d.runOnModule(ctx, u, "mod edit", flags...)
	}
	if err := os.WriteFile(d.staged(u.file), d.after[u.file], 0o600); err != nil {
		return err
	}
	data, err := goCommand{dir: u.dir, flags: flags}.run(ctx, "work edit", "-print", d.staged(u.file))
	d.Set(u.file, data)
	return err
}

// raiseGoLine lifts a workspace's go line to those of its modules. For any go
// line that has risen, it keeps the GODEBUG defaults of the old one.
func (d *Draft) raiseGoLine(ctx context.Context, u *unit) error {
	highest := u.goVersion
	for _, m := range d.modules() {
		now, err := d.drafted(m)
		if err != nil {
			return err
		}
		setsTheLine := m == u || u.isWorkspace() && u.linksTo(m)
		if setsTheLine && !now.olderThan(highest) {
			highest = now.goVersion
		}
	}
	if highest == u.goVersion {
		return nil
	}
	file := report.Place{File: d.relative(u.file)}
	old := version.Lang(u.goVersion)
	d.report.Note("%v: the go line rises from %s to %s", file, number(old), number(highest))
	if u.olderThan("go1.22") && !u.isWorkspace() {
		d.report.Warn(file, "from Go 1.22, each iteration of a for loop has its own variables: "+
			`"go build -gcflags=-d=loopvar=2 ./..." lists the loops that this changes`)
	}
	if u.olderThan("go1.24") && !u.isWorkspace() {
		d.report.Warn(file, `from Go 1.24, vet and "go test" reject a non-constant format string, as in fmt.Errorf(text): `+
			`"go vet -printf -fix ./..." mends such calls`)
	}
	if u.hasDefault || old == version.Lang(highest) {
		return d.edit(ctx, u, "-go="+number(highest))
	}
	d.report.Note(`%v: "godebug default=%s" keeps the old GODEBUG defaults, TLS settings among them; remove it when you have reviewed them`, file, old)
	if u.olderThan("go1.23") {
		d.report.Warn(file, "with the GODEBUG defaults of %s, synctest.Test panics: "+
			`to use it, put "//go:debug asynctimerchan=0" above the package line of a test file`, old)
	}
	return d.edit(ctx, u, "-go="+number(highest), "-godebug=default="+old)
}

// number returns a Go version as a go line spells it.
func number(goVersion string) string { return strings.TrimPrefix(goVersion, "go") }

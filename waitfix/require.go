package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"go/version"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
)

// A clone is the checkout of wait that -replace names. It is zero without that flag.
type clone struct {
	dir      string
	absolute bool // as the user wrote it
}

func openClone(dir, path string) (clone, error) {
	if path == "" {
		return clone{}, nil
	}
	c := clone{absolute(dir, path), filepath.IsAbs(path)}
	if u, err := readUnit(filepath.Join(c.dir, "go.mod")); err != nil || u.path != waitPath {
		return clone{}, fmt.Errorf("-replace: %s is not a clone of %s", c.dir, waitPath)
	}
	return c, nil
}

// from returns the clone's path as the go.mod in dir should spell it.
func (c clone) from(dir string) string {
	switch path := relative(dir, c.dir); {
	case c.absolute:
		return c.dir
	case modfile.IsDirectoryPath(path):
		return path
	default:
		return "./" + path
	}
}

// affected returns the modules whose code changes, and the units that depend on those.
func (d *draft) affected() (units []*unit) {
	for _, path := range d.changed() {
		if s := d.files[path]; s != nil && !slices.Contains(units, s.module) {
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

// require brings each go.mod, go.sum and go.work up to date.
func (d *draft) require(ctx context.Context, c clone, builds []*build, rep *report) error {
	units := d.affected()
	modules := slices.DeleteFunc(slices.Clone(units), (*unit).isWorkspace)
	// A module takes its versions from those it links to, and links can form a
	// cycle. A change crosses at least one link in each round.
	for range modules {
		previous := maps.Clone(d.after)
		for _, m := range modules {
			standsAlone := slices.ContainsFunc(builds, func(b *build) bool { return b.unit == m })
			if err := d.updateModule(ctx, m, c, standsAlone); err != nil {
				return err
			}
		}
		if maps.EqualFunc(previous, d.after, bytes.Equal) {
			break
		}
	}
	for _, u := range units {
		if err := d.raiseGoLine(ctx, u, rep); err != nil {
			return err
		}
	}
	return nil
}

func (d *draft) updateModule(ctx context.Context, m *unit, c clone, standsAlone bool) error {
	if !m.hasGoLine {
		// Otherwise the go command would write its own version.
		if err := d.edit(ctx, m, "mod edit", "-go="+m.goVersion[len("go"):]); err != nil {
			return err
		}
	}
	if c.dir != "" {
		if err := d.edit(ctx, m, "mod edit", "-replace="+waitPath+"="+c.from(m.dir)); err != nil {
			return err
		}
	}
	if standsAlone {
		return d.edit(ctx, m, "mod tidy")
	}
	// Tidying ignores the workspace, and would look for the module's neighbours on the network.
	if err := d.edit(ctx, m, "list", "-mod=mod", waitPath); err != nil {
		return err
	}
	now, err := d.current(m)
	if err != nil {
		return err
	}
	// The go command has marked wait as indirect.
	return d.edit(ctx, m, "mod edit", "-droprequire="+waitPath, "-require="+waitPath+"@"+now.requires[waitPath])
}

// edit lets the go command change a module's go.mod and go.sum in the draft.
func (d *draft) edit(ctx context.Context, m *unit, subcommand string, args ...string) error {
	tool, err := d.stage(m)
	if err != nil {
		return err
	}
	if _, err := tool.run(ctx, subcommand, args...); err != nil {
		return err
	}
	for _, path := range []string{m.file, m.sumFile()} {
		data, err := os.ReadFile(d.staged(path))
		if err != nil {
			return err
		}
		d.after[path] = savedLike(d.before[path], data)
	}
	return nil
}

// editWorkspace is like edit, for the lines of a go.work.
func (d *draft) editWorkspace(ctx context.Context, w *unit, flag string) error {
	if err := os.WriteFile(d.staged(w.file), d.after[w.file], 0o600); err != nil {
		return err
	}
	text, err := goTool{dir: w.dir}.run(ctx, "work edit", "-print", flag, d.staged(w.file))
	d.after[w.file] = savedLike(d.before[w.file], []byte(text))
	return err
}

// current returns u as the draft has it.
func (d *draft) current(u *unit) (*unit, error) { return parseUnit(u.file, d.after[u.file]) }

// raiseGoLine lifts a workspace's go line to those of its modules. For any go
// line that has risen, it keeps the GODEBUG defaults of the old one.
func (d *draft) raiseGoLine(ctx context.Context, u *unit, rep *report) error {
	edit := func(flag string) error {
		if u.isWorkspace() {
			return d.editWorkspace(ctx, u, flag)
		}
		return d.edit(ctx, u, "mod edit", flag)
	}
	highest := u.goVersion
	for _, m := range d.modules() {
		now, err := d.current(m)
		if err != nil {
			return err
		}
		if (m == u || u.isWorkspace() && u.linksTo(m)) && !now.olderThan(highest) {
			highest = now.goVersion
		}
	}
	if highest == u.goVersion {
		return nil
	}
	name, old := d.relative(u.file), version.Lang(u.goVersion)
	rep.note("%s: the go line rises from %s to %s", name, old[len("go"):], highest[len("go"):])
	if err := edit("-go=" + highest[len("go"):]); err != nil {
		return err
	}
	if u.olderThan("go1.22") && !u.isWorkspace() {
		rep.warn(place{file: name}, "from Go 1.22, each iteration of a for loop has its own variables: "+
			"\"go build -gcflags=-d=loopvar=2 ./...\" lists the loops that this changes")
	}
	if u.hasDefault || old == version.Lang(highest) {
		return nil
	}
	rep.note("%s: \"godebug default=%s\" keeps the old GODEBUG defaults, TLS settings among them; remove it when you have reviewed them", name, old)
	if u.olderThan("go1.23") {
		rep.warn(place{file: name}, "with the GODEBUG defaults of %s, synctest.Test panics: "+
			"to use it, put \"//go:debug asynctimerchan=0\" above the package line of a test file", old)
	}
	return edit("-godebug=default=" + old)
}

// versionsOf returns the version of each module that u requires, or that one of
// its builds takes a package from. An old go.mod does not list them all.
func versionsOf(u *unit, builds []*build) map[string]string {
	versions := maps.Clone(u.requires)
	for _, b := range builds {
		for _, p := range b.listed {
			if b.unit.file == u.file && p.Module.Version != "" {
				versions[p.Module.Path] = p.Module.Version
			}
		}
	}
	return versions
}

// check compiles the draft, and reports each version that has changed.
func (d *draft) check(ctx context.Context, builds []*build, rep *report) error {
	units, before := d.affected(), map[*unit]map[string]string{}
	for _, u := range units {
		before[u] = versionsOf(u, builds)
	}
	for _, b := range builds {
		if err := b.list(ctx, d, "-export"); err != nil {
			return fmt.Errorf("the result would not type-check for %v; move this code by hand, or leave its package out:\n%s", b, d.withRealNames(err.Error()))
		}
	}
	if err := d.fixFormats(ctx, builds, rep); err != nil {
		return err
	}
	for _, u := range units {
		now, err := d.current(u)
		if err != nil {
			return err
		}
		old, versions := before[u], versionsOf(now, builds)
		old["the toolchain line"], versions["the toolchain line"] = cmp.Or(u.toolchain, "none"), cmp.Or(now.toolchain, "none")
		reportVersions(rep, d.relative(u.file), old, versions)
	}
	return nil
}

func reportVersions(rep *report, name string, old, now map[string]string) {
	var added, dropped []string
	for _, path := range slices.Sorted(maps.Keys(now)) {
		if old[path] == "" {
			added = append(added, path+" "+now[path])
		} else if old[path] != now[path] {
			rep.note("%s: %s changes from %s to %s", name, path, old[path], now[path])
		}
	}
	for _, path := range slices.Sorted(maps.Keys(old)) {
		if now[path] == "" {
			dropped = append(dropped, path)
		}
	}
	if added != nil {
		rep.note("%s: adds %s", name, strings.Join(added, ", "))
	}
	if dropped != nil {
		rep.note("%s: drops %s", name, strings.Join(dropped, ", "))
	}
}

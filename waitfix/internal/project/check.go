package project

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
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
	return nil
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

package main

import (
	"bytes"
	"context"
	gobuild "go/build"
	"go/build/constraint"
	"io"
	"path/filepath"
	"slices"
	"strings"
)

// otherBuilds returns builds for the files of a module that the default one left out.
func (p *project) otherBuilds(ctx context.Context, m *unit) (builds []*build, err error) {
	var platforms []string
	for _, s := range p.sorted() {
		if s.module != m || s.loaded || s.header == nil || !p.reachesAnOriginal(s) {
			continue
		}
		if platforms == nil {
			if platforms, err = listPlatforms(ctx, m.dir); err != nil {
				return nil, err
			}
		}
		isScript := slices.Contains(tagsOf(s), "ignore") || s.header.Name.Name == "main" && slices.ContainsFunc(p.folders[filepath.Dir(s.path)], func(o *source) bool {
			return o.loaded && !strings.HasPrefix(o.header.Name.Name, "main")
		})
		if isScript {
			builds = append(builds, &build{module: m, script: true, patterns: []string{s.path}})
			continue
		}
		i := slices.IndexFunc(builds, func(b *build) bool { return !b.script && b.includes(s) })
		if i < 0 {
			b := buildFor(s, platforms)
			if b == nil {
				continue
			}
			i, builds = len(builds), append(builds, b)
		}
		p.addFolder(builds[i], filepath.Dir(s.path))
	}
	return builds, nil
}

// reachesAnOriginal reports whether an original is used by the package of s, or
// by a package of the project that it imports, directly or through others.
func (p *project) reachesAnOriginal(s *source) bool {
	seen := map[string]bool{}
	var reaches func(*source) bool
	reaches = func(s *source) bool {
		return s.importsAnOriginal() || slices.ContainsFunc(s.imports(), func(path string) bool {
			if seen[path] {
				return false
			}
			seen[path] = true
			return slices.ContainsFunc(p.folders[p.folderOf(path)], reaches)
		})
	}
	return slices.ContainsFunc(p.folders[filepath.Dir(s.path)], reaches)
}

// addFolder adds a package to b, with all that it imports from its module, so
// that b sees each declaration in its source.
func (p *project) addFolder(b *build, folder string) {
	sources := p.folders[folder]
	if len(sources) == 0 || sources[0].module != b.module || slices.Contains(b.patterns, folder) {
		return
	}
	b.patterns = append(b.patterns, folder)
	for _, s := range sources {
		if b.includes(s) {
			for _, path := range s.imports() {
				p.addFolder(b, p.folderOf(path))
			}
		}
	}
}

func (b *build) includes(s *source) bool {
	c := gobuild.Default
	c.GOOS, c.GOARCH, _ = strings.Cut(b.platform, "/")
	c.CgoEnabled, c.BuildTags = b.cgo, b.tags
	c.OpenFile = func(string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(s.data)), nil }
	ok, _ := c.MatchFile(filepath.Split(s.path))
	return ok
}

// listPlatforms returns the platforms of the go command, this machine's first.
func listPlatforms(ctx context.Context, dir string) ([]string, error) {
	all, err := goTool{dir: dir}.run(ctx, "tool dist list")
	// Some of those that sort first cannot be built without a C compiler for them.
	return slices.Concat([]string{gobuild.Default.GOOS + "/" + gobuild.Default.GOARCH, "linux/amd64", "darwin/arm64", "windows/amd64", "linux/arm64", "linux/386"}, strings.Fields(all)), err
}

// tagsOf returns the words in the build constraint of s.
func tagsOf(s *source) (tags []string) {
	for _, group := range s.header.Comments {
		for _, c := range group.List {
			if expr, err := constraint.Parse(c.Text); err == nil && c.Pos() < s.header.Package {
				expr.Eval(func(tag string) bool { tags = append(tags, tag); return false })
			}
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

// buildFor returns a build that includes s, or nil.
func buildFor(s *source, platforms []string) *build {
	custom := slices.DeleteFunc(tagsOf(s), func(tag string) bool {
		return strings.HasPrefix(tag, "go1.") || slices.Contains([]string{"unix", "cgo", "gc", "gccgo"}, tag) ||
			slices.ContainsFunc(platforms, func(p string) bool { return slices.Contains(strings.Split(p, "/"), tag) })
	})
	custom = custom[:min(len(custom), 10)]
	for _, platform := range platforms {
		for _, cgo := range []bool{platform == platforms[0] && gobuild.Default.CgoEnabled, false} {
			for subset := range 1 << len(custom) {
				b := &build{module: s.module, platform: platform, cgo: cgo}
				for i, tag := range custom {
					if subset&(1<<i) != 0 {
						b.tags = append(b.tags, tag)
					}
				}
				if b.includes(s) {
					return b
				}
			}
		}
	}
	return nil
}

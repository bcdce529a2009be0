package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"go/ast"
	gobuild "go/build"
	"go/build/constraint"
	"go/parser"
	"go/token"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

// A build is one configuration of the go command, and the packages that it sees.
// The first is the machine's own; the others bring in files that it leaves out.
type build struct {
	platform string // "GOOS/GOARCH"; "" for the first build
	cgo      bool
	tags     []string
	script   bool // patterns is one file, which is meant for "go run"
	patterns []string
	packages []*packages.Package
}

func (b *build) String() string {
	if b.platform == "" {
		return "the default build"
	}
	return strings.Join(append([]string{b.platform}, b.tags...), ", ")
}

// load type-checks b. edited has the files that differ from those on disk, and
// flags tell the go command the same.
func (b *build) load(ctx context.Context, m *module, edited map[string][]byte, flags ...string) error {
	config := &packages.Config{
		Context: ctx, Dir: m.root, Tests: !b.script, Mode: packages.LoadSyntax, BuildFlags: flags, Env: append(os.Environ(), "GOWORK=off"),
		// Config.Overlay would have every dependency type-checked from its source.
		ParseFile: func(fset *token.FileSet, path string, data []byte) (*ast.File, error) {
			if text, ok := edited[path]; ok {
				data = text
			}
			return parser.ParseFile(fset, path, data, parser.SkipObjectResolution|parser.ParseComments)
		},
	}
	if goos, goarch, ok := strings.Cut(b.platform, "/"); ok {
		config.Env = append(config.Env, "GOOS="+goos, "GOARCH="+goarch, "CGO_ENABLED="+map[bool]string{false: "0", true: "1"}[b.cgo])
		config.BuildFlags = append(slices.Clone(flags), "-tags="+strings.Join(b.tags, ","))
	}
	var err error
	if b.packages, err = packages.Load(config, b.patterns...); err != nil {
		return err
	}
	// The compiler's errors repeat the type checker's, in a worse form.
	var typeErrors, others []string
	packages.Visit(b.packages, nil, func(p *packages.Package) {
		for _, e := range p.Errors {
			text := strings.ReplaceAll(strings.TrimPrefix(e.Error(), "-: "), m.root+string(filepath.Separator), "")
			if e.Kind == packages.ListError && strings.HasPrefix(e.Msg, "# ") {
				others = append(others, text)
			} else if !slices.Contains(typeErrors, text) {
				typeErrors = append(typeErrors, text)
			}
		}
	})
	if len(typeErrors) == 0 {
		typeErrors = others
	}
	if len(typeErrors) > 0 {
		return errors.New("\t" + strings.Join(typeErrors[:min(len(typeErrors), 5)], "\n\t"))
	}
	return nil
}

// eachFile calls f once for each of the module's files in b.
func (b *build) eachFile(m *module, f func(*packages.Package, *ast.File, *source)) {
	seen := map[*source]bool{}
	for _, p := range b.packages {
		for _, file := range p.Syntax {
			// cgo's output names the file that it was made from.
			s := cmp.Or(m.files[p.Fset.File(file.FileStart).Name()], m.files[p.Fset.Position(file.Package).Filename])
			if s != nil && !seen[s] {
				seen[s] = true
				f(p, file, s)
			}
		}
	}
}

// load returns the builds that cover the files which the move may touch or break.
func (m *module) load(ctx context.Context, rep *report) ([]*build, error) {
	first := &build{patterns: []string{"./..."}}
	if err := first.load(ctx, m, nil); err != nil {
		return nil, fmt.Errorf("the module does not type-check:\n%w", err)
	}
	markLoaded := func(p *packages.Package, _ *ast.File, s *source) {
		s.loaded = true
		for _, name := range p.Types.Scope().Names() {
			s.pkgNames[name] = true
		}
	}
	first.eachFile(m, markLoaded)
	others, err := m.otherBuilds(ctx)
	builds := []*build{first}
	for _, b := range others {
		if err := b.load(ctx, m, nil); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if err != nil {
			rep.note("the module did not type-check for %v, so that build is unchecked:\n%v", b, err)
			continue
		}
		b.eachFile(m, markLoaded)
		builds = append(builds, b)
	}
	for _, s := range m.sorted() {
		if !s.loaded && s.selected && s.importsAnOriginal() {
			rep.warn(place{s.name, 1}, "this file is in no build that type-checks, so it is left as it is: move it by hand")
		}
	}
	for _, dir := range m.nested {
		rep.note("%s is a module of its own: run waitfix there too", dir)
	}
	return builds, err
}

func (m *module) sorted() []*source {
	return slices.SortedFunc(maps.Values(m.files), func(a, b *source) int { return cmp.Compare(a.name, b.name) })
}

// otherBuilds returns builds for the files that the first left out.
func (m *module) otherBuilds(ctx context.Context) (builds []*build, err error) {
	folders := map[string][]*source{}
	for _, s := range m.sorted() {
		folders[filepath.Dir(s.path)] = append(folders[filepath.Dir(s.path)], s)
	}
	var platforms []string
	for _, s := range m.sorted() {
		if s.loaded || s.header == nil || !m.nearAnOriginal(s, folders) {
			continue
		}
		if platforms == nil {
			if platforms, err = listPlatforms(ctx, m.root); err != nil {
				return nil, err
			}
		}
		isScript := slices.Contains(tagsOf(s), "ignore") || s.header.Name.Name == "main" && slices.ContainsFunc(folders[filepath.Dir(s.path)], func(o *source) bool {
			return o.loaded && !strings.HasPrefix(o.header.Name.Name, "main")
		})
		if isScript {
			builds = append(builds, &build{script: true, patterns: []string{s.path}})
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
		m.addFolder(builds[i], filepath.Dir(s.path), folders)
	}
	return builds, nil
}

// folderOf returns the folder that an import path would have in the module.
func (m *module) folderOf(path string) string {
	if rest, ok := strings.CutPrefix(path+"/", m.path+"/"); ok {
		return filepath.Join(m.root, rest)
	}
	return ""
}

// nearAnOriginal reports whether the package of s, or one that it imports from
// the module, uses an original.
func (m *module) nearAnOriginal(s *source, folders map[string][]*source) bool {
	uses := func(folder string) bool { return slices.ContainsFunc(folders[folder], (*source).importsAnOriginal) }
	return uses(filepath.Dir(s.path)) || slices.ContainsFunc(s.imports(), func(path string) bool { return uses(m.folderOf(path)) })
}

// addFolder adds a package to b, with all that it imports from the module, so
// that b sees each declaration in its source.
func (m *module) addFolder(b *build, folder string, folders map[string][]*source) {
	if len(folders[folder]) == 0 || slices.Contains(b.patterns, folder) {
		return
	}
	b.patterns = append(b.patterns, folder)
	for _, s := range folders[folder] {
		if b.includes(s) {
			for _, path := range s.imports() {
				m.addFolder(b, m.folderOf(path), folders)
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
	all, err := goCommand(ctx, dir, "tool", "dist", "list")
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
				b := &build{platform: platform, cgo: cgo}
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

package project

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

// A target is a platform and build tags. The zero target is the machine's own.
type target struct {
	platform string // "GOOS/GOARCH"
	cgo      bool
	tags     []string
}

func (t target) String() string {
	if t.platform == "" {
		return "the default build"
	}
	return strings.Join(append([]string{t.platform}, t.tags...), ", ")
}

// configure returns cmd, set to build for t.
func (t target) configure(cmd goCommand) goCommand {
	goos, goarch, ok := strings.Cut(t.platform, "/")
	if !ok {
		return cmd
	}
	cgo := "CGO_ENABLED=0"
	if t.cgo {
		cgo = "CGO_ENABLED=1"
	}
	cmd.env = append(cmd.env, "GOOS="+goos, "GOARCH="+goarch, cgo)
	cmd.flags = append(cmd.flags, "-tags="+strings.Join(t.tags, ","))
	return cmd
}

func (t target) includes(s *Source) bool {
	c := gobuild.Default
	c.GOOS, c.GOARCH, _ = strings.Cut(t.platform, "/")
	c.CgoEnabled = t.cgo
	c.BuildTags = t.tags
	c.OpenFile = func(string) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(s.Data)), nil }
	ok, _ := c.MatchFile(filepath.Split(s.Path))
	return ok
}

// otherBuilds returns builds for the files that the default builds have left out.
func (d *Draft) otherBuilds(ctx context.Context) (builds []*build, err error) {
	known, err := goCommand{dir: d.root}.run(ctx, "tool dist list")
	if err != nil {
		return nil, err
	}
	// The common platforms come first, since some of the others need a C compiler of their own.
	host := gobuild.Default.GOOS + "/" + gobuild.Default.GOARCH
	platforms := []string{host, "linux/amd64", "darwin/arm64", "windows/amd64", "linux/arm64", "linux/386"}
	platforms = append(platforms, strings.Fields(string(known))...)

	leftOut := slices.DeleteFunc(d.sortedSources(), func(s *Source) bool {
		return s.loaded || s.header == nil || slices.Contains(tagsOf(s), "ignore")
	})
	for _, base := range d.builds {
		var variants []*build
		for _, s := range leftOut {
			if s.module != base.module {
				continue
			}
			folder := filepath.Dir(s.Path)
			if i := slices.IndexFunc(variants, func(b *build) bool { return b.target.includes(s) }); i >= 0 {
				variants[i].patterns = append(variants[i].patterns, folder)
			} else if t, ok := targetFor(s, platforms); ok {
				variants = append(variants, &build{module: base.module, unit: base.unit, target: t, patterns: []string{folder}})
			}
		}
		builds = append(builds, variants...)
	}
	return builds, nil
}

// tagsOf returns the words in the build constraint of s.
func tagsOf(s *Source) (tags []string) {
	for _, group := range s.header.Comments {
		for _, comment := range group.List {
			if expr, err := constraint.Parse(comment.Text); err == nil && comment.Pos() < s.header.Package {
				expr.Eval(func(tag string) bool {
					tags = append(tags, tag)
					return false
				})
			}
		}
	}
	slices.Sort(tags)
	return slices.Compact(tags)
}

// targetFor returns a target that includes s, on the earliest platform that can.
func targetFor(s *Source, platforms []string) (target, bool) {
	predefined := append(strings.Split(strings.Join(platforms, "/"), "/"), "unix", "cgo", "gc", "gccgo")
	custom := slices.DeleteFunc(tagsOf(s), func(tag string) bool {
		return strings.HasPrefix(tag, "go1.") || slices.Contains(predefined, tag)
	})
	const maxTags = 10 // every subset of them is tried
	subsets := [][]string{nil}
	for _, tag := range custom[:min(len(custom), maxTags)] {
		for _, subset := range subsets {
			subsets = append(subsets, append(slices.Clone(subset), tag))
		}
	}
	for _, platform := range platforms {
		canUseCgo := platform == platforms[0] && gobuild.Default.CgoEnabled
		for _, cgo := range []bool{canUseCgo, false} {
			for _, tags := range subsets {
				if t := (target{platform, cgo, tags}); t.includes(s) {
					return t, true
				}
			}
		}
	}
	return target{}, false
}

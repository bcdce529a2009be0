package main

import (
	"fmt"
	"go/ast"
	"go/format"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
)

// A converter is a function that waitfix adds to a package, in a file of its
// own, so that a check for one of Terraform's error types accepts wait's too.
// The types have the same fields, so the check gets the very same value.
type converter struct {
	name, file string
	needs      *converter
	text       string // with verbs for the package's name, wait's path and the original's path
}

var convertOne = &converter{name: "asSDKError", file: "sdkerror", text: `package %s

import (
	%q
	sdk %q
)

// asSDKError returns err, or the SDK's error of the same name if err is one of
// wait's. Some code still uses the SDK's errors, so a check has to accept both.
func asSDKError(err error) error {
	switch err := err.(type) {
	case *wait.NotFoundError:
		return (*sdk.NotFoundError)(err)
	case *wait.TimeoutError:
		return (*sdk.TimeoutError)(err)
	case *wait.UnexpectedStateError:
		return (*sdk.UnexpectedStateError)(err)
	}
	return err
}
`}

var convertAll = &converter{name: "withSDKErrors", file: "sdkerrors", needs: convertOne, text: `package %s

import (
	"errors"

	%q
	sdk %q
)

// withSDKErrors returns an error in which errors.As finds the SDK's error types,
// whether err wraps those or their namesakes in wait.
func withSDKErrors(err error) error {
	return errors.Join(
		outerSDKError[*wait.NotFoundError, *sdk.NotFoundError](err),
		outerSDKError[*wait.TimeoutError, *sdk.TimeoutError](err),
		outerSDKError[*wait.UnexpectedStateError, *sdk.UnexpectedStateError](err),
	)
}

// outerSDKError returns the outermost error in err that has either type, as an S, or nil.
func outerSDKError[W, S error](err error) error {
	var w W
	var s S
	hasW, hasS := errors.As(err, &w), errors.As(err, &s)
	switch {
	case hasW && (!hasS || errors.Is(w, s)):
		return asSDKError(w)
	case hasS:
		return s
	}
	return nil
}
`}

const converterPrefix = "waitfix_"

func (f *file) isConverterFile() bool {
	return strings.HasPrefix(filepath.Base(f.path), converterPrefix)
}

// add puts c in the package of f, unless it is there. It goes in a test file
// as long as only tests need it.
func (c *converter) add(f *file, original string) {
	base := filepath.Join(filepath.Dir(f.path), converterPrefix+c.file)
	paths := []string{base + ".go"} // where f would see it; the last is where it goes
	switch {
	case strings.HasSuffix(f.header.Name.Name, "_test"):
		paths = []string{base + "_external_test.go"}
	case f.isTest():
		paths = append(paths, base+"_test.go")
	default:
		if f.draft.before[base+"_test.go"] == nil {
			delete(f.draft.after, base+"_test.go")
		}
	}
	if !slices.ContainsFunc(paths, func(path string) bool { return f.draft.after[path] != nil }) {
		text, _ := format.Source(fmt.Appendf(nil, c.text, f.header.Name.Name, waitPath, original)) // which sorts the imports; it always parses
		f.draft.after[paths[len(paths)-1]] = savedLike(f.data, text)
		f.report.note("%s: added %s, so that the checks there accept the errors of both the SDK and wait", f.draft.relative(filepath.Dir(f.path)), c.name)
	}
	if c.needs != nil {
		c.needs.add(f, original)
	}
}

// convertError returns the edit that passes err through c, for a check of the
// type original. It returns nil if that would not compile.
func (f *file) convertError(err ast.Expr, original *types.TypeName, c *converter) func() {
	if lastName(err) == c.name {
		return func() {} // an earlier run has done it
	}
	if f.build.script || !types.Identical(f.info.TypeOf(err), errorType) {
		return nil
	}
	// One package's converters serve one original.
	dir := filepath.Dir(f.path)
	if f.converted[dir] == "" {
		f.converted[dir] = pathOf(original)
	}
	taken := []string{"sdk", "wait", "errors"}
	if f.converted[dir] != pathOf(original) || slices.ContainsFunc(taken, func(name string) bool { return f.pkgNames[name] }) {
		return nil
	}
	return func() {
		f.wrap(err, c.name+"(", ")")
		c.add(f, pathOf(original))
	}
}

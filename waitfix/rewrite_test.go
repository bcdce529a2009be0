package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each case is a package of its own that shares a type with a dependency. That type stays, and the rest moves.
func TestWhatIsSharedWithADependency(t *testing.T) {
	cases := []struct{ name, code string }{
		{"argument", "func f(b wait.Backoff) { dep.All(b); wait.ExponentialBackoff(b, nil) }"},
		{"field", "func f(b *wait.Backoff) { _ = dep.Options{Backoff: b} }"},
		{"slice", "func f(bs []wait.Backoff) { dep.All(append(bs, bs[0])...) }"},
		{"several results", "func f() (wait.Backoff, error) { return dep.Load() }"},
		{"function type", "func f(c wait.ConditionFunc) { dep.Until(c); wait.Poll(1, 1, c) }"},
		{"channel", "func f(c chan wait.Backoff, o dep.Options) { c <- *o.Backoff }"},
		{"map key", "func f(b wait.Backoff, o dep.Options) { _ = map[wait.Backoff]int{b: 1}[*o.Backoff] }"},
		{"interface method", "type p struct{}\n\nfunc (p) Pace() wait.Backoff { return wait.Backoff{} }\n\nvar _ dep.Pacer = p{}"},
		{"alias", "type b = wait.Backoff\n\nvar _ func(...b) = dep.All"},
		{"through an interface", "func f(o dep.Options) bool { return any(*o.Backoff) == any(wait.Backoff{}) }"},
		{"generic function", "func id[T any](v T) T { return v }\n\nfunc f(o dep.Options) { wait.ExponentialBackoff(id(*o.Backoff), nil) }"},
		{"name of the import is taken", "func f(kwait int) { dep.All(wait.Backoff{}) }"},
		{"name that wait lacks", "func f() { wait.WaitFor(); dep.All() }"},
		{"StateChangeConf", "var c = &retry.StateChangeConf{}\n\nfunc f() { dep.Await(c) }"},
		{"RetryFunc", "var _ = dep.Retry(func() *retry.RetryError { return retry.RetryableError(nil) })"},
		{"StateRefreshFunc", "func f(r retry.StateRefreshFunc, c *retry.StateChangeConf) { dep.Await(c); c.Refresh = r }"},
	}
	// This moves in every file, so what stays of Kubernetes' shows by its new name.
	const moves = "\n\nvar _ = wait.Jitter(1, 1)\n"
	f := stubbed(t, "-- _k8s/pkg/util/wait/poll.go --\npackage wait\n\nfunc Poll(_, _ int, _ ConditionFunc) error { return nil }\n")
	for i, c := range cases {
		imports := k8s + "\n"
		if strings.Contains(c.code, "retry.") {
			imports = sdk + "\n" + imports
		}
		f.write(fmt.Sprint("p", i, "/p.go"), "package p\n\nimport (\n\"example.com/dep\"\n"+imports+")\n\n"+c.code+moves)
	}

	report := f.migrate()

	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			kept := "kwait."
			if strings.Contains(c.code, "kwait") {
				kept = "kwait2."
			}
			text := f.read(fmt.Sprint("p", i, "/p.go"))
			assert.Contains(t, text, strings.ReplaceAll(c.code, "wait.", kept)+moves)
			assert.Contains(t, text, lib)
			assert.Contains(t, report, fmt.Sprint("p", i, "/p.go:"))
		})
	}
	assert.Contains(t, report, "left: Backoff: its package shares a type with example.com/dep, which keeps the original")
	assert.Contains(t, report, "left: WaitFor: wait has no WaitFor")
}

func TestWhatHoldsNoTypeBack(t *testing.T) {
	f := stubbed(t, `-- a/a.go --
package a

import (
	"sync/atomic"

	"example.com/dep"
	`+k8s+`
)

var current atomic.Pointer[wait.Backoff]

func f() error {
	dep.Until(nil)
	return wait.ExponentialBackoff(*current.Load(), func() (bool, error) { return true, nil })
}
-- b/b.go --
package b

import (
	"example.com/dep"
	`+k8s+`
)

func f() { dep.All(wait.Backoff{}) }
`)

	f.migrate()

	assert.NotContains(t, f.read("a/a.go"), k8s)
	assert.Contains(t, f.read("b/b.go"), k8s)
}

// The classes do not foresee these, so the compiler has to.
func TestWhatWouldNotCompileIsRefused(t *testing.T) {
	t.Run("a literal without field names", func(t *testing.T) {
		f := stubbed(t, "-- a.go --\npackage m\n\nimport "+sdk+"\n\nvar _ = retry.StateChangeConf{1, nil, nil, nil, 2, 3, 4, 5, 6}\n")
		assert.Contains(t, f.refuse(), "a.go:5:")
	})
	t.Run("a method for the interface of a third package", func(t *testing.T) {
		f := stubbed(t, "-- a/a.go --\npackage a\n\nimport "+k8s+"\n\ntype P struct{}\n\nfunc (P) Pace() (b wait.Backoff) { return b }\n"+
			"-- b.go --\npackage m\n\nimport (\n\t\"example.com/dep\"\n\t\"example.com/m/a\"\n)\n\nvar _ dep.Pacer = a.P{}\n")
		assert.Contains(t, f.refuse(), "b.go:8:")
	})
}

// Each case is code in the module, while a dependency keeps the errors. It holds the wait back if it may compare two of them.
func TestWhatCountsAsAComparison(t *testing.T) {
	cases := []struct {
		name     string
		code     string
		compares bool
	}{
		{name: "arrays", code: "_ = [1]error{a} != [1]error{b}", compares: true},
		{name: "keys of type any", code: "m := map[any]int{}; m[a] = m[b]", compares: true},
		{name: "keys of a literal", code: "_ = map[error]int{a: 1, b: 2}", compares: true},
		{name: "a comparable type argument", code: "_ = new(set[error])", compares: true},
		{name: "an inferred one", code: "_ = slices.Compact([]error{a, b})", compares: true},
		{name: "fields, by reflection", code: "_ = reflect.DeepEqual(node{err: a}, node{err: b})", compares: true},
		{name: "a variable that is assigned to", code: "errMine = a; _ = errMine == b", compares: true},
		{name: "a sentinel", code: "_ = errors.Is(a, errMine) || errors.Is(a, io.EOF) || a == errMine"},
		{name: "a switch on sentinels", code: "switch a {\ncase nil, io.EOF:\n}"},
		{name: "a context's error", code: "_ = errors.Is(a, context.TODO().Err())"},
		{name: "joined", code: "_ = errors.Join(a, b)"},
		{name: "collected", code: "_ = append(slices.Clone([]error{a}), b)"},
		{name: "pointers", code: "_ = &a == &b"},
		{name: "values of a map", code: "_ = map[int]error{1: a, 2: b}[1]"},
	}
	const module = `-- a.go --
package m

import (
	"context"
	"errors"
	"io"
	"reflect"
	"slices"

	"example.com/dep"
	"k8s.io/apimachinery/pkg/util/wait"
)

var _ = []any{context.TODO, io.EOF, reflect.DeepEqual, slices.Clone[[]int], dep.Find, wait.ExponentialBackoff}

var errMine = errors.New("mine")

type set[T comparable] map[T]bool

type node struct {
	children []node
	err      error
}

func f(a, b error) {
`
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := stubbed(t, module+c.code+"\n}\n")

			status, diff, report := f.run("-diff")

			require.Zero(t, status, report)
			if c.compares {
				assert.Empty(t, diff)
				assert.Contains(t, report, "a.go:26 may tell them from wait's")
			} else {
				assert.Contains(t, report, "1 file to move, 0 sites left")
			}
		})
	}
}

// Each case is code in a dependency. It holds the module's wait back if it may tell the two kinds of error apart.
func TestWhatCountsAsACheck(t *testing.T) {
	cases := []struct {
		name    string
		code    string
		isCheck bool
	}{
		{name: "comparison", code: "_ = err == wait.ErrWaitTimeout", isCheck: true},
		{name: "comparison with a new error", code: "_ = err == wait.ErrorInterrupted(nil)", isCheck: true},
		{name: "case", code: "switch err {\ncase wait.ErrWaitTimeout:\n}", isCheck: true},
		{name: "variable", code: "err = wait.ErrWaitTimeout", isCheck: true},
		{name: "first argument of Is", code: "Is(wait.ErrWaitTimeout, err)", isCheck: true},
		{name: "any other call", code: "Match(err, wait.ErrWaitTimeout)", isCheck: true},
		{name: "target of Is", code: "Is(err, wait.ErrWaitTimeout)"},
		{name: "Interrupted", code: "wait.Interrupted(wait.ErrWaitTimeout)"},
		{name: "returned", code: "return wait.ErrorInterrupted(err)"},
		{name: "wrapped", code: "Wrap(wait.ErrWaitTimeout)"},
		{name: "text", code: "_ = wait.ErrWaitTimeout.Error()"},
	}
	const module = `-- _k8s/pkg/util/wait/error.go --
package wait

func ErrorInterrupted(err error) error { return err }
func Interrupted(error) bool           { return false }
-- a.go --
package m

import (
	_ "example.com/dep/check"
	"k8s.io/apimachinery/pkg/util/wait"
)

var _ = wait.ExponentialBackoff(wait.Backoff{}, nil)
-- _dep/check/check.go --
package check

import "k8s.io/apimachinery/pkg/util/wait"

var Is, Match, Wrap func(...error)

func f(err error) error {
`
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			f := stubbed(t, module+c.code+"\nreturn nil\n}\n")

			status, diff, report := f.run("-diff")

			require.Zero(t, status, report)
			if c.isCheck {
				assert.Empty(t, diff)
				assert.Contains(t, report, "may tell them from wait's")
			} else {
				assert.Contains(t, report, "1 file to move, 0 sites left")
			}
		})
	}
}

func TestANameThatIsTaken(t *testing.T) {
	f := stubbed(t, "-- a.go --\npackage m\n\nimport "+sdk+"\n\nvar _ retry.RetryFunc\n"+
		"-- b_test.go --\npackage m\n\nfunc wait() {}\n"+
		"-- half/half.go --\npackage m\n\nimport (\n\tw "+lib+"\n\t"+k8s+"\n)\n\nvar _, _ = w.Sleep, wait.Jitter\n")
	f.write("go.mod", f.read("go.mod")+"require "+original.Replacement+" v0.0.0\n")
	f.goCommand("mod", "edit", "-replace", original.Replacement+"="+clone(t))
	f.goCommand("mod", "tidy")

	f.migrate()

	assert.Equal(t, "package m\n\nimport retry "+lib+"\n\nvar _ retry.RetryFunc\n", f.read("a.go"))
	assert.Equal(t, "package m\n\nimport (\n\tw "+lib+"\n)\n\nvar _, _ = w.Sleep, w.Jitter\n", f.read("half/half.go"))
}

func TestOnlyTheNamedPackagesChange(t *testing.T) {
	user := "package b\n\nimport (\n\"example.com/m/a\"\n" + k8s + "\n)\n\nvar _ wait.Backoff = a.Used\n"
	f := stubbed(t, "-- a/a.go --\npackage a\n\nimport "+k8s+"\n\nvar Used = wait.Backoff{}\n\nvar _ = wait.Jitter\n-- b/b.go --\n"+user)

	report := f.migrate("./a/...")

	assert.Contains(t, f.read("a/a.go"), "var Used = kwait.Backoff{}\n\nvar _ = wait.Jitter")
	assert.Contains(t, report, "left: Backoff: a package that was not named uses it, in b/b.go: run waitfix on all packages to move it")
	assert.Equal(t, user, f.read("b/b.go"))
}

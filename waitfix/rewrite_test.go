package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Each case is a package of its own, and a line of it before and after.
func TestWhatCrossesToADependency(t *testing.T) {
	cases := []struct{ name, before, after string }{
		{
			name:   "value that no wait gets",
			before: "func f(b wait.Backoff) { dep.All(b) }",
			after:  "func f(b kwait.Backoff) { dep.All(b) }",
		},
		{
			name:   "pointer",
			before: "func f(b *wait.Backoff) { _ = dep.Options{Backoff: b}; await(*b) }",
			after:  "dep.Options{Backoff: (*kwait.Backoff)(b)}",
		},
		{
			name:   "value and literal",
			before: "func f(b wait.Backoff) { dep.All(b, wait.Backoff{}); await(b) }",
			after:  "dep.All(kwait.Backoff(b), kwait.Backoff{})",
		},
		{
			name:   "slice",
			before: "func f(bs []wait.Backoff) { dep.All(append(bs, bs[0])...) }",
			after:  "func f(bs []kwait.Backoff) { dep.All(append(bs, bs[0])...) }",
		},
		{
			name:   "several results",
			before: "func f() (wait.Backoff, error) { return dep.Load() }",
			after:  "func f() (kwait.Backoff, error) { return dep.Load() }",
		},
		{
			name:   "function type",
			before: "func f(c wait.ConditionFunc) { dep.Until(c); wait.ExponentialBackoff(wait.Backoff{}, c) }",
			after:  "dep.Until(kwait.ConditionFunc(c))",
		},
		{
			name:   "channel",
			before: "func f(c chan wait.Backoff, o dep.Options) { c <- *o.Backoff; await(<-c) }",
			after:  "c <- wait.Backoff(*o.Backoff)",
		},
		{
			name:   "map literal",
			before: "func f(o dep.Options) { await(*map[string]*wait.Backoff{\"\": o.Backoff, \"a\": {}}[\"\"]) }",
			after:  "{\"\": (*wait.Backoff)(o.Backoff), \"a\": {}}",
		},
		{
			name:   "map key",
			before: "func f(b wait.Backoff, o dep.Options) { _ = map[wait.Backoff]int{b: 1}[*o.Backoff]; await(b) }",
			after:  "{b: 1}[wait.Backoff(*o.Backoff)]",
		},
		{
			name:   "interface method",
			before: "type p struct{}\n\nfunc (p) Pace() wait.Backoff { return wait.Backoff{} }\n\nvar _ dep.Pacer = p{}",
			after:  "func (p) Pace() kwait.Backoff { return kwait.Backoff{} }",
		},
		{
			name:   "alias",
			before: "type b = wait.Backoff\n\nvar _ func(...b) = dep.All",
			after:  "type b = kwait.Backoff",
		},
		{
			name:   "switch",
			before: "func f(b *wait.Backoff, o dep.Options) {\nswitch b {\ncase o.Backoff:\nawait(*b)\n}\n}",
			after:  "case (*wait.Backoff)(o.Backoff):",
		},
		{
			name:   "type switch",
			before: "func f(v any) {\nswitch b := v.(type) {\ncase wait.Backoff:\ndep.All(b)\nawait(b)\n}\n}",
			after:  "dep.All(kwait.Backoff(b))",
		},
		{
			name:   "range over a function",
			before: "func f(all func(func(wait.Backoff) bool)) {\nfor b := range all {\ndep.All(b)\nawait(b)\n}\n}",
			after:  "dep.All(kwait.Backoff(b))",
		},
		{
			name:   "generic function",
			before: "func id[T any](v T) T { return v }\n\nfunc f(o dep.Options) { await(id(*o.Backoff)) }",
			after:  "await(wait.Backoff(id(*o.Backoff)))",
		},
		{
			name:   "named pointer",
			before: "type c struct{ b wait.Backoff }\n\ntype p *c\n\nfunc f(p p) { dep.All(p.b); await(p.b) }",
			after:  "dep.All(kwait.Backoff(p.b))",
		},
		{
			name:   "name of the import is taken",
			before: "func f(b wait.Backoff, kwait int) { dep.All(b); await(b) }",
			after:  "dep.All(kwait2.Backoff(b))",
		},
		{
			name:   "name that wait lacks",
			before: "func f() { wait.WaitFor(); dep.All() }",
			after:  "kwait.WaitFor()",
		},
		{
			name:   "StateChangeConf",
			before: "var c = &retry.StateChangeConf{}\n\nfunc f() { dep.Await(c) }",
			after:  "var c = &retry.StateChangeConf{}",
		},
		{
			name:   "RetryFunc",
			before: "var _ = dep.Retry(func() *retry.RetryError { return retry.RetryableError(nil) })",
			after:  "func() *retry.RetryError { return retry.RetryableError(nil) }",
		},
		{
			name:   "StateRefreshFunc",
			before: "func f(r retry.StateRefreshFunc, c *retry.StateChangeConf) { dep.Await(c); c.Refresh = r; _ = retry.StateChangeConf{Refresh: r} }",
			after:  "c.Refresh = retry.StateRefreshFunc(r)",
		},
		{
			name:   "literal without field names",
			before: "var _, _ = retry.StateChangeConf{1, nil, nil, nil, 2, 3, 4, 5, 6}, dep.All",
			after:  "retry.StateChangeConf{1, nil, nil, nil, 2, 3, 4, 5, 6}",
		},
		{
			name:   "defined type",
			before: "type mine retry.StateChangeConf\n\nvar _, _ = retry.StateChangeConf(mine{}), dep.All",
			after:  "wait.StateChangeConf(mine{})",
		},
	}
	// This wait moves in every file, so what stays shows by its name.
	const await = "\n\nfunc await(b wait.Backoff) { wait.ExponentialBackoff(b, nil) }\n"
	f := stubbed(t, "")
	for i, c := range cases {
		imports := k8s + "\n"
		if strings.Contains(c.before, "retry.") {
			imports = sdk + "\n" + imports
		}
		f.write(fmt.Sprint("p", i, "/p.go"), "package p\n\nimport (\n\"example.com/dep\"\n"+imports+")\n\n"+c.before+await)
	}

	report := f.migrate()

	for i, c := range cases {
		t.Run(c.name, func(t *testing.T) { assert.Contains(t, f.read(fmt.Sprint("p", i, "/p.go")), c.after) })
	}
	assert.Contains(t, report, "left: WaitFor: wait has no WaitFor")
	assert.Contains(t, report, "so name the fields at p21/p.go:9")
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
		{name: "first argument of ErrorIs", code: "ErrorIs(nil, wait.ErrWaitTimeout, err)", isCheck: true},
		{name: "target of Is", code: "Is(err, wait.ErrWaitTimeout)"},
		{name: "target of ErrorIs", code: "ErrorIs(nil, err, wait.ErrWaitTimeout)"},
		{name: "target of MatchError", code: "MatchError(wait.ErrWaitTimeout)"},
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

var Is, ErrorIs, MatchError, Wrap func(...error)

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
	f := stubbed(t, "-- a/a.go --\npackage a\n\nimport "+k8s+"\n\nvar Used, unused = wait.Backoff{}, wait.Backoff{}\n\nvar _ = wait.Jitter\n-- b/b.go --\n"+user)

	f.migrate("./a/...")

	assert.Contains(t, f.read("a/a.go"), "kwait.Backoff{}, wait.Backoff{}")
	assert.Equal(t, user, f.read("b/b.go"))
}

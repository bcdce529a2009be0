// Waitfix moves a module from k8s.io/apimachinery/pkg/util/wait and the
// Terraform plugin SDK's helper/retry, which it calls the originals, to
// github.com/wait/wait.
//
// Usage, in the module:
//
//	waitfix [-diff] [-replace DIR] [packages]
//
// It rewrites the imports, in tests and behind build tags too. It leaves a type
// that a package shares with code that keeps the original, and a wait whose
// errors a check could come to miss.
// It updates go.mod, go.sum, go.work and vendor, and warns where behaviour will
// differ. Modules of one repository that a replace line or a workspace ties
// together move together. If packages are named, only those move.
//
// It compiles the result before it writes anything. If a step fails, it exits
// with status 1 and leaves every file as it was. Otherwise it prints a report of
// what behaves differently. A second run changes nothing. The rules and limits
// are in docs/waitfix.md in the repository.
//
// The flags are:
//
//	-diff
//		Print the changes as a unified diff, and write nothing.
//	-replace DIR
//		Point go.mod at the clone of wait in DIR.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/wait/wait/waitfix/internal/project"
	"github.com/wait/wait/waitfix/internal/report"
	"github.com/wait/wait/waitfix/internal/rewrite"
)

func main() {
	// Each of these would end the process halfway through writing. Under nohup, SIGHUP stays ignored.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGPIPE}
	ctx, stop := signal.NotifyContext(context.Background(), slices.DeleteFunc(signals, signal.Ignored)...)
	status := run(ctx, ".", os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

// A command is one run of waitfix.
type command struct {
	dir      string
	diff     bool
	replace  string
	patterns []string
	stdout   io.Writer
	stderr   io.Writer
}

// run runs waitfix in dir, and returns the exit status.
func run(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) int {
	c := command{dir: dir, stdout: stdout, stderr: stderr}
	flags := flag.NewFlagSet("waitfix", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.BoolVar(&c.diff, "diff", false, "print the changes as a unified diff, and write nothing")
	flags.StringVar(&c.replace, "replace", "", "point go.mod at the clone of wait in `DIR`")
	flags.Usage = func() {
		say(stderr, "usage: waitfix [-diff] [-replace DIR] [packages]")
		say(stderr, "Moves a module from Kubernetes' util/wait and Terraform's helper/retry to wait.")
		say(stderr, "It exits with 0 after a report of what differs, or with 1 and no file changed.")
		flags.PrintDefaults()
	}
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	c.patterns = flags.Args()

	err := c.migrate(ctx)
	if err == nil {
		return 0
	}
	if errors.Is(err, project.ErrNotRestored) {
		say(stderr, "waitfix: %v", err)
		return 1
	}
	if ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	say(stderr, "waitfix: %v\nwaitfix: no file was changed", err)
	return 1
}

func (c command) migrate(ctx context.Context) error {
	rep := new(report.Report)
	p, err := project.Open(ctx, c.dir, c.patterns, c.replace, rep)
	if err != nil {
		return err
	}
	draft, err := project.NewDraft(p)
	if err != nil {
		return err
	}
	defer draft.Discard()

	say(c.stderr, "waitfix: loading %s", p.Name())
	program, err := draft.Load(ctx)
	if err != nil {
		return err
	}
	texts, err := rewrite.Rewrite(program, rep)
	if err != nil {
		return err
	}
	rep.Moved = len(texts)
	if rep.Moved > 0 {
		if err := c.apply(ctx, draft, texts); err != nil {
			return err
		}
	}
	if c.diff {
		_, err = io.WriteString(c.stdout, draft.Diff())
		say(c.stderr, "%s", rep.Text("to move")) // apart from the diff, so that it can be piped
		return err
	}
	say(c.stdout, "%s", rep.Text("moved"))
	return nil
}

// apply puts the new texts in the draft, makes it build, and writes it.
func (c command) apply(ctx context.Context, draft *project.Draft, texts map[string][]byte) error {
	for path, text := range texts {
		draft.Set(path, text)
	}
	say(c.stderr, "waitfix: updating go.mod")
	if err := draft.Require(ctx); err != nil {
		return err
	}
	say(c.stderr, "waitfix: checking the result")
	if err := draft.Check(ctx); err != nil || c.diff {
		return err
	}
	say(c.stderr, "waitfix: writing")
	return draft.Write(ctx)
}

// say prints a line. It ignores a write error, since there is nowhere to report it.
func say(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }

// Waitfix moves a module from k8s.io/apimachinery/pkg/util/wait and the
// Terraform plugin SDK's helper/retry, which it calls the originals, to
// github.com/wait/wait.
//
// Usage, in the module:
//
//	waitfix [-diff] [-replace DIR] [packages]
//
// It rewrites the imports, in tests and behind build tags too. Where a value
// passes to code that keeps the original types, it converts the value or leaves
// it on the original. It updates go.mod, go.sum, go.work and vendor, and warns
// where behaviour will differ. Modules of one repository that a replace line or
// a workspace ties together move together. If packages are named, only those move.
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
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	status := run(ctx, ".", os.Args[1:], os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

type options struct {
	diff     bool
	replace  string
	patterns []string
}

// run is the command, as run in dir. It returns the exit status.
func run(ctx context.Context, dir string, args []string, stdout, stderr io.Writer) int {
	var o options
	flags := flag.NewFlagSet("waitfix", flag.ContinueOnError)
	flags.SetOutput(stderr)
	flags.BoolVar(&o.diff, "diff", false, "print the changes as a unified diff, and write nothing")
	flags.StringVar(&o.replace, "replace", "", "point go.mod at the clone of wait in `DIR`")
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
	o.patterns = flags.Args()
	if err := migrate(ctx, dir, o, stdout, stderr); err != nil {
		if ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		say(stderr, "waitfix: %v", err)
		if !errors.Is(err, errNotRestored) {
			say(stderr, "waitfix: no file was changed")
		}
		return 1
	}
	return 0
}

func migrate(ctx context.Context, dir string, o options, stdout, stderr io.Writer) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	dir = resolve("", dir)
	p, err := openProject(ctx, dir, o.patterns)
	if err != nil {
		return err
	}
	c, err := openClone(dir, o.replace)
	if err != nil {
		return err
	}
	d, err := newDraft(p)
	if err != nil {
		return err
	}
	defer d.discard()

	rep := new(report)
	var builds []*build
	err = step(stderr, "loading "+cmp.Or(p.units[0].path, "the workspace"), func() (err error) {
		if builds, err = d.load(ctx, rep); err != nil {
			return err
		}
		return analyze(d, builds, rep)
	})
	if err == nil && rep.moved > 0 {
		err = step(stderr, "updating go.mod", func() error { return d.require(ctx, c, builds, rep) })
	}
	if err == nil && rep.moved > 0 {
		err = step(stderr, "checking the result", func() error { return d.check(ctx, builds, rep) })
	}
	if err == nil && rep.moved > 0 && !o.diff {
		err = step(stderr, "writing", func() error { return d.keep(ctx) })
	}
	if err != nil {
		return err
	}
	if o.diff {
		d.printDiff(stdout)
		stdout = stderr // so that the diff can be piped
	}
	p.reportOutside(rep)
	rep.print(stdout, o.diff)
	return nil
}

// step runs f, and prints a line every few seconds until it returns.
func step(w io.Writer, what string, f func() error) error {
	say(w, "waitfix: %s", what)
	start, ticker, done := time.Now(), time.NewTicker(5*time.Second), make(chan struct{})
	defer ticker.Stop()
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				say(w, "waitfix: still %s (%v)", what, time.Since(start).Round(time.Second))
			}
		}
	})
	defer ticking.Wait()
	defer close(done)
	return f()
}

// say prints a line. It ignores a write error, since there is nowhere to report it.
func say(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format+"\n", args...) }

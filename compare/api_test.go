package compare

import (
	"context"
	"go/doc"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
	kwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	clocktest "k8s.io/utils/clock/testing"

	"github.com/wait/wait"
)

// exports returns the type of each exported name, field and method of a
// package, with its own name and those of parameters left out.
func exports(t *testing.T, path string) (api map[string]string, names int) {
	pkgs, err := packages.Load(&packages.Config{Mode: packages.NeedTypes}, path)
	require.NoError(t, err)
	require.Empty(t, pkgs[0].Errors)
	pkg := pkgs[0].Types

	api = map[string]string{}
	for _, name := range pkg.Scope().Names() {
		obj := pkg.Scope().Lookup(name)
		if !obj.Exported() {
			continue
		}
		names++
		api[name] = describe(pkg, obj.Type().Underlying())
		if _, ok := obj.(*types.TypeName); !ok {
			continue
		}
		if s, ok := obj.Type().Underlying().(*types.Struct); ok {
			api[name] = "struct"
			for f := range s.Fields() {
				if f.Exported() {
					api[name+"."+f.Name()] = describe(pkg, f.Type())
				}
			}
		}
		for prefix, receiver := range map[string]types.Type{"": obj.Type(), "*": types.NewPointer(obj.Type())} {
			for m := range types.NewMethodSet(receiver).Methods() {
				if m.Obj().Exported() {
					api[prefix+name+"."+m.Obj().Name()] = describe(pkg, m.Type())
				}
			}
		}
	}
	return api, names
}

func describe(pkg *types.Package, t types.Type) string {
	sig, ok := t.(*types.Signature)
	if !ok {
		return strings.ReplaceAll(types.TypeString(t, types.RelativeTo(pkg)), "interface{}", "any")
	}
	s := "func"
	for _, tuple := range []*types.Tuple{sig.Params(), sig.Results()} {
		s += "("
		for v := range tuple.Variables() {
			s += describe(pkg, v.Type()) + ","
		}
		s += ")"
	}
	return s
}

func TestEveryExportedNameExists(t *testing.T) {
	ours, _ := exports(t, "github.com/wait/wait")
	for path, count := range map[string]int{
		"k8s.io/apimachinery/pkg/util/wait":                         42,
		"github.com/hashicorp/terraform-plugin-sdk/v2/helper/retry": 11,
	} {
		theirs, names := exports(t, path)
		assert.Equal(t, count, names, path)
		for name, typ := range theirs {
			// Types that mention a clock cannot be spelled the same without
			// importing it. The tests below use each of those.
			if assert.Contains(t, ours, name) && !strings.Contains(typ, "k8s.io/utils/clock") && !strings.Contains(typ, "BackoffManager") {
				assert.Equal(t, typ, ours[name], name)
			}
		}
	}
}

// deprecated returns the exported names of a package that linters warn of.
func deprecated(t *testing.T, path string) (names []string) {
	pkgs, err := packages.Load(&packages.Config{Mode: packages.NeedSyntax | packages.NeedFiles}, path)
	require.NoError(t, err)
	docs, err := doc.NewFromFiles(pkgs[0].Fset, pkgs[0].Syntax, path)
	require.NoError(t, err)
	add := func(text string, name ...string) {
		if strings.Contains("\n\n"+text, "\n\nDeprecated: ") {
			names = append(names, name...)
		}
	}
	funcs, values := docs.Funcs, slices.Concat(docs.Vars, docs.Consts)
	for _, typ := range docs.Types {
		add(typ.Doc, typ.Name)
		funcs, values = slices.Concat(funcs, typ.Funcs, typ.Methods), slices.Concat(values, typ.Vars, typ.Consts)
	}
	for _, f := range funcs {
		add(f.Doc, f.Name)
	}
	for _, v := range values {
		add(v.Doc, v.Names...)
	}
	return names
}

func TestWhatKubernetesHasDeprecatedIsDeprecated(t *testing.T) {
	ours := append(deprecated(t, "github.com/wait/wait"), "ErrWaitTimeout") // the typed API uses it
	assert.ElementsMatch(t, deprecated(t, "k8s.io/apimachinery/pkg/util/wait"), ours)
}

// Assignments that migrated programs make.
var (
	_             = wait.Backoff(kwait.Backoff{})
	_             = kwait.Backoff(wait.Backoff{})
	_ kwait.Timer = wait.Backoff{}.Timer()
	_             = func(m wait.BackoffManager) (clock.Timer, clock.Timer) { return m.Backoff(), wait.RealTimer(sec) }
)

func TestRealClocksWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, b := time.Now(), wait.Backoff{Duration: sec}
		var behindInterface clock.WithTicker = clock.RealClock{}

		<-wait.NewJitteredBackoffManager(sec, 0, clock.RealClock{}).Backoff().C()
		<-wait.NewJitteredBackoffManager(sec, 0, behindInterface).Backoff().C()
		<-wait.NewExponentialBackoffManager(sec, sec, sec, 2, 0, &clock.RealClock{}).Backoff().C()
		<-b.DelayWithReset(clock.RealClock{}, sec).Timer(behindInterface).C()

		assert.Equal(t, 4*sec, time.Since(start))
	})
}

func TestAFakeClockDrivesALoop(t *testing.T) {
	for _, driver := range []struct {
		name string
		loop func(context.Context, *clocktest.FakeClock, func())
	}{
		{"our manager", func(ctx context.Context, c *clocktest.FakeClock, f func()) {
			wait.BackoffUntil(f, wait.NewExponentialBackoffManager(sec, time.Hour, time.Hour, 2, 0, c), true, ctx.Done())
		}},
		{"their manager", func(ctx context.Context, c *clocktest.FakeClock, f func()) {
			wait.BackoffUntilWithContext(ctx, func(context.Context) { f() }, kwait.NewExponentialBackoffManager(sec, time.Hour, time.Hour, 2, 0, c), true)
		}},
		{"DelayFunc.Timer", func(ctx context.Context, c *clocktest.FakeClock, f func()) {
			timer := wait.Backoff{Duration: sec, Factor: 2, Steps: 9}.DelayWithReset(c, time.Hour).Timer(c)
			defer timer.Stop()
			for ctx.Err() == nil {
				f()
				timer.Next()
				select {
				case <-timer.C():
				case <-ctx.Done():
				}
			}
		}},
	} {
		t.Run(driver.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Unix(0, 0)
				c := clocktest.NewFakeClock(start)
				ctx, cancel := context.WithCancel(t.Context())
				var calls []time.Duration
				go driver.loop(ctx, c, func() { calls = append(calls, c.Since(start)) })
				for range 10 {
					synctest.Wait()
					c.Step(sec)
				}
				cancel()
				synctest.Wait()

				assert.Equal(t, seconds(0, 1, 3, 7), calls)
				assert.False(t, c.HasWaiters())
			})
		})
	}
}

func TestAProgramGrowsLittle(t *testing.T) {
	size := func(program string) int64 {
		path := filepath.Join(t.TempDir(), program)
		out, err := exec.CommandContext(t.Context(), "go", "build", "-o", path, "./testdata/"+program).CombinedOutput()
		require.NoError(t, err, "%s", out)
		info, err := os.Stat(path)
		require.NoError(t, err)
		return info.Size()
	}
	baseline := size("baseline")
	ours, kubernetes := size("ours")-baseline, size("kubernetes")-baseline

	t.Logf("PollUntilContextTimeout adds %d KB; from Kubernetes, %d KB", ours/1000, kubernetes/1000)
	assert.Less(t, ours, int64(150_000))
}

package main

import (
	"flag"
	"go/format"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/wait/wait/waitfix/internal/original"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/txtar"
)

var update = flag.Bool("update", false, "rewrite testdata/*.golden")

func TestRealModulesNeedNoHandEdit(t *testing.T) {
	cases := []struct {
		name     string
		original string
		exports  []string
	}{
		{"operator", original.Kubernetes, original.KubernetesNames},
		{"provider", original.Retry, original.TerraformNames},
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			f := realFixture(t, c.name)
			passes := func() {
				f.goCommand("vet", "-tags=e2e", "./...")
				f.goCommand("test", "-tags=e2e", "./...")
			}
			passes()
			exported, err := packages.Load(&packages.Config{Dir: f.dir, Mode: packages.NeedTypes}, c.original)
			require.NoError(t, err)
			names := slices.DeleteFunc(exported[0].Types.Scope().Names(), func(name string) bool { return name[0] >= 'a' })
			assert.Equal(t, c.exports, names)
			before := f.snapshot()

			got := &txtar.Archive{Comment: []byte(f.migrate())}

			passes()
			f.goCommand("mod", "tidy", "-diff")
			after := f.snapshot()
			for _, name := range slices.Sorted(maps.Keys(after)) {
				if strings.HasSuffix(name, ".go") && after[name] != before[name] {
					formatted, err := format.Source([]byte(after[name]))
					require.NoError(t, err)
					assert.Equal(t, string(formatted), after[name])
					got.Files = append(got.Files, txtar.File{Name: name, Data: formatted})
				}
			}
			golden := filepath.Join("testdata", c.name+".golden")
			if *update {
				require.NoError(t, os.WriteFile(golden, txtar.Format(got), 0o666))
			}
			want, err := os.ReadFile(golden)
			require.NoError(t, err)
			assert.Equal(t, string(want), string(txtar.Format(got)))
		})
	}
}

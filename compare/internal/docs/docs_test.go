// Package docs checks the manual. It is apart from the comparisons, so that it builds at once.
package docs

import (
	"go/doc"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = "../../.."

// read returns the contents of the files that match the patterns, by path.
func read(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, err := filepath.Glob(filepath.Join(root, pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths, pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			files[path] = string(data)
		}
	}
	return files
}

func TestCodeInDocsComesFromExamples(t *testing.T) {
	squeeze := func(s string) string { return strings.Join(strings.Fields(s), " ") }
	var examples string
	for _, text := range read(t, "example*_test.go", "*wait/example_test.go", "ctrlwait/recipes_test.go", "examples/hello/main.go", "examples/recipes/*.go") {
		examples += squeeze(text)
	}
	for path, text := range read(t, "README.md", "docs/*.md") {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(examples, squeeze(block[1])), "%s has code that no example has:\n%s", path, block[1])
		}
	}
}

// A documentation site makes its playground from Play.
func TestEveryExampleStandsAlone(t *testing.T) {
	for path, text := range read(t, "example*_test.go", "*wait/example_test.go") {
		file, err := parser.ParseFile(token.NewFileSet(), path, text, parser.ParseComments)
		require.NoError(t, err)
		for _, example := range doc.Examples(file) {
			if assert.NotNil(t, example.Play, "%s: Example%s", path, example.Name) {
				assert.Len(t, example.Play.Decls, 2, "%s: Example%s has more than imports and main", path, example.Name)
			}
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	code := regexp.MustCompile("`[^`\n]+`")
	for path, text := range read(t, "*.md", "docs/*.md", "examples/*/*.md") {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target := path
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, path) && match[2] != "" {
				assert.Contains(t, anchors(t, target), match[2], "%s links to %s", path, target)
			}
		}
	}
}

// anchors returns those of a page's headings, as GitHub makes them.
func anchors(t *testing.T, path string) (anchors []string) {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	punctuation := regexp.MustCompile(`[^\w -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(string(data), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(heading[1]), "")
		anchors = append(anchors, strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

package project

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// isHidden reports whether the go command's patterns skip a file or folder.
func isHidden(name string) bool {
	hasDot := name[0] == '.' && name != "."
	return hasDot || name[0] == '_' || name == "testdata" || name == "vendor"
}

// absolute returns path as seen from dir.
func absolute(dir, path string) string {
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(dir, path)
}

// resolve is like absolute, and also follows the links in the part of path that exists.
func resolve(dir, path string) string {
	path = absolute(dir, path)
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(resolve("", parent), filepath.Base(path))
	}
	return path
}

func relative(dir, path string) string {
	if rel, err := filepath.Rel(dir, path); err == nil {
		path = rel
	}
	return filepath.ToSlash(path)
}

// within reports whether path is dir or lies under it.
func within(dir, path string) bool { return filepath.IsLocal(relative(dir, path)) }

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// readIfThere returns nil for a file that does not exist.
func readIfThere(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// savedLike gives data the line endings and byte order mark of model.
func savedLike(model, data []byte) []byte {
	const bom = "\uFEFF"
	text := strings.TrimPrefix(strings.ReplaceAll(string(data), "\r\n", "\n"), bom)
	if 2*bytes.Count(model, []byte("\r\n")) > bytes.Count(model, []byte("\n")) {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	if bytes.HasPrefix(model, []byte(bom)) {
		text = bom + text
	}
	return []byte(text)
}

package project

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// A goCommand is one way to run the go command.
type goCommand struct {
	dir   string
	env   []string
	flags []string
}

// run runs a subcommand, such as "mod tidy", and returns its standard output.
func (g goCommand) run(ctx context.Context, subcommand string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", slices.Concat(strings.Fields(subcommand), g.flags, args)...)
	cmd.Dir = g.dir
	cmd.Env = append(cmd.Environ(), g.env...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("go %s, in %s: %w\n%s", subcommand, g.dir, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return out, nil
}

// runJSON runs a subcommand that prints a stream of JSON values.
func runJSON[T any](ctx context.Context, g goCommand, subcommand string, args ...string) (values []T, err error) {
	out, err := g.run(ctx, subcommand, args...)
	if err != nil {
		return nil, err
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var value T
		if err := decoder.Decode(&value); err != nil {
			return nil, fmt.Errorf("reading the output of go %s: %w", subcommand, err)
		}
		values = append(values, value)
	}
	return values, nil
}

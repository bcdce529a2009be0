package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
)

// A goTool is one way to run the go command.
type goTool struct {
	dir        string
	env, flags []string
}

// run runs a subcommand, such as "mod tidy", and returns its standard output.
func (g goTool) run(ctx context.Context, subcommand string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "go", slices.Concat(strings.Fields(subcommand), g.flags, args)...)
	cmd.Dir, cmd.Stderr = g.dir, &stderr
	cmd.Env = append(cmd.Environ(), g.env...)
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("go %s, in %s: %w\n%s", subcommand, g.dir, err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(out), nil
}

// decodeAll decodes a stream of JSON values, as the go command prints them.
func decodeAll[T any](text string) ([]T, error) {
	var values []T
	for decoder := json.NewDecoder(strings.NewReader(text)); decoder.More(); {
		var v T
		if err := decoder.Decode(&v); err != nil {
			return nil, fmt.Errorf("reading the go command's output: %w", err)
		}
		values = append(values, v)
	}
	return values, nil
}

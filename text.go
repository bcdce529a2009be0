package wait

import (
	"slices"
	"strings"
	"time"
)

// This file has the helpers for the one-line texts of errors and events.

// roundedText prints d without the digits that a reader has no use for.
func roundedText(d time.Duration) string {
	switch {
	case d >= time.Minute:
		d = d.Round(time.Second)
	case d >= time.Millisecond:
		d = d.Round(time.Millisecond)
	case d >= time.Microsecond:
		d = d.Round(time.Microsecond)
	}
	return d.String()
}

// oneLine joins the parts of a message, and flattens them.
func oneLine(parts ...string) string {
	return strings.ReplaceAll(strings.ReplaceAll(joinNonEmpty(": ", parts...), "\r", ""), "\n", "; ")
}

func joinNonEmpty(sep string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), sep)
}

// prefixed returns prefix and s, or nothing if s is empty.
func prefixed(prefix, s string) string {
	if s == "" {
		return ""
	}
	return prefix + s
}

func textOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

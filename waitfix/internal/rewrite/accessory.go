package rewrite

import (
	"slices"
	"strings"

	"github.com/wait/wait/waitfix/internal/flow"
)

// accessories are the names that are no wait, and only serve one.
var accessories = strings.Fields(`Backoff BackoffManager ConditionFunc ConditionWithContextFunc ContextForChannel DelayFunc
	ForeverTestTimeout Interrupted NeverStop NewExponentialBackoffManager NewJitteredBackoffManager RealTimer Timer
	NonRetryableError RetryError RetryFunc RetryableError StateRefreshFunc`)

// holdAccessories holds what serves no wait that moves, wherever moving it would
// only add a conversion, or add wait to a package that needs the original anyway.
func (m *move) holdAccessories() {
	servesWait := m.classesServingWaits()
	hasWait := map[string]bool{} // by folder
	for _, s := range m.sites {
		if servesWait[s.class.Root()] {
			hasWait[s.folder()] = true
		}
	}
	for changed := true; changed; {
		changed = false
		hold := func(c *flow.Class, reason string) {
			if reason != "" && !c.Stays() && !servesWait[c.Root()] {
				c.Hold(reason)
				changed = true
			}
		}
		for _, c := range m.graph.Crossings {
			hold(c.From, c.To.Reason())
			hold(c.To, c.From.Reason())
		}
		needsOriginal := map[string]bool{} // by folder
		for _, s := range m.sites {
			needsOriginal[s.folder()] = needsOriginal[s.folder()] || !s.moves()
		}
		for _, s := range m.sites {
			if needsOriginal[s.folder()] && !hasWait[s.folder()] {
				hold(s.class, "no wait would move in the package of "+s.file.Name+", which needs the original anyway")
			}
		}
	}
}

// classesServingWaits returns the roots of the classes that move, and that have
// a wait or exchange values with one.
func (m *move) classesServingWaits() map[*flow.Class]bool {
	neighbors := map[*flow.Class][]*flow.Class{}
	for _, c := range m.graph.Crossings {
		neighbors[c.From.Root()] = append(neighbors[c.From.Root()], c.To.Root())
		neighbors[c.To.Root()] = append(neighbors[c.To.Root()], c.From.Root())
	}
	serving := map[*flow.Class]bool{}
	var visit func(*flow.Class)
	visit = func(c *flow.Class) {
		if c.Stays() || serving[c] {
			return
		}
		serving[c] = true
		for _, neighbor := range neighbors[c] {
			visit(neighbor)
		}
	}
	for _, s := range m.sites {
		if !slices.Contains(accessories, s.name) {
			visit(s.class.Root())
		}
	}
	return serving
}

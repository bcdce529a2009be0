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
// only add wait to a package that needs the original anyway.
func (m *move) holdAccessories() {
	servesWait := map[*flow.Class]bool{} // by root
	for _, s := range m.sites {
		if s.moves() && !slices.Contains(accessories, s.name) {
			servesWait[s.class.Root()] = true
		}
	}
	hasWait := map[string]bool{}       // by folder
	needsOriginal := map[string]bool{} // by folder
	for _, s := range m.sites {
		if servesWait[s.class.Root()] {
			hasWait[s.folder()] = true
		}
		if !s.moves() {
			needsOriginal[s.folder()] = true
		}
	}
	for _, s := range m.sites {
		if needsOriginal[s.folder()] && !hasWait[s.folder()] {
			s.class.Hold("no wait would move in the package of " + s.file.Name + ", which needs the original anyway")
		}
	}
}

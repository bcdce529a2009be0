// Package compare holds the evidence for package wait: compatibility with the
// two originals, stress tests, and a simulation and benchmarks beside the peers.
// It is a module of its own so that wait depends on none of them.
package compare

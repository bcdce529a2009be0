package ctrlwait

import "time"

// These are all the time limits of the package.
const (
	// A read that meets an unsettled write.
	eventWait         = 10 * time.Millisecond  // the write's age until which the read waits for its event
	askLimit          = 3 * time.Second        // how long the server may take to answer
	briefAskLimit     = 500 * time.Millisecond // the same, for a read that cannot fail
	askHoldoff        = 5 * time.Second        // how long such reads leave a silent server alone
	firstAskRetry     = 100 * time.Millisecond // the pause after a failed call, which then doubles
	minRequeuePause   = 20 * time.Millisecond  // the least PendingError.After
	maxRequeuePause   = 5 * time.Second        // the greatest PendingError.After
	overdueAge        = 30 * time.Second       // the write's age from which a PendingError is logged
	unsettledLifetime = 5 * time.Minute        // when the write is dropped

	// Entries.
	sweepPeriod      = 250 * time.Millisecond // between rounds of checks
	firstCheckAge    = 500 * time.Millisecond // later checks come after half the entry's age
	maxCheckInterval = 30 * time.Second       // but at least this often
	absenceLifetime  = 5 * time.Minute        // of an absence that hides nothing
	entryLifetime    = time.Hour              // of any entry, from its last write

	// An opaque cache.
	pollLimit        = 2 * time.Second        // the write's age until which a List polls the cache
	minPollPause     = time.Millisecond       // the first pause of that polling
	maxPollPause     = 100 * time.Millisecond // the longest
	unlistedLifetime = 5 * time.Minute        // of a named object that the cache may be filtering out
	replayWindow     = 30 * time.Second       // how long writes are kept for a kind's first read

	// Generated names.
	nameLifetime = 20 * time.Minute // outlasts the longest pause of controller-runtime's queue, 1000s
	maxEchoAge   = 2 * time.Minute  // of an object that the same call may have made

	// The rest.
	forgetAgainAfter = time.Minute     // when a Source forgets a deleted owner a second time
	absenceLimit     = 3 * time.Minute // of an awaited object that has been seen, as in wait.States
)

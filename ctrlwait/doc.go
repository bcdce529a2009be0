// Package ctrlwait connects package wait to controller-runtime, and gives a
// reconciler a client that never acts on a cache that lacks its own writes.
//
// Wrap the client in [Client] and the reconciler in [Reconciler]. The client
// records what the cache must show after each write. While it does not, a later
// reconcile's Get or List returns a [*PendingError]. Return that like any read
// error, and the request is requeued. No worker blocks, and no other request is
// held up.
//
// For slow things outside the cluster, run the wait under a [wait.Async], and
// have [Source] queue the owner when it ends.
//
// # Limits
//
// Records are kept in memory, for each Reconciler and request. They do not
// cover what another request, controller or process has written, and a
// Reconciler must write to one cluster only.
//
// Other writers' status conditions survive only if you write with
// Status().Update, or patch with [client.MergeFromWithOptimisticLock]. Any other
// patch replaces the whole list with one made from what you read.
//
// Do not combine this package with controller-runtime's own
// EnableReadYourWritesConsistency, which makes the reads here block.
package ctrlwait

// Package ctrlwait connects package wait to Kubernetes and controller-runtime.
//
// A controller reads from a cache that lags behind its own writes, so it can
// create a child twice or undo a change. Call [NewManager] in place of
// controller-runtime's, and the manager's client reads its own writes: a Get
// goes to the server if it must, and a List waits for the cache. [Client] has
// the exact rules. Wrap a reconciler in [Reconciler] as well if its workers must
// stay free while a watch is stalled.
//
// For slow things outside the cluster, run the wait under a [wait.Async], and
// have [Source] queue the owner when it ends.
//
// To wait for an object in a test, a tool or an Async, use [ForObject],
// [ForCondition] or [ForDeletion].
//
// # Limits
//
// Records of writes are kept in memory, by the client that made them. They do
// not cover what another client or process has written. Two reconciles that run
// at the same time can still both read before either writes.
//
// Other writers' status conditions survive only if you write with
// Status().Update, or patch with [client.MergeFromWithOptimisticLock]. Any other
// patch replaces the whole list with one made from what you read.
//
// Do not combine this package with controller-runtime's own
// EnableReadYourWritesConsistency, under which a read can block without limit.
package ctrlwait

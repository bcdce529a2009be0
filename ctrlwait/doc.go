// Package ctrlwait connects package wait to Kubernetes and controller-runtime.
//
// A controller reads from a cache that lags behind its own writes, so it can
// create a child twice or undo a change. Call [NewManager] in place of
// controller-runtime's, and the manager's client reads its own writes:
//
//	mgr, err := ctrlwait.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{})
//
// For a manager that you did not make, use [Client] and [Reconciler].
//
// For slow things outside the cluster, run the wait under a [wait.Async], and
// have [Source] queue the owner when it ends.
//
// To wait for an object in a test, a tool or an Async, use [ForObject],
// [ForCondition] or [ForDeletion].
//
// The manual has the client's rules, costs and limits:
// https://github.com/wait/wait/blob/main/docs/ctrlwait.md
package ctrlwait

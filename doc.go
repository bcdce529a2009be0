// Package wait is for waiting well: periodic loops, polling, retries, waiting
// for a resource to reach a state, and remembering a controller's own writes
// until its cache shows them.
//
// # Which function do I want?
//
// New code needs only these. Their pauses and limits come from a [Policy], and
// a wait that gives up returns an [*Error] that says why.
//
//   - Poll until something is true: [For], or [ForValue] for a result.
//   - Retry a call that may fail: [Do], or [DoValue] for a result.
//   - Wait for a resource to reach a state, or to be gone: [ForState].
//   - The same in a reconciler, without blocking a worker: [StepState].
//   - Run a function periodically and on demand: [Loop].
//   - Serve many waits with one list call: [Batch].
//   - Avoid repeating a write that the cache has not shown yet: [Expectations].
//   - Keep a status from going backwards: [ExpectedStatus].
//   - Pause, unless the context ends: [Sleep].
//
// A callback steers its wait by marking its error [Permanent], [Transient] or
// [RetryAfter]. [WithObserver] reports each attempt, for progress lines, logs
// and metrics, and [WithMaxPause] speeds waits up in tests. Everything works
// inside testing/synctest.
//
// # Coming from Kubernetes or Terraform
//
// The other names are there so that existing code needs only a new import.
//
// From k8s.io/apimachinery/pkg/util/wait come [Until] and its variants, every
// Poll function, [Backoff], [BackoffManager], [DelayFunc], [Timer], [Group] and
// [Interrupted]. From the helper/retry package of the Terraform plugin SDK come
// [StateChangeConf], [RetryContext] and their error types.
//
// They behave as the originals do, less their faults; docs/migrating.md in the
// module lists each difference. The errors of the originals do not match those
// here, so migrate a whole module at once.
package wait

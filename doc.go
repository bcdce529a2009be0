// Package wait is for waiting well: periodic loops, polling, retries, waiting
// for a resource to reach a state, and remembering a controller's own writes
// until its cache shows them.
//
// This waits up to twenty minutes for a database, with pauses that grow:
//
//	policy := wait.Policy{Name: "database", Timeout: 20 * time.Minute}
//	states := wait.States[string]{Target: []string{"available"}, Failed: []string{"failed"}}
//	db, err := wait.ForState(ctx, policy, states, func(ctx context.Context) (database, string, error) {
//		db, err := getDatabase(ctx)
//		return db, db.State, err
//	})
//
// # Which function do I want?
//
// New code needs only these. The first four take their pauses and limits from a
// [Policy], and return an [*Error] that says why when they give up.
//
//   - Poll until something is true: [For], or [ForValue] for a result.
//   - Retry a call that may fail: [Do], or [DoValue] for a result.
//   - Wait for a resource to reach a state, or to be gone: [ForState].
//   - The same, one attempt at a time and across restarts: [StepState].
//   - Run any wait beside a reconciler's workers: [Async].
//   - Serve many waits with one list call: [Batch].
//   - Share an API's quota among many waits: [Throttle].
//   - Run a function periodically and on demand: [Loop].
//   - Avoid repeating a write that the cache has not shown yet: [Expectations].
//   - Keep a status from going backwards: [ExpectedStatus].
//   - Pause, unless the context ends: [Sleep].
//
// A callback steers its wait by marking its error [Permanent], [Transient],
// [Throttled] or [RetryAfter], and reports progress with a [Note].
// [WithObserver] and [SetDefaultObserver] show each attempt, for logs and
// metrics, and [WithMaxPause] speeds waits up in tests. Everything works inside
// testing/synctest.
//
// Two nested modules each take one line to adopt:
// github.com/wait/wait/httpwait paces and retries an HTTP client, and
// github.com/wait/wait/ctrlwait gives controller-runtime a client that
// reads its own writes.
//
// # Coming from Kubernetes or Terraform
//
// The other names are there so that most existing code can just change its import.
//
// From k8s.io/apimachinery/pkg/util/wait come [Until] and its variants, every
// Poll function, [Backoff], [BackoffManager], [DelayFunc], [Timer], [Group] and
// [Interrupted]. From the helper/retry package of the Terraform plugin SDK come
// [StateChangeConf], [RetryContext] and their error types.
//
// They behave as the originals do, with the bug fixes and other differences that
// docs/migrating.md in the module lists. The command
// github.com/wait/wait/waitfix moves a whole module.
package wait

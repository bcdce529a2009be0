package ctrlwait_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// A program is a controller whose reconciles a test supplies, one Widget at a time.
type program struct {
	*cluster
	client client.Client
	bodies sync.Map // a Widget's name to its func(context.Context, *Widget) error
}

func startProgram(t *testing.T, k contender) *program {
	p := &program{cluster: newCluster(t)}
	k.run(p.cluster, nil, &p.client, reconcile.Func(func(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
		f, _ := p.bodies.Load(req.Name)
		var w Widget
		if err := p.client.Get(ctx, req.NamespacedName, &w); err != nil || f == nil {
			return ctrl.Result{}, err
		}
		return ctrl.Result{}, f.(func(context.Context, *Widget) error)(ctx, &w)
	}))
	p.do(func(ctx context.Context, _ *Widget) error { return p.client.List(ctx, &corev1.ConfigMapList{}) }) // starts the informer
	p.delay(200 * ms)
	return p
}

// do has a new Widget reconciled with f until that succeeds.
func (p *program) do(f func(context.Context, *Widget) error) {
	name := "w" + strconv.FormatInt(time.Now().UnixNano(), 36)
	done := make(chan struct{})
	p.bodies.Store(name, func(ctx context.Context, w *Widget) error {
		err := f(ctx, w)
		if err == nil {
			p.bodies.Delete(name)
			close(done)
		}
		return err
	})
	p.create(name, WidgetSpec{})
	select {
	case <-done:
	case <-time.After(time.Minute):
		require.Fail(p, "the reconcile does not succeed")
	}
}

func (p *program) configMap(name, role string) *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: p.namespace, Name: name, GenerateName: "db-", Labels: map[string]string{"role": role}}}
}

func (p *program) count(ctx context.Context) (int, error) {
	var list corev1.ConfigMapList
	err := p.client.List(ctx, &list, client.InNamespace(p.namespace))
	return len(list.Items), err
}

// verdict says whether the server has just one ConfigMap with the role.
func (p *program) verdict(role, otherwise string) string {
	var list corev1.ConfigMapList
	require.NoError(p, p.admin.List(p.Context(), &list, client.InNamespace(p.namespace), client.MatchingLabels{"role": role}))
	if len(list.Items) == 1 {
		return right
	}
	return otherwise
}

func takeSlots(lag time.Duration) func(*program) string {
	return func(p *program) string {
		p.delay(lag)
		for range 2 {
			p.do(func(ctx context.Context, _ *Widget) error {
				n, err := p.count(ctx)
				if err != nil {
					return err
				}
				return p.client.Create(ctx, p.configMap("", "slot"+strconv.Itoa(n)))
			})
		}
		return p.verdict("slot0", "the same slot")
	}
}

// habits are things that reconcilers do, with the watch 200ms late unless they
// say otherwise.
var habits = []struct {
	name string
	run  func(*program) string
}{
	{name: "creates an object, and then gets it", run: func(p *program) string {
		result := right
		p.do(func(ctx context.Context, _ *Widget) error {
			child := p.configMap("a", "child")
			assert.NoError(p, p.client.Create(ctx, child))
			if p.client.Get(ctx, client.ObjectKeyFromObject(child), child) != nil {
				result = "not found"
			}
			return nil
		})
		return result
	}},
	{name: "adds two finalizers with two calls of `CreateOrPatch`", run: func(p *program) string {
		child := p.configMap("a", "child")
		require.NoError(p, p.admin.Create(p.Context(), child))
		p.until("the cache", func() bool { return p.client.Get(p.Context(), client.ObjectKeyFromObject(child), child) == nil })
		p.do(func(ctx context.Context, _ *Widget) (err error) {
			for _, name := range []string{"example.com/a", "example.com/b"} {
				c := p.configMap("a", "child")
				_, patchErr := controllerutil.CreateOrPatch(ctx, p.client, c, func() error {
					controllerutil.AddFinalizer(c, name)
					return nil
				})
				err = errors.Join(err, patchErr)
			}
			return err
		})
		require.NoError(p, p.admin.Get(p.Context(), client.ObjectKeyFromObject(child), child))
		if len(child.Finalizers) != 2 {
			return "one is lost"
		}
		return right
	}},
	{name: "lists a pool and takes the next slot, for two requests", run: takeSlots(500 * ms)},
	{name: "the same, with the watch 5s late", run: takeSlots(5 * time.Second)},
	{name: "lists and creates with `context.TODO()`", run: func(p *program) string {
		p.delay(500 * ms)
		for range 2 {
			p.do(func(context.Context, *Widget) error {
				if n, err := p.count(context.TODO()); err != nil || n > 0 {
					return err
				}
				return p.client.Create(context.TODO(), p.configMap("", "child"))
			})
		}
		return p.verdict("child", "two children")
	}},
	{name: "creates a backup without listing, and the reply is lost", run: func(p *program) string {
		p.loseNextReply()
		p.do(func(ctx context.Context, _ *Widget) error { return p.client.Create(ctx, p.configMap("", "backup")) })
		return p.verdict("backup", "two backups")
	}},
	{name: "the same, for a primary and a replica with one `GenerateName`", run: func(p *program) string {
		p.loseNextReply()
		created := map[string]bool{}
		p.do(func(ctx context.Context, _ *Widget) (err error) {
			for _, role := range []string{"primary", "replica"} {
				if !created[role] {
					createErr := p.client.Create(ctx, p.configMap("", role))
					created[role] = createErr == nil
					err = errors.Join(err, createErr)
				}
			}
			return err
		})
		assert.Equal(p, right, p.verdict("replica", "not one replica"))
		return p.verdict("primary", "two primaries")
	}},
	{name: "stores each error in its status, and the watch stalls for 10s", run: func(p *program) string {
		p.stall()
		defer time.AfterFunc(10*time.Second, p.resume).Stop()
		child := p.configMap("a", "child")
		p.do(func(ctx context.Context, w *Widget) error {
			if child.UID == "" {
				assert.NoError(p, p.client.Create(ctx, child))
			}
			_, err := p.count(ctx)
			before := client.MergeFrom(w.DeepCopyObject().(*Widget))
			if w.Status.Checkpoint == fmt.Sprint(err) {
				return err
			}
			w.Status.Checkpoint = fmt.Sprint(err)
			return errors.Join(err, p.client.Status().Patch(ctx, w, before))
		})
		if n := p.written(patch); n > 2 {
			return fmt.Sprint(n, " writes")
		}
		return right
	}},
	{name: "lists after 100 creates got a 503, one landed, and reads hang", run: func(p *program) string {
		p.stall()
		hang := func(req *http.Request) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}
		p.with(func() { p.onGet = slices.Repeat([]roundTripper{hang}, 100) })
		result := "a stale list"
		p.do(func(ctx context.Context, _ *Widget) error {
			for i := range 100 {
				p.with(func() {
					p.onWrite = func(send func() (*http.Response, error)) (*http.Response, error) {
						if i == 0 {
							discard(send())
						}
						return reply(http.StatusServiceUnavailable), nil
					}
				})
				assert.Error(p, p.client.Create(ctx, p.configMap("", strconv.Itoa(i))))
			}
			if _, err := p.count(ctx); isPending(err) {
				result = right // a list that may lack the one would be wrong
			}
			return nil
		})
		return result
	}},
}

// TestHabits prints the first table of docs/ctrlwait-performance.md.
func TestHabits(t *testing.T) {
	tb := newTable(t)
	for _, h := range habits {
		tb.addRow(h.name, slices.Concat(controls, []contender{alone}), func(t *testing.T, k contender) string {
			result := h.run(startProgram(t, k))
			if !k.control {
				assert.Equal(t, right, result)
			}
			return result
		})
	}
}

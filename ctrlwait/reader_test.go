package ctrlwait_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
)

func withTransform(change func(client.Object)) setup {
	return setup{configure: func(o *ctrl.Options) {
		o.Cache.DefaultTransform = func(item any) (any, error) {
			change(item.(client.Object))
			return item, nil
		}
	}}
}

func withFieldSelector(selector string) setup {
	return setup{configure: func(o *ctrl.Options) { o.Cache.DefaultFieldSelector = fields.ParseSelectorOrDie(selector) }}
}

func TestAGetReadsTheWrite(t *testing.T) {
	onBoth(t, "at once, and with no call", setup{}, func(r *rig) {
		start := time.Now()
		r.must(r.createPod(r.Context()))

		got := r.podA()

		assert.Equal(r, podType, got.TypeMeta, "as from the cache")
		assert.Equal(r, "101", got.ResourceVersion)
		assert.Zero(r, time.Since(start))
		assert.Zero(r, r.askCount())
	})
	onBoth(t, "as a copy", setup{}, func(r *rig) {
		p := pod("a")
		r.must(r.Create(r.Context(), p))
		p.Labels["app"] = "changed"
		r.podA().Labels["app"] = "changed"

		assert.Equal(r, "web", r.podA().Labels["app"])
	})
	onBoth(t, "until the cache has a later version", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()), r.stranger.Patch(r.Context(), pod("a"), relabel))
		r.catchUp()

		assert.Equal(r, "other", r.podA().Labels["app"])
	})
	onBoth(t, "so two patches add two finalizers", setup{}, func(r *rig) {
		r.existing()
		for _, name := range []string{"a", "b"} {
			p := pod("a")
			_, err := controllerutil.CreateOrPatch(r.Context(), r, p, func() error {
				controllerutil.AddFinalizer(p, name)
				return nil
			})
			r.must(err)
		}
		assert.Equal(r, []string{"a", "b"}, r.server.pods[keyA].Finalizers)
	})
	onBoth(t, "and what was deleted can be created again", setup{}, func(r *rig) {
		r.must(r.Delete(r.Context(), r.existing()))

		done, err := controllerutil.CreateOrUpdate(r.Context(), r, pod("a"), nil)

		r.must(err)
		assert.Equal(r, controllerutil.OperationResultCreated, done)
	})
}

func TestAListReadsTheWrite(t *testing.T) {
	onRig(t, "at once, and with no call", setup{}, func(r *rig) {
		r.existing()
		start := time.Now()
		r.must(r.Create(r.Context(), pod("b")))
		metadata := metadataList()

		r.must(r.List(r.Context(), metadata))

		assert.Equal(r, []string{"a", "b"}, r.names())
		assert.Len(r, metadata.Items, 2)
		assert.Zero(r, time.Since(start))
		assert.Zero(r, r.askCount())
	})
	onRig(t, "as a copy", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()))
		var list corev1.PodList
		r.must(r.List(r.Context(), &list))
		list.Items[0].Labels["app"] = "changed"

		assert.Equal(r, podType, list.Items[0].TypeMeta)
		assert.Equal(r, "web", r.podA().Labels["app"])
	})
	onRig(t, "by its namespace, labels and index values", setup{}, func(r *rig) {
		p := r.existing()
		p.Labels["app"] = "other"
		p.Spec.NodeName = "x/y"
		r.must(r.Update(r.Context(), p))

		assert.Empty(r, r.names(client.InNamespace("elsewhere")))
		assert.Empty(r, r.names(client.MatchingLabels(onlyWeb)))
		assert.Empty(r, r.names(client.MatchingFields{"node": ""}))
		assert.Empty(r, r.names(client.MatchingFields{"node": "x/y"}, client.MatchingLabels(onlyWeb)))
		assert.Len(r, r.names(client.InNamespace("ns"), client.MatchingLabels{"app": "other"}), 1)
		assert.Len(r, r.names(client.HasLabels{"app"}), 1)
		assert.Len(r, r.names(client.MatchingFields{"node": "x/y"}), 1)
	})
	onRig(t, "by an index that is added afterwards", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()))
		r.must(r.manager.GetFieldIndexer().IndexField(r.Context(), &corev1.Pod{}, "name", func(obj client.Object) []string {
			return []string{obj.GetName()}
		}))

		assert.Len(r, r.names(client.MatchingFields{"name": "a"}), 1)
		assert.Error(r, r.lister(client.MatchingFields{"unknown": "a"})(r.Context()))
	})
	onRig(t, "up to its Limit", setup{}, func(r *rig) {
		r.existing()
		r.createMany(r, 5)

		assert.Len(r, r.names(client.Limit(3)), 3)
		assert.Len(r, r.names(client.Limit(9)), 6)
	})
	onBoth(t, "and fills its Limit despite deletes", setup{}, func(r *rig) {
		created := r.createMany(r.stranger, 20)
		r.catchUp()
		for _, p := range created[2:] {
			r.must(r.Delete(r.Context(), p))
		}

		assert.Equal(r, []string{"0", "1"}, r.names(client.Limit(2)))
		assert.Len(r, r.names(client.Limit(1)), 1)
	})
}

// A slowReader lets a test act between the cache's answer and its use.
type slowReader struct {
	cache.Cache
	afterList *func()
}

func (s slowReader) List(ctx context.Context, list client.ObjectList, opts ...client.ListOption) error {
	err := s.Cache.List(ctx, list, opts...)
	if f := *s.afterList; f != nil {
		*s.afterList = nil
		f()
	}
	return err
}

func TestAListAppliesAnEntryThatEndsDuringIt(t *testing.T) {
	var afterList func()
	slow := setup{configure: func(o *ctrl.Options) {
		o.NewCache = func(config *rest.Config, o cache.Options) (cache.Cache, error) {
			c, err := cache.New(config, o)
			return slowReader{c, &afterList}, err
		}
	}}
	onBoth(t, "a create", slow, func(r *rig) {
		r.must(r.createPod(r.Context()))
		afterList = func() {
			r.catchUp()
			r.podA()
		}
		assert.Equal(r, []string{"a"}, r.names())
	})
	onRig(t, "a delete", slow, func(r *rig) {
		r.must(r.Delete(r.Context(), r.existing()))
		afterList = func() { r.catchUp() }

		assert.Empty(r, r.names())
	})
}

func TestReadsNeverGoBackWhileOthersWrite(t *testing.T) {
	onRig(t, "4 writers and 4 readers", setup{}, func(r *rig) {
		r.flow(0)
		r.createMany(r, 4)
		var floors [4]atomic.Int64 // each Pod's count, as of the last write or read that has ended
		var all sync.WaitGroup
		for i := range floors {
			all.Go(func() {
				for count := range int64(200) {
					p := pod(strconv.Itoa(i))
					patch := client.MergeFrom(p.DeepCopy())
					p.Spec.ActiveDeadlineSeconds = &count
					assert.NoError(r, r.Patch(r.Context(), p, patch))
					floors[i].Store(count)
				}
			})
			all.Go(func() {
				for range 400 {
					floor := floors[i].Load()
					var list corev1.PodList
					assert.NoError(r, r.List(r.Context(), &list))
					assert.Len(r, list.Items, 4)
					for _, p := range list.Items {
						if p.Name == strconv.Itoa(i) && floor > 0 {
							assert.GreaterOrEqual(r, *p.Spec.ActiveDeadlineSeconds, floor)
						}
					}
				}
			})
		}
		all.Wait()
	})
}

func TestAReadAppliesTheCachesOptions(t *testing.T) {
	onRig(t, "a label selector", setup{selector: onlyWeb}, func(r *rig) {
		r.must(r.Patch(r.Context(), r.existing(), relabel))

		assert.Nil(r, r.podA())
		assert.Empty(r, r.names())
		assert.Zero(r, r.askCount())
	})
	onRig(t, "a field selector on the key", withFieldSelector("metadata.namespace!=kube-system,metadata.name!=b"), func(r *rig) {
		r.must(r.createPod(r.Context()), r.Create(r.Context(), pod("b")))

		assert.Equal(r, []string{"a"}, r.names())
		assert.Zero(r, r.askCount())
	})
	onRig(t, "any other field selector, by asking once", withFieldSelector("spec.nodeName=x"), func(r *rig) {
		held := pod("b")
		held.Spec.NodeName = "x"
		r.must(r.createPod(r.Context()), r.Create(r.Context(), held))

		for range 2 {
			assert.Equal(r, []string{"b"}, r.names())
		}
		assert.Equal(r, 2, r.askCount())
	})
	elsewhere := setup{configure: func(o *ctrl.Options) { o.Cache.DefaultNamespaces = map[string]cache.Config{"elsewhere": {}} }}
	onBoth(t, "its namespaces", elsewhere, func(r *rig) {
		r.mustReconcile(r.createPod)

		assert.Zero(r, timed(func() { r.mustReconcile(r.listPods) }))
		assert.Empty(r, r.names())
		assert.ErrorContains(r, r.Get(r.Context(), keyA, &corev1.Pod{}), "unknown namespace")
	})
	onRig(t, "a Transform", withTransform(func(obj client.Object) { obj.SetGenerateName("") }), func(r *rig) {
		p := pod("a")
		r.must(r.Create(r.Context(), p))

		assert.Empty(r, r.podA().GenerateName)
		assert.Equal(r, "web-", p.GenerateName)
	})
	onBoth(t, "a Transform that drops the UID", withTransform(func(obj client.Object) { obj.SetUID("") }), func(r *rig) {
		r.flow(ms)
		p := pod("a")
		r.must(r.Create(r.Context(), p), r.Delete(r.Context(), p), r.stranger.Create(r.Context(), pod("a")))
		time.Sleep(time.Second)

		assert.Equal(r, "103", r.podA().ResourceVersion)
	})
	onBoth(t, "a Transform that drops the version", withTransform(func(obj client.Object) { obj.SetResourceVersion("") }), func(r *rig) {
		r.must(r.createPod(r.Context()), r.stranger.Patch(r.Context(), pod("a"), relabel))
		r.catchUp()

		assert.Equal(r, "other", r.podA().Labels["app"])
	})
	failing := setup{configure: func(o *ctrl.Options) {
		o.Cache.DefaultTransform = func(any) (any, error) { return nil, errors.New("malformed") }
	}}
	onRig(t, "a Transform that fails", failing, func(r *rig) {
		p := pod("a")
		r.must(r.Create(r.Context(), p))

		require.True(r, apierrors.IsNotFound(r.Get(r.Context(), keyA, p)))
		assert.Equal(r, "101", p.ResourceVersion, "a failed Get leaves its argument alone")
	})
}

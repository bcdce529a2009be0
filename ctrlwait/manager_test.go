package ctrlwait_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/wait/wait/ctrlwait"
)

func withNewClient(f client.NewClientFunc) setup {
	return setup{configure: func(o *ctrl.Options) { o.NewClient = f }}
}

func withNewCache(f cache.NewCacheFunc) setup {
	return setup{isLazy: true, configure: func(o *ctrl.Options) { o.NewCache = f }}
}

func TestTheCallersNewClientIsKept(t *testing.T) {
	namespaced := withNewClient(func(config *rest.Config, o client.Options) (client.Client, error) {
		c, err := client.New(config, o)
		return client.NewNamespacedClient(c, "ns"), err
	})
	onRig(t, "a namespaced client", namespaced, func(r *rig) {
		p := pod("a")
		p.Namespace = ""
		r.must(r.Create(r.Context(), p))
		assert.Equal(r, []string{"a"}, r.names())

		p = pod("a")
		p.Namespace = ""
		r.must(r.Delete(r.Context(), p))
		assert.Empty(r, r.names())
	})
	replacing := withNewClient(func(config *rest.Config, o client.Options) (client.Client, error) {
		o.Cache = &client.CacheOptions{Reader: o.Cache.Reader.(cache.Cache), Unstructured: true}
		return client.New(config, o)
	})
	onRig(t, "one that replaces the cache options", replacing, func(r *rig) {
		r.must(r.createPod(r.Context()))

		assert.Equal(r, []string{"a"}, r.names())
	})
	wrapping := withNewClient(func(config *rest.Config, o client.Options) (client.Client, error) {
		c, err := client.New(config, o)
		return ctrlwait.Client(c, fake.NewClientBuilder().Build()), err
	})
	onRig(t, "one that calls Client", wrapping, func(r *rig) {
		r.must(r.createPod(r.Context()))

		assert.Equal(r, []string{"a"}, r.names())
	})
	watching := withNewClient(func(config *rest.Config, o client.Options) (client.Client, error) {
		return client.NewWithWatch(config, o)
	})
	watching.isLazy = true
	onRig(t, "one that can watch", watching, func(r *rig) {
		w, err := r.manager.GetClient().(client.WithWatch).Watch(r.Context(), &corev1.PodList{})
		r.must(err, r.createPod(r.Context()))
		defer w.Stop()
		r.flow(0)

		assert.Equal(r, watch.Added, (<-w.ResultChan()).Type)
	})
}

func TestTheCallersCacheIsKept(t *testing.T) {
	changing := withNewCache(func(config *rest.Config, o cache.Options) (cache.Cache, error) {
		o.DefaultLabelSelector = onlyWeb.AsSelector()
		o.HTTPClient = nil
		return cache.New(config, o)
	})
	onRig(t, "a NewCache that changes the options", changing, func(r *rig) {
		r.must(r.createPod(r.Context()), r.Patch(r.Context(), pod("a"), relabel))
		assert.Nil(r, r.podA(), "the first read starts the informer")
		r.must(r.Create(r.Context(), pod("b")))

		assert.Equal(r, []string{"b"}, r.names())
		assert.Zero(r, r.askCount())
	})
	bypassing := withNewCache(func(config *rest.Config, o cache.Options) (cache.Cache, error) {
		return cache.New(config, cache.Options{Mapper: o.Mapper})
	})
	onRig(t, "one that bypasses them gets Client's rules", bypassing, func(r *rig) {
		_, err := r.manager.GetCache().GetInformer(r.Context(), &corev1.Pod{})
		r.must(err)
		r.mustReconcile(r.createPod)

		assert.NotNil(r, r.podA())
		assert.True(r, r.isRefused(r.listPods))
	})
	ownReader := setup{configure: func(o *ctrl.Options) {
		o.Client.Cache = &client.CacheOptions{Reader: fake.NewClientBuilder().Build()}
	}}
	onRig(t, "and so does a Reader", ownReader, func(r *rig) {
		r.flow(0)
		r.mustReconcile(r.createPod)

		assert.NotNil(r, r.podA())
		assert.True(r, r.isRefused(r.listPods))
	})
	var made int
	counting := setup{configure: func(o *ctrl.Options) {
		o.Cache.NewInformer = func(lw toolscache.ListerWatcher, obj runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			made++
			return toolscache.NewSharedIndexInformer(lw, obj, resync, indexers)
		}
	}}
	onRig(t, "a NewInformer", counting, func(r *rig) {
		r.must(r.createPod(r.Context()))

		assert.Equal(r, []string{"a"}, r.names())
		assert.Equal(r, 2, made)
	})
}

package ctrlwait_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// An eventLog is a handler that describes the events of the typed informer.
type eventLog struct {
	during func() // called in each event
	remove func()

	mu     sync.Mutex
	events []string
}

func (r *rig) logEvents(during func()) *eventLog {
	informer, err := r.manager.GetCache().GetInformer(r.Context(), &corev1.Pod{})
	r.must(err)
	l := &eventLog{during: during}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerDetailedFuncs{
		AddFunc: func(item any, isInInitialList bool) {
			if !isInInitialList {
				l.note("add", item)
			}
		},
		UpdateFunc: func(_, item any) { l.note("update", item) },
		DeleteFunc: func(item any) { l.note("delete", item) },
	})
	r.must(err)
	l.remove = func() { r.must(informer.RemoveEventHandler(registration)) }
	r.names() // so that entries are checked
	return l
}

func (l *eventLog) note(what string, item any) {
	if p, ok := item.(*corev1.Pod); ok {
		what = fmt.Sprint(what, " ", p.Name, " ", p.ResourceVersion)
	}
	l.mu.Lock()
	l.events = append(l.events, what)
	l.mu.Unlock()
	if l.during != nil {
		l.during()
	}
}

func (l *eventLog) after(d time.Duration) []string {
	time.Sleep(d)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.events
}

func TestHandlersGetTheEventThatTheyWouldMiss(t *testing.T) {
	onRig(t, "an object that the store never had is gone", setup{}, func(r *rig) {
		log := r.logEvents(nil)
		r.must(r.createPod(r.Context()), r.stranger.Delete(r.Context(), pod("a")))

		assert.Equal(r, []string{"delete a 101"}, log.after(time.Minute))
	})
	onRig(t, "or has a successor", setup{}, func(r *rig) {
		log := r.logEvents(nil)
		r.must(r.createPod(r.Context()), r.stranger.Delete(r.Context(), pod("a")), r.stranger.Create(r.Context(), pod("a")))

		assert.Equal(r, []string{"delete a 101"}, log.after(time.Minute))
	})
	onRig(t, "a patch is undone", setup{}, func(r *rig) {
		backup := r.existing()
		log := r.logEvents(nil)
		r.must(r.Patch(r.Context(), pod("a"), relabel))
		r.server.restore(backup)

		assert.Equal(r, []string{"update a 101"}, log.after(time.Minute))
	})
	onRig(t, "a delete is undone", setup{}, func(r *rig) {
		backup := r.existing()
		log := r.logEvents(nil)
		r.must(r.Delete(r.Context(), backup))
		assert.Empty(r, r.names())
		r.server.restore(backup)

		assert.Equal(r, []string{"add a 101"}, log.after(time.Minute))
	})
	onRig(t, "an entry has hidden a version that has no order", setup{versionPrefix: "v"}, func(r *rig) {
		log := r.logEvents(nil)
		r.must(r.createPod(r.Context()))
		r.typed.set(func() { r.typed.backlog = nil })
		r.must(r.stranger.Patch(r.Context(), pod("a"), relabel))
		r.catchUp()

		assert.Equal(r, []string{"add a v102", "update a v102"}, log.after(time.Minute))
	})
	onRig(t, "but not one that the store will report", setup{}, func(r *rig) {
		p := r.existing()
		log := r.logEvents(nil)
		r.must(r.Patch(r.Context(), p, relabel), r.stranger.Delete(r.Context(), p))

		assert.Empty(r, log.after(time.Minute))
	})
	onRig(t, "nor after they are removed", setup{}, func(r *rig) {
		log := r.logEvents(nil)
		r.must(r.createPod(r.Context()), r.stranger.Delete(r.Context(), pod("a")))
		log.remove()

		assert.Empty(r, log.after(time.Minute))
	})
	onRig(t, "never during a real event", setup{}, func(r *rig) {
		log := r.logEvents(func() { time.Sleep(time.Second) })
		r.must(r.stranger.Create(r.Context(), pod("b")))
		r.catchUp()
		r.must(r.createPod(r.Context()), r.stranger.Delete(r.Context(), pod("a")))

		assert.Equal(r, []string{"add b 101"}, log.after(999*ms))
		assert.Equal(r, []string{"add b 101", "delete a 102"}, log.after(2*time.Second))
	})
}

func TestAHandlerReadsTheEventThatItGets(t *testing.T) {
	onRig(t, "a relist's delete", setup{}, func(r *rig) {
		p := r.existing()
		listed := make(chan int, 2)
		r.logEvents(func() {
			var list corev1.PodList
			assert.NoError(r, r.List(context.Background(), &list))
			listed <- len(list.Items)
		})
		r.failReads(errUnavailable) // so that no check comes first
		r.must(r.Patch(r.Context(), p, relabel), r.stranger.Delete(r.Context(), p))
		r.typed.expire()
		time.Sleep(760 * ms) // an informer pauses for at least 800ms
		r.failReads(nil)

		assert.Zero(r, <-listed)
	})
}

func TestAnInformerThatIsRemovedLeavesNoEntries(t *testing.T) {
	onRig(t, "and its successor lists the write", setup{}, func(r *rig) {
		r.must(r.createPod(r.Context()), r.stranger.Delete(r.Context(), pod("a")))
		r.must(r.manager.GetCache().RemoveInformer(r.Context(), &corev1.Pod{}))
		r.must(r.Create(r.Context(), pod("b")))
		time.Sleep(ms)

		assert.Equal(r, []string{"b"}, r.names(client.InNamespace("ns")))
	})
}

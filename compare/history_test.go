package compare

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// An op is one call on a cache. All calls use one key, where they contend most.
type op struct {
	name string
	uid  string
	n    int
	id   int // which expectation, or which write
	err  error
}

func (o op) owner() wait.Owner { return wait.Owner{Key: "key", UID: o.uid} }

// A history is the concurrent calls of one round, on a logical clock.
type history struct {
	clock atomic.Int64
	mu    sync.Mutex
	ops   []porcupine.Operation
}

// begin notes the start of a call, and returns the function that notes its end.
func (h *history) begin() func(in op, out any) {
	call := h.clock.Add(1)
	return func(in op, out any) {
		ret := h.clock.Add(1)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.ops = append(h.ops, porcupine.Operation{Input: in, Output: out, Call: call, Return: ret})
	}
}

// checkHistories checks that concurrent calls on a C could have been made one
// at a time, on a model M that starts as its zero value.
func checkHistories[C any, M comparable](t *testing.T, call func(*C, dice, *history), step func(*M, op) string) {
	model := porcupine.Model{
		Init: func() any { return *new(M) },
		Step: func(state, in, out any) (bool, any) {
			m := state.(M)
			return step(&m, in.(op)) == out, m
		},
	}
	for round := range size(1_000, 30_000) {
		var (
			cache C
			h     history
			wg    sync.WaitGroup
		)
		for client := range 4 {
			wg.Go(func() {
				d := newDice(round*4 + client)
				for range 12 {
					call(&cache, d, &h)
					runtime.Gosched()
				}
			})
		}
		wg.Wait()
		require.True(t, porcupine.CheckOperations(model, h.ops), "round %d: %+v", round, h.ops)
	}
}

func randomOp(d dice, names ...string) op {
	o := op{name: pick(d, names...), uid: pick(d, "a", "a", "a", "b"), n: 1 + d.IntN(3)}
	if o.name == "Forget" && d.oneIn(2) {
		o.uid = ""
	}
	return o
}

func TestExpectationsAreLinearizable(t *testing.T) {
	ids := []string{"x", "y"}
	type model struct {
		uid    string
		counts [2]int
	}
	checkHistories(t, func(e *wait.Expectations, d dice, h *history) {
		o := randomOp(d, "Expect", "ExpectN", "Observe", "ObserveN", "ObserveN", "Check", "Outstanding", "Forget")
		o.id = d.IntN(2)
		end, out := h.begin(), ""
		switch o.name {
		case "Expect":
			e.Expect(o.owner(), ids[o.id])
		case "ExpectN":
			e.ExpectN(o.owner(), ids[o.id], o.n)
		case "Observe":
			e.Observe(o.owner(), ids[o.id])
		case "ObserveN":
			e.ObserveN(o.owner(), ids[o.id], o.n)
		case "Check":
			verdict, _ := e.Check(o.owner())
			out = verdict.String()
		case "Outstanding":
			out = fmt.Sprint(e.Outstanding(o.owner()))
		case "Forget":
			e.Forget(o.owner())
		}
		end(o, out)
	}, func(m *model, o op) string {
		if o.name == "Forget" && (o.uid == "" || o.uid == m.uid) || o.name[0] == 'E' && o.uid != m.uid {
			*m = model{uid: o.uid}
		}
		counts := &m.counts
		if o.uid != m.uid {
			counts = new([2]int)
		}
		switch o.name {
		case "Expect":
			counts[o.id] = max(counts[o.id], 1)
		case "ExpectN":
			counts[o.id] += o.n
		case "Observe":
			counts[o.id] = max(counts[o.id]-1, 0)
		case "ObserveN":
			counts[o.id] = max(counts[o.id]-o.n, 0)
		case "Check":
			return map[bool]string{true: "Satisfied", false: "Pending"}[*counts == [2]int{}]
		case "Outstanding":
			var outstanding []string
			for i, id := range ids {
				if counts[i] > 0 {
					outstanding = append(outstanding, id)
				}
			}
			return fmt.Sprint(outstanding)
		}
		return ""
	})
}

// A statusModel follows each write in flight, where the cache keeps counters.
type statusModel struct {
	uid              string // "": no entry
	status, accepted int    // 0: none
	synced, doubtful bool
	dropOnRefusal    bool
	// Sets of writes in flight: all, those of an older status, and those that
	// such a write may have landed after.
	flying, stale, spoiled uint64
}

func (m *statusModel) store(status int, synced bool) {
	m.status, m.synced, m.stale, m.dropOnRefusal = status, false, m.flying, m.accepted == 0
	if synced {
		m.accept()
	}
}

func (m *statusModel) accept() {
	m.accepted, m.synced, m.doubtful, m.dropOnRefusal = m.status, true, false, true
}

func (m *statusModel) endWrite(bit uint64, err error) {
	if m.flying&bit == 0 {
		return
	}
	m.flying &^= bit
	switch {
	case m.stale&bit != 0:
		m.synced, m.doubtful, m.spoiled = false, true, m.flying
	case m.synced:
	case err == nil && m.spoiled&bit == 0:
		m.accept()
	case err != errRefused:
		m.doubtful = true
	case m.dropOnRefusal:
		*m = statusModel{}
	default:
		m.store(m.accepted, !m.doubtful)
		m.dropOnRefusal = true
	}
}

func (m *statusModel) step(o op) string {
	if o.uid != m.uid && (o.name == "Store" || o.name == "Commit" || o.name == "Sync") {
		*m = statusModel{uid: o.uid}
	}
	switch o.name {
	case "Store":
		m.store(o.id, o.n == 1)
	case "Commit", "Sync":
		if o.name == "Commit" || m.status == 0 {
			m.store(o.id, o.name == "Sync")
		}
		if m.synced {
			return fmt.Sprint("has ", m.status)
		}
		m.flying |= 1 << o.id
		return fmt.Sprint("writes ", m.status)
	case "end":
		m.endWrite(1<<o.id, o.err)
	case "Load":
		if o.uid != m.uid {
			return fmt.Sprint(0, false, false)
		}
		return fmt.Sprint(m.status, m.synced, true)
	case "Forget":
		if o.uid == "" || o.uid == m.uid {
			*m = statusModel{}
		}
	}
	return ""
}

var errRefused = wait.Permanent(errBoom)

// A call that writes is two steps: up to the write, and from its end.
func TestExpectedStatusIsLinearizable(t *testing.T) {
	type cache struct {
		wait.ExpectedStatus[int]
		ids atomic.Int32
	}
	checkHistories(t, func(c *cache, d dice, h *history) {
		o := randomOp(d, "Sync", "Sync", "Commit", "Commit", "Store", "Load", "Load", "Load", "Forget")
		o.id, o.err = int(c.ids.Add(1)), pick(d, nil, nil, errBoom, errRefused)
		end, out := h.begin(), ""
		write := func(_ context.Context, status int) error {
			end(o, fmt.Sprint("writes ", status))
			runtime.Gosched()
			o.name, end = "end", h.begin()
			return o.err
		}
		switch o.name {
		case "Sync":
			if status, _ := c.Sync(t.Context(), o.owner(), o.id, write); o.name == "Sync" {
				out = fmt.Sprint("has ", status)
			}
		case "Commit":
			_ = c.Commit(t.Context(), o.owner(), o.id, write)
		case "Store":
			c.Store(o.owner(), o.id, o.n == 1)
		case "Load":
			out = fmt.Sprint(c.Load(o.owner()))
		case "Forget":
			c.Forget(o.owner())
		}
		end(o, out)
	}, (*statusModel).step)
}

package compare

import (
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // Terraform logs every pause
	os.Exit(m.Run())
}

const (
	ms  = time.Millisecond
	sec = time.Second
)

var errBoom = errors.New("boom")

// A trace is what a user can see of one wait.
type trace struct {
	Calls  []time.Duration
	End    time.Duration
	Result string
}

// A recorder notes the calls of a callback.
type recorder struct {
	start time.Time
	mu    sync.Mutex
	calls []time.Duration
}

// call notes a call and returns its number, from 0.
func (r *recorder) call() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, time.Since(r.start))
	return len(r.calls) - 1
}

// record runs a wait in virtual time. Calls made after it returns are included.
func record(t *testing.T, run func(*recorder) string) (tr trace) {
	synctest.Test(t, func(*testing.T) {
		r := &recorder{start: time.Now()}
		tr.Result = run(r)
		tr.End = time.Since(r.start)
		time.Sleep(24 * time.Hour)
		r.mu.Lock()
		defer r.mu.Unlock()
		tr.Calls = r.calls
	})
	return tr
}

func (tr trace) equal(other trace) bool {
	return slices.Equal(tr.Calls, other.Calls) && tr.End == other.End && tr.Result == other.Result
}

// before returns the calls made before d.
func (tr trace) before(d time.Duration) []time.Duration {
	n, _ := slices.BinarySearch(tr.Calls, d)
	return tr.Calls[:n]
}

// dice draws the values of a script.
type dice struct{ *rand.Rand }

func newDice(seed int) dice { return dice{rand.New(rand.NewPCG(uint64(seed), 0))} }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

// upTo returns a duration to the nanosecond, so that no two events tie.
func (d dice) upTo(most time.Duration) time.Duration {
	return most/20 + time.Duration(d.Int64N(int64(most)))
}

// maybe returns upTo(most) one time in n, and otherwise 0.
func (d dice) maybe(n int, most time.Duration) time.Duration {
	if d.oneIn(n) {
		return d.upTo(most)
	}
	return 0
}

func pick[T any](d dice, values ...T) T { return values[d.IntN(len(values))] }

// A tally counts scripts by the departure that explains their difference.
type tally map[string]int

const same = "same"

func (c tally) check(t *testing.T, script any, theirs, ours trace, departure func() string) {
	t.Helper()
	name := same
	if !theirs.equal(ours) {
		name = departure()
	}
	if name == "" {
		t.Fatalf("no departure explains\nscript: %+v\ntheirs: %+v\nours:   %+v", script, theirs, ours)
	}
	c[name]++
}

func seconds(values ...float64) []time.Duration {
	var ds []time.Duration
	for _, v := range values {
		d, _ := time.ParseDuration(fmt.Sprint(v, "s"))
		ds = append(ds, d)
	}
	return ds
}

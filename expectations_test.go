package wait_test

import (
	"context"
	"fmt"
	"maps"
	"math"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

var (
	web      = wait.Owner{Key: "default/web", UID: "1"}
	newWeb   = wait.Owner{Key: "default/web", UID: "2"}
	webByKey = wait.Owner{Key: "default/web"}
)

func assertCheck(t *testing.T, e *wait.Expectations, o wait.Owner, want wait.Verdict, wantAfter time.Duration) {
	t.Helper()
	verdict, after := e.Check(o)
	assert.Equal(t, want, verdict)
	assert.Equal(t, wantAfter, after)
}

func TestExpectAndObserve(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		var e wait.Expectations
		assertCheck(t, &e, web, wait.Satisfied, 0)
		e.Observe(web, "a") // an event before its expectation is not kept

		e.Expect(web, "c", "a", "a")
		time.Sleep(time.Minute)
		e.Expect(web, "b", "a")
		assert.Equal(t, []string{"a", "b", "c"}, e.Outstanding(web))
		assert.Equal(t, 1, e.Len())

		e.Observe(web, "c", "unknown")
		assertCheck(t, &e, web, wait.Pending, 4*time.Minute)
		e.Observe(web, "a")
		assertCheck(t, &e, web, wait.Pending, 5*time.Minute)
		e.Observe(web, "b")
		assertCheck(t, &e, web, wait.Satisfied, 0)
		assert.Empty(t, e.Outstanding(web))
		assert.Zero(t, e.Len())
	})
}

func TestExpectN(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		e := wait.Expectations{TTL: time.Minute}
		e.ExpectN(web, "pods", 0)
		e.ExpectN(web, "pods", -1)
		e.Expect(web)
		assert.Zero(t, e.Len())

		e.ExpectN(web, "pods", 2)
		time.Sleep(10 * sec)
		e.Expect(web, "other", "pods")
		time.Sleep(10 * sec)
		e.ExpectN(web, "pods", 2)
		assertCheck(t, &e, web, wait.Pending, 50*sec)
		e.Observe(web, "other", "pods")
		assertCheck(t, &e, web, wait.Pending, time.Minute)

		e.ObserveN(web, "pods", -5)
		e.ObserveN(web, "pods", 2)
		assert.Equal(t, []string{"pods"}, e.Outstanding(web))
		e.ObserveN(web, "pods", 9)
		e.ExpectN(web, "pods", 1) // the surplus was not kept
		assertCheck(t, &e, web, wait.Pending, time.Minute)

		e.ExpectN(web, "pods", math.MaxInt)
		e.ObserveN(web, "pods", math.MaxInt-1)
		assert.Equal(t, []string{"pods"}, e.Outstanding(web))
	})
}

func TestExpiryLastsUntilObservedOrForgotten(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		e := wait.Expectations{TTL: -1}
		e.Expect(web, "old")
		time.Sleep(5*time.Minute - 1)
		assertCheck(t, &e, web, wait.Pending, 1)
		time.Sleep(time.Nanosecond)
		assertCheck(t, &e, web, wait.Expired, 5*time.Minute)

		e.ExpectN(web, "old", 1)
		e.Expect(web, "new")
		assertCheck(t, &e, web, wait.Expired, 5*time.Minute)
		e.ObserveN(web, "old", 2)
		assertCheck(t, &e, web, wait.Pending, 5*time.Minute)

		time.Sleep(24 * time.Hour)
		assertCheck(t, &e, web, wait.Expired, 5*time.Minute)
		e.Forget(web)
		assertCheck(t, &e, web, wait.Satisfied, 0)
	})
}

func TestExpectationsBelongToOneUID(t *testing.T) {
	var e wait.Expectations
	e.Expect(web, "a")

	assertCheck(t, &e, newWeb, wait.Satisfied, 0)
	assert.Empty(t, e.Outstanding(newWeb))
	require.NoError(t, e.Wait(t.Context(), newWeb))
	e.Observe(newWeb, "a")
	e.Observe(webByKey, "a")
	e.Forget(newWeb)
	assert.Equal(t, []string{"a"}, e.Outstanding(web))

	e.ExpectN(newWeb, "b", 1)
	assert.Empty(t, e.Outstanding(web))
	assert.Equal(t, []string{"b"}, e.Outstanding(newWeb))
	assert.Equal(t, 1, e.Len())

	e.Forget(webByKey)
	e.Forget(webByKey)
	assert.Zero(t, e.Len())
}

func TestExpectationsWait(t *testing.T) {
	for _, c := range []struct {
		name  string
		at10s func(*wait.Expectations)
		err   string
		end   time.Duration
	}{
		{"satisfied", func(e *wait.Expectations) { e.Observe(web, "a", "b") }, "", 10 * sec},
		{
			name:  "satisfied, a bit",
			at10s: func(e *wait.Expectations) { e.Observe(web, "a", "b"); e.Expect(web, "c") },
			err:   "",
			end:   10 * sec,
		},
		{"forgotten", func(e *wait.Expectations) { e.Forget(web) }, "", 10 * sec},
		{"replaced", func(e *wait.Expectations) { e.Expect(newWeb, "a") }, "", 10 * sec},
		{"expired", func(*wait.Expectations) {}, "a, b", 60 * sec},
		{
			name:  "expired later",
			at10s: func(e *wait.Expectations) { e.Expect(web, "c"); e.Observe(web, "a", "b") },
			err:   "c",
			end:   70 * sec,
		},
	} {
		scenario(t, c.name, func(t *testing.T, tl *timeline) {
			e := &wait.Expectations{TTL: time.Minute}
			e.Expect(web, "b", "a")
			time.AfterFunc(10*sec, func() { c.at10s(e) })
			ctx, events := observed(wait.WithMaxPause(t.Context(), 0))

			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() {
					err := e.Wait(ctx, web)
					assert.Equal(t, c.end, tl.now())
					if c.err == "" {
						assert.NoError(t, err)
						return
					}
					assert.ErrorIs(t, err, wait.ErrExpired)
					assert.EqualError(t, err, "expectations expired for default/web after 1m0s: still waiting for "+c.err)
				})
			}
			wg.Wait()
			assert.Empty(t, *events)
		})
	}
	scenario(t, "cancelled, and then a long list", func(t *testing.T, tl *timeline) {
		var e wait.Expectations
		for i := range 25 {
			e.Expect(web, strconv.Itoa(10+i))
		}
		assertBare(t, context.Canceled, e.Wait(cancelledIn(t, sec), web))
		assert.Equal(t, sec, tl.now())
		assert.ErrorContains(t, e.Wait(t.Context(), web), "28, 29 and 5 more")
	})
}

func TestVerdictPrintsItsName(t *testing.T) {
	var zero wait.Verdict
	assert.Equal(t, "Pending Satisfied Expired Verdict(7)", fmt.Sprint(zero, wait.Satisfied, wait.Expired, wait.Verdict(7)))
}

// Each worker's Observe can empty and remove the entry that another's Expect
// is about to use.
func TestNoExpectationIsLostUnderContention(t *testing.T) {
	var (
		e  wait.Expectations
		wg sync.WaitGroup
	)
	for worker := range 16 {
		o := wait.Owner{Key: strconv.Itoa(worker % 4), UID: "1"}
		id := strconv.Itoa(worker)
		wg.Go(func() {
			for range 300 {
				e.Expect(o, id)
				if verdict, _ := e.Check(o); verdict != wait.Pending {
					t.Errorf("%v is %v with %s outstanding", o, verdict, id)
				}
				assert.Contains(t, e.Outstanding(o), id)
				wg.Go(func() { e.Observe(o, "somebody else's"); e.Len() })
				e.Observe(o, id)
			}
			e.ExpectN(o, "left", 1)
		})
	}
	wg.Wait()

	assert.Equal(t, 4, e.Len())
	for key := range 4 {
		o := wait.Owner{Key: strconv.Itoa(key), UID: "1"}
		e.ObserveN(o, "left", 3)
		assert.Equal(t, []string{"left"}, e.Outstanding(o))
		e.Observe(o, "left")
	}
	assert.Zero(t, e.Len())
}

func TestReadsAllocateNothing(t *testing.T) {
	var (
		e      wait.Expectations
		status wait.ExpectedStatus[string]
	)
	status.Store(web, "ready", true)
	assert.Zero(t, testing.AllocsPerRun(100, func() { e.Check(web); status.Load(web) }))
}

func TestAllYieldsWhatIsOutstanding(t *testing.T) {
	virtual(t, func(t *testing.T, _ *timeline) {
		e := wait.Expectations{TTL: time.Minute}
		old := wait.Owner{Key: "old", UID: "1"}
		young := wait.Owner{Key: "young"}
		settled := wait.Owner{Key: "settled"}
		e.Expect(old, "a")
		time.Sleep(time.Minute)
		e.Expect(young, "a")
		e.Expect(settled, "a")
		e.Observe(settled, "a")

		assert.Equal(t, map[wait.Owner]wait.Verdict{old: wait.Expired, young: wait.Pending}, maps.Collect(e.All()))
		for o := range e.All() {
			e.Forget(o)
			break
		}
		assert.Equal(t, 1, e.Len())
	})
}

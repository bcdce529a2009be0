package wait_test

import (
	"fmt"
	"hash/crc32"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wait/wait"
)

// goldenV1 returns stored checkpoints by name. Users hold strings like these,
// so the file never changes: a new format gets a new one.
func goldenV1(t testing.TB) map[string]string {
	data, err := os.ReadFile("testdata/checkpoints-v1.txt")
	require.NoError(t, err)
	golden := map[string]string{}
	for line := range strings.Lines(string(data)) {
		fields := strings.Fields(line)
		golden[fields[0]] = fields[1]
	}
	return golden
}

func goldenStepper(refresh refreshFunc, checkpoint string) *stepper {
	return &stepper{
		policy:  wait.Policy{Delay: 2 * sec, Interval: sec, Factor: 2, Timeout: 20 * sec},
		states:  states{Target: []string{"t"}, Consecutive: 2, AbsentFor: 6 * sec},
		refresh: refresh, checkpoint: checkpoint,
	}
}

func TestVersion1IsWrittenAndRead(t *testing.T) {
	golden := goldenV1(t)
	for _, c := range []struct {
		name   string
		before string // the refreshes that lead to the checkpoint
		after  string // and those that follow it
		calls  []time.Duration
		cause  error
	}{
		{"delayed", "", "t", seconds(2, 3), nil},
		{"pending", "p p", "p", seconds(5, 9, 17, 20), wait.ErrWaitTimeout},
		{"absent", "p - -", "-", seconds(9), wait.ErrAbsent},
		{"streak", "p t", "t", seconds(4), nil},
		{"failed", "p !", "p p t", seconds(3, 5, 9, 13), nil},
		{"timed-out", "p p p p p p", "t", seconds(20, 52), nil},
		{"done", "t t", "t", seconds(3), nil},
	} {
		var savedAt time.Duration
		scenario(t, "write "+c.name, func(t *testing.T, tl *timeline) {
			s := goldenStepper(tl.refresh(c.before), "")
			step, _ := s.step(t.Context())
			for range strings.Fields(c.before) {
				time.Sleep(step.After)
				step, _ = s.step(t.Context())
			}
			assert.Equal(t, golden[c.name], step.Checkpoint)
			savedAt = tl.now()
		})
		scenario(t, "read "+c.name, func(t *testing.T, tl *timeline) {
			time.Sleep(savedAt)
			err := goldenStepper(tl.refresh(c.after), " "+golden[c.name]+"\r\n").finish(t)
			assert.ErrorIs(t, err, c.cause)
			assert.Equal(t, c.calls, tl.times())
		})
	}
}

func sealed(body string) string {
	return fmt.Sprintf("%s.%08x", body, crc32.ChecksumIEEE([]byte(body)))
}

func TestDamagedCheckpointsAreRefused(t *testing.T) {
	bad := []string{
		"v2.done", "done", " junk ", "v1.done.", strings.Repeat("v1.", 1<<20),
		sealed("v2.wait.1.1.1.1.1.1.-"),
		sealed("v1.done.1.1.1.1.1.1.-"),
		sealed("v1.wait.-1.1.1.1.1.1.-"),
		sealed("v1.wait.1.1.-1.1.1.1.-"),
		sealed("v1.wait.+1.01.1.1.1.1.-"),
		sealed("v1.wait.9223372036854775807.1.1.1.1.1.-"),
		sealed("v1.wait.1.1.9223372036854775808.1.1.1.-"),
		sealed("v1.wait.1.1.1.1000000000.1.1.-"),
		sealed("v1.wait.1.1.1.1.2.1.-"),
		sealed("v1.wait.1.1.1.1.1.2.-"),
		sealed("v1.wait.1.1.1.1.1.0.2"),
	}
	for _, good := range goldenV1(t) {
		for i := range len(good) {
			bad = append(bad, good[:max(i, 1)], good[:i]+string(good[i]^1)+good[i+1:])
		}
	}
	for _, checkpoint := range bad {
		var tl timeline
		step, err := goldenStepper(tl.refresh("t"), checkpoint).step(t.Context())
		assertInvalid(t, "checkpoint", err)
		assert.Equal(t, wait.Step[int]{Checkpoint: checkpoint}, step)
		assert.Empty(t, tl.times())
	}
}

// Whatever it is given, StepState refuses it, or settles on a checkpoint that
// it can read. Each input is also tried with a valid checksum added, which the
// fuzzer would seldom find.
func FuzzCheckpoint(f *testing.F) {
	for _, good := range goldenV1(f) {
		f.Add(good)
		f.Add(good[:strings.LastIndex(good, ".")])
	}
	f.Add("v1.wait.0.9223372036854775807.9223372036854775807.999999999.999999999.999999999.9223372036854775807")
	f.Add("v1.fail.9223372036854775807.0.9223372036854775807.0.0.0.0")
	f.Add("v1.wait.4000000000000000000.4000000000000000000.9000000000000000000.999999999.999999999.999999999.4000000000000000000")
	f.Fuzz(func(t *testing.T, text string) {
		for _, script := range []string{"p", "-", "t"} {
			for _, checkpoint := range []string{text, sealed(text)} {
				virtual(t, func(t *testing.T, tl *timeline) { assertSettles(t, goldenStepper(tl.refresh(script), checkpoint)) })
			}
		}
	})
}

func assertSettles(t *testing.T, s *stepper) {
	step, err := s.step(t.Context())
	if _, gaveUp := err.(*wait.Error); err != nil && !gaveUp {
		require.ErrorIs(t, err, wait.ErrInvalid)
		require.Zero(t, s.changes)
		return
	}
	for range 5 {
		require.LessOrEqual(t, len(step.Checkpoint), 128)
		require.NotErrorIs(t, err, wait.ErrInvalid)
		if err == nil || step.Seen { // an early call may have both an error and After
			require.Equal(t, err == nil && !step.Done, step.After > 0)
		}
		require.GreaterOrEqual(t, step.After, time.Duration(0))
		if err != nil {
			require.GreaterOrEqual(t, explained(t, err).Elapsed, time.Duration(0))
		}
		step, err = s.step(t.Context())
	}
	require.LessOrEqual(t, s.changes, 3)
}

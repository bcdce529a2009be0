package wait

import (
	"fmt"
	"hash/crc32"
	"math"
	"strconv"
	"strings"
	"time"
)

// A checkpoint is a StepState wait between two calls. Its text is a stored
// format, described in docs/controllers.md: every later release must read version 1.
type checkpoint struct {
	phase       phase
	start       time.Duration // from the Unix epoch
	last        time.Duration // the end of the last step, from start
	pause       time.Duration // from last to the next attempt
	attempts    int
	pauseNumber int
	history     history
}

type phase string

const (
	phaseWaiting phase = "wait"
	phaseFailed  phase = "fail" // a call has failed; the wait may yet go on
	phaseLate    phase = "late" // a call has reported the timeout
	phaseDone    phase = "done"
)

// afterFailure reports whether the wait has returned an error, and not gone on since.
func (p phase) afterFailure() bool { return p == phaseFailed || p == phaseLate }

const (
	checkpointVersion = "v1"
	doneCheckpoint    = checkpointVersion + "." + string(phaseDone)
	maxCheckpointLen  = 128
	maxCount          = 999_999_999 // counts stop here, to stay within maxCheckpointLen
)

func (c *checkpoint) String() string {
	if c.phase == phaseDone {
		return doneCheckpoint
	}
	since := "-"
	if c.history.absences > 0 {
		since = strconv.FormatInt(int64(c.history.absentSince), 10)
	}
	body := fmt.Sprintf("%s.%s.%d.%d.%d.%d.%d.%d.%s", checkpointVersion, c.phase, c.start, c.last, c.pause,
		min(c.attempts, maxCount), min(c.pauseNumber, maxCount), min(c.history.streak, maxCount), since)
	return fmt.Sprintf("%s.%08x", body, crc32.ChecksumIEEE([]byte(body)))
}

func parseCheckpoint(text string) (checkpoint, error) {
	switch {
	case text == doneCheckpoint:
		return checkpoint{phase: phaseDone}, nil
	case len(text) > maxCheckpointLen:
		return checkpoint{}, invalid("checkpoint", "is longer than "+strconv.Itoa(maxCheckpointLen)+" bytes")
	case !strings.HasPrefix(text, checkpointVersion+"."):
		return checkpoint{}, invalid("checkpoint", strconv.Quote(text)+" has an unknown format version")
	}
	// Printing what was read, and comparing, checks the syntax and the checksum.
	c, ok := scanCheckpoint(strings.Split(text, "."))
	if ok && c.plausible() && c.String() == text {
		return c, nil
	}
	return checkpoint{}, invalid("checkpoint", strconv.Quote(text)+" is damaged")
}

// scanCheckpoint reads a field that is no number, or out of range, as 0.
func scanCheckpoint(fields []string) (c checkpoint, ok bool) {
	if len(fields) != 10 {
		return c, false
	}
	number := func(i int, limit int64) int64 {
		n, err := strconv.ParseInt(fields[i], 10, 64)
		if err != nil || n < 0 || n > limit {
			return 0
		}
		return n
	}
	duration := func(i int) time.Duration { return time.Duration(number(i, math.MaxInt64)) }
	count := func(i int) int { return int(number(i, maxCount)) }
	c = checkpoint{
		phase:       phase(fields[1]),
		start:       duration(2),
		last:        duration(3),
		pause:       duration(4),
		attempts:    count(5),
		pauseNumber: count(6),
		history:     history{streak: count(7), absentSince: duration(8)},
	}
	if fields[8] != "-" {
		c.history.absences = 1
	}
	return c, true
}

// plausible reports whether some wait could have reached c.
func (c *checkpoint) plausible() bool {
	knownPhase := c.phase == phaseWaiting || c.phase.afterFailure()
	timesFit := c.last <= maxDuration-c.start && c.history.absentSince <= c.last
	countsFit := c.pauseNumber <= c.attempts && c.history.streak <= c.attempts
	return knownPhase && timesFit && countsFit
}

// Ratios reads the output of several rounds of benchmarks and prints the ratios
// that docs/performance.md reports. Each is the median of the rounds' own
// ratios, which cancels most of a shared machine's drift.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	timeUnit   = "ns/op"
	memoryUnit = "held-B/op"
)

var pairs = []struct{ unit, group, ours, base string }{
	{timeUnit, "FirstAttempt", "For", "Cenkalti"},
	{timeUnit, "FirstAttempt", "For", "Avast"},
	{timeUnit, "FirstAttempt", "For", "Sethvargo"},
	{timeUnit, "FirstAttempt", "PollUntilContextCancel", "KubernetesPoll"},
	{timeUnit, "FirstAttempt", "WaitForStateContext", "Terraform"},
	{timeUnit, "FirstAttemptWithDeadline", "For", "Cenkalti"},
	{timeUnit, "FirstAttemptWithDeadline", "For", "Avast"},
	{timeUnit, "FirstAttemptWithDeadline", "For", "Sethvargo"},
	{timeUnit, "FirstAttemptWithDeadline", "For", "KubernetesPoll"},
	{timeUnit, "Pause", "For", "HandWritten"},
	{timeUnit, "Pause", "ForState", "HandWritten"},
	{timeUnit, "Pause", "PollUntilContextCancel", "HandWritten"},
	{timeUnit, "Pause", "UntilWithContext", "HandWritten"},
	{timeUnit, "Pause", "For", "Cenkalti"},
	{timeUnit, "Pause", "For", "Avast"},
	{timeUnit, "Pause", "For", "Sethvargo"},
	{timeUnit, "Pause", "PollUntilContextCancel", "KubernetesPoll"},
	{timeUnit, "Pause", "WaitForStateContext", "Terraform"},
	{timeUnit, "Request", "Httpwait", "Retryablehttp"},
	{timeUnit, "Request", "Httpwait", "Failsafe"},
	{timeUnit, "Request", "Httpwait", "AWS"},
	{memoryUnit, "Pausing", "WaitForStateContext", "Terraform"},
	{timeUnit, "Read", "ExpectedStatusLoad", "SyncMapHit"},
	{timeUnit, "Read", "ExpectationsCheck", "SyncMapMiss"},
}

func main() {
	results := map[string][]float64{} // by "name unit", a value for each round
	var scales []string
	line, input := regexp.MustCompile(`^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.*)`), bufio.NewScanner(os.Stdin)
	for input.Scan() {
		m := line.FindStringSubmatch(input.Text())
		if m == nil {
			continue
		}
		for metric := range slices.Chunk(strings.Fields(m[2]), 2) {
			v, err := strconv.ParseFloat(metric[0], 64)
			if err != nil {
				log.Fatal(err)
			}
			key := m[1] + " " + metric[len(metric)-1]
			results[key] = append(results[key], v)
		}
		if name, ok := strings.CutSuffix(m[1], "/10000"); ok && !slices.Contains(scales, name) {
			scales = append(scales, name)
		}
	}

	show := func(unit, group, ours, base string) {
		a, b := slices.Clone(results[group+"/"+ours+" "+unit]), results[group+"/"+base+" "+unit]
		if len(a) == 0 || len(a) != len(b) {
			log.Fatalf("%s: %d results for %s and %d for %s", group, len(a), ours, len(b), base)
		}
		for i := range a {
			a[i] /= b[i]
		}
		slices.Sort(a)
		n := len(a)
		fmt.Printf("%5.2f (middle half %.2f to %.2f)  %-9s  %s: %s / %s\n", (a[n/2]+a[(n-1)/2])/2, a[n/4], a[n-1-n/4], unit, group, ours, base)
	}
	for _, p := range pairs {
		show(p.unit, p.group, p.ours, p.base)
	}
	for _, unit := range []string{timeUnit, memoryUnit} {
		for _, name := range scales {
			show(unit, name, "100000", "10000")
		}
	}
}

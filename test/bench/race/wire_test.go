//go:build bench && linux

package race

import (
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

var soak = flag.Duration("soak", 10*time.Minute, "how long 10,000 nodes stay under load")

const (
	wireNodes, wireMasters = 1000, 100
	// For the rate, each master keeps this many asks open. For the wait it asks for one, and pauses.
	rateWindow = 100
	askPause   = 100 * time.Millisecond
	roundTime  = 3 * time.Second
	jvmWarmUp  = 20 * time.Second
)

var wireFigures = map[string]figure{
	"rate":   {"Sustained grants", "grants/s"},
	"cpu":    {"Sustained grants, for the RM's CPU time", "grants/s"},
	"median": {"Ask to grant, median", "ms"},
	"p99":    {"Ask to grant, 99th percentile", "ms"},
}

func recordWaits(record recorder, waits []time.Duration) {
	record(wireFigures["median"], milliseconds(quantile(waits, 0.5)))
	record(wireFigures["p99"], milliseconds(quantile(waits, 0.99)))
}

func TestAskToGrant(t *testing.T) {
	r := begin(t)
	if r == nil {
		return
	}
	r.enter("Heddle", func(t *testing.T, record recorder) {
		l := startLoad(t, wireNodes, 0, wireMasters, rateWindow, 0)
		l.measure(roundTime)
		for range *rounds {
			cpu, granted := usageOf(t, l.RM.PID()).cpuSeconds, l.granted.Load()
			rate, _ := l.measure(roundTime)
			record(wireFigures["cpu"], float64(l.granted.Load()-granted)/(usageOf(t, l.RM.PID()).cpuSeconds-cpu))
			record(wireFigures["rate"], rate)
		}
		l.pause.Store(int64(askPause))
		l.window.Store(1)
		l.measure(roundTime)
		for range *rounds {
			_, waits := l.measure(roundTime)
			recordWaits(record, waits)
		}
	})
	r.enterYARN(func(t *testing.T, record recorder, tuned bool) {
		// With this many nodes, faster heartbeats only take the cores from scheduling.
		y := installYARN(t, tuned, settings{"yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 1000})
		rm := y.startRM("-XX:+UseParallelGC", "-Xmx4g")
		y.compile("Load.java")
		args := fmt.Sprintln(wireNodes, wireMasters, rateWindow, jvmWarmUp.Milliseconds(), roundTime.Milliseconds(), askPause.Milliseconds(), *rounds, rm.PID())
		_, output := timed(t, y.java(append([]string{"-XX:+UseParallelGC", "Load"}, strings.Fields(args)...)...))
		for line := range strings.Lines(output) {
			name, text, _ := strings.Cut(strings.TrimSpace(line), " ")
			value, err := strconv.ParseFloat(text, 64)
			require.NoError(t, err)
			record(wireFigures[name], value)
		}
	})
}

func TestTenThousandNodes(t *testing.T) {
	r := beginWithoutYARN(t)
	if r == nil {
		return
	}
	r.enter("Heddle", func(t *testing.T, record recorder) {
		const nodes, containers, parts = 10_000, 500_000, 10
		l := startLoad(t, nodes, containers, wireMasters, 1, askPause)
		l.keepPageOpen("/")
		testcluster.Await(t, "a heartbeat for every container", func() bool { return l.Status().Usage.MemoryBytes > containers*480<<20 })
		pauses := l.longPauses()
		for range parts {
			before := usageOf(t, l.RM.PID()).cpuSeconds
			rate, waits := l.measure(*soak / parts)
			after := usageOf(t, l.RM.PID()).cpuSeconds
			record(wireFigures["rate"], rate)
			recordWaits(record, waits)
			record(figure{"RM CPU", "cores"}, (after-before)/(*soak/parts).Seconds())
			status := l.Status()
			require.EqualValues(t, nodes, status.ActiveNodes)
			require.Zero(t, status.Nodes[heddlev1.Node_LOST.String()])
		}
		record(figure{"Pauses of the loop over 20 ms", "in all"}, l.longPauses()-pauses)
		record(figure{"RM peak memory", "MiB"}, usageOf(t, l.RM.PID()).peakMiB)
	})
}

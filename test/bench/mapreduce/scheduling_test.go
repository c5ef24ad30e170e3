//go:build bench

package mapreduce

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/bench/corpus"
	"heddle/test/testcluster"
)

// lastReport returns the report of the latest job, once its containers are gone.
func (b *bench) lastReport() *heddlev1.JobReport {
	id := b.Apps()[0].Id
	b.AwaitApp(id, func(app *heddlev1.App) bool { return app.LogState.Final() })
	report, err := b.Client.GetJobReport(b.t.Context(), &heddlev1.AppRequest{AppId: id})
	require.NoError(b.t, err)
	return report
}

// clusterCPU returns the CPU time of the daemons and of the containers that have ended.
func (b *bench) clusterCPU() (total time.Duration) {
	for _, daemon := range append(slices.Clone(b.Nodes), b.RM) {
		process, err := procfs.NewProc(daemon.PID())
		require.NoError(b.t, err)
		stat, err := process.Stat()
		require.NoError(b.t, err)
		total += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * 10 * time.Millisecond
	}
	return total
}

func median(values []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// TestFanOut gives ten times the maps and ten times the reducers ten times the input, so that there are a
// hundred times as many shares to fetch. Each map has 1,000 lines, so nearly all of them hold something.
func TestFanOut(t *testing.T) {
	const splitSize = 20_000
	b := newBench(t)
	var cpu [2][]time.Duration
	for round := range *rounds {
		for i, maps := range []int{500, 5000} {
			corpus.Generate(t, b.Path("in"), maps*splitSize, corpus.RandomLines(20))
			job := b.heddle("sort", "--input", "in", "--split-size", strconv.Itoa(splitSize), "--reduces", strconv.Itoa(maps/10))
			before := b.clusterCPU()
			_, parts := job.run()
			require.InDelta(t, maps, b.lastReport().Maps, float64(maps/50))
			if cpu[i] = append(cpu[i], b.clusterCPU()-before); round == 0 {
				require.Equal(t, corpus.Digest(t, false, b.Path("in")), corpus.Digest(t, false, parts...))
			}
			require.NoError(t, os.RemoveAll(b.Path("out")))
		}
	}
	small, large := median(cpu[0]), median(cpu[1])
	fmt.Printf("%-32s CPU: 500 by 50 %.2f s, 5,000 by 500 %.2f s, ratio %.1f\n", t.Name(), small.Seconds(), large.Seconds(), float64(large)/float64(small))
}

// idleTime sums how long reducers held containers before the last map ended. That includes what they could fetch by then.
func idleTime(report *heddlev1.JobReport) (total time.Duration) {
	var mapsDone int64
	for _, a := range report.Attempts {
		if !a.Reduce && a.State == heddlev1.TaskAttempt_SUCCEEDED {
			mapsDone = max(mapsDone, a.FinishedAtMs)
		}
	}
	for _, a := range report.Attempts {
		if a.Reduce {
			total += time.Duration(max(min(a.FinishedAtMs, mapsDone)-a.StartedAtMs, 0)) * time.Millisecond
		}
	}
	return total
}

// TestSlowstart compares --slowstart auto with the default, on jobs of several waves of maps.
func TestSlowstart(t *testing.T) {
	waitingMaps := []string{"stream", "--mapper", "sleep 1; cat", "--reduces", "2"}
	for _, c := range []struct {
		name        string
		size, split int
		args        []string
	}{
		{"sort", 500 * corpus.Megabyte, 16 * corpus.Megabyte, []string{"sort"}},
		{"waiting maps", 20 * corpus.Megabyte, corpus.Megabyte, waitingMaps},
		// Early reducers take no room from these maps, so waiting can only lose time.
		{"spare room", 300 * corpus.Megabyte, 25 * corpus.Megabyte, append(waitingMaps, "-D", "mapreduce.job.running.map.limit=2")},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := &bench{testcluster.Start(t, testcluster.Options{Nodes: 2, NodeMemory: "8g", NodeVcores: 2}), t}
			corpus.Generate(t, b.Path("in"), c.size, corpus.RandomLines(100))
			var times, idle [2][]time.Duration
			for range *rounds {
				for i, slowstart := range []string{"0.05", "auto"} {
					elapsed, _ := b.heddle(append(slices.Clone(c.args), "--input", "in", "--split-size", strconv.Itoa(c.split), "--slowstart", slowstart)...).run()
					times[i], idle[i] = append(times[i], elapsed), append(idle[i], idleTime(b.lastReport()))
					require.NoError(t, os.RemoveAll(b.Path("out")))
				}
			}
			for name, values := range map[string][2][]time.Duration{"time": times, "idle reducers": idle} {
				fixed, auto := median(values[0]), median(values[1])
				fmt.Printf("%-32s %-14s 0.05: %.2f s, auto: %.2f s, ratio %.2f\n", t.Name(), name, fixed.Seconds(), auto.Seconds(), float64(auto)/float64(fixed))
			}
			t.Log(b.lastReport().SlowstartReason)
		})
	}
}

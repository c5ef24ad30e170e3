package scheduler_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/config"
	"heddle/internal/resource"
	"heddle/internal/sim"
)

var (
	tracePath   = flag.String("workload", "", "the `path` of a trace to replay: SWIM's .tsv, or a .swf in the Standard Workload Format")
	traceSpeeds = flag.String("speeds", "1", "replay with jobs arriving so many times as fast; a list")
	traceNodes  = flag.Int("nodes", 7, "nodes of 64 GiB, for a .tsv")
)

// TestReplay prints how soon a trace's jobs finish under each ordering.
func TestReplay(t *testing.T) {
	if *tracePath == "" {
		t.Skip("it needs -workload")
	}
	content, err := os.ReadFile(*tracePath)
	require.NoError(t, err)
	replay := replaySWIM
	if strings.EqualFold(filepath.Ext(*tracePath), ".swf") {
		replay = replaySWF
	}
	for _, ordering := range []string{"least_work", "fair", "fifo"} {
		t.Run(ordering, func(t *testing.T) {
			for text := range strings.SplitSeq(*traceSpeeds, ",") {
				speed, err := strconv.ParseFloat(text, 64)
				require.NoError(t, err)
				began := cpuTime(t)
				score := replay(t, string(content), ordering, speed)
				fmt.Printf("%-10s at speed %-5v %s (%.1f CPU seconds)\n", ordering, speed, score, (cpuTime(t) - began).Seconds())
			}
		})
	}
}

// records returns some numeric columns of a trace's lines. Those that start with a semicolon are comments.
func records(t *testing.T, trace string, columns ...int) (rows [][]float64) {
	for line := range strings.Lines(trace) {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], ";") {
			continue
		}
		var row []float64
		for _, column := range columns {
			require.Less(t, column, len(fields), "too few columns in %q", line)
			value, err := strconv.ParseFloat(fields[column], 64)
			require.NoError(t, err)
			row = append(row, value)
		}
		rows = append(rows, row)
	}
	return rows
}

func seconds(count float64) time.Duration {
	return time.Duration(math.RoundToEven(count)) * time.Second
}

func simulate(t *testing.T, settings string, nodes sim.Nodes, jobs []sim.Job) *sim.Report {
	scenario := &sim.Scenario{Nodes: []sim.Nodes{nodes}, Jobs: jobs}
	require.NoError(t, config.Decode("settings", []byte("queues: {"+settings+"}"), scenario))
	require.NoError(t, scenario.Check(""))
	report, err := sim.Run(t.Context(), scenario)
	require.NoError(t, err)
	require.Empty(t, report.Unfinished)
	return report
}

// replaySWIM makes a MapReduce job of each line, for one of 20 users: a map for each 256 MiB of input, and a reducer
// for each GiB of shuffle and output, up to 1,000. A task takes 5 s and then moves 8 MiB a second, give or take 30%.
func replaySWIM(t *testing.T, trace, ordering string, speed float64) string {
	stage := func(bytes float64, each resource.Size, most float64, memory resource.Size) sim.Stage {
		count := min(max(math.Ceil(bytes/float64(each)), 1), most)
		return sim.Stage{Count: new(int(count)), Size: sim.Size{Memory: memory}, Duration: seconds(5 + bytes/count/float64(8*resource.MiB)), Jitter: 0.3}
	}
	var jobs []sim.Job
	for i, row := range records(t, trace, 1, 3, 4, 5) {
		job := sim.Job{User: fmt.Sprint("u", i%20), At: seconds(row[0] / speed), Master: sim.Size{Memory: resource.GiB}}
		job.Stages = []sim.Stage{stage(row[1], 256*resource.MiB, math.Inf(1), 2*resource.GiB)}
		if reduced := row[2] + row[3]; reduced > 0 {
			job.Stages = append(job.Stages, stage(reduced, resource.GiB, 1000, 4*resource.GiB))
		}
		jobs = append(jobs, job)
	}
	nodes := sim.Nodes{Count: traceNodes, Size: sim.Size{Memory: 64 * resource.GiB, VCores: new(int64(32))}}
	times := simulate(t, "ordering: "+ordering, nodes, jobs).Queues[0].Turnaround
	return fmt.Sprintf("mean job %.1f s, longest %.0f s", times.Mean, times.Max)
}

// replaySWF makes a gang of one-core nodes of each line, with its user's time limit, and turns backfill on.
func replaySWF(t *testing.T, trace, ordering string, speed float64) string {
	_, header, found := strings.Cut(trace, "; MaxProcs:")
	require.True(t, found, "the trace has no MaxProcs line")
	var cores int
	_, err := fmt.Sscan(header, &cores)
	require.NoError(t, err)
	var jobs []sim.Job
	for _, row := range records(t, trace, 1, 3, 4, 7, 8, 11) {
		at, ran, size, limit := row[0], math.Floor(row[1]), int(row[3]), row[4]
		if size <= 0 { // the number asked for is not known, so take the number used
			size = int(row[2])
		}
		if size > 0 && size <= cores && ran > 0 && limit > 0 {
			jobs = append(jobs, sim.Job{
				Name: strconv.Itoa(len(jobs)), User: fmt.Sprint("u", row[5]), At: seconds(at / speed), Master: sim.Size{Memory: 32 * resource.MiB},
				Stages: []sim.Stage{{Count: &size, Duration: seconds(min(ran, limit)), TimeLimit: seconds(limit), Gang: true}},
			})
		}
	}
	nodes := sim.Nodes{Count: &cores, Size: sim.Size{Memory: 64 * resource.GiB, VCores: new(int64(1))}}
	var slowdown, longestWait float64
	for _, job := range simulate(t, "backfill: true, ordering: "+ordering, nodes, jobs).Jobs {
		index, _ := strconv.Atoi(job.Name)
		took, ran := *job.EndedSeconds-job.SubmittedSeconds, jobs[index].Stages[0].Duration.Seconds()
		slowdown += max(took/max(ran, 10), 1) / float64(len(jobs))
		longestWait = max(longestWait, took-ran)
	}
	return fmt.Sprintf("mean bounded slowdown %.1f, longest wait %.1f h", slowdown, longestWait/3600)
}

func TestTracesAreReadAsDocumented(t *testing.T) {
	// Two maps of 37 s, and then one reducer of 13 s.
	var mean, longest float64
	_, err := fmt.Sscanf(replaySWIM(t, "job0\t7\t7\t536870912\t67108864\t0\n", "fifo", 1), "mean job %f s, longest %f s", &mean, &longest)
	require.NoError(t, err)
	require.InEpsilon(t, 50, mean, 0.3)

	// The second waits 90 s for the first. The third has no time limit, and is left out.
	const log = "; MaxProcs: 4\n1 0 0 100 3 -1 -1 3 200 -1 1 1\n2 10 0 30 2 -1 -1 -1 60 -1 1 2\n3 10 0 30 2 -1 -1 2 -1 -1 1 2\n"
	require.Equal(t, "mean bounded slowdown 2.5, longest wait 0.0 h", replaySWF(t, log, "least_work", 1))
}

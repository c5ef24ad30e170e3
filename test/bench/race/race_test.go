//go:build bench && linux

// Package race runs Heddle, Hadoop YARN, Slurm and HyperQueue in turn on the same work,
// checks their results, and prints medians, spreads and ratios.
package race

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"heddle/test/testcluster"
)

var rounds = flag.Int("rounds", 3, "how many times to do each slow piece of work")

// Every system gets one node of this size, so that the same number of small containers run at once.
const (
	slots     = 64
	slotMiB   = 256
	nodeMiB   = slots * slotMiB
	manyTasks = 2000
)

func TestMain(m *testing.M) { testcluster.Main(m) }

// A figure is something that is measured. Less is better, unless it is a rate.
type figure struct {
	name, unit string
}

func (f figure) isRate() bool { return strings.HasSuffix(f.unit, "/s") }

// A race gathers the samples of each contender. The first is Heddle.
type race struct {
	t          *testing.T
	contenders []string
	figures    []figure
	samples    map[string]map[figure][]float64
}

// begin returns nil if the race has been run in a process and network of its
// own: YARN takes no credentials, and must not be reachable from elsewhere.
func begin(t *testing.T) *race {
	hadoopJars(t)
	return beginWithoutYARN(t)
}

func beginWithoutYARN(t *testing.T) *race {
	if !testcluster.InOwnNetwork(t) {
		return nil
	}
	r := &race{t: t, samples: map[string]map[figure][]float64{}}
	t.Cleanup(r.print)
	return r
}

// A recorder takes one contender's samples.
type recorder func(figure, float64)

// enter runs one contender. What it starts has stopped before the next begins.
func (r *race) enter(name string, run func(t *testing.T, record recorder)) {
	r.t.Run(name, func(t *testing.T) {
		r.contenders = append(r.contenders, name)
		r.samples[name] = map[figure][]float64{}
		run(t, func(f figure, value float64) {
			if !slices.Contains(r.figures, f) {
				r.figures = append(r.figures, f)
			}
			r.samples[name][f] = append(r.samples[name][f], value)
		})
	})
}

// enterYARN runs YARN at its defaults, and then tuned.
func (r *race) enterYARN(run func(t *testing.T, record recorder, tuned bool)) {
	r.enter("YARN", func(t *testing.T, record recorder) { run(t, record, false) })
	r.enter("YARN-tuned", func(t *testing.T, record recorder) { run(t, record, true) })
}

func (r *race) print() {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	defer w.Flush()
	for _, f := range r.figures {
		fmt.Fprintf(w, "%s, %s\tmedian\tspread\truns\tHeddle's lead\n", f.name, f.unit)
		own := r.samples["Heddle"][f]
		for _, name := range r.contenders {
			values := r.samples[name][f]
			if len(values) == 0 {
				continue
			}
			fmt.Fprintf(w, "  %s\t%s\t%s to %s\t%d\t", name, number(median(values)), number(slices.Min(values)), number(slices.Max(values)), len(values))
			if name != "Heddle" && len(own) > 0 {
				lead := median(values) / median(own)
				if f.isRate() {
					lead = 1 / lead
				}
				fmt.Fprintf(w, "%.2fx", lead)
			}
			fmt.Fprintln(w)
		}
	}
}

func number(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

func median(values []float64) float64 { return quantile(values, 0.5) }

func quantile[T cmp.Ordered](values []T, q float64) T {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// timed runs a command that must succeed.
func timed(t *testing.T, cmd *exec.Cmd) (elapsed time.Duration, stdout string) {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	start := time.Now()
	output, err := cmd.Output()
	elapsed = time.Since(start)
	require.NoError(t, err, "%s\n%s%s", cmd, output, &stderr)
	return elapsed, string(output)
}

// usage is a process's resident memory: all, without the pages of files, and at its peak.
type usage struct{ residentMiB, anonymousMiB, peakMiB, cpuSeconds float64 }

func usageOf(t *testing.T, pid int) usage {
	process, err := procfs.NewProc(pid)
	require.NoError(t, err)
	status, err := process.NewStatus()
	require.NoError(t, err)
	stat, err := process.Stat()
	require.NoError(t, err)
	const mib = 1 << 20
	return usage{float64(status.VmRSS) / mib, float64(status.RssAnon) / mib, float64(status.VmHWM) / mib, stat.CPUTime()}
}

// startHeddle starts Heddle as installed. As root, its node limits containers with cgroups.
func startHeddle(t *testing.T, options testcluster.Options) *testcluster.Cluster {
	options.NodeMemory, options.NodeVcores = fmt.Sprint(nodeMiB, "m"), cmp.Or(options.NodeVcores, slots)
	if options.RootNodes = os.Geteuid() == 0; options.RootNodes {
		options.NMConfig += "container_user: nobody\n"
	}
	return testcluster.Start(t, options)
}

func heddle(t *testing.T, c *testcluster.Cluster, args ...string) *exec.Cmd {
	return c.Command(testcluster.Binary(t), args...)
}

//go:build bench && linux

// Package node measures what a NodeManager costs, through the built binary.
package node

import (
	"os/exec"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"heddle/internal/resource"
	"heddle/test/testcluster"
)

// slots is how many containers, or bare processes, run at once.
const slots = 8

// settle is long enough for a node to count as idle.
const settle = 6 * time.Second

func TestMain(m *testing.M) { testcluster.Main(m) }

// start runs the node as root, so that limits are by cgroups.
func start(t *testing.T, vcores int) *testcluster.Cluster {
	c := testcluster.Start(t, testcluster.Options{RootNodes: true, NodeMemory: "16g", NodeVcores: vcores, NMConfig: "container_user: nobody"})
	t.Log(c.OK("node", "status", c.Nodes[0].Address))
	return c
}

func rate(count int, work func()) float64 {
	began := time.Now()
	work()
	return float64(count) / time.Since(began).Seconds()
}

// TestLaunchRate times whole `heddle run` commands, so the ResourceManager, the ApplicationMaster and reading logs count too.
func TestLaunchRate(t *testing.T) {
	const count, rounds = 1000, 5
	c := start(t, slots)
	var ratios []float64
	for range rounds {
		bare := rate(count, func() {
			var group errgroup.Group
			group.SetLimit(slots)
			for range count {
				group.Go(exec.Command("/bin/true").Run)
			}
			require.NoError(t, group.Wait())
		})
		containers := rate(count, func() { c.OK("run", "-n", strconv.Itoa(count), "--memory", "64m", "--", "/bin/true") })
		t.Logf("%.0f bare processes and %.0f containers a second", bare, containers)
		ratios = append(ratios, containers/bare)
		testcluster.Await(t, "the node to clean up", func() bool { return c.Nodes[0].Metric("heddle_nm_apps") == 0 })
		time.Sleep(time.Second)
	}
	slices.Sort(ratios)
	t.Logf("median ratio %.2f", ratios[rounds/2])
}

// memory is resident, and the same without the pages of files.
type memory struct{ resident, anonymous resource.Size }

// memoryOf measures a NodeManager, alone and with its keeper, which is its child.
func memoryOf(t *testing.T, pid int) (alone, all memory) {
	processes, err := procfs.AllProcs()
	require.NoError(t, err)
	for _, process := range processes {
		if stat, err := process.Stat(); err != nil || stat.PID != pid && stat.PPID != pid {
			continue
		}
		used, err := process.ProcSMapsRollup()
		require.NoError(t, err)
		all = memory{all.resident + resource.Size(used.Rss), all.anonymous + resource.Size(used.Anonymous)}
		if process.PID == pid {
			alone = memory{resource.Size(used.Rss), resource.Size(used.Anonymous)}
		}
	}
	return alone, all
}

func TestMemory(t *testing.T) {
	const count = 200
	c := start(t, count+1)
	node := c.Nodes[0]
	time.Sleep(settle)
	alone, idle := memoryOf(t, node.PID())
	t.Logf("idle: %s resident, of which %s is not its binary; its keeper adds %s", alone.resident, alone.anonymous, idle.anonymous-alone.anonymous)
	for _, command := range [][]string{{"sleep", "600"}, {"sh", "-c", "exec sleep 600"}} {
		app := c.Detach("run", append([]string{"-n", strconv.Itoa(count), "--memory", "32m", "--"}, command...)...)
		testcluster.Await(t, "the containers", func() bool { return node.Metric("heddle_nm_containers_running") == count+1 })
		time.Sleep(settle)
		_, busy := memoryOf(t, node.PID())
		t.Logf("each container of %q: %s resident, of which %s is not the binary", command,
			(busy.resident-idle.resident)/(count+1), (busy.anonymous-idle.anonymous)/(count+1))
		c.OK("app", "kill", app)
		testcluster.Await(t, "the node to clean up", func() bool { return node.Metric("heddle_nm_apps") == 0 })
	}
	time.Sleep(settle)
	alone, idle = memoryOf(t, node.PID())
	t.Logf("idle again: %s resident, of which %s is not its binary; its keeper adds %s", alone.resident, alone.anonymous, idle.anonymous-alone.anonymous)
}

//go:build linux

package nm

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
	"heddle/internal/resource"
)

// TestMain doubles as a program that maps 4 GiB, touches some of it, and waits.
func TestMain(m *testing.M) {
	touch, err := resource.ParseSize(os.Getenv("TOUCH"))
	if err != nil {
		os.Exit(m.Run())
	}
	memory, err := syscall.Mmap(-1, 0, 4<<30, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE|syscall.MAP_NORESERVE)
	if err != nil {
		panic(err)
	}
	for i := 0; i < int(touch); i += os.Getpagesize() {
		memory[i] = 1
	}
	fmt.Println("touched")
	if os.Getenv("BRIEFLY") == "" {
		time.Sleep(time.Hour)
	}
}

// measured waits for a heartbeat that shows a container using at least some memory.
func (n *testNode) measured(id string, atLeast resource.Size) *heddlev1.Usage {
	n.t.Helper()
	await(n.t, "a measurement", func() bool { return n.master.sofar().usage[id].GetMemoryBytes() >= int64(atLeast) })
	return n.master.sofar().usage[id]
}

// measuredAgain waits for the container's next measurement.
func (n *testNode) measuredAgain(id string) {
	n.t.Helper()
	last := n.roster.usage()[id]
	await(n.t, "a measurement", func() bool { return n.roster.usage()[id] != last })
}

func (n *testNode) isRunning(id string) bool {
	parsed, err := ids.ParseContainer(id)
	require.NoError(n.t, err)
	view, _ := n.admission.Status(parsed)
	return view.GetState() == heddlev1.Container_RUNNING
}

func TestOnlyRealMemoryCounts(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		modest := n.launch(sh("TOUCH=100m exec heddle"))
		// The shell would carry on, so it is the node that ends the container.
		greedy := n.launch(sh("TOUCH=300m heddle; sleep 600"))

		exit := n.exit(greedy)
		require.EqualValues(t, heddlev1.ExitOverMemory, exit.Code)
		require.Regexp(t, `its limit is 256MiB and its peak was [23]\d\d.*MiB .* --memory 512m`, exit.Diagnostics)
		require.Greater(t, exit.Usage.PeakMemoryBytes, int64(240*resource.MiB))
		require.Less(t, n.measured(modest, 100*resource.MiB).MemoryBytes, int64(200*resource.MiB))
		require.True(t, n.isRunning(modest))
	})
}

func TestSharedPagesCountOnce(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		id := n.launch(sh(`big=$(head -c 20000000 /dev/zero | tr '\0' x); mkfifo p
			for i in $(seq 20); do (read x <> p) & done; echo forked; wait`))
		n.lines(id, 1)
		n.measuredAgain(id)
		n.measuredAgain(id)
		require.Less(t, n.measured(id, 15*resource.MiB).MemoryBytes, int64(128*resource.MiB))
		require.True(t, n.isRunning(id))
	})
}

func TestCPUUseIsReported(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		// The loop runs until it has had a tenth of a second, however busy the host is.
		exit := n.exit(n.launch(sh(`until [ "${user:-0}" -ge 5 ] || [ "${system:-0}" -ge 10 ]; do
			read _ _ _ _ _ _ _ _ _ _ _ _ _ user system _ < /proc/$$/stat; done`)))
		require.Zero(t, exit.Code, exit.Diagnostics)
		require.GreaterOrEqual(t, exit.Usage.CpuMs, int64(40))
	})
}

func TestCPULimitsReachTheKernel(t *testing.T) {
	t.Parallel()
	n := startDefault(t, func(config *Config) { config.StrictCPU = true })
	if n.runtime.Fallback != "" {
		t.Skipf("cgroups are not available: %v", n.runtime.Fallback)
	}
	claims := n.claims()
	claims.Size.Vcores = 2
	pid := n.lines(n.launchAs(claims, sh("echo $$; exec sleep 600")), 1)[0]
	groups := n.started(claims.ContainerId).Cgroups
	want := map[string]string{"cpu.weight": "20", "cpu.max": "200000 100000"}
	if n.runtime.Mode == container.CgroupV1 {
		want = map[string]string{"cpu.shares": "2048", "cpu.cfs_quota_us": "200000"}
	}
	want["cgroup.procs"] = pid
	for file, value := range want {
		var lines []string
		for _, group := range groups {
			content, _ := os.ReadFile(filepath.Join(group, file))
			lines = append(lines, strings.Split(string(content), "\n")...)
		}
		require.Contains(t, lines, value, file)
	}
	require.NoError(t, n.halt())
	for _, group := range groups {
		require.NoDirExists(t, filepath.Dir(group))
	}
}

func TestDevicesNeverOverlap(t *testing.T) {
	t.Parallel()
	n := startDefault(t, func(config *Config) { config.Resources = map[string]int{"gpu": 3, "fpga": 1} })
	require.Equal(t, map[string]int64{"gpu": 3, "fpga": 1}, n.master.sofar().hellos[0].Hello.Capacity.Named)
	with := func(named map[string]int64) *heddlev1.ContainerClaims {
		claims := n.claims()
		claims.Size.Named = named
		return claims
	}
	done := newGate(t)
	show := sh(`echo "$CUDA_VISIBLE_DEVICES/$HEDDLE_RESOURCE_GPU/$HEDDLE_RESOURCE_FPGA";` + done.wait())
	show.Env = map[string]string{"CUDA_VISIBLE_DEVICES": "0,1,2"}
	first := n.launchAs(with(map[string]int64{"gpu": 2}), show)
	require.Equal(t, "0,1/0,1/", n.lines(first, 1)[0])
	require.Equal(t, "2/2/0", n.lines(n.launchAs(with(map[string]int64{"gpu": 1, "fpga": 1}), show), 1)[0])
	require.Equal(t, "//", n.lines(n.launch(show), 1)[0])
	require.ErrorContains(t, n.try(with(map[string]int64{"gpu": 1}), show), "has 0 free")
	done.open(t)
	n.succeed(first)
	require.Equal(t, "0/0/\n", n.succeed(n.launchAs(with(map[string]int64{"gpu": 1}), show)))
}

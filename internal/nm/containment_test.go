//go:build linux

package nm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

func TestContainerThatMeetsItsLimitOnProcessesFails(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode, func(config *Config) { config.ProcessesPerVCore = 32 })
		const crowd = "(for i in $(seq 48); do sleep 600 & done) 2>/dev/null; "
		scripts := []string{crowd + "exec sleep 600"}
		if n.runtime.Fallback == "" && n.config.Enforcement == "auto" {
			scripts = append(scripts, crowd+"exit 0") // a process that was refused may have had work to do
		}
		for _, script := range scripts {
			exit := n.exit(n.launch(sh(script)))
			require.Equal(t, exitKilled, exit.Code)
			require.Contains(t, exit.Diagnostics, "its limit of 32 processes and threads")
		}
		larger := n.claims()
		larger.Size.Vcores = 2
		n.succeed(n.launchAs(larger, sh(crowd)))
	})
}

func TestContainerOpensOnlyItsOwnDevices(t *testing.T) {
	t.Parallel()
	t.Run("cgroup", func(t *testing.T) {
		n := startDefault(t, restartable, func(config *Config) {
			config.KeepContainersOnStop, config.Resources = false, map[string]int{"gpu": 2}
			config.DeviceFiles = map[string][][]string{"gpu": {{"/dev/zero", "/dev/random"}, {"/dev/full", "/dev/random"}}}
		})
		if !n.runtime.HidesDevices {
			t.Skip("hiding devices needs root and cgroups")
		}
		run := func(gpus int64) string {
			claims := n.claims()
			claims.Size.Named = map[string]int64{"gpu": gpus}
			return n.lines(n.launchAs(claims, sh(`echo $HEDDLE_RESOURCE_GPU/$CUDA_VISIBLE_DEVICES $(for d in zero full random null
				do head -c 0 /dev/$d && echo $d; done); exec sleep 600`)), 1)[0]
		}
		require.Equal(t, "0/0 zero random null", run(1))
		require.Equal(t, "1/0 full random null", run(1))
		require.Equal(t, "/ null", run(0))
	})
	config := startRM(t).config(t)
	config.Resources = map[string]int{"gpu": 1}
	for want, units := range map[string][][]string{"is not a device file": {{"/etc/passwd"}}, "lists 2 units of gpu": {{"/dev/zero"}, {"/dev/full"}}} {
		config.DeviceFiles = map[string][][]string{"gpu": units}
		_, err := New(config, zap.NewNop())
		require.ErrorContains(t, err, want)
	}
}

func startWithSharedMemory(t *testing.T, changes ...func(*Config)) *testNode {
	n := startDefault(t, changes...)
	if n.shm.root == "" {
		t.Skip("a private /dev/shm needs root")
	}
	return n
}

func TestSharedMemoryIsTheApplicationsAndGoesWithIt(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startWithSharedMemory(t, mode, restartable)
		name, inTmp := filepath.Base(tempDir(t)), writeFile(t, filepath.Join(tempDir(t), "f"), "host's\n", 0o644)
		holder := n.launch(sh("echo ours > /dev/shm/" + name + "; ipcmk -M 4321 >/dev/null; echo ready; exec sleep 600"))
		n.lines(holder, 1)
		n.started(holder)
		look := "cat /dev/shm/* " + inTmp + " 2>/dev/null; ipcs -m | grep -c ' 4321 '; true"
		require.Equal(t, "ours\nhost's\n1\n", n.succeed(n.launch(sh(look))))
		require.Equal(t, "host's\n0\n", n.succeed(n.launchOther(2, look)))
		require.NoFileExists(t, "/dev/shm/"+name)

		n = n.restart(func() {})
		require.Equal(t, "ours\nhost's\n1\n", n.succeed(n.launch(sh(look))))
		n.finish(testApp)
		require.NoDirExists(t, n.shm.dirOf(testApp))
		require.NoError(t, n.halt())
		require.NoDirExists(t, n.shm.root)
	})
}

func TestWhatContainersLeaveInSharedMemoryIsBounded(t *testing.T) {
	t.Parallel()
	n := startWithSharedMemory(t)
	leave := func(then string) *heddlev1.Exit {
		claims := n.claims()
		claims.Size.MemoryMib = 8
		return n.exit(n.launchAs(claims, sh("head -c 5000000 /dev/zero > /dev/shm/$CONTAINER_ID; "+then)))
	}
	require.Zero(t, leave("true").Code)
	exit := leave("exec sleep 600")
	require.EqualValues(t, heddlev1.ExitOverMemory, exit.Code)
	require.Contains(t, exit.Diagnostics, "in /dev/shm on this node, where its containers never had more than 8MiB at once")
}

func TestDirectoriesInSharedMemoryStayInSight(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("/dev/shm", "heddle-test-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	n := startDefault(t, func(config *Config) { config.LocalDirs = []string{dir} })
	require.True(t, strings.HasPrefix(n.succeed(n.launch(sh("pwd"))), dir))
}

func TestPeakCatchesAMomentAndLeavesOutFiles(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		const write = "head -c 150000000 /dev/zero > file"
		peakOf := func(script string) resource.Size {
			claims := n.claims()
			claims.Size.MemoryMib = 1024
			exit := n.exit(n.launchAs(claims, sh(script)))
			require.Zero(t, exit.Code, exit.Diagnostics)
			return resource.Size(exit.Usage.PeakMemoryBytes)
		}
		require.GreaterOrEqual(t, peakOf("TOUCH=150m BRIEFLY=1 heddle; "+write), 150*resource.MiB)
		require.Less(t, peakOf(write), 32*resource.MiB)
	})
}

func TestOnlyATrivialContainerLeavesItsCgroupToTheNext(t *testing.T) {
	t.Parallel()
	t.Run("cgroup", func(t *testing.T) {
		n := startDefault(t)
		if n.runtime.Fallback != "" {
			t.Skipf("cgroups are not available: %v", n.runtime.Fallback)
		}
		run := func(claims *heddlev1.ContainerClaims, script string) (cgroup string, usage *heddlev1.Usage) {
			id := n.launchAs(claims, sh("echo ${HEDDLE_CGROUPS%%:*}; "+script))
			usage = n.exit(id).Usage
			<-n.task(id).ended
			return n.lines(id, 1)[0], usage
		}
		const busy = `until [ "${user:-0}" -ge 20 ]; do read _ _ _ _ _ _ _ _ _ _ _ _ _ user _ < /proc/$$/stat; done`
		// A host that is slow enough lets a spare one expire.
		for reused, tries := false, 0; !reused; tries++ {
			require.Less(t, tries, 20)
			first, earlier := run(n.claims(), busy)
			second, later := run(n.claims(), "true")
			reused = first == second
			require.Less(t, later.CpuMs, earlier.CpuMs)
		}
		larger := n.claims()
		larger.Size.MemoryMib *= 2
		for _, next := range []*heddlev1.ContainerClaims{larger, n.claimsIn(ids.App{Cluster: 1, Seq: 2}, "alice")} {
			first, _ := run(n.claims(), "true")
			second, _ := run(next, "true")
			require.NotEqual(t, first, second)
			await(t, "it to go", func() bool { _, err := os.Stat(second); return err != nil })
		}
		for _, script := range []string{"exit 1", "head -c 8000000 /dev/zero | tail >/dev/null"} {
			cgroup, _ := run(n.claims(), script)
			require.NoDirExists(t, cgroup)
		}
	})
}

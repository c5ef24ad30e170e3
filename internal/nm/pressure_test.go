//go:build linux

package nm

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

func smallDisk(t *testing.T, options string) string {
	dir := tempDir(t)
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, options); err != nil {
		t.Skipf("mounting a small disk needs root: %v", err)
	}
	t.Cleanup(func() { require.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	return dir
}

// startSmall starts a node whose local directory has 20 MiB and 500 inodes, and so a margin of 2 MiB and 50.
func startSmall(t *testing.T, changes ...func(*Config)) (n *testNode, disk string) {
	disk = smallDisk(t, "size=20m,nr_inodes=500")
	return startDefault(t, append(changes, func(config *Config) { config.LocalDirs, config.MinFreeSpace = []string{disk}, resource.GiB })...), disk
}

// launchOther runs a script in another application than testApp.
func (n *testNode) launchOther(seq int32, script string) string {
	n.t.Helper()
	return n.launchAs(n.claimsIn(ids.App{Cluster: 1, Seq: seq}, "bob"), sh(script))
}

// bystanders starts two idle applications that each hold more than the margin.
func (n *testNode) bystanders() (stillRunning func()) {
	const script = "head -c 3000000 /dev/zero > f; echo ready; exec sleep 600"
	first, second := n.launchOther(8, script), n.launchOther(9, script)
	n.lines(first, 1)
	n.lines(second, 1)
	return func() {
		require.Nil(n.t, n.roster.stopOf(n.task(first)))
		require.Nil(n.t, n.roster.stopOf(n.task(second)))
	}
}

func (n *testNode) task(id string) (found *task) {
	parsed, err := ids.ParseContainer(id)
	require.NoError(n.t, err)
	n.roster.change(func() { found = n.roster.find(parsed) })
	return found
}

func TestFileWithoutANameIsChargedToItsHolder(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n, disk := startSmall(t, mode)
		stillRunning := n.bystanders()
		for _, file := range []string{"tmp/big", disk + "/elsewhere"} {
			exit := n.exit(n.launch(sh("exec 3> " + file + "; rm " + file + "; head -c 30000000 /dev/zero >&3; exec sleep 600")))
			require.Equal(t, exitKilled, exit.Code)
			require.Contains(t, exit.Diagnostics, "took the most of it, 14.")
			n.awaitHealth("")
			stillRunning()
		}
	})
}

func TestNobodyIsBlamedForWhatOthersWrote(t *testing.T) {
	t.Parallel()
	n, disk := startSmall(t)
	stillRunning := n.bystanders()
	filler := filepath.Join(disk, "filler")
	require.ErrorIs(t, os.WriteFile(filler, make([]byte, 20<<20), 0o600), syscall.ENOSPC)
	n.awaitHealth("has less than 2MiB free")
	// The check after the one that decides sees the room again.
	require.NoError(t, os.Remove(filler))
	n.awaitHealth("")
	stillRunning()
}

func TestScratchFilesCannotKeepANodeOutOfUse(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ bytes, reason string }{
		"full":              {"30000000", "was nearly full"},
		"within the margin": {"13500000", "was too full to use"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, _ := startSmall(t, restartable, func(config *Config) { config.HealthInterval = 100 * time.Millisecond })
			stillRunning := n.bystanders()
			n.exit(n.launch(sh("head -c " + c.bytes + " /dev/zero > $LOCAL_DIRS/map-output")))
			scratch := filepath.Join(n.disks.local[0].apps, testApp.String(), scratchName)
			await(t, "the files to go", func() bool { _, err := os.Stat(scratch); return err != nil })
			n.awaitHealth("")
			stillRunning()

			n = n.restart(func() {})
			exit := n.exit(n.launch(sh("true")))
			require.Equal(t, exitKilled, exit.Code)
			require.Contains(t, exit.Diagnostics, c.reason)
			n.succeed(n.launchOther(2, "true"))
		})
	}
}

func TestRunningOutOfInodesIsAFullDisk(t *testing.T) {
	t.Parallel()
	n, disk := startSmall(t)
	stillRunning := n.bystanders()
	exit := n.exit(n.launch(sh("touch $(seq 600); exec sleep 600")))
	require.Regexp(t, `took the most of it, \d+ inodes`, exit.Diagnostics)
	n.awaitHealth("")

	litter := filepath.Join(disk, "litter")
	require.NoError(t, os.Mkdir(litter, 0o700))
	for err := error(nil); err == nil; {
		_, err = os.MkdirTemp(litter, "")
	}
	n.awaitHealth("has less than 50 inodes free")
	require.NoError(t, os.RemoveAll(litter))
	n.awaitHealth("")
	stillRunning()
}

func TestNodeThatFailsLaunchesRestsAndComesBack(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	n.succeed(n.launch(sh("true")))
	// No check of the disks sees this.
	dir := filepath.Join(n.disks.local[0].apps, testApp.String())
	require.NoError(t, os.Rename(dir, dir+".away"))
	for range failuresToRest {
		require.Empty(t, n.health.report())
		require.EqualValues(t, heddlev1.ExitDisksFailed, n.exit(n.launch(sh("true"))).Code)
	}
	n.awaitHealth("its last 3 containers failed through its own fault, and it tries again within 2s: mkdir " + dir)
	n.awaitHealth("")
	n.exit(n.launch(sh("true")))
	n.awaitHealth("its last 4 containers")

	require.NoError(t, os.Rename(dir+".away", dir))
	n.succeed(n.launch(sh("true")))
	n.awaitHealth("")
}

func TestLogsCannotKeepANodeOutOfUse(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t, "size=20m")
	n := startDefault(t, func(config *Config) {
		config.DataDir, config.LocalDirs, config.MinFreeSpace = disk, []string{tempDir(t)}, resource.GiB
	})
	exit := n.exit(n.launch(sh("exec head -c 30000000 /dev/zero")))
	require.Contains(t, exit.Diagnostics, "was nearly full")
	logs := filepath.Join(n.disks.logDir(), testApp.String(), "container_*")
	await(t, "the logs to go", func() bool { left, err := filepath.Glob(logs); return err == nil && len(left) == 0 })
	n.awaitHealth("")
	n.succeed(n.launch(sh("true")))
}

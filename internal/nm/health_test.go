//go:build linux

package nm

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

func (n *testNode) awaitHealth(want string) {
	n.t.Helper()
	await(n.t, "health "+want, func() bool {
		report := n.master.sofar().health
		return strings.Contains(report, want) && (want == "") == (report == "")
	})
}

func TestHealthScript(t *testing.T) {
	dir := tempDir(t)
	verdict := writeFile(t, filepath.Join(dir, "verdict"), "echo fine; echo ERROR the fan stopped", 0o644)
	script := writeFile(t, filepath.Join(dir, "check"), "#!/bin/sh\n. "+verdict, 0o755)
	n := startDefault(t, func(config *Config) { config.HealthScript, config.HealthInterval = script, 20*time.Millisecond })
	n.awaitHealth("ERROR the fan stopped")
	writeFile(t, verdict, "echo no route; exit 2", 0o644)
	n.awaitHealth("exit status 2: no route")
	writeFile(t, verdict, "true", 0o644)
	n.awaitHealth("")
	require.NoError(t, n.halt())

	writeFile(t, verdict, "sleep 600", 0o644)
	require.Contains(t, runHealthScript(context.Background(), script, 50*time.Millisecond), "did not finish within 50ms")
}

func TestNodeIsUnhealthyOnlyWithoutTheCachesDisk(t *testing.T) {
	t.Parallel()
	roots := []string{tempDir(t), tempDir(t)}
	n := startDefault(t, func(config *Config) { config.LocalDirs = roots })
	require.NoError(t, os.RemoveAll(roots[1]))
	await(t, "the check", n.disks.local[1].unusable.Load)
	for range 2 {
		require.Contains(t, n.succeed(n.launch(sh("pwd"))), roots[0])
	}
	require.Empty(t, n.master.sofar().health)
	require.NoError(t, os.Rename(n.disks.local[0].apps, filepath.Join(roots[0], "moved")))
	n.awaitHealth(roots[0] + " cannot be written")
}

func TestShippedFilesAndLogsCountTowardsAFullDisk(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	spec := sh("head -c 200000 /dev/urandom >> $LOG_DIRS/extra; echo ready; sleep 600")
	spec.Files = []*heddlev1.ShippedFile{n.master.upload("f", strings.Repeat("x", 200_000))}
	n.lines(n.launch(spec), 1)
	root := n.disks.cacheDisk().apps
	prints := n.guard.survey(root)
	require.Len(t, prints, 1)
	for _, f := range prints {
		require.Greater(t, f.kept.Bytes, int64(250_000))
	}
}

func TestScratchLimitStopsTheWriterAlone(t *testing.T) {
	t.Parallel()
	n := startDefault(t, func(config *Config) { config.MaxScratchSize, config.HealthInterval = resource.MiB, 20*time.Millisecond })
	sibling := n.launch(sh("sleep 600"))
	exit := n.exit(n.launch(sh("head -c 2000000 /dev/urandom > big; sleep 600")))
	require.Equal(t, exitKilled, exit.Code)
	require.Contains(t, exit.Diagnostics, "max_scratch_size is 1MiB")
	require.True(t, n.isRunning(sibling))
}

func TestFullDiskStopsTheOffenderAlone(t *testing.T) {
	t.Parallel()
	small := smallDisk(t, "size=20m")
	n := startDefault(t, func(config *Config) { config.LocalDirs, config.MinFreeSpace = []string{small}, resource.GiB })
	cached := sh("true")
	cached.Files = []*heddlev1.ShippedFile{n.master.upload("f", strings.Repeat("x", 100_000))}
	n.succeed(n.launch(cached))
	innocent := n.launch(sh("echo small > f; echo ready; sleep 600"))
	n.lines(innocent, 1)

	// Within the margin of a tenth, the cache goes and the node takes nothing new.
	more := newGate(t)
	offender := n.launchAs(n.claimsIn(ids.App{Cluster: 1, Seq: 2}, "bob"),
		sh("head -c 19300000 /dev/zero > big;"+more.wait()+"; cat /dev/zero >> big; sleep 600"))
	n.awaitHealth("has less than 2MiB free")
	require.Zero(t, n.disks.cache.Bytes())
	require.True(t, n.isRunning(offender))

	more.open(t)
	require.Contains(t, n.exit(offender).Diagnostics, "nearly full")
	n.awaitHealth("")
	require.True(t, n.isRunning(innocent))
}

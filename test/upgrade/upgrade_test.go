//go:build upgrade

// Package upgrade starts a cluster from the released commit, and upgrades it under running jobs as docs/deploy.md says.
package upgrade

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/etcdtest"
	"heddle/test/testcluster"
)

func TestMain(m *testing.M) { testcluster.Main(m) }

func TestJobsAndStateOutlastAnUpgrade(t *testing.T) {
	released := testcluster.BinaryAt(t, testcluster.ReleasedCommit)
	t.Run("bbolt", func(t *testing.T) { upgrade(t, testcluster.Options{Heddle: released}) })
	t.Run("etcd", func(t *testing.T) {
		files := testcluster.NewShell(t)
		etcd, _ := etcdtest.Start(t, files.Mkdir("etcd"), 1)
		upgrade(t, testcluster.Options{Heddle: released, RMConfig: etcd.Section() + "log_store: " + files.Mkdir("logs")})
	})
	t.Run("nodes run as root", func(t *testing.T) {
		upgrade(t, testcluster.Options{Heddle: released, RootNodes: true, NMConfig: "container_user: nobody"})
	})
}

func upgrade(t *testing.T, options testcluster.Options) {
	options.Nodes, options.NodeMemory, options.NodeVcores = 2, "8g", 16
	c := testcluster.Start(t, options)
	awaitGate := fmt.Sprintf("until [ -e %s ]; do sleep 0.1; done", c.Path("gate"))

	alice := c.NewUser("alice")
	succeeded, failed := c.Detach("run", "-n", "3", "--", "echo", "stored"), c.Detach("run", "--", "false")
	for _, app := range []string{succeeded, failed} {
		c.AwaitApp(app, func(app *heddlev1.App) bool { return app.Ended() && app.LogState.Final() })
	}
	history := c.App(succeeded)

	shipped := c.WriteFile("shipped", strings.Repeat("large enough to be uploaded\n", 10_000))
	attached := c.Begin("run", "-n", "4", "--file", shipped, "--", "sh", "-c",
		"echo before $HEDDLE_INDEX; "+awaitGate+"; echo after $HEDDLE_INDEX $(wc -l < shipped)")
	for index := range 4 {
		attached.AwaitOutput(fmt.Sprint("before ", index))
	}
	exits := c.Detach("run", "--", "sh", "-c", awaitGate+"; exit 7")
	doomed := c.Detach("run", "--", "sleep", "1000")

	// Some maps finish before the upgrade and some after, so that reducers fetch output of both ages.
	var lines []string
	for file := range 12 {
		lines = append(lines, fmt.Sprintf("key%02d\tvalue", file))
		c.WriteFile(fmt.Sprintf("in/%02d", file), lines[file]+"\n")
	}
	job := c.Detach("mr stream", "--input", "in", "--output", "out", "--split-size", "12", "--reduces", "3", "--slowstart", "1",
		"-D", "mapreduce.job.running.map.limit=2", "-D", "mapreduce.map.speculative=false", "--reducer", "cat",
		"--mapper", "case $mapreduce_map_input_file in */0[0-3]) ;; *) touch "+c.Path("held")+"; "+awaitGate+";; esac; cat")
	testcluster.Await(t, "a map to wait", func() bool { _, err := os.Stat(c.Path("held")); return err == nil })
	for _, app := range []string{exits, doomed} {
		c.AwaitApp(app, func(app *heddlev1.App) bool { return app.ContainersRunning == 2 })
	}

	c.Heddle = testcluster.Binary(t)
	require.Zero(t, c.RM.Stop().Status)
	for step, daemon := range slices.Concat([]*testcluster.Daemon{c.RM}, c.Nodes) {
		daemon.Restart()
		testcluster.Await(t, "the nodes", func() bool { return c.Status().ActiveNodes == 2 })
		// New work runs at each step of the way, while the daemons are of mixed versions.
		require.Equal(t, strings.Repeat("new\n", 4), c.OK("run", "-n", "4", "--", "echo", "new"))
		c.OK("mr", "wordcount", "--input", "in", "--output", fmt.Sprint("counts", step), "--split-size", "12", "--reduces", "2")
		require.Contains(t, output(t, c.Path(fmt.Sprint("counts", step))), "value\t12")
	}
	c.OK("app", "kill", doomed)
	c.WriteFile("gate", "")

	result := attached.Wait()
	require.Zero(t, result.Status, result)
	require.Equal(t, []string{"after 0 10000", "after 1 10000", "after 2 10000", "after 3 10000", "before 0", "before 1", "before 2", "before 3"},
		sortedLines(result.Stdout))
	c.OK("app", "wait", job)
	require.Equal(t, lines, output(t, c.Path("out")))
	require.Len(t, c.App(job).Attempts, 1)
	c.Fails("app", "wait", exits)
	require.True(t, slices.ContainsFunc(c.Containers(exits), func(container *heddlev1.Container) bool { return container.GetExitCode() == 7 }))

	c.OK("app", "wait", succeeded, "--client-config", alice)
	c.Fails("app", "wait", failed)
	now := c.App(succeeded)
	require.Equal(t, []any{history.User, history.Queue, history.FinishedAtMs, history.MemoryMibSeconds}, []any{now.User, now.Queue, now.FinishedAtMs, now.MemoryMibSeconds})
	require.Len(t, c.Containers(succeeded), 4)
	require.Equal(t, strings.Repeat("stored\n", 3), c.OK("logs", succeeded, "--no-am", "--file", "stdout", "--raw"))
	testcluster.Await(t, "the cluster to be empty", func() bool { return c.Status().Used.GetMemoryMib() == 0 })
}

func output(t *testing.T, dir string) []string {
	require.FileExists(t, filepath.Join(dir, "_SUCCESS"))
	parts, err := filepath.Glob(filepath.Join(dir, "part-*"))
	require.NoError(t, err)
	var text []byte
	for _, part := range parts {
		content, err := os.ReadFile(part)
		require.NoError(t, err)
		text = append(text, content...)
	}
	return sortedLines(string(text))
}

func sortedLines(text string) []string {
	return slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(text, "\n"), "\n")))
}

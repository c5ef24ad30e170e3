package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

func logsAggregated(app *heddlev1.App) bool {
	return app.Ended() && app.LogState == heddlev1.LogStatus_SUCCEEDED
}

// logsFilesUnder returns the regular files beneath dir whose names match pattern.
func logsFilesUnder(dir, pattern string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if matches, _ := filepath.Match(pattern, filepath.Base(path)); err == nil && matches && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return nil
	})
	return paths
}

func logsAwaitFile(path string) string { return "until [ -e " + path + " ]; do sleep 0.05; done; " }

func TestLogsOfRunningAndFinishedApplicationsReadAlike(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	app := c.Detach("run", "--", "sh", "-c",
		`echo $CONTAINER_ID > $LOG_DIRS/id; echo oops >&2; printf 'one\ntwo\nthree\n'; `+logsAwaitFile(c.Path("go")))
	follower := c.Begin("logs", app, "-f", "--no-am", "--file", "stdout")
	follower.AwaitOutput("three\n")
	task := strings.TrimSpace(c.OK("logs", app, "--file", "id", "--raw"))
	attempt := c.App(app).Attempts[0]
	stranger := c.NewUser("stranger")

	check := func(source string) {
		all := c.OK("logs", app)
		require.Contains(t, all, "Container: "+task+" on "+c.Nodes[0].Address+"\nLogAggregationType: "+source+"\n")
		require.Contains(t, all, "LogLength:5\nLogContents:\noops\n\nEnd of LogType:stderr\n")
		require.Contains(t, all, "LogType:prelaunch.err\n")
		require.Equal(t, "one\ntwo\nthree\n", c.OK("logs", task, "--file", "stdout"))
		require.Equal(t, "two\nthree\n", c.OK("logs", app, "--container", task, "--file", "stdout", "--tail", "2"))
		require.Empty(t, c.OK("logs", task, "--file", "stdout", "--tail", "0"))
		require.Equal(t, "two", c.OK("logs", task, "--file", "stdout", "--offset", "4", "--bytes", "3"))
		require.Equal(t, "ps\nee\n", c.OK("logs", "-applicationId", app, "-containerId", task, "-appOwner", "x", "-log_files", "stdout", "stderr", "-size", "-3", "--raw"))
		require.Equal(t, task+"\n", c.OK("logs", "-applicationAttemptId="+attempt.Id, "-log_files_pattern", "^i", "--raw"))
		require.Contains(t, c.OK("logs", task, "--file", "stderr", "--json"), `"text":"oops\n"`)
		require.Equal(t, c.Nodes[0].Address+"\n", c.OK("logs", app, "-list_nodes"))
		for _, which := range []string{"1", "-1", "ALL"} {
			master := c.OK("logs", app, "-am", which)
			require.Contains(t, master, "Container: "+attempt.ContainerId)
			require.NotContains(t, master, "Container: "+task)
		}
		c.OK("logs", task, "-out", source)
		saved, err := os.ReadFile(c.Path(source + "/" + task + "/stderr"))
		require.NoError(t, err)
		require.Equal(t, "oops\n", string(saved))
		require.Contains(t, c.Fails("logs", task, "--out", source), "exists")
		require.Contains(t, c.Fails("logs", app, "--file", "nothing"), "no log of "+app+" matches")
		require.Contains(t, c.Fails("logs", app, "--client-config", stranger), "only its owner and admins")
	}
	check("LOCAL")
	c.WriteFile("go", "")
	require.Equal(t, testcluster.Result{Stdout: "==> " + task + "/stdout <==\none\ntwo\nthree\n"}, follower.Wait())
	c.AwaitApp(app, logsAggregated)
	check("AGGREGATED")

	stored := logsFilesUnder(c.RM.DataDir, "*.zst")
	require.Len(t, stored, 1)
	info, err := os.Stat(stored[0])
	require.NoError(t, err)
	require.Equal(t, fs.FileMode(0o600), info.Mode())
	require.Empty(t, logsFilesUnder(c.Nodes[0].DataDir, "stdout"))
	require.Contains(t, c.Fails("logs"), "missing APP")
	require.Contains(t, c.Fails("logs", "job7"), "not an application ID")
	require.Contains(t, c.Fails("logs", "application_1_0001"), "application_1_0001")
}

func TestLogsAreCappedAndRolledAndOutliveTheirNode(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{NMConfig: "logs: {container_cap: 64k, roll_interval: 1s}"})
	// The file appears whole, so that no part can take its middle first.
	app := c.Detach("run", "--", "sh", "-c", "seq 200000 > big; mv big $LOG_DIRS/big; sleep 600")
	testcluster.Await(t, "the file to be in a part", func() bool {
		return c.Run("logs", app, "--file", "big", "--raw", "--tail", "1").Stdout == "200000\n"
	})
	c.Nodes[0].Stop()
	text := c.OK("logs", app, "--file", "big", "--raw")
	require.Regexp(t, `(?s)^1\n2\n3\n.*\n\[heddle: \d+ bytes are missing here: dropped by the size cap[^\n]*\]\n.*\n200000\n$`, text)
}

func TestLogsOfBothAttemptsAreKept(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	app, err := c.Client.SubmitApp(t.Context(), &heddlev1.AppSpec{
		Name: "fails", MasterSize: &heddlev1.Resource{MemoryMib: 128}, Master: &heddlev1.LaunchSpec{Shell: "echo $CONTAINER_ID; exit 1"},
	})
	require.NoError(t, err)
	attempts := c.AwaitApp(app.App.Id, logsAggregated).Attempts
	require.Len(t, attempts, 2)
	first, second := attempts[0].ContainerId+"\n", attempts[1].ContainerId+"\n"
	for which, want := range map[string]string{"1": first, "2": second, "-1": second, "1,2": first + second} {
		require.Equal(t, want, c.OK("logs", app.App.Id, "--am", which, "--file", "stdout", "--raw"))
	}
}

func TestLogsWaitForABrokenStoreAndSurviveARestart(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	app := c.Detach("run", "--", "sh", "-c", logsAwaitFile(c.Path("go"))+"echo kept")
	obstacle := filepath.Join(c.RM.DataDir, "logs", "apps", app)
	require.NoError(t, os.WriteFile(obstacle, nil, 0o644))
	c.WriteFile("go", "")
	c.AwaitApp(app, func(app *heddlev1.App) bool { return app.LogState == heddlev1.LogStatus_RUNNING_WITH_FAILURE })
	require.Contains(t, c.OK("app", "status", app), "not a directory")
	require.Equal(t, "kept\n", c.OK("logs", app, "--no-am", "--file", "stdout", "--raw"))
	require.Positive(t, c.Nodes[0].Metric(`heddle_nm_log_uploads_total{result="failed"}`))

	c.Nodes[0].Kill()
	require.NoError(t, os.Remove(obstacle))
	c.Nodes[0].Restart()
	c.AwaitApp(app, logsAggregated)
	c.Nodes[0].Kill()
	require.Equal(t, "kept\n", c.OK("logs", app, "--no-am", "--file", "stdout", "--raw"))
}

func TestLogsThatARootNodeStoresBelongToTheResourceManager(t *testing.T) {
	t.Parallel()
	// Nodes write for themselves only to a store that is not on the state's disk.
	store, err := os.MkdirTemp("/dev/shm", "heddle-store-")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(store) })
	require.NoError(t, os.Chmod(store, 0o777))
	c := testcluster.Start(t, testcluster.Options{RootNodes: true, NMConfig: "container_user: nobody", RMArgs: []string{"--log-store", "file://" + store}})
	app := c.Detach("run", "--", "sh", "-c", "echo mine; ln -s "+c.WriteFile("other", "not a log")+" $LOG_DIRS/link")
	c.AwaitApp(app, logsAggregated)
	require.NotContains(t, c.Nodes[0].Log(), "does not see")
	all := c.OK("logs", app)
	require.Contains(t, all, "mine\n")
	require.NotContains(t, all, "not a log")
}

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

func TestEndedContainersAndTheirUsageOutlastTheResourceManager(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	late, last := gate{c, "late"}, gate{c, "last"}
	id := c.Detach("run", "-n", "4", "-m", "256m", "--", "sh", "-c",
		fmt.Sprintf("case $HEDDLE_INDEX in 0) exit 3;; 2) %s; touch %s;; 3) %s;; esac", late.await(), c.Path("ending"), last.await()))
	before := c.AwaitApp(id, func(app *heddlev1.App) bool { return app.ContainersEnded == 2 && app.ContainersRunning == 3 })
	c.RM.Kill()
	late.open()
	testcluster.Await(t, "an end that nobody sees", func() bool { _, err := os.Stat(c.Path("ending")); return err == nil })
	c.RM.Restart()
	after := c.AwaitApp(id, func(app *heddlev1.App) bool { return app.ContainersEnded == 3 && app.ContainersRunning == 2 })
	require.Greater(t, after.MemoryMibSeconds, before.MemoryMibSeconds)
	last.open()
	require.Equal(t, 3, c.Run("app", "wait", id).Status)
	c.RM.Restart()
	c.AwaitApp(id, func(app *heddlev1.App) bool { return app.ContainersEnded == 5 })
	require.Len(t, c.Containers(id), 5)

	require.Contains(t, c.OK("app", "list", "--state", "failed", "--since", "1d"), id)
	require.Contains(t, c.OK("status"), "0 succeeded, 1 failed")
	require.EqualValues(t, 1, c.RM.Metric("heddle_cluster_apps_failed_total"))
	var rows []struct {
		Name   string
		Apps   int
		Memory int64 `json:"memory_mib_seconds"`
	}
	c.JSON(&rows, "usage", "--by", "queue", "--json")
	require.Len(t, rows, 1)
	require.Equal(t, []any{"root.default", 1, c.App(id).MemoryMibSeconds}, []any{rows[0].Name, rows[0].Apps, rows[0].Memory})
	requireOneMessage(t, c.Run("usage", "--since", "week"), "time span")
}

// killMany ends applications with such long diagnostics that they fill a segment of the history.
func killMany(t *testing.T, c *testcluster.Cluster, count int) {
	for range count {
		submitted, err := c.Client.SubmitApp(t.Context(), &heddlev1.AppSpec{Unmanaged: true, Name: "filler"})
		require.NoError(t, err)
		_, err = c.Client.Kill(t.Context(), submitted.App.Id, strings.Repeat("long ", 3000))
		require.NoError(t, err)
	}
}

func TestTheHistoryIsInABackupAndEveryActIsLogged(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{RMConfig: "history: 2"})
	first := c.Detach("run", "--name", "first", "--tag", "old", "--", "echo", "long ago")
	c.AwaitApp(first, func(app *heddlev1.App) bool { return app.LogState.Final() })
	const fillers = 110
	killMany(t, c, fillers)
	testcluster.Await(t, "a segment", func() bool { return len(logsFilesUnder(c.Path("rm/logs/_history"), "0*.v1")) > 0 })
	require.Equal(t, "long ago\n", c.OK("logs", first, "--container", c.Containers(first)[1].Id, "--file", "stdout"))
	c.NewUser("analyst")
	c.OK("node", "drain", c.Nodes[0].Address)
	c.RM.Stop()
	for act, count := range map[string]int{"app submitted": fillers + 1, "app killed": fillers, "app ended": fillers + 1, "node drained": 1} {
		require.Equal(t, count, strings.Count(c.RM.Log(), "\taudit\t"+act+"\t"), act)
	}
	require.Regexp(t, `token created\t\{"by": "`+c.User+`".*"user": "analyst"`, c.RM.Log())

	require.Contains(t, c.OK("state", "copy", c.RM.DataDir, "backup.db"), "older applications")
	for _, name := range []string{"state.db", "history.index", "logs"} {
		require.NoError(t, os.RemoveAll(c.Path("rm/"+name)))
	}
	c.OK("state", "copy", "backup.db", c.RM.DataDir)
	c.RM.Restart()
	require.Contains(t, c.OK("app", "wait", first), "SUCCEEDED")
	require.Contains(t, c.OK("app", "status", first), "2 containers, of which 0 failed")
	require.Contains(t, c.OK("app", "list", "--tag", "old", "--name", "fir*"), first)
	require.Len(t, c.Apps(), fillers+1)
	require.EqualValues(t, fillers+1, c.Status().Apps.Submitted)
}

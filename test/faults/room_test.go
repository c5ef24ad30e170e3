//go:build faults

package faults

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

func TestLogsAndUploadsLeaveRoomForTheState(t *testing.T) {
	c := &cluster{network: newNetwork(t)}
	rm := c.newManager("")
	rm.mountDisk("64m")
	rm.argv = []string{testcluster.Binary(t), "rm", "--bind", rm.address, "--data-dir", rm.dir}
	rm.start()
	c.awaitCredentials()
	c.addNode()
	c.awaitNodes()
	run := func(args ...string) string {
		app := strings.TrimSpace(c.OK(append([]string{"run", "--detach"}, args...)...))
		testcluster.Await(t, "the logs to be stored", func() bool {
			now, err := c.admin.GetApp(t.Context(), &heddlev1.AppRequest{AppId: app})
			require.NoError(t, err)
			return now.Ended() && now.LogState == heddlev1.LogStatus_SUCCEEDED
		})
		return app
	}
	c.OK("token", "create", "--user", "modest", "--out", c.Path("modest.yaml"))
	modest := run("--client-config", c.Path("modest.yaml"), "--", "echo", "kept")

	var floods []string
	for _, size := range []string{"12M", "12M", "12M", "100M", "12M", "12M", "12M", "12M"} {
		floods = append(floods, run("--", "head", "-c", size, "/dev/urandom"))
	}
	require.Equal(t, "kept\n", c.OK("logs", modest, "--no-am", "--file", "stdout", "--raw"))
	require.Len(t, c.OK("logs", floods[len(floods)-1], "--no-am", "--file", "stdout", "--raw"), 12<<20)
	for _, app := range []string{floods[0], floods[3]} {
		result := c.Run("logs", app)
		require.Equal(t, 1, result.Status)
		require.Contains(t, result.Stderr, "were dropped")
	}

	large := make([]byte, 70<<20)
	rand.Read(large)
	require.Contains(t, c.Run("run", "--file", c.WriteFile("large", string(large)), "--", "true").Stderr, "one user's share of the log store")
	require.Equal(t, "still here\n", c.OK("run", "--", "echo", "still here"))
	require.NotContains(t, rm.log(), "no space left")
}

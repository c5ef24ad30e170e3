//go:build linux

package nm

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
)

func (n *testNode) get(path string) (int, string) {
	response, err := http.Get("http://" + n.info.HttpAddress + path)
	require.NoError(n.t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(n.t, err)
	return response.StatusCode, string(body)
}

func (rm *scriptedRM) awaitHello(t testing.TB, count int) *heddlev1.NodeUpdate {
	t.Helper()
	await(t, "a hello", func() bool { return len(rm.sofar().hellos) >= count })
	return rm.sofar().hellos[count-1]
}

func TestWrongJoinTokenFailsClearly(t *testing.T) {
	t.Parallel()
	rm := startRM(t)
	for token, want := range map[auth.JoinToken]string{
		{CA: rm.authority.Fingerprint(), Secret: "guess"}:                  "refused the join token",
		{CA: newAuthority(t, time.Hour).Fingerprint(), Secret: joinSecret}: "belongs to another cluster",
	} {
		config := rm.config(t)
		writeFile(t, config.JoinTokenFile, token.String(), 0o600)
		require.ErrorContains(t, <-runNode(t, rm, config).result, want)
	}
	config := rm.config(t)
	config.JoinTokenFile = ""
	_, err := New(config, zap.NewNop())
	require.ErrorContains(t, err, "--join-token-file")
	require.NoDirExists(t, config.DataDir)
}

func TestNodeKeepsItsIdentityWithoutTheToken(t *testing.T) {
	t.Parallel()
	rm := startRM(t)
	config := rm.config(t)
	// Another program could take a port between the two runs, were it on the usual address.
	config.Bind = "127.0.0.77"
	first := startNode(t, rm, config)
	_, err := New(config, zap.NewNop())
	require.ErrorContains(t, err, "another NodeManager is using "+config.DataDir)
	require.NoError(t, first.halt())

	require.NoError(t, os.Remove(config.JoinTokenFile))
	require.Equal(t, first.info.Id, startNode(t, rm, config).info.Id)
	require.EqualValues(t, 1, rm.joins.Load())
}

func TestCertificateRenewsItself(t *testing.T) {
	t.Parallel()
	rm := startRMOf(t, newAuthority(t, 4*time.Second))
	n := startNode(t, rm, rm.config(t))
	first := n.state.get().Key
	await(t, "a renewal", func() bool { return rm.renewals.Load() > 0 && string(n.state.get().Key) != string(first) })
}

func TestNewStreamCarriesTheWholeState(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	running := n.launch(sh("sleep 600"))
	// A silent ResourceManager never says to forget.
	n.master.silent.Store(true)
	ended := n.launch(sh("exit 4"))
	n.exit(ended)
	n.master.disconnect()

	hello := n.master.awaitHello(t, 2)
	require.Len(t, hello.Started, 1)
	require.Equal(t, running, hello.Started[0].ContainerId)
	require.Len(t, hello.Exits, 1)
	require.EqualValues(t, 4, hello.Exits[0].Code)
	require.Equal(t, []string{testApp.String()}, hello.Apps)
	require.NotNil(t, hello.HealthReport)
}

func TestNodeLeavesASilentLeaderAndRefusesAFormerOne(t *testing.T) {
	t.Parallel()
	rm := startRM(t)
	rm.epoch.Store(5)
	standby, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer standby.Close()
	config := rm.config(t)
	config.RM = append(config.RM, standby.Addr().String())
	n := startNode(t, rm, config)

	rm.epoch.Store(4)
	rm.silent.Store(true)
	rm.awaitHello(t, 3)
	require.EqualValues(t, 5, n.rm.welcome.Load().Epoch)
	code, _ := n.get("/readyz")
	require.Equal(t, http.StatusServiceUnavailable, code)

	rm.silent.Store(false)
	rm.epoch.Store(6)
	await(t, "the new leader", func() bool { return n.rm.welcome.Load().Epoch == 6 })
	n.succeed(n.launch(sh("true")))
}

func TestRemovedNodeEndsItsContainersAndStops(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	pid := n.lines(n.launch(sh("echo $$; exec sleep 600")), 1)[0]
	n.master.removed.Store(true)
	n.master.disconnect()
	require.ErrorContains(t, <-n.result, "the node was removed")
	require.False(t, alive(t, pid))
	require.EqualValues(t, 1, n.master.joins.Load())
}

func TestStopEndsContainersAndSaysGoodbye(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	id := n.launch(sh("echo $$; exec sleep 600"))
	pid := n.lines(id, 1)[0]
	require.NoError(t, n.halt())
	require.False(t, alive(t, pid))
	require.EqualValues(t, heddlev1.ExitAborted, n.exit(id).Code)
	require.True(t, n.master.sofar().goodbye)
}

func TestOpenPagesNameNoUserOrJob(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	n.launch(sh("sleep 600"))
	code, metrics := n.get("/metrics")
	require.Equal(t, http.StatusOK, code)
	for _, want := range []string{"containers_running 1", "containers_launched_total 1", "allocated_memory_bytes 2.68435456e+08", "connected 1"} {
		require.Contains(t, metrics, "\nheddle_nm_"+want+"\n")
	}
	require.False(t, strings.Contains(metrics, "alice") || strings.Contains(metrics, testApp.String()))
	for _, path := range []string{"/healthz", "/readyz"} {
		code, _ := n.get(path)
		require.Equal(t, http.StatusOK, code)
	}
	logs, err := n.client.ReadLocalLogs(context.Background(), &heddlev1.LogRequest{AppId: testApp.String()})
	require.NoError(t, err)
	_, err = logs.Recv()
	require.ErrorContains(t, err, "through the ResourceManager")
}

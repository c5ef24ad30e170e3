//go:build linux

package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/test/testcluster"
)

func TestDaemonsOutliveAHangUp(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	for _, daemon := range []*testcluster.Daemon{c.RM, c.Nodes[0]} {
		daemon.Signal(syscall.SIGHUP)
		daemon.AwaitOutput("SIGHUP has no effect")
		daemon.Signal(syscall.SIGPIPE)
	}
	require.Equal(t, "still here\n", c.OK("run", "--", "echo", "still here"))
	require.Contains(t, c.Nodes[0].Stop().Stderr, `"signal": "terminated"`)
}

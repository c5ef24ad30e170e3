//go:build faults

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

func TestTheNextLeaderHasTheHistory(t *testing.T) {
	c := startHA(t, 1)
	first := strings.TrimSpace(c.OK("run", "--detach", "--name", "first", "-n", "3", "--", "true"))
	c.OK("app", "wait", first)
	// Enough to push it out of memory, and then out of etcd.
	const fillers = 1150
	for i := range fillers {
		submitted, err := c.admin.SubmitApp(t.Context(), &heddlev1.AppSpec{Unmanaged: true})
		require.NoError(t, err)
		_, err = c.admin.Kill(t.Context(), submitted.App.Id, strings.Repeat("long ", max(0, 3000*(1-i/150))))
		require.NoError(t, err)
	}
	old := c.awaitLeader()
	testcluster.Await(t, "a segment", func() bool { _, err := os.Stat(filepath.Join(old.dir, "history.index")); return err == nil })
	old.kill()
	require.Contains(t, c.OK("app", "status", first), "4 containers, of which 0 failed")
	require.Contains(t, c.OK("app", "list", "--name", "first"), first)
	require.Equal(t, 1+1+fillers, strings.Count(c.OK("app", "list", "--since", "1h"), "\n"))
	require.EqualValues(t, 1+fillers, c.status().Apps.Submitted)
}

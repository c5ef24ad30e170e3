package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/test/testcluster"
)

// rendezvous is a rank that waits until all four have started, and then for the file "end".
const rendezvous = `mkdir -p "$0"; touch "$0/$HEDDLE_INDEX"; until [ "$(ls "$0" | wc -l)" = 4 ] && [ -e "$1" ]; do sleep 0.1; done`

func TestTwoGangsRunInTurnAcrossARestart(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{Nodes: 2, NodeVcores: 3})
	gang := func(name string) string {
		return c.Detach("run", "--gang", "--time", "1h", "-n", "4", "--", "sh", "-c", rendezvous, c.Path(name), c.Path("end"))
	}
	first := gang("first")
	c.AwaitApp(first, withContainers(4))
	second := gang("second")
	c.AwaitApp(second, waitsFor("reserved"))

	c.RM.Restart()
	app := c.AwaitApp(second, func(app *heddlev1.App) bool { return waitsFor("reserved")(app) && app.Waits[0].ExpectedStartAtMs > 0 })
	require.EqualValues(t, 1, app.ContainersRunning, "only its AM")
	require.Regexp(t, `(?s)a gang of 4 containers.*Place in line: 1; expected to start at`, c.OK("app", "why", second))
	require.Regexp(t, `Place in line:</b> 1. Expected to start <time.*from now`, webVisitor{t, c, http.DefaultClient}.read("/apps/"+second))

	gate{c, "end"}.open()
	c.OK("app", "wait", first)
	c.OK("app", "wait", second)
	awaitEmpty(t, c)
}

func TestAGangStopsTogetherAndATimeLimitStopsAContainer(t *testing.T) {
	t.Parallel()
	c := testcluster.Start(t, testcluster.Options{})
	result := c.Run("run", "--gang", "-n", "3", "--", "sh", "-c", `[ $HEDDLE_INDEX = 1 ] && exit 9; sleep 600`)
	require.Equal(t, 9, result.Status, result)
	require.Contains(t, result.Stderr, "1 of 3 containers failed, so the gang was stopped")

	result = c.Run("run", "--time", "300ms", "--", "sleep", "600")
	require.Equal(t, 124, result.Status, result)
	require.Contains(t, result.Stderr, "time limit of 300ms")
	require.Contains(t, c.Fails("run", "--time", "0", "--", "true"), "--time cannot be 0")

	huge := c.Detach("run", "--gang", "-n", "3", "-m", "2g", "--", "true")
	c.AwaitApp(huge, waitsFor("gang_too_large"))
	require.Equal(t, 3, strings.Count(c.OK("run", "--gang", "-n", "3", "--", "echo", "ran"), "ran"))
}

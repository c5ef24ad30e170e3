package run

import (
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
)

func startGang(names ...string) *tasks {
	gang := newTasks(int32(len(names)), true)
	for _, name := range names {
		gang.start(name)
	}
	return gang
}

func TestAGangStopsAtItsFirstFailure(t *testing.T) {
	gang := startGang("a", "b", "c")
	require.Empty(t, gang.end(&heddlev1.Exit{ContainerId: "a"}))
	require.Equal(t, []string{"b"}, gang.end(&heddlev1.Exit{ContainerId: "c", Code: 3}))
	require.False(t, gang.done())
	require.Empty(t, gang.end(&heddlev1.Exit{ContainerId: "b", Code: heddlev1.ExitKilledByMaster}))
	require.True(t, gang.done())
	require.Zero(t, gang.waiting())
	require.EqualValues(t, 3, gang.result().ExitCode)
}

func TestAGangThatLosesAContainerStartsAgainWhole(t *testing.T) {
	gang := startGang("a", "b", "c")
	gang.end(&heddlev1.Exit{ContainerId: "a"})
	require.Equal(t, []string{"c"}, gang.end(&heddlev1.Exit{ContainerId: "b", Code: heddlev1.ExitPreempted}))
	require.Zero(t, gang.waiting())
	// A rank that fails for want of its peer is not to blame.
	gang.end(&heddlev1.Exit{ContainerId: "c", Code: 1})
	require.False(t, gang.done())
	require.EqualValues(t, 3, gang.waiting())
	require.Zero(t, gang.start("d"))
}

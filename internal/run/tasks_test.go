package run

import (
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
)

func TestABlamelessExitRunsTheSameIndexAgain(t *testing.T) {
	tasks := newTasks(2, false)
	require.EqualValues(t, 0, tasks.start("a"))
	tasks.end(&heddlev1.Exit{ContainerId: "a", Code: heddlev1.ExitPreempted})
	require.EqualValues(t, 2, tasks.waiting())
	require.EqualValues(t, 0, tasks.start("b"))
	require.EqualValues(t, 1, tasks.start("c"))
	tasks.end(&heddlev1.Exit{ContainerId: "b"})
	tasks.end(&heddlev1.Exit{ContainerId: "c"})
	require.True(t, tasks.done())
	require.Equal(t, heddlev1.FinalStatus_SUCCEEDED, tasks.result().Status)
}

func TestTheLowestFailedIndexSetsTheStatus(t *testing.T) {
	tasks := newTasks(2, false)
	tasks.start("a")
	tasks.start("b")
	tasks.end(&heddlev1.Exit{ContainerId: "b", Code: 9})
	tasks.end(&heddlev1.Exit{ContainerId: "a", Code: heddlev1.ExitOverMemory, Diagnostics: "over its limit"})
	result := tasks.result()
	require.EqualValues(t, 137, result.ExitCode)
	require.Equal(t, "2 of 2 containers failed\nindex 0: a: over its limit\nindex 1: b exited with status 9", result.Diagnostics)
}

package sim

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// ends returns when the last job of each name ended.
func ends(t *testing.T, text string) map[string]float64 {
	report, last := run(t, write(t, text)), map[string]float64{}
	require.Empty(t, report.Unfinished)
	for _, job := range report.Jobs {
		last[job.Name] = max(last[job.Name], *job.EndedSeconds)
	}
	return last
}

// tenSlots has room for ten tasks, and for any number of AMs.
const tenSlots = "nodes: [{memory: 1000g, vcores: 10}]\n"

func TestShortJobsGoFirstUnlessPriorityOrFIFOSaysOtherwise(t *testing.T) {
	const jobs = `jobs:
- {name: sweep, user: ann, priority: %d, stages: [{count: 1000, duration: 10s}]}
- {name: echo, user: %s, at: 15s, stages: [{duration: 1s}]}
`
	require.Equal(t, 21.0, ends(t, tenSlots+fmt.Sprintf(jobs, 0, "bob"))["echo"])
	require.Equal(t, 21.0, ends(t, tenSlots+fmt.Sprintf(jobs, 0, "ann"))["echo"])
	require.Equal(t, 1001.0, ends(t, tenSlots+fmt.Sprintf(jobs, 1, "bob"))["echo"])
	require.Equal(t, 1001.0, ends(t, tenSlots+"queues: {ordering: fifo}\n"+fmt.Sprintf(jobs, 0, "bob"))["echo"])
}

func TestWorkLeftCountsHowLongTasksHaveTaken(t *testing.T) {
	last := ends(t, tenSlots+`jobs:
- {name: slow, stages: [{count: 60, duration: 100s}]}
- {name: quick, at: 150s, stages: [{count: 30, duration: 1s}, {count: 200, duration: 1s}]}
`)
	require.Less(t, last["quick"], last["slow"]-200)
}

// Ann's job would take 1,000 s alone, and so 2,000 s on half of the cluster.
func TestSplittingWorkWinsNoMoreThanAShare(t *testing.T) {
	for _, split := range []string{
		"copies: 3000, stages: [{duration: 10s}]",
		"copies: 300, stages: [{count: 10, duration: 10s}]",
		"copies: 30, stages: [{count: 100, duration: 10s}]",
		"copies: 3000, every: 1s, stages: [{duration: 10s}]",
		"copies: 300, every: 10s, stages: [{count: 10, duration: 10s}]",
		"copies: 30, every: 100s, stages: [{count: 100, duration: 10s}]",
		"copies: 600, stages: [{count: 5, gang: true, duration: 10s}]",
		"copies: 3000, every: 1s, stages: [{count: 1, gang: true, duration: 10s}]",
		"copies: 600, every: 5s, stages: [{count: 5, gang: true, duration: 10s}]",
	} {
		last := ends(t, tenSlots+"jobs:\n- {name: whole, user: ann, stages: [{count: 1000, duration: 10s}]}\n- {user: bob, "+split+"}")
		require.Less(t, last["whole"], 2200.0, split)
	}
}

func TestALargeJobDoesNotStarveBehindAStreamOfSmallOnes(t *testing.T) {
	stream := ""
	for user := range 10 {
		stream += fmt.Sprintf("- {user: u%d, copies: 300, every: 10s, stages: [{duration: 10s}]}\n", user)
	}
	for _, jobs := range []string{stream, "- {copies: 3000, every: 1s, stages: [{duration: 10s}]}\n"} {
		last := ends(t, tenSlots+"jobs:\n"+jobs+"- {name: large, at: 1m, stages: [{count: 50, duration: 10s}]}")
		require.Less(t, last["large"], 1500.0)
	}
}

func TestGangsTimeLimitsAndBackfill(t *testing.T) {
	const file = `
nodes: [{count: 4, memory: 8g, vcores: 1}]
queues: {backfill: %t}
jobs:
- {name: first, stages: [{count: 2, gang: true, duration: 100s, time_limit: 100s}]}
- {name: wide, at: 1s, stages: [{count: 4, gang: true, duration: 50s, time_limit: 60s}]}
- {name: short, at: 2s, stages: [{duration: 30s, time_limit: 90s}]}
- {name: overrun, at: 3s, stages: [{duration: 1h, time_limit: 200s}, {duration: 1h}]}
`
	require.Equal(t, map[string]float64{"first": 100, "wide": 150, "short": 180, "overrun": 350}, ends(t, fmt.Sprintf(file, false)))
	require.Equal(t, map[string]float64{"first": 100, "wide": 150, "short": 32, "overrun": 350}, ends(t, fmt.Sprintf(file, true)))
}

func TestMastersDoNotBlockWhatTheyWaitFor(t *testing.T) {
	for _, announce := range []bool{true, false} {
		r := run(t, write(t, fmt.Sprintf(`
nodes: [{memory: 4g}]
jobs:
- {copies: 10, announce: %[1]t, stages: [{memory: 512m, duration: 4s}]}
- {copies: 20, announce: %[1]t, stages: [{memory: 3g, duration: 1s}]}
`, announce)))
		require.Equal(t, 30, r.Queues[0].Finished)
		require.Equal(t, announce, r.Queues[0].Preempted == 0, "only sizes that were not announced cost an AM")
	}
}

package sim

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func write(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "sim.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func run(t *testing.T, path string) *Report {
	scenario, err := Load(path)
	require.NoError(t, err)
	report, err := Run(t.Context(), scenario)
	require.NoError(t, err)
	return report
}

// Three of four 1 GiB slots are in use from 0s. The 2 GiB task arrives at 10s, and holds the
// free gigabyte until they end at 30s; it runs until 50s. Each AM takes 512 MiB beside them.
func TestFiguresMatchAWorkedCase(t *testing.T) {
	r := run(t, write(t, `
nodes: [{memory: 5g}]
queues: {preemption: {enabled: false}, queues: [{name: a}, {name: b}]}
jobs:
- {queue: a, am: {memory: 512m}, stages: [{count: 3, duration: 30s}]}
- {queue: b, at: 10s, am: {memory: 512m}, stages: [{memory: 2g, duration: 20s}]}
`))
	require.Equal(t, 50.0, r.Seconds)
	require.Equal(t, 100*(3.5*30+0.5*40+2*20)/(5*50), r.MemoryPercent)
	require.Equal(t, 20.0, r.ReservedIdleGiBSeconds)
	require.Equal(t, Times{20, 20, 20}, r.Queues[1].TaskWait)
	require.Equal(t, 40.0, r.Queues[1].Turnaround.Mean)
}

func TestExamples(t *testing.T) {
	r := run(t, "../../configs/sim-reservation.yaml")
	require.Less(t, r.Queues[1].TaskWait.Max, 30.0)
	require.Positive(t, r.ReservedIdleGiBSeconds)
	require.Zero(t, r.PreemptedGiBSeconds)
	require.Equal(t, r, run(t, "../../configs/sim-reservation.yaml"))

	r = run(t, "../../configs/sim-preemption.yaml")
	require.Less(t, r.Queues[1].Turnaround.Max, 120.0)
	require.Positive(t, r.Queues[0].Preempted)

	for _, q := range run(t, "../../configs/sim-day.yaml").Queues {
		require.Equal(t, q.Apps, q.Finished, q.Queue)
	}
}

func TestFiftyJobsAtOnceAllFinish(t *testing.T) {
	r := run(t, write(t, `
nodes: [{count: 2, memory: 8g}]
jobs: [{copies: 50, am: {memory: 1g, vcores: 1}, stages: [{count: 3, duration: 10s}, {memory: 8g, duration: 5s}]}]
`))
	require.Equal(t, 50, r.Queues[0].Finished)
}

func TestJobsThatDoNotEndAreExplained(t *testing.T) {
	r := run(t, write(t, `
nodes: [{memory: 4g}]
queues: {preemption: {enabled: false}, queues: [{name: default}, {name: short, max_lifetime: 1m}]}
jobs:
- {name: whole, stages: [{memory: 4g, duration: 1s}]}
- {queue: short, stages: [{duration: 1h}]}
`))
	require.Equal(t, 60.0, r.Seconds)
	require.Equal(t, 1, r.Queues[1].Killed)
	require.Len(t, r.Unfinished, 1)
	require.Equal(t, "am_in_the_way", r.Unfinished[0].Reason)
}

func TestBadFilesNameTheCause(t *testing.T) {
	const nodes, jobs = "nodes: [{memory: 4g}]\n", "jobs: [{stages: [{duration: 1s}]}]\n"
	for text, want := range map[string]string{
		jobs:                                     "there are no nodes",
		nodes:                                    "there are no jobs",
		jobs + "nodes: [{memory: 4096}]":         "with a unit",
		nodes + "jobs: [{stages: [{count: 2}]}]": "stage 1 needs a duration",
		nodes + jobs + "queues: [{nam: a}]":      `sim.yaml:3: unknown key "nam"; the keys here are administer`,
		nodes + jobs + "queues: [{name: a}]":     `job job1 is refused at 0s: unknown queue "default"`,
		nodes + jobs + "queue_file: absent.xml":  "absent.xml: no such file",
		nodes + "jobs: [{copies: 100000, stages: [{count: 1000, duration: 1s}]}]": "at most 500000 applications",
	} {
		scenario, err := Load(write(t, text))
		if err == nil {
			_, err = Run(t.Context(), scenario)
		}
		require.ErrorContains(t, err, want)
	}
}

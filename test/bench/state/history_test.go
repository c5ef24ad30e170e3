//go:build bench

package state

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/statepb"
	"heddle/internal/storage"
	"heddle/test/testcluster"
)

var endedApps = flag.Int("ended-apps", 1_000_000, "how many applications the history holds")

// TestHistory times queries, memory and a restart, first without a history and then with a year's.
func TestHistory(t *testing.T) {
	c := testcluster.Start(t, testcluster.Options{Nodes: testcluster.NoNodes})
	restart := func(what string) {
		var times []time.Duration
		for range *rounds {
			c.RM.Kill()
			began, logged := time.Now(), strings.Count(c.RM.Log(), "serving")
			c.RM.Restart()
			times = append(times, servingAt(t, c, logged).Sub(began))
		}
		c.OK("app", "list", "--limit", "1")
		t.Logf("%s: serves after %s; %.2f s of CPU; %s", what, median(times), cpuOf(t, c), memoryOf(t, c))
	}
	restart("no history")
	oldest := writeHistory(t, c)
	c.RM.Restart()
	took := timed(func() {
		for c.Run("app", "wait", oldest).Status != 0 {
			require.False(t, c.RM.Ended())
		}
	})
	t.Logf("a leader without an index has built it after %s, with %.1f s of CPU; %s", rounded(took), cpuOf(t, c), memoryOf(t, c))
	restart(fmt.Sprint(*endedApps, " applications"))
	for _, command := range []string{
		"usage --since 365d", "usage --since 365d --by app", "usage --since 7d --by queue", "app list", "app list --name job-77 --user user7",
		"app list --tag none", "app list --state failed --since 7d", "app status " + oldest,
	} {
		var times []time.Duration
		cpu := cpuOf(t, c)
		for range *rounds {
			times = append(times, timed(func() { c.OK(strings.Fields(command)...) }))
		}
		t.Logf("heddle %s: %s; %.2f s of the ResourceManager's CPU", command, median(times), (cpuOf(t, c)-cpu)/float64(*rounds))
	}
	index, err := os.Stat(filepath.Join(c.RM.DataDir, "history.index"))
	require.NoError(t, err)
	t.Logf("afterwards: %s; the index takes %d MiB", memoryOf(t, c), index.Size()>>20)
}

func memoryOf(t *testing.T, c *testcluster.Cluster) string {
	process, err := procfs.NewProc(c.RM.PID())
	require.NoError(t, err)
	status, err := process.NewStatus()
	require.NoError(t, err)
	return fmt.Sprintf("%d MiB resident, %d MiB at the peak", status.VmRSS>>20, status.VmHWM>>20)
}

// writeHistory stops the ResourceManager, and fills its log store as an earlier leader would have. It returns the oldest application.
func writeHistory(t *testing.T, c *testcluster.Cluster) string {
	clusterID, logStore := c.Status().ClusterId, filepath.Join(c.RM.DataDir, "logs")
	c.RM.Kill()
	var journal atomic.Int64
	h := history.New(history.Options{
		Segments: history.DirIn(storage.Local(), logStore, clusterID), IndexFile: filepath.Join(t.TempDir(), "index"), Epoch: 1 << 20,
		Retention: 400 * 24 * time.Hour, Log: zap.NewNop(),
		Commit: func(_ context.Context, records []statepb.Record) error {
			for _, r := range records {
				journal.Add(map[bool]int64{true: 1, false: -1}[r.Value != nil])
			}
			return nil
		},
	}, history.Journal{})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx, func(ids.App) bool { return false }) })
	const span, batch = 360 * 24 * time.Hour, 2500 // A batch is more than a segment's worth.
	start, random := time.Now().Add(-span).UnixMilli(), rand.New(rand.NewPCG(1, 1))
	for first := 0; first < *endedApps; first += batch {
		past := &statepb.Past{}
		for n := first; n < first+batch; n++ {
			addApp(past, random, ids.App{Cluster: start, Seq: int32(n + 1)}, start+int64(n)*span.Milliseconds()/int64(*endedApps))
		}
		require.NoError(t, h.Append(ctx, past, nil))
		require.Eventually(t, func() bool { return journal.Load() == 0 }, time.Minute, time.Millisecond)
	}
	stop()
	running.Wait()
	var size int64
	require.NoError(t, filepath.Walk(logStore, func(path string, info os.FileInfo, _ error) error {
		size += info.Size()
		return os.Chmod(path, 0o777) // The ResourceManager may run under another account.
	}))
	t.Logf("the segments take %d MiB", size>>20)
	return ids.App{Cluster: start, Seq: 1}.String()
}

// addApp adds an application with a master and three tasks. One in a hundred fails.
func addApp(past *statepb.Past, random *rand.Rand, id ids.App, atMs int64) {
	end, attempt := atMs+random.Int64N(600_000), ids.Attempt{App: id, Number: 1}
	life := &statepb.Life{
		Id: id.String(), Name: fmt.Sprint("job-", random.IntN(5000)), Type: "RUN", User: fmt.Sprint("user", random.IntN(200)),
		Queue: fmt.Sprint("root.team", random.IntN(20)), Tags: []string{fmt.Sprint("project", random.IntN(50))},
		State: statepb.Life_FINISHED, Result: statepb.Life_RESULT_SUCCEEDED, SubmittedAtMs: atMs, LaunchedAtMs: atMs, FinishedAtMs: end,
	}
	if id.Seq%100 == 0 {
		life.Result = statepb.Life_RESULT_FAILED
	}
	tally := &statepb.Tally{}
	var containers []*statepb.Container
	for number := range int64(4) {
		node := fmt.Sprintf("node%d.example.com:8041", random.IntN(1000))
		k := &statepb.Container{
			Attempt: 1, Number: number + 1, NodeId: node, Size: &statepb.Resource{MemoryMib: 4096, Vcores: 2},
			GrantedAtMs: atMs, StartedAtMs: atMs, FinishedAtMs: end, PeakMemoryBytes: random.Int64N(4 << 30), CpuMs: random.Int64N(600_000),
		}
		tally.Add(k, k.PeakMemoryBytes/2)
		containers = append(containers, k)
		life.Nodes = append(life.Nodes, &statepb.UsedNode{NodeId: node, Logs: &statepb.UsedNode_Logs{State: statepb.UsedNode_Logs_SUCCEEDED}})
	}
	life.Attempts = []*statepb.Attempt{{
		Id: attempt.String(), Number: 1, State: statepb.Attempt_FINISHED, ContainerId: containers[0].ID(id).String(), NodeId: containers[0].NodeId,
		StartedAtMs: atMs, FinishedAtMs: end,
	}}
	past.Apps, past.Chunks = append(past.Apps, &statepb.EndedApp{Life: life, Tally: tally}), append(past.Chunks, history.Pack(life.Id, containers)...)
}

package master

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/appmaster"
	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
	"heddle/internal/mr/records"
	"heddle/internal/mr/shuffle"
	engine "heddle/internal/mr/task"
	"heddle/internal/storage"
)

// rowJob sends each row number to a reducer, which writes it out. before is called as each attempt starts.
type rowJob struct{ before func(*engine.Attempt) error }

func (rowJob) Format() engine.Format { return engine.Format{} }

func (j rowJob) Map(m *engine.Map) error {
	if err := j.before(m.Attempt); err != nil {
		return err
	}
	sorter := m.Sorter(m.Memory())
	defer sorter.Flush()
	return m.EachInput(func(in *engine.Input) error {
		for row, ok := in.NextRow(); ok; row, ok = in.NextRow() {
			sorter.Add(int(row)*m.Setup.Reduces/rows, fmt.Appendf(nil, "%03d\n", row), nil)
		}
		return nil
	})
}

func (j rowJob) Reduce(a *engine.Attempt, in *records.Merger, out *engine.Output) error {
	for key, _, ok := in.Next(); ok; key, _, ok = in.Next() {
		out.EndRecord(append(out.Buffer, key...))
	}
	return j.before(a)
}

const rows = 120

// rig runs the real master and tasks in this process, and watches what the master asks of its cluster.
type rig struct {
	*inProcess
	t       *testing.T
	plan    *job.Plan
	out     string
	scratch string
	slots   int
	before  func(*engine.Attempt) error
	// onAsk and onNews run on the master's goroutine.
	onAsk   func(*heddlev1.Ask)
	onNews  func(*appmaster.News)
	avoided []string
	// refusal is the cluster's answer to a report.
	refusal error
	// prepare may change a master before it runs.
	prepare func(*master)
}

func newRig(t *testing.T, mapCount, reduces, slots int, settings map[string]string) *rig {
	r := &rig{
		t: t, out: filepath.Join(t.TempDir(), "out"), scratch: t.TempDir(), slots: slots,
		before: func(*engine.Attempt) error { return nil }, onAsk: func(*heddlev1.Ask) {}, onNews: func(*appmaster.News) {},
	}
	all := map[string]string{"mapreduce.task.io.sort.mb": "1"}
	maps.Copy(all, settings)
	r.plan = &job.Plan{
		Setup:  job.Setup{AppID: "application_1_0001", Settings: all, Output: "file://" + r.out, Maps: mapCount, Reduces: reduces},
		Splits: job.RowSplits(rows, mapCount),
	}
	return r
}

func (r *rig) Ask(ask *heddlev1.Ask) {
	r.onAsk(ask)
	r.inProcess.Ask(ask)
}

func (r *rig) Take() (appmaster.News, error) {
	news, err := r.inProcess.Take()
	r.onNews(&news)
	return news, err
}

func (r *rig) Blacklist(host string, avoid bool) {
	r.avoided = append(r.avoided, fmt.Sprint(host, " ", avoid))
}

func (*rig) SetProgress(float32, string) {}

func (r *rig) PublishJobReport(context.Context, *heddlev1.JobReport) error { return r.refusal }

func (r *rig) run(ctx context.Context, number int) error {
	m, err := newMaster(r.plan, number, zap.NewNop().Sugar())
	require.NoError(r.t, err)
	program := rowJob{r.before}
	load := func(map[string]string) (engine.Program, error) { return program, nil }
	r.inProcess = newInProcess(m, engine.Host{Node: "host:1", LocalDirs: []string{r.scratch}, Log: io.Discard}, load, r.slots)
	m.cluster, m.audience = r, r
	if r.prepare != nil {
		r.prepare(m)
	}
	defer r.awaitWorkers()
	return m.run(ctx)
}

func (r *rig) awaitWorkers() {
	for {
		r.mu.Lock()
		left := len(r.stops)
		r.mu.Unlock()
		if left == 0 {
			return
		}
		<-r.ready
	}
}

// succeeds runs the job, and checks that the output is every row once, and nothing else.
func (r *rig) succeeds(number int) {
	require.NoError(r.t, r.run(r.t.Context(), number))
	var want, got strings.Builder
	for row := range rows {
		fmt.Fprintf(&want, "%03d\n", row)
	}
	entries, err := os.ReadDir(r.out)
	require.NoError(r.t, err)
	require.Len(r.t, entries, 1+r.plan.Reduces)
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(r.out, entry.Name()))
		require.NoError(r.t, err)
		got.Write(data)
	}
	require.Equal(r.t, want.String(), got.String())
}

func hang(a *engine.Attempt) error {
	<-a.Context.Done()
	return a.Context.Err()
}

func TestFinishesAtAnySlowstartWithAnyRoom(t *testing.T) {
	for slowstart, needed := range map[string]int{"0": 0, "0.05": 2, "0.5": 20, "1": 40} {
		for _, slots := range []int{1, 2, 6} {
			r := newRig(t, 40, 10, slots, map[string]string{job.KeySlowstart: slowstart})
			var overlapped bool
			r.onAsk = func(ask *heddlev1.Ask) {
				if done := r.master.phases[job.Map].done; ask.Priority == reducePriority && ask.Count > 0 {
					require.GreaterOrEqual(t, done, needed)
					overlapped = overlapped || done < 34
					if r.master.phases[job.Map].waiting() > 6 {
						require.LessOrEqual(t, int(ask.Count)+r.master.census().held[job.Reduce], slots/2)
					}
				}
			}
			r.succeeds(1)
			require.Equal(t, needed < 40 && slots > 1, overlapped, "slow-start %s, %d slots", slowstart, slots)
			require.Zero(t, r.master.jobCount("NUM_KILLED_REDUCES"))
		}
	}
}

func TestSurvivesKilledTasksAndLostOutput(t *testing.T) {
	for seed := range 30 {
		random := rand.New(rand.NewPCG(5, uint64(seed)))
		r := newRig(t, 1+random.IntN(12), 1+random.IntN(4), 1+random.IntN(4), map[string]string{
			job.KeySlowstart: fmt.Sprint(random.Float64()), "mapreduce.map.maxattempts": "100", "heddle.container.reuse-ms": fmt.Sprint(seed % 2 * 5000),
		})
		faults := 8
		r.onNews = func(news *appmaster.News) {
			if faults == 0 || random.IntN(3) > 0 {
				return
			}
			faults--
			switch random.IntN(3) {
			case 0:
				news.LostNodes = []string{"host:1"}
			case 1:
				for id := range r.master.containers {
					r.Release(id)
					break
				}
			case 2:
				for name := range r.master.served {
					require.NoError(t, os.Truncate(filepath.Join(r.scratch, shuffle.OutputDir, name), 3))
					break
				}
			}
		}
		r.succeeds(1)
	}
}

func TestReducerGivesWayToARerunMap(t *testing.T) {
	r := newRig(t, 2, 1, 1, map[string]string{job.KeySlowstart: "1"})
	var once sync.Once
	r.onAsk = func(ask *heddlev1.Ask) {
		if ask.Priority == reducePriority {
			once.Do(func() { require.NoError(t, os.RemoveAll(filepath.Join(r.scratch, shuffle.OutputDir))) })
		}
	}
	r.succeeds(1)
	require.Positive(t, r.master.jobCount("NUM_KILLED_REDUCES"))
	require.EqualValues(t, 4, r.master.jobCount("TOTAL_LAUNCHED_MAPS"))
}

func TestFailedJobLeavesNothing(t *testing.T) {
	r := newRig(t, 3, 3, 2, nil)
	r.before = func(a *engine.Attempt) error {
		if a.ID.Kind == job.Reduce && a.ID.Task == 2 {
			return errors.New("no luck")
		}
		return nil
	}
	r.onNews = func(news *appmaster.News) { news.ClusterNodes = 4 }
	err := r.run(t.Context(), 1)
	require.ErrorContains(t, err, "reduce 2 failed 4 times")
	require.ErrorContains(t, err, "no luck")
	require.NoDirExists(t, r.out)
	require.Equal(t, []string{"host true"}, r.avoided)
}

func TestAllowedFailures(t *testing.T) {
	r := newRig(t, 4, 1, 2, map[string]string{"mapreduce.map.failures.maxpercent": "25"})
	r.before = func(a *engine.Attempt) error {
		if a.ID.Kind == job.Map && a.ID.Task == 1 {
			return errors.New("no luck")
		}
		return nil
	}
	require.NoError(t, r.run(t.Context(), 1))
	require.Contains(t, strings.Join(r.master.final.Findings, "\n"), "The output is incomplete: 1 map failed")
}

func TestHungAttempts(t *testing.T) {
	for name, c := range map[string]struct {
		kind     job.Kind
		settings map[string]string
		reason   string
	}{
		"time-out":           {job.Map, map[string]string{"mapreduce.task.timeout": "1000", "mapreduce.map.speculative": "false", "mapreduce.map.maxattempts": "100", "mapreduce.reduce.maxattempts": "100"}, "timed out"},
		"speculative map":    {job.Map, nil, "finished first"},
		"speculative reduce": {job.Reduce, nil, "finished first"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, 3, 3, 8, c.settings)
			stuck := job.AttemptID{Kind: c.kind, Task: 1}
			r.before = func(a *engine.Attempt) error {
				if a.ID == stuck {
					return hang(a)
				}
				return nil
			}
			r.succeeds(1)
			for _, a := range r.master.attempts {
				if a.ID == stuck {
					require.Contains(t, a.Result.Failure, c.reason)
				}
			}
			if name == "speculative map" {
				require.Contains(t, strings.Join(r.master.final.Findings, "\n"), "sat waiting for maps")
			}
		})
	}
}

func TestRestartKeepsFinishedTasks(t *testing.T) {
	r := newRig(t, 5, 3, 1, nil)
	ctx, crash := context.WithCancel(t.Context())
	r.before = func(a *engine.Attempt) error {
		if a.ID == (job.AttemptID{Kind: job.Reduce, Task: 2}) {
			crash()
			return hang(a)
		}
		return nil
	}
	require.ErrorIs(t, r.run(ctx, 1), errInterrupted)
	parts, err := filepath.Glob(filepath.Join(r.out, "part-*"))
	require.NoError(t, err)
	require.Empty(t, parts)

	r.succeeds(2)
	require.Zero(t, r.master.jobCount("TOTAL_LAUNCHED_MAPS"))
	require.EqualValues(t, 1, r.master.jobCount("TOTAL_LAUNCHED_REDUCES"))
	require.ErrorIs(t, r.run(t.Context(), 3), errFinishedOutput)
	// As after a crash between writing _SUCCESS and removing the state.
	require.NoError(t, os.MkdirAll(r.master.output.state(), 0o700))
	require.ErrorIs(t, r.run(t.Context(), 4), errCommitted)
	require.FileExists(t, filepath.Join(r.out, "part-r-00002"))
}

// removingStore removes the job's output just before _SUCCESS is written, as the client of a killed job might.
type removingStore struct {
	storage.FS
	plan *job.Plan
}

func (s removingStore) Create(ctx context.Context, name string) (storage.Writer, error) {
	if filepath.Base(name) == successFile {
		if err := RemoveOutput(ctx, s.plan.Output, s.plan.AppID); err != nil {
			return nil, err
		}
	}
	return s.FS.Create(ctx, name)
}

func TestKillDuringCommitLeavesNoSuccess(t *testing.T) {
	r := newRig(t, 1, 1, 1, nil)
	var once sync.Once
	r.onAsk = func(*heddlev1.Ask) {
		once.Do(func() { r.master.output.store = removingStore{r.master.output.store, r.plan} })
	}
	require.ErrorIs(t, r.run(t.Context(), 1), errOvertaken)
	require.NoError(t, r.master.output.retract(t.Context()))
	require.NoDirExists(t, r.out)
}

func TestRestartCompletesACommit(t *testing.T) {
	r := newRig(t, 2, 2, 1, nil)
	ctx, crash := context.WithCancel(t.Context())
	defer crash()
	// A later master's mark stops the first just before it would publish.
	r.before = func(*engine.Attempt) error {
		return os.WriteFile(filepath.Join(r.out, job.TemporaryDir, r.plan.AppID, "master-000002"), nil, 0o600)
	}
	require.ErrorIs(t, r.run(ctx, 1), errInterrupted)
	require.NoFileExists(t, filepath.Join(r.out, "part-r-00000"))
	require.NoError(t, r.master.output.store.Publish(ctx, r.master.last().tasks[0].winner.Result.Files[0]))

	r.succeeds(2)
	require.Zero(t, r.master.jobCount("TOTAL_LAUNCHED_MAPS")+r.master.jobCount("TOTAL_LAUNCHED_REDUCES"))
}

func TestAnAttemptThatIsOverLeavesTheCommitToTheNext(t *testing.T) {
	r := newRig(t, 2, 2, 1, nil)
	r.refusal = status.Error(codes.NotFound, "the attempt is over")
	require.ErrorIs(t, r.run(t.Context(), 1), errInterrupted)
	require.NoFileExists(t, filepath.Join(r.out, "part-r-00000"))

	r.refusal = nil
	r.succeeds(2)
	require.Zero(t, r.master.jobCount("TOTAL_LAUNCHED_MAPS")+r.master.jobCount("TOTAL_LAUNCHED_REDUCES"))
}

func TestAnotherJobsDirectoryIsLeftAlone(t *testing.T) {
	r := newRig(t, 1, 1, 1, nil)
	theirs := filepath.Join(r.out, job.TemporaryDir, "application_1_0002")
	require.NoError(t, os.MkdirAll(theirs, 0o700))
	for _, number := range []int{1, 2} {
		require.ErrorIs(t, r.run(t.Context(), number), os.ErrExist)
	}
	require.NoError(t, RemoveOutput(t.Context(), r.plan.Output, r.plan.AppID))
	require.DirExists(t, theirs)
}

func TestMapsPreferTheirHosts(t *testing.T) {
	r := newRig(t, 4, 1, 1, nil)
	for i, host := range []string{"far", "far", "host", "far"} {
		r.plan.Splits[i].Hosts = []string{host}
	}
	var preferred map[string]int32
	r.onAsk = func(ask *heddlev1.Ask) {
		if preferred == nil {
			preferred = maps.Clone(ask.Hosts)
		}
	}
	r.succeeds(1)
	require.Equal(t, map[string]int32{"far": 3, "host": 1}, preferred)
	require.Equal(t, 2, r.master.attempts[0].ID.Task)
	require.EqualValues(t, 1, r.master.jobCount("DATA_LOCAL_MAPS"))
}

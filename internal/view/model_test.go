package view

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/queues"
	"heddle/internal/statepb"
	"heddle/internal/storage"
)

const (
	nodeID = "n:1"
	mib    = 1 << 20
)

// rig is the real core and history around a Model, with a state that can fail in the middle of a write.
type rig struct {
	*Model
	t     *testing.T
	dir   string
	core  *cluster.Cluster
	now   time.Time
	epoch int32
	state map[string][]byte
	// room is how many more records the state takes. Below 0 it takes all.
	room int
	stop func()
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, dir: t.TempDir(), now: time.Now().Add(-time.Hour).Truncate(time.Second), state: map[string][]byte{}, stop: func() {}}
	r.restart()
	r.hello(&heddlev1.NodeUpdate{})
	return r
}

func (r *rig) commit(_ context.Context, records []statepb.Record) error {
	for _, record := range records {
		if r.room == 0 {
			return errors.New("the power is off")
		}
		r.room--
		if r.state[record.Key] = record.Value; record.Value == nil {
			delete(r.state, record.Key)
		}
	}
	return nil
}

func (r *rig) restart() {
	r.stop()
	var core cluster.Stored
	var own Stored
	var journal history.Journal
	for _, key := range slices.Sorted(maps.Keys(r.state)) {
		add := core.Add
		if IsKey(key) {
			add = own.Add
		} else if history.IsJournalKey(key) {
			add = journal.Add
		}
		require.NoError(r.t, add(statepb.Record{Key: key, Value: r.state[key]}))
	}
	r.room, r.epoch, r.now = -1, r.epoch+1, r.now.Add(time.Second)
	require.NoError(r.t, r.commit(r.t.Context(), own.Reconcile(&core)))
	config, _, err := queues.Parse("q.yaml", []byte("queues: [{name: default, capacity: 50%}, {name: eng, capacity: 50%, queues: [{name: etl, capacity: 100%}]}]"))
	require.NoError(r.t, err)
	settings := cluster.DefaultSettings()
	settings.History, settings.MasterExpiry = 2, 24*time.Hour
	r.core, err = cluster.New(cluster.Config{
		Settings: settings, Queues: config, Epoch: r.epoch, Start: r.now, Sign: func(c *heddlev1.ContainerClaims) []byte { return statepb.Encode(c) },
	})
	require.NoError(r.t, err)
	past := history.New(history.Options{
		Segments: history.DirIn(storage.Local(), r.dir, 1), IndexFile: filepath.Join(r.dir, "index"), Epoch: r.epoch,
		Commit: r.commit, Retention: 24 * time.Hour, Log: zap.NewNop(),
	}, journal)
	r.Model = New(Options{History: past, Stored: own})
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() { past.Run(ctx, r.inMemory) })
	r.stop = func() { cancel(); running.Wait() }
	r.t.Cleanup(r.stop)
	_, err = past.Chunks(ctx, ids.App{}) // It waits for the index.
	require.NoError(r.t, err)
	r.core.Recover(&core)
	r.flush()
}

func (r *rig) flush() cluster.Output {
	out := r.core.Flush()
	require.NoError(r.t, r.commit(r.t.Context(), out.Records))
	r.Take(&Update{Facts: out.Facts, Figures: r.core.Figures()})
	return out
}

func (r *rig) pass(d time.Duration) {
	r.now = r.now.Add(d)
	r.core.Advance(r.now)
}

func (r *rig) hello(state *heddlev1.NodeUpdate) {
	state.Hello = &heddlev1.NodeInfo{Id: nodeID, Capacity: &heddlev1.Resource{MemoryMib: 1 << 24, Vcores: 1 << 14, Named: map[string]int64{"gpu": 8}}}
	require.NoError(r.t, r.core.NodeHello(state))
	r.flush()
}

func (r *rig) submit(user string, spec *heddlev1.AppSpec) ids.Attempt {
	spec.Unmanaged = true
	app, err := r.core.Submit(cluster.User{Name: user}, &heddlev1.SubmitRequest{Spec: spec})
	require.NoError(r.t, err)
	attempt, err := ids.ParseAttempt(app.Attempts[0].Id)
	require.NoError(r.t, err)
	_, err = r.core.Register(attempt, &heddlev1.RegisterRequest{})
	require.NoError(r.t, err)
	r.flush()
	return attempt
}

func (r *rig) launch(attempt ids.Attempt, count int32, size *heddlev1.Resource) (started []*heddlev1.ContainerClaims) {
	require.NoError(r.t, r.core.Allocate(attempt, &heddlev1.AllocateRequest{Asks: []*heddlev1.Ask{{Size: size, Count: count}}}, true))
	for _, grant := range r.flush().Masters[0].Response.Grants {
		claims := &heddlev1.ContainerClaims{}
		require.NoError(r.t, proto.Unmarshal(grant.Token, claims))
		started = append(started, claims)
	}
	require.Len(r.t, started, int(count))
	r.core.NodeUpdate(nodeID, &heddlev1.NodeUpdate{Started: started})
	r.flush()
	return started
}

func (r *rig) exit(claims *heddlev1.ContainerClaims, code int32, usage *heddlev1.Usage) {
	r.core.NodeUpdate(nodeID, &heddlev1.NodeUpdate{Exits: []*heddlev1.Exit{{ContainerId: claims.ContainerId, Code: code, Usage: usage}}})
	r.flush()
}

func (r *rig) finish(attempt ids.Attempt, status heddlev1.FinalStatus) {
	require.NoError(r.t, r.core.Finish(attempt, &heddlev1.FinishRequest{Status: status}))
	r.core.NodeUpdate(nodeID, &heddlev1.NodeUpdate{Logs: []*heddlev1.LogStatus{{AppId: attempt.App.String(), State: heddlev1.LogStatus_SUCCEEDED}}})
	r.flush()
}

func (r *rig) app(attempt ids.Attempt) *heddlev1.App {
	app, err := r.App(r.t.Context(), attempt.App)
	require.NoError(r.t, err)
	return app
}

func (r *rig) names(req *heddlev1.ListAppsRequest) (names []string) {
	list, err := r.Apps(r.t.Context(), req)
	require.NoError(r.t, err)
	for _, app := range list.Apps {
		names = append(names, app.Name)
	}
	return names
}

var gib = &heddlev1.Resource{MemoryMib: 1024, Vcores: 1}

func TestACrashInAnyWriteCountsEachApplicationOnce(t *testing.T) {
	for seed := range uint64(30) {
		r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
		var want []string
		for range 6 {
			for range random.IntN(4) {
				want = slices.Insert(want, 0, fmt.Sprint("job ", len(want)))
				r.finish(r.submit("etl", &heddlev1.AppSpec{Name: want[0]}), heddlev1.FinalStatus_FAILED)
			}
			r.room = random.IntN(8)
			_ = r.save(t.Context())
			r.restart()
			require.Equal(t, want, r.names(&heddlev1.ListAppsRequest{}), "seed %d", seed)
			counts, n := r.Status().Apps, int32(len(want))
			require.Equal(t, []int32{n, n, n, 0}, []int32{counts.Submitted, counts.Failed, counts.Completed, counts.StateFailed}, "seed %d", seed)
			usage, err := r.Usage(t.Context(), &heddlev1.UsageRequest{})
			require.NoError(t, err)
			require.EqualValues(t, n, usage.Total.Apps)
		}
	}
}

func TestContainersThatEndAroundACrashCountOnce(t *testing.T) {
	r := newRig(t)
	job := r.submit("etl", &heddlev1.AppSpec{})
	began := r.now.UnixMilli()
	tasks := r.launch(job, 3, gib)
	r.pass(10 * time.Second)
	r.exit(tasks[0], 0, nil)
	require.NoError(t, r.save(t.Context()))
	r.exit(tasks[1], 1, nil) // It is not saved, and the third ends while nobody leads.
	hello := &heddlev1.NodeUpdate{}
	for i, task := range tasks {
		hello.Exits = append(hello.Exits, &heddlev1.Exit{ContainerId: task.ContainerId, Code: int32(i), Diagnostics: "why"})
		hello.Ended = append(hello.Ended, &heddlev1.Container{Id: task.ContainerId, ExitCode: int32(i), Size: gib, StartedAtMs: began, FinishedAtMs: r.now.UnixMilli()})
	}
	for range 2 {
		r.restart()
		r.hello(proto.CloneOf(hello))
		require.NoError(t, r.save(t.Context()))
		app := r.app(job)
		require.Equal(t, []int64{3, 2, 3 * 10 * 1024}, []int64{app.ContainersEnded, app.ContainersFailed, app.MemoryMibSeconds})
		list, err := r.AppContainers(t.Context(), job.App, 0)
		require.NoError(t, err)
		require.Len(t, list.Containers, 3)
		require.Equal(t, "why", list.Containers[2].Diagnostics)
	}
}

func TestFailedContainersAreListedFirstAndTheRestIsCounted(t *testing.T) {
	r := newRig(t)
	job := r.submit("etl", &heddlev1.AppSpec{})
	for i, task := range r.launch(job, 700, gib) {
		r.pass(time.Millisecond)
		r.exit(task, map[bool]int32{true: 1}[i%150 == 0], nil)
		if i == 500 {
			require.NoError(t, r.save(t.Context()))
		}
	}
	for _, archived := range []bool{false, true} {
		list, err := r.AppContainers(t.Context(), job.App, 6)
		require.NoError(t, err)
		var numbers []string
		for _, k := range list.Containers {
			numbers = append(numbers, k.Id[len(k.Id)-3:])
		}
		require.Equal(t, []string{"002", "152", "302", "452", "602", "701"}, numbers)
		require.Equal(t, []int64{694, 0}, []int64{list.LeftOut, list.Missing})
		require.Equal(t, archived, !r.inMemory(job.App))
		if !archived {
			r.finish(job, heddlev1.FinalStatus_FAILED)
			r.core.ForgetEndedBefore(time.Now())
			r.flush()
			require.NoError(t, r.save(t.Context()))
		}
	}
}

func TestListingsSelectAlikeInMemoryAndInTheHistory(t *testing.T) {
	r := newRig(t)
	r.submit("ann", &heddlev1.AppSpec{Name: "live", Queue: "etl"})
	r.finish(r.submit("ann", &heddlev1.AppSpec{Name: "night-1", Queue: "etl", Tags: []string{"Red"}}), heddlev1.FinalStatus_FAILED)
	r.pass(time.Minute)
	since := r.now.UnixMilli()
	r.finish(r.submit("bob", &heddlev1.AppSpec{Name: "night-2"}), heddlev1.FinalStatus_SUCCEEDED)
	r.finish(r.submit("bob", &heddlev1.AppSpec{Name: "day", Tags: []string{"x", "red"}}), heddlev1.FinalStatus_UNDEFINED)
	for range 2 {
		for req, want := range map[*heddlev1.ListAppsRequest][]string{
			{Queue: "eng"}: {"night-1", "live"}, {Name: "night"}: nil, {Name: "n*-*"}: {"night-2", "night-1"}, {Tags: []string{"RED"}}: {"day", "night-1"},
			{Outcomes: []heddlev1.App_Outcome{heddlev1.App_OUTCOME_FAILED}}: {"day", "night-1"}, {States: []heddlev1.App_State{heddlev1.App_FAILED}}: nil,
			{SinceAtMs: since}: {"day", "night-2", "live"}, {Search: "BO"}: {"day", "night-2"}, {Search: "_0002"}: {"night-1"},
		} {
			require.Equal(t, want, r.names(req), "%v", req)
		}
		var paged []string
		for req := (&heddlev1.ListAppsRequest{Limit: 1}); len(paged) == 0 || req.Before != ""; {
			list, err := r.Apps(t.Context(), req)
			require.NoError(t, err)
			paged, req.Before = append(paged, list.Apps[0].Name), list.NextBefore
		}
		require.Equal(t, []string{"day", "night-2", "night-1", "live"}, paged)
		r.core.ForgetEndedBefore(time.Now())
		r.flush()
		require.NoError(t, r.save(t.Context()))
	}
	_, err := r.Apps(t.Context(), &heddlev1.ListAppsRequest{Queue: "ng"})
	require.ErrorIs(t, err, queues.ErrUnknown)
}

func TestNoCounterGoesDownAtAMoveOrARestart(t *testing.T) {
	r := newRig(t)
	job := r.submit("etl", &heddlev1.AppSpec{})
	r.launch(job, 2, gib)
	require.NoError(t, r.core.Move(cluster.User{Admin: true}, &heddlev1.MoveRequest{AppId: job.App.String(), Queue: "etl"}))
	r.core.NodeDisconnected(nodeID, time.Hour)
	r.pass(time.Second)
	r.flush()
	for range 2 {
		status := r.Status()
		from, to := status.AppsByQueue["root.default"], status.AppsByQueue["root.eng"]
		require.Equal(t, []int32{1, 0, 0, 1}, []int32{from.Submitted, from.Running, to.Submitted, to.Running})
		require.Equal(t, []int64{2, 1}, []int64{status.ContainersGranted, int64(status.Nodes["LOST"])})
		require.NoError(t, r.save(t.Context()))
		r.restart()
	}
}

func TestUsageComparesGrantsWithUse(t *testing.T) {
	r := newRig(t)
	began := r.now
	job := r.submit("ann", &heddlev1.AppSpec{Name: "train", Queue: "etl"})
	task := r.launch(job, 1, &heddlev1.Resource{MemoryMib: 8192, Vcores: 4, Named: map[string]int64{"gpu": 2}})[0]
	for _, used := range []int64{100, 300} {
		r.TakeUsage(nodeID, map[string]*heddlev1.Usage{task.ContainerId: {MemoryBytes: used * mib}})
	}
	require.EqualValues(t, 300*mib, r.Status().Usage.MemoryBytes)
	r.pass(100 * time.Second)
	r.exit(task, 0, &heddlev1.Usage{PeakMemoryBytes: 400 * mib, CpuMs: 50_000})
	r.finish(job, heddlev1.FinalStatus_SUCCEEDED)
	require.Zero(t, r.Status().Usage.MemoryBytes)

	report, err := r.Usage(t.Context(), &heddlev1.UsageRequest{By: heddlev1.UsageRequest_QUEUE})
	require.NoError(t, err)
	want := &heddlev1.UsageRow{
		Name: "root.eng.etl", Apps: 1, MemoryMibSeconds: 819_200, UsedMemoryMibSeconds: 20_000, VcoreSeconds: 400, CpuSeconds: 50, GpuSeconds: 200,
		OverAsk: &heddlev1.OverAsk{AppId: job.App.String(), AppName: "train", User: "ann", AskedMib: 8192, PeakMib: 400, SuggestedMib: 512, SavedMibSeconds: 768_000},
	}
	require.True(t, proto.Equal(want, report.Rows[0]), "%v", report.Rows)

	report, err = r.Usage(t.Context(), &heddlev1.UsageRequest{SinceAtMs: began.Add(75 * time.Second).UnixMilli()})
	require.NoError(t, err)
	require.EqualValues(t, 819_200/4, report.Total.MemoryMibSeconds, "a quarter of its life lies in the span")
	var area float64
	for _, step := range report.Steps {
		area += step.MemoryMib * float64(report.UntilAtMs-report.SinceAtMs) / 1000 / usageSteps
	}
	require.InDelta(t, 819_200/4, area, 1)
}

package cluster

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
)

func withNode(t *testing.T, change ...func(*Settings)) *bench {
	b := newBench(t, change...)
	b.hello("n1:1", &heddlev1.NodeUpdate{})
	return b
}

func TestAnApplicationRunsAndLeavesNothing(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	require.Equal(t, "container_1700000000000_0001_01_000001", b.view(j).Attempts[0].ContainerId)
	require.Equal(t, heddlev1.App_RUNNING, b.view(j).State)

	task := b.runTasks(j, 1)[0]
	require.Equal(t, "container_1700000000000_0001_01_000002", task.ContainerId)
	b.wait(10 * time.Second)
	b.exit(task.Token, 3)
	b.exit(task.Token, 3)
	require.Equal(t, map[string]int32{task.ContainerId: 3}, b.exitCodes(j))

	require.NoError(t, b.Finish(j.attempt, &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_SUCCEEDED}))
	require.Equal(t, heddlev1.App_RUNNING, b.view(j).State, "the master may still be working")
	out := b.exit(j.master, 0)
	app := b.view(j)
	require.Equal(t, heddlev1.App_FINISHED, app.State)
	require.Equal(t, []ContainerEnded{{Name: app.Attempts[0].ContainerId, NodeID: "n1:1", AtMs: b.nowMs()}}, out.Facts.Ended)
	require.Equal(t, []string{app.Id}, out.Nodes[0].Command.FinishedApps)
	require.Zero(t, b.usedMiB())
	require.NotContains(t, b.stored, specPrefix+app.Id)
}

func TestAGrantInFlightIsNotMadeTwice(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	first := b.poll(j, asking(2))
	j.ack = 0 // The reply was lost, and the master now wants one more.
	second := b.poll(j, asking(3))
	require.Len(t, second.Grants, 3)
	require.Equal(t, first.Grants[0].Token, second.Grants[0].Token)
	require.EqualValues(t, 3*1024+512, b.usedMiB())
}

func TestResourcesAreFreedOnlyWhenTheNodeSaysSo(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	unused := b.poll(j, asking(1)).Grants[0]
	require.Equal(t, map[string]int32{unused.ContainerId: heddlev1.ExitAborted}, stopCodes(b.wait(b.cfg.GrantExpiry)))
	b.poll(j, &heddlev1.AllocateRequest{Releases: []string{unused.ContainerId, unused.ContainerId}})
	require.EqualValues(t, 1024+512, b.usedMiB())
	b.exit(unused.Token, heddlev1.ExitAborted)
	require.EqualValues(t, 512, b.usedMiB())
}

func TestOnlyAMastersOwnFailuresCount(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	task := b.runTasks(j, 1)[0]
	out := b.exit(j.master, 1)
	require.Equal(t, map[string]int32{task.ContainerId: heddlev1.ExitAborted}, stopCodes(out))
	require.Equal(t, heddlev1.App_ACCEPTED, b.view(j).State)
	require.ErrorIs(t, b.Allocate(j.attempt, asking(1), false), ErrNotFound)

	for range 2 * blamelessKept {
		j = b.startMaster(out)
		out = b.exit(j.master, heddlev1.ExitPreempted)
	}
	j = b.startMaster(out)
	b.exit(task.Token, heddlev1.ExitAborted)
	require.Empty(t, b.exitCodes(j), "the first attempt's container is no news to a later one")
	b.exit(j.master, 1)
	app := b.view(j)
	require.Equal(t, heddlev1.App_FAILED, app.State)
	require.Len(t, app.Attempts, blamelessKept+2)
	require.EqualValues(t, 1, app.ExitCode)
}

func TestKeptContainersPassToTheNextAttempt(t *testing.T) {
	b := withNode(t)
	req := submission()
	req.Spec.KeepContainers = true
	j := b.submit(req)
	tasks := b.runTasks(j, 2)
	b.exit(tasks[0].Token, 0)
	j = b.startMaster(b.exit(j.master, 1))
	inherited := b.register(j).Inherited
	require.Len(t, inherited, 1)
	require.Equal(t, tasks[1].ContainerId, inherited[0].ContainerId)
	require.Equal(t, map[string]int32{tasks[0].ContainerId: 0}, b.exitCodes(j))
}

func TestASilentMasterIsStoppedBeforeTheNextStarts(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	b.wait(b.cfg.MasterExpiry - time.Second)
	b.poll(j, &heddlev1.AllocateRequest{})
	require.Empty(t, stopCodes(b.wait(b.cfg.MasterExpiry-time.Second)))
	require.Len(t, stopCodes(b.wait(time.Second)), 1)
	require.Len(t, b.view(j).Attempts, 1)
	require.EqualValues(t, 2, b.startMaster(b.exit(j.master, exitTerminated)).attempt.Number)
}

func TestALostNodeLosesItsContainersAndCanComeBack(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	b.hello("n2:1", &heddlev1.NodeUpdate{})
	ask := asking(1)
	ask.Asks[0].Hosts, ask.Asks[0].Strict = map[string]int32{"n2": 1}, true
	task := b.poll(j, ask).Grants[0]
	b.launch(task.Token)

	b.NodeDisconnected("n2:1", 10*time.Second)
	b.wait(19 * time.Second)
	require.Empty(t, b.exitCodes(j))
	b.wait(time.Second)
	news := b.poll(j, &heddlev1.AllocateRequest{})
	require.EqualValues(t, heddlev1.ExitAborted, news.Exits[0].Code)
	require.Equal(t, []string{"n2:1"}, news.LostNodes)
	require.Equal(t, heddlev1.Node_LOST, b.nodes["n2:1"].state)

	require.Contains(t, stopCodes(b.hello("n2:1", &heddlev1.NodeUpdate{Started: b.claims(task.Token)})), task.ContainerId)
	b.exit(task.Token, heddlev1.ExitAborted)
	require.Empty(t, b.exitCodes(j))
	require.EqualValues(t, 2, b.ActiveNodes())
}

func TestADrainStopsWhatIsLeftAtItsDeadline(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	require.NoError(t, b.Drain("admin", &heddlev1.DrainRequest{NodeId: "n1:1", DeadlineMs: new(int64(5000))}))
	require.Equal(t, heddlev1.Node_DECOMMISSIONING, b.nodes["n1:1"].state)
	require.Empty(t, b.poll(j, asking(1)).Grants)
	require.Len(t, stopCodes(b.wait(5*time.Second)), 1)
	b.exit(j.master, heddlev1.ExitKilledByRM)

	b.restart()
	require.Empty(t, b.hello("n1:1", &heddlev1.NodeUpdate{}).Nodes)
	require.Equal(t, heddlev1.Node_DECOMMISSIONED, b.nodes["n1:1"].state)
	require.NoError(t, b.Resume("admin", "n1:1"))
	b.startMaster(b.flush())
}

func TestALifetimeOutlastsARestart(t *testing.T) {
	b := withNode(t)
	req := submission()
	req.Spec.LifetimeMs = 20_000
	j := b.submit(req)
	b.restart()
	b.wait(18 * time.Second)
	require.False(t, b.view(j).Ended())
	b.wait(time.Second)
	require.Equal(t, heddlev1.App_KILLED, b.view(j).State)
	require.Contains(t, b.view(j).Diagnostics, "lifetime of 20s")
}

func TestEndedApplicationsLeaveOldestFirst(t *testing.T) {
	b := newBench(t, func(s *Settings) { s.History = 3 })
	var ended, forgotten []string
	for range 200 {
		app, err := b.Submit(owner, submission())
		require.NoError(t, err)
		_, err = b.Kill(owner, &heddlev1.KillRequest{AppId: app.Id})
		require.NoError(t, err)
		ended = append(ended, app.Id)
		for _, id := range b.flush().Facts.Forgotten {
			forgotten = append(forgotten, id.String())
		}
	}
	require.Len(t, b.apps, 3)
	require.Equal(t, ended[:197], forgotten)
}

func TestSubmissions(t *testing.T) {
	b := newBench(t, func(s *Settings) { s.MaxAppsPerUser = 2 })
	for want, spoil := range map[string]func(*heddlev1.SubmitRequest){
		"nowhere":                func(r *heddlev1.SubmitRequest) { r.Spec.Queue = "nowhere" },
		"no command":             func(r *heddlev1.SubmitRequest) { r.Spec.Master = nil },
		"over the limit of 1MiB": func(r *heddlev1.SubmitRequest) { r.Spec.Master.Shell = strings.Repeat("x", 2<<20) },
		"was not issued to etl":  func(r *heddlev1.SubmitRequest) { r.AppId = b.NewApp("other").AppId },
	} {
		req := submission()
		spoil(req)
		_, err := b.Submit(owner, req)
		require.ErrorContains(t, err, want)
		require.Empty(t, b.flush().Records)
	}
	keyed, named := submission(), submission()
	keyed.IdempotencyKey, named.AppId = "once", b.NewApp(owner.Name).AppId
	for range 2 {
		for req, want := range map[*heddlev1.SubmitRequest]string{keyed: "application_1700000000000_0003", named: named.AppId} {
			app, err := b.Submit(owner, req)
			require.NoError(t, err)
			require.Equal(t, want, app.Id)
		}
		b.flush()
		b.restart()
	}
	_, err := b.Submit(owner, submission())
	require.ErrorIs(t, err, ErrOverLimit)
}

func TestAnOldOrAbsurdAckIsHarmless(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	b.runTasks(j, 1)
	b.poll(j, &heddlev1.AllocateRequest{})
	for _, ack := range []int64{math.MinInt64, -1, 0} {
		j.ack = ack
		require.Empty(t, b.poll(j, &heddlev1.AllocateRequest{}).Grants)
	}
	require.Error(t, b.Allocate(j.attempt, &heddlev1.AllocateRequest{Ack: math.MaxInt64}, false))
}

func TestTheNextMasterAvoidsANodeThatCouldNotStartTheLast(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	require.Empty(t, b.exit(j.master, heddlev1.ExitDisksFailed).Nodes[0].Masters)
	j = b.startMaster(b.wait(avoidTime))

	b.hello("n2:1", &heddlev1.NodeUpdate{})
	j = b.startMaster(b.exit(j.master, heddlev1.ExitInvalid))
	require.Equal(t, "n2:1", b.claims(j.master)[0].NodeId)
}

func TestAMasterThatItsNodeTurnedAwayHasNotUsedItsOnlyAttempt(t *testing.T) {
	b := withNode(t)
	req := submission()
	req.Spec.MaxAttempts = 1
	_, err := b.Submit(owner, req)
	require.NoError(t, err)
	token := b.flush().Nodes[0].Command.Launches[0].Token
	require.EqualValues(t, 2, b.startMaster(b.exit(token, heddlev1.ExitAborted)).attempt.Number)
}

package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
)

func TestARestartKeepsRunningWork(t *testing.T) {
	for _, nodeFirst := range []bool{true, false} {
		b := withNode(t)
		j := b.submit(submission())
		tasks := b.runTasks(j, 4)
		running, ended, vanished, released := tasks[0], tasks[1], tasks[2], tasks[3]

		b.restart()
		require.ErrorIs(t, b.Allocate(j.attempt, asking(1), true), ErrNotRegistered)
		held := []string{running.ContainerId, ended.ContainerId, vanished.ContainerId}
		if !nodeFirst {
			b.register(j, held...)
		}
		b.hello("n1:1", &heddlev1.NodeUpdate{
			Started: b.claims(j.master, running.Token, released.Token),
			Exits:   []*heddlev1.Exit{{ContainerId: ended.ContainerId, Code: 7}},
		})
		if nodeFirst {
			b.register(j, held...)
		}
		b.exit(released.Token, heddlev1.ExitAborted)
		require.EqualValues(t, 512+1024, b.usedMiB())
		require.EqualValues(t, 7, b.exitCodes(j)[ended.ContainerId])

		b.wait(b.cfg.NodeExpiry)
		require.Equal(t, map[string]int32{vanished.ContainerId: heddlev1.ExitAborted}, b.exitCodes(j))
		require.Equal(t, "container_e01_1700000000000_0001_01_000002", b.runTasks(j, 1)[0].ContainerId)
		require.Len(t, b.view(j).Attempts, 1)
	}
}

func TestAContainersTimeCountsAcrossARestart(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	b.wait(99 * time.Second)
	b.restart()
	adopted := b.hello("n1:1", &heddlev1.NodeUpdate{Started: b.claims(j.master)}).Facts.Granted[0]
	require.EqualValues(t, 100_000, b.nowMs()-adopted.AtMs)
}

func TestAMasterThatNeverStartedIsTriedAgainEvenWithOneAttempt(t *testing.T) {
	b := withNode(t)
	req := submission()
	req.Spec.MaxAttempts = 1
	_, err := b.Submit(owner, req)
	require.NoError(t, err)
	b.flush()
	b.restart()
	j := b.startMaster(b.hello("n1:1", &heddlev1.NodeUpdate{}))
	require.EqualValues(t, 2, j.attempt.Number)

	b.restart()
	b.wait(b.cfg.NodeExpiry)
	require.Equal(t, heddlev1.App_FAILED, b.view(j).State, "this one may have done its work")
}

func TestAReportedResultSurvivesARestart(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	finish := &heddlev1.FinishRequest{Status: heddlev1.FinalStatus_FAILED, ExitCode: 3}
	require.NoError(t, b.Finish(j.attempt, finish))
	b.flush()
	b.restart()
	b.hello("n1:1", &heddlev1.NodeUpdate{})
	require.NoError(t, b.Finish(j.attempt, finish))
	require.Equal(t, heddlev1.App_FINISHED, b.view(j).State)
	require.EqualValues(t, 3, b.view(j).ExitCode)
}

func TestHalfStoredApplicationsDoNotStopARestart(t *testing.T) {
	b := newBench(t)
	var names []string
	for range 3 {
		app, err := b.Submit(owner, submission())
		require.NoError(t, err)
		names = append(names, app.Id)
	}
	b.flush()
	delete(b.stored, appPrefix+names[0])
	delete(b.stored, specPrefix+names[1])
	b.restart()
	require.Len(t, b.apps, 2)
	require.Len(t, b.history, 1)
	require.Equal(t, heddlev1.App_FAILED, b.history[0].info.State)
	require.NotContains(t, b.stored, specPrefix+names[0])
}

func TestALateRegistrationLosesNoNews(t *testing.T) {
	b := newBench(t)
	b.hello("n:1", &heddlev1.NodeUpdate{})
	j := b.submit(submission())
	require.NoError(t, b.Allocate(j.attempt, &heddlev1.AllocateRequest{Asks: []*heddlev1.Ask{{Size: size(512), Count: 1}}}, true))
	task := b.flush().Masters[0].Response.Grants[0].Token
	require.NoError(t, b.Allocate(j.attempt, &heddlev1.AllocateRequest{Ack: 1}, false))
	b.exit(task, 0)

	_, err := b.Register(j.attempt, &heddlev1.RegisterRequest{})
	require.NoError(t, err)
	require.NoError(t, b.Allocate(j.attempt, &heddlev1.AllocateRequest{Ack: 1}, true))
	news := b.flush().Masters[0].Response
	require.Len(t, news.Exits, 1)
	require.EqualValues(t, 2, news.Sequence)
}

func TestANodeKeepsAnExitUntilTheMasterHasHeard(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	task := b.runTasks(j, 1)[0]
	b.exit(task.Token, 0)
	out := b.hello("n1:1", &heddlev1.NodeUpdate{Started: b.claims(j.master), Exits: []*heddlev1.Exit{{ContainerId: task.ContainerId}}})
	require.Empty(t, out.Nodes)
	require.Len(t, b.exitCodes(j), 1)
	require.NoError(t, b.Allocate(j.attempt, &heddlev1.AllocateRequest{Ack: j.ack}, false))
	require.Equal(t, []string{task.ContainerId}, b.flush().Nodes[0].Command.Forget)
}

func TestANamedResourceCanBeAskedForBeforeItsNodeIsBack(t *testing.T) {
	b := withNode(t)
	special := &heddlev1.Resource{MemoryMib: 1024, Vcores: 1, Named: map[string]int64{"fpga": 1}}
	require.NoError(t, b.NodeHello(&heddlev1.NodeUpdate{Hello: &heddlev1.NodeInfo{Id: "n2:1", Capacity: special}}))
	j := b.submit(submission())
	ask := &heddlev1.AllocateRequest{Asks: []*heddlev1.Ask{{Size: special, Count: 2}}}
	b.poll(j, ask)
	b.restart()
	b.register(j)
	require.Empty(t, b.poll(j, ask).Grants)
}

func TestALateHelloLosesNoContainer(t *testing.T) {
	b := newBench(t)
	b.hello("n:1", &heddlev1.NodeUpdate{})
	j := b.submit(submission())
	late := &heddlev1.NodeUpdate{Hello: b.nodes["n:1"].info}
	require.ErrorIs(t, b.NodeHello(late), ErrTryAgain)
	require.Len(t, b.view(j).Attempts, 1)

	b.NodeDisconnected("n:1", 0)
	require.NoError(t, b.NodeHello(late))
	require.Len(t, b.view(j).Attempts, 2, "said again, it is true")
}

func TestARestoredApplicationStartsAgainIfItsNodeHasFinishedWithIt(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	b.restart()
	uploaded := &heddlev1.LogStatus{AppId: b.view(j).Id, State: heddlev1.LogStatus_SUCCEEDED}
	again := b.startMaster(b.hello("n1:1", &heddlev1.NodeUpdate{Logs: []*heddlev1.LogStatus{uploaded}}))
	require.EqualValues(t, 2, again.attempt.Number)
	require.Equal(t, heddlev1.LogStatus_NOT_START, b.view(j).Nodes[0].Logs.State)
}

func TestAContainerThatIsStoppingDuringARestartIsRecorded(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	task := b.runTasks(j, 1)[0]
	b.wait(99 * time.Second)
	_, err := b.Kill(owner, &heddlev1.KillRequest{AppId: b.view(j).Id})
	require.NoError(t, err)
	b.flush()
	b.restart()
	require.Empty(t, b.hello("n1:1", &heddlev1.NodeUpdate{Started: b.claims(task.Token)}).Facts.Recalled)

	recalled := b.exit(task.Token, heddlev1.ExitAppFinished).Facts.Recalled
	require.Len(t, recalled, 1)
	require.Equal(t, task.ContainerId, recalled[0].Id)
	require.EqualValues(t, 1024, recalled[0].Size.MemoryMib)
	require.EqualValues(t, heddlev1.ExitAppFinished, recalled[0].ExitCode)
	require.EqualValues(t, 100_000, recalled[0].FinishedAtMs-recalled[0].GrantedAtMs)
	require.Empty(t, b.exit(task.Token, heddlev1.ExitAppFinished).Facts.Recalled, "once is enough")
}

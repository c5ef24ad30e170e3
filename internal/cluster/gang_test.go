package cluster

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/queues"
)

func askingFor(ask *heddlev1.Ask) *heddlev1.AllocateRequest {
	return &heddlev1.AllocateRequest{Asks: []*heddlev1.Ask{ask}}
}

func TestATimeLimitCountsFromTheStartAndSurvivesARestart(t *testing.T) {
	for _, restart := range []bool{false, true} {
		b := withNode(t)
		j := b.submit(submission())
		task := b.poll(j, askingFor(&heddlev1.Ask{Size: size(1024), Count: 1, TimeLimitMs: 100_000})).Grants[0]
		if !restart {
			b.wait(20 * time.Second)
		}
		b.launch(task.Token)
		end := b.now.Add(100 * time.Second)
		if restart {
			b.restart()
			b.hello("n1:1", &heddlev1.NodeUpdate{Started: b.claims(j.master, task.Token)})
			b.register(j, task.ContainerId)
		}
		require.Empty(t, stopCodes(b.wait(end.Sub(b.now)-time.Millisecond)))
		require.Equal(t, map[string]int32{task.ContainerId: heddlev1.ExitOverTimeLimit}, stopCodes(b.wait(time.Millisecond)))
	}
}

func TestAGangIsStillPreemptedWholeAfterARestart(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	gang := b.poll(j, askingFor(&heddlev1.Ask{Size: size(2048), Count: 3, Gang: true})).Grants
	require.Len(t, gang, 3)
	tokens, held, want := [][]byte{j.master}, []string{}, map[string]int32{}
	for _, grant := range gang {
		b.launch(grant.Token)
		tokens, held, want[grant.ContainerId] = append(tokens, grant.Token), append(held, grant.ContainerId), heddlev1.ExitPreempted
	}
	b.restart()
	b.hello("n1:1", &heddlev1.NodeUpdate{Started: b.claims(tokens...)})
	b.register(j, held...)

	cfg, _, err := queues.Parse("queues.yaml", []byte("queues: [{name: default, capacity: 0}, {name: owner, capacity: 100}]"))
	require.NoError(t, err)
	require.NoError(t, b.ApplyQueues(cfg))
	req := submission()
	req.Spec.Queue, req.Spec.MasterSize = "owner", size(2048)
	_, err = b.Submit(owner, req)
	require.NoError(t, err)
	b.flush()
	b.wait(cfg.Preemption.Interval)
	require.ElementsMatch(t, held, b.poll(j, &heddlev1.AllocateRequest{}).PreemptionWarnings)
	require.Equal(t, want, stopCodes(b.wait(cfg.Preemption.Grace)))
}

func TestAGangThatCannotFitIsToldInTheReply(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	reply := b.poll(j, askingFor(&heddlev1.Ask{Size: size(3072), Count: 3, Gang: true}))
	require.Empty(t, reply.Grants)
	require.Len(t, reply.Impossible, 1)
	require.Equal(t, "gang_too_large", reply.Impossible[0].Reason)
	require.Empty(t, b.poll(j, &heddlev1.AllocateRequest{}).Impossible)

	b.hello("n2:1", &heddlev1.NodeUpdate{})
	require.Len(t, b.poll(j, &heddlev1.AllocateRequest{}).Grants, 3)
}

func TestImpossibleTimeLimitsAreRefused(t *testing.T) {
	b := withNode(t)
	j := b.submit(submission())
	for _, limit := range []int64{-1, 1 << 62, -1 << 62} {
		require.ErrorContains(t, b.Allocate(j.attempt, askingFor(&heddlev1.Ask{Size: size(1024), Count: 1, TimeLimitMs: limit}), false), "time limit")
	}
}

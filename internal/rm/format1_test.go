package rm

import (
	"path/filepath"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/auth"
	"heddle/internal/cluster"
	"heddle/internal/statepb"
	"heddle/internal/store"
)

func TestAnApplicationOfFormat1IsWholeWhereverItsUpgradeWasCutShort(t *testing.T) {
	now := time.Now().UnixMilli()
	app := &heddlev1.App{
		Id: "application_5_0001", User: "etl", Queue: "root.default", State: heddlev1.App_FINISHED, FinalStatus: heddlev1.FinalStatus_FAILED,
		SubmittedAtMs: now - 9000, FinishedAtMs: now, MemoryMibSeconds: 89_197, VcoreSeconds: 90, PreemptedContainers: 2,
		Usage: &heddlev1.Usage{CpuMs: 1234, PeakMemoryBytes: 99}, Preempted: &heddlev1.Resource{MemoryMib: 2048},
		Attempts: []*heddlev1.Attempt{{Id: "appattempt_5_0001_000001", Number: 1, State: heddlev1.Attempt_FINISHED}},
	}
	container := &heddlev1.Container{
		Id: "container_e02_5_0001_01_000007", State: heddlev1.Container_COMPLETE, NodeId: "n:1", Size: &heddlev1.Resource{MemoryMib: 1024},
		GrantedAtMs: now - 3000, StartedAtMs: now - 2000, FinishedAtMs: now, ExitCode: -104, Diagnostics: "too large", Usage: &heddlev1.Usage{CpuMs: 5},
	}
	// Format 1 held the API's messages themselves.
	old := statepb.Record{Key: cluster.AppKey(app.Id)}
	for number, message := range map[protowire.Number]proto.Message{1: app, 5: container} {
		old.Value = protowire.AppendBytes(protowire.AppendTag(old.Value, number, protowire.BytesType), statepb.Encode(message))
	}
	upgraded, err := upgrade(old)
	require.NoError(t, err)
	ctx := auth.WithIdentity(t.Context(), auth.Identity{User: "etl", TokenID: "token"})
	for written := range len(upgraded) + 1 {
		dir := t.TempDir()
		state, err := store.OpenBolt(filepath.Join(dir, "state.db"))
		require.NoError(t, err)
		open := func() *Server {
			s, err := Open(ctx, Options{Settings: DefaultSettings(), Store: state, DataDir: dir, Log: zap.NewNop(), Registry: prometheus.NewRegistry()})
			require.NoError(t, err)
			return s
		}
		open().Close()
		require.NoError(t, state.Commit(ctx, append([]statepb.Record{old}, upgraded[:written]...)))
		for range 2 {
			s := open()
			got, err := s.GetApp(ctx, &heddlev1.AppRequest{AppId: app.Id})
			require.NoError(t, err)
			require.Equal(t, []int64{89_197, 90, 1234, 99, 2, 2048, 1}, []int64{
				got.MemoryMibSeconds, got.VcoreSeconds, got.Usage.CpuMs, got.Usage.PeakMemoryBytes, int64(got.PreemptedContainers), got.Preempted.MemoryMib, got.ContainersFailed,
			})
			list, err := s.ListContainers(ctx, &heddlev1.ListContainersRequest{AppId: app.Id})
			require.NoError(t, err)
			require.True(t, proto.Equal(&heddlev1.ContainerList{Containers: []*heddlev1.Container{container}}, list), "%v", list)
			s.Close()
		}
		require.NoError(t, state.Close())
	}
}

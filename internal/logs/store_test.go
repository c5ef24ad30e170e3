package logs

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/logs/aggregate"
	"heddle/internal/storage"
)

// forgetful is a cluster whose history holds nothing.
type forgetful struct{ Cluster }

func (forgetful) Watch(context.Context, string, func(*heddlev1.App) bool) error {
	return status.Error(codes.NotFound, "not in the history")
}

// apps are those that are live. Each belongs to the user that its cluster's number picks.
type apps []ids.App

var users = []string{"alice", "bob", "carol"}

func (apps) User(_ context.Context, id ids.App) string { return users[id.Cluster] }

func (a apps) Live(ctx context.Context) (live []*heddlev1.App, err error) {
	for _, id := range a {
		live = append(live, &heddlev1.App{Id: id.String(), User: a.User(ctx, id), SubmittedAtMs: time.Now().UnixMilli()})
	}
	return live, nil
}

func open(t testing.TB, config Config, live ...ids.App) *Store {
	config.StateDir, config.Apps, config.Log = t.TempDir(), apps(live), zap.NewNop()
	s, err := Open(t.Context(), config)
	require.NoError(t, err)
	return s
}

func containerOf(app ids.App, attempt, seq int) string {
	return ids.Container{Attempt: ids.Attempt{App: app, Number: int32(attempt)}, Seq: int64(seq)}.String()
}

// put stores a part in which each container's stdout is fileBytes of log lines, and returns its path.
func put(t testing.TB, s *Store, app ids.App, part, attempt, containers, fileBytes int) string {
	var lines []byte
	for random := rand.New(rand.NewPCG(1, 2)); len(lines) < min(fileBytes, aggregate.BlockBytes); {
		lines = fmt.Appendf(lines, "2024-05-01 12:00:%02d INFO task %d read %d records from %x\n", random.IntN(60), random.IntN(999), random.Int32(), random.Uint64())
	}
	path, err := aggregate.Path(s.root, app, "host:1", aggregate.PartName(1, part))
	require.NoError(t, err)
	require.NoError(t, storage.WriteWith(t.Context(), s.fs, path, func(out io.Writer) error {
		w := aggregate.NewWriter(out, "alice", "host:1")
		for seq := 1; seq <= containers; seq++ {
			for offset := 0; offset < fileBytes; offset += aggregate.BlockBytes {
				require.NoError(t, w.Block(int64(offset), lines[:min(aggregate.BlockBytes, fileBytes-offset)]))
			}
			w.EndFile("stdout", int64(fileBytes), 1)
			require.NoError(t, w.EndContainer(containerOf(app, attempt, seq)))
		}
		return w.Close()
	}))
	return path
}

func read(t testing.TB, s *Store, req *heddlev1.LogRequest) (chunks []*heddlev1.LogChunk) {
	require.NoError(t, s.Read(t.Context(), forgetful{}, req, func(chunk *heddlev1.LogChunk) error {
		chunks = append(chunks, chunk)
		return nil
	}))
	return chunks
}

var app = ids.App{Cluster: 1, Seq: 1}

func TestLogsOutlastTheHistory(t *testing.T) {
	s := open(t, Config{})
	_, err := s.Owner(t.Context(), app.String())
	require.ErrorIs(t, err, fs.ErrNotExist)
	put(t, s, app, 1, 1, 2, 10)
	put(t, s, app, 2, 2, 2, 10)
	require.Len(t, read(t, s, &heddlev1.LogRequest{AppId: app.String(), Follow: true}), 4)
	latest := read(t, s, &heddlev1.LogRequest{AppId: app.String(), MasterAttempt: -1})
	require.Len(t, latest, 1)
	require.Equal(t, containerOf(app, 2, 1), latest[0].ContainerId)
}

func TestDamageIsStatedAndTheRestIsServed(t *testing.T) {
	s := open(t, Config{})
	require.NoError(t, os.Truncate(put(t, s, app, 1, 1, 1, 10), 5))
	file, err := os.OpenFile(put(t, s, app, 2, 2, 1, aggregate.BlockBytes+10), os.O_WRONLY, 0)
	require.NoError(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte("damage"), 100)
	require.NoError(t, err)
	chunks := read(t, s, &heddlev1.LogRequest{AppId: app.String()})
	require.Len(t, chunks, 3)
	require.Contains(t, chunks[0].Missing, "0001.zst: the aggregated log file is damaged")
	require.EqualValues(t, aggregate.BlockBytes, chunks[1].MissingBytes)
	require.Equal(t, "2024-05-01", string(chunks[2].Data))
}

func TestBadRequestsAreRefused(t *testing.T) {
	s, id := open(t, Config{}), app.String()
	for _, req := range []*heddlev1.LogRequest{
		{AppId: "../x"}, {AppId: id, TailLines: -1}, {AppId: id, TailLines: 1, Offset: 1}, {AppId: id, Follow: true, Length: 1},
		{AppId: id, ContainerIds: []string{"container_1_0002_01_000001"}},
	} {
		require.Equal(t, codes.InvalidArgument, status.Code(s.Read(t.Context(), forgetful{}, req, nil)), req)
	}
}

func TestRetention(t *testing.T) {
	expired, ended, live := ids.App{Seq: 1}, ids.App{Seq: 2}, ids.App{Seq: 3}
	s := open(t, Config{Retention: time.Hour}, live)
	old := func(path string) string {
		require.NoError(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
		return path
	}
	gone := filepath.Dir(old(put(t, s, expired, 1, 1, 1, 1)))
	old(put(t, s, ended, 1, 1, 1, 1))
	put(t, s, ended, 2, 2, 1, 1)
	old(put(t, s, live, 1, 1, 1, 1))
	put(t, s, live, 2, 2, 1, 1)
	require.NoError(t, s.Sweep(t.Context(), time.Now()))

	require.NoDirExists(t, gone)
	require.Len(t, read(t, s, &heddlev1.LogRequest{AppId: ended.String()}), 2)
	chunks := read(t, s, &heddlev1.LogRequest{AppId: live.String()})
	require.Len(t, chunks, 2)
	require.Contains(t, chunks[0].Missing, "older than log_retention")
	require.Equal(t, containerOf(live, 2, 1), chunks[1].ContainerId)
}

var benchmarkShapes = []struct {
	name                  string
	containers, fileBytes int
}{{"1MiB", 1, 1 << 20}, {"1GiB", 1, 1 << 30}, {"1GiB-in-1024-containers", 1024, 1 << 20}}

func BenchmarkStoredLogs(b *testing.B) {
	for _, shape := range benchmarkShapes {
		b.Run(shape.name, func(b *testing.B) {
			s := open(b, Config{})
			put(b, s, app, 1, 1, shape.containers, shape.fileBytes)
			b.Run("tail", func(b *testing.B) {
				req := &heddlev1.LogRequest{AppId: app.String(), ContainerIds: []string{containerOf(app, 1, shape.containers/2+1)}, TailLines: 100}
				for b.Loop() {
					require.Len(b, read(b, s, req), 1)
				}
			})
			b.Run("all", func(b *testing.B) {
				b.SetBytes(int64(shape.containers * shape.fileBytes))
				var memory runtime.MemStats
				var peak uint64
				for b.Loop() {
					require.NoError(b, s.Read(b.Context(), forgetful{}, &heddlev1.LogRequest{AppId: app.String()}, func(*heddlev1.LogChunk) error {
						runtime.ReadMemStats(&memory)
						peak = max(peak, memory.HeapAlloc)
						return nil
					}))
				}
				b.ReportMetric(float64(peak)/(1<<20), "peak-heap-MiB")
			})
		})
	}
}

package logs

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/logs/aggregate"
)

const testLimit = 1 << 20

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(size), byte(size >> 8)}).Read(data)
	return data
}

// send stores logs that do not compress, as a node would, and returns their size in the store.
func send(t require.TestingT, s *Store, app ids.App, size int) (int64, error) {
	var content bytes.Buffer
	w := aggregate.NewWriter(&content, users[app.Cluster], "host:1")
	for offset, data := 0, noise(size); offset < size; offset += aggregate.BlockBytes {
		require.NoError(t, w.Block(int64(offset), data[offset:min(size, offset+aggregate.BlockBytes)]))
	}
	w.EndFile("stdout", int64(size), 1)
	require.NoError(t, w.EndContainer(containerOf(app, 1, 1)))
	require.NoError(t, w.Close())
	stored := int64(content.Len())
	return stored, s.Put(context.Background(), app.String(), "host:1", aggregate.PartName(1, 1), &content)
}

func bytesBeneath(t require.TestingT, dir string) (total int64) {
	require.NoError(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() && info.Name() != "_store" {
			total += info.Size()
		}
		return err
	}))
	return total
}

func TestOneUsersLogsDisplaceOnlyTheirOwn(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := open(t, Config{Size: testLimit})
		modest := ids.App{Cluster: 0, Seq: 1}
		size, err := send(r, s, modest, rapid.IntRange(1, testLimit/8).Draw(r, "modest"))
		require.NoError(r, err)
		for seq, flood := range rapid.SliceOfN(rapid.IntRange(testLimit/8, 2*testLimit), 1, 4).Draw(r, "floods") {
			app := ids.App{Cluster: int64(1 + seq%2), Seq: int32(seq + 2)}
			_, err := send(r, s, app, flood)
			require.NoError(r, err)
			require.LessOrEqual(r, bytesBeneath(r, s.root), int64(testLimit))
			if flood < testLimit/4 {
				require.Empty(r, read(t, s, &heddlev1.LogRequest{AppId: app.String()})[0].Missing)
			}
		}
		require.Equal(r, size, bytesBeneath(r, aggregate.AppDir(s.root, modest)))
	})
}

func TestDroppedLogsAreStatedInTheirPlace(t *testing.T) {
	s := open(t, Config{Size: testLimit})
	const count = 12
	for seq := range int32(count) {
		_, err := send(t, s, ids.App{Seq: seq + 1}, testLimit/10)
		require.NoError(t, err)
	}
	oldest, newest, huge := ids.App{Seq: 1}, ids.App{Seq: count}, ids.App{Seq: count + 1}
	_, err := send(t, s, huge, 2*testLimit)
	require.NoError(t, err)
	require.Empty(t, read(t, s, &heddlev1.LogRequest{AppId: newest.String()})[0].Missing, "logs that could never fit must not take all the others along")
	for _, app := range []ids.App{oldest, huge} {
		chunks := read(t, s, &heddlev1.LogRequest{AppId: app.String()})
		require.Len(t, chunks, 1)
		require.Contains(t, chunks[0].Missing, "logs from node host_1 were dropped")
	}
}

func TestUploadsStayWithinAUsersShare(t *testing.T) {
	s := open(t, Config{Size: testLimit})
	upload := func(user string, size int) (string, error) {
		return s.Uploads.Put(t.Context(), user, bytes.NewReader(noise(size)))
	}
	first, err := upload("alice", testLimit/5)
	require.NoError(t, err)
	_, err = upload("alice", testLimit/5+1)
	require.Equal(t, codes.ResourceExhausted, status.Code(err))
	require.ErrorContains(t, err, "one user's share")
	_, err = upload("bob", testLimit/5)
	require.NoError(t, err)

	// Logs never displace a file that a job may need.
	_, err = send(t, s, ids.App{Cluster: 2, Seq: 1}, 2*testLimit)
	require.NoError(t, err)
	content, err := s.Uploads.Open(t.Context(), "alice", first)
	require.NoError(t, err)
	data, err := io.ReadAll(content)
	require.NoError(t, errors.Join(err, content.Close()))
	require.Equal(t, noise(testLimit/5), data)

	s.Uploads.openedAt = time.Time{}
	require.NoError(t, os.Chtimes(filepath.Join(s.Uploads.dir(), "alice", first), time.Time{}, time.Now().Add(-time.Hour)))
	_, err = upload("alice", testLimit/5+1)
	require.NoError(t, err)
	_, err = s.Uploads.Open(t.Context(), "alice", first)
	require.Equal(t, codes.NotFound, status.Code(err))
}

func TestWhatWasAbandonedIsSwept(t *testing.T) {
	live := ids.App{Cluster: 1, Seq: 1}
	s := open(t, Config{Retention: 100 * time.Hour, ReportRetention: time.Hour}, live)
	unused, err := s.Uploads.Put(t.Context(), "alice", strings.NewReader("unused"))
	require.NoError(t, err)
	needed, err := s.Uploads.Put(t.Context(), "bob", strings.NewReader("needed"))
	require.NoError(t, err)
	for _, app := range []ids.App{live, {Seq: 2}} {
		s.Reports.Publish(app, &heddlev1.JobReport{FinishedAtMs: 1})
	}
	for _, dir := range []string{filepath.Join(s.Uploads.dir(), "alice"), s.Reports.dir(), aggregate.AppDir(s.root, live)} {
		w, err := s.fs.Create(t.Context(), filepath.Join(dir, "half"))
		require.NoError(t, err)
		_, err = w.Write(noise(testLimit))
		require.NoError(t, err)
		_, err = w.Stage()
		require.NoError(t, err)
	}

	require.NoError(t, s.Sweep(t.Context(), time.Now().Add(25*time.Hour)))
	require.Less(t, bytesBeneath(t, s.root), int64(100))
	require.NoFileExists(t, filepath.Join(s.Uploads.dir(), "alice", unused))
	require.FileExists(t, filepath.Join(s.Uploads.dir(), "bob", needed))
	require.FileExists(t, s.Reports.path(live))
	require.NoFileExists(t, s.Reports.path(ids.App{Seq: 2}))
}

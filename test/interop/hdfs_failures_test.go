//go:build interop

package interop

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/hadoop/site"
	"heddle/internal/storage"
	"heddle/internal/storage/storagetest"
	"heddle/test/minihdfs"
	"heddle/test/testcluster"
)

func TestHDFSWithFailures(t *testing.T) {
	hdfs := minihdfs.Start(t)
	server := StorageServer{minihdfs.URL, []string{"HADOOP_CONF_DIR=" + hdfs.ConfDir}}
	server.Use(t)
	c := testcluster.Start(t, testcluster.Options{Env: server.Env})
	t.Run("Settings", func(t *testing.T) { fileSettingsHold(t, hdfs, server, c) })
	t.Run("ErasureCoding", func(t *testing.T) {
		hdfs.ErasureCode("/coded")
		plain := server.Write(t, "/plain", "a\n")
		for _, args := range [][]string{{"hdfs:///coded", "hdfs:///uncoded"}, {"hdfs:///coded/file", "out"}, {plain, "hdfs:///coded/new/out"}} {
			message := c.Fails("mr", "wordcount", "--input", args[0], "--output", args[1])
			require.Regexp(t, `/coded(/file)? uses erasure coding`, message)
			require.NotContains(t, message, "application_")
		}
	})
	t.Run("ContractWithoutADataNode", func(t *testing.T) {
		defer hdfs.StopDataNode(0)()
		storagetest.Contract(t, server.URL+"/contract")
	})
	t.Run("Streams", func(t *testing.T) { streamsOutlast(t, hdfs) })
	t.Run("WordCountOfGo", func(t *testing.T) { countGoThroughFailures(t, hdfs, server, c) })
}

func fileSettingsHold(t *testing.T, hdfs *minihdfs.Cluster, server StorageServer, c *testcluster.Cluster) {
	core := filepath.Join(hdfs.ConfDir, "core-site.xml")
	defer os.Remove(core)
	require.NoError(t, os.WriteFile(core, site.Format(map[string]string{"fs.permissions.umask-mode": "077", "dfs.replication": "2", "dfs.blocksize": "2m"}), 0o644))
	c.OK("mr", "wordcount", "--input", c.WriteFile("words", "a b\n"), "--output", server.URL+"/site/out")
	require.Equal(t, "rw------- 2 2097152", hdfs.Describe("/site/out/part-r-00000"))
	require.Equal(t, "rwx------ 0 0", hdfs.Describe("/site/out"))
	require.Equal(t, "rwx------ 0 0", hdfs.Describe("/site"))
	c.OK("mr", "wordcount", "--input", "words", "--output", server.URL+"/own",
		"-D", "fs.permissions.umask-mode=u=rwx,g=rwx,o=", "-D", "dfs.replication=1", "-D", "dfs.blocksize=3m")
	require.Equal(t, "rw-rw---- 1 3145728", hdfs.Describe("/own/part-r-00000"))
}

// streamsOutlast breaks something in the middle of a block, while one file is written and another is read.
func streamsOutlast(t *testing.T, hdfs *minihdfs.Cluster) {
	const middle = 2<<20 + 300_000
	content := make([]byte, 12<<20+17)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	core := filepath.Join(hdfs.ConfDir, "core-site.xml")
	defer os.Remove(core)
	require.NoError(t, os.WriteFile(core, site.Format(map[string]string{"dfs.client.socket-timeout": "3000"}), 0o644))
	for _, fault := range []struct {
		name string
		// inject returns what ends the fault. If passes is set, that must come before the streams can go on.
		inject func() (mend func())
		passes bool
	}{
		{"one DataNode stops", func() func() { return hdfs.StopDataNode(1) }, false},
		{"one DataNode hangs", func() func() {
			restart := hdfs.StopDataNode(2)
			silent, err := net.Listen("tcp", hdfs.DataNodes[2])
			require.NoError(t, err)
			return func() { silent.Close(); restart() }
		}, false},
		{"every DataNode stops", func() func() {
			a, b, c := hdfs.StopDataNode(0), hdfs.StopDataNode(1), hdfs.StopDataNode(2)
			return func() { a(); b(); c() }
		}, true},
		{"the NameNode fails over", hdfs.StopNameNode, true},
	} {
		t.Log(fault.name)
		store, dir, err := storage.Resolve(minihdfs.URL + "/streams/" + fault.name)
		require.NoError(t, err)
		require.NoError(t, storage.WriteFile(t.Context(), store, dir+"/from", bytes.NewReader(content)))
		waiting, copied := make(chan struct{}, 1), make(chan error)
		ctx := storage.WithWaitNotice(t.Context(), func(error) {
			select {
			case waiting <- struct{}{}:
			default:
			}
		})
		from, err := store.Open(ctx, dir+"/from", 0, -1)
		require.NoError(t, err)
		to, err := store.Create(ctx, dir+"/to")
		require.NoError(t, err)
		_, err = io.CopyN(to, from, middle)
		require.NoError(t, err)

		mend := fault.inject()
		go func() { _, err := io.Copy(to, from); copied <- err }()
		if fault.passes {
			<-waiting
			mend()
		}
		require.NoError(t, <-copied)
		staged, err := to.Stage()
		require.NoError(t, err)
		require.NoError(t, store.Publish(ctx, staged))
		if !fault.passes {
			mend()
		}
		require.Equal(t, fmt.Sprintf("%x", md5.Sum(content)), hdfs.MD5(dir+"/to"))
		// Only an empty directory can be removed, so no hidden file is left.
		for _, name := range []string{"/from", "/to"} {
			require.NoError(t, store.RemoveAll(ctx, dir+name))
		}
		require.NoError(t, store.RemoveEmpty(ctx, dir))
		_, err = store.Stat(ctx, dir)
		require.ErrorIs(t, err, fs.ErrNotExist)
		from.Close()
		store.Close()
	}
}

// goSource returns the .go files of Go's own source, joined by top directory.
func goSource(t *testing.T) map[string][]byte {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	require.NoError(t, err)
	src, joined := os.DirFS(strings.TrimSpace(string(root))+"/src"), map[string][]byte{}
	require.NoError(t, fs.WalkDir(src, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !strings.HasSuffix(path, ".go") {
			return err
		}
		text, err := fs.ReadFile(src, path)
		top, _, _ := strings.Cut(path, "/")
		joined[top] = append(append(joined[top], text...), '\n')
		return err
	}))
	return joined
}

func countGoThroughFailures(t *testing.T, hdfs *minihdfs.Cluster, server StorageServer, c *testcluster.Cluster) {
	store, _, err := storage.Resolve(server.URL)
	require.NoError(t, err)
	defer store.Close()
	counts, size := map[string]int{}, 0
	for name, text := range goSource(t) {
		require.NoError(t, storage.WriteFile(t.Context(), store, "/go/"+name, bytes.NewReader(text)))
		for word := range bytes.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" \t\n\r\f", r) }) {
			counts[string(word)]++
		}
		size += len(text)
	}
	var want []string
	for word, count := range counts {
		want = append(want, fmt.Sprintf("%s\t%d\n", word, count))
	}
	slices.Sort(want)

	job := c.Begin("mr", "wordcount", "--input", "hdfs:///go", "--output", "hdfs:///counts", "--split-size", "1m", "--reduces", "8",
		"-D", "mapreduce.job.running.map.limit=1", "-D", "mapreduce.map.maxattempts=1", "-D", "mapreduce.reduce.maxattempts=1")
	testcluster.Await(t, "the job to begin", func() bool {
		_, err := store.Stat(t.Context(), "/counts")
		return err == nil || job.Ended()
	})
	failOver := hdfs.StopNameNode()
	defer hdfs.StopDataNode(0)()
	time.Sleep(3 * time.Second) // the gap in which no NameNode is active
	require.False(t, job.Ended(), "the job ended before it could be disturbed: %s", job.Stderr())
	failOver()
	result := job.Wait()
	require.Zero(t, result.Status, result.Stderr)
	require.True(t, slices.Equal(want, committedLines(t, store, "/counts")), "the counts differ")
	t.Logf("%d bytes, %d different words", size, len(want))
}

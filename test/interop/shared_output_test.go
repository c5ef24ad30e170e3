//go:build interop

package interop

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/storage"
	"heddle/test/testcluster"
)

// othersFilesStay ends jobs in each way, while their output directories hold what others wrote and are writing.
func othersFilesStay(t *testing.T, c *testcluster.Cluster, server StorageServer, store storage.FS) {
	input := server.Write(t, "/shared-input", "one\ntwo\n")
	settings := []string{"-D", "mapreduce.job.running.map.limit=1", "-D", "mapreduce.map.maxattempts=1"}
	if strings.HasPrefix(server.URL, "hdfs:") {
		settings = append(settings, "-D", "fs.permissions.umask-mode=000") // the test may be another user than its jobs
	}
	for ending, last := range map[string]string{"success": "cat", "failure": "exit 1", "kill": "sleep 600"} {
		dir, gate := "/shared-"+ending, c.Path(ending)
		// The first map has staged its part and a side file by the time the second waits.
		mapper := fmt.Sprintf(`if [ $mapreduce_task_partition = 0 ]; then mkdir $mapreduce_task_output_dir/side; exec cat > $mapreduce_task_output_dir/side/file; fi
			touch %s.reached; until [ -e %[1]s ]; do sleep 0.1; done; %s`, gate, last)
		app := c.Detach("mr stream", append(settings, "--input", input, "--output", server.URL+dir, "--split-size", "4", "--reduces", "0", "--mapper", mapper)...)
		c.AwaitApp(app, func(*heddlev1.App) bool { _, err := os.Stat(gate + ".reached"); return err == nil })
		server.Write(t, dir+"/notes", "theirs")
		c.OK("mr", "wordcount", "--input", input, "--output", server.URL+dir+"/words")
		w, err := store.Create(t.Context(), dir+"/inner/part-00000")
		require.NoError(t, err)
		_, err = w.Write([]byte("theirs"))
		require.NoError(t, err)
		unfinished, err := w.Stage()
		require.NoError(t, err)
		require.Contains(t, c.Fails("mr", "wordcount", "--input", input, "--output", server.URL+dir), "unfinished output of "+app)

		c.WriteFile(ending, "")
		if ending == "kill" {
			c.OK("app", "kill", app)
		}
		require.Equal(t, ending == "success", c.Run("app", "wait", app).Status == 0)
		testcluster.Await(t, "the master's exit", func() bool { return c.App(app).LogState.Final() })
		require.NoError(t, store.Publish(t.Context(), unfinished))
		entries, err := store.List(t.Context(), dir)
		require.NoError(t, err)
		var names []string
		for _, entry := range entries {
			names = append(names, path.Base(entry.Path))
		}
		want := "inner notes words"
		if ending == "success" {
			want = "_SUCCESS inner notes part-00000 part-00001 side words"
		}
		require.ElementsMatch(t, strings.Fields(want), names, ending)
		require.Equal(t, []string{"one\t1\n", "two\t1\n"}, committedLines(t, store, dir+"/words"))
	}
}

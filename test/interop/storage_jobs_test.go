//go:build interop

package interop

import (
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/storage"
	"heddle/test/testcluster"
)

// clusterOn runs a cluster whose logs, shipped files and job data are all on a server.
// Only the first node and the commands have its keys, so a task on the second has only what its submitter gave it.
func clusterOn(t *testing.T, server StorageServer) {
	c := testcluster.Start(t, testcluster.Options{Env: server.Env, NodeMemory: "1g", RMArgs: []string{"--log-store", server.URL + "/logs"}})
	withAccess := c.Env
	c.Env = slices.DeleteFunc(slices.Clone(c.Env), func(variable string) bool {
		// It keeps the server's address, or it would look for the log store at Amazon.
		return slices.Contains(server.Env, variable) && !strings.HasPrefix(variable, "AWS_ENDPOINT")
	})
	c.AddNode("", "--memory", "4g")
	c.Env = withAccess
	store, _, err := storage.Resolve(server.URL)
	require.NoError(t, err)
	defer store.Close()

	t.Log("shipped files and logs")
	url := server.Write(t, "/files/a note", "shipped\n")
	app := c.Detach("run", "--memory", "2g", "--file", url, "--", "cat", "a note")
	ended := c.AwaitApp(app, func(app *heddlev1.App) bool { return app.Ended() && app.LogState == heddlev1.LogStatus_SUCCEEDED })
	require.Equal(t, "shipped\n", c.OK("logs", app, "--no-am", "--file", "stdout", "--raw", "--tail", "1"))
	require.Contains(t, c.Fails("run", "--file", url+" that is not there", "--", "true"), "does not exist")
	require.NotEmpty(t, ended.Nodes)

	t.Log("a MapReduce job")
	server.Write(t, "/in/one", strings.Repeat("to be or not\nto be\n", 150_000))
	server.Write(t, "/in/two 100%?", "be\n")
	server.Write(t, "/in/empty", "")
	job := []string{"mr", "wordcount", "--input", server.URL + "/in", "--output", server.URL + "/out", "--reduces", "2", "--split-size", "1m"}
	c.OK(job...)
	require.Equal(t, []string{"be\t300001\n", "not\t150000\n", "or\t150000\n", "to\t300000\n"}, committedLines(t, store, "/out"))
	require.Contains(t, c.Fails(job...), "exists")

	t.Log("a shipped mapper, and a job that fails")
	mapper := server.Write(t, "/files/upper.sh", "#!/bin/sh\ntr a-z A-Z\n")
	c.OK("mr", "stream", "--input", server.URL+"/in/two*", "--output", server.URL+"/upper", "--file", mapper, "--mapper", "./upper.sh", "--reduces", "0")
	require.Equal(t, "BE", strings.TrimSpace(committedLines(t, store, "/upper")[0]))
	c.Fails("mr", "stream", "--input", server.URL+"/in/one", "--output", server.URL+"/failed", "--mapper", "cat; exit 3", "--reduces", "0")
	_, err = store.Stat(t.Context(), "/failed")
	require.ErrorIs(t, err, fs.ErrNotExist)

	t.Log("others' files in a job's output")
	othersFilesStay(t, c, server, store)

	require.NotContains(t, c.Nodes[0].Log(), "does not see")
	seen := c.RM.Log() + c.Nodes[0].Log() + c.Nodes[1].Log()
	for _, app := range c.Apps() {
		seen += c.OK("logs", app.Id) + c.OK("app", "status", app.Id, "--json")
	}
	for _, variable := range server.Env {
		if key, ok := strings.CutPrefix(variable, "AWS_SECRET_ACCESS_KEY="); ok {
			require.False(t, strings.Contains(seen, key), "the key is in a log or listing")
		}
	}
}

// committedLines returns the sorted lines of an output directory, which must hold only parts and _SUCCESS.
func committedLines(t *testing.T, store storage.FS, dir string) (lines []string) {
	entries, err := store.List(t.Context(), dir)
	require.NoError(t, err)
	require.Equal(t, "_SUCCESS", path.Base(entries[0].Path))
	for _, entry := range entries[1:] {
		require.Regexp(t, "^part-", path.Base(entry.Path))
		content, err := storage.ReadFile(t.Context(), store, entry.Path)
		require.NoError(t, err)
		lines = slices.AppendSeq(lines, strings.Lines(string(content)))
	}
	slices.Sort(lines)
	return lines
}

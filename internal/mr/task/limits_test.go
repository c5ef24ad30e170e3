package task

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/internal/mr/job"
)

func testAttempt(t *testing.T) *Attempt {
	config, err := job.Parse(nil)
	require.NoError(t, err)
	return newAttempt(t.Context(), job.AttemptID{Kind: job.Reduce}, &job.Setup{}, config)
}

func TestEveryLostProcessShows(t *testing.T) {
	for _, c := range []struct{ file, content, want string }{
		{"memory.events", "low 0\nhigh 0\nmax 812\noom 0\noom_kill 0\noom_group_kill 0\n", ""},
		{"memory.events", "low 0\nhigh 0\nmax 812\noom 1\noom_kill 1\noom_group_kill 0\n", "mapreduce.reduce.memory.mb"},
		{"memory.oom_control", "oom_kill_disable 1\nunder_oom 0\noom_kill 0\n", ""},
		{"memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 10\n", "ran out of memory"},
		{"pids.events", "max 0\n", ""},
		{"pids.events", "max 3\n", "limit on processes"},
		{"notice", "", "being stopped"},
	} {
		a, dir := testAttempt(t), t.TempDir()
		a.host = &Host{Cgroups: []string{t.TempDir(), dir}, StopNotice: filepath.Join(dir, "notice")}
		require.NoError(t, os.WriteFile(filepath.Join(dir, c.file), []byte(c.content), 0o600))
		if c.want == "" {
			require.NoError(t, a.checkWhole())
		} else {
			require.ErrorContains(t, a.checkWhole(), c.want)
		}
	}
}

func TestWaitingForStorageIsASignOfLife(t *testing.T) {
	a := testAttempt(t)
	_, alive := a.poll()
	require.False(t, alive)
	a.waitsForStorage(errors.New("503"))
	status, alive := a.poll()
	require.True(t, alive)
	require.Equal(t, "503", status.Outage)
}

package logs

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

func numberedLines(from, to int) string {
	var text strings.Builder
	for i := from; i < to; i++ {
		fmt.Fprintf(&text, "line %d\n", i)
	}
	return text.String()
}

func TestEveryFileGoesIntoOneAggregate(t *testing.T) {
	r := newRig(t, resource.MiB)
	first, second := r.open(1), r.open(2)
	require.NoError(t, os.Mkdir(filepath.Join(second, "gc"), 0o700))
	r.append(first, "stdout", "master\n")
	r.append(first, "stderr", "")
	r.append(second, "gc/a b:%.log", "deep")
	r.append(second, "\xff", "odd name")
	want := map[string]string{"1/stdout": "master\n", "1/stderr": "", "2/gc/a b:%.log": "deep", `2/"\xff"`: "odd name"}
	require.Equal(t, want, r.readAll())

	r.close(1)
	r.close(2)
	r.finish()
	require.Equal(t, want, r.readAll())
	require.Equal(t, map[string]string{"1/stdout": "master\n"}, r.read(&heddlev1.LogRequest{MasterAttempt: -1, Files: []string{"stdout"}}))
	require.Len(t, r.read(&heddlev1.LogRequest{SkipMasters: true}), 2)
	require.Len(t, r.aggregates(), 1)
	left, err := os.ReadDir(r.config.Dir)
	require.NoError(t, err)
	require.Empty(t, left)
	owner, err := r.store.Owner(t.Context(), testApp.String())
	require.NoError(t, err)
	require.Equal(t, "alice", owner)
}

func TestAnApplicationWithoutLogsGetsAFinalStatus(t *testing.T) {
	r := newRig(t, resource.MiB)
	follower := r.begin(&heddlev1.LogRequest{Follow: true})
	r.finish()
	require.Empty(t, r.end(follower))
	require.Empty(t, r.aggregates())
}

func TestOnlyTheContainersOwnRegularFilesAreRead(t *testing.T) {
	r := newRig(t, resource.MiB)
	dir, outside := r.open(1), t.TempDir()
	r.append(outside, "key", "secret")
	r.append(dir, "stdout", "mine")
	require.NoError(t, os.Symlink(filepath.Join(outside, "key"), filepath.Join(dir, "link")))
	require.NoError(t, os.Symlink(outside, filepath.Join(dir, "linked-dir")))
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "fifo"), 0o600))
	if os.Geteuid() == 0 {
		require.NoError(t, os.Chown(filepath.Join(outside, "key"), 65534, 65534))
		require.NoError(t, os.Link(filepath.Join(outside, "key"), filepath.Join(dir, "hard")))
	}
	require.Equal(t, map[string]string{"1/stdout": "mine"}, r.readAll())
	r.close(1)
	r.finish()
	require.Equal(t, map[string]string{"1/stdout": "mine"}, r.readAll())
	require.FileExists(t, filepath.Join(outside, "key"))
}

// requireCapped checks that got is the start and the end of want, around one marker that accounts for the rest.
func requireCapped(t *testing.T, want, got string, limit int) {
	t.Helper()
	match := regexp.MustCompile(`(?s)^([^<]+)<(\d+)>([^<]+)$`).FindStringSubmatch(got)
	require.NotNil(t, match)
	gap, _ := strconv.Atoi(match[2])
	require.True(t, strings.HasPrefix(want, match[1]) && strings.HasSuffix(want, match[3]))
	require.Equal(t, len(want), len(match[1])+gap+len(match[3]))
	require.InDelta(t, limit-50, len(want)-gap, 50)
}

func TestTheCapKeepsStartAndEndAcrossARestart(t *testing.T) {
	const limit = 64 << 10
	r := newRig(t, limit)
	dir, text := r.open(1), numberedLines(0, 200_000)
	r.append(dir, "stderr", "small\n")
	r.append(dir, "stdout", text)
	r.await(func() bool {
		var info syscall.Stat_t
		return r.stopped.Load() != nil || syscall.Stat(filepath.Join(dir, "stdout"), &info) == nil && info.Blocks*512 < 2*limit
	})
	requireCapped(t, text, r.readAll()["1/stdout"], limit)

	r.stop()
	r.append(dir, "stdout", numberedLines(200_000, 300_000))
	r.start(1)
	r.close(1)
	r.finish()
	got := r.readAll()
	requireCapped(t, numberedLines(0, 300_000), got["1/stdout"], limit)
	require.Equal(t, "small\n", got["1/stderr"])
	require.Equal(t, "line 299999\n", r.read(&heddlev1.LogRequest{TailLines: 1})["1/stdout"])
}

func TestTheCapLeavesAFileWithAnotherNameWhole(t *testing.T) {
	r := newRig(t, 64*resource.KiB)
	dir, data, text := r.open(1), t.TempDir(), numberedLines(0, 50_000)
	r.append(data, "result", text)
	require.NoError(t, os.Link(filepath.Join(data, "result"), filepath.Join(dir, "result")))
	r.close(1)
	content, err := os.ReadFile(filepath.Join(data, "result"))
	require.NoError(t, err)
	require.True(t, text == string(content))
}

func TestAContainerThatCannotBeCappedIsStopped(t *testing.T) {
	r := newRig(t, resource.MiB)
	require.NoError(t, os.MkdirAll(r.open(1)+strings.Repeat("/d", maxDepth+1), 0o700))
	r.await(func() bool { return r.stopped.Load() != nil })
	require.Contains(t, *r.stopped.Load(), "levels deep")
}

func TestAFailedUploadIsReportedKeptAndRetriedAfterARestart(t *testing.T) {
	r := newRig(t, resource.MiB)
	r.append(r.open(1), "stdout", "kept")
	r.close(1)
	r.refuse.Store(true)
	r.collector.Load().FinishApp(testApp)
	r.awaitState(heddlev1.LogStatus_RUNNING_WITH_FAILURE)
	require.Equal(t, "the disk is full", r.status.Load().Diagnostics)
	require.Equal(t, map[string]string{"1/stdout": "kept"}, r.readAll())

	r.stop()
	r.refuse.Store(false)
	r.start()
	require.Equal(t, []ids.App{testApp}, r.collector.Load().Apps())
	r.finish()
	require.Equal(t, map[string]string{"1/stdout": "kept"}, r.readAll())
}

func TestANodeWritesDirectlyOnlyToAStoreThatItRecognises(t *testing.T) {
	r := newRig(t, resource.MiB)
	for seq, location := range []string{t.TempDir(), r.root} {
		r.stop()
		r.logStore = "file://" + location
		r.refuse.Store(location == r.root)
		r.start()
		r.append(r.open(seq), "stdout", "x")
		r.close(seq)
		r.roll()
		require.Len(t, r.aggregates(), seq+1)
	}
}

func TestALostNodeIsNamedAndItsPartsAreServed(t *testing.T) {
	r := newRig(t, resource.MiB)
	dir := r.open(1)
	r.append(dir, "stdout", "yesterday\n")
	r.roll()
	r.append(dir, "stdout", "today\n")
	r.stop()
	close(r.ended)
	r.status.Store(&heddlev1.LogStatus{State: heddlev1.LogStatus_TIME_OUT})
	got := r.readAll()
	require.Equal(t, "yesterday\n", got["1/stdout"])
	require.Contains(t, got[""], "node node:1 cannot be read")
}

func TestARewrittenOrRotatedFileContinuesItsLog(t *testing.T) {
	r := newRig(t, resource.MiB)
	dir := r.open(1)
	r.append(dir, "syslog", "first\n")
	r.roll()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "syslog"), []byte("a longer second\n"), 0o600))
	r.roll()
	require.NoError(t, os.Rename(filepath.Join(dir, "syslog"), filepath.Join(dir, "syslog.1")))
	r.append(dir, "syslog", "third\n")
	want := map[string]string{"1/syslog": "first\na longer second\nthird\n", "1/syslog.1": "a longer second\n"}
	require.Equal(t, want, r.readAll())
	require.Equal(t, "a longer second\nthird\n", r.read(&heddlev1.LogRequest{TailLines: 2})["1/syslog"])
	r.close(1)
	r.finish()
	require.Equal(t, want, r.readAll())
}

func TestTheStoredSampleOfANodesStateOpensAndANewerOneIsRefused(t *testing.T) {
	r := newRig(t, resource.MiB)
	r.stop()
	dir := filepath.Join(r.config.Dir, testApp.String())
	require.NoError(t, os.MkdirAll(filepath.Join(dir, containerID(2).String()), 0o700))
	r.append(dir, stateName, `{"version":1,"user":"bob","started_at_ms":1700000000001,"parts":3,"retired":["container_1700000000000_0001_01_000002"],`+
		`"files":{"container_1700000000000_0001_01_000003":{"stdout":{"inode":1,"seen":4,"mark":"b2xkCg==","stored":4,"listed":true}}}}`)
	require.NoError(t, os.Mkdir(filepath.Join(dir, containerID(3).String()), 0o700))
	r.append(filepath.Join(dir, containerID(2).String()), "stdout", "stored before")
	r.append(filepath.Join(dir, containerID(3).String()), "stdout", "new\n")
	r.start()
	r.finish()
	require.Equal(t, "node_1.1700000000001-0004.zst", filepath.Base(r.aggregates()[0]))
	require.Equal(t, map[string]string{"3/stdout": "<4>new\n"}, r.readAll())

	require.NoError(t, os.Mkdir(dir, 0o700))
	r.append(dir, stateName, `{"version":2}`)
	_, err := New(r.config)
	require.ErrorContains(t, err, "has format 2")
}

func TestOutputThatEscapesTheCapStopsItsContainer(t *testing.T) {
	for want, escape := range map[string]func(path string) error{
		"another hard link": func(path string) error { return os.Link(path, filepath.Join(t.TempDir(), "x")) },
		"was deleted":       os.Remove,
	} {
		r := newRig(t, 64*resource.KiB)
		stdout, err := os.Create(filepath.Join(r.open(1), "stdout"))
		require.NoError(t, err)
		r.collector.Load().HoldOutput(containerID(1))
		require.NoError(t, escape(stdout.Name()))
		for range 2 {
			_, err = stdout.WriteString(numberedLines(0, 50_000))
			require.NoError(t, err)
			r.collector.Load().checkRunning()
		}
		require.NoError(t, stdout.Close())
		r.await(func() bool { return r.stopped.Load() != nil })
		require.Contains(t, *r.stopped.Load(), want)
	}
}

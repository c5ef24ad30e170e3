//go:build linux

package nm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/zap"

	"heddle/api/heddlev1"
	"heddle/internal/nm/account"
	"heddle/internal/nm/container"
)

// restartable is a node that leaves its containers running, on an address where no other test takes its port.
func restartable(config *Config) {
	config.Dev, config.KeepContainersOnStop, config.Bind = false, true, "127.0.0.79"
	if config.ContainerUser = account.Self().Name; os.Geteuid() == 0 {
		config.ContainerUser = "nobody"
	}
}

// restart stops n, runs meanwhile, and starts a node in its place that ends its containers on stop.
func (n *testNode) restart(meanwhile func()) *testNode {
	require.NoError(n.t, n.halt())
	meanwhile()
	config := *n.config
	config.KeepContainersOnStop = false
	return startNode(n.t, n.master, config)
}

// started waits until a launched container's process is on record.
func (n *testNode) started(id string) (handle container.Handle) {
	await(n.t, "the start", func() bool {
		n.roster.mu.Lock()
		defer n.roster.mu.Unlock()
		for _, t := range n.roster.running {
			if t.Claims.ContainerId == id {
				handle = t.Process
			}
		}
		return handle.PID != 0
	})
	return handle
}

func TestRestartAdoptsContainers(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode, restartable, func(config *Config) { config.Resources, config.CacheSize = map[string]int{"gpu": 1}, 0 })
		early, late := newGate(t), newGate(t)
		ending := n.launch(sh(early.wait() + "; echo broke >&2; exit 7"))
		claims := n.claims()
		claims.Size.Named = map[string]int64{"gpu": 1}
		spec := sh(late.wait() + "; cat data")
		spec.Files = []*heddlev1.ShippedFile{n.master.upload("data", "still here")}
		lasting := n.launchAs(claims, spec)
		command := strconv.Itoa(n.started(ending).PID)
		n.started(lasting)

		n = n.restart(func() {
			early.open(t)
			await(t, "the command to end", func() bool { return !alive(t, command) })
		})
		require.False(t, n.master.sofar().goodbye)
		exit := n.exit(ending)
		require.EqualValues(t, 7, exit.Code)
		require.Contains(t, exit.Diagnostics, "broke")

		require.NoError(t, n.try(claims, spec), "a repeated launch is still harmless")
		rival := n.claims()
		rival.Size.Named = claims.Size.Named
		require.ErrorContains(t, n.try(rival, sh("true")), "has 0 free")
		n.disks.cache.Shrink(0)
		require.Positive(t, n.disks.cache.Bytes())
		late.open(t)
		require.Equal(t, "still here", n.succeed(lasting))
		n.finish(testApp)
		require.Zero(t, n.disks.cache.Bytes())
	})
}

func TestRestartRepeatsOnlyUnacknowledgedExits(t *testing.T) {
	t.Parallel()
	n := startDefault(t, restartable)
	n.succeed(n.launch(sh("true")))
	n.master.silent.Store(true)
	unheard := n.launch(sh("exit 9"))
	n.exit(unheard)
	await(t, "the first to be forgotten", func() bool {
		journal, _ := os.ReadFile(filepath.Join(n.state.journals(), testApp.String()))
		return strings.Contains(string(journal), `"forgotten":true`)
	})
	// A line cut short, as by a full disk, hides no other.
	n.restart(func() {
		journal, err := os.OpenFile(filepath.Join(n.state.journals(), testApp.String()), os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		defer journal.Close()
		_, err = journal.WriteString("\n{\"container\":{\"cla")
		require.NoError(t, err)
	})
	exits := n.master.awaitHello(t, 2).Exits
	require.Len(t, exits, 1)
	require.Equal(t, unheard, exits[0].ContainerId)
}

func TestReusedProcessNumberIsLeftAlone(t *testing.T) {
	t.Parallel()
	stranger := exec.Command("sleep", "600")
	require.NoError(t, stranger.Start())
	defer func() { _, _ = stranger.Process.Kill(), stranger.Wait() }()
	n := startDefault(t, restartable)
	claims := n.claims()
	n = n.restart(func() {
		dir := filepath.Join(n.disks.local[0].apps, testApp.String())
		stored := &journal{path: filepath.Join(n.state.journals(), testApp.String())}
		require.NoError(t, stored.rewrite([]journalLine{
			{App: &appRecord{User: "alice", Account: account.Self(), Dirs: []string{dir}}},
			{Container: &taskRecord{Claims: claims, Dir: filepath.Join(dir, claims.ContainerId), Process: container.Handle{
				Mode: container.ProcessTree, UID: os.Geteuid(), PID: stranger.Process.Pid, StartTicks: 1, Boot: n.runtime.Boot,
			}}},
		}))
	})
	require.EqualValues(t, heddlev1.ExitAborted, n.exit(claims.ContainerId).Code)
	require.True(t, alive(t, strconv.Itoa(stranger.Process.Pid)))
}

func TestJournalStaysSmall(t *testing.T) {
	t.Parallel()
	n := startDefault(t, restartable)
	done := newGate(t)
	lasting := n.launch(sh(done.wait()))
	n.started(lasting)
	brief := n.launch(sh("true"))
	n.succeed(brief)
	for range spareLines {
		n.roster.forget(brief)
	}
	n.roster.tidy(time.Now().Add(time.Hour))
	journal, err := os.ReadFile(filepath.Join(n.state.journals(), testApp.String()))
	require.NoError(t, err)
	require.Less(t, len(journal), 4096)

	n = n.restart(func() {})
	done.open(t)
	n.succeed(lasting)
}

// Each sample is of a node whose host has since restarted.
func TestStateOfEachFormatStillOpens(t *testing.T) {
	t.Parallel()
	for _, sample := range []string{"format-1", "format-2"} {
		t.Run(sample, func(t *testing.T) { openSample(t, sample) })
	}
}

func openSample(t *testing.T, sample string) {
	rm := startRM(t)
	config := rm.config(t)
	require.NoError(t, os.CopyFS(config.DataDir, os.DirFS("testdata/"+sample)))
	rm.epoch.Store(3)
	n := startNode(t, rm, config)
	require.Equal(t, []string{"application_1700000000000_0001"}, rm.awaitHello(t, 1).Apps)
	require.EqualValues(t, 3, n.exit("container_e02_1700000000000_0001_01_000002").Code)
	lost := n.exit("container_e02_1700000000000_0001_01_000001")
	require.EqualValues(t, heddlev1.ExitAborted, lost.Code)
	require.Equal(t, "its host restarted", lost.Diagnostics)
}

func TestNewerOrDamagedStateIsRefused(t *testing.T) {
	t.Parallel()
	config := startRM(t).config(t)
	require.NoError(t, os.MkdirAll(filepath.Join(config.DataDir, "node"), 0o700))
	for content, want := range map[string]string{`{"version": 3, "port": "new"}`: "run a newer Heddle", `{"vers`: "is damaged"} {
		writeFile(t, filepath.Join(config.DataDir, "node", "node.json"), content, 0o600)
		_, err := New(config, zap.NewNop())
		require.ErrorContains(t, err, want)
	}
}

func FuzzReadJournal(f *testing.F) {
	sample, err := os.ReadFile("testdata/format-1/node/apps/application_1700000000000_0001")
	require.NoError(f, err)
	f.Add(string(sample))
	f.Add(`{"container":{"claims":{},"process":{"mode":"cgroup v1"}}}`)
	f.Fuzz(func(t *testing.T, text string) {
		stored, err := readJournal(strings.NewReader(text + "\n" + `{"app":{"user":"last"}}`))
		require.NoError(t, err)
		require.Equal(t, "last", stored.app.User)
		for id, record := range stored.containers {
			require.Equal(t, id, record.Claims.ContainerId)
			require.True(t, record.Process.Valid())
		}
	})
}

//go:build linux

package nm

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/nm/container"
)

func numbersTo(last int) string {
	var text strings.Builder
	for i := range last {
		fmt.Fprintln(&text, i+1)
	}
	return text.String()
}

func TestOutputIsPipedHoweverTheCommandIsSpelled(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	const script = "echo first; echo second > /dev/stdout; echo third"
	for _, argv := range [][]string{{"timeout", "60", "./job"}, {"env", "./job"}, {"./bare"}} {
		spec := &heddlev1.LaunchSpec{Argv: argv, Files: []*heddlev1.ShippedFile{inline("job", "#!/bin/sh\n"+script), inline("bare", script)}}
		require.Equal(t, "first\nsecond\nthird\n", n.succeed(n.launch(spec)))
	}
}

func TestCommandIsTheKeepersOwnChildAndIgnoresNoSignal(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	require.Equal(t, "heddle-keeper\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n",
		n.succeed(n.launch(sh(`cat /proc/$PPID/comm; exec grep -E '^Sig(Blk|Ign)' /proc/self/status`))))
}

func TestLargestCommandReachesTheKeeper(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	word := strings.Repeat("<", maxStringBytes-10)
	spec := sh(`echo ${#1} ${#4} ${#A}`)
	spec.Argv, spec.Env = append(spec.Argv, "sh", word, word, word, word), map[string]string{"A": word}
	for _, id := range []string{n.launch(spec), n.launch(spec), n.launch(spec)} {
		require.Equal(t, fmt.Sprintln(len(word), len(word), len(word)), n.succeed(id))
	}
}

func TestProgramThatTheKernelRefusesIsNotTheNodesFault(t *testing.T) {
	t.Parallel()
	n := startDefault(t)
	for range failuresToRest {
		id := n.launch(&heddlev1.LaunchSpec{Argv: []string{"./job"}, Files: []*heddlev1.ShippedFile{inline("job", "#!/etc/passwd\n")}})
		exit := n.exit(id)
		require.EqualValues(t, exitCannotRun, exit.Code)
		require.Equal(t, "cannot run the command: permission denied\n", n.logOf(id, "prelaunch.err"))
	}
	require.Empty(t, n.health.report())
}

func kill(t *testing.T, pid string, signal syscall.Signal) {
	number, err := strconv.Atoi(pid)
	require.NoError(t, err)
	require.NoError(t, syscall.Kill(number, signal))
}

func TestContainersAreLostWithTheirKeeper(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode, restartable)
		for _, whileDown := range []bool{true, false} {
			id := n.launch(sh("echo $PPID; echo $$; exec sleep 600"))
			pids := n.lines(id, 2)
			n.started(id)
			for _, harmless := range []syscall.Signal{syscall.SIGHUP, syscall.SIGTERM, syscall.SIGINT} {
				kill(t, pids[0], harmless)
			}
			require.Equal(t, pids[0]+"\n", n.succeed(n.launch(sh("echo $PPID"))))
			if whileDown {
				n = n.restart(func() { kill(t, pids[0], syscall.SIGKILL) })
			} else {
				kill(t, pids[0], syscall.SIGKILL)
			}
			exit := n.exit(id)
			require.EqualValues(t, heddlev1.ExitAborted, exit.Code)
			require.Contains(t, exit.Diagnostics, "it was lost")
			require.False(t, alive(t, pids[1]))
			require.NotEqual(t, pids[0]+"\n", n.succeed(n.launch(sh("echo $PPID"))))
		}
		require.NoError(t, n.halt())
		sockets, _ := filepath.Glob(n.state.keepers() + "/*.sock")
		require.Empty(t, sockets)
	})
}

func TestKeeperFinishesWithoutItsNodeManagerAndLeaves(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode, restartable)
		down := newGate(t)
		id := n.launch(sh("echo $PPID; sleep 600 & echo $!; " + down.wait() + "; seq 100000; exit 5"))
		pids := n.lines(id, 2)
		n.started(id)
		n = n.restart(func() {
			down.open(t)
			await(t, "the keeper to leave", func() bool { return !alive(t, pids[0]) })
			require.False(t, alive(t, pids[1]))
		})
		require.EqualValues(t, 5, n.exit(id).Code)
		require.True(t, strings.HasSuffix(n.logOf(id, "stdout"), numbersTo(100000)))
		n.finish(testApp)
	})
}

func TestEarlierKeeperStopsItsContainersAndGoesWithTheLast(t *testing.T) {
	t.Parallel()
	n := startDefault(t, restartable)
	id := n.launch(sh(`trap 'ls -d .heddle-*; exit' TERM; echo $PPID; while :; do sleep 0.02; done`))
	keeper := n.lines(id, 1)[0]
	n.started(id)
	n.config.KillGrace = patience
	n = n.restart(func() {})
	n.master.send(t, &heddlev1.NodeCommand{Stops: []*heddlev1.Exit{{ContainerId: id, Code: heddlev1.ExitPreempted}}})
	require.EqualValues(t, heddlev1.ExitPreempted, n.exit(id).Code)
	require.Equal(t, heddlev1.StopNotice, n.lines(id, 2)[1])
	await(t, "the keeper to leave", func() bool { return !alive(t, keeper) })
}

func TestContainerWithoutARecordIsEnded(t *testing.T) {
	t.Parallel()
	n := startDefault(t, restartable)
	id := n.launch(sh("echo $PPID; echo $$; exec sleep 600"))
	pids := n.lines(id, 2)
	handle := n.started(id)
	n.restart(func() { require.NoError(t, os.Remove(filepath.Join(n.state.journals(), testApp.String()))) })
	await(t, "it and its keeper to end", func() bool { return !alive(t, pids[0]) && !alive(t, pids[1]) })
	for _, group := range handle.Cgroups {
		await(t, "its cgroups to go", func() bool { _, err := os.Stat(group); return err != nil })
	}
}

// onSmallDisk keeps the node's state and logs on a disk of 8 MiB, and returns what fills that until its own result is called.
func onSmallDisk(t *testing.T) (place func(*Config), fill func() (free func())) {
	disk := smallDisk(t, "size=8m")
	return func(config *Config) { config.DataDir = filepath.Join(disk, "nm") }, func() func() {
		filler := filepath.Join(disk, "filler")
		require.ErrorIs(t, os.WriteFile(filler, make([]byte, 8<<20), 0o600), syscall.ENOSPC)
		return func() { require.NoError(t, os.Remove(filler)) }
	}
}

func TestOutputWaitsForRoomOnAFullDisk(t *testing.T) {
	t.Parallel()
	place, fill := onSmallDisk(t)
	n := startDefault(t, place)
	full := newGate(t)
	// The first fits in its pipe and exits, and the second has to wait.
	brief, long := n.launch(sh(full.wait()+"; seq 5000")), n.launch(sh(full.wait()+"; seq 200000"))
	briefPID := strconv.Itoa(n.started(brief).PID)
	n.started(long)
	free := fill()
	full.open(t)
	await(t, "the first to exit", func() bool { return !alive(t, briefPID) })
	n.awaitHealth("has less than")
	require.True(t, n.isRunning(brief) && n.isRunning(long))
	free()
	require.Equal(t, numbersTo(5000), n.succeed(brief))
	require.Equal(t, numbersTo(200000), n.succeed(long))
}

func TestOutputThatFindsNoRoomIsAccountedFor(t *testing.T) {
	t.Parallel()
	place, fill := onSmallDisk(t)
	n := startDefault(t, place)
	full := newGate(t)
	id := n.launch(sh(full.wait() + "; head -c 10240 /dev/zero"))
	pid := strconv.Itoa(n.started(id).PID)
	defer fill()()
	full.open(t)
	await(t, "it to exit", func() bool { return !alive(t, pid) })
	n.master.send(t, &heddlev1.NodeCommand{Stops: []*heddlev1.Exit{{ContainerId: id, Code: heddlev1.ExitKilledByRM}}})
	require.Contains(t, n.exit(id).Diagnostics, "10KiB of its output could not be written to its logs (no space left on device)")

	exit := describeEnd(&task{}, nil, container.Result{Known: true, LostBytes: 1, LossCause: "input/output error"}, "")
	require.EqualValues(t, heddlev1.ExitOverLogLimit, exit.Code, "status 0 promises the whole output")
}

func TestFilterThatOutlivesItsShellPassesOnItsOutput(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, mode func(*Config)) {
		n := startDefault(t, mode)
		// A SIGTERM at the shell's exit would reach the filter while it sleeps.
		script := `exec bash -c 'exec > >(read -r line; read -r; sleep 0.02; echo "$line"); echo last'`
		require.Contains(t, n.succeed(n.launch(sh(script))), "last")
	})
}

//go:build faults

// Package faults runs real daemons on test hosts of its own, and breaks them.
package faults

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"heddle/test/testcluster"
)

var (
	faultCount = flag.Int("faults", len(faults), "how many faults to inject while jobs run")
	faultSeed  = flag.Uint64("seed", 1, "chooses the faults and their order")
)

// enclosedMark is set for the run that is inside the namespaces.
const enclosedMark = "HEDDLE_FAULTS_ENCLOSED"

// TestMain runs the tests again with a network, mounts and process IDs of their
// own. They can then reach nothing else, and however they end, no process is left.
func TestMain(m *testing.M) {
	if os.Getenv(enclosedMark) != "" {
		testcluster.Main(m)
		return
	}
	flag.Parse()
	// Nothing can be downloaded in there.
	_ = flag.Set("test.run", "^TestHDFSInstalls$")
	if m.Run() != 0 {
		os.Exit(1)
	} else if err := runEnclosed(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runEnclosed() error {
	if os.Geteuid() != 0 {
		return errors.New("the fault tests make network namespaces and mounts, which needs root")
	}
	// The shell stays as process 1, to reap the orphans of killed daemons.
	const script = `mkdir -p /run/netns && mount -t tmpfs netns /run/netns && ip link set lo up && "$@"; exit $?`
	command := exec.Command("unshare", append([]string{"--net", "--pid", "--mount-proc", "--kill-child", "bash", "-c", script, "faults"}, os.Args...)...)
	command.Env = append(os.Environ(), enclosedMark+"=1")
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return command.Run()
}

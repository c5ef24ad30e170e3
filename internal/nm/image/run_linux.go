package image

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// exitNoContainer is docker's status for a failure of the runtime, as against the command.
const exitNoContainer = 125

// Run starts a bundle, stays outside it as root, and returns the command's exit status.
func Run(bundle string) int {
	outliveSignals()
	pid, err := start(bundle)
	if err != nil {
		fmt.Fprintln(os.Stderr, "heddle: cannot start the image:", err)
		return exitNoContainer
	}
	return await(pid)
}

func start(bundle string) (pid int, err error) {
	unix.Umask(0o022)
	if err := enterBundle(bundle); err != nil {
		return 0, err
	}
	var p plan
	if err := readJSON(planFile, &p); err != nil {
		return 0, err
	}
	if err := p.assemble(); err != nil {
		return 0, err
	}
	// Detached, runc hands the container these very pipes and leaves. Its first process then becomes this one's child.
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return 0, err
	}
	runc := exec.Command(p.Runc, "--root", stateDir, "--rootless=true", "run", "--detach", "--no-new-keyring", "--pid-file", pidFile, runcName)
	runc.Stdout, runc.Stderr, runc.Env = os.Stdout, os.Stderr, RunEnv
	if err := runc.Run(); err != nil {
		return 0, fmt.Errorf("runc: %w", err)
	}
	text, err := os.ReadFile(pidFile)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

// Init is process 1 of a container, which the command could not well be: it would
// ignore SIGTERM, and leave orphans unreaped. launch starts the command and returns its process.
func Init(linger, grace time.Duration, launch func() (pid, status int)) int {
	outliveSignals()
	pid, status := launch()
	if pid == 0 {
		return status
	}
	status = await(pid)
	// The kernel kills what is left when this process ends, so that gets its notice first.
	if os.Getpid() == 1 {
		time.AfterFunc(linger, func() { _ = unix.Kill(-1, unix.SIGTERM) }) // fails only if none is left
		time.AfterFunc(linger+grace, func() { os.Exit(status) })
		await(0)
	}
	return status
}

// outliveSignals catches the signals that the node sends to all of a container's processes. Ignoring them would be inherited.
func outliveSignals() {
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2)
}

// await reaps children until pid has ended or none is left, and returns pid's status as a shell would.
func await(pid int) int {
	const signalBase = 128
	for {
		var status syscall.WaitStatus
		switch ended, err := syscall.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return exitNoContainer
		case ended != pid:
		case status.Signaled():
			return signalBase + int(status.Signal())
		default:
			return status.ExitStatus()
		}
	}
}

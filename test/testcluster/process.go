package testcluster

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or -1 after a signal.
	Status int
}

func (r Result) String() string {
	return fmt.Sprintf("status %d\nstdout:\n%s\nstderr:\n%s", r.Status, lastPart(r.Stdout), lastPart(r.Stderr))
}

func lastPart(text string) string {
	const shown = 8 << 10
	return text[max(0, len(text)-shown):]
}

// Process is a running command. It is killed when the test ends.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	stdout, stderr capture
	ended          chan struct{}
}

type capture struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (c *capture) Write(data []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.buffer.Write(data)
}

func (c *capture) String() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.buffer.String()
}

// Start starts a command from Command, capturing whichever of its outputs is not set.
func (s *Shell) Start(cmd *exec.Cmd) *Process {
	s.t.Helper()
	p := s.start(cmd)
	s.t.Cleanup(p.Kill)
	return p
}

func (s *Shell) start(cmd *exec.Cmd) *Process {
	s.t.Helper()
	p := &Process{t: s.t, cmd: cmd, ended: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	cmd.WaitDelay = 5 * time.Second // a descendant may keep the outputs open
	require.NoError(s.t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Result has the status
		close(p.ended)
	}()
	return p
}

// PID returns the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Stdout returns the output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr returns the error output so far.
func (p *Process) Stderr() string { return p.stderr.String() }

// Ended reports whether the process has exited.
func (p *Process) Ended() bool {
	select {
	case <-p.ended:
		return true
	default:
		return false
	}
}

// AwaitOutput returns once stdout or stderr holds text.
func (p *Process) AwaitOutput(text string) {
	p.t.Helper()
	p.await(fmt.Sprintf("it to print %q", text), func() bool {
		return strings.Contains(p.Stdout(), text) || strings.Contains(p.Stderr(), text)
	})
}

// await fails as soon as the process ends without condition holding.
func (p *Process) await(what string, condition func() bool) {
	p.t.Helper()
	held := false
	defer func() {
		if !held {
			p.t.Logf("%q\nstdout:\n%s\nstderr:\n%s", p.cmd.Args, lastPart(p.Stdout()), lastPart(p.Stderr()))
		}
	}()
	Await(p.t, what, func() bool {
		ended := p.Ended()
		held = condition()
		require.True(p.t, held || !ended, "the process ended while the test waited for %s", what)
		return held
	})
}

// Signal sends a signal, unless the process has ended.
func (p *Process) Signal(signal syscall.Signal) {
	if err := p.cmd.Process.Signal(signal); err != nil {
		require.ErrorIs(p.t, err, os.ErrProcessDone)
	}
}

// Wait returns once the process has ended.
func (p *Process) Wait() Result {
	p.t.Helper()
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.Signal(syscall.SIGQUIT) // a Go program then shows where it is stuck
		p.await("it to end", p.Ended)
		p.t.Fatalf("%q did not end\nstdout:\n%s\nstderr:\n%s", p.cmd.Args, lastPart(p.Stdout()), p.Stderr())
	}
	return Result{p.Stdout(), p.Stderr(), p.cmd.ProcessState.ExitCode()}
}

// Kill ends the process at once, as a crash would.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.ended
}

// ProcessesIn returns the processes whose working directory lies within dir, apart from nodes' keepers.
func ProcessesIn(dir string) []int {
	keepers := Keepers(dir)
	return slices.DeleteFunc(allProcessesIn(dir), func(pid int) bool { return slices.Contains(keepers, pid) })
}

// Keepers returns the keepers of the nodes whose data lies within dir.
func Keepers(dir string) []int {
	return slices.DeleteFunc(allProcessesIn(dir), func(pid int) bool {
		name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
		return string(name) != "heddle-keeper\n"
	})
}

func allProcessesIn(dir string) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	for _, link := range links {
		if cwd, err := os.Readlink(link); err == nil && strings.HasPrefix(cwd+"/", dir+"/") {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(link)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// endProcessesIn ends what a test's processes left behind: containers outlive a killed NodeManager.
func endProcessesIn(t testing.TB, dir string) {
	Await(t, "leftover processes to end", func() bool {
		// Keepers go first, or they would record how the others ended.
		pids := append(Keepers(dir), allProcessesIn(dir)...)
		for _, pid := range pids {
			_ = syscall.Kill(pid, syscall.SIGKILL) // it may just have ended
		}
		return len(pids) == 0
	})
}

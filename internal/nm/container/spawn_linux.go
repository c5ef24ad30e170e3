package container

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxSpawnThreads bounds the starts under way at once. Beyond it, the kernel's locks allow no more speed.
const maxSpawnThreads = 8

// spawner starts commands in a keeper. A child takes its v1 cgroups and its
// namespaces from the thread that forks it, so some threads are kept for that alone.
type spawner struct {
	host      host
	strictCPU bool
	null      *os.File
	// homes are the task lists of the keeper's own v1 cgroups, by the directory of the containers' groups.
	homes map[string]*os.File
	// namespaces are the keeper's own, if it may change them.
	namespaces *Namespaces
	work       chan func()
}

func newSpawner(options Options) (s *spawner, err error) {
	s = &spawner{strictCPU: options.StrictCPU, work: make(chan func())}
	if s.null, err = os.Open(os.DevNull); err != nil {
		return nil, err
	}
	s.host.Abilities = Abilities{Mode: ProcessTree, LimitsProcesses: true}
	if options.Mode != ProcessTree {
		if s.host.Parent, s.homes, err = newCgroupParent(options.Name); err != nil {
			s.host.Abilities.Fallback = err.Error()
		} else {
			s.host.Abilities = s.host.Parent.abilities()
		}
	}
	if s.namespaces, err = openNamespaces("/proc/self"); err != nil {
		return nil, err
	}
	for range min(runtime.GOMAXPROCS(0), maxSpawnThreads) {
		go s.serveThread()
	}
	return s, nil
}

// serveThread never gets the first thread, whose cgroup is charged for all the keeper's memory: init holds that.
func (s *spawner) serveThread() {
	runtime.LockOSThread()
	// Only a thread with a root directory of its own may change its mounts. If this is refused, so is entering them.
	_ = unix.Unshare(unix.CLONE_FS)
	for work := range s.work {
		work()
	}
}

// start closes fds, which are the two logs and then any namespaces.
func (s *spawner) start(h Handle, spec Spec, fds []int) (*child, error) {
	defer closeAll(fds[2:])
	c := &child{grace: spec.Grace}
	c.init(h)
	files := []uintptr{s.null.Fd()}
	var err error
	for _, log := range fds[:2] {
		out, input, pipeErr := newOutput(log, h.UID)
		if err = errors.Join(err, pipeErr); pipeErr == nil {
			defer unix.Close(input)
			c.outputs, files = append(c.outputs, out), append(files, uintptr(input))
		}
	}
	if err == nil {
		done := make(chan error)
		s.work <- func() { done <- s.spawn(c, spec, files, fds[2:]) }
		err = <-done
	}
	if err != nil {
		for _, out := range c.outputs {
			out.close()
		}
		return nil, err
	}
	c.handle.StartTicks = startTicks(c.handle.PID)
	for _, out := range c.outputs {
		go out.copy()
	}
	return c, nil
}

func (s *spawner) spawn(c *child, spec Spec, files []uintptr, namespaces []int) error {
	pidfd := -1
	attributes := &syscall.ProcAttr{Dir: spec.Dir, Env: spec.Env, Files: files, Sys: &syscall.SysProcAttr{Setsid: true, PidFD: &pidfd}}
	if a := spec.Account; !a.IsSelf() {
		attributes.Sys.Credential = &syscall.Credential{Uid: uint32(a.UID), Gid: uint32(a.GID), Groups: a.Groups}
	}
	err := c.group.start(s, attributes.Sys, func() (err error) {
		if len(namespaces) > 0 {
			defer s.returnToHost()
			if err := enterNamespaces(namespaces); err != nil {
				return err
			}
		}
		c.handle.PID, err = execute(spec, attributes)
		return err
	})
	if err == nil {
		c.first = newPidfd(pidfd)
	}
	return err
}

func (s *spawner) returnToHost() {
	if err := enterNamespaces([]int{int(s.namespaces.mounts.Fd()), int(s.namespaces.ipc.Fd())}); err != nil {
		panic(fmt.Errorf("a thread is left in an application's namespaces: %w", err))
	}
}

// Execute starts a program as a keeper would, with this process's own account, files and environment.
func Execute(path string, argv []string) (pid int, err error) {
	return execute(Spec{Path: path, Argv: argv}, &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}, Sys: &syscall.SysProcAttr{Setsid: true}})
}

func execute(spec Spec, attributes *syscall.ProcAttr) (int, error) {
	pid, err := syscall.ForkExec(spec.Path, spec.Argv, attributes)
	if errors.Is(err, syscall.ENOEXEC) {
		// A shell runs a script that has no #! line, and explains a program for another machine.
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "-c", `exec "$0" "$@"`, spec.Path}, spec.Argv[1:]...), attributes)
	}
	if err == nil {
		return pid, nil
	}
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case syscall.ENOENT, syscall.EACCES, syscall.E2BIG, syscall.ETXTBSY, syscall.ELOOP, syscall.ELIBBAD, syscall.EISDIR, syscall.ENOTDIR,
		syscall.ENAMETOOLONG, syscall.ENOMEM, syscall.EPERM, syscall.EIO, syscall.EINVAL:
		return 0, &StartError{Text: err.Error(), Exec: errno}
	}
	return 0, fmt.Errorf("start a process: %w", err)
}

package container

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Namespaces give one application's containers a /dev/shm and System V IPC of their own.
// Its IPC objects go when the namespaces are closed and no container is left in them.
type Namespaces struct{ mounts, ipc *os.File }

// NewNamespaces shows shmDir as /dev/shm, among the host's other mounts. It needs root.
// The IPC objects are those of sibling, if that is a container that runs.
func NewNamespaces(shmDir string, sibling Handle) (n *Namespaces, err error) {
	OnThrowawayThread(func() {
		if err = os.NewSyscallError("unshare", unix.Unshare(unix.CLONE_NEWNS|unix.CLONE_NEWIPC)); err != nil {
			return
		}
		if running := findProcess(sibling.PID, sibling.StartTicks); running != nil {
			defer running.Close()
			_ = unix.Setns(running.fd, unix.CLONE_NEWIPC) // it may just have ended
		}
		// What the host mounts later appears here too, and nothing from here appears there.
		if err = os.NewSyscallError("mount", unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "")); err != nil {
			return
		}
		if err = os.NewSyscallError("mount", unix.Mount(shmDir, SharedMemory, "", unix.MS_BIND, "")); err == nil {
			n, err = openNamespaces("/proc/thread-self")
		}
	})
	if err != nil {
		return nil, fmt.Errorf("make a private %s: %w", SharedMemory, err)
	}
	return n, nil
}

// OnThrowawayThread runs work on a thread that ends with it. The first thread cannot end, and is never used.
func OnThrowawayThread(work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		if runtime.LockOSThread(); unix.Gettid() != os.Getpid() {
			work()
			return
		}
		defer runtime.UnlockOSThread()
		OnThrowawayThread(work)
	}()
	<-done
}

func openNamespaces(process string) (*Namespaces, error) {
	mounts, mountsErr := os.Open(process + "/ns/mnt")
	ipc, ipcErr := os.Open(process + "/ns/ipc")
	n := &Namespaces{mounts, ipc}
	if err := errors.Join(mountsErr, ipcErr); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func enterNamespaces(fds []int) error {
	for _, fd := range fds {
		if err := unix.Setns(fd, 0); err != nil {
			return fmt.Errorf("enter the application's namespaces: %w", err)
		}
	}
	return nil
}

// Close does not disturb the containers that are in them.
func (n *Namespaces) Close() {
	n.mounts.Close()
	n.ipc.Close()
}

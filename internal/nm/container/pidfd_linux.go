package container

import (
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pidfd refers to one process, whatever becomes of its number. Waiting on it holds no thread.
type pidfd struct {
	*os.File
	fd int
}

func newPidfd(fd int) *pidfd {
	_ = unix.SetNonblock(fd, true) // cannot fail on an open descriptor
	return &pidfd{os.NewFile(uintptr(fd), "pidfd"), fd}
}

// findProcess returns the process that has had pid since started, or nil if it has gone.
func findProcess(pid int, started uint64) *pidfd {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil
	}
	if startTicks(pid) != started {
		unix.Close(fd)
		return nil
	}
	return newPidfd(fd)
}

// signal ignores failure: the process has gone, or the next round finds it again.
func (p *pidfd) signal(signal unix.Signal) {
	_ = unix.PidfdSendSignal(p.fd, signal, nil, 0)
}

// wait returns when the process has exited or ctx has ended.
func (p *pidfd) wait(ctx context.Context) {
	raw, err := p.SyscallConn()
	if err != nil {
		return
	}
	interrupted := make(chan struct{})
	stop := context.AfterFunc(ctx, func() {
		_ = p.SetReadDeadline(time.Unix(1, 0))
		close(interrupted)
	})
	_ = raw.Read(func(uintptr) bool { return p.exited() })
	if !stop() {
		<-interrupted
		_ = p.SetReadDeadline(time.Time{})
	}
}

func (p *pidfd) exited() bool {
	ready, _ := uninterrupted(func() (int, error) { return unix.Poll([]unix.PollFd{{Fd: int32(p.fd), Events: unix.POLLIN}}, 0) })
	return ready > 0
}

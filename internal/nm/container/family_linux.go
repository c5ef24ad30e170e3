package container

import (
	"context"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// signalBatch bounds the descriptors that ending one container holds.
const signalBatch = 256

// killRound is how long to wait after SIGKILL before looking for survivors again.
const killRound = 100 * time.Millisecond

// group is the means by which one container's processes are limited and found.
type group interface {
	// start makes the group and calls spawn so that the command is in it. It runs on one of the spawner's threads.
	start(s *spawner, attributes *syscall.SysProcAttr, spawn func() error) error
	// members lists the living processes.
	members(host *census) []int
	// measure reads current use, and final what can be known once the processes are gone.
	measure(host *census) Usage
	final() Usage
	remove() error
}

// family is all the processes of one container.
type family struct {
	handle Handle
	group  group
}

func (f *family) init(h Handle) {
	switch f.handle = h; h.Mode {
	case CgroupV2:
		f.group = cgroupV2{cgroup{&f.handle}}
	case CgroupV1:
		f.group = cgroupV1{cgroup{&f.handle}}
	default:
		f.group = &tree{handle: &f.handle}
	}
}

// end leaves the processes alone for linger, then sends each SIGTERM, and SIGKILL after grace. It returns when all are gone.
func (f *family) end(linger, grace time.Duration) {
	const none unix.Signal = 0
	signal, deadline := none, time.Now().Add(linger)
	for {
		pids := f.group.members(&census{})
		if len(pids) == 0 {
			return
		}
		if signal == none && !time.Now().Before(deadline) {
			signal, deadline = unix.SIGTERM, time.Now().Add(grace)
		}
		if signal != none && !time.Now().Before(deadline) {
			signal, deadline = unix.SIGKILL, time.Now().Add(killRound)
		}
		ctx, cancel := context.WithDeadline(context.Background(), deadline)
		for batch := range slices.Chunk(pids, signalBatch) {
			f.eachMember(batch, func(member *pidfd) { member.signal(signal) })
		}
		f.eachMember(pids[:min(len(pids), signalBatch)], func(member *pidfd) { member.wait(ctx) })
		cancel()
	}
}

// eachMember visits those of pids that are in the container. It takes hold of
// each process before checking, so a number that was reused is never visited.
func (f *family) eachMember(pids []int, visit func(*pidfd)) {
	held := make(map[int]*pidfd, len(pids))
	for _, pid := range pids {
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			held[pid] = newPidfd(fd)
			defer held[pid].Close()
		}
	}
	for _, pid := range f.group.members(&census{}) {
		if member := held[pid]; member != nil {
			visit(member)
		}
	}
}

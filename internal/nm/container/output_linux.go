package container

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"heddle/internal/retry"
)

const (
	// roomPatience is how long the last output of a container that has ended waits for room on a full disk.
	roomPatience = time.Minute
	// maxPipeBytes is the most that a pipe holds, unless an administrator allows more.
	maxPipeBytes = 1 << 20
)

// roomRetry paces writes to a full disk.
var roomRetry = retry.Policy{First: 10 * time.Millisecond, Max: 500 * time.Millisecond}

// buffers are held only while there is something to copy, so a quiet container has none.
var buffers = sync.Pool{New: func() any { return new([64 << 10]byte) }}

// output copies one pipe to its log. While the disk is full it does not read, so the writer waits.
type output struct {
	pipe *os.File
	// fd is the pipe's.
	fd, log int
	// patient ends when a full disk is waited for no longer.
	patient context.Context
	giveUp  context.CancelFunc
	ending  atomic.Bool
	done    chan struct{}

	// lost counts all the bytes that were dropped, and unmarked those that the log does not yet mention.
	lost, unmarked int64
	cause          error
}

// newOutput takes over log, and returns the end of the pipe for the container.
func newOutput(log, uid int) (o *output, input int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		unix.Close(log)
		return nil, 0, fmt.Errorf("make a pipe: %w", err)
	}
	// Only its owner may reopen a pipe, as /dev/stdout does.
	if err := errors.Join(unix.Fchown(ends[1], uid, -1), unix.SetNonblock(ends[0], true)); err != nil {
		closeAll([]int{log, ends[0], ends[1]})
		return nil, 0, fmt.Errorf("make a pipe: %w", err)
	}
	o = &output{pipe: os.NewFile(uintptr(ends[0]), "pipe"), fd: ends[0], log: log, done: make(chan struct{})}
	o.patient, o.giveUp = context.WithCancel(context.Background())
	return o, ends[1], nil
}

// copy runs until finish is called, or nobody can write any more.
func (o *output) copy() {
	defer close(o.done)
	raw, _ := o.pipe.SyscallConn() // fails only for a nil file
	_ = raw.Read(func(uintptr) bool {
		for {
			n, err := o.move()
			if n <= 0 {
				return !errors.Is(err, unix.EAGAIN)
			}
			if o.ending.Load() {
				return true
			}
		}
	})
	// What is in the pipe now is all that the container wrote. A process outside it could go on for ever.
	for left := maxPipeBytes; left > 0; {
		n, _ := o.move()
		if n <= 0 {
			break
		}
		left -= n
	}
	o.markGap()
}

func (o *output) move() (int, error) {
	buffer := buffers.Get().(*[64 << 10]byte)
	defer buffers.Put(buffer)
	n, err := uninterrupted(func() (int, error) { return unix.Read(o.fd, buffer[:]) })
	if n > 0 {
		o.markGap()
		if left, err := o.write(buffer[:n]); err != nil {
			o.lost, o.unmarked, o.cause = o.lost+int64(left), o.unmarked+int64(left), err
		}
	}
	return n, err
}

func (o *output) markGap() {
	if o.unmarked == 0 {
		return
	}
	if _, err := o.write(fmt.Appendf(nil, "\n[%d bytes are missing here: %v]\n", o.unmarked, o.cause)); err == nil {
		o.unmarked = 0
	}
}

// write returns how much of data it could not write.
func (o *output) write(data []byte) (left int, err error) {
	full := func(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
	err = roomRetry.Do(o.patient, full, func() error {
		for len(data) > 0 {
			n, err := uninterrupted(func() (int, error) { return unix.Write(o.log, data) })
			if err != nil {
				return err
			}
			data = data[n:]
		}
		return nil
	})
	return len(data), err
}

// finish writes what is left once the container's processes are gone. It waits for room until ctx ends.
func (o *output) finish(ctx context.Context) (lost int64, cause error) {
	defer o.close()
	defer context.AfterFunc(ctx, o.giveUp)()
	o.ending.Store(true)
	_ = o.pipe.SetReadDeadline(time.Unix(1, 0))
	<-o.done
	return o.lost, o.cause
}

func (o *output) close() {
	o.giveUp()
	o.pipe.Close()
	unix.Close(o.log)
}

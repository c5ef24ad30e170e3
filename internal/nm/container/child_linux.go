package container

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// child is a container as its keeper has it.
type child struct {
	family
	first   *pidfd
	outputs []*output
	grace   time.Duration
}

// wait returns when every process is gone and all output is written. Once the command
// has exited or is stopped, the processes that are left get SIGTERM, and then SIGKILL.
func (c *child) wait(stopped context.Context) Result {
	defer c.first.Close()
	c.first.wait(stopped)
	linger := Linger
	if grace, is := errors.AsType[stopAfter](context.Cause(stopped)); is {
		linger, c.grace = 0, time.Duration(grace)
	}
	c.end(linger, c.grace)
	result := c.reap()
	ctx, cancel := context.WithTimeout(stopped, roomPatience)
	defer cancel()
	for _, out := range c.outputs {
		if lost, cause := out.finish(ctx); lost > 0 {
			result.LostBytes, result.LossCause = result.LostBytes+lost, cause.Error()
		}
	}
	return result
}

func (c *child) reap() Result {
	// This matters only if the command has left its group.
	c.first.signal(unix.SIGKILL)
	c.first.wait(context.Background())
	var status unix.WaitStatus
	var used unix.Rusage
	_, err := uninterrupted(func() (int, error) { return unix.Wait4(c.handle.PID, &status, 0, &used) })
	result := Result{Status: status.ExitStatus(), Known: err == nil, Usage: c.group.final()}
	if status.Signaled() {
		result.Status = 128 + int(status.Signal())
	}
	if c.handle.Mode == ProcessTree {
		result.Usage.CPU = time.Duration(used.Utime.Nano() + used.Stime.Nano())
	}
	result.Usage.PeakBytes = largestProcess(used.Maxrss<<10, result.Usage.ChargedPeakBytes)
	return result
}

// largestProcess returns what the kernel's record of the largest resident size says of a container's peak.
// That record catches a moment which no sample does, and is blind to files that are only read or written.
func largestProcess(resident, chargedPeak int64) int64 {
	const negligible = 8 << 20
	peak := resident
	if chargedPeak > 0 {
		peak = min(resident, chargedPeak) // libraries that others loaded are not its own
	}
	// A child begins with the keeper's own record.
	if peak < negligible || resident <= sumOf(readSmall("/proc/self/status"), "VmHWM:")<<10+negligible {
		return 0
	}
	return peak
}

// Package container runs a command as a set of processes that can be limited,
// measured, ended together, and found again after the NodeManager restarts.
//
// Containers are not the NodeManager's children. Each run of a NodeManager
// starts one keeper, a second process of the same binary, which starts them,
// copies their output from pipes to their logs, and holds their results until
// they are on record. A keeper outlives its NodeManager for as long as it has
// containers, and the next NodeManager talks to it beside its own. So a keeper
// only ever starts containers for its own version of Heddle.
//
// Runtime and Process are the NodeManager's side; keeper is the other.
package container

import (
	"os"
	"syscall"
	"time"

	"heddle/internal/nm/account"
)

// Mode is how limits are enforced.
type Mode string

// The modes. Auto takes the first of the others that works.
const (
	Auto        Mode = "auto"
	CgroupV2    Mode = "cgroup v2"
	CgroupV1    Mode = "cgroup v1"
	ProcessTree Mode = "process tree"
)

// SharedMemory is the directory that Namespaces replace.
const SharedMemory = "/dev/shm"

// Options configure a Runtime.
type Options struct {
	Mode Mode
	// Name is the cgroup, beneath the keeper's own, that holds the containers' groups.
	Name string
	// StrictCPU caps a container at its vcores even when the host has idle cores.
	StrictCPU bool
	// Dir is a private directory for the keepers' sockets, and the results that they leave behind.
	Dir string
}

// Abilities say how well a host contains its containers.
type Abilities struct {
	// Mode is the enforcement in force, and Fallback why it is not cgroups.
	Mode     Mode
	Fallback string
	// LimitsProcesses is whether Handle.MaxProcesses has an effect, and HidesDevices whether Handle.Hidden has.
	LimitsProcesses, HidesDevices bool
}

// Spec is what to run.
type Spec struct {
	// Path is the program, which is not searched for.
	Path      string
	Argv, Env []string
	Dir       string
	Account   account.Account
	// Grace is the time from SIGTERM to SIGKILL for the processes that the command leaves behind.
	Grace time.Duration
	// Stdout and Stderr are the logs. The command gets pipes that lead to them.
	Stdout, Stderr *os.File `json:"-"`
	// Namespaces, if set, replace the host's.
	Namespaces *Namespaces `json:"-"`
}

// Device is the number of a device file.
type Device struct {
	Block bool   `json:"block,omitempty"`
	Major uint32 `json:"major"`
	Minor uint32 `json:"minor"`
}

// Handle finds a container's processes again. It is stored before they start, and again after.
type Handle struct {
	// Name is the container's ID, and Keeper the name of its keeper's socket.
	Name   string `json:"name,omitempty"`
	Keeper string `json:"keeper,omitempty"`
	// App is its application's ID.
	App  string `json:"app,omitempty"`
	Mode Mode   `json:"mode"`
	// Cgroups are its directories: one for v2, and for v1 first those of memory and cpuacct.
	Cgroups []string `json:"cgroups,omitempty"`
	// PidsCgroup is the one of them that limits its processes, if one does.
	PidsCgroup string `json:"pids_cgroup,omitempty"`
	// Reused is set if an earlier container has left it those cgroups, which have counted EarlierCPU.
	Reused     bool          `json:"reused,omitempty"`
	EarlierCPU time.Duration `json:"earlier_cpu_ns,omitempty"`
	// Mark is what the processes of a tree carry.
	Mark        uint64 `json:"mark,omitempty"`
	UID         int    `json:"uid"`
	MemoryBytes int64  `json:"memory_bytes"`
	VCores      int64  `json:"vcores"`
	// MaxProcesses counts threads too. 0 is no limit.
	MaxProcesses int64 `json:"max_processes,omitempty"`
	// Hidden are the devices that it may not open.
	Hidden []Device `json:"hidden,omitempty"`
	// StatusFile is where its result is left if no NodeManager is there to take it.
	StatusFile string `json:"status_file"`
	// PID is the command's. Boot and StartTicks tell it from a later process with that number.
	PID        int    `json:"pid,omitempty"`
	StartTicks uint64 `json:"start_ticks,omitempty"`
	Boot       string `json:"boot"`
	// Relays copy the output of a container from state format 1, which has no keeper.
	Relays []Identity `json:"relays,omitempty"`
}

// Identity names one process of all that a boot has had.
type Identity struct {
	PID        int    `json:"pid"`
	StartTicks uint64 `json:"start_ticks"`
}

// Valid reports whether a stored handle has what its mode needs.
func (h Handle) Valid() bool {
	switch h.Mode {
	case CgroupV2:
		return len(h.Cgroups) == 1
	case CgroupV1:
		return len(h.Cgroups) >= 2
	}
	return h.Mode == ProcessTree
}

// Usage is what a container's processes use.
type Usage struct {
	// Memory leaves out the page cache and untouched address space, and counts shared pages once.
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
	PeakBytes   int64 `json:"peak_bytes,omitempty"`
	// CacheBytes is what else its cgroup is charged for, and ChargedPeakBytes the kernel's peak of both together.
	CacheBytes       int64         `json:"cache_bytes,omitempty"`
	ChargedPeakBytes int64         `json:"charged_peak_bytes,omitempty"`
	CPU              time.Duration `json:"cpu_ns,omitempty"`
	// These are set once the container has met a limit.
	OverMemory    bool `json:"over_memory,omitempty"`
	OverProcesses bool `json:"over_processes,omitempty"`
}

// then adds a later measurement. The kernel's peak misses no moment but includes
// the page cache, so it counts less the most cache that was ever seen.
func (u Usage) then(now Usage) Usage {
	u.MemoryBytes, u.CPU = now.MemoryBytes, max(u.CPU, now.CPU)
	u.CacheBytes, u.ChargedPeakBytes = max(u.CacheBytes, now.CacheBytes), max(u.ChargedPeakBytes, now.ChargedPeakBytes)
	u.OverMemory, u.OverProcesses = u.OverMemory || now.OverMemory, u.OverProcesses || now.OverProcesses
	u.PeakBytes = max(u.PeakBytes, now.PeakBytes, now.MemoryBytes, u.ChargedPeakBytes-u.CacheBytes)
	if u.OverMemory {
		u.PeakBytes = max(u.PeakBytes, u.ChargedPeakBytes)
	}
	return u
}

// Result is how a container ended.
type Result struct {
	// Status is the command's exit status, or 128 plus a signal. Known is false if it was never recorded.
	Status int   `json:"status"`
	Known  bool  `json:"known"`
	Usage  Usage `json:"usage"`
	// Failure is set if the command never started.
	Failure *StartError `json:"failure,omitempty"`
	// LostBytes of its output could not be written, because of LossCause.
	LostBytes int64  `json:"lost_bytes,omitempty"`
	LossCause string `json:"loss_cause,omitempty"`
}

// StartError says why a keeper could not start a command.
type StartError struct {
	Text string `json:"text"`
	// Exec is set if the fault is the program's, and not the host's.
	Exec syscall.Errno `json:"exec,omitempty"`
}

func (e *StartError) Error() string { return e.Text }

// Linger is how long the processes that a command leaves behind have to end by themselves.
// A filter, as in `exec > >(tee log)`, still holds the last output when its shell exits.
const Linger = time.Second / 2

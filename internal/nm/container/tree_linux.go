package container

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// lowestMark, in KiB, is so much memory that a program that heeds its mark sees no limit.
const lowestMark = 1 << 50

// clockTick is the unit of the times in /proc.
const clockTick = 10 * time.Millisecond

// tree is a container without cgroups. Its processes carry a mark in
// RLIMIT_RSS, which Linux does not enforce and every descendant inherits,
// even one that changes its parent, session and environment. Those that
// stay in the command's session count too, in case they set that limit themselves.
type tree struct {
	handle *Handle
	// wasOver is whether the last measurement was above the limit.
	wasOver atomic.Bool
}

// marking is held while the keeper itself carries a mark, for a child to inherit.
var marking sync.Mutex

func (t *tree) start(_ *spawner, _ *syscall.SysProcAttr, spawn func() error) error {
	marking.Lock()
	defer marking.Unlock()
	var own unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_RSS, &own); err != nil || own.Max>>10 < t.handle.Mark {
		return errors.New("without cgroups, the NodeManager must be started with `ulimit -m unlimited`")
	}
	if err := unix.Setrlimit(unix.RLIMIT_RSS, &unix.Rlimit{Cur: t.handle.Mark << 10, Max: own.Max}); err != nil {
		return err
	}
	defer func() { _ = unix.Setrlimit(unix.RLIMIT_RSS, &own) }() // a soft limit may always go back
	return spawn()
}

func (t *tree) members(host *census) []int {
	var pids []int
	for _, stat := range t.stats(host) {
		pids = append(pids, stat.PID)
	}
	return pids
}

func (t *tree) stats(host *census) []procfs.ProcStat {
	host.take(t.handle.UID != os.Geteuid())
	candidates := host.byMark[t.handle.Mark]
	// While the command holds its number, no other session can have it.
	if t.handle.PID != 0 && startTicks(t.handle.PID) == t.handle.StartTicks {
		candidates = slices.Concat(candidates, host.bySession[t.handle.PID])
		slices.Sort(candidates)
	}
	var stats []procfs.ProcStat
	for _, pid := range slices.Compact(candidates) {
		if stat, ok := statOf(pid); ok && alive(stat) && t.owns(pid) {
			stats = append(stats, stat)
		}
	}
	return stats
}

// owns keeps another account's process from posing as a member, to run up this container's use.
// A command may begin as root, and take the container's account itself.
func (t *tree) owns(pid int) bool {
	uid := sumOf(readSmall(procFile(pid, "status")), "Uid:")
	return uid == int64(t.handle.UID) || uid == 0 && os.Geteuid() == 0
}

func (t *tree) measure(host *census) Usage {
	var usage Usage
	var threads int64
	stats := t.stats(host)
	for _, stat := range stats {
		usage.CPU += time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime) * clockTick
		// Proportional sizes are slow to read, and one process shares nothing.
		usage.MemoryBytes += memoryOf(stat.PID, len(stats) > 1)
		threads += int64(stat.NumThreads)
	}
	usage.OverProcesses = t.handle.MaxProcesses > 0 && threads > t.handle.MaxProcesses
	// Between vfork and exec a child shows its parent's memory, so one reading may be double.
	over := usage.MemoryBytes > t.handle.MemoryBytes
	usage.OverMemory = t.wasOver.Swap(over) && over || usage.MemoryBytes > 2*t.handle.MemoryBytes
	return usage
}

func (*tree) final() Usage  { return Usage{} }
func (*tree) remove() error { return nil }

func memoryOf(pid int, mayShare bool) int64 {
	if mayShare {
		if kib := sumOf(readSmall(procFile(pid, "smaps_rollup")), "Pss_Anon:", "Pss_Shmem:"); kib > 0 {
			return kib << 10
		}
	}
	return sumOf(readSmall(procFile(pid, "status")), "RssAnon:", "RssShmem:") << 10
}

// census is one look at all the host's processes, taken when first needed.
type census struct {
	byMark    map[uint64][]int
	bySession map[int][]int
}

// take also reads other accounts' marks if asked to. A node's containers either all run as itself, or none does.
func (c *census) take(otherAccounts bool) {
	if c.byMark != nil {
		return
	}
	c.byMark, c.bySession = map[uint64][]int{}, map[int][]int{}
	proc, err := os.Open("/proc")
	if err != nil {
		return
	}
	defer proc.Close()
	names, _ := proc.Readdirnames(0)
	for _, name := range names {
		if name[0] > '9' {
			continue
		}
		pid, _ := strconv.Atoi(name)
		session, _ := unix.Getsid(pid)
		if session <= 0 {
			continue // it has gone, or is the kernel's or older than any container
		}
		c.bySession[session] = append(c.bySession[session], pid)
		if mark := markOf(pid, otherAccounts); mark >= lowestMark && mark < 2*lowestMark {
			c.byMark[mark] = append(c.byMark[mark], pid)
		}
	}
}

func markOf(pid int, otherAccounts bool) uint64 {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, unix.RLIMIT_RSS, nil, &limit)
	if otherAccounts && errors.Is(err, unix.EPERM) {
		// Root inside Docker lacks CAP_SYS_RESOURCE, but may read the slower file.
		_, rest, _ := strings.Cut(readSmall(procFile(pid, "limits")), "Max resident set")
		_, _ = fmt.Sscan(rest, &limit.Cur)
	}
	return limit.Cur >> 10
}

// alive is false for a zombie. A process whose first thread has exited looks like one, but has others.
func alive(stat procfs.ProcStat) bool {
	return stat.State != "Z" && stat.State != "X" || stat.NumThreads > 1
}

func statOf(pid int) (procfs.ProcStat, bool) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, false
	}
	stat, err := process.Stat()
	return stat, err == nil
}

// startTicks is 0 for a process that has gone. It is on every launch's path, where statOf is too slow.
func startTicks(pid int) uint64 {
	const index = 19 // among the fields after the program's name, which may itself hold anything
	stat := readSmall(procFile(pid, "stat"))
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= index {
		return 0
	}
	ticks, _ := strconv.ParseUint(fields[index], 10, 64)
	return ticks
}

func procFile(pid int, name string) string { return "/proc/" + strconv.Itoa(pid) + "/" + name }

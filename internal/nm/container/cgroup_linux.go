package container

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cpuPeriod is the kernel's default period for CPU quotas, in microseconds.
const cpuPeriod = 100_000

// maxPids is the highest limit on processes that the kernel takes.
const maxPids = 1 << 22

// cgroup is what the two versions share.
type cgroup struct{ *Handle }

// file names a file of the group that has the memory controller.
func (c cgroup) file(name string) string { return c.Cgroups[0] + "/" + name }

func (c cgroup) members(*census) []int {
	var pids []int
	for _, dir := range subgroups(c.Cgroups[0]) {
		pids = append(pids, pidsIn(dir)...)
	}
	return pids
}

func (c cgroup) remove() error {
	var errs []error
	for _, top := range c.Cgroups {
		if err := unix.Rmdir(top); err == nil || errors.Is(err, fs.ErrNotExist) {
			continue
		}
		for _, dir := range slices.Backward(subgroups(top)) {
			errs = append(errs, os.Remove(dir))
		}
	}
	return errors.Join(errs...)
}

// subgroups lists dir and any groups that its processes have made beneath it, parents first.
func subgroups(dir string) []string {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil || stat.Nlink <= 2 {
		return []string{dir}
	}
	dirs := []string{dir}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.IsDir() {
			dirs = append(dirs, subgroups(filepath.Join(dir, entry.Name()))...)
		}
	}
	return dirs
}

// pidsIn lists a group's processes, other than this one.
func pidsIn(dir string) []int {
	var pids []int
	for field := range strings.FieldsSeq(readSmall(dir + "/cgroup.procs")) {
		if pid, _ := strconv.Atoi(field); pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// setting is a value for one of a group's files.
type setting struct {
	path  string
	value int64
	// optional is for swap, which not every kernel accounts.
	optional bool
}

func (c cgroup) create(settings []setting) error {
	if c.Reused {
		return nil
	}
	for _, dir := range c.Cgroups {
		if err := makeGroup(dir); err != nil {
			return err
		}
	}
	if c.PidsCgroup != "" {
		settings = append(settings, setting{path: c.PidsCgroup + "/pids.max", value: min(c.MaxProcesses, maxPids)})
	}
	for _, s := range settings {
		if err := writeSmall(s.path, strconv.FormatInt(s.value, 10)); err != nil && !s.optional {
			return err
		}
	}
	return nil
}

// overProcesses reports whether the kernel has refused the container a process or thread.
func (c cgroup) overProcesses() bool {
	return c.PidsCgroup != "" && sumOf(readSmall(c.PidsCgroup+"/pids.events"), "max") > 0
}

// split divides what the group is charged for into its processes' memory, which the keys of memory.stat name, and cache.
func (c cgroup) split(usage Usage, chargedFile string, keys ...string) Usage {
	usage.MemoryBytes = sumOf(readSmall(c.file("memory.stat")), keys...)
	usage.CacheBytes = max(readNumber(c.file(chargedFile))-usage.MemoryBytes, 0)
	return usage
}

// leftOver is split for a group whose processes are gone. It spares most of them memory.stat, which is slow to read.
func (c cgroup) leftOver(usage Usage, chargedFile string, keys ...string) Usage {
	const little = 4 << 20
	if usage.CacheBytes = readNumber(c.file(chargedFile)); usage.CacheBytes > little {
		return c.split(usage, chargedFile, keys...)
	}
	return usage
}

type cgroupV2 struct{ cgroup }

func (c cgroupV2) settings(strictCPU bool) []setting {
	settings := []setting{
		{path: c.file("memory.max"), value: c.MemoryBytes},
		{path: c.file("memory.swap.max"), optional: true},
		{path: c.file("cpu.weight"), value: min(max(c.VCores, 1)*10, 10_000)},
	}
	if strictCPU {
		settings = append(settings, setting{path: c.file("cpu.max"), value: max(c.VCores, 1) * cpuPeriod})
	}
	return settings
}

func (c cgroupV2) start(s *spawner, attributes *syscall.SysProcAttr, spawn func() error) error {
	if err := c.create(c.settings(s.strictCPU)); err != nil {
		return err
	}
	dir, err := open(c.Cgroups[0], unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return &fs.PathError{Op: "open", Path: c.Cgroups[0], Err: err}
	}
	defer unix.Close(dir)
	if len(c.Hidden) > 0 && !c.Reused {
		if err := hideDevicesV2(dir, c.Hidden); err != nil {
			return err
		}
	}
	attributes.UseCgroupFD, attributes.CgroupFD = true, dir
	return spawn()
}

func (c cgroupV2) totals() Usage {
	return Usage{
		ChargedPeakBytes: readNumber(c.file("memory.peak")),
		CPU:              time.Duration(sumOf(readSmall(c.file("cpu.stat")), "usage_usec"))*time.Microsecond - c.EarlierCPU,
		OverMemory:       sumOf(readSmall(c.file("memory.events")), "oom") > 0,
		OverProcesses:    c.overProcesses(),
	}
}

func (c cgroupV2) measure(*census) Usage {
	return c.split(c.totals(), "memory.current", "anon", "shmem")
}
func (c cgroupV2) final() Usage { return c.leftOver(c.totals(), "memory.current", "anon", "shmem") }

type cgroupV1 struct{ cgroup }

func (c cgroupV1) start(s *spawner, _ *syscall.SysProcAttr, spawn func() error) error {
	name := filepath.Base(c.Cgroups[0])
	cpu := s.host.Parent.Dirs["cpu"] + "/" + name
	settings := []setting{
		{path: c.file("memory.limit_in_bytes"), value: c.MemoryBytes},
		{path: c.file("memory.memsw.limit_in_bytes"), value: c.MemoryBytes, optional: true},
	}
	if c.VCores > 1 {
		settings = append(settings, setting{path: cpu + "/cpu.shares", value: c.VCores * 1024})
	}
	if s.strictCPU {
		settings = append(settings, setting{path: cpu + "/cpu.cfs_quota_us", value: max(c.VCores, 1) * cpuPeriod})
	}
	if err := c.create(settings); err != nil {
		return err
	}
	if err := hideDevicesV1(s.host.Parent.Dirs["devices"]+"/"+name, c.Hidden); err != nil {
		return err
	}
	return c.spawnInside(s.homes, spawn)
}

// spawnInside moves this thread into the groups while it forks. The child then
// never runs outside them, and a thread that moves itself is spared the
// milliseconds that the kernel takes to move another.
func (c cgroupV1) spawnInside(homes map[string]*os.File, spawn func() error) error {
	for _, dir := range c.Cgroups {
		if err := writeSmall(dir+"/tasks", "0"); err != nil {
			return err
		}
		defer func() {
			if _, err := homes[filepath.Dir(dir)].WriteString("0"); err != nil {
				panic(fmt.Errorf("a thread is left in a container's cgroup: %w", err))
			}
		}()
	}
	return spawn()
}

func (c cgroupV1) totals() Usage {
	peak := readNumber(c.file("memory.max_usage_in_bytes"))
	// A kill can also come from the host's running out, in which case the group never met its limit.
	metLimit := peak >= c.MemoryBytes-c.MemoryBytes/16
	return Usage{
		ChargedPeakBytes: peak,
		CPU:              time.Duration(readNumber(c.Cgroups[1]+"/cpuacct.usage")) - c.EarlierCPU,
		OverMemory:       metLimit && sumOf(readSmall(c.file("memory.oom_control")), "oom_kill") > 0,
		OverProcesses:    c.overProcesses(),
	}
}

func (c cgroupV1) measure(*census) Usage {
	return c.split(c.totals(), "memory.usage_in_bytes", "total_rss", "total_shmem")
}

func (c cgroupV1) final() Usage {
	return c.leftOver(c.totals(), "memory.usage_in_bytes", "total_rss", "total_shmem")
}

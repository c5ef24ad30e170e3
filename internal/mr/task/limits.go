package task

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"heddle/internal/mr/job"
)

// A pipeline succeeds if its last command does, so an exit status does not show that all of a
// task's work was done. Whatever ends a container's process leaves its trace first: the kernel
// a count in the cgroup, and the node a notice. An attempt looks for both when its work is over.

var errStopping = errors.New("its container is being stopped")

// checkWhole fails if the attempt's container may have lost a process.
func (a *Attempt) checkWhole() error {
	if a.host.StopNotice != "" {
		if _, err := os.Lstat(a.host.StopNotice); err == nil {
			return errStopping
		}
	}
	for _, dir := range a.host.Cgroups {
		for _, limit := range []struct {
			file, event string
			explain     func() error
		}{
			{"memory.events", "oom_kill", a.outOfMemory},
			{"memory.oom_control", "oom_kill", a.outOfMemory},
			{"pids.events", "max", outOfProcesses},
		} {
			if met, err := counted(filepath.Join(dir, limit.file), limit.event); err != nil {
				return fmt.Errorf("cannot tell whether the container kept within its limits: %w", err)
			} else if met {
				return limit.explain()
			}
		}
	}
	return nil
}

// counted reports whether a cgroup's file, if it has that one, counts an event.
func counted(file, event string) (bool, error) {
	counts, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	for line := range strings.Lines(string(counts)) {
		if name, count, _ := strings.Cut(strings.TrimSpace(line), " "); name == event {
			return count != "0", nil
		}
	}
	return false, err
}

func (a *Attempt) outOfMemory() error {
	const cause = "the container ran out of memory, and one of its processes was killed"
	if a.host.Enclosed && a.Config.Master.MemoryMiB != job.Auto {
		return fmt.Errorf("%s: its limit is %d MiB.\nRaise %s", cause, a.Config.Master.MemoryMiB, job.KeyMasterMemory)
	}
	return fmt.Errorf("%s: the task has %d MiB.\nRaise mapreduce.%s.memory.mb, or --memory", cause, a.Config.Task(a.ID.Kind).Size.MemoryMiB, a.ID.Kind)
}

func outOfProcesses() error {
	return errors.New("the container reached its node's limit on processes and threads, so one could not be started")
}

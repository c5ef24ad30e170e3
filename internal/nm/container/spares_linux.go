package container

import (
	"slices"
	"sync"
	"time"
)

const (
	// spareLife is how long an empty cgroup waits for another container.
	spareLife = time.Second
	// spareBytes is the most that it may ever have been charged. The kernel's peak cannot be reset, and goes to the next container too.
	spareBytes = 4 << 20
)

// spares are the cgroups of trivial containers, kept for their application's next.
// Making and removing cgroups would otherwise be a quarter of what such containers cost.
type spares struct {
	mu   sync.Mutex
	idle []*spare
}

type spare struct {
	// last is the handle of the container that left it, and cpu what the cgroup has counted so far.
	last   Handle
	cpu    time.Duration
	expiry *time.Timer
}

// take moves h to spare cgroups that have its limits, if there are any.
func (s *spares) take(h *Handle) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, found := range slices.Backward(s.idle) {
		last := found.last
		if last.Keeper == h.Keeper && last.App == h.App && last.MemoryBytes == h.MemoryBytes && last.VCores == h.VCores &&
			last.MaxProcesses == h.MaxProcesses && slices.Equal(last.Hidden, h.Hidden) && found.expiry.Stop() {
			s.idle = slices.Delete(s.idle, i, i+1)
			h.Cgroups, h.PidsCgroup, h.Reused, h.EarlierCPU = last.Cgroups, last.PidsCgroup, true, found.cpu
			return true
		}
	}
	return false
}

// keep reports whether it has taken the cgroups of a container that ended with result.
func (s *spares) keep(h Handle, result Result) bool {
	used := result.Usage
	clean := result.Known && result.Status == 0 && result.Failure == nil && !used.OverMemory && !used.OverProcesses
	if !clean || used.ChargedPeakBytes == 0 || used.ChargedPeakBytes > spareBytes {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := &spare{last: h, cpu: h.EarlierCPU + used.CPU}
	kept.expiry = time.AfterFunc(spareLife, func() { s.drop(func(other *spare) bool { return other == kept }) })
	s.idle = append(s.idle, kept)
	return true
}

func (s *spares) drop(unwanted func(*spare) bool) {
	var dropped []Handle
	s.mu.Lock()
	s.idle = slices.DeleteFunc(s.idle, func(kept *spare) bool {
		if unwanted(kept) {
			dropped = append(dropped, kept.last)
		}
		return unwanted(kept)
	})
	s.mu.Unlock()
	for _, h := range dropped {
		_ = cgroup{&h}.remove() // the next start sweeps what is left
	}
}

package statepb

import (
	"slices"

	"heddle/api/heddlev1"
)

// maxSizes is how many sizes of container a tally tells apart.
const maxSizes = 8

// Add counts a container that used meanMemoryBytes, on average, while it ran.
func (t *Tally) Add(c *Container, meanMemoryBytes int64) {
	held, isMaster := max(0, c.FinishedAtMs-c.GrantedAtMs), c.Number == 1
	t.Containers++
	if heddlev1.IsFailure(c.ExitCode) {
		t.Failed++
	}
	t.MemoryMibMs += c.Size.GetMemoryMib() * held
	t.VcoreMs += c.Size.GetVcores() * held
	t.GpuMs += c.Size.GetNamed()["gpu"] * held
	if c.StartedAtMs != 0 {
		t.UsedMemoryMibMs += MiBTimes(meanMemoryBytes, c.FinishedAtMs-c.StartedAtMs)
	}
	t.CpuMs += c.CpuMs
	t.PeakMemoryBytes = max(t.PeakMemoryBytes, c.PeakMemoryBytes)
	if !isMaster && c.PeakMemoryBytes > 0 {
		t.addSize(c, held)
	}
	if c.ExitCode == heddlev1.ExitPreempted {
		t.addPreempted(c.Size, isMaster)
	}
}

// MiBTimes returns bytes, in MiB, times a span of time.
func MiBTimes(bytes, span int64) int64 {
	return int64(float64(bytes) / (1 << 20) * float64(max(0, span)))
}

func (t *Tally) addSize(c *Container, heldMs int64) {
	asked, peak := c.Size.GetMemoryMib(), c.PeakMemoryBytes
	if c.ExitCode == heddlev1.ExitOverMemory {
		peak = max(peak, asked<<20) // It wanted more than was measured.
	}
	i := slices.IndexFunc(t.Sizes, func(s *Tally_Size) bool { return s.MemoryMib == asked })
	if i >= 0 {
		t.Sizes[i].PeakMemoryBytes = max(t.Sizes[i].PeakMemoryBytes, peak)
		t.Sizes[i].HeldMs += heldMs
	} else if len(t.Sizes) < maxSizes {
		t.Sizes = append(t.Sizes, &Tally_Size{MemoryMib: asked, PeakMemoryBytes: peak, HeldMs: heldMs})
	}
}

func (t *Tally) addPreempted(size *Resource, isMaster bool) {
	if isMaster {
		t.PreemptedMasters++
	} else {
		t.PreemptedContainers++
	}
	// A new message, since views share the old one's map.
	sum := &Resource{MemoryMib: t.Preempted.GetMemoryMib() + size.GetMemoryMib(), Vcores: t.Preempted.GetVcores() + size.GetVcores(), Named: map[string]int64{}}
	for _, part := range []*Resource{t.Preempted, size} {
		for name, amount := range part.GetNamed() {
			sum.Named[name] += amount
		}
	}
	t.Preempted = sum
}

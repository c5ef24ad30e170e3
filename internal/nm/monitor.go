package nm

import (
	"context"
	"runtime/debug"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/container"
)

const (
	// The kernel enforces a cgroup's limits, so a steady container is measured seldom. One
	// that is new, or whose memory moves by livelyBytes, is measured often, to catch its peak.
	steadySampling = time.Second
	livelySampling = 100 * time.Millisecond
	livelyBytes    = 4 << 20
	// A process tree's limits are enforced by measuring.
	treeSampling = 250 * time.Millisecond

	idleAfter = 3 * time.Second
)

// monitor measures containers, and drops records and memory that are no longer needed.
type monitor struct {
	mode container.Mode
	// sharesProcess is set if the process is not this node's alone.
	sharesProcess bool
	rm            *rmConn
	outbox        *outbox
	roster        *roster
}

// readings are what the next measurement of a task is compared with.
type readings struct {
	last container.Usage
	// due is when the next is taken.
	due time.Time
	// cpu is its total at cpuAt, which begins the span over which its rate is taken.
	cpu        time.Duration
	cpuAt      time.Time
	millicores int64
}

func (m *monitor) run(ctx context.Context) {
	interval := livelySampling
	if m.mode == container.ProcessTree {
		interval = treeSampling
	}
	samples, tidies := time.NewTicker(interval), time.NewTicker(tidyEvery)
	defer samples.Stop()
	defer tidies.Stop()
	idle := time.NewTimer(idleAfter)
	defer idle.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case now := <-samples.C:
			m.sample(now)
			if m.roster.busy.Swap(false) {
				idle.Reset(idleAfter)
			}
		case <-idle.C:
			// The runtime would take minutes to give back what a burst of launches needed.
			if !m.sharesProcess {
				debug.FreeOSMemory()
			}
		case now := <-tidies.C:
			if m.rm.connected() {
				m.outbox.dropOldLogStatuses()
			}
			m.roster.tidy(now)
		}
	}
}

func (m *monitor) sample(now time.Time) {
	var tasks []*task
	var processes []*container.Process
	m.roster.inspect(func(_ map[ids.App]*app, running map[ids.Container]*task) {
		for _, t := range running {
			// Most containers of a burst end before they are worth measuring.
			if t.process != nil && !now.Before(t.readings.due) && now.Sub(t.changedAt) >= livelySampling {
				tasks, processes = append(tasks, t), append(processes, t.process)
			}
		}
	})
	for i, used := range container.Sample(processes) {
		t := tasks[i]
		usage := t.readings.add(used, now, m.mode != container.ProcessTree)
		m.roster.change(func() { t.usage = usage })
		switch {
		case used.OverMemory:
			m.roster.stopTask(t, &heddlev1.Exit{Code: heddlev1.ExitOverMemory})
		case used.OverProcesses:
			m.roster.stopTask(t, &heddlev1.Exit{Code: exitKilled})
		}
	}
}

func (r *readings) add(used container.Usage, now time.Time, mayRest bool) *heddlev1.Usage {
	moved := max(used.MemoryBytes-r.last.MemoryBytes, r.last.MemoryBytes-used.MemoryBytes, used.CacheBytes-r.last.CacheBytes)
	if r.last = used; mayRest && moved < livelyBytes {
		r.due = now.Add(steadySampling - livelySampling/2)
	}
	if span := now.Sub(r.cpuAt); span > steadySampling/2 {
		if !r.cpuAt.IsZero() {
			r.millicores = int64((used.CPU - r.cpu) * 1000 / span)
		}
		r.cpu, r.cpuAt = used.CPU, now
	}
	return &heddlev1.Usage{MemoryBytes: used.MemoryBytes, PeakMemoryBytes: used.PeakBytes, CpuMs: used.CPU.Milliseconds(), Millicores: r.millicores}
}

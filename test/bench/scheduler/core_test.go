package scheduler_test

import (
	"fmt"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/scheduler"
)

// cpuTime returns what the process has used, the collector included. Other load disturbs it less than it does the clock.
func cpuTime(t testing.TB) time.Duration {
	var usage syscall.Rusage
	require.NoError(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// measure times one release, ask and allocation as one operation.
func measure(b *testing.B, d *driver, batch int) {
	b.ReportAllocs()
	runtime.GC()
	b.ResetTimer()
	began := cpuTime(b)
	for granted := 0; granted < b.N; {
		granted += d.round(b, batch)
	}
	b.StopTimer()
	b.ReportMetric(float64(b.N)/(cpuTime(b)-began).Seconds(), "allocations/cpu-s")
	full, reserved := d.state()
	b.ReportMetric(full, "%full")
	b.ReportMetric(float64(reserved), "reserved")
}

func benchmark(b *testing.B, name string, batch int, build func() *workload) {
	var d *driver
	b.Run(name, func(b *testing.B) {
		if d == nil {
			d = start(b, build()).warm(b)
		}
		measure(b, d, batch)
	})
}

// dominant counts vcores too, and has preemption on.
func dominant(nodes int) *workload {
	w := mixed(nodes)
	w.settings[prefix+"resource-calculator"] = "DominantResourceCalculator"
	w.settings["yarn.resourcemanager.scheduler.monitor.enable"] = "true"
	w.settings["yarn.resourcemanager.monitor.capacity.preemption.monitoring_interval"] = "1000"
	w.settings["yarn.resourcemanager.monitor.capacity.preemption.max_ignored_over_capacity"] = "0"
	return w
}

// BenchmarkAllocate schedules after every release, and after every ten.
func BenchmarkAllocate(b *testing.B) {
	for _, kind := range []struct {
		name  string
		build func(int) *workload
	}{{"simple", simple}, {"mixed", mixed}, {"dominant", dominant}, {"defaults", defaults}} {
		for _, batch := range []int{1, 10} {
			for _, nodes := range []int{100, 10_000} {
				benchmark(b, fmt.Sprintf("%s/batch=%d/nodes=%d", kind.name, batch, nodes), batch, func() *workload { return kind.build(nodes) })
			}
		}
	}
}

// blocked adds 10,000 applications that cannot run, for four different reasons, to the dominant workload.
func blocked(nodes int) *workload {
	w := dominant(nodes)
	w.settings[prefix+"root.queues"] += ",capped,serial"
	w.settings[prefix+"root.capped.maximum-capacity"] = "0"
	w.settings[prefix+"root.serial.max-parallel-apps"] = "0"
	w.settings[prefix+"global-queue-max-application"] = "100000"
	for i := range 10_000 {
		app := workApp{w.apps[i%1000].queue, w.apps[i%1000].user, []scheduler.Ask{{Size: resource.Of(1024, 1), Count: 10}}}
		switch ask := &app.asks[0]; i % 4 {
		case 0:
			app.queue = "capped"
		case 1:
			app.queue = "serial"
		case 2:
			ask.Size[resource.GPU] = 1
		case 3:
			ask.Hosts, ask.Strict = map[string]int32{"absent": 0}, true
		}
		w.apps = append(w.apps, app)
	}
	return w
}

func BenchmarkBlockedApplications(b *testing.B) {
	benchmark(b, "none", 10, func() *workload { return dominant(10_000) })
	benchmark(b, "10000", 10, func() *workload { return blocked(10_000) })
}

func heapMiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

// BenchmarkMemory reports the live heap of the mixed workload, scaled to just over 100,000 containers.
func BenchmarkMemory(b *testing.B) {
	for b.Loop() {
		before := heapMiB()
		d := start(b, mixed(11_000)).warm(b)
		b.ReportMetric(heapMiB()-before, "MiB")
		b.ReportMetric(float64(len(d.running)), "containers")
	}
}

func TestWorkloadsKeepTheClusterNearlyFull(t *testing.T) {
	for _, w := range []*workload{simple(100), mixed(100), dominant(100), defaults(100), blocked(100)} {
		d := start(t, w).warm(t)
		require.NoError(t, d.Check())
		full, _ := d.state()
		require.Greater(t, full, 90.0)
	}
}

// BenchmarkPause reports the CPU time of the longest single calls on a full cluster of 10,000 nodes.
func BenchmarkPause(b *testing.B) {
	timed := func(name string, call func()) {
		began := cpuTime(b)
		call()
		b.ReportMetric((cpuTime(b)-began).Seconds()*1000, name+"-ms")
	}
	for b.Loop() {
		w := blocked(10_000)
		d := start(b, w).warm(b)
		runtime.GC()
		timed("views", func() { d.Queues(); d.WaitCounts(d.now) })
		timed("why", func() { d.Why(d.now, d.running[0].App) })

		// A new queue is guaranteed half of the cluster, and asks for it.
		w.settings[prefix+"root.queues"] += ",late"
		w.settings[prefix+"root.late.capacity"] = "50"
		for i := range 5 {
			w.settings[fmt.Sprint(prefix, "root.root_", i, ".capacity")] = "10"
		}
		cfg, _, err := queues.Parse("workload.xml", w.xml())
		require.NoError(b, err)
		timed("plan", func() { _, err = d.Plan(d.now, cfg) })
		require.NoError(b, err)
		timed("apply", func() { require.NoError(b, d.Reconfigure(d.now, cfg)) })
		late, err := d.Admit(d.now, scheduler.AppSpec{Queue: "late"})
		require.NoError(b, err)
		require.NoError(b, d.Ask(d.now, late, scheduler.Ask{Size: resource.Of(4096, 1), Count: 50_000}))
		var longest time.Duration
		for ; !d.now.IsZero(); d.now = d.NextDeadline() {
			began := cpuTime(b)
			for _, p := range d.Schedule(d.now).Evicted {
				d.Release(d.now, p.Victim)
			}
			d.Schedule(d.now)
			longest = max(longest, cpuTime(b)-began)
		}
		b.ReportMetric(longest.Seconds()*1000, "preempt-ms")
		b.ReportMetric(float64(late.Allocated()[resource.Memory])/(32*1024*100), "%regained")
	}
}

package nm

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/nm/dirs"
)

const metricPrefix = "heddle_nm_"

// metrics count events. Gauges are read from the node's state at each scrape.
type metrics struct {
	registry      *prometheus.Registry
	launched      prometheus.Counter
	endings       *prometheus.CounterVec
	launchSeconds prometheus.Histogram
}

func newMetrics(a *Agent) *metrics {
	m := &metrics{registry: prometheus.NewRegistry()}
	m.registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		prometheus.CollectorFunc(func(out chan<- prometheus.Metric) { collectGauges(a, out) }))
	add := promauto.With(prometheus.WrapRegistererWithPrefix(metricPrefix, m.registry))
	m.launched = add.NewCounter(prometheus.CounterOpts{Name: "containers_launched_total", Help: "Containers accepted for launch."})
	m.endings = add.NewCounterVec(prometheus.CounterOpts{Name: "containers_ended_total", Help: "Containers that ended."}, []string{"result"})
	for _, result := range []string{"succeeded", "failed", "killed", "over_memory"} {
		m.endings.WithLabelValues(result)
	}
	m.launchSeconds = add.NewHistogram(prometheus.HistogramOpts{
		Name: "container_launch_seconds", Help: "Time from a launch request to the start of its process, with fetching files.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 9),
	})
	add.NewCounterFunc(prometheus.CounterOpts{Name: "cache_hits_total", Help: "Shipped files found in the cache."},
		func() float64 { return float64(a.disks.cache.Hits.Load()) })
	add.NewCounterFunc(prometheus.CounterOpts{Name: "cache_misses_total", Help: "Shipped files fetched."},
		func() float64 { return float64(a.disks.cache.Misses.Load()) })
	for result, failed := range map[string]bool{"succeeded": false, "failed": true} {
		add.NewCounterFunc(prometheus.CounterOpts{
			Name: "log_uploads_total", Help: "Uploads of aggregated logs.", ConstLabels: prometheus.Labels{"result": result},
		}, func() float64 { return float64(a.logs.Uploads(failed)) })
	}
	return m
}

func (m *metrics) ended(exit *heddlev1.Exit) {
	result := "killed"
	switch {
	case exit.Code == 0:
		result = "succeeded"
	case exit.Code == heddlev1.ExitOverMemory:
		result = "over_memory"
	case exit.Code > 0 || exit.Code == heddlev1.ExitInvalid:
		result = "failed"
	}
	m.endings.WithLabelValues(result).Inc()
}

func collectGauges(a *Agent, out chan<- prometheus.Metric) {
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(metricPrefix+name, help, nil, labels), prometheus.GaugeValue, value)
	}
	var memory, vcores, realMemory, millicores int64
	var containers, apps int
	a.roster.inspect(func(hosted map[ids.App]*app, running map[ids.Container]*task) {
		containers, apps = len(running), len(hosted)
		for _, t := range running {
			memory, vcores = memory+t.Claims.Size.GetMemoryMib()<<20, vcores+t.Claims.Size.GetVcores()
			realMemory, millicores = realMemory+t.usage.GetMemoryBytes(), millicores+t.usage.GetMillicores()
		}
	})
	gauge("containers_running", "Containers on the node.", float64(containers), nil)
	gauge("apps", "Applications with files on the node.", float64(apps), nil)
	gauge("total_memory_bytes", "Memory that the node offers.", float64(a.info.Capacity.MemoryMib<<20), nil)
	gauge("total_vcores", "Vcores that the node offers.", float64(a.config.VCores), nil)
	gauge("allocated_memory_bytes", "Memory that running containers asked for.", float64(memory), nil)
	gauge("allocated_vcores", "Vcores that running containers asked for.", float64(vcores), nil)
	gauge("used_memory_bytes", "Memory that containers really use.", float64(realMemory), nil)
	gauge("used_cpu_cores", "Cores that containers really use.", float64(millicores)/1000, nil)
	gauge("cache_bytes", "Size of the cache of shipped files.", float64(a.disks.cache.Bytes()), nil)
	gauge("connected", "1 while registered with a ResourceManager.", oneIf(a.rm.connected()), nil)
	gauge("healthy", "1 unless a disk, the health script or failing launches keep the node out of use.", oneIf(a.health.report() == ""), nil)
	gauge("info", "The build, and how limits are enforced.", 1, prometheus.Labels{"version": a.info.Version, "enforcement": a.info.Enforcement})
	for _, local := range a.disks.local {
		free, _, _ := dirs.Space(local.apps)
		gauge("local_dir_free_bytes", "Free space of a local directory.", float64(free.Bytes), prometheus.Labels{"dir": local.dir})
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

package rm

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// metrics measures the server itself. Figures about the cluster come from the read model, in package web.
type metrics struct {
	scheduling, launch, commit prometheus.Histogram
	commitFailures, damaged    prometheus.Counter
	audits                     prometheus.Counter
	ledgerProblems             prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	histogram := func(name, help string, shortest float64, more ...float64) prometheus.Histogram {
		buckets := slices.Sorted(slices.Values(append(prometheus.ExponentialBuckets(shortest, 3, 12), more...)))
		return factory.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	counter := func(name, help string) prometheus.Counter {
		return factory.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	}
	return &metrics{
		scheduling:     histogram("heddle_scheduling_duration_seconds", "Time to apply one batch of events and schedule.", 10e-6, 20e-3),
		launch:         histogram("heddle_container_launch_duration_seconds", "Time from a grant until its node reports the launch.", 500e-6),
		commit:         histogram("heddle_store_commit_duration_seconds", "Time to make one group of records durable.", 100e-6),
		commitFailures: counter("heddle_store_commit_failures_total", "Writes to the state store that failed."),
		damaged:        counter("heddle_store_damaged_records_total", "Records that were set aside at start-up."),
		audits:         counter("heddle_ledger_audits_total", "Completed audits of all the ledgers."),
		ledgerProblems: factory.NewGauge(prometheus.GaugeOpts{Name: "heddle_ledger_problems", Help: "Disagreements that the audit of the ledgers has found. Any is a bug."}),
	}
}

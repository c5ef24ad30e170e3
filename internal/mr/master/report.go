package master

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
)

const (
	// The latest attempts are listed, up to these limits, which keep a report within one message.
	maxReportedAttempts = 20_000
	maxReportedText     = 4 << 20
)

func (m *master) showProgress() {
	var partly [2]float64
	var fetching int
	var outage bool
	for _, c := range m.containers {
		if a := c.attempt; a != nil && a == a.task.running[0] {
			outage = outage || a.outage != ""
			partly[c.kind] += a.progress
			if c.kind == job.Reduce && a.Shuffled.IsZero() {
				fetching++
			}
		}
	}
	var fraction, phases float64
	var words []string
	for kind, p := range m.phases {
		if len(p.tasks) > 0 {
			fraction, phases = fraction+(float64(p.done)+partly[kind])/float64(len(p.tasks)), phases+1
			words = append(words, fmt.Sprintf("%ss %d/%d", job.Kind(kind), p.done, len(p.tasks)))
		}
	}
	message := strings.Join(words, ", ")
	switch {
	case outage || m.pausedByOutage():
		message += " waiting for the storage"
	case m.plan.Reduces > 0 && !m.phases[job.Map].finished() && !m.last().finished():
		message += " waiting for maps"
	case fetching > 0:
		message += " fetching"
	}
	if failures := m.jobCount("NUM_FAILED_MAPS") + m.jobCount("NUM_FAILED_REDUCES"); failures > 0 {
		message += fmt.Sprintf(", failed attempts %d", failures)
	}
	m.progress = &heddlev1.Progress{Fraction: float32(fraction / max(phases, 1)), Message: message}
	m.audience.SetProgress(m.progress.Fraction, message)
}

func (m *master) jobCount(name string) int64 {
	return m.tally[job.Counter{Group: job.GroupJob, Name: name}]
}

// publishLive sends reports in the background, until the function that it returns is called.
func (m *master) publishLive(ctx context.Context, reports <-chan *heddlev1.JobReport) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var publisher sync.WaitGroup
	publisher.Go(func() {
		for {
			select {
			case report := <-reports:
				_ = m.audience.PublishJobReport(ctx, report) // another follows
			case <-ctx.Done():
				return
			}
		}
	})
	return func() {
		cancel()
		publisher.Wait()
	}
}

// offerReport publishes every second, and less often as the job grows.
func (m *master) offerReport(reports chan<- *heddlev1.JobReport) {
	if m.now.After(m.nextReport) && len(reports) == 0 {
		reports <- m.report()
		m.nextReport = m.now.Add(time.Second + time.Duration(len(m.attempts))*time.Millisecond/2)
	}
}

// publish sends the last report, by which a later attempt knows committed output for
// this job's. So an attempt that is over or stopped before that must leave the output alone.
func (m *master) publish(ctx context.Context) error {
	m.showProgress()
	m.final = m.report()
	m.final.FinishedAtMs = time.Now().UnixMilli()
	m.final.Findings = m.findings()
	err := m.audience.PublishJobReport(ctx, m.final)
	if err == nil {
		return nil
	}
	m.log.Warnf("Cannot publish the job's report: %v", err)
	if code := status.Code(err); code == codes.NotFound || code == codes.Unavailable || ctx.Err() != nil {
		return errInterrupted
	}
	return nil
}

func milliseconds(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixMilli()
}

// printable makes text fit for a protobuf string.
func printable(text string) string { return strings.ToValidUTF8(text, "\ufffd") }

func (m *master) report() *heddlev1.JobReport {
	slowstart, _ := m.config.Slowstart.Float64()
	report := &heddlev1.JobReport{
		Maps: int32(m.plan.Maps), Reduces: int32(m.plan.Reduces), Uber: m.plan.Uber,
		MapsDone: int32(m.phases[job.Map].done), ReducesDone: int32(m.phases[job.Reduce].done),
		Slowstart: slowstart, SlowstartMaps: int32(m.policy.needed), SlowstartAtMs: milliseconds(m.slowstartAt),
		StartedAtMs: milliseconds(m.started), Counters: m.counters(),
	}
	if report.SlowstartReason = m.slowstartReason(); report.SlowstartReason != "" {
		report.Slowstart = math.Round(100*float64(m.policy.needed)/float64(max(m.plan.Maps, 1))) / 100
	}
	if m.last().finished() {
		report.MapsDone = report.Maps // also those whose output was lost after it had been used
	}
	text := 0
	for _, a := range slices.Backward(m.attempts) {
		if len(report.Attempts) == maxReportedAttempts || text > maxReportedText {
			break
		}
		described := m.describe(a)
		text += len(described.Input) + len(described.Diagnostics)
		report.Attempts = append(report.Attempts, described)
	}
	slices.Reverse(report.Attempts)
	return report
}

func (m *master) counters() []*heddlev1.Counter {
	total := maps.Clone(m.tally)
	for _, p := range m.phases {
		for _, t := range p.tasks {
			if t.winner != nil {
				for counter, value := range t.winner.counts.all() {
					total.Count(counter, value)
				}
			}
		}
	}
	order := []string{job.GroupFileSystem, job.GroupTask, job.GroupJob}
	var counters []*heddlev1.Counter
	for counter, value := range total {
		counters = append(counters, &heddlev1.Counter{Group: printable(counter.Group), Name: printable(counter.Name), Value: value})
	}
	slices.SortFunc(counters, func(a, b *heddlev1.Counter) int {
		return cmp.Or(slices.Index(order, b.Group)-slices.Index(order, a.Group), cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name))
	})
	return counters
}

func (m *master) describe(a *attempt) *heddlev1.TaskAttempt {
	counts := a.counts.builtIn()
	described := &heddlev1.TaskAttempt{
		Id: m.name(a), Reduce: a.ID.Kind == job.Reduce, Task: int32(a.ID.Task), State: a.outcome,
		ContainerId: a.Container, NodeId: a.Node, Speculative: a.Speculative, Progress: float32(a.progress),
		StartedAtMs: milliseconds(a.Started), ShuffledAtMs: milliseconds(a.Shuffled), FinishedAtMs: milliseconds(a.Finished),
		Diagnostics:   printable(cmp.Or(a.Result.Failure, a.outage, a.message)),
		InputBytes:    counts[job.Counter{Group: job.GroupFileSystem, Name: "BYTES_READ"}] + counts.Task("REDUCE_SHUFFLE_BYTES"),
		InputRecords:  counts.Task("MAP_INPUT_RECORDS") + counts.Task("REDUCE_INPUT_RECORDS"),
		OutputBytes:   counts[job.Counter{Group: job.GroupFileSystem, Name: "BYTES_WRITTEN"}] + counts.Task("MAP_OUTPUT_BYTES"),
		OutputRecords: counts.Task("MAP_OUTPUT_RECORDS") + counts.Task("REDUCE_OUTPUT_RECORDS"),
		Spills:        int32(counts.Task("SPILLS")),
		SpilledBytes:  counts.Task("MAP_OUTPUT_MATERIALIZED_BYTES") + counts.Task("REDUCE_SPILLED_BYTES"),
		ShuffleBytes:  counts.Task("REDUCE_SHUFFLE_BYTES"),
	}
	if a.ID.Kind == job.Map {
		described.Input = printable(a.task.split.String())
	}
	return described
}

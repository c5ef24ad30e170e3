package view

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/history"
	"heddle/internal/ids"
)

const (
	usageSteps    = 120
	overAsksShown = 10
	usageRows     = 1000
	maxUsageRows  = 100_000
)

// Usage adds up what applications held and used, from the history and those still running.
func (m *Model) Usage(ctx context.Context, req *heddlev1.UsageRequest) (*heddlev1.UsageReport, error) {
	now := time.Now().UnixMilli()
	since := min(max(req.SinceAtMs, m.opts.History.CutoffMs()), now-1)
	f, err := m.newFilter(&heddlev1.ListAppsRequest{User: req.User, Queue: req.Queue, SinceAtMs: since})
	if err != nil {
		return nil, err
	}
	r := &usageSum{
		by: req.By, sinceMs: since, untilMs: now, groups: map[string]*usageRow{},
		rows:     largest[usageRow]{limit: min(cmp.Or(int(max(0, req.Limit)), usageRows), maxUsageRows), size: func(r *usageRow) float64 { return r.memory }},
		overAsks: largest[overAsk]{limit: overAsksShown, size: func(o *overAsk) float64 { return float64(o.SavedMiBSeconds) }},
	}
	counted := map[ids.App]bool{}
	m.lock()
	for _, a := range m.apps {
		if summary := history.SummaryOf(a.id, a.info); f.selects(&summary) {
			summary.Use, counted[a.id] = a.use(now), true
			r.add(&summary)
		}
	}
	m.mu.Unlock()
	err = m.opts.History.Scan(ctx, ids.App{}, since, func(s *history.Summary) bool {
		if f.selects(s) && !counted[s.ID] {
			r.add(s)
		}
		return true
	})
	return r.report(), err
}

// amounts are in MiB-seconds and seconds.
type amounts struct{ memory, usedMemory, vcores, cpu, gpus float64 }

func (a *amounts) add(b *amounts, share float64) {
	a.memory += b.memory * share
	a.usedMemory += b.usedMemory * share
	a.vcores += b.vcores * share
	a.cpu += b.cpu * share
	a.gpus += b.gpus * share
}

type overAsk struct {
	history.OverAsk
	app        ids.App
	name, user string
}

type usageRow struct {
	// name is that of the group, or of the application if app is set.
	name string
	app  ids.App
	apps int64
	amounts
	worst overAsk
}

func (r *usageRow) add(other *usageRow) {
	r.apps += other.apps
	r.amounts.add(&other.amounts, 1)
	if other.worst.SavedMiBSeconds > r.worst.SavedMiBSeconds {
		r.worst = other.worst
	}
}

type usageSum struct {
	by               heddlev1.UsageRequest_By
	sinceMs, untilMs int64
	total            usageRow
	groups           map[string]*usageRow
	rows             largest[usageRow]
	overAsks         largest[overAsk]
	steps            [usageSteps]amounts
	// one is the application at hand.
	one usageRow
}

func (r *usageSum) add(s *history.Summary) {
	end := max(min(cmp.Or(s.FinishedAtMs, r.untilMs), r.untilMs), r.sinceMs)
	start, share := min(max(s.SubmittedAtMs, r.sinceMs), end), 1.0
	if s.SubmittedAtMs < start {
		share = float64(end-start) / float64(end-s.SubmittedAtMs)
	}
	one := &r.one
	*one = usageRow{name: s.Name, app: s.ID, apps: 1, worst: overAsk{s.OverAsk, s.ID, s.Name, s.User}}
	one.amounts.add(&amounts{
		float64(s.MemoryMiBSeconds), float64(s.UsedMemoryMiBSeconds), float64(s.VCoreMs) / 1000, float64(s.CPUMs) / 1000, float64(s.GPUMs) / 1000,
	}, share)
	r.total.add(one)
	r.spread(&one.amounts, start, end)
	if s.OverAsk.SavedMiBSeconds > 0 {
		r.overAsks.offer(&one.worst)
	}
	switch r.by {
	case heddlev1.UsageRequest_APP:
		r.rows.offer(one)
	case heddlev1.UsageRequest_QUEUE:
		r.group(s.Queue).add(one)
	default:
		r.group(s.User).add(one)
	}
}

func (r *usageSum) group(name string) *usageRow {
	row := r.groups[name]
	if row == nil {
		row = &usageRow{name: name}
		r.groups[name] = row
	}
	return row
}

// spread shares an application's amounts evenly among the steps from start to end.
func (r *usageSum) spread(a *amounts, startMs, endMs int64) {
	perMs := usageSteps / float64(r.untilMs-r.sinceMs)
	from, to := float64(startMs-r.sinceMs)*perMs, float64(endMs-r.sinceMs)*perMs
	first, last := min(int(from), usageSteps-1), min(int(to), usageSteps-1)
	if first == last {
		r.steps[first].add(a, 1)
		return
	}
	for i := first; i <= last; i++ {
		r.steps[i].add(a, (min(to, float64(i+1))-max(from, float64(i)))/(to-from))
	}
}

func (r *usageSum) report() *heddlev1.UsageReport {
	for _, name := range slices.Sorted(maps.Keys(r.groups)) {
		r.rows.offer(r.groups[name])
	}
	report := &heddlev1.UsageReport{Total: r.total.proto(), SinceAtMs: r.sinceMs, UntilAtMs: r.untilMs}
	for _, row := range r.rows.sorted() {
		report.Rows = append(report.Rows, row.proto())
	}
	report.RowsLeftOut = r.rows.offered - int64(len(report.Rows))
	worst := r.overAsks.sorted()
	for _, o := range worst {
		// Beside the worst, one that would save a hundredth as much is only noise.
		if 100*o.SavedMiBSeconds >= worst[0].SavedMiBSeconds {
			report.OverAsks = append(report.OverAsks, o.proto())
		}
	}
	stepMs := float64(r.untilMs-r.sinceMs) / usageSteps
	for i, step := range r.steps {
		perSecond := 1000 / stepMs
		report.Steps = append(report.Steps, &heddlev1.UsageStep{
			AtMs:      r.sinceMs + int64(float64(i)*stepMs),
			MemoryMib: step.memory * perSecond, UsedMemoryMib: step.usedMemory * perSecond, Vcores: step.vcores * perSecond, UsedCores: step.cpu * perSecond,
		})
	}
	return report
}

func (r *usageRow) proto() *heddlev1.UsageRow {
	row := &heddlev1.UsageRow{
		Name: r.name, Apps: r.apps, OverAsk: r.worst.proto(),
		MemoryMibSeconds: int64(r.memory), UsedMemoryMibSeconds: int64(r.usedMemory),
		VcoreSeconds: int64(r.vcores), CpuSeconds: int64(r.cpu), GpuSeconds: int64(r.gpus),
	}
	if r.app != (ids.App{}) {
		row.Name, row.AppName = r.app.String(), r.name
	}
	return row
}

func (o *overAsk) proto() *heddlev1.OverAsk {
	if o.SavedMiBSeconds == 0 {
		return nil
	}
	return &heddlev1.OverAsk{
		AppId: o.app.String(), AppName: o.name, User: o.user,
		AskedMib: o.AskedMiB, PeakMib: o.PeakMiB, SuggestedMib: o.SuggestedMiB, SavedMibSeconds: o.SavedMiBSeconds,
	}
}

// largest keeps the largest of many items, in memory for twice its limit.
type largest[T any] struct {
	limit   int
	size    func(*T) float64
	offered int64
	kept    []*T
	// least is what an item must pass to have a chance, once some have been dropped.
	least *T
}

func (l *largest[T]) offer(item *T) {
	if l.offered++; l.least != nil && l.size(item) <= l.size(l.least) {
		return
	}
	if l.kept = append(l.kept, new(*item)); len(l.kept) == 2*l.limit {
		l.kept = l.sorted()
		l.least = l.kept[l.limit-1]
	}
}

func (l *largest[T]) sorted() []*T {
	slices.SortStableFunc(l.kept, func(a, b *T) int { return cmp.Compare(l.size(b), l.size(a)) })
	return l.kept[:min(len(l.kept), l.limit)]
}

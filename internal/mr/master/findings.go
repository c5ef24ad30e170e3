package master

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"heddle/internal/english"
	"heddle/internal/mr/job"
)

const (
	// A task is skewed when it has this many times the mean of the others.
	skewFactor     = 3
	minSkewRecords = 1000
	// minNotableTime is the least loss of time that is worth a remark.
	minNotableTime = time.Second
)

// findings returns remarks for the end-of-job summary.
func (m *master) findings() []string {
	findings := append(slices.Clone(m.plan.Notes), m.mapSkew(), m.reduceSkew(), m.idleReducers())
	for kind, p := range m.phases {
		if p.skipped > 0 {
			findings = append(findings, fmt.Sprintf("The output is incomplete: %s failed, which mapreduce.%s.failures.maxpercent allows.",
				english.Count(p.skipped, job.Kind(kind).String()), job.Kind(kind)))
		}
	}
	if len(m.attempts) > maxReportedAttempts {
		findings = append(findings, fmt.Sprintf("Only the latest of the job's %d attempts are listed.", len(m.attempts)))
	}
	return slices.DeleteFunc(findings, func(finding string) bool { return finding == "" })
}

func (p *phase) winners() (winners []*attempt) {
	for _, t := range p.tasks {
		if t.winner != nil {
			winners = append(winners, t.winner)
		}
	}
	return winners
}

// outlier returns the attempt whose measure dwarfs the others', if there is one, with its measure and their mean.
func outlier(attempts []*attempt, measure func(*attempt) int64, least int64) (worst *attempt, most, mean int64) {
	if len(attempts) < 2 {
		return nil, 0, 0
	}
	worst = slices.MaxFunc(attempts, func(a, b *attempt) int { return cmp.Compare(measure(a), measure(b)) })
	var total int64
	for _, a := range attempts {
		total += measure(a)
	}
	most = measure(worst)
	if mean = (total - most) / int64(len(attempts)-1); most < skewFactor*mean || most-mean < least {
		return nil, 0, 0
	}
	return worst, most, mean
}

func (m *master) mapSkew() string {
	runTime := func(a *attempt) int64 { return int64(a.Finished.Sub(a.Started)) }
	worst, most, mean := outlier(m.phases[job.Map].winners(), runTime, int64(2*minNotableTime))
	if worst == nil {
		return ""
	}
	return printable(fmt.Sprintf("Skew: map %d (%s) took %s, and the others %s on average.",
		worst.ID.Task, worst.task.split, english.Duration(time.Duration(most)), english.Duration(time.Duration(mean))))
}

func (m *master) reduceSkew() string {
	records := func(a *attempt) int64 { return a.counts.builtIn().Task("REDUCE_INPUT_RECORDS") }
	worst, most, mean := outlier(m.phases[job.Reduce].winners(), records, minSkewRecords)
	if worst == nil {
		return ""
	}
	return fmt.Sprintf("Skew: reduce %d got %d records under %s, and the others %d on average. A combiner or another partitioner may help.",
		worst.ID.Task, most, english.Count(worst.counts.builtIn().Task("REDUCE_INPUT_GROUPS"), "key"), mean)
}

// idleReducers remarks on reducers that spent most of their time waiting for maps.
func (m *master) idleReducers() string {
	var count int
	var total time.Duration
	for _, a := range m.phases[job.Reduce].winners() {
		waited := m.mapsDoneAt.Sub(a.Started)
		if waited >= minNotableTime && waited > a.Finished.Sub(m.mapsDoneAt) && a.container != nil {
			count, total = count+1, total+waited
		}
	}
	if count == 0 || m.config.AutoSlowstart {
		return ""
	}
	return fmt.Sprintf("%s sat waiting for maps, for %s on average. --slowstart auto would leave that room to others.",
		english.Count(count, "reducer"), english.Duration(total/time.Duration(count)))
}

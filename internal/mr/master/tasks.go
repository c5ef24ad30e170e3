package master

import (
	"cmp"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
)

// task is one map or reduce.
type task struct {
	kind   job.Kind
	number int
	split  job.Split
	// tries numbers the next attempt.
	tries int
	setbacks
	running []*attempt
	// winner is the last attempt that succeeded. It stays when its output is lost.
	winner *attempt
	done   bool
	// line is the one in which it waits for a container, if any.
	line *line
}

// record is what is kept of an attempt. Its exported fields are stored in the journal.
type record struct {
	ID                          job.AttemptID
	Container, Node             string
	Started, Shuffled, Finished time.Time
	Result                      job.Result
	Speculative                 bool
	// counts takes the place of Result.Counters, except in the journal.
	counts counts
}

type outcome = heddlev1.TaskAttempt_State

const (
	succeeded = heddlev1.TaskAttempt_SUCCEEDED
	failed    = heddlev1.TaskAttempt_FAILED
	killed    = heddlev1.TaskAttempt_KILLED
)

type attempt struct {
	record
	task      *task
	container *container
	outcome   outcome
	progress  float64
	// message is its own word on what it is doing, and outage the storage error that holds it up.
	message, outage string
	heard           time.Time
	// complaints counts reducers' failures to fetch its output.
	complaints int
}

// line is a queue from which a task may leave at any time: by no longer pointing to it.
type line struct {
	tasks []*task
	size  int
}

// firstOf drops the tasks that have left l from the front of tasks, and returns the first that remains.
func (l *line) firstOf(tasks *[]*task) *task {
	for ; len(*tasks) > 0; *tasks = (*tasks)[1:] {
		if t := (*tasks)[0]; t.line == l {
			return t
		}
	}
	return nil
}

func (l *line) first() *task { return l.firstOf(&l.tasks) }

// phase holds the tasks of one kind.
type phase struct {
	config *job.TaskConfig
	tasks  []*task
	// fresh tasks have never run, retries have, paused ones will be retries, and copies are running slowly.
	fresh, retries, paused, copies line
	// local holds the fresh tasks by the hosts that have their data, and localCounts how many still wait.
	local         map[string][]*task
	localCounts   map[string]int32
	done, skipped int
	// doneTime sums the run times of timed successes.
	doneTime time.Duration
	timed    int
}

func newPhase(kind job.Kind, config *job.TaskConfig, splits []job.Split, firstTry int) *phase {
	p := &phase{config: config, local: map[string][]*task{}, localCounts: map[string]int32{}}
	for number, split := range splits {
		p.tasks = append(p.tasks, &task{kind: kind, number: number, split: split, tries: firstTry})
	}
	largestFirst := slices.Clone(p.tasks)
	slices.SortStableFunc(largestFirst, func(a, b *task) int { return cmp.Compare(b.split.Weight(), a.split.Weight()) })
	for _, t := range largestFirst {
		p.enqueue(t, &p.fresh)
		for _, host := range t.split.Hosts {
			p.local[host] = append(p.local[host], t)
			p.localCounts[host]++
		}
	}
	return p
}

func (p *phase) enqueue(t *task, l *line) {
	p.dequeue(t)
	t.line, l.tasks = l, append(l.tasks, t)
	l.size++
}

func (p *phase) dequeue(t *task) {
	if t.line == nil {
		return
	}
	if t.line == &p.fresh {
		for _, host := range t.split.Hosts {
			if p.localCounts[host]--; p.localCounts[host] == 0 {
				delete(p.localCounts, host)
			}
		}
	}
	t.line.size--
	t.line = nil
}

// waiting counts the tasks that have no attempt and need one.
func (p *phase) waiting() int { return p.fresh.size + p.retries.size }

func (p *phase) finished() bool { return p.done == len(p.tasks) }

// next returns the task for a container on host. One that has run a task
// already takes only a fresh one that would not be better off elsewhere.
func (p *phase) next(host string, reused bool) *task {
	if t := p.retries.first(); t != nil && !reused {
		return t
	}
	if nearby := p.local[host]; nearby != nil {
		t := p.fresh.firstOf(&nearby)
		if p.local[host] = nearby; t != nil {
			return t
		}
	}
	if t := p.fresh.first(); t != nil && (!reused || len(t.split.Hosts) == 0) {
		return t
	}
	if reused {
		return nil
	}
	return p.copies.first()
}

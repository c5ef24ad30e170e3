package master

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"heddle/internal/english"
	"heddle/internal/mr/job"
)

// What is kept of a failure's reason: this much for the latest failures, and its start for the others.
const (
	maxDiagnostics   = 6 << 10
	maxExplained     = 500
	briefDiagnostics = 200
)

func (m *master) name(a *attempt) string { return a.ID.Name(m.plan.AppID) }

func (m *master) count(name string, n int64) {
	m.tally[job.Counter{Group: job.GroupJob, Name: name}] += n
}

// plural returns MAPS or REDUCES.
func plural(kind job.Kind) string { return strings.ToUpper(kind.String()) + "S" }

// begin makes a task's next attempt, in c.
func (m *master) begin(t *task, c *container) *attempt {
	a := &attempt{task: t, container: c, heard: m.now, record: record{
		ID:        job.AttemptID{Kind: t.kind, Task: t.number, Number: t.tries},
		Container: cmp.Or(m.enclosing, c.id), Node: c.node, Started: m.now, Speculative: len(t.running) > 0,
	}}
	m.phases[t.kind].dequeue(t)
	t.tries, t.running, m.attempts = t.tries+1, append(t.running, a), append(m.attempts, a)
	c.attempt, c.state, c.used = a, busy, true
	m.count("TOTAL_LAUNCHED_"+plural(t.kind), 1)
	switch {
	case m.plan.Uber:
		m.count("TOTAL_LAUNCHED_UBERTASKS", 1)
		m.count("NUM_UBER_SUB"+plural(t.kind), 1)
	case slices.Contains(t.split.Hosts, hostOf(c.node)):
		m.count("DATA_LOCAL_MAPS", 1)
	case t.kind == job.Map:
		m.count("OTHER_LOCAL_MAPS", 1)
	}
	return a
}

func (m *master) start(t *task, c *container) {
	a := m.begin(t, c)
	m.log.Infof("%s started in %s on %s", m.name(a), a.Container, c.node)
	c.link.send(job.Order{Task: &job.Assignment{ID: a.ID, Split: t.split}})
	if t.kind == job.Reduce {
		c.link.send(job.Order{Outputs: slices.Clip(m.mapOutputs)})
	}
}

func (m *master) heard(a *attempt, status *job.Status) {
	a.heard, a.progress = m.now, max(a.progress, status.Progress)
	if status.Message != "" {
		a.message = status.Message
	}
	a.outage = status.Outage
	if status.Shuffled {
		a.Shuffled = m.now
	}
	for _, failure := range status.Unreadable {
		m.complain(failure)
	}
	switch result := status.Result; {
	case result == nil:
	case result.Failure == "":
		a.Result.Files, a.counts = result.Files, m.counterNames.pack(result.Counters)
		if a.ID.Kind == job.Map {
			m.gauges.outputBytes += result.Counters.Task("MAP_OUTPUT_MATERIALIZED_BYTES")
			m.gauges.sized++
		}
		m.end(a, succeeded, "")
	default:
		// Its worker is done, and need not be stopped.
		m.dismiss(a.container)
		switch {
		case result.Blameless:
			m.end(a, killed, result.Failure)
		case result.Outage:
			m.end(a, m.metOutage(a), result.Failure)
		default:
			m.end(a, failed, result.Failure)
		}
	}
}

// end records how a running attempt ended, and decides what follows for its task.
func (m *master) end(a *attempt, how outcome, reason string) {
	t, c := a.task, a.container
	a.Finished, c.attempt = m.now, nil
	t.running = slices.DeleteFunc(t.running, func(other *attempt) bool { return other == a })
	elapsed, size := m.now.Sub(a.Started).Milliseconds(), m.phases[t.kind].config.Size
	m.count("MILLIS_"+plural(t.kind), elapsed)
	m.count("MB_MILLIS_"+plural(t.kind), elapsed*size.MemoryMiB)
	m.count("VCORES_MILLIS_"+plural(t.kind), elapsed*size.Vcores)
	if how == succeeded {
		c.state, t.outages = idle, 0
		m.log.Infof("%s succeeded", m.name(a))
		p := m.phases[t.kind]
		p.doneTime, p.timed = p.doneTime+m.workTime(a), p.timed+1
		m.output.journal.add(a.record)
		m.win(a)
		return
	}
	c.cutShort = c.state != leaving
	if how == failed {
		m.blame(a.Node)
	}
	m.retry(a, how, reason)
}

// win makes a the one attempt of its task that counts.
func (m *master) win(a *attempt) {
	a.outcome, a.progress, a.task.winner = succeeded, 1, a
	if m.counterNames.own > m.config.MaxCounters {
		m.fail(fmt.Errorf("the job has more than %d counters: raise mapreduce.job.counters.max", m.config.MaxCounters))
	}
	m.settle(a.task, m.name(a)+" finished first")
	if a.ID.Kind == job.Map && m.plan.Reduces > 0 {
		name := m.name(a)
		m.served[name] = a
		m.announce(job.MapOutput{Map: a.ID.Task, Attempt: name, Node: a.Node})
	}
}

// settle marks a task as needing no more attempts, and kills those that run.
func (m *master) settle(t *task, reason string) {
	p := m.phases[t.kind]
	p.dequeue(t)
	t.done = true
	if p.done++; t.kind == job.Map && p.finished() {
		m.mapsDoneAt = m.now
	}
	for len(t.running) > 0 {
		m.lose(t.running[0].container, killed, reason)
	}
}

// retry puts an unsuccessful attempt's task back in line, unless it has failed too often.
func (m *master) retry(a *attempt, how outcome, reason string) {
	t, p := a.task, m.phases[a.ID.Kind]
	a.outcome = how
	m.explain(a, reason)
	if how == killed {
		m.count("NUM_KILLED_"+plural(t.kind), 1)
		m.log.Infof("%s was killed: %s", m.name(a), reason)
	} else {
		m.count("NUM_FAILED_"+plural(t.kind), 1)
		m.log.Warnf("%s failed: %s", m.name(a), reason)
		t.failures++
		t.readyAt = m.now.Add(failurePolicy.Delay(t.failures))
	}
	switch {
	case t.done || len(t.running) > 0:
	case t.failures < p.config.MaxAttempts:
		m.requeue(t)
	case (p.skipped+1)*100 <= p.config.MaxFailedPercent*len(p.tasks):
		p.skipped++
		t.winner = nil
		m.settle(t, "")
		if t.kind == job.Map {
			m.announce(job.MapOutput{Map: t.number, Skipped: true})
		}
	default:
		what := fmt.Sprintf("%s %d", t.kind, t.number)
		if t.kind == job.Map {
			what += " (" + t.split.String() + ")"
		}
		m.fail(fmt.Errorf("%s failed %s, last in %s: %s", what, english.Count(t.failures, "time"), a.Container, a.Result.Failure))
	}
}

func (m *master) explain(a *attempt, reason string) {
	start := func(text string, limit int) string { return strings.Clone(text[:min(len(text), limit)]) }
	a.Result.Failure = start(reason, maxDiagnostics)
	if m.explained = append(m.explained, a); len(m.explained) > maxExplained {
		oldest := &m.explained[0].Result
		oldest.Failure, m.explained = start(oldest.Failure, briefDiagnostics), m.explained[1:]
	}
}

// announce tells the reducers that are fetching, and those to come.
func (m *master) announce(output job.MapOutput) {
	m.mapOutputs = append(m.mapOutputs, output)
	for _, c := range m.containers {
		if c.kind == job.Reduce && c.state == busy && c.attempt.Shuffled.IsZero() {
			c.link.send(job.Order{Outputs: []job.MapOutput{output}})
		}
	}
}

func (m *master) complain(failure job.FetchFailure) {
	a := m.served[failure.Attempt]
	if a == nil {
		return
	}
	if a.complaints++; failure.Gone || outputIsLost(m.config, a.complaints, m.census().shuffling) {
		m.loseOutput(a, m.unserved(a), "reducers cannot read its output: "+failure.Cause)
	}
}

// loseOutput runs a finished map again, and takes no more map output from the containers on its node.
func (m *master) loseOutput(a *attempt, how outcome, reason string) {
	delete(m.served, m.name(a))
	a.task.done = false
	m.phases[job.Map].done--
	m.announce(job.MapOutput{Map: a.ID.Task})
	for _, c := range m.containers {
		c.spent = c.spent || c.node == a.Node && c.kind == job.Map
	}
	m.retry(a, how, reason)
}

// recover takes over what earlier ApplicationMasters finished. A task's latest record counts.
func (m *master) recover(records []record) {
	for _, r := range slices.Backward(records) {
		t := m.phases[r.ID.Kind].tasks[r.ID.Task]
		// An uber job's map output is not served by any node.
		if t.done || m.plan.Uber && m.phases[t.kind] != m.last() {
			continue
		}
		a := &attempt{record: r, task: t}
		m.attempts = append(m.attempts, a)
		m.count("RECOVERED_"+plural(t.kind), 1)
		m.win(a)
		if r.Started.Before(m.started) {
			m.started = r.Started
		}
	}
	if len(m.attempts) > 0 {
		m.log.Infof("Recovered %d maps and %d reduces from earlier attempts", m.phases[job.Map].done, m.phases[job.Reduce].done)
	}
}

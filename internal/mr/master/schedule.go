package master

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
)

// schedule gives work to idle containers, and brings the asks up to date.
func (m *master) schedule() {
	m.dispatch(false)
	m.rationReduces()
	if m.dispatch(true) {
		m.rationReduces()
	}
	n := m.census()
	wanted := m.unplaced(job.Map, n)
	retries := min(max(m.phases[job.Map].retries.size-n.startingRetries, 0), wanted)
	m.ask(retriedMapPriority, retries)
	m.ask(mapPriority, wanted-retries+m.unplacedCopies(job.Map, n))
	m.ask(reducePriority, m.scheduledReduces+m.unplacedCopies(job.Reduce, n))
	m.updateBlacklist()
}

// unplaced counts the waiting tasks that may run now, and for which no container is on its way.
func (m *master) unplaced(kind job.Kind, n census) int {
	p := m.phases[kind]
	waiting := p.waiting()
	if limit := p.config.RunningLimit; limit > 0 {
		waiting = min(waiting, limit-n.busy[kind])
	}
	return max(waiting-n.starting[kind], 0)
}

func (m *master) unplacedCopies(kind job.Kind, n census) int {
	p := m.phases[kind]
	return max(p.copies.size-max(n.starting[kind]-p.waiting(), 0), 0)
}

// dispatch deals with the idle containers that are new, or those that have run a task, and reports whether there were any.
func (m *master) dispatch(reused bool) (found bool) {
	for _, c := range m.containers {
		if c.state != idle || c.used != reused {
			continue
		}
		found = true
		if t := m.phases[c.kind].next(hostOf(c.node), reused); t != nil && (!reused || m.mayReuse(c)) {
			m.start(t, c)
		} else {
			m.dismiss(c)
		}
	}
	return found
}

// mayReuse holds on to a container only briefly, so that other jobs get their
// turn, and never while the other kind of task is due the room.
func (m *master) mayReuse(c *container) bool {
	if c.spent || m.now.Sub(c.since) >= m.config.ContainerReuse || m.hosts.avoided[hostOf(c.node)] {
		return false
	}
	return m.phases[job.Map].retries.size == 0 &&
		(c.kind == job.Map && m.scheduledReduces == 0 || c.kind == job.Reduce && m.phases[job.Map].finished())
}

func (m *master) rationReduces() {
	n := m.census()
	reduces := m.unplaced(job.Reduce, n)
	m.scheduledReduces = min(m.scheduledReduces, reduces)
	d := demand{
		mapsDone: m.phases[job.Map].done, scheduledMaps: m.unplaced(job.Map, n), assignedMaps: n.held[job.Map],
		pendingReduces: reduces - m.scheduledReduces, scheduledReduces: m.scheduledReduces,
		assignedReduces: n.held[job.Reduce], leavingReduces: n.leaving[job.Reduce], headroom: m.headroom,
	}
	if d.scheduledMaps == 0 || d.assignedMaps > 0 || d.leavingReduces > 0 || m.starvedSince.IsZero() {
		m.starvedSince = m.now
	}
	d.starved = m.now.Sub(m.starvedSince)
	decided := m.policy.decide(d)
	if m.policy.started && m.slowstartAt.IsZero() && m.plan.Reduces > 0 {
		m.slowstartAt = m.now
		m.log.Infof("Reduce slow start threshold reached: %d of %d maps completed, %d needed", d.mapsDone, m.plan.Maps, m.policy.needed)
	}
	if m.phases[job.Map].paused.size > 0 {
		decided.ramp = min(decided.ramp, 0) // the room that looks spare is for maps that will be back
	}
	m.scheduledReduces += decided.ramp
	m.preemptReduces(decided.preempt)
}

// preemptReduces gives up the n reducers that have got least far.
func (m *master) preemptReduces(n int) {
	if n == 0 {
		return
	}
	// One that has all its input frees its room by finishing.
	victims := slices.DeleteFunc(slices.Collect(maps.Values(m.containers)), func(c *container) bool {
		return c.kind != job.Reduce || c.state == leaving || c.attempt != nil && !c.attempt.Shuffled.IsZero()
	})
	progress := func(c *container) float64 {
		if c.attempt == nil {
			return -1
		}
		return c.attempt.progress
	}
	slices.SortFunc(victims, func(a, b *container) int { return cmp.Compare(progress(a), progress(b)) })
	for _, c := range victims[:min(n, len(victims))] {
		m.lose(c, killed, "it was given up to make room for a map")
	}
}

func (m *master) ask(priority int32, count int) {
	if m.asked[priority] == count {
		return
	}
	m.asked[priority] = count
	size := m.config.Map.Size
	if priority == reducePriority {
		size = m.config.Reduce.Size
	}
	ask := &heddlev1.Ask{Priority: priority, Count: int32(count), Size: size.Resource(), Features: m.spec.Features()}
	if priority == mapPriority && count > 0 {
		ask.Hosts = m.phases[job.Map].localCounts
	}
	m.cluster.Ask(ask)
}

const (
	speculationScan  = time.Second
	speculationPause = 15 * time.Second
)

// speculate starts a second attempt of the map, and of the reduce, that would gain most from one.
func (m *master) speculate() {
	if m.now.Before(m.nextSpeculation) {
		return
	}
	m.nextSpeculation = m.now.Add(speculationScan)
	for kind, p := range m.phases {
		if !p.config.Speculative || p.timed == 0 || p.waiting()+p.paused.size+p.copies.size > 0 {
			continue
		}
		if t := m.straggler(job.Kind(kind)); t != nil {
			m.log.Infof("%s is slow: asking for a second attempt", m.name(t.running[0]))
			p.enqueue(t, &p.copies)
			m.nextSpeculation = m.now.Add(speculationPause)
		}
	}
}

func (m *master) straggler(kind job.Kind) (slowest *task) {
	p, best := m.phases[kind], minSpeculationGain
	var running, copies int
	for _, c := range m.containers {
		a := c.attempt
		if a == nil || c.kind != kind {
			continue
		}
		running++
		if a.Speculative {
			copies++
		}
		if len(a.task.running) > 1 || kind == job.Reduce && !m.phases[job.Map].finished() {
			continue
		}
		if gain := speculationGain(m.workTime(a), a.progress, p.doneTime/time.Duration(p.timed)); gain > best {
			slowest, best = a.task, gain
		}
	}
	if !maySpeculate(len(p.tasks), p.done, running, copies) || p.config.RunningLimit > 0 && running >= p.config.RunningLimit {
		return nil
	}
	return slowest
}

// workTime is how long an attempt has run, leaving out a reducer's wait for maps.
func (m *master) workTime(a *attempt) time.Duration {
	if a.ID.Kind == job.Reduce && m.mapsDoneAt.After(a.Started) {
		return m.now.Sub(m.mapsDoneAt)
	}
	return m.now.Sub(a.Started)
}

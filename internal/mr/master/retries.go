package master

import (
	"slices"
	"time"

	"heddle/internal/retry"
)

// failurePolicy paces a task whose attempts fail. It is brief, as most such failures are the job's own and will recur.
var failurePolicy = retry.Policy{First: 200 * time.Millisecond, Max: 5 * time.Second}

// setbacks is what has gone wrong for a task.
type setbacks struct {
	// failures counts the attempts that it has used up.
	failures int
	// outages counts those that the storage failed, since outageSince.
	outages     int
	outageSince time.Time
	// lostOn lists the nodes that could not serve its output.
	lostOn []string
	// readyAt is when its pause ends.
	readyAt time.Time
}

// metOutage decides whether an attempt that the storage failed counts. None does until the outage has lasted too long.
func (m *master) metOutage(a *attempt) outcome {
	t, policy := a.task, m.output.outage
	if t.outages++; t.outages == 1 {
		t.outageSince = m.now
	}
	if m.now.Sub(t.outageSince) >= policy.Patience {
		return failed
	}
	t.readyAt = m.now.Add(policy.Delay(t.outages))
	m.blame(a.Node) // it may be this node's mount
	return killed
}

// unserved decides whether a map whose output cannot be fetched counts. Reducers often notice that a node
// has died before the cluster does, so only a node that lived to lose the same map again uses up attempts.
func (m *master) unserved(a *attempt) outcome {
	if slices.Contains(a.task.lostOn, a.Node) {
		return failed
	}
	a.task.lostOn = append(a.task.lostOn, a.Node)
	return killed
}

// timeOut fails a container's work for its silence.
func (m *master) timeOut(c *container, reason string) {
	if a := m.lose(c, failed, reason); a != nil {
		m.hosts.silent[c.node] = append(m.hosts.silent[c.node], a)
	}
}

// forgiveSilence gives back the attempts that timed out on a node that has since turned out to be dead.
func (m *master) forgiveSilence(node string) {
	for _, a := range m.hosts.silent[node] {
		a.outcome = killed
		a.task.failures--
		m.count("NUM_FAILED_"+plural(a.ID.Kind), -1)
		m.count("NUM_KILLED_"+plural(a.ID.Kind), 1)
	}
	delete(m.hosts.silent, node)
}

// requeue puts a task back in line, after its pause if it has one.
func (m *master) requeue(t *task) {
	p := m.phases[t.kind]
	if t.readyAt.After(m.now) {
		p.enqueue(t, &p.paused)
	} else {
		p.enqueue(t, &p.retries)
	}
}

// resume ends the pauses that are over.
func (m *master) resume() {
	for _, p := range m.phases {
		p.paused.tasks = slices.DeleteFunc(p.paused.tasks, func(t *task) bool {
			if t.line == &p.paused && !t.readyAt.After(m.now) {
				p.enqueue(t, &p.retries)
			}
			return t.line != &p.paused
		})
	}
}

func (m *master) pausedByOutage() bool {
	return slices.ContainsFunc(m.phases[:], func(p *phase) bool {
		return slices.ContainsFunc(p.paused.tasks, func(t *task) bool { return t.outages > 0 })
	})
}

package master

import (
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"heddle/api/heddlev1"
	"heddle/internal/mr/job"
)

// Lower priorities are served first. They are Hadoop's.
const (
	retriedMapPriority = 5
	reducePriority     = 10
	mapPriority        = 20
)

type containerState int

const (
	// A starting container's worker has not connected. It gets its task when it does.
	starting containerState = iota
	idle
	busy
	leaving
)

type container struct {
	id, node string
	kind     job.Kind
	priority int32
	state    containerState
	// since is when it was granted, or began to leave.
	since   time.Time
	link    *link
	attempt *attempt
	// used is set once it has had a task, and spent when it must have no more.
	used, spent bool
	// cutShort is set when its attempt was killed.
	cutShort bool
}

func hostOf(node string) string {
	host, _, _ := net.SplitHostPort(node)
	return host
}

// census counts containers, by kind where that matters.
type census struct {
	held, starting, busy, leaving [2]int
	startingRetries, shuffling    int
	// writing counts killed attempts that may still be writing a part file.
	writing int
}

func (m *master) census() (n census) {
	for _, c := range m.containers {
		n.held[c.kind]++
		switch c.state {
		case starting:
			n.starting[c.kind]++
			if c.priority == retriedMapPriority {
				n.startingRetries++
			}
		case busy:
			n.busy[c.kind]++
			if c.kind == job.Reduce && c.attempt.Shuffled.IsZero() {
				n.shuffling++
			}
		case leaving:
			n.leaving[c.kind]++
			if c.cutShort && m.phases[c.kind] == m.last() {
				n.writing++
			}
		}
	}
	return n
}

func (m *master) takeNews() error {
	m.now = time.Now()
	news, err := m.cluster.Take()
	if status.Code(err) == codes.InvalidArgument {
		return err
	} else if err != nil {
		return fmt.Errorf("%w: %w", errInterrupted, err)
	}
	m.headroom = job.Size{MemoryMiB: news.Headroom.GetMemoryMib(), Vcores: news.Headroom.GetVcores()}
	m.hosts.clusterNodes = int(news.ClusterNodes)
	for _, grant := range news.Grants {
		m.granted(grant)
	}
	for _, exit := range news.Exits {
		m.exited(exit)
	}
	for _, id := range news.PreemptionWarnings {
		if c := m.containers[id]; c != nil {
			c.spent = true
		}
	}
	for _, node := range news.LostNodes {
		for _, a := range m.served {
			if a.Node == node {
				m.loseOutput(a, killed, "its node was lost")
			}
		}
		m.forgiveSilence(node)
	}
	return nil
}

func (m *master) granted(grant *heddlev1.Grant) {
	c := &container{id: grant.ContainerId, node: grant.NodeId, priority: grant.Priority, since: m.now}
	if grant.Priority == reducePriority {
		c.kind, m.scheduledReduces = job.Reduce, max(m.scheduledReduces-1, 0)
	}
	m.asked[grant.Priority]--
	m.containers[c.id] = c
	m.hosts.saw(c.node, m.now)
	m.cluster.Launch(grant, m.spec)
}

func (m *master) exited(exit *heddlev1.Exit) {
	c := m.containers[exit.ContainerId]
	if c == nil {
		return
	}
	reason := fmt.Sprintf("its container %s ended with status %d", c.id, exit.Code)
	if exit.Diagnostics != "" {
		reason += ": " + exit.Diagnostics
	}
	if exit.Code == heddlev1.ExitOverMemory {
		reason += fmt.Sprintf("\nRaise mapreduce.%s.memory.mb.", c.kind)
	}
	if exit.Blameless() {
		m.lose(c, killed, reason)
	} else {
		m.lose(c, failed, reason)
	}
	delete(m.containers, c.id)
}

// lose ends a container's work, and returns the attempt that ends with it, if any.
// If it failed before it could take a task, that counts against one that waits.
func (m *master) lose(c *container, how outcome, reason string) *attempt {
	if c.state == starting && how == failed {
		if t := m.phases[c.kind].next(hostOf(c.node), false); t != nil {
			m.begin(t, c)
		}
	}
	a := c.attempt
	if a != nil {
		m.end(a, how, reason)
	}
	m.dismiss(c)
	return a
}

// dismiss lets a container go. A worker exits by itself when it is hung up on.
func (m *master) dismiss(c *container) {
	if c.state == leaving {
		return
	}
	if c.link != nil {
		c.link.close()
	}
	if c.link == nil || c.cutShort {
		m.cluster.Release(c.id)
	}
	c.state, c.since = leaving, m.now
}

// expire ends the containers that have shown no life for too long.
func (m *master) expire() {
	limit := m.config.TaskTimeout
	for _, c := range m.containers {
		switch {
		case c.state == leaving && m.now.Sub(c.since) > exitPatience:
			m.cluster.Release(c.id)
		case limit == 0:
		case c.state == starting && m.now.Sub(c.since) > max(limit, time.Minute):
			m.timeOut(c, fmt.Sprintf("its container %s did not start within %s", c.id, max(limit, time.Minute)))
		case c.state != busy:
		case c.kind == job.Reduce && c.attempt.Shuffled.IsZero() && !m.phases[job.Map].finished():
			c.attempt.heard = m.now // it is waiting for maps
		case m.now.Sub(c.attempt.heard) > limit:
			m.timeOut(c, fmt.Sprintf("timed out: it made no progress for %s (mapreduce.task.timeout)", limit))
		}
	}
}

func (m *master) handle(e event) {
	c := m.containers[e.container]
	switch {
	case e.status == nil && c != nil && c.state == starting:
		c.link, c.state = e.link, idle
		m.gauges.startTime, m.gauges.started = m.gauges.startTime+m.now.Sub(c.since), m.gauges.started+1
		c.link.send(job.Order{Setup: &m.plan.Setup})
	case c == nil || c.link != e.link:
		e.link.close()
	case c.attempt != nil:
		m.heard(c.attempt, e.status)
	}
}

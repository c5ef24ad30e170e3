package cluster

import (
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/statepb"
)

// Output is what the events since the last Flush led to. Nothing in it may take
// effect until its Records, and all earlier ones, are durable.
type Output struct {
	Records []statepb.Record
	// Nodes has at most one command for each connected node.
	Nodes []NodeMessage
	// Masters has the messages for ApplicationMasters. One that cannot be
	// delivered may be dropped: news is repeated until it is acknowledged.
	Masters []MasterMessage
	Facts   Facts
	// LaunchDelays are the times from grant to start of the containers that started.
	LaunchDelays []time.Duration
}

// NodeMessage is a command for one node. The specs in it are shared: do not change them.
type NodeMessage struct {
	NodeID  string
	Command *heddlev1.NodeCommand
	// Masters describes each of Command.Launches.
	Masters []MasterLaunch
	// Declined counts those of Command.Stops that are for grants given back unlaunched.
	Declined int
}

// MasterLaunch says whose ApplicationMaster a launch starts.
type MasterLaunch struct {
	Attempt ids.Attempt
	Hadoop  bool
}

// MasterMessage is news for one attempt. A nil Response means that the attempt is over.
type MasterMessage struct {
	Attempt  ids.Attempt
	Response *heddlev1.AllocateResponse
}

// pending gathers the effects of events until Flush.
type pending struct {
	Output
	apps []*app
	// commanded have a message, and changedNodes a fact.
	commanded, changedNodes []*node
}

// effects are the kinds of output that an application has pending.
type effects uint8

const (
	changed effects = 1 << iota
	// unannounced is set until the first fact about it.
	unannounced
	unsaved
	owesReply
)

func (c *Cluster) mark(a *app, e effects) {
	if a.effects == 0 {
		c.pending.apps = append(c.pending.apps, a)
	}
	a.effects |= e
}

func (c *Cluster) markNode(n *node) {
	if !n.changed {
		n.changed = true
		c.pending.changedNodes = append(c.pending.changedNodes, n)
	}
}

// command returns the message being put together for n. A node that is not
// connected loses it, and is brought up to date when it says hello.
func (c *Cluster) command(n *node) *NodeMessage {
	if n.outgoing == nil {
		n.outgoing = &NodeMessage{NodeID: n.id, Command: &heddlev1.NodeCommand{}}
		c.pending.commanded = append(c.pending.commanded, n)
	}
	return n.outgoing
}

// Flush schedules, and returns all that has been decided since it was last called.
func (c *Cluster) Flush() Output {
	c.schedule()
	c.trimHistory()
	p := &c.pending
	for _, a := range p.apps {
		if a.effects&unsaved != 0 {
			p.Records = append(p.Records, a.records()...)
		}
		if a.effects&owesReply != 0 && a.registered {
			p.Masters = append(p.Masters, MasterMessage{a.attemptID(), c.reply(a)})
		}
		if a.effects&^owesReply != 0 {
			p.Facts.Apps = append(p.Facts.Apps, a.changed())
		}
		a.effects = 0
	}
	for _, n := range p.commanded {
		if n.connected {
			p.Nodes = append(p.Nodes, *n.outgoing)
		}
		n.outgoing = nil
	}
	for _, n := range p.changedNodes {
		n.changed = false
		p.Facts.Nodes = append(p.Facts.Nodes, c.nodeChanged(n))
	}
	p.Facts.Catalog = *c.catalog
	out := p.Output
	*p = pending{apps: p.apps[:0], commanded: p.commanded[:0], changedNodes: p.changedNodes[:0]}
	return out
}

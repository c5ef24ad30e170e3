package cluster

import (
	"maps"
	"slices"

	"heddle/api/heddlev1"
)

// uses notes that n holds logs of a.
func (c *Cluster) uses(a *app, n *node) {
	if n.apps[a.info.Id] != nil {
		return
	}
	n.apps[a.info.Id] = a
	c.setNode(a, n.entry(heddlev1.LogStatus_NOT_START, ""))
	a.openLogs++
}

func (c *Cluster) setLogStatus(a *app, n *node, state heddlev1.LogStatus_State, diagnostics string) {
	if n.apps[a.info.Id] == nil {
		return
	}
	c.setNode(a, n.entry(state, shorten(diagnostics, maxNameBytes)))
	if !state.Final() {
		return
	}
	delete(n.apps, a.info.Id)
	if a.openLogs--; a.openLogs == 0 && a.info.Ended() {
		c.mark(a, unsaved)
	}
}

// entry describes an application's logs on n. Applications share equal ones, or they would be most of the history's memory.
func (n *node) entry(state heddlev1.LogStatus_State, diagnostics string) *heddlev1.AppNode {
	last := &n.entries[uint(state)%uint(len(n.entries))]
	if *last == nil || (*last).Logs.State != state || (*last).Logs.Diagnostics != diagnostics {
		*last = &heddlev1.AppNode{NodeId: n.id, Logs: &heddlev1.LogStatus{State: state, Diagnostics: diagnostics}}
	}
	return *last
}

// setNode adds or replaces an entry of info.Nodes.
func (c *Cluster) setNode(a *app, entry *heddlev1.AppNode) {
	if i, known := a.nodes[entry.NodeId]; known {
		a.info.Nodes[i] = entry
	} else {
		a.nodes[entry.NodeId], a.info.Nodes = len(a.info.Nodes), append(a.info.Nodes, entry)
	}
	c.pending.Facts.Logs = append(c.pending.Facts.Logs, LogsChanged{a.id, entry})
}

// finishIfDone lets n clean up after an application that has ended, once none of its containers is left there.
func (c *Cluster) finishIfDone(a *app, n *node) {
	if !a.info.Ended() {
		return
	}
	for _, k := range n.containers {
		if k.app == a {
			return
		}
	}
	c.finishOn(n, a.info.Id)
}

func (c *Cluster) finishOn(n *node, appID string) {
	command := c.command(n).Command
	command.FinishedApps = append(command.FinishedApps, appID)
}

// appsOn lists every application that the node or the cluster believes to be on it.
func (n *node) appsOn(reported []string) []string {
	all := slices.AppendSeq(slices.Clone(reported), maps.Keys(n.apps))
	slices.Sort(all)
	return slices.Compact(all)
}

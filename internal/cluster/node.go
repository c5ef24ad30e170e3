package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
	"heddle/internal/scheduler"
	"heddle/internal/statepb"
)

// goneNodeKept is how long a lost or stopped node stays in the listings.
const goneNodeKept = 24 * time.Hour

type node struct {
	id, host string
	// info is replaced, never changed: facts share it.
	info *heddlev1.NodeInfo
	// sched is nil before the first hello and while the node is gone.
	sched     *scheduler.Node
	connected bool
	// gone is LOST or SHUTDOWN, or NEW while the node is still counted on.
	gone   heddlev1.Node_State
	health string
	orders orders

	containers map[string]*container
	// strays are those that ran at its last hello and were not adopted, until they end.
	strays map[string]*heddlev1.ContainerClaims
	// apps are those whose logs the node has yet to finish with, by ID.
	apps map[string]*app
	// entries stand for it in applications, by the state of their logs.
	entries [heddlev1.LogStatus_TIME_OUT + 1]*heddlev1.AppNode

	// state and unusable are derived by refreshNode.
	state       heddlev1.Node_State
	unusable    string
	changedAtMs int64
	expiry      timer
	deadline    timer
	outgoing    *NodeMessage
	changed     bool
}

// node returns the node called id. One that has not said hello is lost if it does not in time.
func (c *Cluster) node(id string) *node {
	n := c.nodes[id]
	if n == nil {
		n = &node{
			id: id, host: strings.Trim(id[:max(0, strings.LastIndex(id, ":"))], "[]"),
			info: &heddlev1.NodeInfo{Id: id}, unusable: "it has not connected",
			containers: map[string]*container{}, apps: map[string]*app{}, changedAtMs: c.nowMs(),
		}
		c.nodes[id] = n
		c.expireNode(n, 0)
		c.markNode(n)
	}
	return n
}

// NodeHello takes the first message of a node's stream, which holds its whole
// state. The next Flush has what the node must do to agree with the cluster.
// After ErrTryAgain the caller ends the node's other stream too.
func (c *Cluster) NodeHello(update *heddlev1.NodeUpdate) error {
	info := update.Hello
	if c.NodeRemoved(info.Id) {
		return refuse(ErrDenied, "node %s was removed from the cluster; 'heddle node resume' lets it join again", info.Id)
	}
	capacity, err := c.catalog.DeclareAll(info.Capacity)
	if err != nil {
		return err
	}
	if capacity[resource.Memory] == 0 {
		return errors.New("the node offers no memory")
	}
	n := c.node(info.Id)
	if n.connected && n.contradicts(update) {
		return refuse(ErrTryAgain, "node %s has another stream, and this one may be the older", n.id)
	}
	c.timers.stop(&n.expiry)
	asStored := n.gone == heddlev1.Node_NEW && proto.Equal(info, n.info)
	n.connected, n.gone = true, heddlev1.Node_NEW
	c.enlist(n, info, capacity)
	if !asStored {
		c.saveNode(n)
	}
	c.reconcileNode(n, update)
	c.refreshNode(n)
	return nil
}

// contradicts reports whether a hello leaves out a container that is known to run.
// It may come from a connection that the node gave up, delivered late.
func (n *node) contradicts(hello *heddlev1.NodeUpdate) bool {
	mentioned := map[string]bool{}
	for _, claims := range hello.Started {
		mentioned[claims.ContainerId] = true
	}
	for _, exit := range hello.Exits {
		mentioned[exit.ContainerId] = true
	}
	for name, k := range n.containers {
		if k.state == heddlev1.Container_RUNNING && !mentioned[name] {
			return true
		}
	}
	return false
}

// enlist gives the scheduler a node that is new, or has come back changed.
func (c *Cluster) enlist(n *node, info *heddlev1.NodeInfo, capacity resource.Vector) {
	same := n.sched != nil && info.Rack == n.info.Rack && info.Label == n.info.Label && proto.Equal(info.Capacity, n.info.Capacity) &&
		slices.Equal(info.Features, n.info.Features)
	n.info = info
	if same {
		return
	}
	running := inOrder(n.containers)
	for _, k := range running {
		c.sched.Release(c.now, k.allocation)
	}
	if n.sched != nil {
		c.sched.RemoveNode(c.now, n.sched)
	}
	n.sched = c.sched.AddNode(c.now, scheduler.NodeSpec{ID: n.id, Host: n.host, Rack: info.Rack, Label: info.Label, Capacity: capacity, Features: info.Features})
	n.sched.Owner = n
	c.sched.SetUnusable(c.now, n.sched, n.unusable)
	for _, k := range running {
		moved := *k.allocation
		moved.Node = n.sched
		k.allocation = c.sched.Restore(c.now, moved)
		k.allocation.Owner = k
	}
}

// NodeUpdate takes a later message of a node's stream. Its usage decides nothing, and is ignored.
func (c *Cluster) NodeUpdate(id string, update *heddlev1.NodeUpdate) {
	n := c.nodes[id]
	if n == nil || !n.connected {
		return
	}
	for _, claims := range update.Started {
		if k := n.containers[claims.ContainerId]; k != nil {
			c.started(k)
		} else {
			c.stopStray(n, claims.ContainerId)
		}
	}
	c.takeReports(n, update)
	if update.Goodbye {
		c.dropNode(n, heddlev1.Node_SHUTDOWN, fmt.Sprintf("Node %s shut down", id))
	}
}

// takeReports takes the parts that a hello and a later update have in common.
func (c *Cluster) takeReports(n *node, update *heddlev1.NodeUpdate) {
	for _, exit := range update.Exits {
		exit.Diagnostics = shorten(exit.Diagnostics, maxDiagnosticsBytes)
		if k := n.containers[exit.ContainerId]; k != nil {
			c.exited(k, n, exit)
		} else {
			c.strayExited(n, exit)
		}
	}
	for _, status := range update.Logs {
		if a := n.apps[status.AppId]; a != nil {
			c.setLogStatus(a, n, status.State, status.Diagnostics)
		}
	}
	if update.HealthReport != nil {
		n.health = shorten(*update.HealthReport, maxKeptExitBytes)
		c.markNode(n)
		c.refreshNode(n)
	}
}

// NodeDisconnected says that a node's stream has ended, after silentFor without a word.
// The node keeps its containers until it has been silent for NodeExpiry.
func (c *Cluster) NodeDisconnected(id string, silentFor time.Duration) {
	if n := c.nodes[id]; n != nil && n.connected {
		n.connected = false
		c.markNode(n)
		c.expireNode(n, silentFor)
		c.refreshNode(n)
	}
}

func (c *Cluster) expireNode(n *node, silentFor time.Duration) {
	c.timers.set(&n.expiry, c.now.Add(c.cfg.NodeExpiry-silentFor), func() {
		c.dropNode(n, heddlev1.Node_LOST, fmt.Sprintf("Node %s was lost after %s of silence", n.id, c.cfg.NodeExpiry))
	})
}

// dropNode gives up on a node and on everything that it held.
func (c *Cluster) dropNode(n *node, state heddlev1.Node_State, diagnostics string) {
	n.connected, n.gone, n.health = false, state, ""
	// Masters go last, so that the others' exits do not stand for a new attempt's.
	running := inOrder(n.containers)
	slices.SortStableFunc(running, func(a, b *container) int { return cmp.Compare(b.id.Seq, a.id.Seq) })
	for _, k := range running {
		c.lose(k, diagnostics)
	}
	for _, a := range inOrder(n.apps) {
		if c.awaitsMasterOn(a, n) {
			c.masterExited(a, &heddlev1.Exit{Code: heddlev1.ExitAborted, Diagnostics: diagnostics}, true)
		} else if !a.info.Ended() {
			c.tell(a, news{lostNode: n.id})
		}
		c.setLogStatus(a, n, heddlev1.LogStatus_TIME_OUT, diagnostics)
	}
	if n.sched != nil {
		c.sched.RemoveNode(c.now, n.sched)
		n.sched = nil
	}
	c.refreshNode(n)
	c.saveNode(n)
	c.keepGone(n)
}

// keepGone lists a gone node for a while, and for good if an operator has decided about it.
func (c *Cluster) keepGone(n *node) {
	c.timers.set(&n.expiry, time.UnixMilli(n.changedAtMs).Add(goneNodeKept), func() {
		if n.orders == (orders{}) {
			delete(c.nodes, n.id)
			c.pending.Records = append(c.pending.Records, statepb.Record{Key: nodePrefix + n.id})
			c.markNode(n)
		}
	})
}

// refreshNode derives a node's state, and tells the scheduler whether it may be used.
func (c *Cluster) refreshNode(n *node) {
	state, unusable := heddlev1.Node_RUNNING, ""
	switch {
	case n.gone != heddlev1.Node_NEW:
		state, unusable = n.gone, "it is gone"
	case n.sched == nil:
		state, unusable = heddlev1.Node_NEW, "it has not connected"
	case n.orders.draining && len(n.containers) > 0:
		state, unusable = heddlev1.Node_DECOMMISSIONING, "it is draining"
	case n.orders.draining:
		state, unusable = heddlev1.Node_DECOMMISSIONED, "it is drained"
	case n.health != "":
		state, unusable = heddlev1.Node_UNHEALTHY, "it is unhealthy: "+n.health
	case !n.connected:
		unusable = "its connection is down"
	}
	if state != n.state {
		n.state, n.changedAtMs = state, c.nowMs()
		c.markNode(n)
		by := ByNode
		if state == heddlev1.Node_LOST || n.orders != (orders{}) {
			by = ByCluster
		}
		c.act("node changed", by, "node", n.id, "state", word(state), "reason", unusable)
	}
	if unusable == n.unusable {
		return
	}
	c.markNode(n)
	if unusable == "" {
		c.activeNodes++
	} else if n.unusable == "" {
		c.activeNodes--
	}
	n.unusable = unusable
	if n.sched != nil {
		c.sched.SetUnusable(c.now, n.sched, unusable)
	}
}

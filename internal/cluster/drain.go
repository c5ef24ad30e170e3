package cluster

import (
	"errors"
	"fmt"
	"time"

	"heddle/api/heddlev1"
)

// orders are what an operator has decided about a node.
type orders struct {
	draining, removed bool
	deadlineAtMs      int64
}

// Drain stops a node from taking containers, and at the deadline, if there is one, stops those it has.
func (c *Cluster) Drain(by string, req *heddlev1.DrainRequest) error {
	n, err := c.findNode(req.NodeId)
	if err != nil {
		return err
	}
	drain := orders{draining: true, removed: n.orders.removed}
	if req.DeadlineMs != nil {
		if *req.DeadlineMs < 0 || *req.DeadlineMs > (365*24*time.Hour).Milliseconds() {
			return errors.New("a drain's deadline must be between zero and a year")
		}
		drain.deadlineAtMs = c.nowMs() + *req.DeadlineMs
	}
	c.order(n, drain, "node drained", by)
	return nil
}

// Resume undoes Drain and Remove.
func (c *Cluster) Resume(by, id string) error {
	n, err := c.findNode(id)
	if err == nil {
		c.order(n, orders{}, "node resumed", by)
	}
	return err
}

// Remove gives up a node's containers, and refuses the node from now on.
func (c *Cluster) Remove(by, id string) error {
	n, err := c.findNode(id)
	if err == nil {
		c.order(n, orders{removed: true}, "node removed", by)
	}
	return err
}

// NodeRemoved reports whether a node is shut out.
func (c *Cluster) NodeRemoved(id string) bool {
	n := c.nodes[id]
	return n != nil && n.orders.removed
}

func (c *Cluster) findNode(id string) (*node, error) {
	if n := c.nodes[id]; n != nil {
		return n, nil
	}
	return nil, NoSuchNode(id)
}

// NoSuchNode is the error for a node that is not known.
func NoSuchNode(id string) error {
	return refuse(ErrNotFound, "there is no node %q; 'heddle node list' shows their IDs", id)
}

func (c *Cluster) order(n *node, given orders, what, by string) {
	c.act(what, by, "node", n.id)
	n.orders = given
	c.saveNode(n)
	c.enforceOrders(n)
	if n.gone != heddlev1.Node_NEW {
		c.keepGone(n)
	}
}

func (c *Cluster) enforceOrders(n *node) {
	c.timers.stop(&n.deadline)
	if n.orders.removed {
		c.dropNode(n, heddlev1.Node_DECOMMISSIONED, fmt.Sprintf("Node %s was removed from the cluster", n.id))
	}
	if at := n.orders.deadlineAtMs; at != 0 {
		c.timers.set(&n.deadline, time.UnixMilli(at), func() {
			for _, k := range inOrder(n.containers) {
				c.stop(k, heddlev1.ExitKilledByRM, fmt.Sprintf("Stopped at the deadline for draining node %s", n.id))
			}
		})
	}
	c.refreshNode(n)
}

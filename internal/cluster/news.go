package cluster

import (
	"fmt"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
)

// news is one thing that a master must learn. Just one of the first four fields is set.
type news struct {
	grant    *container
	exit     *heddlev1.Exit
	warning  string
	lostNode string
	// keeper is the node that repeats the exit after a restart, until told to forget it.
	keeper *node
}

func (c *Cluster) tell(a *app, item news) {
	a.news = append(a.news, item)
	c.mark(a, owesReply)
	if len(a.news) == maxUnackedNews {
		// A timer, since the caller may be in the middle of scheduling.
		c.timers.set(&a.silence, c.now, func() {
			c.stopMaster(a, fmt.Sprintf("The ApplicationMaster left %d grants and exits unacknowledged", maxUnackedNews))
		})
	}
}

func (c *Cluster) acknowledge(a *app, ack int64) {
	if ack <= a.acked {
		return
	}
	n := int(ack - a.acked)
	for _, item := range a.news[:n] {
		c.forget(item.keeper, item.exit)
	}
	clear(a.news[:n])
	a.news, a.acked, a.sent = a.news[n:], ack, max(0, a.sent-n)
}

// dropNews clears an ended attempt's news. With keepExits, the next attempt gets the exits.
func (c *Cluster) dropNews(a *app, keepExits bool) {
	var kept []news
	for _, item := range a.news {
		if keepExits && item.exit != nil {
			kept = append(kept, item)
		} else {
			c.forget(item.keeper, item.exit)
		}
	}
	a.news, a.acked, a.sent = kept, 0, 0
}

func (c *Cluster) forget(keeper *node, exit *heddlev1.Exit) {
	if keeper != nil {
		command := c.command(keeper).Command
		command.Forget = append(command.Forget, exit.ContainerId)
	}
}

// reply returns the news that has not gone out.
func (c *Cluster) reply(a *app) *heddlev1.AllocateResponse {
	response := &heddlev1.AllocateResponse{
		Sequence:     a.acked + int64(len(a.news)),
		Headroom:     c.catalog.Proto(c.sched.Headroom(a.sched)),
		ClusterNodes: c.activeNodes,
		Priority:     a.info.Priority,
		Impossible:   c.explain(a.impossible),
	}
	a.impossible = nil
	for _, item := range a.news[a.sent:] {
		switch {
		case item.grant != nil:
			response.Grants = append(response.Grants, c.grantOf(item.grant))
		case item.exit != nil:
			response.Exits = append(response.Exits, item.exit)
		case item.warning != "":
			response.PreemptionWarnings = append(response.PreemptionWarnings, item.warning)
		default:
			response.LostNodes = append(response.LostNodes, item.lostNode)
		}
	}
	a.sent = len(a.news)
	return response
}

type askKey struct {
	priority  int32
	requestID int64
	size      resource.Vector
}

// unseenGrants lists the nodes of the grants that the master's counts cannot yet allow for.
func (a *app) unseenGrants() map[askKey][]*node {
	var unseen map[askKey][]*node
	for _, item := range a.news {
		if item.grant == nil {
			continue
		}
		if unseen == nil {
			unseen = map[askKey][]*node{}
		}
		granted := item.grant.allocation
		key := askKey{granted.Priority, granted.RequestID, granted.Asked}
		unseen[key] = append(unseen[key], item.grant.node)
	}
	return unseen
}

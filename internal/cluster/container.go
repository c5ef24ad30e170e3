package cluster

import (
	"cmp"
	"fmt"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/scheduler"
)

// A container holds its resources from its grant until its node reports its
// exit, or is lost. Stopping it only asks the node, so a node is never given
// more than it can run.
type container struct {
	id         ids.Container
	name       string
	app        *app
	node       *node
	allocation *scheduler.Allocation
	state      heddlev1.Container_State
	grantedAt  time.Time
	startedAt  time.Time
	// stopping is the exit that the node has been asked to bring about.
	stopping *heddlev1.Exit
	// orphan is set once no master awaits its exit.
	orphan bool
	// expiry is for its launch, and then for its time limit.
	expiry timer
}

func (c *Cluster) newContainer(id ids.Container, allocation *scheduler.Allocation, grantedAt time.Time) *container {
	k := &container{
		id: id, name: id.String(), allocation: allocation, state: heddlev1.Container_ALLOCATED, grantedAt: grantedAt,
		app: allocation.App.Owner.(*app), node: allocation.Node.Owner.(*node),
	}
	allocation.Owner = k
	k.app.containers[k.name], k.node.containers[k.name] = k, k
	c.pending.Facts.Granted = append(c.pending.Facts.Granted, ContainerGranted{
		ID: id, Name: k.name, NodeID: k.node.id, Size: allocation.Size, Priority: allocation.Priority, RequestID: allocation.RequestID,
		AtMs: grantedAt.UnixMilli(), Adopted: id.Epoch != c.cfg.Epoch,
	})
	c.mark(k.app, changed)
	return k
}

func (c *Cluster) grant(allocation *scheduler.Allocation) {
	a := allocation.App.Owner.(*app)
	id := ids.Container{Attempt: a.attemptID(), Epoch: c.cfg.Epoch, Seq: 1}
	if !allocation.Master {
		a.lastSeq++
		id.Seq = a.lastSeq
	}
	k := c.newContainer(id, allocation, c.now)
	c.timers.set(&k.expiry, c.now.Add(c.cfg.GrantExpiry), func() {
		c.stop(k, heddlev1.ExitAborted, fmt.Sprintf("Not launched within %s of its grant (grant_expiry)", c.cfg.GrantExpiry))
	})
	if !allocation.Master {
		c.tell(a, news{grant: k})
		return
	}
	attempt := a.attempt()
	attempt.ContainerId, attempt.NodeId, attempt.NodeHttpAddress = k.name, k.node.id, k.node.info.HttpAddress
	c.launched(a)
	c.launchMaster(k)
}

func (c *Cluster) token(k *container) []byte {
	return c.cfg.Sign(&heddlev1.ContainerClaims{
		ContainerId: k.name, NodeId: k.node.id, User: k.app.info.User, Size: c.catalog.Proto(k.allocation.Size),
		ExpiresAtMs: k.grantedAt.Add(c.cfg.GrantExpiry).UnixMilli(), Priority: k.allocation.Priority, RequestId: k.allocation.RequestID,
		TimeLimitMs: k.allocation.TimeLimit.Milliseconds(), Gang: k.allocation.Gang,
	})
}

func (c *Cluster) grantOf(k *container) *heddlev1.Grant {
	return &heddlev1.Grant{
		ContainerId: k.name, NodeId: k.node.id, NodeHttpAddress: k.node.info.HttpAddress,
		Size: c.catalog.Proto(k.allocation.Size), AskedSize: c.catalog.Proto(k.allocation.Asked),
		Priority: k.allocation.Priority, RequestId: k.allocation.RequestID, Token: c.token(k),
	}
}

func (c *Cluster) started(k *container) {
	if k.state != heddlev1.Container_ALLOCATED {
		return
	}
	k.state, k.startedAt = heddlev1.Container_RUNNING, c.now
	c.timers.stop(&k.expiry)
	c.uses(k.app, k.node)
	if k.id.Epoch == c.cfg.Epoch {
		c.pending.LaunchDelays = append(c.pending.LaunchDelays, c.now.Sub(k.grantedAt))
	} else {
		k.startedAt = k.grantedAt
	}
	c.pending.Facts.Started = append(c.pending.Facts.Started, ContainerStarted{k.name, k.node.id, k.startedAt.UnixMilli()})
	c.watchTimeLimit(k)
}

// stop asks k's node to end it. The first reason stands.
func (c *Cluster) stop(k *container, code int32, diagnostics string) {
	if k.stopping == nil {
		k.stopping = &heddlev1.Exit{ContainerId: k.name, Code: code, Diagnostics: diagnostics}
		c.timers.stop(&k.expiry)
		c.sendStop(k.node, k.stopping)
		if code == heddlev1.ExitKilledByMaster && k.state == heddlev1.Container_ALLOCATED {
			k.node.outgoing.Declined++
		}
	}
}

func (c *Cluster) sendStop(n *node, exit *heddlev1.Exit) {
	command := c.command(n).Command
	command.Stops = append(command.Stops, exit)
}

// abandon stops a container whose exit is of no interest to a master.
func (c *Cluster) abandon(k *container, code int32, diagnostics string) {
	k.orphan = true
	c.stop(k, code, diagnostics)
}

// lose ends a container of which its node will report no exit.
func (c *Cluster) lose(k *container, diagnostics string) {
	c.exited(k, nil, cmp.Or(k.stopping, &heddlev1.Exit{ContainerId: k.name, Code: heddlev1.ExitAborted, Diagnostics: diagnostics}))
}

// exited frees a container's resources and passes the word on.
// keeper is the node that reported the exit, if one did.
func (c *Cluster) exited(k *container, keeper *node, exit *heddlev1.Exit) {
	a := k.app
	if keeper != nil {
		c.uses(a, keeper)
	}
	a.needsImages = a.needsImages || exit.LackedRuntime
	c.timers.stop(&k.expiry)
	c.sched.Release(c.now, k.allocation)
	delete(a.containers, k.name)
	delete(k.node.containers, k.name)
	k.state = heddlev1.Container_COMPLETE
	c.pending.Facts.Ended = append(c.pending.Facts.Ended, ContainerEnded{
		Name: k.name, NodeID: k.node.id, AtMs: c.nowMs(), Code: exit.Code, Diagnostics: shorten(exit.Diagnostics, maxKeptExitBytes), Usage: exit.Usage,
	})
	c.refreshNode(k.node)
	switch {
	case k.orphan:
		c.forget(keeper, exit)
		c.markSettled(a, k.id)
		c.finishIfDone(a, k.node)
		c.retireIfIdle(a)
	case k.id.IsMaster():
		c.forget(keeper, exit)
		c.masterExited(a, exit, keeper == nil || !k.startedAt.IsZero() || !exit.Blameless())
	default:
		c.markSettled(a, k.id)
		c.tell(a, news{exit: exit, keeper: keeper})
	}
}

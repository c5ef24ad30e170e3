package cluster

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/scheduler"
)

// Containers are not stored. After a restart the nodes say what runs, and each
// master says what it awaits. Whatever no node has claimed by the end of the
// recovery period is lost.

// recovery is what an application knows of containers from earlier epochs.
type recovery struct {
	// resumed is set if the current master registered in an earlier epoch.
	resumed bool
	// awaited are those that the master holds, and that no node has reported yet.
	// With heldKnown, it holds no others.
	awaited   map[string]struct{}
	heldKnown bool
	// settled are those whose end has been decided, and must not come back or be told twice.
	settled map[ids.Container]struct{}
}

func (c *Cluster) recovering() bool { return c.recoveryEnd.slot != 0 }

// inheritable reports whether id is a task from an earlier epoch whose end a's master has yet to learn.
func (c *Cluster) inheritable(a *app, id ids.Container) bool {
	_, settled := a.settled[id]
	return id.Epoch < c.cfg.Epoch && id.Attempt.App == a.id && !id.IsMaster() && !settled && !a.info.Ended() &&
		(id.Attempt == a.attemptID() || a.spec.KeepContainers)
}

func (c *Cluster) markSettled(a *app, id ids.Container) {
	if id.Epoch == c.cfg.Epoch {
		return
	}
	if a.settled == nil {
		a.settled = map[ids.Container]struct{}{}
	}
	a.settled[id] = struct{}{}
}

// settle tells the master how a container ended that was never adopted.
func (c *Cluster) settle(a *app, keeper *node, exit *heddlev1.Exit) {
	id, _ := ids.ParseContainer(exit.ContainerId)
	c.markSettled(a, id)
	delete(a.awaited, exit.ContainerId)
	c.tell(a, news{exit: exit, keeper: keeper})
}

// awaitsMasterOn reports whether a's master was launched on n before a restart, and has not been found since.
func (c *Cluster) awaitsMasterOn(a *app, n *node) bool {
	attempt := a.attempt()
	return !a.info.Ended() && attempt.NodeId == n.id && a.containers[attempt.ContainerId] == nil
}

// reconcileNode brings the cluster and a node that has said hello into agreement.
func (c *Cluster) reconcileNode(n *node, hello *heddlev1.NodeUpdate) {
	// Anything put together for the old stream is derived again below.
	if n.outgoing != nil {
		*n.outgoing = NodeMessage{NodeID: n.id, Command: &heddlev1.NodeCommand{}}
	}
	for _, id := range n.appsOn(hello.Apps) {
		c.foundOn(n, id)
	}
	for _, k := range inOrder(n.containers) {
		if k.stopping != nil {
			c.sendStop(n, k.stopping)
		}
	}
	alive := make(map[string]bool, len(hello.Started))
	n.strays = map[string]*heddlev1.ContainerClaims{}
	for _, claims := range hello.Started {
		alive[claims.ContainerId] = true
		if k := c.adopt(n, claims); k != nil {
			c.started(k)
		} else {
			n.strays[claims.ContainerId] = claims
			c.stopStray(n, claims.ContainerId)
		}
	}
	c.recall(n, hello)
	// After a restore, the node may report the last of the logs of an application that is live here. That takes it off n.apps.
	apps := inOrder(n.apps)
	c.takeReports(n, hello)
	c.settleUnreported(n, apps, alive)
	c.enforceOrders(n)
}

// settleUnreported deals with what should be on a node that did not mention it.
func (c *Cluster) settleUnreported(n *node, apps []*app, alive map[string]bool) {
	vanished := fmt.Sprintf("Node %s came back without it", n.id)
	for _, k := range inOrder(n.containers) {
		switch {
		case alive[k.name]:
		case k.state == heddlev1.Container_RUNNING:
			c.lose(k, vanished)
		case k.id.IsMaster() && k.stopping == nil:
			c.launchMaster(k)
		}
	}
	for _, a := range apps {
		if c.awaitsMasterOn(a, n) {
			c.masterExited(a, &heddlev1.Exit{Code: heddlev1.ExitAborted, Diagnostics: vanished}, a.attempt().State != heddlev1.Attempt_LAUNCHED)
		}
	}
}

// adopt returns the container that a node reports, taking it over from an earlier epoch if need be.
func (c *Cluster) adopt(n *node, claims *heddlev1.ContainerClaims) *container {
	if k := n.containers[claims.ContainerId]; k != nil {
		return k
	}
	id, a := c.ownerOf(claims.ContainerId)
	size, err := c.catalog.DeclareAll(claims.Size)
	if a == nil || err != nil || a.containers[claims.ContainerId] != nil {
		return nil
	}
	_, awaited := a.awaited[claims.ContainerId]
	isMaster := c.awaitsMasterOn(a, n) && a.attempt().ContainerId == claims.ContainerId
	isTask := c.recovering() && c.inheritable(a, id) && (awaited || !a.heldKnown)
	if !isMaster && !isTask {
		return nil
	}
	delete(a.awaited, claims.ContainerId)
	grantedAt := time.UnixMilli(c.grantedAtMs(claims))
	return c.newContainer(id, c.sched.Restore(c.now, scheduler.Allocation{
		App: a.sched, Node: n.sched, Size: size, Asked: size, Priority: claims.Priority, RequestID: claims.RequestId, Master: isMaster,
		TimeLimit: timeLimit(claims.TimeLimitMs), Gang: claims.Gang, GrantedAt: grantedAt.UnixNano(),
	}), grantedAt)
}

// grantedAtMs reads a container's token, which after a restart is the only record of when it was granted.
func (c *Cluster) grantedAtMs(claims *heddlev1.ContainerClaims) int64 {
	return min(claims.ExpiresAtMs-c.cfg.GrantExpiry.Milliseconds(), c.nowMs())
}

func (c *Cluster) ownerOf(name string) (ids.Container, *app) {
	id, err := ids.ParseContainer(name)
	if err != nil {
		return id, nil
	}
	return id, c.apps[id.Attempt.App]
}

// stopStray ends a container for which the cluster holds no resources.
func (c *Cluster) stopStray(n *node, name string) {
	c.sendStop(n, &heddlev1.Exit{ContainerId: name, Code: heddlev1.ExitAborted, Diagnostics: "Stopped because the ResourceManager had given it up"})
	if id, err := ids.ParseContainer(name); err == nil {
		c.foundOn(n, id.Attempt.App.String())
	}
}

// foundOn makes sure that n, which has files of an application, is told when it is over.
func (c *Cluster) foundOn(n *node, appID string) {
	a, err := c.findApp(appID)
	if err != nil {
		c.finishOn(n, appID)
		return
	}
	c.uses(a, n)
	c.finishIfDone(a, n)
}

// strayExited takes the exit of a container that ended before a restart, or has been reported before.
func (c *Cluster) strayExited(n *node, exit *heddlev1.Exit) {
	c.recallStray(n, exit)
	id, a := c.ownerOf(exit.ContainerId)
	if a != nil && a.containers[exit.ContainerId] == nil && c.inheritable(a, id) {
		c.settle(a, n, exit)
		return
	}
	if a != nil && slices.ContainsFunc(a.news, func(item news) bool { return item.keeper == n && item.exit.ContainerId == exit.ContainerId }) {
		return // The node keeps it until the master has heard.
	}
	c.forget(n, exit)
	if a != nil && c.awaitsMasterOn(a, n) && a.attempt().ContainerId == exit.ContainerId {
		c.masterExited(a, exit, true)
	}
}

// reconcileHeld takes the list of containers that a master holds from before a restart.
func (c *Cluster) reconcileHeld(a *app, held []string) {
	// Hadoop's protocol has no such list, and a new attempt inherits whatever is found.
	if !a.resumed || a.spec.Hadoop {
		return
	}
	a.awaited, a.heldKnown = map[string]struct{}{}, true
	for _, name := range held {
		if id, err := ids.ParseContainer(name); err == nil && c.inheritable(a, id) {
			a.awaited[name] = struct{}{}
		}
	}
	for _, k := range inOrder(a.containers) {
		if _, isHeld := a.awaited[k.name]; !isHeld && c.inheritable(a, k.id) {
			c.abandon(k, heddlev1.ExitAborted, "Stopped because its ApplicationMaster had given it up")
		}
		delete(a.awaited, k.name)
	}
	if !c.recovering() {
		c.loseAwaited(a)
	}
}

func (c *Cluster) loseAwaited(a *app) {
	for _, name := range slices.Sorted(maps.Keys(a.awaited)) {
		c.settle(a, nil, &heddlev1.Exit{
			ContainerId: name, Code: heddlev1.ExitAborted, Diagnostics: "No node reported it after the ResourceManager restarted",
		})
	}
}

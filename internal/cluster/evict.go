package cluster

import (
	"fmt"

	"heddle/api/heddlev1"
	"heddle/internal/english"
	"heddle/internal/scheduler"
)

// evict stops a container that the scheduler has chosen to make way.
func (c *Cluster) evict(eviction scheduler.Preemption) {
	k, gainer := eviction.Victim.Owner.(*container), eviction.For.Owner.(*app)
	var why string
	switch {
	case eviction.Cause == scheduler.Guarantee:
		why = fmt.Sprintf("Preempted for %s, whose queue %s is below its guarantee", gainer.id, gainer.info.Queue)
	case eviction.Cause == scheduler.Suspension:
		why = "Preempted because what it asks for cannot run on the present cluster, while other applications wait"
	case gainer == k.app:
		why = "Preempted to start again on another node, since it held the room that its own containers need"
	default:
		why = fmt.Sprintf("Preempted to end a deadlock: it and the ApplicationMaster of %s held the room that their containers need", gainer.id)
	}
	c.stop(k, heddlev1.ExitPreempted, why)
}

// watchTimeLimit has a container that has started stopped at its time limit.
func (c *Cluster) watchTimeLimit(k *container) {
	if limit := k.allocation.TimeLimit; limit > 0 && k.stopping == nil {
		c.timers.set(&k.expiry, k.startedAt.Add(limit), func() {
			c.stop(k, heddlev1.ExitOverTimeLimit, "Stopped at its time limit of "+english.Duration(limit))
		})
	}
}

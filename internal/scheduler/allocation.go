package scheduler

import (
	"time"

	"heddle/internal/resource"
)

// Allocation is the room that one container holds on a node.
type Allocation struct {
	App    *App
	Node   *Node
	demand *demand // nil once released
	victim *victim
	// Size is Asked, rounded up where the cluster rounds.
	Size, Asked resource.Vector
	Priority    int32
	position    int32 // in App.allocations
	Master      bool
	evicted     bool
	lost        int32 // during a preemption run, for how many victims' sake it is taken as gone
	RequestID   int64
	TimeLimit   time.Duration
	// Gang is 0, or the same for an application's containers that were granted as one.
	Gang int64
	// GrantedAt is in Unix nanoseconds. Restore takes 0 for now.
	GrantedAt int64
	// Owner is for the caller's use.
	Owner  any
	serial int64
}

// gang is containers that were granted together.
type gang struct {
	members []*Allocation // those that have been released too
	running int
	victims int
	lost    int // as for an Allocation
}

// deadline returns when the container's time limit ends it.
func (a *Allocation) deadline() instant {
	if a.TimeLimit == 0 {
		return never
	}
	return instant(a.GrantedAt).add(a.TimeLimit)
}

// Restore records a container that was found running after a restart. It checks no limit.
func (s *Scheduler) Restore(now time.Time, a Allocation) *Allocation {
	s.begin(now)
	s.activator.setActive(a.App, true)
	a.Node.cancelReservations()
	a.victim = nil
	if a.GrantedAt == 0 {
		a.GrantedAt = int64(s.clock)
	}
	a.record()
	a.Node.reopen()
	return &a
}

// Release frees a container's room. Releasing it again does nothing.
func (s *Scheduler) Release(now time.Time, a *Allocation) {
	if a == nil || a.demand == nil {
		return
	}
	s.begin(now)
	n := a.Node
	if !a.Master && !a.evicted {
		a.App.queue.order.taskEnded(a)
	}
	a.charge(-1)
	a.demand = nil
	n.allocations = without(n.allocations, a)
	a.App.allocations = cut(a.App.allocations, a.position, func(a *Allocation) *int32 { return &a.position })
	n.releasedAt = s.clock
	if len(n.reservations) > 0 {
		n.reservations[0].advance()
	}
	if a.victim != nil {
		a.victim.spare()
	}
	n.reopen()
}

// grant meets one container of an ask on a node. The ask is gone after its last.
func (k *ask) grant(n *Node, gang int64) {
	p := n.partition
	a := &Allocation{
		App: k.app, Node: n, Size: k.size, Asked: k.key.size, Priority: k.key.priority, RequestID: k.key.requestID,
		Master: k.key.master, TimeLimit: k.timeLimit, Gang: gang, GrantedAt: int64(p.clock),
	}
	a.record()
	p.placer.index(n)
	p.decisions.Granted = append(p.decisions.Granted, a)
	p.gate.forget(k)
	k.hosts.met(n)
	k.racks.met(n)
	k.servedAt = p.clock
	k.setCount(k.count - 1)
}

func (a *Allocation) record() {
	p := a.Node.partition
	a.demand, a.serial = a.App.demandIn(p), p.nextSerial()
	a.position = int32(len(a.App.allocations))
	a.Node.allocations = append(a.Node.allocations, a)
	a.App.allocations = append(a.App.allocations, a)
	if !a.Master && a.demand.work.startedAt == 0 {
		a.demand.work.startedAt = instant(a.GrantedAt)
	}
	a.charge(1)
}

func (a *Allocation) charge(sign int64) {
	d := a.demand
	a.Node.charge(a, sign)
	add(&d.allocated, &a.Size, sign)
	d.user.chargeAllocated(&a.Size, sign)
	if a.Master {
		d.partition.gate.charge(a, sign)
	} else {
		d.countTask(sign)
	}
	if a.TimeLimit > 0 {
		d.partition.limited += int(sign)
	}
	if a.Gang != 0 {
		a.countInGang(sign)
	}
	d.chargeUse(&a.Size, sign)
}

func (a *Allocation) countInGang(sign int64) {
	if a.App.gangs == nil {
		a.App.gangs = map[int64]*gang{}
	}
	g := a.App.gangs[a.Gang]
	if g == nil {
		g = &gang{}
		a.App.gangs[a.Gang] = g
	}
	if sign > 0 {
		g.members = append(g.members, a)
	}
	g.running += int(sign)
	if g.running == 0 {
		delete(a.App.gangs, a.Gang)
	}
}

// withGang yields the container, or all that still run of its gang.
func (a *Allocation) withGang(yield func(*Allocation) bool) {
	if a.Gang == 0 {
		yield(a)
		return
	}
	for _, member := range a.App.gangs[a.Gang].members {
		if member.demand != nil && !yield(member) {
			return
		}
	}
}

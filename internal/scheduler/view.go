package scheduler

import (
	"cmp"
	"slices"

	"heddle/api/heddlev1"
	"heddle/internal/queues"
	"heddle/internal/resource"
)

// usage sums what applications hold and ask for. Views work it out afresh, so it cannot drift.
type usage struct {
	allocated, reserved, pending, masters      resource.Vector
	running, reservations, unmet, active, apps int
}

func (u *usage) include(a *App) {
	for _, d := range a.demands {
		add(&u.allocated, &d.allocated, 1)
		add(&u.reserved, &d.reserved, 1)
		add(&u.pending, &d.pending, 1)
		u.unmet += d.unmet
	}
	u.running += len(a.allocations)
	u.reservations += a.reservations
	u.apps++
	if a.active {
		u.active++
		add(&u.masters, &a.master, 1)
	}
}

type usageKey struct {
	queue *queue
	user  string // empty for the whole queue
}

// Queues describes every queue, depth first. The root's maximum is the cluster's total.
func (s *Scheduler) Queues() (views []*heddlev1.Queue) {
	s.resize()
	usages := map[usageKey]*usage{}
	usageOf := func(q *queue, user string) *usage {
		if usages[usageKey{q, user}] == nil {
			usages[usageKey{q, user}] = &usage{}
		}
		return usages[usageKey{q, user}]
	}
	for a := range s.apps.all {
		if user := a.spec.User.Name; user != "" {
			usageOf(a.queue, user).include(a)
		}
		for q := a.queue; q != nil; q = q.parent {
			usageOf(q, "").include(a)
		}
	}
	s.root.limitReserved(func(q *queue) *usage { return usageOf(q, "") })
	s.root.shares[0].each(func(h *share) {
		view := s.queueView(h.queue, usageOf(h.queue, ""))
		for _, user := range h.queue.sortedUsers() {
			view.Users = append(view.Users, s.userView(h.queue, user, usageOf(h.queue, user)))
		}
		views = append(views, view)
	})
	return views
}

// limitReserved sums up what is reserved at and beneath q. A reservation that waits for its own queue's
// containers to end takes over their part of the maximum, so that part is not counted twice.
func (q *queue) limitReserved(usageOf func(*queue) *usage) resource.Vector {
	u := usageOf(q)
	if len(q.children) > 0 {
		u.reserved = resource.Vector{}
	}
	for _, child := range q.children {
		u.reserved = u.reserved.Add(child.limitReserved(usageOf))
	}
	if q.parent != nil {
		var maximum resource.Vector
		for _, h := range q.shares {
			if q.MayUse(h.partition.label) {
				maximum = maximum.Add(h.maximum)
			}
		}
		u.reserved = u.reserved.Min(nonNegative(maximum.Sub(u.allocated)))
	}
	return u.reserved
}

func (c *core) queueView(q *queue, u *usage) *heddlev1.Queue {
	var guarantee, maximum, amLimit resource.Vector
	for _, h := range q.shares {
		if q.parent == nil || q.MayUse(h.partition.label) {
			guarantee, maximum, amLimit = guarantee.Add(h.guarantee), maximum.Add(h.maximum), amLimit.Add(h.amLimit())
		}
	}
	proto := c.catalog.Proto
	view := &heddlev1.Queue{
		Path: q.Path, Leaf: q.IsLeaf(), State: q.state(), Ordering: q.ordering(), Priority: q.Priority,
		Guarantee: proto(guarantee), Maximum: proto(maximum),
		Used: proto(u.allocated), Reserved: proto(u.reserved), Pending: proto(u.pending),
		ContainersRunning: int32(u.running), ContainersReserved: int32(u.reservations), ContainersPending: int32(min(u.unmet, queues.Unlimited)),
		AppsActive: int32(u.active), AppsPending: int32(u.apps - u.active),
		MaximumAllocation: proto(c.maximumAllocation(q)), Labels: q.Labels, DefaultLabel: q.DefaultLabel,
		SubmitAcl: q.Submit.String(), AdminAcl: q.Administer.String(),
		Preemptable: q.Preemptable && c.cfg.Preemption.Enabled,
		AmUsed:      proto(u.masters), AmLimit: proto(amLimit), AmShare: q.AMShare,
		MaxApplications:         int32(min(q.MaxApplications, c.root.MaxApplications, queues.Unlimited)),
		MaxApplicationsPerUser:  int32(min(q.maxAppsPerUser(), c.root.MaxApplications, queues.Unlimited)),
		MinimumUserLimitPercent: q.MinimumUserShare * 100, UserLimitFactor: q.UserLimitFactor,
		DefaultAppPriority: q.DefaultAppPriority, MaxLifetimeMs: q.MaxLifetime.Milliseconds(), DefaultLifetimeMs: q.Lifetime(0).Milliseconds(),
	}
	if q.parent != nil {
		view.Parent = q.parent.Path
	}
	if q.MaxParallelApps < queues.Unlimited {
		view.MaxParallelApps = int32(q.MaxParallelApps)
	}
	h := q.shares[0]
	view.CapacityMode = string(h.spec.Capacity.Mode)
	if h.spec.Capacity.Mode == queues.Weight {
		view.Weight = h.spec.Capacity.Value
	}
	view.CapacityPercent, view.MaximumPercent = h.percentages()
	view.AbsoluteCapacityPercent, view.AbsoluteMaximumPercent = 100, 100
	for ; h != nil; h = h.parent {
		capacity, maximum := h.percentages()
		view.AbsoluteCapacityPercent *= capacity / 100
		view.AbsoluteMaximumPercent *= maximum / 100
	}
	return view
}

// percentages returns the guarantee and maximum as parts of the parent's, by memory.
// While the parent has none, they come from the configuration.
func (h *share) percentages() (capacity, maximum float64) {
	if h.parent == nil {
		return 100, 100
	}
	capacity, maximum = h.spec.Capacity.Value, h.spec.Maximum.Value
	if whole := h.parent.entitled[resource.Memory]; whole > 0 {
		capacity = 100 * h.entitled[resource.Memory] / whole
	} else if h.spec.Capacity.Mode == queues.Weight && capacity > 0 {
		sums := map[queues.Mode]float64{}
		for _, sibling := range h.parent.children {
			sums[sibling.spec.Capacity.Mode] += sibling.spec.Capacity.Value
		}
		capacity *= max(100-sums[queues.Percentage], 0) / sums[queues.Weight]
	}
	if whole := h.parent.maximum[resource.Memory]; whole > 0 && h.spec.Maximum.Mode == queues.Absolute {
		maximum = 100 * float64(h.maximum[resource.Memory]) / float64(whole)
	}
	return float64(roundDown(capacity*1e4+0.5)) / 1e4, maximum
}

func (q *queue) state() heddlev1.Queue_State {
	switch {
	case !q.Stopped:
		return heddlev1.Queue_RUNNING
	case q.apps > 0:
		return heddlev1.Queue_DRAINING
	}
	return heddlev1.Queue_STOPPED
}

func (q *queue) ordering() string {
	switch {
	case q.IsLeaf():
		return string(q.Ordering)
	case q.ChildrenByPriority && slices.ContainsFunc(q.children, func(child *queue) bool { return child.Priority != 0 }):
		return "priority-utilization"
	}
	return "utilization"
}

func (c *core) userView(q *queue, name string, u *usage) *heddlev1.QueueUser {
	view := &heddlev1.QueueUser{
		Name: name, Used: c.catalog.Proto(u.allocated), AmUsed: c.catalog.Proto(u.masters),
		AppsActive: int32(u.active), AppsPending: int32(u.apps - u.active), Weight: q.UserWeight(name),
	}
	var limit resource.Vector
	for _, h := range q.shares {
		if inShare := h.users[name]; inShare != nil {
			limit = limit.Add(inShare.limit())
			view.Asking = view.Asking || inShare.asking > 0
		}
	}
	view.Limit = c.catalog.Proto(limit)
	return view
}

// Reservations describes the reservation of each reserved node, oldest first.
func (s *Scheduler) Reservations() (views []*heddlev1.Reservation) {
	var nodes []*Node
	for _, p := range s.partitions {
		nodes = append(nodes, p.reserver.reserved...)
	}
	slices.SortFunc(nodes, func(a, b *Node) int { return cmp.Compare(a.reservations[0].serial, b.reservations[0].serial) })
	for _, n := range nodes {
		views = append(views, n.reservationView())
	}
	return views
}

func (n *Node) reservationView() *heddlev1.Reservation {
	var size resource.Vector
	for _, r := range n.reservations {
		add(&size, &r.ask.size, 1)
	}
	p, first := n.partition, n.reservations[0]
	a := first.ask.app
	return &heddlev1.Reservation{
		AppId: a.spec.ID, User: a.spec.User.Name, Queue: a.queue.Path, NodeId: n.id, SinceAtMs: p.timeOf(first.since).UnixMilli(),
		Size: p.catalog.Proto(size), Missing: p.catalog.Proto(nonNegative(p.counted(size).Sub(n.free))),
	}
}

// ReservedIdle returns the free room on reserved nodes: what reservations keep idle.
func (s *Scheduler) ReservedIdle() (idle resource.Vector) {
	for _, p := range s.partitions {
		for _, n := range p.reserver.reserved {
			add(&idle, &n.free, 1)
		}
	}
	return idle
}

func (k *ask) view() *heddlev1.Ask {
	p := k.shape.partition
	return &heddlev1.Ask{
		Priority: k.key.priority, RequestId: k.key.requestID, Size: p.catalog.Proto(k.key.size), Count: int32(k.count),
		Hosts: k.hosts[:min(len(k.hosts), maxListed)].counts(), Racks: k.racks[:min(len(k.racks), maxListed)].counts(),
		Strict: k.strict, Label: p.label, Gang: k.gang, TimeLimitMs: k.timeLimit.Milliseconds(), Features: k.features,
	}
}

package scheduler

import (
	"cmp"
	"slices"

	"heddle/internal/resource"
)

// isAvailable reports whether a container that has not reserved the node could start on it.
func (x *reserver) isAvailable(n *Node) bool {
	return n.isOpen() || x.cfg.Backfill && n.usable && !n.isPreempting()
}

// hasRoomFor reports whether backfill is on, and a reserved node has room for the shape.
func (x *reserver) hasRoomFor(h *shape) bool {
	return x.cfg.Backfill && slices.ContainsFunc(x.reserved, func(n *Node) bool { return fits(&h.need, &n.free) })
}

// findBackfill returns an acceptable reserved node on which one of the ask's containers may start.
func (x *reserver) findBackfill(k *ask, accept func(*Node) bool) *Node {
	for _, n := range x.reserved {
		if x.backfillRoom(k, n) > 0 && accept(n) {
			return n
		}
	}
	return nil
}

// backfillRoom returns how many of the ask's containers can start on a reserved node without delaying its
// reservation: those that end before it could start, or else those that take nothing that it needs.
func (x *reserver) backfillRoom(k *ask, n *Node) int {
	need := &k.shape.need
	if !x.cfg.Backfill || !fits(need, &n.free) || n.isPreempting() || n.reservations[0].ask == k {
		return 0
	}
	if k.timeLimit > 0 && k.endsBy(x.startOn(n)) {
		return copies(need, &n.free)
	}
	return copies(need, new(n.spare()))
}

// endsBy reports whether a container that started now would have ended at a time that is known.
func (k *ask) endsBy(t instant) bool {
	return k.timeLimit > 0 && t != never && k.shape.partition.clock.add(k.timeLimit) <= t
}

// spare returns a node's free room beyond all that its reservations need.
func (n *Node) spare() resource.Vector {
	spare := n.free
	for _, r := range n.reservations {
		add(&spare, &r.ask.shape.need, -1)
	}
	return spare
}

// startOn returns when time limits let a reserved node's reservation start.
func (x *reserver) startOn(n *Node) instant {
	k := n.reservations[0].ask
	if k.gang {
		return x.gangs.startAt
	}
	return n.roomTimes(&k.shape.need, 1, nil)[0]
}

// roomTimes appends to times when the node will have room for one container of need, for two, and so on up
// to count, if every container runs to its time limit.
func (n *Node) roomTimes(need *resource.Vector, count int, times []instant) []instant {
	room, end := n.capacity.Sub(n.allocated), len(times)+count
	first := len(times)
	note := func(t instant) {
		for fit := first + copies(need, &room); len(times) < min(fit, end); {
			times = append(times, max(t, n.partition.clock))
		}
	}
	note(0)
	if len(times) < end && n.partition.limited > 0 {
		ending := append(make([]*Allocation, 0, 16), n.allocations...)
		slices.SortFunc(ending, func(a, b *Allocation) int { return cmp.Compare(a.deadline(), b.deadline()) })
		for _, a := range ending {
			add(&room, &a.Size, 1)
			note(a.deadline())
		}
	}
	for len(times) < end {
		times = append(times, never)
	}
	return times
}

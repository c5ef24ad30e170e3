package scheduler

import (
	"slices"
	"time"

	"heddle/internal/resource"
)

// reservation sets a node aside for one container. It counts as used by its queue and
// user, so it has had its turn, and takes the first room anywhere that fits it.
type reservation struct {
	ask          *ask
	node         *Node
	older, newer *reservation // of the same shape
	serial       int64
	position     int32 // in ask.reservations
	// preempting is set if preemption is making room for it, and forced if that may take a queue below its guarantee.
	preempting, forced bool
	since              instant
	collected          float64 // the part of its size that is free on the node
	advancedAt         instant // when it came to the node, or a container last ended there
	// patience is how long it stays on a node where nothing ends. It doubles each
	// time it runs out, so that in the end it outlasts any container.
	patience time.Duration
}

const (
	firstPatience = 30 * time.Second
	// moveCandidates is how many of a shape's oldest reservations are offered a better node.
	moveCandidates = 4
)

// reserver makes, moves and fills the reservations of one partition.
type reserver struct {
	*partition
	reserved []*Node
	mayFind  mask // shapes not known to have no node to reserve
	yielded  mask // shapes that may not reserve for the rest of this pass
}

func (x *reserver) reservable() mask { return x.mayFind &^ x.yielded }

// yield keeps asks that come later from reserving for this shape or a larger one.
// They would otherwise get the next free room ahead of an ask that deserves it
// more but has all the reservations that it may.
func (x *reserver) yield(to *shape) {
	for _, h := range x.shapes {
		if fits(&to.need, &h.need) {
			x.yielded |= h.bit &^ sharedBit
		}
	}
}

// all yields the reservations. None may end meanwhile.
func (x *reserver) all(yield func(*reservation) bool) {
	for _, n := range x.reserved {
		for _, r := range n.reservations {
			if !yield(r) {
				return
			}
		}
	}
}

// findNode returns the node that an ask which fits nowhere would reserve, if any.
func (x *reserver) findNode(k *ask) *Node {
	if x.reservable()&k.shape.bit == 0 {
		return nil
	}
	n := x.closest(&k.shape.need, nil)
	switch {
	case n == nil:
		k.shape.ruleOut(&x.mayFind)
	case x.placer.delayEnd(k) != never:
		return nil
	case k.strict:
		return k.closestPreferred()
	case !k.accepts(n):
		return x.closest(&k.shape.need, k.accepts)
	}
	return n
}

// closest returns the acceptable open node that is nearest to having room for need.
func (x *reserver) closest(need *resource.Vector, accept func(*Node) bool) *Node {
	if n := x.placer.plain.closest(need, accept); n != nil {
		return n
	}
	return x.placer.withGPUs.closest(need, accept)
}

func (k *ask) closestPreferred() (best *Node) {
	need := &k.shape.need
	for n := range k.preferredNodes {
		if n.row != nil && n.worthReserving(need) && k.eligible(n) && (best == nil || covered(need, &n.free) > covered(need, &best.free)) {
			best = n
		}
	}
	return best
}

// mayReserve reports whether an ask may have one more reservation. A queue with no room for it under its
// maximum gets only what keeps large asks from starving: its first, and the first for each size.
func (x *reserver) mayReserve(k *ask) bool {
	leaf := k.demand.leaf()
	if leaf.reservations > 0 && k.shape.oldest != nil && overruns(&leaf.used, &k.shape.need, &leaf.maximum) {
		return false
	}
	return k.app.reservations < max(int(roundDown(float64(x.usable)*x.cfg.ReservedNodeShare)), 1)
}

func (x *reserver) reserve(k *ask, n *Node) *reservation {
	r := x.spareReservations.take()
	*r = reservation{ask: k, serial: x.nextSerial(), position: int32(len(k.reservations)), since: x.clock, patience: firstPatience}
	if !k.gang {
		k.shape.link(r)
	}
	k.reservations = append(k.reservations, r)
	x.settle(r, n)
	k.chargeReservation(1)
	return r
}

// cancel ends a reservation, and has its node offered to others.
func (r *reservation) cancel() {
	k, x := r.ask, &r.node.partition.reserver
	if !k.gang {
		k.shape.unlink(r)
	}
	k.reservations = cut(k.reservations, r.position, func(r *reservation) *int32 { return &r.position })
	k.preempting -= toInt(r.preempting)
	x.vacate(r)
	k.chargeReservation(-1)
	x.spareReservations.give(r)
}

func (h *shape) link(r *reservation) {
	r.older = h.newest
	if h.newest == nil {
		h.oldest = r
	} else {
		h.newest.newer = r
	}
	h.newest = r
}

func (h *shape) unlink(r *reservation) {
	if r.older == nil {
		h.oldest = r.newer
	} else {
		r.older.newer = r.newer
	}
	if r.newer == nil {
		h.newest = r.older
	} else {
		r.newer.older = r.older
	}
}

func (k *ask) chargeReservation(sign int64) {
	d := k.demand
	k.app.reservations += int(sign)
	d.reservations += int(sign)
	d.leaf().reservations += int(sign)
	add(&d.reserved, &k.size, sign)
	if !k.key.master {
		d.countTask(sign)
	}
	d.chargeUse(&k.size, sign)
	k.refresh()
}

func (x *reserver) settle(r *reservation, n *Node) {
	r.node = n
	r.advance()
	if len(n.reservations) == 0 {
		n.reservedPosition = int32(len(x.reserved))
		x.reserved = append(x.reserved, n)
	}
	n.reservations = append(n.reservations, r)
	x.placer.index(n)
}

func (x *reserver) vacate(r *reservation) {
	n := r.node
	n.reservations = without(n.reservations, r)
	if len(n.reservations) == 0 {
		x.reserved = cut(x.reserved, n.reservedPosition, func(n *Node) *int32 { return &n.reservedPosition })
	}
	n.reopen()
}

func (n *Node) cancelReservations() {
	for len(n.reservations) > 0 {
		n.reservations[0].cancel()
	}
}

func (k *ask) cancelReservations() {
	for len(k.reservations) > 0 {
		k.reservations[len(k.reservations)-1].cancel()
	}
}

// reviewReservations cancels those on nodes that the ask no longer accepts.
func (k *ask) reviewReservations() {
	for _, r := range slices.Clone(k.reservations) {
		if !k.accepts(r.node) || k.gang && k.mostOn(r.node, k.count) < len(r.node.reservations) {
			r.cancel()
		}
	}
}

// leastPromising returns the reservation to give up first: of the newest few, the furthest from fitting.
func (k *ask) leastPromising() *reservation {
	var worst *reservation
	for _, r := range k.reservations[max(len(k.reservations)-16, 0):] {
		if worst == nil || r.promise() <= worst.promise() {
			worst = r
		}
	}
	return worst
}

// promise is how close the reservation is to being met, from 0 to 1.
func (r *reservation) promise() float64 {
	if r.preempting {
		return 1
	}
	return r.collected
}

// advance notes what has collected on the reservation's node.
func (r *reservation) advance() {
	r.collected, r.advancedAt = covered(&r.ask.shape.need, &r.node.free), r.node.partition.clock
}

// fill gives a node's room to its own reservations. A gang's are filled all at once, elsewhere.
func (x *reserver) fill(n *Node) {
	for len(n.reservations) > 0 {
		r := n.reservations[0]
		if r.ask.gang || !fits(&r.ask.shape.need, &n.free) || r.awaitsQuota() {
			break
		}
		r.fulfil(n)
	}
	if len(n.victims) > 0 {
		n.spareSurplus()
	}
}

// offer shows a node's room to the reservations on other nodes, then to everyone.
func (x *reserver) offer(n *Node) {
	for x.isAvailable(n) {
		r := x.oldestFitting(n)
		if r == nil {
			break
		}
		r.fulfil(n)
	}
	if n.isOpen() {
		x.moveHere(n)
	}
	x.placer.index(n)
	if x.isAvailable(n) && n.free[resource.Memory] > 0 {
		x.revive(n)
	}
}

// fulfil turns a reservation into a container on n, unless its queue's maximum has since shrunk.
func (r *reservation) fulfil(n *Node) {
	k := r.ask
	allowed := (r.preempting && r.node == n || k.accepts(n)) && !k.demand.leaf().overMaximum(&k.shape.need)
	r.cancel()
	if !allowed {
		return
	}
	k.grant(n, 0)
	if k.strict {
		k.reviewReservations()
	}
}

// oldestFitting returns the longest-standing reservation that could run on n now.
func (x *reserver) oldestFitting(n *Node) (oldest *reservation) {
	for _, h := range x.shapes {
		if h.oldest == nil || !fits(&h.need, &n.free) {
			continue
		}
		for r := h.oldest; r != nil && (oldest == nil || r.serial < oldest.serial); r = r.newer {
			if r.ask.accepts(n) && !r.awaitsQuota() && (n.isOpen() || x.backfillRoom(r.ask, n) > 0) {
				oldest = r
			}
		}
	}
	return oldest
}

// moveHere moves a reservation to n if n is closer to fitting it, or if
// containers end on n while on its own node none has for a long time.
func (x *reserver) moveHere(n *Node) {
	for _, h := range x.shapes {
		if h.oldest == nil || !n.worthReserving(&h.need) {
			continue
		}
		promise := covered(&h.need, &n.free)
		for r, i := h.oldest, 0; r != nil && i < moveCandidates; r, i = r.newer, i+1 {
			closer := promise > r.promise() && (r.patience == firstPatience || r.livelier(n, 0))
			if r.preempting || !closer && !r.livelier(n, r.patience) || !r.ask.accepts(n) {
				continue
			}
			if !closer {
				r.patience *= 2
			}
			x.vacate(r)
			x.settle(r, n)
			return
		}
	}
}

// livelier reports whether a container ended on n more than margin after the reservation last advanced.
func (r *reservation) livelier(n *Node, margin time.Duration) bool {
	return n.releasedAt.since(r.advancedAt) > margin
}

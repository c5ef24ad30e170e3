package scheduler

import (
	"heddle/internal/resource"
)

// placer chooses the node on which a container starts now, within one partition.
type placer struct {
	*partition
	// The open nodes. Those with GPUs are apart, so that other work can keep off them.
	plain, withGPUs nodeIndex
	mayFit          mask             // shapes not known to fit on no node
	delayed         orderedSet[*ask] // asks that hold out for a place, by when they stop
	awaitingPlace   int              // asks that are parked on places
}

func (x *placer) indexOf(n *Node) *nodeIndex {
	if n.capacity[resource.GPU] > 0 {
		return &x.withGPUs
	}
	return &x.plain
}

// index records a node's room, and whether it is open.
func (x *placer) index(n *Node) { x.indexOf(n).update(n) }

// best returns the acceptable open node that suits need best. GPUs are packed, so that whole
// nodes stay free. Other work spreads out, and uses nodes with GPUs last. A nil accept takes any node.
func (x *placer) best(need *resource.Vector, accept func(*Node) bool) *Node {
	if need[resource.GPU] > 0 {
		return x.withGPUs.fewestGPUs(need, accept)
	}
	if n := x.plain.roomiest(need, accept); n != nil || len(x.withGPUs.rows) == 0 {
		return n
	}
	return x.withGPUs.roomiest(need, accept)
}

// findRoom returns the node on which to grant the ask now, if there is one.
func (x *placer) findRoom(k *ask) *Node {
	if x.mayFit&k.shape.bit == 0 {
		return nil
	}
	open := x.best(&k.shape.need, nil)
	if open != nil {
		if n := x.findOpen(k, open); n != nil || !x.cfg.Backfill {
			return n
		}
	}
	if !x.reserver.hasRoomFor(k.shape) {
		if open == nil {
			k.shape.ruleOut(&x.mayFit)
		}
		return nil
	}
	delayed := x.delayEnd(k) != never
	return x.reserver.findBackfill(k, func(n *Node) bool { return k.accepts(n) && (!delayed || k.hosts.find(n) >= 0) })
}

// findOpen returns the open node for an ask, given the best for its shape.
func (x *placer) findOpen(k *ask, n *Node) *Node {
	if k.key.master {
		return x.findForMaster(k, k.eligible)
	}
	if !k.eligible(n) {
		n = x.best(&k.shape.need, k.eligible)
	}
	if n == nil || len(k.hosts)+len(k.racks) == 0 && !k.strict {
		return n
	}
	if local := k.roomAmong(k.hosts, n); local != nil || x.holdsOut(k, k.hosts, x.hostDelayEnd(k)) {
		return local
	}
	if local := k.roomAmong(k.racks, n); local != nil || k.strict || x.holdsOut(k, k.racks, x.rackDelayEnd(k)) {
		return local
	}
	return n
}

// findForMaster keeps AMs together and on small nodes, so that other nodes stay whole for large containers.
func (x *placer) findForMaster(k *ask, accept func(*Node) bool) *Node {
	need := &k.shape.need
	for _, index := range [...]*nodeIndex{&x.plain, &x.withGPUs} {
		var best *Node
		for _, n := range x.gate.nodes {
			if n.isOpen() && x.indexOf(n) == index && fits(need, &n.free) &&
				(best == nil || n.masters[resource.Memory] > best.masters[resource.Memory]) && accept(n) {
				best = n
			}
		}
		if best == nil {
			best = index.smallest(need, accept)
		}
		if best != nil {
			return best
		}
	}
	return nil
}

// roomAmong returns a preferred node with room for the ask. It tries the best of all nodes
// first, and otherwise takes the best of the first few, to bound the search.
func (k *ask) roomAmong(w preferences, first *Node) (best *Node) {
	if w.find(first) >= 0 {
		return first
	}
	choices := 4
	for n := range w.nodes {
		if n.row == nil || !fits(&k.shape.need, &n.free) || !k.eligible(n) {
			continue
		}
		if best == nil || suitsBetter(&k.shape.need, n, best) {
			best = n
		}
		choices--
		if choices == 0 {
			break
		}
	}
	return best
}

// suitsBetter compares two nodes as placer.best does.
func suitsBetter(need *resource.Vector, a, b *Node) bool {
	const gpu = resource.GPU
	switch {
	case need[gpu] > 0 && a.free[gpu] != b.free[gpu]:
		return a.free[gpu] < b.free[gpu]
	case (a.capacity[gpu] > 0) != (b.capacity[gpu] > 0):
		return a.capacity[gpu] == 0
	}
	return orderOf(a) > orderOf(b)
}

// fitting yields the open nodes on which need fits.
func (x *placer) fitting(need *resource.Vector) func(func(*Node) bool) {
	return func(yield func(*Node) bool) {
		_ = x.plain.eachFitting(need, yield) && x.withGPUs.eachFitting(need, yield)
	}
}

func (x *placer) hostDelayEnd(k *ask) instant { return k.since.add(x.cfg.Locality.HostDelay) }

func (x *placer) rackDelayEnd(k *ask) instant { return x.hostDelayEnd(k).add(x.cfg.Locality.RackDelay) }

// holdsOut reports whether the ask still waits for one of the preferred nodes.
// It does not wait for nodes that could never take it.
func (x *placer) holdsOut(k *ask, w preferences, until instant) bool {
	if len(w) == 0 || x.clock >= until {
		return false
	}
	for n := range w.nodes {
		if k.eligible(n) && n.fitsBesideMasters(&k.shape.need) {
			return true
		}
	}
	return false
}

// delayEnd returns when the ask next widens its choice of nodes; never if it is not holding out.
func (x *placer) delayEnd(k *ask) instant {
	switch {
	case len(k.hosts)+len(k.racks) == 0 || k.gang:
	case (!k.strict || len(k.racks) > 0) && x.holdsOut(k, k.hosts, x.hostDelayEnd(k)):
		return x.hostDelayEnd(k)
	case !k.strict && x.holdsOut(k, k.racks, x.rackDelayEnd(k)):
		return x.rackDelayEnd(k)
	}
	return never
}

// park parks an ask that cannot use the room that others of its shape could.
func (x *placer) park(k *ask) {
	end := x.delayEnd(k)
	if end == never && (!k.strict || len(k.hosts)+len(k.racks) == 0) {
		k.park(&k.shape.parked)
		if k.key.master {
			k.park(&x.gate.parked)
		}
		return
	}
	k.awaitsPlace = true
	x.awaitingPlace++
	for _, w := range k.hosts {
		k.park(&w.parked)
	}
	for _, w := range k.racks {
		k.park(&w.parked)
	}
	if end != never {
		x.delayed.set(&k.delay, rank{int64(end), k.serial}, allShapes)
	}
}

// forget is for an ask that is no longer parked.
func (x *placer) forget(k *ask) {
	if k.awaitsPlace {
		k.awaitsPlace = false
		x.awaitingPlace--
		x.delayed.remove(&k.delay)
	}
}

// wakeLocal wakes the asks that wait for this very node, its host or its rack.
func (x *placer) wakeLocal(n *Node) {
	if x.awaitingPlace == 0 {
		return
	}
	for _, place := range n.places {
		place.parked.wakeIf(func(k *ask) bool {
			return k.shape.partition == x.partition && (fits(&k.shape.need, &n.free) || k.strict && n.worthReserving(&k.shape.need))
		})
	}
}

func (x *placer) nextDelayEnd() instant {
	if e := x.delayed.first(allShapes); e != nil {
		return instant(e.rank[0])
	}
	return never
}

func (x *placer) endDelays() {
	for x.nextDelayEnd() <= x.clock {
		x.delayed.first(allShapes).item.unpark()
	}
}

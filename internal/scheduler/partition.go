package scheduler

import (
	"heddle/internal/resource"
)

// partition is the nodes that have one label, or none.
type partition struct {
	*core
	label string
	id    int // its index in core.partitions and queue.shares
	root  *share

	nodes  []*Node
	usable int
	// total is the capacity of the usable nodes, plus what is still in use on the others.
	total     resource.Vector
	whole     fractions // total, as far as decisions count it
	asMemory  fractions // how much memory is as large a part of the whole as one of each resource
	resized   bool      // total has changed since the shares were worked out
	resizedAt instant
	changed   bool // an ask may have become servable
	searched  int  // starved queues that unfinished searches have covered since the last change
	limited   int  // containers that have a time limit
	// awaitingNodes are the gangs that only other nodes or limits could help.
	awaitingNodes askSet

	shapes []*shape
	byNeed map[resource.Vector]*shape
	bits   mask // given to shapes

	placer   placer
	reserver reserver
	gangs    gangs
	gate     masterGate
}

// shape is a container size that is asked for in a partition.
type shape struct {
	need      resource.Vector
	bit       mask
	partition *partition
	position  int32
	asks      int
	parked    askSet // until a node has room for it, or is worth reserving
	// oldest and newest are the ends of the list of its reservations, other than a gang's.
	oldest, newest *reservation
	gangs          askSet // that wait while another collects room
	gangRoom       gangRoom
}

// sharedBit stands for gangs, and for the shapes that found no bit free. It is always
// live, so their asks are parked one by one instead of being passed over together.
const sharedBit mask = 1 << 63

func (c *core) partition(label string) *partition {
	p := c.labels[label]
	if p == nil {
		p = &partition{core: c, label: label, id: len(c.partitions), byNeed: map[resource.Vector]*shape{}}
		p.placer, p.reserver, p.gate = placer{partition: p}, reserver{partition: p}, masterGate{partition: p}
		p.gangs = gangs{partition: p, replanAt: never}
		c.labels[label] = p
		c.partitions = append(c.partitions, p)
		c.root.addShares(p)
	}
	return p
}

// live returns the shapes worth looking at.
func (p *partition) live() mask {
	return p.placer.mayFit | p.reserver.reservable() | sharedBit
}

// serveWaiting serves asks in turn until none can go on, or one gives up room that must be offered first.
func (p *partition) serveWaiting() {
	p.reserver.yielded = 0
	for k := p.root.next(p.live()); k != nil; k = p.root.next(p.live()) {
		if k.gang {
			p.gangs.serve(k)
		} else {
			p.serve(k)
		}
		if len(p.freed) > 0 {
			p.changed = true
			return
		}
	}
	p.changed = false
}

// serve acts on the ask whose turn it is. Every outcome is progress: a grant, a
// reservation, or something taken out of the running until an event brings it back.
func (p *partition) serve(k *ask) {
	n := p.placer.findRoom(k)
	fit := n != nil
	if !fit {
		n = p.reserver.findNode(k)
	}
	switch {
	case n == nil:
	case k.overLimit():
		k.awaitLimit()
		return
	case fit:
		k.grant(n, 0)
		return
	case p.reserver.mayReserve(k):
		p.reserver.reserve(k, n)
		return
	default:
		p.reserver.yield(k.shape)
	}
	if p.live()&k.shape.bit != 0 {
		p.placer.park(k)
	}
}

// weigh returns a size's dominant share, expressed as memory so that ranks stay comparable as nodes join.
func (p *partition) weigh(size *resource.Vector) float64 {
	most := float64(size[resource.Memory])
	for i := resource.VCores; i < len(size); i++ {
		if size[i] == 0 {
			continue
		}
		if part := float64(size[i]) * p.asMemory[i]; part > most {
			most = part
		}
	}
	return most
}

// takeShape gives an ask the shape of its size.
func (k *ask) takeShape() {
	p := k.demand.partition
	need := p.counted(k.size)
	h := p.byNeed[need]
	if h == nil {
		lowestFree := ^p.bits & (p.bits + 1)
		h = &shape{need: need, bit: lowestFree, partition: p, position: int32(len(p.shapes))}
		p.bits |= h.bit &^ sharedBit
		p.placer.mayFit |= h.bit
		p.reserver.mayFind |= h.bit
		p.byNeed[need] = h
		p.shapes = append(p.shapes, h)
	}
	h.asks++
	k.shape = h
}

func (k *ask) dropShape() {
	h, p := k.shape, k.shape.partition
	h.asks--
	if h.asks > 0 {
		return
	}
	p.bits &^= h.bit
	p.shapes = cut(p.shapes, h.position, func(h *shape) *int32 { return &h.position })
	delete(p.byNeed, h.need)
}

// ruleOut records in a set of possible shapes that no node serves this one.
func (h *shape) ruleOut(possible *mask) {
	*possible &^= h.bit &^ sharedBit
}

// revive brings back the shapes and the parked asks that a node's room could serve.
func (p *partition) revive(n *Node) {
	for _, h := range p.shapes {
		switch {
		case fits(&h.need, &n.free):
			p.placer.mayFit |= h.bit
			p.gangs.noteRoom(h)
		case !n.worthReserving(&h.need):
			continue
		}
		p.reserver.mayFind |= h.bit
		p.changed = true
		h.parked.wake()
	}
	p.placer.wakeLocal(n)
}

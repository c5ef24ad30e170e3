package scheduler

import (
	"math"

	"heddle/internal/resource"
)

// nodeIndex holds the open nodes of a partition that have free memory. Nodes are
// grouped in rows by everything else that is free, so the node with the most
// memory speaks for its row, and a search costs the same at any cluster size.
type nodeIndex struct {
	rows  []*row // those that have nodes
	byKey map[resource.Vector]*row
}

// row is a heap of nodes, the one with most free memory first.
type row struct {
	// key is what its nodes have free, but with their total memory in place of free memory.
	key      resource.Vector
	heap     []slot
	position int32
}

type slot struct {
	order int64 // free memory, then seniority
	node  *Node
}

const seniorityBits = 28

// maxIdleRows bounds the empty rows that are kept to be used again.
const maxIdleRows = 1024

func orderOf(n *Node) int64 {
	return min(n.free[resource.Memory], math.MaxInt32)<<seniorityBits | ^n.serial&(1<<seniorityBits-1)
}

// update puts a node where it now belongs, which may be nowhere.
func (x *nodeIndex) update(n *Node) {
	if n.row != nil {
		x.remove(n)
	}
	if !n.isOpen() || n.free[resource.Memory] == 0 {
		return
	}
	key := n.free
	key[resource.Memory] = n.capacity[resource.Memory]
	r := x.byKey[key]
	if r == nil {
		if x.byKey == nil {
			x.byKey = map[resource.Vector]*row{}
		}
		r = &row{key: key}
		x.byKey[key] = r
	}
	if len(r.heap) == 0 {
		r.position = int32(len(x.rows))
		x.rows = append(x.rows, r)
	}
	n.row = r
	r.heap = append(r.heap, slot{})
	r.sift(len(r.heap)-1, slot{orderOf(n), n})
}

func (x *nodeIndex) remove(n *Node) {
	r, last := n.row, len(n.row.heap)-1
	moved := r.heap[last]
	n.row, r.heap = nil, r.heap[:last]
	if moved.node != n {
		r.sift(int(n.slot), moved)
	}
	if last == 0 {
		x.rows = cut(x.rows, r.position, func(r *row) *int32 { return &r.position })
		if len(x.byKey) > len(x.rows)+maxIdleRows {
			delete(x.byKey, r.key)
		}
	}
}

// sift fills the hole at i with s, moving it up or down to its place.
func (r *row) sift(i int, s slot) {
	for i > 0 && r.heap[(i-1)/2].order < s.order {
		r.put(i, r.heap[(i-1)/2])
		i = (i - 1) / 2
	}
	for child := 2*i + 1; child < len(r.heap); child = 2*i + 1 {
		if child+1 < len(r.heap) && r.heap[child+1].order > r.heap[child].order {
			child++
		}
		if r.heap[child].order <= s.order {
			break
		}
		r.put(i, r.heap[child])
		i = child
	}
	r.put(i, s)
}

func (r *row) put(i int, s slot) {
	r.heap[i] = s
	s.node.slot = int32(i)
}

// best returns the highest acceptable slot at or beneath i that beats floor, or else floor.
func (r *row) best(i int, floor slot, accept func(*Node) bool) slot {
	if i >= len(r.heap) || r.heap[i].order <= floor.order {
		return floor
	}
	if accept == nil || accept(r.heap[i].node) {
		return r.heap[i]
	}
	return r.best(2*i+2, r.best(2*i+1, floor, accept), accept)
}

// floorFor returns a slot that exactly the nodes with enough free memory beat.
func floorFor(need *resource.Vector) slot {
	return slot{order: need[resource.Memory]<<seniorityBits - 1}
}

// roomiest returns the acceptable node with the most free memory on which need fits.
// A nil accept takes any node.
func (x *nodeIndex) roomiest(need *resource.Vector, accept func(*Node) bool) *Node {
	best := floorFor(need)
	for _, r := range x.rows {
		if r.heap[0].order > best.order && fits(need, &r.key) {
			best = r.best(0, best, accept)
		}
	}
	return best.node
}

// fewestGPUs returns the acceptable node with the fewest free GPUs on which need fits.
func (x *nodeIndex) fewestGPUs(need *resource.Vector, accept func(*Node) bool) (best *Node) {
	for _, r := range x.rows {
		if !fits(need, &r.key) || best != nil && r.key[resource.GPU] > best.free[resource.GPU] {
			continue
		}
		if n := r.best(0, floorFor(need), accept).node; n != nil && (best == nil || suitsBetter(need, n, best)) {
			best = n
		}
	}
	return best
}

// eachFitting yields the nodes on which need fits, and reports whether it got to the end.
func (x *nodeIndex) eachFitting(need *resource.Vector, yield func(*Node) bool) bool {
	for _, r := range x.rows {
		if fits(need, &r.key) && !r.eachAbove(0, floorFor(need), yield) {
			return false
		}
	}
	return true
}

func (r *row) eachAbove(i int, floor slot, yield func(*Node) bool) bool {
	return i >= len(r.heap) || r.heap[i].order <= floor.order ||
		yield(r.heap[i].node) && r.eachAbove(2*i+1, floor, yield) && r.eachAbove(2*i+2, floor, yield)
}

// smallest returns an acceptable node on which need fits, and that is among the smallest.
func (x *nodeIndex) smallest(need *resource.Vector, accept func(*Node) bool) (best *Node) {
	size := func(n *Node) rank {
		return rank{n.capacity[resource.GPU]<<32 + n.capacity[resource.Memory], n.free[resource.Memory], n.serial}
	}
	var least rank
	for _, r := range x.rows {
		if !fits(need, &r.key) {
			continue
		}
		if n := r.best(0, floorFor(need), accept).node; n != nil {
			if candidate := size(n); best == nil || candidate.before(&least) {
				best, least = n, candidate
			}
		}
	}
	return best
}

// closest returns the acceptable node that is nearest to having room for need.
func (x *nodeIndex) closest(need *resource.Vector, accept func(*Node) bool) *Node {
	var best slot
	most := 0.0
	reservable := func(n *Node) bool { return n.fitsBesideMasters(need) && (accept == nil || accept(n)) }
	for _, r := range x.rows {
		if r.key[resource.Memory] < need[resource.Memory] || covered(need, &r.key) == 0 {
			continue
		}
		if s := r.best(0, slot{}, reservable); s.node != nil {
			if part := covered(need, &s.node.free); part > most || part == most && s.order > best.order {
				best, most = s, part
			}
		}
	}
	return best.node
}

package scheduler

import (
	"slices"
	"time"

	"heddle/internal/resource"
)

// NodeSpec describes a node.
type NodeSpec struct {
	ID, Host, Rack, Label string
	Capacity              resource.Vector
	// Features are what it can do that asks may require.
	Features []string
}

// Node is a machine that runs containers.
type Node struct {
	// What searches read comes first, so that it shares a cache line.
	partition *partition
	row       *row  // nil while it is not in the index
	slot      int32 // in the row's heap
	usable    bool
	freed     bool // it is in core.freed
	watched   bool // it is in preemptor.nodes
	serial    int64
	free      resource.Vector // never negative
	allocated resource.Vector
	capacity  resource.Vector
	masters   resource.Vector // the part of allocated that AMs hold
	// reservations are all of one application. Only a gang or preemption makes more than one.
	reservations     []*reservation
	allocations      []*Allocation
	victims          []*victim
	releasedAt       instant
	reservedPosition int32 // in reserver.reserved
	features         []string
	places           [3]*place // its ID, host and rack
	position         int32     // in partition.nodes
	id               string
	why              string // it is not usable

	// Owner is for the caller's use.
	Owner any
}

// Indexes into Node.places.
const (
	byID = iota
	byHost
	byRack
)

// ID returns the ID that the node was added with.
func (n *Node) ID() string { return n.id }

// Allocated returns what the node's containers hold.
func (n *Node) Allocated() resource.Vector { return n.allocated }

// AddNode adds a usable node.
func (s *Scheduler) AddNode(now time.Time, spec NodeSpec) *Node {
	s.begin(now)
	p := s.partition(spec.Label)
	n := &Node{id: spec.ID, capacity: spec.Capacity, free: spec.Capacity, features: spec.Features, partition: p, position: int32(len(p.nodes)), serial: s.nextSerial()}
	n.places = [...]*place{s.hosts.use(spec.ID), s.hosts.use(spec.Host), s.racks.use(spec.Rack)}
	for _, place := range n.places {
		place.nodes = append(place.nodes, n)
	}
	p.nodes = append(p.nodes, n)
	s.largest = s.largest.Max(spec.Capacity)
	s.SetUnusable(now, n, "")
	return n
}

// RemoveNode removes a node, releasing any allocations still on it.
func (s *Scheduler) RemoveNode(now time.Time, n *Node) {
	if n.position < 0 {
		return
	}
	s.SetUnusable(now, n, "removed")
	for len(n.allocations) > 0 {
		s.Release(now, n.allocations[0])
	}
	for _, place := range n.places {
		place.nodes = without(place.nodes, n)
		place.drop()
	}
	p := n.partition
	p.nodes = cut(p.nodes, n.position, func(n *Node) *int32 { return &n.position })
	n.position = -1
}

// SetUnusable says why a node takes no more containers, or with "" that it does again.
// It keeps the containers that it has.
func (s *Scheduler) SetUnusable(now time.Time, n *Node, why string) {
	s.begin(now)
	n.why = why
	if n.position < 0 || n.usable == (why == "") {
		return
	}
	p, idle := n.partition, n.capacity.Sub(n.allocated)
	n.usable, p.resized = why == "", true
	if n.usable {
		p.usable++
		add(&p.total, &idle, 1)
	} else {
		p.usable--
		add(&p.total, &idle, -1)
		n.cancelReservations()
	}
	n.reopen()
}

func (n *Node) has(features []string) bool {
	return !slices.ContainsFunc(features, func(name string) bool { return !slices.Contains(n.features, name) })
}

func (n *Node) isPreempting() bool { return len(n.reservations) > 0 && n.reservations[0].preempting }

// isOpen reports whether any ask may use the node.
func (n *Node) isOpen() bool { return n.usable && len(n.reservations) == 0 }

// fitsBesideMasters reports whether need would fit once everything but the AMs has ended.
// An AM outlasts its application's asks, so waiting for one could be waiting for ever.
func (n *Node) fitsBesideMasters(need *resource.Vector) bool {
	return !overruns(&n.masters, need, &n.capacity)
}

// worthReserving reports whether the node has some room for need, and could have enough.
func (n *Node) worthReserving(need *resource.Vector) bool {
	for i := range need {
		if need[i] > 0 && n.free[i] == 0 {
			return false
		}
	}
	return n.fitsBesideMasters(need)
}

// reopen has the node offered to waiting asks at the next Schedule, which also indexes it again.
func (n *Node) reopen() {
	p := n.partition
	if n.row != nil {
		p.placer.indexOf(n).remove(n)
	}
	if !n.freed {
		n.freed = true
		p.freed = append(p.freed, n)
	}
}

// charge adds (sign 1) or removes (sign -1) a container.
func (n *Node) charge(a *Allocation, sign int64) {
	p := n.partition
	add(&n.allocated, &a.Size, sign)
	for i := range n.free {
		n.free[i] = max(n.capacity[i]-n.allocated[i], 0)
	}
	if !n.usable {
		add(&p.total, &a.Size, sign)
		p.resized = true
	}
}

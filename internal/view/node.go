package view

import (
	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/resource"
)

type node struct {
	// info is as the core describes it.
	info        *heddlev1.Node
	usable      bool
	reservation *heddlev1.Reservation

	containers map[string]*container
	allocated  resource.Vector
	usage      usage

	// shown is nil after any change.
	shown *heddlev1.Node
}

func (m *Model) nodeChanged(change cluster.NodeChanged) {
	n := m.nodes[change.ID]
	if change.Node == nil {
		// Containers of it may end in the same Facts, so it stays until it is empty.
		if n != nil && len(n.containers) == 0 {
			delete(m.nodes, change.ID)
		}
		m.nodeOrder.Delete(change.ID)
		return
	}
	if n == nil {
		n = &node{containers: map[string]*container{}}
		m.nodes[change.ID] = n
	}
	m.nodeOrder.Set(change.ID, n)
	n.info, n.usable, n.shown = change.Node, change.Usable, nil
}

func (m *Model) showNode(n *node) *heddlev1.Node {
	if n.shown == nil {
		n.shown = &heddlev1.Node{
			Info: n.info.Info, State: n.info.State, HealthReport: n.info.HealthReport, ChangedAtMs: n.info.ChangedAtMs,
			DrainDeadlineAtMs: n.info.DrainDeadlineAtMs, Reservation: n.reservation,
			Allocated: m.catalog.Proto(n.allocated), ContainersRunning: int32(len(n.containers)), Usage: n.usage.proto(),
		}
	}
	return n.shown
}

// Node returns one node, or fails with cluster.ErrNotFound.
func (m *Model) Node(id string) (*heddlev1.Node, error) {
	m.lock()
	defer m.mu.Unlock()
	if n, listed := m.nodeOrder.Get(id); listed {
		return m.showNode(n), nil
	}
	return nil, cluster.NoSuchNode(id)
}

// Nodes lists the nodes by ID.
func (m *Model) Nodes() []*heddlev1.Node {
	m.lock()
	defer m.mu.Unlock()
	nodes := make([]*heddlev1.Node, 0, m.nodeOrder.Len())
	m.nodeOrder.Scan(func(_ string, n *node) bool {
		nodes = append(nodes, m.showNode(n))
		return true
	})
	return nodes
}

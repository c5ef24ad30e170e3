package web

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"heddle/api/heddlev1"
)

const (
	// maxCards is the most nodes that the map draws with their names.
	maxCards = 24
	// maxCells bounds the map. In a larger cluster a cell stands for several nodes.
	maxCells = 1000
)

type nodesView struct {
	table[*heddlev1.Node]
	Tabs    []tab
	Cards   []*heddlev1.Node
	Cells   []cell
	PerCell int
}

type cell struct{ Class, Title, URL string }

func (s *Server) nodesPage(r *http.Request) (page, error) {
	list, err := s.backend.ListNodes(r.Context(), &heddlev1.Empty{})
	if err != nil {
		return page{}, err
	}
	found := search(r.URL.Query().Get("q"))
	nodes, tabs := byState(list.Nodes, func(n *heddlev1.Node) bool { return found(n.Info.GetId(), n.Info.GetRack(), n.Info.GetLabel()) },
		nodeState, []string{"running", "unhealthy", "draining", "lost", "stopped"}, r.URL.Query().Get("state"))
	view := nodesView{Tabs: tabs, table: paginate(r.URL, nodes, orders[*heddlev1.Node]{
		"id":         by(func(n *heddlev1.Node) string { return n.Info.GetId() }),
		"rack":       by(func(n *heddlev1.Node) string { return n.Info.GetRack() }),
		"state":      by((*heddlev1.Node).GetState),
		"containers": by((*heddlev1.Node).GetContainersRunning),
		"memory":     by(func(n *heddlev1.Node) int64 { return n.Allocated.GetMemoryMib() }),
		"vcores":     by(func(n *heddlev1.Node) int64 { return n.Allocated.GetVcores() }),
	})}
	if len(nodes) <= maxCards {
		view.Cards = nodes
	} else {
		view.PerCell = (len(nodes) + maxCells - 1) / maxCells
		unsorted := view.view
		unsorted.url, _ = url.Parse(view.With("sort", ""))
		for group := range slices.Chunk(nodes, view.PerCell) {
			link := unsorted.With("page", strconv.Itoa(1+len(view.Cells)*view.PerCell/pageSize)) + "#list"
			view.Cells = append(view.Cells, newCell(group, link))
		}
	}
	return page{Template: "nodes", Title: "Nodes", Section: "nodes", Data: view}, nil
}

func nodeState(node *heddlev1.Node) string {
	switch node.State {
	case heddlev1.Node_NEW, heddlev1.Node_RUNNING:
		return "running"
	case heddlev1.Node_UNHEALTHY:
		return "unhealthy"
	case heddlev1.Node_DECOMMISSIONING:
		return "draining"
	case heddlev1.Node_LOST:
		return "lost"
	}
	return "stopped"
}

// newCell shades a group of nodes by the memory in use, and marks it if any is reserved or not running.
func newCell(group []*heddlev1.Node, link string) cell {
	var used, capacity int64
	state, reserved := "running", ""
	for _, node := range group {
		used, capacity = used+node.Allocated.GetMemoryMib(), capacity+node.Info.GetCapacity().GetMemoryMib()
		if its := nodeState(node); state == "running" || its == "unhealthy" || its == "lost" {
			state = its
		}
		if node.Reservation != nil {
			reserved = " reserved"
		}
	}
	name := group[0].Info.GetId()
	if len(group) == 1 {
		link = "/nodes/" + url.PathEscape(name)
	} else {
		name += fmt.Sprintf(" and %d more", len(group)-1)
	}
	level := min(4, (4*used+capacity-1)/max(1, capacity))
	return cell{
		Class: fmt.Sprintf("level%d %s%s", level, state, reserved), URL: link,
		Title: fmt.Sprintf("%s: %s of %s, %s%s", name, formatMiB(used), formatMiB(capacity), state, reserved),
	}
}

type nodeView struct {
	*heddlev1.Node
	Containers table[*heddlev1.Container]
}

func (s *Server) nodePage(r *http.Request) (page, error) {
	node, err := s.backend.GetNode(r.Context(), &heddlev1.NodeRequest{NodeId: r.PathValue("node")})
	if err != nil {
		return page{}, err
	}
	list, err := s.backend.ListContainers(r.Context(), &heddlev1.ListContainersRequest{NodeId: node.Info.GetId()})
	return page{Template: "node", Title: node.Info.GetId(), Section: "nodes", Data: nodeView{node, containerTable(r, list)}}, err
}

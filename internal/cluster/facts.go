package cluster

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/resource"
)

// Facts say what has happened, for those who report on it. They share nothing
// that the Cluster will change. Each list is in order, and follows on those before it.
type Facts struct {
	// Catalog names the resources in the vectors.
	Catalog  resource.Catalog
	Nodes    []NodeChanged
	Apps     []AppChanged
	Logs     []LogsChanged
	Granted  []ContainerGranted
	Started  []ContainerStarted
	Ended    []ContainerEnded
	Recalled []*heddlev1.Container
	// Forgotten are the ended applications that have left the Cluster. Whoever
	// keeps them from here on deletes their records, which are at AppKey.
	Forgotten []ids.App
	Acts      []Act
}

// NodeChanged describes a node, apart from its containers. Node is nil once it has left the listings.
type NodeChanged struct {
	ID   string
	Node *heddlev1.Node
	// Usable is set if it takes containers.
	Usable bool
}

// AppChanged says that an application was submitted, was recovered, or is no longer as it was.
type AppChanged struct {
	ID ids.App
	// Info is nil if only the fields after it changed. It leaves out the nodes.
	Info       *heddlev1.App
	FirstQueue string
	Progress   *heddlev1.Progress
	// Pending sums the containers that it has asked for and not got, and Unmet counts them.
	Pending resource.Vector
	Unmet   int
}

// LogsChanged says that an application has come to a node, or how far the node is with its logs.
type LogsChanged struct {
	App  ids.App
	Node *heddlev1.AppNode
}

// ContainerGranted says that a container holds resources. It may be from an earlier epoch.
type ContainerGranted struct {
	ID        ids.Container
	Name      string
	NodeID    string
	Size      resource.Vector
	Priority  int32
	RequestID int64
	AtMs      int64
	// Adopted is set if it was granted in an earlier epoch.
	Adopted bool
}

// ContainerStarted says that a node has launched a container.
type ContainerStarted struct {
	Name, NodeID string
	AtMs         int64
}

// ContainerEnded says that a container's resources are free again.
type ContainerEnded struct {
	Name, NodeID string
	AtMs         int64
	Code         int32
	Diagnostics  string
	// Usage is nil unless its node reported it with the exit.
	Usage *heddlev1.Usage
}

// An Act is one line of the audit trail.
type Act struct {
	What string
	// By is a user's name, or one of the constants below.
	By string
	// Details are keys and values in turn.
	Details []string
}

// Who acted, where it was no user. No user's name has brackets.
const (
	ByCluster = "(heddle)"
	ByMaster  = "(master)"
	ByNode    = "(node)"
)

// Figures are the scheduler's own view of the queues and of who waits.
type Figures struct {
	// Queues are depth first, from the root.
	Queues            []*heddlev1.Queue
	Reservations      []*heddlev1.Reservation
	Waits             map[string]int32
	MaximumAllocation *heddlev1.Resource
}

// Figures takes time in proportion to FiguresCost, so unlike Facts they do not come with every Flush.
func (c *Cluster) Figures() *Figures {
	f := &Figures{
		Queues: c.sched.Queues(), Reservations: c.sched.Reservations(), Waits: c.sched.WaitCounts(c.now),
		MaximumAllocation: c.catalog.Proto(c.sched.MaximumAllocation(nil)),
	}
	c.figureRows = len(f.Queues) + len(f.Reservations)
	return f
}

// FiguresCost estimates the work of Figures, in units of about a microsecond.
func (c *Cluster) FiguresCost() int { return 5*c.figureRows + len(c.apps) - len(c.history) }

func (c *Cluster) act(what, by string, details ...string) {
	c.pending.Facts.Acts = append(c.pending.Facts.Acts, Act{what, by, details})
}

func (c *Cluster) actOn(a *app, what, by string, details ...string) {
	c.act(what, by, append([]string{"app", a.info.Id, "user", a.info.User, "queue", a.info.Queue}, details...)...)
}

func (a *app) changed() AppChanged {
	change := AppChanged{ID: a.id, FirstQueue: a.record.FirstQueue, Progress: a.info.Progress}
	if a.effects&(unsaved|unannounced) != 0 {
		change.Info = a.describe()
	}
	if a.sched != nil {
		change.Pending, change.Unmet = a.sched.Pending()
	}
	return change
}

// describe copies info, without the nodes: an application may be on thousands.
func (a *app) describe() *heddlev1.App {
	nodes := a.info.Nodes
	a.info.Nodes = nil
	info := proto.CloneOf(a.info)
	a.info.Nodes = nodes
	return info
}

func (c *Cluster) nodeChanged(n *node) NodeChanged {
	if c.nodes[n.id] != n {
		return NodeChanged{ID: n.id}
	}
	report := n.health
	if report == "" && n.sched != nil && !n.connected {
		report = "its connection is down"
	}
	return NodeChanged{n.id, &heddlev1.Node{
		Info: n.info, State: n.state, HealthReport: report, ChangedAtMs: n.changedAtMs, DrainDeadlineAtMs: n.orders.deadlineAtMs,
	}, n.unusable == ""}
}

// recall passes on what a node knows of containers that ended unseen. Some may be in the history already.
func (c *Cluster) recall(n *node, hello *heddlev1.NodeUpdate) {
	diagnostics := map[string]string{}
	for _, exit := range hello.Exits {
		diagnostics[exit.ContainerId] = exit.Diagnostics
	}
	for _, k := range hello.Ended {
		c.recallEnded(n, k, diagnostics[k.Id])
	}
}

// recallStray passes on the end of a container that outlived a restart without being adopted,
// such as one whose application had just been killed.
func (c *Cluster) recallStray(n *node, exit *heddlev1.Exit) {
	claims := n.strays[exit.ContainerId]
	if claims == nil {
		return
	}
	delete(n.strays, exit.ContainerId)
	c.recallEnded(n, &heddlev1.Container{
		Id: exit.ContainerId, Size: claims.Size, Priority: claims.Priority, RequestId: claims.RequestId,
		StartedAtMs: c.grantedAtMs(claims), ExitCode: exit.Code, Usage: exit.Usage,
	}, exit.Diagnostics)
}

func (c *Cluster) recallEnded(n *node, k *heddlev1.Container, diagnostics string) {
	if id, a := c.ownerOf(k.Id); a != nil && id.Epoch < c.cfg.Epoch && a.containers[k.Id] == nil && k.Size != nil {
		k.NodeId, k.NodeHttpAddress, k.Diagnostics = n.id, n.info.HttpAddress, shorten(diagnostics, maxKeptExitBytes)
		k.FinishedAtMs = cmp.Or(k.FinishedAtMs, c.nowMs())
		k.GrantedAtMs = cmp.Or(k.StartedAtMs, k.FinishedAtMs)
		c.pending.Facts.Recalled = append(c.pending.Facts.Recalled, k)
	}
}

// Waits says why an application waits. It is empty if it does not.
func (c *Cluster) Waits(appID string) []*heddlev1.Wait {
	a, err := c.findApp(appID)
	if err != nil || a.info.Ended() {
		return nil
	}
	return c.explain(c.sched.Why(c.now, a.sched))
}

func word(state interface{ String() string }) string { return strings.ToLower(state.String()) }

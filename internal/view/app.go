package view

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/resource"
	"heddle/internal/statepb"
)

// shownFor is how long an unchanged application's view stands, although its containers' time runs on.
const shownFor = 250 * time.Millisecond

type app struct {
	id         ids.App
	info       *heddlev1.App
	firstQueue string
	progress   *heddlev1.Progress

	pending, reserved resource.Vector
	unmet             int

	// nodes may be shared with views, and is then copied before an entry is replaced.
	nodes       []*heddlev1.AppNode
	nodeAt      map[string]int
	nodesShared bool

	running []*container
	holdings
	// tally sums its ended containers, and unsaved lists those that are not in the history yet.
	tally     *statepb.Tally
	unsaved   []*statepb.Container
	inBacklog bool

	// shown is nil after any change.
	shown   *heddlev1.App
	shownAt time.Time
}

func (m *Model) appChanged(change *cluster.AppChanged) {
	a := m.apps[change.ID]
	if a == nil {
		a = &app{id: change.ID, firstQueue: change.FirstQueue, tally: m.opts.Stored.takeTally(change.ID)}
		m.apps[a.id], m.live[a.id] = a, a
		m.byAge.Set(a)
		countsOf(m.counters, a.firstQueue).Submitted++
	}
	if change.Info != nil {
		a.info = change.Info
	}
	if a.info.Ended() && m.live[a.id] != nil {
		delete(m.live, a.id)
		countEnd(m.counters, a.info)
		m.ended = append(m.ended, a.id)
	}
	a.progress, a.pending, a.unmet = change.Progress, change.Pending, change.Unmet
	m.touch(a, change.Info != nil)
}

func (m *Model) logsChanged(change cluster.LogsChanged) {
	a := m.apps[change.App]
	i, known := a.nodeAt[change.Node.NodeId]
	if known {
		if a.nodesShared {
			a.nodes, a.nodesShared = slices.Clone(a.nodes), false
		}
		a.nodes[i] = change.Node
	} else {
		if a.nodeAt == nil {
			a.nodeAt = map[string]int{}
		}
		a.nodeAt[change.Node.NodeId], a.nodes = len(a.nodes), append(a.nodes, change.Node)
	}
	m.touch(a, !known)
}

// App returns an application, live or ended, or fails with cluster.ErrNotFound.
func (m *Model) App(ctx context.Context, id ids.App) (*heddlev1.App, error) {
	m.lock()
	var shown *heddlev1.App
	if a := m.apps[id]; a != nil {
		shown = m.show(a, time.Now())
	}
	m.mu.Unlock()
	if shown != nil {
		return shown, nil
	}
	return m.archivedApp(ctx, id)
}

func (m *Model) archivedApp(ctx context.Context, id ids.App) (*heddlev1.App, error) {
	ended, err := m.opts.History.App(ctx, id)
	if ended == nil {
		return nil, cmp.Or(err, cluster.NoSuchApp(id))
	}
	shown := ended.Life.API()
	shown.Allocated, shown.Reserved, shown.Pending = &heddlev1.Resource{}, &heddlev1.Resource{}, &heddlev1.Resource{}
	complete(shown, ended.Tally, history.UseOf(ended.Tally))
	return shown, nil
}

func (m *Model) show(a *app, now time.Time) *heddlev1.App {
	if a.shown != nil && (len(a.running) == 0 || now.Sub(a.shownAt) < shownFor) {
		return a.shown
	}
	shown := proto.CloneOf(a.info)
	shown.Progress, shown.Nodes, a.nodesShared = a.progress, slices.Clip(a.nodes), true
	shown.Allocated, shown.Reserved, shown.Pending = m.catalog.Proto(a.allocated), m.catalog.Proto(a.reserved), m.catalog.Proto(a.pending)
	shown.ContainersRunning, shown.ContainersPending = int32(len(a.running)), capped(a.unmet)
	complete(shown, a.tally, a.use(now.UnixMilli()))
	shown.Usage.MemoryBytes, shown.Usage.Millicores = a.usage.memoryBytes, a.usage.millicores
	shown.Usage.PeakMemoryBytes = max(shown.Usage.PeakMemoryBytes, a.usage.peakBytes)
	a.shown, a.shownAt = shown, now
	return shown
}

func capped[N int | int64](n N) int32 { return int32(min(n, math.MaxInt32)) }

// complete fills in what is worked out from an application's containers and nodes.
func complete(shown *heddlev1.App, tally *statepb.Tally, use history.Use) {
	shown.MemoryMibSeconds, shown.UsedMemoryMibSeconds = use.MemoryMiBSeconds, use.UsedMemoryMiBSeconds
	shown.VcoreSeconds, shown.GpuSeconds = use.VCoreMs/1000, use.GPUMs/1000
	shown.Usage = &heddlev1.Usage{CpuMs: use.CPUMs, PeakMemoryBytes: tally.GetPeakMemoryBytes()}
	shown.ContainersEnded, shown.ContainersFailed = tally.GetContainers(), tally.GetFailed()
	shown.PreemptedContainers, shown.PreemptedMasters, shown.Preempted = tally.GetPreemptedContainers(), tally.GetPreemptedMasters(), tally.GetPreempted().API()
	shown.LogState = logState(shown)
}

// logRanks orders the states of an application's logs on its nodes, the worst last.
var logRanks = map[heddlev1.LogStatus_State]int{
	heddlev1.LogStatus_SUCCEEDED: 0, heddlev1.LogStatus_TIME_OUT: 1, heddlev1.LogStatus_FAILED: 2,
	heddlev1.LogStatus_NOT_START: 3, heddlev1.LogStatus_RUNNING: 4, heddlev1.LogStatus_RUNNING_WITH_FAILURE: 5,
}

func logState(shown *heddlev1.App) heddlev1.LogStatus_State {
	worst := heddlev1.LogStatus_NOT_START
	if shown.Ended() {
		worst = heddlev1.LogStatus_SUCCEEDED
	}
	for _, used := range shown.Nodes {
		if state := used.Logs.GetState(); state != worst && logRanks[state] > logRanks[worst] {
			worst = state
		}
	}
	return worst
}

// use adds what the running containers have held and used so far to the tally of the ended ones.
func (a *app) use(nowMs int64) history.Use {
	age := nowMs - a.info.SubmittedAtMs
	held := a.allocated.Times(age).Sub(a.heldFrom).Max(resource.Vector{})
	use := history.UseOf(a.tally)
	use.MemoryMiBSeconds = (a.tally.MemoryMibMs + held[resource.Memory]) / 1000
	use.UsedMemoryMiBSeconds = (a.tally.UsedMemoryMibMs + a.usedMiBMs) / 1000
	use.VCoreMs, use.GPUMs, use.CPUMs = use.VCoreMs+held[resource.VCores], use.GPUMs+held[resource.GPU], use.CPUMs+a.usage.cpuMs
	if len(a.running) > 0 {
		use.OverAsk = history.OverAsk{} // Those that still run may need more.
	}
	return use
}

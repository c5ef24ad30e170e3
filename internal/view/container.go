package view

import (
	"cmp"
	"context"
	"slices"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/history"
	"heddle/internal/ids"
	"heddle/internal/resource"
	"heddle/internal/statepb"
)

// maxEndedListed bounds the memory of one listing.
const maxEndedListed = 1_000_000

// container is one that holds resources.
type container struct {
	cluster.ContainerGranted
	app *app
	// slot is its place in app.running.
	slot        int
	startedAtMs int64
	usage       usage
	// memorySum adds up the memory of its samples, and usedMiBMs is their mean times its age at the last.
	samples, memorySum, usedMiBMs int64
}

// usage is heddlev1.Usage as a value.
type usage struct{ memoryBytes, peakBytes, cpuMs, millicores int64 }

func usageOf(u *heddlev1.Usage) usage {
	return usage{u.GetMemoryBytes(), u.GetPeakMemoryBytes(), u.GetCpuMs(), u.GetMillicores()}
}

func (u usage) proto() *heddlev1.Usage {
	return &heddlev1.Usage{MemoryBytes: u.memoryBytes, PeakMemoryBytes: u.peakBytes, CpuMs: u.cpuMs, Millicores: u.millicores}
}

// replace changes one part of a sum. The peak is that of the largest part so far.
func (u *usage) replace(old, now usage) {
	u.memoryBytes += now.memoryBytes - old.memoryBytes
	u.cpuMs += now.cpuMs - old.cpuMs
	u.millicores += now.millicores - old.millicores
	u.peakBytes = max(u.peakBytes, now.peakBytes)
}

// holdings are sums over an application's running containers, so that showing it does not walk them.
type holdings struct {
	allocated resource.Vector
	// heldFrom sums each size times the application's age at the grant.
	heldFrom  resource.Vector
	usage     usage
	usedMiBMs int64
}

func (k *container) heldFrom() resource.Vector {
	return k.Size.Times(k.AtMs - k.app.info.SubmittedAtMs)
}

func (m *Model) containerGranted(grant *cluster.ContainerGranted) {
	a, n := m.apps[grant.ID.Attempt.App], m.nodes[grant.NodeID]
	k := &container{ContainerGranted: *grant, app: a, slot: len(a.running)}
	a.running, a.allocated, a.heldFrom = append(a.running, k), a.allocated.Add(k.Size), a.heldFrom.Add(k.heldFrom())
	n.containers[k.Name], n.allocated, n.shown = k, n.allocated.Add(k.Size), nil
	if !k.Adopted {
		m.counters.ContainersGranted++
	}
	a.shown = nil
}

func (m *Model) containerStarted(start cluster.ContainerStarted) {
	m.nodes[start.NodeID].containers[start.Name].startedAtMs = start.AtMs
}

func (m *Model) applyUsage(beat heartbeat) {
	n, nowMs := m.nodes[beat.nodeID], time.Now().UnixMilli()
	if n == nil {
		return
	}
	for name, reported := range beat.usage {
		k := n.containers[name]
		if k == nil {
			continue
		}
		k.samples, k.memorySum = k.samples+1, k.memorySum+reported.GetMemoryBytes()
		k.setUsage(n, usageOf(reported), statepb.MiBTimes(k.memorySum/k.samples, nowMs-cmp.Or(k.startedAtMs, nowMs)))
	}
}

func (k *container) setUsage(n *node, now usage, usedMiBMs int64) {
	k.app.usage.replace(k.usage, now)
	n.usage.replace(k.usage, now)
	k.app.usedMiBMs += usedMiBMs - k.usedMiBMs
	k.usage, k.usedMiBMs, k.app.shown, n.shown = now, usedMiBMs, nil, nil
}

func (m *Model) containerEnded(end *cluster.ContainerEnded) {
	n := m.nodes[end.NodeID]
	k := n.containers[end.Name]
	a, last := k.app, k.usage
	if end.Usage != nil {
		last = usageOf(end.Usage)
	}
	k.setUsage(n, usage{}, 0)
	delete(n.containers, k.Name)
	moved := a.running[len(a.running)-1]
	a.running[k.slot], moved.slot = moved, k.slot
	a.running[len(a.running)-1], a.running = nil, a.running[:len(a.running)-1]
	a.allocated, a.heldFrom, n.allocated = a.allocated.Sub(k.Size), a.heldFrom.Sub(k.heldFrom()), n.allocated.Sub(k.Size)
	// One that ended between two heartbeats counts at its peak.
	mean := last.peakBytes
	if k.samples > 0 {
		mean = k.memorySum / k.samples
	}
	m.addEnded(a, mean, &statepb.Container{
		Attempt: k.ID.Attempt.Number, Epoch: k.ID.Epoch, Number: k.ID.Seq, NodeId: k.NodeID, NodeHttpAddress: n.info.Info.HttpAddress,
		Size: m.storedSize(k.Size), Priority: k.Priority, RequestId: k.RequestID,
		GrantedAtMs: k.AtMs, StartedAtMs: k.startedAtMs, FinishedAtMs: end.AtMs, ExitCode: end.Code, Diagnostics: end.Diagnostics,
		PeakMemoryBytes: last.peakBytes, CpuMs: last.cpuMs,
	})
}

// storedSize shares one message among a run of equal sizes.
func (m *Model) storedSize(size resource.Vector) *statepb.Resource {
	if last := &m.backlog; last.size != size || last.storedSize == nil {
		last.size, last.storedSize = size, statepb.ResourceOf(m.catalog.Proto(size))
	}
	return m.backlog.storedSize
}

func (m *Model) addEnded(a *app, meanMemoryBytes int64, ended *statepb.Container) {
	a.tally.Add(ended, meanMemoryBytes)
	if ended.ExitCode == heddlev1.ExitPreempted {
		m.counters.ContainersPreempted++
	}
	m.backlog.addContainer(a, ended)
	m.touch(a, false)
}

func (m *Model) showContainer(k *container) *heddlev1.Container {
	shown := &heddlev1.Container{
		Id: k.Name, State: heddlev1.Container_ALLOCATED, NodeId: k.NodeID, NodeHttpAddress: m.nodes[k.NodeID].info.Info.HttpAddress,
		Size: m.catalog.Proto(k.Size), Priority: k.Priority, RequestId: k.RequestID, GrantedAtMs: k.AtMs, StartedAtMs: k.startedAtMs,
	}
	if k.startedAtMs != 0 {
		shown.State = heddlev1.Container_RUNNING
	}
	if k.samples > 0 {
		shown.Usage = k.usage.proto()
	}
	return shown
}

// NodeContainers lists what runs on a node, oldest first.
func (m *Model) NodeContainers(id string) (*heddlev1.ContainerList, error) {
	m.lock()
	defer m.mu.Unlock()
	n := m.nodes[id]
	if n == nil {
		return nil, cluster.NoSuchNode(id)
	}
	list := &heddlev1.ContainerList{}
	for _, k := range n.containers {
		list.Containers = append(list.Containers, m.showContainer(k))
	}
	sortByGrant(list.Containers)
	return list, nil
}

func sortByGrant(containers []*heddlev1.Container) {
	slices.SortFunc(containers, func(a, b *heddlev1.Container) int {
		return cmp.Or(cmp.Compare(a.GrantedAtMs, b.GrantedAtMs), cmp.Compare(a.Id, b.Id))
	})
}

// AppContainers lists an application's running containers and up to limit ended ones, oldest first.
func (m *Model) AppContainers(ctx context.Context, id ids.App, limit int) (*heddlev1.ContainerList, error) {
	list := &heddlev1.ContainerList{}
	var unsaved []*statepb.Container
	var ended int64
	m.lock()
	a := m.apps[id]
	if a != nil {
		for _, k := range a.running {
			list.Containers = append(list.Containers, m.showContainer(k))
		}
		unsaved, ended = slices.Clip(a.unsaved), a.tally.Containers
	}
	m.mu.Unlock()
	if a == nil {
		archived, err := m.archivedApp(ctx, id)
		if err != nil {
			return nil, err
		}
		ended = archived.ContainersEnded
	}
	var chunks []*statepb.Chunk
	if ended > int64(len(unsaved)) {
		var err error
		if chunks, err = m.opts.History.Chunks(ctx, id); err != nil {
			return nil, err
		}
	}
	picker := endedPicker{app: id, list: list, room: min(cmp.Or(limit, maxEndedListed), maxEndedListed), seen: map[string]bool{}}
	picker.pick(unsaved, chunks, ended)
	sortByGrant(list.Containers)
	return list, nil
}

// endedPicker adds ended containers to a list: the failed ones first, and of each kind the latest first.
type endedPicker struct {
	app  ids.App
	list *heddlev1.ContainerList
	room int
	// seen is needed since a container may have moved on between the look at memory and that at the history.
	seen map[string]bool
}

func (p *endedPicker) pick(unsaved []*statepb.Container, chunks []*statepb.Chunk, ended int64) {
	running, recorded := len(p.list.Containers), int64(len(unsaved))
	for _, k := range p.list.Containers {
		p.seen[k.Id] = true
	}
	for _, failed := range []bool{true, false} {
		p.take(unsaved, failed)
		for _, chunk := range chunks {
			if p.room > 0 && (chunk.Failed > 0 || !failed) {
				containers, _ := history.Unpack(chunk) // Those of a damaged chunk count as missing.
				p.take(containers, failed)
			}
		}
	}
	for _, chunk := range chunks {
		recorded += int64(chunk.Containers)
	}
	listed := int64(len(p.list.Containers) - running)
	if p.room > 0 {
		recorded = listed
	}
	p.list.Missing = max(0, ended-recorded)
	p.list.LeftOut = max(0, ended-listed-p.list.Missing)
}

func (p *endedPicker) take(containers []*statepb.Container, failed bool) {
	for _, ended := range slices.Backward(containers) {
		if p.room == 0 {
			return
		}
		if heddlev1.IsFailure(ended.ExitCode) != failed {
			continue
		}
		if shown := ended.API(p.app); !p.seen[shown.Id] {
			p.seen[shown.Id], p.room = true, p.room-1
			p.list.Containers = append(p.list.Containers, shown)
		}
	}
}

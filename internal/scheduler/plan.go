package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/queues"
	"heddle/internal/resource"
)

// planSteps bounds how many delays and grace periods a plan plays through.
const planSteps = 200

// Plan shows what Reconfigure would do, by doing it to a copy and running that
// until it comes to rest. It assumes that only preempted containers end.
func (s *Scheduler) Plan(now time.Time, cfg *queues.Config) (*heddlev1.QueuePlan, error) {
	trial := s.clone()
	if err := trial.Reconfigure(now, cfg); err != nil {
		return nil, err
	}
	plan := &heddlev1.QueuePlan{Changes: changes(s.Queues(), trial.Queues())}
	starts, evictions := planned{}, planned{}
	for range planSteps {
		decisions := trial.Schedule(now)
		for _, a := range decisions.Granted {
			starts[a.App] = append(starts[a.App], a)
		}
		for _, p := range decisions.Evicted {
			evictions[p.Victim.App] = append(evictions[p.Victim.App], p.Victim)
			trial.Release(now, p.Victim)
		}
		if len(decisions.Evicted) > 0 {
			continue
		}
		if trial.NextDeadline().IsZero() {
			break
		}
		now = now.Add(max(trial.NextDeadline().Sub(now), time.Second))
	}
	plan.Starts, plan.Preemptions = starts.view(trial.catalog), evictions.view(trial.catalog)
	return plan, nil
}

type planned map[*App][]*Allocation

func (w planned) view(catalog *resource.Catalog) (views []*heddlev1.PlannedWork) {
	for _, a := range slices.SortedFunc(maps.Keys(w), bySubmission) {
		var total resource.Vector
		for _, allocation := range w[a] {
			add(&total, &allocation.Size, 1)
		}
		views = append(views, &heddlev1.PlannedWork{AppId: a.spec.ID, Queue: a.queue.Path, Containers: int32(len(w[a])), Total: catalog.Proto(total)})
	}
	return views
}

// changes pairs the queues that differ.
func changes(before, after []*heddlev1.Queue) (list []*heddlev1.QueueChange) {
	old := map[string]*heddlev1.Queue{}
	for _, q := range before {
		old[q.Path] = q
	}
	for _, q := range after {
		if !proto.Equal(old[q.Path], q) {
			list = append(list, &heddlev1.QueueChange{Path: q.Path, Before: old[q.Path], After: q})
		}
		delete(old, q.Path)
	}
	for _, q := range before {
		if old[q.Path] != nil {
			list = append(list, &heddlev1.QueueChange{Path: q.Path, Before: q})
		}
	}
	return list
}

// clone returns an independent scheduler in the same state, except that
// preemptions under way and gangs start afresh.
func (s *Scheduler) clone() *Scheduler {
	c := empty(s.cfg, copyCatalog(s.catalog))
	c.setTime(s.now)
	nodes, asks := map[*Node]*Node{}, map[*ask]*ask{}
	for _, p := range s.partitions {
		c.partition(p.label)
		for _, n := range slices.SortedFunc(slices.Values(p.nodes), func(a, b *Node) int { return cmp.Compare(a.serial, b.serial) }) {
			nodes[n] = c.AddNode(s.now, NodeSpec{n.id, n.places[byHost].name, n.places[byRack].name, p.label, n.capacity, n.features})
			c.SetUnusable(s.now, nodes[n], n.why)
		}
	}
	c.resize()
	for a := range s.apps.all {
		twin := &App{spec: a.spec, master: a.master, needs: slices.Clone(a.needs), protected: a.protected, priority: a.priority, active: a.active, blacklist: a.blacklist, asks: map[askKey]*ask{}}
		for i := range twin.needs {
			twin.needs[i].partition = c.partition(twin.needs[i].partition.label)
		}
		twin.queue = c.leafOrDraining(a.queue.Path, a.queue.Policy)
		c.enrol(twin, a.home.partition.label)
		for _, held := range slices.SortedFunc(slices.Values(a.allocations), func(a, b *Allocation) int { return cmp.Compare(a.serial, b.serial) }) {
			restored := *held
			restored.App, restored.Node, restored.evicted = twin, nodes[held.Node], false
			c.Restore(s.now, restored)
		}
		for _, k := range a.sortedAsks() {
			asks[k] = k.cloneFor(twin)
		}
	}
	for _, p := range s.partitions {
		for r := range p.reserver.all {
			if !r.preempting && !r.ask.gang {
				nodes[r.node].partition.reserver.reserve(asks[r.ask], nodes[r.node])
			}
		}
	}
	return c
}

func (k *ask) cloneFor(a *App) *ask {
	c := a.home.partition.core
	twin := a.newAsk(k.key, k.size, c.partition(k.shape.partition.label))
	twin.strict, twin.gang, twin.features, twin.timeLimit, twin.since, twin.servedAt = k.strict, k.gang, k.features, k.timeLimit, k.since, k.servedAt
	twin.hosts.replace(c.hosts, k.hosts.counts())
	twin.racks.replace(c.racks, k.racks.counts())
	twin.setCount(k.count)
	return twin
}

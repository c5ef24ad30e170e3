package scheduler

import (
	"cmp"
	"slices"

	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/waits"
)

// pendingWait gathers the figures for an application that is not active.
func (in *inspection) pendingWait(a *App) waits.Wait {
	if a.suspension != nil {
		return a.suspension.wait
	}
	u, q, name := a.home.user, a.queue, a.spec.User.Name
	w := waits.Wait{
		Reason: in.pendingReason(a), User: name, Queue: q.Path, Label: a.home.partition.label,
		Size: a.master, Master: !a.master.IsZero(), Since: a.admittedAt,
	}
	limit, need := u.share.amLimit(), in.counted(a.master)
	switch w.Reason {
	case waits.ReasonNoNodes:
		w.Cause = in.noNodes(a.home.partition)
		return w
	case waits.ReasonParallelApps:
		full := q.parallelLimit()
		w.Cause = waits.ParallelApps{Queue: full.Path, Running: full.activeApps, Most: full.MaxParallelApps}
		w.Holders = in.largest(holderKey{w.Reason, full}, func(d *demand) bool { return d.app.active && full.contains(d.app.queue) }, (*demand).held)
	case waits.ReasonUserParallelApps:
		w.Cause = waits.ParallelApps{Running: in.activator.activeByUser[name], Most: in.cfg.MaxParallelAppsOf(name)}
		w.Holders = in.largest(holderKey{w.Reason, name}, func(d *demand) bool { return d.app.active && d.app.spec.User.Name == name }, (*demand).held)
	case waits.ReasonAMShare:
		w.Cause = waits.AMShare{Limit: limitOf(u.share.amUsed, need, limit), Share: q.AMShare}
		w.Holders = in.largest(holderKey{w.Reason, u.share}, func(d *demand) bool { return d.isActiveHome() && d.leaf() == u.share }, (*demand).master)
	case waits.ReasonUserAMShare:
		w.Cause = waits.UserAMShare{Limit: limitOf(u.amUsed, need, u.amLimit(&limit)), Capped: q.UserLimitFactor != queues.NoUserLimit}
		w.Holders = in.largest(holderKey{w.Reason, u}, func(d *demand) bool { return d.isActiveHome() && d.user == u }, (*demand).master)
	}
	w.Place = in.lineOf(u.share).places[a]
	return w
}

// askWait gathers the figures for an ask.
func (in *inspection) askWait(k *ask) waits.Wait {
	p := k.shape.partition
	w := waits.Wait{
		Reason: in.askReason(k), User: k.app.spec.User.Name, Queue: k.app.queue.Path, Label: p.label,
		Ask: k.view(), Size: k.size, Master: k.key.master, Since: in.timeOf(k.since),
	}
	switch w.Reason {
	case waits.ReasonNoNodes:
		w.Cause = in.noNodes(p)
	case waits.ReasonReserved, waits.ReasonPreempting:
		in.reserved(&w, k)
	case waits.ReasonNoNodeFits:
		w.Cause = tooLarge(k)
	case waits.ReasonNodeFeatures:
		w.Cause = waits.Features{}
	case waits.ReasonGangTooLarge:
		w.Cause = waits.GangTooLarge{Room: k.need().room(noMasters, k.count)}
	case waits.ReasonMasterInTheWay:
		in.mastersInTheWay(&w, k)
	case waits.ReasonNodeKeptWhole:
		w.Cause, w.Holders = keptWhole(k), in.holdersOn(p.gate.nodes, true)
	case waits.ReasonPlacement:
		w.Cause = waits.Placement{Places: k.placeNames()}
	case waits.ReasonUserLimit:
		u := k.demand.user
		w.Cause = in.userLimit(k)
		w.Holders = in.largest(holderKey{w.Reason, u}, func(d *demand) bool { return d.user == u }, (*demand).held)
	case waits.ReasonQueueMaximum:
		full, first := k.fullShare()
		w.Cause, w.Holders = maximum(k, full, first), in.holdersIn(full)
	case waits.ReasonLocality:
		end := p.placer.delayEnd(k)
		if end == never {
			end = instant(k.delay.rank[0])
		}
		w.Cause = waits.Locality{Places: k.placeNames(), Left: end.since(in.clock)}
	case waits.ReasonBehindGang:
		w.Cause, w.Holders = waits.BehindGang{App: p.gangs.collecting.app.spec.ID}, in.holdersIn(p.root)
	case waits.ReasonClusterFull:
		in.full(&w, k)
	}
	return w
}

func (in *inspection) noNodes(p *partition) waits.NoNodes {
	return waits.NoNodes{
		Faults:      faults(p.nodes),
		OthersExist: slices.ContainsFunc(in.partitions, func(other *partition) bool { return len(other.nodes) > 0 }),
	}
}

// faults says what is wrong with those of the nodes that are not usable.
func faults(nodes []*Node) (list []waits.Fault) {
	for _, n := range nodes {
		if !n.usable {
			list = append(list, waits.Fault{Node: n.id, Why: n.why})
		}
	}
	return list
}

func (k *ask) placeNames() (names []string) {
	for _, preferred := range slices.Concat(k.hosts, k.racks) {
		names = append(names, preferred.name)
	}
	return names
}

func tooLarge(k *ask) waits.TooLarge {
	var best *Node
	var large []*Node
	for _, n := range k.shape.partition.nodes {
		if fits(&k.shape.need, &n.capacity) {
			large = append(large, n)
		} else if n.usable && (best == nil || covered(&k.shape.need, &n.capacity) > covered(&k.shape.need, &best.capacity)) {
			best = n
		}
	}
	return waits.TooLarge{Closest: best.id, Capacity: best.capacity, Faults: faults(large)}
}

func (in *inspection) mastersInTheWay(w *waits.Wait, k *ask) {
	var nodes []*Node
	need := k.need()
	for _, n := range k.shape.partition.nodes {
		if len(nodes) < maxListed && need.roomOn(n, n.masters) < need.roomOn(n, resource.Vector{}) {
			nodes = append(nodes, n)
		}
	}
	n := nodes[0]
	w.Cause = waits.MastersInTheWay{
		Node: n.id, Capacity: n.capacity, Masters: n.masters, Room: need.room(nil, need.count),
		Own: len(nodes) == 1 && k.app.running != nil && k.app.running.Node == n,
	}
	w.Holders = in.holdersOn(nodes, true)
}

func keptWhole(k *ask) waits.KeptWhole {
	n, gate := k.keptWhole(), &k.shape.partition.gate
	if need, broken := gate.rulesFor(k).brokenOn(n); broken {
		return waits.KeptWhole{Node: n.id, Size: need.partition.counted(need.size), Count: need.count}
	}
	return waits.KeptWhole{Node: n.id, For: gate.drain.ask.app.spec.ID}
}

func (in *inspection) userLimit(k *ask) waits.UserLimit {
	u := k.demand.user
	h, most, used := u.share, u.limit(), in.counted(u.used)
	cause := waits.UserLimit{Limit: limitOf(resource.Vector{}, used, most), Askers: len(h.askers), Weight: u.weight}
	cause.Used, cause.Need = cause.Need, 0
	if !k.overUserLimit() {
		k = u.blockedBy
	}
	if k.overUserCap() {
		most, _ = k.need().userCap(k.app)
	}
	if k.atOnce() > 1 {
		cause.Limit = limitOf(used, *k.step(), most)
	}
	if i := cause.Kind; h.queue.UserLimitFactor != queues.NoUserLimit && (k.overUserCap() || h.userCapOf(i) <= u.shareOf(i)) {
		cause.Factor, cause.Guarantee = h.queue.UserLimitFactor, h.guarantee[i]
	}
	return cause
}

func maximum(k *ask, h *share, first *ask) waits.Maximum {
	cause, step := waits.Maximum{Queue: h.queue.Path}, k.step()
	switch {
	case first != k:
		cause.Earlier, cause.EarlierSize = first.app.spec.ID, first.size.Times(int64(first.atOnce()))
	case !fits(step, &h.limit):
		cause.Limit = limitOf(resource.Vector{}, *step, h.limit)
	case overruns(&h.masters, step, &h.limit):
		cause.Limit, cause.OfMasters = limitOf(h.masters, *step, h.limit), true
	default:
		cause.Limit = limitOf(h.used, *step, h.limit)
	}
	return cause
}

func (in *inspection) reserved(w *waits.Wait, k *ask) {
	sorted := slices.SortedFunc(slices.Values(k.reservations), func(a, b *reservation) int {
		return cmp.Or(toInt(b.preempting)-toInt(a.preempting), cmp.Compare(b.promise(), a.promise()), cmp.Compare(a.serial, b.serial))
	})
	cause := waits.Reserved{Containers: len(sorted)}
	var listed []*Node
	seen := map[*Node]bool{}
	for _, r := range sorted {
		n := r.node
		if seen[n] {
			continue
		}
		seen[n] = true
		cause.Nodes++
		cause.Ready += min(copies(&k.shape.need, &n.free), len(n.reservations))
		if r.preempting && len(n.victims) > 0 && (k.gang || cause.Nodes == 1) {
			cause.Victims += len(n.victims)
			cause.Grace = max(cause.Grace, n.victims[len(n.victims)-1].due.since(in.clock))
		}
		if len(listed) < maxListed {
			listed, w.Reservations = append(listed, n), append(w.Reservations, n.reservationView())
		}
	}
	w.Cause, w.Holders = cause, in.holdersOn(listed, false)
}

func (in *inspection) full(w *waits.Wait, k *ask) {
	p, leaf := k.shape.partition, k.demand.leaf()
	reserved := slices.DeleteFunc(slices.Clone(p.reserver.reserved), func(n *Node) bool { return k.restrictive() && !k.accepts(n) })
	slices.SortFunc(reserved, func(a, b *Node) int { return cmp.Compare(a.serial, b.serial) })
	for _, n := range reserved[:min(len(reserved), maxHolders)] {
		w.Reservations = append(w.Reservations, n.reservationView())
	}
	var allocated resource.Vector
	p.root.each(func(h *share) { add(&allocated, &h.allocated, 1) })
	limit := limitOf(allocated, *k.step(), p.total)
	w.Holders = in.holdersIn(p.root)
	w.Cause = waits.Full{
		Limit: limit, Places: k.placeNames(), ReservedNodes: len(reserved),
		Shared: len(in.queues) > 2, HasGuarantee: leaf.load >= 1, Held: leaf.used[limit.Kind], Guarantee: leaf.guarantee[limit.Kind],
	}
}

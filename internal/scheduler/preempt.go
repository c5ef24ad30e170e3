package scheduler

import (
	"cmp"
	"slices"

	"heddle/internal/resource"
)

// Preemption says who displaces whom.
type Preemption struct {
	Victim *Allocation
	For    *App
	Cause  Cause
}

// Cause is why a container is evicted.
type Cause int

// The causes of an eviction. Only an AM is evicted for the last two, and without a warning.
const (
	// Guarantee is for an application whose queue is below its guarantee.
	Guarantee Cause = iota
	// Deadlock is for an application that it would otherwise wait with for ever, which may be its own.
	Deadlock
	// Suspension is because its own application cannot run on the present cluster, and others wait.
	Suspension
)

// victim is a container that must make way for the reservation on its node.
type victim struct {
	*Allocation
	due instant
}

// preemptor takes room back for queues that are below their guarantees.
type preemptor struct {
	*core
	searchAt  instant // when to look for starved queues
	evictAt   instant // when the next grace period ends
	nodes     []*Node // those that may have victims or preempting reservations
	restUntil instant // no search starts earlier
	rounds    int     // rotates which starved queue goes first when a search cannot cover all
}

func (v *victim) spare() {
	v.Node.victims = without(v.Node.victims, v)
	v.victim = nil
	if g := v.App.gangs[v.Gang]; g != nil {
		g.victims--
	}
}

// watch arranges a search for victims, now that something has changed.
func (x *preemptor) watch(p *partition) {
	p.searched = 0
	x.searchBy(p, x.clock.add(x.cfg.Preemption.Interval))
}

func (x *preemptor) searchBy(p *partition, at instant) {
	if x.cfg.Preemption.Enabled && len(p.shapes) > 0 && len(x.queues) > 2 {
		x.searchAt = min(x.searchAt, max(at, x.restUntil))
	}
}

// reviewSoon has the preemptions under way checked again at the next Schedule.
func (x *preemptor) reviewSoon() {
	if len(x.nodes) > 0 {
		x.evictAt = x.clock
	}
}

// run warns and evicts as is due, and reports whether it had anything to do.
func (x *preemptor) run() bool {
	searching := x.searchAt <= x.clock
	if !searching && x.evictAt > x.clock {
		return false
	}
	x.project()
	x.review()
	if searching {
		x.searchAt = never
		for _, p := range x.partitions {
			if x.cfg.Preemption.Enabled {
				x.search(p)
			}
		}
	}
	x.evictAt = never
	x.loseVictims(-1)
	x.nodes = slices.DeleteFunc(x.nodes, func(n *Node) bool {
		n.watched = len(n.victims) > 0 || n.isPreempting()
		return !n.watched
	})
	for _, n := range x.nodes {
		x.evictDue(n)
	}
	return true
}

func (x *preemptor) evictDue(n *Node) {
	for _, v := range n.victims {
		if v.evicted {
			continue
		}
		if v.due > x.clock {
			x.evictAt = min(x.evictAt, v.due)
			continue
		}
		for a := range v.withGang {
			a.evicted = true
			x.decisions.Evicted = append(x.decisions.Evicted, Preemption{Victim: a, For: n.reservations[0].ask.app})
		}
	}
}

// warn makes a chosen container a victim on its node, and tells its application.
func (x *preemptor) warn(v *victim, gainer *App) {
	v.Node.victims = append(v.Node.victims, v)
	if g := v.App.gangs[v.Gang]; g != nil {
		g.victims++
		if g.victims > 1 {
			return
		}
	}
	for a := range v.withGang {
		if !a.evicted {
			x.decisions.Warned = append(x.decisions.Warned, Preemption{Victim: a, For: gainer})
		}
	}
}

// project works out what each share will hold once the preemptions under way are done.
func (x *preemptor) project() {
	for _, p := range x.partitions {
		p.root.each(func(h *share) { h.projected = h.used })
		for r := range p.reserver.all {
			if !r.preempting {
				r.ask.demand.project(&r.ask.size, -1)
			}
		}
	}
	x.loseVictims(1)
}

func (x *preemptor) loseVictims(sign int) {
	for _, n := range x.nodes {
		for _, v := range n.victims {
			v.lose(sign)
		}
	}
}

func (d *demand) project(size *resource.Vector, sign int64) {
	for h := d.leaf(); h != nil; h = h.parent {
		add(&h.projected, size, sign)
	}
}

// lose counts a victim as gone (sign 1) or back. It takes its gang with it, and an AM its whole application.
func (a *Allocation) lose(sign int) {
	switch {
	case a.Master:
		for _, other := range a.App.allocations {
			other.loseAlone(sign)
		}
	case a.Gang == 0:
		a.loseAlone(sign)
	default:
		g := a.App.gangs[a.Gang]
		g.lost += sign
		if g.lost == max(sign, 0) {
			for member := range a.withGang {
				member.loseAlone(sign)
			}
		}
	}
}

func (a *Allocation) loseAlone(sign int) {
	a.lost += int32(sign)
	if int(a.lost) == max(sign, 0) {
		a.demand.project(&a.Size, -int64(sign))
	}
}

// slack keeps a share that has exactly its guarantee from seeming to have less.
const slack = 1e-9

// projectedLoad is below 1 for a share that will have less than its guarantee.
func (h *share) projectedLoad() float64 { return h.loadAt(&h.projected) + slack }

// keepsGuarantee reports whether a leaf, and the shares above it that the gainer is not in, will have their guarantees.
func (h *share) keepsGuarantee(gainer *share) bool {
	for ; !h.queue.contains(gainer.queue); h = h.parent {
		if h.projectedLoad() < 1 {
			return false
		}
	}
	return true
}

// canSpare reports whether a victim, already counted as gone, may go for a leaf.
func canSpare(a *Allocation, gainer *share, forced bool) bool {
	leaf := a.demand.leaf()
	return leaf != gainer && leaf.queue.Preemptable && (forced && !a.App.protectedFrom(gainer) || leaf.keepsGuarantee(gainer))
}

// review gives up the preemptions that events have overtaken, newest first, and has the rest tried again.
func (x *preemptor) review() {
	// A gang's reservations stand or fall together.
	var units [][]*reservation
	seen := map[*ask]bool{}
	for _, n := range x.nodes {
		for _, r := range n.reservations {
			switch k := r.ask; {
			case !r.preempting || seen[k]:
			case k.gang:
				units, seen[k] = append(units, slices.Clone(k.reservations)), true
			default:
				units = append(units, []*reservation{r})
			}
		}
	}
	slices.SortFunc(units, func(a, b []*reservation) int { return cmp.Compare(b[0].serial, a[0].serial) })
	// Each is judged without its queue's later ones, as it was when it was made.
	later := map[*share]resource.Vector{}
	for _, unit := range units {
		k, leaf := unit[0].ask, unit[0].ask.demand.leaf()
		size := k.size.Times(int64(len(unit)))
		k.demand.project(&size, -1)
		starved := x.cfg.Preemption.Enabled && leaf.loadAt(new(leaf.projected.Sub(later[leaf])))+slack < 1
		if !leaf.willHaveQuota(k.step()) || slices.ContainsFunc(unit, func(r *reservation) bool { return r.isUnjust(starved) }) {
			x.abandon(unit)
			continue
		}
		k.demand.project(&size, 1)
		later[leaf] = later[leaf].Add(size)
		k.clearQuota()
		for _, r := range unit {
			r.node.reopen()
		}
	}
}

// isUnjust reports whether a victim that is not yet evicted should now be spared.
func (r *reservation) isUnjust(starved bool) bool {
	forced := slices.ContainsFunc(r.node.reservations, func(r *reservation) bool { return r.forced })
	return slices.ContainsFunc(r.node.victims, func(v *victim) bool {
		return !v.evicted && (!starved || !canSpare(v.Allocation, r.ask.demand.leaf(), forced))
	})
}

func (x *preemptor) abandon(unit []*reservation) {
	k := unit[0].ask
	for _, r := range unit {
		n := r.node
		r.cancel()
		for _, v := range n.spareSurplus() {
			v.lose(-1)
		}
	}
	k.shape.partition.gangs.dismiss(k)
}

// willHaveQuota reports whether need fits under every maximum once preemption is done.
func (h *share) willHaveQuota(need *resource.Vector) bool {
	for ; h != nil; h = h.parent {
		if overruns(&h.projected, need, &h.limit) {
			return false
		}
	}
	return true
}

// clearQuota cancels the ordinary reservations that compete with a preempting ask for room under a maximum.
func (k *ask) clearQuota() {
	for h := k.demand.leaf(); h != nil; h = h.parent {
		if !exceeds(&h.used, &k.shape.need, &h.limit) {
			continue
		}
		for _, r := range slices.Collect(h.partition.reserver.all) {
			if !r.preempting && h.queue.contains(r.ask.app.queue) {
				r.cancel()
			}
		}
	}
}

// shortfall returns what a node's preempting reservations will still lack once its victims are gone.
// It is negative where there will be room to spare.
func (n *Node) shortfall() resource.Vector {
	short := n.allocated.Sub(n.capacity)
	for _, r := range n.reservations {
		if r.preempting {
			add(&short, &r.ask.shape.need, 1)
		}
	}
	for _, v := range n.victims {
		add(&short, &v.Size, -1)
	}
	return short
}

// spareSurplus lets off the warned containers whose room is no longer needed, and returns them.
func (n *Node) spareSurplus() (spared []*victim) {
	for _, v := range slices.Backward(slices.Clone(n.victims)) {
		if !v.evicted && !v.isNeeded() {
			v.spare()
			spared = append(spared, v)
		}
	}
	return spared
}

// isNeeded reports whether a reservation on its node would lack room, there or under a maximum, if it stayed.
func (v *victim) isNeeded() bool {
	n := v.Node
	if !n.isPreempting() {
		return false
	}
	short := n.shortfall().Add(v.Size)
	return slices.ContainsFunc(n.reservations, func(r *reservation) bool {
		return exceeds(&short, &r.ask.shape.need, &resource.Vector{}) || r.awaitsQuota()
	})
}

// awaitsQuota reports whether a reservation must wait for victims to end before it fits under a maximum.
func (r *reservation) awaitsQuota() bool {
	return r.preempting && r.ask.demand.leaf().overMaximum(&r.ask.shape.need)
}

package scheduler

import (
	"cmp"
	"slices"

	"heddle/internal/resource"
)

// masterGate decides where AMs may start in one partition. An AM holds its room until its tasks have run,
// so AMs that took the room which tasks need would wait for each other for ever. One starts only where
// its own known needs could then be met, and no need of a running application stops being possible.
type masterGate struct {
	*partition
	nodes []*Node // those that run an AM
	// parked holds the AMs that the gate has stopped, and the gangs that AMs are in the way of.
	parked askSet
	drain  drain
	// rules are those for the ask that was last looked at.
	rules   placementRules
	rulesOf *ask
}

// drain keeps new AMs out of the way of an ask, so that those which are in its way can end.
type drain struct {
	ask     *ask // nil if there is none
	onNodes bool // AMs leave it too little room on nodes, and not only under a maximum
	until   instant
}

// placementRules say where one AM may start beside a set of others.
type placementRules struct {
	masters *masterSet
	size    resource.Vector
	// margins holds the needs that the AM could make impossible.
	margins []margin
	// unmet is a need that rules out every node, if there is one.
	unmet need
}

// margin says for how many containers more than a need's there is room.
type margin struct {
	need
	spare int
}

func (g *masterGate) charge(a *Allocation, sign int64) {
	n, app := a.Node, a.App
	add(&a.demand.masters, &a.Size, sign)
	add(&n.masters, &a.Size, sign)
	if n.masters.IsZero() {
		g.nodes = without(g.nodes, n)
	} else if !slices.Contains(g.nodes, n) {
		g.nodes = append(g.nodes, n)
	}
	if sign > 0 && app.running == nil {
		app.running = a
		app.keepRoom(1)
	} else if sign < 0 && app.running == a {
		app.keepRoom(-1)
		app.running = nil
	}
	a.demand.leaf().chargeMasters(&a.Size, sign)
	for _, w := range app.needs {
		w.partition.gate.changed(sign < 0)
	}
}

// changed is for any change to AMs, needs, nodes or limits. With looser, what was stopped tries again.
func (g *masterGate) changed(looser bool) {
	g.rulesOf = nil
	if looser {
		g.parked.wake()
	}
}

// forget is for an ask that has got a container, or is gone.
func (g *masterGate) forget(k *ask) {
	if g.rulesOf == k {
		g.rulesOf = nil
	}
	if g.drain.ask == k {
		g.endDrain()
	}
}

func (g *masterGate) endDrain() {
	g.drain = drain{}
	g.changed(true)
}

// admits reports whether an AM may start on a node.
func (g *masterGate) admits(k *ask, n *Node) bool {
	_, broken := g.rulesFor(k).brokenOn(n)
	return !broken && !g.drain.excludes(k, n)
}

func (g *masterGate) rulesFor(k *ask) *placementRules {
	if g.rulesOf != k {
		g.rules, g.rulesOf = rulesBeside(k.app, nil), k
	}
	return &g.rules
}

// excludes reports whether an AM on the node could add to what the draining ask waits for.
func (d *drain) excludes(master *ask, n *Node) bool {
	if d.ask == nil || d.ask.app == master.app {
		return false
	}
	for h := d.ask.demand.leaf(); h != nil; h = h.parent {
		if h.capped && h.queue.contains(master.app.queue) {
			return true
		}
	}
	// An AM that waits is kept out by the needs of others too, wherever their own AMs are.
	return d.onNodes && (d.ask.key.master || d.ask.need().roomOn(n, resource.Vector{}) > 0)
}

// rulesBeside returns the rules for an application's AM.
func rulesBeside(a *App, masters *masterSet) placementRules {
	p := a.home.partition
	rules := placementRules{masters: masters, size: p.counted(a.master)}
	// Needs that it could not meet even alone do not hold it back: it starts, and is told.
	var own []need
	for _, w := range a.needs {
		if w.partition == p && rules.threatens(w, a.queue) && a.couldRunAlone(w) {
			own = append(own, w)
		}
	}
	if len(own) == 1 || len(own) > 1 && a.couldRunAlone(own...) {
		for _, w := range own {
			rules.require(w, a.queue)
		}
	}
	for w := range masters.needsIn(p.root) {
		if spare, tight := rules.spare(w); tight && spare >= 0 {
			rules.margins = append(rules.margins, margin{w, spare})
		}
	}
	for h := a.home.leaf(); h != nil; h = h.parent {
		if !h.capped {
			continue
		}
		held := masters.in(h)
		for w := range masters.needsIn(h) {
			if total := w.total(); !overruns(&held, &total, &h.limit) && overruns(new(held.Add(rules.size)), &total, &h.limit) {
				rules.unmet = larger(rules.unmet, w)
			}
		}
	}
	return rules
}

// spare returns for how many containers more than the need's there is room, and whether the AM could take more than that.
func (r *placementRules) spare(w need) (spare int, tight bool) {
	most := 0
	for i, amount := range w.partition.counted(w.size) {
		if amount > 0 {
			most = max(most, int((r.size[i]+amount-1)/amount))
		}
	}
	spare = w.room(r.masters, w.count+most) - w.count
	return spare, spare < most
}

// threatens reports whether a need in queue q might be impossible once the AM has started.
func (r *placementRules) threatens(w need, q *queue) bool {
	_, tight := r.spare(w)
	return tight || w.boundBy(q, r.masters, r.size) != nil
}

// require adds the rule that a need in queue q is possible once the AM has started.
func (r *placementRules) require(w need, q *queue) {
	switch spare, tight := r.spare(w); {
	case spare < 0 || w.boundBy(q, r.masters, r.size) != nil:
		r.unmet = larger(r.unmet, w)
	case tight:
		r.margins = append(r.margins, margin{w, spare})
	}
}

// brokenOn returns the largest need that could not be met with the AM on n, if there is one.
func (r *placementRules) brokenOn(n *Node) (largest need, broken bool) {
	largest = r.unmet
	for _, m := range r.margins {
		if before := r.masters.on(n); m.roomOn(n, before)-m.roomOn(n, before.Add(r.size)) > m.spare {
			largest = larger(largest, m.need)
		}
	}
	return largest, largest.count > 0
}

// metSomewhere reports whether a's AM could start by these rules once all tasks had ended.
func (r *placementRules) metSomewhere(a *App, only *constraints) bool {
	master := need{size: a.master, count: 1, partition: a.home.partition, only: only}
	if r.unmet.count > 0 || master.boundBy(a.queue, r.masters, resource.Vector{}) != nil {
		return false
	}
	return slices.ContainsFunc(master.partition.nodes, func(n *Node) bool {
		_, broken := r.brokenOn(n)
		return !broken && master.roomOn(n, r.masters.on(n)) > 0
	})
}

func larger(a, b need) need {
	if cmp.Or(slices.Compare(a.size[:], b.size[:]), a.count-b.count) < 0 {
		return b
	}
	return a
}

// obstructedBy reports whether the ask could not be met even if only a set of AMs were left.
func (k *ask) obstructedBy(masters *masterSet) bool {
	if k.key.master {
		rules := rulesBeside(k.app, masters)
		return !rules.metSomewhere(k.app, k.need().only)
	}
	return k.overUserCap() || !k.need().fitsBeside(k.app.queue, masters)
}

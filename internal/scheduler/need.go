package scheduler

import (
	"iter"
	"maps"
	"slices"

	"heddle/internal/resource"
)

// need is room that an application must have all at once to go on: one container, or a gang.
// Tasks end by themselves, so only AMs can keep it from that room for ever.
type need struct {
	size      resource.Vector
	count     int
	partition *partition
	only      *constraints // nil if any node will do
}

// maxNeeds is how many of an application's needs AMs leave room for.
const maxNeeds = 16

// need is valid for as long as the ask is.
func (k *ask) need() need {
	w := need{size: k.size, count: k.atOnce(), partition: k.shape.partition}
	if k.restrictive() {
		w.only = &k.constraints
	}
	return w
}

func (w need) anywhere() need {
	w.only = nil
	return w
}

// lasting returns a copy that outlasts its ask.
func (w need) lasting() need {
	if w.only != nil {
		w.only = w.only.clone()
	}
	return w
}

func (w need) total() resource.Vector { return w.partition.counted(w.size).Times(int64(w.count)) }

// roomOn returns how many of the need's containers a node could run beside some AMs.
func (w need) roomOn(n *Node, masters resource.Vector) int {
	if !n.usable {
		return 0
	}
	room := copies(new(w.partition.counted(w.size)), new(n.capacity.Sub(masters)))
	if w.only != nil && room > 0 {
		return min(room, w.only.mostOn(n, w.count))
	}
	return room
}

// room counts, up to enough, the containers that the partition could run beside a set of AMs.
func (w need) room(masters *masterSet, enough int) (room int) {
	if only := w.only; only != nil && only.strict && !only.cloned && enough == 1 {
		for n := range only.preferredNodes {
			if n.partition == w.partition && w.roomOn(n, masters.on(n)) > 0 {
				return 1
			}
		}
		return 0
	}
	for _, n := range w.partition.nodes {
		if room >= enough {
			break
		}
		room += w.roomOn(n, masters.on(n))
	}
	return room
}

// boundBy returns the share of q, or of a queue above, whose maximum has no room for the need beside a set of AMs and more.
func (w need) boundBy(q *queue, masters *masterSet, more resource.Vector) *share {
	for h := q.shares[w.partition.id]; h != nil; h = h.parent {
		if h.capped && overruns(new(masters.in(h).Add(more)), new(w.total()), &h.limit) {
			return h
		}
	}
	return nil
}

// fitsBeside reports whether the need could be met in queue q if only a set of AMs were left.
func (w need) fitsBeside(q *queue, masters *masterSet) bool {
	return w.boundBy(q, masters, resource.Vector{}) == nil && w.room(masters, w.count) >= w.count
}

// overUserCap reports whether the need is a gang that is more than a's user may have even when alone.
func (w need) overUserCap(a *App) bool {
	_, over := w.userCap(a)
	return over
}

func (w need) userCap(a *App) (most resource.Vector, over bool) {
	h, weight := a.queue.shares[w.partition.id], a.queue.UserWeight(a.spec.User.Name)
	for i, amount := range w.total() {
		most[i] = roundDown(float64(h.userCapOf(i)) * weight)
		over = over || w.count > 1 && amount > most[i] && most[i] < h.maximum[i]/h.step(i)*h.step(i)
	}
	return most, over
}

// masterSet is a choice among the AMs that run, for asking what would fit beside only those. nil is all of them.
type masterSet struct {
	apps    map[*App]bool
	onNode  map[*Node]resource.Vector
	inShare map[*share]resource.Vector
}

// noMasters must not be changed.
var noMasters = &masterSet{}

func mastersOf(apps []*App, match func(*App) bool) *masterSet {
	set := &masterSet{map[*App]bool{}, map[*Node]resource.Vector{}, map[*share]resource.Vector{}}
	for _, a := range apps {
		if a.running != nil && (match == nil || match(a)) {
			set.set(a, true)
		}
	}
	return set
}

// set adds an application's AM, which must not be in the set, or removes one that is.
func (s *masterSet) set(a *App, in bool) {
	size := a.running.Size
	if in {
		s.apps[a] = true
	} else {
		delete(s.apps, a)
		size = size.Times(-1)
	}
	s.onNode[a.running.Node] = s.onNode[a.running.Node].Add(size)
	for h := a.running.demand.leaf(); h != nil; h = h.parent {
		s.inShare[h] = s.inShare[h].Add(size)
	}
}

func (s *masterSet) on(n *Node) resource.Vector {
	if s == nil {
		return n.masters
	}
	return s.onNode[n]
}

func (s *masterSet) in(h *share) resource.Vector {
	if s == nil {
		return h.masters
	}
	return s.inShare[h]
}

// needsIn yields, in no order, the needs of the set's applications at or beneath a share.
func (s *masterSet) needsIn(h *share) iter.Seq[need] {
	if s == nil {
		return maps.Keys(h.needs)
	}
	needs := map[need]bool{}
	for a := range s.apps {
		for _, w := range a.needs {
			if w.partition == h.partition && h.queue.contains(a.queue) {
				needs[w] = true
			}
		}
	}
	return maps.Keys(needs)
}

// announce notes the needs that a new application names in its spec. They are in partition p.
func (a *App) announce(p *partition) {
	for _, gang := range a.spec.ExpectedGangs {
		a.expect(need{size: p.rounded(a.queue, gang.Size), count: min(max(gang.Count, 1), maxGang), partition: p})
	}
	for _, size := range a.spec.Expected {
		a.expect(need{size: p.rounded(a.queue, size), count: 1, partition: p})
	}
	a.spec.Expected, a.spec.ExpectedGangs = nil, nil
}

// expect adds a need, if there is space for it.
func (a *App) expect(w need) {
	if len(a.needs) < maxNeeds && !slices.Contains(a.needs, w) {
		a.remember(w)
	}
}

// remember adds a need that has proved to matter, in place of one of the same size or else the oldest.
func (a *App) remember(w need) {
	a.keepRoom(-1)
	a.needs = slices.DeleteFunc(a.needs, func(old need) bool { return old.anywhere() == w.anywhere() })
	a.needs = append(a.needs[max(len(a.needs)+1-maxNeeds, 0):], w)
	a.keepRoom(1)
	w.partition.gate.changed(w.only != nil)
}

// keepRoom has AMs leave room for the application's needs (sign 1) while its own AM runs, or no longer.
func (a *App) keepRoom(sign int) {
	if a.running == nil {
		return
	}
	for _, w := range a.needs {
		for h := a.queue.shares[w.partition.id]; h != nil; h = h.parent {
			tally(h.needs, w, sign)
		}
	}
}

// couldRunAlone reports whether, on an empty cluster, its AM could be placed so that each of the needs could be met.
func (a *App) couldRunAlone(needs ...need) bool {
	p := a.home.partition
	rules := placementRules{masters: noMasters, size: p.counted(a.master)}
	for _, w := range needs {
		switch {
		case w.overUserCap(a) || !w.fitsBeside(a.queue, noMasters):
			return false
		case w.partition == p && !a.master.IsZero():
			rules.require(w, a.queue)
		}
	}
	return a.master.IsZero() || rules.metSomewhere(a, &constraints{features: a.spec.MasterFeatures})
}

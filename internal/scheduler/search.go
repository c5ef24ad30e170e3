package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// search is one look for victims in one partition.
type search struct {
	*preemptor
	borrowers  []*share                 // the leaves that hold more than their guarantee
	overdrawn  []*Node                  // reserved by a queue that has its guarantee
	stalled    []*Node                  // reserved beyond a guarantee, by an ask that waits for a long task
	candidates map[*share][]*Allocation // a borrower's containers, most expendable first
	tooLarge   map[need]bool
	reserved   int
	listed     int // candidates
	fruitless  int // nodes tried in vain
}

// One search does only so much, since nothing else is scheduled meanwhile. It leaves the rest to the next.
const (
	nodesPerSearch        = 10_000
	reservationsPerSearch = 2_000
	// restPerNode spaces out searches that find little, in proportion to what they cost.
	restPerNode = time.Millisecond
	// Listing so many candidates costs as much as trying a node.
	listedPerNode = 2
)

// search makes room for the asks of a partition's queues that are below their guarantees.
func (x *preemptor) search(p *partition) {
	s, starved := x.newSearch(p)
	if len(starved) > 0 {
		s.findStalled(p)
	}
	if len(s.borrowers)+len(s.overdrawn)+len(s.stalled) == 0 {
		return
	}
	for i := range starved {
		if s.fruitless > nodesPerSearch {
			x.rounds += i
			p.searched += i
			if p.searched < len(starved) {
				x.searchBy(p, x.clock.add(x.cfg.Preemption.Interval))
			}
			break
		}
		s.relieve(starved[(i+x.rounds)%len(starved)])
	}
	if cost := s.fruitless + s.listed/listedPerNode; s.reserved < max(s.fruitless, min(cost, reservationsPerSearch)) {
		x.restUntil = x.clock.add(time.Duration(min(cost, nodesPerSearch)) * restPerNode)
		x.searchAt = max(x.searchAt, x.restUntil)
	}
}

// newSearch also returns the leaves that ask while below their guarantees, the neediest first.
func (x *preemptor) newSearch(p *partition) (s *search, starved []*share) {
	s = &search{preemptor: x, candidates: map[*share][]*Allocation{}, tooLarge: map[need]bool{}}
	p.root.each(func(leaf *share) {
		leaf.borrows = false
		switch {
		case len(leaf.children) > 0:
		case leaf.projectedLoad() < 1 && len(leaf.askers) > 0:
			starved = append(starved, leaf)
		case s.isOver(leaf) && leaf.queue.Preemptable && !leaf.projected.IsZero():
			leaf.borrows, s.borrowers = true, append(s.borrowers, leaf)
		}
	})
	for _, n := range p.reserver.reserved {
		if !n.isPreempting() && n.reservations[0].ask.demand.leaf().projectedLoad() >= 1 {
			s.overdrawn = append(s.overdrawn, n)
		}
	}
	slices.SortStableFunc(starved, func(a, b *share) int { return cmp.Compare(a.projectedLoad(), b.projectedLoad()) })
	return s, starved
}

// longTask is the age from which a task is not expected to end soon.
const longTask = 10 * time.Minute

// findStalled lists the nodes that a queue below its guarantee has reserved for more than that, and would keep idle
// for long. If only short tasks are in its way it keeps them, so that large asks do not starve.
func (s *search) findStalled(p *partition) {
	stallsAt := map[*ask]instant{}
	for _, n := range p.reserver.reserved {
		k := n.reservations[0].ask
		leaf := k.demand.leaf()
		if n.isPreempting() || !leaf.queue.Preemptable || leaf.projectedLoad() >= 1 || !s.isOverAt(leaf.loadAt(&leaf.used)) {
			continue
		}
		if stallsAt[k] == 0 {
			stallsAt[k] = k.stallsAt()
		}
		if stallsAt[k] <= s.clock {
			s.stalled = append(s.stalled, n)
		} else {
			s.searchBy(p, stallsAt[k])
		}
	}
}

// stallsAt returns when the oldest task that the ask's reservations wait for becomes a long one.
func (k *ask) stallsAt() instant {
	at := never
	for _, r := range k.reservations {
		n := r.node
		if r != n.reservations[0] || copies(&k.shape.need, &n.free) >= len(n.reservations) {
			continue
		}
		for _, a := range n.allocations {
			if !a.Master {
				at = min(at, instant(a.GrantedAt).add(longTask))
			}
		}
	}
	return at
}

// isOver reports whether a share will hold more than its guarantee and the tolerance.
func (s *search) isOver(h *share) bool { return s.isOverAt(h.projectedLoad()) }

func (s *search) isOverAt(load float64) bool {
	return load > 1+float64(s.cfg.Preemption.Tolerance)+epsilon
}

// relieve makes room for a starved leaf's asks, in their usual order, until it has its guarantee.
func (s *search) relieve(leaf *share) {
	type attempt struct {
		need
		last resort
	}
	failed, p := map[attempt]bool{}, leaf.partition
	for _, k := range s.asksOf(leaf) {
		if leaf.projectedLoad() >= 1 || s.isSpent(leaf) {
			return
		}
		if s.clock.since(k.since) < s.cfg.Preemption.Interval || p.placer.delayEnd(k) != never {
			s.watch(p)
			continue
		}
		// Tasks that end get two grace periods to do without the last resort.
		try := attempt{k.need(), belowGuarantee}
		forceAt := k.servedAt.add(s.cfg.Preemption.Interval + 2*s.cfg.Preemption.Grace)
		if s.clock < forceAt {
			try.last = takeMasters
		}
		if failed[try] || !s.makeRoom(k, try.last) {
			failed[try] = !k.key.master
			if s.clock < forceAt && len(s.borrowers) > 0 {
				s.searchBy(p, forceAt)
			}
		}
	}
}

// asksOf returns, in their usual order, the asks of a leaf that evictions could help.
// An application that has none is not looked at again until it or the nodes change.
func (s *search) asksOf(leaf *share) (asks []*ask) {
	if leaf.nodesChanged {
		leaf.nodesChanged = false
		for _, u := range leaf.askers {
			for d := range u.all {
				d.setMayGain(true)
			}
		}
	}
	turns := map[*demand]rank{}
	for d := range leaf.mayGain {
		before := len(asks)
		for _, k := range d.app.asks {
			if d.asking && k.demand == d && !s.isTooLarge(k.need()) {
				asks, turns[d] = append(asks, k), leaf.queue.order.standing(d)
			}
		}
		if len(asks) == before {
			d.setMayGain(false)
		}
	}
	slices.SortFunc(asks, func(a, b *ask) int {
		return cmp.Or(compareRanks(turns[a.demand], turns[b.demand]), compareRanks(a.turn(), b.turn()))
	})
	return asks
}

// isTooLarge reports whether the nodes have no room for a need, whatever is evicted.
func (s *search) isTooLarge(w need) bool {
	answer, known := s.tooLarge[w]
	if !known {
		answer = w.room(noMasters, w.count) < w.count
		s.tooLarge[w] = answer
	}
	return answer
}

// makeRoom reserves for as many of an ask's containers as the guarantee calls for, or for all of a gang.
// It reports false if it stopped for want of victims.
func (s *search) makeRoom(k *ask, last resort) bool {
	leaf := k.demand.leaf()
	for resort := range last + 1 {
		picker := s.newPicker(k, resort)
		for {
			if k.preempting == k.count || leaf.projectedLoad() >= 1 || s.isSpent(leaf) || k.ordinaryReservation() == nil && k.overUserLimit() {
				return true
			}
			if !picker.reserveNext() {
				break
			}
		}
	}
	return false
}

// isSpent reports whether this search has made enough reservations, and if so arranges the next.
func (s *search) isSpent(leaf *share) bool {
	if s.reserved < reservationsPerSearch {
		return false
	}
	s.watch(leaf.partition)
	return true
}

// ordinaryReservation returns one of the ask's reservations that preemption does not make room for, if any.
func (k *ask) ordinaryReservation() *reservation {
	if k.preempting == len(k.reservations) {
		return nil
	}
	return k.reservations[slices.IndexFunc(k.reservations, func(r *reservation) bool { return !r.preempting })]
}

func (s *search) candidatesOf(borrower *share) []*Allocation {
	list, ok := s.candidates[borrower]
	if ok {
		return list
	}
	var demands []*demand
	for _, u := range borrower.users {
		demands = slices.AppendSeq(demands, maps.Keys(u.all))
	}
	slices.SortFunc(demands, compareExpendableApps)
	// This gives the order of compareExpendable, at much less cost than one sort.
	var byCost [3][]*Allocation
	for _, d := range demands {
		own := slices.DeleteFunc(slices.Clone(d.app.allocations), func(a *Allocation) bool { return a.demand != d })
		slices.SortFunc(own, compareWithinApp)
		for _, a := range own {
			byCost[a.cost()] = append(byCost[a.cost()], a)
		}
	}
	list = slices.Concat(byCost[:]...)
	s.candidates[borrower] = list
	s.listed += len(list)
	return list
}

// compareExpendable orders the containers of one queue: AMs last, gangs before them, and
// otherwise the reverse of the order in which they would be granted.
func compareExpendable(a, b *Allocation) int {
	switch {
	case a.cost() != b.cost():
		return a.cost() - b.cost()
	case a.App != b.App:
		return compareExpendableApps(a.demand, b.demand)
	}
	return compareWithinApp(a, b)
}

func compareExpendableApps(a, b *demand) int {
	order := a.app.queue.order
	return compareRanks(order.expendability(b), order.expendability(a))
}

func compareWithinApp(a, b *Allocation) int {
	if a.Priority != b.Priority {
		return cmp.Compare(b.Priority, a.Priority)
	}
	return cmp.Compare(b.serial, a.serial)
}

// cost ranks how much goes with a container.
func (a *Allocation) cost() int { return 2*toInt(a.Master) + toInt(a.Gang != 0) }

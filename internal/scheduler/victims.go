package scheduler

import (
	"cmp"
	"slices"

	"heddle/internal/resource"
)

// resort is how far preemption may go. Each is tried only when the one before finds nothing.
type resort int

const (
	takeTasks       resort = iota
	takeReservation        // also displace the reservation of another queue below its guarantee
	takeMasters
	belowGuarantee // also take what leaves a borrower below its guarantee
)

// victimPicker is the part of a search that is on behalf of one ask, by one resort.
type victimPicker struct {
	*search
	ask    *ask
	leaf   *share
	resort resort
	// scope is the share beneath which victims are sought.
	scope *share
	// forcible holds the borrowers that may be taken below their guarantees.
	forcible       map[*share]bool
	rules          *placementRules // for an AM
	overdrawnTried int
	stalledTried   int
	useless        map[*Node]bool
	cursors        map[*share]int // how many of a borrower's candidates are spent

	// picks are not yet reserved: a gang's are only once there are enough.
	picks   []picked
	counts  map[*Node]int
	pending map[*Node]resource.Vector // what they add to a node's shortfall
}

// picked is room for one container.
type picked struct {
	node    *Node
	victims []*Allocation
}

func (s *search) newPicker(k *ask, resort resort) *victimPicker {
	return &victimPicker{
		search: s, ask: k, leaf: k.demand.leaf(), resort: resort, useless: map[*Node]bool{}, cursors: map[*share]int{},
		counts: map[*Node]int{}, pending: map[*Node]resource.Vector{},
	}
}

// reserveNext reserves for the ask's next container, or for its whole gang, and reports whether it could.
func (q *victimPicker) reserveNext() bool {
	k := q.ask
	if other := q.leaf.partition.gangs.collecting; k.gang && other != nil && other != k && (other.preempting > 0 || other.demand.leaf() == q.leaf) {
		return false
	}
	q.prepare()
	if k.gang {
		for _, n := range q.leaf.partition.nodes {
			q.fillUp(n)
		}
	}
	for len(q.picks) < k.atOnce() {
		if !q.pickOne() {
			q.undo()
			return false
		}
		q.fillUp(q.picks[len(q.picks)-1].node)
	}
	q.commit()
	return true
}

// prepare works out whom the next reservation may take from.
func (q *victimPicker) prepare() {
	// A parent that has its guarantee, or is at its maximum, must find the room among its own children.
	step := q.ask.step()
	q.scope = q.leaf.parent
	for q.scope.parent != nil && q.scope.projectedLoad() < 1 && !overruns(&q.scope.projected, step, &q.scope.limit) {
		q.scope = q.scope.parent
	}
	if q.resort == belowGuarantee {
		q.forcible = map[*share]bool{}
		for _, h := range q.borrowers {
			q.forcible[h] = q.mayTakeFrom(h) && h.keepsGuarantee(q.leaf) && q.outweighs(h)
		}
	}
	if q.ask.key.master {
		// A borrower's AMs and needs do not keep this one out: they can be preempted in their turn.
		q.rules = new(rulesBeside(q.ask.app, mastersOf(q.activator.active, q.stays)))
	}
}

// outweighs reports whether the leaf's guarantee goes before a borrower's, where both cannot be met: the ask lies within it,
// or it is the larger one and will be overdrawn less than the borrower's is now.
func (q *victimPicker) outweighs(borrower *share) bool {
	load := q.leaf.loadAt(new(q.leaf.projected.Add(*q.ask.step())))
	return load <= 1+epsilon || load < borrower.projectedLoad() && q.leaf.entitled[resource.Memory] > borrower.entitled[resource.Memory]
}

// stays reports whether the ask's AM must leave room for an application. One that has lost a deadlock
// must for all, until the winner has ended, or it could preempt its way into the same deadlock for ever.
func (q *victimPicker) stays(a *App) bool {
	leaf := a.home.leaf()
	return q.ask.app.hasLost() || a.protectedFrom(q.leaf) || leaf.partition != q.leaf.partition || !leaf.queue.Preemptable || !q.mayTakeFrom(leaf)
}

// overrides reports whether the ask's AM may start in the way of a drain: one for a borrower, or for a smaller guarantee.
func (q *victimPicker) overrides(d *drain) bool {
	smaller := d.ask.demand.leaf().entitled[resource.Memory] < q.leaf.entitled[resource.Memory]
	return smaller && !q.ask.app.hasLost() || !q.stays(d.ask.app)
}

// fillUp picks a node for as many more containers as need no further victim.
func (q *victimPicker) fillUp(n *Node) {
	for len(q.picks) < q.ask.atOnce() && q.needsNoVictim(n) {
		if !q.try(n) {
			return
		}
	}
}

// pickOne finds room for one container, and reports whether it could.
func (q *victimPicker) pickOne() bool {
	k := q.ask
	if k.key.master {
		if n := q.leaf.partition.placer.findForMaster(k, q.accepts); n != nil && q.try(n) {
			return true
		}
	}
	for ; q.overdrawnTried < len(q.overdrawn); q.overdrawnTried++ {
		if q.tryFreeRoom(q.overdrawn[q.overdrawnTried]) {
			return true
		}
	}
	if q.tryStalled() {
		return true
	}
	if r := k.ordinaryReservation(); r != nil && !k.gang && q.try(r.node) {
		return true
	}
	if k.strict {
		return slices.ContainsFunc(slices.Collect(k.preferredNodes), q.try)
	}
	for borrower := q.nextBorrower(); borrower != nil; borrower = q.nextBorrower() {
		candidates := q.candidatesOf(borrower)
		for ; q.cursors[borrower] < len(candidates); q.cursors[borrower]++ {
			if a := candidates[q.cursors[borrower]]; a.victim == nil && q.mightSpare(a) && q.try(a.Node) {
				return true
			}
		}
		q.cursors[borrower] = spent
	}
	// A large victim may leave room for more than it was chosen for.
	return slices.ContainsFunc(k.reservations, func(r *reservation) bool { return r.preempting && q.try(r.node) })
}

// tryStalled takes the room of a stalled reservation, for a container that lies within the guarantee.
func (q *victimPicker) tryStalled() bool {
	if q.resort < takeReservation || q.leaf.loadAt(new(q.leaf.projected.Add(q.ask.size))) > 1+epsilon {
		return false
	}
	for ; q.stalledTried < len(q.stalled); q.stalledTried++ {
		n := q.stalled[q.stalledTried]
		if len(n.reservations) > 0 && !n.reservations[0].ask.app.protectedFrom(q.leaf) && q.tryFreeRoom(n) {
			return true
		}
	}
	return false
}

// tryFreeRoom picks a reserved node if the room that has collected there is enough.
func (q *victimPicker) tryFreeRoom(n *Node) bool {
	return fits(&q.ask.shape.need, &n.free) && q.needsNoVictim(n) && q.try(n)
}

// mightSpare is false for most containers that are too large for their queue to spare.
func (q *victimPicker) mightSpare(a *Allocation) bool {
	leaf := a.demand.leaf()
	return a.lost > 0 || leaf.loadAt(new(leaf.projected.Sub(a.Size)))+slack >= 1 || q.forcible[leaf]
}

// needsNoVictim reports whether a node will have room as it is, though another queue may have reserved it.
func (q *victimPicker) needsNoVictim(n *Node) bool {
	if len(n.reservations) > 0 && !n.isPreempting() {
		if other := n.reservations[0].ask; other.demand.leaf() == q.leaf && (other != q.ask || !other.gang) {
			return false
		}
	}
	return q.satisfied(new(q.shortOn(n)))
}

// shortOn returns what a node will lack for one more of the ask's containers.
func (q *victimPicker) shortOn(n *Node) resource.Vector {
	return n.shortfall().Add(q.pending[n]).Add(q.ask.shape.need)
}

// spent is the cursor of a borrower that has no candidate left.
const spent = -1

func (q *victimPicker) nextBorrower() (best *share) {
	for _, h := range q.borrowers {
		if q.cursors[h] != spent && (q.mayTakeFrom(h) || len(q.picks) > 0) && (best == nil || q.compareBorrowers(h, best) < 0) {
			best = h
		}
	}
	return best
}

func (q *victimPicker) mayTakeFrom(h *share) bool {
	return h.borrows && (q.isOver(h) && q.scope.queue.contains(h.queue) || q.forcible[h])
}

// compareBorrowers puts distant relatives first, since a parent below its guarantee
// should regain it before its children settle among themselves; then those furthest over.
func (q *victimPicker) compareBorrowers(a, b *share) int {
	kinship := func(h *share) (shared int) {
		for ; h != nil; h = h.parent {
			shared += toInt(h.queue.contains(q.leaf.queue))
		}
		return shared
	}
	if a == b {
		return 0
	}
	return cmp.Or(cmp.Compare(kinship(a), kinship(b)), cmp.Compare(b.projectedLoad(), a.projectedLoad()))
}

func (q *victimPicker) accepts(n *Node) bool {
	k := q.ask
	switch {
	case k.gang:
		return k.allowed(n) && q.counts[n] < k.mostOn(n, k.count)
	case k.key.master:
		_, broken := q.rules.brokenOn(n)
		drain := &q.leaf.partition.gate.drain
		return k.allowed(n) && !broken && (!drain.excludes(k, n) || q.overrides(drain))
	}
	return k.accepts(n)
}

// try picks a node if evicting some of its containers makes the ask fit.
func (q *victimPicker) try(n *Node) bool {
	k := q.ask
	if q.useless[n] {
		return false
	}
	if q.accepts(n) && fits(&k.shape.need, &n.capacity) && q.mayDisplace(n) {
		victims, ok := q.choose(n)
		if ok {
			q.add(picked{n, victims})
			return true
		}
	}
	q.useless[n] = true
	q.fruitless++
	return false
}

// mayDisplace reports whether the node's reservation, if it has one, leaves it open to this ask.
func (q *victimPicker) mayDisplace(n *Node) bool {
	if len(n.reservations) == 0 {
		return true
	}
	k, other := q.ask, n.reservations[0].ask
	switch leaf := other.demand.leaf(); {
	case n.isPreempting():
		return other.app == k.app && !other.gang && !k.gang
	case leaf == q.leaf:
		return other == k || !other.gang
	default:
		return leaf.projectedLoad() >= 1 || q.resort >= takeReservation
	}
}

// choose picks the victims on a node, and marks them if they are enough.
func (q *victimPicker) choose(n *Node) (chosen []*Allocation, ok bool) {
	short := q.shortOn(n)
	if q.satisfied(&short) {
		return nil, true
	}
	pool := slices.DeleteFunc(slices.Clone(n.allocations), func(a *Allocation) bool {
		return a.victim != nil || a.lost == 0 && !q.mayTakeFrom(a.demand.leaf()) || a.Master && q.resort < takeMasters
	})
	least := short
	for _, a := range pool {
		add(&least, &a.Size, -1)
	}
	if exceeds(&least, &q.ask.shape.need, &resource.Vector{}) {
		return nil, false
	}
	slices.SortFunc(pool, func(a, b *Allocation) int {
		// What goes with another victim anyway costs nothing more.
		return cmp.Or(toInt(b.lost > 0)-toInt(a.lost > 0), toInt(a.Master)-toInt(b.Master),
			q.compareBorrowers(a.demand.leaf(), b.demand.leaf()), compareExpendable(a, b))
	})
	take := func(a *Allocation, sign int) {
		q.mark(a, sign)
		add(&short, &a.Size, -int64(sign))
	}
	for _, a := range pool {
		if q.satisfied(&short) {
			break
		}
		take(a, 1)
		if canSpare(a, q.leaf, q.forcible[a.demand.leaf()]) {
			chosen = append(chosen, a)
		} else {
			take(a, -1)
		}
	}
	ok = q.satisfied(&short)
	// A later, larger victim may have made an earlier one needless.
	for i, a := range slices.Backward(chosen) {
		take(a, -1)
		if ok && !q.satisfied(&short) {
			take(a, 1)
		} else {
			chosen = slices.Delete(chosen, i, i+1)
		}
	}
	return chosen, ok
}

// mark makes a container a victim (sign 1), or an ordinary container again.
func (q *victimPicker) mark(a *Allocation, sign int) {
	a.victim = nil
	if sign > 0 {
		a.victim = &victim{Allocation: a, due: q.clock.add(q.cfg.Preemption.Grace)}
	}
	a.lose(sign)
}

// satisfied reports whether a container will fit on a node that is short by so much, and under every maximum.
func (q *victimPicker) satisfied(short *resource.Vector) bool {
	need := &q.ask.shape.need
	return !exceeds(short, need, &resource.Vector{}) && q.leaf.willHaveQuota(need)
}

func (q *victimPicker) add(p picked) {
	short := q.pending[p.node].Add(q.ask.shape.need)
	for _, a := range p.victims {
		add(&short, &a.Size, -1)
	}
	q.picks, q.pending[p.node] = append(q.picks, p), short
	q.counts[p.node]++
	q.ask.demand.project(&q.ask.size, 1)
}

// undo forgets the picks.
func (q *victimPicker) undo() {
	for _, p := range q.picks {
		q.ask.demand.project(&q.ask.size, -1)
		for _, a := range p.victims {
			q.mark(a, -1)
		}
	}
	q.fruitless += len(q.picks)
}

// commit reserves the picks, and warns their victims.
func (q *victimPicker) commit() {
	k := q.ask
	if k.gang {
		q.leaf.partition.gangs.collect(k)
	}
	forced := slices.ContainsFunc(q.picks, func(p picked) bool {
		return slices.ContainsFunc(p.victims, func(a *Allocation) bool { return !a.demand.leaf().keepsGuarantee(q.leaf) })
	})
	k.app.protected = k.app.protected || forced
	for _, p := range q.picks {
		q.reserve(p.node).forced = forced
		for _, a := range p.victims {
			q.warn(a.victim, k.app)
		}
	}
	k.clearQuota()
	q.picks = q.picks[:0]
	clear(q.counts)
	clear(q.pending)
}

// reserve gives the ask a preempting reservation on n, in place of an ordinary one if need be.
func (q *victimPicker) reserve(n *Node) *reservation {
	k, since := q.ask, q.clock
	if !n.isPreempting() {
		if len(n.reservations) > 0 && n.reservations[0].ask == k {
			since = n.reservations[0].since
		}
		n.cancelReservations()
	}
	if r := k.ordinaryReservation(); r != nil && len(k.reservations) == k.count {
		since = r.since
		r.cancel()
	}
	r := n.partition.reserver.reserve(k, n)
	r.preempting, r.since = true, since
	k.preempting++
	q.reserved++
	if !n.watched {
		n.watched = true
		q.nodes = append(q.nodes, n)
	}
	n.reopen()
	return r
}

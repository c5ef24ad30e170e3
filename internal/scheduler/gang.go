package scheduler

import (
	"cmp"
	"slices"
	"time"

	"heddle/internal/resource"
)

// gangs starts the gangs of one partition. Only one at a time collects room, so no two can each
// hold a part of what the other needs. The rest start if they fit beside it.
type gangs struct {
	*partition
	collecting *ask
	startAt    instant // when time limits let it start
	stale      bool    // its reservations need another look
	offered    []*Node // nodes with new room, on which it has the first refusal
	roomier    []*shape
	// Planning looks at every node, so on a large cluster it rests in between.
	restUntil, replanAt instant
}

// gangRoom bounds how many containers of a shape could start now, so that most gangs can be passed over at a glance.
type gangRoom struct {
	known bool
	// Any ask could have open. One that ends by until could have lent as well.
	open, lent int
	until      instant
}

const (
	// Planning rests for restPerSlot for each place that it looked at, once those are more than freeSlots.
	freeSlots   = 2000
	restPerSlot = 5 * time.Microsecond
)

// serve acts on a gang whose turn it is.
func (g *gangs) serve(k *ask) {
	fit := g.mayFit(k) && g.fits(k)
	switch {
	case !fit && g.collecting != nil && !g.overtakes(k):
		k.park(&k.shape.gangs)
	case k.overUserCap() || !fit && !k.need().fitsBeside(k.app.queue, noMasters):
		k.park(&g.awaitingNodes)
	case !fit && !k.need().fitsBeside(k.app.queue, nil):
		k.park(&g.gate.parked)
	case !fit && g.collecting == nil && g.reserver.closest(&k.shape.need, k.accepts) == nil:
		// Asks that are ahead of it cannot reserve a full cluster either.
		k.park(&k.shape.parked)
		k.park(&k.shape.gangs)
	case k.overLimit():
		k.awaitLimit()
	case fit:
		g.start(k)
	default:
		g.collect(k)
		g.advance()
	}
}

// overtakes reports whether a gang takes the place of the one that collects. Only with backfill,
// where time limits are what plans are made of, does a shorter one go ahead.
func (g *gangs) overtakes(k *ask) bool {
	other := g.collecting
	return g.cfg.Backfill && other.preempting == 0 && k.timeLimit > 0 && k.demand.leaf() == other.demand.leaf() &&
		k.app.queue.order.overtakes(k.demand, other.demand)
}

// collect makes k the gang that collects room.
func (g *gangs) collect(k *ask) {
	if g.collecting != nil {
		g.dismiss(g.collecting)
	}
	k.unpark()
	g.collecting, g.startAt, g.restUntil = k, never, 0
	k.refresh()
}

// dismiss has k give up the room that it collects, if it does, and lets the next gang try.
func (g *gangs) dismiss(k *ask) {
	if g.collecting != k {
		return
	}
	k.cancelReservations()
	g.collecting, g.replanAt = nil, never
	k.refresh()
	for _, h := range g.shapes {
		h.gangs.wake()
	}
}

// firstRefusal keeps a node with new room from others until the next review, if a gang collects.
func (g *gangs) firstRefusal(n *Node) bool {
	if g.collecting == nil {
		return false
	}
	g.placer.index(n)
	g.offered, g.stale = append(g.offered, n), true
	return true
}

// review lets the collecting gang use the room that has appeared, and passes on the rest.
func (g *gangs) review() {
	if g.collecting != nil && (g.stale || g.replanAt <= g.clock) {
		g.advance()
	}
	g.stale = false
	for _, n := range g.offered {
		if !n.freed {
			g.reserver.offer(n)
		}
	}
	g.offered = g.offered[:0]
	for _, h := range g.roomier {
		h.gangs.wakeIf(g.mayFit)
	}
	g.roomier = g.roomier[:0]
}

// noteRoom is for a shape that has gained room.
func (g *gangs) noteRoom(h *shape) {
	h.gangRoom.known = false
	if len(h.gangs) > 0 && !slices.Contains(g.roomier, h) {
		g.roomier = append(g.roomier, h)
	}
}

// advance starts the collecting gang if it can, and otherwise brings its reservations up to date.
func (g *gangs) advance() {
	k := g.collecting
	g.replanAt = never
	unreserved := k.shape.need.Times(int64(k.count - len(k.reservations)))
	overMaximum := k.demand.leaf().overMaximumWith(&unreserved, &k.shape.need)
	switch {
	case !overMaximum && g.fits(k):
		g.start(k)
	case k.preempting == k.count:
	case overMaximum || k.preempting > 0 || !k.need().fitsBeside(k.app.queue, nil):
		g.dismiss(k)
	case g.clock < g.restUntil && len(k.reservations) == k.count:
		g.replanAt = g.restUntil
	default:
		g.plan(k)
	}
}

// mayFit is false for most gangs that cannot start now.
func (g *gangs) mayFit(k *ask) bool {
	if len(k.shape.gangs) == 0 {
		return true // with none to pass over, fits is the cheaper test
	}
	room, need := &k.shape.gangRoom, &k.shape.need
	if !room.known {
		*room = gangRoom{known: true}
		for n := range g.placer.fitting(need) {
			room.open += copies(need, &n.free)
		}
		for _, n := range g.reserver.reserved {
			if !g.reserver.isAvailable(n) || !fits(need, &n.free) {
				continue
			}
			spare := copies(need, new(n.spare()))
			room.open += spare
			if start := g.reserver.startOn(n); start != never {
				room.lent, room.until = room.lent+copies(need, &n.free)-spare, max(room.until, start)
			}
		}
	}
	return k.count <= room.open || k.count <= room.open+room.lent && k.endsBy(room.until)
}

// fits reports whether all of a gang's containers have room now.
func (g *gangs) fits(k *ask) bool {
	need, missing := &k.shape.need, k.count
	if g.cfg.Backfill || len(k.reservations) > 0 {
		for _, n := range g.reserver.reserved {
			room := g.reserver.backfillRoom(k, n)
			if n.reservations[0].ask == k {
				room = copies(need, &n.free)
			}
			missing -= min(room, k.mostOn(n, k.count))
		}
	}
	for n := range g.placer.fitting(need) {
		if missing <= 0 {
			break
		}
		missing -= min(copies(need, &n.free), k.mostOn(n, k.count))
	}
	return missing <= 0
}

// start grants a gang that fits.
func (g *gangs) start(k *ask) {
	var own []*Node
	for _, r := range k.reservations {
		own = append(own, r.node)
	}
	g.dismiss(k)
	for _, n := range own {
		g.placer.index(n)
	}
	// Granting changes the ask, and in the end recycles it.
	count, limits, placed := k.count, k.clone(), map[*Node]int{}
	accept := func(n *Node) bool { return placed[n] < limits.mostOn(n, count) }
	// The time makes the number differ from those of earlier ResourceManagers.
	g.lastGang = max(g.lastGang+1, int64(g.clock))
	for range count {
		n := g.findRoom(k, accept)
		placed[n]++
		k.grant(n, g.lastGang)
	}
}

// findRoom returns the node for a gang's next container. Reserved room comes first, as fewer can use it.
func (g *gangs) findRoom(k *ask, accept func(*Node) bool) *Node {
	if g.cfg.Backfill {
		if n := g.reserver.findBackfill(k, accept); n != nil {
			return n
		}
	}
	best := g.placer.best(&k.shape.need, accept)
	for _, preferred := range [...]preferences{k.hosts, k.racks} {
		if n := k.roomAmong(preferred, best); n != nil && accept(n) {
			return n
		}
	}
	return best
}

// opening is room for one container of a gang, now or later.
type opening struct {
	node      *Node
	at        instant
	firstAt   instant // that of the node's first opening
	collected float64
	reserved  bool // by the gang already
}

func compareOpenings(a, b opening) int {
	if a.at != b.at {
		return cmp.Compare(a.at, b.at)
	}
	return cmp.Or(cmp.Compare(b.collected, a.collected), toInt(b.reserved)-toInt(a.reserved), cmp.Compare(a.node.serial, b.node.serial))
}

// openings lists the room that the gang could reserve, the soonest first.
func (g *gangs) openings(k *ask) []opening {
	need, list := &k.shape.need, make([]opening, 0, len(g.nodes))
	var times []instant
	for _, n := range g.nodes {
		if !n.usable || len(n.reservations) > 0 && n.reservations[0].ask != k {
			continue
		}
		most := min(copies(need, new(n.capacity.Sub(n.masters))), k.mostOn(n, k.count), k.count)
		times = n.roomTimes(need, most, times[:0])
		var total resource.Vector
		for i, at := range times {
			add(&total, need, 1)
			list = append(list, opening{n, at, times[0], covered(&total, &n.free), i < len(n.reservations)})
		}
	}
	slices.SortFunc(list, compareOpenings)
	return list
}

// plan moves the gang's reservations to where they will be met soonest. What has collected is never given up for less.
func (g *gangs) plan(k *ask) {
	list, before := g.openings(k), g.startAt
	if len(list) > freeSlots {
		g.restUntil = g.clock.add(time.Duration(len(list)) * restPerSlot)
	}
	g.startAt = never
	if len(list) >= k.count {
		g.startAt = list[k.count-1].at
	}
	if g.cfg.Backfill && g.startAt != never {
		list = g.busiestFirst(list)
	}
	list = list[:min(len(list), k.count)]
	wanted := make(map[*Node]int, len(list))
	for _, o := range list {
		wanted[o.node]++
	}
	for _, r := range slices.Clone(k.reservations) {
		if len(r.node.reservations) > wanted[r.node] {
			r.cancel()
		}
	}
	for _, o := range list {
		if len(o.node.reservations) < wanted[o.node] {
			g.reserver.reserve(k, o.node)
		}
	}
	if g.cfg.Backfill && g.startAt != never && (before == never || g.startAt > before) {
		for _, n := range g.reserver.reserved {
			n.reopen() // more may be able to backfill
		}
	}
}

// busiestFirst reorders the openings that come in time, so that the nodes which are idle now stay open if they can.
func (g *gangs) busiestFirst(list []opening) []opening {
	inTime, _ := slices.BinarySearchFunc(list, g.startAt+1, func(o opening, t instant) int { return cmp.Compare(o.at, t) })
	list = list[:inTime]
	slices.SortFunc(list, func(a, b opening) int {
		return cmp.Or(cmp.Compare(b.firstAt, a.firstAt), cmp.Compare(a.node.serial, b.node.serial))
	})
	return list
}

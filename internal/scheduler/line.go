package scheduler

import (
	"cmp"
	"slices"

	"github.com/tidwall/btree"

	"heddle/internal/resource"
	"heddle/internal/waits"
)

// waitingLine is the order in which a leaf's waiting applications would be served now.
type waitingLine struct {
	places map[*App]int
	starts map[*ask]instant // those that time limits tell
}

// maxForecastSteps bounds the looks at nodes that one forecast takes. Asks further back get no start.
const maxForecastSteps = 1_000_000

// placeInLine adds the place and the expected start, for an ask that waits for its turn.
func (in *inspection) placeInLine(w *waits.Wait, k *ask) {
	if !in.isInLine(k) {
		return
	}
	l := in.lineOf(k.demand.leaf())
	w.Place = l.places[k.app]
	if start, known := l.starts[k]; known {
		w.ExpectedStart = in.timeOf(max(start, in.clock))
	}
}

func (in *inspection) isInLine(k *ask) bool {
	switch in.askReason(k) {
	case waits.ReasonReserved, waits.ReasonPreempting, waits.ReasonBehindGang, waits.ReasonClusterFull:
		return true
	case waits.ReasonQueueMaximum, waits.ReasonUserLimit:
		return !k.obstructedBy(nil)
	}
	return false
}

func (in *inspection) lineOf(leaf *share) *waitingLine {
	if l := in.lines[leaf]; l != nil {
		return l
	}
	type turn struct {
		*ask
		standing rank
	}
	var turns []turn
	for _, u := range leaf.askers {
		for d := range u.all {
			for _, k := range d.app.asks {
				if d.asking && k.demand == d && in.isInLine(k) {
					turns = append(turns, turn{k, leaf.queue.order.standing(d)})
				}
			}
		}
	}
	// Those with reservations have had their turn already.
	slices.SortFunc(turns, func(a, b turn) int {
		return cmp.Or(toInt(len(b.reservations) > 0)-toInt(len(a.reservations) > 0), compareRanks(a.standing, b.standing), compareRanks(a.turn(), b.turn()))
	})
	l := &waitingLine{places: map[*App]int{}}
	var asks []*ask
	for _, t := range turns {
		asks = append(asks, t.ask)
		if l.places[t.app] == 0 {
			l.places[t.app] = len(l.places) + 1
		}
	}
	for a := range leaf.pendingApps.all {
		if a.suspension == nil {
			l.places[a] = len(l.places) + 1
		}
	}
	l.starts = expectedStarts(leaf, asks)
	in.lines[leaf] = l
	return l
}

// expectedStarts returns when each ask gets its next container if they are served in this order, and all run to their
// time limits. Other queues' asks and limits on use are not played through, so they leave only reservations with a start.
func expectedStarts(leaf *share, asks []*ask) map[*ask]instant {
	p, starts := leaf.partition, map[*ask]instant{}
	if p.limited == 0 {
		return starts
	}
	alone := true
	p.root.each(func(h *share) { alone = alone && (h == leaf || len(h.askers) == 0) })
	f := newForecast(p)
	for _, k := range asks {
		switch {
		case len(k.reservations) == 0 && (!alone || k.overLimit()) || k.preempting > 0:
			return starts
		case !alone:
			for _, r := range k.reservations {
				if start := p.reserver.startOn(r.node); start != never {
					starts[k] = min(start, cmp.Or(starts[k], never))
				}
			}
			continue
		}
		for range k.count / k.atOnce() {
			if !f.start(k) {
				return starts
			}
			starts[k] = cmp.Or(starts[k], f.now)
		}
	}
	return starts
}

// forecast plays a partition forward by time limits.
type forecast struct {
	nodes []*Node
	now   instant
	free  []resource.Vector // by position
	ends  *btree.BTreeG[ending]
	steps int
}

type ending struct {
	at     instant
	serial int
	node   *Node
	size   *resource.Vector
}

func newForecast(p *partition) *forecast {
	f := &forecast{nodes: p.nodes, now: p.clock, ends: btree.NewBTreeGOptions(func(a, b ending) bool {
		return a.at < b.at || a.at == b.at && a.serial < b.serial
	}, btree.Options{NoLocks: true})}
	for _, n := range p.nodes {
		f.free = append(f.free, n.capacity.Sub(n.allocated))
		for _, a := range n.allocations {
			f.willEnd(a.deadline(), n, &a.Size)
		}
	}
	return f
}

func (f *forecast) willEnd(at instant, n *Node, size *resource.Vector) {
	f.steps++
	if at != never {
		f.ends.Set(ending{at, f.steps, n, size})
	}
}

func (f *forecast) roomOn(k *ask, n *Node) int {
	if !n.usable {
		return 0
	}
	return min(copies(&k.shape.need, &f.free[n.position]), k.mostOn(n, k.atOnce()))
}

// start moves on to when the ask's next container, or its gang, has room, and starts it. It reports whether there is such a time.
func (f *forecast) start(k *ask) bool {
	f.steps += len(f.nodes)
	if f.steps > maxForecastSteps {
		return false
	}
	room := 0
	for _, n := range f.nodes {
		room += f.roomOn(k, n)
	}
	for room < k.atOnce() {
		e, ok := f.ends.PopMin()
		if !ok {
			return false
		}
		room -= f.roomOn(k, e.node)
		add(&f.free[e.node.position], e.size, 1)
		room, f.now = room+f.roomOn(k, e.node), max(f.now, e.at)
	}
	missing, end := k.atOnce(), never
	if k.timeLimit > 0 {
		end = f.now.add(k.timeLimit)
	}
	for _, n := range f.nodes {
		for range min(f.roomOn(k, n), missing) {
			missing--
			add(&f.free[n.position], &k.size, -1)
			f.willEnd(end, n, &k.size)
		}
	}
	// Beyond a century, instants would overflow.
	return f.now.since(k.shape.partition.clock) < 10*MaxTimeLimit
}

package scheduler

import (
	"cmp"
	"slices"
	"time"

	"heddle/internal/resource"
	"heddle/internal/waits"
)

// deadlocks deals with the AMs that are in an ask's way although the gate let them in: needs were not
// announced, or nodes have gone. From the gentlest remedy to the hardest, it keeps new AMs away while
// those in the way end, suspends applications that cannot run at all, and evicts AMs that wait for each other.
type deadlocks struct {
	*core
	checkAt   instant
	suspended []*App
	acted     bool
}

const (
	// checkDelay is how long asks and nodes must have stayed as they are before an AM is evicted over them.
	checkDelay = 10 * time.Second
	// nodesSettle is the same for nodes before an application counts as unable to run. Nodes return after a restart.
	nodesSettle = 30 * time.Second
	firstDrain  = 2 * time.Minute
	// drainCandidates bounds how many asks one check considers for a drain.
	drainCandidates = 32
)

// seniors marks the AMs whose end an obstructed application awaits before new ones are kept away for it.
// An AM that outlasts a drain becomes one, so that a service does not hold up every other job.
type seniors struct {
	upTo   int64 // the serial of the last; 0 until it is obstructed
	drains int   // that were in vain. Each next one is longer, so that in the end one outlasts any job.
}

// suspension says why an application was sent back to pending.
type suspension struct {
	needs []need
	wait  waits.Wait
}

// watch arranges a check, now that something has changed.
func (x *deadlocks) watch() {
	if x.checkAt <= x.clock.add(checkDelay) {
		return
	}
	asks, masters := false, false
	for _, p := range x.partitions {
		asks, masters = asks || len(p.shapes) > 0, masters || len(p.gate.nodes) > 0
	}
	if asks && (masters || x.activator.pending > 0) || len(x.suspended) > 0 {
		x.checkAt = x.clock.add(checkDelay)
	}
}

// run checks if that is due, and reports whether it changed anything.
func (x *deadlocks) run() bool {
	if x.checkAt > x.clock {
		return false
	}
	x.checkAt, x.acted = never, false
	x.resume()
	obstructed, stuck, unable := x.survey()
	x.breakDeadlock(stuck)
	for _, a := range x.hindering(unable, obstructed) {
		if x.hasSettled(a, nodesSettle) {
			x.suspend(a)
		}
	}
	for _, p := range x.partitions {
		x.reviewDrain(p, obstructed)
	}
	return x.acted
}

// survey finds the asks that only AMs keep from being met, oldest application first. Applications that have no task
// and no ask that could be met are stuck, or unable if they could not run even alone.
func (x *deadlocks) survey() (obstructed []*ask, stuck, unable []*App) {
	answers := map[question]outlook{}
	for _, a := range x.activator.active {
		if len(a.asks) == 0 || a.running != nil && a.running.evicted {
			continue
		}
		idle, possible := !a.hasTasks(), false
		for _, k := range a.asks {
			switch k.outlook(answers) {
			case unobstructed:
				idle = false
			case obstructedByMasters:
				obstructed, possible = append(obstructed, k), true
			}
		}
		switch {
		case idle && !possible:
			unable = append(unable, a)
		case idle && a.running != nil:
			stuck = append(stuck, a)
		}
	}
	slices.SortFunc(obstructed, func(a, b *ask) int { return cmp.Or(bySubmission(a.app, b.app), compareRanks(a.turn(), b.turn())) })
	return obstructed, stuck, unable
}

// outlook is what would become of an ask if all tasks ended.
type outlook int

const (
	unobstructed outlook = iota + 1
	obstructedByMasters
	impossible
)

// question is all that the outlook of most asks depends on.
type question struct {
	need
	queue *queue
}

// outlook notes in answers what also holds for other asks.
func (k *ask) outlook(answers map[question]outlook) outlook {
	q := question{k.need(), k.app.queue}
	shared := !k.key.master && !k.overUserCap()
	switch {
	case k.preempting > 0:
		return unobstructed
	case shared && answers[q] != 0:
		return answers[q]
	case shared && q.fitsBeside(q.queue, nil):
		answers[q] = unobstructed
		return unobstructed
	case !q.fitsBeside(q.queue, noMasters):
		answers[q] = impossible
		return impossible
	case !k.obstructedBy(nil):
		return unobstructed
	case k.isPossible():
		return obstructedByMasters
	}
	return impossible
}

// isPossible reports whether the ask could be met if its application were alone.
func (k *ask) isPossible() bool {
	return !k.obstructedBy(mastersOf([]*App{k.app}, nil)) || k.app.running != nil && k.app.couldRunAlone(k.neededAfterRestart()...)
}

// neededAfterRestart returns the needs that the next AM of the ask's application would be placed for.
func (k *ask) neededAfterRestart() []need {
	needs := []need{k.need()}
	for _, w := range k.app.needs {
		if k.app.couldRunAlone(w) {
			needs = append(needs, w)
		}
	}
	return needs
}

// hasSettled reports whether the application's asks and their nodes have stayed as they are. If not, it arranges another check.
func (x *deadlocks) hasSettled(a *App, nodes time.Duration) bool {
	var at instant
	if a.running != nil {
		at = instant(a.running.GrantedAt).add(checkDelay)
	}
	for _, k := range a.asks {
		at = max(at, k.servedAt.add(checkDelay), k.shape.partition.resizedAt.add(nodes))
	}
	if at > x.clock {
		x.checkAt = min(x.checkAt, at)
	}
	return at <= x.clock
}

// breakDeadlock evicts AMs for one application, if some wait only for each other.
func (x *deadlocks) breakDeadlock(stuck []*App) {
	if len(stuck) == 0 {
		return
	}
	masters := mastersOf(stuck, nil)
	// Whoever could go on once all others have ended will end too.
	for count := -1; count != len(stuck); {
		count = len(stuck)
		stuck = slices.DeleteFunc(stuck, func(a *App) bool {
			goesOn := slices.ContainsFunc(a.sortedAsks(), func(k *ask) bool { return !k.obstructedBy(masters) })
			if goesOn {
				masters.set(a, false)
			}
			return goesOn
		})
	}
	if len(stuck) == 0 {
		return
	}
	slices.SortFunc(stuck, compareWorthKeeping)
	winner := stuck[0]
	if !x.hasSettled(winner, checkDelay) {
		return
	}
	asks := winner.sortedAsks()
	k := asks[slices.IndexFunc(asks, (*ask).isPossible)]
	winner.remember(k.need().lasting())
	if k.obstructedBy(mastersOf(stuck[:1], nil)) {
		x.evict(winner, winner) // its own AM is on the wrong node
		return
	}
	// Keep every AM that leaves room for it.
	masters = mastersOf(stuck[:1], nil)
	for _, a := range stuck[1:] {
		masters.set(a, true)
		if k.obstructedBy(masters) {
			masters.set(a, false)
			x.evict(a, winner)
		}
	}
	winner.protected = true
	x.startDrain(k)
}

// compareWorthKeeping puts first the application that would fail without its AM, then the one whose
// queue has the larger guarantee, so that preemption does not undo the choice, then the oldest.
func compareWorthKeeping(a, b *App) int {
	return cmp.Or(toInt(b.spec.SingleAttempt)-toInt(a.spec.SingleAttempt),
		cmp.Compare(b.home.leaf().entitled[resource.Memory], a.home.leaf().entitled[resource.Memory]), bySubmission(a, b))
}

func (x *deadlocks) evict(a, gainer *App) {
	a.running.evicted, x.acted = true, true
	if a != gainer {
		a.lostTo = gainer
	}
	x.decisions.Evicted = append(x.decisions.Evicted, Preemption{Victim: a.running, For: gainer, Cause: Deadlock})
}

// hindering returns those of apps for whose AM's room, or place under a limit, another application may be waiting.
func (x *deadlocks) hindering(apps []*App, obstructed []*ask) []*App {
	if len(apps) == 0 {
		return nil
	}
	// It holds partitions, shares, queues, users and users' names.
	scarce := map[any]bool{}
	for _, k := range obstructed {
		scarce[k.shape.partition] = true
	}
	for other := range x.apps.all {
		if other.active {
			if k := other.asks[askKey{size: other.spec.Master, master: true}]; k != nil && k.overUserLimit() {
				scarce[k.demand.user] = true
			}
			continue
		}
		switch x.activator.hindrance(other, new(other.home.leaf().amLimit())) {
		case waits.ReasonAMShare, waits.ReasonUserAMShare:
			scarce[other.home.leaf()] = true
		case waits.ReasonParallelApps:
			scarce[other.queue.parallelLimit()] = true
		case waits.ReasonUserParallelApps:
			scarce[other.spec.User.Name] = true
		}
	}
	return slices.DeleteFunc(apps, func(a *App) bool {
		hinders := scarce[a.spec.User.Name] || !a.master.IsZero() && scarce[a.home.leaf()]
		for q := a.queue; q != nil; q = q.parent {
			hinders = hinders || scarce[q]
		}
		if a.running != nil {
			hinders = hinders || scarce[a.home.user] || scarce[a.home.partition] ||
				slices.ContainsFunc(a.needs, func(w need) bool { return scarce[w.partition] })
		}
		return !hinders
	})
}

// suspend sends an application back to pending, without its AM, until it could run.
func (x *deadlocks) suspend(a *App) {
	for _, k := range a.sortedAsks() {
		k.shape.partition.gangs.dismiss(k)
		k.shape.partition.gate.forget(k)
		k.cancelReservations()
	}
	k := a.sortedAsks()[0]
	a.suspension = &suspension{wait: newInspection(x.core).askWait(k)}
	a.suspension.wait.Suspended = true
	if !k.key.master {
		a.remember(k.need().lasting())
		for _, w := range k.neededAfterRestart() {
			a.suspension.needs = append(a.suspension.needs, w.lasting())
		}
	}
	if a.running != nil {
		a.running.evicted = true
		x.decisions.Evicted = append(x.decisions.Evicted, Preemption{Victim: a.running, For: a, Cause: Suspension})
	}
	x.activator.setActive(a, false)
	x.activator.retryAll()
	x.suspended, x.acted = append(x.suspended, a), true
}

// resume lets the suspended applications that could now run become active again.
func (x *deadlocks) resume() {
	x.suspended = slices.DeleteFunc(x.suspended, func(a *App) bool {
		if a.removed || a.suspension == nil {
			return true
		}
		if a.master.IsZero() && !slices.ContainsFunc(a.sortedAsks(), func(k *ask) bool { return !k.isPossible() }) || a.couldRunAlone(a.suspension.needs...) {
			a.suspension, x.acted = nil, true
			x.activator.retry(a.home.leaf())
		}
		return a.suspension == nil
	})
}

// reviewDrain ends a drain whose time is up, and starts one for the oldest ask that only its seniors' successors obstruct.
func (x *deadlocks) reviewDrain(p *partition, obstructed []*ask) {
	if d := &p.gate.drain; d.ask != nil && d.until <= x.clock {
		d.ask.app.seniors = seniors{x.serial, d.ask.app.seniors.drains + 1}
		p.gate.endDrain()
		x.acted = true
	}
	candidates := drainCandidates
	for _, k := range obstructed {
		a := k.app
		if k.shape.partition != p || a.running != nil && a.running.evicted {
			continue
		}
		if a.seniors.upTo == 0 {
			a.seniors.upTo = x.serial
		}
		if p.gate.drain.ask != nil || candidates == 0 {
			continue
		}
		candidates--
		if !k.obstructedBy(mastersOf(x.activator.active, func(other *App) bool { return other == a || other.running.serial <= a.seniors.upTo })) {
			x.startDrain(k)
		}
	}
	if d := &p.gate.drain; d.ask != nil {
		d.onNodes = d.onNodes || d.ask.lacksNodes()
		x.checkAt = min(x.checkAt, d.until)
	}
}

func (x *deadlocks) startDrain(k *ask) {
	const longest = 10 // doublings of doublings: about four years
	gate := &k.shape.partition.gate
	gate.endDrain()
	gate.drain = drain{ask: k, onNodes: k.lacksNodes(), until: x.clock.add(firstDrain << (2 * min(k.app.seniors.drains, longest)))}
	x.acted = true
}

// lacksNodes reports whether AMs outside the ask's own maximums are in its way.
func (k *ask) lacksNodes() bool {
	if !k.key.master {
		w := k.need()
		return w.room(nil, w.count) < w.count
	}
	bound := func(w need, more resource.Vector) bool { return w.boundBy(k.app.queue, nil, more) != nil }
	return !bound(k.need(), resource.Vector{}) && !slices.ContainsFunc(k.app.needs, func(w need) bool { return bound(w, k.size) })
}

package scheduler

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"heddle/internal/resource"
)

// App is an application that has been admitted to a queue.
type App struct {
	queue        *queue
	demands      []*demand
	allocations  []*Allocation
	asks         map[askKey]*ask
	blacklist    map[string]bool
	reservations int
	priority     int32
	position     int32 // in activator.active
	// active is set once the limits on applications and AMs have let it start.
	active, removed bool
	// protected is set once another application has lost its AM, or a queue its guarantee,
	// to this one. See protectedFrom.
	protected bool
	// lostTo is the application for which it last lost its AM in a deadlock.
	lostTo *App
	serial int64

	spec       AppSpec
	master     resource.Vector // the AM's size, rounded
	running    *Allocation     // the AM's container
	needs      []need          // what it has announced or asked for, which AMs leave room for
	suspension *suspension
	seniors    seniors
	gangs      map[int64]*gang
	history    *userHistory // its user's
	home       *demand      // in the AM's partition
	lifetime   time.Duration
	admittedAt time.Time
	listed     entry[*App] // in core.apps
	queued     entry[*App] // in share.pendingApps

	// Owner is for the caller's use.
	Owner any
}

// ID returns the ID that the application was admitted with.
func (a *App) ID() string { return a.spec.ID }

// Queue returns the full path of the application's queue.
func (a *App) Queue() string { return a.queue.Path }

// Priority returns the priority in force. Higher goes first.
func (a *App) Priority() int32 { return a.priority }

// Lifetime returns how long the application may live, or 0 for ever.
func (a *App) Lifetime() time.Duration { return a.lifetime }

// Active reports whether the limits on applications and AMs have let it start.
func (a *App) Active() bool { return a.active }

// Allocated returns what the application's containers hold.
func (a *App) Allocated() (sum resource.Vector) {
	for _, d := range a.demands {
		add(&sum, &d.allocated, 1)
	}
	return sum
}

// Reserved returns the full size of the application's reserved containers.
func (a *App) Reserved() (sum resource.Vector) {
	for _, d := range a.demands {
		add(&sum, &d.reserved, 1)
	}
	return sum
}

// Pending returns the size and number of the containers asked for and not yet granted.
func (a *App) Pending() (sum resource.Vector, count int) {
	for _, d := range a.demands {
		add(&sum, &d.pending, 1)
		count += d.unmet
	}
	return sum, count
}

// RemoveApp forgets an application, releasing anything that it still holds.
func (s *Scheduler) RemoveApp(now time.Time, a *App) {
	if a.removed {
		return
	}
	s.WithdrawAsks(now, a)
	for len(a.allocations) > 0 {
		s.Release(now, a.allocations[0])
	}
	a.detach()
	for _, d := range a.demands {
		a.history.jobEnded(s.clock, d.work.done)
	}
	s.apps.remove(&a.listed)
	a.removed = true
	s.dropIfDrained(a.queue)
	if a.active {
		s.activator.retryAll()
	}
	s.activator.retry(a.queue.shares[a.home.partition.id])
}

// labelFor returns the label of an ask that names the given one, or none.
func (a *App) labelFor(label string) string {
	return cmp.Or(label, a.spec.Label, a.queue.DefaultLabel)
}

// protectedFrom reports whether a leaf may not take the application's queue below its guarantee at its cost.
// Only a larger guarantee can undo what it has won, so that no two can take turns for ever.
func (a *App) protectedFrom(leaf *share) bool {
	return a.protected && leaf.entitled[resource.Memory] <= a.queue.shares[leaf.partition.id].entitled[resource.Memory]
}

// hasLost reports whether it has lost a deadlock to an application that has not yet ended.
func (a *App) hasLost() bool { return a.lostTo != nil && !a.lostTo.removed }

// hasTasks reports whether it holds any container but its AM's.
func (a *App) hasTasks() bool { return len(a.allocations) > toInt(a.running != nil) }

// demandIn returns the application's demand on a partition, making it if need be.
func (a *App) demandIn(p *partition) *demand {
	for _, d := range a.demands {
		if d.partition == p {
			return d
		}
	}
	d := a.addDemand(p)
	d.join(a.queue.shares[p.id])
	return d
}

func (a *App) addDemand(p *partition) *demand {
	d := &demand{app: a, partition: p}
	d.entry = newEntry(d, a.serial)
	a.demands = append(a.demands, d)
	return d
}

// attach enters an application, with all that it holds and asks for, in a queue's ledgers.
func (a *App) attach(q *queue) {
	a.queue = q
	for _, d := range a.demands {
		d.join(q.shares[d.partition.id])
		d.chargeAll(1)
	}
	a.home.partition.activator.count(a, 1)
	a.keepRoom(1)
	for _, d := range a.demands {
		d.refresh()
	}
}

// detach undoes attach.
func (a *App) detach() {
	a.keepRoom(-1)
	a.home.partition.activator.count(a, -1)
	for _, d := range a.demands {
		d.chargeAll(-1)
		d.partition.gangs.stale = true
	}
	for _, k := range a.asks {
		k.unpark()
	}
	for _, d := range a.demands {
		d.leave()
	}
}

// sortedAsks returns the asks in the order in which they are served.
func (a *App) sortedAsks() []*ask {
	return slices.SortedFunc(maps.Values(a.asks), func(x, y *ask) int { return compareRanks(x.turn(), y.turn()) })
}

func compareRanks(a, b rank) int { return slices.Compare(a[:], b[:]) }

func bySubmission(a, b *App) int { return cmp.Compare(a.serial, b.serial) }

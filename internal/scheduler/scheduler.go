// Package scheduler decides which container runs where. docs/scheduler.md describes
// its data structures and invariants.
//
// It is pure. Callers report events along with the time, then call Schedule;
// the same events give the same decisions. It is not safe for concurrent use.
//
// Each node label is a partition with its own nodes and its own tree of shares,
// one for each queue. Waiting asks hang in that tree: share, user, demand (an
// application), ask. Every level knows the set of container shapes that wait beneath
// it, and the partition knows the shapes for which there may be room, so that finding
// the next ask never visits a blocked one.
//
// Each kind of decision has a type: an ordering says whose turn it is, the placer
// picks a node, the reserver and gangs collect room, the preemptor takes it back, and
// masterGate and deadlocks keep ApplicationMasters from blocking what they wait for.
package scheduler

import (
	"time"

	"heddle/internal/queues"
	"heddle/internal/resource"
)

// Scheduler holds the queues, nodes and applications of one cluster.
type Scheduler struct {
	*core
	admission  admission
	preemptor  preemptor
	deadlocks  deadlocks
	histories  map[string]*userHistory // by user
	agedAt     instant
	inspection *inspection // nil once anything has changed
}

// Decisions is what one call of Schedule decided. The slices are valid until the next call.
type Decisions struct {
	// Granted has all the containers of a gang, or none.
	Granted []*Allocation
	// Warned containers are evicted after the grace period, unless the need passes.
	// Evicted ones keep their resources until they are released.
	Warned, Evicted []Preemption
}

// New returns a scheduler with no nodes. Resources that cfg names are added to the catalog.
func New(cfg *queues.Config, catalog *resource.Catalog) (*Scheduler, error) {
	if err := cfg.Declare(catalog); err != nil {
		return nil, err
	}
	return empty(cfg, catalog), nil
}

func empty(cfg *queues.Config, catalog *resource.Catalog) *Scheduler {
	c := &core{catalog: catalog, labels: map[string]*partition{}, hosts: places{}, racks: places{}}
	c.activator = activator{core: c, activeByUser: map[string]int{}, retryAt: never}
	c.configure(cfg)
	return &Scheduler{
		core: c, admission: admission{c}, histories: map[string]*userHistory{},
		preemptor: preemptor{core: c, searchAt: never, evictAt: never},
		deadlocks: deadlocks{core: c, checkAt: never},
	}
}

// begin starts every call that changes anything.
func (s *Scheduler) begin(now time.Time) {
	s.setTime(now)
	s.inspection = nil
}

// Schedule makes every decision that the events so far allow.
func (s *Scheduler) Schedule(now time.Time) Decisions {
	s.begin(now)
	s.decisions = Decisions{s.decisions.Granted[:0], s.decisions.Warned[:0], s.decisions.Evicted[:0]}
	s.resize()
	s.activator.run()
	s.age()
	s.allocate()
	if s.preemptor.run() {
		s.allocate()
	}
	if s.deadlocks.run() {
		s.activator.run()
		s.allocate()
	}
	return s.decisions
}

// NextDeadline returns when Schedule must run again even if nothing happens; zero for never.
func (s *Scheduler) NextDeadline() time.Time {
	next := min(s.activator.retryAt, s.preemptor.searchAt, s.preemptor.evictAt, s.deadlocks.checkAt)
	for _, p := range s.partitions {
		next = min(next, p.placer.nextDelayEnd(), p.gangs.replanAt)
	}
	return s.timeOf(next)
}

// age lets the orderings follow the time. It needs no deadline, since the order matters only when something happens.
func (s *Scheduler) age() {
	if s.clock.since(s.agedAt) < ageingInterval {
		return
	}
	s.agedAt = s.clock
	for _, a := range s.activator.active {
		for _, d := range a.demands {
			if d.asking {
				a.queue.order.age(d)
			}
		}
	}
}

// allocate gives new room first to reservations, which have already won their turn, then to other asks.
func (s *Scheduler) allocate() {
	for again := true; again; again = len(s.freed) > 0 {
		s.offerFreed()
		for _, p := range s.partitions {
			p.gangs.review()
			p.placer.endDelays()
			if p.changed && len(s.freed) == 0 {
				p.serveWaiting()
				s.preemptor.watch(p)
				s.deadlocks.watch()
			}
		}
	}
}

// offerFreed shows the nodes with new room to reservations: their own, then a gang's, then any.
func (c *core) offerFreed() {
	for i := 0; i < len(c.freed); i++ {
		n := c.freed[i]
		n.freed = false
		n.partition.reserver.fill(n)
		if !n.partition.gangs.firstRefusal(n) {
			n.partition.reserver.offer(n)
		}
	}
	c.freed = c.freed[:0]
}

package scheduler

import (
	"errors"
	"fmt"
	"slices"

	"heddle/internal/resource"
)

// Check works out every ledger afresh from the containers and asks, and reports
// where the running totals disagree or a rule is broken. It is slow on a large
// cluster, where its three parts may be run at different times instead.
func (s *Scheduler) Check() error {
	c := s.newAudit()
	for a := range s.apps.all {
		c.app(a)
	}
	for _, p := range s.partitions {
		for _, n := range p.nodes {
			c.node(n)
		}
	}
	c.totals()
	return errors.Join(c.problems...)
}

// CheckApp checks an application's ledgers against its containers and asks.
func (s *Scheduler) CheckApp(a *App) error {
	c := s.newAudit()
	c.app(a)
	return errors.Join(c.problems...)
}

// CheckNode checks a node's ledgers against its containers.
func (s *Scheduler) CheckNode(n *Node) error {
	c := s.newAudit()
	c.node(n)
	return errors.Join(c.problems...)
}

// CheckTotals checks the ledgers of users, queues and partitions against those of applications and nodes.
func (s *Scheduler) CheckTotals() error {
	c := s.newAudit()
	c.totals()
	return errors.Join(c.problems...)
}

func (s *Scheduler) newAudit() *audit {
	return &audit{core: s.core, sums: map[*resource.Vector]resource.Vector{}}
}

type audit struct {
	*core
	sums     map[*resource.Vector]resource.Vector // by ledger
	problems []error
}

func (c *audit) expect(ok bool, what, problem string) {
	if !ok {
		c.problems = append(c.problems, fmt.Errorf("%s: %s", what, problem))
	}
}

func (c *audit) count(v resource.Vector, ledgers ...*resource.Vector) {
	for _, ledger := range ledgers {
		c.sums[ledger] = c.sums[ledger].Add(v)
	}
}

func (c *audit) agrees(ledger *resource.Vector, what string) {
	if *ledger != c.sums[ledger] {
		c.problems = append(c.problems, fmt.Errorf("%s: a ledger has %v, but its parts add up to %v", what, *ledger, c.sums[ledger]))
	}
}

func (c *audit) app(a *App) {
	id, reservations := a.spec.ID, 0
	for _, held := range a.allocations {
		c.expect(slices.Contains(held.Node.allocations, held), id, "a container is missing from its node")
		c.expect(held.lost == 0, id, "a container is still taken as gone")
		c.count(held.Size, &held.demand.allocated)
		if held.Master {
			c.count(held.Size, &held.demand.masters)
		}
	}
	for _, k := range a.asks {
		reservations += len(k.reservations)
		c.expect(k.count > 0 && len(k.reservations) <= k.count, id, "more reservations than unmet asks")
		c.expect((k.own != 0) == k.isWaiting(), id, "an ask is neither waiting, reserved nor parked")
		c.count(k.size.Times(int64(k.count)), &k.demand.pending)
		c.count(k.size.Times(int64(len(k.reservations))), &k.demand.reserved)
		for _, r := range k.reservations {
			c.expect(slices.Contains(r.node.reservations, r) && k.allowed(r.node) && (k.key.master || k.accepts(r.node)), id, "a reservation is on a node that it cannot use")
			c.expect(!k.gang || k == k.shape.partition.gangs.collecting, id, "two gangs collect room")
			c.expect(r.preempting || r.node.fitsBesideMasters(&k.shape.need), id, "a reservation is on a node that it cannot get")
		}
	}
	c.expect(reservations == a.reservations, id, "its reservations are miscounted")
	for _, d := range a.demands {
		for _, ledger := range []*resource.Vector{&d.allocated, &d.reserved, &d.masters, &d.pending} {
			c.agrees(ledger, id)
		}
	}
}

func (c *audit) totals() {
	var inApps, onNodes resource.Vector
	for a := range c.apps.all {
		for _, d := range a.demands {
			inApps = inApps.Add(d.allocated)
			c.demand(d)
		}
	}
	for _, p := range c.partitions {
		var total resource.Vector
		for _, n := range p.nodes {
			onNodes = onNodes.Add(n.allocated)
			if n.usable {
				total = total.Add(n.capacity)
			} else {
				total = total.Add(n.allocated)
			}
		}
		c.count(total, &p.total)
		c.agrees(&p.total, "the total of partition "+p.label)
		p.root.each(c.share)
	}
	c.expect(inApps == onNodes, "the cluster", "its applications do not hold what its nodes run")
}

func (c *audit) demand(d *demand) {
	u, used := d.user, d.allocated.Add(d.reserved)
	c.expect(d.asking == (d.app.active && d.unmet > 0), d.app.spec.ID, "it is wrongly counted as asking")
	c.count(used, &u.used)
	c.count(d.allocated, &u.allocated, &u.share.allocated)
	if u.asking > 0 {
		c.count(used, &u.share.askersUsed)
	}
	var master resource.Vector
	if d.isActiveHome() {
		master = d.app.master
	}
	c.count(master, &u.amUsed)
	for h := u.share; h != nil; h = h.parent {
		c.count(used, &h.used)
		c.count(d.masters, &h.masters)
		c.count(master, &h.amUsed)
	}
}

func (c *audit) node(n *Node) {
	for _, held := range n.allocations {
		c.count(held.Size, &n.allocated)
		if held.Master {
			c.count(held.Size, &n.masters)
		}
	}
	c.agrees(&n.allocated, n.id)
	c.agrees(&n.masters, n.id)
	c.expect(n.free == nonNegative(n.capacity.Sub(n.allocated)), n.id, "its free room is wrong")
	c.expect(n.freed || (n.row != nil) == (n.isOpen() && n.free[resource.Memory] > 0), n.id, "it is wrongly indexed")
	for _, r := range n.reservations {
		c.expect(len(n.reservations) == 1 || (r.preempting || r.ask.gang) && r.ask.app == n.reservations[0].ask.app, n.id, "it has two reservations")
	}
	for _, v := range n.victims {
		c.expect(n.freed || v.evicted || n.isPreempting(), n.id, "a container is to be preempted for nobody")
	}
}

func (c *audit) share(h *share) {
	var waiting mask
	for _, ledger := range []*resource.Vector{&h.used, &h.masters, &h.amUsed, &h.askersUsed, &h.allocated} {
		c.agrees(ledger, h.queue.Path)
	}
	for name, u := range h.users {
		c.agrees(&u.used, name)
		c.agrees(&u.amUsed, name)
		c.agrees(&u.allocated, name)
		if !u.blocked {
			waiting |= u.demands.shapes()
		}
	}
	for _, child := range h.children {
		waiting |= child.waiting
	}
	c.expect(h.waiting == waiting || h.blockedBy != nil && h.waiting == 0, h.queue.Path, "it has lost track of what waits in it")
}

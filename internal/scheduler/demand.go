package scheduler

import (
	"cmp"

	"heddle/internal/resource"
)

// demand is one application's use of and asks for one partition.
type demand struct {
	entry[*demand]
	app          *App
	partition    *partition
	user         *user // nil while the application is between queues
	asks         orderedSet[*ask]
	unmet        int // containers
	reservations int
	tasks        int  // containers other than AMs, running or reserved
	asking       bool // it is active and has unmet asks
	mayGain      bool // it is in share.mayGain

	allocated, reserved, masters, pending resource.Vector
	work                                  work
}

func (d *demand) leaf() *share { return d.user.share }

// join enters a demand under its user in a leaf share.
func (d *demand) join(h *share) {
	name := d.app.spec.User.Name
	u := h.users[name]
	if u == nil {
		u = &user{share: h, weight: h.queue.UserWeight(name), all: map[*demand]struct{}{}}
		h.users[name] = u
	}
	u.all[d] = struct{}{}
	d.user = u
}

func (d *demand) leave() {
	u := d.user
	d.setAsking(false)
	d.setMayGain(false)
	if u.blockedBy != nil {
		u.unblock()
	}
	delete(u.all, d)
	if len(u.all) == 0 {
		delete(u.share.users, d.app.spec.User.Name)
	}
	d.user = nil
}

// chargeAll enters (sign 1) or removes all that the demand holds in the ledgers above it.
func (d *demand) chargeAll(sign int64) {
	used := d.allocated.Add(d.reserved)
	d.user.tasks += d.tasks * int(sign)
	d.leaf().reservations += d.reservations * int(sign)
	d.user.chargeAllocated(&d.allocated, sign)
	d.chargeUse(&used, sign)
	if !d.masters.IsZero() {
		d.leaf().chargeMasters(&d.masters, sign)
	}
}

func (d *demand) countTask(sign int64) {
	d.tasks += int(sign)
	d.user.tasks += int(sign)
}

// chargeUse adds or removes use, allocated or reserved, at every level above the demand.
func (d *demand) chargeUse(size *resource.Vector, sign int64) {
	u := d.user
	leaf := u.share
	add(&u.used, size, sign)
	if u.asking > 0 {
		add(&leaf.askersUsed, size, sign)
	}
	for h := leaf; h != nil; h = h.parent {
		add(&h.used, size, sign)
		h.load = h.loadAt(&h.used)
	}
	leaf.unblock()
	leaf.reviewUsers()
	if sign < 0 {
		d.partition.activator.retrySoon()
	}
	if d.asking && leaf.queue.order.followsUse() {
		d.publish()
	}
}

// refresh brings the levels above up to date with the demand's asks.
func (d *demand) refresh() {
	d.setAsking(d.app.active && d.unmet > 0)
	if d.asking {
		d.setMayGain(true)
	} else {
		d.work.waitingSince, d.work.overdue = 0, false
	}
	d.publish()
	if d.user.blockedBy != nil {
		d.user.unblock()
	}
	d.leaf().unblock()
}

func (d *demand) setAsking(asking bool) {
	if asking == d.asking {
		return
	}
	d.asking = asking
	if asking {
		d.work.waitingSince = cmp.Or(d.work.waitingSince, d.partition.clock)
		d.user.countAsking(1)
		return
	}
	d.setWorkLeft(0)
	d.user.demands.remove(&d.entry)
	d.user.publish()
	d.user.countAsking(-1)
}

func (d *demand) publish() {
	if d.asking {
		d.user.demands.set(&d.entry, d.leaf().queue.order.rank(d), d.asks.shapes())
		d.user.publish()
	}
}

// setMayGain records whether preemption should look at the demand.
func (d *demand) setMayGain(may bool) {
	switch {
	case may == d.mayGain:
	case may:
		d.leaf().mayGain[d] = struct{}{}
	default:
		delete(d.leaf().mayGain, d)
	}
	d.mayGain = may
}

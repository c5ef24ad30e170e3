package scheduler

import (
	"math"
	"time"

	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/waits"
)

// retryDelay batches the looks at pending applications that ending containers call
// for: a queue's AM limit grows as other queues give up room.
const retryDelay = 100 * time.Millisecond

// crowdedByMasters is the part of a partition beyond which AMs may not borrow, unless their
// queue's own share is higher. Idle queues could otherwise fill it with AMs between them.
const crowdedByMasters = 0.5

// activator lets pending applications start, as the limits on applications and AMs allow.
type activator struct {
	*core
	active       []*App
	activeByUser map[string]int
	pending      int
	due          bool // some share has pending applications to look at
	retryAt      instant
}

// count enters (sign 1) or removes an application in the counts that its state calls for.
func (x *activator) count(a *App, sign int) {
	u := a.home.user
	tally(a.queue.appsByUser, a.spec.User.Name, sign)
	for q := a.queue; q != nil; q = q.parent {
		q.apps += sign
		if a.active {
			q.activeApps += sign
			add(&q.shares[a.home.partition.id].amUsed, &a.master, int64(sign))
		}
	}
	if a.active {
		x.countActive(a, sign)
		return
	}
	x.pending += sign
	h := u.share
	if sign < 0 {
		h.pendingApps.remove(&a.queued)
		return
	}
	if h.pendingApps.root == nil {
		h.leastMaster = a.master
	}
	h.leastMaster = h.leastMaster.Min(a.master)
	turn := a.queue.order.admission(a)
	h.pendingApps.set(&a.queued, turn, allShapes)
	turn[2]--
	x.retryAfter(h, turn) // it loosens no limit for those before it
}

func (x *activator) countActive(a *App, sign int) {
	tally(x.activeByUser, a.spec.User.Name, sign)
	add(&a.home.user.amUsed, &a.master, int64(sign))
	if sign < 0 {
		x.active = cut(x.active, a.position, func(a *App) *int32 { return &a.position })
		return
	}
	a.position = int32(len(x.active))
	x.active = append(x.active, a)
}

// retry has a share's pending applications looked at in the next Schedule.
func (x *activator) retry(h *share) {
	if h.pendingApps.root != nil {
		x.retryAfter(h, rank{math.MinInt64})
	}
}

func (x *activator) retryAfter(h *share, r rank) {
	if !h.admitting || r.before(&h.admitAfter) {
		h.admitAfter = r
	}
	h.admitting, x.due = true, true
}

func (x *activator) retryAll() {
	if x.pending == 0 {
		return
	}
	for _, p := range x.partitions {
		p.root.each(x.retry)
	}
}

func (x *activator) retrySoon() {
	if x.pending > 0 && x.retryAt == never {
		x.retryAt = x.clock.add(retryDelay)
	}
}

func (x *activator) run() {
	if x.retryAt <= x.clock {
		x.retryAt = never
		x.retryAll()
	}
	if !x.due {
		return
	}
	for _, p := range x.partitions {
		p.root.each(func(h *share) {
			if h.admitting {
				h.admitting = false
				x.activateIn(h)
			}
		})
	}
	x.due = false
}

// activateIn starts the pending applications that the limits allow. One that they stop is passed over.
func (x *activator) activateIn(h *share) {
	limit := h.amLimit()
	for e := h.pendingApps.after(h.admitAfter); e != nil; e = h.pendingApps.after(e.rank) {
		if h.queue.parallelLimit() != nil || h.overAMLimit(x.counted(h.leastMaster), &limit) {
			return
		}
		if x.hindrance(e.item, &limit) == "" {
			h.lastAdmission = max(h.lastAdmission, e.rank[1])
			x.setActive(e.item, true)
		}
	}
}

func (x *activator) setActive(a *App, active bool) {
	if a.active == active {
		return
	}
	x.count(a, -1)
	a.active = active
	if active {
		a.suspension = nil
	}
	x.count(a, 1)
	for _, d := range a.demands {
		d.refresh()
	}
}

// hindrance returns the reason for which an application may not become active, or "".
// amLimit is that of its AM's share.
func (x *activator) hindrance(a *App, amLimit *resource.Vector) string {
	u, name, need := a.home.user, a.spec.User.Name, x.counted(a.master)
	switch {
	case a.suspension != nil:
		return a.suspension.wait.Reason
	case a.queue.parallelLimit() != nil:
		return waits.ReasonParallelApps
	case x.activeByUser[name] >= x.cfg.MaxParallelAppsOf(name):
		return waits.ReasonUserParallelApps
	case u.share.overAMLimit(need, amLimit):
		return waits.ReasonAMShare
	case u.overAMLimit(need, amLimit):
		return waits.ReasonUserAMShare
	}
	return ""
}

// parallelLimit returns the queue at or above q that runs as many applications as it may, if any.
func (q *queue) parallelLimit() *queue {
	for q != nil && q.activeApps < q.MaxParallelApps {
		q = q.parent
	}
	return q
}

// overAMLimit reports whether one more AM passes the leaf's limit. Its first never does.
func (h *share) overAMLimit(need resource.Vector, limit *resource.Vector) bool {
	return !h.amUsed.IsZero() && overruns(&h.amUsed, &need, limit)
}

// overAMLimit reports whether one more AM passes the user's part of the queue's limit. Their first never does.
func (u *user) overAMLimit(need resource.Vector, queueLimit *resource.Vector) bool {
	if u.amUsed.IsZero() {
		return false
	}
	if !u.share.partition.cfg.Hadoop && u.share.queue.UserLimitFactor == queues.NoUserLimit {
		// The last AM may pass the part, or parts that are no whole number of AMs would leave room unused.
		need = need.Min(resource.Vector{1, 1, 1, 1, 1, 1})
	}
	return overruns(&u.amUsed, &need, new(u.amLimit(queueLimit)))
}

// amLimit returns what the AMs of a leaf may hold: its AM share of the guarantee,
// or of as much as it could borrow.
func (h *share) amLimit() (limit resource.Vector) {
	part, root := h.queue.AMShare, h.partition.root
	for i, reach := range h.reach() {
		uncrowded := float64(root.maximum[i])*max(part, crowdedByMasters) - float64(root.amUsed[i]-h.amUsed[i])
		allowed := max(float64(h.guarantee[i])*part, min(float64(reach)*part, uncrowded))
		limit[i] = toMultiple(roundUp(allowed), h.step(i))
	}
	return limit
}

// amLimit returns what one user's AMs may hold, given the queue's limit.
func (u *user) amLimit(queueLimit *resource.Vector) (limit resource.Vector) {
	h, q := u.share, u.share.queue
	part := min(1, max(q.MinimumUserShare, 1/float64(len(q.appsByUser)))*u.weight)
	for i, most := range queueLimit {
		allowed := float64(h.guarantee[i]) * q.AMShare
		switch {
		case q.UserLimitFactor != queues.NoUserLimit:
			allowed *= part * q.UserLimitFactor
		case !h.partition.cfg.Hadoop || q.removed:
			allowed = float64(most) * part
		}
		limit[i] = min(most, toMultiple(roundUp(allowed), h.step(i)))
	}
	return limit
}

package scheduler

import (
	"math"

	"heddle/internal/queues"
	"heddle/internal/resource"
)

// user is one user in one leaf share.
type user struct {
	waiting  mask // the shapes that its applications wait for; none while it is blocked
	demands  orderedSet[*demand]
	share    *share
	asking   int // active applications with unmet asks
	tasks    int // containers other than AMs, running or reserved
	position int32
	blocked  bool
	// blockedBy is the gang that waits for room under the limit, if that is why it is blocked.
	blockedBy *ask

	used, allocated, amUsed resource.Vector
	weight                  float64
	workLeft                float64
	nextAdmission           int64
	// all is every demand of the user here, waiting or not. It has no order.
	all map[*demand]struct{}
}

func (u *user) publish() {
	waiting := u.demands.shapes()
	if u.blocked {
		waiting = 0
	}
	if waiting != u.waiting {
		u.waiting = waiting
		u.share.publish()
	}
}

func (u *user) block(by *ask) {
	u.blocked = true
	if by.atOnce() > 1 {
		u.blockedBy = by
	}
	u.share.blockedUsers++
	u.publish()
}

func (u *user) unblock() {
	if u.blocked {
		u.blocked, u.blockedBy = false, nil
		u.share.blockedUsers--
		u.share.unblock()
		u.publish()
	}
}

func (u *user) chargeAllocated(size *resource.Vector, sign int64) {
	add(&u.allocated, size, sign)
	add(&u.share.allocated, size, sign)
}

// countAsking records that one more (sign 1) or one fewer of the user's applications has unmet asks.
func (u *user) countAsking(sign int64) {
	h, was := u.share, u.asking > 0
	u.asking += int(sign)
	if was == (u.asking > 0) {
		return
	}
	if was {
		u.workLeft = 0 // and not what rounding has left
		u.unblock()
		h.askers = cut(h.askers, u.position, func(u *user) *int32 { return &u.position })
	} else {
		u.position = int32(len(h.askers))
		h.askers = append(h.askers, u)
	}
	add(&h.askersUsed, &u.used, sign)
	h.askersWeight += sign * u.thousandths()
	h.reviewUsers()
}

func (u *user) thousandths() int64 { return int64(math.Round(u.weight * 1000)) }

// reviewUsers brings back the users and asks of a leaf whose limits no longer bind.
func (h *share) reviewUsers() {
	if len(h.overUserLimit) > 0 {
		h.overUserLimit.wakeIf(func(k *ask) bool { return !k.overUserLimit() })
	}
	if h.blockedUsers == 0 {
		return
	}
	for _, u := range h.askers {
		switch {
		case !u.blocked:
		case u.tasks == 0, u.blockedBy == nil && !u.over(u.used), u.blockedBy != nil && !u.blockedBy.overUserLimit():
			u.unblock()
		}
	}
}

// overUserLimit reports whether the user limit stops the ask. As in YARN a single container is not
// itself counted, so one that is larger than the limit can run; a gang counts whole. AMs alone never
// keep their user from a first task, for they would wait for ever.
func (k *ask) overUserLimit() bool {
	u := k.demand.user
	switch {
	case u.unlimited():
		return false
	case u.tasks == 0 && !k.key.master:
		return k.overUserCap()
	case k.atOnce() > 1:
		return u.over(u.used.Add(k.size.Times(int64(k.count - len(k.reservations)))))
	}
	return u.over(u.used)
}

// overUserCap reports whether the ask is a gang that is more than its user may have even when alone.
func (k *ask) overUserCap() bool {
	return k.gang && k.need().overUserCap(k.app)
}

func (u *user) over(used resource.Vector) bool {
	for i, amount := range u.share.partition.counted(used) {
		if amount > 0 && amount > u.limitOf(i) {
			return true
		}
	}
	return false
}

// step returns the multiple to which limits on a resource are rounded.
func (h *share) step(i int) int64 { return max(h.partition.minimum[i], 1) }

// unlimited reports whether the settings let the user have the whole queue, whoever else asks.
func (u *user) unlimited() bool {
	q := u.share.queue
	return q.MinimumUserShare == 1 && q.UserLimitFactor == queues.NoUserLimit && u.weight >= 1
}

func (u *user) limit() (limit resource.Vector) {
	if u.unlimited() {
		return u.share.maximum
	}
	for i, most := range u.share.maximum {
		limit[i] = min(u.limitOf(i), most)
	}
	return limit
}

// limitOf is YARN's user limit for one resource.
func (u *user) limitOf(i int) int64 {
	step := u.share.step(i)
	limit := toMultiple(min(u.shareOf(i), u.share.userCapOf(i)), step)
	return roundDown(float64(limit)*u.weight) / step * step
}

// shareOf returns an even share among the users who ask, but at least the minimum user share.
func (u *user) shareOf(i int) int64 {
	h, step := u.share, u.share.step(i)
	current := max(h.guarantee[i], step)
	if used := toMultiple(h.used[i], step); used >= current {
		current = used + step
	}
	used, weight := h.askersUsed[i], h.askersWeight
	if u.asking == 0 {
		used, weight = used+u.used[i], weight+u.thousandths()
	}
	even := roundUp(float64(used+step) * 1000 / float64(max(weight, 1)))
	return max(even, roundUp(float64(current)*h.queue.MinimumUserShare))
}

// userCapOf returns the most that the user limit factor lets any user have.
func (h *share) userCapOf(i int) int64 {
	step := h.step(i)
	if h.queue.UserLimitFactor == queues.NoUserLimit || h.guarantee[resource.Memory] == 0 {
		return h.maximum[i] / step * step
	}
	return roundDown(float64(max(h.guarantee[i], step)) * h.queue.UserLimitFactor)
}

// Headroom returns how much more the application's user could have in its queue
// without anything ending. It takes no account of how the room is split among nodes.
func (s *Scheduler) Headroom(a *App) resource.Vector {
	s.resize()
	if a.removed {
		return resource.Vector{}
	}
	u := a.demandIn(s.partition(a.labelFor(""))).user
	room := nonNegative(u.limit().Sub(u.used).Min(u.share.reach().Sub(u.share.used)))
	for i, step := range s.minimum {
		room[i] -= room[i] % max(step, 1)
	}
	if s.cfg.MemoryOnly { // vcores must not look like a limit
		room[resource.VCores] = max(room[resource.VCores], room[resource.Memory]/max(s.minimum[resource.Memory], 1))
	}
	return room
}

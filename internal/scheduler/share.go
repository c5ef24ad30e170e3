package scheduler

import (
	"heddle/internal/queues"
	"heddle/internal/resource"
)

// share is one queue's part of one partition.
type share struct {
	waiting   mask    // the shapes that wait beneath it; none while it is blocked
	load      float64 // used as a part of the guarantee, in the dominant resource
	parent    *share
	queue     *queue
	partition *partition
	children  []*share
	// blockedBy is the ask that waits for room under the maximum, ahead of all others here.
	blockedBy *ask

	used      resource.Vector // allocated and reserved
	entitled  fractions       // the exact guarantee, as far as decisions count it
	capped    bool            // it has a limit
	limit     resource.Vector // maximum, but unlimited where the parent's is no higher
	guarantee resource.Vector
	maximum   resource.Vector
	spec      queues.Share
	masters   resource.Vector // the part of used that AMs hold
	amUsed    resource.Vector // the AMs of active applications, running or not
	parked    askSet          // asks that do not fit under the maximum beside the AMs
	needs     map[need]int    // of the applications here whose AMs run
	projected resource.Vector // what it will hold once preemption is done; valid during a search

	// The rest is for leaves.
	borrows       bool // it is among the borrowers of the search
	users         map[string]*user
	askers        []*user // the users with unmet asks
	askersUsed    resource.Vector
	askersWeight  int64 // in thousandths
	blockedUsers  int
	overUserLimit askSet // of users who hold only AMs, and so must not be blocked as a whole
	allocated     resource.Vector
	reservations  int
	taskSeconds   average
	// mayGain holds the demands that preemption may be able to help, unless nodesChanged.
	mayGain      map[*demand]struct{}
	nodesChanged bool
	pendingApps  orderedSet[*App]
	leastMaster  resource.Vector // no pending application's AM is smaller
	// While admitting, the pending applications after admitAfter are to be looked at.
	admitting     bool
	admitAfter    rank
	lastAdmission int64 // the latest turn that has been let in
}

// noGuarantee is added to the load of a share that has none, so that it goes after all that do.
const noGuarantee = 1e9

func (h *share) loadAt(used *resource.Vector) float64 {
	if h.entitled[resource.Memory] == 0 {
		return noGuarantee + h.partition.whole.dominant(used)
	}
	return h.entitled.dominant(used)
}

// before reports whether h deserves the next container more than its sibling does.
func (h *share) before(other *share) bool {
	if a, b := h.queue.Priority, other.queue.Priority; a != b && h.parent.queue.ChildrenByPriority && (h.load < 1) == (other.load < 1) {
		return a > b
	}
	if h.load != other.load {
		return h.load < other.load
	}
	return h.entitled[resource.Memory] > other.entitled[resource.Memory]
}

// next returns the ask whose turn it is, among those of the live shapes.
func (h *share) next(live mask) *ask {
	if h.waiting&live == 0 {
		return nil
	}
	for len(h.children) > 0 {
		var best *share
		for _, child := range h.children {
			if child.waiting&live != 0 && (best == nil || child.before(best)) {
				best = child
			}
		}
		h = best
	}
	return h.nextDemand(live).asks.first(live).item
}

// nextDemand returns the application whose turn it is in a leaf.
func (h *share) nextDemand(live mask) (best *demand) {
	var least rank
	ranked := false
	for _, u := range h.askers {
		if u.waiting&live == 0 {
			continue
		}
		d := u.demands.first(live).item
		if best == nil {
			best = d
			continue
		}
		if !ranked {
			least, ranked = h.queue.order.standing(best), true
		}
		if standing := h.queue.order.standing(d); standing.before(&least) {
			best, least = d, standing
		}
	}
	return best
}

// publish passes a change in what waits here up the tree.
func (h *share) publish() {
	for ; h != nil; h = h.parent {
		var waiting mask
		if h.blockedBy == nil {
			for _, child := range h.children {
				waiting |= child.waiting
			}
			for _, u := range h.askers {
				waiting |= u.waiting
			}
		}
		if waiting == h.waiting {
			return
		}
		h.waiting = waiting
	}
}

// unblock has the maximums at and above h looked at again, since the order or the room has changed.
func (h *share) unblock() {
	h.partition.changed = true
	for ; h != nil; h = h.parent {
		if h.blockedBy != nil {
			h.blockedBy = nil
			h.publish()
		}
	}
}

// binding returns the share at or above h whose maximum leaves no room for need, if any.
// It is hopeless if there would be none even with only the AMs left.
func (h *share) binding(need *resource.Vector) (full *share, hopeless bool) {
	for ; h != nil; h = h.parent {
		if !h.capped || !overruns(&h.used, need, &h.limit) {
			continue
		}
		if overruns(&h.masters, need, &h.limit) {
			return h, true
		}
		if full == nil {
			full = h
		}
	}
	return full, false
}

// overMaximum reports whether a share at or above h holds more than it may of something in need.
func (h *share) overMaximum(need *resource.Vector) bool {
	for ; h != nil; h = h.parent {
		if h.capped && exceeds(&h.used, need, &h.limit) {
			return true
		}
	}
	return false
}

// overMaximumWith is overMaximum as it would be with more in use.
func (h *share) overMaximumWith(more, need *resource.Vector) bool {
	for ; h != nil; h = h.parent {
		if h.capped && exceeds(new(h.used.Add(*more)), need, &h.limit) {
			return true
		}
	}
	return false
}

func (h *share) chargeMasters(size *resource.Vector, sign int64) {
	h.partition.gate.changed(sign < 0)
	for ; h != nil; h = h.parent {
		add(&h.masters, size, sign)
		if sign < 0 {
			h.parked.wake()
		}
	}
}

// reach returns the most that h could hold, given its maximum and what other queues hold now.
func (h *share) reach() resource.Vector {
	if h.parent == nil {
		return h.maximum
	}
	return h.maximum.Min(nonNegative(h.parent.reach().Sub(h.parent.used).Add(h.used)))
}

// each visits h and every share beneath it, parents first.
func (h *share) each(visit func(*share)) {
	visit(h)
	for _, child := range h.children {
		child.each(visit)
	}
}

package scheduler

import (
	"cmp"
	"time"

	"heddle/api/heddlev1"
	"heddle/internal/resource"
	"heddle/internal/waits"
)

// Bounds on the size of an explanation.
const (
	maxWaits   = 100
	maxHolders = 5
	maxListed  = 20
)

// inspection answers questions about one state, and remembers what is costly to find.
type inspection struct {
	*core
	obstacles map[need]string
	holders   map[holderKey][]*heddlev1.Holder
	lines     map[*share]*waitingLine
}

func newInspection(c *core) *inspection {
	return &inspection{c, map[need]string{}, map[holderKey][]*heddlev1.Holder{}, map[*share]*waitingLine{}}
}

func (s *Scheduler) inspect(now time.Time) *inspection {
	s.setTime(now)
	s.resize()
	if s.inspection == nil {
		s.inspection = newInspection(s.core)
	}
	return s.inspection
}

// Why says why an application waits, or else why each of its first asks does.
func (s *Scheduler) Why(now time.Time, a *App) (list []waits.Wait) {
	if a.removed {
		return nil
	}
	in := s.inspect(now)
	if !a.active {
		return []waits.Wait{in.pendingWait(a)}
	}
	asks := a.sortedAsks()
	for _, k := range asks[:min(len(asks), maxWaits)] {
		w := in.askWait(k)
		in.placeInLine(&w, k)
		list = append(list, w)
	}
	return list
}

// Impossible says why a request that Ask has taken could not be met even if its application were alone, if that is so.
func (s *Scheduler) Impossible(now time.Time, a *App, request Ask) []waits.Wait {
	in, k := s.inspect(now), a.asks[request.key()]
	if k == nil || k.isPossible() {
		return nil
	}
	return []waits.Wait{in.askWait(k)}
}

// WaitCounts counts the waiting applications and asks by reason.
func (s *Scheduler) WaitCounts(now time.Time) map[string]int32 {
	in, counts := s.inspect(now), map[string]int32{}
	for a := range s.apps.all {
		if !a.active {
			counts[in.pendingReason(a)]++
			continue
		}
		for _, k := range a.asks {
			counts[in.askReason(k)]++
		}
	}
	return counts
}

func (in *inspection) pendingReason(a *App) string {
	reason := in.activator.hindrance(a, new(a.home.leaf().amLimit()))
	if a.home.partition.usable == 0 && (reason == waits.ReasonAMShare || reason == waits.ReasonUserAMShare) {
		return waits.ReasonNoNodes
	}
	return cmp.Or(reason, waits.ReasonScheduling)
}

// askReason puts the scheduler's checks to an ask, the most lasting obstacle first.
func (in *inspection) askReason(k *ask) string {
	p := k.shape.partition
	switch {
	case p.usable == 0:
		return waits.ReasonNoNodes
	case k.preempting > 0:
		return waits.ReasonPreempting
	case len(k.reservations) > 0:
		return waits.ReasonReserved
	case k.keptWhole() != nil:
		return waits.ReasonNodeKeptWhole
	}
	if obstacle := in.obstacle(k); obstacle != "" {
		return obstacle
	}
	switch full, _ := k.fullShare(); {
	case k.overUserLimit() || k.demand.user.blockedBy != nil:
		return waits.ReasonUserLimit
	case full != nil:
		return waits.ReasonQueueMaximum
	case k.gang && p.gangs.collecting != nil && p.gangs.collecting != k:
		return waits.ReasonBehindGang
	case k.gang && k.isWaiting():
		return waits.ReasonScheduling
	case k.delay.own != 0 || p.placer.delayEnd(k) != never:
		return waits.ReasonLocality
	case !k.gang && p.placer.best(&k.shape.need, k.accepts) != nil:
		return waits.ReasonScheduling
	}
	return waits.ReasonClusterFull
}

// keptWhole returns a node that has room for an AM but is kept for other containers, if no other has room.
func (k *ask) keptWhole() *Node {
	placer := &k.shape.partition.placer
	if k.key.master && placer.best(&k.shape.need, k.accepts) == nil {
		return placer.best(&k.shape.need, k.allowed)
	}
	return nil
}

// fullShare returns the share whose maximum stops the ask, and the ask that it is keeping its room for.
func (k *ask) fullShare() (*share, *ask) {
	leaf := k.demand.leaf()
	if full, _ := leaf.binding(k.step()); full != nil {
		return full, k
	}
	for h := leaf; h != nil; h = h.parent {
		if h.blockedBy != nil {
			return h, h.blockedBy
		}
	}
	return nil, nil
}

// obstacle returns the reason for which the nodes could not take the ask even if all tasks ended, or "".
func (in *inspection) obstacle(k *ask) string {
	w := k.need()
	one := need{size: w.size, count: 1, partition: w.partition}
	general := in.obstacleTo(w.anywhere())
	switch {
	case in.obstacleTo(one) == waits.ReasonGangTooLarge:
		return waits.ReasonNoNodeFits
	case w.only == nil:
		return general
	}
	one.only = w.only
	if one.room(noMasters, 1) > 0 {
		return w.obstacle()
	}
	one.only = &constraints{features: k.features}
	if len(k.features) > 0 && one.room(noMasters, 1) == 0 {
		return waits.ReasonNodeFeatures
	}
	return waits.ReasonPlacement
}

func (in *inspection) obstacleTo(w need) string {
	reason, known := in.obstacles[w]
	if !known {
		reason = w.obstacle()
		in.obstacles[w] = reason
	}
	return reason
}

func (w need) obstacle() string {
	switch {
	case w.room(nil, w.count) >= w.count:
		return ""
	case w.room(noMasters, w.count) >= w.count:
		return waits.ReasonMasterInTheWay
	}
	return waits.ReasonGangTooLarge
}

// limitOf returns the figures of the needed resource in which need on top of used goes furthest past most.
func limitOf(used, need, most resource.Vector) waits.Limit {
	kind, furthest := 0, 0.0
	for i := range need {
		if part := float64(used[i]+need[i]) / (float64(most[i]) + epsilon); need[i] > 0 && part > furthest {
			kind, furthest = i, part
		}
	}
	return waits.Limit{Kind: kind, Used: used[kind], Most: most[kind], Need: need[kind]}
}

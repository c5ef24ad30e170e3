package scheduler

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"heddle/internal/resource"
)

// Ask is a standing request for containers. It replaces the application's
// earlier one with the same Priority, RequestID and Size.
type Ask struct {
	// Lower priorities are served first.
	Priority  int32
	RequestID int64
	Size      resource.Vector
	// Count is how many containers are still wanted. 0 withdraws the ask.
	Count int
	// Hosts (or node IDs) and Racks are preferred, each for at most so many containers.
	Hosts, Racks map[string]int32
	// Strict accepts no other places.
	Strict bool
	Label  string
	// Gang has all of the containers granted at once, or none.
	Gang bool
	// TimeLimit is the caller's promise to stop each container by then. 0 is none.
	TimeLimit time.Duration
	// Features are what a node must have.
	Features []string
}

// Limits on what one application may ask for.
const (
	maxAsks      = 50_000
	maxCount     = 10_000_000
	maxGang      = 100_000
	maxPlaces    = 50_000
	maxFeatures  = 16
	MaxTimeLimit = 10 * 365 * 24 * time.Hour
)

type askKey struct {
	size      resource.Vector
	requestID int64
	priority  int32
	master    bool
}

// ask is an Ask with a count above zero. It is in its demand's set while it
// has containers that are not reserved, unless it is parked.
type ask struct {
	entry[*ask]
	app          *App
	demand       *demand
	shape        *shape
	count        int
	reservations []*reservation // never more than count
	preempting   int            // of those, how many preemption is making room for
	// parkedIn lists the sets through which an event will wake it.
	parkedIn    []setPosition
	awaitsPlace bool // those are the sets of hosts and racks
	gang        bool

	constraints
	timeLimit time.Duration
	key       askKey
	size      resource.Vector // rounded
	serial    int64
	since     instant
	servedAt  instant     // when it was made, or last got a container
	delay     entry[*ask] // in placer.delayed, ranked by when its locality delay ends
}

// AskMaster asks for the container of an attempt's AM.
func (s *Scheduler) AskMaster(now time.Time, a *App) {
	key := askKey{size: a.spec.Master, master: true}
	if a.removed || a.master.IsZero() || a.asks[key] != nil {
		return
	}
	s.begin(now)
	k := a.newAsk(key, a.master, a.home.partition)
	k.features = a.spec.MasterFeatures
	k.setCount(1)
}

// Ask sets how many containers of one kind an application wants. A refused ask changes nothing.
func (s *Scheduler) Ask(now time.Time, a *App, request Ask) error {
	s.begin(now)
	key := request.key()
	k := a.asks[key]
	if request.Count == 0 {
		if k != nil {
			k.setCount(0)
		}
		return nil
	}
	label := a.labelFor(request.Label)
	if err := s.admission.checkAsk(a, k, &request, label); err != nil {
		return err
	}
	if k != nil && !k.canBecome(&request, label) {
		k.setCount(0)
		k = nil
	}
	fresh := k == nil
	if fresh {
		k = a.newAsk(key, s.rounded(a.queue, request.Size), s.partition(label))
		k.strict, k.gang, k.features = request.Strict, request.Gang, slices.Clone(request.Features)
	}
	k.unpark()
	k.timeLimit, k.demand.work.timeLimit, k.demand.work.gang = request.TimeLimit, request.TimeLimit, request.Gang
	k.hosts.replace(s.hosts, request.Hosts)
	k.racks.replace(s.racks, request.Racks)
	k.setCount(request.Count)
	if fresh && !a.master.IsZero() {
		a.expect(k.need().anywhere())
	}
	if k.strict && len(k.reservations) > 0 {
		k.reviewReservations()
		for n := range k.preferredNodes {
			n.reopen()
		}
	}
	return nil
}

func (r *Ask) key() askKey { return askKey{size: r.Size, requestID: r.RequestID, priority: r.Priority} }

// canBecome reports whether a request may change the ask in place, so that it keeps its reservations.
func (k *ask) canBecome(r *Ask, label string) bool {
	return k.shape.partition.label == label && k.strict == r.Strict && k.gang == r.Gang &&
		(!k.gang || k.count == r.Count) && slices.Equal(k.features, r.Features)
}

// check vets what can be judged from the request alone.
func (r *Ask) check() error {
	switch {
	case r.Count < 0 || r.Count > maxCount:
		return fmt.Errorf("an ask's count must be from 0 to %d, not %d", maxCount, r.Count)
	case len(r.Hosts)+len(r.Racks) > maxPlaces:
		return fmt.Errorf("an ask may name at most %d hosts and racks", maxPlaces)
	case r.Strict && len(r.Hosts)+len(r.Racks) == 0:
		return errors.New("a strict ask must name a host or a rack")
	case r.TimeLimit < 0 || r.TimeLimit > MaxTimeLimit:
		return errors.New("an ask's time limit must be from 0, for none, to ten years")
	case len(r.Features) > maxFeatures:
		return fmt.Errorf("an ask may require at most %d node features", maxFeatures)
	case !r.Gang:
		return nil
	case r.Count > maxGang:
		return fmt.Errorf("a gang may have at most %d containers, not %d", maxGang, r.Count)
	}
	for _, count := range r.Racks {
		if r.Strict && int(count) < r.Count {
			return errors.New("a strict gang cannot be divided among racks by count: give each rack the gang's whole count, or name hosts")
		}
	}
	return nil
}

// WithdrawAsks withdraws all of an application's asks, its AM's too, and clears its blacklist.
func (s *Scheduler) WithdrawAsks(now time.Time, a *App) {
	s.begin(now)
	for _, k := range a.sortedAsks() {
		k.setCount(0)
	}
	a.blacklist = nil
}

// Blacklist changes the hosts, or node IDs, on which an application gets no more containers.
func (s *Scheduler) Blacklist(now time.Time, a *App, add, remove []string) {
	if len(add)+len(remove) == 0 {
		return
	}
	s.begin(now)
	if a.blacklist == nil {
		a.blacklist = map[string]bool{}
	}
	for _, name := range add {
		if len(a.blacklist) < maxPlaces || s.hosts[name] != nil {
			a.blacklist[name] = true
		}
	}
	for _, name := range remove {
		if place := s.hosts[name]; place != nil && a.blacklist[name] {
			for _, n := range place.nodes {
				n.reopen()
			}
		}
		delete(a.blacklist, name)
	}
	for _, k := range a.sortedAsks() {
		k.blacklist = a.blacklist
		k.reviewReservations()
		k.unpark()
		k.refresh()
	}
}

func (a *App) newAsk(key askKey, size resource.Vector, p *partition) *ask {
	k := p.spareAsks.take()
	*k = ask{
		app: a, key: key, size: size, demand: a.demandIn(p), serial: p.nextSerial(), since: p.clock, servedAt: p.clock,
		reservations: k.reservations, parkedIn: k.parkedIn,
	}
	k.entry, k.delay, k.blacklist = newEntry(k, k.serial), newEntry(k, k.serial), a.blacklist
	a.asks[key] = k
	k.takeShape()
	return k
}

// setCount changes how many containers an ask wants. At zero the ask is gone.
func (k *ask) setCount(count int) {
	for len(k.reservations) > count {
		k.leastPromising().cancel()
	}
	add(&k.demand.pending, &k.size, int64(count-k.count))
	k.demand.unmet += count - k.count
	k.count = count
	k.refresh()
	if count > 0 {
		return
	}
	p := k.shape.partition
	p.gangs.dismiss(k)
	p.gate.forget(k)
	k.unpark()
	k.hosts.replace(nil, nil)
	k.racks.replace(nil, nil)
	k.dropShape()
	delete(k.app.asks, k.key)
	p.spareAsks.give(k)
}

// reshape follows a change in which resources count.
func (k *ask) reshape() {
	k.shape.partition.gangs.dismiss(k)
	k.cancelReservations()
	k.unpark()
	k.dropShape()
	k.takeShape()
	k.refresh()
}

func (k *ask) turn() rank {
	if k.key.master {
		return rank{math.MinInt64}
	}
	return rank{int64(k.key.priority), k.key.requestID, k.serial}
}

// isWaiting reports whether the ask waits for its turn.
func (k *ask) isWaiting() bool {
	return k.count > len(k.reservations) && len(k.parkedIn) == 0 && k.shape.partition.gangs.collecting != k
}

func (k *ask) refresh() {
	var waiting mask
	switch {
	case !k.isWaiting():
	case k.gang:
		waiting = sharedBit
	default:
		waiting = k.shape.bit
	}
	k.demand.asks.set(&k.entry, k.turn(), waiting)
	k.demand.refresh()
}

// atOnce returns how many of its containers must start together.
func (k *ask) atOnce() int {
	if k.gang {
		return k.count
	}
	return 1
}

// step returns what its next grant takes: one container, or the whole gang.
func (k *ask) step() *resource.Vector {
	if k.gang {
		return new(k.shape.need.Times(int64(k.count)))
	}
	return &k.shape.need
}

// overLimit reports whether its user's limit or a queue's maximum stops the ask.
func (k *ask) overLimit() bool {
	full, _ := k.demand.leaf().binding(k.step())
	return full != nil || k.overUserLimit()
}

// awaitLimit takes what a limit stops out of the running. That is later asks too,
// or small ones would take the room for ever, unless no end of a task could help this one.
func (k *ask) awaitLimit() {
	u := k.demand.user
	full, hopeless := u.share.binding(k.step())
	switch over := k.overUserLimit(); {
	case over && u.tasks == 0:
		k.park(&u.share.overUserLimit)
	case over:
		u.block(k)
	case hopeless:
		k.park(&full.parked)
	default:
		full.blockedBy = k
		full.publish()
	}
}

package scheduler

// askSet holds the parked asks that one kind of event will wake. An ask may be in several.
type askSet []parked

type parked struct {
	*ask
	index int // in ask.parkedIn
}

// setPosition is where an ask is in an askSet.
type setPosition struct {
	set   *askSet
	index int
}

// park takes an ask out of the running until the set is woken.
func (k *ask) park(set *askSet) {
	*set = append(*set, parked{k, len(k.parkedIn)})
	k.parkedIn = append(k.parkedIn, setPosition{set, len(*set) - 1})
	if k.own != 0 {
		k.demand.asks.remove(&k.entry)
		k.demand.publish()
	}
}

func (k *ask) unpark() {
	if len(k.parkedIn) == 0 {
		return
	}
	for _, at := range k.parkedIn {
		set, last := *at.set, len(*at.set)-1
		moved := set[last]
		set[at.index], set[last] = moved, parked{}
		moved.parkedIn[moved.index].index = at.index
		*at.set = set[:last]
	}
	k.parkedIn = k.parkedIn[:0]
	k.shape.partition.placer.forget(k)
	k.refresh()
}

func (set *askSet) wake() {
	for len(*set) > 0 {
		(*set)[len(*set)-1].unpark()
	}
}

// wakeIf wakes the asks that match.
func (set *askSet) wakeIf(match func(*ask) bool) {
	for i := len(*set) - 1; i >= 0; i-- { // backwards, since waking one moves the last
		if k := (*set)[i].ask; match(k) {
			k.unpark()
		}
	}
}

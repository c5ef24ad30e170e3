package scheduler

// rank orders the entries of an orderedSet, lowest first. No two entries have the same.
type rank [3]int64

func (r *rank) before(other *rank) bool {
	if r[0] != other[0] {
		return r[0] < other[0]
	}
	if r[1] != other[1] {
		return r[1] < other[1]
	}
	return r[2] < other[2]
}

// mask is a set of shapes, a bit for each.
type mask uint64

const allShapes = ^mask(0)

// orderedSet finds its first entry with any of some shapes in
// logarithmic time, however many entries it must pass over. It is a treap.
type orderedSet[T any] struct {
	root *entry[T]
}

// entry is an item's place in an orderedSet. The item embeds it.
type entry[T any] struct {
	left, right *entry[T]
	own         mask // zero while the entry is not in the orderedSet
	all         mask // own, and that of everything beneath
	height      uint64
	rank        rank
	item        T
}

// newEntry derives the entry's height from a serial number, so that runs repeat exactly.
func newEntry[T any](item T, serial int64) entry[T] {
	hash := uint64(serial) * 0x9e3779b97f4a7c15
	return entry[T]{item: item, height: (hash ^ hash>>32) * 0xbf58476d1ce4e5b9}
}

// set gives an entry its rank and shapes. With no shapes it leaves the orderedSet.
func (l *orderedSet[T]) set(e *entry[T], r rank, shapes mask) {
	if e.own == shapes && (shapes == 0 || e.rank == r) {
		e.rank = r
		return
	}
	if e.own != 0 {
		l.root = l.root.without(e)
	}
	e.left, e.right, e.own, e.all, e.rank = nil, nil, shapes, shapes, r
	if shapes != 0 {
		l.root = l.root.with(e)
	}
}

func (l *orderedSet[T]) remove(e *entry[T]) { l.set(e, e.rank, 0) }

func (l *orderedSet[T]) shapes() mask { return l.root.shapes() }

// first returns the lowest entry that has one of the shapes, or nil.
func (l *orderedSet[T]) first(shapes mask) *entry[T] {
	if l.shapes()&shapes == 0 {
		return nil
	}
	for e := l.root; ; {
		switch {
		case e.left.shapes()&shapes != 0:
			e = e.left
		case e.own&shapes != 0:
			return e
		default:
			e = e.right
		}
	}
}

// all yields the items in order. The orderedSet must not change meanwhile.
func (l *orderedSet[T]) all(yield func(T) bool) { l.root.each(yield) }

func (e *entry[T]) each(yield func(T) bool) bool {
	return e == nil || e.left.each(yield) && yield(e.item) && e.right.each(yield)
}

func (e *entry[T]) shapes() mask {
	if e == nil {
		return 0
	}
	return e.all
}

func (e *entry[T]) summed() *entry[T] {
	e.all = e.own | e.left.shapes() | e.right.shapes()
	return e
}

func (e *entry[T]) with(added *entry[T]) *entry[T] {
	switch {
	case e == nil || added.height > e.height:
		added.left, added.right = e.split(&added.rank)
		return added.summed()
	case added.rank.before(&e.rank):
		e.left = e.left.with(added)
	default:
		e.right = e.right.with(added)
	}
	e.all |= added.own
	return e
}

func (e *entry[T]) without(removed *entry[T]) *entry[T] {
	switch {
	case e == removed:
		return e.left.join(e.right)
	case removed.rank.before(&e.rank):
		e.left = e.left.without(removed)
	default:
		e.right = e.right.without(removed)
	}
	return e.summed()
}

func (e *entry[T]) split(at *rank) (low, high *entry[T]) {
	if e == nil {
		return nil, nil
	}
	if e.rank.before(at) {
		e.right, high = e.right.split(at)
		return e.summed(), high
	}
	low, e.left = e.left.split(at)
	return low, e.summed()
}

func (e *entry[T]) join(high *entry[T]) *entry[T] {
	switch {
	case e == nil:
		return high
	case high == nil:
		return e
	case e.height > high.height:
		e.right = e.right.join(high)
		return e.summed()
	}
	high.left = e.join(high.left)
	return high.summed()
}

// after returns the lowest entry that ranks after r, or nil.
func (l *orderedSet[T]) after(r rank) (next *entry[T]) {
	for e := l.root; e != nil; {
		if r.before(&e.rank) {
			next, e = e, e.left
		} else {
			e = e.right
		}
	}
	return next
}

package scheduler

import (
	"maps"
	"math"
	"slices"
	"strings"
)

// constraints are what an ask says about nodes, apart from their label.
type constraints struct {
	hosts, racks preferences
	strict       bool
	features     []string
	blacklist    map[string]bool // its application's
	cloned       bool
}

// restrictive reports whether they rule out any node.
func (c *constraints) restrictive() bool {
	return c.strict || len(c.features)+len(c.blacklist) > 0
}

// allows reports whether the node has the features and is not blacklisted.
func (c *constraints) allows(n *Node) bool {
	if len(c.blacklist) > 0 && (c.blacklist[n.id] || c.blacklist[n.places[byHost].name]) {
		return false
	}
	return len(c.features) == 0 || n.has(c.features)
}

// mostOn returns how many of count containers that start together may be on a node.
func (c *constraints) mostOn(n *Node, count int) int {
	switch {
	case !c.allows(n):
		return 0
	case !c.strict:
		return math.MaxInt32
	}
	most := c.racks.leftAt(n.places[byRack]) + c.hosts.leftAt(n.places[byID])
	// A host's count goes to its first node alone, unless it is enough for all.
	if host := n.places[byHost]; host != n.places[byID] && (host.nodes[0] == n || c.hosts.leftAt(host) >= count) {
		most += c.hosts.leftAt(host)
	}
	return most
}

// preferredNodes yields the nodes of the hosts, then those of the racks.
func (c *constraints) preferredNodes(yield func(*Node) bool) {
	for _, w := range [...]preferences{c.hosts, c.racks} {
		for n := range w.nodes {
			if !yield(n) {
				return
			}
		}
	}
}

// clone returns a copy that outlasts the ask. Only the names of its places stay valid.
func (c *constraints) clone() *constraints {
	return &constraints{slices.Clone(c.hosts), slices.Clone(c.racks), c.strict, c.features, maps.Clone(c.blacklist), true}
}

// allowed reports whether the node is a usable one in the ask's partition, has its features and is not blacklisted.
func (k *ask) allowed(n *Node) bool {
	return n.usable && n.partition == k.shape.partition && k.allows(n)
}

// eligible reports whether the ask may use the node now, its preferences aside.
func (k *ask) eligible(n *Node) bool {
	return k.allowed(n) && (!k.key.master || n.partition.gate.admits(k, n))
}

// accepts reports whether the ask may use the node now, once any locality delay is over.
func (k *ask) accepts(n *Node) bool {
	return k.eligible(n) && (!k.strict || k.hosts.find(n) >= 0 || k.racks.find(n) >= 0)
}

// place is a host or a rack that a node is in or an ask names.
type place struct {
	name   string
	nodes  []*Node
	parked askSet
	uses   int
	home   places
}

type places map[string]*place

func (all places) use(name string) *place {
	p := all[name]
	if p == nil {
		p = &place{name: name, home: all}
		all[name] = p
	}
	p.uses++
	return p
}

func (p *place) drop() {
	p.uses--
	if p.uses == 0 {
		delete(p.home, p.name)
	}
}

// preference is a place that an ask prefers for some of its containers.
type preference struct {
	*place
	left int32
}

// preferences is sorted by name, and has none with nothing left.
type preferences []preference

func (w *preferences) replace(all places, counts map[string]int32) {
	same := w.recount(counts)
	if same {
		return
	}
	fresh := make(preferences, 0, len(counts))
	for name, count := range counts {
		if count > 0 {
			fresh = append(fresh, preference{all.use(name), count})
		}
	}
	slices.SortFunc(fresh, func(a, b preference) int { return strings.Compare(a.name, b.name) })
	for _, old := range *w {
		old.drop()
	}
	*w = fresh
}

// recount takes the new counts if they are for the same places, as they usually are.
func (w preferences) recount(counts map[string]int32) bool {
	if len(w) != len(counts) {
		return false
	}
	for i := range w {
		w[i].left = counts[w[i].name]
		if w[i].left <= 0 {
			return false
		}
	}
	return true
}

func (w preferences) search(p *place) (int, bool) {
	return slices.BinarySearchFunc(w, p.name, func(x preference, name string) int { return strings.Compare(x.name, name) })
}

func (w preferences) leftAt(p *place) int {
	if i, found := w.search(p); found {
		return int(w[i].left)
	}
	return 0
}

// find returns the index of a preference that the node meets, or -1.
func (w preferences) find(n *Node) int {
	if len(w) == 0 {
		return -1
	}
	const few = 16
	if len(w) <= few {
		return slices.IndexFunc(w, func(x preference) bool {
			return x.place == n.places[byHost] || x.place == n.places[byID] || x.place == n.places[byRack]
		})
	}
	for _, p := range n.places {
		if i, found := w.search(p); found && w[i].place == p {
			return i
		}
	}
	return -1
}

// met counts a container on the node against the preference for it.
func (w *preferences) met(n *Node) {
	i := w.find(n)
	if i < 0 {
		return
	}
	(*w)[i].left--
	if (*w)[i].left == 0 {
		(*w)[i].drop()
		*w = slices.Delete(*w, i, i+1)
	}
}

// nodes yields the nodes in the preferred places.
func (w preferences) nodes(yield func(*Node) bool) {
	for _, preferred := range w {
		for _, n := range preferred.nodes {
			if !yield(n) {
				return
			}
		}
	}
}

func (w preferences) counts() map[string]int32 {
	if len(w) == 0 {
		return nil
	}
	counts := map[string]int32{}
	for _, preferred := range w {
		counts[preferred.name] = preferred.left
	}
	return counts
}

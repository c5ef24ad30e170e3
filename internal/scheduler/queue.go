package scheduler

import (
	"maps"
	"slices"
	"strings"
	"time"

	"heddle/internal/queues"
	"heddle/internal/resource"
)

// queue is a configured queue, or one that was removed and still has applications.
type queue struct {
	*queues.Queue
	parent   *queue
	children []*queue
	shares   []*share // by partition
	removed  bool
	order    ordering
	// maxSize is the configured maximum allocation, unlimited where there is none.
	maxSize resource.Vector
	// These counts include the queues beneath.
	apps, activeApps int
	appsByUser       map[string]int
}

// Config returns the configuration in force.
func (s *Scheduler) Config() *queues.Config { return s.cfg }

// Reconfigure replaces the configuration, wholly or not at all.
// Applications in a queue that is gone run on there until they end.
func (s *Scheduler) Reconfigure(now time.Time, cfg *queues.Config) error {
	if err := cfg.Declare(copyCatalog(s.catalog)); err != nil {
		return err
	}
	if err := cfg.Declare(s.catalog); err != nil {
		return err
	}
	s.begin(now)
	reshape := cfg.MemoryOnly != s.cfg.MemoryOnly
	apps := slices.Collect(s.apps.all)
	for _, a := range apps {
		a.detach()
	}
	s.configure(cfg)
	for _, a := range apps {
		a.attach(s.leafOrDraining(a.queue.Path, a.queue.Policy))
	}
	if reshape {
		for _, a := range apps {
			for _, k := range a.sortedAsks() {
				k.reshape()
			}
		}
	}
	s.preemptor.reviewSoon()
	for _, p := range s.partitions {
		for _, n := range p.reserver.reserved {
			n.reopen() // backfill may have been turned on
		}
	}
	return nil
}

func copyCatalog(catalog *resource.Catalog) *resource.Catalog {
	clone := &resource.Catalog{}
	for _, name := range catalog.Names()[resource.GPU:] {
		_, _ = clone.Declare(name) // it fitted in the original
	}
	return clone
}

// configure builds an empty queue tree.
func (c *core) configure(cfg *queues.Config) {
	c.cfg, c.queues = cfg, map[string]*queue{}
	c.minimum = c.vector(cfg.MinimumAllocation, 0)
	c.root = c.addQueue(nil, cfg.Root)
	for _, p := range c.partitions {
		c.root.addShares(p)
	}
	c.partition("")
	for _, label := range cfg.Labels() {
		c.partition(label)
	}
}

func (c *core) addQueue(parent *queue, spec *queues.Queue) *queue {
	q := &queue{Queue: spec, parent: parent, order: orderingOf(&spec.Policy), maxSize: c.vector(spec.MaximumAllocation, unlimited), appsByUser: map[string]int{}}
	c.queues[spec.Path] = q
	if parent != nil {
		parent.children = append(parent.children, q)
	}
	for _, child := range spec.Children {
		c.addQueue(q, child)
	}
	return q
}

// addShares gives q and the queues beneath it their shares of a partition.
func (q *queue) addShares(p *partition) {
	h := &share{queue: q, partition: p, users: map[string]*user{}, needs: map[need]int{}, mayGain: map[*demand]struct{}{}}
	q.shares = append(q.shares, h)
	if q.parent == nil {
		p.root = h
	} else {
		h.parent = q.parent.shares[p.id]
		h.parent.children = append(h.parent.children, h)
	}
	p.resized = true
	for _, child := range q.children {
		child.addShares(p)
	}
}

// drainingName is the leaf that takes the applications of a queue that has become a parent.
const drainingName = "(draining)"

// leafOrDraining returns the leaf at path. If the configuration has none, it makes
// one with no guarantee, in which existing applications can finish.
func (c *core) leafOrDraining(path string, policy queues.Policy) *queue {
	if q := c.queues[path]; q != nil && q.IsLeaf() {
		return q
	} else if q != nil {
		return c.leafOrDraining(path+"."+drainingName, policy)
	}
	if former, ok := strings.CutSuffix(path, "."+drainingName); ok && c.queues[former] != nil && c.queues[former].IsLeaf() {
		return c.queues[former]
	}
	parent := c.root
	for i := range path {
		if q := c.queues[path[:i]]; path[i] == '.' && q != nil && !q.IsLeaf() {
			parent = q
		}
	}
	policy.Stopped, policy.UserLimitFactor = true, queues.NoUserLimit
	q := c.addQueue(parent, &queues.Queue{
		Name: path[strings.LastIndex(path, ".")+1:], Path: path, Policy: policy,
		MaxApplications: queues.Unlimited, MaxParallelApps: queues.Unlimited,
	})
	q.removed = true
	for _, p := range c.partitions {
		q.addShares(p)
	}
	return q
}

// dropIfDrained forgets a removed queue once its last application has left.
func (c *core) dropIfDrained(q *queue) {
	if !q.removed || q.apps > 0 {
		return
	}
	delete(c.queues, q.Path)
	q.parent.children = without(q.parent.children, q)
	for _, h := range q.shares {
		h.parent.children = without(h.parent.children, h)
	}
}

// sortedUsers returns the names of the users with applications in a leaf.
func (q *queue) sortedUsers() []string {
	return slices.Sorted(maps.Keys(q.appsByUser))
}

// tally adds to a count, and forgets it at zero.
func tally[K comparable](counts map[K]int, key K, change int) {
	counts[key] += change
	if counts[key] == 0 {
		delete(counts, key)
	}
}

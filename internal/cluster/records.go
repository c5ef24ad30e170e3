package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
	"heddle/internal/statepb"
)

// The keys of the records that a Cluster writes. A spec is written before its
// application and deleted after its end, so each record alone need be atomic.
const (
	appPrefix  = "app/"
	specPrefix = "spec/"
	nodePrefix = "node/"
)

// AppKey is the key of an application's record.
func AppKey(id string) string { return appPrefix + id }

// IsAppKey reports whether key is one that AppKey returns.
func IsAppKey(key string) bool { return strings.HasPrefix(key, appPrefix) }

func (a *app) records() []statepb.Record {
	a.record.Life = statepb.LifeOf(a.info)
	records := []statepb.Record{statepb.NewRecord(AppKey(a.info.Id), a.record)}
	a.record.Life = nil
	if a.info.Ended() {
		records = append(records, statepb.Record{Key: specPrefix + a.info.Id})
	}
	return records
}

func (c *Cluster) saveNode(n *node) {
	record := statepb.NodeOf(n.info)
	record.Draining, record.Removed, record.DeadlineAtMs = n.orders.draining, n.orders.removed, n.orders.deadlineAtMs
	switch n.gone {
	case heddlev1.Node_NEW:
	case heddlev1.Node_LOST:
		record.Presence, record.GoneAtMs = statepb.Node_LOST, n.changedAtMs
	default:
		record.Presence, record.GoneAtMs = statepb.Node_SHUT_DOWN, n.changedAtMs
	}
	c.pending.Records = append(c.pending.Records, statepb.NewRecord(nodePrefix+n.id, record))
	c.markNode(n)
}

func (c *Cluster) recoverNode(record *statepb.Node) {
	n := c.node(record.Id)
	n.info, n.orders = record.API(), orders{record.Draining, record.Removed, record.DeadlineAtMs}
	switch {
	case record.Removed:
		n.gone = heddlev1.Node_DECOMMISSIONED
	case record.Presence == statepb.Node_LOST:
		n.gone = heddlev1.Node_LOST
	case record.Presence == statepb.Node_SHUT_DOWN:
		n.gone = heddlev1.Node_SHUTDOWN
	}
	if n.gone == heddlev1.Node_NEW {
		c.enforceOrders(n)
		return
	}
	n.state, n.unusable, n.changedAtMs = n.gone, "it is gone", cmp.Or(record.GoneAtMs, c.nowMs())
	// The records of applications may be older than the node's going. Then it has to expire again.
	if len(n.apps) == 0 {
		c.keepGone(n)
	} else {
		c.timers.set(&n.expiry, c.now.Add(c.cfg.NodeExpiry), func() {
			c.dropNode(n, n.gone, fmt.Sprintf("Node %s is gone", n.id))
		})
	}
}

// Stored gathers the records of earlier leaderships. The zero value is empty.
type Stored struct {
	apps  []*app
	specs map[string]*heddlev1.AppSpec
	nodes []*statepb.Node
}

// Add takes one record that a Cluster wrote, or says what is wrong with it.
func (s *Stored) Add(r statepb.Record) error {
	switch {
	case IsAppKey(r.Key):
		record, err := statepb.Decode[statepb.App](r.Value)
		if err != nil {
			return err
		}
		id, err := ids.ParseApp(record.Life.GetId())
		if err != nil || len(record.Life.Attempts) == 0 {
			return errors.New("it is not a whole application")
		}
		s.apps = append(s.apps, newApp(id, record, record.Life.API()))
		record.Life = nil
	case strings.HasPrefix(r.Key, specPrefix):
		spec, err := statepb.Decode[statepb.Spec](r.Value)
		if err != nil {
			return err
		}
		if s.specs == nil {
			s.specs = map[string]*heddlev1.AppSpec{}
		}
		s.specs[strings.TrimPrefix(r.Key, specPrefix)] = spec.API()
	case strings.HasPrefix(r.Key, nodePrefix):
		record, err := statepb.Decode[statepb.Node](r.Value)
		if err != nil {
			return err
		}
		s.nodes = append(s.nodes, record)
	default:
		return errors.New("its key is of no known kind")
	}
	return nil
}

// Keep drops the applications whose IDs keep refuses.
func (s *Stored) Keep(keep func(id string) bool) {
	s.apps = slices.DeleteFunc(s.apps, func(a *app) bool { return !keep(a.info.Id) })
}

// Apps counts the applications, and those of them that have not ended.
func (s *Stored) Apps() (all, live int) {
	for _, a := range s.apps {
		if !a.info.Ended() {
			live++
		}
	}
	return len(s.apps), live
}

// Recover takes over from an earlier leadership. It comes before any event.
func (c *Cluster) Recover(s *Stored) {
	slices.SortFunc(s.apps, func(a, b *app) int { return a.id.Compare(b.id) })
	for _, a := range s.apps {
		c.index(a)
		stored := a.info.Nodes
		a.info.Nodes = nil
		for _, used := range stored {
			c.setNode(a, used)
			if !used.Logs.GetState().Final() {
				c.uses(a, c.node(used.NodeId))
			}
		}
		if a.info.Ended() {
			c.history = append(c.history, a)
		}
	}
	slices.SortStableFunc(c.history, func(a, b *app) int { return cmp.Compare(a.info.FinishedAtMs, b.info.FinishedAtMs) })
	c.timers.set(&c.recoveryEnd, c.now.Add(c.cfg.NodeExpiry), func() {
		for _, a := range s.apps {
			c.loseAwaited(a)
		}
	})
	for _, a := range s.apps {
		if !a.info.Ended() {
			a.spec = s.specs[a.info.Id]
			delete(s.specs, a.info.Id)
			c.resume(a)
		}
	}
	// What is left belongs to ended applications, or to submissions that were never acknowledged.
	for _, id := range slices.Sorted(maps.Keys(s.specs)) {
		c.pending.Records = append(c.pending.Records, statepb.Record{Key: specPrefix + id})
	}
	for _, record := range s.nodes {
		c.recoverNode(record)
	}
}

func (c *Cluster) resume(a *app) {
	err := errors.New("its stored spec is damaged")
	if a.spec != nil {
		err = c.admit(a, true)
	}
	attempt := a.attempt()
	if err != nil {
		attempt.State, attempt.FinishedAtMs = heddlev1.Attempt_FAILED, c.nowMs()
		c.liveByUser[a.info.User]++
		c.fail(a, fmt.Sprintf("It could not be recovered after a restart: %v", err))
		c.history = append(c.history, a)
		return
	}
	for _, name := range a.record.Resources {
		_, _ = c.catalog.Declare(name) // With no room for it, the ask is refused.
	}
	c.watchLifetime(a)
	a.lastSeq, a.heardAt = 1, c.now
	a.resumed = attempt.State >= heddlev1.Attempt_RUNNING
	if attempt.NodeId != "" {
		c.uses(a, c.node(attempt.NodeId))
	}
	switch attempt.State {
	case heddlev1.Attempt_SCHEDULED:
		c.sched.AskMaster(c.now, a.sched)
	case heddlev1.Attempt_FINISHING:
		c.awaitExit(a)
	default:
		c.watchMaster(a)
	}
}

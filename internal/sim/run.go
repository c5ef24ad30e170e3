package sim

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/tidwall/btree"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/ids"
)

// simulation is one run. Times are counted from its start.
type simulation struct {
	cluster *cluster.Cluster
	random  *rand.Rand
	start   time.Time
	now     time.Duration
	busyAt  time.Duration // when something last happened
	agenda  *btree.BTreeG[event]
	events  int
	masters map[ids.App]*master
	running map[string]*container // by ID
	meter   *meter
}

type event struct {
	at     time.Duration
	serial int
	do     func() error
}

type container struct {
	id, node string
	size     *heddlev1.Resource
	master   *master
	since    time.Duration
	end      event // on the agenda, for a task
}

// Run simulates a scenario until every job has ended, none can go on, or its time is up.
func Run(ctx context.Context, scenario *Scenario) (*Report, error) {
	s, err := newSimulation(scenario)
	if err != nil {
		return nil, err
	}
	end := cmp.Or(scenario.Until, maxTime)
	for ctx.Err() == nil {
		if err := s.step(); err != nil {
			return nil, err
		}
		next := s.next()
		if next > end {
			if next < never {
				s.advance(end)
			} else {
				// The scheduler's last looks at a cluster where nothing could go on are not part of the run.
				s.meter.pass(s.busyAt-s.now, s.cluster.ReservedIdle())
				s.now = s.busyAt
			}
			return s.report(), s.cluster.Check()
		}
		s.advance(next)
	}
	return nil, ctx.Err()
}

// never is beyond the end of any simulation.
const never = 5 * maxTime

func newSimulation(scenario *Scenario) (*simulation, error) {
	start := time.Unix(1_000_000_000, 0)
	settings := cluster.DefaultSettings()
	// Simulated masters send no heartbeats.
	settings.MasterExpiry, settings.MaxAppsPerUser = never, maxJobs
	c, err := cluster.New(cluster.Config{
		Settings: settings, Queues: scenario.config, Start: start,
		Sign: func(*heddlev1.ContainerClaims) []byte { return nil },
	})
	if err != nil {
		return nil, err
	}
	s := &simulation{
		cluster: c, random: rand.New(rand.NewPCG(scenario.Seed, 0)), start: start,
		masters: map[ids.App]*master{}, running: map[string]*container{}, meter: newMeter(),
		agenda: btree.NewBTreeGOptions(func(a, b event) bool {
			return a.at < b.at || a.at == b.at && a.serial < b.serial
		}, btree.Options{NoLocks: true}),
	}
	for i := range scenario.Jobs {
		job := &scenario.Jobs[i]
		for n := range orOne(job.Copies) {
			s.after(job.At+time.Duration(n)*job.Every, func() error { return s.submit(job) })
		}
	}
	return s, s.addNodes(scenario.Nodes)
}

func (s *simulation) addNodes(groups []Nodes) error {
	number := 0
	for i, group := range groups {
		for range orOne(group.Count) {
			number++
			info := &heddlev1.NodeInfo{Id: fmt.Sprintf("node%d:1", number), Label: group.Label, Capacity: group.capacity()}
			if err := s.cluster.NodeHello(&heddlev1.NodeUpdate{Hello: info}); err != nil {
				return fmt.Errorf("nodes %d: %w", i+1, err)
			}
		}
	}
	return nil
}

func (s *simulation) after(delay time.Duration, do func() error) event {
	s.events++
	e := event{s.now + delay, s.events, do}
	s.agenda.Set(e)
	return e
}

// next returns when something next happens.
func (s *simulation) next() time.Duration {
	next := never
	if e, ok := s.agenda.Min(); ok {
		next = e.at
	} else if s.meter.live == 0 {
		return never
	}
	if deadline := s.cluster.NextDeadline(); !deadline.IsZero() {
		next = min(next, deadline.Sub(s.start))
	}
	return next
}

func (s *simulation) advance(to time.Duration) {
	s.meter.pass(to-s.now, s.cluster.ReservedIdle())
	s.now = to
	s.cluster.Advance(s.start.Add(to))
}

// step plays everything that happens at this moment, until the cluster has no more to say.
func (s *simulation) step() error {
	for e, ok := s.agenda.Min(); ok && e.at <= s.now; e, ok = s.agenda.Min() {
		s.agenda.PopMin()
		s.busyAt = s.now
		if err := e.do(); err != nil {
			return err
		}
	}
	for {
		out := s.cluster.Flush()
		for _, change := range out.Facts.Apps {
			if change.Info.Ended() {
				s.ended(change.ID)
			}
		}
		if len(out.Nodes)+len(out.Masters) == 0 {
			return nil
		}
		s.busyAt = s.now
		for _, message := range out.Masters {
			if err := s.tellMaster(message); err != nil {
				return err
			}
		}
		for _, message := range out.Nodes {
			if err := s.tellNode(message); err != nil {
				return err
			}
		}
	}
}

// tellNode plays a node that gets a command.
func (s *simulation) tellNode(message cluster.NodeMessage) error {
	for _, launch := range message.Masters {
		if err := s.startMaster(launch.Attempt, message.NodeID); err != nil {
			return err
		}
	}
	for _, stop := range message.Command.Stops {
		s.exit(message.NodeID, stop)
	}
	for _, app := range message.Command.FinishedApps {
		s.cluster.NodeUpdate(message.NodeID, &heddlev1.NodeUpdate{Logs: []*heddlev1.LogStatus{{AppId: app, State: heddlev1.LogStatus_SUCCEEDED}}})
	}
	return nil
}

func (s *simulation) launch(k *container) {
	k.since = s.now
	s.running[k.id] = k
	s.meter.hold(k, 1)
	s.cluster.NodeUpdate(k.node, &heddlev1.NodeUpdate{Started: []*heddlev1.ContainerClaims{{ContainerId: k.id}}})
}

func (s *simulation) exit(node string, exit *heddlev1.Exit) {
	if k := s.running[exit.ContainerId]; k != nil {
		delete(s.running, k.id)
		s.agenda.Delete(k.end)
		s.meter.hold(k, -1)
		if exit.Code == heddlev1.ExitPreempted {
			s.meter.preempted(k, s.now-k.since)
		}
	}
	s.cluster.NodeUpdate(node, &heddlev1.NodeUpdate{Exits: []*heddlev1.Exit{exit}})
}

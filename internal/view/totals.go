package view

import (
	"errors"
	"iter"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"heddle/api/heddlev1"
	"heddle/internal/cluster"
	"heddle/internal/ids"
	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/statepb"
)

// totals are the cluster's and its queues'. What is used and pending is summed from the applications, so
// it always agrees with them. Limits, reservations and reasons for waiting are the scheduler's last Figures.
type totals struct {
	status *heddlev1.ClusterStatus
	queues []*heddlev1.Queue
}

func (m *Model) figuresChanged(figures *cluster.Figures) {
	if m.figures != nil {
		for _, r := range m.figures.Reservations {
			m.setReservation(r, false)
		}
	}
	m.figures = figures
	for _, r := range figures.Reservations {
		m.setReservation(r, true)
	}
}

func (m *Model) setReservation(r *heddlev1.Reservation, stands bool) {
	if n := m.nodes[r.NodeId]; n != nil {
		if n.reservation, n.shown = nil, nil; stands {
			n.reservation = r
		}
	}
	id, _ := ids.ParseApp(r.AppId)
	if a := m.apps[id]; a != nil {
		size, _ := m.catalog.Vector(r.Size)
		if a.shown = nil; stands {
			a.reserved = a.reserved.Add(size)
		} else {
			a.reserved = resource.Vector{}
		}
	}
}

func countsOf(counters *statepb.Counters, queue string) *statepb.Counters_Queue {
	if counters.Queues[queue] == nil {
		counters.Queues[queue] = &statepb.Counters_Queue{}
	}
	return counters.Queues[queue]
}

func countEnd(counters *statepb.Counters, info *heddlev1.App) {
	counts := countsOf(counters, info.Queue)
	switch info.Outcome() {
	case heddlev1.App_OUTCOME_SUCCEEDED:
		counts.Succeeded++
	case heddlev1.App_OUTCOME_KILLED:
		counts.Killed++
	default:
		counts.Failed++
	}
	switch info.State {
	case heddlev1.App_FINISHED:
		counts.StateFinished++
	case heddlev1.App_KILLED:
		counts.StateKilled++
	default:
		counts.StateFailed++
	}
}

// upFrom yields a queue's path, and then those of its ancestors.
func upFrom(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for path := path; path != "" && yield(path); {
			path = path[:max(0, strings.LastIndexByte(path, '.'))]
		}
	}
}

// load is what some applications hold and ask for.
type load struct {
	used, pending   resource.Vector
	running, unmet  int
	accepted, begun int32
}

func (l *load) add(other load) {
	l.used, l.pending = l.used.Add(other.used), l.pending.Add(other.pending)
	l.running, l.unmet = l.running+other.running, l.unmet+other.unmet
	l.accepted, l.begun = l.accepted+other.accepted, l.begun+other.begun
}

type loadKey struct{ queue, user string }

// loads sums by leaf and user, and with no user by every queue.
func (m *Model) loads() map[loadKey]*load {
	sums := map[loadKey]*load{}
	add := func(key loadKey, l load) {
		if sums[key] == nil {
			sums[key] = &load{}
		}
		sums[key].add(l)
	}
	for _, a := range m.apps {
		l := load{used: a.allocated, pending: a.pending, running: len(a.running), unmet: a.unmet}
		switch {
		case a.info.State == heddlev1.App_RUNNING:
			l.begun = 1
		case !a.info.Ended():
			l.accepted = 1
		case l.running == 0:
			continue
		}
		add(loadKey{a.info.Queue, a.info.User}, l)
	}
	for _, key := range slices.Collect(maps.Keys(sums)) {
		for path := range upFrom(key.queue) {
			add(loadKey{queue: path}, *sums[key])
		}
	}
	return sums
}

func (m *Model) currentTotals() *totals {
	if m.totals != nil {
		return m.totals
	}
	loads, t := m.loads(), &totals{}
	loadOf := func(queue, user string) *load {
		if l := loads[loadKey{queue, user}]; l != nil {
			return l
		}
		return &load{}
	}
	counts := map[string]*heddlev1.AppCounts{}
	for _, figures := range m.figures.Queues {
		q, l := proto.CloneOf(figures), loadOf(figures.Path, "")
		q.Used, q.Pending, q.ContainersRunning, q.ContainersPending = m.catalog.Proto(l.used), m.catalog.Proto(l.pending), capped(l.running), capped(l.unmet)
		for _, user := range q.Users {
			user.Used = m.catalog.Proto(loadOf(q.Path, user.Name).used)
		}
		t.queues, counts[q.Path] = append(t.queues, q), &heddlev1.AppCounts{Pending: l.accepted, Running: l.begun}
	}
	for leaf, ever := range m.counters.Queues {
		for path := range upFrom(leaf) {
			addCounts(counts[path], ever)
		}
	}
	root := t.queues[0]
	t.status = &heddlev1.ClusterStatus{
		Total: root.Maximum, Used: root.Used, Reserved: root.Reserved, Pending: root.Pending, MaximumAllocation: m.figures.MaximumAllocation,
		ContainersRunning: root.ContainersRunning, ContainersReserved: root.ContainersReserved, ContainersPending: root.ContainersPending,
		ContainersGranted: m.counters.ContainersGranted, ContainersPreempted: m.counters.ContainersPreempted,
		Waits: m.figures.Waits, Apps: counts[root.Path], AppsByQueue: counts,
	}
	m.sumNodes(t.status)
	m.totals = t
	return t
}

// addCounts does nothing for a queue that no longer exists.
func addCounts(sum *heddlev1.AppCounts, ever *statepb.Counters_Queue) {
	if sum == nil {
		return
	}
	add := func(to *int32, n int64) { *to = capped(int64(*to) + n) }
	add(&sum.Submitted, ever.Submitted)
	add(&sum.Succeeded, ever.Succeeded)
	add(&sum.Failed, ever.Failed)
	add(&sum.Killed, ever.Killed)
	add(&sum.Completed, ever.StateFinished)
	add(&sum.StateFailed, ever.StateFailed)
	add(&sum.StateKilled, ever.StateKilled)
}

func (m *Model) sumNodes(status *heddlev1.ClusterStatus) {
	var byState [heddlev1.Node_SHUTDOWN + 1]int32
	var used usage
	m.nodeOrder.Scan(func(_ string, n *node) bool {
		byState[n.info.State]++
		used.replace(usage{}, n.usage)
		if n.usable {
			status.ActiveNodes++
		}
		return true
	})
	status.Nodes, status.Usage = map[string]int32{}, used.proto()
	for state, count := range byState {
		status.Nodes[heddlev1.Node_State(state).String()] = count
	}
}

// Status returns the cluster's totals.
func (m *Model) Status() *heddlev1.ClusterStatus {
	m.lock()
	defer m.mu.Unlock()
	return m.currentTotals().status
}

// Queues lists the queues, parents before children.
func (m *Model) Queues() []*heddlev1.Queue {
	m.lock()
	defer m.mu.Unlock()
	return m.currentTotals().queues
}

// FindQueue returns the path of the queue that name means, as it would at a submission.
// Queues that have been removed are found too, for the sake of their history.
func (m *Model) FindQueue(name string) (string, error) {
	m.lock()
	defer m.mu.Unlock()
	path, err := queues.FindPath(name, func(yield func(string, bool) bool) {
		for _, q := range m.figures.Queues {
			if !yield(q.Path, q.Leaf) {
				return
			}
		}
	})
	if !errors.Is(err, queues.ErrUnknown) {
		return path, err
	}
	former := map[string]bool{}
	for leaf := range m.counters.Queues {
		for path := range upFrom(leaf) {
			former[path] = former[path] || path == leaf
		}
	}
	if path, unknown := queues.FindPath(name, maps.All(former)); !errors.Is(unknown, queues.ErrUnknown) {
		return path, unknown
	}
	return "", err
}

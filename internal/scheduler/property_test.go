package scheduler

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/internal/resource"
	"heddle/internal/waits"
)

var seeds = flag.Int("seeds", 60, "how many random histories to run")

// history is a random run of events. It keeps its own account of what is asked for and held.
type history struct {
	*world
	*rand.Rand
	nodes   []*Node
	apps    []*App
	running []*Allocation
	wanted  map[*App]map[askKey]int
	warned  map[*Allocation]time.Time
	names   int
	log     []string
	// disturbed is set once events may have put a queue over its maximum.
	disturbed bool
}

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{Rand: rand.New(rand.NewPCG(seed, 0)), wanted: map[*App]map[askKey]int{}, warned: map[*Allocation]time.Time{}}
	h.world = newWorld(t, parseQueues(t, h.randomQueues(), false))
	for range 1 + h.IntN(5) {
		h.addNode()
	}
	return h
}

func pick[T any](h *history, items ...T) T { return items[h.IntN(len(items))] }

func (h *history) randomQueues() string {
	queue := func(name, more string) string {
		return fmt.Sprintf("{name: %s, capacity: %s, maximum: %s, priority: %d, %s}",
			name, pick(h, "1w", "1w", "3w", "0w"), pick(h, "100%", "100%", "75%", "50%"), h.IntN(2), more)
	}
	leaf := func(name string) string {
		return queue(name, pick(h, "", "", "ordering: fair", "ordering: fifo", "minimum_user_share: 30%", "user_limit_factor: 1.5",
			"am_share: 10%", "max_parallel_apps: 2", "preemptable: false", "user_weights: {ann: 0.5}"))
	}
	return fmt.Sprintf("{backfill: %t, sharing: %s, %s labels: [ssd], preemption: {enabled: %t, grace: 2s}, queues: [%s, %s, %s]}",
		h.IntN(2) == 0, pick(h, "dominant", "dominant", "memory"), pick(h, "", "", "minimum_allocation: {memory: 1g},", "user_max_parallel_apps: {ann: 2},"), h.IntN(4) > 0,
		leaf("a"), leaf(pick(h, "b", "b", "e")), queue("team", "queues: ["+leaf("c")+", "+leaf("d")+"]"))
}

func (h *history) name(prefix string) string {
	h.names++
	return fmt.Sprint(prefix, h.names)
}

func (h *history) addNode() {
	id := h.name("n")
	h.nodes = append(h.nodes, h.AddNode(h.clock, NodeSpec{
		ID: id, Host: id, Rack: pick(h, "r1", "r2"), Label: pick(h, "", "", "", "", "ssd"),
		Capacity: resource.Vector{pick[int64](h, 4096, 8192), pick[int64](h, 4, 8), pick[int64](h, 0, 0, 2)},
		Features: pick(h, nil, []string{"images"}),
	}))
}

func (h *history) submit() {
	a, err := h.Admit(h.clock, AppSpec{
		ID: h.name("app"), User: User{Name: pick(h, "ann", "bob", "cy")}, Queue: pick(h, "a", "b", "c", "d"),
		Priority: new(h.Int32N(2)), Master: resource.Of(pick[int64](h, 0, 128, 1024), 0),
		Expected: pick(h, nil, nil, []resource.Vector{resource.Of(4096, 1)}),
	})
	if err == nil {
		h.apps, h.wanted[a] = append(h.apps, a), map[askKey]int{}
		h.askMaster(a)
	}
}

func (h *history) askMaster(a *App) {
	if h.AskMaster(h.clock, a); !a.master.IsZero() {
		h.wanted[a][askKey{size: a.spec.Master, master: true}] = 1
	}
}

func (h *history) ask(a *App) {
	request := Ask{
		Priority: h.Int32N(2), Count: pick(h, 0, 1, 2, 5, 12), Label: pick(h, "", "", "", "", "", "ssd"),
		Size: resource.Vector{pick[int64](h, 512, 1024, 1024, 2048, 4096, 6144), pick[int64](h, 0, 1, 1, 1, 3), pick[int64](h, 0, 0, 0, 0, 0, 1)},
	}
	if h.IntN(4) == 0 && len(h.nodes) > 0 {
		request.Hosts, request.Strict = map[string]int32{pick(h, h.nodes...).ID(): 1 + h.Int32N(5)}, h.IntN(3) == 0
		request.Racks = pick(h, nil, map[string]int32{"r1": 3})
	}
	request.Gang, request.TimeLimit = h.IntN(5) == 0, pick(h, 0, 0, time.Minute, time.Hour)
	request.Features = pick(h, nil, nil, nil, nil, nil, []string{"images"})
	h.request(a, request)
}

func (h *history) request(a *App, request Ask) {
	if h.Ask(h.clock, a, request) == nil {
		h.wanted[a][askKey{size: request.Size, priority: request.Priority}] = request.Count
	}
}

// end releases the containers that match. An AM takes its attempt with it, and another is asked for.
func (h *history) end(match func(*Allocation) bool) {
	for _, held := range slices.Clone(h.running) {
		if !match(held) || !slices.Contains(h.running, held) {
			continue
		}
		h.Release(h.clock, held)
		h.running = without(h.running, held)
		if a := held.App; held.Master {
			h.end(func(other *Allocation) bool { return other.App == a })
			h.WithdrawAsks(h.clock, a)
			clear(h.wanted[a])
			h.askMaster(a)
		}
	}
}

func (h *history) finish(a *App) {
	h.end(func(held *Allocation) bool { return held.App == a })
	h.RemoveApp(h.clock, a)
	h.apps = without(h.apps, a)
}

func (h *history) event() {
	if len(h.apps) == 0 || len(h.nodes) == 0 {
		h.submit()
		h.addNode()
		return
	}
	a, n := pick(h, h.apps...), pick(h, h.nodes...)
	switch roll := h.IntN(100); {
	case roll < 10:
		h.submit()
	case roll < 45:
		h.ask(a)
	case roll < 65:
		h.end(func(held *Allocation) bool { return !held.Master && h.IntN(8) == 0 })
	case roll < 72:
		h.end(func(held *Allocation) bool { return slices.Contains(h.evicted, held) && h.IntN(2) == 0 })
	case roll < 85:
		h.clock = h.clock.Add(pick(h, 200*time.Millisecond, time.Second, 3*time.Second, time.Minute))
	case roll < 89:
		h.finish(a)
	case roll < 92:
		h.Blacklist(h.clock, a, []string{n.ID()}, []string{pick(h, h.nodes...).ID()})
	case roll < 93:
		h.addNode()
	default:
		h.disturb(a, n)
	}
}

func (h *history) disturb(a *App, n *Node) {
	h.disturbed = true
	switch h.IntN(6) {
	case 0:
		h.end(func(held *Allocation) bool { return held.Node == n })
		h.RemoveNode(h.clock, n)
		h.nodes = without(h.nodes, n)
	case 1, 2:
		h.SetUnusable(h.clock, n, pick(h, "", "", "unhealthy"))
	case 3:
		_ = h.Move(h.clock, a, User{Admin: true}, pick(h, "", "a", "c"), new(h.Int32N(3))) // it may be refused
	case 4:
		require.NoError(h.t, h.Reconfigure(h.clock, parseQueues(h.t, h.randomQueues(), false)))
	case 5:
		_, err := h.Plan(h.clock, parseQueues(h.t, h.randomQueues(), false))
		require.NoError(h.t, err)
	}
}

// schedule runs Schedule and checks its decisions and the state that it leaves.
func (h *history) schedule() (acted bool) {
	decisions := h.Schedule(h.clock)
	for _, a := range decisions.Granted {
		key := askKey{size: a.Asked, priority: a.Priority, master: a.Master}
		h.must(h.wanted[a.App][key] > 0, "granted what was not asked for")
		h.must(a.Node.usable && a.App.Active() && !a.App.blacklist[a.Node.ID()], "granted where it may not run")
		need := h.counted(a.Size)
		h.must(!exceeds(&a.Node.allocated, &need, &a.Node.capacity), "a node is over-committed")
		h.wanted[a.App][key]--
		h.must(a.Gang == 0 || a.App.asks[key] == nil, "a part of a gang was granted")
		h.running = append(h.running, a)
		h.log = append(h.log, describe(a))
	}
	for _, p := range decisions.Warned {
		h.warned[p.Victim] = h.clock
		h.log = append(h.log, fmt.Sprintf("warned %s in %s for %s in %s", describe(p.Victim), p.Victim.App.Queue(), p.For.ID(), p.For.Queue()))
	}
	for _, p := range decisions.Evicted {
		h.must(!slices.Contains(h.evicted, p.Victim), "evicted twice")
		h.evicted = append(h.evicted, p.Victim)
		h.log = append(h.log, fmt.Sprintf("evicted %s for %s by cause %d", describe(p.Victim), p.For.ID(), p.Cause))
		if p.Cause != Guarantee {
			h.must(p.Victim.Master && !p.Victim.App.hasTasks(), "a deadlock cost an application its work")
			continue
		}
		for member := range p.Victim.withGang {
			h.must(member.evicted, "a part of a gang was evicted")
		}
		at, warned := h.warned[p.Victim]
		h.must(warned && h.clock.Sub(at) >= 2*time.Second, "evicted without a warning and its grace")
		if !p.For.protected { // otherwise it may have been the last resort
			h.checkLeftWithGuarantee(p.Victim.demand.leaf())
		}
	}
	require.NoError(h.t, h.Check())
	h.checkAccounts()
	next := h.NextDeadline()
	h.must(next.IsZero() || next.After(h.clock), "a deadline is in the past")
	return len(decisions.Granted)+len(decisions.Evicted) > 0
}

func (h *history) must(ok bool, problem string) {
	if !ok {
		h.t.Helper()
		h.t.Fatalf("%s\n%s", problem, strings.Join(h.log[max(len(h.log)-10, 0):], "\n"))
	}
}

func (h *history) checkLeftWithGuarantee(leaf *share) {
	var left resource.Vector
	for _, held := range h.running {
		if held.demand.leaf() == leaf && !held.evicted {
			left = left.Add(held.Size)
		}
	}
	for _, n := range h.nodes { // room that the queue has itself claimed counts as its own
		for _, r := range n.reservations {
			if r.preempting && r.ask.demand.leaf() == leaf {
				left = left.Add(r.ask.size)
			}
		}
	}
	h.must(leaf.loadAt(&left) > 1-epsilon, "preemption took a queue below its guarantee")
}

func (h *history) checkAccounts() {
	for _, a := range h.apps {
		total := 0
		for _, count := range h.wanted[a] {
			total += count
		}
		_, pending := a.Pending()
		h.must(pending == total, "pending containers are miscounted")
		h.must(resource.Vector{}.Fits(h.Headroom(a)), "headroom is negative")
	}
	in := h.inspect(h.clock)
	for _, a := range h.apps {
		for _, k := range a.asks {
			h.must(!a.active || in.askReason(k) != waits.ReasonScheduling, "an ask that could be granted was left waiting")
		}
	}
	for _, p := range h.partitions {
		p.root.each(func(s *share) {
			var allocated resource.Vector
			for _, held := range h.running {
				if held.Node.partition == p && s.queue.contains(held.App.queue) {
					allocated = allocated.Add(h.counted(held.Size))
				}
			}
			h.must(h.disturbed || allocated.Fits(s.limit), "a queue is over its maximum")
		})
	}
}

func (h *history) run(events int) {
	for range events {
		for h.event(); h.IntN(3) == 0; {
			h.event()
		}
		h.schedule()
	}
}

// rest lets time pass, ending only what is evicted, until nothing more happens.
// That it does come to rest shows that preemption does not loop, for victims ask again.
func (h *history) rest() {
	for round := 0; ; round++ {
		h.must(round < 500, "the cluster never comes to rest")
		for _, victim := range h.evicted {
			if key := (askKey{size: victim.Asked, priority: victim.Priority}); victim.demand != nil && !victim.Master {
				h.request(victim.App, Ask{Priority: key.priority, Size: key.size, Count: h.wanted[victim.App][key] + 1, Label: victim.Node.partition.label})
			}
		}
		h.end(func(held *Allocation) bool { return slices.Contains(h.evicted, held) })
		h.evicted = nil
		if h.schedule() {
			continue
		}
		if h.NextDeadline().IsZero() {
			h.must(h.WaitCounts(h.clock)[waits.ReasonScheduling] == 0, "something that could start was left waiting")
			return
		}
		h.clock = h.NextDeadline()
	}
}

// drain ends tasks, and applications that want nothing more, until no ask can be met.
// Whatever still waits then must be impossible, and be said to be.
func (h *history) drain() {
	for len(h.apps) > 0 {
		h.rest()
		if slices.ContainsFunc(h.running, func(held *Allocation) bool { return !held.Master }) {
			h.end(func(held *Allocation) bool { return !held.Master && h.IntN(2) == 0 })
			continue
		}
		for _, a := range h.apps {
			h.checkImpossible(a)
		}
		h.finish(h.apps[max(slices.IndexFunc(h.apps, (*App).Active), 0)])
	}
	h.schedule()
	root := h.Queues()[0]
	h.must(root.Used.MemoryMib+root.Reserved.MemoryMib+root.Pending.MemoryMib == 0 && len(h.Reservations()) == 0, "something is left over")
	h.must(len(h.hosts) == len(h.nodes) && len(h.partitions[0].shapes) == 0 && h.activator.pending == 0, "an index has leaked")
}

// checkImpossible is for a cluster on which only AMs run.
func (h *history) checkImpossible(a *App) {
	for _, wait := range h.explain(a) {
		h.must(wait.Message != "" && wait.Remedy != "", "a wait is not explained: "+wait.Reason)
		h.must(!slices.Contains([]string{waits.ReasonReserved, waits.ReasonPreempting, waits.ReasonClusterFull, waits.ReasonBehindGang, waits.ReasonLocality}, wait.Reason), "stuck on an idle cluster: "+wait.Message)
	}
	for _, k := range a.asks {
		full, _ := k.demand.leaf().binding(&k.shape.need)
		room := slices.ContainsFunc(h.nodes, func(n *Node) bool { return k.accepts(n) && k.shape.need.Fits(n.free) })
		if k.gang {
			full, _ = k.demand.leaf().binding(k.step())
			room = k.need().room(nil, k.count) >= k.count
		}
		h.must(!a.active || !room || full != nil || k.overUserLimit(), "an ask that can be met was not")
	}
}

func TestRandomHistoriesAreSafeAndLive(t *testing.T) {
	for seed := range uint64(*seeds) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			h := newHistory(t, seed)
			h.run(120)
			h.drain()
		})
	}
}

func TestTheSameEventsGiveTheSameDecisions(t *testing.T) {
	for seed := range uint64(*seeds / 10) {
		first, second := newHistory(t, seed), newHistory(t, seed)
		first.run(200)
		second.run(200)
		require.Equal(t, first.log, second.log)
	}
}

// More sizes than there are bits in a mask must all be served.
func TestManyDifferentSizes(t *testing.T) {
	w := newWorld(t, parseQueues(t, "", false))
	for _, id := range []string{"n1", "n2", "n3"} {
		w.AddNode(epoch, NodeSpec{ID: id, Capacity: resource.Of(4096, 8)})
	}
	a, err := w.Admit(epoch, AppSpec{ID: "a"})
	require.NoError(t, err)
	for size := range int64(200) {
		require.NoError(t, w.Ask(epoch, a, Ask{Size: resource.Of(500+7*size, 1), Count: 1}))
	}
	served := 0
	for w.decide(); len(a.allocations) > 0; w.decide() {
		w.release(a, 1, nil)
		served++
	}
	require.Equal(t, 200, served)
}

func TestOrderedSetFindsTheFirstOfAShape(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	var l orderedSet[int]
	entries := make([]entry[int], 200)
	for i := range entries {
		entries[i] = newEntry(i, int64(i))
	}
	for range 5000 {
		i := random.IntN(len(entries))
		l.set(&entries[i], rank{random.Int64N(50), int64(i)}, mask(random.IntN(4))<<random.IntN(60))
		wanted := mask(1) << random.IntN(64)
		var first *entry[int]
		for i := range entries {
			if e := &entries[i]; e.own&wanted != 0 && (first == nil || e.rank.before(&first.rank)) {
				first = e
			}
		}
		require.True(t, first == l.first(wanted))
	}
}

package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/queues"
	"heddle/internal/resource"
	"heddle/internal/waits"
)

// TestScenarios runs the files in testdata. A step is one or more lines of
// events, after which Schedule runs once and its decisions are printed.
//
//	cluster [xml]   starts afresh, with the queue file on the lines beneath (for xml, key=value)
//	apply, plan     take a queue file in the same way
//	node NAME... memory= vcores= gpu= label= rack= host= features=
//	unusable NODE why=, usable NODE, remove-node NODE
//	app NAME queue= user= groups= am= priority= label= lifetime= expects= recovered
//	ask APP count= memory= vcores= gpu= priority= hosts= racks= strict label= gang limit= features=
//	release APP count= node= (its oldest tasks), kill-evicted count= restart (AMs), finish APP
//	blacklist APP add= remove=, move APP queue= priority= by=, sleep DURATION
//	why APP, when APP, headroom APP, show-app APP, queues, nodes (these print after the decisions)
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var w *world
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "cluster" {
				w = newWorld(t, parseQueues(t, d.Input, d.HasArg("xml")))
				return ""
			}
			w.t = t
			return w.step(d)
		})
	})
}

func parseQueues(t testing.TB, text string, xml bool) *queues.Config {
	if xml {
		var properties strings.Builder
		for line := range strings.Lines(text) {
			key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
			if !strings.HasPrefix(key, "yarn.") {
				key = "yarn.scheduler.capacity." + key
			}
			fmt.Fprintf(&properties, "<property><name>%s</name><value>%s</value></property>", key, value)
		}
		text = "<configuration>" + properties.String() + "</configuration>"
	}
	cfg, _, err := queues.Parse("queues", []byte(cmp.Or(text, "{}")))
	require.NoError(t, err)
	return cfg
}

var epoch = time.Unix(1_700_000_000, 0)

type world struct {
	*Scheduler
	t       testing.TB
	clock   time.Time
	nodes   map[string]*Node
	byName  map[string]*App
	evicted []*Allocation
	held    []string // the reservations last printed
	out     strings.Builder
}

func newWorld(t testing.TB, cfg *queues.Config) *world {
	s, err := New(cfg, &resource.Catalog{})
	require.NoError(t, err)
	return &world{Scheduler: s, t: t, clock: epoch, nodes: map[string]*Node{}, byName: map[string]*App{}}
}

func (w *world) printf(format string, args ...any) { fmt.Fprintf(&w.out, format+"\n", args...) }

func (w *world) step(d *datadriven.TestData) string {
	w.out.Reset()
	switch d.Cmd {
	case "apply":
		require.NoError(w.t, w.Reconfigure(w.clock, parseQueues(w.t, d.Input, d.HasArg("xml"))))
		w.decide()
		return w.out.String()
	case "plan":
		w.printPlan(parseQueues(w.t, d.Input, d.HasArg("xml")))
		return w.out.String()
	}
	lines := []line{{d.Cmd, d.CmdArgs}}
	for text := range strings.Lines(d.Input) {
		cmd, args, err := datadriven.ParseLine(strings.TrimSpace(text))
		require.NoError(w.t, err)
		lines = append(lines, line{cmd, args})
	}
	questions := slices.DeleteFunc(lines, w.event)
	w.decide()
	for _, question := range questions {
		w.answer(question)
	}
	return w.out.String()
}

type line struct {
	cmd  string
	args []datadriven.CmdArg
}

func (l line) values(key string) []string {
	for _, arg := range l.args {
		if arg.Key == key {
			return append([]string{}, arg.Vals...)
		}
	}
	return nil
}

func (l line) has(key string) bool    { return l.values(key) != nil }
func (l line) text(key string) string { return strings.Join(l.values(key), " ") }

func (l line) number(key string, standard int) int {
	if n, err := strconv.Atoi(l.text(key)); err == nil {
		return n
	}
	return standard
}

func (l line) priority() *int32 {
	if !l.has("priority") {
		return nil
	}
	return new(int32(l.number("priority", 0)))
}

func (l line) size(key string, vcores int) resource.Vector {
	memory, _ := resource.ParseSize(l.text(key))
	return resource.Vector{memory.MiB(), int64(l.number("vcores", vcores)), int64(l.number("gpu", 0))}
}

func (l line) places(key string) map[string]int32 {
	counts := map[string]int32{}
	for _, name := range l.values(key) {
		counts[name] += int32(l.number("each", l.number("count", 1)))
	}
	return counts
}

// event applies a line, and reports false if it is a question instead.
func (w *world) event(l line) bool {
	if len(l.args) == 0 {
		l.args = []datadriven.CmdArg{{}}
	}
	name := l.args[0].Key
	a, n := w.byName[name], w.nodes[name]
	var err error
	switch l.cmd {
	case "node":
		w.addNodes(l)
	case "unusable", "usable":
		w.SetUnusable(w.clock, n, l.text("why"))
	case "remove-node":
		w.RemoveNode(w.clock, n)
	case "app":
		err = w.submit(name, l)
	case "ask":
		limit, _ := time.ParseDuration(l.text("limit"))
		err = w.Ask(w.clock, a, Ask{
			Priority: int32(l.number("priority", 0)), Size: l.size("memory", 1), Count: l.number("count", 1),
			Hosts: l.places("hosts"), Racks: l.places("racks"), Strict: l.has("strict"), Label: l.text("label"),
			Gang: l.has("gang"), TimeLimit: limit, Features: l.values("features"),
		})
	case "release":
		w.release(a, l.number("count", 1), w.nodes[l.text("node")])
	case "kill-evicted":
		count := l.number("count", len(w.evicted))
		for _, victim := range w.evicted[:count] {
			w.Release(w.clock, victim)
			if victim.Master && l.has("restart") {
				w.WithdrawAsks(w.clock, victim.App)
				w.AskMaster(w.clock, victim.App)
			}
		}
		w.evicted = w.evicted[count:]
	case "finish":
		w.RemoveApp(w.clock, a)
	case "blacklist":
		w.Blacklist(w.clock, a, l.values("add"), l.values("remove"))
	case "move":
		err = w.Move(w.clock, a, User{Name: cmp.Or(l.text("by"), "alice")}, l.text("queue"), l.priority())
	case "sleep":
		w.sleep(name)
	default:
		return false
	}
	if err != nil {
		w.printf("refused: %v", err)
	}
	return true
}

func (w *world) addNodes(l line) {
	for _, arg := range l.args {
		if len(arg.Vals) == 0 {
			w.nodes[arg.Key] = w.AddNode(w.clock, NodeSpec{
				ID: arg.Key, Host: cmp.Or(l.text("host"), arg.Key), Rack: l.text("rack"), Label: l.text("label"), Capacity: l.size("memory", 100),
				Features: l.values("features"),
			})
		}
	}
}

func (w *world) submit(name string, l line) error {
	lifetime, _ := time.ParseDuration(l.text("lifetime"))
	a, err := w.Admit(w.clock, AppSpec{
		ID: name, User: User{Name: cmp.Or(l.text("user"), "alice"), Groups: l.values("groups")}, Queue: l.text("queue"),
		Priority: l.priority(), Label: l.text("label"), Master: l.size("am", 0), Lifetime: lifetime, Recovered: l.has("recovered"),
		Expected: []resource.Vector{l.size("expects", 1)}[:toInt(l.has("expects"))],
	})
	if err == nil {
		w.byName[name] = a
		w.AskMaster(w.clock, a)
	}
	return err
}

func (w *world) release(a *App, count int, on *Node) {
	tasks := slices.DeleteFunc(slices.Clone(a.allocations), func(held *Allocation) bool { return held.Master || on != nil && held.Node != on })
	slices.SortFunc(tasks, func(x, y *Allocation) int { return cmp.Compare(x.serial, y.serial) })
	for _, task := range tasks[:count] {
		w.Release(w.clock, task)
		w.Release(w.clock, task)
	}
}

// sleep runs Schedule only at the deadlines that the scheduler names, as its caller does.
func (w *world) sleep(text string) {
	duration, err := time.ParseDuration(text)
	require.NoError(w.t, err)
	w.decide()
	end := w.clock.Add(duration)
	for next := w.NextDeadline(); !next.IsZero() && next.Before(end); next = w.NextDeadline() {
		w.clock = next
		w.decide()
	}
	w.clock = end
}

func (w *world) decide() {
	decisions := w.Schedule(w.clock)
	var lines []string
	for _, a := range decisions.Granted {
		lines = append(lines, "placed "+describe(a))
	}
	for _, p := range decisions.Warned {
		lines = append(lines, fmt.Sprintf("warned %s for %s", describe(p.Victim), p.For.ID()))
	}
	for _, p := range decisions.Evicted {
		lines = append(lines, fmt.Sprintf("evicted %s for %s", describe(p.Victim), p.For.ID()))
		w.evicted = append(w.evicted, p.Victim)
	}
	for i, text := range lines {
		if count := len(slices.DeleteFunc(slices.Clone(lines), func(other string) bool { return other != text })); count == 1 {
			w.printf("%s", text)
		} else if slices.Index(lines, text) == i {
			w.printf("%s (%d times)", text, count)
		}
	}
	w.printReservations()
	require.NoError(w.t, w.Check())
}

func mib(amount int64) resource.Size { return resource.Size(amount) * resource.MiB }

func describe(a *Allocation) string {
	what := mib(a.Size[resource.Memory]).String()
	if a.Master {
		what = "AM"
	}
	return fmt.Sprintf("%s %s on %s", a.App.ID(), what, a.Node.ID())
}

func (w *world) printReservations() {
	var held []string
	for _, r := range w.Reservations() {
		held = append(held, fmt.Sprintf("%s for %s %s", r.NodeId, r.AppId, mib(r.Size.MemoryMib)))
	}
	for _, text := range w.held {
		if !slices.Contains(held, text) {
			w.printf("unreserved %s", text)
		}
	}
	for _, text := range held {
		if !slices.Contains(w.held, text) {
			w.printf("reserved %s", text)
		}
	}
	w.held = held
}

func (w *world) answer(l line) {
	switch l.cmd {
	case "why":
		for _, wait := range w.explain(w.byName[l.args[0].Key]) {
			w.printWait(l.args[0].Key, wait)
		}
	case "when":
		for _, wait := range w.Why(w.clock, w.byName[l.args[0].Key]) {
			start := "at a time that is not known"
			if !wait.ExpectedStart.IsZero() {
				start = "in " + wait.ExpectedStart.Sub(w.clock).String()
			}
			w.printf("%s is number %d in line, and starts %s", l.args[0].Key, wait.Place, start)
		}
	case "headroom":
		w.printf("headroom of %s: %s", l.args[0].Key, mib(w.Headroom(w.byName[l.args[0].Key])[resource.Memory]))
	case "show-app":
		a := w.byName[l.args[0].Key]
		w.printf("%s: in %s, priority %d, lifetime %s, holds %s", a.ID(), a.Queue(), a.Priority(), a.Lifetime(), w.catalog.Format(a.Allocated()))
	case "queues":
		for _, q := range w.Queues()[1:] {
			w.printf("%s: %s", q.Path, summarize(q))
		}
	case "nodes":
		for _, p := range w.partitions {
			for _, n := range p.nodes {
				w.printf("%s: %s", n.ID(), mib(n.Allocated()[resource.Memory]))
			}
		}
	default:
		w.t.Fatalf("unknown command %q", l.cmd)
	}
}

func summarize(q *heddlev1.Queue) string {
	if q == nil {
		return "none"
	}
	text := fmt.Sprintf("guarantee %s, maximum %s, used %s, reserved %s",
		mib(q.Guarantee.MemoryMib), mib(q.Maximum.MemoryMib), mib(q.Used.MemoryMib), mib(q.Reserved.MemoryMib))
	if q.State != heddlev1.Queue_RUNNING {
		text += ", " + q.State.String()
	}
	return text
}

func (w *world) explain(a *App) []*heddlev1.Wait {
	return waits.Explain(w.Why(w.clock, a), w.cfg, w.catalog)
}

func (w *world) printWait(app string, wait *heddlev1.Wait) {
	w.printf("%s waits (%s): %s", app, wait.Reason, wait.Message)
	w.printf("  remedy: %s", wait.Remedy)
	for _, holder := range wait.Holders {
		w.printf("  holder: %s, %s", holder.AppId, mib(holder.Used.MemoryMib))
	}
	for _, r := range wait.Reservations {
		w.printf("  reservation: %s for %s since %s, missing %s", r.NodeId, r.AppId, time.UnixMilli(r.SinceAtMs).Sub(epoch), mib(r.Missing.MemoryMib))
	}
}

func (w *world) printPlan(cfg *queues.Config) {
	before := fmt.Sprint(w.Queues(), w.Reservations())
	plan, err := w.Plan(w.clock, cfg)
	require.NoError(w.t, err)
	require.Equal(w.t, before, fmt.Sprint(w.Queues(), w.Reservations()))
	for _, change := range plan.Changes {
		w.printf("%s: %s -> %s", change.Path, summarize(change.Before), summarize(change.After))
	}
	for _, work := range plan.Starts {
		w.printf("starts %d of %s, %s", work.Containers, work.AppId, mib(work.Total.MemoryMib))
	}
	for _, work := range plan.Preemptions {
		w.printf("preempts %d of %s, %s", work.Containers, work.AppId, mib(work.Total.MemoryMib))
	}
}

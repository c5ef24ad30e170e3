package faults

import (
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"heddle/api/heddlev1"
	"heddle/internal/ids"
)

var (
	seeds     = flag.Uint64("seeds", 400, "how many worlds to simulate")
	firstSeed = flag.Uint64("first", 1, "the first of them")
	onlySeed  = flag.Uint64("seed", 0, "simulate just this world, and log its steps")
)

var nodeSizes = []int64{4096, 6144, 8192}

const (
	// horizon is far beyond what any world's jobs need.
	horizon  = 3 * time.Hour
	maxSteps = 200_000
)

func TestEveryApplicationEndsRightUnderFaults(t *testing.T) {
	if *onlySeed != 0 {
		_, err := simulate(*onlySeed, func(line string) { fmt.Println(line) })
		require.NoError(t, err)
		return
	}
	seen := map[string]int{}
	var failures int
	for seed := *firstSeed; seed < *firstSeed+*seeds && failures < 10; seed++ {
		w, err := simulate(seed, nil)
		if err != nil {
			failures++
			t.Errorf("-seed %d: %v", seed, err)
		}
		for what, count := range w.seen {
			seen[what] += count
		}
	}
	t.Log(seen)
	for _, what := range []string{"FINISHED", "FAILED", "KILLED", "second attempt", "second registration", "inherited container", "preemption", "unused grant"} {
		require.Positive(t, seen[what], "no world had: %s", what)
	}
}

func TestASeedAlwaysGivesTheSameSteps(t *testing.T) {
	for seed := range uint64(20) {
		var first, second strings.Builder
		_, _ = simulate(seed, func(line string) { fmt.Fprintln(&first, line) })
		_, _ = simulate(seed, func(line string) { fmt.Fprintln(&second, line) })
		require.Equal(t, first.String(), second.String())
	}
}

func simulate(seed uint64, trace func(string)) (w *world, err error) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case violation:
			err = fmt.Errorf("%s", cause)
		default:
			err = fmt.Errorf("%v\n%s", cause, debug.Stack())
		}
	}()
	w = newWorld(seed, trace)
	w.choosePlan()
	for i := range 2 + w.random.IntN(3) {
		w.addNode(fmt.Sprintf("n%d:1", i), pick(w, nodeSizes...))
	}
	for range 1 + w.random.IntN(5) {
		w.addJob()
	}
	w.startManager()
	w.settle()
	w.verifyRest()

	// What was stored must tell the same story.
	w.left = 0
	w.restartManager(time.Second)
	w.settle()
	w.verifyRest()
	return w, nil
}

// settle runs until nothing is left to happen.
func (w *world) settle() {
	end := w.now.Add(horizon)
	for range maxSteps {
		next, ok := w.events.PopMin()
		if !ok || next.at.After(end) {
			return
		}
		w.now = next.at
		next.run()
		w.maybeFault()
	}
	expect(false, "the cluster never comes to rest")
}

// verifyRest checks that every application has ended, and has left nothing behind.
func (w *world) verifyRest() {
	core := w.rm.core
	for _, id := range slices.SortedFunc(maps.Keys(w.owners), ids.App.Compare) {
		app := w.rm.app(id)
		if app == nil {
			continue // It was never stored.
		}
		expect(app.Ended(), "%s is still %s, and waits for %v", app.Id, app.State, core.Waits(app.Id))
		j := w.owners[id]
		expect(j.id == id || j.damaged, "%s repeats %s", app.Id, j.id)
		j.verifyEnd(app)
		j.promise(app.State)
		for _, used := range app.Nodes {
			expect(used.Logs.GetState().Final(), "the logs of %s on %s are still awaited", app.Id, used.NodeId)
		}
	}
	for key := range w.disk {
		expect(strings.HasPrefix(key, "app/") || strings.HasPrefix(key, "node/"), "%s is still stored", key)
	}
	for _, j := range w.jobs {
		expect(j.acknowledged() || j.rejected, "job %s was never answered", j.request.Spec.Name)
		j.verify(w.rm)
	}
	for _, n := range w.nodes {
		expect(len(n.running)+len(n.exits)+len(n.apps) == 0, "%s is left with containers %v, exits %v and applications %v",
			n.id, sorted(n.running), sorted(n.exits), sorted(n.apps))
	}
	status := w.rm.model.Status()
	for _, amount := range []*heddlev1.Resource{status.Used, status.Reserved, status.Pending} {
		expect(amount.GetMemoryMib() == 0 && amount.GetVcores() == 0, "resources are left over: %v", status)
	}
	expect(int(status.ActiveNodes) == len(w.nodes), "%d of %d nodes are back", status.ActiveNodes, len(w.nodes))
}

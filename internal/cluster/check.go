package cluster

import (
	"errors"
	"fmt"

	"heddle/internal/resource"
)

// Check recomputes every ledger, the scheduler's too, and reports those that disagree.
func (c *Cluster) Check() error {
	problems := []error{c.sched.Check()}
	expect := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf(format, args...))
		}
	}
	var active int32
	for _, n := range c.nodes {
		if n.unusable == "" {
			active++
		}
		for _, k := range n.containers {
			expect(k.app.containers[k.name] == k, "%s is on %s, but not in its application", k.name, n.id)
		}
		expect(n.sched == nil && len(n.containers) == 0 || n.sched != nil && n.sched.Allocated() == sizeOf(n.containers),
			"the scheduler disagrees about what runs on %s", n.id)
	}
	expect(active == c.activeNodes, "%d nodes are active, but %d are counted", active, c.activeNodes)
	live, retired := map[string]int{}, 0
	for _, a := range c.apps {
		for _, k := range a.containers {
			expect(k.node.containers[k.name] == k, "%s is in its application, but not on its node", k.name)
			expect(!a.info.Ended() || k.stopping != nil, "%s outlives its application", k.name)
		}
		expect(a.sched == nil && len(a.containers) == 0 || a.sched != nil && a.sched.Allocated() == sizeOf(a.containers),
			"the scheduler disagrees about what %s holds", a.id)
		if !a.info.Ended() {
			live[a.info.User]++
		} else if a.sched == nil {
			retired++
		}
	}
	expect(retired == len(c.history), "%d applications are retired, but the history has %d", retired, len(c.history))
	for user, count := range c.liveByUser {
		expect(live[user] == count, "%s has %d live applications, but %d are counted", user, live[user], count)
	}
	return errors.Join(problems...)
}

func sizeOf(containers map[string]*container) (sum resource.Vector) {
	for _, k := range containers {
		sum = sum.Add(k.allocation.Size)
	}
	return sum
}
